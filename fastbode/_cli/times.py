"""Dates and times as people write them. Arrow reads ISO 8601, and dateutil the rest."""

import datetime
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from dateutil import parser

_CLOCK = re.compile(r"\d\d?:\d\d(:\d\d([.,]\d+)?)?\s?([ap]\.?m\.?)?", re.I)
_NUMERIC = re.compile(r"(?<![\d:])(\d\d?)([-/.]) ?(\d\d?)\2 ?(\d{4}|\d\d)(?!\d)")
_PLAIN = re.compile(
    r"\d{4}([-/.])\d\d?\1\d|\d\w{0,2}[-/. ]+[a-z]{3,9}[-/., ]+\d\d|[a-z]{3}[-/. ]+\d\w*[-/., ]+\d\d", re.I
)
_NO_DATE = datetime.datetime(1, 1, 1)


def is_time(cell: str) -> bool:
    """Stricter than dateutil, which also finds a date in "May" and in "3-4"."""
    return (
        bool(_CLOCK.fullmatch(cell) or _NUMERIC.search(cell) or _PLAIN.search(cell)) and _parse(cell, None) is not None
    )


def _parse(cell: str, order: str | None) -> Any:
    order = order if _NUMERIC.search(cell) else None  # dateutil would also turn 2024-01-02 round.
    with suppress(ValueError, OverflowError):
        text = re.sub(r"(GMT|UTC)(?=[+-])", "", cell)  # It would take GMT+1 for an hour behind.
        found = parser.parse(text, default=_NO_DATE, dayfirst=order == "dmy", yearfirst=order == "ymd")
        if _CLOCK.fullmatch(cell):
            return found.time()
        return found if found.year > 1 and len(cell) > 3 else None
    return None


def proven_order(cells: list[str]) -> str | None:
    """Which of day and month comes first, if a number over 12 shows it."""
    for match in filter(None, map(_NUMERIC.search, cells)):
        if max(int(match[1]), int(match[3])) > 12:
            return "dmy" if int(match[1]) > 12 else "mdy"
    return None


def read_iso(cells: pa.Array) -> pa.Array | None:
    cells = pc.replace_substring_regex(cells, r"(\.\d{6})\d+", r"\1")  # Arrow refuses to drop nanoseconds.
    for zone in (None, "UTC"):
        with suppress(pa.ArrowInvalid):
            cells[:16].cast(pa.timestamp("us", zone))  # Arrow is slow to fail on many cells.
            return cells.cast(pa.timestamp("us", zone))
    return None


def read_times(cells: list[str], order: str | None, refuse: Callable[[int, str], Exception]) -> pa.Array:
    """Null where a cell is no time. `refuse` makes an error about one of the cells."""
    times, sorts = [], set()
    for i, cell in enumerate(cells):
        times.append(time := _parse(cell, order))
        if time is not None and (match := _NUMERIC.search(cell)):
            if order is None and int(match[1]) != int(match[3]):
                raise refuse(i, "whose day or month may come first; write it as 2024-01-31, or give --date-order")
            if order and time.month != int(match[1 if order == "mdy" else 3]):
                raise refuse(i, f"though the dates' order is {order}; mend it, or check --date-order")
        sorts |= set() if time is None else {(type(time), time.tzinfo is None)}
        if len(sorts) > 1:
            raise refuse(i, "and the cells above differ from it in having a date or a zone; keep to one form")
    found = pa.array(times)
    return found.cast(pa.timestamp("us", "UTC")) if getattr(found.type, "tz", None) else found
