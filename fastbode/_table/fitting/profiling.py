"""Fit each column's marginal."""

import dataclasses
import math
from collections.abc import Container
from typing import Any

import numpy as np

from fastbode_kernels.cpu import threads
from fastbode_kernels.layout import Doubles

from ..._core.checks import forks
from ..._data.kinds.field import Field
from ..._data.privacy.withholding import coarsened
from ..._data.resolution.recording import ON_STEP, Recording
from ..._data.rows.mixed import Mixed
from ..._data.rows.sample import Sample
from ..._data.schema import Column
from ..._data.scores import Scores, fit_scores
from ..finding.candidates import correlations
from ..finding.limits import find_limits
from ..finding.patterns import find_pattern
from ..finding.relations import with_relations
from ..model.marginals import UNHEARD_OF, Listed, Marginal
from ..model.rules import Pattern

MOST_STATES, MOST_SPIKES = 1024, 4096  # in a column
_RARE = 2.5  # rows. Levels with fewer share a state.
_PSEUDO_COUNT = 0.3  # rows, for a value that the table makes plausible but does not hold
_THIN = 20  # rows
_NEAR_ZERO = 10  # steps: counts that start this low get a floor
_SPIKE_CHANCE = 1e-3  # that a cell holds as many rows by chance
_NEIGHBOURS = 8  # values on each side, which set a spike's background
_TREND, _OUTER_ROWS = 0.5, 5.5  # a correlation; and the rows past each end of a span, which hides the extremes
_NO_SPIKES = np.zeros((2, 0))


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


def _find_spikes(cells: Doubles, weights: Doubles, taken: Doubles, common: Doubles | None, pattern: Pattern) -> Doubles:
    """`common` cells that hold far more rows than those around them, and their widths. `taken` ones get none."""
    from scipy.special import pdtrc

    values, codes = np.unique(cells, return_inverse=True)
    counts, is_spike, widths = np.bincount(codes, weights), np.zeros(len(values), bool), np.ones(len(values))
    may_be_spike, (starts, own) = common is None or np.isin(values, common), pattern.at(values)
    for _ in range(4 * (len(values) > 2)):
        plain, places = np.flatnonzero(~is_spike), np.arange(len(values))
        if len(plain) < 2:
            break
        first = np.minimum(plain[np.maximum(np.searchsorted(plain, places) - _NEIGHBOURS, 0)], places)
        last = np.searchsorted(plain, places, "right") + _NEIGHBOURS - 1
        last = np.maximum(plain[np.minimum(last, len(plain) - 1)], places)
        rows, spikes = (np.r_[0, np.cumsum(each)] for each in (counts * ~is_spike, own * is_spike))
        room = starts[last] + own[last] - starts[first] - (spikes[last + 1] - spikes[first]) - own * ~is_spike
        expected = own * (rows[last + 1] - rows[first] - counts * ~is_spike + 0.5) / np.maximum(room, own)
        # That the cell holds a row at all is no evidence.
        chances = pdtrc(np.maximum(counts - 1, 0), expected) / -np.expm1(-expected)
        is_spike = (chances < _SPIKE_CHANCE) & (counts > 1.5 * expected) & may_be_spike
        widths = (counts - 0.5) / expected
    kept = np.flatnonzero(is_spike)[np.argsort(-counts[is_spike], kind="stable")[: MOST_SPIKES - len(taken)]]
    spikes = np.concatenate([[values[kept], own[kept] * np.maximum(widths[kept], 1)], [taken, 0 * taken]], axis=1)
    return spikes[:, spikes[0].argsort()]


def _without_scores(
    column: Column, recording: Recording, x: Doubles, weights: Doubles, gap_share: float, limits: tuple[float, float]
) -> Marginal:
    """The marginal of a column of numbers, but for what describes the number itself. `x` has no gaps."""
    masses, n_rows = recording.masses, weights.sum() / max(1 - gap_share, 1e-300)
    if column.is_circular:
        masses = np.unique(column.low + (masses - column.low) % (column.high - column.low))
    if recording.step and not recording.has_number:  # one value for each cell, which must be on the step
        cells, firsts = np.unique(np.rint((masses - recording.origin) / recording.step), return_index=True)
        middles = recording.origin + recording.step * cells
        middles = np.clip(middles.round(recording.decimals) if recording.decimals else middles, column.low, column.high)
        masses = np.where(np.abs(masses[firsts] - middles) < ON_STEP * recording.step, masses[firsts], middles)
    states, zeros = np.arange(len(masses)) + recording.has_number, np.zeros(len(masses))
    least, most = limits[0] if limits[0] > column.low else -math.inf, limits[1] if limits[1] < column.high else math.inf
    spikes = _NO_SPIKES
    if recording.step:
        steps = (np.setdiff1d(masses, recording.strays) - recording.origin) / recording.step
        taken = np.unique(np.rint(steps[np.abs(steps - np.rint(steps)) < ON_STEP]))
        spikes = np.array([taken, 0 * taken])
    marginal = Marginal(
        column, recording.origin, False, Listed(masses, states, zeros, zeros), 1.0, gap_share, None, spikes, -math.inf,
        least, recording.decimals, most=most,
    )  # fmt: skip
    counts = zeros
    unlisted: Any = 0.0
    if len(masses):
        index, is_listed = marginal.nearest_listed(x)
        counts = np.maximum(np.bincount(index, weights * is_listed, len(masses)), 1e-3)
        unlisted = np.bincount(np.searchsorted(masses, x), weights * ~is_listed, len(masses) + 1)[1:]
    spares = zeros if recording.has_number else UNHEARD_OF * counts + unlisted  # the withheld values above each
    if len(masses) > 1 and not recording.has_number:
        # Where a count's tail thins out, the numbers just above a value are plausible.
        is_open = np.r_[np.diff(masses) > 1.5 * recording.step, column.high == math.inf]
        spares = spares + _PSEUDO_COUNT / counts * (is_open & (counts > 0.5) & (counts < _THIN))
    listed = Listed(masses, states, counts / (n_rows or 1), spares / (n_rows or 1))
    number_share = recording.has_number * max(1 - gap_share - listed.shares.sum(), UNHEARD_OF)
    spikes = spikes if recording.has_number else _NO_SPIKES
    return dataclasses.replace(marginal, listed=listed, number_share=number_share, spikes=spikes)


def _with_number(
    marginal: Marginal,
    recording: Recording,
    field: Field,
    training: Doubles,
    held_out: Doubles,
    weights: Doubles,
    rng: "np.random.Generator",
) -> Marginal:
    """The arguments are the column's numbers. Those of `training` have these weights, and the others equal ones."""
    column, sample = marginal.column, Sample(training, weights, np.arange(len(training)))
    if column.step:
        taken, cells = marginal.taken, marginal.cell_of(training)
        common = None if recording.common is None else marginal.cell_of(recording.common)
        pattern = Pattern() if column.is_circular else find_pattern(cells, column.step, marginal.origin, field)
        spikes = _NO_SPIKES if column.is_circular else _find_spikes(cells, weights, taken, common, pattern)
        zero = np.ceil(-marginal.origin / column.step - 1e-6)
        marginal = dataclasses.replace(marginal, spikes=spikes, pattern=pattern)
        if marginal.least == 0:
            # A count that starts at 1 has no zeros to draw.
            floor = zero + (cells.min() == zero + 1 and weights[cells == zero + 1].sum() >= 10 and zero not in taken)
            while floor in taken:
                floor += 1
            least = marginal.origin + column.step * floor
            floor = floor if cells.min() <= floor + _NEAR_ZERO else -math.inf
            marginal = dataclasses.replace(marginal, floor=float(floor), least=float(least))
    # The outer knots would give the extreme values away.
    blurred = np.clip(coarsened(sample.evened(rng), recording.inner), column.low, column.high)
    scores = fit_scores(*(spread(marginal, x, rng) for x in (blurred, held_out)))
    return dataclasses.replace(marginal, scores=scores)


def spread(marginal: Marginal, x: Doubles, rng: "np.random.Generator") -> Doubles:
    """Numbers as the scores read them: a cell becomes a random point of its stretched width."""
    if not marginal.column.step:
        return x
    low, high = marginal.positions(marginal.cell_of(x))
    return low + (high - low) * rng.random(len(x))


def _as_given(marginal: Marginal) -> Marginal:
    """Past the rows, its scores level off, where those of a modelled column must rise steeply."""
    if (scores := marginal.scores) and len(scores.knots) > 4:
        slopes = np.r_[scores.slopes[1] / 100, scores.slopes[1:-1], scores.slopes[-2] / 100]
        scores = Scores.through(scores.knots, slopes, scores.values[1] - np.diff(scores.knots)[0] * slopes[:2].mean())
    return dataclasses.replace(marginal, scores=scores, is_given=True)


def _span_of_a_time(x: Doubles, others: Doubles) -> tuple[float, float]:
    """Times beyond it count as its ends, unless some modelled column follows the time closely enough to extrapolate."""
    if np.abs(correlations(np.c_[x, others])[0, 1:]).max(initial=0) > _TREND or (size := np.sum(x == x)) < 30:
        return -math.inf, math.inf
    low, high = np.nanquantile(x, [_OUTER_ROWS / size, 1 - _OUTER_ROWS / size])
    return (float(low), float(high)) if low < high else (-math.inf, math.inf)


def fit_marginals(mixed: Mixed, given: Container[int], rng: "np.random.Generator") -> tuple[Marginal, ...]:
    census, codec, held_out = mixed.census, mixed.codec, mixed.held_out.evened(rng)
    every = mixed.training.followed_by(mixed.held_out) if mixed.stream else mixed.everything or mixed.training
    n_rows, rngs = mixed.n_rows * every.weights.sum() / mixed.training.weights.sum(), forks(rng, codec.dim)

    def fit(index: int) -> Marginal:
        recording, gap_share = mixed.recordings[index], float(census.gaps[index])
        column = mixed.schema.columns[index].but(step=recording.step)
        if codec.kinds[index] == "category":
            listed = _levels(census.levels[index], mixed.withheld[index], n_rows)
            marginal = Marginal(column, 0.0, True, listed, 0.0, gap_share, None, _NO_SPIKES, -math.inf, -math.inf)
            is_crowded = marginal.n_states >= MOST_STATES - 1
            return dataclasses.replace(marginal, least_common=_RARE / n_rows) if is_crowded else marginal
        x, weights = every.rows[:, index], every.weights
        field, ends = codec.fields[index], (census.lowest[index], census.highest[index])
        if column.is_circular or gap_share == 1 or (index in given and codec.kinds[index] != "time"):
            limits = -math.inf, math.inf
        elif index in given:
            limits = _span_of_a_time(x, np.delete(every.rows, [i for i in range(codec.dim) if i in given], axis=1))
        else:
            limits = find_limits(x[x == x], ends, recording, field)
        marginal = _without_scores(column, recording, x[x == x], weights[x == x], gap_share, limits)
        if not marginal.has_number:
            return marginal
        training, checks = mixed.training.rows[:, index], held_out[:, index]
        is_number, checks = marginal.is_number(training), checks[marginal.is_number(checks)]
        numbers, weights = training[is_number], mixed.training.weights[is_number]
        if len(np.unique(numbers)) < 3:
            numbers = np.r_[x[marginal.is_number(x)], checks]
            numbers = numbers if len(np.unique(numbers)) > 1 else x[x == x]
            weights = np.ones(len(numbers))
        return _with_number(
            marginal, recording, field, numbers, checks if len(checks) else numbers, weights, rngs[index]
        )

    marginals = [_as_given(own) if i in given else own for i, own in enumerate(threads.spread(fit, range(codec.dim)))]
    return with_relations(marginals, mixed, np.random.default_rng(0))
