"""Dates, times of day and durations, as numbers of one unit from an origin."""

import datetime
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fastbode_kernels.layout import Doubles

from ..io.cells import Cells, Dtype, as_array, read
from ..text.form import Form
from ..text.times import write_times
from . import parsing
from .clock import NANOSECONDS, SECOND, Clock
from .field import TIME_TYPES, Beside, Field, Written


def on_clock(field: Field, cells: Cells, where: str) -> Cells:
    cells = parsing.as_times(cells, field.form, where, field.dtype)[0]
    return Cells(field.clock.numbers(cells, field.dtype.zone), cells.codes, Dtype("double"))


class Time(Written):
    KINDS, TYPES = ("time",), TIME_TYPES

    @classmethod
    def of(cls, cells: Cells, kind: str, is_given: bool, where: str, beside: Beside, known: Form) -> Self:
        own = cells.dtype.plain
        text = own if own.is_text or (cells.values.dtype.kind in "fiu" and own.type != "decimal") else None
        cells, form = parsing.as_times(cells, known, where)
        dtype = cells.dtype.plain._replace(native="" if text else own.native)
        return cls(kind, dtype, np.empty(0), Clock.of(cells), text, form)

    def _parsed(self, cells: Cells, where: str) -> tuple[Cells, Form]:
        return parsing.as_times(cells, self.form, where, self.dtype)

    def _is_spelt(self, cells: Cells) -> bool:
        return cells.dtype.is_text or cells.values.dtype.kind in "fiu"

    def encode(self, cells: Cells, where: str) -> NDArray[Any]:
        return (cells := on_clock(self, cells, where)).spread(cells.values)

    def decode(self, numbers: Doubles) -> Cells:
        cells = Cells(self.clock.times(numbers, self.dtype, self.dtype.unit), None, self.dtype)
        return self._spelt(cells, lambda: write_times(cells.values, self.dtype, self.form))

    def values(self, numbers: Doubles) -> NDArray[Any]:
        return self.clock.times(numbers, self.dtype, self.dtype.unit.replace("D", "s"))

    def meaning(self) -> Any:
        """The origin is in the coarsest unit that holds it, since nanoseconds span only a few centuries."""
        kind: Any = np.datetime64 if self.dtype.type.startswith(("timestamp", "date")) else np.timedelta64
        step, seconds, nanoseconds, _ = self.clock
        unit, size = next(pair for pair in (("s", 10**9), ("us", 10**3), ("ns", 1)) if not nanoseconds % pair[1])
        return kind((seconds * 10**9 + nanoseconds) // size, unit), np.timedelta64(1, step)  # type: ignore[call-overload]

    def has_true_zero(self) -> bool:
        """A date's sign only tells its side of the clock's origin."""
        is_span = self.dtype.type.startswith(("duration", "time32", "time64"))
        return is_span and not self.clock.seconds and not self.clock.nanoseconds

    def limits(self) -> tuple[float, float]:
        if not self.dtype.type.startswith(("time32", "time64")):
            return super().limits()
        return 0.0, 86_400 / self.axis()[0] - 1

    def axis(self) -> tuple[float, float]:
        """In seconds."""
        return NANOSECONDS[self.clock.unit] / SECOND, self.clock.seconds + self.clock.nanoseconds / SECOND

    def width(self, value: Any, name: str) -> float:
        if not (type(value) in (int, float) and value == 0):
            if not isinstance(value, datetime.timedelta | np.timedelta64):
                raise ValueError(f"{name} must be a timedelta, since the column holds times, not {value!r}")
            cells = read(as_array([value]), name)
            value = cells.spread(Clock(self.clock.unit).measure(cells.values))[0] if cells.dtype.is_time else np.nan
        return super().width(value, name)
