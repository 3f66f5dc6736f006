"""A link's network: its outputs, the slopes of its inputs, and its training."""

from collections.abc import Callable, Iterator
from typing import Any

from numba import float32, float64, int32

from ..layout import SOURCE
from ..links import GAUSSIANS, N_KNOTS, PADDING
from ..simd import (
    F32,
    I32,
    I64,
    REGISTER,
    WIDE,
    Array,
    Value,
    Variable,
    constant,
    either,
    kernel,
    loop,
    loop_at_least_once,
    maximum,
    minimum,
    scratch,
    select,
    transpose,
    when,
)
from .heads import Gaussians, Knots, States
from .network import Layer, Network, measure
from .optimiser import Optimiser
from .products import product
from .signatures import ADAM, ENSEMBLE, HEAD, INPUTS, LESSONS, reads, writes
from .tiles import clear, each_vector, tile

_TILE = PADDING
_STEEPEST = 30.0  # of one row's slope in one output: that of a row 5 deviations from its Gaussian


class _Gathering(Network):
    """Adds a row of its table to the first layer's sums, for each level in `levels`."""

    def __init__(self, ensemble: Any, n_gathers: Value, weights: Array | None) -> None:
        super().__init__(ensemble, 0, weights)
        self.n_gathers, self.levels = n_gathers, scratch(I32, n_gathers + 1, _TILE)
        self.table_start = self.extent()[1]

    def _blocks(self) -> Iterator[tuple[Value, Value]]:
        """The first row and the first unit of each square that is transposed."""
        for at in loop_at_least_once(_TILE, step=REGISTER):
            for unit in loop_at_least_once(self.widths[1], step=REGISTER):
                yield at, unit

    def _place(self, gather: Value, at: Value, unit: Value) -> Value:
        return self.table_start + self.levels[gather, at].to(I64) * self.widths[1] + unit

    def _dense(self, layer: Layer, count: Value, out: Array, is_hidden: Value) -> None:
        is_gathered = layer.weight_start.equals(0) & (self.n_gathers > 0)
        super()._dense(layer, count, out, is_hidden & ~is_gathered)
        with when(is_gathered):
            for at, unit in self._blocks():
                sums = [Variable(constant(0, F32, REGISTER)) for _ in range(REGISTER)]
                for gather in loop_at_least_once(self.n_gathers):
                    for i, total in enumerate(sums):
                        total.add(self.weights.lanes(self._place(gather, at + i, unit), width=REGISTER))
                for j, values in enumerate(transpose([total.get() for total in sums])):
                    out[unit + j, at] = maximum(out.lanes(unit + j, at, width=REGISTER) + values, 0.0)

    def add_table_gradient(self, layer: Layer, later: Array, gradient: Array) -> None:
        with when(layer.weight_start.equals(0) & (self.n_gathers > 0)):
            for at, unit in self._blocks():
                rows = transpose([later.lanes(unit + j, at, width=REGISTER) for j in range(REGISTER)])
                for gather in loop_at_least_once(self.n_gathers):
                    for i, values in enumerate(rows):
                        gradient.add(self._place(gather, at + i, unit), values)


class _Passes:
    def __init__(self, ensemble: Any, inputs: Any, weights: Array | None = None) -> None:
        sizes, self.network = measure(ensemble), _Gathering(ensemble, inputs.levels.shape[0], weights)
        self._columns = ensemble.columns
        self.stack = tile(F32, sizes.stack + REGISTER, _TILE)
        self.deltas = tile(F32, sizes.widest + WIDE, _TILE), tile(F32, sizes.widest + WIDE, _TILE)
        self.n_features, self.n_outputs = self.network.widths[0] - 1, self.network.widths[self.network.n_layers]
        self.outputs, self.count = self.stack.skip(self.network.extent()[0]), constant(_TILE, I64)

    def source(self, row: Value) -> Value:
        return self._columns[row, SOURCE].to(I64)

    def forward(self, inputs: Any, first: Value) -> None:
        for row in loop(self.n_features):
            self.stack[row, 0] = inputs.features.lanes(self.source(row), first, width=_TILE)
        self.stack[self.n_features, 0] = inputs.extra.lanes(first, width=_TILE)
        _copy(inputs.levels.columns_from(first), self.network.levels, self.network.n_gathers)
        self.network.forward(self.stack, self.count, keep=True)


def _copy(source: Array, target: Array, height: Value) -> None:
    for row in loop(height):
        target[row, 0] = source.lanes(row, 0, width=_TILE)


@kernel(ENSEMBLE, INPUTS, writes(2, float32))
def link_outputs(ensemble: Any, inputs: Any, out: Array) -> None:
    passes = _Passes(ensemble, inputs)
    for first in loop(out.shape[1], step=_TILE):
        passes.forward(inputs, first)
        _copy(passes.outputs, out.columns_from(first), passes.n_outputs)


@kernel(ENSEMBLE, INPUTS, reads(2, float32), INPUTS)
def add_input_slopes(ensemble: Any, inputs: Any, by_outputs: Array, slopes: Any) -> None:
    passes = _Passes(ensemble, inputs)
    for first in loop(by_outputs.shape[1], step=_TILE):
        passes.forward(inputs, first)
        _copy(by_outputs.columns_from(first), passes.deltas[0], passes.n_outputs)
        found = passes.network.backward(passes.stack, passes.deltas, passes.count)
        for row in loop(passes.n_features):
            slopes.features.add((passes.source(row), first), found.lanes(row, 0, width=_TILE))
        slopes.extra.add(first, found.lanes(passes.n_features, 0, width=_TILE))


def _gather(features: Array, picks: Array, n_features: Value, out: Array) -> None:
    """Rows are read in whole vectors, so `features` needs a spare row, and `out` spare rows, of up to REGISTER."""
    for at in loop_at_least_once(_TILE, step=REGISTER):
        rows = [features.row(picks[at + i].to(I64)) for i in range(REGISTER)]
        for column in loop(n_features, step=REGISTER):
            for j, values in enumerate(transpose([row.lanes(column, width=REGISTER) for row in rows])):
                out[column + j, at] = values


@kernel(ENSEMBLE, writes(2, float32), HEAD, INPUTS, LESSONS, reads(2, int32), ADAM, float64, reads(1), reads(1))
def train_head(
    ensemble: Any,
    state: Array,
    head: Any,
    inputs: Any,
    lessons: Any,
    picks: Array,
    adam: Any,
    lasso: Value,
    rates: Array,
    shares: Array,
) -> None:
    optimiser = Optimiser(state, adam, _TILE)
    passes, gaussians, knots = _Passes(ensemble, inputs, optimiser.weights), Gaussians(head), Knots(head)
    states, (targets, labels) = States(head), lessons
    clear(*passes.deltas)
    wanted, halves, wanted_states = (scratch(F32, _TILE) for _ in range(3))
    heights, by_heights = tile(F32, N_KNOTS, _TILE), tile(F32, N_KNOTS, _TILE)
    count, by_outputs, by_log = passes.count, passes.deltas[0], (-1.0 / picks.shape[1].to(F32)).spread()

    def change_basis(source: Array, out: Array, entry: Callable[[Value, Value], Value]) -> None:
        def finish(units: list[Value], at: Value, sums: list[Value]) -> None:
            for unit, total in zip(units, sums, strict=True):
                out[unit, at] = total

        product(source, (passes.n_outputs, passes.n_outputs), count, entry, finish, biased=False)

    def by_number(at: Value) -> Value:
        return select(wanted_states.lanes(at).equals(0.0), by_log, 0.0)

    def first_slopes(at: Value) -> None:
        with when(states.size > 0):
            states.load(passes.outputs, at)
            states.slopes(at, wanted_states.lanes(at), by_log, by_outputs)
        with when(gaussians.size > 0):
            gaussians.load(passes.outputs, at)
            for has_cells in either(targets.shape[0] > 1):
                half = halves.lanes(at) if has_cells else None
                gaussians.slopes(passes.outputs, at, wanted.lanes(at), by_number(at), None, by_outputs, half)

    def add_gradient(layer: Layer, later: Array) -> None:
        optimiser.add_gradient(count, layer, later)
        passes.network.add_table_gradient(layer, later, optimiser.gradient)

    widths, table_start = passes.network.widths, passes.network.table_start
    for step in loop(rates.shape[0]):
        for first in loop(picks.shape[1], step=_TILE):
            chosen = picks.row(step).skip(first)
            _gather(inputs.features, chosen, passes.n_features, passes.stack)
            for at in loop(_TILE):
                row = chosen[at].to(I64)
                passes.stack[passes.n_features, at], wanted_states[at] = inputs.extra[row], labels[row]
                wanted[at], halves[at] = targets[0, row], targets[targets.shape[0] - 1, row]
                for gather in loop(passes.network.n_gathers):
                    passes.network.levels[gather, at] = inputs.levels[gather, row]
            passes.network.forward(passes.stack, count, keep=True)
            passes.network.set_bias_rows(passes.stack, count)
            for is_gaussians in either(head.kind.equals(GAUSSIANS)):
                if is_gaussians:
                    for at in each_vector(count):
                        first_slopes(at)
                    continue
                change_basis(passes.outputs, heights, lambda i, j: head.basis[i, j])
                for at in each_vector(count):
                    knots.load(heights, at)
                    knots.slopes(heights, at, wanted.lanes(at), by_number(at), None, by_heights)
                change_basis(by_heights, by_outputs, lambda j, i: head.basis[i, j])
            for row in loop(passes.n_outputs):
                # A far row must not throw the weights, and a tiny slope would bring in denormals, which are slow.
                slope, most = by_outputs.lanes(row, 0, width=_TILE), -_STEEPEST * by_log.lane(0)
                by_outputs[row, 0] = select(abs(slope) > 1e-12, minimum(maximum(slope, -most), most), 0.0)
            passes.network.backward(passes.stack, passes.deltas, count, add_gradient)
        optimiser.step(rates[step])
        with when(lasso > 0.0):
            for start, end in ((0, widths[0] * widths[1]), (table_start, optimiser.size)):
                optimiser.shorten(start, end, widths[1], (rates[step] * lasso).to(F32))
        optimiser.average(shares[step].to(F32))
    optimiser.write_back(state)
