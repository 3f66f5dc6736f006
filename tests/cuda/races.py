"""Find data races in the simulator, whichever way its threads happen to be scheduled."""

import collections
import contextlib
import threading
from unittest import mock

import numpy as np


@contextlib.contextmanager
def watching():
    """Give a list of faults, which fills as kernels run.

    Two threads race if one writes what the other uses, with no barrier of their block between. It is also a fault
    to read shared memory that the block has not written, or for a block's threads to pass unequal numbers of barriers.
    """
    from numba.cuda.simulator import kernel, kernelapi
    from numba.cuda.simulator.cudadrv.devicearray import FakeCUDAArray

    faults, uses, barriers, shared = [], collections.defaultdict(set), collections.Counter(), [range(0)]

    def note(array, index, is_write):
        thread = threading.current_thread()
        indices = index if isinstance(index, tuple) else (index,)
        if not isinstance(thread, kernel.BlockThread) or isinstance(index, slice) or len(indices) < array._ary.ndim:
            return
        address = array._ary.ctypes.data + sum(int(i) * n for i, n in zip(indices, array._ary.strides, strict=True))
        block, is_shared = thread.blockIdx.x, address in shared[0]
        seen = uses[address, block if is_shared else None]
        if is_shared and not is_write and not seen:
            faults.append("a read of unwritten shared memory")
        seen.add((block, barriers[block, thread.thread_id], thread.thread_id, is_write))

    def check_launch():
        for seen in uses.values():
            for block, epoch, thread, _ in (use for use in seen if use[3]):
                if any(b != block or (e == epoch and t != thread) for b, e, t, _ in seen):
                    faults.append(f"a race on a write by thread {thread} of block {block}, after {epoch} barrier(s)")
        passed = {(block, count) for (block, _), count in barriers.items()}
        if len(passed) > len(dict(passed)):
            faults.append("a barrier that only some threads reach")
        uses.clear()
        barriers.clear()

    def get(array, index, original=FakeCUDAArray.__getitem__):
        note(array, index, False)
        return original(array, index)

    def put(array, index, value, original=FakeCUDAArray.__setitem__):
        note(array, index, True)
        original(array, index, value)

    def shared_array(*arguments, original=kernelapi.FakeCUDAShared.array):
        array = original(*arguments)
        shared[0] = range(*np.lib.array_utils.byte_bounds(array))
        return FakeCUDAArray(array)

    def run(thread, original=kernel.BlockThread.run):
        barriers[thread.blockIdx.x, thread.thread_id] = 0
        original(thread)

    def syncthreads(thread, original=kernel.BlockThread.syncthreads):
        original(thread)
        barriers[thread.blockIdx.x, thread.thread_id] += 1

    def call(function, *arguments, original=kernel.FakeCUDAKernel.__call__):
        shared[0] = range(0)
        original(function, *arguments)
        check_launch()

    with (
        mock.patch.multiple(FakeCUDAArray, __getitem__=get, __setitem__=put),
        mock.patch.multiple(kernel.BlockThread, run=run, syncthreads=syncthreads),
        mock.patch.object(kernelapi.FakeCUDAShared, "array", shared_array),
        mock.patch.object(kernel.FakeCUDAKernel, "__call__", call),
    ):
        yield faults
