"""Turn what users pass into what kernels can trust, or say what is wrong with it."""

import math
import numbers
import os
import sys
import warnings
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fastbode_kernels.layout import Doubles

MAX_COLUMNS = 256
MAX_WIDTH = 4096
MAX_LAYERS = 32
MAX_COMPONENTS = 4096
MAX_RESULT_BYTES = 1 << 40

Names: TypeAlias = tuple[str, ...] | None
Column: TypeAlias = str | int
RandomState: TypeAlias = "int | np.random.Generator | np.random.RandomState | None"


class NamedRows:
    """The least that counts as a data frame."""

    def __init__(self, values: Any, columns: Sequence[str] | None) -> None:
        self.values, self.columns = values, columns

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.values, dtype=dtype, copy=copy)


def warn(message: str) -> None:
    """Warn at the line of the caller's own code."""
    level, frame, package = 1, sys._getframe(), os.path.dirname(os.path.dirname(__file__)) + os.sep
    while frame.f_back is not None and frame.f_code.co_filename.startswith(package):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, UserWarning, stacklevel=level)


def generator(random_state: RandomState) -> "np.random.Generator":
    if isinstance(random_state, np.random.RandomState):
        return np.random.default_rng(random_state.randint(2**31, size=4))
    if random_state is None or isinstance(random_state, np.random.Generator):
        return np.random.default_rng(random_state)
    if isinstance(random_state, numbers.Integral) and random_state >= 0:
        return np.random.default_rng(int(random_state))
    raise ValueError(f"random_state must be an integer from 0, a Generator or a RandomState, not {random_state!r}")


def new_seed(rng: "np.random.Generator") -> int:
    return int(rng.integers(2**63))


def integer(name: str, value: Any, low: int, high: float = math.inf) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or not low <= int(value) <= high:
        allowed = f"from {low} to {high:,}" if high < math.inf else f"of at least {low}"
        raise ValueError(f"{name} must be an integer {allowed}, not {value!r}")
    return int(value)


def number(name: str, value: Any, low: float = -math.inf, high: float = math.inf, *, ends: str = "()") -> float:
    """A real number in an interval. `ends` holds its brackets."""
    if not isinstance(value, bool) and isinstance(value, numbers.Real):
        x = float(value)
        if low < x < high or (x == low and ends[0] == "[") or (x == high and ends[1] == "]"):
            return x
    raise ValueError(f"{name} must be a number in {ends[0]}{low:g}, {high:g}{ends[1]}, not {value!r}")


def coordinate(name: str, value: Any, *, ends: str = "()") -> float:
    """A column's value, which may be a boolean as the column's own were."""
    return number(name, int(value) if isinstance(value, bool | np.bool_) else value, ends=ends)


def choice(name: str, value: Any, options: Sequence[str]) -> str:
    if not isinstance(value, str) or value not in options:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, options))}, not {value!r}")
    return value


def is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


def result_fits(*shape: int) -> None:
    if 8 * math.prod(shape) > MAX_RESULT_BYTES:
        raise ValueError(f"a result of shape {shape} would pass the limit of 1 TiB; ask for it in parts")


def frozen(array: Any, dtype: Any = np.float64) -> NDArray[Any]:
    """A private, read-only, C-ordered copy."""
    copy = np.array(array, dtype=dtype, order="C")
    copy.flags.writeable = False
    return copy


def finite_array(name: str, values: Any, ndim: int) -> Doubles:
    array = frozen(real_array(values, name))
    if array.ndim != ndim:
        raise ValueError(f"{name} must have {ndim} dimension(s), but has shape {array.shape}")
    if not np.isfinite(array).all():
        raise ValueError(f"{name} holds NaN or inf at index {np.argwhere(~np.isfinite(array))[0].tolist()}")
    return array


def label(column: int, names: Names) -> str:
    return f"column {names[column]!r}" if names else f"column {column}"


def column_index(column: Any, names: Names, dim: int) -> int:
    if isinstance(column, str) and names and column in names:
        return names.index(column)
    if isinstance(column, numbers.Integral) and not isinstance(column, bool) and -dim <= int(column) < dim:
        return int(column) % dim
    known = f"{', '.join(map(repr, names))} (or 0 to {dim - 1})" if names else f"0 to {dim - 1}, with no names"
    raise ValueError(f"there is no column {column!r}; the columns are {known}")


def column_indices(columns: Any, names: Names, dim: int) -> list[int]:
    listed = [columns] if isinstance(columns, str | numbers.Integral) else list(columns)
    indices = [column_index(column, names, dim) for column in listed]
    if len(set(indices)) < len(indices):
        raise ValueError(f"a column is named twice in {listed}")
    return indices


def distinct_names(names: Sequence[str]) -> tuple[str, ...]:
    repeated = sorted({name for name in names if names.count(name) > 1})
    if repeated:
        raise ValueError(f"column names must differ, but {repeated} appear more than once")
    return tuple(str(name) for name in names)


def names_of(table: Any) -> Names:
    """A frame's column names. Ascending numbers, as pandas makes up, are no names."""
    if isinstance(table, np.ndarray):
        return table.dtype.names
    # The type is asked, because pandas also gives a column or an entry of that name as an attribute.
    if hasattr(type(table), "column_names"):
        labels = list(table.column_names)
    elif hasattr(type(table), "columns") or isinstance(table, NamedRows):
        labels = [] if table.columns is None else list(table.columns)
    else:
        return None
    if not all(isinstance(name, numbers.Real) for name in labels):
        return distinct_names([str(name) for name in labels])
    if labels != sorted(labels):
        raise ValueError(
            f"the columns are numbered out of order, {labels}, and numbers are not matched as names are; "
            "sort the columns, name them with strings, or pass .to_numpy()"
        )
    return None


def warn_if_renumbered(table: Any) -> None:
    """In `bounds` and the like, a number is a position, which such a frame's user may take for a label."""
    if hasattr(table, "iloc") and names_of(table) is None and list(table.columns) != list(range(table.shape[1])):
        warn(
            "the frame's columns are labelled with numbers, which are not kept: from here on they count from 0. "
            "To keep them as names, pass X.rename(columns=str)"
        )


def real_array(values: Any, name: str = "X") -> NDArray[Any]:
    """An array of real numbers. Numeric arrays come back uncopied, in their own type."""
    if type(values) is np.ndarray and values.dtype.kind in "fiub":
        return values
    if hasattr(values, "toarray") and hasattr(values, "nnz"):
        raise TypeError(f"{name} is sparse, and a density needs dense rows: pass {name}.toarray()")
    names = names_of(values)
    if names and isinstance(values, np.ndarray):
        values = np.stack([values[field] for field in names], axis=-1)
    if isinstance(values, np.ma.MaskedArray):
        values = np.ma.filled(values.astype(np.float64), np.nan)
    for column, dtype in zip(names, getattr(values, "dtypes", ()), strict=False) if names else ():
        if any(word in str(dtype).lower() for word in ("date", "time", "duration")):
            raise ValueError(f"column {column!r} holds dates or times; convert it to numbers, or drop it")
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise ValueError(f"{name} must be rectangular, with the same number of values in each row") from error
    if array.dtype.kind in "fiub":
        return array
    if array.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {name} must hold real numbers")
    if array.dtype.kind not in "OUS":
        raise ValueError(f"{name} must hold real numbers, not {array.dtype}")
    try:
        return array.astype(np.float64)
    except (TypeError, ValueError, OverflowError):
        raise _not_a_number(array, name, names) from None


def _not_a_number(array: NDArray[Any], name: str, names: Names) -> Exception:
    for index, cell in np.ndenumerate(array):
        try:
            np.nan if cell is None else float(cell)
        except (TypeError, ValueError, OverflowError) as error:
            place = f"row {index[0]}, {label(index[1], names)}" if len(index) == 2 else f"index {list(index)}"
            is_missing = str(cell) in ("<NA>", "NaT")
            kind = TypeError if isinstance(error, TypeError) and not is_missing else ValueError
            return kind(f"{name} holds {str(cell)[:40]!r} at {place}, which is not a number ({error})")
    return ValueError(f"{name} must hold real numbers")


def non_finite(values: Any, row: int, names: Names, name: str = "X") -> ValueError:
    """The error for `values`, which are row number `row`."""
    values = np.asarray(values, dtype=np.float64)
    column = int(np.isfinite(values).argmin())
    found = "NaN" if np.isnan(values[column]) else values[column]
    return ValueError(f"{name} holds {found} at row {row}, {label(column, names)}; drop or fill such rows")


def table(values: Any, name: str = "X") -> tuple[NDArray[Any], Names]:
    """A non-empty 2-D array and its column names. The values are not looked at."""
    rows = real_array(values, name)
    if rows.ndim != 2:
        raise ValueError(
            f"{name} must be 2-D, rows by columns, but has shape {rows.shape}. Reshape your data with "
            f"{name}.reshape(-1, 1) if it is one column, or {name}.reshape(1, -1) if it is one row"
        )
    for count, what in zip(rows.shape, ("sample", "feature"), strict=True):
        if count == 0:
            raise ValueError(f"{name} has 0 {what}(s) (shape={rows.shape}) while a minimum of 1 is required.")
    return rows, names_of(values)


def in_model_order(values: Any, names: Names) -> Any:
    """Pick a frame's columns, or a labelled row's entries, by name. Anything else is taken by position."""
    if names is None or (type(values) is np.ndarray and values.dtype.names is None):
        return values
    given = names_of(values)
    # A Series is a row if it is labelled with the names, and may otherwise be the only column.
    if given is None and hasattr(values, "keys") and (len(names) > 1 or isinstance(values, dict) or names[0] in values):
        given = tuple(key for key in values.keys() if isinstance(key, str)) or None  # noqa: SIM118  # or a Series
        if given and set(names) <= set(given):
            return np.stack([real_array(values[name], name) for name in names], axis=-1)
    if given is None or given == names:
        return values
    missing = [name for name in names if name not in given]
    if missing:
        raise ValueError(f"the data lack the model's columns {missing}; they have {list(given)}")
    if isinstance(values, NamedRows):
        return np.asarray(values)[:, [given.index(name) for name in names]]
    if hasattr(values, "iloc"):
        return values.iloc[:, [given.index(name) for name in names]]
    return values.select(list(names)) if hasattr(values, "select") else values[list(names)]


def point_shape(shape: tuple[int, ...], dim: int) -> tuple[int, ...]:
    """The shape of one result for each point, where the last axis is the variable."""
    if 0 in shape:
        raise ValueError(f"x is empty: it has shape {shape}")
    if dim == 1 and len(shape) < 2:
        return shape
    if not shape or shape[-1] != dim:
        hint = "; transpose it" if len(shape) == 2 and shape[0] == dim else ""
        raise ValueError(f"the last axis of x must hold the {dim} column(s), but x has shape {shape}{hint}")
    return shape[:-1]


def column_names(columns: Any, dim: int) -> Names:
    if columns is None:
        return None
    names = [] if isinstance(columns, str) or not hasattr(columns, "__iter__") else list(columns)
    if len(names) != dim or not all(isinstance(name, str) for name in names):
        raise ValueError(f"columns must be {dim} strings, not {columns!r}")
    return distinct_names(names)


def all_finite(rows: NDArray[Any], names: Names, name: str = "X", first_row: int = 0) -> None:
    if not np.isfinite(rows).all():
        row = int(np.isfinite(rows).all(axis=1).argmin())
        raise non_finite(rows[row], first_row + row, names, name)
