"""Turn columns into each link's target, and into the features that later links read.

There are two views of a row: its columns as they are, and as normal scores. In each, a link's target is the asinh of
what a linear fit to the earlier columns leaves. A circular column's target is its share of the turn.
"""

import dataclasses
import itertools
import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from fastbode_kernels.cpu import link_rows
from fastbode_kernels.formulas.features import waves_slope
from fastbode_kernels.layout import Doubles, Floats, Integers
from fastbode_kernels.links import Inputs, Lessons

from .._columns.bulk import find_bulk
from .._core.lazy import lazy
from .margins import RAW_VIEW, SCORE_VIEW, VIEWS, Cells, Margin

_WIDEST_SCORE = 4.0  # as a feature
_SQUASH = 1.7  # makes the logistic of a normal score nearly uniform
_FADING = 0.8  # of each octave's waves
_BELOW_ALL = -60.0  # the lower end of a floor's cell, as a target
_MOST_INDICATORS = 64
_NONE = np.empty(0)


def _state_features(margin: Margin, most: int) -> tuple[int, Floats | None]:
    """The number of indicators, from the last state back, and each state's score if the states have an order."""
    from scipy.special import ndtri

    n_indicators = margin.n_states - (margin.has_number or margin.n_states <= 2)
    n_indicators = n_indicators if n_indicators <= most else int(margin.has_gaps)
    if margin.is_category or margin.has_number or len(margin.listed.values) <= 2:
        return n_indicators, None
    shares = margin.state_shares[: len(margin.listed.values)]
    scores = ndtri((np.cumsum(shares) - shares / 2) / shares.sum())
    return n_indicators, np.clip(np.r_[scores, 0], -_WIDEST_SCORE, _WIDEST_SCORE).astype(np.float32)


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
    def state_features(self) -> list[tuple[int, Floats | None]]:
        return [_state_features(margin, self.most_indicators) for margin in self.margins]

    @lazy
    def starts(self) -> list[int]:
        """Each link's first feature, and then the number of them all."""
        pairs = zip(self.margins, self.state_features, strict=True)
        sizes = [
            margin.has_number * self.per_number + count + (scores is not None) for margin, (count, scores) in pairs
        ]
        return np.r_[0, np.cumsum(sizes)].tolist()

    @lazy
    def slots(self) -> list[int]:
        """How many of the links before each have a number."""
        return np.r_[0, np.cumsum([margin.has_number for margin in self.margins])].tolist()

    @lazy
    def weights(self) -> Doubles:
        """`residuals`, with columns only for the links that have a number."""
        return np.ascontiguousarray(self.residuals[:, :, [margin.has_number for margin in self.margins]])

    @lazy
    def constants(self) -> Doubles:
        """[view, link, 4], for `encode_number`."""
        own = np.einsum("vii->vi", self.residuals)
        return np.stack([self.centres, own, self.gains, np.full(own.shape, _BELOW_ALL)], axis=2)

    def table_starts(self, gathers: Sequence[int]) -> list[int]:
        """Where each of these links' levels start in a network's table, and then its length."""
        return [0, *itertools.accumulate(self.margins[link].n_levels for link in gathers)]

    def ends(self, view: int, link: int) -> tuple[float, float]:
        """The targets at the column's bounds."""
        margin, bounds = self.margins[link], np.array([self.margins[link].column.low, self.margins[link].column.high])
        if margin.scores is None or margin.column.is_free or margin.column.is_circular:
            return -math.inf, math.inf
        cells = margin.read(np.clip(margin.limits, -1e150, 1e150))
        assert cells.middles
        ends = cells.middles[view] + (0 if cells.reaches is None else np.diag(cells.reaches[view]))
        targets = self.gains[view, link] * np.arcsinh(
            self.residuals[view, link, link] * (ends - self.centres[view, link])
        )
        low, high = np.where(np.isfinite(bounds), targets, bounds).tolist()
        return low, high


class Encoded:
    """A chunk of rows, which is filled one link at a time. Arrays over the links with a number go by `slots`."""

    def __init__(self, encoder: Encoder, n_rows: int) -> None:
        self.encoder, self.n_rows, n_numbers = encoder, n_rows, encoder.slots[-1]
        self.cells: list[Cells] = []
        self.centred, self._errors, self.log_slopes = np.zeros((3, len(VIEWS), n_numbers, n_rows))
        self._targets = np.zeros((len(VIEWS), n_numbers, 2, n_rows), np.float32)
        self.features = {view: np.empty((encoder.starts[-1], n_rows), np.float32) for view in encoder.views}
        self._squares = np.full((len(VIEWS), n_numbers + 1, n_rows), 0.1, np.float32)

    @classmethod
    def of(cls, encoder: Encoder, columns: Sequence[Cells], n_rows: int) -> "Encoded":
        encoded = cls(encoder, n_rows)
        for cells in columns:
            encoded.add(cells)
        return encoded

    def inputs(self, view: int, link: int, gathers: Sequence[int] = ()) -> Inputs:
        """The extra input is the log of the earlier targets' mean square, since spreads often rise together."""
        slot, levels = self.encoder.slots[link], np.empty((len(gathers), self.n_rows), np.int32)
        for own, gathered, start in zip(levels, gathers, self.encoder.table_starts(gathers), strict=False):
            own[:] = self.cells[gathered].levels + start
        return Inputs(self.features[view], np.log(self._squares[view, slot] / np.float32(slot + 0.1)), levels)

    def lessons(self, view: int, link: int) -> Lessons:
        margin, states, blank = self.encoder.margins[link], self.cells[link].states, np.zeros(self.n_rows, np.float32)
        targets = self._targets[view, self.encoder.slots[link], : 1 + margin.has_cells] if margin.has_number else None
        return Lessons(blank[None] if targets is None else targets, blank if states is None else states.astype("f4"))

    def _earlier(self, view: int, link: int) -> Doubles:
        # Not BLAS, whose last bits depend on the number of rows.
        slot = self.encoder.slots[link]
        return np.einsum("i,in->n", self.encoder.weights[view, link, :slot], self.centred[view, :slot])

    def add(self, cells: Cells) -> None:
        """The next link's column."""
        encoder, link, (main, *others) = self.encoder, len(self.cells), self.encoder.views[::-1]
        margin, span = encoder.margins[link], slice(*encoder.starts[link : link + 2])
        self.cells.append(cells)
        own, size = self.features[main][span], margin.has_number * encoder.per_number
        if cells.states is not None:
            count, scores = encoder.state_features[link]
            shown = np.arange(margin.n_states - count, margin.n_states)[:, None]
            np.subtract(cells.states == shown, margin.state_shares[shown].astype("f4"), out=own[len(own) - count :])
            if scores is not None:
                own[0] = scores[cells.states]
        if cells.middles is not None:
            is_present = None if cells.states is None or not margin.has_gaps else cells.states < margin.n_states - 1
            (self._add_turn if margin.column.is_circular else self._add_number)(link, cells, own[:size], is_present)
            if is_present is not None:
                own[:size] *= is_present
        for view in others:
            n_own = int(size and not margin.column.is_circular)  # a number's first feature is its target in the view
            self.features[view][span][n_own:] = own[n_own:]

    def _add_turn(self, link: int, cells: Cells, features: Floats, _: NDArray[np.bool_] | None) -> None:
        assert cells.middles
        margin, slot = self.encoder.margins[link], self.encoder.slots[link]
        period, step = margin.column.high - margin.column.low, margin.column.step
        self._targets[:, slot, 0] = turn = (cells.middles[RAW_VIEW] - margin.limits[0] + step / 2) / period % 1
        self._targets[:, slot, 1], self.log_slopes[:, slot] = step / 2 / period, math.log((step or 1) / period)
        self._squares[:, slot + 1] = self._squares[:, slot] + 1
        link_rows.write_waves(turn.astype(np.float32), 0.0, math.sqrt(2), _FADING, features)

    def _add_number(self, link: int, cells: Cells, features: Floats, is_present: NDArray[np.bool_] | None) -> None:
        assert cells.middles
        encoder, slot = self.encoder, self.encoder.slots[link]
        marks = [_NONE if own is None else own.astype(np.float64) for own in (is_present, cells.is_floor)]
        for view in encoder.views:
            first = self.features[view][encoder.starts[link]]
            link_rows.encode_number(
                encoder.constants[view, link], encoder.weights[view, link, :slot], cells.middles[view],
                _NONE if cells.reaches is None else cells.reaches[view, 1],
                _NONE if cells.slopes is None or view != SCORE_VIEW else cells.slopes, *marks,
                self.centred[view], self._errors[view, slot], self.log_slopes[view, slot],
                self._targets[view, slot], first,
            )  # fmt: skip
            self._squares[view, slot + 1] = self._squares[view, slot] + first * first
        np.minimum(np.maximum(cells.middles[SCORE_VIEW], -_WIDEST_SCORE), _WIDEST_SCORE, out=features[1])
        if encoder.n_octaves:
            link_rows.write_waves(features[1], _SQUASH, _FADING, _FADING, features[2:])

    def values(self, view: int, link: int, targets: Doubles, rows: Integers) -> Doubles:
        """The column's values at which these rows have these targets."""
        encoder, margin = self.encoder, self.encoder.margins[link]
        if (column := margin.column).is_circular:
            return margin.number_at(RAW_VIEW, margin.limits[0] - column.step / 2 + (column.high - column.low) * targets)
        errors = np.sinh(np.clip(targets / encoder.gains[view, link], -300, 300)) - self._earlier(view, link)[rows]
        return margin.number_at(view, errors / encoder.residuals[view, link, link] + encoder.centres[view, link])

    def pull_back(self, slopes: "Slopes") -> Doubles:
        """The derivatives in the columns, [d, n]. Every column must be smooth."""
        encoder, dim = self.encoder, len(self.encoder.margins)
        columns, targets = [margin.column for margin in encoder.margins], self._targets[:, :, 0]
        by_features = slopes.features.reshape(len(VIEWS), dim, encoder.per_number, -1)
        features = self.features[SCORE_VIEW].reshape(dim, encoder.per_number, -1)
        later = np.cumsum((slopes.extras / self._squares[:, :-1])[:, :0:-1], axis=1)[:, ::-1]
        by_targets = slopes.targets + by_features[:, :, 0]
        by_targets[:, :-1] += 2 * targets[:, :-1] * later
        lengths, is_circular = np.hypot(1, self._errors), [column.is_circular for column in columns]
        by_errors = (by_targets * encoder.gains[:, :, None] - slopes.log_slopes * self._errors / lengths) / lengths
        by_errors[:, is_circular] = 0
        by_centred = slopes.centred + np.einsum("vji,vjn->vin", encoder.residuals, by_errors)
        out, by_shared = np.empty((dim, self.n_rows)), by_features.sum(axis=0)
        for link, (column, cells) in enumerate(zip(columns, self.cells, strict=True)):
            if column.is_circular:
                by_turn = slopes.targets[:, link].sum(axis=0) + _waves_slope(features[link], by_shared[link])
                out[link] = by_turn / (column.high - column.low)
                continue
            assert cells.slopes is not None and cells.bends is not None
            score = features[link, 1]
            by_turn = _waves_slope(features[link, 2:], by_shared[link, 2:])
            by_score = (by_shared[link, 1] + by_turn * _SQUASH / 4 / np.cosh(_SQUASH / 2 * score) ** 2) * (
                np.abs(score) < _WIDEST_SCORE
            )
            by_slope = (
                (slopes.log_slopes[SCORE_VIEW, link] + slopes.score_log_slopes[link]) * cells.bends / cells.slopes
            )
            out[link] = by_centred[RAW_VIEW, link] + (by_centred[SCORE_VIEW, link] + by_score) * cells.slopes + by_slope
        return out


class Slopes:
    """The derivatives of a row's log-density in each part of an `Encoded`. They start at zero."""

    def __init__(self, encoded: Encoded) -> None:
        self.centred, self.targets, self.log_slopes = np.zeros((3, *encoded.centred.shape))
        self.score_log_slopes, self.extras = np.zeros_like(self.centred[0]), np.zeros_like(self.centred, np.float32)
        self.features = np.zeros((len(VIEWS), *encoded.features[SCORE_VIEW].shape), np.float32)


def _waves_slope(waves: Floats, by_waves: Floats) -> Doubles:
    frequencies = math.tau * 2.0 ** np.arange(len(waves) // 2)[:, None]
    return waves_slope(waves[::2], waves[1::2], by_waves[::2], by_waves[1::2], frequencies).sum(axis=0)


def in_views(cells: Cells, rng: "np.random.Generator") -> Doubles:
    """[view, row]: the numbers, each moved to a random point of its cell."""
    assert cells.middles
    if cells.reaches is None:
        return np.array(cells.middles)
    return np.array(cells.middles) + cells.reaches[:, 1] * rng.uniform(-1, 1, cells.reaches.shape[2])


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
    columns = [margins[link].read(np.ascontiguousarray(few[:, link])) for link in links]
    points, is_gap = np.array([in_views(cells, rng) for cells in columns]), np.isnan(few[:, links]).T
    free = np.flatnonzero([margins[link].column.is_free for link in links])
    for view in VIEWS if len(links) else ():
        bulk = find_bulk(points[:, view].T)
        centre, whitener = bulk.centre.copy(), np.eye(len(links))
        correlations = (bulk.covariance / np.outer(bulk.scale, bulk.scale))[np.ix_(free, free)]
        whitener[np.ix_(free, free)] = np.tril(np.linalg.inv(np.linalg.cholesky(correlations)))
        z = (points[:, view] - centre[:, None]) / bulk.scale[:, None] * ~is_gap
        for slot, (link, cells) in enumerate(zip(links, columns, strict=True)):
            is_number = np.ones(len(few), bool) if cells.states is None else cells.states == 0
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
