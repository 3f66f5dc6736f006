"""Turn plain arrays back into a column of any library, whole or cell by cell."""

import contextlib
import datetime
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .cells import Cells, Dtype, arrow_of, from_arrow, library_of, read
from .zones import on_wall, zone_of


def to_arrow(cells: Cells) -> Any:
    import pyarrow as pa

    values, codes, dtype = cells[:3]
    kind = dtype.arrow()
    if dtype.type == "null":
        return pa.nulls(len(values if codes is None else codes))
    if values.dtype == object:
        array = pa.array(values if dtype.is_text else list(map(str, values)), pa.large_string())
    elif pa.types.is_time(kind):
        array = pa.array(values).view(pa.int64()).cast(f"int{kind.bit_width}").view(kind)
    elif dtype.type == "decimal":  # through text, since 0.1 has other digits in binary
        array = pa.array(values, from_pandas=True).cast(pa.string())
        array = array.cast(pa.decimal256(76, dtype.scale), safe=False).cast(kind, safe=False)
    else:
        array = pa.array(values, from_pandas=True)
    if codes is None:
        return array.cast(kind)
    indices = pa.array(codes, mask=codes < 0)
    if not dtype.indices:
        return array.take(indices).cast(kind)
    fits = len(values) <= np.iinfo(dtype.indices).max + 1
    indices = indices.cast(dtype.indices if fits else "int32")
    return pa.DictionaryArray.from_arrays(indices, array.cast(kind), ordered=dtype.is_ordered)


def to_objects(cells: Cells) -> NDArray[Any]:
    """Python's own values."""
    if cells.dtype.is_time or cells.dtype.type == "decimal":
        listed = to_arrow(Cells(cells.values, None, cells.dtype._replace(zone=""))).to_pylist()
        if zone := cells.dtype.zone and zone_of(cells.dtype.zone):
            listed = [time and time.replace(tzinfo=datetime.UTC).astimezone(zone) for time in listed]
        objects = np.fromiter(listed, object)
    else:
        objects = cells.values.astype(object)
    objects[cells.values != cells.values] = gap = np.nan if cells.dtype.gap_is_nan else None
    return cells.spread(objects, gap)


def to_numpy(cells: Cells) -> NDArray[Any]:
    values, codes, dtype = cells[:3]
    kind, has_gaps = values.dtype.kind, codes is not None and bool((codes < 0).any())
    if dtype.native.startswith("U") and not has_gaps:
        text = values.astype(str)
        return text.astype(np.promote_types(text.dtype, dtype.native))[... if codes is None else codes]
    if dtype.native == "object" or kind == "O" or (kind == "b" and has_gaps):
        return to_objects(cells)
    if kind in "Mm" and dtype.native.startswith(("datetime64", "timedelta64")):
        values = values.astype(dtype.native)
    if has_gaps:
        gap = np.array("NaT" if kind in "Mm" else np.nan, values.dtype if kind in "Mmf" else None)
        return cells.spread(values, gap)
    return values if codes is None else values[codes]


def write(cells: Cells, library: str) -> Any:
    dtype = cells.dtype
    if library == "numpy":
        return to_numpy(cells)
    if library != "pandas":
        return _from_arrow(to_arrow(cells), dtype, library)
    import pandas as pd

    if dtype.indices and dtype.native != "arrow":
        levels = write(Cells(cells.values, None, dtype.plain), library)
        index = pd.Index(levels.tolist() if dtype.type == "mixed" else levels)  # a list of intervals finds its dtype
        return pd.Categorical.from_codes(cells.codes, dtype=pd.CategoricalDtype(index, dtype.is_ordered))
    if dtype.native == "object" or dtype.type == "mixed":
        return pd.Series(to_objects(cells), dtype=object)
    if cells.values.dtype.kind in "fiub" and dtype.native == cells.values.dtype.name:
        return to_numpy(cells)
    return _from_arrow(to_arrow(cells), dtype, library)


def _from_arrow(array: Any, dtype: Dtype, library: str) -> Any:
    if library == "polars":
        import polars as pl

        if dtype.indices and not dtype.is_text:
            return pl.Series(array.dictionary_decode())
        series = pl.Series(array)
        return series.cast(pl.Enum(pl.Series(array.dictionary))) if dtype.is_ordered else series
    if library == "pandas":
        import pandas as pd

        name = dtype.native or "O"
        native = pd.ArrowDtype(array.type) if name == "arrow" else pd.api.types.pandas_dtype(name)
        return native.__from_arrow__(array) if hasattr(native, "__from_arrow__") else array.to_pandas()
    return array


def patch(column: Any, at: NDArray[np.bool_], new: Cells, where: str) -> Any:
    """A copy of a column with `new` in the cells `at`, in a wider dtype only if its own cannot hold them."""
    new = new._replace(dtype=new.dtype.plain._replace(gap_is_nan=False))
    if isinstance(column, np.ndarray):
        return _patch_array(column, at, new)
    old, library = read(column, where), library_of(column)
    if new.dtype.zone and old.dtype.is_time and not old.dtype.zone:
        new = new._replace(values=on_wall(new.values, new.dtype.zone), dtype=new.dtype._replace(zone=""))
    if old.dtype.is_text and new.dtype.type == "bool" and len(old.distinct().values):  # as the model reads them
        new = new._replace(values=new.values.astype(str).astype(object), dtype=Dtype("string"))
    if library == "pandas" and column.dtype == "category":
        patched = column.array.copy()
        known = {str(level): level for level in patched.categories}
        values = [value if value in patched.categories else known.get(str(value), value) for value in to_objects(new)]
        if added := [value for value in dict.fromkeys(values) if value is not None and value not in patched.categories]:
            patched = patched.add_categories(added)
        patched[at] = values
        return patched
    if library == "pandas" and (new.dtype.type == "mixed" or old.dtype.native == "object"):
        return type(column)(_patch_array(column.to_numpy(object), at, new), dtype=object)
    is_blank = not len(old.distinct().values) and not old.dtype.indices
    is_numpy = isinstance(getattr(column, "dtype", None), np.dtype) and not (is_blank and new.dtype.type == "bool")
    if is_numpy and {column.dtype.kind, new.values.dtype.kind} <= {*"fiub"}:
        return _patch_array(column.to_numpy(), at, new)
    array = _patch_arrow(arrow_of(column, where), at, to_arrow(new), is_blank)
    found = from_arrow(array[:0], where).dtype
    native = old.dtype.native if found.type == old.dtype.type or old.dtype.native == "arrow" else ""
    if not native and library == "pandas" and old.dtype.native[:1] in ("I", "U"):  # a nullable column stays one
        native = {"double": "Float64", "int64": "Int64"}.get(found.type, "")
    return _from_arrow(array, found._replace(native=native, is_ordered=old.dtype.is_ordered), library)


def _patch_array(column: NDArray[Any], at: NDArray[np.bool_], new: Cells) -> NDArray[Any]:
    kind = column.dtype.kind
    values = to_objects(new) if kind == "O" else to_numpy(new._replace(dtype=new.dtype._replace(native="")))
    values = values.astype(str) if kind == "U" and (values != None).all() else values  # noqa: E711
    if not any({kind, values.dtype.kind} <= {*family} for family in ("fiub", "U", "M", "m", "O")):
        return _patch_array(column.astype(object), at, new)
    with np.errstate(all="ignore"):
        narrow = values.astype(column.dtype)
    if kind == "f" and values.dtype.kind == "f":  # floats round, and that is no reason to widen them
        holds = np.isfinite(narrow) == np.isfinite(values)
    else:
        holds = (narrow == values) | ((narrow != narrow) & (values != values))
    patched = column.astype(column.dtype if holds.all() else np.promote_types(column.dtype, values.dtype))
    patched[at] = values
    return patched


def _patch_arrow(old: Any, at: NDArray[np.bool_], new: Any, is_blank: bool) -> Any:
    import pyarrow as pa
    import pyarrow.compute as pc

    types = pa.types
    if types.is_dictionary(old.type):
        plain = _patch_arrow(old.dictionary_decode(), at, new, is_blank)
        levels = pa.concat_arrays([old.dictionary.cast(plain.type), plain.drop_null()]).unique()
        indices, kind = pc.index_in(plain, levels), old.type.index_type
        indices = indices.cast(kind) if len(levels) <= np.iinfo(str(kind)).max + 1 else indices
        return pa.DictionaryArray.from_arrays(indices, levels, ordered=old.type.ordered)
    if types.is_string_view(old.type):
        return _patch_arrow(old.cast(pa.large_string()), at, new, is_blank).cast(old.type)
    tests = types.is_temporal, types.is_boolean, lambda kind: "string" in str(kind)
    if types.is_null(old.type) or (is_blank and any(test(old.type) != test(new.type) for test in tests)):
        old = pa.nulls(len(old), new.type)
    order = np.where(at, len(old) + at.cumsum() - 1, np.arange(len(old)))
    wide = pa.int64() if types.is_integer(old.type) and types.is_integer(new.type) else new.type
    for kind in (old.type, wide, pa.float64()):
        with contextlib.suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
            cast = new.cast(kind)
            rounds = types.is_floating(new.type) and (types.is_floating(kind) or types.is_decimal(kind))
            if rounds or cast.cast(new.type).equals(new):
                return pa.concat_arrays([old.cast(kind), cast]).take(order)
    return pa.concat_arrays([old.cast(pa.large_string()), new.cast(pa.large_string())]).take(order)
