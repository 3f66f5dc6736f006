"""The core's float32 peak, from a loop of fused multiply-adds that never leaves the registers."""

import numpy as np
from numba import float32, int64

from fastbode_kernels.cpu.signatures import writes
from fastbode_kernels.language.simd import LANES, Array, Value, Variable, kernel, loop

_CHAINS, _STEPS = 6, 4_000_000
FLOPS = 2 * LANES * _CHAINS * _STEPS


@kernel(writes(2, float32), int64)
def _spin(values: Array, n_steps: Value) -> None:
    sums = [Variable(values.lanes(row, 0)) for row in range(_CHAINS)]
    factor = values[_CHAINS, 0]
    for _ in loop(n_steps):
        for total in sums:
            total.set(total * factor + factor)
    for row, total in enumerate(sums):
        values[row, 0] = total


def spin() -> None:
    """Do FLOPS floating-point operations."""
    _spin(np.random.default_rng(0).uniform(0.1, 0.9, (_CHAINS + 1, LANES)).astype(np.float32), _STEPS)
