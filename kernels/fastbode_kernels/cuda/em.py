"""The E step of EM, in one launch.

A block takes a tile of rows through all the components, a group of them at a time. Its threads own rows for the
log-density, then (row, component) pairs for the responsibilities, then (component, entry) pairs for the sums.
Each block has its own slab of sums, so none uses an atomic. Every barrier is in a loop whose bounds are the same
for the whole block.

In shared memory a row is x, 1 and its log-density, and then three factors for each component of the group.
Every sum is that of a factor times two of the first values, where x counts from the component's mean.
"""

from typing import Any, NamedTuple

import numpy as np
from numba.cuda import types
from numpy import uint32

from ..layout import Base, Doubles
from ..seam import NO_SHORTCUTS, Moments, Shortcuts
from .buffers import DeviceArray, sum_slabs
from .mixture import log_density, responsibility
from .runtime import (
    SHARED_BYTES,
    Array,
    Budget,
    Grid,
    copy_in,
    cuda,
    empty,
    inline,
    kernel,
    launch,
    row_grid,
    split,
    to_device,
)

_SHARE, _DEPTH, _PULL, _N_FACTORS = range(4)
_N_TOTALS = 3  # entries before the products: both of `Moments.totals`, and the log-likelihood
_MOST_SUMS = 1 << 25  # float64s in all the slabs


class Tiling(NamedTuple):
    dim: int
    width: int  # components in a group
    stride: int  # float64s for each row. An odd number spreads the rows over the banks
    length: int  # rows


@inline
def _load_tile(base: Any, rows: Array, tiling: Tiling, start: int, count: int, tile: Array) -> None:
    dim = tiling.dim
    for row in range(cuda.threadIdx.x, count, cuda.blockDim.x):
        at = row * tiling.stride
        for column in range(dim):
            tile[at + column] = rows[(start + row) * dim + column]
        tile[at + dim], tile[at + dim + 1] = 1.0, log_density(base, tile[at : at + dim])
    cuda.syncthreads()


@inline
def _stage(base: Any, weights: Array, tiling: Tiling, group: tuple[int, int], count: int, tile: Array) -> None:
    dim, (first, size) = tiling.dim, group
    for item in range(cuda.threadIdx.x, size * count, cuda.blockDim.x):
        member, row = split(item, count)
        at = row * tiling.stride
        share, depth, pull = responsibility(base, first + member, tile[at : at + dim], tile[at + dim + 1], weights[row])
        at += dim + 2 + _N_FACTORS * member
        tile[at + _SHARE], tile[at + _DEPTH], tile[at + _PULL] = share, depth, pull
    cuda.syncthreads()


@inline
def _sum_entry(means: Array, term: Array, tiling: Tiling, member: int, count: int, tile: Array) -> float:
    factor, i, j = tiling.dim + 2 + _N_FACTORS * member + term[0], term[1], term[2]
    mean_i = means[i] if i < tiling.dim else 0.0
    mean_j = means[j] if j < tiling.dim else 0.0
    total, at = 0.0, 0
    while at < count * tiling.stride:  # `range` and signed indices would each add instructions
        scale = tile[uint32(at + factor)]
        if scale != 0.0:
            total += scale * (tile[uint32(at + i)] - mean_i) * (tile[uint32(at + j)] - mean_j)
        at += tiling.stride
    return total


@kernel
def expect(
    base: Any, rows: Array, weights: Array, terms: Array, tiling: Tiling, first: int, last: int, slabs: Array
) -> None:
    """Add to `slabs`, [block, component, entry]. A block's first tile of the table overwrites its slab."""
    tile, n_components, n_entries = cuda.shared.array(0, types.float64), base.components.shape[0], terms.shape[0]
    sweep = cuda.gridDim.x * tiling.length
    for start in range(first + cuda.blockIdx.x * tiling.length, last, sweep):
        count = min(tiling.length, last - start)
        _load_tile(base, rows, tiling, start, count, tile)
        for leader in range(0, n_components, tiling.width):
            size = min(tiling.width, n_components - leader)
            _stage(base, weights[start:], tiling, (leader, size), count, tile)
            for item in range(cuda.threadIdx.x, size * n_entries, cuda.blockDim.x):
                member, entry = split(item, n_entries)
                means = base.means[(leader + member) * tiling.dim :]
                total = _sum_entry(means, terms[entry], tiling, member, count, tile)
                at = (cuda.blockIdx.x * n_components + leader) * n_entries + item
                slabs[at] = total if start < sweep else slabs[at] + total
            cuda.syncthreads()


class ESteps:
    """E steps on fixed rows. It allocates again only when the number of components changes."""

    def __init__(self, rows: DeviceArray, weights: Doubles, budget: Budget) -> None:
        self._rows, self._weights, self._budget, dim = rows, to_device(weights), budget, rows.shape[1]
        self._lower = np.tril_indices(dim + 1)
        totals = [(_SHARE, dim, dim), (_DEPTH, dim, dim), (_SHARE, dim + 1, dim)]
        terms = np.r_[totals, np.c_[np.full(len(self._lower[0]), _PULL), *self._lower]]
        self._terms, self._n_entries, self._size = to_device(terms, np.int64), len(terms), 0

    def _allocate(self, base: Base) -> None:
        (n_rows, dim), size, budget = self._rows.shape, len(base.means), self._budget
        threads, n_sums = budget.row_threads, size * self._n_entries
        width = min(size, max(2, threads // self._n_entries))
        stride = (dim + 2 + _N_FACTORS * width) | 1
        # Few rows get short tiles, to reach all the multiprocessors.
        length = min(SHARED_BYTES // (8 * stride), threads, max(threads // 4, -(-n_rows // budget.processors)))
        blocks = max(1, min(budget.tile_blocks, -(-n_rows // length), _MOST_SUMS // n_sums))
        # The busiest thread's work on a tile. A float64 multiply-add counts as ten of float32.
        work = 10 * (size * (dim * dim + 40) + -(-n_sums // threads) * length)
        n_sweeps = max(1, min(budget.thread_work // work, budget.launch_work // (work * blocks * threads)))
        self._tiling, self._grid = Tiling(dim, width, stride, length), Grid(blocks, threads, 8 * length * stride)
        self._span, self._slabs = n_sweeps * blocks * length, empty(blocks * n_sums)
        self._sums = empty(n_sums) if blocks * n_sums > budget.host_sums else None
        # The factors are for drawing, so they stay behind.
        self._base = Base(to_device(base.components), empty(base.means.size), empty(0), empty(base.whiteners.size))
        self._size = size

    def _sum(self, base: Base) -> Doubles:
        if len(base.means) != self._size:
            self._allocate(base)
        placed, n_rows = self._base, len(self._rows)
        for name in ("components", "means", "whiteners"):
            copy_in(target := getattr(placed, name), getattr(base, name).reshape(target.shape))
        fixed = placed, self._rows.flat, self._weights, self._terms, self._tiling
        for first in range(0, n_rows, self._span):
            launch(expect, self._grid, *fixed, first, min(first + self._span, n_rows), self._slabs)
        if self._sums is not None:
            launch(sum_slabs, row_grid(len(self._sums), self._budget), self._slabs, self._sums)
        slabs = (self._slabs if self._sums is None else self._sums).copy_to_host()
        return slabs.reshape(-1, self._size, self._n_entries).sum(axis=0)

    def __call__(self, base: Base, shortcuts: Shortcuts = NO_SHORTCUTS) -> Moments:
        size, dim = base.means.shape
        sums = self._sum(base) if len(self._rows) else np.zeros((size, self._n_entries))
        products = np.zeros((size, dim + 1, dim + 1))
        products[:, *self._lower] = sums[:, _N_TOTALS:]
        return Moments(float(sums[:, 2].sum()), sums[:, :2], products)
