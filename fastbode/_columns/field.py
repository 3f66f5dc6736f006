"""One column of a user's table, and its numbers in the model's matrix."""

import dataclasses
import datetime
import numbers
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastbode_kernels.layout import Doubles

from .._core import checks
from .._core.lazy import lazy
from . import kinds, writing
from .cells import Cells, Dtype, from_arrow, from_objects
from .clock import Clock

UNSEEN = -1


@dataclasses.dataclass(frozen=True, eq=False)
class Field:
    kind: str
    dtype: Dtype
    levels: NDArray[Any]
    clock: Clock = Clock()  # noqa: RUF009  # immutable
    text: Dtype | None = None  # the user's dtype, where the values were parsed from text

    def __reduce__(self) -> tuple[Any, ...]:
        return Field, (self.kind, self.dtype, self.levels, self.clock, self.text)

    def __post_init__(self) -> None:
        object.__setattr__(self, "levels", checks.frozen(self.levels, self.levels.dtype))

    @classmethod
    def of(cls, cells: Cells, kind: str, is_given: bool, where: str) -> "Field":
        if kind == "category":
            levels = cells.values[cells.values == cells.values] if cells.has_levels else cells.distinct().values
            if len(levels) > kinds.MAX_LEVELS:
                found = where.replace("{}", f"{len(levels):,} levels", 1)
                raise ValueError(
                    f'{found}, and the limit is {kinds.MAX_LEVELS:,}; group them, or give the kind "ignore"'
                )
            if levels.dtype == object and not cells.has_levels:
                levels = np.fromiter(sorted(levels, key=None if cells.dtype.is_text else _rank), object, len(levels))
            return cls(kind, cells.dtype, levels, Clock.of(cells) if cells.dtype.is_time else Clock())
        text, native = cells.dtype.plain if cells.dtype.is_text else None, cells.dtype.native
        cells = _as_times(cells, where) if kind == "time" else _as_numbers(cells, True, where)
        dtype = cells.dtype.plain._replace(native="" if text else native)
        if kind == "time":
            clock = Clock.of(cells)
            if text and dtype.type == "timestamp[us]" and clock.unit in ("D", "s") and not clock.nanoseconds:
                dtype = dtype._replace(type="timestamp[s]")
            return cls(kind, dtype, np.empty(0), clock, text)
        kinds.check_numbers(cells, is_given and kind == "integer", where)
        dtype = dtype._replace(type="double") if dtype.type == "mixed" else dtype
        return cls(kind, dtype, np.empty(0), text=text)

    @lazy
    def _codes(self) -> dict[Any, int]:
        """A level also answers to its text, which is all that a CSV file or a saved interval has."""
        if self.dtype.is_time:
            keys = self.clock.numbers(Cells(self.levels, None, self.dtype), self.dtype.zone).tolist()
        else:
            keys = self.levels.tolist()
        return {str(key): code for code, key in enumerate(keys)} | {key: code for code, key in enumerate(keys)}

    def encode(self, cells: Cells, where: str) -> NDArray[Any]:
        if self.kind != "category" and not self.dtype.is_time:
            cells = _as_numbers(cells, self.text is not None, where)
            return cells.spread(cells.values.astype(np.float64, copy=False))
        if self.dtype.is_time:
            cells = _as_times(cells, where, self.dtype)
            cells = Cells(self.clock.numbers(cells, self.dtype.zone), cells.codes, Dtype("double"))
            if self.kind == "time":
                return cells.spread(cells.values)
        if cells.values.dtype != object or cells.codes is None or len(cells.values) > len(cells.codes):
            cells = cells.distinct()
        values, codes = cells.values, self._codes
        if values.dtype.kind == "f" and self.levels.dtype.kind == "f":
            values = values.astype(self.levels.dtype)
        keys = writing.to_objects(cells._replace(codes=None)) if cells.dtype.is_time else values.tolist()
        found = [
            codes[key] if key in codes else codes.get(str(key), codes.get(_whole_text(key), UNSEEN)) for key in keys
        ]
        return cells.spread(np.array(found, np.float64))

    def values(self, numbers: Doubles) -> NDArray[Any]:
        """Unrounded, in NumPy's types."""
        if self.kind == "category":
            cells = self.decode(numbers)
            return writing.to_numpy(cells._replace(dtype=cells.dtype._replace(native="")))
        if self.kind == "time":
            return self.clock.times(numbers, self.dtype, self.dtype.unit.replace("D", "s"))
        return numbers

    def answers(self, numbers: Doubles) -> NDArray[Any]:
        """As `values`, but a zone's times are Python's, since NumPy's would be taken for the wall clock's."""
        if not self.dtype.zone:
            return self.values(numbers)
        dtype = self.dtype._replace(type="timestamp[us]", indices="")
        return writing.to_objects(Cells(self.values(numbers).astype("M8[us]"), None, dtype))

    def decode(self, numbers: Doubles) -> Cells:
        """The nearest values that the dtype holds. An unseen level has no value, and becomes a gap."""
        dtype = self.dtype
        if self.kind == "category":
            is_level = (numbers >= 0) & (numbers < len(self.levels))
            return Cells(self.levels, np.where(is_level, numbers, -1).astype(np.intp), dtype)
        if self.kind == "time":
            cells = Cells(self.clock.times(numbers, dtype, dtype.unit), None, dtype)
        else:
            cells = _rounded(np.rint(numbers) + 0.0 if self.kind == "integer" else numbers, dtype)
        if self.text is None:
            return cells
        return from_arrow(writing.to_arrow(cells).cast("large_string"), "")._replace(dtype=self.text)


def _rounded(numbers: Doubles, dtype: Dtype) -> Cells:
    if dtype.type == "decimal":
        most = 10.0 ** (dtype.precision - dtype.scale)
        most = min(most - 10.0**-dtype.scale, most * (1 - 1e-15))
        return Cells(np.clip(np.round(np.clip(numbers, -most, most), dtype.scale), -most, most), None, dtype)
    held = np.dtype({"halffloat": "f2", "float": "f4"}.get(dtype.type, dtype.type))
    if held.kind == "f":
        most = float(np.finfo(held).max)
        return Cells(np.clip(numbers, -most, most).astype(held, copy=False), None, dtype)
    low, high = (0, 1) if held.kind == "b" else (np.iinfo(held).min, np.iinfo(held).max)
    cells = Cells(numbers, None, dtype).only(numbers == numbers)
    whole = np.clip(np.rint(cells.values), low, high if high < 2**53 else np.nextafter(float(high), 0))
    return cells._replace(values=whole.astype(held))


def _whole_text(key: Any) -> str:
    """pandas makes floats of a column of codes that has a gap."""
    return str(int(key) if isinstance(key, float) and key.is_integer() else key)


def _rank(level: Any) -> tuple[Any, ...]:
    return (0, level) if isinstance(level, numbers.Real) else (1, type(level).__name__, str(level))


def _parsed(cells: Cells, parse: Callable[[Any], Any], where: str, problem: str) -> Cells:
    cells, values = cells.used(), []
    for index, value in enumerate(cells.values.tolist()):
        try:
            values.append(parse(value))
        except (TypeError, ValueError):
            raise cells.refuse(index, where, problem) from None
    found = from_objects(values, where)
    return found._replace(codes=cells.spread(np.arange(len(values)) if found.codes is None else found.codes, -1))


def _as_numbers(cells: Cells, may_parse: bool, where: str) -> Cells:
    def number(value: Any) -> Any:
        if not isinstance(value, str):
            return value if isinstance(value, int) else float(value)
        if not may_parse:
            raise ValueError
        return int(value) if value.strip().lstrip("+-").isdecimal() else float(value)

    if cells.values.dtype.kind in "Mm" and len(present := np.flatnonzero(~np.isnat(cells.values))):
        raise cells.refuse(int(present[0]), where, "which is a time, not a number")
    if cells.values.dtype.kind in "Mm":
        return Cells(np.full(len(cells.values), np.nan), cells.codes, Dtype("double"))
    if cells.values.dtype == object:
        cells = _parsed(cells, number, where, "which is not a number" if may_parse else "where the model has numbers")
    return cells if cells.dtype.type != "null" else Cells(np.empty(0), cells.codes, Dtype("double"))


def _time(value: Any) -> Any:
    if isinstance(value, datetime.date | datetime.time | datetime.timedelta):
        return value
    if isinstance(value, np.datetime64):
        return value.astype("M8[us]").item()
    text = str.strip(value)
    if text[2:3] == ":":
        return datetime.time.fromisoformat(text)
    return (datetime.date if len(text) <= 10 else datetime.datetime).fromisoformat(text)


def _family(dtype: Dtype) -> str:
    if dtype.type.startswith(("timestamp", "date")):
        return "dates"
    return "durations" if dtype.type.startswith("duration") else "times of day"


def _as_times(cells: Cells, where: str, wanted: Dtype | None = None) -> Cells:
    if not cells.dtype.is_time:
        cells = _parsed(cells.distinct(), _time, where, "which is not a time, or ISO 8601 text such as 2024-01-31")
    if not (cells.values == cells.values).any():
        dtype = wanted or (cells.dtype if cells.dtype.is_time else Dtype("timestamp[s]"))
        blank = np.full(len(cells.values), "NaT", "M8[s]" if _family(dtype) == "dates" else "m8[s]")
        return Cells(blank, cells.codes, dtype)
    if not cells.dtype.is_time:
        raise ValueError(f"{where.replace('{}', 'a mixture of dates, durations or times of day', 1)}; keep to one")
    if wanted is None:
        return cells
    found, held = _family(cells.dtype), _family(wanted)
    if found != held and (found, held) != ("durations", "times of day"):  # NumPy has no time of day
        raise ValueError(f"{where.replace('{}', found, 1)}, where the model has {held}")
    if cells.dtype.zone and not wanted.zone:
        raise ValueError(f"{where.replace('{}', 'times with a zone', 1)}, where the model's have none; drop the zone")
    return cells
