"""How an order's columns become its conditionals' targets and features. The kernels' row does the work."""

import dataclasses
import itertools
import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from fastbode_kernels.layout import Doubles, Floats, Integers
from fastbode_kernels.models.table.layout import ENDLESS

from ..._core.lazy import lazy
from ..._data.bulk import find_bulk
from .marginals import RAW, SCORES, TRANSFORMS, Marginal
from .ranges import Bound, bounds_on

_MOST_INDICATORS = 64
_FEWEST_UNRULED = 30  # rows. A formula's few misses tell little of the fresh rows for which it will have no value.


@dataclasses.dataclass(frozen=True, eq=False)
class Encoder:
    """Everything here is in the order of the columns."""

    order: list[int]  # each conditional's column in the table
    marginals: tuple[Marginal, ...]
    transforms: tuple[int, ...]
    centres: Doubles  # [transform, d]
    residuals: Doubles  # [transform, d, d], lower triangular
    gains: Doubles  # [transform, d]
    n_octaves: int
    most_indicators: int  # in a column. One with more states has only its gap's, and networks gather its levels.

    @property
    def per_number(self) -> int:
        return 2 + 2 * self.n_octaves

    @lazy
    def n_indicators(self) -> list[int]:
        """Of each conditional's states, from the last one back."""
        counts = [marginal.n_states - (marginal.has_number or marginal.n_states <= 2) for marginal in self.marginals]
        pairs = zip(counts, self.marginals, strict=True)
        return [count if count <= self.most_indicators else int(marginal.has_gaps) for count, marginal in pairs]

    @lazy
    def starts(self) -> list[int]:
        """Each conditional's first feature, and then the first of those that belong to one transform."""
        pairs = zip(self.marginals, self.n_indicators, strict=True)
        sizes = [own.has_number * self.per_number + count + (own.state_scores is not None) for own, count in pairs]
        return [0, *itertools.accumulate(sizes)]

    @lazy
    def slots(self) -> list[int]:
        """How many of the conditionals before each have a number."""
        return [0, *itertools.accumulate(int(marginal.has_number) for marginal in self.marginals)]

    def target_feature(self, transform: int, rank: int) -> int:
        """A number's first feature is its target, which differs between the transforms."""
        return self.starts[rank] if transform == SCORES else self.starts[-1] + rank

    def spread_feature(self, transform: int, rank: int) -> int:
        return self.starts[-1] + (1 + transform) * len(self.marginals) + rank

    @lazy
    def feature_centres(self) -> Floats:
        """What networks take from each feature: an indicator's share of the rows."""
        centres = np.zeros(self.spread_feature(len(TRANSFORMS), 0), np.float32)
        for marginal, count, end in zip(self.marginals, self.n_indicators, self.starts[1:], strict=True):
            centres[end - count : end] = marginal.state_shares[marginal.n_states - count :]
        return centres

    @lazy
    def _in_transforms(self) -> Integers:
        features = np.tile(np.arange(self.starts[-1]), (len(TRANSFORMS), 1))
        for rank, marginal in enumerate(self.marginals):
            if marginal.has_number and not marginal.column.is_circular:
                features[RAW, self.starts[rank]] = self.target_feature(RAW, rank)
        return features

    def sources(self, transform: int, rank: int, chosen: Integers | slice = slice(None)) -> Integers:
        """Some of the earlier columns' features, as that transform has them, and then the spread of their targets."""
        return np.append(
            self._in_transforms[transform, : self.starts[rank]][chosen], self.spread_feature(transform, rank)
        )

    def table_starts(self, gathers: Sequence[int]) -> list[int]:
        """Where each of these conditionals' levels start in a network's table, and then its length."""
        return [0, *itertools.accumulate(self.marginals[rank].n_levels for rank in gathers)]

    @lazy
    def ranks(self) -> list[int]:
        return np.argsort(self.order).tolist()

    @lazy
    def _limits(self) -> list[list[Bound]]:
        marginals = [self.marginals[rank] for rank in self.ranks]
        return [[*bounds_on(marginals, column, {*self.order[:rank]})] for rank, column in enumerate(self.order)]

    def limits(self, rank: int) -> list[Bound]:
        """Those that the earlier conditionals set. Their columns are numbered as in the table."""
        return self._limits[rank]

    def sides(self, rank: int) -> list[bool]:
        return self.marginals[rank].sides([limit.is_upper for limit in self.limits(rank)])

    def ends(self, transform: int, rank: int) -> tuple[float, float]:
        """The targets at the number's limits, where the earlier columns are at their centres."""
        marginal = self.marginals[rank]
        ends = np.clip(marginal.end_scores if transform == SCORES else marginal.number_limits, -ENDLESS, ENDLESS)
        errors = self.residuals[transform, rank, rank] * (ends - self.centres[transform, rank])
        low, high = np.where(self.sides(rank), self.gains[transform, rank] * np.arcsinh(errors), [-math.inf, math.inf])
        return float(low), float(high)


def _regression(z: Doubles, is_number: NDArray[np.bool_]) -> tuple[Doubles, float]:
    """The weights that whiten the last row of `z` given the others, from its numbers alone; and their mean there."""
    z = np.clip(z[:, is_number][:, :5000], -10, 10)
    if z.shape[1] < 3:
        return np.eye(len(z))[-1], 0.0
    centred = z - z.mean(axis=1, keepdims=True)
    gram = (centred @ centred.T + np.diag(np.r_[np.full(len(z) - 1, 0.5), 1e-6])) / z.shape[1]
    weights = np.linalg.inv(np.linalg.cholesky(gram))[-1]
    return weights, float(weights @ z.mean(axis=1) / weights[-1])


def fit_encoder(
    order: list[int], marginals: Sequence[Marginal], rows: Doubles, n_octaves: int, rng: "np.random.Generator"
) -> Encoder:
    """The rows are of equal weight, and their columns are in the order of the columns."""
    dim, few = len(marginals), rows[:: 1 + len(rows) // 50_000]
    centres = np.zeros((len(TRANSFORMS), dim))
    gains = np.ones((len(TRANSFORMS), dim))
    residuals = np.tile(np.eye(dim), (2, 1, 1))
    ranks = [rank for rank, marginal in enumerate(marginals) if marginal.has_number and not marginal.column.is_circular]
    points = np.array([marginals[rank].transformed(few[:, rank]).spread(rng) for rank in ranks])
    is_gap, are_numbers = np.isnan(few[:, ranks]).T, [marginals[rank].is_number(few[:, rank]) for rank in ranks]
    for is_number, rank in zip(are_numbers, ranks, strict=True):
        for formula in marginals[rank].formulas:
            is_number &= ~marginals[rank].gives(formula, few[:, rank], few[:, np.argsort(order)])
            is_number &= is_number.sum() >= _FEWEST_UNRULED
    free = np.flatnonzero([marginals[rank].ruled_share < 0.5 for rank in ranks])  # the others would be collinear
    for transform in TRANSFORMS if len(ranks) else ():
        bulk = find_bulk(points[:, transform].T)
        centre, whitener = bulk.centre.copy(), np.eye(len(ranks))
        correlations = (bulk.covariance / np.outer(bulk.scale, bulk.scale))[np.ix_(free, free)]
        correlations += np.diag([1e-4 * marginals[ranks[slot]].is_given for slot in free])  # which may be collinear
        whitener[np.ix_(free, free)] = np.tril(np.linalg.inv(np.linalg.cholesky(correlations)))
        z = (points[:, transform] - centre[:, None]) / bulk.scale[:, None] * ~is_gap
        for slot, (rank, is_number) in enumerate(zip(ranks, are_numbers, strict=True)):
            if not is_number.all():
                used = [*free[free < slot], slot]
                whitener[slot, used], shift = _regression(z[used], is_number)
                centre[slot], z[slot] = centre[slot] + shift * bulk.scale[slot], (z[slot] - shift) * ~is_gap[slot]
                if is_number.sum() <= 2:  # too few for a width, so the conditional starts from the scores as they are
                    continue
            errors = np.einsum("i,in->n", whitener[slot], z)[is_number]
            # The asinh is linear within about a deviation and a half, which a skewed column's tail must not set.
            width = max(2.25 * np.median(np.abs(errors - np.median(errors))), 0.05)
            residuals[transform, rank, ranks] = whitener[slot] / bulk.scale / width
            gains[transform, rank] = 1 / max(np.clip(np.arcsinh(errors / width), -10, 10).std(), 0.1)
        centres[transform, ranks] = centre
    return Encoder(order, tuple(marginals), tuple(TRANSFORMS), centres, residuals, gains, n_octaves, _MOST_INDICATORS)
