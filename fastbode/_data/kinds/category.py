"""Levels of any type, as their codes from 0."""

import numbers
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fastbode_kernels.layout import Doubles

from ..._core.lazy import lazy
from ..io import writing
from ..io.cells import Cells
from ..text.form import Form
from ..text.numbers import is_missing
from . import parsing
from .clock import Clock
from .field import NUMBER_TYPES, PLAIN_CELLS, TEXT_TYPES, TIME_TYPES, Beside, Field
from .time import on_clock

UNSEEN, MAX_LEVELS = -1, 100_000


class Category(Field):
    KINDS, TYPES = ("category",), f"{NUMBER_TYPES}|{TIME_TYPES}|{TEXT_TYPES}|mixed|null"

    @classmethod
    def of(cls, cells: Cells, kind: str, is_given: bool, where: str, beside: Beside, known: Form) -> Self:
        levels = cells.values[cells.values == cells.values] if cells.has_levels else cells.distinct().values
        if cells.dtype.is_text and not (is_given or cells.dtype.indices) and parsing.are_coded(levels):
            levels = levels[[not is_missing(level) for level in levels]]
        if len(levels) > MAX_LEVELS:
            found = where.replace("{}", f"{len(levels):,} levels", 1)
            raise ValueError(f'{found}, and the limit is {MAX_LEVELS:,}; group them, or give the kind "ignore"')
        if levels.dtype == object and not cells.has_levels:
            levels = np.fromiter(sorted(levels, key=None if cells.dtype.is_text else _rank), object, len(levels))
        return cls(kind, cells.dtype, levels, Clock.of(cells) if cells.dtype.is_time else Clock())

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
        if self.dtype.is_time or type(cell) not in PLAIN_CELLS:
            return None
        return np.nan if cell is None or cell != cell else self._codes.get(cell)

    def encode(self, cells: Cells, where: str) -> NDArray[Any]:
        if self.dtype.is_time:
            cells = on_clock(self, cells, where)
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

    def decode(self, numbers: Doubles) -> Cells:
        """An unseen level has no value, and becomes a gap."""
        is_level = (numbers >= 0) & (numbers < len(self.levels))
        return Cells(self.levels, np.where(is_level, numbers, -1).astype(np.intp), self.dtype)

    def values(self, numbers: Doubles) -> NDArray[Any]:
        cells = self.decode(numbers)
        return writing.to_numpy(cells._replace(dtype=cells.dtype._replace(native="")))

    def meaning(self) -> Any:
        levels = self.values(np.arange(len(self.levels), dtype=np.float64))
        return list(levels) if levels.dtype.kind in "Mm" else levels.tolist()

    def width(self, value: Any, name: str) -> float:
        raise ValueError(f"{name} has no meaning, since the column is a category")


def _whole_text(key: Any) -> str:
    """pandas makes floats of a column of codes that has a gap."""
    return str(int(key) if isinstance(key, float) and key.is_integer() else key)


def _rank(level: Any) -> tuple[Any, ...]:
    return (0, level) if isinstance(level, numbers.Real) else (1, type(level).__name__, str(level))
