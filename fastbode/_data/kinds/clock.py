"""Times as numbers of one unit from an origin. Seconds and nanoseconds are kept apart, so that no span overflows."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastbode_kernels.layout import Doubles

from ..io.cells import Cells, Dtype
from ..io.zones import in_utc, on_wall

SECOND = 10**9
NANOSECONDS = {"D": 86_400 * SECOND, "s": SECOND, "ms": 10**6, "us": 10**3, "ns": 1}
_CALENDAR = -62_135_596_800, 253_402_300_799  # the seconds of the years 1 to 9999, which Python's dates hold
_LONGEST = 86_400 * 999_999_999  # Python's timedelta, in seconds
_GRAINS = (*(10**power for power in range(10)), 60 * SECOND, 3600 * SECOND, *(NANOSECONDS["D"] << k for k in range(48)))


def _split(times: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    ticks, tick = np.where(np.isnat(times), 0, times.view(np.int64)), NANOSECONDS[np.datetime_data(times.dtype)[0]]
    if tick >= SECOND:
        return ticks * (tick // SECOND), np.zeros_like(ticks)
    seconds = ticks // (SECOND // tick)
    return seconds, (ticks - seconds * (SECOND // tick)) * tick


def _origin(low: int, high: int, step: int) -> int:
    """A round time near the others, in nanoseconds. It is rounded more coarsely than their span, so it tells none."""
    phase, reach = low % step, 2**53 * step  # every time has this phase, and floats count exactly that far
    low, high, grains = low - phase, high - phase, [grain for grain in _GRAINS if not grain % step]
    grain = next((grain for grain in grains if grain >= max(high - low, 1000 * step)), grains[-1])
    # From the middle, floats reach twice as far. Past that, they round the ends whatever the origin.
    middles = [((low + high) // 2 + own // 2) // own * own for own in reversed(grains) if own <= grain]
    origins = [low // grain * grain, *middles]
    return phase + next((origin for origin in origins if max(high - origin, origin - low) <= reach), middles[2])


class Clock(NamedTuple):
    unit: str = "D"
    seconds: int = 0  # the origin, from 1970 or from zero
    nanoseconds: int = 0
    is_local: bool = False  # it counts a zone's calendar days, which may last 23 or 25 hours

    @classmethod
    def of(cls, cells: Cells) -> "Clock":
        """The coarsest that makes whole numbers: from a round date, and from zero for durations."""
        times = cells.values[~np.isnat(cells.values)]
        if not len(times):
            return cls()
        wall = on_wall(times, cells.dtype.zone) if cells.dtype.zone else None
        if is_local := wall is not None and bool((wall == wall.astype("M8[D]")).all()):
            times = wall  # type: ignore[assignment]
        ticks, tick = times.view(np.int64), NANOSECONDS[np.datetime_data(times.dtype)[0]]
        low, high = int(ticks.min()), int(ticks.max())
        origin = low if times.dtype.kind == "M" else 0
        steps = {unit: size // tick for unit, size in NANOSECONDS.items() if size >= tick}
        unit, step = next((unit, step) for unit, step in steps.items() if (ticks % step == origin % step).all())
        if times.dtype.kind == "M" or max(high, -low) > 2**53 * step:
            origin = _origin(low * tick, high * tick, step * tick) // tick
        return cls(unit, *divmod(origin * tick, SECOND), is_local)

    def measure(self, times: NDArray[Any]) -> Doubles:
        (seconds, rest), size = _split(times), NANOSECONDS[self.unit]
        whole, rest = (seconds - self.seconds).astype(np.float64), (rest - self.nanoseconds) / size
        if size > SECOND:
            return np.where(np.isnat(times), np.nan, whole / (size // SECOND) + rest)
        carry = np.sign(whole)  # a whole second moves to the rest, so that neither part passes the sum's size
        return np.where(np.isnat(times), np.nan, (whole - carry) * (SECOND // size) + (rest + carry * (SECOND // size)))

    def numbers(self, cells: Cells, zone: str) -> Doubles:
        """For each of the values. Times without a zone are read on the column's own wall clock."""
        times, is_wall = cells.values, not (cells.dtype.zone or cells.is_utc)
        if zone and is_wall != self.is_local:
            times = in_utc(times, zone) if is_wall else on_wall(times, zone)
        return self.measure(times)

    def times(self, numbers: Doubles, dtype: Dtype, unit: str) -> NDArray[Any]:
        """The nearest times in `unit` that the dtype holds."""
        size, tick, is_gap = NANOSECONDS[self.unit], NANOSECONDS[unit], np.isnan(numbers)
        is_span = not dtype.type.startswith(("timestamp", "date"))
        low, high = (
            _CALENDAR if not is_span else (0, 86_399) if dtype.type.startswith("time") else (-_LONGEST, _LONGEST)
        )
        most = (2**63 - 1) * tick // SECOND - 1
        low, high = max(low, -most), min(high, most)
        numbers = np.clip(np.where(is_gap, 0, numbers), -1e25, 1e25)
        whole, part = np.divmod(numbers * max(size // SECOND, 1), max(SECOND // size, 1))
        if tick > SECOND:
            ticks = np.clip(np.rint((whole + self.seconds) / 86_400), low // 86_400, high // 86_400).astype(np.int64)
        else:
            seconds, per_second = np.clip(whole + self.seconds, low - 2, high + 1).astype(np.int64), SECOND // tick
            carry, rest = np.divmod(np.rint((part * min(size, SECOND) + self.nanoseconds) / tick), per_second)
            seconds += carry.astype(np.int64)
            rest = np.where(seconds < low, 0, np.where(seconds > high, per_second - 1, rest))
            ticks = np.clip(seconds, low, high) * per_second + rest.astype(np.int64)
        ticks[is_gap] = np.iinfo(np.int64).min
        times = ticks.view(f"{'m' if is_span else 'M'}8[{unit}]")
        return in_utc(times, dtype.zone) if self.is_local else times
