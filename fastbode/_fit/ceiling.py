"""Choose the cap on the tilt. The lower it is, the more of its proposals the exact sampler accepts."""

import math

import numpy as np

from fastbode_kernels.layout import Doubles

from .._model.importance import WeightedDraws
from .._model.weights import dot, normalised

_TOLERANCE = 0.002  # nats of held-out likelihood that the cap may cost
_MOST_TRIMMED = 0.02  # of the model's mass; few held-out rows could approve a cap that undoes the rounds
_HEADROOM = 2.0  # over the highest held-out row; a tilt beyond it is a network's growth far from the data


def choose_ceiling(draws: WeightedDraws, row_tilts: Doubles, row_weights: Doubles) -> float:
    """The lowest cap above the model's typical tilt that changes it little and costs next to nothing."""
    usable = np.isfinite(draws.tilts)
    tilts, shares = np.minimum(draws.tilts[usable], draws.ceiling), normalised(draws.log_weights[usable])

    def is_harmless(ceiling: float) -> bool:
        mass_left = dot(shares, np.exp(np.minimum(ceiling - tilts, 0)))
        row_loss = dot(row_weights, np.maximum(row_tilts - ceiling, 0)) / row_weights.sum()
        return mass_left > 1 - _MOST_TRIMMED and row_loss + math.log(mass_left) < _TOLERANCE

    typical, margin = dot(shares, tilts), 0.1
    while not is_harmless(ceiling := min(typical + margin, draws.ceiling)):
        margin *= 1.15
    return min(ceiling, float(row_tilts.max()) + _HEADROOM)
