"""Sum the model over one unknown column: over its states, and over a grid of its number that adapts to each row."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastbode_kernels.cpu import grids
from fastbode_kernels.layout import Doubles
from fastbode_kernels.table_seam import TableDevice

from ..model.average import Model, log_sum
from ..model.marginals import SCORES, TRANSFORMS, Marginal
from .distributions import Distributions, score_ends
from .solving import allowed_range, log_heights, stretches
from .uncertainty import Tilt

FINE, COARSE = 0.003, 0.06  # the error that a grid would have in its mass, but for the correction for curvature
_FIRST_SIZES = 20, 40, 80, 160, 320  # of the first grid: the least that finds a column's peaks is used
_ADDED, _MOST_ROUNDS = 8, 14  # points in a refinement, and refinements
_N_TRIALS, _MISSED = 32, 0.25  # rows that try a first grid, and the nats by which a peak that it missed shows
_SHARP, _MOST_RIDGES = 5.0, 2  # widths of a residual in a deviation of the column; and such fits that are solved
_HAIR = 0.001  # of the stretch of real numbers that a formula gives
_BEYOND = np.array([0.1, 1, 10])  # the first grid's points outside the data, in its range
_AROUND = np.array([-0.2, 0, 0.2])  # a number that is asked about, in scores


class Sweep(NamedTuple):
    distributions: Distributions
    with_value: Doubles  # [member, row]: the log-probability of the other cells, and of this one's not being a gap
    with_gap: Doubles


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


def _ridges(model: Model, rows: Doubles, column: int) -> Doubles:
    """[row, anchor]: numbers at and beside which the sharpest linear fits that involve the column leave nothing."""
    marginal, found = model.marginals[column], [np.empty((len(rows), 0))]
    deviation = np.ptp(marginal.number_at(SCORES, np.array([-0.5, 0.5])))
    fits = [
        (abs(own.encoder.residuals[transform, rank, own.encoder.ranks[column]]) * size, number, transform, rank)
        for number, own in enumerate(model.orders)
        for transform, size in zip(TRANSFORMS, (deviation, 1.0), strict=True)
        for rank in range(own.encoder.ranks[column], len(own.order))
    ]
    for sharpness, number, transform, rank in sorted(fits, reverse=True)[:_MOST_RIDGES]:
        if sharpness > _SHARP:
            encoder = model.orders[number].encoder
            weights, centres, own = (
                encoder.residuals[transform, rank],
                encoder.centres[transform],
                encoder.ranks[column],
            )
            errors = np.zeros(len(rows))
            for other in {*np.flatnonzero(weights).tolist()} - {own}:
                x = rows[:, encoder.order[other]]
                errors += (
                    weights[other]
                    * (encoder.marginals[other].transformed(x).middles[transform] - centres[other])
                    * (x == x)
                )
            found.append(
                marginal.number_at(transform, centres[own] + (np.arange(-1, 2) - errors[:, None]) / weights[own])
            )
    return np.concatenate(found, axis=1)


def _first_grid(marginal: Marginal, size: int) -> Doubles:
    assert marginal.scores is not None
    low, high = marginal.scores.knots[np.array([1, -2]) if len(marginal.scores.knots) > 4 else [0, -1]]
    outer = np.r_[low - (high - low) * _BEYOND, high + (high - low) * _BEYOND]
    ends = np.clip(marginal.scores.apply(np.array([low, high]))[0], -4, 4)
    first, last = np.clip(ends, marginal.end_scores[0], marginal.end_scores[1])
    inner = np.linspace(first, last, size)
    return np.unique(marginal.number_at(SCORES, np.r_[marginal.scores.apply(outer)[0], inner]))


def _sum_number(
    marginal: Marginal,
    score: Callable[[Doubles, Doubles], Doubles],
    rows: Doubles,
    x: Doubles,
    ends: Doubles,
    tolerance: float,
) -> tuple[Doubles, Doubles, Doubles]:
    """The edges, each member's shares between them, and the log of its total. `x` are the first grids."""
    places, counts, found = np.arange(len(rows)), np.zeros(len(rows), np.int64), None
    for _ in range(_MOST_ROUNDS):
        x = np.clip(x, *ends[:, places, None])
        if len(marginal.listed.values):  # a limit, or a formula's value, may be a point mass too
            beside = marginal.stand_in if marginal.has_cells else x + 1e-6 * (marginal.stand_in - x)
            x = np.where(marginal.nearest_listed(x)[1], beside, x)
        low, high, log_sizes = score_ends(marginal, x)
        new, points = np.stack([low, high, *score(rows[places], x) - log_sizes], axis=2), np.empty((len(x), _ADDED))
        if found is None:
            found = np.empty((len(rows), x.shape[1] + _ADDED * _MOST_ROUNDS, new.shape[2]))
        grids.refine(found, counts, places, new, tolerance, points)
        if not len(places := places[is_open := ~np.isnan(points[:, 0])]):
            break
        x = marginal.number_at(SCORES, points[is_open])
    shape, size = (new.shape[2] - 2, len(rows)), 3 * counts.max() - 1
    out = np.empty((len(rows), size)), np.zeros((*shape, size - 1)), np.empty(shape)
    grids.integrate(found, counts, *out)
    return out


class Sweeper(NamedTuple):
    model: Model
    device: TableDevice
    column: int
    tilt: Tilt | None = None

    @property
    def block(self) -> int:
        """Rows at a time."""
        marginal = self.model.marginals[self.column]
        size = max(self._first_size(), marginal.n_levels, len(marginal.listed.values) // 16)
        return max(8 * self.model.chunk * self.device.chunk_factor // max(size, 16), 1)

    def _first_size(self) -> int:
        """A peak is hidden if a grid finds more mass once it is told where a row's own number lies."""
        if not self.model.marginals[self.column].has_number:
            return 0
        if self.column not in (known := self.model.grid_sizes):
            rows = self.model.examples(self.device, _N_TRIALS)
            for size in _FIRST_SIZES:
                blind, told = (
                    self._replace(tilt=None)._run(rows, size, COARSE, own).with_value for own in (False, True)
                )
                if (log_sum(told) - log_sum(blind)).max() < _MISSED:
                    break
            known[self.column] = size
        return known[self.column]

    def _score(self, rows: Doubles, x: Doubles) -> Doubles:
        """[member, row, value]"""
        logs, model = self.model.along(self.device, rows, self.column, x), self.model
        if self.tilt or (model.is_real[self.column] and model.formulas_with[self.column]):
            many, is_own = np.repeat(rows, x.shape[1], axis=0), np.arange(rows.shape[1]) == self.column
            many[:, self.column] = x.ravel()
            extras = [*log_heights(model, many, is_own).values(), *([self.tilt(many, is_own)] if self.tilt else [])]
            logs = logs + sum(extras, np.zeros(len(many))).reshape(x.shape)
        return logs

    def __call__(self, rows: Doubles, tolerance: float, is_told: bool = False) -> Sweep:
        """If it `is_told`, the rows' own numbers are among the grids' points."""
        return self._run(rows, self._first_size(), tolerance, is_told)

    def _run(self, rows: Doubles, size: int, tolerance: float, is_told: bool) -> Sweep:
        model, column, marginal = self.model, self.column, self.model.marginals[self.column]
        listed, with_gap = np.empty((model.n_members, len(rows), 0)), np.full((model.n_members, len(rows)), -np.inf)
        if marginal.n_states > marginal.has_number:
            firsts, places = marginal.first_of_levels
            x = np.r_[marginal.codes[firsts], [np.nan] * marginal.has_gaps]
            logs = self._score(rows, np.broadcast_to(x, (len(rows), len(x))))
            listed = logs[:, :, places] - marginal.log_shares[0, firsts[places]] + marginal.log_shares[0]
            with_gap = logs[:, :, -1] if marginal.has_gaps else with_gap
        edges, masses, numbers = np.empty((len(rows), 0)), listed[:, :, :0], np.full(with_gap.shape, -np.inf)
        if marginal.has_number:
            parts = [
                np.tile(_first_grid(marginal, size), (len(rows), 1)),
                _anchors(model, rows, column),
                _ridges(model, rows, column),
            ]
            if is_told:
                parts.append(
                    marginal.number_at(SCORES, marginal.transformed(rows[:, column]).middles[SCORES, :, None] + _AROUND)
                )
            x, ends = np.concatenate(parts, axis=1), allowed_range(model, rows, column)
            x = np.where(np.isnan(x), x[:, :1], x)
            edges, masses, numbers = _sum_number(marginal, self._score, rows, x, ends, tolerance)
        with_value = log_sum(np.concatenate([listed, numbers[:, :, None]], axis=2), 2)
        shares = (np.exp(own - np.maximum(with_value, -1e300)[:, :, None]) for own in (listed, numbers[:, :, None]))
        found = Distributions(marginal, next(shares).mean(axis=0), edges, (masses * next(shares)).mean(axis=0))
        return Sweep(found, with_value, with_gap)
