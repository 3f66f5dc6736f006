"""Barriers on which the simulator's threads sleep. Its own are polled, by a thread that keeps taking the GIL."""

import contextlib
import threading
from unittest import mock

import numpy as np


class Barrier:
    """As on a GPU, a thread that has returned no longer counts."""

    def __init__(self, n_threads):
        self._n_live, self._sleepers, self._lock = n_threads, [], threading.Lock()

    def wait(self):
        (gate := threading.Lock()).acquire()
        with self._lock:
            self._sleepers.append(gate)
            self._open_if_full()
        gate.acquire()

    def leave(self):
        with self._lock:
            self._n_live -= 1
            self._open_if_full()

    def _open_if_full(self):
        if len(self._sleepers) == self._n_live:
            while self._sleepers:
                self._sleepers.pop().release()


@contextlib.contextmanager
def sleeping():
    from numba.cuda.simulator import kernel

    def run(block, index, *arguments):
        def work():
            try:
                block._f(*arguments)
            finally:
                block.barrier.leave()

        places = list(np.ndindex(*block._block_dim))
        block.barrier = Barrier(len(places))
        threads = [kernel.BlockThread(work, block, index, place, block._debug) for place in places]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        for error, traceback in (thread.exception for thread in threads if thread.exception):
            raise error.with_traceback(traceback)

    with (
        mock.patch.object(kernel.BlockManager, "run", run),
        mock.patch.object(kernel.BlockThread, "syncthreads", lambda thread: thread._manager.barrier.wait()),
    ):
        yield
