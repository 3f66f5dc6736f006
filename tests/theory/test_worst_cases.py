"""The rounds that come nearest to breaking a promise. Random ones leave too much slack to show an overclaim."""

import functools
import itertools
import math

import numpy as np
import pytest
from pytest import approx

from fastbode import theory

from .cases import kappa_star, two_atoms


def test_theorem_23_regular_where_both_edges_are_most_overestimated():
    """At their nearest, these rounds gain 7 times the promise. Short of that, only its formula can show a change."""
    slacks = []
    for mu, share, s in itertools.product([0.001, 0.1, 0.5, 1], [0.001, 0.1, 0.5, 0.999], [0.01, 0.2, 0.55, 1, 4]):
        nu, kept = share * math.tanh(s), 1 - kappa_star(s)
        promised = theory.estimated_decrease(mu, nu, s)
        assert promised == approx(mu / 16 * math.log((1 + nu) / (1 - nu)), rel=1e-9, abs=0)
        slacks.append(two_atoms(kept * mu, kept * nu, s).gain(theory.step_size(nu, s)) / promised)
    assert min(slacks) == approx(7, rel=0.01)


def lasting_gain(mu, nu, s, n_bits=6):
    """Of each round of a run whose edges never fade, since every round tilts a bit of its own."""
    bit = two_atoms(mu, nu, s)
    p, q = (functools.reduce(np.kron, [weights] * n_bits) for weights in (bit.p, bit.q))
    classifiers = iter(np.transpose([*itertools.product(bit.c, repeat=n_bits)]))
    rounds = theory.adabode(p, q, lambda p, q: next(classifiers), n_bits)
    gains = -np.diff([theory.kl(p, q), *(r.kl for r in rounds)])
    assert gains == approx([gains[0]] * n_bits)
    return gains[0]


@pytest.mark.parametrize(
    ("gamma_p", "gamma_q", "c_star"),
    [(0.05, 0.05, 1), (0.001, 0.05, 3), (0.9, 0.01, 0.02), (0.9, 0.01, 0.001), (0.01, 0.05, 0.0499)],
    ids=["regular", "mostly nu", "mostly mu", "clamped", "barely clamped"],
)
def test_rounds_needed_are_enough_with_under_a_hundredth_to_spare(gamma_p, gamma_q, c_star):
    gain = lasting_gain(gamma_p, gamma_q, c_star)
    assert 10_000 <= theory.rounds_needed(10_000 * gain, gamma_p, gamma_q, c_star) < 10_100
    assert theory.rounds_needed(1.01 * gain, gamma_p, gamma_q, c_star) == 2
