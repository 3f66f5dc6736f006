import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.compose import make_column_transformer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.utils import estimator_checks

import fastbode
from fastbode.estimators import Imputer, OutlierDetector, TableEstimator

QUICK = {"effort": 0.05, "random_state": 0, "n_jobs": 1}


def shop(size, seed=0):
    rng = np.random.default_rng(seed)
    is_large = rng.random(size) < 0.4
    return pd.DataFrame(
        {
            "size": np.where(is_large, "large", "small"),
            "weight": rng.normal(10 + 6 * is_large),
            "visits": rng.poisson(20 + 10 * is_large),
            "rooms": rng.binomial(3, 0.3 + 0.4 * is_large) + 1,
            "debt": np.where(rng.random(size) < 0.3, 0, rng.lognormal(3, 0.5, size)),
        }
    )


def test_the_estimator_answers_as_its_model_does():
    table, fresh = shop(300), shop(20, 1)
    estimator, model = TableEstimator(**QUICK).fit(table), fastbode.fit(table, **QUICK)
    scores = model.logpdf(fresh)
    np.testing.assert_array_equal(estimator.score_samples(fresh[fresh.columns[::-1]]), scores)
    assert estimator.score(fresh) == scores.mean()
    assert estimator.score(fresh, sample_weight=np.arange(20)) == pytest.approx(np.average(scores, weights=range(20)))
    pd.testing.assert_frame_equal(estimator.sample(5, random_state=1), model.sample(5, random_state=1))
    assert list(estimator.feature_names_in_) == list(table)


def test_a_grid_search_prefers_the_better_trained_model():
    search = GridSearchCV(TableEstimator(**QUICK), {"effort": [0.001, 0.5]}, cv=2, refit=False).fit(shop(1500))
    assert search.best_params_ == {"effort": 0.5}


IMPOSSIBLE = {
    "check_sample_weight_equivalence_on_dense_data": "its rows are fewer than its columns, so they have no "
    "density; and a random hold-out cannot treat a repeated row as a weighted one"
}


@estimator_checks.parametrize_with_checks(
    [kind(effort=0.001, n_jobs=1) for kind in (TableEstimator, OutlierDetector, Imputer)],
    expected_failed_checks=lambda _: IMPOSSIBLE,
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore:X (has|does not have valid) feature names")
@pytest.mark.parametrize("name", ["set_output_transform_pandas", "transformer_get_feature_names_out_pandas"])
def test_scikit_learn_checks_of_output(name):
    getattr(estimator_checks, f"check_{name}")("Imputer", Imputer(effort=0.001, n_jobs=1))


@pytest.fixture(scope="module")
def detector():
    return OutlierDetector(0.05, **QUICK).fit(shop(1000))


def test_fresh_rows_are_flagged_as_often_as_training_rows(detector):
    assert np.sum(detector.predict(shop(1000)) == -1) == 50
    assert 0.03 < np.mean(detector.predict(shop(4000, 1)) == -1) < 0.07
    odd = pd.DataFrame({"size": "small", "weight": [10, 19], "visits": [20, 40], "rooms": 2, "debt": 0.0})
    assert list(detector.predict(odd)) == [1, -1]


def test_a_score_depends_only_on_the_row(detector):
    rows = shop(50, 2)
    scores = detector.score_samples(rows)
    np.testing.assert_array_equal(detector.score_samples(pl.from_pandas(rows)[::-1, ::-1])[::-1], scores)
    np.testing.assert_allclose(detector.score_samples(rows.astype({"weight": "f4", "debt": "f4"})), scores, atol=1e-3)


@pytest.mark.parametrize("is_copied", [False, True], ids=["cells", "whole rows"])
def test_copies_of_a_gross_error_do_not_hide_one_another(is_copied):
    """They are more than the share to flag, and no model may have learnt that they are likely."""
    table = shop(600)
    for first, (column, value) in enumerate([("visits", 999), ("rooms", 999), ("weight", 999), ("debt", -999)]):
        rows = np.arange(10) + 10 * first
        table.loc[rows] = table.loc[rows[[0] * 10] if is_copied else rows].set_axis(rows)
        table.loc[rows, column] = value
    flags = (detector := OutlierDetector(**QUICK)).fit_predict(table)
    assert (flags[:40] == -1).all() and (flags[40:] == -1).sum() <= 2
    assert max(density.pvalues(table[:40]).max() for density in detector.densities_) < 0.02


def test_copies_of_an_odd_row_are_judged_by_a_model_that_saw_none():
    table = shop(1000)
    table.loc[:9] = ["small", 18.25, 38, 4, 7.5]
    assert (OutlierDetector(0.02, **QUICK | {"effort": 0.25}).fit_predict(table)[:10] == -1).all()


def test_common_rows_of_a_discrete_table_are_ordinary():
    counts = [4, *[16] * 15, *[100] * 3]
    table = pd.DataFrame({"level": np.repeat(list("abcdefghijklmnopqrs"), counts)})
    assert set(table["level"][OutlierDetector(**QUICK).fit_predict(table) == -1]) == {"a"}


def test_the_detector_takes_weights_groups_and_settings():
    table = shop(400).assign(shop=np.arange(400) // 4, angle=np.random.default_rng(0).uniform(0, 360, 400))
    table.loc[:99, "weight"] += 50
    detector = OutlierDetector(0.1, kinds={"debt": "ignore"}, periods={"angle": (0, 360)}, **QUICK)
    flags = detector.fit_predict(table, sample_weight=np.arange(400) >= 100, groups="shop")
    assert (flags[:100] == -1).all() and 15 <= (flags[100:] == -1).sum() <= 30
    assert detector.densities_[0].columns == ("size", "weight", "visits", "rooms", "angle")
    np.testing.assert_array_equal(detector.predict(table.assign(angle=table["angle"] + 720)), flags)


@pytest.mark.parametrize(
    ("estimator", "table", "message"),
    [
        (OutlierDetector(5), shop(50), "contamination"),
        (OutlierDetector("auto"), shop(50), "contamination"),
        (OutlierDetector(), shop(9), "9 sample.*at least 10"),
        (OutlierDetector(), shop(50).replace({"debt": {0: np.inf}}), "inf at row .*'debt'"),
        (Imputer("yes"), shop(50), "sample_posterior must be True or False"),
    ],
)
def test_bad_input_is_refused(estimator, table, message):
    with pytest.raises(ValueError, match=message):
        estimator.fit(table)


def with_gaps(table):
    gaps = np.random.default_rng(0).random(table.shape) < 0.1
    return table.mask(gaps).set_axis(table.index[::-1] + 100)


def test_the_imputer_in_a_pipeline_of_frames():
    table, truth = with_gaps(shop(400)), shop(400)["size"].to_numpy()
    encoder = make_column_transformer((OneHotEncoder(sparse_output=False), ["size"]), remainder="passthrough")
    pipeline = make_pipeline(Imputer(**QUICK | {"effort": 0.25}), encoder).set_output(transform="pandas")
    encoded, imputer = pipeline.fit_transform(table), pipeline[0]
    assert encoded.notna().all(axis=None) and encoded.index.equals(table.index)
    filled, is_gap = imputer.transform(table), table["size"].isna().to_numpy()
    pd.testing.assert_frame_equal(filled.mask(table.isna()), table)
    assert np.mean(filled["size"][is_gap] == truth[is_gap]) > 0.85
    assert imputer.set_output(transform="polars").transform(table).equals(pl.from_pandas(filled))
    assert imputer.transform(pl.from_pandas(table)).equals(pl.from_pandas(filled))
    with pytest.raises(ValueError, match="same order"):
        imputer.transform(table[table.columns[::-1]])


def test_posterior_draws_are_new_at_each_call_and_follow_the_seed():
    rows = np.random.default_rng(0).normal(size=(500, 1))
    first, second = (Imputer(True, **QUICK).fit(rows) for _ in range(2))
    draws = [first.transform([[np.nan]]).item() for _ in range(30)]
    assert 0.6 < np.std(draws) < 1.5 and second.transform([[np.nan]]).item() == draws[0]
