"""The search for modes, many columns, and the evidence's error."""

import math
import warnings

import numba
import numpy as np
import pytest
from scipy import special, stats

import fastbode
from fastbode._sampling.evidence import estimate
from fastbode_kernels.cpu.targets import N_HEAVIEST

from .test_metropolis import BANANA, EXPONENTIAL, FUNNEL, LOG_TAU, MODES, NORMAL, check_normal, sample

pytestmark = pytest.mark.filterwarnings("error")
LATTICE = np.c_[np.full((25, 2), [0.04, 0.18]), 4.0 * np.indices((5, 5)).reshape(2, -1).T]
HIDDEN = {  # rows of weight, width and centre; a start; and the number of modes
    "far apart": (np.array([[0.4, 1, *[-4] * 4], [0.6, 1, *[5] * 4]]), [-3] * 4, 2),
    "a spike on a slab": (np.c_[[0.5, 0.5], [1, 0.1], np.zeros((2, 12))], [0.8] * 12, 1),
    "a lattice": (LATTICE, [0.2, 0.2], 25),
    "narrower and lighter": (np.array([[0.9, 1, 0, 0, 0], [0.1, 0.4, 9, -9, 3]]), [1] * 3, 2),
}


@pytest.mark.parametrize("max_calls", [None, 40_000])
@pytest.mark.parametrize("name", HIDDEN)
def test_modes_are_found_from_one_start(name, max_calls):
    table, start, n_modes = HIDDEN[name]
    result = sample(MODES, start, 500, np.ascontiguousarray(table), max_calls=max_calls)
    assert result.n_modes == n_modes
    assert abs(result.log_z.value - len(start) / 2 * LOG_TAU) < 4 * result.log_z.error < 0.04


@pytest.mark.parametrize(("kind", "start"), [(BANANA, [30, 0]), (FUNNEL, [1] * 4), (EXPONENTIAL, [3] * 5)])
def test_a_ridge_a_neck_or_a_corner_is_one_mode(kind, start):
    warnings.filterwarnings("ignore", "the chains have not mixed")  # a short chain can stick in the neck
    assert sample(kind, start, 500).n_modes == 1


def test_a_start_in_a_mode_that_no_peak_describes_is_kept():
    def funnel_and_normal(x):
        squares, neck = (x[:, 1:] ** 2).sum(axis=1), x[:, 0].clip(-500)
        funnel = -(x[:, 0] ** 2) / 18 - 2.5 * neck - squares * np.exp(-neck) / 2 - math.log(3)
        return np.logaddexp(funnel, -(squares + (x[:, 0] - 200) ** 2) / 2)

    warnings.filterwarnings("ignore", "log_z rests on weights")
    start = np.c_[[1, 201] * 16, np.ones((32, 5))]
    result = fastbode.metropolis(funnel_and_normal, start, 500, vectorized=True, warmup=2000, random_state=0)
    assert (result.draws[..., 0] < 100).mean() == pytest.approx(0.5, abs=0.05)
    assert result.log_z.value == pytest.approx(3 * LOG_TAU + math.log(2), abs=0.05)


def test_bounds_lead_the_search_past_its_own_reach():
    table = np.array([[0.5, 1e-3, 0, 0], [0.5, 1e-3, 40, 40]])
    starts = {"start": [0, 0], "n_steps": 300, "table": table}
    assert sample(MODES, **starts).n_modes == 1
    assert sample(MODES, **starts, bounds={0: (-1, 50), 1: (-1, 50)}).n_modes == 2


def test_a_search_that_ends_while_modes_appear_warns():
    warnings.filterwarnings("ignore", "the chains have not mixed|log_z rests on")
    with pytest.warns(UserWarning, match="still finding modes.*max_calls"):
        assert 1 < sample(MODES, [0.2, 0.2], table=LATTICE, max_calls=3000).n_modes < 25


def test_a_hundred_correlated_columns():
    whitener = np.linalg.inv(np.linalg.cholesky(0.9 ** np.abs(np.subtract.outer(range(100), range(100)))))
    result = sample(NORMAL, np.ones(100), 400, np.vstack([whitener, np.zeros(100)]), max_calls=50_000)
    check_normal(result.draws[..., :10] @ whitener[:10, :10].T)
    assert result.log_z.value == pytest.approx(50 * LOG_TAU - np.linalg.slogdet(whitener)[1], abs=0.03)
    assert result.ess.min() > 3000


def test_many_skewed_columns_mix_where_jumps_fail():
    def log_gamma(x):
        return (3 * x - np.exp(x)).sum(axis=1)

    warnings.filterwarnings("ignore", "log_z rests on")
    result = fastbode.metropolis(log_gamma, np.zeros(40), 2000, vectorized=True, max_calls=120_000, random_state=0)
    assert result.draws.mean() == pytest.approx(special.digamma(3), abs=0.01)
    assert np.quantile(result.ess, 0.1) > 1000 and result.r_hat.max() < 1.05


def test_an_infinite_peak_gives_an_honest_error_or_a_warning():
    def gamma(x):
        return -0.9 * np.log(x[:, 0]) - x[:, 0]

    for seed in range(3):
        with warnings.catch_warnings(record=True, action="always") as caught:
            settings = {"bounds": {0: (1e-300, None)}, "vectorized": True, "max_calls": 40_000, "random_state": seed}
            log_z = fastbode.metropolis(gamma, 1, 1000, **settings).log_z
        assert caught or abs(log_z.value - math.lgamma(0.1)) < 3 * log_z.error


def as_kept(log_weights):
    units = np.exp(log_weights - log_weights.max())
    return np.r_[np.sort(log_weights)[-N_HEAVIEST:], units.sum(), units @ units][None]


def test_the_error_covers_the_shortfall_of_pareto_weights():
    weights = stats.pareto(1 / 0.8).rvs((200, 5000), random_state=0) * 0.2
    found = [estimate(as_kept(np.log(row)), 5000, np.empty((0, 2))) for row in weights]
    values, errors, _, indices, _ = np.transpose(found)
    plain = weights.std(axis=1) / weights.mean(axis=1) / 5000**0.5
    assert np.mean((values / errors) ** 2) < 2**2 < np.mean((values / plain) ** 2)
    assert indices.mean() == pytest.approx(0.8, abs=0.03)


def test_a_heavy_peak_that_no_jump_reached_shows_in_the_tail():
    kept = as_kept(np.log(np.random.default_rng(0).random(1000)))
    near, light, heavy = (estimate(kept, 1000, np.array([peak])) for peak in ([0.1, 0], [10, -100], [10, -5]))
    assert near.tail_index < 0.1 and light.tail_index < 0.2 and heavy.tail_index == 1
    assert heavy.error > 2 * near.error


@numba.njit
def _equal_peaks(x, means, width):
    logs = -0.5 * ((x - means) ** 2).sum(axis=1) / width**2 - len(x) * np.log(width * np.sqrt(2 * np.pi))
    return logs.max() + np.log(np.exp(logs - logs.max()).mean())


def test_the_search_covers_a_box_however_narrow_the_peaks():
    means, bounds = np.array([[0.2, 0.2, 0.2], [0.8, 0.7, 0.9]]), dict.fromkeys(range(3), (0, 1))
    result = fastbode.metropolis(_equal_peaks, means[0], 500, args=(means, 1e-5), bounds=bounds, random_state=0)
    assert (result.n_modes, result.log_z.value) == (2, pytest.approx(0, abs=0.03))


@pytest.mark.parametrize(("n_starts", "max_calls"), [(1, 1300), (3, 1300), (3, 2000), (3, 4000)])
def test_a_small_budget_drops_no_mode_in_silence(n_starts, max_calls):
    means = 8 * np.eye(3, 10)
    with warnings.catch_warnings(record=True, action="always") as said:
        found = fastbode.metropolis(
            _equal_peaks, means[:n_starts], 500, args=(means, 1.0), max_calls=max_calls, random_state=0
        )
    assert found.n_modes == 3 or any("the search ended" in str(own.message) for own in said)
