import gc
import pickle
import threading

import numba
import numpy as np
import pytest
from numba.core.errors import TypingError
from scipy import integrate, stats

from fastbode import embed
from fastbode._core import checks
from fastbode_kernels.models import packing
from fastbode_kernels.models.joint import entries
from fastbode_kernels.seam import Moves
from tests import reference

from .cases import KINDS, assert_matches, density, points


@numba.njit(nogil=True)
def score(packed, x):
    values, again, gradients = np.empty(len(x)), np.empty(len(x)), np.empty_like(x)
    for i in range(len(x)):
        values[i] = embed.logpdf(packed, x[i])
        again[i] = embed.grad_logpdf(packed, x[i], gradients[i])
    return values, again, gradients


@numba.njit
def draw(packed, seed, out):
    embed.rvs(packed, seed, out)
    return out


@numba.njit
def walk(packed, states, n_steps, scale, seed):
    return embed.metropolis(packed, states, n_steps, scale, seed)


@pytest.mark.parametrize("kind", KINDS)
def test_values_and_gradients_match_the_density(kind):
    model = density(kind)
    x = points(model.dim)
    values, again, gradients = score(embed.pack(model), x)
    assert_matches(model, x, values, gradients)
    np.testing.assert_array_equal(values, again)


def test_the_cases_reach_both_kinds_of_scratch():
    sizes = [embed.pack(density(kind)).memory[packing.SCRATCH] for kind in ("wide", "past the stack")]
    assert sizes[0] <= entries.STACK_WORDS < sizes[1]
    assert entries.MAX_DIM >= checks.MAX_COLUMNS


def test_points_that_are_not_finite_give_nan_even_outside_the_bounds():
    x = np.array([[np.nan, 0], [-9, np.inf], [-np.inf, 0], [-9, 0], [-1.5, 2.0], [1e300, -1e300]])
    values, _, gradients = score(embed.pack(density("bounded")), x)
    assert np.isnan(values[:3]).all() and np.isnan(gradients[:3]).all()
    assert values[3] == -np.inf and not gradients[3].any()
    np.testing.assert_allclose(values[4:], density("bounded").logpdf(x[4:]), rtol=1e-5)


def test_any_form_of_a_point_gives_the_same_value():
    @numba.njit
    def forms(packed, line, grid):
        one = embed.logpdf(packed, (1, 2.0)), embed.logpdf(packed, grid[:, 0])
        return *one, embed.logpdf(packed, grid[:, 0].astype(np.float32)), embed.logpdf(line, 1)

    packed, line = embed.pack(density("bounded")), embed.pack(density("unbounded"))
    expected = (embed.logpdf(packed, [1, 2]),) * 3 + (embed.logpdf(line, 1.0),)
    assert forms(pickle.loads(pickle.dumps(packed)), line, np.array([[1.0, 7.0], [2.0, 7.0]])) == expected


def test_the_gradient_may_overwrite_its_point():
    x = np.array([0.5, -0.5, 1.0])
    expected = density("varied").grad_logpdf(x)
    embed.grad_logpdf(embed.pack(density("varied")), x, x)
    np.testing.assert_allclose(x, expected, rtol=1e-4)


def test_threads_do_not_disturb_each_other():
    packed, x, results = embed.pack(density("wide")), np.tile(points(9), (10, 1)), []
    expected = score(packed, x)
    threads = [threading.Thread(target=lambda: results.append(score(packed, x))) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    np.testing.assert_equal(results, [expected] * 4)


@pytest.mark.parametrize("kind", ["bounded", "base alone"])
def test_draws_match_the_reference(kind):
    model = density(kind)._model
    expected = reference.rejection_draws(model.but(ceiling=model.envelope), 2**40 + 5, 400)
    found = draw(embed.pack(density(kind)), 2**40 + 5, np.empty_like(expected))
    np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-4)


def test_chains_match_the_reference():
    model, scale = density("bounded"), np.array([0.5, 1.5])
    states = model.rvs(20, random_state=0)
    draws, counts = reference.metropolis(model._model, states, np.diag(scale), Moves(30, 30, 0.3, 7, 0))
    acceptance = embed.metropolis(embed.pack(model), states, 30, scale, 7, jump_probability=0.3)
    np.testing.assert_allclose(states, draws[:, 0], rtol=1e-3, atol=1e-4)
    assert acceptance == counts[:, :2].sum() / 600


def fit_to_grid(model, draws):
    """The p-value of a Kolmogorov-Smirnov test against the integral of the density."""
    grid = np.linspace(-300, 300, 300_001)
    cdf = integrate.cumulative_trapezoid(model.pdf(grid), grid, initial=0)
    return stats.kstest(draws.ravel(), lambda x: np.interp(x, grid, cdf / cdf[-1])).pvalue


def test_draws_follow_the_density_and_not_its_base():
    model = density("bounded").conditional({1: 0.5}, random_state=0)
    draws = draw(embed.pack(model), 0, np.empty((100_000, 1)))
    assert fit_to_grid(model, draws) > 0.01 > 1e-6 > fit_to_grid(model.truncate(0), draws)


def test_chains_reach_a_density_that_rejection_refuses():
    model, states = density("unbounded"), np.full((5000, 1), 3.0)
    with pytest.raises(ValueError, match=r"no ceiling.*use metropolis"):
        draw(embed.pack(model), 0, states)
    assert 0.2 < walk(embed.pack(model), states, 200, 2.0, 0) < 0.8
    assert fit_to_grid(model, states) > 0.01


def test_rejection_gives_up_when_log_z_is_wrong():
    packed = packing.pack(density("bounded")._packed, envelope=500.0, acceptance=0.5)
    with pytest.raises(ValueError, match="far fewer draws"):
        embed.rvs(packed, 0, np.empty(2))


def test_compiled_calls_check_their_sizes():
    packed, good = embed.pack(density("bounded")), np.zeros((4, 2))
    late_stray = np.array([[0.0, 0.0], [-9.0, 0.0]])
    for message, call in [
        ("x must hold one value for each", lambda: score(packed, np.zeros((1, 3)))),
        ("out must have one place", lambda: entries.evaluate()(packed.memory, good[0], np.zeros(1), True)),
        ("last axis of out", lambda: draw(packed, 0, np.zeros((2, 1)))),
        ("seed must", lambda: draw(packed, -1, good)),
        ("states must hold", lambda: walk(packed, np.zeros((2, 3)), 1, 1.0, 0)),
        ("states must hold", lambda: walk(packed, good[:0], 1, 1.0, 0)),
        ("n_steps must", lambda: walk(packed, good, 0, 1.0, 0)),
        ("scale must be positive", lambda: walk(packed, good, 1, np.nan, 0)),
        ("scale must be one number", lambda: embed.metropolis(packed, good, 1, [1, 1, 1], 0)),
        ("outside the bounds", lambda: walk(packed, late_stray, 9, 1.0, 0)),
        ("another version", lambda: score(packed._replace(memory=packed.memory[:-8]), good)),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    assert not good.any() and not late_stray[0].any()


def test_wrong_types_are_named():
    packed = embed.pack(density("bounded"))
    with pytest.raises(TypingError, match="out must be a writable 1-D or 2-D array of float64"):
        draw(packed, 0, np.zeros(2, np.float32))
    with pytest.raises(TypingError, match="seed must be an integer"):
        draw(packed, 0.5, np.zeros(2))
    with pytest.raises(TypeError, match=r"pack\(density\)"):
        embed.logpdf(density("bounded"), [0, 0])
    with pytest.raises(TypeError, match="must be a Density"):
        embed.pack(packed)
    with pytest.raises(TypeError, match="writable NumPy array"):
        embed.grad_logpdf(packed, [0, 0], [0.0, 0.0])
    with pytest.raises(ValueError, match=r"shape \(2,\), but has shape \(1, 2\)"):
        embed.logpdf(packed, [[0, 0]])


def test_scipy_integrates_the_density():
    model = density("bounded")
    integrand = embed.low_level_callable(model)
    gc.collect()
    for x, y in model.rvs(20, random_state=0):
        value = integrate.quad(integrand, x - 1e-7, x + 1e-7, args=(y,))[0] / 2e-7
        assert np.log(value) == pytest.approx(model.logpdf([x, y]), abs=2e-5)
    box = model.probability([-1, -1], [1, 1], random_state=0)
    area = integrate.nquad(integrand, [(-1, 1), (-1, 1)], opts={"epsabs": 1e-3})[0]
    assert area == pytest.approx(box.value, abs=4 * (box.error + model.log_z_error * box.value) + 1e-3)


@pytest.mark.filterwarnings("ignore::scipy.integrate.IntegrationWarning")
def test_scipy_gets_nan_for_the_wrong_number_of_arguments():
    assert np.isnan(integrate.quad(embed.low_level_callable(density("bounded")), 0, 1)[0])
