"""Between UTC and a zone's wall clock. Arrow's own zones end daylight saving in 2038, and some builds have none."""

import datetime
import functools
import re
import zoneinfo
from typing import Any

import numpy as np
from numpy.typing import NDArray

_DAY = 86_400
_EPOCH, _SECOND = datetime.datetime(1970, 1, 1), datetime.timedelta(seconds=1)
_CALENDAR = -719_160 * _DAY, 2_932_894 * _DAY  # two days inside the years 1 to 9999, which Python's dates hold


def zone_of(name: str) -> datetime.tzinfo:
    if fixed := re.fullmatch(r"([+-])(\d\d):?(\d\d)?", name):
        return datetime.timezone(int(f"{fixed[1]}1") * _SECOND * (3600 * int(fixed[2]) + 60 * int(fixed[3] or 0)))
    return datetime.UTC if name == "UTC" else zoneinfo.ZoneInfo(name)


def offsets(times: NDArray[Any], zone: str, is_wall: bool = False) -> NDArray[Any]:
    """How far the wall clock is ahead at each time. Each day is asked about once, unless the clocks change in it."""
    rules = zone_of(zone)

    def at(seconds: NDArray[Any]) -> NDArray[Any]:
        moments: list[Any] = [(_EPOCH + _SECOND * second).replace(tzinfo=rules) for second in seconds.tolist()]
        moments = moments if is_wall else [*map(rules.fromutc, moments)]
        return np.array([moment.utcoffset() // _SECOND for moment in moments], np.int64)

    seconds = np.clip(times.astype("M8[s]").view(np.int64), *_CALENDAR)
    days, places = np.unique(seconds // _DAY, return_inverse=True)
    first = at(days * _DAY)
    found, changes = first[places], (first != at((days + 1) * _DAY))[places]
    found[changes] = at(seconds[changes])
    return found.view("m8[s]")


@functools.cache
def _named_zones() -> list[zoneinfo.ZoneInfo]:
    return [zoneinfo.ZoneInfo(name) for name in sorted(zoneinfo.available_timezones()) if "/" in name]


def zone_with(times: NDArray[Any], minutes: NDArray[Any]) -> str:
    """A zone whose clock is so far ahead at each time, or UTC if there is none."""
    values, firsts = np.unique(minutes, return_index=True)
    if len(values) == 1 and (ahead := int(values[0])):
        return f"{'+-'[ahead < 0]}{abs(ahead) // 60:02}:{abs(ahead) % 60:02}"
    zones = _named_zones() if len(values) > 1 else []
    seconds = np.clip(times[firsts].astype("M8[s]").view(np.int64), *_CALENDAR)
    for second, ahead in zip(seconds.tolist(), values.tolist(), strict=True):
        moment = (_EPOCH + _SECOND * second).replace(tzinfo=datetime.UTC)
        zones = [zone for zone in zones if moment.astimezone(zone).utcoffset() == 60 * ahead * _SECOND]
    return next((zone.key for zone in zones if (offsets(times, zone.key) == minutes.astype("m8[m]")).all()), "UTC")


def on_wall(times: NDArray[Any], zone: str) -> NDArray[Any]:
    return times + offsets(times, zone)


def in_utc(times: NDArray[Any], zone: str) -> NDArray[Any]:
    """A time that comes twice is the first, and one that is skipped moves on with the clocks."""
    return times - offsets(times, zone, is_wall=True)
