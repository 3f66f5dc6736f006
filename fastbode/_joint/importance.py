"""Importance sampling of a tilted density, and log Z.

The base is the proposal while it covers the model. When it does not, a mixture is fitted to the model's own
Metropolis draws. The weights stay exact either way, so a poor proposal costs precision and adds no bias.
"""

import dataclasses
import math
from typing import NamedTuple, TypeAlias

import numpy as np

from fastbode_kernels.layout import Doubles
from fastbode_kernels.seam import Buffer, Device

from .._classifier.network import outputs
from .._core import checks
from .._core.weights import effective_size, log_mean, normalised, resample
from .._data.bulk import find_bulk
from .._density.chains import Settings
from .._mixture import em, seeding
from .._mixture.mixture import Mixture, blend, overall
from .._mixture.scoring import draw_base, log_base
from .chains import run_chains
from .coverage import Covering, covering
from .tilted import Tilted

DEGENERATE = 0.05  # the effective share under which 200,000 draws leave log Z an error over 0.01
COLLAPSED = 200  # the effective number of draws under which an estimate's own error cannot be trusted
_WANTED_ERROR, _MOST_BATCHES = 0.0025, 5  # four such errors keep the integral within 1% of 1
_LARGE_ERROR = 0.03  # about what a million draws leave at the default fit's least acceptance
_PILOT = 20_000  # draws that judge a proposal: the fewest that show an efficiency of 1% as COLLAPSED effective ones
_SAFE_ENVELOPE = 8.0  # mass under a tilt of this height still gets about 7 of the pilot's draws
_CHAINS = 1024  # whose 8 draws each give a refit over 300 rows for each of its up to 24 components
_ATTEMPTS = 8  # at a refit, which only bounds the time: the search also stops when it stalls

Proposal: TypeAlias = Mixture | Covering


class WeightedDraws(NamedTuple):
    points: Buffer
    log_ratios: Doubles  # log q0 - log proposal
    tilts: Doubles  # uncapped, and -inf outside the limits
    ceiling: float

    @property
    def log_weights(self) -> Doubles:
        return self.log_ratios + np.minimum(self.tilts, self.ceiling)

    @property
    def efficiency(self) -> float:
        return effective_size(self.log_weights) / len(self.tilts)

    @property
    def log_integral(self) -> tuple[float, float]:
        """With its standard error, which is at least one draw's worth, since even weights prove nothing exact."""
        value, error = log_mean(self.log_weights)
        return value, max(error, 1 / len(self.tilts))


class Normalisers(NamedTuple):
    """log Z and its standard error, after 0, 1, 2, ... rounds."""

    values: Doubles
    errors: Doubles


def _widened(mixture: Mixture) -> Mixture:
    centre, scale = overall(mixture)
    scale = scale + np.diag(1e-9 * np.diag(scale))
    return Mixture([2, 1], [centre] * 2, [4 * scale, 64 * scale], df=3.0)


def first_proposal(model: Tilted, log_z: float = 0.0) -> Mixture:
    """A tall tilt can put mass where the base never goes, and only wider draws would show it."""
    if model.envelope - max(log_z, 0.0) <= _SAFE_ENVELOPE or len(model.base.weights) > checks.MAX_COMPONENTS - 2:
        return model.base
    return blend([model.base, _widened(model.base)], [0.85, 0.15])


def weighted_draws(
    model: Tilted, proposal: Proposal, size: int, device: Device, rng: "np.random.Generator"
) -> WeightedDraws:
    if isinstance(proposal, Covering):
        points, log_ratios = proposal.draw(size, device, rng)
    else:
        points, log_ratios = draw_base(proposal, size, device, rng), np.zeros(size)
        if proposal is not model.base:
            log_ratios = log_base(model.base, device, points) - log_base(proposal, device, points)
    return WeightedDraws(points, log_ratios, model.uncapped_tilt(device, points), model.ceiling)


def _chain_starts(model: Tilted, draws: WeightedDraws, device: Device, rng: "np.random.Generator") -> Buffer:
    """Resample under weights tempered enough to keep every mode that the draws have touched."""
    log_weights = draws.log_weights
    n_inside = np.isfinite(log_weights).sum()
    if n_inside < 20:
        points = np.clip(device.download(draws.points)[:_CHAINS], *model.limits)
        return device.take(device.upload(points), np.arange(len(points)))
    while effective_size(log_weights) < min(300, n_inside / 2):
        log_weights = log_weights / 2
    return device.take(draws.points, resample(normalised(log_weights), _CHAINS, rng))


def fit_proposal(model: Tilted, proposal: Proposal, device: Device, rng: "np.random.Generator") -> Proposal:
    """Return the best of `proposal` and a few successive fits to the model's draws."""
    best, best_efficiency, shape, dim = proposal, -1.0, model.base, model.base.dim
    for attempt in range(_ATTEMPTS + 1):
        draws = weighted_draws(model, proposal, _PILOT, device, rng)
        efficiency = draws.efficiency
        if efficiency == 0 and isinstance(proposal, Covering):
            break  # the limits hold less than float64 can show
        if attempt == 0:
            # Draws that reach the envelope have seen the largest weights, however uneven those are.
            is_dependable = log_mean(draws.log_weights)[0] > model.envelope - math.log(_PILOT / 2)
        elif is_dependable and efficiency < max(best_efficiency, COLLAPSED / _PILOT):
            break
        has_stalled = best_efficiency > 0.01 and efficiency < 1.2 * best_efficiency
        # A collapsed estimate of efficiency is noise, and the later proposal has seen more of the model.
        if efficiency > best_efficiency or best_efficiency < 0.002:
            best, best_efficiency = proposal, efficiency
        if efficiency > 0.4 or has_stalled or attempt == _ATTEMPTS:
            break
        states = _chain_starts(model, draws, device, rng)
        chains = run_chains(model, device, states, Settings(n_steps=80, warmup=96, thin=10), rng, shape)
        points = device.download(chains.draws).reshape(-1, dim)
        bulk, ones = find_bulk(points), np.ones(len(points))
        shape = seeding.start(points, ones, max(1, min(24, 200 // dim**2 + 32 // dim)), bulk, rng)
        shape = em.improve(shape, device, device.upload(points), ones, bulk, 20, 3e-3)
        fitted = Mixture(shape.weights, shape.means, 1.1 * shape.scale_matrices, np.minimum(shape.df, 8.0 + dim))
        refit = blend([fitted, _widened(shape), _widened(model.base)], [0.9, 0.05, 0.05])
        # A fit can drop a small mode, so the truncated components keep a share of the draws.
        proposal = dataclasses.replace(best, rest=refit, rest_share=0.8) if isinstance(best, Covering) else refit
    return best


def good_draws(
    model: Tilted, proposal: Proposal, size: int, device: Device, rng: "np.random.Generator"
) -> tuple[WeightedDraws, Proposal]:
    """Weighted draws and their proposal, which is refitted if the given one degenerates."""
    draws = weighted_draws(model, proposal, size, device, rng)
    if draws.efficiency < DEGENERATE:
        proposal = fit_proposal(model, proposal, device, rng)
        draws = weighted_draws(model, proposal, size, device, rng)
    return draws, proposal


def covering_draws(
    model: Tilted, proposal: Proposal, size: int, device: Device, rng: "np.random.Generator"
) -> WeightedDraws:
    """`good_draws` that miss no component. `proposal` may have been made for wider limits."""
    mixture = (proposal.rest or model.base) if isinstance(proposal, Covering) else proposal
    return good_draws(model, covering(model, mixture, size, device, rng), size, device, rng)[0]


def estimate_normalisers(
    model: Tilted, size: int, device: Device, rng: "np.random.Generator", base_only: bool = False
) -> Normalisers:
    """Estimate log Z for every prefix of the rounds, from draws that played no part in fitting them.

    `base_only` is for a ceiling so low that the base's draws cannot miss any of the mass.
    """
    values, errors = np.zeros((2, len(model.networks) + 1))
    values[0] = min(0.0, model.ceiling)
    if not model.networks and not model.is_bounded:
        return Normalisers(values, errors)
    first, threshold = (model.base, 0.0) if base_only else (first_proposal(model), DEGENERATE)
    proposal = covering(model, first, size, device, rng) if model.is_bounded or not base_only else first
    draws = weighted_draws(model.prefix(0), proposal, size, device, rng)
    for count in range(0 if model.is_bounded else 1, len(values)):
        if count:
            step = model.alphas[count - 1] * outputs(model.networks[count - 1], device, draws.points)
            if not np.isfinite(step).all():
                raise ValueError(f"network {count - 1} overflows float32 on the base's own draws")
            draws = draws._replace(tilts=draws.tilts + step)
        if draws.efficiency <= threshold:
            proposal = fit_proposal(model.prefix(count), proposal, device, rng)
            draws = weighted_draws(model.prefix(count), proposal, size, device, rng)
            threshold = min(DEGENERATE, max(draws.efficiency / 2, COLLAPSED / size))
        values[count], errors[count] = draws.log_integral if model.is_bounded else log_mean(draws.log_weights)
    if not np.isfinite(values).all():
        raise ValueError("the density cannot be normalised: no draw of it lies inside the bounds")
    log_weights = draws.log_weights
    # Truncated draws cost several plain ones each.
    wanted = _LARGE_ERROR / 2 if isinstance(proposal, Covering) and model.is_bounded else _WANTED_ERROR
    if size >= _PILOT and errors[-1] > wanted:
        n_more = min(math.ceil((errors[-1] / wanted) ** 2), _MOST_BATCHES) - 1
        more = (weighted_draws(model, proposal, size, device, rng).log_weights for _ in range(n_more))
        log_weights = np.concatenate([log_weights, *more])
        values[-1], errors[-1] = log_mean(log_weights)
    if (effective := effective_size(log_weights)) < COLLAPSED:
        checks.warn(
            f"log Z rests on an effective sample size of {effective:.0f} out of {len(log_weights):,} draws, "
            "so it and its error are unreliable. Use a base closer to the data, bounded networks or a ceiling"
        )
    elif errors[-1] > _LARGE_ERROR:
        cause = "bounds or the rounds" if model.is_bounded else "rounds"
        checks.warn(
            f"log Z, and so every log-density, has a standard error of {errors[-1]:.3f}, since the {cause} take "
            "the density far from its base. Use a base closer to the data or a lower ceiling, or raise n_draws"
        )
    return Normalisers(values, errors)


def default_size(dim: int) -> int:
    """Draws for log Z: 200,000, or as many as fit in about 100 MB."""
    return min(200_000, 12_000_000 // dim)
