"""Locate an earthquake from noisy distances, with the density of past earthquakes as the prior."""

from importlib.resources import files

import numba
import numpy as np

from fastbode import BoostedDensity, embed

STATIONS = np.array([[-18.1, 178.4], [-21.1, 184.8]])  # latitude and longitude
NOISE = 1.0  # of a measured distance, in degrees


@numba.njit
def log_posterior(prior, x, distances):
    total = embed.logpdf(prior, x)
    for i in range(len(STATIONS)):
        distance = np.hypot(x[0] - STATIONS[i, 0], x[1] - STATIONS[i, 1])
        total -= 0.5 * ((distance - distances[i]) / NOISE) ** 2
    return total


@numba.njit(parallel=True)
def sample(prior, distances, n_chains, n_steps):
    """The last states of independent chains, each of which mixes small steps with draws of the prior."""
    states, proposals = np.empty((n_chains, 2)), np.empty((n_chains, 2))
    for chain in numba.prange(n_chains):
        np.random.seed(chain)  # noqa: NPY002  # Numba keeps one such generator for each thread
        x, y, first_seed = states[chain], proposals[chain], chain * (n_steps + 1)
        embed.rvs(prior, first_seed, x)
        level = log_posterior(prior, x, distances)
        for step in range(1, n_steps + 1):
            correction = 0.0
            if step % 4:
                y[0], y[1] = np.random.normal(x[0], 0.5), np.random.normal(x[1], 0.5)  # noqa: NPY002
            else:
                embed.rvs(prior, first_seed + step, y)
                correction = embed.logpdf(prior, x) - embed.logpdf(prior, y)
            proposed = log_posterior(prior, y, distances)
            if np.log(np.random.random()) < proposed - level + correction:  # noqa: NPY002
                x[0], x[1], level = y[0], y[1], proposed
    return states


if __name__ == "__main__":
    with (files("fastbode.data") / "quakes.csv").open() as file:
        quakes = np.genfromtxt(file, delimiter=",", names=True)
    density = BoostedDensity(random_state=0).fit(quakes[["lat", "long"]]).density_
    measured = np.array([4.0, 3.5])
    draws = sample(embed.pack(density), measured, 1000, 200)
    print("latitude and longitude:", draws.mean(axis=0).round(2), "+-", draws.std(axis=0).round(2))
