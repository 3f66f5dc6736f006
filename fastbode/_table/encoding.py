"""How an order's columns become its links' targets and features. `fastbode_kernels.row.walk` does the work."""

import dataclasses
import itertools
import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from fastbode_kernels.layout import Doubles, Floats, Integers

from .._columns.bulk import find_bulk
from .._core.lazy import lazy
from .margins import RAW_VIEW, SCORE_VIEW, VIEWS, Margin

_MOST_INDICATORS = 64


@dataclasses.dataclass(frozen=True, eq=False)
class Encoder:
    """Everything here is in the order of the links."""

    margins: tuple[Margin, ...]
    views: tuple[int, ...]
    centres: Doubles  # [view, d]
    residuals: Doubles  # [view, d, d], lower triangular; a column with bounds has only its diagonal entry
    gains: Doubles  # [view, d]
    n_octaves: int
    most_indicators: int  # in a column. One with more states has only its gap's, and networks gather its levels.

    @property
    def per_number(self) -> int:
        return 2 + 2 * self.n_octaves

    @lazy
    def n_indicators(self) -> list[int]:
        """Of each link's states, from the last one back."""
        counts = [margin.n_states - (margin.has_number or margin.n_states <= 2) for margin in self.margins]
        pairs = zip(counts, self.margins, strict=True)
        return [count if count <= self.most_indicators else int(margin.has_gaps) for count, margin in pairs]

    @lazy
    def starts(self) -> list[int]:
        """Each link's first feature, and then the first of those that belong to one view."""
        pairs = zip(self.margins, self.n_indicators, strict=True)
        sizes = [own.has_number * self.per_number + count + (own.state_scores is not None) for own, count in pairs]
        return [0, *itertools.accumulate(sizes)]

    @lazy
    def slots(self) -> list[int]:
        """How many of the links before each have a number."""
        return [0, *itertools.accumulate(int(margin.has_number) for margin in self.margins)]

    def target_feature(self, view: int, link: int) -> int:
        """A number's first feature is its target, which differs between the views."""
        return self.starts[link] if view == SCORE_VIEW else self.starts[-1] + link

    def spread_feature(self, view: int, link: int) -> int:
        return self.starts[-1] + (1 + view) * len(self.margins) + link

    @lazy
    def feature_centres(self) -> Floats:
        """What networks take from each feature: an indicator's share of the rows."""
        centres = np.zeros(self.spread_feature(len(VIEWS), 0), np.float32)
        for margin, count, end in zip(self.margins, self.n_indicators, self.starts[1:], strict=True):
            centres[end - count : end] = margin.state_shares[margin.n_states - count :]
        return centres

    @lazy
    def _in_views(self) -> Integers:
        features = np.tile(np.arange(self.starts[-1]), (len(VIEWS), 1))
        for link, margin in enumerate(self.margins):
            if margin.has_number and not margin.column.is_circular:
                features[RAW_VIEW, self.starts[link]] = self.target_feature(RAW_VIEW, link)
        return features

    def sources(self, view: int, link: int, chosen: Integers | slice = slice(None)) -> Integers:
        """Some of the earlier links' features, as that view has them, and then the spread of their targets."""
        return np.append(self._in_views[view, : self.starts[link]][chosen], self.spread_feature(view, link))

    def table_starts(self, gathers: Sequence[int]) -> list[int]:
        """Where each of these links' levels start in a network's table, and then its length."""
        return [0, *itertools.accumulate(self.margins[link].n_levels for link in gathers)]

    def ends(self, view: int, link: int) -> tuple[float, float]:
        """The targets at the column's bounds."""
        margin, bounds = self.margins[link], np.array([self.margins[link].column.low, self.margins[link].column.high])
        if margin.scores is None or margin.column.is_free or margin.column.is_circular:
            return -math.inf, math.inf
        middles, halves, _ = margin.views(np.array(margin.limits))
        ends = middles[view] + halves[view] * [-1, 1]
        targets = self.gains[view, link] * np.arcsinh(
            self.residuals[view, link, link] * (ends - self.centres[view, link])
        )
        low, high = np.where(np.isfinite(bounds), targets, bounds).tolist()
        return low, high


def _regression(z: Doubles, is_number: NDArray[np.bool_]) -> tuple[Doubles, float]:
    """The weights that whiten the last row of `z` given the others, from its numbers alone; and their mean there."""
    z = np.clip(z[:, is_number][:, :5000], -10, 10)
    if z.shape[1] < 3:
        return np.eye(len(z))[-1], 0.0
    centred = z - z.mean(axis=1, keepdims=True)
    gram = (centred @ centred.T + np.diag(np.r_[np.full(len(z) - 1, 0.5), 1e-6])) / z.shape[1]
    weights = np.linalg.inv(np.linalg.cholesky(gram))[-1]
    return weights, float(weights @ z.mean(axis=1) / weights[-1])


def fit_encoder(margins: Sequence[Margin], rows: Doubles, n_octaves: int, rng: "np.random.Generator") -> Encoder:
    """The rows are of equal weight, and their columns are in the order of the links."""
    dim, few = len(margins), rows[:: 1 + len(rows) // 50_000]
    centres, gains, residuals = np.zeros((len(VIEWS), dim)), np.ones((len(VIEWS), dim)), np.tile(np.eye(dim), (2, 1, 1))
    links = [link for link, margin in enumerate(margins) if margin.has_number and not margin.column.is_circular]
    points = np.array([margins[link].views(few[:, link]).spread(rng) for link in links])
    is_gap, are_numbers = np.isnan(few[:, links]).T, [margins[link].is_number(few[:, link]) for link in links]
    free = np.flatnonzero([margins[link].column.is_free for link in links])
    for view in VIEWS if len(links) else ():
        bulk = find_bulk(points[:, view].T)
        centre, whitener = bulk.centre.copy(), np.eye(len(links))
        correlations = (bulk.covariance / np.outer(bulk.scale, bulk.scale))[np.ix_(free, free)]
        whitener[np.ix_(free, free)] = np.tril(np.linalg.inv(np.linalg.cholesky(correlations)))
        z = (points[:, view] - centre[:, None]) / bulk.scale[:, None] * ~is_gap
        for slot, (link, is_number) in enumerate(zip(links, are_numbers, strict=True)):
            if not is_number.all():
                used = free[free <= slot] if slot in free else [slot]
                whitener[slot, used], shift = _regression(z[used], is_number)
                centre[slot], z[slot] = centre[slot] + shift * bulk.scale[slot], (z[slot] - shift) * ~is_gap[slot]
                if is_number.sum() <= 2:  # too few for a width, so the link starts from the scores as they are
                    continue
            errors = np.einsum("i,in->n", whitener[slot], z)[is_number]
            # The asinh is linear within about a deviation and a half, which a skewed column's tail must not set.
            width = max(2.25 * np.median(np.abs(errors - np.median(errors))), 0.05)
            residuals[view, link, links] = whitener[slot] / bulk.scale / width
            gains[view, link] = 1 / max(np.clip(np.arcsinh(errors / width), -10, 10).std(), 0.1)
        centres[view, links] = centre
    return Encoder(tuple(margins), tuple(VIEWS), centres, residuals, gains, n_octaves, _MOST_INDICATORS)
