"""Forward and backward passes of one network for one row, all in float32.

A thread keeps its row's features and then each layer's outputs in `stack`, in local memory. All threads of a
warp read the same weights together, four in a load, so `resident` pads each row of a hidden layer's matrix.
"""

import math
from typing import Any, NamedTuple

from numpy import float32, int64, uint32

from .. import layout
from ..language.formulas import network as formulas
from ..layout import HATS, RELU
from .features import HAT_FEATURE, HAT_FIELDS, HAT_RAMP, HAT_SLOPE
from .maths import on_device
from .runtime import ONE, ZERO, Array, Quad, Single, inline, load_quad

_INFINITY = float32(math.inf)

activate, slope = on_device(formulas.ACTIVATIONS), on_device(formulas.ACTIVATION_SLOPES)
_squash, _squash_slope = on_device(formulas.squash), on_device(formulas.squash_slope)


class ThreadLayer(NamedTuple):
    n_in: int
    n_out: int
    stride: int  # between the rows of its matrix
    start: int  # of its matrix
    source: int  # where its inputs are in the stack
    target: int  # and its outputs


@inline
def squash(output: Single, bound: Single) -> tuple[Single, Single]:
    """The bounded output, and its derivative in the plain one."""
    if bound == _INFINITY:
        return output, ONE
    squashed = _squash(output, bound)
    return squashed, _squash_slope(squashed, bound)


@inline
def dot(left: Array, left_at: int, left_step: int, right: Array, right_at: int, right_step: int, n: int) -> Single:
    total = ZERO
    for i in range(n):
        # An unsigned index spares the check for a negative one.
        total += left[uint32(left_at + i * left_step)] * right[uint32(right_at + i * right_step)]
    return total


@inline
def padded(size: int) -> int:
    return (size + 3) & -4


@inline
def _add_scaled(sums: Quad, weights: Array, at: int, x: Single) -> Quad:
    a, b, c, d = load_quad(weights, at)
    return sums[0] + a * x, sums[1] + b * x, sums[2] + c * x, sums[3] + d * x


@inline
def _store(stack: Array, at: int, sums: Quad, floor: Single) -> None:
    stack[uint32(at)], stack[uint32(at + 1)] = max(sums[0], floor), max(sums[1], floor)
    stack[uint32(at + 2)], stack[uint32(at + 3)] = max(sums[2], floor), max(sums[3], floor)


@inline
def _dense(layer: ThreadLayer, weights: Array, stack: Array, floor: Single) -> None:
    """Sixteen outputs at a time are summed in registers, and the rest four at a time."""
    biases, n_wide = layer.start + layer.n_in * layer.stride, layer.stride & -16
    for unit in range(0, n_wide, 16):
        a, b = load_quad(weights, biases + unit), load_quad(weights, biases + unit + 4)
        c, d = load_quad(weights, biases + unit + 8), load_quad(weights, biases + unit + 12)
        at, source = layer.start + unit, layer.source
        while at < biases:  # `range` would add a dozen instructions to each pass
            x = stack[uint32(source)]
            a, b = _add_scaled(a, weights, at, x), _add_scaled(b, weights, at + 4, x)
            c, d = _add_scaled(c, weights, at + 8, x), _add_scaled(d, weights, at + 12, x)
            at, source = at + layer.stride, source + 1
        _store(stack, layer.target + unit, a, floor)
        _store(stack, layer.target + unit + 4, b, floor)
        _store(stack, layer.target + unit + 8, c, floor)
        _store(stack, layer.target + unit + 12, d, floor)
    for unit in range(n_wide, layer.stride, 4):
        a, at, source = load_quad(weights, biases + unit), layer.start + unit, layer.source
        while at < biases:
            a, at, source = _add_scaled(a, weights, at, stack[uint32(source)]), at + layer.stride, source + 1
        _store(stack, layer.target + unit, a, floor)


@inline
def _hat_row(layer: ThreadLayer, stack: Array, column: int) -> Any:
    return layer.start + int64(stack[HAT_FIELDS * column + HAT_FEATURE]) * layer.stride


@inline
def _sparse(layer: ThreadLayer, n_columns: int, weights: Array, stack: Array, floor: Single) -> None:
    """A first layer on hats, which reads two rows of its matrix for each column."""
    for unit in range(layer.n_out):
        total = weights[layer.start + layer.n_in * layer.stride + unit]
        for column in range(n_columns):
            at, ramp = _hat_row(layer, stack, column) + unit, stack[HAT_FIELDS * column + HAT_RAMP]
            total += weights[at] * (ONE - ramp) + weights[at + layer.stride] * ramp
        stack[layer.target + unit] = max(total, floor)


@inline
def n_stored_features(ensemble: Any, index: int) -> int:
    if ensemble.networks[index, layout.FEATURES] == HATS:
        return HAT_FIELDS * ensemble.networks[index, layout.N_COLUMNS]
    return ensemble.widths[ensemble.networks[index, layout.WIDTH_START]]


@inline
def forward(ensemble: Any, index: int, stack: Array) -> tuple[int, int]:
    """Return where the output, before bounding, is in the stack, and where the network's weights end."""
    networks, weights = ensemble.networks, ensemble.weights
    activation, n_layers = networks[index, layout.ACTIVATION], networks[index, layout.N_LAYERS]
    widths_at, start = networks[index, layout.WIDTH_START], networks[index, layout.WEIGHT_START]
    source, target = 0, n_stored_features(ensemble, index)
    for depth in range(n_layers):
        n_in, n_out = ensemble.widths[widths_at + depth], ensemble.widths[widths_at + depth + 1]
        is_hidden = depth + 1 < n_layers
        layer = ThreadLayer(n_in, n_out, padded(n_out) if is_hidden else 1, start, source, target)
        floor = ZERO if is_hidden and activation == RELU else -_INFINITY
        if depth == 0 and networks[index, layout.FEATURES] == HATS:
            _sparse(layer, networks[index, layout.N_COLUMNS], weights, stack, floor)
        elif is_hidden:
            _dense(layer, weights, stack, floor)
        else:
            stack[target] = weights[start + n_in] + dot(weights, start, 1, stack, source, 1, n_in)
        if is_hidden and activation != RELU:
            for at in range(target, target + n_out):
                stack[at] = activate(activation, stack[at])
        start += padded((n_in + 1) * layer.stride)
        source, target = target, target + layer.stride
    return source, start


@inline
def backward(ensemble: Any, index: int, stack: Array, top: int, end: int) -> None:
    """Carry stack[top], the derivative in the output, back to the features. `forward` gives `top` and `end`.

    Each hidden value is replaced by its derivative. Those in the features, or in z for hats, go above `top`.
    """
    networks, weights = ensemble.networks, ensemble.weights
    activation, n_layers = networks[index, layout.ACTIVATION], networks[index, layout.N_LAYERS]
    widths_at, start, target = networks[index, layout.WIDTH_START], end, top
    for depth in range(n_layers - 1, -1, -1):
        n_in, n_out = ensemble.widths[widths_at + depth], ensemble.widths[widths_at + depth + 1]
        stride = padded(n_out) if depth + 1 < n_layers else 1
        start -= padded((n_in + 1) * stride)
        source = target - padded(n_in) if depth else 0
        if depth == 0 and networks[index, layout.FEATURES] == HATS:
            for column in range(networks[index, layout.N_COLUMNS]):
                at, rise = _hat_row(ThreadLayer(n_in, n_out, stride, start, source, target), stack, column), ZERO
                for unit in range(n_out):
                    rise += (weights[at + stride + unit] - weights[at + unit]) * stack[target + unit]
                stack[top + 1 + column] = rise * stack[HAT_FIELDS * column + HAT_SLOPE]
        else:
            for i in range(n_in):
                total = dot(weights, start + i * stride, 1, stack, target, 1, n_out)
                if depth:
                    stack[source + i] = total * slope(activation, stack[source + i])
                else:
                    stack[top + 1 + i] = total
        target = source
