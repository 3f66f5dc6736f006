"""Put a pandas argument's rows in the order of the table that it goes with."""

from collections.abc import Mapping
from typing import Any

import numpy as np


def index_of(table: Any) -> Any:
    """The row labels of a pandas object, or of the Series in a dict. Anything else has None."""
    if not isinstance(table, Mapping):
        return table.index if hasattr(type(table), "iloc") and hasattr(table, "take") else None
    first, *others = [index for index in map(index_of, table.values()) if index is not None] or [None]
    if others and _is_fresh(first):
        return next((own for own in others if not (own.equals(first) or own.isin(first).all())), first)
    return first


def _is_fresh(index: Any) -> bool:
    return index.dtype.kind in "iu" and np.array_equal(index, np.arange(len(index)))


def _counts_rows(own: Any, index: Any) -> bool:
    """Whether `own` is an index that pandas made up, or what cross-validation cuts from one as it cuts `index`."""
    if own.dtype.kind not in "iu" or not own.is_unique:
        return False
    if _is_fresh(own) or index.dtype.kind not in "iu":
        return True
    if own.is_monotonic_increasing and not index.is_monotonic_increasing:
        return True
    # A filter leaves each label at or above its row's position, by the number of rows dropped before it.
    order = own.argsort()
    return bool((np.diff(index.to_numpy(np.int64)[order] - own.to_numpy(np.int64)[order], prepend=0) >= 0).all())


def aligned(values: Any, index: Any, name: str) -> Any:
    """By label, if `values` has the labels of `index`. The caller refuses another length."""
    if isinstance(values, Mapping):
        return {key: aligned(column, index, f"{name}[{key!r}]") for key, column in values.items()}
    if index is None or (own := index_of(values)) is None or len(own) != len(index) or own.equals(index):
        return values
    if own.is_unique and index.is_unique and own.nlevels == index.nlevels:
        places = own.get_indexer(index)
        if (places >= 0).all():
            return values.take(places)
    if len(index) == 1 or _counts_rows(own, index):
        return values
    problem = "other labels" if own.is_unique and index.is_unique else "another order, and repeated labels"
    raise ValueError(
        f"the index of {name} cannot be matched with the table's, since it has {problem}; "
        "give both the same index, or pass .to_numpy() to match the rows by position"
    )
