"""The whole model: a weighted average of a few orders of the links."""

import dataclasses
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastbode_kernels.layout import Doubles
from fastbode_kernels.links import PADDING, LinkDevice, Request, new_trace
from fastbode_kernels.point.packing import PackedTable
from fastbode_kernels.row.draws import ATTEMPTS

from .._columns.schema import Schema
from .._core.lazy import lazy
from . import noise
from .guide import Guide
from .links import Links
from .margins import Margin
from .packing import pack


def log_sum(logs: Doubles, axis: int = 0) -> Doubles:
    top = np.maximum(logs.max(axis=axis, keepdims=True), -1e300)
    with np.errstate(divide="ignore"):
        return np.log(np.exp(logs - top).sum(axis=axis)) + top.squeeze(axis)


@dataclasses.dataclass(frozen=True, eq=False)
class Model:
    """Its rows are within the bounds, and have gaps only where the margins do."""

    margins: tuple[Margin, ...]
    orders: tuple[Links, ...]
    weights: Doubles
    guide: Guide | None = None  # for conditional answers only

    @lazy
    def schema(self) -> Schema:
        return Schema(tuple(margin.column for margin in self.margins))

    @lazy
    def has_gaps(self) -> NDArray[np.bool_]:
        return np.array([margin.has_gaps for margin in self.margins])

    @lazy
    def has_values(self) -> NDArray[np.bool_]:
        return np.array([margin.n_states > margin.has_gaps for margin in self.margins])

    @lazy
    def is_smooth(self) -> bool:
        return all(margin.is_smooth for margin in self.margins)

    @lazy
    def chunk(self) -> int:
        """Rows at a time in an answer: enough to hide Python's share, and few enough for Ctrl-C and for the cache."""
        size = 1024 // len(self.margins) if self.is_smooth else 8192 // (self.orders[0].encoder.starts[-1] + 1)
        return PADDING * int(np.clip(size, 8, 64))

    def truncate(self, n_rounds: int) -> "Model":
        return dataclasses.replace(self, orders=tuple(links.truncate(n_rounds) for links in self.orders))

    @lazy
    def packed(self) -> PackedTable:
        return pack(self.margins, self.orders, self.weights.tolist())

    def by_order(self, device: LinkDevice, rows: NDArray[Any], varied: int = -1) -> Doubles:
        """[order, row]: the log-probabilities, with the orders' weights. `varied` is as for `LinkDevice.score`."""
        device.score(self.packed, rows, trace := new_trace(len(rows), orders=len(self.orders)), varied)
        return trace.orders[:, : len(rows)]

    def by_cell(self, device: LinkDevice, rows: NDArray[Any]) -> Doubles:
        """[order, 2, column, row], as in a `Trace`."""
        shape = len(self.orders), 2, len(self.margins)
        device.score(self.packed, rows, trace := new_trace(len(rows), cells=int(np.prod(shape))))
        return trace.cells.reshape(*shape, -1)[..., : len(rows)]

    def average(self, totals: Doubles) -> Doubles:
        """From a log-probability under each order."""
        return totals[0] if len(totals) == 1 else log_sum(np.log(self.weights)[:, None] + totals)

    def draw(self, device: LinkDevice, size: int, seed: int, keeps_signs: bool = True) -> Doubles:
        """With `keeps_signs`, a row is drawn again if it is negative in a column that never was."""
        out, places = np.zeros((size, len(self.margins))), np.arange(size)
        for attempt in range(ATTEMPTS if keeps_signs else 1):
            keys, rows = noise.children(seed, places * ATTEMPTS + attempt), out[places] if attempt else out
            request = Request(keys, np.zeros((0, len(self.margins)), np.int8), 0.0, attempt == ATTEMPTS - 1, True)
            is_negative = device.draw(self.packed, rows, request)
            if attempt:
                out[places] = rows
            if not len(places := places[is_negative]):
                break
        return out
