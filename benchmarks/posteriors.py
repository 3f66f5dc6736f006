"""Four targets with known answers, each written for Numba and for JAX."""

import math
from collections.abc import Callable
from importlib.resources import files
from typing import NamedTuple

import numba
import numpy as np
from scipy.special import digamma, gammaln, polygamma
from scipy.stats import zscore

LOG_TAU, N_STARTS = math.log(math.tau), 256


class Posterior(NamedTuple):
    for_numba: Callable  # of x, then args
    for_jax: Callable  # of jax.numpy, x, then args
    args: tuple
    start: np.ndarray
    log_z: float
    scores: Callable  # of draws: quantities that have mean 0 and variance 1


def _with_squares(normals):
    return np.concatenate([normals, (normals**2 - 1) / 2**0.5], axis=-1)


def banana(rng):
    """Haario's, at its strong twist."""

    def log_density(x):
        return -(x[0] ** 2) / 200 - (x[1] + 0.1 * x[0] ** 2 - 10) ** 2 / 2

    def scores(x):
        return _with_squares(np.stack([x[..., 0] / 10, x[..., 1] + 0.1 * x[..., 0] ** 2 - 10], axis=-1))

    start, log_z = rng.normal(size=(N_STARTS, 2)), LOG_TAU + math.log(10)
    return Posterior(numba.njit(log_density), lambda _, x: log_density(x), (), start, log_z, scores)


def funnel(rng):
    """Neal's, in 10 columns."""

    @numba.njit
    def for_numba(x):
        squares = 0.0
        for value in x[1:]:
            squares += value**2
        return -(x[0] ** 2) / 18 - 4.5 * x[0] - squares * math.exp(-x[0]) / 2

    def for_jax(jnp, x):
        return -(x[0] ** 2) / 18 - 4.5 * x[0] - (x[1:] ** 2).sum() * jnp.exp(-x[0]) / 2

    def scores(x):
        return _with_squares(np.concatenate([x[..., :1] / 3, x[..., 1:] * np.exp(-x[..., :1] / 2)], axis=-1))

    return Posterior(for_numba, for_jax, (), rng.normal(size=(N_STARTS, 10)), 5 * LOG_TAU + math.log(3), scores)


def modes(rng):
    """Three in 5 columns, of unequal weight and width. A third of the chains start near each."""
    weights, widths, centres = np.array([0.6, 0.3, 0.1]), np.array([1, 0.3, 0.6]), rng.normal(0, 8, (3, 5))

    @numba.njit(fastmath={"reassoc", "contract"})
    def for_numba(x, log_peaks, widths, centres):
        total = -math.inf
        for mode in range(len(widths)):
            distance = 0.0
            for column in range(len(x)):
                distance += (x[column] - centres[mode, column]) ** 2
            total = np.logaddexp(total, log_peaks[mode] - distance / (2 * widths[mode] ** 2))
        return total

    def for_jax(jnp, x, log_peaks, widths, centres):
        terms = log_peaks - ((x - centres) ** 2).sum(axis=1) / (2 * widths**2)
        return terms.max() + jnp.log(jnp.exp(terms - terms.max()).sum())

    def scores(x):
        nearest = np.argmin([((x - centre) ** 2).sum(axis=-1) for centre in centres], axis=0)
        shares = (np.eye(3)[nearest] - weights) / np.sqrt(weights * (1 - weights))
        return np.concatenate([shares, _with_squares((x - centres[nearest]) / widths[nearest, None])], axis=-1)

    start, args = (
        centres[np.arange(N_STARTS) % 3] + rng.normal(size=(N_STARTS, 5)),
        (np.log(weights / widths**5), widths, centres),
    )
    return Posterior(for_numba, for_jax, args, start, 2.5 * LOG_TAU, scores)


def regression(rng):
    """The bundled earthquakes' magnitudes on their other columns, standardised, and the log of the noise.

    The priors are flat. The likelihood goes through all 1,000 rows, as one without a closed form would have to.
    """
    with (files("fastbode.data") / "quakes.csv").open() as file:
        table = np.genfromtxt(file, delimiter=",", names=True)
    y = np.ascontiguousarray(table["mag"])
    design = np.array([np.ones(len(y)), *(zscore(table[name]) for name in table.dtype.names if name != "mag")])

    @numba.njit(fastmath=True)
    def for_numba(x, design, y):
        residuals = y.copy()
        for column in range(len(design)):
            for row in range(len(y)):
                residuals[row] -= x[column] * design[column, row]
        squares = 0.0
        for row in range(len(y)):
            squares += residuals[row] ** 2
        return -len(y) * x[-1] - squares * math.exp(-2 * x[-1]) / 2

    def for_jax(jnp, x, design, y):
        return -len(y) * x[-1] - ((y - x[:-1] @ design) ** 2).sum() * jnp.exp(-2 * x[-1]) / 2

    (mean, (squares,), *_), whitener = np.linalg.lstsq(design.T, y), np.linalg.qr(design.T)[1]
    shape = (len(y) - len(design)) / 2
    log_z = len(design) * LOG_TAU / 2 - np.linalg.slogdet(whitener)[1]
    log_z += gammaln(shape) - shape * math.log(squares / 2) - math.log(2)
    noise = (math.log(squares / 2) - digamma(shape)) / 2, polygamma(1, shape) ** 0.5 / 2

    def scores(x):
        slopes = (x[..., :-1] - mean) @ whitener.T * np.exp(-x[..., -1:])
        return _with_squares(np.concatenate([slopes, (x[..., -1:] - noise[0]) / noise[1]], axis=-1))

    start = np.r_[mean, noise[0]] * (1 + 1e-3 * rng.normal(size=(N_STARTS, len(design) + 1)))  # as emcee advises
    return Posterior(for_numba, for_jax, (design, y), start, log_z, scores)


POSTERIORS = {"Banana": banana, "Funnel": funnel, "Modes": modes, "Regression": regression}
