"""Uniform numbers that depend only on a row's key and on their purpose, and so not on the row's batch."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastbode_kernels.layout import Doubles
from fastbode_kernels.models.table.draws import CHOICE, LEVEL, PROPOSAL, child, mixed

__all__ = ["CHOICE", "LEVEL", "PROPOSAL", "Keys", "children", "keys_of", "student", "uniforms"]

Keys = NDArray[np.uint64]
_GOLDEN = 0x9E3779B97F4A7C15


def children(keys: Keys | int, numbers: Any) -> Keys:
    with np.errstate(over="ignore"):
        return np.asarray(child(np.asarray(keys, np.uint64), np.asarray(numbers).astype(np.uint64)))


def keys_of(rows: Doubles) -> Keys:
    """From the rows' contents."""
    keys = np.zeros(len(rows), np.uint64)
    for values in np.where(np.isnan(rows), np.inf, rows + 0.0).T:
        keys = mixed(keys + values.copy().view(np.uint64) + np.uint64(_GOLDEN))
    return keys


def uniforms(keys: Keys, purpose: int, rank: int = 0) -> Doubles:
    """Strictly between 0 and 1."""
    bits = mixed(keys + np.uint64((8 * rank + purpose + 1) * 0xD1B54A32D192ED03 % 2**64))
    return ((bits >> np.uint64(12)).view(np.int64) + 0.5) * 2.0**-52


def student(first: Doubles, second: Doubles, df: Doubles) -> Doubles:
    """Bailey's transform of two uniforms, which is Box and Muller's where `df` is infinite."""
    square, finite = -2 * np.log(first), np.minimum(df, 1e12)
    return np.sqrt(finite * np.expm1(square / finite)) * np.cos(2 * np.pi * second)
