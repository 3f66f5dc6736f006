"""Integrate over the unit cube by importance sampling, from a table model that has learnt the integrand's shape."""

import numpy as np

import fastbode

UNIFORM_SHARE = 0.01  # of the draws, which bounds the weights where the model has missed something
FEWEST_ROWS = 500  # effective ones, for a fit


def density(model, points):
    return UNIFORM_SHARE + (1 - UNIFORM_SHARE) * model.pdf(points)


def draw(model, size, rng):
    is_uniform = rng.random((size, 1)) < UNIFORM_SHARE
    return np.where(is_uniform, rng.random((size, model.dim)), model.sample(size, random_state=rng))


def tempered(weights):
    """A few points hold nearly all the weight at first. A power under 1 spreads it, and so widens the model."""
    weights = weights / weights.max()
    while weights.sum() ** 2 / (weights**2).sum() < min(FEWEST_ROWS, np.count_nonzero(weights) / 2):
        weights = weights**0.9
    return weights


def adapt(integrand, dim, rng, n_rounds=5, n_calls=10_000):
    """A model of |integrand|, which takes an array of points. Each round draws from the last model, and fits anew."""
    points, values, models = np.empty((0, dim)), np.empty(0), []
    for _ in range(n_rounds):
        fresh = draw(models[-1], n_calls, rng) if models else rng.random((n_calls, dim))
        points, values = np.vstack([points, fresh]), np.append(values, integrand(fresh))
        # Together, the points are draws of the rounds' mean density. The first round's was 1.
        weights = tempered(np.abs(values) / (1 + sum(density(model, points) for model in models)))
        bounds = dict.fromkeys(range(dim), (0, 1))
        models.append(fastbode.fit(points, sample_weight=weights, bounds=bounds, random_state=rng))
    return models[-1]


def integrate(integrand, model, n_calls, rng):
    """The integral and its standard error. The draws are fresh, since those that shaped the model would bias it."""
    points = draw(model, n_calls, rng)
    weights = integrand(points) / density(model, points)
    return weights.mean(), weights.std() / np.sqrt(n_calls)


def two_peaks(points):
    """They lie on the diagonal, where no product of one-column densities fits them. The integral is 1, to 1e-5."""
    peaks = (np.exp(-100 * ((points - centre) ** 2).sum(axis=1)) for centre in (1 / 3, 2 / 3))
    return sum(peaks) / 2 * (100 / np.pi) ** (points.shape[1] / 2)


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    value, error = integrate(two_peaks, adapt(two_peaks, 4, rng, n_rounds=3, n_calls=4000), 10_000, rng)
    print(f"{value:.4f} +- {error:.4f}")
