"""The warm-up of a walk that has no mixture to take its shape from."""

import math

import numpy as np

from fastbode_kernels.layout import Doubles
from fastbode_kernels.seam import WALKS_ACCEPTED

from .._density.chains import best_acceptance
from .moves import Run, Walker
from .target import UserDensity, check_range

_FEWEST_SWEEPS, _MOST_SWEEPS = 32, 130  # the most take a flat column past the furthest that is allowed
_FIRST_STEP = 1e-3  # small, since a wild step can take careless arithmetic to NaN
_MOST_WINDOWS, _MOST_WITNESSES = 100, 256  # and chains that a shape is taken from
_BURSTS = 4  # in a window; sizes are tuned after each
_KEPT = 4  # states of each burst


def _sweep(target: UserDensity, states: Doubles, steps: Doubles, rng: "np.random.Generator") -> None:
    for column in range(target.dim):
        proposals = states.copy()
        proposals[:, column] += steps[:, column] * rng.standard_normal(len(states))
        proposals[:, -1] = target(proposals[:, :-1])
        change = np.abs(rises := proposals[:, -1] - states[:, -1])  # a tiny or a huge one shows a step far from right
        accepted = rises > -rng.exponential(size=len(states))
        growth, shrinkage = np.where(change < 0.01, 8.0, 2.0), np.where(change > 1e4, 0.125, 0.6)
        steps[:, column] *= np.where(accepted | (change < 0.3), growth, shrinkage)
        states[accepted] = proposals[accepted]


def _find_scales(target: UserDensity, states: Doubles, budget: float, rng: "np.random.Generator") -> tuple[Walker, int]:
    """Move one column at a time, in place, with a step for each chain and column, until those stop changing.

    Unlike a step in all columns, that leaves a corner. Returns a walk of that shape, and the steps taken.
    """
    (n_chains, dim), points = states[:, :-1].shape, states[:, :-1]
    spread = np.where(np.ptp(points, axis=0) > 0, points.std(axis=0), 0)
    if budget < dim:
        return Walker(target, np.ones(n_chains), 0.0, np.diag(np.where(spread > 0, spread, 1.0)) / math.sqrt(dim)), 0
    steps, typical = np.maximum(_FIRST_STEP * (np.abs(points) + 1), spread / 10), []
    for _ in range(int(min(_MOST_SWEEPS, budget / dim))):
        _sweep(target, states, steps, rng)
        check_range(points)
        typical.append(np.log(steps).mean(axis=0))
        if len(typical) >= _FEWEST_SWEEPS and np.abs(typical[-1] - typical[-9]).max() < 1:
            break
    sizes = np.exp((np.log(steps) - typical[-1]).mean(axis=1))
    return Walker(target, sizes, 0.0, np.diag(np.exp(typical[-1])) / math.sqrt(dim)), len(typical) * dim


def _shape(factor: Doubles, draws: Doubles) -> tuple[Doubles, float]:
    """A new factor from the chains' wanderings, and the most that they stretch the old one, against the mean.

    Each chain is measured from its own mean and in its own unit, so separate modes and wide tails do not decide it.
    The change is shrunk as far as the chains disagree (Ledoit and Wolf, 2004), or noise would pile up in the factor.
    """
    draws = draws[:: -(-len(draws) // _MOST_WITNESSES)]
    identity, white = np.eye(len(factor)), (draws - draws.mean(axis=1, keepdims=True)) @ np.linalg.inv(factor).T
    lengths = np.sqrt((white**2).mean(axis=(1, 2)))
    if not (moved := (np.ptp(draws, axis=1) > 0).any(axis=1) & (lengths > 0)).any():
        return factor, math.inf
    white = white[moved] / lengths[moved, None, None]
    shapes = white.transpose(0, 2, 1) @ white / white.shape[1]
    shape = shapes.mean(axis=0)
    noise = shapes.var(axis=0).sum() / len(shapes)
    trust = np.clip(1 - noise / (((shape - identity) ** 2).sum() + 1e-300), 0.1, 0.9) * moved.mean()
    return factor @ np.linalg.cholesky(trust * shape + (1 - trust) * identity), float(np.linalg.eigvalsh(shape)[-1])


def settle(
    walker: Walker, states: Doubles, budget: float, rng: "np.random.Generator", patience: int = 1
) -> tuple[Doubles, int]:
    """Walk in place until the chains stop climbing and the walk's shape holds, or `budget` steps are spent.

    `patience` lengthens the windows. Returns the last window's draws, and the steps taken.
    """
    n_chains, dim = len(states), walker.target.dim
    thin = int(min(patience * (2 + dim), budget / (4 * _BURSTS * _KEPT))) or 1
    length, rate = thin * _KEPT, best_acceptance(dim)
    draws, logs, n_calm, spent = states[:, None].copy(), states[:, -1].copy(), 0, 0
    while n_calm < 2 and spent + _BURSTS * length <= min(budget, _MOST_WINDOWS // patience**2 * _BURSTS * length):
        bursts: list[Run] = []
        for _ in range(_BURSTS):
            bursts.append(run := walker.run(states, length, thin, rng))
            check_range(states[:, :-1], states[:, -1])
            walker.size = np.clip(
                walker.size * np.exp(2 * (run.counts[:, WALKS_ACCEPTED] / length - rate)), 1e-30, 1e30
            )
        draws, spent = Run.joined(bursts).draws, spent + _BURSTS * length
        walker.factor, stretch = _shape(walker.factor, draws[..., :-1])
        rises, logs = states[:, -1] - logs, states[:, -1].copy()
        # At rest, a Gaussian's log-density changes with variance dim.
        is_climbing = rises.mean() > 2 * math.sqrt(dim / n_chains) or rises.max() > 10 + 4 * math.sqrt(dim)
        is_calm = not is_climbing and stretch < 1.2 * (1 + math.sqrt(dim / (3 * n_chains))) ** 2
        n_calm = n_calm + 1 if is_calm else 0
    return draws, spent


def burn_in(
    target: UserDensity, states: Doubles, budget: float, rng: "np.random.Generator"
) -> tuple[Walker, Doubles, int]:
    """Walk in place from anywhere to the mass. Returns the walk, its last draws, and the steps taken."""
    with target.probing():
        walker, swept = _find_scales(target, states, budget / 2, rng)
    if swept:
        target.has_mass_at(states)
    draws, spent = settle(walker, states, budget - swept, rng)
    if spent:
        target.has_mass_at(draws)
    return walker, draws, swept + spent
