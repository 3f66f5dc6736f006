"""The warm-up of a walk that has no mixture to take its shape from."""

import math

import numpy as np

from fastbode_kernels.layout import Doubles
from fastbode_kernels.seam import WALKS_ACCEPTED

from .._density.chains import best_acceptance
from .moves import Run, Walker
from .target import check_range

_MOST_WINDOWS, _MOST_WITNESSES = 100, 256  # and chains that a shape is taken from
_BURSTS = 4  # in a window; sizes are tuned after each
_KEPT = 4  # states of each burst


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
