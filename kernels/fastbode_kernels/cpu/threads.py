"""Run independent jobs on a shared pool of threads.

Numba's own `prange` is avoided: its OpenMP layer kills forked children, and its fallback aborts when two
threads call in at once.
"""

import contextlib
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from typing import Any, NamedTuple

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


class _Team:
    """Counts the threads that an outermost run, and all the runs nested in it, may still take on."""

    def __init__(self, n_threads: int) -> None:
        self._idle, self._lock = n_threads - 1, threading.Lock()

    def hire(self, wanted: int) -> int:
        with self._lock:
            hired = max(0, min(wanted, self._idle))
            self._idle -= hired
        return hired

    def add_idle(self, count: int) -> None:
        with self._lock:
            self._idle += count


class _Context(NamedTuple):
    team: _Team
    failures: tuple[list[BaseException], ...]  # of each run that the thread is inside


def check_cancelled() -> None:
    """Inside a job, give up if another job of an enclosing run has failed or Ctrl-C was pressed."""
    context = getattr(_local, "context", None)
    if context and any(context.failures):
        raise CancelledError


def run(function: Callable[[Item], Result], items: Sequence[Item], n_threads: int) -> list[Result]:
    """`[function(item) for item in items]`. The caller works too, and a nested run takes only idle threads."""
    results: list[Any] = [None] * len(items)
    queue = iter(range(len(items)))

    def drain() -> None:
        for index in queue:
            check_cancelled()
            results[index] = function(items[index])

    if min(n_threads, len(items)) <= 1:
        drain()
        return results

    failures: list[BaseException] = []
    team, outer_failures = getattr(_local, "context", None) or _Context(_Team(n_threads), ())

    def work() -> None:
        previous, _local.context = getattr(_local, "context", None), _Context(team, (*outer_failures, failures))
        try:
            drain()
        except BaseException as error:
            failures.append(error)
        finally:
            _local.context = previous
            team.add_idle(1)

    helpers, n_hired = [], team.hire(min(n_threads, len(items)) - 1)
    try:
        # The pool refuses work once the main thread has ended, and the caller then does it all.
        with contextlib.suppress(RuntimeError):
            for _ in range(n_hired):
                helpers.append(_pool.submit(work))
        work()
        started = [helper for helper in helpers if not helper.cancel()]
        for helper in started:
            helper.result()
        team.add_idle(n_hired - len(started) - 1)  # those that never started are free, and the caller is not
    except BaseException as error:
        failures.append(error)
    if failures:
        raise failures[0]
    return results
