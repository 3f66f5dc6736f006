"""One column of a user's table, and its numbers in the model's matrix. Each kind is a subclass."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fastbode_kernels.layout import Doubles

from ..._core import checks
from ..io import writing
from ..io.cells import Cells, Dtype, from_arrow, read
from ..text.form import Form
from .clock import Clock

# Patterns for Arrow's names.
NUMBER_TYPES = r"u?int(8|16|32|64)|halffloat|float|double|bool|decimal"
TIME_TYPES = r"(timestamp|duration)\[(s|ms|us|ns)\]|date32\[day\]|date64\[ms\]|time32\[m?s\]|time64\[[un]s\]"
TEXT_TYPES = r"(large_)?string|string_view"
PLAIN_CELLS = {float, int, bool, str, type(None), np.float64, np.int64}

Beside: TypeAlias = Callable[[], Iterable[Cells]]


@dataclasses.dataclass(frozen=True, eq=False)
class Field(ABC):
    KINDS: ClassVar[tuple[str, ...]] = ()  # the names that users give it
    TYPES: ClassVar[str]  # of its values

    kind: str
    dtype: Dtype
    levels: NDArray[Any]
    clock: Clock = Clock()  # noqa: RUF009  # immutable
    text: Dtype | None = None  # the user's dtype, where the values were parsed from text, or times from digits
    form: Form = Form()  # noqa: RUF009  # immutable

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.kind, self.dtype, self.levels, self.clock, self.text, self.form)

    def __post_init__(self) -> None:
        object.__setattr__(self, "levels", checks.frozen(self.levels, self.levels.dtype))

    @classmethod
    @abstractmethod
    def of(cls, cells: Cells, kind: str, is_given: bool, where: str, beside: Beside, known: Form) -> Self:
        """Text such as 1,234 or 01/02/2024 is settled by what is `known`, or by the columns `beside` it."""

    @abstractmethod
    def encode(self, cells: Cells, where: str) -> NDArray[Any]: ...

    @abstractmethod
    def decode(self, numbers: Doubles) -> Cells:
        """The nearest values that the dtype holds."""

    def plain_number(self, cell: Any) -> float | None:
        """What `encode` makes of an ordinary cell, in a hundredth of its time; or else None."""
        return None

    def like(self, column: Any, where: str) -> "Field":
        """The same field, writing its values as this column of a user's does."""
        return self

    def values(self, numbers: Doubles) -> NDArray[Any]:
        """Unrounded, in NumPy's types."""
        return numbers

    def answers(self, numbers: Doubles) -> NDArray[Any]:
        """As `values`, but a zone's times are Python's, since NumPy's would be taken for the wall clock's."""
        if not self.dtype.zone:
            return self.values(numbers)
        dtype = self.dtype._replace(type="timestamp[us]", indices="")
        return writing.to_objects(Cells(self.values(numbers).astype("M8[us]"), None, dtype))

    def meaning(self) -> Any:
        """What its numbers stand for, as `embed.codes` tells it, or None if they are themselves."""
        return None

    def has_true_zero(self) -> bool:
        """Whether the matrix's sign is the value's."""
        return True

    def limits(self) -> tuple[float, float]:
        """Those of its dtype, in the matrix."""
        return -np.inf, np.inf

    def axis(self) -> tuple[float, float]:
        """The matrix's unit and its zero, on a scale that the columns of its kind share."""
        return 1.0, 0.0

    def width(self, value: Any, name: str) -> float:
        """A resolution, in the matrix's unit."""
        if isinstance(value, np.timedelta64):  # which passes for an integer
            raise ValueError(f"{name} must be a number, not {value!r}")
        return checks.number(name, value, 0, ends="[)")


class Written(Field):
    """A kind whose values may come as text, and then go back in the same form."""

    @abstractmethod
    def _parsed(self, cells: Cells, where: str) -> tuple[Cells, Form]: ...

    def _is_spelt(self, cells: Cells) -> bool:
        return cells.dtype.is_text

    def like(self, column: Any, where: str) -> Field:
        if not ((cells := read(column, where).used()).values == cells.values).any():
            return self
        form, text = self._parsed(cells, where)[1], cells.dtype.plain if self._is_spelt(cells) else None
        return dataclasses.replace(self, text=text, form=form if form.pattern else self.form)

    def _spelt(self, cells: Cells, write: Callable[[], Any]) -> Cells:
        """`write` gives the cells' values as Arrow's text."""
        if self.text is None:
            return cells
        found = from_arrow(write() if self.text.is_text else write().cast(self.text.arrow()), "")
        codes = found.spread(np.arange(len(found.values)), -1)
        return Cells(found.values, cells.spread(codes, -1), self.text)
