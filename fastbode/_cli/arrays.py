"""Arrow arrays to and from Python, by routes that do not import pandas, as `pa.array` and `to_numpy` do."""

from collections.abc import Callable, Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastbode._data.text.times import iso_text


def strings(cells: Iterable[str]) -> pa.Array:
    encoded = [cell.encode() for cell in cells]
    ends = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    return pa.StringArray.from_buffers(len(encoded), pa.py_buffer(ends), pa.py_buffer(b"".join(encoded)))


def from_numpy(values: np.ndarray, is_valid: np.ndarray | None = None) -> pa.Array:
    if values.dtype == bool:
        return from_numpy(values.view(np.uint8)).cast(pa.bool_())
    values = np.ascontiguousarray(values, values.dtype.newbyteorder("="))
    bits = None if is_valid is None else pa.py_buffer(np.packbits(is_valid, bitorder="little"))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [bits, pa.py_buffer(values)])


def floats(values: np.ndarray) -> pa.Array:
    """With null for NaN."""
    return from_numpy(values, ~np.isnan(values))


def where(mask: pa.Array) -> np.ndarray:
    return np.flatnonzero(np.from_dlpack(mask.cast(pa.uint8())))


def plain_floats(cells: pa.Array) -> np.ndarray | None:
    """The cells' values, if each is a number as a program would write it."""
    try:
        cells[:16].cast(pa.float64())  # Arrow is slow to fail on many cells.
        return np.from_dlpack(cells.cast(pa.float64()))
    except pa.ArrowInvalid:
        return None


def respelled(cells: pa.Array, mask: pa.Array, spell: Callable[[str], str]) -> pa.Array:
    """Pass the few cells that `mask` picks through a Python function."""
    picked = cells.filter(mask).to_pylist()
    return pc.replace_with_mask(cells, mask, strings(map(spell, picked))) if picked else cells


def spelled(column: pa.Array) -> pa.Array:
    """A column of any type as text, empty where it is null. Floats are spelled as `repr` spells them."""
    if pa.types.is_floating(column.type):
        # Widening first keeps a float32's exact value, which its shortest decimal form would not.
        values = column.cast(pa.float64())
        size = np.abs(np.frombuffer(values.buffers()[1], float, len(values), 8 * values.offset))
        with np.errstate(invalid="ignore"):  # Arrow spells these otherwise, as 0.00001, 1e+10 and 1.
            differs = from_numpy((size < 1e-4) | (size >= 1e10) | (size == np.floor(size)))
        cells = respelled(values.cast(pa.string()), pc.and_(differs, values.is_valid()), lambda cell: repr(float(cell)))
    elif pa.types.is_timestamp(column.type) or pa.types.is_time(column.type):
        cells = pc.replace_substring_regex(iso_text(column), r"(?:\.0+|(\.\d*[1-9])0*)($|\D)", r"\1\2")
    else:
        try:
            cells = column.cast(pa.string())
        except pa.ArrowException:  # Lists, records and raw bytes.
            cells = strings("" if cell is None else str(cell) for cell in column.to_pylist())
    return pc.coalesce(cells, strings([""])[0]) if cells.null_count else cells
