"""The compiled functions that other code calls. Unlike the batch kernels, they check their own arguments."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba import float64, int64, types
from numba.core.compiler_lock import global_compiler_lock

from ...compiling import cached_jit
from ...language.simd.ir_calls import as_pointer, on_stack
from ...layout import Doubles, Integers
from ...seam import JUMP_BLOCK
from .. import packing
from ..packing import ACCEPTANCE, CEILING, DIM, ENVELOPE, FORMAT, LENGTH, LEVELS, LIMITS, LOG_Z, SCRATCH, STAMP
from .ensemble import uncapped_tilt
from .mixture import log_base
from .random import draw_base, draw_noise, helper, uniform, words

MAX_DIM = 256
STACK_WORDS = 4096  # a model that needs more scratch does enough work to hide an allocation
_MOST_STEPS = 2**32 - 1
_PATIENCE = 100.0  # in mean waits; a true model misses for this long with probability exp(-100)

MEMORY = types.Array(int64, 1, "C", readonly=True)
VECTOR = types.Array(float64, 1, "A", readonly=True)


def entry(*signature: Any) -> Callable[[Callable[..., Any]], Callable[[], Any]]:
    """Replace a function by one that returns it compiled, for exactly one signature."""

    def declare(function: Callable[..., Any]) -> Callable[[], Any]:
        built: list[Any] = []

        def get() -> Any:
            if not built:
                with global_compiler_lock:
                    if not built:
                        dispatcher = cached_jit(function, no_cfunc_wrapper=True)
                        dispatcher.compile(signature)
                        dispatcher.disable_compile()
                        built.append(dispatcher)
            return built[0]

        return get

    return declare


@helper
def checked_dim(memory: Integers, stamp: int) -> int:
    if len(memory) <= DIM or memory[STAMP] != stamp or memory[LENGTH] != len(memory) or memory[DIM] > MAX_DIM:
        raise ValueError("packed is from another version of fastbode: pack again, and clear Numba's cache")
    return memory[DIM]


@helper
def _doubles(memory: Integers, section: int, shape: Any) -> Doubles:
    return numba.carray(as_pointer(memory.ctypes.data + 8 * memory[section]), shape, np.float64)


@helper
def _base(memory: Integers) -> tuple[Doubles, ...]:
    size, dim = memory[packing.N_COMPONENTS], memory[DIM]
    return (
        _doubles(memory, packing.COMPONENTS, (size, 4)),
        _doubles(memory, packing.MEANS, (size, dim)),
        _doubles(memory, packing.FACTORS, (size, dim, dim)),
    )


@helper
def _tilt(memory: Integers, scratch: Doubles, x: Doubles, gradient: Doubles) -> float:
    """min(F, ceiling), -inf outside the limits, and NaN where x is not finite. `gradient` may be empty."""
    limits, is_inside = _doubles(memory, LIMITS, (2, len(x))), True
    for column in range(len(x)):
        if not math.isfinite(x[column]):
            return math.nan
        is_inside &= limits[0, column] <= x[column] <= limits[1, column]
    if not is_inside:
        return -math.inf
    total, ceiling = uncapped_tilt(memory, scratch, x, gradient), _doubles(memory, LEVELS, 4)[CEILING]
    if total >= ceiling:
        for column in range(len(gradient)):
            gradient[column] = 0.0
        return ceiling
    return total


@helper
def copy(source: Doubles, target: Doubles) -> None:
    for index in range(len(source)):
        target[index] = source[index]


@entry(MEMORY, VECTOR, float64[:], types.boolean)
def evaluate(memory: Integers, x: Doubles, out: Doubles, wants_gradient: bool) -> float:
    """The log-density. `out` is only touched if the gradient is wanted, and may be `x`."""
    dim = checked_dim(memory, FORMAT)
    if len(x) != dim:
        raise ValueError("x must hold one value for each of the density's columns")
    if wants_gradient and len(out) != dim:
        raise ValueError("out must have one place for each of the density's columns")
    scratch = on_stack(STACK_WORDS) if memory[SCRATCH] <= STACK_WORDS else np.empty(memory[SCRATCH])
    point, gradient = on_stack(MAX_DIM)[:dim], on_stack(MAX_DIM)[: dim if wants_gradient else 0]
    copy(x, point)
    for column in range(len(gradient)):
        gradient[column] = 0.0
    value = _tilt(memory, scratch, point, gradient)
    if value > -math.inf:
        value += log_base(memory, scratch, point, gradient) - _doubles(memory, LEVELS, 4)[LOG_Z]
    for column in range(len(gradient)):
        out[column] = value if math.isnan(value) else gradient[column]
    return value


@entry(MEMORY, int64, float64[:, :])
def draw(memory: Integers, seed: int, out: Doubles) -> None:
    """Fill the rows of `out` with the first base draws that rejection accepts."""
    dim = checked_dim(memory, FORMAT)
    levels = _doubles(memory, LEVELS, 4)
    if out.shape[1] != dim:
        raise ValueError("the last axis of out must have one place for each of the density's columns")
    if seed < 0:
        raise ValueError("seed must be an integer from 0 to 2**63 - 1")
    if levels[ACCEPTANCE] == 0:
        raise ValueError(
            "this density has no ceiling, or one too high for exact draws by rejection: "
            "use metropolis, with states that start at draws from Density.rvs"
        )
    scratch = on_stack(STACK_WORDS) if memory[SCRATCH] <= STACK_WORDS else np.empty(memory[SCRATCH])
    base, point, noise = _base(memory), on_stack(MAX_DIM)[:dim], on_stack(MAX_DIM)
    item = filled = misses = 0
    while filled < len(out):
        threshold = draw_base(base, seed, item, 0, noise, point) + levels[ENVELOPE]
        item, misses = item + 1, misses + 1
        if threshold <= _tilt(memory, scratch, point, point[:0]):
            copy(point, out[filled])
            filled, misses = filled + 1, 0
        elif misses * levels[ACCEPTANCE] > _PATIENCE:
            raise ValueError("rejection accepts far fewer draws than this density's log Z implies")


@entry(MEMORY, float64[:, :], int64, VECTOR, int64, float64)
def walk(memory: Integers, states: Doubles, n_steps: int, scale: Doubles, seed: int, jumping: float) -> float:
    """Advance each row of `states` by Metropolis steps, and return the share of proposals accepted."""
    dim = checked_dim(memory, FORMAT)
    if states.shape[1] != dim or len(states) == 0:
        raise ValueError("states must hold one or more points, each with a value for every column")
    if not 1 <= n_steps <= _MOST_STEPS:
        raise ValueError("n_steps must be an integer from 1 to 2**32 - 1")
    if seed < 0:
        raise ValueError("seed must be an integer from 0 to 2**63 - 1")
    if not 0 <= jumping <= 1:
        raise ValueError("jump_probability must be a number from 0 to 1")
    if len(scale) != 1 and len(scale) != dim:
        raise ValueError("scale must be one number, or one for each of the density's columns")
    limits, spread = _doubles(memory, LIMITS, (2, dim)), on_stack(MAX_DIM)
    for column in range(dim):
        spread[column] = scale[column % len(scale)]
        if not 0 < spread[column] < math.inf:
            raise ValueError("scale must be positive and finite")
        for chain in range(len(states)):
            value = states[chain, column]
            if not (math.isfinite(value) and limits[0, column] <= value <= limits[1, column]):
                raise ValueError("states holds a point that is not finite or lies outside the bounds")

    scratch = on_stack(STACK_WORDS) if memory[SCRATCH] <= STACK_WORDS else np.empty(memory[SCRATCH])
    base, point, noise, accepted = _base(memory), on_stack(MAX_DIM)[:dim], on_stack(MAX_DIM), 0
    for chain in range(len(states)):
        tilt = level = threshold = -math.inf
        is_jump = False
        copy(states[chain], point)
        # Step -1 "accepts" the start itself, so that the model's code is emitted once.
        for step in range(-1, n_steps):
            if step >= 0:
                is_jump = jumping > 0 and uniform(words(seed, 0, step, JUMP_BLOCK)[0]) <= jumping
                if is_jump:
                    threshold = draw_base(base, seed, chain, step, noise, point)
                else:
                    threshold = draw_noise(seed, chain, step, dim, noise)[0]
                    for column in range(dim):
                        point[column] = states[chain, column] + spread[column] * noise[column]
            new_tilt = _tilt(memory, scratch, point, point[:0])
            new_level = new_tilt + log_base(memory, scratch, point, point[:0])
            # A jump is proposed from the base, which cancels the base in the ratio.
            if threshold < (new_tilt - tilt if is_jump else new_level - level):
                tilt, level, accepted = new_tilt, new_level, accepted + (step >= 0)
                copy(point, states[chain])
    return accepted / (len(states) * float(n_steps))


def scorer(memory: Integers) -> Callable[[Doubles], float]:
    """The log-density of one contiguous point, from Python."""
    compiled, unused = evaluate(), np.empty(0)
    return lambda x: compiled(memory, x, unused, False)


def as_integrand(compiled: Any) -> Any:
    """`double pdf(int n, double *x, void *memory)`. An exception would read as 0, so a wrong n is NaN."""

    @numba.cfunc(float64(types.intc, types.CPointer(float64), types.voidptr))
    def pdf(size: int, values: Any, address: Any) -> float:
        header = numba.carray(address, DIM + 1, np.int64)
        if size != header[DIM]:
            return math.nan
        x = numba.carray(values, size)
        return math.exp(compiled(numba.carray(address, header[LENGTH], np.int64), x, x, False))

    return pdf


@functools.cache
def integrand() -> Any:
    return as_integrand(evaluate())
