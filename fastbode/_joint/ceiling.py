"""Choose the cap on the tilt. The lower it is, the more of its proposals the exact sampler accepts."""

import math

import numpy as np

from fastbode_kernels.layout import Doubles
from fastbode_kernels.seam import Device

from .._core import checks
from .._core.roots import last_positive
from .._core.weights import cap_for_acceptance, dot, log_mean, normalised
from .._data.rows.sample import Sample
from .._data.schema import Schema
from .._mixture.mixture import Mixture
from . import importance, sampling
from .coverage import covering
from .importance import WeightedDraws
from .tilted import Tilted

_TOLERANCE = 0.002  # nats of held-out likelihood that the cap may cost
_MOST_TRIMMED = 0.02  # of the model's mass; few held-out rows could approve a cap that undoes the rounds
_SLOW_ACCEPTANCE = 0.0125  # under which a draw costs over about 50 scores
_TO_SPEED_SLOW_DRAWS = 0.06, 0.025  # in place of those two
_HEADROOM = 2.0  # over the highest held-out row; a tilt beyond it is a network's growth far from the data
_LEAST_ACCEPTANCE = 1e-3  # keeps the default's draws exact, and the weights behind its log Z bounded
_SPARE = 1.25  # aimed over that under bounds, so that noise in the draws does not set off the warning
# Bounds that hold less of the base than this get a warning, not a lower cap. The cap cost 0.03 nats on uniform
# columns whose bounds held 15%, but 0.5 on exponential ones at 3%.
_FEWEST_INSIDE = 0.1


def choose_ceiling(draws: WeightedDraws, row_tilts: Doubles, row_weights: Doubles) -> float:
    """The lowest cap above the model's typical tilt that changes it little and costs next to nothing."""
    usable = np.isfinite(draws.tilts)
    tilts, shares = np.minimum(draws.tilts[usable], draws.ceiling), normalised(draws.log_weights[usable])
    log_z = log_mean(draws.log_weights[usable])[0]

    def is_harmless(ceiling: float) -> bool:
        mass_left = dot(shares, np.exp(np.minimum(ceiling - tilts, 0)))
        row_loss = dot(row_weights, np.maximum(row_tilts - ceiling, 0)) / row_weights.sum()
        is_slow = mass_left * math.exp(min(log_z - ceiling, 0)) < _SLOW_ACCEPTANCE
        most_trimmed, tolerance = _TO_SPEED_SLOW_DRAWS if is_slow else (_MOST_TRIMMED, _TOLERANCE)
        return mass_left > 1 - most_trimmed and row_loss + math.log(mass_left) < tolerance

    typical, margin = dot(shares, tilts), 0.1
    while not is_harmless(ceiling := min(typical + margin, draws.ceiling)):
        margin *= 1.15
    return min(ceiling, float(row_tilts.max()) + _HEADROOM)


def best_ceiling(
    model: Tilted,
    final_base: Mixture,
    held_out: Sample,
    n_draws: int,
    base_only: bool,
    device: Device,
    rng: "np.random.Generator",
) -> float:
    """`model` has the base that the rounds were fitted to, which has not seen the held-out rows."""
    if not model.networks:
        return 0.0
    if not base_only:
        draws, _ = importance.good_draws(model, importance.first_proposal(model), n_draws, device, rng)
        highest = math.inf
    elif model.is_bounded:
        draws, final = (_inner_draws(each, n_draws, device, rng) for each in (model, model.but(base=final_base)))
        highest = _cap_within_bounds(final)
    else:
        draws = importance.weighted_draws(model, model.base, n_draws, device, rng)
        highest = cap_for_acceptance(draws.log_weights, _LEAST_ACCEPTANCE)
    return min(choose_ceiling(draws, model.tilt(device, device.upload(held_out.rows)), held_out.weights), highest)


def _inner_draws(model: Tilted, size: int, device: Device, rng: "np.random.Generator") -> WeightedDraws:
    return importance.weighted_draws(model, covering(model, model.base, size, device, rng), size, device, rng)


def _cap_within_bounds(draws: WeightedDraws) -> float:
    """The cap that keeps the least acceptance, counting the proposals that fall outside the bounds."""

    def log_acceptance(cap: float) -> float:
        return log_mean(draws._replace(ceiling=min(cap, draws.ceiling)).log_weights)[0] - cap

    tilts = draws.tilts[np.isfinite(draws.tilts)]
    lowest, wanted = min(float(tilts.min()), draws.ceiling), math.log(_SPARE * _LEAST_ACCEPTANCE)
    if (log_inside := log_acceptance(lowest)) < math.log(_FEWEST_INSIDE):
        wanted += log_inside
    return last_positive(lambda cap: log_acceptance(cap) - wanted, lowest, float(tilts.max()) - wanted + 1, 0.01)


def warn_if_bounds_slow_draws(model: Tilted, normalisers: importance.Normalisers, schema: Schema) -> None:
    acceptance = sampling.acceptance(model, normalisers.values[-1])
    inside = math.exp(normalisers.values[0] - min(model.ceiling, 0.0))
    if model.is_bounded and acceptance < _LEAST_ACCEPTANCE and inside < 0.5:
        bounded = list(schema.bounds)
        listed = ", ".join(map(repr, bounded[:5])) + (f" and {len(bounded) - 5} more" if len(bounded) > 5 else "")
        effect = "slow" if acceptance >= sampling.MIN_ACCEPTANCE else "from Metropolis chains, and not exact"
        checks.warn(
            f"the bounds on column(s) {listed} hold only {inside:.1e} of the base, and rejection keeps "
            f"{acceptance:.1e} of its proposals, so draws will be {effect}. Bound fewer columns, or fit them "
            "on an open scale, such as their log or logit"
        )
