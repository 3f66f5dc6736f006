"""The three kinds of chain: a plain walk, one with jumps from a mixture, and one with jumps from a fitted model."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastbode_kernels.cpu import targets
from fastbode_kernels.cpu.targets import N_HEAVIEST, Lift, Supplied
from fastbode_kernels.layout import Doubles, Integers
from fastbode_kernels.seam import JUMPS_ACCEPTED, JUMPS_PROPOSED, WALKS_ACCEPTED, Moves

from .._core import checks
from .._density.base import Distribution
from .._density.chains import jump_share, rescaling
from .._mixture.mixture import Mixture, packed_base
from .._mixture.scoring import log_base
from .marginals import Marginals
from .target import UserDensity, check_range, new_records

_CYCLE = 16  # steps from one scoring of the states by a fitted model to the next
_BATCH_CELLS = 1 << 18  # of a fitted model's draws at a time
_PCN_ACCEPTANCE = 0.5  # at a walk's rate, steps are so long that chains stick where the mixture is thin
_BURSTS = 4  # in a run that tunes the walk


class Run(NamedTuple):
    """A stretch of steps of all chains. It is made empty, and kernels fill it in.

    A state, or a draw, is a point followed by its log-density.
    """

    states: Doubles
    draws: Doubles
    counts: Integers
    records: Doubles
    weights: Doubles
    moves: Moves

    @classmethod
    def of(cls, states: Doubles, n_steps: int, thin: int, jumping: float, rng: "np.random.Generator") -> "Run":
        (n_chains, width), moves = states.shape, Moves(n_steps, thin, jumping, checks.new_seed(rng), 0)
        draws, counts = np.empty((n_chains, n_steps // thin, width)), np.zeros((n_chains, 3), np.int64)
        weights = np.tile([-np.inf] * N_HEAVIEST + [0, 0], (n_chains, 1))
        return cls(states.copy(), draws, counts, new_records(n_chains, width - 1), weights, moves)

    @classmethod
    def joined(cls, runs: Sequence["Run"]) -> "Run":
        if len(runs) == 1:
            return runs[0]
        states, draws, counts, records, weights, moves = zip(*runs, strict=True)
        whole = moves[0]._replace(n_steps=sum(part.n_steps for part in moves))
        return cls(states[-1], np.hstack(draws), np.sum(counts, axis=0), np.vstack(records), np.vstack(weights), whole)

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


@dataclasses.dataclass
class Walker:
    """A step is `size` times `factor` times a standard normal. The size is one number, or one for each chain."""

    target: UserDensity
    size: Any
    jumping: float
    factor: Doubles = dataclasses.field(default_factory=lambda: np.empty((0, 0)))

    def run(self, states: Doubles, n_steps: int, thin: int, rng: "np.random.Generator") -> Run:
        """Advance `states` in place. The target's limit may end the run early."""
        runs: list[Run] = []
        while not runs or (n_steps and self.target.largest_batch >= thin * len(states)):
            most = self.target.largest_batch / len(states)
            length = n_steps if n_steps <= most else int(most) // thin * thin
            runs.append(run := Run.of(states, length, thin, self.jumping, rng))
            if length:
                self._fill(run, rng)
            states[:], n_steps = run.states, n_steps - length
        return Run.joined(runs)

    def tuned_run(self, states: Doubles, n_steps: int, thin: int, rng: "np.random.Generator") -> Run:
        """A run in bursts, after each of which the walk is rescaled. Then the share of jumps is set."""
        runs, burst = [], thin * -(-n_steps // (_BURSTS * thin))
        for first in range(0, n_steps, burst):
            runs.append(run := self.run(states, min(burst, n_steps - first), thin, rng))
            check_range(states[:, :-1], states[:, -1])
            self._rescale(*run.walks)
        if (run := Run.joined(runs)).n_jumps:
            # Walks add little once nearly every jump is accepted.
            self.jumping = max(jump_share(run.jump_acceptance), min(run.jump_acceptance + 0.05, 0.98))
        return run

    def _rescale(self, n_accepted: int, n_walks: int) -> None:
        self.size *= rescaling(n_accepted, n_walks, self.target.dim, 1)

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
            kernel(chains, sizes[chains], part, chains.start, part.first_step, *(array[chains] for array in run[:5]))

        self.target.in_parts(job, moves.n_steps, run.records)


@dataclasses.dataclass(kw_only=True)
class MixtureJumper(Walker):
    """It both walks and jumps in the coordinates of `marginals`, and takes its walks' factors from the mixture."""

    mixture: Mixture
    marginals: Marginals
    lift: Lift
    is_pcn: bool

    def log_proposal(self, points: Doubles) -> Doubles:
        scores, log_slopes = self.marginals.to_scores(points)
        return log_base(self.mixture, self.target.device, scores) - log_slopes

    def _rescale(self, n_accepted: int, n_walks: int) -> None:
        if self.is_pcn:
            self.size = min(self.size * np.exp(2 * (n_accepted - _PCN_ACCEPTANCE * n_walks) / (n_walks + 1)), 1.0)
        else:
            super()._rescale(n_accepted, n_walks)

    def _fill(self, run: Run, rng: "np.random.Generator") -> None:
        base, target = packed_base(self.mixture), self.target.packed(self.marginals.pieces, self.lift)
        points = run.states[:, :-1]
        points[:] = self.marginals.to_scores(points)[0]
        self._advance(run, run.moves, lambda _, *rest: targets.with_mixture(base, int(self.is_pcn), target, *rest))
        points[:] = self.marginals.to_rows(points)


@dataclasses.dataclass(kw_only=True)
class ModelJumper(Walker):
    """A model is quick only on batches. So jumps are drawn ahead, and come in runs between runs of walks."""

    model: Distribution

    def _fill(self, run: Run, rng: "np.random.Generator") -> None:
        n_chains, dim, n_steps = len(run.states), self.target.dim, run.moves.n_steps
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
                self._with_supplied(run, moves, jumps[0], jumps[1], self.model.logpdf(run.states[:, :-1]))
                if middle < last:
                    self._only_walk(run, run.moves._replace(n_steps=last - middle, first_step=middle))
