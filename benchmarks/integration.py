"""The adaptive integration of examples/integrate.py beside vegas, when each adapts with 50,000 calls.

python -m benchmarks.integration [SEED]
"""
# ruff: noqa: E402

from .timing import pin_to_one_core, print_table, timed

pin_to_one_core()

import itertools
import sys
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import gvar
import numpy as np
import vegas

from examples import integrate

ADAPTING_CALLS, FRESH_CALLS, WIDTH = 50_000, 200_000, 0.02
VEGAS_SETTINGS = list(itertools.product((5, 10, 25), (0.1, 0.25, 0.5, 1.0)))  # iterations, and alpha


def _resonance(x):
    return WIDTH / np.pi / (x**2 + WIDTH**2)


def diagonals(points):
    """Each pair of columns has a resonance in its difference."""
    area = (2 * np.arctan(1 / WIDTH) - WIDTH * np.log1p(WIDTH**-2)) / np.pi
    return (_resonance(points[:, ::2] - points[:, 1::2]) / area).prod(axis=1)


def product(points):
    return (_resonance(points - 0.5) / (2 / np.pi * np.arctan(0.5 / WIDTH))).prod(axis=1)


# Each integrates to 1.
INTEGRANDS = {
    "Two peaks, 4-D": (integrate.two_peaks, 4),
    "Two peaks, 8-D": (integrate.two_peaks, 8),
    "Resonances along diagonals, 6-D": (diagonals, 6),
    "A product of resonances, 4-D": (product, 4),
}


class Result(NamedTuple):
    value: float
    variance: float  # for each call
    efficiency: float
    adapting: float  # seconds
    sampling: float  # seconds for each call

    @property
    def is_wrong(self) -> bool:
        """A run that has lost a peak reports a small variance."""
        return abs(self.value - 1) > 4 * np.sqrt(self.variance / FRESH_CALLS)

    def cells(self) -> list[str]:
        return [
            f"{self.value:.4f}" + " (wrong)" * bool(self.is_wrong),
            f"{self.variance:.2g}",
            f"{100 * self.efficiency:.2g}%",
            f"{self.adapting:.2g}",
            f"{1e6 * self.sampling:.2g}",
        ]


def _efficiency(weights: np.ndarray) -> float:
    """Of unweighting, under a cap that cuts off a thousandth of the integral. The largest weight is too noisy."""
    ordered = np.sort(weights)[::-1]
    excess = np.cumsum(ordered) - ordered * np.arange(1, len(ordered) + 1)
    return weights.mean() / ordered[np.searchsorted(excess, weights.sum() / 1000)]


def ours(integrand, dim: int, rng: np.random.Generator) -> Result:
    model, adapting = timed(lambda: integrate.adapt(integrand, dim, rng, 5, ADAPTING_CALLS // 5))
    (value, error), sampling = timed(lambda: integrate.integrate(integrand, model, FRESH_CALLS, rng))
    points = integrate.draw(model, FRESH_CALLS, rng)
    efficiency = _efficiency(integrand(points) / integrate.density(model, points))
    return Result(value, error**2 * FRESH_CALLS, efficiency, adapting, sampling / FRESH_CALLS)


def theirs(integrand, dim: int, rng: np.random.Generator, n_iterations: int, alpha: float) -> Iterator[Result]:
    """On the strata that it has adapted, and then on finer ones. Unweighting can use neither."""
    gvar.ranseed(int(rng.integers(2**31)))
    integrator, size = vegas.Integrator([[0, 1]] * dim), ADAPTING_CALLS // n_iterations
    run = partial(integrator, vegas.lbatchintegrand(integrand))
    _, adapting = timed(partial(run, nitn=n_iterations, neval=size, alpha=alpha))
    points, jacobians = np.empty((FRESH_CALLS, dim)), np.empty(FRESH_CALLS)
    integrator.map.map(rng.random(points.shape), points, jacobians)
    efficiency = _efficiency(integrand(points) * jacobians)
    for settings in ({"nitn": FRESH_CALLS // size}, {"nitn": 1, "neval": FRESH_CALLS}):
        found, sampling = timed(partial(run, adapt=False, **settings))
        yield Result(found.mean, found.var * found.sum_neval, efficiency, adapting, sampling / found.sum_neval)


def report(seed: int) -> None:
    rng, rows = np.random.default_rng(seed), []
    integrate.integrate(product, integrate.adapt(product, 2, rng, 2, 2000), 1000, rng)  # loads the kernels
    for label, problem in INTEGRANDS.items():
        tried = [result for settings in VEGAS_SETTINGS for result in theirs(*problem, rng, *settings)]
        best = min(tried, key=lambda result: (result.is_wrong, result.variance))
        best = best._replace(efficiency=max(result.efficiency for result in tried if result.is_wrong == best.is_wrong))
        rows += [[label, "fastbode", *ours(*problem, rng).cells()], ["", "vegas", *best.cells()]]
    print(f"Each integral is 1. vegas has the best of {len(tried)} settings, and the time of one.\n")
    print_table(["Integrand", "", "Estimate", "Variance a call", "Unweighting", "Adapting, s", "µs a call"], rows)


if __name__ == "__main__":
    report(int(sys.argv[1]) if sys.argv[1:] else 0)
