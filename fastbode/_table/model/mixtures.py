"""A mixture of the first columns in one transform, which is an expert in each of their conditionals."""

import math
from collections.abc import Sequence

import numpy as np

from fastbode_kernels.layout import Doubles
from fastbode_kernels.models.table import layout

from ..._core.lazy import lazy
from ..._mixture.mixture import Mixture, packed_base
from .marginals import Marginal
from .records import in_float32


def may_be_mixed(marginal: Marginal) -> bool:
    return marginal.has_number and marginal.n_labels == 1 and not marginal.column.is_circular


def count_mixed(marginals: Sequence[Marginal], order: Sequence[int]) -> int:
    """The leading conditionals, which mixtures may serve.

    An earlier cell could leave a real number so narrow a range that one fold at each end would not do.
    """
    for rank, marginal in enumerate(marginals[column] for column in order):
        sides = {limit.is_upper for limit in marginal.orders if limit.column in order[:rank]}
        if not may_be_mixed(marginal) or (sides and not marginal.has_cells and all(marginal.sides(sides))):
            return rank
    return len(order)


def logistic_shapes(df: Doubles) -> tuple[Doubles, Doubles]:
    """The slope and bend with which a logistic meets Student's t at 0.7 and 2.5, or at 1.5 if its tails are heavier."""
    from scipy.special import logit, stdtr

    near, middle, far = (-logit(stdtr(df, -z)) / z for z in (0.7, 1.5, 2.5))
    bend = (far - near) / (2.5**2 - 0.7**2)
    return np.where(bend > 1e-4, near - bend * 0.7**2, middle), np.where(bend > 1e-4, bend, 0.0)


class MixtureExpert:
    def __init__(self, transform: int, mixture: Mixture, marginals: Sequence[Marginal]) -> None:
        self.transform, self.mixture, self.dim = transform, mixture, mixture.dim
        self._has_cells = np.array([marginal.has_cells for marginal in marginals[: self.dim]])

    @lazy
    def steps(self) -> list[tuple[float, layout.Term, Doubles]]:
        """The fields of each conditional's `layout.Step`."""
        from scipy.special import gammaln

        base = packed_base(self.mixture)
        counts = np.arange(1, self.dim + 1)[:, None]
        is_student = np.isfinite(self.mixture.df)
        df = np.where(is_student, self.mixture.df, 1.0)
        excess = is_student * (gammaln((df + counts) / 2) - gammaln(df / 2) - counts / 2 * np.log(df / 2))
        # A raw column's units would cost float32 its digits, so the heights are relative to the widest deviations.
        deviations = np.einsum("kii->ik", base.factors)
        units = deviations.max(axis=1, keepdims=True) * math.sqrt(math.tau)
        heights = np.log(self.mixture.weights) + excess - np.cumsum(np.log(deviations * math.sqrt(math.tau) / units), 0)
        shapes, ranks = np.zeros((2, *heights.shape)), np.flatnonzero(self._has_cells)
        shapes[:, ranks] = logistic_shapes(np.minimum(self.mixture.df + ranks[:, None], 1e6))
        fields = zip(heights, is_student * (df + counts) / 2, in_float32(units / deviations), *shapes, strict=True)
        return [
            (
                units[rank, 0],
                layout.Term(height, is_student / df, *rest, base.whiteners[:, rank, -1]),  # type: ignore[call-arg]
                base.whiteners[:, rank, : rank + 1].T,
            )
            for rank, (height, *rest) in enumerate(fields)
        ]
