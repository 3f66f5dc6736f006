"""Draws by rejection. A proposal is dropped as soon as the networks still to come could not save it."""

import math
from typing import Any

from numba import int64

from ..language.simd import (
    F32,
    F64,
    I64,
    Array,
    Value,
    Variable,
    constant,
    kernel,
    loop,
    loop_at_least_once,
    scratch,
    select,
)
from ..layout import ALPHA, BOUND
from .ensemble import Tilt
from .random import Streams, draw_noise, noise_height
from .sampler import Sampler
from .signatures import MODEL, writes
from .tiles import TILE, each_tile, each_vector, load_listed, padded, strip, tile

_BATCH = 32 * TILE  # proposals that meet each network together, so that the survivors still fill their tiles
_SLACK = 1e-4  # of a bound, for the rounding of a float32 sum


@kernel(MODEL, int64, int64, writes(2))
def draw(model: Any, seed: Value, first_item: Value, out: Array) -> Value:
    """Make one proposal for each row of `out`, pack the accepted ones at its start, and return their number."""
    sampler, tilt, accepted, dim = Sampler(model.base), Tilt(model), Variable(0), out.shape[1]
    points, noise, limits = tile(F64, dim), tile(F32, noise_height(dim)), strip(F64)
    rows, thresholds = scratch(F64, _BATCH, dim), scratch(F64, _BATCH + TILE)
    places, totals, gains = scratch(I64, _BATCH), scratch(F32, _BATCH + TILE), model.ensemble.gains
    n_networks = gains.shape[0]
    reach = scratch(F64, n_networks + 1)  # the most that the networks from each one on can add
    reach[n_networks] = 0.0
    for done in loop(n_networks):
        alpha, bound = abs(gains[n_networks - 1 - done, ALPHA]), gains[n_networks - 1 - done, BOUND]
        reach[n_networks - 1 - done] = reach[n_networks - done] + select(alpha > 0.0, alpha * bound * (1 + _SLACK), 0.0)

    for start, size in each_tile(out.shape[0], _BATCH):
        alive = Variable(0)
        for first, count in each_tile(size):
            for at in each_vector(count):
                streams = Streams(seed, first_item + start + first + at, constant(0, I64))
                log_uniform, word = draw_noise(streams, dim, at, noise)
                sampler.draw(streams, word, noise, at, points)
                limits[at] = select(tilt.inside(points, at), log_uniform.to(F64) + model.ceiling, math.inf)
            for at in loop(count):
                for column in loop_at_least_once(dim):
                    rows[alive, column] = points[column, at]
                places[alive], thresholds[alive], totals[alive] = alive, limits[at], 0.0
                alive.add((limits[at] < math.inf).to(I64) & (limits[at] <= reach[0]).to(I64))
        for index in loop(n_networks):
            survivors = Variable(0)
            for first, count in each_tile(alive.get()):
                load_listed(rows, places.skip(first), count, points)
                for at in each_vector(padded(count)):
                    tilt.total[at] = totals.lanes(first + at)
                tilt.add_networks((index, index + 1), points, count)
                for at in loop(count):
                    total, threshold = tilt.total[at], thresholds[first + at]
                    places[survivors], thresholds[survivors], totals[survivors] = places[first + at], threshold, total
                    survivors.add((threshold <= total.to(F64) + reach[index + 1]).to(I64))
            alive.set(survivors)
        for at in loop(alive):
            for column in loop_at_least_once(dim):
                out[accepted + at, column] = rows[places[at], column]
        accepted.add(alive)
    return accepted
