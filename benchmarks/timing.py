"""Timing on a noisy machine: contenders take turns, and each keeps its best time."""

import os
import time
from collections.abc import Callable, Sequence
from typing import TypeVar

Variants = Sequence[Callable[[], object]]
Clock = Callable[[], float]
Result = TypeVar("Result")


def pin_to_one_core() -> None:
    """Call this before NumPy, JAX or PyTorch size their thread pools."""
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", NUMBA_NUM_THREADS="1")
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})


def seconds(function: Callable[[], object], clock: Clock = time.perf_counter) -> float:
    start = clock()
    function()
    return clock() - start


def timed(function: Callable[[], Result]) -> tuple[Result, float]:
    """The result, and its CPU seconds."""
    start = time.process_time()
    return function(), time.process_time() - start


def race(*groups: Variants, rounds: int = 5, clock: Clock = time.perf_counter) -> list[float]:
    """The best time of each group's fastest variant. A first, untimed round compiles."""
    times = [[min(seconds(variant, clock) for variant in group) for group in groups] for _ in range(rounds + 1)]
    return [min(column) for column in zip(*times[1:], strict=True)]


def print_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    lines = [list(header), *([str(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in [lines[0], ["-" * width for width in widths], *lines[1:]]:
        print("| " + " | ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)) + " |")
    print(flush=True)
