"""The networks at one point, with a layer's outputs across the lanes."""

import math

from ... import layout
from ...language.formulas.network import ACTIVATION_SLOPES, ACTIVATIONS, squash, squash_slope
from ...language.simd import (
    F32,
    F64,
    I32,
    I64,
    Array,
    Value,
    Variable,
    cases,
    constant,
    either,
    lane_numbers,
    loop,
    repeat,
    select,
    sum_lanes,
    when,
)
from ...language.simd.ir_calls import Memory, routine
from ...layout import RELU
from ..packing import GAINS, N_NETWORKS, NETWORKS, OVERRUN, TALLEST, WEIGHTS, WIDEST, WIDTH, WIDTHS
from .features import InputMap, Units

_KINDS = range(len(ACTIVATIONS))


def _dot(weights: Array, padded: Array, size: Value) -> Value:
    """`padded` holds zeros from `size` to the end of its last vector, which cancel the weights beyond."""
    total = Variable(constant(0, F32, WIDTH))
    for at in loop(size, step=WIDTH):
        total.add(weights.lanes(at, width=WIDTH) * padded.lanes(at, width=WIDTH))
    return sum_lanes(total.get())


def multiply(inputs: Units, matrix: Array, out: Array) -> None:
    """out = inputs @ matrix + bias, with as many running sums in registers as the layer has use for."""
    (bias, n_out), at = (matrix.shape[0] - 1, matrix.shape[1]), Variable(0)
    for width, least in ((OVERRUN, OVERRUN - 2 * WIDTH), (4 * WIDTH, 2 * WIDTH), (2 * WIDTH, WIDTH), (WIDTH, 0)):
        with repeat(lambda least=least: n_out - at > least):  # type: ignore[misc]
            total = Variable(matrix.lanes(bias, at, width=width))
            for position in loop(inputs.n_listed):
                unit = inputs.number(position)
                total.add(matrix.lanes(unit, at, width=width) * inputs.values[unit])
            out[at] = total
            at.add(width)


class PointNetwork:
    """One network. `stack` holds each layer's units in turn, with OVERRUN spare places after each."""

    def __init__(self, memory: Memory, row: Array, stack: Units) -> None:
        self.activation, self.n_layers, self._stack = row[layout.ACTIVATION], row[layout.N_LAYERS], stack
        self.widths = memory.section(WIDTHS, I64, 0).skip(row[layout.WIDTH_START])
        self._weights = memory.section(WEIGHTS, F32, 0).skip(row[layout.WEIGHT_START])
        self._first_unit, self._first_weight = Variable(0), Variable(0)  # of the current layer

    def _shape(self, layer: Value) -> tuple[Value, Value]:
        return self.widths[layer] + 1, self.widths[layer + 1]

    def _layer(self, layer: Value) -> tuple[Units, Array]:
        return self._stack.skip(self._first_unit), self._weights.skip(self._first_weight, self._shape(layer))

    def _move(self, layer: Value, direction: int) -> None:
        height, n_out = self._shape(layer)
        self._first_unit.add(direction * (self.widths[layer] + OVERRUN))
        self._first_weight.add(direction * height * n_out)

    def _activate(self, units: Units, size: Value, is_last: Value) -> None:
        for kind in cases(self.activation, _KINDS):
            for at in loop(size, step=WIDTH):
                inside = lane_numbers(WIDTH).to(I32) < (size - at).to(I32)
                units.values[at] = select(inside, ACTIVATIONS[kind](units.values.lanes(at, width=WIDTH)), 0.0)
        for is_sparse in either(self.activation.equals(RELU) & ~is_last):
            (units.list_nonzero if is_sparse else units.list_all)(size)

    def forward(self, keep: Value) -> Value:
        """The output before its bound. The last layer is a dense product, so only `keep` needs its list."""
        output, last = Variable(constant(0, F32)), self.n_layers - 1
        for layer in loop(last):
            inputs, matrix = self._layer(layer)
            self._move(layer, 1)
            outputs = self._stack.skip(self._first_unit)
            multiply(inputs, matrix, outputs.values)
            self._activate(outputs, matrix.shape[1], (layer + 1).equals(last) & ~keep)
        inputs, weights, size = self._layer(last)[0], self._weights.skip(self._first_weight), self.widths[last]
        for is_additive in either(last.equals(0)):
            if not is_additive:
                output.set(_dot(weights, inputs.values, size))
                continue
            for position in loop(inputs.n_listed):
                unit = inputs.number(position)
                output.add(weights[unit] * inputs.values[unit])
        return output + weights[size]

    def backward(self, slope: Value, spare: tuple[Array, Array]) -> Array:
        """The derivatives in the listed features, from `slope`, the derivative in the unbounded output."""
        spare[0][0] = select(lane_numbers(WIDTH).equals(0), slope, 0.0)
        for done in loop(self.n_layers):
            layer, is_odd = self.n_layers - 1 - done, (done & 1).equals(1)
            above, below = spare[0].unless(is_odd, spare[1]), spare[1].unless(is_odd, spare[0])
            inputs, matrix = self._layer(layer)
            for at in loop(select(layer > 0, self.widths[layer], 0), step=WIDTH):
                below[at] = constant(0, F32, WIDTH)
            for position in loop(inputs.n_listed):
                unit = inputs.number(position)
                below[unit] = _dot(matrix.row(unit), above, matrix.shape[1])
            with when(layer > 0):
                # ReLU needs no slope, because only the units where it is 1 are listed.
                for kind in cases(self.activation, (kind for kind in _KINDS if kind != RELU)):
                    for at in loop(self.widths[layer], step=WIDTH):
                        steepness = ACTIVATION_SLOPES[kind](inputs.values.lanes(at, width=WIDTH))
                        below[at] = below.lanes(at, width=WIDTH) * steepness
                self._move(layer - 1, -1)
        return spare[0].unless((self.n_layers & 1).equals(1), spare[1])


@routine
def uncapped_tilt(memory: Memory, scratch: Memory, x: Array, gradient: Array) -> Value:
    """F(x). Its gradient is added to `gradient`, unless that is empty."""
    networks, gains = memory.section(NETWORKS, I64, 0, 9), memory.section(GAINS, F64, 0, 2)
    stack = Units(scratch.take(F32, memory[TALLEST]), scratch.take(I32, memory[TALLEST]))
    z, *spare = (scratch.take(F32, memory[WIDEST]) for _ in range(3))
    total, features_held, wants_gradient = Variable(constant(0, F64)), Variable(-1), gradient.shape[0] > 0
    for index in loop(memory[N_NETWORKS]):
        network, input_map = PointNetwork(memory, networks.row(index), stack), InputMap(memory, networks.row(index), z)
        with when(~input_map.identity.equals(features_held)):
            input_map.apply(x, network.widths[0], stack)
            features_held.set(input_map.identity)
        output = Variable(network.forward(keep=wants_gradient))
        alpha, bound = gains[index, layout.ALPHA], gains[index, layout.BOUND].to(F32)
        with when(bound < math.inf):
            output.set(squash(output, bound))
        total.add(alpha * output.to(F64))
        with when(wants_gradient):
            slope = squash_slope(output, bound) * alpha.to(F32)
            input_map.add_gradient(stack, network.backward(slope, (spare[0], spare[1])), gradient)
    return total.get()
