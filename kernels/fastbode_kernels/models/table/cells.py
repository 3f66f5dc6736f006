"""One value of one column: its check, state and transforms, and the way back."""

import math
from typing import Any, NamedTuple

from ...language.formulas.table import clamped, log_of_steps, piece_place, piece_score
from ...language.operations import Double, Flag, maximum, minimum, select
from .layout import FAR, SCORES, Column, Listed, Piece, Run, Spike, State, Target, Whole, count_up_to, read

FURTHEST = 1e150  # a value beyond this is scored here, where its square is still finite
NAN_BITS, MINUS_INFINITY_BITS = 0x7FF8 << 48, 0xFFF0 << 48
_INFINITY_BITS, _ALL_BUT_THE_SIGN = 0x7FF0 << 48, 2**63 - 1
_LOG_UNHEARD_OF = math.log(1e-8)


class Cell(NamedTuple):
    is_gap: Flag
    is_number: Flag
    state: Whole
    level: Whole
    log_share: Double
    raw: Double
    score: Double
    score_reach: Double  # half of a cell's width
    is_floor: Flag
    slope: Double  # of a real column's score
    bend: Double
    excess: Double  # by which a number is above its range, or below

    def middle(self, transform: Whole) -> Double:
        return select(transform.equals(SCORES), self.score, self.raw)

    def reach(self, transform: Whole, column: Column) -> Double:
        return select(transform.equals(SCORES), self.score_reach, 0.5 * column.step)


def _size_bits(on: Target, x: Double) -> Any:
    """-ffast-math deletes any other test for NaN."""
    return on.bits(x) & _ALL_BUT_THE_SIGN


def is_nan(on: Target, x: Double) -> Flag:
    return _size_bits(on, x) > _INFINITY_BITS


def replaced(on: Target, flag: Flag, bits: int, x: Double) -> Double:
    """`x`, or where `flag` holds, a value that is not finite."""
    return on.from_bits(select(flag, on.constant(bits, "key"), on.bits(x)))


def checked(on: Target, column: Column, x: Double) -> tuple[Double, Flag, Flag]:
    """A value or a gap that `cell_of` can take; whether `x` has no score; and whether it is out of bounds."""
    is_gap, is_finite = is_nan(on, x), _size_bits(on, x) < _INFINITY_BITS
    value = on.variable("float64", select(is_finite, x, column.stand_in))
    with on.when(column.is_circular), on.when((value < column.low) | (value >= column.high)):
        rest = on.fmod(value - column.low, column.high - column.low)
        wrapped = minimum(select(rest < 0.0, column.high, column.low) + rest, column.high)
        value.set(select((value < column.low) | (value >= column.high), wrapped, value))
    value.set(clamped(value, -FAR["float64"], FAR["float64"]))  # which is how no bound is stored
    is_code = on.rint(value).equals(value) & (value >= -1.0) & (value < column.n_levels)
    is_bad = select(is_gap, ~column.has_gaps, ~is_finite | (column.is_category & ~is_code))
    is_outside = is_finite & ((value < column.low) | (value > column.high))
    usable = select(is_bad | is_outside, column.stand_in, clamped(value, -FURTHEST, FURTHEST))
    return replaced(on, is_gap & column.has_gaps, NAN_BITS, usable), is_bad, is_outside


def snapped(on: Target, column: Column, x: Double) -> Double:
    step, decimals = select(column.step > 0.0, column.step, 1.0), maximum(column.decimals, 1.0)
    on_step = column.origin + step * on.rint((x - column.origin) / step)
    rounded = select(column.decimals > 0.0, on.rint(on_step * decimals) / decimals + 0.0, on_step)
    return select(column.step > 0.0, rounded, x)


def _split(on: Target, column: Column, x: Double) -> tuple[Any, Any, Any]:
    """The state, the level, and the log of the value's share in its state, as variables."""
    state, level = on.variable("int"), on.variable("int")
    log_share = on.variable("float64", select(column.has_number, on.constant(0, "float64"), _LOG_UNHEARD_OF))
    with on.when(column.n_listed > 0):
        for is_category in on.either(column.is_category):
            if is_category:
                listed = read(on, Listed, column.listed, select(x < 0.0, column.n_listed - 1, on.cast(x, "int")))
                state.set(listed.state)
                level.set(listed.level)
                log_share.set(listed.log_share)
                continue
            listed = read(on, Listed, column.listed, nearest := count_up_to(on, column.between_listed, x))
            is_other = abs(x - listed.value) > listed.tolerance
            state.set(select(is_other & column.has_number, 0, listed.state))
            log_share.set(select(is_other, 0.0, listed.log_share))
            with on.when(is_other & ~column.has_number):
                # Any other value belongs to the listed one below it.
                listed = read(
                    on, Listed, column.listed, select((x < listed.value) & (nearest > 0), nearest - 1, nearest)
                )
                state.set(select(is_other, listed.state, state))
                distance = abs(snapped(on, column, x) - listed.value) / column.unit
                tail = log_of_steps(select(column.step > 0.0, distance, distance + 1.0), log=on.log)
                spare = select(x > listed.value, listed.log_spare, _LOG_UNHEARD_OF)
                log_share.add(select(is_other, spare + tail - select(column.step > 0.0, 0.0, on.log(column.unit)), 0.0))
    return state, select(column.is_category, level, state), log_share


def _piece_at(on: Target, column: Column, x: Double) -> Piece:
    return read(on, Piece, column.pieces, count_up_to(on, column.knots, x))


def score_slope(on: Target, column: Column, x: Double) -> Double:
    return piece_score(x, *_piece_at(on, column, x))[1]


def _stretched(on: Target, column: Column, number: Double) -> tuple[Double, Double]:
    """A cell's two ends, once each has its width."""
    start, width = on.variable("float64", number), on.variable("float64", 1)
    with on.when(column.period > 0.0):
        rest = number - (before := column.period * on.rint((number + 0.5) / column.period - 0.5))
        run = read(on, Run, column.runs, count_up_to(on, column.run_cells, rest))
        start.set(before + run.position + (rest - run.cell) * run.width)
        width.set(run.width)
    spike = read(on, Spike, column.spikes, count_up_to(on, column.after_spikes, number))
    start = start - 0.5 + spike.shift
    return start, start + select(spike.cell.equals(number), spike.width, width)


def _cell_at(on: Target, column: Column, position: Double) -> Double:
    """The inverse of `_stretched`."""
    spike = read(on, Spike, column.spikes, count_up_to(on, column.spike_ends, position))
    number = on.variable("float64", position - spike.shift)
    with on.when(column.period > 0.0):
        rest = number + 0.5 - (before := column.period * on.rint((number + 0.5) / column.period - 0.5))
        run = read(on, Run, column.runs, count_up_to(on, column.run_positions, rest))
        number.set(before + run.cell + (rest - run.position) / run.width - 0.5)
    return clamped(on.rint(number), spike.after_previous, spike.cell)


def transformed(on: Target, column: Column, x: Double) -> tuple[Double, Double, Double, Flag, Double, Double]:
    """The fields of a number's `Cell`, from `raw` to `bend`."""
    raw, score, reach, slope, bend = (on.variable("float64", initial) for initial in (x, 0, 0, 1, 0))
    is_floor = on.variable("bool")
    with on.when(column.has_number):
        for has_cells in on.either(column.has_cells):
            if not has_cells:
                piece = _piece_at(on, column, x)
                for variable, value in zip((score, slope, bend), (*piece_score(x, *piece), piece.bend), strict=True):
                    variable.set(value)
                continue
            number = clamped(on.rint((x - column.origin) / column.step), column.first_cell, column.last_cell)
            low, high = (piece_score(end, *_piece_at(on, column, end))[0] for end in _stretched(on, column, number))
            is_floor.set(number <= column.floor)
            raw.set(column.origin + column.step * number)
            score.set(0.5 * (low + high))
            reach.set(0.5 * maximum(high - low, 1e-14))  # a far value's cell is lost in rounding
    return raw.get(), score.get(), reach.get(), is_floor.get(), slope.get(), bend.get()


def cell_of(on: Target, column: Column, x: Double, first: Double, last: Double) -> Cell:
    """A number that is not from `first` to `last` counts as the nearer of them, with a share that is never drawn."""
    is_gap = is_nan(on, x)
    x = select(is_gap, column.stand_in, x)
    state, level, log_share = _split(on, column, x)
    is_number, final = column.has_number & state.equals(0) & ~is_gap, column.n_states - 1
    within = select(is_number & ~column.is_circular, clamped(x, first, last), x)
    with on.when(is_past := abs(excess := x - within) > 0.999 * column.step + 1e-300):  # only some flush denormals
        steps = abs(excess) / column.unit + select(column.has_cells, on.constant(0, "float64"), 1.0)
        log_share.add(select(is_past, _LOG_UNHEARD_OF + log_of_steps(steps, log=on.log), 0.0))
    discrete = select(is_gap, final, state), select(is_gap, final, level), select(is_gap, 0.0, log_share)
    return Cell(is_gap, is_number, *discrete, *transformed(on, column, within), excess)


def number_at(on: Target, column: Column, point: Double, is_score: Flag, first: Double, last: Double) -> Double:
    """The recorded number at a point of a transform. The first and the last take all that is beyond them."""
    point = clamped(point, -FURTHEST, FURTHEST)
    x = on.variable("float64", point)
    with on.when(is_score):
        place = piece_place(point, *read(on, Piece, column.pieces, count_up_to(on, column.knot_scores, point)))
        x.set(select(is_score, place, point))
        with on.when(column.has_cells):
            x.set(select(is_score, column.origin + column.step * _cell_at(on, column, place), point))
    return clamped(snapped(on, column, x), first, last)


def listed_in(on: Target, column: Column, state: Whole, uniform: Double) -> Double:
    """A seen value in the state, or -1 for a withheld level. It means nothing for the number and the gap."""
    own = read(on, State, column.states, state)
    place = count_up_to(on, column.seen_ends, own.before + uniform * (own.after - own.before))
    return on.records[column.seen + clamped(place, own.first, own.last)]
