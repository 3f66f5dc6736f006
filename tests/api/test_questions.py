"""Conditionals, marginals and box probabilities, against closed forms."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import fastbode
from fastbode import Density, Mixture

from .closed_form import Gaussians

pytestmark = pytest.mark.filterwarnings("error")

BASE = Gaussians(
    np.log([0.6, 0.4]),
    [[-1.0, 0.5, 0.0], [1.5, -1.0, 1.0]],
    [[[1, 0.5, 0.2], [0.5, 1, -0.3], [0.2, -0.3, 0.8]], [[0.5, -0.2, 0], [-0.2, 1.5, 0.4], [0, 0.4, 1]]],
)
SLOPE = [0.5, -0.75, 0.25]
ROUNDING = 2e-5  # float32 arithmetic in the network


@pytest.fixture(scope="module")
def case():
    return BASE.tilted(SLOPE, columns=["a", "b", "c"], random_state=0)


def assert_within_error(estimate, truth, largest_error):
    assert np.all(np.abs(estimate.value - truth) <= 4 * estimate.error)
    assert np.all(estimate.error < largest_error)


def test_log_z_and_log_density(case):
    density, truth, log_z = case
    assert abs(density.log_z - log_z) < 4 * density.log_z_error < 0.04
    x = np.random.default_rng(0).normal(size=(20, 3))
    np.testing.assert_allclose(density.logpdf(x) + density.log_z, truth.logpdf(x) + log_z, atol=ROUNDING)


@pytest.mark.parametrize("given", [{0: 0.3}, {2: -1.0, 0: 2.0}, {1: 12.0}, {0: -25.0, 1: 30.0}], ids=str)
def test_conditionals_common_and_rare(case, given):
    density, truth = case[0].conditional(given, random_state=1), case[1].conditional(given)
    assert density.columns == tuple(name for column, name in enumerate("abc") if column not in given)
    draws = density.rvs(4000, random_state=2)
    assert np.abs(density.logpdf(draws) - truth.logpdf(draws)).max() < 4 * density.log_z_error < 0.04
    cdf = np.vectorize(lambda x: truth.between(0, -np.inf, x))
    edges = np.quantile(draws[:, 0], [0.1, 0.5, 0.9])
    np.testing.assert_allclose(cdf(edges), [0.1, 0.5, 0.9], atol=4 * 0.5 / np.sqrt(len(draws)))


def test_a_conditional_is_a_full_density(varied, tmp_path):
    x = np.random.default_rng(0).normal(size=(50, 1))
    density = varied.conditional({"c": 0.5}, random_state=0).conditional({"a": -1}, random_state=0)
    assert (density.columns, density.bounds) == (("b",), {"b": (-3, None)})
    joint = np.c_[np.full(50, -1), x, np.full(50, 0.5)]
    assert np.ptp(varied.logpdf(joint) - density.logpdf(x)) < 1e-4
    np.testing.assert_allclose(density.grad_logpdf(x)[:, 0], varied.grad_logpdf(joint)[:, 1], atol=1e-3)
    grid = np.linspace(-3, 60, 20_000)
    assert np.trapezoid(density.pdf(grid), grid) == pytest.approx(1, abs=0.01)
    density.save(tmp_path / "model")
    np.testing.assert_array_equal(fastbode.load(tmp_path / "model").rvs(9, 0), density.rvs(9, 0))


def test_student_conditionals_and_marginals_are_exact():
    scale = np.array([[2.0, 0.8], [0.8, 1.0]])
    density = Density(Mixture([1], [[1, -1]], [scale], df=3), [], [])
    x = np.c_[np.full(9, 40.0), np.linspace(-50, 50, 9)]
    marginal = stats.t(3, 1, np.sqrt(2)).logpdf(40)
    assert density.marginal_logpdf(40, 0).value == pytest.approx(marginal)
    expected = stats.multivariate_t([1, -1], scale, 3).logpdf(x) - marginal
    np.testing.assert_allclose(density.conditional({0: 40}).logpdf(x[:, 1]), expected, rtol=1e-6)


@pytest.mark.parametrize("columns", [[1], [2, 0], [2, 0, 1]], ids=str)
def test_marginals_common_and_rare(case, columns):
    x = np.random.default_rng(0).normal(size=(8, len(columns))) * np.geomspace(1, 15, 8)[:, None]
    estimate = case[0].marginal_logpdf(x, columns, random_state=0)
    assert_within_error(estimate, case[1].marginal(columns).logpdf(x), 0.05)


def test_marginals_take_names_frames_and_any_shape(varied):
    x = np.array([[0.5, -4.0], [1.0, 0.0]])
    plain = varied.marginal_logpdf(x, ["a", "b"], random_state=0).value
    frame = pd.DataFrame({"b": x[:, 1], "a": x[:, 0]})
    np.testing.assert_array_equal(varied.marginal_logpdf(frame, ["a", "b"], random_state=0).value, plain)
    assert plain[0] == -np.inf and np.isfinite(plain[1])
    assert np.ndim(varied.marginal_logpdf(0.5, "a").value) == 0
    assert varied.marginal_logpdf(np.zeros((2, 3, 1)), "a").error.shape == (2, 3)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ((-1, 2), (-2, np.inf)),
        ((0, 0.001), (0, 0.001)),
        ((5, 7), (-np.inf, 0)),
        ((-9, -7), (5, 6)),
        ((14, 20), (-np.inf, np.inf)),
    ],
    ids=["common", "tiny", "rare", "rare corner", "far tail"],
)
def test_box_probabilities(case, first, second):
    lower, upper = ({"a": a, "b": b} for a, b in zip(first, second, strict=True))
    truth = case[1].rectangle(first, second)
    assert_within_error(case[0].probability(lower, upper, random_state=0), truth, 0.04 * truth)


def test_standard_errors_match_the_scatter(case):
    density, truth, _ = case
    boxes = [density.probability({0: 1}, None, random_state=seed) for seed in range(20)]
    scores = [(box.value - truth.between(0, 1, np.inf)) / box.error for box in boxes]
    assert 0.55 < np.sqrt(np.mean(np.square(scores))) < 1.6
    repeated = density.marginal_logpdf(np.zeros(60), 0, random_state=0)
    own_error = np.sqrt(np.mean(repeated.error**2) - density.log_z_error**2)
    assert repeated.value.std() == pytest.approx(own_error, rel=0.35)


def test_boxes_meet_the_bounds(varied):
    assert varied.probability(None, {"b": -3}).value == 0
    assert varied.probability([None, -4, -np.inf], None).value == 1
    below, above = varied.probability(None, {"b": 0}, 0), varied.probability({"b": 0}, None, 1)
    assert abs(below.value + above.value - 1) < 4 * np.hypot(below.error, above.error)


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda d: d.conditional({"z": 1}), "no column 'z'.*'a', 'b', 'c'"),
        (lambda d: d.conditional({"a": 1, 0: 1}), "twice"),
        (lambda d: d.conditional({"a": np.nan}), "value of 'a'"),
        (lambda d: d.conditional({"b": -4}), "outside the bounds"),
        (lambda d: d.conditional({"a": 1e300}), "too far"),
        (lambda d: d.conditional(dict.fromkeys("abc", 0)), "every column"),
        (lambda d: d.marginal_logpdf([0], []), "empty"),
        (lambda d: d.marginal_logpdf([0, np.inf], "c"), "row 1, column 'c'"),
        (lambda d: d.probability({"c": 1}, {"c": 0}), "above upper in column 'c'"),
        (lambda d: d.probability([0, 0], None), "each of the 3 columns"),
    ],
)
def test_bad_questions_name_the_cause(varied, ask, message):
    with pytest.raises(ValueError, match=message):
        ask(varied)
