"""A pandas argument goes with the table's rows by its index."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.model_selection import KFold, ShuffleSplit, cross_val_score

import fastbode
from fastbode import BoostedDensity
from fastbode.estimators import OutlierDetector, TableEstimator

RNG = np.random.default_rng(0)
X = RNG.normal(size=300)
TABLE = pd.DataFrame({"x": X, "y": X + RNG.normal(size=300) / 3})
WEIGHTS, GROUPS = pd.Series(np.exp(X / 2)), pd.Series(np.arange(300) // 10)
INDEXES = {
    "plain": TABLE.index,
    "filtered": TABLE.index * 3,
    "shuffled": RNG.permutation(600)[:300],
    "text": [f"row {i}" for i in range(300)],
    "levels": pd.MultiIndex.from_product([range(30), [*"abcdefghij"]]),
}


def shuffled(values):
    return values.sample(frac=1, random_state=1)


def joint():
    return BoostedDensity(0, base="gaussian", random_state=0)


@pytest.fixture(scope="module")
def model():
    return fastbode.fit(TABLE, effort=0.05, random_state=0)


@pytest.mark.parametrize(
    "estimator", [joint(), TableEstimator(effort=0.05, random_state=0), OutlierDetector(effort=0.02, random_state=0)]
)
def test_weights_and_groups_follow_their_labels(estimator):
    def scores(weights, groups):
        estimator.fit(TABLE, sample_weight=weights, groups=groups)
        last = estimator.score(TABLE, sample_weight=weights) if hasattr(estimator, "score") else estimator.offset_
        return [*estimator.score_samples(TABLE), last]

    assert scores(shuffled(WEIGHTS), shuffled(GROUPS)) == scores(WEIGHTS.to_numpy(), GROUPS.to_numpy())


def test_the_validation_weights_follow_their_labels(monkeypatch):
    seen = []
    monkeypatch.setattr("fastbode._joint.booster.fit_table", lambda *parts: seen.append(parts[-1].weights))
    joint().fit(TABLE[:200], X_val=TABLE[200:], sample_weight_val=shuffled(WEIGHTS[200:]))
    assert_array_equal(seen[0], WEIGHTS[200:])


@pytest.mark.parametrize("index", INDEXES.values(), ids=INDEXES)
def test_any_index_is_matched_and_a_fresh_one_goes_by_position(index):
    table, expected = TABLE.set_axis(index), joint().fit(TABLE, sample_weight=WEIGHTS.to_numpy()).score(TABLE)
    for weights in (shuffled(WEIGHTS.set_axis(index)), WEIGHTS):
        assert joint().fit(table, sample_weight=weights).score(TABLE) == expected


@pytest.mark.parametrize("index", INDEXES.values(), ids=INDEXES)
@pytest.mark.parametrize("folds", [KFold(3), KFold(3, shuffle=True, random_state=0)])
def test_cross_validation_may_cut_a_fresh_index(index, folds):
    def scores(weights):
        params = {"sample_weight": weights}
        return cross_val_score(joint(), TABLE.set_axis(index), cv=folds, params=params, error_score="raise")

    assert_array_equal(scores(WEIGHTS), scores(WEIGHTS.to_numpy()))


def test_a_shuffled_split_may_cut_a_fresh_index_beside_a_filtered_frame():
    rows = next(ShuffleSplit(random_state=0).split(TABLE))[0]
    table, weights = TABLE.set_axis(INDEXES["filtered"]).iloc[rows], WEIGHTS.iloc[rows]
    found, expected = (joint().fit(table, sample_weight=own).score(TABLE) for own in (weights, weights.to_numpy()))
    assert found == expected


@pytest.mark.parametrize(
    ("index", "own"),
    [
        (TABLE.index, TABLE.index + 1),
        (TABLE.index, INDEXES["text"]),
        (TABLE.index, INDEXES["shuffled"]),
        (TABLE.index // 2, TABLE.index[::-1] // 2),
        (INDEXES["levels"], INDEXES["text"]),
    ],
)
def test_labels_that_cannot_be_matched_are_refused(index, own):
    for fit in (joint().fit, fastbode.fit):
        with pytest.raises(ValueError, match=r"index of sample_weight cannot be matched.*to_numpy"):
            fit(TABLE.set_axis(index), sample_weight=WEIGHTS.set_axis(own))


def test_a_mask_follows_its_labels(model):
    hidden = TABLE.mask(np.random.default_rng(1).random(TABLE.shape) < 0.2)
    marks = hidden.isna() & (TABLE > 0)
    expected = model.impute(hidden, where=marks.to_numpy())
    assert expected.isna().equals(hidden.isna() & ~marks)
    for where in (shuffled(marks)[["y", "x"]], {"x": shuffled(marks.x), "y": marks.y[::-1]}):
        assert model.impute(hidden, where=where).equals(expected)
    unnamed = fastbode.fit(TABLE.to_numpy(), effort=0.05, random_state=0)
    assert unnamed.impute(hidden, where=shuffled(marks)[["y", "x"]]).equals(expected)


def test_a_predictive_matches_values_with_its_rows(model):
    found, shares = model.predict(TABLE, "y"), TABLE.x.rank(pct=True) / 2
    for ask, values in ((found.cdf, TABLE.y), (found.logpdf, TABLE.y), (found.ppf, shares)):
        assert_array_equal(ask(shuffled(values)), ask(values.to_numpy()))


def test_the_series_of_a_dict_are_matched(model):
    table = {"x": TABLE.x, "y": shuffled(TABLE.y)}
    assert_array_equal(model.logpdf(table), model.logpdf(TABLE))
    assert_array_equal(fastbode.fit(table, effort=0.05, random_state=0).logpdf(TABLE), model.logpdf(TABLE))
    assert_array_equal(model.logpdf({"x": TABLE.x, "y": TABLE.y.set_axis(INDEXES["text"])}), model.logpdf(TABLE))
    hidden = TABLE.assign(y=TABLE.y.mask(TABLE.x > 1)).set_axis(INDEXES["text"])
    filled = model.impute({"x": hidden.x, "y": shuffled(hidden.y)})
    pd.testing.assert_frame_equal(pd.DataFrame(filled), model.impute(hidden))
    assert_array_equal(joint().fit(table).score_samples(table), joint().fit(TABLE).score_samples(TABLE))


@pytest.mark.parametrize("kind", [fastbode.BoostedDensity, TableEstimator])
def test_a_dask_array_in_an_ordinary_fit_is_computed_with_its_weights(kind):
    x = np.random.default_rng(0).normal(size=2000)
    shuffled = da.from_array(np.c_[x, x > 0], chunks=(500, 2))
    shuffled = shuffled.map_blocks(lambda block: np.random.default_rng().permutation(block))
    model = kind(random_state=0).fit(shuffled[:, :1], sample_weight=shuffled[:, 1])
    assert model.sample(4000, 0).mean() == pytest.approx(0.8, abs=0.1)
