"""The whole model: a weighted average of a few orders of the links."""

import dataclasses
from functools import partial

import numpy as np
from numpy.typing import NDArray

from fastbode_kernels.layout import Doubles, Integers
from fastbode_kernels.links import ANY_STATE, PADDING, LinkDevice

from .._columns.schema import Schema
from .._core.lazy import lazy
from . import noise
from .guide import Guide
from .links import Links, Logs
from .margins import Margin, padded_points, read_rows

_FURTHEST = 1e150  # a value beyond this is scored here, where its square is still finite
_ATTEMPTS = 8  # at a row with no negative amount. The last reflects any, so that many such columns cannot stall it.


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
        """Rows at a time: enough to hide Python's share, and few enough for Ctrl-C and for the cache."""
        size = 1024 // len(self.margins) if self.is_smooth else 8192 // (self.orders[0].encoder.starts[-1] + 1)
        return PADDING * int(np.clip(size, 8, 64))

    def truncate(self, n_rounds: int) -> "Model":
        return dataclasses.replace(self, orders=tuple(links.truncate(n_rounds) for links in self.orders))

    def logs(self, device: LinkDevice, rows: Doubles, varied: int | None = None) -> list[Logs]:
        """For each order. `varied` is as for `Links.logs`."""
        columns = read_rows(self.margins, np.clip(rows, -_FURTHEST, _FURTHEST))
        found = [links.logs(device, *columns, varied) for links in self.orders]
        return [Logs(cells[:, : len(rows)], present[:, : len(rows)]) for cells, present in found]

    def average(self, totals: list[Doubles]) -> Doubles:
        """From a log-probability under each order."""
        return totals[0] if len(totals) == 1 else log_sum(np.log(self.weights)[:, None] + totals)

    def log_density(self, device: LinkDevice, rows: Doubles) -> Doubles:
        return self.average([own.cells.sum(axis=0) for own in self.logs(device, rows)])

    def gradient(self, device: LinkDevice, rows: Doubles) -> Doubles:
        """A smooth model has one order."""
        (links,) = self.orders
        return links.gradient(device, *read_rows(self.margins, np.clip(rows, -_FURTHEST, _FURTHEST))).T[: len(rows)]

    def walk(
        self,
        device: LinkDevice,
        rows: Doubles,
        wanted: NDArray[np.int8],
        keys: noise.Keys,
        chosen: Integers,
        reflects: bool,
        is_shown: bool,
    ) -> Doubles:
        """The rows, with the `wanted` cells drawn as each one's chosen order would."""
        rows = np.clip(rows, -_FURTHEST, _FURTHEST)
        for number, links in enumerate(self.orders):
            if (which := np.flatnonzero(chosen == number)).size:
                points, padded_keys = padded_points(rows[which]), padded_points(keys[which, None])[0]
                links.walk(device, points, padded_points(wanted[which]), padded_keys, reflects, is_shown)
                rows[which] = points.T[: len(which)]
        return rows

    def draw(self, device: LinkDevice, size: int, seed: int, keeps_signs: bool = True) -> Doubles:
        """With `keeps_signs`, a row is drawn again if it is negative in a column that never was."""
        # The orders and then the experts share out the rows, so a draw needs more of them to hide Python's share.
        out, step = np.empty((size, len(self.margins))), self.chunk * device.chunk_factor * max(len(self.orders), 2)
        places, least = np.arange(size), np.array([min(margin.least, 0) for margin in self.margins])

        def work(attempt: int, own: Integers) -> Integers:
            keys, shape = noise.children(seed, own * _ATTEMPTS + attempt), (len(own), len(self.margins))
            chosen = np.searchsorted(np.cumsum(self.weights[:-1]), noise.uniforms(keys, noise.CHOICE))
            wanted = np.full(shape, ANY_STATE, np.int8)
            out[own] = rows = self.walk(device, np.zeros(shape), wanted, keys, chosen, attempt == _ATTEMPTS - 1, True)
            return own[(rows < least).any(axis=1)]

        for attempt in range(_ATTEMPTS if keeps_signs else 1):
            parts = [places[first : first + step] for first in range(0, len(places), step)]
            places = np.concatenate([places[:0], *device.map(partial(work, attempt), parts)])
        return out
