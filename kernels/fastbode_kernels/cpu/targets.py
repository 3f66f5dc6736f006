"""Metropolis chains on a user's log-density. A compiled one is called lane by lane, and a Python one tile by tile.

A state is a point followed by its log-density, so no point is evaluated twice, however the steps are cut into calls.
A chain's point u may stand for x = warp(u), column by column. The chain then samples the density of u, which has
the log-slopes added. A warp is linear between knots that lie KNOT_GAP apart around 0, and beyond the last ones.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from numba import float64, int64, types

from ..language import operations
from ..language.formulas.mixture import limited, log_term, term_ratio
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
    sqrt,
    when,
)
from ..language.simd.maths import exp, precise_log
from ..layout import INVERSE_DF, LOG_PEAK, POWER, Doubles
from .ir_callback import call, call_batch
from .metropolis import JUMP, START, WALK, Noise, Points, Subject, Turn, add_step, take_steps
from .mixture import TileMixture
from .random import student_stretch, uniform
from .sampler import Sampler
from .signatures import BASE, MOVES, reads, writes
from .tiles import each_tile, each_vector, fill, load_rows, store_values, strip, tile

KNOT_GAP = 0.375
MARGIN = 256  # NaNs after the point, so that a function that reads past its end fails, and harmlessly

# Columns of Callback.warp.
INTERCEPT, SLOPE, LOG_SLOPE = range(3)
# Columns of a chain's record. A fault is a NaN, +inf or an exception; from FAULT_POINT on is the first near one, or
# else a far one. A Python function counts its own calls.
CALLS, NEAR_FAULTS, FAR_FAULTS, FAULT_POINT = range(4)
# Columns of a chain's importance weights: the logs of its N_HEAVIEST largest, ascending, and then the sums of all of
# them and of their squares, in units of the largest.
N_HEAVIEST = 32
LOG_LARGEST, WEIGHTS, SQUARES = range(N_HEAVIEST - 1, N_HEAVIEST + 2)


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
    batch: Doubles  # [TILE, d + 1], for a Python function's points and values; no rows for a compiled one
    limits: Doubles  # [2, d], outside which the function is not called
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


_LIFT = types.NamedUniTuple(float64, 5, Lift)
_TARGET = types.NamedTuple((int64, int64, writes(2), reads(2), reads(2), reads(3), _LIFT), Callback)
_SUPPLIED = types.NamedTuple((writes(3), writes(2), writes(1), int64, reads(2)), Supplied)
# Each chain's size of walk, the moves, first chain and steps done; then states, draws, counts, records and weights.
_CHAINS = (reads(1), MOVES, int64, int64, writes(2), writes(3), writes(2, int64), writes(2), writes(2))


def _is_inside(x: Array, at: Value, box: Array) -> Value:
    is_inside = Variable(box.shape[1] > 0)
    for column in loop(box.shape[1]):
        is_inside.set(is_inside & (x[column, at] >= box[0, column]) & (x[column, at] <= box[1, column]))
    return is_inside.get()


class _Function:
    def __init__(self, target: Any, records: Array) -> None:
        self._target, self._records, self.dim = target, records, target.near.shape[1]
        self._point, self._x = scratch(F64, self.dim + MARGIN), tile(F64, self.dim + 1)
        self._log_slope, self._batched = strip(F64), strip(I64)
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
        for at in each_vector(count):
            self._x[self.dim, at] = points.lanes(self.dim, at)
        return points.unless(n_pieces > 0.0, self._x)

    def call(self, x: Array, first: Value, count: Value, levels: Array) -> None:
        """A fault counts as zero density."""
        target, n_batched = self._target, Variable(0)
        is_batched = target.batch.shape[0] > 0
        for at in loop(count):
            levels[at] = -math.inf
            with when(_is_inside(x, at, target.limits)):
                point = self._point.unless(is_batched, target.batch.row(n_batched.get()))
                for column in loop(self.dim):
                    point[column] = x[column, at]
                self._batched[n_batched.get()] = at
                n_batched.add(is_batched.to(I64))
                with when(~is_batched):
                    levels[at] = call(target.function, target.arguments, point, self.dim)
                    self._records.add((first + at, CALLS), constant(1, F64))
        with when(n_batched > 0):
            call_batch(target.function, n_batched.get())
            for row in loop(n_batched.get()):
                levels[self._batched[row]] = target.batch[row, self.dim]
        for at in loop(count):
            with when(~(levels[at] < math.inf)):
                self._note_fault(x, at, self._records.row(first + at))
                levels[at] = -math.inf

    def evaluate(self, points: Array, turn: Turn, out: Array) -> None:
        """The log-density that the chains sample, with the warp's slopes and the lift."""
        x, levels = self.warped(points, turn.n_chains), points.row(self.dim)
        with when(~turn.move.equals(START)):
            self.call(x, turn.first, turn.n_chains, levels)
        for at in loop(turn.n_chains):
            level = levels[at]
            out[at] = select(level > -math.inf, level + self._target.lift.at(level) + self._log_slope[at], -math.inf)

    def _note_fault(self, x: Array, at: Value, record: Array) -> None:
        for column in loop(select(record[NEAR_FAULTS] > 0.0, 0, self.dim)):
            record[FAULT_POINT + column] = x[column, at]
        record.add(select(_is_inside(x, at, self._target.near), NEAR_FAULTS, FAR_FAULTS), constant(1, F64))


def _add_weight(log_weight: Value, weights: Array) -> None:
    gap = log_weight - weights[LOG_LARGEST]
    ratio, is_largest = term_ratio(-abs(gap).to(F32)).to(F64), gap > 0.0
    for column, power in ((WEIGHTS, ratio), (SQUARES, ratio * ratio)):
        weights[column] = select(is_largest, weights[column] * power + 1.0, weights[column] + power)
    with when(log_weight > weights[0]):
        for place in loop(LOG_LARGEST):
            weights[place] = maximum(weights[place], minimum(weights[place + 1], log_weight))
        weights[LOG_LARGEST] = maximum(weights[LOG_LARGEST], log_weight)


class _Subject(Subject):
    """The tilt is the target over the proposal, so a jump's tilt is also its importance weight."""

    def __init__(self, target: Any, sizes: Array, records: Array, weights: Array) -> None:
        self._function, self._sizes, self._weights = _Function(target, records), sizes, weights

    def _split(self, turn: Turn, points: Points) -> None:
        self._function.evaluate(points.x, turn, points.tilt)
        for at in each_vector(turn.n_chains):
            points.tilt[at] = points.tilt.lanes(at) - points.log_base.lanes(at)
        for at in loop(select(turn.move.equals(JUMP), turn.n_chains, 0)):
            _add_weight(points.tilt[at], self._weights.row(turn.first + at))

    def report(self, turn: Turn, states: Array) -> Array:
        return self._function.warped(states, turn.n_chains)


def _chains_of(turn: Turn, noise: Noise) -> Iterator[Value]:
    return loop(minimum(noise.at + LANES, turn.n_chains), start=noise.at)


class _WithMixture(_Subject):
    """A walk takes the shape of the component that is densest at its start, leaving out the last, broad one.

    Or it is a preconditioned Crank-Nicolson (pCN) step, which does not slow down with the number of columns. That
    picks a component by its share of the mixture at the start, and moves so as to leave this Student-t invariant. So
    it leaves the mixture invariant too, and is accepted as a jump is.
    """

    def __init__(self, base: Any, is_pcn: Value, *rest: Any) -> None:
        super().__init__(*rest)
        self._is_pcn, self._log_bases, self._stretches = is_pcn, tile(F64, 2), strip(F64)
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

    def _pick_by_share(self, noise: Noise, start: Array) -> None:
        """Also draw the Student-t's scale, given the start."""
        left, owner = Variable(uniform(noise.word)), Variable(constant(0, I64, LANES))
        found = [Variable(constant(0, F64, LANES)) for _ in range(2)]
        for component in loop(self._mixture.size):
            peak, inverse_df, power = (self._base.components[component, i] for i in (LOG_PEAK, INVERSE_DF, POWER))
            distance, is_open = limited(self._mixture.careful.distance(component, start, noise.at)), left > 0.0
            for variable, value in zip(
                (owner, *found), (component.spread(), distance, inverse_df.spread()), strict=True
            ):
                variable.set(select(is_open, value, variable))
            left.add(-exp((log_term(distance, peak, inverse_df, power) - self._log_bases.lanes(0, noise.at)).to(F32)))
        distance, inverse_df = (variable.get() for variable in found)
        gained = 1.0 + inverse_df * self._function.dim.to(F64)
        stretch = student_stretch(noise.streams, (inverse_df / gained).to(F32)).to(F64)
        self._owners[0, noise.at] = owner.get()
        self._stretches[noise.at] = stretch * sqrt((1.0 + inverse_df * distance) / gained)

    def walk(self, turn: Turn, noise: Noise, start: Array, out: Array) -> None:
        with when(noise.at.equals(0) & ~self._is_pcn):
            self._find_owners(start, turn.n_chains, self._owners.row(0))
        with when(noise.at.equals(0) & self._is_pcn):
            self._mixture.log_density(start, turn.n_chains, self._log_bases.row(0))
        with when(self._is_pcn):
            self._pick_by_share(noise, start)
        for at in _chains_of(turn, noise):
            factor, mean = self._base.factors.row(self._owners[0, at]), self._base.means.row(self._owners[0, at])
            size = self._sizes[turn.first + at]
            pull = select(self._is_pcn, 1.0 - sqrt(maximum(1.0 - size * size, 0.0)), 0.0)
            size = select(self._is_pcn, size * self._stretches[at], size)
            for row in loop(self._function.dim):
                total = Variable(constant(0, F64))
                for column in loop(row + 1):
                    total.add(factor[row, column] * noise.normals[column, at].to(F64))
                out[row, at] = start[row, at] + pull * (mean[row] - start[row, at]) + total * size

    def _log_step(self, component: Value, start: Array, end: Array, at: Value, size: Value) -> Value:
        distance = Variable(constant(0, F64))
        for row in loop(self._function.dim):
            white = Variable(constant(0, F64))
            for column in loop(row + 1):
                white.add(self._base.whiteners[component, row, column] * (end[column, at] - start[column, at]))
            distance.add(white * white)
        return -0.5 * distance / (size * size) - self._log_volumes[component]

    def balance(self, turn: Turn, start: Array, end: Array, thresholds: Array) -> None:
        with when(turn.move.equals(WALK) & self._is_pcn):
            for at in each_vector(turn.n_chains):
                thresholds.add(at, (self._log_bases.lanes(1, at) - self._log_bases.lanes(0, at)).to(F32))
        with when(turn.move.equals(WALK) & ~self._is_pcn):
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
        for at in each_vector(turn.n_chains):
            self._log_bases[1, at] = points.log_base.lanes(at)
        self._split(turn, points)


class _WithSupplied(_Subject):
    def __init__(self, supplied: Any, *rest: Any) -> None:
        super().__init__(*rest)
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
        function.call(points, first, count, values)
        store_values(values, count, out.skip(first))


@kernel(BASE, int64, _TARGET, *_CHAINS, calls_user=True)
def with_mixture(
    base: Any, is_pcn: Value, target: Any, sizes: Array, moves: Any, first_chain: Value, done: Value, *chains: Array
) -> None:
    """Chains whose jumps are draws of a mixture, in u. A pCN step's size is at most 1."""
    states, draws, counts, *tallies = chains
    subject = _WithMixture(base, is_pcn > 0, target, sizes, *tallies)
    take_steps(subject, states, moves, first_chain, done, draws, counts)


@kernel(_SUPPLIED, _TARGET, *_CHAINS, calls_user=True)
def with_supplied(
    supplied: Any, target: Any, sizes: Array, moves: Any, first_chain: Value, done: Value, *chains: Array
) -> None:
    """Nothing but jumps, or nothing but walks, for which `supplied.held` must be 0."""
    states, draws, counts, *tallies = chains
    subject = _WithSupplied(supplied, target, sizes, *tallies)
    take_steps(subject, states, moves, first_chain, done, draws, counts, supplied.held)
