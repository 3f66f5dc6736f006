"""A mixture's marginals and conditionals, in closed form."""

from collections.abc import Sequence

import numpy as np

from fastbode_kernels.language.formulas.mixture import log_term
from fastbode_kernels.layout import Doubles

from .._core.weights import normalised
from .mixture import Mixture


class Slicer:
    """Conditionals of a mixture on a fixed set of columns. A Student-t's conditional is again a Student-t."""

    def __init__(self, mixture: Mixture, fixed: Sequence[int]) -> None:
        self.mixture, self.fixed = mixture, list(fixed)
        self.free = [column for column in range(mixture.dim) if column not in fixed]
        order, split = self.fixed + self.free, len(fixed)
        matrices = mixture.scale_matrices[:, order][:, :, order]
        self.marginal = Mixture(mixture.weights, mixture.means[:, self.fixed], matrices[:, :split, :split], mixture.df)
        factors = np.linalg.cholesky(matrices)
        self._regression, residual = factors[:, split:, :split], factors[:, split:, split:]
        self._scales = residual @ residual.transpose(0, 2, 1)

    def at(self, values: Doubles) -> Mixture:
        log_peak, inverse_df, power, _ = self.marginal._packed.components.T
        with np.errstate(over="ignore", invalid="ignore"):
            white = np.einsum("kij,kj->ki", self.marginal._inverse_factors, values - self.marginal.means)
            distance = np.einsum("ki,ki->k", white, white)
        if not distance.max() < 1e200:
            raise ValueError(f"the values {values.tolist()} are too far from the density to condition on")
        weights = normalised(log_term(distance, log_peak, inverse_df, power))
        means = self.mixture.means[:, self.free] + np.einsum("kij,kj->ki", self._regression, white)
        stretch = (1 + distance * inverse_df) / (1 + len(self.fixed) * inverse_df)
        kept, df = weights > 1e-300, self.mixture.df + len(self.fixed)
        return Mixture(weights[kept], means[kept], (self._scales * stretch[:, None, None])[kept], df[kept])
