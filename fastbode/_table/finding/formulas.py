"""Judge the candidates, and keep those that held-out rows bear out."""

import dataclasses
import heapq
import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from fastbode_kernels.layout import Doubles
from fastbode_kernels.models.table.layout import LOOKUP, MOST_FORMULAS

from ..._data.kinds.field import Field
from ..._data.resolution.dependence import fixed_by
from ..._data.resolution.recording import FEW_VALUES, Recording
from ..model.marginals import Marginal
from ..model.rules import MOST_SLACK, Formula, Term
from . import candidates
from .candidates import LEAST_HITS, Allowed, Candidate
from .patterns import date_parts, is_date

_SEARCHED, _JUDGED = 2000, 20_000  # rows
_MOST_DATES = 25_000  # in a calendar that is written out
_SPIKE = 5  # times as many hits as near misses, and as hits by chance
_WHOLE, _LEAST_SHARE = 0.9, 0.03  # of the rows
_LEAST_GAIN = 0.03  # nats
_REAL_TOLERANCE, _FINEST = 2e-6, 1e-9  # of a real column's size: in the search, and at least


@dataclasses.dataclass
class _Judge:
    """Of one column's formulas. `is_open` marks the rows that none has given yet."""

    marginal: Marginal
    column: int
    rows: Doubles
    unit: float
    steps: Doubles  # of every column

    def __post_init__(self) -> None:
        self._x = self.rows[:, self.column]
        _, self._codes, counts = np.unique(self._x, return_inverse=True, return_counts=True)
        self.is_open = self._x == self._x
        spread = np.ptp(np.quantile(self._x[self.is_open], [0.1, 0.9])) + self.unit
        self._usual = np.maximum((counts[self._codes] - 1) / len(self._x), self.unit / 2 / spread)

    def ways(self, formula: Formula) -> list[Formula]:
        """With halves rounded up, down or to even; and also the other way, if that gives most of its misses."""

        def count(own: Formula) -> int:
            return int(self.marginal.gives(own, self._x, self.rows).sum())

        values, step = formula.values(self.rows), self.marginal.column.step
        is_half = np.abs(np.abs(self._x - values) - step / 2) < 1e-6 * step
        if not is_half.any():
            return [formula]
        best = max((formula.leaning(*own) for own in ((1.0, 1.0), (1.0, -1.0), (-1.0, -1.0))), key=count)
        is_miss = np.isfinite(self._x + values) & ~self.marginal.gives(best, self._x, self.rows)
        is_mixed = 2 * np.count_nonzero(is_miss & is_half) > np.count_nonzero(is_miss)
        return [best, best.leaning(-best.leans[0], -best.leans[1])][: 1 + is_mixed]

    def _given(self, formula: Formula) -> NDArray[np.bool_]:
        return np.asarray(np.any([self.marginal.gives(own, self._x, self.rows) for own in self.ways(formula)], axis=0))

    def fitted(self, formula: Formula) -> Formula:
        """With the tolerance of a real column, or with the misses that rounding explains."""
        errors = (self._x - self.marginal.guesses(formula, self.rows))[self.is_open]
        if not (step := self.marginal.column.step):
            least = _FINEST / _REAL_TOLERANCE * self.unit / 2
            worst = np.abs(errors).max(where=np.abs(errors) < self.unit, initial=0)
            return formula._replace(tolerance=max(2 * worst, least))
        errors[self._given(formula._replace(misses=np.ones(1)))[self.is_open]] = 0
        steps = np.rint(errors[np.abs(errors) < (MOST_SLACK + 0.5) * step] / step).astype(int)
        counts, slack = np.bincount(steps + MOST_SLACK, minlength=2 * MOST_SLACK + 1), 0
        is_whole = len(steps) > 0.97 * np.count_nonzero(errors == errors) and formula.terms[0].shape != LOOKUP
        if is_whole and len(steps) and self._usual[self.is_open].mean() < 0.02 and steps.any():
            # Whole numbers pass for rounded ones only in plain arithmetic: fitted weights could explain any miss so.
            is_plain = all(abs(term.weight) == 1 for term in formula.terms)
            roundings = formula.roundings(self.rows[:_SEARCHED], self.steps * (is_plain | (self.steps != 1)))
            slack = min(int(np.abs(steps).max()), math.ceil(roundings.sum(axis=0).max() / step - 1e-6))
        own = counts[MOST_SLACK - slack : MOST_SLACK + slack + 1] + 0.3
        return formula._replace(misses=own / own.sum())

    def worth(self, formula: Formula) -> tuple[float, NDArray[np.bool_]]:
        """In nats a row, and its hits. Those must far outnumber its near misses, and its hits by chance."""
        guesses, reach = self.marginal.guesses(formula, self.rows), self.marginal.reach(formula)
        errors, shuffled = (np.abs(x - guesses) for x in (self._x, np.roll(self._x, 1)))
        hits = self._given(formula) & self.is_open
        # One shared value, such as 0, proves nothing.
        is_telling = self.is_open & (self._codes != np.bincount(self._codes[hits], minlength=1).argmax())
        n_hits, n_near = (np.count_nonzero(is_telling & own) for own in (hits, ~hits & (errors < 5 * reach)))
        n_chance = np.count_nonzero((shuffled < reach) & np.roll(is_telling, 1))
        is_sure = n_hits > 0.97 * np.count_nonzero(is_telling & (errors == errors))
        if n_hits < max(
            LEAST_HITS, _LEAST_SHARE * len(hits), _SPIKE * n_near / 4, (1.5 if is_sure else _SPIKE) * n_chance
        ):
            return 0.0, hits
        nats = (formula.misses @ np.log(formula.misses) - np.log(self._usual[hits])).sum() / len(hits)
        # Of two ways round, the plainer is the one that the table's makers meant.
        oddities = (
            len(formula.terms)
            + sum(term.weight != 1 for term in formula.terms)
            + 5 * formula.slack
            + 20 * (formula.terms[0].shape == LOOKUP)
        )
        return nats * (1 - 0.01 * min(oddities, 50)), hits


def _lookups(marginals: Sequence[Marginal], allowed: Allowed, few: Doubles, rows: Doubles) -> Iterator[Candidate]:
    """A softmax learns by itself what a key makes of a few states."""
    keys = [i for i, own in enumerate(marginals) if own.has_number or own.n_states > 2]
    targets = [i for i, own in enumerate(marginals) if own.has_number or own.n_states > FEW_VALUES]
    few = np.where((few < 0) & [own.is_category for own in marginals], np.nan, few)  # withheld levels share a code
    for key, fixed in fixed_by(few, keys, targets):
        for target in fixed:
            if formula := candidates.lookup(rows, target, key, allowed):
                yield target, formula


def _calendars(
    marginals: Sequence[Marginal], fields: Sequence[Field], numbers: Sequence[int], rows: Doubles
) -> Iterator[Candidate]:
    """Columns that are a part of a date. The calendar is no secret, so their lookups have dates that no row has."""
    for key in (i for i in numbers if is_date(fields[i]) and marginals[i].has_cells):
        known, own = rows[rows[:, key] == rows[:, key]], marginals[key]
        first, last = own.cell_of(np.quantile(known[:, key], [0.1, 0.9]))
        if not 0 < 3 * (last - first) <= _MOST_DATES:
            continue
        dates = own.origin + own.column.step * np.arange(2 * first - last, 2 * last - first + 1)
        for part, every in zip(date_parts(fields[key], known[:, key]), date_parts(fields[key], dates), strict=True):
            starts = known[:, numbers] - part[:, None]
            least = np.fmin.reduce(starts)
            for at in np.flatnonzero(least == np.fmax.reduce(starts)).tolist() if np.ptp(part) else ():
                yield numbers[at], Formula((Term(LOOKUP, 1.0, key, key, np.array([dates, every + least[at]])),))


def _favour(marginals: Sequence[Marginal], column: int, formula: Formula, precision: float, rows: Doubles) -> float:
    """Of one way round. A lookup runs from a name or a code to an amount, which two of those may share."""
    if formula.terms[0].shape != LOOKUP:
        return 1 - _share_outside(marginals[column], formula, rows) / 2
    value, key = (marginals[i].is_category + (marginals[i].column.step == 1) for i in (column, *formula.inputs))
    return precision**10 * (0.5 if value > key else 1.0)


def _share_outside(marginal: Marginal, formula: Formula, rows: Doubles) -> float:
    """Of its values, if the inputs were unrelated. A draw there breaks it, and the other way round may have none."""
    apart = np.zeros_like(rows)
    for shift, column in enumerate(formula.inputs):
        apart[:, column] = np.roll(rows[:, column], shift)
    guesses = marginal.guesses(formula, apart)
    return float(np.mean((guesses < marginal.support[0]) | (guesses > marginal.support[1])))


def _is_borne_out(marginal: Marginal, column: int, formula: Formula, share: float, held_out: Doubles) -> bool:
    x = held_out[:, column]
    expected = share * np.count_nonzero(x == x)
    return bool(np.count_nonzero(marginal.gives(formula, x, held_out)) >= expected / 2 - 2)


def find_formulas(
    marginals: Sequence[Marginal],
    recordings: Sequence[Recording],
    fields: Sequence[Field],
    training: Doubles,
    held_out: Doubles,
    takes_partial: Sequence[bool],
) -> dict[int, list[Formula]]:
    """The rows are of equal weight, and in random order. No column depends on itself."""
    few, steps = training[:_SEARCHED], np.array([own.column.step for own in marginals])
    usable = [i for i, own in enumerate(marginals) if not own.column.is_circular and (few[:, i] == few[:, i]).any()]
    numbers = [
        i for i in usable if not marginals[i].is_category and (marginals[i].has_number or marginals[i].n_states > 2)
    ]
    units = np.where(steps > 0, steps, _REAL_TOLERANCE * np.abs(np.nan_to_num(few)).max(axis=0) + 1e-300)
    sizes = [i for i in numbers if fields[i].has_true_zero()]
    allowed = [
        np.flatnonzero(own.listed.shares[:-1]) if own.is_category else recording.common
        for own, recording in zip(marginals, recordings, strict=True)
    ]
    found = [_lookups(marginals, allowed, few, training), _calendars(marginals, fields, numbers, few)]
    if len(numbers) > 1:
        found += (search(few, numbers, units) for search in (candidates.copies, candidates.arithmetic))
        found.append(candidates.sums(few, numbers, sizes, units, steps))
        found.append(candidates.scaled_products(few, sizes, units, steps))
    judges, ranked = dict[int, _Judge](), list[tuple[bool, float, int, float, int, Formula]]()
    for column, formula in itertools.chain(*found):
        if column in usable and not marginals[column].is_given:
            judge = judges[column] = judges.get(column) or _Judge(marginals[column], column, few, units[column], steps)
            worth, hits = judge.worth(formula := judge.fitted(formula))
            n_possible = np.count_nonzero(np.isfinite(formula.values(few) + few[:, column]))
            is_whole = np.count_nonzero(hits) >= _WHOLE * n_possible
            if worth > _LEAST_GAIN and (is_whole or takes_partial[column]):
                favour = _favour(marginals, column, formula, np.count_nonzero(hits) / n_possible, few)
                heapq.heappush(ranked, (not is_whole, -worth * favour, len(ranked), favour, column, formula))
    kept: dict[int, list[Formula]] = {column: [] for column in judges}
    reaches, many = np.eye(len(marginals), dtype=bool), np.r_[training[:_JUDGED], held_out[:_JUDGED]]
    while ranked:
        is_partial, promised, number, favour, column, formula = heapq.heappop(ranked)
        if reaches[column, formula.inputs].any() or len(kept[column]) == MOST_FORMULAS:
            continue
        worth, hits = (judge := judges[column]).worth(formula)
        if _LEAST_GAIN < worth < -0.9 * promised / favour:  # a formula that was kept since gives some of its rows
            heapq.heappush(ranked, (is_partial, -worth * favour, number, favour, column, formula))
            continue
        share = np.count_nonzero(hits) / np.count_nonzero(few[:, column] == few[:, column])
        if worth > _LEAST_GAIN and _is_borne_out(marginals[column], column, formula, share, held_out):
            judge.is_open &= ~hits
            judge = _Judge(marginals[column], column, many, units[column], steps)
            formula = judge.fitted(candidates.completed(formula, many, column, allowed))
            kept[column] = [*kept[column], *judge.ways(formula)][:MOST_FORMULAS]
            reaches |= np.outer(reaches[:, formula.inputs].any(axis=1), reaches[column])
    return kept
