"""Keep BLAS on one thread, so that a fit uses only `n_jobs` cores and its last bits do not depend on their number."""

import contextlib
import functools
import threading
from collections.abc import Iterator

from threadpoolctl import ThreadpoolController

_controller = functools.cache(ThreadpoolController)
_lock, _limit, _holders = threading.Lock(), contextlib.ExitStack(), list[None]()


@contextlib.contextmanager
def serial_blas() -> Iterator[None]:
    """The limit is the whole process's, so of fits that overlap, the last to end lifts it."""
    with _lock:
        if not _holders:
            _limit.enter_context(_controller().limit(limits=1, user_api="blas"))
        _holders.append(None)
    try:
        yield
    finally:
        with _lock:
            _holders.pop()
            if not _holders:
                _limit.close()
