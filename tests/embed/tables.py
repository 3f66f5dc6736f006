"""Table models that between them have every sort of column, and rows for them in numbers and as users hold them."""

import functools
from pathlib import Path

import numpy as np
import pandas as pd

import fastbode
from fastbode import embed

from ..table.conftest import SETTINGS, customers, mixed_table

HOSTILE = ["*/ int oops; /*", "a\n#error b\\", "??/", "NAME_ größe"]


def _odd():
    rng, table = np.random.default_rng(0), customers(600)[["is_new", "debt", "score", "age"]]
    levels = [*HOSTILE, "rare", "rarer", "declared"]
    table[HOSTILE[0]] = pd.Categorical([*rng.choice(HOSTILE, 597), "rare", "rarer", None], levels)
    table["hour"] = (table.age + rng.integers(9, size=600)) % 24
    table["marks"] = np.rint(100 * rng.beta(4, 1, 600)).astype(int)
    table["visits"] = rng.negative_binomial(1, 0.1, 600)
    table["dose"] = rng.choice([0.5, np.e, np.pi], 600)
    table["size"] = rng.choice([1, 2, 7], 600)
    table["claim"] = np.where(table.is_new, 0, rng.exponential(size=600))
    table["seen"] = pd.Timestamp("2024-03-01", tz="Europe/Oslo") + pd.to_timedelta(rng.integers(1e7, size=600), "s")
    table["constant"] = 3.5
    table = table.assign(twin=table.score * rng.choice([-2, 3], 600) + rng.normal(0, 0.02, 600))
    table = table[[*table.columns.drop(["age", "score", "twin"]), "twin", "age", "score"]]  # which mixtures serve
    return fastbode.fit(table, bounds={"marks": (0, 100)}, periods={"hour": (0, 24)}, effort=0.1, random_state=0)


def _smooth():
    """Thin clusters, so that mixtures earn their place among the experts."""
    rng, table = np.random.default_rng(0), mixed_table(1000)
    table["z"] = rng.normal(size=1000) / 20 + table.x * rng.choice([-2, 1, 3], 1000)
    return fastbode.fit(table, **SETTINGS)


_BUILDERS = {
    "saved": lambda: fastbode.load(Path(__file__).parents[1] / "table" / "format-2.npz"),
    "odd": _odd,
    "smooth": _smooth,
}
KINDS = list(_BUILDERS)


@functools.cache
def model(kind):
    return _BUILDERS[kind]()


def as_numbers(density, table):
    """By the documented rules, and not by the model's own codec."""
    codes, columns = embed.codes(density), []
    for name in density.columns:
        column = table[name]
        if density.kinds[name] == "category":
            column = column.astype(object).map({level: code for code, level in enumerate(codes[name])})
        elif density.kinds[name] == "time":
            column = (pd.to_datetime(column, utc=True).dt.tz_localize(None) - codes[name][0]) / codes[name][1]
        columns.append(column.to_numpy(float, na_value=np.nan))
    return np.column_stack(columns)


def as_table(density, x):
    table = pd.DataFrame(x, columns=density.columns)
    for name, code in embed.codes(density).items():
        if density.kinds[name] == "category":
            levels = dict(enumerate(code)) | {-1: "never heard of"}
            table[name] = pd.Series([levels.get(number) for number in table[name]], dtype=object)
        else:
            times = code[0] + pd.to_timedelta(table[name] * (code[1] / np.timedelta64(1, "s")), "s")
            table[name] = times.dt.tz_localize(density.sample(0)[name].dt.tz and "UTC")
    return table


@functools.cache
def scored_rows(kind):
    """Draws, then draws with one cell replaced: by every code, or by numbers between, beside and beyond the others."""
    density, rng = model(kind), np.random.default_rng(0)
    draws = as_numbers(density, density.sample(200, random_state=0))
    parts = [draws]
    for column, name in enumerate(density.columns):
        values = draws[:, column][~np.isnan(draws[:, column])]
        if density.kinds[name] == "category":
            others = np.arange(-1, len(embed.codes(density)[name]))
        else:
            others = np.r_[values.min() - 1, rng.choice(values, 30) + (values.std() + 1) * rng.laplace(size=30)]
            others = np.where(np.arange(31) % 2 | (density.kinds[name] == "time"), others.round(), others)
        parts.append(draws[: len(others)].copy())
        parts[-1][:, column] = others
    x = np.concatenate(parts)
    return x, density.logpdf(as_table(density, x))


def wild_rows(kind):
    """Each has one or more cells that no table holds."""
    rng, x = np.random.default_rng(1), scored_rows(kind)[0][np.arange(600) % 200]
    wild = [np.nan, np.inf, 0.5, 2, 5e-324, 1e4, 2.0**31, 2.0**63, 1e19, 1e39, 1e155, 1e300, np.finfo(float).max]
    is_changed = rng.random(x.shape) < np.repeat([0, 0.2, 1], 200)[:, None]
    is_changed[np.arange(600), np.arange(600) % x.shape[1]] = True
    return np.where(is_changed, rng.choice(wild, x.shape) * rng.choice([-1, 1], x.shape), x)
