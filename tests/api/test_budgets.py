"""What bounds cost in proposals, and ceilings that leave no digits."""

import math

import numpy as np
import pytest

from fastbode import BoostedDensity, Density, Mixture, Network
from fastbode._data.rows.sample import weighted
from fastbode._data.schema import Schema
from fastbode._joint import ceiling, importance, sampling
from fastbode._joint.population import Thinning
from fastbode._joint.tilted import Tilted
from fastbode._mixture import search as mixtures
from fastbode_kernels.cpu.device import Cpu

pytestmark = pytest.mark.filterwarnings("error")

NORMAL = Mixture([1], [[0, 0]], [np.eye(2)])
SHIFT = Network([([[1.0], [0.0]], [0.0])])


def shifted(alpha, edge):
    return Tilted(NORMAL, Schema.plain(2).with_bounds({1: (edge, None)}).limits, (SHIFT,), (alpha,))


@pytest.mark.parametrize("edge", [0.0, 2.5])
def test_thinning_counts_the_proposals_outside_the_bounds(edge):
    model, device, rng = shifted(3.0, edge), Cpu(), np.random.default_rng(0)
    pilot = importance.weighted_draws(model, NORMAL, 100_000, device, rng)
    draws = sampling.thinned_draws(model, pilot, 1 / 16, 2000, device, rng)
    cap = -draws.log_ratios.min()
    acceptance = np.exp(np.minimum(pilot.tilts - cap, 0)).mean()
    assert len(draws.tilts) / acceptance == pytest.approx(16 * 2000, rel=0.05)


def test_rounds_under_tight_bounds_waste_no_draw():
    population = Thinning(2000, Cpu(), np.random.default_rng(0)).draw(shifted(0.5, 5.0))
    assert population.effective_size == pytest.approx(2000 * math.exp(-0.25), rel=0.05)
    assert not population.is_spent


@pytest.mark.parametrize("edge", [0.0, 1.2])
def test_the_ceiling_counts_the_proposals_outside_the_bounds(edge):
    rng = np.random.default_rng(0)
    rows = weighted(np.c_[rng.normal(3, 1, 500), np.full(500, 3.0)])
    cap = ceiling.best_ceiling(shifted(3.0, edge), NORMAL, rows, 50_000, True, Cpu(), rng)
    density = Density(NORMAL, [SHIFT], [3], ceiling=cap, bounds={1: (edge, None)}, random_state=0)
    assert 1e-3 < math.exp(density.log_z - cap) < 1.6e-3


def test_bounds_that_slow_the_draws_are_named(monkeypatch):
    monkeypatch.setattr(mixtures, "_LARGEST", 1)
    rows = np.random.default_rng(0).beta(0.2, 0.2, (200, 16))
    with pytest.warns(UserWarning, match=r"bounds on column\(s\) 0, 1, 2, 3, 4 and 11 more hold only"):
        density = BoostedDensity(1, bounds=dict.fromkeys(range(16), (0, 1)), random_state=0).fit(rows).density_
    assert density.log_z_error < 0.02


def test_a_large_error_in_log_z_is_not_silent():
    model = Tilted(NORMAL, Schema.plain(2).limits, (SHIFT,), (3.0,), 7.0)
    with pytest.warns(UserWarning, match="standard error of 0.0[3-7]"):
        importance.estimate_normalisers(model, 8000, Cpu(), np.random.default_rng(0), base_only=True)


@pytest.mark.parametrize("cap", [-1e18, -1e12])
def test_a_ceiling_that_loses_digits_is_refused(cap):
    with pytest.raises(ValueError, match="ceiling must be at least"):
        Density(NORMAL, [SHIFT], [1], ceiling=cap)
    with pytest.raises(ValueError, match="ceiling must be at least"):
        BoostedDensity(ceiling=cap).fit(np.random.default_rng(0).normal(size=(100, 2)))


@pytest.mark.parametrize("cap", [-50, -1e9])
def test_a_low_ceiling_gives_the_base(cap):
    density = Density(NORMAL, [SHIFT], [1], ceiling=cap, random_state=0)
    assert density.logpdf([1, 0]) == pytest.approx(-0.5 - math.log(math.tau), abs=1e-6)
    assert density.rvs(2000, 0)[:, 0].mean() == pytest.approx(0, abs=0.1)
