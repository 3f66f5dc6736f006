"""Run independent jobs on a shared pool of threads.

Numba's own `prange` is avoided: its OpenMP layer kills forked children, and its fallback aborts when two
threads call in at once.
"""

import contextlib
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from typing import Any

import numba

from ..seam import Item, Result

MAX_THREADS = 1024
_pool = ThreadPoolExecutor(MAX_THREADS, "fastbode")  # threads start only as they are needed
_local = threading.local()


def _replace_pool() -> None:
    global _pool
    _pool = ThreadPoolExecutor(MAX_THREADS, "fastbode")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_replace_pool)  # a child inherits the pool but not its threads


def available_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, numba.config.NUMBA_NUM_THREADS)


def check_cancelled() -> None:
    """Inside a job, give up if another job of the same run has failed or Ctrl-C was pressed."""
    failures = getattr(_local, "failures", None)
    if failures:
        raise CancelledError


def run(function: Callable[[Item], Result], items: Sequence[Item], n_threads: int) -> list[Result]:
    """`[function(item) for item in items]`. The caller works too, and a nested run stays on its thread."""
    results: list[Any] = [None] * len(items)
    queue = iter(range(len(items)))

    def drain() -> None:
        for index in queue:
            check_cancelled()
            results[index] = function(items[index])

    if min(n_threads, len(items)) <= 1 or getattr(_local, "failures", None) is not None:
        drain()
        return results

    failures: list[BaseException] = []

    def work() -> None:
        _local.failures = failures
        try:
            drain()
        except BaseException as error:
            failures.append(error)
        finally:
            _local.failures = None

    helpers = []
    try:
        # The pool refuses work once the main thread has ended, and the caller then does it all.
        with contextlib.suppress(RuntimeError):
            for _ in range(min(n_threads, len(items)) - 1):
                helpers.append(_pool.submit(work))
        work()
        for helper in helpers:
            if not helper.cancel():
                helper.result()
    except BaseException as error:
        failures.append(error)
    if failures:
        raise failures[0]
    return results
