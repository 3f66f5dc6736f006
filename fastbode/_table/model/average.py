"""The whole model: a weighted average of a few orders of the columns."""

import dataclasses
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastbode_kernels.layout import Doubles
from fastbode_kernels.models.packing import PackedTable
from fastbode_kernels.table_seam import PADDING, Request, TableDevice, new_trace

from ..._core.lazy import lazy
from ..._data.schema import Schema
from . import noise
from .marginals import Marginal
from .orderings import Ordering
from .packing import pack
from .proposal import Proposal
from .rules import Formula


def log_sum(logs: Doubles, axis: int = 0) -> Doubles:
    top = np.maximum(logs.max(axis=axis, keepdims=True), -1e300)
    with np.errstate(divide="ignore"):
        return np.log(np.exp(logs - top).sum(axis=axis)) + top.squeeze(axis)


@dataclasses.dataclass(frozen=True, eq=False)
class Model:
    """Its rows are within the bounds, and have gaps only where the marginals do."""

    marginals: tuple[Marginal, ...]
    orders: tuple[Ordering, ...]
    weights: Doubles
    proposal: Proposal | None = None  # for conditional answers only

    @lazy
    def schema(self) -> Schema:
        return Schema(tuple(marginal.column for marginal in self.marginals))

    @lazy
    def has_gaps(self) -> NDArray[np.bool_]:
        return np.array([marginal.has_gaps for marginal in self.marginals])

    @lazy
    def has_values(self) -> NDArray[np.bool_]:
        return np.array([marginal.n_states > marginal.has_gaps for marginal in self.marginals])

    @lazy
    def is_smooth(self) -> bool:
        return all(marginal.is_smooth for marginal in self.marginals)

    @lazy
    def formulas(self) -> list[tuple[int, Formula]]:
        """Each with the column that it gives."""
        return [(column, formula) for column, own in enumerate(self.marginals) for formula in own.formulas]

    @lazy
    def chunk(self) -> int:
        """Rows at a time in an answer: enough to hide Python's share, and few enough for Ctrl-C and for the cache."""
        size = 1024 // len(self.marginals) if self.is_smooth else 8192 // (self.orders[0].encoder.starts[-1] + 1)
        return PADDING * int(np.clip(size, 8, 64))

    def truncate(self, n_rounds: int) -> "Model":
        return dataclasses.replace(self, orders=tuple(ordering.truncate(n_rounds) for ordering in self.orders))

    @lazy
    def packed(self) -> PackedTable:
        return pack(self.marginals, self.orders, self.weights.tolist())

    def by_order(self, device: TableDevice, rows: NDArray[Any], varied: int = -1) -> Doubles:
        """[order, row]: the log-probabilities, with the orders' weights. `varied` is as for `TableDevice.score`."""
        device.score(self.packed, rows, trace := new_trace(len(rows), orders=len(self.orders)), varied)
        return trace.orders[:, : len(rows)]

    def by_cell(self, device: TableDevice, rows: NDArray[Any]) -> Doubles:
        """[order, 2, column, row], as in a `Trace`."""
        shape = len(self.orders), 2, len(self.marginals)
        device.score(self.packed, rows, trace := new_trace(len(rows), cells=int(np.prod(shape))))
        return trace.cells.reshape(*shape, -1)[..., : len(rows)]

    def average(self, totals: Doubles) -> Doubles:
        """From a log-probability under each order."""
        return totals[0] if len(totals) == 1 else log_sum(np.log(self.weights)[:, None] + totals)

    def draw(self, device: TableDevice, size: int, seed: int) -> Doubles:
        out, everything = np.zeros((size, len(self.marginals))), np.zeros((0, len(self.marginals)), np.int8)
        device.draw(self.packed, out, Request(noise.children(seed, np.arange(size)), everything, 0.0, True))
        return out
