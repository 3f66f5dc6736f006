"""Random models of every kind, for tests."""

import itertools

import numpy as np

from fastbode import Density, Mixture
from fastbode._classifier.features import fit_input_map
from fastbode._classifier.network import assemble
from fastbode._core.limits import no_limits
from fastbode._joint.tilted import Tilted


def random_mixture(rng, dim, size=3, df=None):
    roots = rng.normal(size=(size, dim, dim)) / np.sqrt(dim)
    df = rng.choice([1.0, 4.0, 30.0, np.inf], size) if df is None else df
    scales = roots @ roots.transpose(0, 2, 1) + 0.3 * np.eye(dim)
    return Mixture(rng.uniform(0.2, 1, size), rng.normal(size=(size, dim)), scales, df)


def random_network(rng, dim, hidden=(5, 3), activation="relu", features="raw", bound=4.0):
    input_map = fit_input_map(features, rng.normal(0.3, 1.5, size=(150 + 4 * dim, dim)))
    widths = (input_map.n_features, *hidden, 1)
    parts = [rng.normal(size=(a + 1) * b) / np.sqrt(a + 1) for a, b in itertools.pairwise(widths)]
    return assemble(input_map, widths, np.concatenate(parts), activation, bound)


def random_model(rng, dim, networks, size=3, ceiling=np.inf, bounded=False):
    limits = no_limits(dim).copy()
    if bounded:
        limits[0, 0], limits[1, -1] = -1.5, 2.0
    alphas = tuple(rng.uniform(0.3, 1.0, len(networks)))
    return Tilted(random_mixture(rng, dim, size), limits, tuple(networks), alphas, ceiling)


def varied_density(dim=3, seed=0, **options):
    """A density with every kind of features and activation."""
    rng = np.random.default_rng(seed)
    kinds = [("raw", "tanh"), ("whitened", "relu"), ("fourier", "selu"), ("raw", "softplus"), ("raw", "sigmoid")]
    networks = [random_network(rng, dim, (6, 4), activation, features) for features, activation in kinds]
    networks.append(random_network(rng, dim, (), features="hats"))
    return Density(random_mixture(rng, dim, df=[5, 30, np.inf]), networks, [0.6] * 6, random_state=seed, **options)


def helix(n_rows, seed=0):
    """Rows that only many components can follow."""
    rng = np.random.default_rng(seed)
    turn = rng.uniform(-6, 6, n_rows)
    return np.c_[turn, np.sin(turn), np.cos(turn)] + rng.normal(0, 0.03, (n_rows, 3))
