"""Random numbers and base draws, one at a time. `seam` gives the use of every word.

They are float64 throughout, so they need no dither.
"""

import math
from typing import Any

import numpy as np
from numba.extending import register_jitable

from ...language.formulas.random import normal_pair, try_stretch
from ...language.printing import as_python
from ...layout import CUMULATIVE_WEIGHT, INVERSE_DF, Doubles
from ...philox import philox
from ...seam import GAMMA_BLOCK

# Without NumPy's error model, every division would carry a test for zero.
helper = register_jitable(error_model="numpy")

words = helper(philox)


@helper
def _sin_turns(turns: float) -> float:
    return math.sin(math.tau * turns)


@helper
def _cos_turns(turns: float) -> float:
    return math.cos(math.tau * turns)


_box_muller, _try_stretch = (
    helper(as_python(formula, float32=np.float64, sin_turns=_sin_turns, cos_turns=_cos_turns))
    for formula in (normal_pair, try_stretch)
)


@helper
def uniform(word: Any) -> float:
    return ((word >> np.uint64(1)) + 0.5) * 2.0**-31


@helper
def _normal_pair(first: Any, second: Any) -> tuple[float, float]:
    return _box_muller(uniform(first), uniform(second))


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
    block = GAMMA_BLOCK
    while True:
        a, b, c, d = words(seed, item, step, block)
        is_accepted, stretch = _try_stretch(inverse_df, _normal_pair(a, b)[0], uniform(c), uniform(d))
        if is_accepted:
            return stretch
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
