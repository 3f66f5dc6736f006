"""Run independent jobs on a shared pool of threads.

Numba's own `prange` is avoided: its OpenMP layer kills forked children, and its fallback aborts when two
threads call in at once.
"""

import contextlib
import operator
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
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


class _Team:
    """The threads of an outermost run. One that falls idle joins the oldest run that has jobs left."""

    def __init__(self, n_threads: int) -> None:
        self.size = n_threads
        self._idle, self._runs, self._lock = n_threads - 1, list["_Run"](), threading.Lock()

    def change(self, n_idle: int, opened: "_Run | None" = None, closed: "_Run | None" = None) -> None:
        with self._lock:
            self._idle += n_idle
            self._runs = [run for run in (*self._runs, opened) if run and run is not closed]
            # The pool refuses work once the main thread has ended, and the callers then do it all.
            with contextlib.suppress(RuntimeError):
                for run in self._runs:
                    for _ in range(min(self._idle, run.n_unclaimed())):
                        run.helpers.append(_pool.submit(run.work))
                        self._idle -= 1


class _Run:
    def __init__(self, function: Callable[[Any], Any], items: Sequence[Any], n_threads: int) -> None:
        self.outer: _Run | None = getattr(_local, "run", None)
        self.team: _Team = self.outer.team if self.outer else _Team(n_threads)
        self._function, self._items, self._queue = function, items, iter(range(len(items)))
        self.results: list[Any] = [None] * len(items)
        self.failures, self.helpers = list[BaseException](), list[Future[None]]()

    def n_unclaimed(self) -> int:
        return min(operator.length_hint(self._queue), len(self._items) - 1 - len(self.helpers))

    def has_failed(self) -> bool:
        return bool(self.failures) or (self.outer is not None and self.outer.has_failed())

    def work(self) -> None:
        previous, _local.run = getattr(_local, "run", None), self
        try:
            for index in self._queue:
                check_cancelled()
                self.results[index] = self._function(self._items[index])
        except BaseException as error:
            self.failures.append(error)
        finally:
            _local.run = previous
            self.team.change(1, closed=self)


@contextlib.contextmanager
def sharing(n_threads: int) -> Iterator[None]:
    """Within it, `spread` and all runs share so many threads, unless an enclosing run already says how many."""
    previous, _local.run = getattr(_local, "run", None), _Run(id, (), n_threads)
    try:
        yield
    finally:
        _local.run = previous


def n_shared() -> int:
    return own.team.size if (own := getattr(_local, "run", None)) else 1


def spread(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """For the host's work in a fit on any device."""
    return run(function, items, n_shared())


def check_cancelled() -> None:
    """Inside a job, give up if another job of an enclosing run has failed or Ctrl-C was pressed."""
    if (own := getattr(_local, "run", None)) and own.has_failed():
        raise CancelledError


def run(function: Callable[[Item], Result], items: Sequence[Item], n_threads: int) -> list[Result]:
    """`[function(item) for item in items]`. The caller works too, and nested runs share the outermost one's threads."""
    if min(n_threads, len(items)) <= 1:
        results = []
        for item in items:
            check_cancelled()
            results.append(function(item))
        return results
    own = _Run(function, items, n_threads)
    try:
        own.team.change(0, opened=own)
        own.work()
        n_unstarted = sum(helper.cancel() or bool(helper.result()) for helper in own.helpers)
        own.team.change(n_unstarted - 1)  # those are free, and the caller is not
    except BaseException as error:
        own.failures.append(error)
    if own.failures:
        raise own.failures[0]
    return own.results
