"""Conditional answers, against sums of `logpdf` over every completion, and against the model's own draws."""

import dataclasses

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import fastbode

from .conftest import customers

PLANS = ["basic", "plus", "pro"]
GRIDS = {
    "plan": PLANS, "is_new": [False, True], "age": np.arange(0, 200), "children": np.arange(12),
    "income": np.arange(0, 400_000, 50), "score": np.linspace(-12, 12, 6001),
}  # fmt: skip


def along(model, row, **grids):
    """The log-probability of one row with these columns at every point of their grids."""
    index = pd.MultiIndex.from_product(grids.values(), names=grids).to_frame(index=False)
    logs = model.logpdf(row.loc[row.index.repeat(len(index))].reset_index(drop=True).assign(**index))
    return logs.reshape([len(grid) for grid in grids.values()])


@pytest.fixture(scope="module")
def rows():
    return customers(400, 1)


@pytest.mark.parametrize("column", ["age", "children", "income", "score"])
def test_predict_is_the_models_conditional(shop, rows, column):
    grid, found = GRIDS[column], shop.predict(rows[:4], column)
    masses = special.softmax([along(shop, rows[i : i + 1], **{column: grid}) for i in range(4)], axis=1)
    assert_allclose(found.cdf(grid[::7, None]).T, masses.cumsum(axis=1)[:, ::7], atol=0.012)
    assert_allclose(found.mean(), masses @ grid, rtol=5e-3, atol=5e-3)
    quantiles = found.ppf([[0.1], [0.5], [0.9]])
    assert_allclose(quantiles[1], grid[(masses.cumsum(axis=1) < 0.5).sum(axis=1)], rtol=0.02, atol=0.01)
    assert_allclose(found.interval(0.8), quantiles[::2])
    width, middle = 0.004 if column == "score" else 1, masses.argmax(axis=1)
    assert_allclose(found.logpdf(grid[middle]), np.log(masses.max(axis=1) / width), atol=0.02)
    draws = found.rvs(4000, random_state=0)
    assert_allclose((draws <= quantiles[0]).mean(axis=0), found.cdf(quantiles[0]), atol=0.03)


def test_predict_a_category_a_point_mass_and_a_time(shop, rows):
    found = shop.predict(rows[:5], "plan")
    wanted = special.softmax([along(shop, rows[i : i + 1], plan=PLANS) for i in range(5)], axis=1)
    assert list(found.levels) == PLANS
    assert_allclose(found.probabilities, wanted, atol=1e-5)
    assert_allclose(found.logpdf("plus"), np.log(wanted[:, 1]), atol=1e-4)
    with pytest.raises(ValueError, match="is a category, so it has no mean"):
        found.mean()

    debt = shop.predict(rows, "debt")
    assert debt.cdf(0).mean() == pytest.approx((rows.debt == 0).mean(), abs=0.06)
    assert_array_equal(debt.ppf(0.3) == 0, debt.cdf(0) >= 0.3)
    assert not debt.cdf(-0.01).any()
    low, high = shop.predict(rows, "joined").interval(0.9)
    assert 0.85 < ((low <= rows.joined) & (rows.joined <= high)).mean() < 0.95


@pytest.mark.parametrize("end", [0, 60])
def test_a_point_mass_on_a_bound_counts_once(end):
    z, noise = np.random.default_rng(0).normal(size=(2, 1500))
    table = pd.DataFrame({"z": z, "x": np.clip((30 + 30 * z + 7 * noise).round(), 0, 60)})
    model = fastbode.fit(table, bounds={"x": (0, 60)}, effort=0.25, random_state=0)
    assert end in model._model.marginals[1].listed.values
    row, grid = pd.DataFrame({"z": [(end - 30) / 30], "x": np.nan}), np.arange(61)
    logs = along(model, row, x=grid)
    assert_allclose(model.predict(row, "x").cdf(grid[:, None])[:, 0], special.softmax(logs).cumsum(), atol=0.005)
    assert_allclose(model.logpdf(row, missing="marginalise"), special.logsumexp(logs), atol=0.005)


def test_conditional_draws_of_an_amount_are_positive():
    x, noise, w = np.random.default_rng(0).normal(size=(3, 1000))
    table = pd.DataFrame({"x": 10 * np.abs(x), "y": 10 * np.abs(x) + 3 * noise, "w": w})
    model, row = fastbode.fit(table, effort=0.25, random_state=0), {"y": -3.0, "w": 0.0}
    assert model.predict(row, "x").cdf(0) < 1e-6
    assert model.sample(2000, given={"y": -3.0}, random_state=0).x.min() > 0
    assert model.predict(row, "x").rvs(2000, random_state=0).min() > 0


def test_a_point_mass_at_zero_stays_there_when_several_cells_are_unknown(shop, people):
    given = {"plan": "plus"}
    share = (people.debt[people.plan == "plus"] == 0).mean()
    assert (shop.sample(2000, given=given, random_state=0).debt == 0).mean() == pytest.approx(share, abs=0.06)
    assert shop.predict(given, "debt", random_state=0).cdf(0) == pytest.approx(share, abs=0.1)


@pytest.mark.parametrize("unit", ["s", "ns"])
def test_predicted_times_keep_their_zone(unit):
    z, noise = np.random.default_rng(0).normal(size=(2, 600))
    times = pd.Series(pd.Timestamp("2020", tz="Asia/Tokyo") + pd.to_timedelta((100 * z).round(), "min"))
    table = pd.DataFrame({"at": times.dt.as_unit(unit), "z": z + noise / 2})
    found = fastbode.fit(table, effort=0.25, random_state=0).predict(table[:200], "at")
    assert 0.8 < table["at"][:200].between(*found.interval(0.9)).mean() < 0.97
    assert str(pd.Series(found.mean()).dt.tz) == "Asia/Tokyo"
    assert_allclose(found.cdf(pd.Series(found.ppf(0.5))), 0.525, atol=0.025)  # the median's own cell counts


def test_absent_columns_are_summed_out(shop, rows):
    grids = {name: GRIDS[name] for name in ("age", "is_new", "children")}
    logs = np.array([along(shop, rows[i : i + 1], **grids) for i in range(6)])
    found = shop.predict(rows[:6].drop(columns=["is_new", "children"]), "age", random_state=0)
    wanted = special.softmax(special.logsumexp(logs, axis=(2, 3)), axis=1).cumsum(axis=1)
    assert_allclose(found.cdf(GRIDS["age"][:, None]).T, wanted, atol=0.1)
    with pytest.warns(UserWarning, match="column 'age'.* summed out"):
        summed = shop.logpdf(rows[:6].assign(**dict.fromkeys(grids)))
    assert_allclose(summed, special.logsumexp(logs, axis=(1, 2, 3)), atol=0.15)


def test_a_gap_is_a_state_or_is_summed_out(shop, rows):
    row = rows[rows.plan.isna() & rows.income.notna()][:1]
    logs = along(shop, row, plan=[*PLANS, None])
    assert shop.logpdf(row) == pytest.approx(logs[-1])
    assert shop.logpdf(row, missing="marginalise") == pytest.approx(special.logsumexp(logs), abs=1e-5)
    assert shop.logpdf(dict.fromkeys(rows), missing="marginalise") == pytest.approx(0, abs=0.02)


@pytest.mark.parametrize("given", [{"children": 3}, {"income": None, "plan": "pro"}, {"debt": 0, "is_new": True}])
def test_conditional_draws_are_the_matching_draws(shop, given):
    draws, every = shop.sample(3000, given=given, random_state=0), shop.sample(100_000, random_state=1)
    for name, value in given.items():
        every = every[every[name].isna() if value is None else every[name] == value]
        assert (draws[name].isna() if value is None else draws[name] == value).all()
    assert draws.duplicated().mean() < 0.03
    for name in ("age", "score", "joined"):
        assert stats.ks_2samp(draws[name], every[name]).pvalue > 1e-3


def test_a_telling_later_column_is_looked_ahead_to():
    x = np.random.default_rng(0).normal(size=(4000, 5))
    x[:, 3:] = x[:, :2] + x[:, 3:] / 100
    for table in (x, x.round(3)):
        model = fastbode.fit(table, random_state=0)
        draws = model.sample(500, given={3: 1.5, 4: -1.0}, random_state=0)
        assert len(np.unique(draws, axis=0)) > 480
        assert_allclose(draws[:, :3].mean(axis=0) / [1, 1, 50], [1.5, -1, 0], atol=0.005)
        assert_allclose(draws[:, :3].std(axis=0), [0.01, 0.01, 1], rtol=0.2)
        hidden = np.where([1, 1, 0, 0, 0], np.nan, table[:50])
        assert np.abs(model.impute(hidden) - table[:50]).max() < 0.05


def test_each_row_of_a_table_is_a_condition(shop, rows):
    draws = shop.sample(3, given=rows[["age", "plan"]][:5], random_state=0)
    assert draws[["age", "plan"]].equals(rows[["age", "plan"]].loc[np.repeat(range(5), 3)].reset_index(drop=True))


def test_a_rough_answer_warns():
    x = np.random.default_rng(0).normal(size=2000)
    model = fastbode.fit(
        pd.DataFrame({"x": x, "y": x + np.random.default_rng(1).normal(size=2000) / 1e4}), effort=0.3, random_state=0
    )
    model._model = dataclasses.replace(model._model, proposal=None)
    with pytest.warns(UserWarning, match="effective sample of only"):
        model.sample(64, given={"y": 2.0}, random_state=0)


def test_impute_fills_only_what_it_should(shop, rows):
    hidden = rows.assign(age=rows.age.where(rows.index % 2 == 0), is_new=rows.is_new.astype("boolean").shift(0))
    hidden.loc[::3, "is_new"] = None
    filled = shop.impute(hidden)
    assert not filled.isna().any(axis=None)
    assert filled.where(hidden.notna()).astype(hidden.dtypes).equals(hidden)
    assert (filled.age - rows.age)[1::2].std() < 0.7 * rows.age.std()
    assert not (filled.income % 50).any()

    marked = shop.impute(hidden, where=hidden.isna() & (hidden.columns == "age"))
    assert marked.age.notna().all()
    assert marked.drop(columns="age").equals(hidden.drop(columns="age"))
    one = hidden.is_new.notna() & hidden.age.isna()
    assert np.abs(marked.age[one] - shop.predict(hidden[one], "age").ppf(0.5)).max() <= 1
    drawn = shop.impute(hidden, draw=True, random_state=0)
    assert drawn.age[1::2].std() == pytest.approx(rows.age.std(), rel=0.15)
    assert isinstance(shop.impute(pl.from_pandas(hidden[:5])), pl.DataFrame)


def test_pvalues_are_uniform_whatever_the_gaps(shop, people):
    """Over several fits, since each one's few held-out rows shift all its p-values together."""
    fresh, models = customers(6000, 2), [shop, *(fastbode.fit(people, random_state=seed) for seed in (1, 2))]
    found, blanked = (
        np.array([own.pvalues(rows) for own in models]) for rows in (fresh, fresh[:1000].assign(score=np.nan))
    )
    for own in (found[:, has_gap := fresh.income.isna()], found[:, ~has_gap], blanked):
        assert (own <= 0.1).mean() == pytest.approx(0.1, abs=0.04)
        assert (own <= 0.5).mean() == pytest.approx(0.5, abs=0.1)  # a gap's rows are older, so their shape differs
    wild = shop.pvalues(fresh[:1].loc[[0, 0, 0]].assign(age=[fresh.age[0], 150, 999]))
    assert wild[0] > 0.01 > wild[1] > wild[2] > 0


def test_explain_is_each_cells_tail_probability(shop, rows):
    spoilt = rows[:30].set_axis(range(100, 130)).assign(children=np.r_[11, rows.children[1:30]])
    found = shop.explain(spoilt)
    assert found.index.equals(spoilt.index)
    assert found.iloc[0].idxmax() == "children"
    for column in ("age", "is_new", "score"):
        grid, own = np.array(GRIDS[column]), spoilt[column].to_numpy()[1:6, None]
        masses = special.softmax([along(shop, spoilt[i : i + 1], **{column: grid}) for i in range(1, 6)], axis=1)
        tails = np.minimum(
            2 * np.minimum((masses * (grid <= own)).sum(axis=1), (masses * (grid >= own)).sum(axis=1)), 1
        )
        if column == "is_new":
            tails = np.where(masses[grid == own] < 0.5, masses[grid == own], 1)
        assert_allclose(found[column][1:6], -np.log(tails), atol=0.1)


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda model, rows: model.sample(given={"aeg": 3}), "no column 'aeg'"),
        (lambda model, rows: model.sample(given={"age": "old"}), "where the model has numbers"),
        (lambda model, rows: model.sample(given={"age": 30.5}), "30.5 at row 0, column 'age', which has whole"),
        (lambda model, rows: model.predict(rows, "aeg"), "no column 'aeg'"),
        (lambda model, rows: model.predict(rows.assign(score=np.inf), "age"), "inf at row 0, column 'score'"),
        (lambda model, rows: model.predict(rows, "age").ppf([0.1, 0.9]), "give them as a column"),
        (lambda model, rows: model.predict(rows, "age").ppf(5), "q must be from 0 to 1"),
        (lambda model, rows: model.logpdf(rows, missing="drop"), "missing must be"),
        (lambda model, rows: model.pvalues(rows.drop(columns="age")), "lack the model's columns"),
    ],
)
def test_a_bad_question_is_refused(shop, rows, ask, message):
    with pytest.raises(ValueError, match=message):
        ask(shop, rows[:5])


def test_no_rows_give_no_answers(shop, rows):
    none = rows[:0]
    answers = shop.logpdf(none), shop.pvalues(none), shop.explain(none), shop.impute(none), shop.sample(given=none)
    assert not any(map(len, [*answers, shop.predict(none, "age").ppf(0.5)]))
