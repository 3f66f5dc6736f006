"""Generators that build rounds meeting each result's preconditions, and the two comparisons."""

import functools
import math
from typing import NamedTuple

import numpy as np
from hypothesis import strategies as st

from fastbode import theory

LARGEST_EDGE = 0.9999  # an edge of 1 would leave an atom without mass


def at_least(value, bound):
    assert value >= bound - 1e-11 - 1e-9 * abs(bound)


def at_most(value, bound):
    assert value <= bound + 1e-11 + 1e-9 * abs(bound)


class Case(NamedTuple):
    p: np.ndarray
    q: np.ndarray
    c: np.ndarray

    @property
    def s(self):
        return float(np.abs(self.c).max())

    @property
    def edges(self):
        return theory.edges(self.c, self.c, self.s, self.p, self.q)

    @property
    def kl(self):
        return theory.kl(self.p, self.q)

    @property
    def step(self):
        return theory.step_size(self.edges.nu, self.s)

    @property
    def error_term(self):
        return np.exp(self.c) * self.q / self.p

    def log_z(self, alpha):
        return theory.tilt(self.q, self.c, alpha)[1]

    def kl_after(self, alpha):
        return theory.kl(self.p, theory.tilt(self.q, self.c, alpha)[0])

    def gain(self, alpha):
        return self.kl - self.kl_after(alpha)

    def scaled_to(self, s):
        return self._replace(c=self.c / self.s * s)


def two_atoms(mu, nu, s):
    """The equality case c = +-s, with the given edges."""
    return Case(np.array([1 + mu, 1 - mu]) / 2, np.array([1 - nu, 1 + nu]) / 2, np.array([s, -s]))


def between(low, high):
    """Both ends on purpose, since bounds are met there."""
    return st.sampled_from([low, high]) | st.floats(low, high)


def log_between(low, high):
    return between(math.log(low), math.log(high)).map(lambda x: min(max(math.exp(x), low), high))


@functools.cache  # Hypothesis takes longer to validate a new strategy than to draw from it
def vectors(elements, size):
    return st.lists(elements, min_size=size, max_size=size).map(np.array)


@functools.cache
def distributions(size):
    return vectors(st.floats(-6, 0), size).map(lambda x: np.exp(x) / np.exp(x).sum())


fractions = between(0.0, 1.0)
scales = log_between(0.001, 5.0)
any_edges = between(-LARGEST_EDGE, LARGEST_EDGE)
positive_edges = log_between(0.001, LARGEST_EDGE) | st.floats(0.001, LARGEST_EDGE)
signs = st.sampled_from([-1.0, 1.0])


@st.composite
def cases(draw, values=None):
    """Any round on 2 to 8 atoms. The classifier may have one sign, or be constant."""
    size = draw(st.integers(2, 8))
    if values is None:
        values = draw(st.sampled_from([signs, st.floats(-1, 1)]))
    shape = np.append(draw(signs), draw(vectors(values, size - 1)))
    return Case(draw(distributions(size)), draw(distributions(size)), draw(scales) * shape)


def _with_mean(weights, shape, mean):
    """Move mass to atom 0 (where shape is 1) or atom 1 (where it is -1) until shape has this mean."""
    now = weights @ shape
    atom = 0 if mean > now else 1
    share = (mean - now) / (shape[atom] - now)
    return (1 - share) * weights + share * (np.arange(shape.size) == atom)


@st.composite
def with_edges(draw, mu=positive_edges, nu=positive_edges, s=scales):
    """A round with the given edges and c_star, each a number or a strategy. By default it meets WLA."""
    mu, nu, s = (draw(x) if isinstance(x, st.SearchStrategy) else x for x in (mu, nu, s))
    size = draw(st.integers(2, 8))
    values = draw(st.sampled_from([signs, st.floats(-1, 1)]))
    shape = np.append([1.0, -1.0], draw(vectors(values, size - 2)))
    p, q = (_with_mean(draw(distributions(size)), shape, mean) for mean in (mu, -nu))
    return Case(p, q, s * shape)


@st.composite
def regimes(draw, regular):
    """A positive nu and a c_star on the chosen side of the clamp, up to its very border."""
    nu = draw(positive_edges)
    border = math.atanh(nu)
    low, high = (border * (1 + 1e-9), 5.0) if regular else (0.001, border * (1 - 1e-9))
    return nu, draw(log_between(low, high))


@st.composite
def in_regime(draw, regular, mu=positive_edges):
    return draw(with_edges(mu, *draw(regimes(regular))))


def kappa_star(s):
    return math.tanh(s) * (1 - math.tanh(s)) / 2


def near(estimate, error):
    """The true edges that lie within `error` of an estimate."""
    return between(estimate - error, min(estimate + error, LARGEST_EDGE))


@st.composite
def misestimated(draw):
    """A round, an estimate 0 <= nu_hat < 1 of its nu, and the error kappa gamma_Q that E(kappa) allows."""
    nu_hat, error = draw(st.just(0.0) | positive_edges), draw(between(0.0, LARGEST_EDGE))
    return draw(with_edges(any_edges, near(nu_hat, error))), nu_hat, error


@st.composite
def under_ewla(draw, regular):
    """A round and its estimated edges on E(kappa*), with the gammas as large as EWLA lets them be."""
    mu_hat, (nu_hat, s) = draw(positive_edges), draw(regimes(regular))
    mu, nu = (near(estimate, kappa_star(s) * estimate) for estimate in (mu_hat, nu_hat))
    return draw(with_edges(mu, nu, s)), mu_hat, nu_hat


def run(first, later=()):
    """AdaBoDE from a case's classifier, then one recentred tanh(sharpness log p/q) per later pair."""
    plan = iter([None, *later])

    def learner(p, q):
        if (settings := next(plan)) is None:
            return first.c
        sharpness, s = settings
        c = np.tanh(sharpness * np.log(p / q))
        c -= (p + q) @ c / 2
        # An edge lost in rounding ends the run, so every round that is kept meets WLA.
        return c * (s / np.abs(c).max() if p @ c > 1e-6 else 0)

    return first, theory.adabode(first.p, first.q, learner, 1 + len(later))


runs = st.builds(run, with_edges(), st.lists(st.tuples(log_between(0.1, 100.0), scales), max_size=6))
