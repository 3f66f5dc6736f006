"""The whole AdamW loop on the logistic loss, in one call."""

from functools import partial
from typing import Any

from numba import float32

from ..language.formulas.network import loss_slope, squash_slope
from ..language.simd import F32, F64, I32, I64, LANES, WIDE, Array, Value, constant, kernel, lane_numbers, loop, select
from .features import InputMap
from .network import TileNetwork, measure
from .optimiser import Optimiser
from .random import Streams
from .signatures import ADAM, ENSEMBLE, reads, writes
from .tiles import clear, each_tile, each_vector, gather, padded, tile

_TILE = 64  # so that two layers of 64 units, their weights and their gradients share the first-level cache


class _Batches:
    """Draws a tile of a step's batch: the positives, then the negatives."""

    def __init__(self, positives: Array, negatives: Array, adam: Any) -> None:
        self.positives, self.negatives, self.adam = positives, negatives, adam
        self.points, self._picks = tile(F64, positives.shape[1], _TILE), tile(I32, 4, max(_TILE // 4, LANES))

    def load(self, step: Value, first: Value, count: Value) -> None:
        sizes = self.positives.shape[0], self.negatives.shape[0]
        for at in each_vector(padded(count) >> 2):
            item = (first >> 2) + at
            for i, word in enumerate(Streams(self.adam.seed, item, step).words(0)):
                is_positive = (lane_numbers().to(I32) + item.to(I32)) * 4 + i < self.adam.batch_size.to(I32)
                n_rows = select(is_positive, *(size.to(I32) for size in sizes))
                self._picks[i, at] = ((word.to(I64) * n_rows.to(I64)) >> 32).to(I32)

        def row_at(at: Value, i: int) -> Array:
            rows = self.negatives.unless(first + at + i < self.adam.batch_size, self.positives)
            return rows.row(self._picks[i % 4, (at >> 2) + i // 4].to(I64))

        gather(row_at, self.positives.shape[1], count, self.points)


@kernel(ENSEMBLE, writes(2, float32), reads(2), reads(2), ADAM, reads(1))
def train(ensemble: Any, state: Array, positives: Array, negatives: Array, adam: Any, rates: Array) -> None:
    sizes, optimiser, batches = measure(ensemble), Optimiser(state, adam, _TILE), _Batches(positives, negatives, adam)
    network = TileNetwork(ensemble, 0, optimiser.weights)
    input_map = InputMap(ensemble, 0, tile(F32, sizes.columns, _TILE))
    stack = tile(F32, sizes.stack, _TILE)
    deltas = (tile(F32, sizes.widest + WIDE, _TILE), tile(F32, sizes.widest + WIDE, _TILE))
    clear(*deltas)
    network.set_bias_rows(stack, constant(_TILE, I64))
    n_samples = 2 * adam.batch_size

    def add_gradient(first: Value, count: Value) -> None:
        input_map.apply(batches.points, count, stack)
        outputs = network.forward(stack, count, keep=True)
        network.squash(outputs, count)
        for at in each_vector(count):
            sample, logit = lane_numbers().to(I32) + (first + at).to(I32), outputs.lanes(at)
            error = loss_slope(logit, sample < adam.batch_size.to(I32))
            slope = error * squash_slope(logit, network.bound) * (1.0 / n_samples.to(F32))
            deltas[0][0, at] = select(sample >= n_samples.to(I32), 0.0, slope)
        network.backward(stack, deltas, count, partial(optimiser.add_gradient, count))

    for step in loop(rates.shape[0]):
        for first, count in each_tile(n_samples, _TILE):
            batches.load(adam.first_step + step, first, count)
            add_gradient(first, padded(count))
        optimiser.step(rates[step])
    optimiser.write_back(state)
