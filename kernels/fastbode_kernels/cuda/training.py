"""AdamW on the logistic loss. No step waits for the host, and no sum uses an atomic.

A block takes a tile of the batch through the network in shared memory, where each sample has `stride` values:
its features, each layer's outputs, and its z. A thread owns a 4 x 4 patch of each product, so every width and the
tile are padded to a multiple of 4. Padded weights are 0 and never updated, and padded samples have no loss.
Every barrier is in a loop whose bounds are the same for the whole block.

A small step stays in one block, which takes many steps in a launch. A large one is two launches: blocks write
their own gradients, and then a thread for each weight adds them up and updates it.

`state` has four rows: the weights, both moments, and 1 where a weight is not padding.
"""

from typing import Any, NamedTuple

from numba.cuda import types
from numpy import float32, int64, uint32, uint64

from ..formulas.network import adam_moments, adam_weight, loss_slope
from ..layout import HATS
from . import features
from .features import InputMap
from .maths import on_device
from .network import activate, padded, slope, squash
from .products import add_ab, add_abt, add_atb, load, store, zeros
from .random import Stream, words
from .runtime import ONE, QUAD_BYTES, ZERO, Array, Quad, Single, cuda, inline, kernel, load_quad, split, store_quad

_loss_slope, _adam_moments, _adam_weight = on_device(loss_slope), on_device(adam_moments), on_device(adam_weight)


class Learner(NamedTuple):
    input_map: InputMap
    widths: Array
    columns: Array
    tables: Array
    activation: int
    bound: Single
    n_weights: int  # with the padding
    stride: int
    tile_length: int


class Layer(NamedTuple):
    n_in: int
    n_out: int
    start: int  # of its matrix
    source: int  # where its inputs are in a sample. Its outputs follow them


class Batches(NamedTuple):
    positives: Array
    negatives: Array
    n_positives: int
    n_negatives: int
    dim: int
    size: int  # from each class
    seed: int
    first_step: int


class Optimiser(NamedTuple):
    schedule: Array  # for each step: the rate over Adam's first correction, the second's inverse, the decay
    beta1: Single
    beta2: Single
    share1: Single  # 1 - beta1, subtracted before rounding
    share2: Single


@inline
def _pick(batches: Batches, step: int, sample: int, n_rows: int) -> Any:
    a, b, c, d = words(Stream(batches.seed, sample >> 2, batches.first_step + step), 0)
    word = (d if sample & 1 else c) if sample & 2 else (b if sample & 1 else a)
    return int64((word * uint64(n_rows)) >> uint64(32))


@inline
def _load_tile(learner: Learner, batches: Batches, step: int, first: int, count: int, tile: Array) -> None:
    """Write each sample's z, and clear the padding of its features. Padded samples repeat the last."""
    input_map = learner.input_map
    for item in range(cuda.threadIdx.x, padded(count) * input_map.dim, cuda.blockDim.x):
        sample, column = split(item, input_map.dim)
        row, index = input_map.column_start + column, first + min(sample, count - 1)
        pick = _pick(batches, step, index, batches.n_positives if index < batches.size else batches.n_negatives)
        if index < batches.size:
            z = features.standardise(learner.columns, row, batches.positives, pick * batches.dim)
        else:
            z = features.standardise(learner.columns, row, batches.negatives, pick * batches.dim)
        tile[(sample + 1) * learner.stride - input_map.dim + column] = z
        if column == 0:
            store_quad(tile, sample * learner.stride + padded(learner.widths[0]) - 4, (ZERO, ZERO, ZERO, ZERO))
    cuda.syncthreads()


@inline
def _expand_tile(learner: Learner, count: int, tile: Array) -> None:
    input_map = learner.input_map
    for item in range(cuda.threadIdx.x, count * input_map.dim, cuda.blockDim.x):
        sample, column = split(item, input_map.dim)
        at, z_at = sample * learner.stride, (sample + 1) * learner.stride - input_map.dim
        if input_map.kind == HATS:
            knot, ramp, _ = features.locate(input_map, learner.tables, column, tile[z_at + column])
            for hat in range(input_map.n_knots):
                height = ONE - ramp if hat == knot else ramp if hat == knot + 1 else ZERO
                tile[at + column * input_map.n_knots + hat] = height
        else:
            features.expand(input_map, learner.tables, column, tile, z_at, at)
    cuda.syncthreads()


@inline
def _activated(kind: int, x: Quad) -> Quad:
    return activate(kind, x[0]), activate(kind, x[1]), activate(kind, x[2]), activate(kind, x[3])


@inline
def _times_slopes(kind: int, x: Quad, h: Quad) -> Quad:
    return x[0] * slope(kind, h[0]), x[1] * slope(kind, h[1]), x[2] * slope(kind, h[2]), x[3] * slope(kind, h[3])


@inline
def _forward(learner: Learner, weights: Array, count: int, n_positive: int, scale: Single, tile: Array) -> int:
    """Leave the loss's derivative in each sample's output, and return that output's place.

    A patch's samples are a quarter of the tile apart, so that neighbouring threads read different banks.
    """
    n_layers, stride, quarter = len(learner.widths) - 1, learner.stride, padded(count) >> 2
    source, start = 0, 0
    for depth in range(n_layers):
        n_in, n_out = padded(learner.widths[depth]), padded(learner.widths[depth + 1])
        for item in range(cuda.threadIdx.x, quarter * (n_out >> 2), cuda.blockDim.x):
            first, quad = split(item, n_out >> 2)
            inputs, column = first * stride + source, start + 4 * quad
            bias = load_quad(weights, column + n_in * n_out)
            sums = add_ab((bias, bias, bias, bias), (tile, inputs, quarter * stride), (weights, column, n_out), n_in)
            for row in range(4):
                sample, outputs = first + row * quarter, sums[row]
                if depth + 1 < n_layers:
                    outputs = _activated(learner.activation, outputs)
                else:
                    logit, steepness = squash(outputs[0], learner.bound)
                    error = _loss_slope(logit, sample < n_positive) * steepness * scale
                    outputs = error if sample < count else ZERO, ZERO, ZERO, ZERO
                store_quad(tile, sample * stride + source + n_in + 4 * quad, outputs)
        cuda.syncthreads()
        source, start = source + n_in, start + (n_in + 1) * n_out
    return source


@inline
def _add_gradient(layer: Layer, count: int, stride: int, tile: Array, gradient: Array, is_first: bool) -> None:
    n_in, n_out, start, source = layer
    for item in range(cuda.threadIdx.x, (n_in >> 2) * (n_out >> 2), cuda.blockDim.x):
        i, unit = split(item, n_out >> 2)
        inputs, errors, at = source + 4 * i, source + n_in + 4 * unit, start + 4 * (i * n_out + unit)
        sums = zeros() if is_first else load(gradient, at, n_out)
        store(gradient, at, n_out, add_atb(sums, (tile, inputs, stride), (tile, errors, stride), count))
    # The last threads take the biases, since they have the fewest patches.
    for unit in range(cuda.blockDim.x - 1 - cuda.threadIdx.x, n_out, cuda.blockDim.x):
        at = start + n_in * n_out + unit
        total, error = ZERO if is_first else gradient[at], source + n_in + unit
        while error < count * stride:
            total, error = total + tile[uint32(error)], error + stride
        gradient[at] = total
    cuda.syncthreads()


@inline
def _pass_back(layer: Layer, activation: int, count: int, stride: int, tile: Array, weights: Array) -> None:
    """Replace a layer's inputs by their derivatives."""
    (n_in, n_out, start, source), quarter = layer, count >> 2
    for item in range(cuda.threadIdx.x, (n_in >> 2) * quarter, cuda.blockDim.x):
        quad, first = split(item, quarter)
        errors, rows = first * stride + source + n_in, start + 4 * quad * n_out
        sums = add_abt(zeros(), (tile, errors, quarter * stride), (weights, rows, n_out), n_out)
        for row in range(4):
            at = (first + row * quarter) * stride + source + 4 * quad
            store_quad(tile, at, _times_slopes(activation, sums[row], load_quad(tile, at)))
    cuda.syncthreads()


@inline
def _backward(
    learner: Learner, weights: Array, count: int, top: int, tile: Array, gradient: Array, is_first: bool
) -> None:
    source, start = top, learner.n_weights
    for depth in range(len(learner.widths) - 2, -1, -1):
        n_in, n_out = padded(learner.widths[depth]), padded(learner.widths[depth + 1])
        source, start = source - n_in, start - (n_in + 1) * n_out
        layer = Layer(n_in, n_out, start, source)
        _add_gradient(layer, count, learner.stride, tile, gradient, is_first)
        if depth:
            _pass_back(layer, learner.activation, count, learner.stride, tile, weights)


@inline
def _sum_gradients(
    learner: Learner, batches: Batches, state: Array, gradients: Array, step: int, first: int, last: int, tile: Array
) -> None:
    """This block's share of the samples from `first` up to `last`. The first tile of a step overwrites."""
    length, scale = learner.tile_length, ONE / float32(2 * batches.size)
    own_first, gradient = cuda.blockIdx.x * length, gradients[cuda.blockIdx.x * learner.n_weights :]
    for start in range(first + own_first, last, cuda.gridDim.x * length):
        count = min(length, last - start)
        _load_tile(learner, batches, step, start, count, tile)
        _expand_tile(learner, padded(count), tile)
        top = _forward(learner, state, count, batches.size - start, scale, tile)
        _backward(learner, state, padded(count), top, tile, gradient, start == own_first)


@inline
def _update(optimiser: Optimiser, state: Array, n_weights: int, at: int, gradient: Single, step: int) -> None:
    if state[3 * n_weights + at] == ZERO:
        return
    schedule, beta1, beta2, share1, share2 = optimiser
    mean, square = state[n_weights + at], state[2 * n_weights + at]
    mean, square = _adam_moments(gradient, mean, square, beta1, beta2, share1, share2)
    state[at] = _adam_weight(state[at], mean, square, schedule[step, 0], schedule[step, 1], schedule[step, 2])
    state[n_weights + at], state[2 * n_weights + at] = mean, square


@kernel
def train_in_block(
    learner: Learner, batches: Batches, optimiser: Optimiser, state: Array, gradients: Array, first: int, last: int
) -> None:
    tile = cuda.shared.array(0, types.float32, QUAD_BYTES)
    for step in range(first, last):
        _sum_gradients(learner, batches, state, gradients, step, 0, 2 * batches.size, tile)
        for at in range(cuda.threadIdx.x, learner.n_weights, cuda.blockDim.x):
            _update(optimiser, state, learner.n_weights, at, gradients[at], step)
        cuda.syncthreads()


@kernel
def spread_gradients(
    learner: Learner, batches: Batches, state: Array, gradients: Array, step: int, first: int, last: int
) -> None:
    tile = cuda.shared.array(0, types.float32, QUAD_BYTES)
    _sum_gradients(learner, batches, state, gradients, step, first, last, tile)


@kernel
def spread_wide_gradients(
    learner: Learner, batches: Batches, state: Array, gradients: Array, tiles: Array, step: int, first: int, last: int
) -> None:
    """For samples too wide for shared memory. A barrier orders a block's use of global memory just as well."""
    tile = tiles[cuda.blockIdx.x * learner.tile_length * learner.stride :]
    _sum_gradients(learner, batches, state, gradients, step, first, last, tile)


@kernel
def spread_update(optimiser: Optimiser, state: Array, gradients: Array, n_weights: int, step: int) -> None:
    for at in range(cuda.grid(1), n_weights, cuda.gridsize(1)):
        gradient = ZERO
        for part in range(at, len(gradients), n_weights):
            gradient += gradients[part]
        _update(optimiser, state, n_weights, at, gradient, step)
