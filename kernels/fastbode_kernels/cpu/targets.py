"""Metropolis chains on a user's compiled log-density, which is called for one lane after another.

A chain's point u may stand for x = warp(u), column by column. The chain then samples the density of u, which has
the log-slopes added. A warp is linear between knots that lie KNOT_GAP apart around 0, and beyond the last ones.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from numba import float64, int64, types

from ..language import operations
from ..language.formulas.mixture import term_ratio
from ..language.simd import (
    F32,
    F64,
    I64,
    LANES,
    Array,
    Value,
    Variable,
    cases,
    constant,
    kernel,
    loop,
    maximum,
    minimum,
    scratch,
    select,
    when,
)
from ..language.simd.maths import precise_log
from ..layout import Doubles
from .ir_callback import call
from .metropolis import JUMP, START, WALK, Noise, Points, Subject, Turn, add_step, take_steps
from .mixture import TileMixture
from .sampler import Sampler
from .signatures import BASE, MOVES, reads, writes
from .tiles import each_tile, each_vector, fill, load_rows, store_values, strip, tile

KNOT_GAP = 0.375
MARGIN = 256  # NaNs after the point, so that a function that reads past its end fails, and harmlessly

# Columns of Callback.warp.
INTERCEPT, SLOPE, LOG_SLOPE = range(3)
# Columns of a chain's record. The jumps' importance weights are summed, and so are their squares, in units of the
# largest. A fault is a NaN, +inf or an exception; from FAULT_POINT on is the first near one, or else a far one.
LOG_LARGEST, WEIGHTS, SQUARES, NEAR_FAULTS, FAR_FAULTS, FAULT_POINT = range(6)


class Lift(NamedTuple):
    """What the warm-up adds to a log-density below `low` or above `high`, to make chains linger in the tails."""

    low: float = 0.0
    high: float = 0.0
    low_slope: float = 0.0
    high_slope: float = 0.0
    most: float = 0.0

    def at(self, level: Any) -> Any:
        """Of a finite log-density, as an array or a `Value`."""
        below, above = operations.maximum(self.low - level, 0.0), operations.maximum(level - self.high, 0.0)
        return operations.minimum(self.low_slope * below + self.high_slope * above, self.most)


class Callback(NamedTuple):
    function: int  # the addresses from `ir_callback.exposed`
    arguments: int
    near: Doubles  # [2, d], a box
    warp: Doubles  # [d, pieces, 3], with no pieces for x = u
    lift: Lift


class Supplied(NamedTuple):
    """Jumps that were drawn beforehand, and one shape of walk."""

    points: Doubles  # [chain, step, d]
    logs: Doubles  # [chain, step], the proposal's log-density at them
    held: Doubles  # [chain], the same at the states, kept up to date by jumps
    first_step: int
    factor: Doubles  # [d, d], lower triangular


_TARGET = types.NamedTuple((int64, int64, reads(2), reads(3), types.NamedUniTuple(float64, 5, Lift)), Callback)
_SUPPLIED = types.NamedTuple((writes(3), writes(2), writes(1), int64, reads(2)), Supplied)
# Each chain's size of walk, the moves, first chain and steps done; then states, draws, counts and records.
_CHAINS = (reads(1), MOVES, int64, int64, writes(2), writes(3), writes(2, int64), writes(2))


class _Function:
    def __init__(self, target: Any, records: Array) -> None:
        self._target, self._records, self.dim = target, records, target.near.shape[1]
        self._point, self._x, self._log_slope = scratch(F64, self.dim + MARGIN), tile(F64, self.dim), strip(F64)
        for column in loop(self.dim + MARGIN):
            self._point[column] = math.nan

    def warped(self, points: Array, count: Value) -> Array:
        warp = self._target.warp
        n_pieces = warp.shape[1].to(F64)
        fill(self._log_slope, count, 0.0)
        for column in loop(select(n_pieces > 0.0, self.dim, 0)):
            for at in loop(count):
                u = points[column, at]
                place = u * (1 / KNOT_GAP) + 0.5 * n_pieces
                piece = select(place > 0.0, minimum(place, n_pieces - 1.0), 0.0).to(I64)
                self._x[column, at] = warp[column, piece, INTERCEPT] + u * warp[column, piece, SLOPE]
                self._log_slope.add(at, warp[column, piece, LOG_SLOPE])
        return points.unless(n_pieces > 0.0, self._x)

    def evaluate(self, points: Array, first: Value, count: Value, out: Array) -> None:
        """A fault counts as zero density."""
        x = self.warped(points, count)
        for at in loop(count):
            for column in loop(self.dim):
                self._point[column] = x[column, at]
            value = call(self._target.function, self._target.arguments, self._point, self.dim)
            with when(~(value < math.inf)):
                self._note_fault(x.columns_from(at), self._records.row(first + at))
            out[at] = select(
                abs(value) < math.inf, value + self._target.lift.at(value) + self._log_slope[at], -math.inf
            )

    def _note_fault(self, x: Array, record: Array) -> None:
        near, is_near = self._target.near, Variable(self.dim > 0)
        for column in loop(self.dim):
            is_near.set(is_near & (x[column, 0] >= near[0, column]) & (x[column, 0] <= near[1, column]))
        for column in loop(select(record[NEAR_FAULTS] > 0.0, 0, self.dim)):
            record[FAULT_POINT + column] = x[column, 0]
        record.add(select(is_near, NEAR_FAULTS, FAR_FAULTS), constant(1, F64))


def _add_weight(log_weight: Value, record: Array) -> None:
    gap = log_weight - record[LOG_LARGEST]
    ratio, is_largest = term_ratio(-abs(gap).to(F32)).to(F64), gap > 0.0
    for column, power in ((WEIGHTS, ratio), (SQUARES, ratio * ratio)):
        record[column] = select(is_largest, record[column] * power + 1.0, record[column] + power)
    record[LOG_LARGEST] = maximum(record[LOG_LARGEST], log_weight)


class _Subject(Subject):
    """The tilt is the target over the proposal, so a jump's tilt is also its importance weight."""

    def __init__(self, target: Any, sizes: Array, records: Array) -> None:
        self._function, self._sizes, self._records = _Function(target, records), sizes, records

    def _split(self, turn: Turn, points: Points) -> None:
        self._function.evaluate(points.x, turn.first, turn.n_chains, points.tilt)
        for at in each_vector(turn.n_chains):
            points.tilt[at] = points.tilt.lanes(at) - points.log_base.lanes(at)
        for at in loop(select(turn.move.equals(JUMP), turn.n_chains, 0)):
            _add_weight(points.tilt[at], self._records.row(turn.first + at))

    def report(self, turn: Turn, states: Array) -> Array:
        return self._function.warped(states, turn.n_chains)


def _chains_of(turn: Turn, noise: Noise) -> Iterator[Value]:
    return loop(minimum(noise.at + LANES, turn.n_chains), start=noise.at)


class _WithMixture(_Subject):
    """A walk takes the shape of the component that is densest at its start, leaving out the last, broad one."""

    def __init__(self, base: Any, target: Any, sizes: Array, records: Array) -> None:
        super().__init__(target, sizes, records)
        self._base, self._mixture, self._sampler = base, TileMixture(base), Sampler(base)
        self._terms, self._tallest, self._owners = strip(F64), strip(F64), tile(I64, 2)
        self._log_volumes = scratch(F64, self._mixture.size)
        for component in loop(self._mixture.size):
            total = Variable(constant(0, F64))
            for column in loop(self._function.dim):
                total.add(precise_log(base.factors[component, column, column]))
            self._log_volumes[component] = total

    def _find_owners(self, points: Array, count: Value, owners: Array) -> None:
        fill(self._tallest, count, -math.inf)
        fill(owners, count, 0)
        for component in loop(select(self._mixture.size > 2, self._mixture.size - 1, 0)):
            self._mixture.careful.log_terms(component, points, count, self._terms)
            for at in each_vector(count):
                is_taller = self._terms.lanes(at) > self._tallest.lanes(at)
                owners[at] = select(is_taller, component.spread(), owners.lanes(at))
                self._tallest[at] = select(is_taller, self._terms.lanes(at), self._tallest.lanes(at))

    def walk(self, turn: Turn, noise: Noise, start: Array, out: Array) -> None:
        with when(noise.at.equals(0)):
            self._find_owners(start, turn.n_chains, self._owners.row(0))
        for at in _chains_of(turn, noise):
            factor = self._base.factors.row(self._owners[0, at])
            for row in loop(self._function.dim):
                total = Variable(constant(0, F64))
                for column in loop(row + 1):
                    total.add(factor[row, column] * noise.normals[column, at].to(F64))
                out[row, at] = start[row, at] + total * self._sizes[turn.first + at]

    def _log_step(self, component: Value, start: Array, end: Array, at: Value, size: Value) -> Value:
        distance = Variable(constant(0, F64))
        for row in loop(self._function.dim):
            white = Variable(constant(0, F64))
            for column in loop(row + 1):
                white.add(self._base.whiteners[component, row, column] * (end[column, at] - start[column, at]))
            distance.add(white * white)
        return -0.5 * distance / (size * size) - self._log_volumes[component]

    def balance(self, turn: Turn, start: Array, end: Array, thresholds: Array) -> None:
        with when(turn.move.equals(WALK)):
            self._find_owners(end, turn.n_chains, self._owners.row(1))
            for at in loop(turn.n_chains):
                with when(~self._owners[0, at].equals(self._owners[1, at])):
                    size = self._sizes[turn.first + at]
                    forth, back = (self._log_step(self._owners[side, at], start, end, at, size) for side in (0, 1))
                    thresholds.add(at, (forth - back).to(F32))

    def jump(self, turn: Turn, noise: Noise, out: Array) -> None:
        self._sampler.draw(*noise, out)

    def evaluate(self, turn: Turn, points: Points) -> None:
        self._mixture.log_density(points.x, turn.n_chains, points.log_base)
        self._split(turn, points)


class _WithSupplied(_Subject):
    def __init__(self, supplied: Any, target: Any, sizes: Array, records: Array) -> None:
        super().__init__(target, sizes, records)
        self._supplied = supplied

    def walk(self, turn: Turn, noise: Noise, start: Array, out: Array) -> None:
        for at in _chains_of(turn, noise):
            for column in loop(self._function.dim):
                noise.normals[column, at] = noise.normals[column, at] * self._sizes[turn.first + at].to(F32)
        add_step(start, self._supplied.factor, noise, out)

    def jump(self, turn: Turn, noise: Noise, out: Array) -> None:
        step = turn.taken - 1 - self._supplied.first_step
        for at in _chains_of(turn, noise):
            for column in loop(self._function.dim):
                out[column, at] = self._supplied.points[turn.first + at, step, column]

    def evaluate(self, turn: Turn, points: Points) -> None:
        fill(points.log_base, turn.n_chains, 0.0)
        step = turn.taken - 1 - self._supplied.first_step
        for kind in cases(turn.move, (JUMP, START)):
            for at in loop(turn.n_chains):
                chain = turn.first + at
                points.log_base[at] = self._supplied.logs[chain, step] if kind == JUMP else self._supplied.held[chain]
        self._split(turn, points)


@kernel(_TARGET, reads(2), writes(1), writes(2), calls_user=True)
def evaluate(target: Any, rows: Array, out: Array, records: Array) -> None:
    function = _Function(target, records)
    points, values = tile(F64, function.dim), strip(F64)
    for first, count in each_tile(rows.shape[0]):
        load_rows(rows, first, count, points)
        function.evaluate(points, first, count, values)
        store_values(values, count, out.skip(first))


@kernel(BASE, _TARGET, *_CHAINS, calls_user=True)
def with_mixture(
    base: Any, target: Any, sizes: Array, moves: Any, first_chain: Value, done: Value, *chains: Array
) -> None:
    """Chains whose jumps are draws of a mixture, in u."""
    states, draws, counts, records = chains
    take_steps(_WithMixture(base, target, sizes, records), states, moves, first_chain, done, draws, counts)


@kernel(_SUPPLIED, _TARGET, *_CHAINS, calls_user=True)
def with_supplied(
    supplied: Any, target: Any, sizes: Array, moves: Any, first_chain: Value, done: Value, *chains: Array
) -> None:
    """Nothing but jumps, or nothing but walks, for which `supplied.held` must be 0."""
    states, draws, counts, records = chains
    subject = _WithSupplied(supplied, target, sizes, records)
    take_steps(subject, states, moves, first_chain, done, draws, counts, supplied.held)
