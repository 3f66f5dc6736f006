"""Models of some columns, given the others."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import fastbode
from fastbode.estimators import TableEstimator

GIVEN = ["energy", "kind"]


def responses(n_rows, seed):
    rng = np.random.default_rng(seed)
    energy, is_heavy = rng.lognormal(1, 0.5, n_rows), rng.random(n_rows) < 0.3
    seen = rng.normal(energy * np.where(is_heavy, 0.7, 1), 0.2 * energy**0.5)
    kind = np.where(is_heavy, "heavy", "light")
    return pd.DataFrame({"seen": seen, "energy": energy, "hits": rng.poisson(energy), "kind": kind})


@pytest.fixture(scope="module")
def model():
    return fastbode.fit(responses(4000, 0), given=GIVEN, min_count=1, random_state=0)


@pytest.fixture(scope="module")
def rows():
    return responses(2000, 1)


def test_the_score_is_the_conditional_and_sums_to_one(model, rows):
    truth = stats.norm.logpdf(rows.seen, rows.energy * np.where(rows.kind == "heavy", 0.7, 1), 0.2 * rows.energy**0.5)
    assert 0 < (truth + stats.poisson.logpmf(rows.hits, rows.energy) - model.logpdf(rows)).mean() < 0.06
    grid = pd.MultiIndex.from_product([np.arange(-5, 25, 0.02), range(40)], names=["seen", "hits"]).to_frame()
    for energy, kind in ((1.0, "light"), (6.0, "heavy"), (3.0, "never seen")):
        assert model.pdf(grid.assign(energy=energy, kind=kind)).sum() * 0.02 == pytest.approx(1, abs=2e-3)
    assert model.given == tuple(GIVEN)
    assert not any(own.stages for ordering in model._model.orders for own in ordering.networks if own.rank < 2)


def test_draws_and_predictions_follow_each_rows_given_cells(model, rows):
    draws = model.sample(given=rows[GIVEN], random_state=0)
    assert draws[GIVEN].equals(rows[GIVEN])
    assert stats.ks_2samp(draws.seen / rows.energy, rows.seen / rows.energy).pvalue > 0.01
    assert stats.kstest(model.predict(rows, "seen").cdf(rows.seen), "uniform").pvalue > 0.001
    assert rows.seen[:300].between(*model.predict(rows[GIVEN][:300], "seen").interval(0.9)).mean() > 0.85
    assert model.explain(rows[:5]).isna().all().to_dict() == {key: key in GIVEN for key in rows}
    assert (model.impute(rows[:200].assign(seen=np.nan, hits=np.nan)).seen - rows.seen[:200]).std() < 0.45


def test_it_is_saved_and_is_an_estimator(model, rows, tmp_path):
    model.save(tmp_path / "model.npz")
    copy = fastbode.load(tmp_path / "model.npz")
    assert copy.given == model.given
    assert_array_equal(copy.logpdf(rows), model.logpdf(rows))
    estimator = TableEstimator(given=GIVEN, min_count=1, random_state=0).fit(responses(4000, 0))
    assert_array_equal(estimator.score_samples(rows), model.logpdf(rows))


def test_a_later_time_is_no_outlier_and_given_columns_may_be_collinear():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"at": pd.Timestamp("2024") + pd.to_timedelta(np.sort(rng.integers(3e7, size=3000)), "s")})
    table = table.assign(x=(x := rng.normal(size=3000)), twice=2 * x, y=x + rng.normal(size=3000))
    model = fastbode.fit(table[:2000], given=["at", "x", "twice"], random_state=0)
    assert (model.pvalues(table[2000:]) < 0.01).mean() < 0.03
    assert (stats.norm.logpdf(table.y - x) - model.logpdf(table))[2000:].mean() < 0.1


def test_a_formula_and_an_order_may_read_given_columns():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"sold": rng.binomial(stock := rng.poisson(30, 2000), rng.random(2000)), "stock": stock})
    model = fastbode.fit(table.assign(left=stock - table.sold), given="stock", min_count=1, random_state=0)
    draws = model.sample(500, given={"stock": [20, 35]}, random_state=0)
    assert (draws.sold + draws.left == draws.stock).all() and draws.min(axis=None) >= 0


def test_a_posterior_keeps_to_its_prior_whatever_the_order_of_the_columns():
    rng = np.random.default_rng(0)
    theta = rng.uniform(-1, 1, (5000, 2))
    table = pd.DataFrame(np.c_[theta, theta**2 + rng.normal(0, 0.1, (5000, 2))], columns=["a", "b", "x", "y"])
    settings = {"given": ["x", "y"], "bounds": dict.fromkeys("ab", (-1, 1)), "effort": 0.5, "random_state": 0}
    first, second = (fastbode.fit(table[:3000][[*order]], **settings) for order in ("abxy", "ybxa"))
    assert first.logpdf(table[3000:]).mean() == pytest.approx(second.logpdf(table[3000:]).mean(), abs=0.04)
    draws = first.sample(5000, given={"x": 1.0, "y": 0.5}, random_state=0)[["a", "b"]]
    assert draws.abs().max(axis=None) <= 1
    assert_allclose((draws > 0).mean(), 0.5, atol=0.1)


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda model, rows: model.sample(3), "conditional on column 'energy', column 'kind'"),
        (lambda model, rows: model.sample(given={"energy": 2}), "lacks column 'kind', which the model needs"),
        (lambda model, rows: model.logpdf(rows.assign(energy=np.nan)), "a gap in column 'energy'"),
        (lambda model, rows: model.pvalues(rows.assign(energy=np.nan)), "a gap in column 'energy'"),
        (lambda model, rows: model.predict(rows, "energy"), "is given, so"),
        (lambda _, rows: fastbode.fit(rows, given=[*rows], min_count=1), "none is left"),
        (lambda _, rows: fastbode.fit(rows, given=["enrgy"], min_count=1), "no column 'enrgy'"),
        (lambda _, rows: fastbode.fit(rows, given={"energy": 2}, min_count=1), "must be a list of columns"),
    ],
)
def test_what_needs_a_distribution_of_the_given_columns_is_refused(model, rows, ask, message):
    with pytest.raises(ValueError, match=message):
        ask(model, rows[:100])


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, dict])
def test_draws_repeat_a_given_level_that_the_model_lacks(frame):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"site": ["rare", *rng.choice(["a", "b"], 599)], "y": rng.normal(size=600)})
    with pytest.raises(ValueError, match="level in column 'site' that no training row had"):
        fastbode.fit(table[1:], given=["site"], effort=0.1).predict(frame({"site": ["new"]}), "y")
    model = fastbode.fit(table, given=["site"], effort=0.1, random_state=0)  # which learns from the withheld level
    assert model.sample(2, given=frame({"site": ["b", "new"]})).site.tolist() == ["b", "b", "new", "new"]


def test_a_time_with_no_trend_is_not_extrapolated():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"day": pd.date_range("2023", periods=300), "x": (x := rng.normal(size=300))})
    model = fastbode.fit(table.assign(y=2 * x + rng.normal(size=300)), given=["day"], effort=0.25, random_state=0)
    low, high = model.predict(table.assign(day=table.day + pd.Timedelta(days=3000)), "y").interval(0.9)
    assert np.median(high - low) == pytest.approx(3.29, rel=0.25) and not model.rules


@pytest.mark.parametrize("given", [None, ["sales", "cost"]])
def test_a_formula_outranks_an_inferred_limit(given):
    rng = np.random.default_rng(0)
    sales = rng.gamma(9, 10, 800).round(2)
    table = pd.DataFrame({"sales": sales, "cost": (sales * rng.uniform(0.2, 0.9, 800)).round(2)})
    model = fastbode.fit(table.assign(profit=(sales - table.cost).round(2)), given=given, effort=0.25, random_state=0)
    loss = pd.DataFrame({"sales": [50.0], "cost": [60.0]})
    assert model.impute(loss.assign(profit=np.nan)).profit[0] == model.sample(given=loss).profit[0] == -10
    if given:
        assert model.predict(loss, "profit").ppf(0.5) == pytest.approx(-10)
    else:
        with pytest.warns(UserWarning, match="row 0, a formula puts column 'profit' past"):
            model.predict(loss, "profit")
