"""Turn a data frame, a record array or a labelled row into plain arrays. No other module looks inside one."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._core import checks
from .alignment import aligned, index_of
from .cells import read
from .names import Names as Names
from .names import from_labels, label_of, matched, places_of

LIBRARIES = ("numpy", "pandas", "polars", "pyarrow")
_CODE = re.compile(r"\s*0\d{2,}\s*")  # a postcode or an account number, whose zeros a number would lose


class NamedRows:
    """The least that counts as a data frame."""

    def __init__(self, values: Any, columns: Sequence[str] | None) -> None:
        self.values, self.columns = values, columns

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.values, dtype=dtype, copy=copy)


def _labels(table: Any) -> list[Any] | None:
    if isinstance(table, np.ndarray):
        return table.dtype.names and list(table.dtype.names)  # type: ignore[return-value]
    if isinstance(table, Mapping):
        return list(table)
    # The type is asked, because pandas also gives a column or an entry of that name as an attribute.
    if hasattr(type(table), "column_names"):
        return list(table.column_names)
    if hasattr(type(table), "columns") or isinstance(table, NamedRows):
        return None if table.columns is None else list(table.columns)
    return None


def lone_row(table: Any) -> Mapping[Any, Any]:
    """The cells of a dict, or of a pandas or Polars table of one row, by their labels. Anything else has none."""
    if type(table) is dict:
        return table
    library, shape = type(table).__module__.partition(".")[0], list(getattr(table, "shape", ()))
    if library == "pandas" and len(shape) == 1 and shape[0] <= checks.MAX_COLUMNS:
        labels, cells = table.index.tolist(), table.tolist()
    elif library == "pandas" and len(shape) == 2 and shape[0] == 1:
        labels, cells = table.columns.tolist(), table.to_numpy(object)[0]
    elif library == "polars" and len(shape) == 2 and shape[0] == 1:
        labels, cells = table.columns, table.row(0)
    else:
        return {}
    return row if len(row := dict(zip(labels, cells, strict=True))) == len(labels) else {}


def names_of(table: Any) -> Names:
    """The column names of a table that a model is to be made of."""
    return from_labels(_labels(table) or [])


def names_for(table: Any, known: Names) -> Names:
    """Those of a table that is given to a model of the `known` ones, or None if it goes by position."""
    return matched(_labels(table) or [], known)


def check_eager(table: Any, name: str) -> None:
    if hasattr(type(table), "collect") and not hasattr(table, "__array__"):
        raise TypeError(f"{name} is a lazy frame, which holds no rows yet; pass {name}.collect()")


def as_frame(table: Any) -> Any:
    """A Narwhals frame, or None for anything that Narwhals does not read, such as columns that share a number."""
    if isinstance(table, np.ndarray | NamedRows) or (labels := _labels(table)) is None or len({*labels}) < len(labels):
        return None
    import narwhals

    frame = narwhals.from_native(table, eager_only=True, pass_through=True)
    return frame if isinstance(frame, narwhals.DataFrame) else None


def library_of(table: Any) -> str:
    """One of LIBRARIES."""
    library = "numpy" if (frame := as_frame(table)) is None else frame.implementation.value
    return library if library in LIBRARIES else "numpy"


def split_off(table: Any, label: Any) -> tuple[Any, NDArray[Any]]:
    """A frame without one of its columns, and that column's cells."""
    frame = as_frame(table)
    if frame is None:
        raise ValueError(f"the table must be a data frame with a column {label!r}, or groups a label for each row")
    if label not in frame.columns:
        raise ValueError(f"the table has no column {label!r}; its columns are {_labels(table)}")
    return frame.drop(label).to_native(), frame.get_column(label).to_numpy()


def _numbers(series: Any, label: str, name: str) -> NDArray[Any]:
    """One column of a Narwhals frame, with NaN for a gap."""
    if (values := series.to_numpy()).dtype.kind in "fiub":
        return values
    cells = read(series.to_native(), where := f"{name} holds {{}}, {label}").used()
    if cells.dtype.is_time:
        raise ValueError(f"{label} holds dates or times; convert it to numbers, or drop it")
    for index, value in enumerate(cells.values if cells.values.dtype == object else ()):
        if isinstance(value, str) and (cells.dtype.indices or _CODE.fullmatch(value)):
            raise cells.refuse(index, where, "which is a category or a code; convert the column to numbers, or drop it")
    return checks.real_array(cells.spread(cells.values)[:, None], name, lambda _: label)[:, 0]


def is_labelled_row(values: Any, known: Names, is_column: bool) -> bool:
    """A Series is a row if it is labelled with the names. With `is_column`, it may otherwise be the only column."""
    if not (known and hasattr(type(values), "iloc") and values.ndim == 1):
        return False
    if any(type(name) is str and name in values for name in known):
        return True
    if is_column:  # whose own index may hold the number that labels it
        return len(values) <= len(known) and label_of(known[0]) in values
    is_numbered = any(type(name) is not str or name.isdigit() for name in known)
    return any(isinstance(key, str) for key in values.index) or (is_numbered and bool(matched([*values.index], known)))


def real_values(values: Any, name: str = "X", wanted: Names = None) -> NDArray[Any]:
    """Real numbers, with the `wanted` columns picked by name. Anything without names is taken by position."""
    if type(values) is np.ndarray and values.dtype.kind in "fiub":
        return values
    check_eager(values, name)
    if wanted and (isinstance(values, Mapping) or is_labelled_row(values, wanted, len(wanted) == 1)):
        cells = {str(key): value for key, value in aligned(values, index_of(values), name).items()}
        places_of(wanted, [*cells])
        return np.stack([checks.real_array(cells[name], name) for name in wanted], axis=-1)
    given = names_for(values, wanted)
    places = places_of(wanted, given) if wanted and given and wanted != given else None
    names = wanted if places else given

    def label(column: int) -> str:
        return f"column {names[column]!r}" if names else f"column {column}"

    if (frame := as_frame(values)) is not None:
        frame = frame[:, places] if places else frame
        is_numeric = all(dtype.is_numeric() for dtype in frame.schema.dtypes())
        if is_numeric and (array := frame.to_numpy()).dtype != object:
            return checks.real_array(array, name)
        return np.column_stack([_numbers(series, label(i), name) for i, series in enumerate(frame.iter_columns())])
    if names and isinstance(values, np.ndarray):
        values = np.stack([values[field] for field in names], axis=-1)
    elif places:
        values = np.asarray(values)[:, places]
    return checks.real_array(values, name, label)
