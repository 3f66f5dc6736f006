"""Recognise rows from outside the sample that belong with some in it: later batches, and a validation table."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastbode_kernels.layout import Doubles, Integers

from ..rows.tables import Rows
from .copies import Repeat

_SIEVE_BITS = 20  # 20,000 held-out rows mark one slot in 17


def _sift(repeat: Repeat, rows: Doubles, originals: Doubles) -> Integers:
    """The rows that are near some original in each column alone. This costs far less than the search for copies."""

    def slots(values: Doubles, tolerance: float, shift: int) -> Integers:
        cells = np.floor(np.clip(values / tolerance, -(2.0**62), 2.0**62)).astype(np.int64) + shift
        return cells * 0x61C8864680B583EB >> (64 - _SIEVE_BITS)  # Fibonacci hashing

    left = np.arange(len(rows))
    for column, tolerance in zip(repeat.columns, repeat.tolerances, strict=True):
        is_marked = np.zeros(1 << _SIEVE_BITS, bool)
        for shift in (-1, 0, 1):
            is_marked[slots(originals[:, column], tolerance, shift)] = True
        if not len(left := left[is_marked[slots(rows[left, column], tolerance, 0)]]):
            break
    return left


class Twins(NamedTuple):
    repeats: Sequence[Repeat]
    edges: Integers  # the places in the table at which a stretch of time starts, after the first

    def among(self, rows: Rows, others: Rows) -> NDArray[np.bool_]:
        """Whether each of `rows` shares a group, a repeat or a stretch with one of `others`."""
        related = np.zeros(len(rows.places), bool)
        if rows.groups is not None and others.groups is not None:
            related |= np.isin(rows.groups, others.groups)
        if len(self.edges):
            related |= np.isin(np.digitize(rows.places, self.edges), np.digitize(others.places, self.edges))
        for repeat in self.repeats:
            if len(near := _sift(repeat, rows.values, others.values)):
                originals = others.values[_sift(repeat, others.values, rows.values[near])]
                related[near] |= bool(len(originals)) and repeat.matches(rows.values[near], originals)
        return related
