"""A narrow signal on a broad background, which a second sample with negative weights subtracts."""

import numpy as np
from scipy import stats

SIGNAL = stats.multivariate_normal([3, 5], np.diag([0.3, 1.0]) ** 2)


def subtracted(size):
    """Shuffled rows, so many of each of the three parts, and their weights."""
    rng = np.random.default_rng(0)
    background = np.c_[rng.exponential(3, 2 * size), rng.uniform(0, 10, 2 * size)]
    order = rng.permutation(3 * size)
    return np.r_[SIGNAL.rvs(size, rng), background][order], np.repeat([1.0, 1.0, -1.0], size)[order]


def shortfall(density):
    """In nats, from the signal's own density."""
    fresh = SIGNAL.rvs(5000, 7)
    return (SIGNAL.logpdf(fresh) - density.logpdf(fresh)).mean()
