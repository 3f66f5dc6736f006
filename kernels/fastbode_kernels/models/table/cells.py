"""One value of one column: its check, state and transforms, and the way back."""

import math
from typing import Any, NamedTuple

from ...language.formulas.table import clamped, log_of_steps, piece_place, piece_score
from ...language.operations import Double, Flag, maximum, minimum, select
from .layout import FAR, SCORES, Column, Listed, Piece, Spike, State, Target, Whole, count_up_to, read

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


def _snapped(on: Target, column: Column, x: Double) -> Double:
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
                distance = abs(_snapped(on, column, x) - listed.value) / column.unit
                tail = log_of_steps(select(column.step > 0.0, distance, distance + 1.0), log=on.log)
                spare = select(x > listed.value, listed.log_spare, _LOG_UNHEARD_OF)
                log_share.add(select(is_other, spare + tail - select(column.step > 0.0, 0.0, on.log(column.unit)), 0.0))
    return state, select(column.is_category, level, state), log_share


def _piece_at(on: Target, column: Column, x: Double) -> Piece:
    return read(on, Piece, column.pieces, count_up_to(on, column.knots, x))


def cell_of(on: Target, column: Column, x: Double) -> Cell:
    is_gap = is_nan(on, x)
    x = select(is_gap, column.stand_in, x)
    state, level, log_share = _split(on, column, x)
    raw, score, reach, slope, bend = (on.variable("float64", initial) for initial in (x, 0, 0, 1, 0))
    is_floor = on.variable("bool")
    with on.when(column.has_number):
        for has_cells in on.either(column.has_cells):
            if not has_cells:
                piece = _piece_at(on, column, x)
                for variable, value in zip((score, slope, bend), (*piece_score(x, *piece), piece.bend), strict=True):
                    variable.set(value)
                continue
            number = on.rint((x - column.origin) / column.step)
            is_floor.set(number <= column.floor)
            with on.when(is_below := (number < column.floor) & state.equals(0)):
                log_share.add(select(is_below, _LOG_UNHEARD_OF + log_of_steps(column.floor - number, log=on.log), 0.0))
            number = clamped(number, column.first_cell, column.last_cell)
            spike = read(on, Spike, column.spikes, count_up_to(on, column.after_spikes, number))
            start = number - 0.5 + spike.shift
            ends = start, start + select(spike.cell.equals(number), spike.width, 1.0)
            low, high = (piece_score(end, *_piece_at(on, column, end))[0] for end in ends)
            raw.set(column.origin + column.step * number)
            score.set(0.5 * (low + high))
            reach.set(0.5 * maximum(high - low, 1e-14))  # a far value's cell is lost in rounding
    is_number, last = column.has_number & state.equals(0) & ~is_gap, column.n_states - 1
    discrete = select(is_gap, last, state), select(is_gap, last, level), select(is_gap, 0.0, log_share)
    return Cell(
        is_gap, is_number, *discrete, raw.get(), score.get(), reach.get(), is_floor.get(), slope.get(), bend.get()
    )


def number_at(on: Target, column: Column, point: Double, is_score: Flag, reflects: Flag) -> Double:
    """The recorded number at a point of a transform. If it `reflects`, one under the least is turned back."""
    point = clamped(point, -FURTHEST, FURTHEST)
    x = on.variable("float64", point)
    with on.when(is_score):
        place = piece_place(point, *read(on, Piece, column.pieces, count_up_to(on, column.knot_scores, point)))
        x.set(select(is_score, place, point))
        with on.when(column.has_cells):
            spike = read(on, Spike, column.spikes, count_up_to(on, column.spike_ends, place))
            number = clamped(on.rint(place - spike.shift), spike.after_previous, spike.cell)
            x.set(select(is_score, column.origin + column.step * number, point))
    x.set(clamped(_snapped(on, column, x), column.lowest_number, column.highest_number))
    with on.when(is_low := reflects & (x < column.least) & (column.least > -FAR["float64"])):
        x.set(select(is_low, minimum(_snapped(on, column, 2.0 * column.least - x), column.highest), x))
    return x.get()


def listed_in(on: Target, column: Column, state: Whole, uniform: Double) -> Double:
    """A seen value in the state, or -1 for a withheld level. It means nothing for the number and the gap."""
    own = read(on, State, column.states, state)
    place = count_up_to(on, column.seen_ends, own.before + uniform * (own.after - own.before))
    return on.records[column.seen + clamped(place, own.first, own.last)]
