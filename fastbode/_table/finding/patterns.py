"""Find the pattern of a column's cells: round amounts, or the calendar. A G-test keeps each part of one."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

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
_EXPOSED = 20_000  # cells, from which each class's share is counted
_MOST_SPANS = 4  # that are put in words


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


def _factors(classes: Integers, counts: Integers, exposure: NDArray[Any]) -> tuple[float, Doubles]:
    """The G that is beyond chance, and each class's rows over its share of the cells."""
    from scipy.special import chdtri

    seen, shares = np.bincount(classes, counts, len(exposure)), exposure / exposure.sum()
    tied, expected = np.bincount(classes, np.minimum(counts, _MOST_TIES), len(exposure)), shares * seen.sum()
    prior = np.where(expected > 3, 0.05, 0.5)  # an empty class tells only if it should have had rows
    factors, is_empty = (seen + prior) / (expected + prior), seen == 0
    # Together the empty ones may tell more: by Good and Turing, they are as likely as those with one row.
    together = (np.count_nonzero(seen == 1) + 0.1) / (expected[is_empty].sum() + 1e-9)
    factors[is_empty] = np.minimum(factors[is_empty], together)
    excess = _g(tied, shares) - chdtri(max(np.count_nonzero(shares) - 1, 1), _CHANCE)
    return float(excess), np.where(shares > 0, factors, 1.0)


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


def _working_day(wall: NDArray[Any]) -> Integers:
    """0 for a month's first, 2 for its last, and 1 for any other day."""
    days, months = wall.astype("M8[D]"), wall.astype("M8[M]")
    first, last = np.busday_offset(months, 0, "forward"), np.busday_offset(months + 1, -1, "forward")
    return np.asarray(1 - (days == first) + (days == last))


def _month(wall: NDArray[Any]) -> Integers:
    return wall.astype("M8[M]").astype(np.int64) % 12


def _quarter_hour(wall: NDArray[Any]) -> Integers:
    return wall.astype("M8[s]").astype(np.int64) % _DAY // _QUARTER


class _Cycle(NamedTuple):
    name: str
    classify: Callable[[NDArray[Any]], Integers]
    seconds: int
    starts: Sequence[str]  # the words for each class
    ends: Sequence[str] = ()  # if they differ

    def words(self, factors: Doubles) -> str:
        """With the runs of classes that are not avoided, if they are few."""
        runs = np.flatnonzero(np.diff(factors >= _AVOIDED, prepend=False, append=False)).reshape(-1, 2)
        spans = (dict.fromkeys([self.starts[first], (self.ends or self.starts)[end - 1]]) for first, end in runs)
        only = f" (only {', '.join(' to '.join(span) for span in spans)})"
        return self.name + only * bool(factors.min() < _AVOIDED and len(runs) <= _MOST_SPANS)


_CLOCK = [f"{quarter // 4:02}:{quarter % 4 * 15:02}" for quarter in range(97)]
_CYCLES = (
    _Cycle("time of day", _quarter_hour, _DAY, _CLOCK[:-1], _CLOCK[1:]),
    _Cycle("weekday", _weekday, 7 * _DAY, ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"]),
    _Cycle("day of the month", _day_of_month, 31 * _DAY, ["the last", *(f"day {day}" for day in range(1, 31))]),
    _Cycle("working day of the month", _working_day, 31 * _DAY, ["the first", "the others", "the last"]),
    _Cycle("month", _month, 365 * _DAY, [f"month {month}" for month in range(1, 13)]),
)


def _followed(
    cycles: list[_Cycle], wall: NDArray[Any], counts: Integers, everywhere: NDArray[Any]
) -> list[tuple[_Cycle, Doubles]]:
    """With their classes' factors. The strongest goes first, and each must explain what those before it leave."""
    pending = [(cycle, cycle.classify(wall), cycle.classify(everywhere)) for cycle in cycles]
    found, widths = list[tuple[_Cycle, Doubles]](), np.ones(len(everywhere))
    while True:
        tried = []
        for place, (cycle, own, others) in enumerate(pending):
            exposure = np.bincount(others, widths, len(cycle.starts)).astype(float)
            merged = _merged(own, counts, exposure) if cycle.classify is _quarter_hour else np.arange(len(exposure))
            excess, factors = _factors(merged[own], counts, np.bincount(merged, exposure))
            # A column's scores follow its seasons, so months count only if some have next to no rows.
            if excess > 0 and (cycle.classify is not _month or factors.min() < _AVOIDED):
                tried.append((excess, place, factors[merged]))
        if not tried:
            return found
        _, place, factors = max(tried)
        cycle, _, others = pending.pop(place)
        found, widths = [*found, (cycle, factors)], widths * factors[others]


def _on_clock(field: Field, x: Any) -> NDArray[Any]:
    times = field.values(x).astype("M8[s]")
    return on_wall(times, field.dtype.zone) if field.dtype.zone else times


def is_date(field: Field) -> bool:
    return field.kind == "time" and field.dtype.type.startswith(("timestamp", "date"))


def date_parts(field: Field, x: Doubles) -> Doubles:
    """[part, date]: the day of the month, of the year and of the week, the month, quarter, year and hour, from 0."""
    wall = _on_clock(field, x)
    days, months, years = (wall.astype(f"M8[{unit}]") for unit in "DMY")
    parts = days - months, days - years, _weekday(wall), _weekday(days + 1), _month(wall), _month(wall) // 3, years
    return np.array([part.astype(np.int64) for part in (*parts, _quarter_hour(wall) // 4)], float)


def _calendar(cells: Integers, counts: Integers, step: float, origin: float, field: Field) -> Pattern:
    def on_clock(own: Any) -> NDArray[Any]:
        return _on_clock(field, origin + step * own)

    seconds, wall = step * field.axis()[0], on_clock(cells)
    bulk = cells[[len(cells) // 20, -1 - len(cells) // 20]]
    cycles = [cycle for cycle in _CYCLES if seconds < cycle.seconds <= np.ptp(bulk) * seconds / 3]
    if not cycles:
        return Pattern()
    some = np.rint(np.random.default_rng(0).uniform(bulk[0], bulk[1], _EXPOSED))
    everywhere = on_clock(some if np.ptp(bulk) > _EXPOSED else np.arange(bulk[0], bulk[1] + 1))
    if not (found := _followed(cycles, wall, counts, everywhere)):
        return Pattern()
    lengths = [cycle.seconds for cycle, _ in found]
    grain = max((_QUARTER if _DAY in lengths or field.dtype.zone else _DAY) / seconds, 1)  # cells
    week = math.lcm(round(7 * _DAY * 1000), round(seconds * 1000) or 1) / 1000 / seconds
    period, (unit, zero) = week, field.axis()
    if field.dtype.zone or max(lengths) > 7 * _DAY:
        period = week * math.ceil((np.ptp(bulk) + 2 * max(float(np.ptp(bulk)), _MARGIN / seconds)) / week)
    if period / grain > 100 * MOST_RUNS:
        return Pattern()
    first = math.floor((bulk.mean() - period / 2) / grain) * grain - (zero + unit * origin) / seconds % grain * (
        grain > 1
    )
    starts = np.ceil(first + grain * np.arange(round(period / grain)) - 1e-6)
    wall = on_clock(starts)
    widths = np.prod([factors[cycle.classify(wall)] for cycle, factors in found], axis=0)
    words = f"follows the {' and the '.join(cycle.words(factors) for cycle, factors in found)}"
    pattern = Pattern.of(round(period), starts, widths, words)
    return pattern if len(pattern.starts) <= MOST_RUNS else Pattern()


def find_pattern(cells: Doubles, step: float, origin: float, field: Field) -> Pattern:
    """From the cells of a column's numbers."""
    values, counts = np.unique(np.clip(cells, -(2.0**53), 2.0**53).astype(np.int64), return_counts=True)
    if is_date(field) and (found := _calendar(values, counts, step, origin, field)).period:
        return found
    return _roundness(values, counts, step, origin, field.kind == "time")
