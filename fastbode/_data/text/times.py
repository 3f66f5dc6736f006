"""Dates and times as people write them. Cells that differ only in their digits have one shape, and are read at once."""

import datetime
import re
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..io.cells import Cells, Dtype, from_arrow
from ..io.zones import offsets, zone_with
from .form import Form
from .numbers import is_missing

Refuse = Callable[[int, str], Exception]  # from a cell's place and its fault

_MONTHS = "January February March April May June July August September October November December".split()  # noqa: SIM905
_WEEKDAYS = "Monday Tuesday Wednesday Thursday Friday Saturday Sunday".split()  # noqa: SIM905
_NUMBER_OF = {name[:size].lower(): k for k, name in enumerate(_MONTHS, 1) for size in (3, 4, None)}

# The grammar of shapes, in which every digit is 0. The order of the column says what u and v are.
_NAME, _DAY, _YEAR = rf"(?P<m>{'|'.join(_NUMBER_OF)})\.?", "(?P<d>00?)(?P<o>st|nd|rd|th)?", "(?P<Y>0000|00)"
_FRACTION = "(?:[.,](?P<f>0+))?"
_ZONE = "(?: ?(?:UTC|GMT)?(?P<z>[+-]00?(?::?00)?)| ?(?P<Z>Z|UTC|GMT)| (?P<n>[A-Z])[A-Z]{1,2}T)?"
_CLOCK = rf"(?P<H>00?)(?::(?P<M>00)(?::(?P<S>00){_FRACTION})?|(?<=T00)|(?= ?[ap]))(?: ?(?P<p>[ap]\.?m\.?))?"
_DATES = (
    r"(?P<Y>0000)(?P<s>[-/.] ?)(?P<m>00?)(?P=s)(?P<d>00?)\.?",
    r"(?P<u>00?)(?P<s>[-/.] ?)(?P<v>00?)(?P=s)" + _YEAR,
    "(?P<Y>0000)年(?P<m>00?)月(?P<d>00?)日",
    f"(?P<Y>0000)[-/. ]{_NAME}[-/. ]{_DAY}",
    f"{_DAY}[-/. ]*(?:of )?{_NAME}[-/, ]*{_YEAR}",
    f"{_NAME}[-/ ]*{_DAY}[-/., ]+{_YEAR}",
)
_WEEKDAY = r"(?:(?P<a>(?:mon|tue|wed|thu|fri|sat|sun)[a-z]{0,6})\.?,? +)?"
_SHAPES = (
    *(f"{_WEEKDAY}{date}(?:(?:[T:_]|,? +(?:at )?){_CLOCK}{_ZONE})?" for date in _DATES),
    f"{_WEEKDAY}{_NAME} +{_DAY} {_CLOCK}{_ZONE} (?P<Y>0000)",
    f"(?P<Y>0000)(?P<m>00)(?:(?P<d>00)(?:[T_ ]?(?P<H>00)(?:(?P<M>00)(?:(?P<S>00){_FRACTION})?)?{_ZONE})?)?",
    "(?P<Y>0000)-(?P<m>00)",
    "(?P<m>00)/(?P<Y>0000)",
    f"{_NAME}[-/, ]+(?P<Y>0000)",
    _CLOCK,
)
_PART = re.compile(r"\{([YmdoaHMSfpzZ]):([\w.:+-]{1,16})\}")


class _Shape(NamedTuple):
    match: re.Match[str]
    parts: dict[str, str]  # those that it has
    rows: NDArray[Any]


def _shapes(cells: Any) -> Iterator[_Shape]:
    import pyarrow.compute as pc

    coded = pc.replace_substring_regex(cells, r"\d", "0").dictionary_encode()
    codes = coded.indices.to_numpy()
    groups = np.split(np.argsort(codes, kind="stable"), np.bincount(codes).cumsum())
    for shape, rows in zip(coded.dictionary.to_pylist(), groups, strict=False):
        if match := next(filter(None, (re.fullmatch(known, shape, re.I) for known in _SHAPES)), None):
            parts = {name: part for name, part in match.groupdict().items() if part and name not in "sn"}
            yield _Shape(match, parts, rows)


def _parts(cells: Any, shapes: list[_Shape]) -> dict[str, NDArray[Any]]:
    """Each part of each cell as a number, or -1. A fraction is in nanoseconds, and an offset in minutes."""
    import pyarrow.compute as pc

    found = {name: np.full(len(cells), -1) for name in "YmduvHMSfz"}
    for match, parts, rows in shapes:
        own = cells.take(rows)

        def digits(start: int, stop: int, own: Any = own) -> NDArray[Any]:
            return pc.utf8_slice_codeunits(own, start, min(stop, start + 9)).cast("int64").to_numpy()

        for name in parts.keys() & {*"YmduvHMSf"}:
            found[name][rows] = _NUMBER_OF.get(parts[name].lower()) or digits(*match.span(name))
        found["f"][rows] *= 10 ** max(9 - len(parts.get("f", "")), 0)
        if "p" in parts:
            hours = found["H"][rows]
            found["H"][rows] = np.where(hours > 12, 99, hours % 12 + 12 * (parts["p"][0] in "pP"))
        found["z"][rows] = 0
        if offset := parts.get("z"):
            (start, stop), has_minutes = match.span("z"), len(offset) > 3
            minutes = 60 * digits(start + 1, start + 1 + offset.count("0") - 2 * has_minutes)
            found["z"][rows] = int(f"{offset[0]}1") * (minutes + (digits(stop - 2, stop) if has_minutes else 0))
    return found


def _marked(shapes: list[_Shape], size: int, test: Callable[[dict[str, str]], Any]) -> NDArray[np.bool_]:
    found = np.zeros(size, bool)
    for shape in shapes:
        found[shape.rows] = bool(test(shape.parts))
    return found


def _ordered(parts: dict[str, NDArray[Any]], order: str, is_short: NDArray[np.bool_]) -> list[NDArray[Any]]:
    """The year as it is written, the month and the day."""
    u, v, year = parts["u"], parts["v"], parts["Y"]
    own = (v, u) if order == "dmy" else (u, v)
    month, day = (np.where(u >= 0, new, parts[name]) for name, new in zip("md", own, strict=True))
    is_first = (u >= 0) & is_short & (order == "ymd")
    return [np.where(is_first, new, old) for new, old in ((u, year), (v, month), (year, day))]


def _dates(year: NDArray[Any], month: NDArray[Any], day: NDArray[Any]) -> NDArray[Any]:
    """NaT where the calendar has none."""
    months = (12 * (year - 1970) + month - 1).astype("M8[M]")
    dates = months.astype("M8[D]") + np.where(day < 0, 0, day - 1)
    is_valid = (year > 0) & (month >= 1) & (month <= 12) & (dates.astype("M8[M]") == months)
    return np.where(is_valid, dates, np.datetime64("NaT", "D"))


def _last_year(years: NDArray[Any]) -> int:
    """Of the hundred that years of two digits lie in: the past, unless they are around today. 0 if in doubt."""
    today = datetime.date.today().year
    ahead = np.unique((years - today - 1) % 100 + 1)
    is_soon, is_far, is_recent = ahead.min() <= 10, ((ahead > 20) & (ahead <= 60)).any(), ahead.max() > 95
    if not is_soon or (is_far and not is_recent):
        back = 100 - ahead
        return today + 10 * int(max(0, 100 - back.max() - back.min()) // 20)  # with room for later rows
    return today + 20 if not is_far and (is_recent or ahead.max() <= 10) else 0


def _pattern(shapes: list[_Shape], order: str) -> str:
    """The commonest of the fullest shapes. A part is padded unless some cell's is not."""
    counts = Counter[tuple[str, ...]]()
    for shape in shapes:
        counts[tuple(shape.parts)] += len(shape.rows)
    best = max(shapes, key=lambda shape: (len(shape.parts), counts[tuple(shape.parts)], len(shape.rows)))
    is_year_first = order == "ymd" and "u" in best.parts and len(best.parts["Y"]) == 2
    names = dict(zip("uvY", "Ymd" if is_year_first else "dmY" if order == "dmy" else "mdY", strict=True))
    pattern = best.match.string
    for name in sorted(best.parts, key=best.match.start, reverse=True):
        is_digits = best.parts[name].isdecimal()
        alike = [part for shape in shapes if (part := shape.parts.get(name)) and part.isdecimal() == is_digits]
        example = (min if is_digits and name not in "Yf" else max)(alike, key=len)[:9]
        start, stop = best.match.span(name)
        pattern = f"{pattern[:start]}{{{names.get(name, name)}:{example}}}{pattern[stop:]}"
    return pattern


def read_times(cells: Any, known: Form, refuse: Refuse | None = None) -> tuple[Cells, Form]:
    """The times in an Arrow array of text, with NaT for the rest, and their form. `known` has what is settled.

    Without `refuse`, whatever is in doubt is guessed.
    """
    shapes, size = [*_shapes(cells)], len(cells)
    if not shapes:
        return Cells(np.full(size, "NaT", "M8[s]"), None, Dtype("timestamp[s]")), known
    parts, order, last_year = _parts(cells, shapes), known.order, known.last_year
    has_date, has_zone = (_marked(shapes, size, {*names}.intersection) for names in ("Y", "zZ"))
    is_time, is_short = _marked(shapes, size, bool), _marked(shapes, size, lambda own: own.get("Y") == "00")

    def check(is_faulty: NDArray[np.bool_], problem: str) -> None:
        if refuse and is_faulty.any():
            raise refuse(int(is_faulty.argmax()), problem)

    def dates_in(order: str) -> NDArray[Any]:
        year, month, day = _ordered(parts, order, is_short)
        last = last_year or 2099
        return _dates(np.where(is_short, last - (last - year) % 100, year), month, day)

    if (is_open := parts["u"] >= 0).any():
        fits = {own: is_open & ~np.isnat(dates_in(own)) for own in ("dmy", "mdy", "ymd")}
        if not order:
            is_telling, most = fits["dmy"] != fits["mdy"], max(fits["dmy"].sum(), fits["mdy"].sum())
            order = ("mdy" if fits["mdy"][is_telling.argmax()] else "dmy") * bool(is_telling.any())
            if fits["ymd"].sum() > most:
                order = "ymd"
            elif not order:
                check(parts["u"] != parts["v"], "whose day or month may come first; write it as 2024-01-31")
            elif fits["ymd"].sum() == most and len({*parts["Y"]}) > max(len({*parts["u"]}), 12):
                check(is_open & is_short, "whose day or year may come first; write it as 2024-01-31")
        check((fits["dmy"] | fits["mdy"]) & ~fits[order or "mdy"], f"though the dates' order is {order}; mend it")
    if is_short.any() and not last_year:
        last_year = _last_year(_ordered(parts, order, is_short)[0][is_short])
        check(is_short & (not last_year), "whose century may be this one or the last; write the years in full")
    dates, (hour, minute, second, rest) = dates_in(order), (parts[name].clip(0) for name in "HMSf")
    if not refuse:
        dates = np.where(np.isnat(dates), dates_in("mdy" if order == "dmy" else "dmy"), dates)
    is_hour = (hour < 24) | ((hour == 24) & has_date & ((minute | second | rest) == 0))  # 24:00 ends a day
    is_time &= is_hour & (minute < 60) & (second < 60) & (abs(parts["z"]) < 1440) & ~(has_date & np.isnat(dates))
    sorts, first = has_date + 2 * has_zone, int(is_time.argmax())
    check(is_time & (sorts != sorts[first]), "though other cells differ in having a date or a zone; keep to one form")
    # A zone's letters give no offset, so its times stay on their own clock. EST and EDT are one clock.
    clocks = [(shape.match.groupdict().get("n"), shape.rows[0]) for shape in shapes]
    others = [row for initial, row in clocks if initial and initial != next(own for own, _ in clocks if own)]
    check(np.isin(np.arange(size), others), "though other cells name another zone; write offsets such as -05:00")
    is_modern = ((dates > np.datetime64("1678")) & (dates < np.datetime64("2262")))[is_time & has_date].all()
    unit = "ns" if (rest % 1000).any() and is_modern else "us" if rest.any() else "s"
    seconds = 3600 * hour + 60 * (minute - parts["z"]) + second
    spans = seconds.astype("m8[s]") + rest.astype("m8[ns]").astype(f"m8[{unit}]")
    if is_time[first] and not has_date[first]:
        times, dtype = spans, Dtype(f"time{32 if unit == 's' else 64}[{unit}]")
    elif has_zone[first] or (seconds | rest)[is_time].any():
        times = dates + spans
        dtype = Dtype(
            f"timestamp[{unit}]", zone=zone_with(times[is_time], parts["z"][is_time]) if has_zone[first] else ""
        )
    else:
        times, dtype = dates, Dtype("date32[day]")
    times[~is_time] = "NaT"
    return Cells(times, None, dtype), Form(_pattern(shapes, order), order=order, last_year=last_year)


def is_no_time(cell: str) -> bool:
    """Whether a cell that is no time marks a gap, as databases do with 0, 0000-00-00 or 99999999."""
    return is_missing(cell) or bool(re.fullmatch("0[-0/. :T]*|9{8}", cell))


def has_time_shape(cells: Any) -> NDArray[np.bool_]:
    return _marked([*_shapes(cells)], len(cells), bool)


def _iso(times: NDArray[Any], dtype: Dtype) -> str:
    date, clock = "{Y:0000}-{m:00}-{d:00}", "{H:00}:{M:00}:{S:00}"
    if dtype.type.startswith("date"):
        return date
    clock += {"ms": ".{f:000}", "us": ".{f:000000}", "ns": ".{f:000000000}"}.get(dtype.unit, "")
    zone = "Z" if dtype.zone == "UTC" else "{z:+0000}" * bool(dtype.zone)
    return f"{date} {clock}{zone}" if times.dtype.kind == "M" else clock


def write_times(times: NDArray[Any], dtype: Dtype, form: Form) -> Any:
    """As an Arrow array of text, with null for NaT."""
    import pyarrow as pa
    import pyarrow.compute as pc

    pattern, is_gap = form.pattern or _iso(times, dtype), np.isnat(times)
    times = np.where(is_gap, np.zeros_like(times), times)
    times = times + np.datetime64(0, "s") if times.dtype.kind == "m" else times
    ahead = offsets(times, dtype.zone if dtype.zone and "{Z:" not in pattern else "UTC")
    if "{z:" in pattern:  # which has no place for the seconds of a local mean time
        ahead = ahead.astype("m8[m]").astype("m8[s]")
    times = times + ahead
    if "{m:" in pattern and "{d:" not in pattern:  # the nearest month
        times = times + np.timedelta64(15, "D")
    days, months, minutes = times.astype("M8[D]"), times.astype("M8[M]"), ahead.view(np.int64) // 60
    seconds, rest = np.divmod((times - days).astype("m8[ns]").view(np.int64), 10**9)
    hour, year, day = seconds // 3600, months.view(np.int64) // 12 + 1970, (days - months).view(np.int64) + 1

    def padded(numbers: NDArray[Any], width: int) -> Any:
        return pc.utf8_lpad(pa.array(numbers).cast(pa.string()), width, "0")

    def words(choices: list[str], picks: NDArray[Any], example: str) -> Any:
        case = str.upper if example.isupper() else str.lower if example.islower() else str
        size = None if len(example) > 3 and example.lower() not in ("sept", "tues", "thur", "thurs") else 3
        return pa.array([case(choice[:size]) for choice in choices]).take(picks.astype(np.intp))

    def part(name: str, example: str) -> Any:
        if name == "m" and not example.isdecimal():
            return words(_MONTHS, months.view(np.int64) % 12, example)
        if name == "a":
            return words(_WEEKDAYS, (days.view(np.int64) + 3) % 7, example)
        if name == "o":
            return words(["th", "st", "nd", "rd"], np.where((day % 10 > 3) | (day // 10 == 1), 0, day % 10), example)
        if name == "p":
            return words([half + example[1:] for half in "ap"], hour >= 12, example)
        if name == "Z":
            return example
        if name == "z":
            size, colon = abs(minutes), ":" * (":" in example)
            sign = words(["+", "-"], minutes < 0, "")
            tail = [colon, padded(size % 60, 2)] if len(example) > 3 or (size % 60).any() else []
            return pc.binary_join_element_wise(sign, padded(size // 60, 1 if len(example) == 2 else 2), *tail, "")
        is_short = (len(example) == 2) & (form.last_year - 100 < year) & (year <= form.last_year)
        numbers = {
            "Y": lambda: np.where(is_short, year % 100, year),
            "m": lambda: months.view(np.int64) % 12 + 1,
            "d": lambda: day,
            "H": lambda: (hour + 11) % 12 + 1 if "{p:" in pattern else hour,
            "M": lambda: seconds // 60 % 60,
            "S": lambda: seconds % 60,
            "f": lambda: rest // 10 ** max(9 - len(example), 0),
        }
        return padded(numbers[name](), len(example))

    pieces = _PART.split(pattern)
    texts = [pa.array(np.full(len(times), pieces[0]), pa.string(), mask=is_gap)]
    for name, example, after in zip(pieces[1::3], pieces[2::3], pieces[3::3], strict=True):
        texts += [part(name, example), after]
    return pc.binary_join_element_wise(*texts, "")


def iso_text(array: Any) -> Any:
    """An Arrow array of times as text."""
    if not getattr(array.type, "tz", None):
        return array.cast("string")
    cells = from_arrow(array, "")
    return write_times(cells.values, cells.dtype, Form())
