"""Metropolis chains on the table model. They advance in step, so that each step scores one batch."""

import math
from collections.abc import Callable

import numpy as np

from fastbode_kernels.layout import Doubles, Integers
from fastbode_kernels.seam import JUMPS_ACCEPTED, JUMPS_PROPOSED, WALKS_ACCEPTED, Moves

from .._data.schema import Schema
from .._density.chains import Chains, Settings, tune_and_run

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
    factor = _walk_factor(draw(_PILOT_DRAWS)) if settings.factor is None else settings.factor
    n_chains, logs, spare = len(states), log_density(states), states[:0]
    if settings.jump_probability is None:
        settings = settings._replace(jump_probability=_JUMP_PROBABILITY)

    def advance(factor: Doubles, moves: Moves) -> tuple[Doubles, Integers]:
        nonlocal spare
        draws, counts = np.empty((n_chains, moves.n_steps // moves.thin, schema.dim)), np.zeros((n_chains, 3), np.int64)
        for done in range(1, moves.n_steps + 1):
            is_jump = rng.random(n_chains) < moves.jump_probability
            if len(spare) < (n_jumps := int(is_jump.sum())):
                spare = draw(max(n_jumps, _PILOT_DRAWS))
            proposals = schema.wrapped(states + np.einsum("ij,nj->ni", factor, rng.standard_normal(states.shape)))
            proposals[is_jump], spare = spare[:n_jumps], spare[n_jumps:]
            new_logs = log_density(proposals)
            accepted = is_jump | (new_logs > logs - rng.exponential(size=n_chains))
            states[accepted], logs[accepted] = proposals[accepted], new_logs[accepted]
            counts[:, WALKS_ACCEPTED] += accepted & ~is_jump
            counts[:, JUMPS_PROPOSED] += is_jump
            if done % moves.thin == 0:
                draws[:, done // moves.thin - 1] = states
        counts[:, JUMPS_ACCEPTED] = counts[:, JUMPS_PROPOSED]
        return draws, counts

    return tune_and_run(advance, factor, settings)
