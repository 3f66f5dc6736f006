"""AdamW, and the gradient that it applies."""

from typing import Any

from ..language.formulas.network import adam_moments, adam_weight
from ..language.simd import (
    F32,
    F64,
    I32,
    LANES,
    WIDE,
    Array,
    Value,
    Variable,
    constant,
    either,
    lane_numbers,
    loop,
    maximum,
    repeat,
    scratch,
    select,
    sqrt,
    sum_lanes,
)
from ..language.simd.products import add_dot_products, add_outer_products
from .network import TileLayer
from .tiles import each_vector, fill


def _power(base: Value, exponent: Value) -> Value:
    result, square, remaining = Variable(constant(1, F64)), Variable(base), Variable(exponent)
    with repeat(lambda: remaining > 0):
        result.set(select((remaining & 1).equals(1), result * square, result))
        square.set(square * square)
        remaining.set(remaining >> 1)
    return result.get()


class Optimiser:
    """Works on a copy of the state that is padded to whole vectors."""

    def __init__(self, state: Array, adam: Any, tile_length: int) -> None:
        self._spare = scratch(F32, tile_length, WIDE)
        self.adam, self.size = adam, state.shape[1]
        self._state = scratch(F32, 5, (self.size + 2 * WIDE) & -LANES)
        self.weights, self._mean, self._square, self._average, self.gradient = map(self._state.row, range(5))
        self._n_rows = state.shape[0]  # 4 with an average
        for row in loop(5):
            fill(self._state.row(row), self._state.shape[1], 0.0)
        self._copy(state, self._state)
        self._faded = [Variable(_power(beta, adam.first_step)) for beta in (adam.beta1, adam.beta2)]

    def _copy(self, source: Array, target: Array) -> None:
        for row in loop(self._n_rows):
            for index in loop(self.size & -LANES, step=LANES):
                target[row, index] = source.lanes(row, index)
            for index in loop(self.size, start=self.size & -LANES):
                target[row, index] = source[row, index]

    def write_back(self, state: Array) -> None:
        self._copy(self._state, state)

    def add_gradient(self, count: Value, layer: TileLayer, later: Array) -> None:
        """From the derivatives in a layer's outputs."""
        for is_output in either(layer.n_out.equals(1)):
            if is_output:
                out = self.gradient.skip(layer.weight_start, (1, layer.n_in + 1))
                add_dot_products(later, layer.inputs, (1, layer.n_in + 1), count, out, height=1)
            else:
                shape = (layer.n_in + 1, layer.n_out)
                out = self.gradient.skip(layer.weight_start, shape)
                for is_wide in either(layer.n_out > LANES // 2):
                    if is_wide:
                        add_outer_products(layer.inputs, later, shape, count, out, self._spare)
                    else:
                        add_dot_products(layer.inputs, later, shape, count, out)

    def step(self, rate: Value) -> None:
        """Apply the gradient and clear it."""
        adam = self.adam
        for faded, beta in zip(self._faded, (adam.beta1, adam.beta2), strict=True):
            faded.set(faded * beta)
        stride, correction = (rate / (1.0 - self._faded[0])).to(F32), (1.0 / (1.0 - self._faded[1])).to(F32)
        decay = (1.0 - rate * adam.weight_decay).to(F32)
        blend = [value.to(F32) for value in (adam.beta1, adam.beta2, 1.0 - adam.beta1, 1.0 - adam.beta2)]
        for at in each_vector(self.size):
            mean, square = adam_moments(self.gradient.lanes(at), self._mean.lanes(at), self._square.lanes(at), *blend)
            self.weights[at] = adam_weight(self.weights.lanes(at), mean, square, stride, correction, decay)
            self._mean[at], self._square[at] = mean, square
            self.gradient[at] = constant(0, F32, LANES)

    def average(self, share: Value) -> None:
        for at in each_vector(self.size):
            self._average[at] = self._average.lanes(at) + share * (self.weights.lanes(at) - self._average.lanes(at))

    def shorten(self, start: Value | int, end: Value, width: Value, amount: Value) -> None:
        """The group lasso's step on the rows of weights between two places."""
        for row in loop((end - start) // width):
            weights, squares = self.weights.skip(start + row * width), Variable(constant(0, F32, LANES))
            for at in each_vector(width):
                values = select(lane_numbers().to(I32) < (width - at).to(I32), weights.lanes(at), 0.0)
                squares.add(values * values)
            factor = maximum(1.0 - amount / sqrt(sum_lanes(squares) + 1e-20), 0.0)
            for at in each_vector(width):
                weights[at] = weights.lanes(at) * select(lane_numbers().to(I32) < (width - at).to(I32), factor, 1.0)
