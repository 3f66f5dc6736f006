"""The scikit-learn contract, and repeatable results."""

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from fastbode import MLP, BoostedDensity, Mixture

RNG = np.random.default_rng(0)
ANGLES = RNG.uniform(0, 2 * np.pi, 6000)
RING = np.c_[np.cos(ANGLES), np.sin(ANGLES)] + RNG.normal(0, 0.1, (6000, 2))
SMALL = MLP((16, 16), n_steps=200, learning_rate=0.01)

IMPOSSIBLE = {
    "check_sample_weight_equivalence_on_dense_data": "its rows are fewer than its columns, so they have no "
    "density; and a random hold-out cannot treat a repeated row as a weighted one"
}


@parametrize_with_checks([BoostedDensity()], expected_failed_checks=lambda _: IMPOSSIBLE)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_a_clone_fits_the_same_model():
    base = Mixture([1], [[0, 0]], [np.eye(2)])
    model = BoostedDensity(2, base=base, learner=[SMALL], bounds={0: (-5, 5)}, random_state=0).fit(RING[:500])
    copy = clone(model)
    for use in (lambda: copy.score(RING), copy.sample):
        with pytest.raises(NotFittedError):
            use()
    assert copy.fit(RING[:500]).score(RING) == model.score(RING) == model.score_samples(RING).mean()


def test_in_a_pipeline():
    pipeline = make_pipeline(StandardScaler(), BoostedDensity(0, random_state=0)).fit(100 * RING[:500])
    direct = BoostedDensity(0, random_state=0).fit(100 * RING[:500]).score(100 * RING)
    assert pipeline.score(100 * RING) - np.log(pipeline[0].scale_).sum() == pytest.approx(direct, abs=0.01)


def test_grid_search_in_two_processes():
    from joblib.externals.loky import get_reusable_executor

    model = BoostedDensity(base="gaussian", learner=SMALL, random_state=0)
    serial, parallel = (
        GridSearchCV(model, {"n_rounds": [0, 2]}, cv=2, n_jobs=n_jobs, error_score="raise").fit(RING[:600])
        for n_jobs in (1, 2)
    )
    get_reusable_executor().shutdown()
    assert parallel.best_params_ == {"n_rounds": 2}
    np.testing.assert_array_equal(*(search.cv_results_["mean_test_score"] for search in (serial, parallel)))


@pytest.mark.parametrize(
    "options",
    [{}, {"base": "gaussian", "learner": SMALL, "sampler": "metropolis", "step_size": "adabode", "ceiling": None}],
    ids=["default", "paper"],
)
def test_one_seed_gives_one_model_on_any_number_of_threads(options, tmp_path):
    results = []
    for n_jobs in (1, 2):
        density = BoostedDensity(2, **options, n_jobs=n_jobs, random_state=0).fit(RING).density_
        density.save(tmp_path / "model.npz")
        with np.load(tmp_path / "model.npz") as arrays:
            checksum = arrays["checksum"]
        chains = density.metropolis(100, 10, random_state=0).draws
        marginal = density.marginal_logpdf(RING[:5, 0], 0, random_state=0).value
        results.append([checksum, density.logpdf(RING), density.rvs(20_000, 0), chains, marginal])
    np.testing.assert_equal(*results)


@pytest.mark.parametrize("state", [int, np.random.default_rng, np.random.RandomState])
def test_every_kind_of_random_state_repeats(varied, state):
    first, again, other = (varied.rvs(3, state(seed)) for seed in (1, 1, 2))
    assert (first == again).all() and (first != other).all()


def test_history_progress_and_truncation_agree(capsys):
    model = BoostedDensity(3, base="gaussian", learner=SMALL, step_size=0.4, verbose=1, random_state=0).fit(RING)
    density, history = model.density_, model.history_
    assert "3/3" in capsys.readouterr().err
    assert {len(column) for column in history.values()} == {3}
    np.testing.assert_array_equal(history["alpha"][history["kept"]], density.alphas)
    prefixes = [density.truncate(count) for count in range(len(density.networks) + 1)]
    assert [prefix.log_z for prefix in prefixes[1:]] == list(history["log_z"][history["kept"]])
    assert len(prefixes) > 2 and (np.diff([prefix.logpdf(RING).mean() for prefix in prefixes]) > 0).all()
