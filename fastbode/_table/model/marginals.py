"""What a column is on its own: its states, and the maps of its number into the two transforms.

A value is in one state: "a number", which comes first; a listed value, which is a level or a point mass; or the gap,
which comes last. Rare levels share a state, and withheld ones have the last before the gap. Every order
of the conditionals uses the same marginals.
"""

import dataclasses
import math
from collections.abc import Container
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastbode_kernels.cpu import rows
from fastbode_kernels.layout import Doubles, Integers
from fastbode_kernels.models.table import layout
from fastbode_kernels.models.table.cells import FURTHEST
from fastbode_kernels.models.table.walk import WIDEST_SCORE
from fastbode_kernels.table_seam import PADDING

from ..._core.lazy import lazy
from ..._data.resolution.recording import ON_STEP
from ..._data.schema import Column
from ..._data.scores import Scores, count_edges
from .records import Writer
from .rules import Formula, Limit, Pattern

RAW, SCORES = TRANSFORMS = range(2)
UNHEARD_OF = 1e-8  # the share for values that nothing in the table suggests, which keeps their scores finite


class Listed(NamedTuple):
    values: Doubles  # ascending. A category's last stands for a level that the model has never heard of.
    states: Integers
    shares: Doubles  # of the rows, and 0 for a level that none had
    spares: Doubles  # a share that is never drawn: an unseen level's own, or that of the numbers above a value


class Transformed(NamedTuple):
    """Some numbers of one column. Each is [transform, number]."""

    middles: Doubles
    halves: Doubles  # of the cells' widths, and 0 in a real column
    log_sizes: Doubles  # of a cell's width, or of the transform's slope

    def spread(self, rng: "np.random.Generator") -> Doubles:
        """Each at a random point of its cell."""
        return self.middles + self.halves * rng.uniform(-1, 1, self.halves.shape[1])


@dataclasses.dataclass(frozen=True, eq=False)
class Marginal:
    column: Column
    origin: float  # a value on the column's step
    is_category: bool
    listed: Listed
    number_share: float
    gap_share: float
    scores: Scores | None  # of the number or, if it has a step, of its stretched position
    spikes: Doubles  # [2, spike]: cells, counted in steps from the origin, and how wide each is stretched
    floor: float  # the lowest cell, which takes all the mass below it; or -inf
    least: float  # a limit that the rows keep, and so do the draws
    decimals: int = 0  # to which a cell's middle is written, or 0 to leave it as it is
    least_common: float = 1.0  # a level with a greater share informs later columns by itself, even in a shared state
    most: float = math.inf
    pattern: Pattern = Pattern()  # noqa: RUF009  # immutable
    orders: tuple[Limit, ...] = ()
    formulas: tuple[Formula, ...] = ()
    unruled: Doubles = dataclasses.field(
        default_factory=lambda: np.zeros(0)
    )  # each state's share that no formula gives

    is_given: bool = False  # it is only conditioned on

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
        return self.has_number and not self.column.step and self.n_labels == 1

    @property
    def has_raw_transform(self) -> bool:
        """Only the scores take a point mass's cell out of the number's steps, or give the cells a pattern."""
        is_plain = bool(self.spikes[1].all()) and not (self.pattern.period or self.formulas)
        return self.has_number and not self.column.is_circular and is_plain

    @property
    def n_labels(self) -> int:
        """A softmax's: the states, with the formulas before the gap."""
        return self.n_states + len(self.formulas)

    @property
    def ruled_share(self) -> float:
        return sum(formula.share for formula in self.formulas) / (1 - self.gap_share + 1e-300)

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
        """What later columns know of each listed value: its state, or a number of its own after those."""
        _, states, shares, _ = self.listed
        is_apart = (shares > self.least_common) & (np.bincount(states)[states] > 1)
        return np.where(is_apart, self.n_states + np.cumsum(is_apart) - 1, states)

    @lazy
    def first_of_levels(self) -> tuple[Integers, Integers]:
        """The first listed value of each level, and each listed value's place among those."""
        return np.unique(self.levels, return_index=True, return_inverse=True)[1:]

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
    def label_shares(self) -> Doubles:
        if not self.formulas:
            return self.state_shares
        own, given = (
            self.unruled + UNHEARD_OF * self.state_shares,
            [formula.share + 1e-300 for formula in self.formulas],
        )
        return np.insert(own, self.n_states - self.has_gaps, given)

    @lazy
    def state_scores(self) -> Doubles | None:
        """A normal score for each state, if the states have an order."""
        from scipy.special import ndtri

        if self.is_category or self.has_number or len(self.listed.values) <= 2:
            return None
        shares = self.state_shares[: len(self.listed.values)]
        scores = ndtri((np.cumsum(shares) - shares / 2) / shares.sum())
        return np.clip(np.r_[scores, [0] * self.has_gaps], -WIDEST_SCORE, WIDEST_SCORE)

    @lazy
    def codes(self) -> Doubles:
        """The listed values as a row holds them, where a level that the model has never heard of is -1."""
        values = self.listed.values
        return np.where(self.is_category & (values == len(values) - 1), -1.0, values)

    @lazy
    def log_shares(self) -> Doubles:
        """[2, listed value]: within its state, the value's own share and its spare's."""
        _, states, shares, spares = self.listed
        own = shares + spares if self.is_category else shares
        return np.log(np.maximum([own, spares], 1e-300) / np.bincount(states, shares + spares)[states])

    @lazy
    def taken(self) -> Doubles:
        """The cells that are point masses, and so have no width."""
        return self.spikes[0, self.spikes[1] == 0]

    @lazy
    def tolerances(self) -> Doubles:
        """A value this near to a listed one is that one."""
        values, step = self.listed.values, self.column.step
        is_on_step = np.abs(self.snapped(values) - values) < ON_STEP * step
        if self.has_cells:  # a stray value, such as a mean that was put in the gaps, leaves its cell to the number
            is_on_step &= np.isin(self.cell_of(values), self.taken)
        noise = np.minimum(2e-7 * np.abs(values), np.diff(values).min(initial=np.inf) / 4)
        return np.where(is_on_step, step / 2, noise + 1e-14 * np.abs(values).max(initial=0))

    @lazy
    def _stretching(self) -> Doubles:
        """[spike + 1]: how far the spikes before each have moved it."""
        return np.r_[0, np.cumsum(self.spikes[1] - self.pattern.at(self.spikes[0])[1])]

    @lazy
    def unit(self) -> float:
        """A step, or else about a deviation."""
        values = self.listed.values
        spread = 1 / np.median(self.scores.slopes) if self.scores else len(values) and np.ptp(values) / len(values)
        return float(self.column.step or spread or 1.0)

    def cell_of(self, x: Doubles) -> Doubles:
        return np.rint((x - self.origin) / self.column.step)

    def last_up_to(self, x: Doubles) -> Doubles:
        """The greatest number that can be recorded and is no more than `x`."""
        nearest, step = self.snapped(x), self.column.step
        # A step that was fitted to printed values can miss one's last digit.
        slack = 10.0**-self.decimals if self.decimals and round(step, self.decimals) != step else 0.0
        return nearest - step * (nearest > x + slack + 1e-3 * step)

    def snapped(self, x: Doubles) -> Doubles:
        if not self.column.step:
            return x
        x = self.origin + self.column.step * self.cell_of(x)
        return x if not self.decimals else np.round(x, self.decimals) + 0.0

    @lazy
    def limits(self) -> tuple[float, float]:
        """The lowest and highest numbers that are drawn."""
        low, high, step = max(self.column.low, self.least), min(self.column.high, self.most), self.column.step
        if not step:
            return low, high
        first, last = np.ceil((low - self.origin) / step - 1e-6), np.floor((high - self.origin) / step + 1e-6)
        last = first + round((high - low) / step) - 1 if self.column.is_circular else last
        ends = np.clip(self.snapped(self.origin + step * np.array([max(first, self.floor), last])), low, high)
        return float(ends[0]), float(ends[1])

    @lazy
    def number_limits(self) -> tuple[float, float]:
        """`limits`, without the cells at either end that point masses have taken."""
        ends = np.array(self.limits)
        while len(self.taken) and (is_taken := np.isin(self.cell_of(ends), self.taken)).any():
            ends = np.where(is_taken, self.snapped(ends + self.column.step * np.array([1, -1])), ends)
        return float(ends[0]), float(ends[1])

    @lazy
    def support(self) -> tuple[float, float]:
        """`limits`, with any point masses beyond them."""
        values = self.listed.values[: 0 if self.column.is_circular else None]
        return float(values.min(initial=self.limits[0])), float(values.max(initial=self.limits[1]))

    @lazy
    def end_scores(self) -> list[float]:
        """Where the Gaussians are cut. A floor needs no cut."""
        ends = np.array(self.number_limits)
        is_cut = np.isfinite(ends) & [self.floor == -math.inf, True] & self.has_number & (not self.column.is_circular)
        middles, halves, _ = self.transformed(np.where(is_cut, ends, np.nan)) if is_cut.any() else np.zeros((3, 2, 2))
        return np.where(is_cut, middles[SCORES] + halves[SCORES] * [-1, 1], [-layout.ENDLESS, layout.ENDLESS]).tolist()

    def sides(self, ordered: Container[bool]) -> list[bool]:
        """Whether the number has a lower end, and an upper one, if orders limit it on these sides."""
        return [
            self.has_number and (abs(end) < layout.ENDLESS or side in ordered)
            for side, end in zip((False, True), self.end_scores, strict=True)
        ]

    def guesses(self, formula: Formula, rows: Doubles) -> Doubles:
        """On the column's step."""
        values, step = formula.values(rows), self.column.step
        pairs = (values / (step or 1.0) + 0.5) / 2
        return self.snapped(values + 1e-6 * step * np.where(np.abs(pairs - np.rint(pairs)) < 0.25, *formula.leans))

    def reach(self, formula: Formula) -> float:
        """A formula gives the values that are nearer to its guess than this."""
        return (formula.slack + 0.5) * self.column.step + formula.tolerance

    def gives(self, formula: Formula, x: Doubles, rows: Doubles) -> NDArray[np.bool_]:
        return np.abs(x - self.guesses(formula, rows)) < self.reach(formula)

    def states_of(self, x: Doubles) -> Integers:
        states = self.listed.states[self.nearest_listed(x)[0]] if len(self.listed.values) else 0
        return np.where(np.isnan(x), self.n_states - 1, np.where(self.is_number(x), 0, states))

    def positions(self, cells: Doubles) -> Doubles:
        """[2, row]: the cells' ends, once the spikes are stretched."""
        (places, widths), (low, own) = self.spikes, self.pattern.at(cells)
        if not len(places):
            return np.stack([low, low + own])
        index = count_edges(places + 0.5, cells)
        near, low = np.minimum(index, len(places) - 1), low + self._stretching[index]
        return np.stack([low, low + np.where(places[near] == cells, widths[near], own)])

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

    def _write_listed(self, out: Writer) -> dict[str, Any]:
        values, states, shares, spares = self.listed
        shares = np.where(states == self.withheld_state, spares, shares)
        seen = np.flatnonzero(shares)[np.argsort(states[shares > 0], kind="stable")]
        totals, ends = np.r_[0, np.cumsum(shares[seen])], np.searchsorted(states[seen], np.arange(self.n_states + 1))
        spans = ends[:-1], np.maximum(ends[1:] - 1, ends[:-1]), totals[ends[:-1]], totals[ends[1:]]
        middles = values[:0] if self.is_category else np.nextafter(values[1:] / 2 + values[:-1] / 2, math.inf)
        (own := np.zeros(self.n_states))[states] = values
        return {
            "n_listed": len(values),
            "listed": len(values)
            and out.table(layout.Listed(values, self.tolerances, states, self.levels, *self.log_shares)),
            "between_listed": out.edges(middles),
            "unit": self.unit,
            "states": out.table(layout.State(0.0 if self.state_scores is None else self.state_scores, own, *spans)),
            "seen": out.values(np.r_[self.codes[seen], 0]),
            "seen_ends": out.edges(totals[1:]),
        }

    def _write_number(self, out: Writer) -> dict[str, Any]:
        (cells, widths), column, shifts = self.spikes, self.column, self._stretching
        knots, slopes, values = self.scores or (np.zeros(1), np.ones(1), np.zeros(1))
        at, bends, (first, last) = np.r_[0, : len(knots)], np.diff(slopes) / np.diff(knots), (self.floor, math.inf)
        if self.has_cells and first == -math.inf and not column.is_free and not column.is_circular:
            first, last = self.cell_of(np.array(self.limits))
        spikes = layout.Spike(np.r_[cells, math.inf], np.r_[widths, 1], shifts, np.r_[-math.inf, cells + 1])
        return {
            "first_cell": first,
            "last_cell": last,
            "spikes": out.table(spikes),
            "after_spikes": out.edges(cells + 0.5),
            "spike_ends": out.edges(self.pattern.at(cells)[0] + shifts[:-1] + widths),
            "period": self.pattern.period,
            "runs": out.table(layout.Run(self.pattern.starts, self.pattern.run_positions, self.pattern.widths)),
            "run_cells": out.edges(self.pattern.starts[1:]),
            "run_positions": out.edges(self.pattern.run_positions[1:]),
            "pieces": out.table(layout.Piece(knots[at], values[at], slopes[at], np.r_[0, bends, 0])),
            "knots": out.edges(knots),
            "knot_scores": out.edges(values),
        }

    @lazy
    def records(self) -> Doubles:
        """A `layout.Column` that has no stand-in or end scores yet, and its parts."""
        out, column = Writer(layout.Column), self.column
        (lowest, highest), numbers = np.clip(self.support, -layout.ENDLESS, layout.ENDLESS), self.number_limits
        record = layout.Column(
            column.low, column.high, column.is_circular, self.is_category, self.is_given,
            (len(self.listed.values) or math.inf) - 1,
            self.has_gaps, self.has_number, self.has_cells, self.n_states, self.withheld_state, 0.0, column.step,
            self.origin, 10.0**self.decimals if self.decimals else 0, lowest, highest, numbers[0], numbers[1],
            0.0, 0.0, self.floor, **self._write_listed(out), **self._write_number(out),
        )  # fmt: skip
        return out.finish(record)[0]

    def transformed(self, x: Doubles) -> Transformed:
        """A gap is read as the stand-in."""
        points = _padded(np.clip(np.where(np.isnan(x), self.stand_in, x), -FURTHEST, FURTHEST))
        rows.read_numbers(self.records, points, out := np.empty((3, len(TRANSFORMS), len(points))))
        middles, halves, slopes = out[:, :, : len(x)]
        return Transformed(middles, halves, np.log(2 * halves if self.has_cells else slopes))

    @lazy
    def stand_in(self) -> float:
        """An ordinary value, or a gap if the column has nothing else."""
        if self.has_number:
            return float(self.number_at(SCORES, np.zeros(1))[0])
        return float(self.listed.values[self.listed.shares.argmax()]) if self.listed.shares.any() else math.nan

    def number_at(self, transform: int, x: Doubles) -> Doubles:
        """The recorded number at each point of a transform."""
        rows.write_numbers(self.records, transform, points := _padded(x))
        return points[: x.size].reshape(x.shape)


def _padded(x: Doubles) -> Doubles:
    return np.concatenate([x.ravel(), np.zeros(-x.size % PADDING)])
