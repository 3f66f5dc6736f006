"""Models so far from their base that its importance weights degenerate."""

import math

import numpy as np
import pytest

from fastbode import BoostedDensity, Density, Mixture, Network
from fastbode._core.weights import dot, effective_size, normalised
from fastbode._joint import importance, sampling
from fastbode._joint.plan import make_plan
from fastbode._joint.population import Thinning
from fastbode._mixture import search as mixtures
from fastbode_kernels.cpu.device import Cpu

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize("bounds", [None, {1: (2.0, None)}])
def test_thinning_evens_the_weights_and_adds_no_bias(bounds):
    """exp(2 x) moves a standard normal to a mean of 2. The bound leaves 2% of the base inside."""
    shift = Network([(np.array([[2.0], [0.0]]), np.zeros(1))])
    model = Density(Mixture([1], [[0, 0]], [np.eye(2)]), [shift], [1], bounds=bounds, random_state=0)._model
    device, rng = Cpu(), np.random.default_rng(0)
    pilot = importance.weighted_draws(model, model.base, 20_000, device, rng)
    draws = sampling.thinned_draws(model, pilot, np.isfinite(pilot.tilts).mean() / 16, 20_000, device, rng)
    weights, x = normalised(draws.log_weights), draws.points[:, 0]
    assert draws.efficiency > 0.15 and pilot.efficiency < 0.05
    assert dot(weights, x) == pytest.approx(2, abs=4 * math.sqrt(dot(weights**2, (x - 2) ** 2)))
    assert dot(weights, x < 2) == pytest.approx(0.5, abs=2 / math.sqrt(effective_size(draws.log_weights)))


def test_the_default_stays_within_reach_of_a_poor_base(monkeypatch):
    monkeypatch.setattr(mixtures, "_LARGEST", 1)
    rng = np.random.default_rng(0)
    rows = rng.choice([-1.0, 1.0], (10_000, 10)) + 0.1 * rng.normal(size=(10_000, 10))
    model = BoostedDensity(random_state=0).fit(rows[:9000])
    density = model.density_
    assert len(model.history_["round"]) < 6
    assert 5e-4 < math.exp(density.log_z - density.ceiling) < 2e-3
    assert (density.logpdf(rows[9000:]) - density.truncate(0).logpdf(rows[9000:])).mean() > 4

    again = Density(density.base, density.networks, density.alphas, ceiling=density.ceiling, random_state=1)
    assert density.log_z_error < 0.04
    assert again.log_z == pytest.approx(density.log_z, abs=4 * math.hypot(density.log_z_error, again.log_z_error))
    half = density.probability({0: 0}, None, random_state=0)
    assert half.error < 0.06
    assert half.value == pytest.approx((density.rvs(1000, 0)[:, 0] > 0).mean(), abs=4 * math.hypot(half.error, 0.016))


def test_a_given_ceiling_leaves_the_sampler_alone():
    samplers = [make_plan(BoostedDensity(ceiling=c), 1000, 2).sampler for c in ("auto", 8, None)]
    assert samplers == [Thinning] * 3
