"""Choose the cap on the tilt. The lower it is, the more of its proposals the exact sampler accepts."""

import math

import numpy as np

from fastbode_kernels.layout import Doubles

from .._model.importance import WeightedDraws
from .._model.weights import dot, log_mean

_TOLERANCE = 0.002  # nats of held-out likelihood that the cap may cost


def _log_z(draws: WeightedDraws, ceiling: float) -> float:
    return log_mean(draws._replace(ceiling=ceiling).log_weights)[0]


def ceiling_for(acceptance: float, draws: WeightedDraws) -> float:
    """The cap at which this share of the base's draws inside the bounds is accepted."""
    from scipy.optimize import brentq

    tilts = draws.tilts[np.isfinite(draws.tilts)]
    target = (
        math.log(acceptance) + log_mean(np.where(np.isfinite(draws.tilts), draws.log_ratios, -math.inf))[0]
    )
    high = tilts.max() - math.log(acceptance) + 1
    return float(brentq(lambda cap: _log_z(draws, cap) - cap - target, tilts.min(), high, xtol=0.01))


def choose_ceiling(draws: WeightedDraws, row_tilts: Doubles, row_weights: Doubles) -> tuple[float, float]:
    """The lowest cap that costs the held-out rows next to nothing, and its acceptance."""

    def likelihood(ceiling: float) -> float:
        return dot(row_weights, np.minimum(row_tilts, ceiling)) / row_weights.sum() - _log_z(draws, ceiling)

    wanted, acceptance = likelihood(math.inf) - _TOLERANCE, 0.5
    while likelihood(ceiling := ceiling_for(acceptance, draws)) < wanted and acceptance > 1e-12:
        acceptance /= 1.5
    return ceiling, acceptance
