"""The data: Gaussian mixtures whose density is known, and the sets that AdaGAN was run on."""

import functools
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fastbode import Density, Mixture

N_MODES = 8
N_TEST = 10_000
_ADAGAN_ARRAYS = {"train": 3, "test": 3, "adagan_log_likelihood": 2, "adagan_coverage": 2}


class Problem(NamedTuple):
    train: np.ndarray
    test: np.ndarray
    true_log_likelihood: float  # the mean over the test rows; NaN where the truth is unknown


def isotropic(means: np.ndarray, sigma: float) -> Mixture:
    size, dim = means.shape
    return Mixture(np.ones(size), means, np.tile(sigma**2 * np.eye(dim), (size, 1, 1)))


_ANGLES = 2 * np.pi * np.arange(N_MODES) / N_MODES
RING = isotropic(4 * np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)]), 1.0)


def _drawn_from(mixture: Mixture, n_rows: int, rng: np.random.Generator) -> Problem:
    truth = Density(mixture, [], [])
    train, test = truth.rvs(n_rows, rng), truth.rvs(N_TEST, rng)
    return Problem(train, test, float(truth.logpdf(test).mean()))


def ring(repeat: int) -> Problem:
    return _drawn_from(RING, 1000, np.random.default_rng(repeat))


def random_mixture(dim: int, n_rows: int, repeat: int) -> Problem:
    rng = np.random.default_rng([dim, n_rows, repeat])
    return _drawn_from(isotropic(rng.normal(0, 4, (N_MODES, dim)), 0.5), n_rows, rng)


@functools.cache
def read_adagan(path: Path) -> dict[str, np.ndarray]:
    """`train` and `test` are [set, row, column], and AdaGAN's own results are [round, run]."""
    arrays = np.load(path)
    for name, n_axes in _ADAGAN_ARRAYS.items():
        if name not in getattr(arrays, "files", ()) or arrays[name].ndim != n_axes:
            raise ValueError(f"it needs an array {name!r} with {n_axes} axes")
    return {name: arrays[name].astype(float) for name in _ADAGAN_ARRAYS}


def adagan_set(path: Path, repeat: int) -> Problem:
    arrays = read_adagan(path)
    index = repeat % len(arrays["train"])
    return Problem(arrays["train"][index], arrays["test"][index], np.nan)
