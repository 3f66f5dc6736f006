"""Draws of a tilted density: exact where rejection can reach it, and by Metropolis chains elsewhere."""

import math

import numpy as np

from fastbode_kernels.seam import Buffer, Device

from .._core import checks
from .._core.weights import cap_for_acceptance, log_mean, normalised, resample
from .._density.chains import Settings
from .._mixture.scoring import draw_base
from .chains import run_chains
from .importance import Normalisers, Proposal, WeightedDraws, weighted_draws
from .tilted import Tilted

MIN_ACCEPTANCE = 1e-4
_MOST_CHAINS, _ROUGH_DRAWS = 50_000, 4096
_PILOT_DRAWS = 40  # expected to be accepted; by chance, none is once in exp(40)


def acceptance(model: Tilted, log_z: float) -> float:
    """The share of base draws that rejection keeps."""
    return math.exp(min(log_z - model.envelope, 0.0))


def confirmed_acceptance(model: Tilted, log_z: float, device: Device) -> float:
    """`acceptance`, once a few proposals have borne it out. Rejection would never end on a false one."""
    claimed = acceptance(model, log_z)
    if claimed >= MIN_ACCEPTANCE:
        points = draw_base(model.base, math.ceil(_PILOT_DRAWS / claimed), device, np.random.default_rng(0))
        if not np.exp(np.minimum(model.tilt(device, points) - model.envelope, 0.0)).sum() > 0.01:
            raise ValueError("the stored log Z does not fit this density, so it cannot be sampled; fit it again")
    return claimed


def rough_normalisers(model: Tilted, device: Device, rng: "np.random.Generator") -> Normalisers | None:
    """Good enough for rejection, which needs log Z only to size its batches; None if it may keep too few."""
    log_z = log_mean(weighted_draws(model, model.base, _ROUGH_DRAWS, device, rng).log_weights)[0]
    is_enough = acceptance(model, log_z) > 3 * MIN_ACCEPTANCE
    return Normalisers(*np.full((2, len(model.networks) + 1), [[log_z], [np.inf]])) if is_enough else None


def exact_draws(model: Tilted, log_z: float, size: int, device: Device, rng: "np.random.Generator") -> Buffer:
    packed = model.packed._replace(ceiling=float(model.envelope), log_z=float(log_z))
    return device.draw(packed, size, checks.new_seed(rng))


def thinned_draws(
    model: Tilted, pilot: WeightedDraws, share: float, size: int, device: Device, rng: "np.random.Generator"
) -> WeightedDraws:
    """Draws of the base, of which rejection keeps about `share`. Their weights hold the rest of the tilt.

    `pilot` is plain draws of the base. The weights are right only up to a common factor. The budget is
    `size / share` proposals, so limits that hold less than `share` of the base leave fewer than `size` draws.
    """
    cap = min(cap_for_acceptance(pilot.log_weights, share), model.envelope)
    size = math.ceil(size * min(np.isfinite(pilot.tilts).mean() / share, 1.0))
    points = exact_draws(model.but(ceiling=cap), log_mean(np.minimum(pilot.log_weights, cap))[0], size, device, rng)
    tilts = model.uncapped_tilt(device, points)
    return WeightedDraws(points, -np.minimum(tilts, cap), tilts, model.ceiling)


def resampled(draws: WeightedDraws, size: int, device: Device, rng: "np.random.Generator") -> Buffer:
    """Equally weighted points, in random order."""
    return device.take(draws.points, rng.permutation(resample(normalised(draws.log_weights), size, rng)))


def starting_points(model: Tilted, proposal: Proposal, size: int, device: Device, rng: "np.random.Generator") -> Buffer:
    """Points that already follow the density closely, with each mode in its right share."""
    draws = weighted_draws(model, proposal, max(5000, 8 * size), device, rng)
    if draws.efficiency == 0:
        raise ValueError("no draw of the density lies inside its bounds; give the chains a start")
    return resampled(draws, size, device, rng)


def chain_draws(model: Tilted, proposal: Proposal, size: int, device: Device, rng: "np.random.Generator") -> Buffer:
    """Each draw is the end of a short chain of its own."""
    dim, parts = model.base.dim, []
    for first in range(0, size, _MOST_CHAINS):
        states = starting_points(model, proposal, min(size - first, _MOST_CHAINS), device, rng)
        run_chains(model, device, states, Settings(n_steps=16 + 4 * dim, warmup=32, thin=17 + 4 * dim), rng)
        parts.append(states)
    return device.join(parts)
