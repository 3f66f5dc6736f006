"""Run the frozen chains, and report on their draws."""

import dataclasses
import math
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from fastbode_kernels.layout import Doubles

from .._core import checks
from .._density.base import Distribution
from .._density.chains import MAX_STEPS, share_accepted
from .._joint.conditioning import Estimate
from .climbing import Peak
from .diagnostics import diagnose
from .evidence import Evidence, estimate
from .moves import MixtureJumper, Walker
from .target import warn_of_far_faults

_MOST_R_HAT, _LEAST_ESS = 1.05, 100  # short chains that do mix often pass the stricter 1.01
_HEAVIEST_TAIL = 0.7  # Pareto index, past which a mean of weights converges too slowly to be of use
_MOST_SHORTFALL = 0.01  # under this, it is enough that the error includes it


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Sampled:
    """What `fastbode.metropolis` returns."""

    draws: Doubles  # [chain, draw, column]
    log_density: Doubles  # [chain, draw]
    acceptance: float  # the share of proposals accepted after warm-up, over all chains
    ess: Doubles  # for each column, over all chains
    r_hat: Doubles
    seconds: float  # of the whole call, less the compiling of the log-density
    log_z: Estimate
    n_calls: int  # the points that this call evaluated
    n_modes: int  # that the search found; a missed one makes log_z too low
    _resume: "Callable[[int], Sampled] | None" = None

    def resume(self, n_steps: int) -> "Sampled":
        """Run the chains on from where they last stopped, with no warm-up and no `max_calls`.

        The result has only the new draws, but its `log_z` rests on all the jumps so far.
        """
        if self._resume is None:
            raise ValueError("a copied or unpickled result has no log_density to resume: start from draws[:, -1]")
        return self._resume(n_steps)

    def __getstate__(self) -> dict[str, Any]:
        """The function and its arguments might not pickle."""
        return {**vars(self), "_resume": None}

    def __repr__(self) -> str:
        return (
            "<{:,} chain(s) of {:,} draw(s) in {} column(s): ".format(*self.draws.shape)
            + f"acceptance {self.acceptance:.2f}, ESS from {self.ess.min():,.0f}, R-hat up to {self.r_hat.max():.3f}, "
            f"log Z {self.log_z.value:.4f} +- {self.log_z.error:.4f} from {self.n_modes} mode(s) found, "
            f"{self.n_calls:,} calls, {self.seconds:.3g} s>"
        )


def _warn_if_unreliable(result: Sampled, evidence: Evidence, proposal: Any, is_cut_short: bool) -> None:
    advice = f"raise {'max_calls' if is_cut_short else 'n_steps'}" + (
        ', or use proposal="learn"' if proposal != "learn" else ", leave warmup automatic, or reparameterise"
    )
    if result.r_hat.max() > _MOST_R_HAT or result.ess.min() < _LEAST_ESS:
        column = int(result.r_hat.argmax() if result.r_hat.max() > _MOST_R_HAT else result.ess.argmin())
        checks.warn(
            f"the chains have not mixed in column {column} (R-hat {result.r_hat[column]:.2f}, "
            f"{result.ess[column]:,.0f} effective draws): {advice}"
        )
    elif proposal is not None and evidence.n_effective < _LEAST_ESS:
        checks.warn(
            f"log_z rests on {evidence.n_effective:.0f} effective jump(s), so its error may be too small: {advice}"
        )
    elif evidence.tail_index > _HEAVIEST_TAIL and evidence.shortfall > _MOST_SHORTFALL:
        checks.warn(
            f"log_z rests on weights with a heavy tail (Pareto index {evidence.tail_index:.2f}), so it may be too low "
            "by more than its error: reparameterise any column with a heavy tail or an infinite peak"
        )
    if isinstance(proposal, Distribution):
        rows = result.draws.reshape(-1, result.draws.shape[2])
        if share := np.isinf(proposal.logpdf(rows[:: -(-len(rows) // 4096)])).mean():
            checks.warn(f"{share:.1%} of the draws lie outside the proposal's bounds, and log_z leaves out their mass")


@dataclasses.dataclass
class Sampler:
    """Chains after their warm-up."""

    walker: Walker
    states: Doubles
    thin: int
    proposal: Any
    peaks: list[Peak]
    n_modes: int
    rng: "np.random.Generator"
    verbose: bool
    weights: list[Doubles] = dataclasses.field(default_factory=list)  # of every run so far
    n_jumps: int = 0

    def sample(self, n_steps: int, started: float, calls_before: int) -> Sampled:
        """The target must be open."""
        target = self.walker.target
        target.announce("sampling", min(n_steps * len(self.states), target.n_left))
        run = self.walker.run(self.states, n_steps, self.thin, self.rng)
        self.weights, self.n_jumps = [*self.weights, run.weights], self.n_jumps + run.n_jumps
        evidence = estimate(np.vstack(self.weights), self.n_jumps, self._weighed_peaks())
        log_z = Estimate(evidence.value, math.hypot(evidence.error, getattr(self.proposal, "log_z_error", 0.0)))
        draws, levels = np.ascontiguousarray(run.draws[..., :-1]), np.ascontiguousarray(run.draws[..., -1])
        mixing = share_accepted(run.counts, run.moves.n_steps), *diagnose(draws, target.device)
        seconds, n_calls = time.perf_counter() - started, target.n_calls - calls_before
        # Unlike a bound method, a lambda is not deep-copied by `dataclasses.asdict`.
        result = Sampled(draws, levels, *mixing, seconds, log_z, n_calls, self.n_modes, lambda more: self.resume(more))
        warn_of_far_faults(run.records)
        _warn_if_unreliable(result, evidence, self.proposal, run.moves.n_steps < n_steps)
        return result

    def _weighed_peaks(self) -> Doubles:
        if not (self.peaks and isinstance(self.walker, MixtureJumper)):
            return np.empty((0, 2))
        places, levels, _ = map(np.array, zip(*self.peaks, strict=True))
        return np.c_[levels - self.walker.log_proposal(places), [peak.log_mass for peak in self.peaks]]

    def resume(self, n_steps: int) -> Sampled:
        target, n_steps = self.walker.target, checks.integer("n_steps", n_steps, self.thin, MAX_STEPS)
        checks.result_fits(len(self.states), n_steps // self.thin, target.dim)
        target.limit = math.inf
        with target.opened(self.verbose):
            return self.sample(n_steps, time.perf_counter(), target.n_calls)
