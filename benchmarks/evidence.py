"""The evidence from `fastbode.metropolis`, beside dynesty's and nautilus's: python -m benchmarks.evidence

All call the same compiled function, and compiling is left out. The peers call it from Python, and so does one of
fastbode's rows. They get a box that holds the mass, and fastbode gets one start and no box.
"""

import argparse
import functools
import math
from collections.abc import Callable
from typing import NamedTuple

from .timing import pin_to_one_core, print_table, timed

pin_to_one_core()

import numba  # noqa: E402
import numpy as np  # noqa: E402

import fastbode  # noqa: E402

LOG_TAU, MAX_CALLS = math.log(math.tau), 40_000


class Problem(NamedTuple):
    log_density: Callable
    start: list[float]
    box: tuple[float, float]  # in every column
    log_z: float = 0.0


@numba.njit
def far_modes(x):
    left, right = math.log(0.4) - ((x + 4) ** 2).sum() / 2, math.log(0.6) - ((x - 5) ** 2).sum() / 2
    return np.logaddexp(left, right) - len(x) * LOG_TAU / 2


@numba.njit
def spike_on_slab(x):
    square = (x * x).sum()
    return np.logaddexp(-square / 2, -50 * square + len(x) * math.log(10)) - math.log(2) - len(x) * LOG_TAU / 2


@numba.njit
def narrow_modes(x):
    if np.abs(x).max() > 10:
        return -np.inf
    return -(((x + 2) % 4 - 2) ** 2).sum() / (2 * 0.18**2) - math.log(25 * 0.18**2) - LOG_TAU


@numba.njit
def egg_box(x):
    if x.min() <= 0 or x.max() >= 10 * np.pi:
        return -np.inf
    return (2 + np.cos(x[0] / 2) * np.cos(x[1] / 2)) ** 5 - 2 * math.log(10 * np.pi)


PROBLEMS = {
    "Two far modes, 4-D": Problem(far_modes, [-3] * 4, (-10, 10)),
    "A spike on a slab, 12-D": Problem(spike_on_slab, [0.8] * 12, (-5, 5)),
    "25 narrow modes, 2-D": Problem(narrow_modes, [0.2, 0.2], (-10, 10)),
    "The egg-box, 2-D": Problem(egg_box, [15, 15], (0, 10 * math.pi), 235.856),
}


def run_fastbode(problem, seed, max_calls=MAX_CALLS, is_python=False):
    function = functools.partial(problem.log_density) if is_python else problem.log_density  # Numba takes no partial
    result = fastbode.metropolis(function, problem.start, 2000, max_calls=max_calls, random_state=seed)
    return result.log_z.value, result.n_calls


def _uniform_prior(problem):
    """The map from the unit cube, and the log of the box's volume."""
    low, high = problem.box
    return lambda u: low + (high - low) * u, len(problem.start) * math.log(high - low)


def run_dynesty(problem, seed):
    import dynesty

    prior, log_volume = _uniform_prior(problem)
    sampler = dynesty.NestedSampler(problem.log_density, prior, len(problem.start), rstate=np.random.default_rng(seed))
    sampler.run_nested(print_progress=False)
    return sampler.results.logz[-1] + log_volume, int(sampler.ncall)


def run_nautilus(problem, seed):
    """A quarter of its default live points and networks, which makes it quicker."""
    import nautilus

    prior, log_volume = _uniform_prior(problem)
    sampler = nautilus.Sampler(prior, problem.log_density, len(problem.start), n_live=500, n_networks=1, seed=seed)
    sampler.run(discard_exploration=True)
    return sampler.log_z + log_volume, int(sampler.n_like)


SAMPLERS = {
    "fastbode": functools.partial(run_fastbode, max_calls=None),
    f"fastbode, max_calls={MAX_CALLS:_}": run_fastbode,
    "The same, through Python": functools.partial(run_fastbode, is_python=True),
    "dynesty": run_dynesty,
    "nautilus": run_nautilus,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--only", default="", help="a word in the names of the problems to run")
    options = parser.parse_args()
    seeds = range(options.seeds)
    for name, problem in filter(lambda item: options.only in item[0], PROBLEMS.items()):
        run_fastbode(problem, 0)  # compiles
        rows = []
        for label, run in SAMPLERS.items():
            outcomes, seconds = zip(*(timed(functools.partial(run, problem, seed)) for seed in seeds), strict=True)
            values, calls = np.transpose(outcomes)
            error = math.sqrt(np.mean((values - problem.log_z) ** 2))
            rows.append([label, f"{error:.3f}", f"{calls.mean():,.0f}", f"{np.mean(seconds):.2f}"])
        print_table([name, "RMS error in log Z", "Calls", "CPU s"], rows)


if __name__ == "__main__":
    main()
