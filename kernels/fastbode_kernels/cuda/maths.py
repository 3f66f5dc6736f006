"""Elementary functions of a float32. The casts are for the simulator, where `math` gives float64."""

import math

from numpy import float32

from .runtime import HALF, ONE, ZERO, Single, inline

_QUARTER = float32(0.25)


@inline
def exp(x: Single) -> Single:
    return float32(math.exp(x))


@inline
def expm1(x: Single) -> Single:
    return float32(math.expm1(x))


@inline
def log(x: Single) -> Single:
    return float32(math.log(x))


@inline
def log1p(x: Single) -> Single:
    return float32(math.log1p(x))


@inline
def sqrt(x: Single) -> Single:
    return float32(math.sqrt(x))


@inline
def tanh(x: Single) -> Single:
    return float32(math.tanh(x))


@inline
def sigmoid(x: Single) -> Single:
    return ONE / (ONE + exp(min(-x, float32(80))))


@inline
def _sine(turns: Single) -> Single:
    """Taylor's series, which reaches float32 accuracy up to a quarter of a turn."""
    x = turns * float32(math.tau)
    square = x * x
    total = float32(-1 / 39916800) + square * float32(1 / 6227020800)
    total = float32(-1 / 5040) + square * (float32(1 / 362880) + square * total)
    total = float32(-1 / 6) + square * (float32(1 / 120) + square * total)
    return x + x * square * total


@inline
def sincos(turns: Single) -> tuple[Single, Single]:
    """The sine and cosine of 2 pi turns. CUDA's own bring in float64 and local memory for large angles."""
    angle = turns - float32(math.floor(turns + HALF))
    to_peak = _QUARTER - abs(angle)
    sine = _sine(_QUARTER - abs(to_peak))
    return (-sine if angle < ZERO else sine), _sine(to_peak)
