"""Fit each column's margin."""

import dataclasses
import math
from typing import Any

import numpy as np

from fastbode_kernels.cpu import threads
from fastbode_kernels.layout import Doubles

from .._columns.mixed import Mixed
from .._columns.recording import ON_STEP, Recording
from .._columns.sample import Sample
from .._columns.schema import Column
from .._columns.scores import fit_scores
from .._columns.withholding import coarsened
from .._core.checks import forks
from .margins import UNHEARD_OF, Listed, Margin

MOST_STATES, MOST_HEAPS = 1024, 4096  # in a column
_RARE = 2.5  # rows. Levels with fewer share a state.
_PSEUDO_COUNT = 0.3  # rows, for a value that the table makes plausible but does not hold
_THIN = 20  # rows
_NEAR_ZERO = 10  # steps: counts that start this low get a floor
_HEAP_CHANCE = 1e-3  # that a cell holds as many rows by chance
_NEIGHBOURS = 8  # values on each side, which set a heap's background
_NO_HEAPS = np.zeros((2, 0))


def _levels(shares: Doubles, withheld: float, n_rows: float) -> Listed:
    """Unseen levels count as withheld ones, whose share is Good and Turing's estimate of theirs.

    If none was withheld, they join the state of the rarest, with that estimate if the dtype declares them.
    """
    counts = np.r_[shares, 0] * n_rows
    seen, n_singles = np.flatnonzero(counts), ((counts > 0) & (counts < 1.5)).sum()
    if not len(seen):
        return Listed(np.empty(0), np.empty(0, np.intp), np.empty(0), np.empty(0))
    ranks = np.argsort(np.argsort(-counts, kind="stable"))
    last = min((counts >= _RARE).sum(), len(seen) - 1, MOST_STATES - 2 - bool(withheld))
    spares = (counts == 0) * min(max(n_singles, _PSEUDO_COUNT) / (len(counts) - len(seen)), 1) / n_rows
    spares[-1] = withheld or (_PSEUDO_COUNT / n_rows if n_singles else UNHEARD_OF)
    states = np.minimum(ranks, last)
    states[-1] += bool(withheld)
    return Listed(np.arange(len(counts), dtype=np.float64), states, counts / n_rows, spares)


def _find_heaps(cells: Doubles, weights: Doubles, taken: Doubles, common: Doubles | None) -> Doubles:
    """`common` cells that hold far more rows than those around them, with that ratio. `taken` ones get a width of 0."""
    from scipy.special import pdtrc

    values, codes = np.unique(cells, return_inverse=True)
    counts, is_heap, widths = np.bincount(codes, weights), np.zeros(len(values), bool), np.ones(len(values))
    may_be_heap = common is None or np.isin(values, common)
    for _ in range(4 * (len(values) > 2)):
        plain, places = np.flatnonzero(~is_heap), np.arange(len(values))
        if len(plain) < 2:
            break
        first = np.minimum(plain[np.maximum(np.searchsorted(plain, places) - _NEIGHBOURS, 0)], places)
        last = np.searchsorted(plain, places, "right") + _NEIGHBOURS - 1
        last = np.maximum(plain[np.minimum(last, len(plain) - 1)], places)
        rows, heaps = (np.r_[0, np.cumsum(each)] for each in (counts * ~is_heap, is_heap))
        n_cells = values[last] - values[first] + 1 - (heaps[last + 1] - heaps[first]) - ~is_heap
        expected = (rows[last + 1] - rows[first] - counts * ~is_heap + 0.5) / np.maximum(n_cells, 1)
        # That the cell holds a row at all is no evidence.
        chances = pdtrc(np.maximum(counts - 1, 0), expected) / -np.expm1(-expected)
        is_heap, widths = (chances < _HEAP_CHANCE) & (counts > 1.5 * expected) & may_be_heap, (counts - 0.5) / expected
    kept = np.flatnonzero(is_heap)[np.argsort(-counts[is_heap], kind="stable")[: MOST_HEAPS - len(taken)]]
    heaps = np.concatenate([[values[kept], np.maximum(widths[kept], 1)], [taken, 0 * taken]], axis=1)
    return heaps[:, heaps[0].argsort()]


def _without_scores(
    column: Column, recording: Recording, x: Doubles, weights: Doubles, gap_share: float, lowest: float
) -> Margin:
    """The margin of a column of numbers, but for what describes the number itself. `x` has no gaps."""
    masses, n_rows = recording.masses, weights.sum() / max(1 - gap_share, 1e-300)
    if column.is_circular:
        masses = np.unique(column.low + (masses - column.low) % (column.high - column.low))
    if recording.step and not recording.has_number:  # one value for each cell, which must be on the step
        cells, firsts = np.unique(np.rint((masses - recording.origin) / recording.step), return_index=True)
        middles = recording.origin + recording.step * cells
        middles = np.clip(middles.round(recording.decimals) if recording.decimals else middles, column.low, column.high)
        masses = np.where(np.abs(masses[firsts] - middles) < ON_STEP * recording.step, masses[firsts], middles)
    states, zeros = np.arange(len(masses)) + recording.has_number, np.zeros(len(masses))
    least = max(column.low, 0) if lowest >= 0 and column.low < 0 else -math.inf
    heaps = _NO_HEAPS
    if recording.step:
        steps = (np.setdiff1d(masses, recording.strays) - recording.origin) / recording.step
        taken = np.unique(np.rint(steps[np.abs(steps - np.rint(steps)) < ON_STEP]))
        heaps = np.array([taken, 0 * taken])
    margin = Margin(
        column, recording.origin, False, Listed(masses, states, zeros, zeros), 1.0, gap_share, None, heaps, -math.inf,
        least, recording.decimals,
    )  # fmt: skip
    counts = zeros
    unlisted: Any = 0.0
    if len(masses):
        index, is_listed = margin.nearest_listed(x)
        counts = np.maximum(np.bincount(index, weights * is_listed, len(masses)), 1e-3)
        unlisted = np.bincount(np.searchsorted(masses, x), weights * ~is_listed, len(masses) + 1)[1:]
    spares = zeros if recording.has_number else UNHEARD_OF * counts + unlisted  # the withheld values above each
    if len(masses) > 1 and not recording.has_number:
        # Where a count's tail thins out, the numbers just above a value are plausible.
        is_open = np.r_[np.diff(masses) > 1.5 * recording.step, column.high == math.inf]
        spares = spares + _PSEUDO_COUNT / counts * (is_open & (counts > 0.5) & (counts < _THIN))
    listed = Listed(masses, states, counts / (n_rows or 1), spares / (n_rows or 1))
    number_share = recording.has_number * max(1 - gap_share - listed.shares.sum(), UNHEARD_OF)
    heaps = heaps if recording.has_number else _NO_HEAPS
    return dataclasses.replace(margin, listed=listed, number_share=number_share, heaps=heaps)


def _with_number(
    margin: Margin,
    recording: Recording,
    training: Doubles,
    held_out: Doubles,
    weights: Doubles,
    rng: "np.random.Generator",
) -> Margin:
    """The arguments are the column's numbers. Those of `training` have these weights, and the others equal ones."""
    column, sample = margin.column, Sample(training, weights, np.arange(len(training)))
    if column.step:
        taken, cells = margin.taken, margin.cell_of(training)
        common = None if recording.common is None else margin.cell_of(recording.common)
        heaps = _NO_HEAPS if column.is_circular else _find_heaps(cells, weights, taken, common)
        zero = np.ceil(-margin.origin / column.step - 1e-6)
        margin = dataclasses.replace(margin, heaps=heaps)
        if margin.least == 0 and column.is_free:
            # A count that starts at 1 has no zeros to draw.
            floor = zero + (cells.min() == zero + 1 and weights[cells == zero + 1].sum() >= 10 and zero not in taken)
            while floor in taken:
                floor += 1
            least = margin.origin + column.step * floor
            floor = floor if cells.min() <= floor + _NEAR_ZERO else -math.inf
            margin = dataclasses.replace(margin, floor=float(floor), least=float(least) - column.step / 2)
    # The outer knots would give the extreme values away.
    blurred = np.clip(coarsened(sample.evened(rng), recording.inner), column.low, column.high)
    scores = fit_scores(*(spread(margin, x, rng) for x in (blurred, held_out)))
    return dataclasses.replace(margin, scores=scores)


def spread(margin: Margin, x: Doubles, rng: "np.random.Generator") -> Doubles:
    """Numbers as the scores read them: a cell becomes a random point of its stretched width."""
    if not margin.column.step:
        return x
    low, high = margin.positions(margin.cell_of(x))
    return low + (high - low) * rng.random(len(x))


def fit_margins(mixed: Mixed, rng: "np.random.Generator") -> tuple[Margin, ...]:
    census, codec, held_out = mixed.census, mixed.codec, mixed.held_out.evened(rng)
    every = mixed.training.followed_by(mixed.held_out) if mixed.stream else mixed.everything or mixed.training
    n_rows, rngs = mixed.n_rows * every.weights.sum() / mixed.training.weights.sum(), forks(rng, codec.dim)

    def fit(index: int) -> Margin:
        recording, gap_share = mixed.recordings[index], float(census.gaps[index])
        column = mixed.schema.columns[index].but(step=recording.step)
        if codec.kinds[index] == "category":
            listed = _levels(census.levels[index], mixed.withheld[index], n_rows)
            margin = Margin(column, 0.0, True, listed, 0.0, gap_share, None, _NO_HEAPS, -math.inf, -math.inf)
            is_crowded = margin.n_states >= MOST_STATES - 1
            return dataclasses.replace(margin, least_common=_RARE / n_rows) if is_crowded else margin
        x, weights = every.rows[:, index], every.weights
        least = census.lowest[index] if codec.has_true_zero(index) else -math.inf
        margin = _without_scores(column, recording, x[x == x], weights[x == x], gap_share, least)
        if not margin.has_number:
            return margin
        training, checks = mixed.training.rows[:, index], held_out[:, index]
        is_number, checks = margin.is_number(training), checks[margin.is_number(checks)]
        numbers, weights = training[is_number], mixed.training.weights[is_number]
        if len(np.unique(numbers)) < 3:
            numbers = np.r_[x[margin.is_number(x)], checks]
            numbers = numbers if len(np.unique(numbers)) > 1 else x[x == x]
            weights = np.ones(len(numbers))
        return _with_number(margin, recording, numbers, checks if len(checks) else numbers, weights, rngs[index])

    return tuple(threads.spread(fit, range(codec.dim)))
