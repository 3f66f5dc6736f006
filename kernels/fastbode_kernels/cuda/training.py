"""AdamW on the logistic loss. No step waits for the host, and no sum uses an atomic.

A block takes a tile of the batch through the network in shared memory, where each sample has `stride` values:
its features, each layer's outputs, and its z. Every width and the tile are padded to a multiple of 4, as `layers`
needs. Padded weights are 0 and never updated, and padded samples have no loss.
Every barrier is in a loop whose bounds are the same for the whole block.

A small step stays in one block, which takes many steps in a launch. A large one is two launches: blocks write
their own gradients, and then a thread for each weight adds them up and updates it.

`state` has four rows: the weights, both moments, and 1 where a weight is not padding.
"""

from typing import Any, NamedTuple

from numba.cuda import types
from numpy import float32, int64, uint64

from ..language.formulas import network as formulas
from ..layout import HATS
from . import features
from .features import InputMap
from .layers import BlockLayer, activated, add_gradient, pass_back, weighted_sums
from .maths import on_device
from .network import padded, squash
from .random import Stream, words
from .runtime import ONE, QUAD_BYTES, ZERO, Array, Single, cuda, inline, kernel, split, store_quad

_loss_slope = on_device(formulas.loss_slope)
adam_moments, adam_weight = on_device(formulas.adam_moments), on_device(formulas.adam_weight)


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
def _forward(learner: Learner, weights: Array, count: int, n_positive: int, scale: Single, tile: Array) -> int:
    """Leave the loss's derivative in each sample's output, and return that output's place."""
    n_layers, stride, quarter = len(learner.widths) - 1, learner.stride, padded(count) >> 2
    source, start = 0, 0
    for depth in range(n_layers):
        n_in, n_out = padded(learner.widths[depth]), padded(learner.widths[depth + 1])
        for item in range(cuda.threadIdx.x, quarter * (n_out >> 2), cuda.blockDim.x):
            first, quad = split(item, n_out >> 2)
            sums = weighted_sums(BlockLayer(n_in, n_out, start, source), first, quad, quarter, stride, tile, weights)
            for row in range(4):
                sample, outputs = first + row * quarter, sums[row]
                if depth + 1 < n_layers:
                    outputs = activated(learner.activation, outputs)
                else:
                    logit, steepness = squash(outputs[0], learner.bound)
                    error = _loss_slope(logit, sample < n_positive) * steepness * scale
                    outputs = error if sample < count else ZERO, ZERO, ZERO, ZERO
                store_quad(tile, sample * stride + source + n_in + 4 * quad, outputs)
        cuda.syncthreads()
        source, start = source + n_in, start + (n_in + 1) * n_out
    return source


@inline
def _backward(
    learner: Learner, weights: Array, count: int, top: int, tile: Array, gradient: Array, is_first: bool
) -> None:
    source, start, team = top, learner.n_weights, (cuda.threadIdx.x, cuda.blockDim.x)
    for depth in range(len(learner.widths) - 2, -1, -1):
        n_in, n_out = padded(learner.widths[depth]), padded(learner.widths[depth + 1])
        source, start = source - n_in, start - (n_in + 1) * n_out
        layer = BlockLayer(n_in, n_out, start, source)
        add_gradient(layer, team, count, learner.stride, tile, gradient, is_first)
        cuda.syncthreads()
        if depth:
            pass_back(layer, team, learner.activation, True, count, learner.stride, tile, weights)
            cuda.syncthreads()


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
    mean, square = adam_moments(gradient, mean, square, beta1, beta2, share1, share2)
    state[at] = adam_weight(state[at], mean, square, schedule[step, 0], schedule[step, 1], schedule[step, 2])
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
