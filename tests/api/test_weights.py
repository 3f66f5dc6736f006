"""Weights reach large fits, validation rows, scores and lone networks."""

import numpy as np
import pytest
from scipy import stats
from sklearn import config_context
from sklearn.model_selection import cross_val_score

from fastbode import MLP, BoostedDensity, Mixture

pytestmark = pytest.mark.filterwarnings("error")

X, FRESH = np.split(np.random.default_rng(0).normal(size=(5000, 2)), [2000])
BEST = stats.norm.logpdf(FRESH).sum(axis=1).mean()


def test_a_large_table_is_sampled_by_weight():
    rows = np.random.default_rng(0).uniform(-150, 150, (2_000_000, 2))
    weights = np.exp(-0.5 * np.square(rows).sum(axis=1)) + 1e-300
    assert BoostedDensity(random_state=0).fit(rows, sample_weight=weights).score(FRESH) > BEST - 0.05


def test_each_sample_of_a_large_table_is_weighted(monkeypatch):
    monkeypatch.setattr("fastbode._data.rows.data._MOST_ROWS", 8000)
    rows = np.random.default_rng(0).uniform(-30, 30, (200_000, 1))
    model = BoostedDensity(3, base=Mixture([1], [[0]], [[[1]]]), learner=MLP((), learning_rate=0.01), random_state=0)
    draws = model.fit(rows, sample_weight=stats.norm.pdf(rows[:, 0] - 0.7)).sample(10_000, 0)
    np.testing.assert_allclose([draws.mean(), draws.std()], [0.7, 1], atol=0.1)


def test_score_is_the_weighted_mean():
    model, weights = BoostedDensity(0, bounds={0: (-9, 9)}, random_state=0).fit(X), np.exp(X[:, 0])
    assert model.score(X, sample_weight=weights) == pytest.approx(np.average(model.score_samples(X), weights=weights))
    assert model.score([[0, 0], [10, 0], [np.nan, 0]], None, [2, 0, 0]) == model.score([[0, 0]])
    with pytest.raises(ValueError, match="sample_weight has 2 values"):
        model.score(X, sample_weight=[1, 2])


def test_cross_validation_can_route_weights_to_the_score():
    weights, model = np.exp(X[:, 0]), BoostedDensity(0, random_state=0)
    expected = model.fit(X[:1000], None, weights[:1000]).score(X[1000:], None, weights[1000:])
    with config_context(enable_metadata_routing=True):
        model.set_fit_request(sample_weight=True).set_score_request(sample_weight=True)
        assert cross_val_score(model, X, cv=2, params={"sample_weight": weights})[1] == expected


def test_validation_weights_decide_the_rounds():
    model, others = BoostedDensity(1, base=Mixture([1], [[0, 0]], [np.eye(2)]), random_state=0), np.r_[X + 1, X - 1]
    for sign, is_kept in ((1, True), (-1, False)):
        weights = np.repeat([sign, -sign], 2000) * 0.49 + 0.5
        assert model.fit(FRESH + 1, X_val=others, sample_weight_val=weights).history_["kept"][0] == is_kept
    with pytest.raises(ValueError, match="sample_weight_val has 2 values, but X_val has 4000"):
        model.fit(X, X_val=others, sample_weight_val=[1, 2])
    with pytest.raises(ValueError, match="X_val, which is not given"):
        model.fit(X, sample_weight_val=1)


@pytest.mark.parametrize("early_stop", [None, "best"])
def test_a_network_learns_the_ratio_of_weighted_tables(early_stop):
    first, second = np.random.default_rng(0).normal(size=(2, 20_000, 1))
    learner = MLP((), bound=None, learning_rate=0.02, schedule="linear", early_stop=early_stop)
    up, down = np.exp(0.5 * first[:, 0]), np.exp(-0.5 * second[:, 0])
    first[0], up[0] = np.nan, 0
    ratio = learner.train(first, second, positive_weights=up, negative_weights=down, random_state=0)
    np.testing.assert_allclose(ratio([-1.0, 1.0]), [-1, 1], atol=0.1)
    with pytest.raises(ValueError, match="total of negative_weights must be positive"):
        learner.train(second, second, negative_weights=-down)
