"""The three kinds of chain: a plain walk, one with jumps from a mixture, and one with jumps from a fitted model."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastbode_kernels.cpu import targets
from fastbode_kernels.cpu.targets import LOG_LARGEST, SQUARES, WEIGHTS, Lift, Supplied
from fastbode_kernels.layout import Doubles, Integers
from fastbode_kernels.seam import JUMPS_ACCEPTED, JUMPS_PROPOSED, WALKS_ACCEPTED, Moves

from .._core import checks
from .._density.base import Distribution
from .._mixture.mixture import Mixture, packed_base
from .marginals import Marginals
from .target import UserDensity, new_records

_CYCLE = 16  # steps from one scoring of the states by a fitted model to the next
_BATCH_CELLS = 1 << 18  # of a fitted model's draws at a time


class Run(NamedTuple):
    """A stretch of steps of all chains. It is made empty, and kernels fill it in."""

    states: Doubles
    draws: Doubles
    counts: Integers
    records: Doubles
    moves: Moves

    @classmethod
    def of(cls, states: Doubles, n_steps: int, thin: int, jumping: float, rng: "np.random.Generator") -> "Run":
        (n_chains, dim), moves = states.shape, Moves(n_steps, thin, jumping, checks.new_seed(rng), 0)
        draws, counts = np.empty((n_chains, n_steps // thin, dim)), np.zeros((n_chains, 3), np.int64)
        return cls(states.copy(), draws, counts, new_records(n_chains, dim), moves)

    @property
    def n_jumps(self) -> int:
        return int(self.counts[:, JUMPS_PROPOSED].sum())

    @property
    def jump_acceptance(self) -> float:
        return int(self.counts[:, JUMPS_ACCEPTED].sum()) / max(self.n_jumps, 1)

    @property
    def walks(self) -> tuple[int, int]:
        """Accepted, and proposed."""
        return int(self.counts[:, WALKS_ACCEPTED].sum()), len(self.states) * self.moves.n_steps - self.n_jumps

    def evidence(self) -> tuple[float, float, float]:
        """The log of the jumps' mean importance weight, its standard error, and their effective number."""
        top = self.records[:, LOG_LARGEST].max()
        if top == -math.inf or self.n_jumps < 2:
            return math.nan, math.inf, 0.0
        units = np.exp(self.records[:, LOG_LARGEST] - top)
        total, squares = (units * self.records[:, WEIGHTS]).sum(), (units**2 * self.records[:, SQUARES]).sum()
        variance = max(squares / total**2 * self.n_jumps - 1, 0.0) / (self.n_jumps - 1)
        return float(top + math.log(total / self.n_jumps)), math.sqrt(variance), float(total**2 / squares)


@dataclasses.dataclass
class Walker:
    """A step is `size` times `factor` times a standard normal. The size is one number, or one for each chain."""

    target: UserDensity
    size: Any
    jumping: float
    factor: Doubles = dataclasses.field(default_factory=lambda: np.empty((0, 0)))

    def run(self, states: Doubles, n_steps: int, thin: int, rng: "np.random.Generator") -> Run:
        run = Run.of(states, n_steps, thin, self.jumping, rng)
        self._fill(run, rng)
        return run

    def _fill(self, run: Run, rng: "np.random.Generator") -> None:
        self._only_walk(run, run.moves)

    def _only_walk(self, run: Run, moves: Moves) -> None:
        size = len(run.states)
        self._with_supplied(
            run, moves._replace(jump_probability=0.0), np.empty((size, 0, 0)), np.empty((size, 0)), np.zeros(size)
        )

    def _with_supplied(self, run: Run, moves: Moves, points: Doubles, logs: Doubles, held: Doubles) -> None:
        factor, target = checks.frozen(self.factor), self.target.packed()

        def kernel(chains: slice, *rest: Any) -> None:
            supplied = Supplied(points[chains], logs[chains], held[chains], moves.first_step, factor)
            targets.with_supplied(supplied, target, *rest)

        self._advance(run, moves, kernel)

    def _advance(self, run: Run, moves: Moves, kernel: Callable[..., None]) -> None:
        sizes = np.full(len(run.states), self.size, float)

        def job(chains: slice, done: int, length: int) -> None:
            part = moves._replace(n_steps=length, first_step=moves.first_step + done)
            kernel(chains, sizes[chains], part, chains.start, part.first_step, *(array[chains] for array in run[:4]))

        self.target.in_parts(job, moves.n_steps, run.records)


@dataclasses.dataclass(kw_only=True)
class MixtureJumper(Walker):
    """It both walks and jumps in the coordinates of `marginals`, and takes its walks' factors from the mixture."""

    mixture: Mixture
    marginals: Marginals
    lift: Lift

    def _fill(self, run: Run, rng: "np.random.Generator") -> None:
        base, target = packed_base(self.mixture), self.target.packed(self.marginals.pieces, self.lift)
        run.states[:] = self.marginals.to_scores(run.states)[0]
        self._advance(run, run.moves, lambda _, *rest: targets.with_mixture(base, target, *rest))
        run.states[:] = self.marginals.to_rows(run.states)


@dataclasses.dataclass(kw_only=True)
class ModelJumper(Walker):
    """A model is quick only on batches. So jumps are drawn ahead, and come in runs between runs of walks."""

    model: Distribution

    def _fill(self, run: Run, rng: "np.random.Generator") -> None:
        (n_chains, dim), n_steps = run.states.shape, run.moves.n_steps
        n_jumps = min(max(1, round(self.jumping * _CYCLE)), _CYCLE - 1)
        per_batch = _CYCLE * max(1, _BATCH_CELLS // (n_chains * n_jumps * dim))
        for batch in range(0, n_steps, per_batch):
            starts = range(batch, min(batch + per_batch, n_steps), _CYCLE)
            points = np.ascontiguousarray(self.model._jumps(len(starts) * n_chains * n_jumps, rng))
            logs = self.model.logpdf(points).reshape(-1, n_chains, n_jumps)
            logs[logs == -np.inf] = np.inf  # a draw that rounding took over a bound is refused
            for first, *jumps in zip(starts, points.reshape(*logs.shape, dim), logs, strict=True):
                last = min(first + _CYCLE, n_steps)
                middle = min(first + n_jumps, last)
                moves = run.moves._replace(n_steps=middle - first, jump_probability=1.0, first_step=first)
                self._with_supplied(run, moves, jumps[0], jumps[1], self.model.logpdf(run.states))
                if middle < last:
                    self._only_walk(run, run.moves._replace(n_steps=last - middle, first_step=middle))
