"""Counter-based random numbers, a stream in each thread. `seam` gives the use of every word."""

import math
from typing import Any, NamedTuple

from numpy import float32, uint32, uint64

from ..language.formulas.random import normal_pair, try_stretch
from ..philox import philox
from ..seam import GAMMA_BLOCK
from .maths import log, on_device
from .runtime import HALF, ONE, ZERO, Array, Single, inline

_philox, _box_muller, _try_stretch = inline(philox), on_device(normal_pair), on_device(try_stretch)


class Stream(NamedTuple):
    """One item's random numbers at one step."""

    seed: int
    item: int
    step: int


@inline
def words(stream: Stream, block: int) -> tuple[Any, Any, Any, Any]:
    return _philox(stream.seed, stream.item, stream.step, block)


@inline
def uniform(word: Any) -> Single:
    return (float32(uint32(word >> uint64(1))) + HALF) * float32(2.0**-31)


@inline
def _normal_pair(first: Any, second: Any) -> tuple[Single, Single]:
    return _box_muller(uniform(first), uniform(second))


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
    """1 where inverse_df is 0."""
    if not inverse_df > ZERO:
        return ONE
    for block in range(GAMMA_BLOCK, 2 * GAMMA_BLOCK):
        a, b, c, d = words(stream, block)
        is_accepted, stretch = _try_stretch(inverse_df, _normal_pair(a, b)[0], uniform(c), uniform(d))
        if is_accepted:
            return stretch
    return float32(math.nan)
