"""The table model's routines as machine code, and the compiled functions that other code calls."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
from numba import float64, int64, types

from ...language.machine import TYPES, Machine
from ...language.simd import (
    F32,
    F64,
    I32,
    I64,
    Array,
    Value,
    Variable,
    constant,
    lane_numbers,
    loop,
    maximum,
    select,
    sum_lanes,
)
from ...language.simd.ir_calls import Memory, on_stack, routine
from ...layout import Doubles, Integers
from ..joint.ensemble import multiply
from ..joint.entries import MAX_DIM, MEMORY, STACK_WORDS, VECTOR, as_integrand, checked_dim, copy, entry
from ..joint.features import Units
from ..packing import OVERRUN, RECORDS, SCRATCH, TABLE_FORMAT, WEIGHTS, WIDEST, WIDTH
from . import draws
from .embedded import draw_rest
from .layout import Header, Layer, make_room, read
from .slopes import score_and_slopes

_IS_SMOOTH = Header._fields.index("is_smooth")
_TWO_ROWS = 2 * MAX_DIM


class _Widened:
    def __init__(self, array: Array) -> None:
        self._array = array

    def __getitem__(self, index: Value) -> Value:
        return self._array.lanes(index, width=WIDTH)

    def __setitem__(self, index: Value, values: Value) -> None:
        self._array[index] = values


class _Point(Machine):
    """A `targets.Target` for one row. A layer's outputs and a mixture's components go across the lanes."""

    n_across, widened, total = WIDTH, _Widened, staticmethod(sum_lanes)

    def __init__(self, memory: Memory, scratch: Memory) -> None:
        self.records, self.weights = memory.section(RECORDS, F64, 0), memory.section(WEIGHTS, F32, 0)
        self._scratch, self._listed = scratch, scratch.take(I32, memory[WIDEST])

    def scratch(self, dtype: str, size: Any, name: str) -> Array:
        return self._scratch.take(TYPES[dtype], constant(OVERRUN, I64) + size)

    def across(self, size: Value, times: int = 1) -> Iterator[Value]:
        return loop(size, step=times * WIDTH)

    def accumulator(self, initial: float) -> Variable:
        return Variable(constant(initial, F32, WIDTH))

    def largest(self, accumulator: Value) -> Value:
        return functools.reduce(maximum, map(accumulator.lane, range(WIDTH)))

    def dense(self, units: Array, layer: Layer) -> None:
        inputs, out = Units(units.skip(layer.source), self._listed), units.skip(layer.target)
        inputs.list_nonzero(layer.n_in)
        multiply(inputs, self.weights.skip(layer.matrix, (layer.n_in + 1, layer.n_out)), out)
        for at in loop(layer.n_out, step=WIDTH):
            out[at] = maximum(out.lanes(at, width=WIDTH), layer.floor)

    def add_weights(self, units: Array, layer: Layer, start: Value) -> None:
        for at in loop(layer.n_out, step=WIDTH):
            units.add(layer.target + at, self.weights.lanes(start + at, width=WIDTH))

    def dot(self, row: Value, values: Array, first: Value, size: Value) -> Value:
        total = Variable(constant(0, F32, WIDTH))
        for at in loop(size, step=WIDTH):
            product = self.weights.lanes(row + at, width=WIDTH) * values.lanes(first + at, width=WIDTH)
            total.add(select(lane_numbers(WIDTH) < size - at, product, 0.0))
        return sum_lanes(total.get())


@routine
def _score(memory: Memory, scratch: Memory, x: Array, gradient: Array) -> Value:
    header = read(on := _Point(memory, scratch), Header, 0)
    return score_and_slopes(on, make_room(on, header, True), header, x, gradient, gradient.shape[0] > 0)


@routine
def _draw_row(memory: Memory, scratch: Memory, x: Array, seed_and_row: Array) -> Value:
    """`x` is followed by room for another row."""
    header = read(on := _Point(memory, scratch), Header, 0)
    key = draws.child(seed_and_row[0].view(I64), seed_and_row[1].view(I64))
    draw_rest(on, make_room(on, header, False), header, draws.choose_order(on, header, key), key, x, x.skip(header.dim))
    return constant(0, F64)


@entry(MEMORY, VECTOR, float64[:], types.boolean)
def evaluate(memory: Integers, x: Doubles, out: Doubles, wants_gradient: bool) -> float:
    """The log-probability. `out` is only touched if the gradient is wanted, and may be `x`."""
    dim = checked_dim(memory, TABLE_FORMAT)
    if len(x) != dim:
        raise ValueError("x must hold one value for each of the density's columns")
    if wants_gradient and len(out) != dim:
        raise ValueError("out must have one place for each of the density's columns")
    if wants_gradient and memory[memory[RECORDS] + _IS_SMOOTH] == 0:
        raise ValueError(
            "for grad_logpdf every column must be real, but this density has levels, steps, point masses, formulas "
            "or gaps. A fit with resolution=None keeps every float column real"
        )
    scratch = on_stack(STACK_WORDS) if memory[SCRATCH] <= STACK_WORDS else np.empty(memory[SCRATCH])
    point, gradient = on_stack(MAX_DIM)[:dim], on_stack(MAX_DIM)[: dim if wants_gradient else 0]
    copy(x, point)
    value = _score(memory, scratch, point, gradient)
    copy(gradient, out)
    return value


@entry(MEMORY, int64, float64[:, :])
def draw(memory: Integers, seed: int, out: Doubles) -> None:
    dim = checked_dim(memory, TABLE_FORMAT)
    if out.shape[1] != dim:
        raise ValueError("the last axis of out must have one place for each of the density's columns")
    if seed < 0:
        raise ValueError("seed must be an integer from 0 to 2**63 - 1")
    scratch = on_stack(STACK_WORDS) if memory[SCRATCH] <= STACK_WORDS else np.empty(memory[SCRATCH])
    point, seed_and_row = on_stack(_TWO_ROWS)[:dim], on_stack(2)
    for row in range(len(out)):
        seed_and_row[0], seed_and_row[1] = np.int64(seed).view(np.float64), np.int64(row).view(np.float64)
        copy(out[row], point)
        _draw_row(memory, scratch, point, seed_and_row)
        copy(point, out[row])


@functools.cache
def integrand() -> Any:
    return as_integrand(evaluate())
