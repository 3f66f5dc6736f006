"""Score, draw and impute lazily, a partition at a time."""

import dataclasses
import zlib
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from .._core.checks import new_seed
from .._data.io import frames
from .._data.io.names import places_of
from .._density.base import checked
from .._joint.density import Density, parts
from .._table.answers.asking import check_given
from .._table.density import TableDensity, parts_of
from .collections import in_partition, is_frame, module, no_rows, whole_rows

Model: TypeAlias = Density | TableDensity


def shipped(density: Model) -> Any:
    """One node of the graph, so that it travels once. It gets one thread: Dask runs a task on each core."""
    return module("dask").delayed(checked(density).to(n_jobs=1), traverse=False)


def _rows_of(collection: Any, density: Model) -> Any:
    is_column = not is_frame(collection) and collection.ndim == density.dim == 1
    return whole_rows(collection[:, None] if is_column else collection)


def logpdf(density: Model, collection: Any) -> Any:
    node, rows = shipped(density), _rows_of(collection, density)
    names = parts_of(density).codec.names if isinstance(density, TableDensity) else parts(density).schema.names
    if (given := frames.names_for(no_rows(rows), names)) and names and names != given:
        rows = rows[list(rows.columns[places_of(names, given)])]  # so that Dask reads no other columns
    if isinstance(density, TableDensity):
        parts_of(density).codec.encode(np.empty((0, no_rows(rows).shape[1])))  # refuses a wrong width
    elif (dim := frames.real_values(no_rows(rows), wanted=names).shape[1]) != density.dim:
        raise ValueError(f"the collection has {dim} column(s), but the density has {density.dim}")
    if is_frame(rows):
        return rows.map_partitions(_on_partition, _score, node, meta=("log_density", np.float64))
    return rows.map_blocks(_on_partition, _score, node, drop_axis=1, meta=np.empty(0))


def rvs(density: Model, size: int, chunks: Any, seed: int) -> Any:
    node, arrays = shipped(density), module("dask.array")
    lengths = arrays.core.normalize_chunks((chunks, -1), (size, density.dim), dtype=np.float64)[0]
    ends = np.cumsum([0, *lengths])
    if isinstance(density, TableDensity) and (density.columns or parts_of(density).codec.library != "numpy"):
        density = _drawing_pandas(density)
        node, draw = shipped(density), module("dask").delayed(_draw)
        parts = [draw(ends[number : number + 2], number, node, seed) for number in range(len(lengths))]
        divisions = [*ends[:-1].tolist(), size - 1] if all(lengths) else None
        with module("dask").config.set({"dataframe.convert-string": False}):
            return module("dask.dataframe").from_delayed(parts, density.sample(0), divisions, verify_meta=False)
    meta = density.sample(0) if isinstance(density, TableDensity) else np.empty((0, 0))
    spans = arrays.from_array(np.c_[ends[:-1], ends[1:]], chunks=(1, 2))
    return spans.map_blocks(_on_partition, _draw, node, seed, chunks=(lengths, (density.dim,)), meta=meta)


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
    (saved := parts_of(density)).codec.check_names(no_rows(rows), "table")
    if (names := frames.names_for(no_rows(rows), saved.codec.names)) and saved.codec.names:
        is_present = [name in names for name in saved.codec.names]
        check_given(saved.model, saved.codec, np.empty((0, density.dim)), "table", is_present)
    if is_frame(rows):
        meta = _filled_meta(density, rows._meta)
        return rows.map_partitions(_on_partition, _impute, *shared, meta=meta, enforce_metadata=False)
    filled = rows.map_blocks(_on_partition, _impute, *shared, meta=no_rows(rows))
    return filled[:, 0] if collection.ndim == 1 else filled


def _on_partition(
    block: Any, function: Callable[..., Any], *shared: Any, block_id: Any = None, partition_info: Any = None
) -> Any:
    """What a worker runs. Dask gives an array's number as `block_id`, and a frame's in `partition_info`."""
    number = partition_info["number"] if partition_info else block_id[0] if block_id else 0
    with in_partition(number):
        return function(block, number, *shared)


def _score(block: Any, _: int, density: Model) -> Any:
    scores = density.logpdf(block) if len(block) else np.empty(0)
    return module("pandas").Series(scores, block.index, name="log_density") if hasattr(block, "iloc") else scores


def _impute(block: Any, number: int, density: TableDensity, draw: bool, seed: int | None) -> Any:
    copy = seed if draw else None
    if seed is not None and hasattr(block, "iloc"):
        # Dask numbers a selection of a frame's partitions from 0 again, so the rows and their index go into the seed.
        labels = module("pandas.util").hash_pandas_object(block.index).to_numpy()
        cells = parts_of(density).codec.encode(block, partial=True)[0]
        seed = (seed << 32) + zlib.crc32(labels.tobytes() + cells.tobytes())
    seed = None if seed is None else new_seed(np.random.default_rng([seed, number]))
    return density._impute(block, None, seed, copy) if len(block) else block


def _draw(span: Any, number: int, density: Model, seed: int) -> Any:
    """`span` holds the place of the first row, and that after the last."""
    index = range(*span.flat)
    draws = density.rvs(len(index), np.random.default_rng([seed, number]))
    return draws.set_axis(index) if hasattr(draws, "iloc") else draws
