"""Parallel Metropolis chains, a chain in each lane. A tile of chains takes all its steps in cache.

`take_steps` is the transition. What it samples is a `Subject`: a model here, and a user's function in `targets`.
"""

from typing import Any, NamedTuple

from numba import int64

from ..language.simd import (
    F32,
    F64,
    I32,
    I64,
    LANES,
    Array,
    Value,
    Variable,
    cases,
    constant,
    kernel,
    loop,
    select,
    when,
)
from ..seam import JUMP_BLOCK, JUMPS_ACCEPTED, JUMPS_PROPOSED, WALKS_ACCEPTED
from .ensemble import Tilt
from .mixture import TileMixture
from .random import Streams, draw_noise, noise_height, uniform
from .sampler import Sampler
from .signatures import MODEL, MOVES, reads, writes
from .tiles import each_tile, each_vector, fill, load_rows, padded, store_rows, store_values, strip, tile

WALK, JUMP, START = WALKS_ACCEPTED, JUMPS_ACCEPTED, JUMPS_PROPOSED


class Points:
    """A tile of points and the two parts of their log-density: that of what proposes jumps, and the rest."""

    def __init__(self, dim: Value) -> None:
        self.x, self.log_base, self.tilt = tile(F64, dim), strip(F64), strip(F64)


class Turn(NamedTuple):
    """One step of a tile of chains."""

    first: Value
    n_chains: Value
    taken: Value  # steps, with this one and those of earlier calls
    move: Value


class Noise(NamedTuple):
    """The random numbers of the vector of chains at `at`."""

    streams: Streams
    word: Value
    normals: Array
    at: Value


class Subject:
    def walk(self, turn: Turn, noise: Noise, start: Array, out: Array) -> None:
        """Propose a vector of points near `start`."""
        raise NotImplementedError

    def jump(self, turn: Turn, noise: Noise, out: Array) -> None:
        """Propose a vector of draws of the base."""
        raise NotImplementedError

    def evaluate(self, turn: Turn, points: Points) -> None:
        """Fill in both parts of the log-density."""
        raise NotImplementedError

    def balance(self, turn: Turn, start: Array, end: Array, thresholds: Array) -> None:
        """Add log q(end | start) - log q(start | end), if the walk is not symmetric."""

    def report(self, turn: Turn, states: Array) -> Array:
        """The tile to keep as draws."""
        return states


def add_step(start: Array, factor: Array, noise: Noise, out: Array) -> None:
    for row in loop(factor.shape[0]):
        total = Variable(start.lanes(row, noise.at))
        for column in loop(row + 1):
            total.add(noise.normals.lanes(column, noise.at).to(F64) * factor[row, column])
        out[row, noise.at] = total


def _choose_move(moves: Any, step: Value) -> Value:
    """All chains jump together, so that the other steps need not draw from the base."""
    move = Variable(WALK)
    with when(moves.jump_probability > 0.0):
        word = Streams(moves.seed, constant(0, I64), moves.first_step + step).words(JUMP_BLOCK)[0]
        move.set(select(uniform(word).lane(0).to(F64) <= moves.jump_probability, JUMP, WALK))
    return select(step < 0, START, move)


def take_steps(
    subject: Subject,
    states: Array,
    moves: Any,
    first_chain: Value,
    steps_done: Value,
    draws: Array,
    counts: Array,
    last_log_base: Array | None = None,
) -> None:
    """Advance `states`, fill the `draws` that fall due after `steps_done` earlier steps, and add to `counts`."""
    dim = states.shape[1]
    state, proposal = Points(dim), Points(dim)
    normals, thresholds, accepted = tile(F32, noise_height(dim)), strip(F32), tile(I32, 3)
    for first, count in each_tile(states.shape[0]):
        load_rows(states, first, count, proposal.x)
        for row in (accepted.row(WALK), accepted.row(JUMP), state.log_base, state.tilt):
            fill(row, count, 0)
        n_jumps = Variable(0)
        # Step -1 proposes the starting points and accepts them, so the subject's code is emitted only once.
        for step in loop(moves.n_steps, start=-1):
            move, taken = _choose_move(moves, step), steps_done + step + 1
            turn = Turn(first, count, taken, move)
            n_jumps.add(move.equals(JUMP).to(I64))
            for at in loop(select(step < 0, 0, padded(count)), step=LANES):
                streams = Streams(moves.seed, first_chain + first + at, moves.first_step + step)
                thresholds[at], word = draw_noise(streams, dim, at, normals)
                for kind in cases(move, (WALK, JUMP)):
                    if kind == JUMP:
                        subject.jump(turn, Noise(streams, word, normals, at), proposal.x)
                    else:
                        subject.walk(turn, Noise(streams, word, normals, at), state.x, proposal.x)
            subject.evaluate(turn, proposal)
            subject.balance(turn, state.x, proposal.x, thresholds)
            for at in each_vector(count):
                # A jump is proposed by the base, so the base cancels from its ratio.
                base_gain = select(move.equals(JUMP), 0.0, proposal.log_base.lanes(at) - state.log_base.lanes(at))
                gain = proposal.tilt.lanes(at) - state.tilt.lanes(at) + base_gain
                accept = (thresholds.lanes(at) < gain.to(F32)) | (step < 0)
                accepted.add((move, at), accept.to(I32))
                for new, old in ((proposal.log_base, state.log_base), (proposal.tilt, state.tilt)):
                    old[at] = select(accept, new.lanes(at), old.lanes(at))
                for column in loop(dim):
                    state.x[column, at] = select(accept, proposal.x.lanes(column, at), state.x.lanes(column, at))
            with when((step >= 0) & (taken % moves.thin).equals(0)):
                kept, shown = draws.skip(first), subject.report(turn, state.x)
                store_rows(shown, dim, count, lambda at: kept.row(at).row(taken // moves.thin - 1))  # noqa: B023
        store_rows(state.x, dim, count, states.skip(first).row)
        if last_log_base:
            store_values(state.log_base, count, last_log_base.skip(first))
        for at in loop(count):
            for kind in (WALK, JUMP):
                counts.add((first + at, kind), accepted[kind, at].to(I64))
            counts.add((first + at, JUMPS_PROPOSED), n_jumps)


class _Model(Subject):
    def __init__(self, model: Any, factor: Array) -> None:
        self._mixture, self._sampler, self._tilt = TileMixture(model.base), Sampler(model.base), Tilt(model)
        self._factor = factor

    def walk(self, turn: Turn, noise: Noise, start: Array, out: Array) -> None:
        add_step(start, self._factor, noise, out)

    def jump(self, turn: Turn, noise: Noise, out: Array) -> None:
        self._sampler.draw(*noise, out)

    def evaluate(self, turn: Turn, points: Points) -> None:
        self._mixture.log_density(points.x, turn.n_chains, points.log_base)
        self._tilt.evaluate(points.x, turn.n_chains, points.tilt)


@kernel(MODEL, writes(2), reads(2), MOVES, int64, int64, writes(3), writes(2, int64))
def metropolis(
    model: Any,
    states: Array,
    factor: Array,
    moves: Any,
    first_chain: Value,
    steps_done: Value,
    draws: Array,
    counts: Array,
) -> None:
    take_steps(_Model(model, factor), states, moves, first_chain, steps_done, draws, counts)
