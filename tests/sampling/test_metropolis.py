"""Known moments, mode weights and evidences. One compiled function serves all targets, to save compiling."""

import math
import warnings

import numba
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import stats

import fastbode
from fastbode import Density, Mixture, Network
from fastbode._sampling import target
from fastbode._sampling.diagnostics import diagnose
from fastbode._sampling.learning import Learner, Rows
from fastbode_kernels.cpu.device import Cpu

pytestmark = pytest.mark.filterwarnings("error")
NORMAL, BANANA, FUNNEL, MODES, EXPONENTIAL, CAUCHY = range(6)
LOG_TAU, NOTHING = math.log(math.tau), np.zeros((1, 1))


@numba.njit
def log_density(x, kind, table):
    total, dim = 0.0, len(x)
    if kind == BANANA:
        return -(x[0] ** 2) / 200 - (x[1] + 0.1 * x[0] ** 2 - 10) ** 2 / 2
    if kind == MODES:  # rows of weight, width and centre
        total = -math.inf
        for mode in table:
            distance = 0.0
            for j in range(dim):
                distance += (x[j] - mode[2 + j]) ** 2
            total = np.logaddexp(total, math.log(mode[0] / mode[1] ** dim) - distance / (2 * mode[1] ** 2))
        return total
    for j in range(dim):
        if kind == NORMAL:  # rows of a whitener, then the mean
            white = 0.0
            for k in range(dim):
                white += table[j, k] * (x[k] - table[dim, k])
            total -= white**2 / 2
        elif kind == FUNNEL:
            total -= (x[j] ** 2 * math.exp(-x[0]) + x[0]) / 2 if j else x[0] ** 2 / 18
        elif kind == EXPONENTIAL:
            total -= x[j] if x[j] >= 0 else math.inf
        else:
            total -= math.log1p(x[j] ** 2)
    return total


def sample(kind, start, n_steps=2000, table=NOTHING, **options):
    return fastbode.metropolis(log_density, start, n_steps, args=(kind, table), **{"random_state": 0, **options})


def check_means(values, expected):
    errors = values.std(axis=(0, 1)) / np.sqrt(diagnose(values, Cpu())[0])
    assert np.abs((values.mean(axis=(0, 1)) - expected) / errors).max() < 4


def check_normal(scores):
    check_means(scores, 0)
    check_means(scores**2, 1)


def check(result, log_z, most_steps=10):
    assert abs(result.log_z.value - log_z) < 4 * result.log_z.error < 0.04
    assert result.draws[..., 0].size / result.ess.min() < most_steps and result.r_hat.max() < 1.02


def test_banana():
    result = sample(BANANA, [0, 0])
    x, y = np.moveaxis(result.draws, 2, 0)
    assert result.draws.shape == (32, 2000, 2) and 0.5 < result.acceptance < 1 and result.seconds > 0
    check_normal(np.stack([x / 10, y + 0.1 * x**2 - 10], axis=2))
    check(result, LOG_TAU + math.log(10))
    assert repr(result).startswith("<32 chain(s) of 2,000 draw(s) in 2 column(s)")


def test_funnel():
    result = sample(FUNNEL, np.ones(10))
    neck = result.draws[..., :1]
    check_normal(np.concatenate([neck / 3, result.draws[..., 1:] * np.exp(-neck / 2)], axis=2))
    check(result, 5 * LOG_TAU + math.log(3))


def test_modes_of_unequal_weight_and_width_with_one_start_each():
    table = np.c_[[0.7, 0.29, 0.01], [1, 0.02, 0.3], np.random.default_rng(0).normal(0, 10, (3, 5))]
    result = sample(MODES, table[:, 2:] + 2 * table[:, 1:2], 20_000, table)
    nearest = ((result.draws[:, :, None] - table[:, 2:]) ** 2).sum(axis=3).argmin(axis=2)
    check_means(np.eye(3)[nearest], table[:, 0])
    check(result, 2.5 * LOG_TAU)


@pytest.mark.parametrize("proposal", ["learn", None])
def test_a_regression_posterior_in_raw_units_from_far_away(proposal):
    """Magnitude on the bundled earthquakes' other columns, with a known noise and flat priors."""
    quakes = pd.read_csv(fastbode.__path__[0] + "/data/quakes.csv")
    design = np.c_[np.ones(len(quakes)), quakes[["lat", "long", "depth"]], quakes.depth**2] / 0.4
    whitener, mean = np.linalg.qr(design)[1], np.linalg.lstsq(design, quakes.mag / 0.4)[0]
    result = sample(NORMAL, np.ones(5), table=np.vstack([whitener, mean]), proposal=proposal)
    check_normal((result.draws - mean) @ whitener.T)
    if proposal:
        check(result, 2.5 * LOG_TAU - np.linalg.slogdet(whitener)[1])
    else:
        assert math.isnan(result.log_z.value) and 0.2 < result.acceptance < 0.35 and result.ess.min() > 2500


def test_many_bounded_columns_from_their_corner():
    result = sample(EXPONENTIAL, np.zeros(12))
    assert result.draws.min() >= 0
    check_means(result.draws, 1)
    check(result, 0)


@pytest.mark.parametrize("start", [0.0, [[1e6, 0, 0]]], ids=["one column", "one chain"])
def test_heavy_tails(start):
    result = sample(CAUCHY, start, 2000 if start == 0 else 50_000)
    check_normal(stats.norm.ppf(stats.cauchy.cdf(result.draws)))
    check(result, result.draws.shape[2] * math.log(math.pi))


def test_only_heavy_tailed_draws_get_a_proposal_that_outlasts_a_cauchy():
    rng = np.random.default_rng(0)
    normal = rng.normal(size=(4000, 6))
    for rows, is_heavy in ((normal, False), (normal / rng.normal(size=(4000, 1)), True)):
        fit = Learner(Cpu(), rng).fit(Rows(rows[:3000], rows[3000:], 1.0))
        assert (fit.mixture.df.min() < 1) == is_heavy


def tilted(**options):
    base = Mixture([1], [[1, 1]], [np.eye(2)], 4.0)
    return Density(base, [Network([([[-0.5], [0]], [0])], bound=1.0)], [1.0], random_state=0, **options)


@pytest.fixture(scope="module")
def table_model():
    frame = pd.DataFrame(np.random.default_rng(0).exponential(1.3, (500, 2)), columns=["a", "b"])
    return fastbode.fit(frame, effort=0.05, random_state=0)


@pytest.mark.parametrize("is_joint", [True, False])
def test_a_fitted_model_proposes(is_joint, table_model):
    result = sample(EXPONENTIAL, [1, 1], 1003, proposal=tilted(ceiling=1) if is_joint else table_model)
    check_means(result.draws, 1)
    check(result, 0, most_steps=15)


def test_a_proposal_that_leaves_out_mass_spoils_only_the_evidence():
    with pytest.warns(UserWarning, match="outside the proposal's bounds"):
        result = sample(EXPONENTIAL, [1, 1], 4000, proposal=tilted(ceiling=1, bounds={0: (None, 2)}))
    check_means(result.draws, 1)
    assert result.log_z.value == pytest.approx(math.log(1 - math.exp(-2)), abs=0.03)


@pytest.mark.parametrize("proposal", ["learn", None, "table"])
def test_threads_and_the_clock_and_thinning_change_nothing(proposal, table_model, monkeypatch):
    warnings.filterwarnings("ignore", "the chains have not mixed")
    start = np.random.default_rng(0).random((70, 2))
    options = {"proposal": table_model if proposal == "table" else proposal, "warmup": 300}
    first = sample(EXPONENTIAL, start, 100, n_jobs=1, **options)
    monkeypatch.setattr(target, "_LONGEST_CALL", 1e-4)
    monkeypatch.setattr(target, "_SHORTEST_CALL", 0)
    second = sample(EXPONENTIAL, start, 100, n_jobs=3, thin=7, **options)
    assert_array_equal(first.draws[:, 6::7], second.draws)
    assert_array_equal([first.log_z.value, first.acceptance], [second.log_z.value, second.acceptance])
    assert not np.array_equal(first.draws, sample(EXPONENTIAL, start, 100, random_state=1, **options).draws)


def test_an_evidence_from_few_jumps_warns():
    far = Density(Mixture([1], [[9, 9]], [np.eye(2)], 3.0), [], [])
    with pytest.warns(UserWarning, match="log_z rests on"):
        sample(EXPONENTIAL, [1, 1], proposal=far)


def test_chains_that_stay_in_their_modes_warn():
    table = np.array([[0.5, 1, -50.0], [0.5, 1, 50]])
    with pytest.warns(UserWarning, match='not mixed in column 0 .R-hat.*proposal="learn"'):
        sample(MODES, table[:, 2:], table=table, proposal=None)


@pytest.mark.parametrize(("proposal", "warmup"), [("learn", 100), (None, 0), (None, 1), (None, 50), ("table", 0)])
def test_the_shortest_runs(proposal, warmup, table_model):
    warnings.filterwarnings("ignore", "log_z rests on")
    result = sample(EXPONENTIAL, [[0, 0]], 1, proposal=table_model if proposal == "table" else proposal, warmup=warmup)
    assert result.draws.shape == (1, 1, 2) and result.draws.min() >= 0 and np.isnan(result.r_hat).all()


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"start": [[1, 1], [1, -2]]}, ValueError, r"chain 1 starts at zero density.*\[1, -2\]"),
        ({"start": [1, np.nan]}, ValueError, "start holds NaN"),
        ({"start": [1e200]}, ValueError, "past the limit"),
        ({"start": np.ones((2, 2, 2))}, ValueError, "a row for each chain"),
        ({"start": np.ones((0, 2))}, ValueError, "a row for each chain"),
        ({"start": np.ones(257)}, ValueError, "columns of start"),
        ({"n_steps": 0}, ValueError, "n_steps"),
        ({"start": np.ones((1000, 2)), "n_steps": 2**30}, ValueError, "1 TiB"),
        ({"thin": 3000}, ValueError, "thin"),
        ({"warmup": 99}, ValueError, "at least 100"),
        ({"warmup": "long"}, ValueError, "warmup"),
        ({"max_calls": 700}, ValueError, "max_calls, for 32 chain.*at least 740"),
        ({"max_calls": 1e5 + 0.5}, ValueError, "max_calls.*integer"),
        ({"bounds": {0: (2, 3)}}, ValueError, "chain 0 starts at zero density: it is outside the bounds"),
        ({"bounds": {0: (3, 2)}}, ValueError, "low < high"),
        ({"bounds": [(0, 2), (0, 2)]}, ValueError, "bounds must be a dict"),
        ({"n_jobs": 0}, ValueError, "n_jobs"),
        ({"proposal": "walk"}, ValueError, "'learn'"),
        ({"proposal": np.eye(2)}, TypeError, "not ndarray"),
        ({"proposal": lambda: tilted()}, ValueError, "no ceiling"),
        ({"proposal": lambda: tilted(ceiling=1), "start": [1]}, ValueError, "2 column.*start has 1"),
        ({"table": pd.DataFrame()}, TypeError, r"args\[1\] is a DataFrame"),
    ],
)
def test_bad_settings(options, error, message):
    options = {name: value() if callable(value) else value for name, value in options.items()}
    with pytest.raises(error, match=message):
        sample(EXPONENTIAL, **{"start": [1, 1], **options})


@pytest.mark.parametrize("spoil", [np.round, lambda x: np.where(x > 3, np.nan, x), lambda x: np.where(x > 1, "a", "b")])
def test_a_table_model_must_be_all_real(spoil, table_model):
    frame = table_model.sample(2048, random_state=0)
    table_model = fastbode.fit(frame.assign(b=spoil(frame.b)), min_count=1, effort=0.1, random_state=0)
    with pytest.raises(ValueError, match="must be real"):
        sample(EXPONENTIAL, [1, 1], proposal=table_model)
