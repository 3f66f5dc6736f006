"""Warm up and run Metropolis chains."""

import math

import numpy as np

from fastbode_kernels.layout import Doubles
from fastbode_kernels.seam import JUMPS_ACCEPTED, JUMPS_PROPOSED, WALKS_ACCEPTED, Buffer, Device, Moves

from .._core import checks
from .._density.chains import WINDOWS, Chains, jump_share, rescaling
from .._mixture.mixture import Mixture, typical_scale
from .tilted import Tilted

_FIRST_JUMP_PROBABILITY = 0.25


def walk_factor(mixture: Mixture, limits: Doubles) -> Doubles:
    """A first guess at a random walk: shaped like a typical component, and no wider than the limits."""
    scale = typical_scale(mixture)
    shrink = np.minimum(1.0, (limits[1] - limits[0]) / (3 * np.sqrt(np.diag(scale))))
    return 2.38 / math.sqrt(mixture.dim) * shrink[:, None] * np.linalg.cholesky(scale)


def run_chains(
    model: Tilted,
    device: Device,
    states: Buffer,
    rng: "np.random.Generator",
    *,
    n_steps: int,
    warmup: int,
    thin: int,
    factor: Doubles | None = None,
    adapt: bool = True,
    jump_probability: float | None = None,
) -> Chains:
    """Advance `states` in place; the draws are a buffer. `jump_probability=None` tunes it during warm-up.

    All chains share one walk and one jump probability, and both are frozen after warm-up.
    """
    seed, (n_chains, dim) = checks.new_seed(rng), states.shape
    factor = walk_factor(model.base, model.limits) if factor is None else factor
    jumping = _FIRST_JUMP_PROBABILITY if jump_probability is None else jump_probability
    total, done = np.zeros(3, np.int64), 0
    for window in range(1, WINDOWS + 1):
        length = warmup * window // WINDOWS - done
        if length:
            moves = Moves(length, length + 1, jumping, seed, done)
            counts = device.metropolis(model.packed, states, factor, moves)[1].sum(axis=0)
            total, done = total + counts, done + length
            if adapt:
                factor = factor * rescaling(
                    counts[WALKS_ACCEPTED], n_chains * length - counts[JUMPS_PROPOSED], dim, window
                )
    if jump_probability is None and total[JUMPS_PROPOSED]:
        jumping = jump_share(float(total[JUMPS_ACCEPTED] / total[JUMPS_PROPOSED]))
    draws, counts = device.metropolis(model.packed, states, factor, Moves(n_steps, thin, jumping, seed, done))
    return Chains(draws, counts[:, [WALKS_ACCEPTED, JUMPS_ACCEPTED]].sum() / (n_chains * n_steps))
