"""Levels, counts, rounded numbers, point masses, times and gaps."""

import itertools
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import fastbode
from fastbode._data.learning import learn
from fastbode._data.rows import data
from fastbode._table.fitting.settings import read_widths

from .conftest import customers


def fit(table, **settings):
    return fastbode.fit(table, **{"random_state": 0, "effort": 0.5} | settings)


def check_draws(model, grid, keep=lambda draws: draws):
    """The grid's probabilities sum to 1, and are the draws' frequencies."""
    shares, size = np.exp(model.logpdf(grid)), 60_000
    assert shares.sum() == pytest.approx(1, abs=1e-3)
    draws = keep(model.sample(size, random_state=0))
    counts = grid.merge(draws.value_counts(dropna=False).reset_index(), how="left")["count"].fillna(0).to_numpy()
    assert counts.sum() > 0.999 * size
    common = shares * size > 10
    assert stats.chi2(common.sum()).sf(((counts - size * shares)[common] ** 2 / (size * shares[common])).sum()) > 1e-3


def product(**values):
    return pd.DataFrame(itertools.product(*values.values()), columns=list(values))


def test_a_discrete_tables_rows_sum_to_one():
    table = customers(2000)[["plan", "is_new", "children"]].assign(same=7)
    grid = product(plan=["basic", "plus", "pro", None], is_new=[False, True], children=range(12), same=[7])
    check_draws(fit(table), grid)


def numbers(name, rng, size=3000):
    z = rng.normal(size=size)
    amounts = np.exp(3 + z / 2).round()
    return z, {
        "count": rng.poisson(np.exp(1 + z / 2)),
        "zeros": np.where(rng.random(size) < 0.3, 0, amounts),
        "heaped": np.where(rng.random(size) < 0.5, (amounts / 10).round() * 10, amounts),
        "gaps": np.where(z + rng.normal(size=size) > 1, np.nan, (5 * z).round()),
        "bounded": np.minimum(rng.geometric(0.1, size) + (z > 0), 40),
        "circular": (12 + 6 * z).round() % 24,
    }[name]


@pytest.mark.parametrize("name", ["count", "zeros", "heaped", "gaps", "bounded", "circular"])
def test_cells_sum_to_one_and_are_drawn_as_often(name):
    z, x = numbers(name, rng := np.random.default_rng(0))
    table = pd.DataFrame({"w": (3 * z + rng.normal(size=len(z))).round(), "x": x.astype(float)})
    settings = {"bounded": {"bounds": {"x": (1, 40)}}, "circular": {"periods": {"x": (0, 24)}}}.get(name, {})
    values = range(24) if name == "circular" else [*range(-60, 400), *[np.nan] * (name == "gaps")]
    check_draws(fit(table, **settings), product(w=np.arange(-40.0, 41), x=np.array(values, float)))


def test_a_real_column_with_zeros_and_gaps_has_mass_one():
    rng = np.random.default_rng(0)
    x = rng.choice([0, np.nan, 1], 2000, p=[0.3, 0.1, 0.6]) * rng.normal(3, 1, 2000)
    model, grid = fit(x[:, None]), np.linspace(-10.0005, 20, 30_000)
    masses = [*np.exp(model.logpdf([0, np.nan])), np.trapezoid(np.exp(model.logpdf(grid)), grid)]
    assert_allclose(masses, [0.3, 0.1, 0.6], atol=0.03)
    assert sum(masses) == pytest.approx(1, abs=1e-3)


def test_kinds_and_steps_are_reported(shop):
    assert shop.kinds == {
        "plan": "category", "is_new": "category", "age": "integer", "children": "integer", "income": "integer",
        "debt": "real", "score": "real", "joined": "time",
    }  # fmt: skip
    assert shop.resolution == {"age": 1, "children": 1, "income": 50, "debt": 0.01, "joined": np.timedelta64(1, "D")}


def test_draws_are_like_the_table(shop, people):
    draws = shop.sample(20_000, random_state=0)
    assert (draws.dtypes == people.dtypes).all()
    assert_allclose(draws.isna().mean(), people.isna().mean(), atol=0.015)
    assert (draws.debt == 0).mean() == pytest.approx((people.debt == 0).mean(), abs=0.02)
    assert (draws.income % 1000 == 0).mean() == pytest.approx((people.income % 1000 == 0).mean(), abs=0.06)
    assert (draws[["age", "children", "income", "debt"]].min() >= 0).all()
    assert (draws.debt == draws.debt.round(2)).all()
    assert not (draws.income.dropna() % 50).any()
    assert (draws.joined == draws.joined.dt.normalize()).all()


@pytest.mark.parametrize(
    ("values", "step"),
    [
        (lambda x: x.round(1).astype("f4"), 0.1),
        (lambda x: (3 * x).round() / 3, 1 / 3),
        (lambda x: (x / 0.25).round() * 0.25 + 1000.125, 0.25),
        (lambda x: np.where(np.arange(len(x)) < 50, np.pi, x.round()), 1),
        (lambda x: x.round(7), None),
        (lambda x: x * 1e-12, None),
    ],
)
def test_a_step_is_found_only_where_it_holds(values, step):
    x = values(np.random.default_rng(0).normal(0, 5, 1000))
    model = fit(x[:, None], effort=0.1)
    assert model.resolution.get(0) == pytest.approx(step)
    draws = model.sample(1000, random_state=0)[:, 0]
    assert (np.isclose(draws[:, None], x, rtol=1e-9, atol=0).any(axis=1).mean() > 0.85) == bool(step)


@pytest.mark.parametrize("row", [0, 1])
def test_one_fraction_in_a_long_count_leaves_its_step_to_be_found(row):
    counts = np.random.default_rng(0).poisson(3, (200_000, 1)) + 0.5 * (np.arange(200_000) == row)[:, None]
    assert read_widths(learn(counts)[0], "auto", counts) == [None]


def test_kinds_and_resolution_can_be_given():
    table = customers(500)[["age", "debt", "children"]].assign(whole=lambda t: t.age + np.arange(500.0) % 7)
    model = fit(table, kinds={"age": "real", "children": "category"}, resolution={"debt": 10}, effort=0.1)
    assert list(model.kinds.values()) == ["real", "real", "category", "integer"]
    assert model.resolution == {"debt": 10, "whole": 1}
    assert fit(table[["whole"]], resolution=None, effort=0.1).grad_logpdf([[40.5]]).shape == (1, 1)
    with pytest.raises(ValueError, match="column 'debt' has levels, steps"):
        model.grad_logpdf(table)


def test_rare_levels_keep_their_share_and_unseen_ones_are_never_drawn():
    names = np.r_[np.repeat(["a", "b"], 900), np.repeat([f"two {i}" for i in range(50)], 2), np.arange(100).astype(str)]
    table = pd.DataFrame({"name": pd.Categorical(names, [*np.unique(names), "declared"]), "x": np.arange(2000) % 3})
    model = fit(table, min_count=1)
    shares = model.sample(100_000, random_state=0).name.value_counts() / 50
    assert shares["declared"] == 0
    assert shares.filter(like="two").mean() == pytest.approx(2, rel=0.2)
    assert shares[np.arange(100).astype(str)].min() > 0.4
    logs = model.logpdf({"name": ["a", "7", "declared", "new"], "x": [0] * 4})
    assert np.isfinite(logs).all()
    assert logs[0] - 5 > logs[1] > logs[3]
    with pytest.warns(UserWarning, match="column 'name'.* no training row had"):
        assert set(model.predict({"name": "new"}, "x").rvs(50, random_state=0).ravel()) == {0, 1, 2}


def test_a_whole_float_names_a_level_of_text():
    model = fit({"code": np.array(["1", "2", "3"] * 50, object)}, kinds={"code": "category"}, effort=0.1)
    assert_allclose(np.exp(model.logpdf({"code": [2.0, 3.0, 2.5]})), [1 / 3, 1 / 3, 0], atol=0.05)


def test_a_code_far_from_the_other_values_is_a_point_mass():
    rng = np.random.default_rng(0)
    ages = np.where(rng.random(2000) < 0.06, rng.choice([-99, 998, 999], 2000), rng.integers(18, 80, 2000))
    draws = fit(ages[:, None]).sample(20_000, random_state=0)
    is_code = np.isin(draws, [-99, 998, 999])
    assert is_code.mean() == pytest.approx(0.06, abs=0.015)
    assert (np.abs(draws[~is_code] - 50) < 70).all()


def test_a_mean_in_the_gaps_leaves_the_nearest_cell_its_rows():
    rng = np.random.default_rng(0)
    x = np.where(rng.random(2000) < 0.2, 28.03, rng.normal(28, 5, 2000).round())
    draws = fit(x[:, None]).sample(20_000, random_state=0)
    assert_allclose([(draws == 28).mean(), (draws == 28.03).mean()], [0.064, 0.2], atol=0.025)


@pytest.mark.parametrize(("values", "origin"), [(lambda x: x, 0), (lambda x: x.round() + 0.25, 0.25)])
def test_a_given_step_starts_from_zero_unless_the_values_lie_on_another(values, origin):
    x = values(np.random.default_rng(0).normal(0, 5, (300, 1)))
    assert (fit(x, resolution={0: 1}, effort=0.1).sample(100, random_state=0) % 1 == origin).all()


def test_a_given_step_puts_a_few_values_in_their_cells():
    model = fit(np.tile([2.3, 2.4, 5.1, 7.7, 7.9], 100)[:, None], resolution={0: 1}, effort=0.25)
    assert_allclose(np.exp(model.logpdf([2.3, 2.4, 5.1, 7.7, 7.9])), [0.4, 0.4, 0.2, 0.4, 0.4], atol=0.05)


@pytest.mark.parametrize("step", [1 / 3, 0.45359])
def test_a_printed_step_gives_the_printed_values(step, tmp_path):
    x = (np.random.default_rng(0).binomial(30, 0.5, 1000) * step).round(2)
    fit(x[:, None], effort=0.1).save(tmp_path / "model.npz")
    model, values = fastbode.load(tmp_path / "model.npz"), np.unique(x)
    assert model.resolution[0] == pytest.approx(step, rel=1e-3)
    assert np.isin(model.sample(2000, random_state=0), x).mean() > 0.9
    shares = np.diff(model.predict(x[:1, None], 0).cdf(values[:, None])[:, 0])
    assert_allclose(shares[4:-4], np.exp(model.logpdf(values))[5:-4], atol=0.005)


def test_differences_of_float32_totals_keep_their_zeros():
    rng = np.random.default_rng(0)
    rain, before = rng.exponential(3, 3000).round(2), rng.uniform(0, 50, 3000).round(2)
    x = (before + rain).astype("f4").astype(float) - before.astype("f4")
    model = fit(x[:, None], effort=0.1)
    assert model.resolution == {0: 0.01} and x.min() == 0
    assert model.logpdf([0.0]) > -8


def test_common_values_of_a_real_column_are_no_join():
    rng = np.random.default_rng(0)
    shares, parents = np.sort(rng.random(45)), rng.integers(45, size=2000)
    table = pd.DataFrame({"share": shares[parents], "z": rng.normal(size=2000)})
    assert fit(table, effort=0.1).sample(2000, random_state=0).share.isin(shares).all()


def test_two_values_among_gaps_give_a_wide_column():
    table = pd.DataFrame({"x": [60.96, 31.58, *[np.nan] * 498], "z": np.random.default_rng(0).normal(size=500)})
    low, high = fit(table, effort=0.25, min_count=1).predict(table[2:3], "x").interval(0.95)
    assert low < 31.58 and 60.96 < high < 200


def test_durations_are_not_drawn_negative():
    waits = pd.DataFrame({"wait": pd.to_timedelta(np.random.default_rng(0).exponential(100, 1000).round(), "s")})
    assert fit(waits, effort=0.25).sample(20_000, random_state=0).wait.min() == pd.Timedelta(0)


def test_the_levels_of_a_joins_key_keep_their_shares():
    rng = np.random.default_rng(0)
    shops, areas = rng.integers(40, size=2000), rng.lognormal(6, 0.5, 40)
    table = pd.DataFrame(
        {"shop": np.char.mod("s%d", shops), "area": areas[shops], "sales": rng.poisson(areas[shops] / 10)}
    )
    shares = fit(table, effort=0.25).sample(40_000, random_state=0).shop.value_counts(normalize=True)
    assert (shares / table.shop.value_counts(normalize=True)).min(skipna=False) > 0.6
    with pytest.warns(UserWarning, match="column 'shop': some levels occur only in the held-out rows"):
        fit(table, groups=shops, min_count=1, effort=0.05)


def test_rules_among_discrete_columns_are_learnt():
    rng = np.random.default_rng(0)
    a, b, town = rng.poisson(20, 4000), rng.poisson(30, 4000), rng.integers(200, size=4000)
    table = pd.DataFrame(
        {"a": a, "b": b, "total": a + b, "town": np.char.mod("t%d", town), "region": np.char.mod("r%d", town % 7)}
    )
    draws = fit(table, effort=1).sample(5000, random_state=0)
    assert (draws.a + draws.b == draws.total).mean() > 0.98
    assert (draws.town.str[1:].astype(int) % 7 == draws.region.str[1:].astype(int)).mean() > 0.97
    table = pd.DataFrame({"a": a, "x": (x := rng.normal(size=4000)), "y": x + a})
    assert fit(table).sample(1000, random_state=0).eval("abs(x + a - y) < 1e-6").all()
    with pytest.raises(ValueError, match="column 'a', column 'x', column 'y' are linearly dependent"):
        fit(table[:15])  # too few rows to tell a formula


def test_odd_columns_are_modelled_or_left_out():
    table = customers(300)[["age"]].assign(name=[f"n{i}" for i in range(300)], one=1.5, word="x", empty=np.nan)
    with pytest.warns(UserWarning, match="left out column 'name'"):
        model = fit(table, effort=0.1)
    assert model.sample(20).drop(columns="age").equals(table[:20].drop(columns=["age", "name"]))
    assert_allclose(model.logpdf(table), fit(table[["age"]], effort=0.1).logpdf(table), atol=0.5)
    for change in ({"one": 2.0}, {"word": "y"}, {"empty": 1.0}, {"age": -3}):
        assert -np.inf < model.logpdf(table[:1].assign(**change)) < -15


@pytest.mark.parametrize("size", [3, 5, 12, 40])
def test_a_tiny_mixed_table_gets_a_model(size):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        model = fit(table := customers(size))
        assert np.isfinite(model.logpdf(model.sample(100, random_state=0))).all()
        assert not model.impute(table)[["age", "score"]].isna().any(axis=None)


def test_counts_as_weights_give_the_same_model():
    table = customers(20_000)[["plan", "is_new", "children"]]
    counts = table.value_counts(dropna=False).reset_index()
    model = fit(counts.drop(columns="count"), sample_weight=counts["count"])
    assert model.logpdf(table).mean() > np.log(counts["count"] / 20_000) @ counts["count"] / 20_000 - 0.01


def test_resampled_rows_are_not_memorised():
    table, fresh = customers(600), customers(2000, 1)
    assert (
        fit(table.sample(6000, replace=True, random_state=0)).logpdf(fresh).mean()
        > fit(table).logpdf(fresh).mean() - 0.4
    )


def test_a_streamed_table_keeps_what_its_sample_lacks(monkeypatch):
    monkeypatch.setattr(data, "_MOST_ROWS", 500)
    table = customers(8000)[["plan", "age", "income"]].astype({"age": float})
    table.loc[17, ["plan", "age"]] = "odd", np.nan
    draws = pd.concat(
        fastbode.fit(table, min_count=1, random_state=seed).sample(50_000, random_state=seed) for seed in range(4)
    )
    assert 3 < (draws.plan == "odd").sum() < 100
    assert 0 < draws.age.isna().sum() < 200


def test_results_depend_on_neither_threads_nor_batch(shop, people):
    assert_array_equal(fastbode.fit(people, random_state=0, n_jobs=1).logpdf(people), shop.logpdf(people))
    for missing in ("state", "marginalise"):
        assert_allclose(shop.logpdf(people[40:60], missing=missing), shop.logpdf(people[:99], missing=missing)[40:60])
    asked = people[:60].assign(age=np.nan, is_new=None)
    one, three = (shop.to(n_jobs=count).impute(asked, draw=True, random_state=0) for count in (1, 3))
    assert one.equals(three)
