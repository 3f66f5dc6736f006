"""Formulas as device functions, and the elementary functions that they leave to CUDA."""

import math
from collections.abc import Callable
from typing import Any

from numpy import float32, float64

from ..language.printing import Choice, Formula, as_python
from .runtime import HALF, ZERO, Single, inline

_QUARTER = float32(0.25)


@inline
def log(x: Single) -> Single:
    """The cast is for the simulator, where `math` gives float64."""
    return float32(math.log(x))


@inline
def _wide_log1p(x: float) -> Any:
    """Most GPUs have few float64 units, so a float64 log is kept for what float32 cannot hold."""
    return float64(float32(math.log1p(float32(x)))) if x < 1e30 else math.log(x)


@inline
def _sine(turns: Single) -> Single:
    """Taylor's series, good to a quarter of a turn. CUDA's own sine brings in float64 and local memory."""
    x = turns * float32(math.tau)
    square = x * x
    total = float32(-1 / 39916800) + square * float32(1 / 6227020800)
    total = float32(-1 / 5040) + square * (float32(1 / 362880) + square * total)
    total = float32(-1 / 6) + square * (float32(1 / 120) + square * total)
    return x + x * square * total


@inline
def _reduced(turns: Single) -> Single:
    return turns - float32(math.floor(turns + HALF))


@inline
def _sin_turns(turns: Single) -> Single:
    angle = _reduced(turns)
    sine = _sine(_QUARTER - abs(_QUARTER - abs(angle)))
    return -sine if angle < ZERO else sine


@inline
def _cos_turns(turns: Single) -> Single:
    return _sine(_QUARTER - abs(_reduced(turns)))


def on_device(formula: Formula | Choice) -> Callable[..., Any]:
    """It converts its arguments to the formula's types."""
    return inline(as_python(formula, sin_turns=_sin_turns, cos_turns=_cos_turns, wide_log1p=_wide_log1p))
