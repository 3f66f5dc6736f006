"""The table model's time and peak memory at ten times the rows, the columns and the levels of a mixed table."""

import multiprocessing
from typing import NamedTuple

import numpy as np
import pandas as pd

import fastbode

from .memory import extra_mb
from .timing import pin_to_one_core, print_table, timed


class Shape(NamedTuple):
    n_rows: int
    dim: int
    n_levels: int


BASE = Shape(4000, 6, 20)
SHAPES = {"Base": BASE} | {
    f"10 x {label}": BASE._replace(**{field: 10 * size})
    for label, (field, size) in zip(("rows", "columns", "levels"), BASE._asdict().items(), strict=True)
}
JOBS = ("Fit", "Score", "Draw", "Impute")
_ROWS_PER_GAP = 20


def mixed_rows(n_rows: int, dim: int, n_levels: int) -> pd.DataFrame:
    """In turn a category, a real number, a count, a flag, an amount with zeros and a rounded number with gaps.

    Each column follows a hidden one that depends on the one before.
    """
    rng, columns = np.random.default_rng(0), {}
    hidden = rng.standard_normal(n_rows)
    for j in range(dim):
        hidden = 0.8 * hidden + 0.6 * rng.standard_normal(n_rows)
        columns[f"x{j}"] = (
            pd.Categorical(rng.permutation(n_levels)[hidden.argsort().argsort() * n_levels // n_rows]),
            hidden + hidden**2 / 4,
            rng.poisson(np.exp(1 + hidden)),
            hidden > 0.5,
            np.where(hidden < -0.5, 0, np.exp(4 + hidden).round(2)),
            np.where(rng.random(n_rows) < 0.1, np.nan, (10 * hidden).round(1)),
        )[j % 6]
    return pd.DataFrame(columns)


def _run(table: pd.DataFrame, effort: float) -> list[tuple[float, float]]:
    """Each job's seconds and extra MB. It scores and draws as many rows as the table has."""
    (model, seconds), memory = extra_mb(lambda: timed(lambda: fastbode.fit(table, effort=effort, random_state=0)))
    hidden = np.zeros(table.shape, bool)
    rows = np.arange(0, len(table), _ROWS_PER_GAP)
    hidden[rows, np.arange(len(rows)) % table.shape[1]] = True
    holed, costs = table.convert_dtypes().mask(hidden), [(seconds, memory)]
    for job in (
        lambda: model.logpdf(table),
        lambda: model.sample(len(table)),
        lambda: model.impute(holed, where=hidden),
    ):
        (_, seconds), memory = extra_mb(lambda job=job: timed(job))
        costs.append((seconds, memory))
    return costs


def _measure(shape: Shape) -> list[tuple[float, float]]:
    _run(mixed_rows(*BASE._replace(n_rows=400)), 0.1)  # loads the kernels
    return _run(mixed_rows(*shape), 1.0)


def report() -> None:
    with multiprocessing.get_context("spawn").Pool(1, pin_to_one_core, maxtasksperchild=1) as pool:
        costs = np.array(pool.map(_measure, SHAPES.values(), chunksize=1))
    rows = [
        [label, "{:,} x {}, {} levels".format(*shape)]
        + [f"{s:.3g} s ({s / base:.1f}), {mb:.0f} MB" for (s, mb), base in zip(own, costs[0, :, 0], strict=True)]
        for (label, shape), own in zip(SHAPES.items(), costs, strict=True)
    ]
    print("The table model: CPU time, its ratio to the base's, and the rise in peak memory. Each job is given the")
    print(f"whole table, in which one row in {_ROWS_PER_GAP} has a cell to impute.\n")
    print_table(["", "Table", *JOBS], rows)
