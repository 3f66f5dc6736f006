"""What a column is on its own: its states, and the maps of its number into the two views.

A value is in one state: "a number", which comes first; a listed value, which is a level or a point mass; or the gap,
which comes last. Rare levels share a state, and withheld ones have the last before the gap. Every order
of the links uses the same margins.
"""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastbode_kernels.layout import Doubles, Integers
from fastbode_kernels.links import PADDING

from .._columns.recording import ON_STEP
from .._columns.schema import Column
from .._columns.scores import Scores, count_edges
from .._core.lazy import lazy

RAW_VIEW, SCORE_VIEW = VIEWS = range(2)
UNHEARD_OF = 1e-8  # the share for values that nothing in the table suggests, which keeps their scores finite


class Listed(NamedTuple):
    values: Doubles  # ascending. A category's last stands for a level that the model has never heard of.
    states: Integers
    shares: Doubles  # of the rows, and 0 for a level that none had
    spares: Doubles  # a share that is never drawn: an unseen level's own, or that of the numbers above a value


class Cells(NamedTuple):
    """Some values of one column. Where a value is not a number, the number's fields hold a harmless stand-in."""

    states: Integers | None  # None if there is only one
    levels: Integers | None  # as `Margin.levels` numbers them
    log_shares: Doubles | float  # within the state
    middles: tuple[Doubles, Doubles] | None  # in each view
    reaches: Doubles | None = None  # [view, 2, row]: from the middle to the cell's ends
    slopes: Doubles | None = None  # a real column's score has these two derivatives
    bends: Doubles | None = None
    is_floor: NDArray[np.bool_] | None = None


def _log_tail(distances: Doubles) -> Doubles:
    """The probabilities of 1, 2, 3, ... steps sum to 1."""
    return -np.log(distances) - np.log1p(distances)


@dataclasses.dataclass(frozen=True, eq=False)
class Margin:
    column: Column
    origin: float  # a value on the column's step
    is_category: bool
    listed: Listed
    number_share: float
    gap_share: float
    scores: Scores | None  # of the number or, if it has a step, of its stretched position
    heaps: Doubles  # [2, heap]: cells, counted in steps from the origin, and how wide each is stretched
    floor: float  # the lowest cell, which takes all the mass below it; or -inf
    least: float  # no drawn number is lower
    decimals: int = 0  # to which a cell's middle is written, or 0 to leave it as it is
    least_common: float = 1.0  # a level with a greater share informs later links by itself, even in a shared state

    @property
    def has_number(self) -> bool:
        return self.number_share > 0

    @property
    def has_gaps(self) -> bool:
        return self.gap_share > 0

    @property
    def has_cells(self) -> bool:
        return self.has_number and self.column.step > 0

    @property
    def is_smooth(self) -> bool:
        return self.has_number and not self.column.step and self.n_states == 1

    @property
    def has_raw_view(self) -> bool:
        """A point mass's cell is taken out of the number's steps, which only the scores do."""
        return self.has_number and not self.column.is_circular and bool(self.heaps[1].all())

    @lazy
    def n_states(self) -> int:
        return int(self.listed.states.max(initial=self.has_number - 1)) + 1 + self.has_gaps

    @lazy
    def withheld_state(self) -> int:
        """That of the levels that the model does not keep, which is scored but never shown in a draw; or -1."""
        states = self.listed.states
        return int(states[-1]) if self.is_category and len(states) and states[-1] > states[:-1].max(initial=-1) else -1

    @lazy
    def levels(self) -> Integers:
        """What later links know of each listed value: its state, or a number of its own after those."""
        _, states, shares, _ = self.listed
        is_apart = (shares > self.least_common) & (np.bincount(states)[states] > 1)
        return np.where(is_apart, self.n_states + np.cumsum(is_apart) - 1, states)

    @lazy
    def n_levels(self) -> int:
        return max(int(self.levels.max(initial=0)) + 1, self.n_states)

    @lazy
    def state_shares(self) -> Doubles:
        shares = np.bincount(self.listed.states, self.listed.shares + self.listed.spares, self.n_states).astype(float)
        shares[0] += self.number_share
        shares[-1] += self.gap_share
        return shares / shares.sum()

    @lazy
    def log_shares(self) -> Doubles:
        """[2, listed value]: within its state, the value's own share and its spare's."""
        _, states, shares, spares = self.listed
        own = shares + spares if self.is_category else shares
        return np.log(np.maximum([own, spares], 1e-300) / np.bincount(states, shares + spares)[states])

    @lazy
    def taken(self) -> Doubles:
        """The cells that are point masses, and so have no width."""
        return self.heaps[0, self.heaps[1] == 0]

    @lazy
    def tolerances(self) -> Doubles:
        """A value this near to a listed one is that one."""
        values, step = self.listed.values, self.column.step
        is_on_step = np.abs(self._snapped(values) - values) < ON_STEP * step
        if self.has_cells:  # a stray value, such as a mean that was put in the gaps, leaves its cell to the number
            is_on_step &= np.isin(self.cell_of(values), self.taken)
        noise = np.minimum(2e-7 * np.abs(values), np.diff(values).min(initial=np.inf) / 4)
        return np.where(is_on_step, step / 2, noise + 1e-14 * np.abs(values).max(initial=0))

    @lazy
    def _stretching(self) -> Doubles:
        """[heap + 1]: how far the heaps before each have moved it."""
        return np.r_[0, np.cumsum(self.heaps[1] - 1)]

    def cell_of(self, x: Doubles) -> Doubles:
        return np.rint((x - self.origin) / self.column.step)

    def last_up_to(self, x: Doubles) -> Doubles:
        """The greatest number that can be recorded and is no more than `x`."""
        nearest, step = self._snapped(x), self.column.step
        # A step that was fitted to printed values can miss one's last digit.
        slack = 10.0**-self.decimals if self.decimals and round(step, self.decimals) != step else 0.0
        return nearest - step * (nearest > x + slack + 1e-3 * step)

    def _snapped(self, x: Doubles) -> Doubles:
        if not self.column.step:
            return x
        x = self.origin + self.column.step * self.cell_of(x)
        return x if not self.decimals else np.round(x, self.decimals) + 0.0

    @lazy
    def limits(self) -> tuple[float, float]:
        """The lowest and highest numbers that can be recorded."""
        low, high, step = self.column.low, self.column.high, self.column.step
        if not step:
            return low, high
        first, last = np.ceil((low - self.origin) / step - 1e-6), np.floor((high - self.origin) / step + 1e-6)
        last = first + round((high - low) / step) - 1 if self.column.is_circular else last
        ends = np.clip(self._snapped(self.origin + step * np.array([max(first, self.floor), last])), low, high)
        return float(ends[0]), float(ends[1])

    @lazy
    def _number_limits(self) -> tuple[float, float]:
        """`limits`, without the cells at either end that point masses have taken."""
        ends = np.array(self.limits)
        while len(self.taken) and (is_taken := np.isin(self.cell_of(ends), self.taken)).any():
            ends = np.where(is_taken, self._snapped(ends + self.column.step * np.array([1, -1])), ends)
        return float(ends[0]), float(ends[1])

    def positions(self, cells: Doubles) -> Doubles:
        """[2, row]: the cells' ends, once the heaps are stretched."""
        places, widths = self.heaps
        if not len(places):
            return cells + np.array([[-0.5], [0.5]])
        index = count_edges(places + 0.5, cells)
        near, low = np.minimum(index, len(places) - 1), cells - 0.5 + self._stretching[index]
        return np.stack([low, low + np.where(places[near] == cells, widths[near], 1.0)])

    def _cell_at(self, positions: Doubles) -> Doubles:
        places, widths = self.heaps
        if not len(places):
            return np.rint(positions)
        ends = places - 0.5 + self._stretching[:-1] + widths
        index = count_edges(ends, positions)
        plain = np.floor(positions + 0.5 - self._stretching[index])
        return np.clip(plain, np.r_[-np.inf, places + 1][index], np.r_[places, np.inf][index])

    def nearest_listed(self, x: Doubles) -> tuple[Integers, NDArray[np.bool_]]:
        """The nearest listed value's place, and whether `x` is that value."""
        values = self.listed.values
        if self.is_category:
            return np.where(x >= 0, x, len(values) - 1).astype(np.intp), ~np.isnan(x)
        index = count_edges(values[1:] / 2 + values[:-1] / 2, x)
        return index, np.abs(x - values[index]) <= self.tolerances[index]

    def is_number(self, x: Doubles) -> NDArray[np.bool_]:
        is_number = ~np.isnan(x) & self.has_number
        return is_number & ~self.nearest_listed(x)[1] if self.has_number and len(self.listed.values) else is_number

    def is_unseen(self, x: Doubles) -> NDArray[np.bool_]:
        """Whether each value is one that the model does not keep. A number is like those beside it."""
        if self.is_category and len(self.listed.values):
            return ~np.isnan(x) & (self.listed.shares[self.nearest_listed(x)[0]] == 0)
        return ~np.isnan(x) & (self.n_states == self.has_gaps)

    def _split(self, x: Doubles) -> tuple[Integers | None, Integers | None, Doubles | float]:
        values, states, log_shares = self.listed.values, np.zeros(len(x), np.intp), np.zeros(len(x))
        if len(values):
            index, is_listed = self.nearest_listed(x)
            states, log_shares = self.listed.states[index], self.log_shares[0, index]
            if self.has_number:
                states, log_shares = states * is_listed, log_shares * is_listed
            elif (others := np.flatnonzero(~is_listed & ~np.isnan(x))).size:
                unit = self.column.step or np.ptp(values) / len(values) or 1.0
                near = np.maximum(index[others] - (x[others] < values[index[others]]), 0)
                states[others] = self.listed.states[near]
                distances = np.abs(self._snapped(x[others]) - values[near]) / unit + (not self.column.step)
                spares = np.where(x[others] > values[near], self.log_shares[1, near], math.log(UNHEARD_OF))
                log_shares[others] = (
                    spares + _log_tail(np.maximum(distances, 1)) - (not self.column.step) * np.log(unit)
                )
        elif not self.has_number:
            log_shares[:] = math.log(UNHEARD_OF)
        if self.has_gaps:
            is_gap = np.isnan(x)
            states[is_gap], log_shares[is_gap] = self.n_states - 1, 0.0
        levels = states if self.n_levels == self.n_states else np.where(np.isnan(x), states, self.levels[index])
        return (states, levels, log_shares) if self.n_states > 1 else (None, None, log_shares)

    def read(self, x: Doubles) -> Cells:
        """NaN is a gap, and is allowed only if the column has any."""
        states, levels, log_shares = (None, None, 0.0) if self.has_number and self.n_states == 1 else self._split(x)
        if self.scores is None:
            return Cells(states, levels, log_shares, None)
        if self.has_gaps:
            x = np.where(np.isnan(x), self.stand_in, x)
        if not (step := self.column.step):
            scores, slopes, bends = self.scores.apply(x)
            return Cells(states, levels, log_shares, (x, scores), None, slopes, bends)
        cells, is_floor = self.cell_of(x), None
        if self.floor > -math.inf:
            is_floor = cells <= self.floor
            if (depths := (self.floor - cells) * (1 if states is None else states == 0)).max() > 0:
                log_shares = log_shares + (depths > 0) * (math.log(UNHEARD_OF) + _log_tail(np.maximum(depths, 1)))
            cells = np.maximum(cells, self.floor)
        elif not self.column.is_free and not self.column.is_circular:
            cells = np.clip(cells, *self.cell_of(np.array(self.limits)))
        (low, high), reaches = self.score_ends(cells), np.empty((2, 2, len(x)))
        # A far value's cell is lost in rounding.
        reaches[SCORE_VIEW, 1], reaches[RAW_VIEW, 1] = np.maximum(high - low, 1e-14) / 2, step / 2
        reaches[:, 0] = -reaches[:, 1]
        middles = self.origin + step * cells, (low + high) / 2
        return Cells(states, levels, log_shares, middles, reaches, is_floor=is_floor)

    @lazy
    def _score_table(self) -> tuple[float, Doubles]:
        """The cells in the table's range, if they are few enough to look up."""
        assert self.scores is not None
        first, last = self._cell_at(self.scores.knots[[1, -2]])
        cells = np.arange(first, last + 1) if last - first < 1 << 15 else np.empty(0)
        return first, self.scores.apply(self.positions(cells))[0]

    def score_ends(self, cells: Doubles) -> Doubles:
        assert self.scores is not None
        first, table = self._score_table
        is_outside = (cells < first) | (cells >= first + table.shape[1])
        if is_outside.all():
            return self.scores.apply(self.positions(cells))[0]
        ends = table.take(np.where(is_outside, 0, cells - first).astype(np.intp), axis=1)
        if is_outside.any():
            ends[:, is_outside] = self.scores.apply(self.positions(cells[is_outside]))[0]
        return ends

    @lazy
    def stand_in(self) -> float:
        """An ordinary value, or a gap if the column has nothing else."""
        if self.has_number:
            return float(self.number_at(SCORE_VIEW, np.zeros(1))[0])
        return float(self.listed.values[self.listed.shares.argmax()]) if self.listed.shares.any() else math.nan

    def number_at(self, view: int, x: Doubles, lowest: float = -math.inf) -> Doubles:
        """The recorded number at each point of a view."""
        assert self.scores is not None
        step, (low, high) = self.column.step, self._number_limits
        if view == SCORE_VIEW:
            x = self.scores.undo(x)
            x = self.origin + step * self._cell_at(x) if step else x
        return np.clip(self._snapped(np.maximum(x, lowest)), low, high)

    def reflected(self, x: Doubles) -> Doubles:
        """Drawn numbers, with the little mass that lies below zero in a column of amounts turned back."""
        if self.least == -math.inf or not (is_low := x < self.least).any():
            return x
        return np.where(is_low, np.minimum(self._snapped(2 * self.least - x), self.limits[1]), x)

    def listed_in(self, states: Integers, uniforms: Doubles) -> Doubles:
        """A seen value in each state, the stand-in for the withheld ones, or NaN for the number and the gap."""
        values, own, shares, spares = self.listed
        shares = np.where(own == self.withheld_state, spares, shares)
        order = (seen := np.flatnonzero(shares))[np.argsort(own[seen], kind="stable")]
        totals, ends = np.r_[0, np.cumsum(shares[order])], np.searchsorted(own[order], np.arange(self.n_states + 1))
        picks = ends[states]
        if (is_shared := (np.diff(ends) > 1)[states]).any():
            first, end = picks[is_shared], ends[states[is_shared] + 1]
            places = totals[first] + uniforms[is_shared] * (totals[end] - totals[first])
            picks[is_shared] = np.clip(np.searchsorted(totals, places, "right") - 1, first, end - 1)
        return np.where((np.diff(ends) > 0)[states], np.r_[values[order], np.nan][picks], np.nan)


def padded_points(rows: NDArray[Any]) -> NDArray[Any]:
    """[d, n], with the last row repeated up to the kernels' padding."""
    return np.ascontiguousarray(rows[np.minimum(np.arange(len(rows) + -len(rows) % PADDING), len(rows) - 1)].T)


def read_rows(margins: Sequence[Margin], rows: Doubles) -> tuple[list[Cells], int]:
    """Each column's cells, padded, and their length."""
    points = padded_points(rows)
    return [margin.read(x) for margin, x in zip(margins, points, strict=True)], points.shape[1]
