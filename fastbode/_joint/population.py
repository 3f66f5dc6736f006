"""Draws of the model so far, which are each round's negatives and its estimate of the change in log Z."""

import math
from typing import NamedTuple

import numpy as np

from fastbode_kernels.layout import Doubles
from fastbode_kernels.seam import Buffer, Device

from .._core.weights import effective_size, log_mean, normalised, resample
from .._density.chains import Settings
from .._mixture.scoring import draw_base
from . import importance, sampling
from .chains import run_chains
from .coverage import Covering, covering
from .importance import Proposal, WeightedDraws
from .tilted import Tilted

_PAPER_CHAINS, _PAPER_WARMUP, _PAPER_THIN = 20, 1000, 10  # as in the paper's experiments
_THINNED_SHARE = 1 / 16  # of the proposals; a round's draws then cost at most eight plain rounds'
_SPENT = 0.002  # the effective share of the base's draws under which further gains cannot be measured


class Population(NamedTuple):
    draws: WeightedDraws
    is_independent: bool  # i.i.d. from the model, as the theory assumes
    effective_size: float
    is_spent: bool = False  # the model has moved as far from the base as its draws can follow

    def split(self, held_share: float, device: Device, rng: "np.random.Generator") -> tuple[Buffer, Buffer]:
        """Equally weighted draws to train on and to hold out. No draw is in both."""
        log_weights = self.draws.log_weights
        usable, parts = np.flatnonzero(np.isfinite(log_weights)), []
        n_held = min(max(1, round(held_share * len(usable))), len(usable) - 1)
        for part in np.split(usable, [len(usable) - n_held]):
            is_even = np.ptp(log_weights[part]) == 0
            picks = part if is_even else part[resample(normalised(log_weights[part]), 2 * len(part), rng)]
            parts.append(device.take(self.draws.points, picks))
        return parts[0], parts[1]


class Sampler:
    """Plain importance sampling from the base. The others also act when its weights degenerate."""

    least_efficiency = 0.0  # of a round's draws, under which they are stale

    def __init__(self, size: int, device: Device, rng: "np.random.Generator") -> None:
        self.size, self.device, self.rng = size, device, rng

    def draw(self, model: Tilted) -> Population:
        return self._weighted(self._propose(model, model.base), is_independent=not model.networks)

    def after_round(self, population: Population, model: Tilted, change: Doubles) -> Population:
        """Draws of `model`, whose newest network added `change` to the tilt of each draw."""
        draws = population.draws._replace(tilts=population.draws.tilts + change)
        return self.draw(model) if self._is_stale(draws) else self._weighted(draws)

    def _is_stale(self, draws: WeightedDraws) -> bool:
        return draws.efficiency < self.least_efficiency

    def _propose(self, model: Tilted, proposal: Proposal) -> WeightedDraws:
        return _checked(importance.weighted_draws(model, proposal, self.size, self.device, self.rng))

    def _weighted(self, draws: WeightedDraws, is_independent: bool = False, is_spent: bool = False) -> Population:
        return Population(draws, is_independent, effective_size(draws.log_weights), is_spent)

    def _even(self, model: Tilted, points: Buffer, is_independent: bool) -> Population:
        tilts = model.uncapped_tilt(self.device, points)
        draws = WeightedDraws(points, -np.minimum(tilts, model.ceiling), tilts, model.ceiling)
        return Population(draws, is_independent, len(tilts) if is_independent else math.nan)


def _checked(draws: WeightedDraws) -> WeightedDraws:
    if np.isfinite(draws.log_weights).sum() < 2:
        raise ValueError("almost no draw of the base lies inside the bounds; widen them or raise n_draws")
    return draws


class Thinning(Sampler):
    """Draws more of the base, and thins them by rejection. Under tight bounds it draws only inside them."""

    least_efficiency = importance.DEGENERATE

    def draw(self, model: Tilted) -> Population:
        proposal: Proposal = model.base
        if model.is_bounded:
            proposal = covering(model.prefix(0), model.base, self.size, self.device, self.rng)
        draws = self._propose(model, proposal)
        if isinstance(proposal, Covering):
            # With no thinning, the same effective number of draws is reached this much sooner.
            return self._weighted(draws, is_spent=draws.efficiency < _SPENT / (2 * _THINNED_SHARE))
        if not self._is_stale(draws):
            return self._weighted(draws, is_independent=not model.networks)
        kept = sampling.thinned_draws(model, draws, _THINNED_SHARE, self.size // 2, self.device, self.rng)
        return self._weighted(kept, is_spent=draws.efficiency < _SPENT)


class Adaptive(Sampler):
    """Refits its proposal to the model, and then runs short chains."""

    least_efficiency = importance.DEGENERATE
    least_acceptance = math.inf  # at which it draws exactly, by rejection
    _proposal: Proposal | None = None

    def draw(self, model: Tilted) -> Population:
        draws, proposal = importance.good_draws(model, self._proposal or model.base, self.size, self.device, self.rng)
        self._proposal = None if proposal is model.base else proposal
        log_z = log_mean(_checked(draws).log_weights)[0]
        if sampling.acceptance(model, log_z) > self.least_acceptance:
            return self._even(model, sampling.exact_draws(model, log_z, self.size, self.device, self.rng), True)
        if not self._is_stale(draws):
            return self._weighted(draws, is_independent=not model.networks and proposal is model.base)
        states = sampling.resampled(draws, self.size, self.device, self.rng)
        run_chains(model, self.device, states, Settings(n_steps=16, warmup=16, thin=17), self.rng)
        return self._even(model, states, False)._replace(effective_size=effective_size(draws.log_weights))


class ExactFirst(Adaptive):
    """Gives the independent draws that the theory assumes, while each costs under a hundred proposals."""

    least_acceptance = 0.01


class PaperChains(Sampler):
    """The paper's sampler: random-walk chains, started from the base."""

    least_efficiency = math.inf

    def draw(self, model: Tilted) -> Population:
        n_chains = max(_PAPER_CHAINS, self.size // 50)
        starts = np.clip(self.device.download(draw_base(model.base, n_chains, self.device, self.rng)), *model.limits)
        states, n_steps = self.device.take(self.device.upload(starts), np.arange(n_chains)), -(-self.size // n_chains)
        settings = Settings(n_steps * _PAPER_THIN, _PAPER_WARMUP, _PAPER_THIN, jump_probability=0.0)
        chains = run_chains(model, self.device, states, settings, self.rng)
        picks = self.rng.permutation(n_chains * n_steps)[: self.size]
        return self._even(model, self.device.take(chains.draws.reshape(-1, model.base.dim), picks), False)
