"""One layer of a network on a tile of samples, shared out among a block's threads.

Each sample has `stride` values in the tile, where a layer's outputs follow its inputs. A thread owns a 4 x 4 patch
of each product, so every width and the count of samples are multiples of 4. A barrier must follow each function.
"""

from typing import NamedTuple, TypeAlias

from numpy import uint32

from .network import activate, slope
from .products import Patch, add_ab, add_abt, add_atb, load, store, zeros
from .runtime import ZERO, Array, Quad, inline, load_quad, split, store_quad

Team: TypeAlias = tuple[int, int]  # a thread's number in its block, and how many the block has


class BlockLayer(NamedTuple):
    n_in: int
    n_out: int
    start: int  # of its matrix
    source: int  # where its inputs are in a sample


@inline
def activated(kind: int, x: Quad) -> Quad:
    return activate(kind, x[0]), activate(kind, x[1]), activate(kind, x[2]), activate(kind, x[3])


@inline
def _times_slopes(kind: int, x: Quad, h: Quad) -> Quad:
    return x[0] * slope(kind, h[0]), x[1] * slope(kind, h[1]), x[2] * slope(kind, h[2]), x[3] * slope(kind, h[3])


@inline
def weighted_sums(
    layer: BlockLayer, first: int, quad: int, quarter: int, stride: int, tile: Array, weights: Array
) -> Patch:
    """Of four units. The samples are a quarter of the tile apart, so that neighbouring threads read different banks."""
    n_in, n_out, start, source = layer
    inputs, column = (tile, first * stride + source, quarter * stride), start + 4 * quad
    bias = load_quad(weights, column + n_in * n_out)
    return add_ab((bias, bias, bias, bias), inputs, (weights, column, n_out), n_in)


@inline
def add_gradient(
    layer: BlockLayer, team: Team, count: int, stride: int, tile: Array, gradient: Array, is_first: bool
) -> None:
    """From the derivatives that have replaced the layer's outputs. The first tile of a step overwrites."""
    (n_in, n_out, start, source), (thread, n_threads) = layer, team
    for item in range(thread, (n_in >> 2) * (n_out >> 2), n_threads):
        i, unit = split(item, n_out >> 2)
        inputs, errors, at = source + 4 * i, source + n_in + 4 * unit, start + 4 * (i * n_out + unit)
        sums = zeros() if is_first else load(gradient, at, n_out)
        store(gradient, at, n_out, add_atb(sums, (tile, inputs, stride), (tile, errors, stride), count))
    # The last threads take the biases, since they have the fewest patches.
    for unit in range(n_threads - 1 - thread, n_out, n_threads):
        at = start + n_in * n_out + unit
        total, error = ZERO if is_first else gradient[at], source + n_in + unit
        while error < count * stride:
            total, error = total + tile[uint32(error)], error + stride
        gradient[at] = total


@inline
def pass_back(
    layer: BlockLayer,
    team: Team,
    activation: int,
    is_activated: bool,
    count: int,
    stride: int,
    tile: Array,
    weights: Array,
) -> None:
    """Replace a layer's inputs by their derivatives, or by those before the activation that made them."""
    (n_in, n_out, start, source), quarter = layer, count >> 2
    for item in range(team[0], (n_in >> 2) * quarter, team[1]):
        quad, first = split(item, quarter)
        errors, rows = first * stride + source + n_in, start + 4 * quad * n_out
        sums = add_abt(zeros(), (tile, errors, quarter * stride), (weights, rows, n_out), n_out)
        for row in range(4):
            at, slopes = (first + row * quarter) * stride + source + 4 * quad, sums[row]
            store_quad(tile, at, _times_slopes(activation, slopes, load_quad(tile, at)) if is_activated else slopes)
