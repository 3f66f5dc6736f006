"""One draw of a model's own error, which a copy from multiple imputation needs for Rubin's rules to hold.

Had the model been fitted to other rows, each column's conditional would have shifted and widened a little, as a
regression on the other columns does. To first order, that multiplies the density by a random function of the row.
"""

import numpy as np
from numpy.typing import NDArray

from fastbode_kernels.layout import Doubles
from fastbode_kernels.table_seam import TableDevice

from ..model.average import Model
from ..model.marginals import SCORES

_N_EXAMPLES, _RIDGE = 2000, 1e-3


class Tilt:
    """It reads a number or an ordered value as a normal score, and a level as a random number that the seed fixes."""

    def __init__(self, model: Model, device: TableDevice, seed: int) -> None:
        rng, self._marginals = np.random.default_rng(seed), model.marginals
        self._codes = [
            rng.standard_normal(own.n_states) / np.sqrt(own.state_shares * own.n_states) for own in self._marginals
        ]
        self._noise, self._n_rows = rng.standard_normal((dim := len(self._marginals), dim + 2)), model.n_rows
        self._is_present = ~np.isnan(rows := model.examples(device, _N_EXAMPLES))
        self._examples, self._known = self._features(rows), dict[int, tuple[Doubles, Doubles, float]]()

    def _features(self, rows: Doubles) -> Doubles:
        """[1 + column, row], with a constant first."""
        found = [np.ones(len(rows))]
        for marginal, codes, x in zip(self._marginals, self._codes, rows.T, strict=True):
            if marginal.has_number:
                found.append(marginal.transformed(x).middles[SCORES])
            else:
                found.append((codes if marginal.state_scores is None else marginal.state_scores)[marginal.states_of(x)])
        return np.clip(found, -5, 5)

    def _terms(self, column: int) -> tuple[Doubles, Doubles, float]:
        """The weights of its standardised residual and of that one's shift; and the change in its log-deviation."""
        if column not in self._known:
            order = [*np.delete(np.arange(len(self._examples)), column + 1), column + 1]
            own, marginal = self._examples[order][:, self._is_present[:, column]], self._marginals[column]
            whitener = np.linalg.inv(np.linalg.cholesky(own @ own.T / max(own.shape[1], 1) + _RIDGE * np.eye(len(own))))
            freedom = max(marginal.n_states - 1 - marginal.has_gaps, 1) if marginal.is_category else 1
            noise = self._noise[column] * np.sqrt(freedom / max(self._n_rows * (1 - marginal.gap_share) - len(own), 10))
            whitener = whitener[:, np.argsort(order)]
            self._known[column] = whitener[-1], noise[:-2] @ whitener[:-1], noise[-1] * marginal.has_number / 2**0.5
        return self._known[column]

    def __call__(self, rows: Doubles, is_unknown: NDArray[np.bool_]) -> Doubles:
        """The log of the factor, for the conditionals of the unknown cells."""
        features, total = self._features(rows), np.zeros(len(rows))
        for column in np.flatnonzero(np.atleast_2d(is_unknown).any(axis=0)).tolist():
            residual, shift, spread = self._terms(column)
            errors = np.clip(residual @ features, -4, 4)
            total += is_unknown[..., column] * errors * (shift @ features + spread * errors)
        return total
