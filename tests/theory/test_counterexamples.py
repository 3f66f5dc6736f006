"""Fixed cases that break the paper's statements as printed, and satisfy the corrected ones."""

import math

import numpy as np
from pytest import approx
from scipy.optimize import minimize_scalar

from fastbode import theory

from .cases import Case, two_atoms
from .test_results import HALF_LOG_2, chance_of_missing, objective

EVEN = np.array([0.5, 0.5])


def rounded(value):
    return approx(value, abs=5e-5)


def test_a_theorem_1_needs_the_curvature():
    ray = np.array([1.0, 2.0])
    case = Case(EVEN, EVEN, np.log(ray))
    best = ray * minimize_scalar(lambda t: objective(case, t * ray), bounds=(0.1, 5)).x
    assert best == rounded([2 / 3, 4 / 3])
    assert best == rounded(theory.tilt(case.q, case.c)[0] / case.q)
    assert (case.p / case.q - best) @ ray == rounded(-1 / 3)
    assert ((case.p - best * case.q) / best) @ ray == rounded(0)


def test_b_lemma_4_needs_alpha():
    case = Case(EVEN, EVEN, np.array([1.0, 0.0]))
    printed = math.exp(case.q @ np.log(case.error_term) - theory.kl(case.q, case.p))
    z = math.exp(case.log_z(0.5))
    assert (printed, z) == rounded((1.6487, 1.3244))
    assert printed**0.5 <= z < printed


def test_c_lemma_7_has_no_converse_for_one_pair():
    case = two_atoms(0.8, 0, 1)
    assert case.edges == approx((0.8, 0))
    # Up to scale, every classifier on two atoms has one value at +-1.
    grid = np.linspace(-1, 1, 141)
    shapes = [np.roll([end, x], shift) for end in (-1, 1) for shift in (0, 1) for x in grid]
    best = max(min(case._replace(c=c).edges) for c in shapes)
    assert best == approx(2 / 7)
    assert best < sum(case.edges) / 2
    assert case._replace(c=case.c - 0.4).edges == approx((2 / 7, 2 / 7))


def test_d_theorem_12_needs_a_smaller_scale():
    case = two_atoms(0.1, 0.1, HALF_LOG_2)
    assert (math.exp(case.log_z(1)), math.exp(0.1 * case.s / 4)) == rounded((1.0253, 1.0087))
    assert not theory.is_properly_scaled(*case)
    assert theory.proper_scale(0.1, 0.1) == 0.25
    assert theory.is_properly_scaled(*case.scaled_to(0.2508))
    assert not theory.is_properly_scaled(*case.scaled_to(0.2510))


def test_e_lemma_14_needs_a_non_negative_edge():
    case, j = Case(EVEN, EVEN, np.array([0.01, 0.0])), 0.02
    nu = case.edges.nu
    assert nu == -0.5
    assert case.log_z(1) <= j / 2
    printed = math.exp(j + case.log_z(math.atanh(nu) / case.s)) / math.sqrt(1 - nu**2)
    assert (math.exp(case.log_z(1)), printed) == rounded((1.0050, 0.9291))


def test_f_theorem_15_holds_where_its_proof_does_not():
    case = two_atoms(0.1, 0.1, 0.2)
    mu, nu = case.edges
    j = mu * case.s / 2
    assert theory.is_regular(nu, case.s) and theory.is_properly_scaled(*case)
    assert nu > j / (1 + j) == rounded(0.0099)
    assert case.gain(case.step) == approx(theory.guaranteed_decrease(mu, nu, case.s))
    larger, clamped = case.scaled_to(5), case.scaled_to(0.05)
    assert larger.gain(larger.step) == approx(case.gain(case.step))
    assert clamped.gain(clamped.step) < case.gain(case.step)


def test_g_theorem_18_needs_the_scale():
    case, target = two_atoms(0.8, 0.8, 0.01), 1.5
    assert 2 * (case.kl - target) / 0.8**2 <= 1  # the printed count
    count = theory.rounds_needed(case.kl - target, 0.8, 0.8, case.s)
    rounds = theory.adabode(case.p, case.q, lambda p, q: case.c, count)
    assert (case.kl, rounds[0].kl) == rounded((1.7578, 1.7418))
    assert count == 22
    assert rounds[-1].kl <= target


def test_h_lemma_20_needs_a_factor_of_two():
    printed, corrected = math.ceil(math.log(4 / 0.05) / 0.05**2), theory.edge_sample_size(0.05, 1, 0.05)
    assert (printed, corrected) == (1753, 3506)
    failures = [1 - (1 - chance_of_missing(0.1, 0.05, size)) ** 2 for size in (printed, corrected)]
    assert failures == rounded([0.0721, 0.0059])


def test_i_theorem_23_needs_fresh_draws():
    n_atoms, s = 10**6, HALF_LOG_2
    size = math.ceil(theory.ewla_sample_size(0.9, s, 1) / 2)
    assert size == 439
    rows, draws, fresh_rows, fresh_draws = np.random.default_rng(0).integers(n_atoms, size=(4, size))
    uniform, c = np.ones(n_atoms), np.full(n_atoms, -s)
    c[rows] = s
    mu_hat, nu_hat = theory.edges(c[rows], c[draws], s)
    assert min(mu_hat, nu_hat) >= 0.9
    assert theory.estimated_decrease(mu_hat, nu_hat, s) == approx(0.451, abs=2e-3)
    assert Case(uniform, uniform, c).gain(theory.step_size(nu_hat, s)) == rounded(-0.0001)
    assert theory.edges(c[fresh_rows], c[fresh_draws], s).mu < 0
