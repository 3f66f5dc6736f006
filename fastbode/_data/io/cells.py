"""Read one column of any library into plain arrays, with a record of its dtype."""

import datetime
import decimal
import numbers
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

TIMES = ("timestamp", "date", "duration", "time")
_NOT_CELLS = (bytes, bytearray, complex, np.complexfloating, list, tuple, dict, set, np.ndarray)


class Dtype(NamedTuple):
    type: str  # Arrow's name for the values' type, or "decimal", or "mixed" for objects that Arrow cannot hold
    native: str = ""  # NumPy's or pandas' name, or "arrow" for pandas' ArrowDtype
    zone: str = ""
    precision: int = 0
    scale: int = 0
    indices: str = ""  # the type of a categorical's codes
    is_ordered: bool = False
    gap_is_nan: bool = False  # among objects, where it is otherwise None

    @property
    def is_time(self) -> bool:
        return self.type.startswith(TIMES)

    @property
    def is_text(self) -> bool:
        return "string" in self.type

    @property
    def unit(self) -> str:
        return "D" if self.type.startswith("date") else self.type.partition("[")[2][:-1]

    @property
    def plain(self) -> "Dtype":
        return self._replace(indices="", is_ordered=False)

    def arrow(self) -> Any:
        import pyarrow as pa

        if self.type == "decimal":
            return (pa.decimal128 if self.precision <= 38 else pa.decimal256)(self.precision, self.scale)
        if self.zone:
            return pa.timestamp(self.unit, self.zone)
        return pa.type_for_alias("string" if self.type == "mixed" else self.type)


class Cells(NamedTuple):
    """Cell i is values[codes[i]], or values[i] without codes. NaN, NaT and the code -1 are gaps."""

    values: NDArray[Any]  # a zone's times are in UTC, and a time of day is a timedelta64
    codes: NDArray[Any] | None
    dtype: Dtype
    has_levels: bool = False  # the dtype declares the values
    is_utc: bool = False  # NumPy's times have no zone, and every library hands it a zone's times in UTC

    def spread(self, values: NDArray[Any], gap: Any = np.nan) -> NDArray[Any]:
        """From a result for each value to one for each cell."""
        return values if self.codes is None else np.append(values, np.array([gap]))[self.codes]

    def used(self) -> "Cells":
        """Without the values that no cell holds."""
        if self.codes is None:
            return self
        is_used = np.zeros(len(self.values) + 1, bool)
        is_used[self.codes] = True
        return self.only(is_used[:-1])

    def only(self, keep: NDArray[np.bool_]) -> "Cells":
        """With the other values made gaps."""
        if keep.all():
            return self
        return self._replace(values=self.values[keep], codes=self.spread(np.where(keep, keep.cumsum() - 1, -1), -1))

    def distinct(self) -> "Cells":
        """With each value once, none of them a gap, and sorted unless they are objects."""
        cells = self.used()
        cells = cells.only(cells.values == cells.values)
        if cells.values.dtype == object:
            return cells._replace(codes=cells.spread(np.arange(len(cells.values)), -1))
        values, codes = np.unique(cells.values, return_inverse=True)
        return cells._replace(values=values, codes=cells.spread(codes, -1))

    def refuse(self, index: int, where: str, problem: str, kind: type[Exception] = ValueError) -> Exception:
        """An error about values[index]. `where` has {} for the cell and its row."""
        row = index if self.codes is None else int(np.argmax(self.codes == index))
        return kind(f"{where.replace('{}', f'{str(self.values[index])[:40]!r} at row {row}', 1)}, {problem}")


def library_of(column: Any) -> str:
    return type(column).__module__.partition(".")[0]


def is_series(column: Any) -> bool:
    is_foreign = library_of(column) in ("pandas", "polars", "pyarrow") and hasattr(column, "to_numpy")
    return is_foreign and hasattr(column, "__len__") and len(getattr(column, "shape", (0,))) == 1


def as_array(values: Any) -> NDArray[Any]:
    """NumPy would make text of every number in a list that also holds text."""
    if not isinstance(values, list | tuple):
        return np.asanyarray(values)
    array = np.array(values, object)
    types = set(map(type, array.flat))
    if any(issubclass(kind, list | tuple | np.ndarray) for kind in types):
        raise ValueError("the data must be rectangular, with the same number of values in each row")
    if all(issubclass(kind, numbers.Complex) and kind is not bool for kind in types) or types == {bool}:
        typed = np.array(values)
        may_round = typed.dtype.kind == "f" and int in types and (np.abs(typed) >= 2**53).any()
        return array if may_round else typed
    return np.array(values) if types in ({np.datetime64}, {np.timedelta64}) else array


def read(column: Any, where: str) -> Cells:
    """`column` is a 1-D array, or a series of any library."""
    library = "numpy" if isinstance(column, np.ndarray) else library_of(column)
    if library == "numpy":
        return _from_numpy(column, where)
    if library == "pandas":
        return _from_pandas(column, where)
    if library == "polars" and str(column.dtype) == "Object":
        return _from_numpy(column.to_numpy(), where)
    cells = from_arrow(arrow_of(column, where), where)
    if library == "polars" and cells.has_levels:  # an Enum declares its levels, and a Categorical does not
        is_enum = type(column.dtype).__name__ == "Enum"
        return cells._replace(has_levels=is_enum, dtype=cells.dtype._replace(indices="int32", is_ordered=is_enum))
    return cells


def arrow_of(series: Any, where: str) -> Any:
    import pyarrow as pa

    try:
        if library_of(series) != "pyarrow":
            series = series.to_arrow() if hasattr(type(series), "to_arrow") else pa.array(series)
    except pa.ArrowException:
        raise _unsupported(series.dtype, where) from None
    return series.combine_chunks() if isinstance(series, pa.ChunkedArray) else series


def _unsupported(dtype: Any, where: str) -> Exception:
    prefix = "Complex data not supported: " if "complex" in str(dtype) else ""
    return ValueError(
        f"{prefix}{where.replace('{}', f'the type {dtype}', 1)}, which the model does not read; "
        "convert the column to numbers, text or times, or drop it"
    )


def _from_pandas(series: Any, where: str) -> Cells:
    dtype, name = series.dtype, type(series.dtype).__name__
    if name == "CategoricalDtype":
        codes, levels = series.array.codes, _from_pandas(dtype.categories, where)
        native = "" if levels.dtype.native == "arrow" else levels.dtype.native
        kept = levels.dtype._replace(native=native, indices=codes.dtype.name, is_ordered=bool(dtype.ordered))
        return Cells(levels.values, codes if levels.codes is None else np.append(levels.codes, -1)[codes], kept, True)
    if isinstance(dtype, np.dtype) or name in ("SparseDtype", "IntervalDtype"):
        return _from_numpy(np.asarray(series), where)._replace(is_utc=False)
    cells = from_arrow(arrow_of(series.array, where), where)
    native = {"ArrowDtype": "arrow", "DatetimeTZDtype": ""}.get(name, dtype.name)
    native += f"[{dtype.storage}]" if native == "string" else ""
    return cells._replace(dtype=cells.dtype._replace(native=native))


def from_arrow(array: Any, where: str) -> Cells:
    import pyarrow as pa

    kind, types = array.type, pa.types
    if types.is_dictionary(kind):
        levels, codes = from_arrow(array.dictionary, where), _codes(array)
        dtype = levels.dtype._replace(indices=str(kind.index_type), is_ordered=bool(kind.ordered))
        return Cells(levels.values, codes if levels.codes is None else np.append(levels.codes, -1)[codes], dtype, True)
    dtype = Dtype(str(kind))
    if types.is_null(kind):
        return Cells(np.empty(0, object), np.full(len(array), -1), dtype)
    if types.is_string(kind) or types.is_large_string(kind) or types.is_string_view(kind):
        array = (array.cast(pa.large_string()) if types.is_string_view(kind) else array).dictionary_encode()
        return Cells(array.dictionary.to_numpy(zero_copy_only=False), _codes(array), dtype)
    if types.is_decimal(kind):  # through text, since Arrow's direct cast misses the nearest float
        dtype = Dtype("decimal", precision=kind.precision, scale=kind.scale)
        array = array.cast(pa.string()).cast(pa.float64())
    elif types.is_timestamp(kind):
        dtype = Dtype(f"timestamp[{kind.unit}]", zone=kind.tz or "")
    elif types.is_time(kind):
        array = array.view(f"int{kind.bit_width}").cast(pa.int64()).view(pa.duration(kind.unit))
    elif types.is_date(kind):
        array = array.cast(pa.date32())
    elif types.is_integer(kind) or types.is_boolean(kind):
        if array.null_count:
            is_valid = array.is_valid().to_numpy(zero_copy_only=False)
            codes = np.where(is_valid, is_valid.cumsum() - 1, -1)
            return Cells(array.drop_null().to_numpy(zero_copy_only=False), codes, dtype)
    elif not (types.is_floating(kind) or types.is_duration(kind)):
        raise _unsupported(kind, where)
    return Cells(array.to_numpy(zero_copy_only=False), None, dtype)


def _codes(array: Any) -> NDArray[Any]:
    indices = array.indices
    return indices.cast("int64").fill_null(-1).to_numpy() if indices.null_count else indices.to_numpy().astype(np.intp)


def _from_numpy(values: NDArray[Any], where: str) -> Cells:
    if isinstance(values, np.ma.MaskedArray):
        is_valid = ~np.ma.getmaskarray(values)
        cells = _from_numpy(values.data[is_valid], where)
        codes = np.full(len(values), -1)
        codes[is_valid] = np.arange(is_valid.sum()) if cells.codes is None else cells.codes
        return cells._replace(codes=codes)
    kind, size = values.dtype.kind, values.dtype.itemsize
    if kind in "fiub":
        name = {2: "halffloat", 4: "float"}.get(size, "double") if kind == "f" else values.dtype.name
        return Cells(values, None, Dtype(name, values.dtype.name))
    if kind in "Mm":
        unit = np.datetime_data(values.dtype)[0]
        held = unit if unit in ("ms", "us", "ns") else "D" if kind == "M" and unit in "YMWD" else "s"
        name = "date32[day]" if held == "D" else f"{'timestamp' if kind == 'M' else 'duration'}[{held}]"
        return Cells(values.astype(f"{kind}8[{held}]", copy=False), None, Dtype(name, values.dtype.name), is_utc=True)
    if kind not in "OUT":
        raise _unsupported(values.dtype, where)
    cells = from_objects(values.tolist(), where)
    return cells._replace(dtype=cells.dtype._replace(native=f"U{size // 4}" if kind == "U" else "object"))


def from_objects(objects: list[Any], where: str) -> Cells:
    """In the narrowest type that holds them all."""
    types = set(map(type, objects))
    if any(issubclass(kind, _NOT_CELLS) for kind in types):
        row, cell = next((row, cell) for row, cell in enumerate(objects) if isinstance(cell, _NOT_CELLS))
        if isinstance(cell, complex | np.complexfloating):
            raise _unsupported("complex", where)
        problem = f"but the argument must be a string, a number, a boolean or a time, not {type(cell).__name__}"
        raise Cells(np.fromiter(objects, object), None, Dtype("mixed")).refuse(row, where, problem, TypeError)
    if types == {float}:
        return Cells(np.array(objects), None, Dtype("double", gap_is_nan=True))
    index = {cell: code for code, cell in enumerate(dict.fromkeys(objects))}
    codes = np.fromiter(map(index.__getitem__, objects), np.intp, len(objects))
    cells = Cells(np.fromiter(index, object, len(index)), codes, Dtype("mixed"))
    if types != {str}:
        cells = cells.only(np.array([c is not None and type(c).__name__ != "NAType" and c == c for c in index], bool))
    values, dtype = _narrowed(cells.values, where)
    dtype = dtype._replace(gap_is_nan=float in types and type(None) not in types)
    return cells._replace(values=values, dtype=dtype, is_utc=np.datetime64 in types)


def _narrowed(values: NDArray[Any], where: str) -> tuple[NDArray[Any], Dtype]:
    types = set(map(type, values))
    are: Callable[[Any], bool] = lambda kinds: all(issubclass(kind, kinds) for kind in types)  # noqa: E731
    if are(str):
        return values, Dtype("string" if types else "null")
    if are(bool | np.bool_) or are(np.datetime64) or are(np.timedelta64):
        typed = _from_numpy(np.array(values.tolist()), where)
        return typed.values, typed.dtype
    if are(numbers.Integral):
        fits = values.min() >= -(2**63) and values.max() < 2**63
        return (values.astype(np.int64), Dtype("int64")) if fits else (values, Dtype("mixed"))
    if are(decimal.Decimal) and all(value.is_finite() for value in values):
        scale = min(max(0, *(-value.as_tuple().exponent for value in values)), 38)
        return values.astype(np.float64), Dtype("decimal", precision=38 if scale <= 18 else 76, scale=scale)
    if are(numbers.Real | decimal.Decimal):
        return values.astype(np.float64), Dtype("double")
    if are(datetime.date) or are(datetime.timedelta) or are(datetime.time):
        return _times(values.tolist(), where)
    return values, Dtype("mixed")


def _times(times: list[Any], where: str) -> tuple[NDArray[Any], Dtype]:
    import pyarrow as pa

    if any(isinstance(time, datetime.datetime) for time in times):
        times = [datetime.datetime(t.year, t.month, t.day) if type(t) is datetime.date else t for t in times]
    if len({getattr(time, "tzinfo", None) is None for time in times}) > 1:
        raise ValueError(f"{where.replace('{}', 'times with and without a zone', 1)}; give all of them one, or none")
    array = pa.array(times)
    if any(getattr(time, "nanosecond", 0) or getattr(time, "nanoseconds", 0) for time in times):
        array = pa.array(times, pa.timestamp("ns", array.type.tz) if hasattr(array.type, "tz") else pa.duration("ns"))
    cells = from_arrow(array, where)
    return cells.values, cells.dtype
