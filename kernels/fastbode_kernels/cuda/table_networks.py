"""The conditionals' networks: their marks on held-out rows, and their training. No sum uses an atomic.

A block takes a tile of rows through a network, as `layers` describes. The tile is in shared memory, or for a wide
network in the block's own part of `spare`: a barrier orders a block's use of global memory just as well. Every
barrier is under conditions that are the same for the whole block. Padded weights are 0 and get a gradient of 0.

In training each block has a network to itself, and takes many steps. The basis of KNOTS is one more layer, which
does not learn. A table of levels lies just before the first layer.
"""

from typing import NamedTuple

from numba.cuda import types
from numpy import float32

from ..language.formulas.conditionals import lasso_factor, tamed
from ..layout import RELU
from ..table_seam import KNOTS
from . import heads
from .heads import Head, Observed, Row
from .layers import BlockLayer, activated, add_gradient, pass_back, weighted_sums
from .maths import on_device
from .network import padded
from .runtime import ONE, QUAD_BYTES, ZERO, Array, Single, cuda, inline, kernel, load_quad, split, store_quad
from .training import adam_moments, adam_weight

_lasso_factor, _tamed = on_device(lasso_factor), on_device(tamed)


class Tiling(NamedTuple):
    stride: int  # values for each row
    length: int  # rows
    is_shared: int


class BlockNetwork(NamedTuple):
    widths: Array  # without the padding, and outside training then each input's source
    n_layers: int  # that learn
    weights: Array


class Gathers(NamedTuple):
    n_columns: int
    table: Array
    levels: Array  # [n_columns, n], as float32
    n: int


class Plan(NamedTuple):
    """One network's training. In a table, each is followed by its tiling and its widths."""

    n_steps: int
    batch_size: int
    n_layers: int
    n_weights: int  # that learn, with the padding
    kind: int
    n_gaussians: int
    n_states: int
    has_cells: int
    n_ends: int
    n_rows: int
    n_gathers: int
    table_size: int
    # The rest are offsets into the arrays of the kernel.
    features: int
    picks: int
    state: int  # the average, the two moments, the weights, and any basis
    spare: int  # the gradient, and any tile
    constants: int  # in `values`: Adam's four, the head's ends, and its table
    schedule: int  # there too, for each step: Adam's three numbers, the lasso's amount, and the average's share
    lessons: int  # each for all rows: the state, the target, any half of a cell, any two ends, any levels


class Sheet(NamedTuple):
    """One network's scoring, with one gain. It is in a table as a `Plan` is."""

    n_layers: int
    kind: int
    n_gaussians: int
    n_states: int
    has_cells: int
    n_ends: int
    n_rows: int
    n_gathers: int
    table_size: int
    # The rest are offsets into the arrays of the kernel.
    weights: int
    constants: int  # in `values`: the gain, the head's ends, and its table
    lessons: int  # as in a `Plan`


_PLAN, _SHEET, _TILING = len(Plan._fields), len(Sheet._fields), len(Tiling._fields)


@inline
def _look_up(network: BlockNetwork, gathers: Gathers, row: int, unit: int) -> Single:
    total = ZERO
    for gather in range(gathers.n_columns):
        total += gathers.table[int(gathers.levels[gather * gathers.n + row]) * network.widths[1] + unit]
    return total


@inline
def _forward(network: BlockNetwork, n_layers: int, n_gathers: int, count: int, stride: int, tile: Array) -> BlockLayer:
    """Return what would be the next layer, whose inputs are the last outputs.

    With any gathers, the places of the first layer's outputs hold what the levels add.
    """
    source, start, quarter = 0, 0, count >> 2
    for depth in range(n_layers):
        n_in, n_out = padded(network.widths[depth]), padded(network.widths[depth + 1])
        for item in range(cuda.threadIdx.x, quarter * (n_out >> 2), cuda.blockDim.x):
            first, quad = split(item, n_out >> 2)
            sums = weighted_sums(
                BlockLayer(n_in, n_out, start, source), first, quad, quarter, stride, tile, network.weights
            )
            for row in range(4):
                at, own = (first + row * quarter) * stride + source + n_in + 4 * quad, sums[row]
                if n_gathers and not depth:
                    more = load_quad(tile, at)
                    own = own[0] + more[0], own[1] + more[1], own[2] + more[2], own[3] + more[3]
                store_quad(tile, at, activated(RELU, own) if depth + 1 < network.n_layers else own)
        cuda.syncthreads()
        source, start = source + n_in, start + (n_in + 1) * n_out
    return BlockLayer(padded(network.widths[n_layers]), 0, start, source)


@inline
def _before(layer: BlockLayer, n_in: int) -> BlockLayer:
    return BlockLayer(n_in, layer.n_in, layer.start - (n_in + 1) * layer.n_in, layer.source - n_in)


@inline
def _load(
    network: BlockNetwork, gathers: Gathers, features: Array, start: int, count: int, stride: int, tile: Array
) -> None:
    n, n_inputs, sources = gathers.n, network.widths[0], network.widths[network.n_layers + 1 :]
    for item in range(cuda.threadIdx.x, count * network.widths[1] if gathers.n_columns else 0, cuda.blockDim.x):
        row, unit = split(item, network.widths[1])
        tile[row * stride + padded(n_inputs) + unit] = _look_up(network, gathers, start + row, unit)
    for item in range(cuda.threadIdx.x, padded(n_inputs) * count, cuda.blockDim.x):
        i, row = split(item, count)
        tile[row * stride + i] = features[sources[i] * n + start + row] if i < n_inputs else ZERO
    cuda.syncthreads()


@inline
def _for_row(head: Head, n_ends: int, ends: Array, n: int, row: int) -> Head:
    low = ends[row] if n_ends and head.low > -heads.INFINITY else head.low
    high = ends[n + row] if n_ends and head.high < heads.INFINITY else head.high
    return Head(head.kind, low, high, head.n_gaussians, head.n_states, head.table)


@inline
def _mark(sheet: Sheet, head: Head, outputs: Row, lessons: Array, row: int, out: Array) -> None:
    n, marks = sheet.n_rows, (ZERO, ZERO, ZERO)
    target = Observed(lessons[n + row], lessons[2 * n + row] if sheet.has_cells else ZERO, sheet.has_cells != 0)
    if head.kind == KNOTS:
        marks = heads.knot_results(head.table, outputs, target)
    elif head.n_gaussians:
        own = _for_row(head, sheet.n_ends, lessons[(2 + sheet.has_cells) * n :], n, row)
        marks = heads.gaussian_results(own, outputs, target)
    out[row], out[n + row], out[2 * n + row] = marks
    out[3 * n + row] = heads.state_log(head, outputs, int(lessons[row])) if head.n_states else ZERO


@kernel
def score_networks(
    sheets: Array,
    features: Array,
    all_lessons: Array,
    weights: Array,
    values: Array,
    spare: Array,
    out: Array,
    first: int,
    last: int,
) -> None:
    """Score the rows from `first` up to `last`. The sheets share the blocks equally, and the blocks share `spare`."""
    n_blocks = cuda.gridDim.x // sheets[0]
    which, block = split(cuda.blockIdx.x, n_blocks)
    shared, p = cuda.shared.array(0, types.float32, QUAD_BYTES), sheets[sheets[1 + which] :]
    sheet = Sheet(p[0], p[1], p[2], p[3], p[4], p[5], p[6], p[7], p[8], p[9], p[10], p[11])
    stride, length, is_shared = p[_SHEET], p[_SHEET + 1], p[_SHEET + 2]
    tile = shared if is_shared else spare[cuda.blockIdx.x * (len(spare) // cuda.gridDim.x & -4) :]
    constants, lessons, end = values[sheet.constants :], all_lessons[sheet.lessons :], min(last, sheet.n_rows)
    network = BlockNetwork(p[_SHEET + _TILING :], sheet.n_layers, weights[sheet.weights + sheet.table_size :])
    head = Head(sheet.kind, constants[1], constants[2], sheet.n_gaussians, sheet.n_states, constants[3:])
    gathers = Gathers(
        sheet.n_gathers,
        weights[sheet.weights :],
        lessons[(2 + sheet.has_cells + sheet.n_ends) * sheet.n_rows :],
        sheet.n_rows,
    )
    for start in range(first + block * length, end, n_blocks * length):
        count = min(length, end - start)
        _load(network, gathers, features, start, count, stride, tile)
        layer = _forward(network, network.n_layers, gathers.n_columns, count, stride, tile)
        for row in range(cuda.threadIdx.x, count, cuda.blockDim.x):
            at = row * stride + layer.source
            for i in range(at, at + layer.n_in):
                tile[i] *= constants[0]
            _mark(sheet, head, (tile, at), lessons, start + row, out[4 * which * sheet.n_rows :])
        cuda.syncthreads()


@kernel
def select(features: Array, sources: Array, whitener: Array, shape: tuple[int, int], out: Array, start: int) -> None:
    """Lay out a `Selected` by row."""
    n_rows, width = shape
    for item in range(cuda.grid(1), n_rows * width, cuda.gridsize(1)):
        i, row = split(item, n_rows)
        total = ZERO
        for j in range(width):
            total += features[sources[j] * n_rows + row] * whitener[j * width + i]
        out[start + row * width + i] = total


@inline
def _pick_levels(network: BlockNetwork, gathers: Gathers, picks: Array, count: int, stride: int, tile: Array) -> None:
    for item in range(cuda.threadIdx.x, count * network.widths[1] if gathers.n_columns else 0, cuda.blockDim.x):
        sample, unit = split(item, network.widths[1])
        tile[sample * stride + padded(network.widths[0]) + unit] = _look_up(network, gathers, picks[sample], unit)


@inline
def _pick(plan: Plan, n_inputs: int, features: Array, picks: Array, count: int, stride: int, tile: Array) -> None:
    for item in range(cuda.threadIdx.x, count * padded(n_inputs), cuda.blockDim.x):
        sample, i = split(item, padded(n_inputs))
        at = plan.features + picks[sample] * n_inputs + i
        tile[sample * stride + i] = features[at] if i < n_inputs else ZERO
    cuda.syncthreads()


@inline
def _teach(
    plan: Plan, head: Head, lessons: Array, picks: Array, last: BlockLayer, count: int, stride: int, tile: Array
) -> None:
    """Replace the last outputs by the loss's derivatives in them."""
    by_log, n = -ONE / float32(plan.batch_size), plan.n_rows
    for sample in range(cuda.threadIdx.x, count, cuda.blockDim.x):
        row, at = picks[sample], sample * stride + last.source
        state, x, outputs = int(lessons[row]), lessons[n + row], (tile, at)
        by_number = by_log if state == 0 else ZERO
        if head.kind == KNOTS:
            heads.knot_slopes(head.table, outputs, x, by_number)
        elif head.n_gaussians:
            target = Observed(x, lessons[2 * n + row] if plan.has_cells else ZERO, plan.has_cells != 0)
            own = _for_row(head, plan.n_ends, lessons[(2 + plan.has_cells) * n :], n, row)
            heads.gaussian_slopes(own, outputs, target, by_number, (tile, at + last.n_in))
        if head.n_states:
            heads.state_slopes(head, outputs, state, by_log)
    cuda.syncthreads()


@inline
def _backward(
    plan: Plan,
    network: BlockNetwork,
    layer: BlockLayer,
    count: int,
    stride: int,
    tile: Array,
    gradient: Array,
    is_first: bool,
) -> None:
    team, n_layers = (cuda.threadIdx.x, cuda.blockDim.x), network.n_layers
    for depth in range(n_layers if plan.kind == KNOTS else n_layers - 1, -1, -1):
        layer = _before(layer, padded(network.widths[depth]))
        if depth == n_layers - 1:
            for item in range(team[0], count * layer.n_out, team[1]):
                sample, i = split(item, layer.n_out)
                at = sample * stride + layer.source + layer.n_in + i
                tile[at] = _tamed(tile[at], ONE / float32(plan.batch_size))
            cuda.syncthreads()
        if depth < n_layers:
            add_gradient(layer, team, count, stride, tile, gradient, is_first)
            cuda.syncthreads()
        if depth:
            pass_back(layer, team, RELU, depth < n_layers, count, stride, tile, network.weights)
            cuda.syncthreads()


@inline
def _scatter(
    network: BlockNetwork, gathers: Gathers, picks: Array, count: int, stride: int, tile: Array, gradient: Array
) -> None:
    """The table's gradient. A thread has one unit of one column's levels to itself."""
    width = network.widths[1]
    for item in range(cuda.threadIdx.x, gathers.n_columns * width, cuda.blockDim.x):
        gather, unit = split(item, width)
        for sample in range(count):
            at = int(gathers.levels[gather * gathers.n + picks[sample]]) * width + unit
            gradient[at] += tile[sample * stride + padded(network.widths[0]) + unit]
    cuda.syncthreads()


@inline
def _update(n_weights: int, state: Array, gradient: Array, constants: Array, schedule: Array) -> None:
    beta1, beta2, share1, share2 = constants[0], constants[1], constants[2], constants[3]
    stride, correction, decay = schedule[0], schedule[1], schedule[2]
    for at in range(cuda.threadIdx.x, n_weights, cuda.blockDim.x):
        mean, square = adam_moments(gradient[at], state[at], state[n_weights + at], beta1, beta2, share1, share2)
        state[at], state[n_weights + at] = mean, square
        state[2 * n_weights + at] = adam_weight(state[2 * n_weights + at], mean, square, stride, correction, decay)
    cuda.syncthreads()


@inline
def _shorten(weights: Array, size: int, width: int, amount: Single) -> None:
    for start in range(cuda.threadIdx.x * width, size, cuda.blockDim.x * width):
        squares = ZERO
        for at in range(start, start + width):
            squares += weights[at] * weights[at]
        factor = _lasso_factor(squares, amount)
        for at in range(start, start + width):
            weights[at] *= factor
    cuda.syncthreads()


@kernel
def train_networks(
    plans: Array,
    features: Array,
    all_lessons: Array,
    picks: Array,
    values: Array,
    states: Array,
    spare: Array,
    first: int,
    last: int,
) -> None:
    """Take the steps from `first` up to `last`, of those that each network has."""
    shared, p = cuda.shared.array(0, types.float32, QUAD_BYTES), plans[plans[1 + cuda.blockIdx.x] :]
    plan = Plan(
        p[0], p[1], p[2], p[3], p[4], p[5], p[6], p[7], p[8], p[9], p[10], p[11], p[12], p[13], p[14], p[15], p[16],
        p[17], p[18],
    )  # fmt: skip
    stride, length, is_shared = p[_PLAN], p[_PLAN + 1], p[_PLAN + 2]
    average, state = states[plan.state :], states[plan.state + plan.n_weights :]
    gradient, constants = spare[plan.spare :], values[plan.constants :]
    tile, lessons = shared if is_shared else gradient[plan.n_weights :], all_lessons[plan.lessons :]
    weights, of_layers = state[2 * plan.n_weights :], gradient[plan.table_size :]
    network = BlockNetwork(p[_PLAN + _TILING :], plan.n_layers, weights[plan.table_size :])
    gathers = Gathers(plan.n_gathers, weights, lessons[(2 + plan.has_cells + plan.n_ends) * plan.n_rows :], plan.n_rows)
    head = Head(plan.kind, constants[4], constants[5], plan.n_gaussians, plan.n_states, constants[6:])
    for step in range(first, min(last, plan.n_steps)):
        for at in range(cuda.threadIdx.x, plan.table_size, cuda.blockDim.x):
            gradient[at] = ZERO
        for start in range(0, plan.batch_size, length):
            count, own = min(length, plan.batch_size - start), picks[plan.picks + step * plan.batch_size + start :]
            _pick_levels(network, gathers, own, count, stride, tile)
            _pick(plan, network.widths[0], features, own, count, stride, tile)
            layer = _forward(
                network, plan.n_layers + (1 if plan.kind == KNOTS else 0), plan.n_gathers, count, stride, tile
            )
            _teach(plan, head, lessons, own, layer, count, stride, tile)
            _backward(plan, network, layer, count, stride, tile, of_layers, start == 0)
            if plan.n_gathers:
                _scatter(network, gathers, own, count, stride, tile, gradient)
        schedule = values[plan.schedule + 5 * step :]
        _update(plan.n_weights, state, gradient, constants, schedule)
        if schedule[3] > ZERO:
            width = padded(network.widths[1])
            _shorten(weights, plan.table_size + network.widths[0] * width, width, schedule[3])
        for at in range(cuda.threadIdx.x, plan.n_weights, cuda.blockDim.x):  # only this thread next writes that weight
            average[at] += schedule[4] * (weights[at] - average[at])
