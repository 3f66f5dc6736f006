"""Judge the candidates, and keep those that held-out rows bear out."""

import dataclasses
import heapq
import itertools
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from fastbode_kernels.layout import Doubles
from fastbode_kernels.models.table.layout import LOOKUP, MOST_FORMULAS

from ..._data.resolution.recording import FEW_VALUES, Recording
from ..model.marginals import Marginal
from ..model.rules import MOST_SLACK, Formula
from . import candidates
from .candidates import LEAST_HITS, Candidate

_SEARCHED, _JUDGED = 2000, 20_000  # rows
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

    def __post_init__(self) -> None:
        self._x = self.rows[:, self.column]
        _, self._codes, counts = np.unique(self._x, return_inverse=True, return_counts=True)
        self.is_open = self._x == self._x
        spread = np.ptp(np.quantile(self._x[self.is_open], [0.1, 0.9])) + self.unit
        self._usual = np.maximum((counts[self._codes] - 1) / len(self._x), self.unit / 2 / spread)

    def fitted(self, formula: Formula) -> Formula:
        """With the tolerance of a real column, or with the misses that rounding explains."""
        errors = (self._x - self.marginal.guesses(formula, self.rows))[self.is_open]
        if not (step := self.marginal.column.step):
            least = _FINEST / _REAL_TOLERANCE * self.unit / 2
            worst = np.abs(errors).max(where=np.abs(errors) < self.unit, initial=0)
            return formula._replace(tolerance=max(2 * worst, least))
        steps = np.rint(errors[np.abs(errors) < (MOST_SLACK + 0.5) * step] / step).astype(int)
        counts, slack = np.bincount(steps + MOST_SLACK, minlength=2 * MOST_SLACK + 1), 0
        is_whole = len(steps) > 0.97 * np.count_nonzero(errors == errors) and formula.terms[0].shape != LOOKUP
        if is_whole and len(steps) and self._usual[self.is_open].mean() < 0.02:
            slack = int(np.abs(steps).max())
        own = counts[MOST_SLACK - slack : MOST_SLACK + slack + 1] + 0.3
        return formula._replace(misses=own / own.sum())

    def worth(self, formula: Formula) -> tuple[float, NDArray[np.bool_]]:
        """In nats a row, and its hits. Those must far outnumber its near misses, and its hits by chance."""
        guesses, reach = self.marginal.guesses(formula, self.rows), self.marginal.reach(formula)
        errors, shuffled = (np.abs(x - guesses) for x in (self._x, np.roll(self._x, 1)))
        hits = (errors < reach) & self.is_open
        # One shared value, such as 0, proves nothing.
        is_telling = self.is_open & (self._codes != np.bincount(self._codes[hits], minlength=1).argmax())
        n_hits, n_near = (
            np.count_nonzero(is_telling & own) for own in (hits, (errors >= reach) & (errors < 5 * reach))
        )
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
            + 20 * (formula.terms[0].shape == LOOKUP)
        )
        return nats * (1 - 0.01 * min(oddities, 50)), hits


def _lookups(
    marginals: Sequence[Marginal], recordings: Sequence[Recording], few: Doubles, rows: Doubles
) -> Iterator[Candidate]:
    """A softmax learns by itself what a key makes of a few states."""
    keys = [i for i, own in enumerate(marginals) if own.has_number or own.n_states > 2]
    targets = [i for i, own in enumerate(marginals) if own.has_number or own.n_states > FEW_VALUES]
    allowed = [
        np.flatnonzero(own.listed.shares[:-1]) if own.is_category else recording.common
        for own, recording in zip(marginals, recordings, strict=True)
    ]
    for target, key in candidates.lookups(few, keys, targets):
        if formula := candidates.lookup(rows, target, key, [allowed[key], allowed[target]]):
            yield target, formula


def share_outside(marginal: Marginal, formula: Formula, rows: Doubles) -> float:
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
    rounded = steps * (steps != 1)  # whole numbers are exact
    found = [_lookups(marginals, recordings, few, training)]
    if len(numbers) > 1:
        found += (search(few, numbers, units) for search in (candidates.copies, candidates.arithmetic))
        found.append(candidates.sums(few, numbers, units, rounded))
    judges, ranked = dict[int, _Judge](), list[tuple[bool, float, int, float, int, Formula]]()
    for column, formula in itertools.chain(*found):
        if column in usable:
            judge = judges[column] = judges.get(column) or _Judge(marginals[column], column, few, units[column])
            worth, hits = judge.worth(formula := judge.fitted(formula))
            n_possible = np.count_nonzero(np.isfinite(formula.values(few) + few[:, column]))
            is_whole = np.count_nonzero(hits) >= _WHOLE * n_possible
            if worth > _LEAST_GAIN and (is_whole or takes_partial[column]):
                favour = 1 - share_outside(marginals[column], formula, few) / 2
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
            kept[column].append(_Judge(marginals[column], column, many, units[column]).fitted(formula))
            reaches |= np.outer(reaches[:, formula.inputs].any(axis=1), reaches[column])
    return kept
