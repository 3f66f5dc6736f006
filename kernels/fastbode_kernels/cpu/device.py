"""The seam on the CPU: cuts each operation into chunks that are short enough for Ctrl-C."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ..language.simd import WIDE
from ..layout import Base, Doubles, Ensemble, Floats, Integers, Model, base_cost, row_cost
from ..seam import (
    DENSITY,
    NO_SHORTCUTS,
    RUN,
    Adam,
    Buffer,
    EStep,
    Item,
    Moments,
    Moves,
    NonFiniteError,
    Result,
    Shortcuts,
)
from . import ensemble, expecting, metropolis, rejection, threads, training
from .expecting import STRIDE
from .tiles import TILE

_LONGEST_CHUNK = 1_600_000_000  # multiply-adds: about 20 ms
_SHORTEST_CHUNK = 16_000_000  # below this, waking a thread costs more than it saves
_MOST_ROWS = 1 << 15  # bounds the copy made of rows that are not contiguous float64
_EM_ROWS = 8192  # at most; the cut does not depend on the threads, and so nor do the sums


def contiguous(rows: Any) -> Doubles:
    rows = np.ascontiguousarray(rows, np.float64)
    return rows if rows.flags.aligned else rows.copy()


def training_stretches(n_steps: int, forward_cost: int) -> Iterator[slice]:
    length = max(1, _LONGEST_CHUNK // (3 * forward_cost))
    for start in range(0, n_steps, length):
        threads.check_cancelled()
        yield slice(start, start + length)


class Cpu:
    """A buffer is a NumPy array. One of another type or order is converted chunk by chunk, never whole."""

    def __init__(self, n_threads: int | None = None) -> None:
        self._n_threads = n_threads

    @property
    def n_threads(self) -> int:
        return self._n_threads or threads.available_cores()

    def upload(self, rows: Any) -> Buffer:
        return rows

    def adopt(self, array: Any) -> Buffer | None:
        return None

    def download(self, buffer: Buffer) -> Doubles:
        return buffer

    def take(self, rows: Buffer, indices: Integers) -> Buffer:
        return contiguous(rows.take(indices, axis=0))

    def join(self, parts: Sequence[Buffer]) -> Buffer:
        return np.concatenate(parts)

    def map(self, function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        return threads.run(function, items, self.n_threads)

    def chunks(self, n_rows: int, cost: int) -> list[slice]:
        size = max(math.ceil(n_rows / (2 * self.n_threads if self.n_threads > 1 else 1)), _SHORTEST_CHUNK // cost)
        size = TILE * max(min(-(-size // TILE), min(_LONGEST_CHUNK // cost, _MOST_ROWS) // TILE), 1)
        return [slice(start, min(start + size, n_rows)) for start in range(0, n_rows, size)]

    def _for_rows(self, rows: Buffer, cost: int, out: Doubles, fill: Callable[[Doubles, Doubles], int]) -> Buffer:
        if len(rows) <= TILE:
            chunks, failed = [slice(0, TILE)], [fill(contiguous(rows), out)]
        else:
            chunks = self.chunks(len(rows), cost)
            failed = self.map(lambda chunk: fill(contiguous(rows[chunk]), out[chunk]), chunks)
        if any(failed):
            chunk = chunks[failed.index(1)]
            raise NonFiniteError(chunk.start + int(np.isfinite(contiguous(rows[chunk])).all(axis=1).argmin()))
        return out

    def evaluate(self, model: Model, rows: Buffer, part: int) -> Buffer:
        kernel = ensemble.evaluate.unchecked if len(rows) <= TILE else ensemble.evaluate

        def fill(chunk: Doubles, out: Doubles) -> int:
            failed = kernel(model, chunk, part, out)
            if part == DENSITY:
                np.exp(out, out=out)
            return failed

        return self._for_rows(rows, row_cost(model), np.empty(len(rows)), fill)

    def gradient(self, model: Model, rows: Buffer) -> Buffer:
        out = np.empty(rows.shape)
        return self._for_rows(rows, 3 * row_cost(model), out, lambda x, out: ensemble.gradient(model, x, out))

    def draw(self, model: Model, size: int, seed: int) -> Buffer:
        dim = model.limits.shape[1]
        cost = 500 + 20 * dim * dim + model.ensemble.weights.size
        acceptance = math.exp(min(model.log_z - model.ceiling, 0.0))
        out, filled, proposed = np.empty((size, dim)), 0, 0

        def propose(chunk: slice) -> Doubles:
            proposals = np.empty((chunk.stop - chunk.start, dim))
            return proposals[: rejection.draw(model, seed, proposed + chunk.start, proposals)]

        while filled < size:
            missing = size - filled
            batch = math.ceil((missing + 2 * math.sqrt(missing * (1 - acceptance))) / acceptance)
            batch = min(batch, self.n_threads * (1 << 21) // dim)
            for accepted in self.map(propose, self.chunks(batch, cost)):
                wanted = accepted[: size - filled]
                out[filled : filled + len(wanted)] = wanted
                filled += len(wanted)
            proposed += batch
        return out

    def expect(self, base: Base, rows: Buffer, weights: Doubles, shortcuts: Shortcuts = NO_SHORTCUTS) -> Moments:
        size, dim = base.means.shape
        most = _EM_ROWS if len(rows) * base_cost(base) < 8 * _SHORTEST_CHUNK else min(_EM_ROWS, len(rows) // 2 + 1)
        n_chunks = 1 << ((len(rows) - 1) // most).bit_length()  # a power of two shares out evenly
        length, padded = TILE * math.ceil(len(rows) / (n_chunks * TILE)), (dim // STRIDE + 1) * STRIDE

        log_negligible, nearby = shortcuts
        nearby = np.ones((-(-len(rows) // RUN), size), np.int32) if nearby is None else nearby

        def sum_chunk(start: int) -> tuple[Doubles, Doubles, Doubles]:
            sums = (np.zeros(1), np.zeros((size, 2)), np.zeros((size, padded, padded)))
            chunk = slice(start, start + length)
            expecting.expect(
                base,
                contiguous(rows[chunk]),
                contiguous(weights[chunk]),
                log_negligible,
                nearby[start // RUN :],
                *sums,
            )
            return sums

        sums = [np.zeros(1), np.zeros((size, 2)), np.zeros((size, dim + 1, dim + 1))]
        # A few chunks at a time, so that their sums take bounded memory. They are added in order.
        starts, wave = range(0, len(rows), length), 4 * self.n_threads
        for first in range(0, len(starts), wave):
            for likelihood, totals, products in self.map(sum_chunk, starts[first : first + wave]):
                for total, part in zip(sums, (likelihood, totals, products[:, : dim + 1, : dim + 1]), strict=True):
                    total += part
        return Moments(float(sums[0][0]), sums[1], sums[2])

    def e_steps(self, rows: Buffer, weights: Doubles) -> EStep:
        return lambda base, shortcuts: self.expect(base, rows, weights, shortcuts)

    def train(
        self, network: Ensemble, state: Floats, positives: Buffer, negatives: Buffer, adam: Adam, rates: Doubles
    ) -> None:
        positives, negatives = contiguous(positives), contiguous(negatives)
        for steps in training_stretches(len(rates), 2 * adam.batch_size * (state.shape[1] + 100)):
            later = adam._replace(first_step=adam.first_step + steps.start)
            training.train(network, state, positives, negatives, later, rates[steps])

    def metropolis(self, model: Model, states: Buffer, factor: Doubles, moves: Moves) -> tuple[Buffer, Integers]:
        n_chains, dim = states.shape
        draws, counts = np.empty((n_chains, moves.n_steps // moves.thin, dim)), np.zeros((n_chains, 3), np.int64)
        cost, factor = row_cost(model) + 100 * dim, contiguous(factor)
        # Few chains are shared out in parts of a tile, so that every thread gets some.
        share = WIDE * math.ceil(n_chains / (WIDE * self.n_threads))
        parts = [slice(start, start + share) for start in range(0, n_chains, share)]
        chunks = parts if share < TILE else self.chunks(n_chains, cost * (moves.n_steps + 1))

        def advance(chunk: slice) -> None:
            stretch = max(4, _LONGEST_CHUNK // (cost * (chunk.stop - chunk.start)))
            for done in range(0, moves.n_steps, stretch):
                threads.check_cancelled()
                part = moves._replace(n_steps=min(stretch, moves.n_steps - done), first_step=moves.first_step + done)
                metropolis.metropolis(
                    model, states[chunk], factor, part, chunk.start, done, draws[chunk], counts[chunk]
                )

        self.map(advance, chunks)
        return draws, counts
