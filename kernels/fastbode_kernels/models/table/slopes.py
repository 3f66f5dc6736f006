"""The gradient of one row's score, back through a walk. Every column is real, and there is one order."""

import math
from typing import Any

from ...language.formulas.features import waves_slope
from ...language.formulas.table import clamped
from ...language.operations import Double, double, select, single, sqrt, tanh
from .cells import FURTHEST, cell_of, is_nan
from .heads import Gaussians, Knots, run_backward
from .layout import N_TRANSFORMS, RAW, SCORES, Header, Target, Transform, Whole
from .walk import LEAST_SHARE, SQUASH, WIDEST_SCORE, Place, Walk, score


def _through_the_gate(walk: Walk) -> None:
    """Fill `by_logs`. The gate's memories make way for the derivatives in them."""
    on, room = walk.on, walk.room
    walk.forget()

    def by_record(slot: Whole, expert: Whole) -> Double:
        """The derivative in the log of the expert's merit."""
        merit = double(room.merits[slot])
        return (room.totals[expert] + room.lasts[expert]) * merit / (merit + LEAST_SHARE)

    for done in on.loop(walk.header.dim):
        at, by_all = walk.place(walk.header.dim - 1 - done), on.variable("float64")
        for expert in on.loop(walk.n_experts):
            room.by_logs[walk.slot(at.index, expert)] = select(expert.equals(SCORES), on.constant(1, "float64"), 0.0)
        with on.when(at.conditional.is_blended):
            for expert in on.loop(walk.n_experts):
                by_all.add(by_record(walk.slot(at.index, expert), expert))
            for expert in on.loop(walk.n_experts):
                slot = walk.slot(at.index, expert)
                prior, posterior, merit = (double(each[slot]) for each in (room.priors, room.posteriors, room.merits))
                room.by_logs[slot] = posterior + by_record(slot, expert) - merit * by_all
                room.totals.add(expert, (posterior - prior) * at.conditional.total_memory)
                room.lasts[expert] = (posterior - prior) * at.conditional.last_memory


def _through_the_stages(walk: Walk, at: Place, transform: Whole, own: Transform, by_log: Double) -> Double:
    """Add the derivatives in the network's inputs, and return that in its target."""
    on, room, by_target = walk.on, walk.room, walk.on.variable("float32")
    for done in on.loop(own.n_stages):
        stage = walk.stage(own, own.n_stages - 1 - done)
        x, by = room.targets[stage.number], (single(by_log), by_target.get())
        for is_round in on.either(stage.is_round):
            if is_round:
                by_target.set(Knots(on, room, stage).slopes(x, *by))
            else:
                by_target.set(Gaussians(on, room, stage).slopes(x, x, on.constant(False, "bool"), *by))
        run_backward(on, room, stage)
    room.by_squares.add(
        transform, double(room.by_features[own.spread_feature] / room.squares[walk.square(at, transform)])
    )
    return double(by_target)


def _through_a_conditional(walk: Walk, at: Place, x: Double) -> Double:
    """The derivative in its column, once the later columns have been gone through."""
    on, room, dim, by_features = walk.on, walk.room, walk.header.dim, walk.room.by_features
    cell, by_waves, by_turn = cell_of(on, at.column, x), on.variable("float32"), on.variable("float64")
    by_log_slope = on.variable("float64", room.by_logs[walk.slot(at.index, SCORES)])
    for feature, frequency in walk.octaves(at):
        waves = room.units[feature], room.units[feature + 1]
        by_waves.add(waves_slope(*waves, by_features[feature], by_features[feature + 1], math.tau * frequency))
    for transform, own in walk.transforms(at):
        by_log, by_later = room.by_logs[walk.slot(at.index, transform)], room.by_squares[transform]
        by_target = _through_the_stages(walk, at, transform, own, by_log)
        by_turn.add(by_target)
        with on.when(at.conditional.is_line):
            by_first = double(by_features[own.feature]) + 2.0 * double(room.units[own.feature]) * by_later
            error = clamped(walk.fitted(transform, own, at.index + 1), -FURTHEST, FURTHEST)
            length = sqrt(1.0 + error * error)
            by_error = ((by_target + by_first) * own.gain - by_log * error / length) / length
            for rank in on.loop(at.index + 1):
                room.by_centred.add(transform * dim + rank, on.records[own.residual + rank] * by_error)
    for mixture in walk.mixtures():
        by_log = room.by_logs[walk.slot(at.index, N_TRANSFORMS + mixture.number)]
        by_log_slope.add(select(mixture.mixture.transform.equals(SCORES), by_log, 0.0))
    squashed = tanh(0.5 * SQUASH * single(clamped(cell.score, -WIDEST_SCORE, WIDEST_SCORE)))
    by_feature = by_features[at.conditional.first_feature + 1] + by_waves * (SQUASH / 4) * (1.0 - squashed * squashed)
    by_score = (
        select(abs(cell.score) < WIDEST_SCORE, double(by_feature), 0.0) + room.by_centred[SCORES * dim + at.index]
    )
    along = room.by_centred[RAW * dim + at.index] + by_score * cell.slope + by_log_slope * cell.bend / cell.slope
    return select(at.conditional.is_line, along, (by_turn + double(by_waves)) / (at.column.high - at.column.low))


def _go_back(walk: Walk, x: Any, out: Any) -> None:
    on, room, dim = walk.on, walk.room, walk.header.dim
    for array, size in (
        (room.by_features, walk.header.n_features),
        (room.by_centred, N_TRANSFORMS * dim),
        (room.by_squares, N_TRANSFORMS),
    ):
        for index in on.loop(size):
            array[index] = 0.0
    _through_the_gate(walk)
    for mixture in walk.mixtures():

        def by_marginal(
            rank: Whole, expert: Whole = N_TRANSFORMS + mixture.number, size: Whole = mixture.mixture.dim
        ) -> Double:
            following = room.by_logs[walk.slot(select(rank + 1 < size, rank + 1, rank), expert)]
            return room.by_logs[walk.slot(rank, expert)] - select(rank + 1 < size, following, 0.0)

        mixture.add_slopes(mixture.number * dim, by_marginal)
    for done in on.loop(dim):
        at = walk.place(dim - 1 - done)
        out[at.conditional.column] = _through_a_conditional(walk, at, x[at.conditional.column])


def score_and_slopes(on: Target, room: Any, header: Header, x: Any, out: Any, is_wanted: Any) -> Double:
    """As `score`. If it `is_wanted`, the gradient goes to `out`: 0 out of bounds, and NaN if the score is."""

    def then(walk: Walk) -> None:
        with on.when(is_wanted):
            _go_back(walk, x, out)

    value = score(on, room, header, x, then)
    is_finite = (on.bits(value) >> 52 & 0x7FF) < 0x7FF
    with on.when(is_wanted & ~is_finite):
        for column in on.loop(header.dim):
            out[column] = select(is_finite, out[column], select(is_nan(on, value), value, 0.0))
    return value
