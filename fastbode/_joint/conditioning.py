"""Fix some columns of a tilted density, or integrate over the others."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from fastbode_kernels.layout import Doubles
from fastbode_kernels.seam import Device

from .._classifier.network import with_map
from .._core import checks
from .._core.limits import inside, no_limits
from .._core.weights import dot, effective_size, normalised
from .._data.schema import Schema
from .._mixture.conditionals import Slicer
from .._mixture.scoring import log_base
from .importance import COLLAPSED, Proposal, covering_draws, default_size, first_proposal
from .tilted import Tilted

_DRAWS_PER_POINT = 4096
_ENOUGH_IN_BOX = 1000


@dataclasses.dataclass(frozen=True)
class Estimate:
    """A Monte Carlo estimate. `error` is its standard error, and says nothing of how well the model fits."""

    value: float | Doubles
    error: float | Doubles


def conditioned(model: Tilted, slicer: Slicer, values: Doubles) -> Tilted:
    given = dict(zip(slicer.fixed, values.tolist(), strict=True))
    networks = tuple(with_map(network, network._map.given(given)) for network in model.networks)
    return model.but(base=slicer.at(values), limits=checks.frozen(model.limits[:, slicer.free]), networks=networks)


def log_marginal(
    model: Tilted, columns: Sequence[int], rows: Doubles, device: Device, rng: "np.random.Generator"
) -> tuple[Doubles, Doubles]:
    """Unnormalised: the base's marginal, in closed form, times the mean of exp(tilt) over its conditional."""
    slicer = Slicer(model.base, columns)
    within = inside(rows, model.limits[:, slicer.fixed])
    values = np.where(within, log_base(slicer.marginal, device, device.upload(rows)), -math.inf)
    errors = np.zeros(len(rows))
    if not model.networks and not np.isfinite(model.limits[:, slicer.free]).any():
        return values + min(0.0, model.ceiling), errors
    # Each row has its own stream, so that its draws do not depend on how threads share the rows.
    seed, indices = checks.new_seed(rng), np.flatnonzero(within)

    def integrate(index: int) -> tuple[float, float]:
        section, own_rng = conditioned(model, slicer, rows[index]), np.random.default_rng([seed, index])
        return covering_draws(section, first_proposal(section), _DRAWS_PER_POINT, device, own_rng).log_integral

    log_means, errors[indices] = np.reshape(device.map(integrate, indices.tolist()), (-1, 2)).T
    values[indices] += log_means
    return values, errors


def box_probability(
    model: Tilted, proposal: Proposal, box: Doubles, device: Device, rng: "np.random.Generator"
) -> Estimate:
    box = np.stack([np.maximum(box[0], model.limits[0]), np.minimum(box[1], model.limits[1])])
    if not (box[0] < box[1]).all():
        return Estimate(0.0, 0.0)
    if (box == model.limits).all():
        return Estimate(1.0, 0.0)
    size = default_size(model.base.dim)
    draws = covering_draws(model, proposal, size, device, rng)
    hits = np.isfinite(Tilted(model.base, box).tilt(device, draws.points))
    if effective_size(np.where(hits, draws.log_weights, -math.inf)) >= _ENOUGH_IN_BOX:
        weights = normalised(draws.log_weights)
        value = min(dot(weights, hits.astype(np.float64)), 1.0)
        # One draw's worth is added, so that a box that caught every draw does not claim to be exact.
        error = math.sqrt(dot(weights**2, (hits - value) ** 2) + dot(weights, weights) ** 2)
        if error < 2 * value / math.sqrt(_ENOUGH_IN_BOX):
            return Estimate(value, error)
    # A rare box gets a proposal of its own, so that its error stays small relative to its value.
    in_box = covering_draws(model.but(limits=box), proposal, size, device, rng)
    (log_part, part_error), (log_whole, whole_error) = in_box.log_integral, draws.log_integral
    value = math.exp(min(log_part - log_whole, 0.0))
    if value and (effective := effective_size(in_box.log_weights)) < COLLAPSED:
        checks.warn(f"this probability rests on {effective:.0f} effective draw(s), so it and its error are unreliable")
    return Estimate(value, value * math.hypot(part_error, whole_error) if value else 0.0)


def to_box(lower: object, upper: object, schema: Schema) -> Doubles:
    box, dim = no_limits(schema.dim).copy(), schema.dim
    for side, (name, corner) in enumerate((("lower", lower), ("upper", upper))):
        if corner is None:
            continue
        if hasattr(corner, "items"):
            pairs = dict(corner.items())
            columns, values = schema.indices(pairs), list(pairs.values())
        else:
            columns, values = list(range(dim)), np.atleast_1d(np.asarray(corner, dtype=object)).tolist()
        if len(values) != len(columns):
            raise ValueError(f"{name} must be a dict, or hold one value for each of the {dim} columns, not {corner!r}")
        for column, value in zip(columns, values, strict=True):
            if value is not None:
                box[side, column] = checks.coordinate(f"{name} for {schema.label(column)}", value, ends="[]")
    if (box[0] > box[1]).any():
        raise ValueError(f"lower is above upper in {schema.label(int((box[0] > box[1]).argmax()))}")
    return box
