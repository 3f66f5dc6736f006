"""Forward and backward passes of one network over a tile."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from .. import layout
from ..language.formulas.network import ACTIVATION_SLOPES, ACTIVATIONS, squash
from ..language.simd import F32, Array, Value, Variable, cases, constant, either, loop, maximum, select, when
from ..language.simd.products import product
from ..layout import RELU
from .tiles import each_vector, fill

_UNFUSED = [kind for kind in range(len(ACTIVATIONS)) if kind != RELU]  # ReLU is a floor in the matrix products


class TileLayer(NamedTuple):
    n_in: Value
    n_out: Value
    weight_start: Value
    inputs: Array


class Sizes(NamedTuple):
    """The tile heights that suffice for any network of an ensemble."""

    columns: Value
    widest: Value
    stack: Value  # all layers, one above the other, each followed by a spare row


def measure(ensemble: Any) -> Sizes:
    columns, widest, stack = Variable(1), Variable(1), Variable(1)
    for index in loop(ensemble.networks.shape[0]):
        network, total = TileNetwork(ensemble, index), Variable(0)
        for layer in loop(network.n_layers + 1):
            widest.set(maximum(widest, network.widths[layer]))
            total.add(network.widths[layer] + 1)
        columns.set(maximum(columns, ensemble.networks[index, layout.N_COLUMNS]))
        stack.set(maximum(stack, total))
    return Sizes(columns.get(), widest.get(), stack.get())


class TileNetwork:
    """One network of an ensemble. Its passes work in `stack`, a tile that starts with the features."""

    def __init__(self, ensemble: Any, index: Value | int, weights: Array | None = None) -> None:
        row = ensemble.networks.row(index)
        self.activation, self.n_layers = row[layout.ACTIVATION], row[layout.N_LAYERS]
        self.widths = ensemble.widths.skip(row[layout.WIDTH_START])
        self.weights = weights or ensemble.weights.skip(row[layout.WEIGHT_START])
        self.alpha, self.bound = (ensemble.gains[index, field].to(F32) for field in (layout.ALPHA, layout.BOUND))

    def _floor(self, is_hidden: Value) -> Value:
        return select(is_hidden & self.activation.equals(RELU), constant(0, F32), -math.inf)

    def _matrix(self, layer: TileLayer) -> Array:
        return self.weights.skip(layer.weight_start, (layer.n_in + 1, layer.n_out))

    def forward(self, stack: Array, count: Value, *, keep: bool) -> Array:
        """Return the outputs before bounding. Only with `keep` does `stack` end up holding every layer."""
        fused = self.activation.equals(RELU) & (self.n_layers > 1) & int(not keep)
        n_stored = select(fused, self.n_layers - 2, self.n_layers)
        row, weight_start = Variable(0), Variable(0)
        for index in loop(n_stored):
            layer = TileLayer(self.widths[index], self.widths[index + 1], weight_start.get(), stack.skip(row))
            row.add(layer.n_in + 1)
            weight_start.add((layer.n_in + 1) * layer.n_out)
            self._dense(layer, count, stack.skip(row), is_hidden=index + 1 < self.n_layers)
        if not keep:
            with when(fused):
                layer = TileLayer(self.widths[n_stored], self.widths[n_stored + 1], weight_start.get(), stack.skip(row))
                row.add(layer.n_in + 1)
                self._last_two(layer, count, stack.row(row))
        return stack.row(row)

    def _dense(self, layer: TileLayer, count: Value, out: Array, is_hidden: Value) -> None:
        matrix, floor = self._matrix(layer), self._floor(is_hidden)

        def finish(units: list[Value], at: Value, sums: list[Value]) -> None:
            for unit, total in zip(units, sums, strict=True):
                out[unit, at] = maximum(total, floor)

        product(layer.inputs, (layer.n_in, layer.n_out), count, lambda i, j: matrix[i, j], finish, biased=True)
        for activation in cases(select(is_hidden, self.activation, RELU), _UNFUSED):
            for unit in loop(layer.n_out):
                for at in each_vector(count):
                    out[unit, at] = ACTIVATIONS[activation](out.lanes(unit, at))

    def _last_two(self, layer: TileLayer, count: Value, out: Array) -> None:
        """The last hidden ReLU layer, summed into the output straight from the registers."""
        matrix = self._matrix(layer)
        last = self.weights.skip(layer.weight_start + (layer.n_in + 1) * layer.n_out)
        for at in each_vector(count):
            out[at] = last[layer.n_out].spread()

        def finish(units: list[Value], at: Value, sums: list[Value]) -> None:
            output = out.lanes(at, width=sums[0].width)
            for unit, total in zip(units, sums, strict=True):
                # With a floor of +0, LLVM emits a compare and a mask in place of one max.
                output = output + maximum(total, -0.0) * last[unit]
            out[at] = output

        product(layer.inputs, (layer.n_in, layer.n_out), count, lambda i, j: matrix[i, j], finish, biased=True)

    def squash(self, outputs: Array, count: Value) -> None:
        """Apply the bound, if there is one, in place."""
        with when(self.bound < math.inf):
            for at in each_vector(count):
                outputs[at] = squash(outputs.lanes(at), self.bound)

    def set_bias_rows(self, stack: Array, count: Value) -> None:
        """A row of ones under each layer's inputs gives the bias gradient from the same product."""
        row = Variable(0)
        for index in loop(self.n_layers):
            row.add(self.widths[index] + 1)
            fill(stack.row(row - 1), count, 1.0)

    def extent(self) -> tuple[Value, Value]:
        """The row of the output in the stack, and the number of weights."""
        row, n_weights = Variable(0), Variable(0)
        for index in loop(self.n_layers):
            row.add(self.widths[index] + 1)
            n_weights.add((self.widths[index] + 1) * self.widths[index + 1])
        return row.get(), n_weights.get()

    def backward(
        self,
        stack: Array,
        deltas: tuple[Array, Array],
        count: Value,
        visit: Callable[[TileLayer, Array], None] | None = None,
    ) -> Array:
        """Propagate the derivative in the output, row 0 of deltas[0], and return the tile it ends in.

        With `visit`, call it on each layer and the derivatives in that layer's outputs. Without, go on through
        the first layer, to the derivatives in the features.
        """
        row, weight_start = (Variable(end) for end in self.extent())
        for done in loop(self.n_layers):
            index = self.n_layers - 1 - done
            n_in, n_out = self.widths[index], self.widths[index + 1]
            row.add(-(n_in + 1))
            weight_start.add(-(n_in + 1) * n_out)
            layer = TileLayer(n_in, n_out, weight_start.get(), stack.skip(row))
            odd = (done & 1).equals(1)
            later, earlier = deltas[0].unless(odd, deltas[1]), deltas[1].unless(odd, deltas[0])
            if visit:
                visit(layer, later)
            with when(index >= (1 if visit else 0)):
                self._pull_back(layer, later, count, earlier, is_hidden=index > 0)
        return deltas[0].unless((self.n_layers & 1).equals(1), deltas[1])

    def _pull_back(self, layer: TileLayer, later: Array, count: Value, earlier: Array, is_hidden: Value) -> None:
        matrix, floor = self._matrix(layer), self._floor(is_hidden)

        def finish(units: list[Value], at: Value, sums: list[Value]) -> None:
            for unit, total in zip(units, sums, strict=True):
                earlier[unit, at] = select(layer.inputs.lanes(unit, at, width=total.width) > floor, total, 0.0)

        for is_output in either(layer.n_out.equals(1)):
            if is_output:
                for unit in loop(layer.n_in):
                    weight = matrix[unit, 0]
                    for at in each_vector(count):
                        finish([unit], at, [later.lanes(0, at) * weight])
            else:
                product(later, (layer.n_out, layer.n_in), count, lambda j, i: matrix[i, j], finish, biased=False)
        for activation in cases(select(is_hidden, self.activation, RELU), _UNFUSED):
            for unit in loop(layer.n_in):
                for at in each_vector(count):
                    slope = ACTIVATION_SLOPES[activation](layer.inputs.lanes(unit, at))
                    earlier[unit, at] = earlier.lanes(unit, at) * slope
