"""Uniform numbers that depend only on a row's key and on their purpose, and so not on the row's batch."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastbode_kernels.layout import Doubles
from fastbode_kernels.models.table.draws import CHOICE, LATTICE, LEVEL, PROPOSAL, child, mixed, uniform_bits

__all__ = ["CHOICE", "LEVEL", "PROPOSAL", "Keys", "children", "keys_of", "spread", "uniforms"]

Keys = NDArray[np.uint64]
_GOLDEN, _LATTICE_BITS = 0x9E3779B97F4A7C15, LATTICE.bit_length() - 1
_REVERSED = np.arange(LATTICE, dtype=np.uint64).reshape([2] * _LATTICE_BITS).T.ravel()  # each number's bits


def children(keys: Keys | int, numbers: Any) -> Keys:
    with np.errstate(over="ignore"):
        return np.asarray(child(np.asarray(keys, np.uint64), np.asarray(numbers).astype(np.uint64)))


def keys_of(rows: Doubles) -> Keys:
    """From the rows' contents."""
    keys = np.zeros(len(rows), np.uint64)
    for values in np.where(np.isnan(rows), np.inf, rows + 0.0).T:
        keys = mixed(keys + values.copy().view(np.uint64) + np.uint64(_GOLDEN))
    return keys


def spread(keys: Keys, start: int, stop: int) -> Keys:
    """[key, number]: keys whose uniforms are evenly spread, over any run that doubles the ones before it."""
    return np.asarray(keys[:, None] >> _LATTICE_BITS << _LATTICE_BITS | _REVERSED[start:stop], np.uint64)


def uniforms(keys: Keys, purpose: int, rank: Any = 0) -> Doubles:
    """Strictly between 0 and 1."""
    with np.errstate(over="ignore"):
        return (uniform_bits(keys, np.asarray(8 * rank + purpose, np.uint64)).view(np.int64) + 0.5) * 2.0**-52
