"""Random numbers and base draws, one at a time. `seam` gives the use of every word."""

import math
from typing import Any

import numpy as np
from numba.extending import register_jitable

from ..layout import CUMULATIVE_WEIGHT, INVERSE_DF, Doubles
from ..seam import GAMMA_BLOCK

# Without NumPy's error model, every division would carry a test for zero.
helper = register_jitable(error_model="numpy")

_LOW, _HALF = np.uint64(0xFFFFFFFF), np.uint64(32)


@helper
def words(seed: int, item: int, step: int, block: int) -> tuple[Any, Any, Any, Any]:
    """Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011)."""
    a, b, c, d = np.uint64(item) & _LOW, np.uint64(item) >> _HALF, np.uint64(step), np.uint64(block)
    low_key, high_key = np.uint64(seed), np.uint64(seed) >> _HALF
    for _ in range(10):
        first, second = a * np.uint64(0xD2511F53), c * np.uint64(0xCD9E8D57)
        a, b = ((second >> _HALF) ^ b ^ low_key) & _LOW, second & _LOW
        c, d = ((first >> _HALF) ^ d ^ high_key) & _LOW, first & _LOW
        low_key, high_key = low_key + np.uint64(0x9E3779B9), high_key + np.uint64(0xBB67AE85)
    return a, b, c, d


@helper
def uniform(word: Any) -> float:
    return ((word >> np.uint64(1)) + 0.5) * 2.0**-31


@helper
def _normal_pair(first: Any, second: Any) -> tuple[float, float]:
    radius, angle = math.sqrt(-2.0 * math.log(uniform(first))), math.tau * uniform(second)
    return radius * math.cos(angle), radius * math.sin(angle)


@helper
def draw_noise(seed: int, item: int, step: int, dim: int, noise: Doubles) -> tuple[float, float]:
    """Write `dim` normals, rounded up to a pair. Return a log-uniform, and a uniform for the component."""
    a, b, accepting, picking = words(seed, item, step, 0)
    c, d = a, b
    for at in range(0, dim, 2):
        if at % 4:
            a, b, c, d = words(seed, item, step, (at + 2) // 4)
        else:
            a, b = c, d
        noise[at], noise[at + 1] = _normal_pair(a, b)
    return math.log(uniform(accepting)), (picking + 0.5) * 2.0**-32


@helper
def _student_stretch(seed: int, item: int, step: int, inverse_df: float) -> float:
    """sqrt(df / chi-squared), with the gamma variate of Marsaglia and Tsang (2000)."""
    shape, block = 0.5 / inverse_df, GAMMA_BLOCK
    shifted = shape + (2 / 3 if shape < 1 else -1 / 3)
    while True:
        a, b, c, d = words(seed, item, step, block)
        normal = _normal_pair(a, b)[0]
        cube = (1 + normal / math.sqrt(9 * shifted)) ** 3
        if cube > 0 and math.log(uniform(c)) < normal * normal / 2 + shifted * (1 - cube + math.log(cube)):
            return math.sqrt(shape / (shifted * cube * (uniform(d) ** (1 / shape) if shape < 1 else 1.0)))
        block += 1


@helper
def draw_base(base: tuple[Doubles, ...], seed: int, item: int, step: int, noise: Doubles, out: Doubles) -> float:
    """Write a draw of the base, and return a log-uniform to accept it by."""
    components, means, factors = base
    log_uniform, pick = draw_noise(seed, item, step, len(out), noise)
    chosen = 0
    while chosen < len(components) - 1 and components[chosen, CUMULATIVE_WEIGHT] < pick:
        chosen += 1
    inverse_df = components[chosen, INVERSE_DF]
    stretch = _student_stretch(seed, item, step, inverse_df) if inverse_df > 0 else 1.0
    for row in range(len(out)):
        total = 0.0
        for column in range(row + 1):
            total += factors[chosen, row, column] * noise[column]
        out[row] = means[chosen, row] + stretch * total
    return log_uniform
