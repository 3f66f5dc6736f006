import numpy as np
import pytest
from scipy.signal import lfilter

from fastbode._sampling.diagnostics import diagnose
from fastbode_kernels.cpu.device import Cpu


def noise(*shape):
    return np.random.default_rng(0).normal(size=shape)


@pytest.mark.parametrize("memory", [-0.3, 0, 0.9])
def test_an_autoregression_has_its_known_size_however_it_is_stretched(memory):
    chains = lfilter([1], [1, -memory], noise(16, 8001, 1), axis=1)
    sizes, r_hats = diagnose(np.concatenate([chains, np.exp(5 * chains)], axis=2), Cpu())
    assert sizes == pytest.approx(16 * 8000 * (1 - memory) / (1 + memory), rel=0.1)
    assert r_hats == pytest.approx(1, abs=0.01)


def test_repeats_add_nothing():
    assert diagnose(np.repeat(noise(8, 2000, 1), 5, axis=1), Cpu())[0] == pytest.approx(16_000, rel=0.1)


def test_chains_that_differ_in_place_or_spread_or_drift_or_stand_still_are_noticed():
    draws = noise(4, 1000, 5)
    draws[0, :, 0] += 3
    draws[:2, :, 1] *= 5
    draws[:, 500:, 2] += 2
    draws[:, :, 3] = 7
    sizes, r_hats = diagnose(draws, Cpu())
    assert (r_hats[:4] > 1.15).all() and r_hats[4] < 1.01
    assert (sizes[[0, 2, 3]] < 20).all()


def test_three_draws_are_too_few():
    assert np.isnan(diagnose(noise(4, 3, 2), Cpu())).all()
