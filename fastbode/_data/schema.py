"""What a model knows of its columns. Users' tables, points and column keys are all read through it."""

import dataclasses
import math
import numbers
from collections.abc import Hashable, Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fastbode_kernels.layout import Doubles

from .._core import checks
from .._core.lazy import lazy
from .io import frames
from .io.names import Names, distinct_names, label_of, labels_of

Key: TypeAlias = Any  # a column's label, the text of that, or its position
Bounds: TypeAlias = Mapping[Any, tuple[float | None, float | None]]

KINDS = ("real", "integer")


@dataclasses.dataclass(frozen=True)
class Column:
    name: str | None = None
    kind: str = "real"
    low: float = -math.inf
    high: float = math.inf
    step: float = 0.0  # 0 for a continuous column
    point_masses: tuple[float, ...] = ()
    mass_width: float = 0.0  # over which each point mass is spread
    is_circular: bool = False  # its two bounds are one point

    def but(self, **changes: Any) -> "Column":
        return dataclasses.replace(self, **changes)

    @property
    def is_free(self) -> bool:
        return self.bounds == (None, None)

    @property
    def bounds(self) -> tuple[float | None, float | None]:
        return self.low if self.low > -math.inf else None, self.high if self.high < math.inf else None


@dataclasses.dataclass(frozen=True)
class Schema:
    """Either every column has a name, or none has."""

    columns: tuple[Column, ...]

    @classmethod
    def plain(cls, dim: int, names: Any = None) -> "Schema":
        checks.n_columns(dim)
        if names is None:
            return cls((Column(),) * dim)
        listed = [] if isinstance(names, str) or not hasattr(names, "__iter__") else list(names)
        if len(listed) != dim or not all(isinstance(name, Hashable) for name in listed):
            raise ValueError(f"columns must be {dim} strings or other labels, not {names!r}")
        return cls(tuple(map(Column, distinct_names(listed))))

    def __reduce__(self) -> tuple[Any, ...]:
        return Schema, (self.columns,)

    @lazy
    def dim(self) -> int:
        return len(self.columns)

    @lazy
    def names(self) -> Names:
        return None if self.columns[0].name is None else tuple(column.name or "" for column in self.columns)

    @lazy
    def _places(self) -> dict[Any, int]:
        return {key: place for place, name in enumerate(self.names or ()) for key in (name, label_of(name))}

    @lazy
    def limits(self) -> Doubles:
        """The bounds as kernels read them: [2, d], infinite on an open side."""
        return checks.frozen([[column.low for column in self.columns], [column.high for column in self.columns]])

    def keyed(self, values: Iterable[Any]) -> dict[Key, Any]:
        """A value for each column, by label if there are names. Zeros and Nones are left out."""
        keys = labels_of(self.names) or range(self.dim)
        return {keys[index]: value for index, value in enumerate(values) if value}

    @property
    def bounds(self) -> dict[Key, tuple[float | None, float | None]]:
        return self.keyed(None if column.bounds == (None, None) else column.bounds for column in self.columns)

    def by_column(self, given: Any, name: str, value: str) -> dict[int, Any]:
        """A user's setting, by each column's place. `value` describes what a column is given."""
        if not isinstance(given := {} if given is None else given, Mapping):
            raise ValueError(f"{name} must be a dict, {{column: {value}}}, not {given!r}")
        return dict(zip(self.indices(given), given.values(), strict=True))

    def with_bounds(self, bounds: Bounds | None, setting: str = "bounds") -> "Schema":
        columns = list(self.columns)
        for index, pair in self.by_column(bounds, setting, "(low, high)").items():
            name = f"the bounds of {self.label(index)}"
            if not isinstance(pair, tuple | list | np.ndarray) or len(pair) != 2:
                raise ValueError(f"{name} must be a pair, (low, high), with None for an open side, not {pair!r}")
            low, high = (
                end if value is None else checks.number(f"each of {name}", value, ends="[]")
                for value, end in zip(pair, (-math.inf, math.inf), strict=True)
            )
            if not low < high:
                raise ValueError(f"{name} must have low < high, not {pair!r}")
            columns[index] = columns[index].but(low=low, high=high)
        return Schema(tuple(columns))

    def with_periods(self, periods: Any) -> "Schema":
        columns = list(self.with_bounds(periods, "periods").columns)
        for index in self.indices(periods or ()):
            column, before = columns[index], self.columns[index]
            if not math.isfinite(column.high - column.low):
                raise ValueError(f"the period of {self.label(index)} needs two finite ends, not {column.bounds}")
            if not before.is_free and before.bounds != column.bounds:
                raise ValueError(f"{self.label(index)} has both a period and other bounds; give only one")
            columns[index] = column.but(is_circular=True)
        return Schema(tuple(columns))

    def wrapped(self, rows: Doubles) -> Doubles:
        """With each circular column brought into its period."""
        if not any(column.is_circular for column in self.columns):
            return rows
        rows = rows.copy()
        for column, values in zip(self.columns, rows.T, strict=True):
            if column.is_circular:
                values[:] = np.minimum(column.low + (values - column.low) % (column.high - column.low), column.high)
        return rows

    def select(self, indices: Iterable[int]) -> "Schema":
        return Schema(tuple(self.columns[index] for index in indices))

    def label(self, *indices: int) -> str:
        return ", ".join(f"column {label_of(self.names[index]) if self.names else int(index)!r}" for index in indices)

    def _is_position(self, key: Any) -> bool:
        return isinstance(key, numbers.Integral) and not isinstance(key, bool) and -self.dim <= int(key) < self.dim

    def index(self, key: Any) -> int:
        """A number is a label before it is a position, as in pandas."""
        if isinstance(key, Hashable) and key in self._places:
            return self._places[key]
        if self._is_position(key):
            return int(key) % self.dim
        if str(key) in self._places:
            return self._places[str(key)]
        labels, last = labels_of(self.names), self.dim - 1
        known = f"{', '.join(map(repr, labels))} (or 0 to {last})" if labels else f"0 to {last}, with no names"
        raise ValueError(f"there is no column {key!r}; the columns are {known}")

    def indices(self, keys: Any) -> list[int]:
        """If one of the numbers can only be a position, the others count from 0 too."""
        listed = list(keys) if isinstance(keys, Iterable) and not isinstance(keys, str) else [keys]
        are_positions = all(map(self._is_position, listed)) and any(key not in self._places for key in listed)
        indices = [int(key) % self.dim if are_positions else self.index(key) for key in listed]
        if len(set(indices)) < len(indices):
            raise ValueError(f"a column is named twice in {listed}")
        return indices

    def values(self, given: Any, name: str = "X") -> NDArray[Any]:
        """Real numbers of any shape, with a frame's columns in this schema's order."""
        return frames.real_values(given, name, self.names)

    def table(self, given: Any, name: str = "X") -> NDArray[Any]:
        """The same as a non-empty 2-D array. The caller checks its width."""
        return _as_table(self.values(given, name), name)

    def point_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """The shape of one result for each point, where the last axis is the variable."""
        if 0 in shape:
            raise ValueError(f"x is empty: it has shape {shape}")
        if self.dim == 1 and len(shape) < 2:
            return shape
        if not shape or shape[-1] != self.dim:
            hint = "; transpose it" if len(shape) == 2 and shape[0] == self.dim else ""
            raise ValueError(f"the last axis of x must hold the {self.dim} column(s), but x has shape {shape}{hint}")
        return shape[:-1]

    def points(self, given: Any, name: str) -> tuple[Doubles, tuple[int, ...]]:
        """Finite points as rows, and the shape of one result for each."""
        points = self.values(given, name)
        shape = self.point_shape(points.shape)
        rows = np.ascontiguousarray(points.reshape(-1, self.dim), np.float64)
        self.check_finite(rows, name)
        return rows, shape

    def check_finite(self, rows: NDArray[Any], name: str = "X", first_row: int = 0) -> None:
        if not (is_finite := np.isfinite(rows)).all():
            row, column = np.argwhere(~is_finite)[0].tolist()
            found = "NaN" if np.isnan(rows[row, column]) else rows[row, column]
            raise ValueError(
                f"{name} holds {found} at row {first_row + row}, {self.label(column)}; drop or fill such rows"
            )


def _as_table(rows: NDArray[Any], name: str) -> NDArray[Any]:
    if rows.ndim != 2:
        raise ValueError(
            f"{name} must be 2-D, rows by columns, but has shape {rows.shape}. Reshape your data with "
            f"{name}.reshape(-1, 1) if it is one column, or {name}.reshape(1, -1) if it is one row"
        )
    for count, what in zip(rows.shape, ("sample", "feature"), strict=True):
        if count == 0:
            raise ValueError(f"{name} has 0 {what}(s) (shape={rows.shape}) while a minimum of 1 is required.")
    return rows


def read_table(given: Any, name: str = "X") -> tuple[NDArray[Any], Names]:
    """A table that a model is to be made of: a non-empty 2-D array, and its names. The values are not looked at."""
    frames.check_eager(given, name)
    if names := frames.names_of(given):  # before the cells are converted, which takes a while for each column
        checks.n_columns(len(names))
    return _as_table(frames.real_values(given, name, names), name), names
