"""Functions that Numba does not compile, and the settings for costly ones: budgets, bounds and resuming."""

import _thread
import math
import pickle
import threading
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import fastbode
from fastbode import Density, Mixture
from fastbode._sampling import target

from .test_functions import WIDE, counted

pytestmark = pytest.mark.filterwarnings("error")
LOG_TAU = math.log(math.tau)


class Normal:
    """Of a point or of rows. It keeps what it is asked, and raises past `edge`."""

    def __init__(self, edge=math.inf):
        self.edge, self.asked, self.threads = edge, [], set()

    def __call__(self, x):
        self.asked.append(np.atleast_2d(x))
        self.threads.add(threading.get_ident())
        if np.abs(x).max() > self.edge:
            raise KeyError("off the table")
        return -(x * x).sum(axis=-1) / 2

    @property
    def points(self):
        return np.vstack(self.asked)


def sample(function, start=(1.0, 1.0), n_steps=150, **options):
    return fastbode.metropolis(function, start, n_steps, **{"random_state": 0, "max_calls": 12_000, **options})


def test_points_and_rows_and_threads_and_the_clock_give_the_same_chains(monkeypatch):
    first = sample(by_point := Normal(), n_jobs=3, max_calls=None)
    monkeypatch.setattr(target, "_LONGEST_CALL", 1e-5)
    second = sample(by_rows := Normal(), vectorized=True, max_calls=None)
    assert_array_equal(first.draws, second.draws)
    assert first.n_calls == second.n_calls == len(by_point.asked) > 20 * len(by_rows.asked)
    assert by_point.threads == {threading.get_ident()}
    assert abs(first.log_z.value - LOG_TAU) < 4 * first.log_z.error < 0.04 and first.n_modes == 1
    assert_allclose(first.log_density, -(first.draws**2).sum(axis=2) / 2)


def test_a_plain_function_may_call_scipy_and_take_any_arguments():
    def log_density(x, settings):
        return special.log_ndtr(settings["skew"] * x[0]) - x[0] ** 2 / 2

    assert sample(log_density, 0, args=({"skew": 3},)).log_z.value == pytest.approx(LOG_TAU / 2 - math.log(2), abs=0.03)


def test_a_function_may_itself_run_kernels():
    density = Density(Mixture([1], [[3, 0]], [np.eye(2)]), [], [])
    assert sample(density.logpdf, vectorized=True).log_z.value == pytest.approx(0, abs=0.03)


@pytest.mark.parametrize("vectorized", [False, True])
@pytest.mark.parametrize("edge", [0.5, 2.0])
def test_an_exception_near_the_draws_reaches_the_user(edge, vectorized):
    with pytest.raises(KeyError, match="off the table") as caught:
        sample(Normal(edge), vectorized=vectorized)
    assert caught.traceback[-1].name == "__call__"


@pytest.mark.parametrize("n_before", [1, 50, 7000])
def test_a_function_that_breaks_for_good_is_not_taken_for_zero_density(n_before):
    def log_density(x):
        normal.edge = math.inf if len(normal.asked) < n_before else -1
        return normal(x)

    normal = Normal()
    with pytest.raises(KeyError, match="off the table"):
        sample(log_density)


def test_a_function_in_float32_is_climbed_as_any_other():
    def log_density(x):
        left, right = (-((x.astype(np.float32) - centre) ** 2).sum(axis=1) / 2 for centre in (20, 30))
        return np.logaddexp(left, right) - 1000

    result = sample(log_density, [0] * 4, vectorized=True, max_calls=20_000)
    assert result.n_modes == 2 and result.log_z.value == pytest.approx(2 * LOG_TAU + math.log(2) - 1000, abs=0.03)


@pytest.mark.parametrize("vectorized", [False, True])
def test_exceptions_far_away_are_zero_density_and_stay_within_the_budget(vectorized):
    with pytest.warns(UserWarning, match="far from every draw"):
        result = sample(function := Normal(30), 0, 10**6, vectorized=vectorized, proposal=WIDE)
    assert 11_900 < len(function.points) == result.n_calls <= 12_000
    assert result.log_z.value == pytest.approx(LOG_TAU / 2, abs=0.04)


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda x: np.where(x[:, 0] > 2, np.nan, -(x**2).sum(axis=1) / 2), ValueError, r"returned NaN at x = \[\d"),
        (lambda x: -(x**2).sum(), TypeError, "a real number for each of its"),
        (lambda x: -(x**2), TypeError, r"not ndarray of shape \(1, 2\)"),
        (lambda x: None, TypeError, "not NoneType"),
    ],
)
def test_a_bad_value_names_its_cause(function, error, message):
    with pytest.raises(error, match=message):
        sample(function, vectorized=True)


@pytest.mark.parametrize("n_before", [3, 100, 400])
def test_ctrl_c_is_not_taken_for_a_fault(n_before):
    def log_density(x):
        if len(normal.asked) == n_before:
            _thread.interrupt_main()
        return normal(x)

    normal = Normal()
    with pytest.raises(KeyboardInterrupt):
        sample(log_density, n_steps=10**4, vectorized=True, max_calls=None)
    assert len(normal.asked) <= n_before + 1


@pytest.mark.parametrize("max_calls", [900, 1001, 5000])
@pytest.mark.parametrize("options", [{}, {"warmup": 10**4}, {"proposal": None}, {"proposal": WIDE}, {"thin": 2}])
def test_a_budget_is_kept_and_spent(max_calls, options):
    warnings.filterwarnings("ignore", "the chains have not mixed|log_z rests on|the search ended")
    result = sample(counted, 0, 10**9, args=(calls := np.zeros(1),), max_calls=max_calls, n_jobs=1, **options)
    assert max_calls - 64 < calls[0] == result.n_calls <= max_calls
    assert result.log_density.size * options.get("thin", 1) > max_calls / 4


def test_bounds_cut_the_density_and_are_never_crossed():
    result = sample(function := Normal(), bounds={0: (0, None), 1: (-1, 1)}, vectorized=True)
    assert function.points[:, 0].min() >= 0 and np.abs(function.points[:, 1]).max() <= 1
    assert result.n_calls == len(function.points) and result.n_modes == 1
    assert abs(result.log_z.value - LOG_TAU - math.log(math.erf(0.5**0.5) / 2)) < 4 * result.log_z.error < 0.06


def test_resuming_gives_only_new_draws_outside_the_budget():
    first = sample(counted, 0, args=(calls := np.zeros(1),), thin=3, n_jobs=1)
    second, third = first.resume(3000), first.resume(3000)
    assert second.draws.shape == (32, 1000, 1) and second.n_calls == 96_000 == (calls[0] - first.n_calls) / 2
    assert np.mean(second.draws == third.draws) < 0.001 and third.draws.std() == pytest.approx(1, abs=0.02)
    assert third.log_z.error < 0.8 * second.log_z.error < 0.3 * first.log_z.error
    with pytest.raises(ValueError, match="n_steps must be an integer from 3"):
        first.resume(2)


def test_a_result_pickles_without_its_function():
    result = sample(lambda x: -(x[:, 0] ** 2), 0, vectorized=True)
    assert_array_equal((loaded := pickle.loads(pickle.dumps(result))).draws, result.draws)
    with pytest.raises(ValueError, match="unpickled"):
        loaded.resume(10)


@pytest.mark.parametrize("verbose", [0, 1])
def test_progress(verbose, capsys):
    sample(Normal(), vectorized=True, verbose=verbose)
    shown = capsys.readouterr().err
    assert (
        all(part in shown for part in ("searching for modes", "warming up", "sampling: 100%")) if verbose else not shown
    )


def test_a_plain_function_keeps_pythons_arithmetic():
    def posterior(x, width):
        return -0.5 * (x[0] - 10) ** 2 - 0.5 * x[0] ** 2 * width**-2  # Numba makes 0 of a whole number's power

    result = fastbode.metropolis(posterior, [0.0], 200, args=(2,), max_calls=1e4, random_state=0)
    assert result.draws.mean() == pytest.approx(8, abs=0.1)
