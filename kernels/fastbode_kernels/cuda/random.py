"""Counter-based random numbers, a stream in each thread. `seam` gives the use of every word."""

import math
from typing import Any, NamedTuple

from numpy import float32, uint32, uint64

from ..seam import GAMMA_BLOCK
from .maths import exp, log, log1p, sincos, sqrt
from .runtime import HALF, ONE, TWO, ZERO, Array, Single, inline

# Words are held in uint64 and masked, since compiled and simulated 32-bit arithmetic wrap differently.
_MASK, _HIGH = uint64(0xFFFFFFFF), uint64(32)


class Stream(NamedTuple):
    """One item's random numbers at one step."""

    seed: int
    item: int
    step: int


@inline
def words(stream: Stream, block: int) -> tuple[Any, Any, Any, Any]:
    """Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011)."""
    a, b = uint64(stream.item) & _MASK, uint64(stream.item) >> _HIGH
    c, d = uint64(stream.step) & _MASK, uint64(block) & _MASK
    low_key, high_key = uint64(stream.seed) & _MASK, uint64(stream.seed) >> _HIGH
    for _ in range(10):
        first, second = a * uint64(0xD2511F53), c * uint64(0xCD9E8D57)
        a, b = (second >> _HIGH) ^ b ^ low_key, second & _MASK
        c, d = (first >> _HIGH) ^ d ^ high_key, first & _MASK
        low_key, high_key = (low_key + uint64(0x9E3779B9)) & _MASK, (high_key + uint64(0xBB67AE85)) & _MASK
    return a, b, c, d


@inline
def uniform(word: Any) -> Single:
    return (float32(uint32(word >> uint64(1))) + HALF) * float32(2.0**-31)


@inline
def _normal_pair(first: Any, second: Any) -> tuple[Single, Single]:
    radius = sqrt(-TWO * log(uniform(first)))
    sine, cosine = sincos(uniform(second))
    return radius * cosine, radius * sine


@inline
def draw_noise(stream: Stream, dim: int, noise: Array) -> tuple[Single, Any]:
    """Write `dim` normals to an array of at least dim + 1. Return a log-uniform and one unused word."""
    a, b, accepting, spare = words(stream, 0)
    noise[0], noise[1] = _normal_pair(a, b)
    for at in range(2, dim, 4):
        a, b, c, d = words(stream, (at + 2) >> 2)
        noise[at], noise[at + 1] = _normal_pair(a, b)
        if at + 2 < dim:
            noise[at + 2], noise[at + 3] = _normal_pair(c, d)
    return log(uniform(accepting)), spare


@inline
def student_stretch(stream: Stream, inverse_df: Single) -> Single:
    """sqrt(df / chi-squared), which turns a normal into a Student-t, and 1 where inverse_df is 0.

    The gamma variate is Marsaglia and Tsang's (2000).
    """
    if not inverse_df > ZERO:
        return ONE
    shape, three = HALF / max(inverse_df, float32(1e-10)), float32(3)
    shifted = shape + (float32(2 / 3) if shape < ONE else float32(-1 / 3))
    for block in range(GAMMA_BLOCK, 2 * GAMMA_BLOCK):
        a, b, c, d = words(stream, block)
        normal = _normal_pair(a, b)[0]
        w = normal / sqrt(float32(9) * shifted)
        if w > float32(-0.999999):
            log_cube = three * log1p(w)
            log_ratio = HALF * normal * normal + shifted * (log_cube - w * (three + w * (three + w)))
            if log(uniform(c)) < log_ratio:
                log_boost = log(uniform(d)) / shape if shape < ONE else ZERO
                return sqrt(shape / shifted) * exp(-HALF * (log_cube + log_boost))
    return float32(math.nan)
