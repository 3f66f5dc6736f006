"""Any table that a user may pass, taken apart into columns and put together again."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..._core import checks
from . import frames, writing
from .alignment import aligned, index_of
from .cells import Cells, as_array, is_series
from .names import label_of


class Sheet(NamedTuple):
    keys: Sequence[Any] | None  # names, or a dict's keys; None where columns go by position
    shape: tuple[int, int]
    column: Callable[[int], Any]  # by position, as a 1-D array or a series
    array: NDArray[Any] | None = None  # the whole table, if it is a 2-D array


def open_sheet(table: Any, name: str, is_column: bool, names: frames.Names = None) -> Sheet:
    """`is_column` says how to take a 1-D array. A series that is labelled with any of `names` is a row."""
    if hasattr(table, "toarray") and hasattr(table, "nnz"):
        checks.real_array(table, name)
    frames.check_eager(table, name)
    keys = frames.names_of(table)
    if (frame := frames.as_frame(table)) is not None:
        labels = frame.columns
        return Sheet(keys, frame.shape, lambda place: frame.get_column(labels[place]).to_native())
    if isinstance(table, Mapping) or frames.is_labelled_row(table, names, is_column):
        return _of_mapping(dict(table.items()), name)
    if is_column and is_series(table):
        return Sheet(None, (len(table), 1), lambda _: table)
    array = as_array(table)
    if array.dtype.names:
        records, fields = array.reshape(-1), array.dtype.names
        if nested := [field for field in fields if array.dtype[field].shape]:
            raise ValueError(f"{name} holds an array in each cell of column {nested[0]!r}; make columns of it")
        return Sheet(keys, (len(records), len(fields)), lambda place: records[fields[place]])
    array = array if isinstance(array, np.ma.MaskedArray | np.memmap) else np.asarray(array)
    if array.ndim == 1:
        array = array[:, None] if is_column else array[None]
    if array.ndim != 2:
        raise ValueError(f"{name} must be 2-D, rows by columns, but has shape {array.shape}. Reshape your data")
    return Sheet(keys, array.shape, lambda place: array[:, place], array)


def _of_mapping(table: dict[Any, Any], name: str) -> Sheet:
    table = aligned(table, index_of(table), name)
    columns = [value if is_series(value) else as_array(value) for value in table.values()]
    shapes = [shape_of(column) for column in columns]
    if len(lengths := {*shapes} - {()}) > 1 or any(len(shape) > 1 for shape in lengths):
        raise ValueError(f"{name} must hold scalars, or sequences of one length, but has the shapes {sorted(lengths)}")
    n_rows = lengths.pop()[0] if lengths else 1
    columns = [column if shape else column.repeat(n_rows) for column, shape in zip(columns, shapes, strict=True)]
    return Sheet(list(table), (n_rows, len(columns)), columns.__getitem__)


def shape_of(column: Any) -> tuple[int, ...]:
    return column.shape if isinstance(column, np.ndarray) else (len(column),)


def assemble(columns: Sequence[Cells], keys: Sequence[str | int], library: str) -> Any:
    """`keys` are the columns' names, or else their places in the training table."""
    written = [writing.write(cells, library) for cells in columns]
    if library != "numpy":
        return new_frame(written, keys, library)
    if isinstance(keys[0], str):
        return _records(written, [*map(str, keys)])
    kinds = {column.dtype.kind for column in written}
    if len(kinds) > 1 and not kinds <= {*"fiub"}:
        written = [writing.to_objects(cells) for cells in columns]
    return np.stack(written, axis=1)


def new_frame(columns: Sequence[Any], keys: Sequence[str | int], library: str) -> Any:
    import narwhals

    backend = narwhals.Implementation.from_string(library).to_native_namespace()
    if library == "pandas":
        labels = [label_of(key) if isinstance(key, str) else key for key in keys]
        return backend.DataFrame(dict(zip(labels, columns, strict=True)))
    names = [str(key) if isinstance(key, str) else f"column_{place}" for place, key in enumerate(keys)]
    return (backend.table if library == "pyarrow" else backend.DataFrame)(dict(zip(names, columns, strict=True)))


def _records(columns: Sequence[NDArray[Any]], names: Any) -> NDArray[Any]:
    records = np.empty(len(columns[0]), [(name, column.dtype) for name, column in zip(names, columns, strict=True)])
    for name, column in zip(names, columns, strict=True):
        records[name] = column
    return records


def replaced(table: Any, sheet: Sheet, columns: dict[int, Any]) -> Any:
    """A copy of the table that `sheet` was opened from, with these columns in place of its own."""
    if (frame := frames.as_frame(table)) is not None:
        if frame.implementation.is_pandas():
            table = table.copy()
            for place, column in columns.items():
                table.isetitem(place, column.set_axis(table.index) if hasattr(column, "set_axis") else column)
            return table
        import narwhals

        series = (narwhals.new_series(frame.columns[p], c, backend=frame.implementation) for p, c in columns.items())
        return frame.with_columns(*series).to_native() if columns else frame.clone().to_native()
    if sheet.array is not None:
        dtypes = [sheet.array.dtype, *(column.dtype for column in columns.values())]
        array = sheet.array.astype(np.result_type(*dtypes), subok=np.ma.isMaskedArray(sheet.array))
        for place, column in columns.items():
            array[:, place] = column
        return array.reshape(np.shape(table))
    if isinstance(table, np.ndarray):
        whole = [columns.get(place, sheet.column(place)) for place in range(sheet.shape[1])]
        return _records(whole, sheet.keys).reshape(table.shape).view(type(table))
    if sheet.keys is None:
        column = columns.get(0, table)
        if not hasattr(table, "index"):
            return column.alias(table.name) if hasattr(column, "alias") else column
        return type(table)(column, name=table.name, copy=True).set_axis(table.index)
    cells = dict(table.items())
    cells = aligned(cells, index_of(cells), "table")
    for place, column in columns.items():
        key = sheet.keys[place]
        is_scalar = not is_series(cells[key]) and np.ndim(cells[key]) == 0 and sheet.shape[0] == 1
        if (index := index_of(cells[key])) is not None:
            column = type(cells[key])(column, name=cells[key].name).set_axis(index)
        cells[key] = column[0] if is_scalar else column
    if isinstance(table, Mapping):
        return cells
    row = type(table)(cells, name=table.name, dtype=object)
    return row if table.dtype == object else row.infer_objects()
