"""Metropolis chains on a tilted density."""

import math
from functools import partial

import numpy as np

from fastbode_kernels.layout import Doubles
from fastbode_kernels.seam import Buffer, Device

from .._core import checks
from .._density.chains import Chains, Settings, tune_and_run
from .._mixture.mixture import Mixture, typical_scale
from .tilted import Tilted


def _walk_factor(mixture: Mixture, limits: Doubles) -> Doubles:
    """A first guess at a random walk: shaped like a typical component, and no wider than the limits."""
    scale = typical_scale(mixture)
    shrink = np.minimum(1.0, (limits[1] - limits[0]) / (3 * np.sqrt(np.diag(scale))))
    return 2.38 / math.sqrt(mixture.dim) * shrink[:, None] * np.linalg.cholesky(scale)


def run_chains(
    model: Tilted,
    device: Device,
    states: Buffer,
    settings: Settings,
    rng: "np.random.Generator",
    shape: Mixture | None = None,
) -> Chains:
    """Advance `states` in place; the draws are a buffer. A tuned walk starts from `shape`, or else from the base."""
    factor = _walk_factor(shape or model.base, model.limits) if settings.factor is None else settings.factor
    return tune_and_run(partial(device.metropolis, model.packed, states), factor, settings, checks.new_seed(rng))
