"""Score, differentiate and draw a table model's rows, with a thread for each. Arrays reach the C as addresses."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numba.cuda import types
from numpy.typing import NDArray

from ..layout import Doubles
from ..models.packing import PackedTable, table_sections
from ..models.table.layout import header_of, scratch_bytes
from ..table_seam import ANY_STATE, Request, Trace
from . import row_source
from .resident import Kept
from .row_source import WARP
from .runtime import SIMULATED, Array, Budget, Grid, address, cuda, empty, inline, kernel, launch, ranges, to_device

_MOST_SCRATCH = 1 << 28  # bytes
_BLOCKS_AT_ONCE = 2  # in a multiprocessor, since a thread takes nearly all the registers that it may


def _linked(source: Callable[[], str], *parameters: Any) -> Any:
    if SIMULATED:
        return None
    signature = types.float64(*[types.int64] * 5, *parameters)
    return cuda.declare_device(source.__name__, signature, link=[cuda.CUSource(source())], abi="c")


score_row = _linked(row_source.score_row, *[types.int64] * 4)
differentiate_row = _linked(row_source.differentiate_row, types.int64)
draw_row = _linked(row_source.draw_row, types.uint64, types.int64, types.float64, types.int64)


class Job(NamedTuple):
    records: int
    weights: int
    scratch: int
    warp_bytes: int  # of scratch
    rows: int
    row_bytes: int
    first: int
    last: int


@inline
def _shared(job: Job, row: int) -> tuple[int, int, int, int, int]:
    thread = cuda.grid(1)
    scratch = job.scratch + thread // WARP * job.warp_bytes
    return job.records, job.weights, scratch, thread % WARP, job.rows + row * job.row_bytes


@kernel
def score_rows(job: Job, varied: int, orders: int, cells: int, stride: int, out: Array) -> None:
    for row in range(job.first + cuda.grid(1), job.last, cuda.gridsize(1)):
        traced = orders + 8 * row if orders else 0, cells + 8 * row if cells else 0
        out[row] = score_row(*_shared(job, row), varied, *traced, stride)


@kernel
def differentiate_rows(job: Job, out: int) -> None:
    for row in range(job.first + cuda.grid(1), job.last, cuda.gridsize(1)):
        differentiate_row(*_shared(job, row), out + row * job.row_bytes)


@kernel
def draw_rows(job: Job, keys: Array, wanted: int, wanted_bytes: int, evenness: float, is_shown: int) -> None:
    for row in range(job.first + cuda.grid(1), job.last, cuda.gridsize(1)):
        draw_row(*_shared(job, row), keys[row], wanted + row * wanted_bytes, evenness, is_shown)


class GpuRows:
    """The operations of a `TableDevice` on whole rows. A model is copied to the device once."""

    def __init__(self, budget: Budget) -> None:
        self._budget, self._kept = budget, Kept()

    def _run(self, function: Any, model: PackedTable, rows: NDArray[Any], *arguments: Any) -> Array:
        """Return the device's copy of the rows, which the routines write to."""
        sections, budget, threads = table_sections(model), self._budget, self._budget.row_threads
        placed = self._kept.get([model.memory], lambda: [to_device(part, part.dtype) for part in sections])
        warp_bytes = WARP * scratch_bytes(header_of(sections[0]), function is differentiate_rows)
        most = min(_BLOCKS_AT_ONCE * budget.processors, _MOST_SCRATCH * WARP // (threads * warp_bytes))
        grid = Grid(max(min(-(-len(rows) // threads), most), 1), threads)
        scratch, x = empty(-(-grid.blocks * threads // WARP) * warp_bytes, np.uint8), to_device(np.ravel(rows))
        job = *map(address, (*placed, scratch)), warp_bytes, address(x), 8 * model.dim
        for span in ranges(len(rows), max(budget.launch_work // (4 * len(model.memory)), budget.fewest_rows)):
            launch(function, grid, Job._make(job + span), *arguments)
        return x

    def score(self, model: PackedTable, rows: NDArray[Any], trace: Trace | None = None, varied: int = -1) -> Doubles:
        wanted = (trace.orders, trace.cells) if trace else (np.empty((0, 0)),) * 2
        traced, out = [empty(array.size) if array.size else None for array in wanted], empty(len(rows))
        places = (0 if array is None else address(array) for array in traced)
        self._run(score_rows, model, rows, int(varied), *places, wanted[0].shape[1], out)
        for array, found in zip(wanted, traced, strict=True):
            if found is not None:
                array[:] = found.copy_to_host().reshape(array.shape)
        return out.copy_to_host()[: len(rows)]

    def gradient(self, model: PackedTable, rows: NDArray[Any]) -> Doubles:
        out = empty(rows.size)
        self._run(differentiate_rows, model, rows, address(out))
        return out.copy_to_host()[: rows.size].reshape(rows.shape)

    def draw(self, model: PackedTable, rows: Doubles, request: Request) -> None:
        keys, wanted, evenness, is_shown = request
        wishes = to_device(wanted if len(wanted) else [ANY_STATE] * model.dim, np.int8)
        settings = address(wishes), model.dim * bool(len(wanted)), float(evenness), int(is_shown)
        drawn = self._run(draw_rows, model, rows, to_device(keys, np.uint64), *settings)
        rows[:] = drawn.copy_to_host()[: rows.size].reshape(rows.shape)
