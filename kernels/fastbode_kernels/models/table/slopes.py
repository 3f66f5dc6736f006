"""The gradient of one row's score, back through a walk. Every column is real."""

import math
from typing import Any

from ...language.formulas.features import waves_slope
from ...language.formulas.table import clamped
from ...language.operations import Double, double, exp, maximum, select, single, sqrt, tanh
from .cells import FURTHEST, cell_of, is_nan, score_slope
from .heads import Ends, Gaussians, Knots, run_backward
from .layout import N_TRANSFORMS, RAW, SCORES, Header, Limit, Target, Transform, Whole, read
from .rules import Place, Rules, limit_of, summands_of
from .walk import LEAST_SHARE, SQUASH, WIDEST_SCORE, Walk, score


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
            is_scored = expert.equals(SCORES) & ~at.column.is_given
            room.by_logs[walk.slot(at.index, expert)] = select(is_scored, on.constant(1, "float64"), 0.0)
        with on.when(at.conditional.is_blended):
            for expert in on.loop(walk.n_experts):
                by_all.add(by_record(walk.slot(at.index, expert), expert))
            for expert in on.loop(walk.n_experts):
                slot = walk.slot(at.index, expert)
                prior, posterior, merit = (double(each[slot]) for each in (room.priors, room.posteriors, room.merits))
                room.by_logs[slot] = posterior + by_record(slot, expert) - merit * by_all
                room.totals.add(expert, (posterior - prior) * at.conditional.total_memory)
                room.lasts[expert] = (posterior - prior) * at.conditional.last_memory


def _through_the_stages(
    walk: Walk, at: Place, transform: Whole, own: Transform, ends: Ends, by_log: Double
) -> list[Double]:
    """Add the derivatives in the network's inputs, and return those in its target and in its two ends."""
    on, room = walk.on, walk.room
    by_target, *_ = found = [on.variable("float32") for _ in range(3)]
    for done in on.loop(own.n_stages):
        stage = walk.stage(own, own.n_stages - 1 - done)
        x, by = room.targets[stage.number], (single(by_log), by_target.get())
        for is_round in on.either(stage.is_round):
            if is_round:
                by_target.set(Knots(on, room, stage).slopes(x, *by))
                continue
            slopes = Gaussians(on, room, stage, ends).slopes(x, x, on.constant(False, "bool"), *by)
            for variable, slope in zip(found, slopes, strict=True):
                variable.set(slope)
        run_backward(on, room, stage)
    room.by_squares.add(
        transform, double(room.by_features[own.spread_feature] / room.squares[walk.square(at, transform)])
    )
    return [*map(double, found)]


def _through_the_limits(walk: Walk, rules: Rules, by_ends: list[Any]) -> None:
    """Add to `by_values`, from the derivatives in the two ends of the number's range."""
    on, own = walk.on, rules.at.conditional
    for index in on.loop(own.n_limits):
        limit = read(on, Limit, own.limits, index)
        is_binding = limit_of(on, walk.room, limit).equals(select(limit.is_upper, rules.last, rules.first))
        by_end = select(limit.is_upper, by_ends[1], by_ends[0])
        for rank, weight in summands_of(on, limit):
            walk.room.by_values.add(rank, select(is_binding, weight * by_end, 0.0))


def _through_a_conditional(walk: Walk, at: Place, x: Double) -> Double:
    """The derivative in its column, once the later columns have been gone through."""
    on, room, dim, by_features = walk.on, walk.room, walk.header.dim, walk.room.by_features
    rules, by_waves, by_turn = Rules(on, room, at), on.variable("float32"), on.variable("float64")
    cell, by_ends = cell_of(on, at.column, x, rules.first, rules.last), [on.variable("float64") for _ in range(2)]
    end_slopes = [on.variable("float64") for _ in range(2)]
    with on.when(at.conditional.n_limits > 0):
        for slope, end in zip(end_slopes, (rules.first, rules.last), strict=True):
            slope.set(score_slope(on, at.column, end))
    by_log_slope = on.variable("float64", room.by_logs[walk.slot(at.index, SCORES)])
    for feature, frequency in walk.octaves(at):
        waves = room.units[feature], room.units[feature + 1]
        by_waves.add(waves_slope(*waves, by_features[feature], by_features[feature + 1], math.tau * frequency))
    for transform, own in walk.transforms(at):
        by_log, by_later = room.by_logs[walk.slot(at.index, transform)], room.by_squares[transform]
        ends = walk.window(rules, transform, own, earlier := walk.fitted(transform, own, at.index)).ends(at)
        by_target, *by_targets = _through_the_stages(walk, at, transform, own, ends, by_log)
        by_turn.add(by_target)
        with on.when(at.conditional.is_line):
            by_first = double(by_features[own.feature]) + 2.0 * double(room.units[own.feature]) * by_later
            error = clamped(earlier + own.own * room.centred[transform * dim + at.index], -FURTHEST, FURTHEST)
            length = sqrt(1.0 + error * error)
            by_error = ((by_target + by_first) * own.gain - by_log * error / length) / length
            pairs = zip(by_targets, walk.errors_at_ends(rules, transform, own, earlier), strict=True)
            by_errors = [slope * own.gain / sqrt(1.0 + end * end) for slope, end in pairs]
            for rank in on.loop(at.index + 1):
                by_fitted = by_error + select(rank < at.index, by_errors[0] + by_errors[1], 0.0)
                room.by_centred.add(transform * dim + rank, on.records[own.residual + rank] * by_fitted)
            for side, (total, slope) in enumerate(zip(by_ends, end_slopes, strict=True)):
                by_end = by_errors[side] * own.own + room.by_mirrors[2 * (transform * dim + at.index) + side]
                total.add(by_end * select(transform.equals(SCORES), slope, 1.0))
    for mixture in walk.mixtures():
        by_log = room.by_logs[walk.slot(at.index, N_TRANSFORMS + mixture.number)]
        by_log_slope.add(select(mixture.mixture.transform.equals(SCORES), by_log, 0.0))
    squashed = tanh(0.5 * SQUASH * single(clamped(cell.score, -WIDEST_SCORE, WIDEST_SCORE)))
    by_feature = by_features[at.conditional.first_feature + 1] + by_waves * (SQUASH / 4) * (1.0 - squashed * squashed)
    by_score = (
        select(abs(cell.score) < WIDEST_SCORE, double(by_feature), 0.0) + room.by_centred[SCORES * dim + at.index]
    )
    along = room.by_centred[RAW * dim + at.index] + by_score * cell.slope + by_log_slope * cell.bend / cell.slope
    # A number past its range counts as the end of that, less a share that falls with the distance.
    steps, (is_below, is_above) = abs(cell.excess) / at.column.unit + 1.0, (cell.excess < 0.0, cell.excess > 0.0)
    fall = (1.0 / steps + 1.0 / (steps + 1.0)) / at.column.unit
    by_ends[0].add(select(is_below, along - fall, 0.0))
    by_ends[1].add(select(is_above, along + fall, 0.0))
    _through_the_limits(walk, rules, by_ends)
    along = select(is_below, fall, select(is_above, -fall, along)) + room.by_values[at.index]
    return select(at.conditional.is_line, along, (by_turn + double(by_waves)) / (at.column.high - at.column.low))


def _go_back(walk: Walk, x: Any, out: Any, share: Double) -> None:
    """Give this order's gradient its share of `out`."""
    on, room, dim = walk.on, walk.room, walk.header.dim
    for array, size in (
        (room.by_features, walk.header.n_features),
        (room.by_centred, N_TRANSFORMS * dim),
        (room.by_squares, N_TRANSFORMS),
        (room.by_values, dim),
        (room.by_mirrors, 2 * N_TRANSFORMS * dim),
    ):
        for index in on.loop(size):
            array[index] = 0.0
    _through_the_gate(walk)
    for mixture in walk.mixtures():
        mixture.add_slopes(lambda rank, own=N_TRANSFORMS + mixture.number: room.by_logs[walk.slot(rank, own)])  # type: ignore[misc]
    for done in on.loop(dim):
        at = walk.place(dim - 1 - done)
        slope = _through_a_conditional(walk, at, x[column := at.conditional.column])
        out[column] = select(walk.number > 0, out[column] + share * (slope - out[column]), slope)


def score_and_slopes(on: Target, room: Any, header: Header, x: Any, out: Any, is_wanted: Any) -> Double:
    """As `score`. If it `is_wanted`, the gradient goes to `out`: 0 out of bounds, and NaN if the score is."""

    def then(walk: Walk, log_share: Double) -> None:
        with on.when(is_wanted):
            _go_back(walk, x, out, double(exp(single(maximum(log_share, -80.0)))))

    value = score(on, room, header, x, then)
    is_finite = (on.bits(value) >> 52 & 0x7FF) < 0x7FF
    with on.when(is_wanted & ~is_finite):
        for column in on.loop(header.dim):
            out[column] = select(is_finite, out[column], select(is_nan(on, value), value, 0.0))
    return value
