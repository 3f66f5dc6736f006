"""Densities of every kind, and the comparison that each route must pass."""

import functools

import numpy as np

from fastbode import Density, Mixture, Network
from tests.models import random_mixture, random_network, varied_density


def _capped(model, bounds=None):
    """Under a ceiling that binds at a quarter of the test points, so that both sides of it are compared."""
    x = points(model.dim)
    tilts = sum(alpha * network(x) for alpha, network in zip(model.alphas, model.networks, strict=True))
    return Density(
        model.base, model.networks, model.alphas, ceiling=np.quantile(tilts, 0.75), bounds=bounds, random_state=0
    )


def _wide():
    """Ragged widths on both sides of each block size, many components, and neighbours that share features."""
    rng = np.random.default_rng(1)
    shapes = [((64, 64), "relu", "fourier"), ((131, 17, 49), "relu", "hats"), ((9, 33, 1), "selu", "whitened")]
    shapes += [((), "relu", "fourier"), ((70,), "tanh", "raw"), ((16, 8), "relu", "raw")]
    networks = [random_network(rng, 9, *shape) for shape in shapes]
    alphas = [0.3, -0.4, 0.3, 0.2, 0.3, 0.3, 0.1]
    return _capped(Density(random_mixture(rng, 9, 19), [*networks, networks[-1]], alphas, random_state=0))


def _past_the_stack():
    rng = np.random.default_rng(2)
    return Density(random_mixture(rng, 1), [random_network(rng, 1, (2000,))], [0.5], random_state=0)


def crowded():
    """Three blocks of components far from the origin. Float32 serves most, but not the narrow or nearly Gaussian."""
    rng = np.random.default_rng(4)
    base = random_mixture(rng, 3, 70, rng.choice([0.7, 4, 5000, np.inf], 70))
    scales = base.scale_matrices * np.where(np.arange(70) % 9, 1, 1e-10)[:, None, None]
    return Density(Mixture(base.weights, base.means + 1e6, scales, base.df), [], [])


def _unbounded():
    absolute = Network([([[1, -1]], [0, 0]), ([[1], [1]], [0])])
    return Density(Mixture([1], [[0]], [[[1]]]), [absolute], [2.0], random_state=0)


_BUILDERS = {
    "varied": varied_density,
    "bounded": lambda: _capped(varied_density(2, 1), {0: (-1.5, None), 1: (None, 2.0)}),
    "conditional": lambda: varied_density(4, 2).conditional({0: 0.3, 2: -0.5}, random_state=0),
    "base alone": lambda: Density(random_mixture(np.random.default_rng(3), 7, 3, [0.7, 3, np.inf]), [], []),
    "wide": _wide,
    "past the stack": _past_the_stack,
    "unbounded": _unbounded,
}
KINDS = list(_BUILDERS)


@functools.cache
def density(kind):
    return _BUILDERS[kind]()


def points(dim):
    rng = np.random.default_rng(dim)
    return rng.normal(size=(300, dim)) * np.repeat([1.5, 30.0, 1e6], [280, 10, 10])[:, None]


def assert_matches(model, x, values, gradients):
    np.testing.assert_allclose(values, model.logpdf(x), rtol=2e-6, atol=2e-5)
    np.testing.assert_allclose(gradients, model.grad_logpdf(x), rtol=2e-4, atol=2e-4)
