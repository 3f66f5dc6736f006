"""One property test for each result of the paper, in its true form. Bounds on Z are compared in logs."""

import math

import numpy as np
from hypothesis import example, given, settings
from hypothesis import strategies as st
from pytest import approx
from scipy.stats import binom

from fastbode import theory

from .cases import (
    Case,
    any_edges,
    at_least,
    at_most,
    between,
    cases,
    fractions,
    in_regime,
    kappa_star,
    log_between,
    misestimated,
    positive_edges,
    run,
    runs,
    signs,
    two_atoms,
    under_ewla,
    vectors,
    with_edges,
)

HALF_LOG_2 = math.log(2) / 2
CONSTANT = Case(np.array([0.3, 0.7]), np.array([0.6, 0.4]), np.array([0.5, 0.5]))
powers = st.sampled_from([1.0, 0.5, 2.0, -1.0])  # KL, Hellinger and the two chi-squares


def objective(case, u, power=1.0):
    """J(u) for the f-divergence with f''(u) = u^(power - 2); J(1) = 0."""
    slope = np.log(u) if power == 1 else (u ** (power - 1) - 1) / (power - 1)
    return case.q @ (u**power - 1) / power - case.p @ slope


def half_log_gap(nu):
    return math.log1p(-nu * nu) / 2


@given(cases(), powers, log_between(0.1, 10.0))
def test_theorem_1_normal_cone_on_a_ray(case, power, stretch):
    ray = theory.tilt(case.q, case.c)[0] / case.q
    best = ray * (case.p @ ray ** (power - 1)) / (case.q @ ray**power)
    at_most(objective(case, best, power), objective(case, stretch * best, power))
    curvature = best ** (power - 2)
    assert (curvature * case.p) @ ray == approx((curvature * best * case.q) @ ray)
    if power == 1:
        assert best == approx(ray)
        assert objective(case, best) == approx(-case.gain(1), abs=1e-11)


@given(cases(), powers, st.data())
def test_theorem_1_normal_cone_on_a_box(case, power, data):
    best = np.clip(case.p / case.q, math.exp(-case.s), math.exp(case.s))
    other = np.exp(case.s * data.draw(vectors(between(-1.0, 1.0), case.c.size)))
    at_most(objective(case, best, power), objective(case, other, power))
    assert (best ** (power - 2) * (case.p - best * case.q)) @ (other - best) <= 1e-7


@given(cases(), powers, fractions)
def test_theorem_1_density_ratio_is_the_minimiser(case, power, alpha):
    ratio = case.p / case.q
    at_most(objective(case, ratio, power), objective(case, ratio * np.exp(alpha * case.c), power))
    assert objective(case, ratio) == approx(-case.kl, abs=1e-11)


@given(runs)
def test_proposition_2_normaliser_is_recursive(boosted):
    first, rounds = boosted
    unnormalised, q = first.q, first.q
    for r in rounds:
        before, unnormalised = unnormalised.sum(), unnormalised * np.exp(r.alpha * r.c)
        assert unnormalised.sum() == approx(before * math.exp(r.log_z))
        assert r.log_z == approx(theory.tilt(q, r.c, r.alpha)[1], abs=1e-11)
        q = r.q


@given(runs)
def test_proposition_3_model_is_an_exponential_family(boosted):
    first, rounds = boosted
    q, log_z = theory.tilt(first.q, sum(r.alpha * r.c for r in rounds))
    assert rounds[-1].q == approx(q)
    assert sum(r.log_z for r in rounds) == approx(log_z, abs=1e-11)
    assert rounds[-1].kl == approx(theory.kl(first.p, q), abs=1e-11)


@given(cases(), fractions)
@example(CONSTANT, 0.5)
def test_lemma_4_upper(case, alpha):
    at_most(case.log_z(alpha), alpha * math.log(case.p @ case.error_term))


@given(cases(), fractions)
@example(CONSTANT, 0.5)
def test_lemma_4_lower(case, alpha):
    exponent = case.q @ np.log(case.error_term) - theory.kl(case.q, case.p)
    assert exponent == approx(-case.edges.nu * case.s, abs=1e-11)
    at_least(case.log_z(alpha), alpha * exponent)


@given(cases(), fractions)
def test_lemma_5(case, alpha):
    gap = math.log(case.p @ case.error_term) - case.p @ np.log(case.error_term)
    bound = (1 - alpha) * case.kl + alpha * gap
    at_most(case.kl_after(alpha), bound)
    if alpha in (0, 1):
        assert case.kl_after(alpha) == approx(bound, abs=1e-11)


@given(with_edges(), fractions, fractions, fractions)
def test_corollary_6(case, towards_ratio, slack, alpha):
    # Both ends lower KL at alpha = 1 and the gain is concave, so every blend has gamma <= 1.
    case = case._replace(c=(1 - towards_ratio) * case.step * case.c + towards_ratio * np.log(case.p / case.q))
    gamma = slack + (1 - slack) * case.kl_after(1) / case.kl
    assert 0 <= gamma <= 1
    at_most(case.kl_after(alpha), (1 - alpha * (1 - gamma)) * case.kl)


@given(with_edges(), fractions)
def test_lemma_7_edges_give_an_edge_at_every_prior(case, prior):
    margins, weights = np.append(case.c, -case.c), np.append(prior * case.p, (1 - prior) * case.q)
    at_least(theory.edges(margins, margins, case.s, weights).mu, min(case.edges))


@st.composite
def with_balanced_edge(draw):
    gamma = draw(positive_edges)
    spread = draw(between(-0.999, 0.999)) * (1 - gamma)
    return draw(with_edges(gamma + spread, gamma - spread))


@given(with_balanced_edge())
def test_lemma_7_recentring_gives_both_edges(case):
    mu, nu = case.edges
    gamma = (mu + nu) / 2
    smaller = min(case._replace(c=case.c - case.s * (mu - nu) / 2).edges)
    at_least(smaller, gamma / (2 - gamma))
    at_least(smaller, (mu + nu) / (2 + abs(mu - nu)))


@given(with_edges(st.just(0.0) | positive_edges, any_edges, between(0.001, HALF_LOG_2)))
@example(two_atoms(0, 0, HALF_LOG_2))
def test_lemma_8(case):
    at_most(math.exp(2 * case.s), 2 + case.edges.mu * case.s)


@given(with_edges(nu=any_edges), st.floats(-2, 2), st.sampled_from(["exp", "square"]))
@example(two_atoms(0, 0, 1), 0.5, "square")
@example(two_atoms(0, -math.log(math.sinh(1)), 1), 0.0, "exp")
def test_lemma_9(case, offset, phi):
    c = case.c + offset
    a, b, mean = c.min(), c.max(), offset - case.edges.nu * case.s
    if phi == "exp":
        slope = (math.exp(b) - math.exp(a)) / (b - a)
        gap = math.exp(theory.tilt(case.q, c)[1]) - math.exp(mean)
        bound = math.exp(a) - slope - (a - math.log(slope)) * slope
    else:
        z = (a + b) / 2
        gap, bound = case.q @ c**2 - mean**2, a**2 - z**2 - (a - z) * 2 * z
    at_most(gap, bound)


@given(with_edges(), between(0.01, 1.0))
@example(two_atoms(0.02, 0.01, 1), 1.0)
def test_lemma_10(case, share):
    mu, nu = case.edges
    threshold = mu / 2 + 2 * nu
    assert mu / 4 + (1 - math.exp(-2 * nu)) / 2 <= min(threshold, 0.6824)  # the printed threshold
    case = case.scaled_to(share * threshold)
    at_most(case.log_z(1), mu * case.s / 4)


@given(between(0.001, 2.64), signs)
def test_proposition_11(size, sign):
    z = sign * size
    m = math.sinh(z) / z
    gap = math.cosh(z) - m + m * math.log(m)
    worst = two_atoms(0, -math.log(m) / z, z)  # attains Lemma 9's bound for exp
    assert math.exp(worst.log_z(1)) - m == approx(gap, abs=1e-11)
    at_most(gap, z * z)


@given(with_edges(), between(0.01, 1.0))
@example(two_atoms(0.1, 0.1, 1), 1.0)
@example(two_atoms(0.001, 0.9, 1), 1.0)
def test_theorem_12(case, share):
    scaled = case.scaled_to(share * theory.proper_scale(*case.edges))
    assert scaled.edges == approx(case.edges)
    assert theory.is_properly_scaled(*scaled)


@given(with_edges(any_edges, any_edges))
@example(two_atoms(0.2, 0.5, 1))
def test_lemma_13(case):
    nu = case.edges.nu
    at_most(case.log_z(math.atanh(nu) / case.s), half_log_gap(nu))


def smallest_j(case, nu):
    """The least J with nu <= J / (1 + J) and Z(1) <= exp(J / 2)."""
    return max(nu / (1 - nu), 2 * case.log_z(1))


@given(with_edges(any_edges, st.just(0.0) | positive_edges), fractions)
def test_lemma_14(case, slack):
    nu = max(case.edges.nu, 0)
    j = smallest_j(case, nu) + slack
    at_most(case.log_z(1) - case.log_z(math.atanh(nu) / case.s), j - half_log_gap(nu))


@given(in_regime(regular=True))
@example(two_atoms(0.1, 0.1, 1))
def test_theorem_15(case):
    mu, nu = case.edges
    assert theory.is_regular(nu, case.s)
    at_least(case.gain(case.step), theory.guaranteed_decrease(mu, nu, case.s))
    at_least(case.gain(case.step), mu / 2 * math.atanh(nu))  # as printed


@given(cases())
@example(two_atoms(0.2, 0.5, 1))
def test_lemma_16(case):
    nu, tau = case.edges.nu, math.tanh(case.s)
    bound = math.log(1 - nu * tau) - half_log_gap(tau)
    assert -theory.one_step_bound(1, 0, nu, case.s) == approx(bound, abs=1e-10)
    at_most(case.log_z(1), bound)


@given(in_regime(regular=False, mu=any_edges))
@example(two_atoms(0.5, 0.5, 0.01))
def test_theorem_17(case):
    assert case.step == 1
    at_least(case.gain(1), theory.guaranteed_decrease(*case.edges, case.s))


def smallest_edges(rounds):
    return min(r.mu for r in rounds), min(r.nu for r in rounds)


@given(runs)
@example(run(two_atoms(0.05, 0.05, 1)))
def test_theorem_18(boosted):
    first, rounds = boosted
    gamma_p, gamma_q = smallest_edges(rounds)
    kls = np.array([first.kl] + [r.kl for r in rounds])
    for r, decrease in zip(rounds, -np.diff(kls), strict=True):
        at_least(decrease, min(r.c_star, gamma_q) * (gamma_p + gamma_q / 2))
    # These rounds did not reach a hair below their last KL, so the count must ask for more.
    count = theory.rounds_needed(kls[0] - kls[-1] + 1e-10, gamma_p, gamma_q, min(r.c_star for r in rounds))
    assert count > len(rounds)


@given(runs)
@example(run(two_atoms(0.99, 0.01, 0.011)))
def test_theorem_19(boosted):
    first, rounds = boosted
    gamma_p, gamma_q = smallest_edges(rounds)
    s, before = max(r.c_star for r in rounds), [first.kl] + [r.kl for r in rounds[:-1]]
    dominance = max(0, *(kl / r.c_star - r.mu for kl, r in zip(before, rounds, strict=True)))
    rate = theory.contraction_rate(gamma_p, gamma_q, s, dominance)
    at_least(first.kl - rounds[-1].kl, (1 - (1 - rate) ** len(rounds)) * first.kl)
    assert rate >= gamma_p * min(2, gamma_q / s) / (2 * (1 + dominance))  # as printed


def chance_of_missing(edge, error, size):
    """The exact chance that `size` draws of c = +-s miss its edge by more than `error`."""
    low, high = math.ceil(size * (1 + edge - error) / 2), math.floor(size * (1 + edge + error) / 2)
    return binom.cdf(low - 1, size, (1 + edge) / 2) + binom.sf(high, size, (1 + edge) / 2)


@given(positive_edges, positive_edges, between(0.05, 1.0), st.integers(1, 50), log_between(1e-6, 0.99))
@example(0.1, 0.1, 0.5, 1, 0.05)
def test_lemma_20_exactly_on_two_values(mu, nu, kappa, n_rounds, delta):
    sizes = [theory.edge_sample_size(kappa * edge, n_rounds, delta) for edge in (mu, nu)]
    misses = [chance_of_missing(edge, kappa * edge, size) for edge, size in zip((mu, nu), sizes, strict=True)]
    at_most(n_rounds * sum(misses), delta)


@settings(max_examples=15)
@given(with_edges(), between(0.05, 1.0))
def test_lemma_20_on_draws(case, kappa):
    rng, truth, misses = np.random.default_rng(0), np.array(case.edges), 0
    m_p, m_q = (int(theory.edge_sample_size(kappa * edge, 1, 0.2)) for edge in truth)
    for _ in range(100):
        found = theory.edges(case.c, case.c, case.s, rng.multinomial(m_p, case.p), rng.multinomial(m_q, case.q))
        misses += (np.abs(found - truth) > kappa * truth).any()
    assert misses <= 20


@given(misestimated())
@example((two_atoms(0, 0.4, 1), 0.5, 0.1))
def test_lemma_21(drawn):
    case, nu_hat, error = drawn
    root = math.sqrt(1 - nu_hat**2)
    at_most(case.log_z(math.atanh(nu_hat) / case.s), math.log(root + error * nu_hat / root))


@given(misestimated(), fractions)
def test_lemma_22(drawn, slack):
    case, nu_hat, error = drawn
    j, theta = smallest_j(case, nu_hat) + slack, math.atanh(nu_hat)
    at_most(case.log_z(1) - case.log_z(theta / case.s), j + error * theta - half_log_gap(nu_hat))


@given(under_ewla(regular=True))
def test_theorem_23_regular(drawn):
    case, mu_hat, nu_hat = drawn
    assert theory.is_regular(nu_hat, case.s)
    at_least(case.gain(theory.step_size(nu_hat, case.s)), theory.estimated_decrease(mu_hat, nu_hat, case.s))


@given(under_ewla(regular=False))
@example((two_atoms(0.001, 0.9 * (1 - kappa_star(0.01)), 0.01), 0.001, 0.9))
def test_theorem_23_clamped(drawn):
    case, mu_hat, nu_hat = drawn
    assert theory.step_size(nu_hat, case.s) == 1
    at_least(case.gain(1), theory.estimated_decrease(mu_hat, nu_hat, case.s))


@given(cases(), fractions)
def test_sharp_bound(case, alpha):
    (mu, nu), theta = case.edges, alpha * case.s
    bound = theory.one_step_bound(alpha, mu, nu, case.s)
    at_least(case.gain(alpha), bound)
    at_least(bound, theta * (mu + nu) - theta**2 / 2)


@given(cases(signs), fractions)
def test_sharp_bound_is_attained_on_two_values(case, alpha):
    assert case.gain(alpha) == approx(theory.one_step_bound(alpha, *case.edges, case.s), abs=1e-9)


@given(with_balanced_edge(), between(0.0, 3.0))
@example(two_atoms(0.05, 0.05, 1), 1.0)
def test_best_step_and_the_floor_that_edges_put_under_kl(case, stretch):
    mu, nu = case.edges
    best = (math.atanh(mu) + math.atanh(nu)) / case.s
    peak = theory.one_step_bound(best, mu, nu, case.s)
    assert peak == approx(theory.kl([1 + mu, 1 - mu], [1 - nu, 1 + nu]), abs=1e-9)
    at_least(peak, theory.one_step_bound(stretch * best, mu, nu, case.s))
    at_least(case.kl, (mu + nu) ** 2 / 2)
