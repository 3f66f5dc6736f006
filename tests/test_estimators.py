import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import GridSearchCV

import fastbode
from fastbode.estimators import TableEstimator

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
    search = GridSearchCV(TableEstimator(**QUICK), {"effort": [0.001, 0.5]}, cv=2, error_score="raise").fit(shop(600))
    assert search.best_params_ == {"effort": 0.5}
