"""A conditional's network: its marks on held-out rows, and its training."""

import math
import types
from collections.abc import Callable, Iterator
from typing import Any

from numba import float32, float64, int32

from ..language.formulas.conditionals import tamed
from ..language.machine import Strips, Tile
from ..language.simd import (
    BOOL,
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
    scratch,
    select,
    transpose,
    when,
)
from ..language.simd.products import product
from ..layout import SOURCE
from ..models.table.heads import Ends, Gaussians, Knots, States
from ..models.table.layout import Stage
from ..table_seam import KNOTS, MOST_GAUSSIANS, N_KNOTS, PADDING
from .network import TileLayer, TileNetwork, measure
from .optimiser import Optimiser
from .signatures import ADAM, ENSEMBLE, HEAD, INPUTS, LESSONS, reads, writes
from .tiles import clear, each_vector, tile, zeros

_TILE = PADDING


class _Gathering(TileNetwork):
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

    def _dense(self, layer: TileLayer, count: Value, out: Array, is_hidden: Value) -> None:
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

    def add_table_gradient(self, layer: TileLayer, later: Array, gradient: Array) -> None:
        with when(layer.weight_start.equals(0) & (self.n_gathers > 0)):
            for at, unit in self._blocks():
                rows = transpose([later.lanes(unit + j, at, width=REGISTER) for j in range(REGISTER)])
                for gather in loop_at_least_once(self.n_gathers):
                    for i, values in enumerate(rows):
                        gradient.add(self._place(gather, at + i, unit), values)


class _Passes:
    def __init__(self, ensemble: Any, inputs: Any, weights: Array | None = None) -> None:
        self.sizes, self.network = measure(ensemble), _Gathering(ensemble, inputs.levels.shape[0], weights)
        self.stack = tile(F32, self.sizes.stack + REGISTER, _TILE)
        self.n_inputs, self.n_outputs = self.network.widths[0], self.network.widths[self.network.n_layers]
        self.outputs, self.count = self.stack.skip(self.network.extent()[0]), constant(_TILE, I64)


class _Heads:
    """The row's own heads, for one vector of a tile at a time."""

    def __init__(self, head: Any) -> None:
        n_states, table = head.priors.shape[0], scratch(F32, N_KNOTS + head.priors.shape[0])
        for i in loop(N_KNOTS):
            table[i] = head.knots[i]
        for i in loop(n_states):
            table[N_KNOTS + i] = head.priors[i]
        self._on, self.is_round = Tile(table, table), head.kind.equals(KNOTS)
        self._head, empty = head, Stage(*[constant(0, I64)] * len(Stage._fields))
        self.stage = empty._replace(n_gaussians=head.n_gaussians, n_states=n_states, priors=N_KNOTS)
        sizes = dict.fromkeys(("shares", "means", "inverses", "peaks", "ratios", "pulls", "stretches"), MOST_GAUSSIANS)
        sizes |= {"heights": N_KNOTS, "chances": n_states + 1}
        self._room = {name: self._on.scratch("float32", size, name) for name, size in sizes.items()}

    def at(self, at: Value, outputs: Array, by_outputs: Array) -> tuple[Any, Any, Stage]:
        units, by_units = Strips(outputs.columns_from(at)), Strips(by_outputs.columns_from(at))
        return self._on, types.SimpleNamespace(units=units, by_units=by_units, **self._room), self.stage

    def ends(self, given: Array, at: Value, is_given: Value) -> Ends:
        head = self._head
        low, high = Variable(head.low.to(F32).spread()), Variable(head.high.to(F32).spread())
        with when(is_given):
            low.set(given.lanes(0, at))
            high.set(given.lanes(1, at))
        return Ends.of(low, high, head.low > -math.inf, head.high < math.inf)


@kernel(ENSEMBLE, HEAD, INPUTS, LESSONS, float64, writes(2, float32))
def assess(ensemble: Any, head: Any, inputs: Any, lessons: Any, gain: Value, out: Array) -> None:
    passes, heads, (targets, states, ends) = _Passes(ensemble, inputs), _Heads(head), lessons
    network, has_cells = passes.network, targets.shape[0] > 1
    for first in loop(out.shape[1], step=_TILE):
        for row in loop(passes.n_inputs):
            passes.stack[row, 0] = inputs.features.lanes(ensemble.columns[row, SOURCE].to(I64), first, width=_TILE)
        for row in loop(network.n_gathers):
            network.levels[row, 0] = inputs.levels.lanes(row, first, width=_TILE)
        network.forward(passes.stack, passes.count, keep=True)
        for row in loop(passes.n_outputs):
            passes.outputs[row, 0] = passes.outputs.lanes(row, 0, width=_TILE) * gain.to(F32)
        for at in each_vector(passes.count):
            own, place = heads.at(at, passes.outputs, passes.outputs), first + at
            marks = number, x, half, state = [Variable(zeros(F32)) for _ in range(4)]
            with when(heads.is_round | (head.n_gaussians > 0)):
                x.set(targets.lanes(0, place))
                half.set(select(has_cells, targets.lanes(targets.shape[0] - 1, place), half))
                for is_round in either(heads.is_round):
                    if is_round:
                        number.set(Knots(*own).advance(x, half))
                    else:
                        gaussians = Gaussians(*own, heads.ends(ends, place, ends.shape[0] > 0))
                        number.set(gaussians.advance(x, half, has_cells, constant(1, BOOL)))
            with when(heads.stage.n_states > 0):
                state.set(States(*own).log_probability(states.lanes(place)))
            for part, mark in enumerate(marks):
                out[part, place] = mark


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
    passes, heads, (targets, labels, ends) = _Passes(ensemble, inputs, optimiser.weights), _Heads(head), lessons
    deltas = tile(F32, passes.sizes.widest + WIDE, _TILE), tile(F32, passes.sizes.widest + WIDE, _TILE)
    clear(*deltas)
    wanted, halves, wanted_states = (scratch(F32, _TILE) for _ in range(3))
    wanted_ends = scratch(F32, 2, _TILE)
    heights, by_heights = tile(F32, N_KNOTS, _TILE), tile(F32, N_KNOTS, _TILE)
    count, by_outputs, by_log = passes.count, deltas[0], (-1.0 / picks.shape[1].to(F32)).spread()

    def change_basis(source: Array, out: Array, entry: Callable[[Value, Value], Value]) -> None:
        def finish(units: list[Value], at: Value, sums: list[Value]) -> None:
            for unit, total in zip(units, sums, strict=True):
                out[unit, at] = total

        product(source, (passes.n_outputs, passes.n_outputs), count, entry, finish, biased=False)

    def by_number(at: Value) -> Value:
        return select(wanted_states.lanes(at).equals(0.0), by_log, 0.0)

    def first_slopes(at: Value) -> None:
        own = heads.at(at, passes.outputs, by_outputs)
        with when(heads.stage.n_states > 0):
            States(*own).slopes(wanted_states.lanes(at), by_log)
        with when(head.n_gaussians > 0):
            gaussians = Gaussians(*own, heads.ends(wanted_ends, at, ends.shape[0] > 0))
            gaussians.slopes(wanted.lanes(at), halves.lanes(at), targets.shape[0] > 1, by_number(at), None)

    def add_gradient(layer: TileLayer, later: Array) -> None:
        optimiser.add_gradient(count, layer, later)
        passes.network.add_table_gradient(layer, later, optimiser.gradient)

    widths, table_start = passes.network.widths, passes.network.table_start
    for step in loop(rates.shape[0]):
        for first in loop(picks.shape[1], step=_TILE):
            chosen = picks.row(step).skip(first)
            _gather(inputs.features, chosen, passes.n_inputs, passes.stack)
            for at in loop(_TILE):
                row = chosen[at].to(I64)
                wanted_states[at] = labels[row]
                wanted[at], halves[at] = targets[0, row], targets[targets.shape[0] - 1, row]
                for side in loop(ends.shape[0]):
                    wanted_ends[side, at] = ends[side, row]
                for gather in loop(passes.network.n_gathers):
                    passes.network.levels[gather, at] = inputs.levels[gather, row]
            passes.network.forward(passes.stack, count, keep=True)
            passes.network.set_bias_rows(passes.stack, count)
            for is_round in either(heads.is_round):
                if not is_round:
                    for at in each_vector(count):
                        first_slopes(at)
                    continue
                change_basis(passes.outputs, heights, lambda i, j: head.basis[i, j])
                for at in each_vector(count):
                    Knots(*heads.at(at, heights, by_heights)).slopes(wanted.lanes(at), by_number(at), zeros(F32))
                change_basis(by_heights, by_outputs, lambda j, i: head.basis[i, j])
            for row in loop(passes.n_outputs):
                by_outputs[row, 0] = tamed(by_outputs.lanes(row, 0, width=_TILE), -by_log.lane(0))
            passes.network.backward(passes.stack, deltas, count, add_gradient)
        optimiser.step(rates[step])
        with when(lasso > 0.0):
            for start, end in ((0, widths[0] * widths[1]), (table_start, optimiser.size)):
                optimiser.shorten(start, end, widths[1], (rates[step] * lasso).to(F32))
        optimiser.average(shares[step].to(F32))
    optimiser.write_back(state)
