"""Both models beside a bound, which cuts a correlated normal near its peak: python -m benchmarks.bounds"""

import numpy as np
from scipy import stats

import fastbode

from .timing import print_table

NORMAL = stats.multivariate_normal([0, 0, 0], [[1, 0.6, 0.3], [0.6, 1, 0], [0.3, 0, 1]])
TOP, NEAR, N_SEEDS = -0.3, 0.05, 10


def draws(size: int, seed: int) -> np.ndarray:
    rows = NORMAL.rvs(4 * size, seed)
    return rows[rows[:, 0] < TOP][:size]


def errors(size: int, seed: int) -> list[float]:
    """Of each model: its KL from the truth, and its mass beside the bound over the true one."""
    rows, fresh, bounds = draws(size, seed), draws(50_000, N_SEEDS), {0: (None, TOP)}
    truth, is_near, found = NORMAL.logpdf(fresh) - stats.norm.logcdf(TOP), fresh[:, 0] > TOP - NEAR, []
    joint = fastbode.BoostedDensity(bounds=bounds, random_state=seed).fit(rows).density_
    for model in (fastbode.fit(rows, bounds=bounds, random_state=seed), joint):
        gaps = truth - model.logpdf(fresh)
        found += gaps.mean(), np.exp(-gaps[is_near]).mean()
    return found


if __name__ == "__main__":
    means = {size: np.mean([errors(size, seed) for seed in range(N_SEEDS)], axis=0) for size in (1000, 10_000)}
    header = ["Rows", "Table model's KL", "Beside the bound", "Joint model's KL", "Beside the bound"]
    print_table(header, [[f"{size:,}", *(f"{value:.3f}" for value in own)] for size, own in means.items()])
