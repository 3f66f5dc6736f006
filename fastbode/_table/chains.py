"""Metropolis chains on the table model. They advance in step, so that each step scores one batch."""

import math
from collections.abc import Callable

import numpy as np

from fastbode_kernels.layout import Doubles

from .._data.schema import Schema
from .._density.chains import WINDOWS, Chains, Settings, rescaling

_JUMP_PROBABILITY = 0.5
_PILOT_DRAWS = 1024


def _walk_factor(draws: Doubles) -> Doubles:
    tamed = np.clip(draws, *np.quantile(draws, [0.005, 0.995], axis=0))
    scale, dim = tamed.std(axis=0), draws.shape[1]
    correlations = np.atleast_2d(np.corrcoef(tamed.T)) + 1e-9 * np.eye(dim)
    return 2.38 / math.sqrt(dim) * scale[:, None] * np.linalg.cholesky(correlations)


def run_chains(
    log_density: Callable[[Doubles], Doubles],
    draw: Callable[[int], Doubles],
    schema: Schema,
    states: Doubles,
    settings: Settings,
    rng: "np.random.Generator",
) -> Chains:
    """Advance `states` in place. A jump is an exact draw of the density, and so is always accepted."""
    n_chains, n_steps, warmup, thin, given_factor, jumping = settings
    factor = _walk_factor(draw(_PILOT_DRAWS)) if given_factor is None else given_factor
    jumping, logs, spare = _JUMP_PROBABILITY if jumping is None else jumping, log_density(states), states[:0]

    def step() -> tuple[int, int]:
        """The numbers of walks accepted, and of jumps."""
        nonlocal spare
        is_jump = rng.random(n_chains) < jumping
        if len(spare) < (n_jumps := int(is_jump.sum())):
            spare = draw(max(n_jumps, _PILOT_DRAWS))
        proposals = schema.wrapped(states + np.einsum("ij,nj->ni", factor, rng.standard_normal(states.shape)))
        proposals[is_jump], spare = spare[:n_jumps], spare[n_jumps:]
        new_logs = log_density(proposals)
        moves = is_jump | (new_logs > logs - rng.exponential(size=n_chains))
        states[moves], logs[moves] = proposals[moves], new_logs[moves]
        return int(moves.sum()) - n_jumps, n_jumps

    for window in range(1, WINDOWS + 1):
        length = warmup * window // WINDOWS - warmup * (window - 1) // WINDOWS
        n_walked, n_jumped = sum((np.array(step()) for _ in range(length)), np.zeros(2, int))
        if given_factor is None:
            factor = factor * rescaling(n_walked, n_chains * length - n_jumped, schema.dim, window)
    draws, n_accepted = np.empty((n_chains, n_steps // thin, schema.dim)), 0
    for done in range(1, n_steps + 1):
        n_accepted += sum(step())
        if done % thin == 0:
            draws[:, done // thin - 1] = states
    return Chains(draws, n_accepted / (n_chains * n_steps))
