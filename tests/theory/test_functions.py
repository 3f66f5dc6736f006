"""Known values, limits and bad input."""

import math

import numpy as np
import pytest
from hypothesis import given
from pytest import approx

from fastbode import theory

from .cases import runs


@given(runs)
def test_adabode_takes_the_papers_step_and_keeps_its_promise(boosted):
    first, rounds = boosted
    before = first.kl
    for r in rounds:
        assert r.alpha == approx(theory.step_size(r.nu, r.c_star))
        assert before - r.kl >= theory.guaranteed_decrease(r.mu, r.nu, r.c_star) - 1e-9
        before = r.kl


@pytest.mark.parametrize("c", [[0, 0], [-1, 1]])
def test_adabode_stops_without_an_edge(c):
    assert theory.adabode([9, 1], [1, 9], lambda p, q: c, 5) == []


def test_adabode_steps_exactly_where_nu_rounds_to_one():
    (r,) = theory.adabode([9, 1], [1e-30, 1], lambda p, q: [100, -100], 1)
    assert r.nu == 1
    assert r.q == approx([0.5, 0.5])


def test_edges_weigh_in_any_unit_and_forgive_float32():
    assert theory.edges([1, -1], [1, -1], 2, [1.5e308, 0.5e308], [1e-310, 3e-310]) == approx((0.25, 0.25))
    assert theory.edges(np.float32([0.3]), np.float32([-0.3]), 0.3) == (1, 1)
    assert theory.edges([0], [0, 0], 0) == (0, 0)


def test_zero_weights():
    assert theory.kl([1, 0], [1, 1]) == approx(math.log(2))
    assert theory.kl([1, 1], [1, 0]) == math.inf
    assert theory.tilt([1, 0], [0, 1000])[0].tolist() == [1, 0]


@pytest.mark.parametrize(
    ("nu", "c_star", "alpha"), [(1, 2, 1), (1, 500, 1), (1, 0, 0), (0.5, 0, 0), (0, 1, 0), (-1, 1, 0)]
)
def test_step_at_its_limits(nu, c_star, alpha):
    assert theory.step_size(nu, c_star) == alpha
    assert (theory.guaranteed_decrease(0.5, nu, c_star) > 0) == (alpha > 0)


def test_decreases_match_the_printed_formulas():
    tau = math.tanh(0.3)
    excess = tau**2 * (0.7 / tau - 1) / (1 - tau**2)
    assert theory.guaranteed_decrease(0.4, 0.7, 0.3) == approx(0.4 * 0.3 + tau**2 / 2 + excess)
    assert theory.estimated_decrease(0.4, 0.7, 0.3) == approx(0.4 * 0.3 / 2 + tau**2 / 4 + excess)
    assert theory.estimated_decrease(0.4, 0.7, 3) == approx(0.4 / 16 * math.log(1.7 / 0.3))


def test_large_c_star_does_not_overflow():
    assert theory.estimated_decrease(1, 1, 500) == 250.75
    assert theory.guaranteed_decrease(1, 1, 500) == 501
    assert theory.one_step_bound(1, 1, 1, 1000) == 2000
    assert theory.one_step_bound(1, 1, 0, 1000) == approx(math.log(2))
    assert not theory.is_properly_scaled([1, 1], [1, 1], [-1000, -1000])


@pytest.mark.parametrize(
    ("gamma", "c_star", "printed"), [(0.1, math.log(2) / 2, 54_146), (0.1, 1, 81_107), (0.3, 1, 9_012)]
)
def test_ewla_size_is_twice_the_printed_one(gamma, c_star, printed):
    assert math.ceil(theory.ewla_sample_size(gamma, c_star, 10) / 2) == printed


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("gamma", "c_star"), [(0.1, 200), (0.1, 500), (1e-200, 1), (0, 1), (-0.1, 1), (1, 0)])
def test_ewla_size_is_infinite_when_none_is_enough(gamma, c_star):
    assert theory.ewla_sample_size(np.float64(gamma), np.float64(c_star), 10) == math.inf


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        (theory.edges, ([0, 2], [0], 1), "c_p .* 2.0 at 1"),
        (theory.edges, ([0], [math.nan], 1), "c_q .* nan at 0"),
        (theory.edges, ([], [0], 1), "c_p must be a non-empty"),
        (theory.edges, ([[0]], [0], 1), r"shape \(1, 1\)"),
        (theory.edges, ([0], [0], math.inf), "c_star"),
        (theory.edges, ([0], [0], 1, [1, 1]), "p has 2 weights for 1"),
        (theory.edges, ([0], [0], 1, None, [-1]), "q must not be negative"),
        (theory.kl, ([0, 0], [1, 1]), "p is 0 everywhere"),
        (theory.step_size, (math.nan, 1), "nu"),
        (theory.step_size, (0.5, -1), "c_star"),
        (theory.one_step_bound, (-1, 0, 0, 1), "alpha"),
        (theory.estimated_decrease, (0, 0.5, 1), "mu"),
        (theory.rounds_needed, (1, 0.1, 0, 1), "gamma_q"),
        (theory.contraction_rate, (1, 1, 1, 0), "no round has such edges"),
        (theory.ewla_sample_size, (0.1, 1, 0), "n_rounds"),
        (theory.ewla_sample_size, (0.1, 1, 1, 0), "delta"),
        (theory.certified_gain, ([0], [0, 0], 0, 1), "at least 2"),
        (theory.certified_gain, ([0, -math.inf], [0, 0], 0, 1), "f_p .* -inf at 1"),
        (theory.certified_gain, ([0, 0], [0, 2], 0, 1), "f_q .* 2.0 at 1"),
        (theory.certified_gain, ([0, 0], [0, math.nan], 0, 1), "f_q .* nan at 1"),
        (theory.certified_gain, ([0, 0], [0, 0], -math.inf, 1), "low"),
        (theory.certified_gain, ([0, 0], [0, 0], 1, 0), "high"),
        (theory.adabode, ([1, 1], [1, 0], np.subtract, 1), "0 at 1"),
        (theory.adabode, ([1, 1], [1, 2], np.subtract, 1.5), "n_rounds"),
        (theory.adabode, ([1, 1], [1, 2], lambda p, q: [1], 1), "1 values for 2 atoms"),
    ],
)
def test_bad_input_names_its_cause(function, arguments, message):
    with pytest.raises(ValueError, match=message):
        function(*arguments)
