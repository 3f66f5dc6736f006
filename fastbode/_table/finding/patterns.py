"""Find the pattern of a column's cells: round amounts, or the calendar. A G-test keeps each part of one."""

import calendar
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastbode_kernels.layout import Doubles, Integers

from ..._data.io.zones import on_wall
from ..._data.kinds.field import Field
from ..model.rules import MOST_RUNS, Pattern

_LEAST_G = 32.0  # for one more class
_CHANCE = 1e-7
_MOST_TIES = 3  # rows of one cell that count, since a spike or a busy day is no pattern
_MOST_MULTIPLES = 2000  # of the least round amount, in the greatest
_AMOUNTS = sorted(2**twos * 5**fives for fives in range(10) for twos in range(max(fives - 2, 0), fives + 3))[1:]
_SPANS = 5, 10, 15, 30, 60, 300, 600, 900, 1800, 3600
_DAY, _QUARTER = 86_400, 900  # seconds
_MARGIN = 2 * 365 * _DAY  # at least so far on each side of the rows, a calendar that does not repeat is written out
_AVOIDED = 0.02  # of the usual width


def _g(seen: NDArray[Any], shares: Doubles) -> float:
    return float(2 * (seen * np.log(np.maximum(seen, 1e-9) / (shares * seen.sum() + 1e-300))).sum())


def _ladder(offsets: Integers, counts: Doubles, rungs: list[int]) -> tuple[list[int], Doubles]:
    """Amounts that each divide the next, and the widths of the cells that are multiples of none, one, two, ..."""
    multiples = {rung: float(counts[offsets % rung == 0].sum()) for rung in rungs}

    def classes(chosen: list[int]) -> tuple[Doubles, Doubles]:
        seen, shares = [counts.sum(), *(multiples[rung] for rung in chosen), 0], [1, *(1 / rung for rung in chosen), 0]
        return -np.diff(seen), -np.diff(shares)

    chosen, merit = list[int](), 0.0
    while True:
        ladders = [
            sorted([*chosen, rung])
            for rung in rungs
            if multiples[rung] * rung > 1.2 * counts.sum()
            and all(rung != own and max(rung, own) % min(rung, own) == 0 for own in chosen)
        ]
        merits = [(_g(*classes(own)), own) for own in ladders if own[-1] <= _MOST_MULTIPLES * own[0]]
        if not merits or max(merits)[0] < merit + _LEAST_G:
            seen, shares = classes(chosen)
            return chosen, (seen + 0.5) / shares
        merit, chosen = max(merits)


def _roundness(cells: Integers, counts: Integers, step: float, origin: float, is_time: bool) -> Pattern:
    """Counted from 0, or from the commonest value, as prices that end in 99 are."""
    reach = np.ptp(cells[[len(cells) // 4, len(cells) * 3 // 4]]) / 4
    rungs = [rung for rung in (_SPANS if is_time else _AMOUNTS) if rung <= reach]
    ties = np.minimum(counts, _MOST_TIES)
    ties = ties / np.quantile(ties, 0.25)  # where nearly every value repeats, as prices do, each counts once
    for anchor in dict.fromkeys([0, int(cells[counts.argmax()])]) if rungs else ():
        chosen, widths = _ladder(cells - anchor, ties, rungs)
        if chosen:
            multiples = np.arange(0, chosen[-1], chosen[0])
            own = widths[sum(multiples % rung == 0 for rung in chosen)]
            rest = (origin + step * anchor) % (step * chosen[0])
            words = f"favours multiples of {', '.join(f'{step * rung:.12g}' for rung in chosen)}"
            words = "favours round times" if is_time else words + f", plus {rest:.6g}" * bool(rest > step / 2)
            starts = anchor + np.r_[multiples, multiples + 1].astype(float)
            return Pattern.of(chosen[-1], starts, np.r_[own, np.full(len(own), widths[0])], words)
    return Pattern()


def _factors(classes: Integers, counts: Integers, exposure: NDArray[Any]) -> Doubles | None:
    """Each class's rows over its share of the cells, unless that is as chance would have it."""
    from scipy.special import chdtrc

    seen, shares = np.bincount(classes, counts, len(exposure)), exposure / exposure.sum()
    tied = np.bincount(classes, np.minimum(counts, _MOST_TIES), len(exposure))
    if chdtrc(max(np.count_nonzero(shares) - 1, 1), _g(tied, shares)) > _CHANCE:
        return None
    prior = np.where(shares * seen.sum() > 3, 0.05, 0.5)  # an empty class tells only if it should have had rows
    return np.where(shares > 0, (seen + prior) / (shares * seen.sum() + prior), 1.0)


def _merged(classes: Integers, counts: Integers, exposure: Doubles) -> Integers:
    """A number for each class, which neighbours share if their rows are as dense."""
    seen, ends = np.bincount(classes, counts, len(exposure)), [0, len(exposure)]
    totals, pending = np.c_[np.zeros(2), np.cumsum([seen, exposure + 1e-9], axis=1)], [(0, len(exposure))]
    while pending:
        first, last = pending.pop()
        cuts, whole = np.arange(first + 1, last), totals[:, last] - totals[:, first]
        sides = np.array([before := totals[:, cuts] - totals[:, [first]], whole[:, None] - before])
        gains = 2 * (
            sides[:, 0] * np.log(np.maximum(sides[:, 0], 1e-9) / sides[:, 1] * whole[1] / max(whole[0], 1))
        ).sum(axis=0)
        if len(cuts) and gains.max() > _LEAST_G / 2:
            ends.append(cut := int(cuts[gains.argmax()]))
            pending += (first, cut), (cut, last)
    return np.searchsorted(np.sort(ends), np.arange(len(exposure)), "right") - 1


def _weekday(wall: NDArray[Any]) -> Integers:
    return (wall.astype("M8[D]").astype(np.int64) + 3) % 7


def _day_of_month(wall: NDArray[Any]) -> Integers:
    """0 is the last."""
    following = wall.astype("M8[D]") + 1
    return (following - following.astype("M8[M]")).astype(np.int64)


def _month(wall: NDArray[Any]) -> Integers:
    return wall.astype("M8[M]").astype(np.int64) % 12


def _quarter_hour(wall: NDArray[Any]) -> Integers:
    return wall.astype("M8[s]").astype(np.int64) % _DAY // _QUARTER


# The class of a time, how many there are, their length and that of their cycle in seconds, and the cycle's name.
_CYCLES: tuple[tuple[Callable[[NDArray[Any]], Integers], int, int, int, str], ...] = (
    (_quarter_hour, 96, _QUARTER, _DAY, "time of day"),
    (_weekday, 7, _DAY, 7 * _DAY, "weekday"),
    (_day_of_month, 31, _DAY, 31 * _DAY, "day of the month"),
    (_month, 12, 28 * _DAY, 365 * _DAY, "month"),
)


def _calendar(cells: Integers, counts: Integers, step: float, origin: float, field: Field) -> Pattern:
    def on_clock(own: Any) -> NDArray[Any]:
        times = field.values(origin + step * own).astype("M8[s]")
        return on_wall(times, field.dtype.zone) if field.dtype.zone else times

    seconds, wall = step * field.axis()[0], on_clock(cells)
    bulk = cells[[len(cells) // 20, -1 - len(cells) // 20]]
    everywhere, found = on_clock(np.rint(np.random.default_rng(0).uniform(bulk[0], bulk[1], 20_000))), {}
    for classify, size, _, cycle, name in _CYCLES:
        if np.ptp(bulk) * seconds < 3 * cycle or seconds >= cycle:
            continue
        own, exposure = classify(wall), np.bincount(classify(everywhere), minlength=size).astype(float)
        merged = _merged(own, counts, exposure) if classify is _quarter_hour else np.arange(size)
        factors = _factors(merged[own], counts, np.bincount(merged, exposure))
        # A column's scores follow its seasons, so months count only if some have next to no rows.
        if factors is not None and (classify is not _month or factors.min() < _AVOIDED):
            found[name] = classify, factors[merged]
    if not found:
        return Pattern()
    grain = max((_QUARTER if "time of day" in found or field.dtype.zone else _DAY) / seconds, 1)  # cells
    week = math.lcm(round(7 * _DAY * 1000), round(seconds * 1000) or 1) / 1000 / seconds
    period, (unit, zero) = week, field.axis()
    if field.dtype.zone or found.keys() - {"time of day", "weekday"}:
        period = week * math.ceil((np.ptp(bulk) + 2 * max(float(np.ptp(bulk)), _MARGIN / seconds)) / week)
    if period / grain > 100 * MOST_RUNS:
        return Pattern()
    first = math.floor((bulk.mean() - period / 2) / grain) * grain - (zero + unit * origin) / seconds % grain * (
        grain > 1
    )
    starts = np.ceil(first + grain * np.arange(round(period / grain)) - 1e-6)
    wall = on_clock(starts)
    widths = np.prod([factors[classify(wall)] for classify, factors in found.values()], axis=0)
    days = (
        [calendar.day_name[int(day)] for day in np.flatnonzero(found["weekday"][1] < _AVOIDED)]
        if "weekday" in found
        else []
    )
    words = f"follows the {' and the '.join(found)}" + f", and avoids {', '.join(days)}" * bool(days)
    pattern = Pattern.of(round(period), starts, widths, words)
    return pattern if len(pattern.starts) <= MOST_RUNS else Pattern()


def find_pattern(cells: Doubles, step: float, origin: float, field: Field) -> Pattern:
    """From the cells of a column's numbers."""
    values, counts = np.unique(np.clip(cells, -(2.0**53), 2.0**53).astype(np.int64), return_counts=True)
    is_time = field.kind == "time"
    is_date = is_time and field.dtype.type.startswith(("timestamp", "date"))
    if is_date and (found := _calendar(values, counts, step, origin, field)).period:
        return found
    return _roundness(values, counts, step, origin, is_time)
