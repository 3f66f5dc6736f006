"""Check Dask collections, and handle their partitions, which are arrays or pandas frames."""

import contextlib
import importlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np


def module(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise ImportError('fastbode.dask needs the dask extra: pip install ".[dask]" in a checkout') from error


def is_frame(collection: Any) -> bool:
    if isinstance(collection, module("dask.array").Array):
        return False
    kinds = module("dask.dataframe")
    if not isinstance(collection, kinds.DataFrame | kinds.Series):
        raise TypeError(
            f"collection must be a Dask array or data frame, not {type(collection).__name__}; "
            "for rows in memory, call the estimator's or the density's own methods"
        )
    return True


def whole_rows(collection: Any) -> Any:
    """A frame, or a 2-D array whose chunks hold all the columns."""
    if is_frame(collection):
        return collection.to_frame() if collection.ndim == 1 else collection
    if len(shape := collection.shape) != 2:
        raise ValueError(f"the array must be 2-D, but has shape {shape}; for one column, use X[:, None]")
    if np.isnan(shape[1]):
        raise ValueError("the array's number of columns is unknown; call its compute_chunk_sizes()")
    return collection if collection.numblocks[1] == 1 else collection.rechunk({1: -1})


def no_rows(rows: Any) -> Any:
    """An empty partition."""
    return rows._meta if is_frame(rows) else np.empty((0, rows.shape[1]), rows.dtype)


def matching(weights: Any, rows: Any) -> Any:
    """The weights as an array with a chunk for each partition of `rows`."""
    weights = weights.to_dask_array() if hasattr(weights, "to_dask_array") else module("dask.array").asarray(weights)
    if weights.ndim != 1:
        raise ValueError(f"sample_weight must be 1-D, but has shape {weights.shape}")
    if not is_frame(rows) and not np.isnan(weights.shape[0] + rows.shape[0]):
        if len(weights) != len(rows):
            raise ValueError(f"sample_weight has {len(weights)} values, but the collection has {len(rows)} rows")
        return weights.rechunk(rows.chunks[:1])
    return weights


def take(block: Any, picks: Any) -> Any:
    return block.iloc[picks] if hasattr(block, "iloc") else block[picks]


def join(blocks: Sequence[Any]) -> Any:
    """A categorical column gets the levels of them all, and keeps an order that they all share."""
    if hasattr(blocks[0], "iloc"):
        whole = module("dask.dataframe.dispatch").concat(list(blocks), ignore_index=True, ignore_order=True)
        ordered = {key: dtype for key, dtype in blocks[0].dtypes.items() if getattr(dtype, "ordered", False)}
        return whole.astype({key: own for key, own in ordered.items() if all(b[key].dtype == own for b in blocks)})
    return (np.ma.concatenate if any(map(np.ma.isMaskedArray, blocks)) else np.concatenate)(blocks)


@contextlib.contextmanager
def in_partition(number: int) -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"in partition {number}, {error}") from error
