"""Sum the model over one unknown column: over its states, and over a grid of its number that adapts to each row."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastbode_kernels.layout import Doubles
from fastbode_kernels.table_seam import TableDevice

from ..model.average import Model, log_sum
from ..model.marginals import SCORES, Marginal
from .distributions import Distributions, interpolate, score_ends
from .solving import allowed_range, log_heights, stretches

FINE, COARSE = (64, 48, 48, 48), (40, 24, 24)  # the numbers of points in the first grid, and in each refinement
_HAIR = 0.001  # of the stretch of real numbers that a formula gives
_BEYOND = np.array([0.03, 0.15, 0.5, 2, 10])  # the first grid's points outside the data, in its range


class Sweep(NamedTuple):
    distributions: Distributions
    with_value: Doubles  # the log-probability of the other cells, and of this one's not being a gap
    with_gap: Doubles


def size_of(marginal: Marginal, sizes: tuple[int, ...]) -> int:
    """The most scores that one row needs at a time."""
    return max(marginal.has_number * max(sizes), marginal.n_levels)


def _anchors(model: Model, rows: Doubles, column: int) -> Doubles:
    """[row, anchor]: numbers with which a formula holds, and those just beside them, which no grid would find."""
    step, found = model.marginals[column].column.step, [np.empty((0, len(rows)))]
    for formula, (first, last) in stretches(model, rows, column):
        hair = 0 if step else _HAIR * (last - first)
        found += (
            np.linspace(first + hair, last - hair, 2 * formula.slack + 3),
            np.array([first - hair - step, last + hair + step]),
        )
    return model.marginals[column].snapped(np.concatenate(found).T)


def count_edges(model: Model, column: int, sizes: tuple[int, ...]) -> int:
    marginal, n_anchors = model.marginals[column], _anchors(model, np.empty((0, len(model.marginals))), column).shape[1]
    return marginal.has_number * (sum(sizes) + n_anchors) * (1 + marginal.has_cells)


def _first_grid(marginal: Marginal, size: int) -> Doubles:
    assert marginal.scores is not None
    low, high = marginal.scores.knots[np.array([1, -2]) if len(marginal.scores.knots) > 4 else [0, -1]]
    outer = marginal.scores.apply(np.r_[low - (high - low) * _BEYOND[::-1], low, high, high + (high - low) * _BEYOND])[
        0
    ]
    ends = np.clip(outer[[len(_BEYOND), -len(_BEYOND) - 1]], -5, 5)
    return np.sort(np.r_[outer, np.linspace(ends[0], ends[1], size - len(outer) + 2)[1:-1]])


def _sweep_number(
    marginal: Marginal, score: Callable[[Doubles], Doubles], anchors: Doubles, ends: Doubles, sizes: tuple[int, ...]
) -> tuple[Doubles, Doubles, Doubles]:
    """The edges, the masses between them, and the log of their unit. The density is log-linear between points."""
    n_rows = len(anchors)
    points, found = np.broadcast_to(_first_grid(marginal, sizes[0]), (n_rows, sizes[0])), np.empty((3, n_rows, 0))
    for size in (*sizes[1:], 0):
        x = marginal.number_at(SCORES, points)
        x, anchors = (
            np.clip(np.c_[x, np.where(np.isnan(anchors), x[:, :1], anchors)], *ends[:, :, None]),
            anchors[:, :0],
        )
        if len(marginal.listed.values):  # a limit, or a formula's value, may be a point mass too
            beside = marginal.stand_in if marginal.has_cells else x + 1e-6 * (marginal.stand_in - x)
            x = np.where(marginal.nearest_listed(x)[1], beside, x)
        low, high, log_sizes = score_ends(marginal, x)
        found = np.concatenate([found, [low, high, score(x) - log_sizes]], axis=2)
        low, high, logs = found = np.take_along_axis(found, np.argsort(found[:1], axis=2, kind="stable"), axis=2)
        logs = np.maximum(logs - (top := logs.max(axis=1, keepdims=True)), -200)
        gaps, higher = np.maximum(low[:, 1:] - high[:, :-1], 0), np.exp(np.maximum(logs[:, 1:], logs[:, :-1]))
        if size:
            needs = np.cumsum(np.c_[np.zeros(n_rows), np.sqrt(gaps * higher * (gaps > 1e-12))], axis=1)
            places = interpolate(
                needs[:, -1:] * (np.arange(size) + 0.5) / size,
                needs,
                np.broadcast_to(np.arange(needs.shape[1]), needs.shape),
            )
            index, row = np.minimum(places.astype(np.intp), gaps.shape[1] - 1), np.arange(n_rows)[:, None]
            points = high[row, index] + (places - index) * gaps[row, index]
    falls = np.maximum(np.abs(np.diff(logs, axis=1)), 1e-9)
    between = gaps * higher * -np.expm1(-falls) / falls
    if not marginal.has_cells:
        return low, between, top[:, 0]
    low = np.maximum(low, np.c_[low[:, :1], high[:, :-1]])  # a cell counts once
    masses = np.stack([np.maximum(high - low, 0) * np.exp(logs), np.c_[between, np.zeros(n_rows)]], axis=2)
    return np.stack([low, high], axis=2).reshape(n_rows, -1), masses.reshape(n_rows, -1)[:, :-1], top[:, 0]


def sweep(model: Model, device: TableDevice, rows: Doubles, column: int, sizes: tuple[int, ...]) -> Sweep:
    marginal, rows = model.marginals[column], rows.copy()
    rows[:, column] = marginal.stand_in
    # The conditionals before the column are the same all along its grid.
    fixed = model.by_order(device, rows) - model.by_order(device, rows, column)

    def score(x: Doubles) -> Doubles:
        many = np.repeat(rows, x.shape[1], axis=0)
        many[:, column] = x.ravel()
        logs = model.by_order(device, many, column) + sum(
            log_heights(model, many, np.arange(rows.shape[1]) == column).values()
        )
        return log_sum(logs.reshape(-1, *x.shape) + fixed[:, :, None])

    listed, with_gap = np.empty((len(rows), 0)), np.full(len(rows), -np.inf)
    if marginal.n_states > marginal.has_number:
        _, firsts, places = np.unique(marginal.levels, return_index=True, return_inverse=True)
        x = np.r_[marginal.codes[firsts], [np.nan] * marginal.has_gaps]
        logs = score(np.broadcast_to(x, (len(rows), len(x))))
        listed = logs[:, places] - marginal.log_shares[0, firsts[places]] + marginal.log_shares[0]
        with_gap = logs[:, -1] if marginal.has_gaps else with_gap
    edges, totals, parts = np.empty((len(rows), 0)), np.empty((len(rows), 0)), listed
    if marginal.has_number:
        anchors, ends = _anchors(model, rows, column), allowed_range(model, rows, column)
        edges, masses, unit = _sweep_number(marginal, score, anchors, ends, sizes)
        totals = np.cumsum(np.c_[np.zeros(len(rows)), masses], axis=1)
        parts = np.c_[listed, unit + np.log(totals[:, -1] + 1e-300)]
    with_value = log_sum(parts, 1) if parts.size else np.full(len(rows), -np.inf)
    if marginal.has_number:
        totals *= np.exp(np.minimum(unit - with_value, 700))[:, None]
    return Sweep(Distributions(marginal, np.exp(listed - with_value[:, None]), edges, totals), with_value, with_gap)
