"""Write the arrays that `fastbode_kernels.models.table.layout` describes."""

import math
from typing import Any

import numpy as np

from fastbode_kernels.layout import Doubles, Floats
from fastbode_kernels.models.table.layout import FAR


def in_float32(x: Any) -> Any:
    """For a field of that type, which may be infinite."""
    return np.clip(x, -FAR["float32"], FAR["float32"])


class Writer:
    """Each method returns where its part starts. The records start with one of class `first`, which `finish` takes."""

    def __init__(self, first: Any) -> None:
        self._records: list[Any] = [first._fields]
        self._weights = [np.zeros(0, np.float32)]
        self._n_records, self._n_weights = len(first._fields), 0

    def values(self, values: Any) -> int:
        """A flat sequence."""
        self._records.append(values)
        self._n_records += len(values)
        return self._n_records - len(values)

    def rows(self, *records: Any) -> int:
        return self.values([field for record in records for field in record])

    def table(self, record: Any) -> int:
        """A record whose fields are arrays stands for many."""
        table = np.empty((max(map(np.size, record)) * all(map(np.size, record)), len(record)))
        for column, field in zip(table.T, record, strict=True):
            column[:] = field
        return self.values(table.ravel())

    def edges(self, values: Doubles) -> int:
        depth = len(values).bit_length()
        return self.values(np.concatenate([[depth], values, np.full(2**depth - len(values), math.inf)]))

    def matrix(self, values: Floats) -> int:
        """It starts on a cache line."""
        start, spare = self._n_weights, -values.size % 16
        self._weights += values.ravel(), np.zeros(spare, np.float32)
        self._n_weights += values.size + spare
        return start

    def finish(self, first: Any) -> tuple[Doubles, Floats]:
        records = np.concatenate([first, *self._records[1:]], dtype=np.float64)
        return records.clip(-FAR["float64"], FAR["float64"], out=records), np.concatenate(self._weights)
