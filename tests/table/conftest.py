import numpy as np
import pandas as pd
import pytest

import fastbode

SETTINGS = {"bounds": {"size": (0, None), "share": (0, 1)}, "periods": {"angle": (-180, 180)}, "random_state": 0}


def mixed_table(n_rows, seed=0):
    """One column of each sort, in an order that the conditionals do not keep."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=n_rows) + 3 * rng.integers(2, size=n_rows)
    y = np.sin(x) + rng.laplace(size=n_rows) / 3
    return pd.DataFrame({
        "angle": np.degrees(rng.vonmises(x, 3)), "x": x, "size": rng.exponential(np.exp(y / 2)),
        "y": 1e4 + 50 * y, "share": rng.beta(1 + x * x, 2),
    })  # fmt: skip


@pytest.fixture(scope="session")
def table():
    return mixed_table(3000)


@pytest.fixture(scope="session")
def model(table):
    return fastbode.fit(table, **SETTINGS)


def customers(n_rows, seed=0):
    """One column of each kind, with spikes, zeros and gaps that depend on the others."""
    rng = np.random.default_rng(seed)
    age, noise = rng.gamma(9, 3, n_rows).round() + 18, rng.normal(size=(5, n_rows))
    income = np.exp(9.5 + age / 60 + noise[0] / 4)
    income = np.where(rng.random(n_rows) < 0.4, income.round(-3), (income / 50).round() * 50)
    plan = np.array(["basic", "plus", "pro"], object)[np.digitize(np.log(income) + noise[1] / 4, [10.1, 10.5])]
    return pd.DataFrame({
        "plan": pd.Series(plan, dtype="str").where(rng.random(n_rows) > 0.1),
        "is_new": rng.random(n_rows) < 1 / (1 + np.exp((age - 40) / 8)),
        "age": age.astype(int),
        "children": rng.binomial(5, np.minimum(age / 150, 1)),
        "income": np.where(age + 10 * noise[2] > 58, np.nan, income),
        "debt": np.where(rng.random(n_rows) < 0.4, 0, (income * rng.exponential(0.1, n_rows)).round(2)),
        "score": (age - 45) / 10 + noise[3] / 2,
        "joined": pd.Timestamp("2024-06-01") - pd.to_timedelta((20 * age + 200 * noise[4]).round(), "D"),
    })  # fmt: skip


@pytest.fixture(scope="session")
def people():
    return customers(4000)


@pytest.fixture(scope="session")
def shop(people):
    return fastbode.fit(people, random_state=0)
