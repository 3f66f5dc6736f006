"""The process's resident memory, on Linux."""

import ctypes
from collections.abc import Callable
from pathlib import Path

from .timing import Result


def status_mb(field: str) -> float:
    line = next(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith(field))
    return int(line.split()[1]) / 1024


def extra_mb(function: Callable[[], Result]) -> tuple[Result, float]:
    """The result, and how far the peak rose over the memory in use before."""
    ctypes.CDLL(None).malloc_trim(0)  # or the pages that an earlier job freed would hide this one's
    Path("/proc/self/clear_refs").write_text("5")
    before = status_mb("VmRSS")
    return function(), status_mb("VmHWM") - before
