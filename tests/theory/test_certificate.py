"""The empirical Bernstein certificate: its formula, its coverage and its extremes."""

import math

import numpy as np
import pytest
from pytest import approx

from fastbode.theory import certified_gain

# Each problem is P, Q and the tilt on three atoms.
PROBLEMS = {
    "no gain to find": ([0.2, 0.3, 0.5], [0.2, 0.3, 0.5], [0.1, 0.0, -0.1]),
    "real gain": ([0.02, 0.58, 0.4], [0.002, 0.3, 0.698], [1.0, 0.3, -0.3]),
    "rare peak under Q": ([0.01, 0.5, 0.49], [0.005, 0.5, 0.495], [6.0, 0.0, -0.1]),
    "rare pit under P": ([0.5, 0.495, 0.005], [0.4, 0.3, 0.3], [0.5, 0.0, -30.0]),
    "draws out of bounds": ([0.7, 0.3, 0.0], [0.2, 0.3, 0.5], [0.5, -1.0, -np.inf]),
}


def simulate(problem, size, delta, repeats):
    p, q, f = map(np.array, PROBLEMS[problem])
    rng, finite = np.random.default_rng(size), np.isfinite(f)
    truth = p[finite] @ f[finite] - math.log(q @ np.exp(f))
    samples = ((rng.choice(f, size, p=p), rng.choice(f, size, p=q)) for _ in range(repeats))
    return truth, np.array([certified_gain(*s, f[finite].min(), f.max(), delta) for s in samples])


@pytest.mark.parametrize("problem", PROBLEMS)
@pytest.mark.parametrize(("size", "delta"), [(20, 0.05), (100, 0.05), (2000, 0.05), (2000, 0.5)])
def test_misses_no_more_often_than_delta(problem, size, delta):
    truth, bounds = simulate(problem, size, delta, 200)
    assert np.mean(bounds > truth) <= delta


@pytest.mark.parametrize("problem", ["real gain", "draws out of bounds"])
def test_certifies_most_of_a_real_gain(problem):
    truth, bounds = simulate(problem, 10_000, 0.05, 20)
    assert 0.8 * truth < np.median(bounds) < truth


def test_matches_the_formula_on_an_asymmetric_range():
    rng, level = np.random.default_rng(0), math.log(4 / 0.1)
    f_p, f_q = rng.uniform(-3, 1, 500), np.append(rng.uniform(-3, 1, 700), [-np.inf] * 100)

    def radius(x, width):
        return math.sqrt(2 * x.var(ddof=1) * level / x.size) + 7 * width * level / (3 * (x.size - 1))

    expected = f_p.mean() - radius(f_p, 7) - math.log(np.exp(f_q).mean() + radius(np.exp(f_q), math.exp(2)))
    assert certified_gain(f_p, f_q, -5, 2, 0.1) == approx(expected)
    assert certified_gain(f_p + 1e4, f_q + 1e4, 1e4 - 5, 1e4 + 2, 0.1) == approx(expected)


@pytest.mark.filterwarnings("error")
def test_extremes():
    assert certified_gain([0, 1], [0, 1], -2, 3) == -5  # too few draws: only the range is known
    assert certified_gain([4, 4], [4, 4], 4, 4) == 0
    assert -1e300 <= certified_gain(np.zeros(99), np.zeros(99), 0, 1e300) < 0
    assert certified_gain(np.zeros(999), np.full(999, -np.inf), 0, 0) == approx(4.581, abs=1e-3)
