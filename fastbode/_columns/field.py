"""One column of a user's table, and its numbers in the model's matrix."""

import dataclasses
import numbers
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastbode_kernels.layout import Doubles

from .._core import checks
from .._core.lazy import lazy
from . import kinds, parsing, writing
from .cells import Cells, Dtype, from_arrow, read
from .clock import Clock
from .text.form import Form
from .text.numbers import is_missing, write_numbers
from .text.times import write_times

UNSEEN = -1
_PLAIN = {float, int, bool, str, type(None), np.float64, np.int64}


@dataclasses.dataclass(frozen=True, eq=False)
class Field:
    kind: str
    dtype: Dtype
    levels: NDArray[Any]
    clock: Clock = Clock()  # noqa: RUF009  # immutable
    text: Dtype | None = None  # the user's dtype, where the values were parsed from text, or times from digits
    form: Form = Form()  # noqa: RUF009  # immutable

    def __reduce__(self) -> tuple[Any, ...]:
        return Field, (self.kind, self.dtype, self.levels, self.clock, self.text, self.form)

    def __post_init__(self) -> None:
        object.__setattr__(self, "levels", checks.frozen(self.levels, self.levels.dtype))

    @classmethod
    def of(
        cls,
        cells: Cells,
        kind: str,
        is_given: bool,
        where: str,
        beside: Callable[[], Iterable[Cells]] = tuple,
        known: Form = Form(),  # noqa: B008  # immutable
    ) -> "Field":
        """Text such as 1,234 or 01/02/2024 is settled by what is `known`, or by the columns `beside` it."""
        if kind == "category":
            levels = cells.values[cells.values == cells.values] if cells.has_levels else cells.distinct().values
            if cells.dtype.is_text and not (is_given or cells.dtype.indices) and parsing.are_coded(levels):
                levels = levels[[not is_missing(level) for level in levels]]
            if len(levels) > kinds.MAX_LEVELS:
                found = where.replace("{}", f"{len(levels):,} levels", 1)
                raise ValueError(
                    f'{found}, and the limit is {kinds.MAX_LEVELS:,}; group them, or give the kind "ignore"'
                )
            if levels.dtype == object and not cells.has_levels:
                levels = np.fromiter(sorted(levels, key=None if cells.dtype.is_text else _rank), object, len(levels))
            return cls(kind, cells.dtype, levels, Clock.of(cells) if cells.dtype.is_time else Clock())
        own = cells.dtype.plain
        if kind == "time":
            text = own if own.is_text or (cells.values.dtype.kind in "fiu" and own.type != "decimal") else None
            cells, form = parsing.as_times(cells, known, where)
            dtype = cells.dtype.plain._replace(native="" if text else own.native)
            return cls(kind, dtype, np.empty(0), Clock.of(cells), text, form)
        text, is_whole = own if own.is_text else None, is_given and kind == "integer"
        cells, form = parsing.as_numbers(cells, known, where, beside, kind if is_given else "")
        kinds.check_numbers(cells, is_whole, where)
        if (text or own.type == "mixed") and not is_given:  # The decimal mark is sure only now.
            kind = "real" if cells.values.dtype.kind == "f" and not kinds.are_whole(cells.values) else "integer"
        dtype = cells.dtype.plain._replace(native="" if text else own.native)
        dtype = dtype._replace(type="double") if dtype.type == "mixed" or (text and kind == "real") else dtype
        return cls(kind, dtype, np.empty(0), text=text, form=form)

    def like(self, column: Any, where: str) -> "Field":
        """The same field, writing its numbers or times as this column of a user's does."""
        if self.kind == "category":
            return self
        if not ((cells := read(column, where).used()).values == cells.values).any():
            return self
        form = self._parsed(cells, where)[1]
        is_written = cells.dtype.is_text or (self.kind == "time" and cells.values.dtype.kind in "fiu")
        text = cells.dtype.plain if is_written else None
        return dataclasses.replace(self, text=text, form=form if form.pattern else self.form)

    def _parsed(self, cells: Cells, where: str) -> tuple[Cells, Form]:
        if self.dtype.is_time:
            return parsing.as_times(cells, self.form, where, self.dtype)
        return parsing.as_numbers(cells, self.form, where, kind=self.kind, is_fitted=True)

    @lazy
    def _marks_gaps(self) -> bool:
        return self.dtype.is_text and parsing.are_coded(self.levels)

    @lazy
    def _codes(self) -> dict[Any, int]:
        """A level also answers to its text, which is all that a CSV file or a saved interval has."""
        if self.dtype.is_time:
            keys = self.clock.numbers(Cells(self.levels, None, self.dtype), self.dtype.zone).tolist()
        else:
            keys = self.levels.tolist()
        return {str(key): code for code, key in enumerate(keys)} | {key: code for code, key in enumerate(keys)}

    def plain_number(self, cell: Any) -> float | None:
        """What `encode` makes of a known level or an ordinary number, in a hundredth of its time; or else None."""
        if self.dtype.is_time or type(cell) not in _PLAIN:
            return None
        if self.kind == "category":
            return np.nan if cell is None or cell != cell else self._codes.get(cell)
        return None if isinstance(cell, str) else np.nan if cell is None else float(cell)

    def encode(self, cells: Cells, where: str) -> NDArray[Any]:
        if self.kind != "category" and not self.dtype.is_time:
            cells = self._parsed(cells, where)[0]
            return cells.spread(cells.values.astype(np.float64, copy=False))
        if self.dtype.is_time:
            cells = self._parsed(cells, where)[0]
            cells = Cells(self.clock.numbers(cells, self.dtype.zone), cells.codes, Dtype("double"))
            if self.kind == "time":
                return cells.spread(cells.values)
        if cells.values.dtype != object or cells.codes is None or len(cells.values) > len(cells.codes):
            cells = cells.distinct()
        values, codes = cells.values, self._codes
        if values.dtype.kind == "f" and self.levels.dtype.kind == "f":
            values = values.astype(self.levels.dtype)
        keys = writing.to_objects(cells._replace(codes=None)) if cells.dtype.is_time else values.tolist()
        found: list[float] = [
            codes[key] if key in codes else codes.get(str(key), codes.get(_whole_text(key), UNSEEN)) for key in keys
        ]
        if self._marks_gaps:
            found = [np.nan if k == UNSEEN and is_missing(str(key)) else k for k, key in zip(found, keys, strict=True)]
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
        import pyarrow as pa

        if self.kind == "time":
            written = write_times(cells.values, dtype, self.form)
        else:
            written = pa.array(write_numbers(cells.values, self.form), pa.string())
        found = from_arrow(written if self.text.is_text else written.cast(self.text.arrow()), "")
        codes = found.spread(np.arange(len(found.values)), -1)
        return Cells(found.values, cells.spread(codes, -1), self.text)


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
