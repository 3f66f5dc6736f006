"""Score, draw and impute lazily, a partition at a time."""

import dataclasses
import zlib
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from fastbode_kernels.layout import Doubles, Integers

from .._data.io import frames
from .._joint.density import Density, parts
from .._table.density import TableDensity, parts_of
from .collections import columns_of, in_partition, is_frame, module, whole_rows

Model: TypeAlias = Density | TableDensity


def shipped(density: Model) -> Any:
    """One node of the graph, so that it travels once. It gets one thread: Dask runs a task on each core."""
    if not isinstance(density, Density | TableDensity):
        hint = "; pass its density_" if hasattr(density, "density_") else ""
        raise TypeError(f"density must be a Density or a TableDensity, not {type(density).__name__}{hint}")
    return module("dask").delayed(density.to(n_jobs=1), traverse=False)


def _numbers(count: int) -> Any:
    return module("dask.array").arange(count, chunks=1)


def _per_chunk(function: Any, axes: str, *arrays: Any, shared: tuple[Any, ...], dtype: Any, **shape: Any) -> Any:
    """Call `function` on the matching chunks of each array, whatever their lengths, and then on `shared`."""
    pairs = [*((array, "ij"[: array.ndim]) for array in arrays), *((value, None) for value in shared)]
    return module("dask.array").blockwise(
        function, axes, *(item for pair in pairs for item in pair),
        align_arrays=False, concatenate=True, meta=np.empty((0,) * len(axes), dtype), **shape,
    )  # fmt: skip


def _rows_of(array: Any, density: Model) -> Any:
    return whole_rows(array[:, None] if array.ndim == density.dim == 1 else array)


def _no_rows(rows: Any) -> Any:
    return rows._meta if is_frame(rows) else np.empty((0, rows.shape[1]), rows.dtype)


def logpdf(density: Model, collection: Any) -> Any:
    node = shipped(density)
    names = parts_of(density).codec.names if isinstance(density, TableDensity) else parts(density).schema.names
    rows = columns_of(collection, names) if is_frame(collection) else _rows_of(collection, density)
    if isinstance(density, TableDensity):
        parts_of(density).codec.encode(np.empty((0, _no_rows(rows).shape[1])))  # refuses a wrong width
    elif (dim := frames.real_values(_no_rows(rows), wanted=names).shape[1]) != density.dim:
        raise ValueError(f"the collection has {dim} column(s), but the density has {density.dim}")
    if is_frame(rows):
        return rows.map_partitions(_on_frame, _score_frame, node, meta=("log_density", np.float64))
    return _per_chunk(_on_chunk, "i", rows, _numbers(rows.numblocks[0]), shared=(_score, node), dtype=np.float64)


def rvs(density: Model, size: int, chunks: Any, seed: int) -> Any:
    node, arrays = shipped(density), module("dask.array")
    lengths = arrays.core.normalize_chunks((chunks, -1), (size, density.dim), dtype=np.float64)[0]
    if isinstance(density, TableDensity) and (density.columns or parts_of(density).codec.library != "numpy"):
        density = _drawing_pandas(density)
        ends, node = np.cumsum([0, *lengths]).tolist(), shipped(density)
        draw = module("dask").delayed(_draw_frame)
        parts = [draw(number, *ends[number : number + 2], node, seed) for number in range(len(lengths))]
        divisions = [*ends[:-1], size - 1] if all(lengths) else None
        with module("dask").config.set({"dataframe.convert-string": False}):
            return module("dask.dataframe").from_delayed(parts, density.sample(0), divisions, verify_meta=False)
    dtype = density.sample(0).dtype if isinstance(density, TableDensity) else np.float64
    return _per_chunk(
        _draw_chunk, "ij", _numbers(len(lengths)), arrays.from_array(np.asarray(lengths), chunks=1),
        shared=(node, seed), dtype=dtype, new_axes={"j": density.dim}, adjust_chunks={"i": lengths},
    )  # fmt: skip


def _drawing_pandas(density: TableDensity) -> TableDensity:
    saved = parts_of(density)
    return TableDensity(saved._replace(codec=dataclasses.replace(saved.codec, library="pandas")), density._placement[0])


def _filled_meta(density: TableDensity, meta: Any) -> Any:
    """A partition gains the levels that it is filled with, so a categorical that lacks some is no longer known."""
    clear, codec = module("dask.dataframe.utils").clear_known_categories, parts_of(density).codec
    if meta.ndim == 1 or not codec.names:
        return clear(meta, index=False)
    dtypes = {key: dtype for key, dtype in meta.dtypes.items() if dtype == "category" and str(key) in codec.names}
    lacking = [
        key
        for key, dtype in dtypes.items()
        if codec.kinds[column := codec.index(key)] != "category"
        or {*map(str, codec.levels(column))} - {*map(str, dtype.categories)}
    ]
    return clear(meta, lacking, index=False)


def impute(density: TableDensity, collection: Any, draw: bool, seed: int | None) -> Any:
    shared = shipped(density), draw, seed
    if not isinstance(density, TableDensity):
        raise TypeError("only the table model imputes: density must be a TableDensity, from a TableEstimator")
    rows = collection if is_frame(collection) else _rows_of(collection, density)
    parts_of(density).codec.check_names(_no_rows(rows), "table")
    if is_frame(rows):
        meta = _filled_meta(density, rows._meta)
        return rows.map_partitions(_on_frame, _impute_frame, *shared, meta=meta, enforce_metadata=False)
    filled = _per_chunk(_on_chunk, "ij", rows, _numbers(rows.numblocks[0]), shared=(_impute, *shared), dtype=rows.dtype)
    return filled[:, 0] if collection.ndim == 1 else filled


# What the workers run. For arrays, `number` and `length` arrive as chunks that hold one value.


def _on_chunk(block: Any, number: Integers, function: Callable[..., Any], *shared: Any) -> Any:
    with in_partition(number[0]):
        return function(block, int(number[0]), *shared)


def _on_frame(frame: Any, function: Callable[..., Any], *shared: Any, partition_info: Any = None) -> Any:
    return _on_chunk(frame, np.array([partition_info["number"] if partition_info else 0]), function, *shared)


def _score(block: Any, _: int, density: Model) -> Doubles:
    return density.logpdf(block) if len(block) else np.empty(0)


def _score_frame(frame: Any, number: int, density: Model) -> Any:
    return module("pandas").Series(_score(frame, number, density), frame.index, name="log_density")


def _impute(block: Any, number: int, density: TableDensity, draw: bool, seed: int | None) -> Any:
    rng = None if seed is None else np.random.default_rng([seed, number])
    return density.impute(block, draw=draw, random_state=rng) if len(block) else block


def _impute_frame(frame: Any, number: int, density: TableDensity, draw: bool, seed: int | None) -> Any:
    """Dask numbers a selection of partitions from 0 again, so the rows and their index go into the seed too."""
    if seed is not None:
        labels = module("pandas.util").hash_pandas_object(frame.index).to_numpy()
        cells = parts_of(density).codec.encode(frame, partial=True)[0]
        seed = (seed << 32) + zlib.crc32(labels.tobytes() + cells.tobytes())
    return _impute(frame, number, density, draw, seed)


def _draw(number: int, length: int, density: Model, seed: int) -> Any:
    rng = np.random.default_rng([seed, number])
    return density.sample(length, random_state=rng) if isinstance(density, TableDensity) else density.rvs(length, rng)


def _draw_chunk(number: Integers, length: Integers, density: Model, seed: int) -> Any:
    return _draw(int(number[0]), int(length[0]), density, seed)


def _draw_frame(number: int, first: int, end: int, density: TableDensity, seed: int) -> Any:
    return _draw(number, end - first, density, seed).set_axis(range(first, end))
