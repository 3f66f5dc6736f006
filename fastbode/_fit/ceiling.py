"""Choose the cap on the tilt. The lower it is, the more of its proposals the exact sampler accepts."""

import numpy as np

from fastbode_kernels.layout import Doubles

from .._model.importance import WeightedDraws
from .._model.weights import dot, log_mean, normalised

_TOLERANCE = 0.002  # nats of held-out likelihood that the cap may cost


def choose_ceiling(draws: WeightedDraws, row_tilts: Doubles, row_weights: Doubles) -> float:
    """The lowest cap, from a little above the model's typical tilt, that costs held-out rows next to nothing."""

    def likelihood(ceiling: float) -> float:
        log_z = log_mean(draws._replace(ceiling=ceiling).log_weights)[0]
        return dot(row_weights, np.minimum(row_tilts, ceiling)) / row_weights.sum() - log_z

    usable = np.isfinite(draws.tilts)
    tilts, shares = np.minimum(draws.tilts[usable], draws.ceiling), normalised(draws.log_weights[usable])
    typical = dot(shares, tilts)
    # Few held-out rows could approve a cap that undoes the rounds, so it stays above most of the model's mass.
    margin = max(0.1, dot(shares, (tilts - typical) ** 2) ** 0.5)
    wanted = likelihood(draws.ceiling) - _TOLERANCE
    while likelihood(ceiling := min(typical + margin, draws.ceiling)) < wanted:
        margin *= 1.15
    return ceiling
