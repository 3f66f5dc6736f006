"""A sample of signal and background, less a second sample of the background, stands for the signal."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import fastbode
from fastbode import MLP, BoostedDensity
from fastbode._classifier.signed import without_negatives
from fastbode._cli import main
from fastbode._data.schema import Schema
from fastbode.estimators import OutlierDetector, TableEstimator
from tests.subtracted import SIGNAL, shortfall, subtracted

pytestmark = pytest.mark.filterwarnings("error")

ROWS, WEIGHTS = subtracted(4000)


def cancelled(rows, weights, n_levels=()):
    return without_negatives(rows, weights, Schema.plain(rows.shape[1]), n_levels=n_levels)


@pytest.mark.parametrize("estimator", [BoostedDensity(), TableEstimator(effort=0.1)], ids=["joint", "table"])
def test_both_models_find_the_signal(estimator):
    estimator.set_params(random_state=0)
    assert shortfall(estimator.fit(ROWS, sample_weight=WEIGHTS).density_) < 0.05
    assert shortfall(estimator.fit(ROWS, sample_weight=WEIGHTS.clip(0)).density_) > 0.3
    expected = np.average(estimator.score_samples(ROWS), weights=WEIGHTS)
    assert estimator.score(ROWS, sample_weight=WEIGHTS) == pytest.approx(expected)


def test_validation_rows_may_have_them_too():
    model, background = BoostedDensity(1, base="gaussian", random_state=0), ROWS[WEIGHTS < 0]
    model.set_params(base=fastbode.Mixture([1], [SIGNAL.mean], [SIGNAL.cov]))
    for weights, is_kept in ((WEIGHTS.clip(0), True), (WEIGHTS, False)):
        assert model.fit(background, X_val=ROWS, sample_weight_val=weights).history_["kept"][0] == is_kept


def test_an_impossible_row_is_not_excused_by_its_sign():
    model = BoostedDensity(0, bounds={0: (0, None)}, random_state=0).fit(abs(ROWS[:200]))
    assert model.score([[1, 1], [-1, 1]], sample_weight=[2, -1]) == -np.inf


def test_a_network_learns_the_ratio_to_the_signal():
    shifted, points = SIGNAL.rvs(4000, 1) + np.array([0, 0.5]), SIGNAL.mean + np.array([[0, -1], [0, 0], [0, 1]])
    learner = MLP((16,), features="scores", learning_rate=0.01, schedule="linear")
    ratio = learner.train(shifted, ROWS, negative_weights=WEIGHTS, random_state=0)
    np.testing.assert_allclose(ratio(points), 0.5 * np.array([-1, 0, 1]) - 0.125, atol=0.2)


def test_weights_of_many_sizes_keep_their_total_and_their_moments():
    rng = np.random.default_rng(0)
    x = rng.uniform(size=(20_000, 1))
    weights = rng.normal(x[:, 0], 1)
    left = cancelled(x, weights)
    assert left.min() == 0 and left.sum() == pytest.approx(weights.sum(), rel=0.01)
    assert np.average(x[:, 0], weights=left) == pytest.approx(2 / 3, abs=0.02)
    np.testing.assert_array_equal(cancelled(x, weights * 2.0**900), left * 2.0**900)


def test_levels_and_gaps_tell_the_background_apart():
    """It lies on the side that its shop decides, and only it has gaps. Each row has a name of its own."""
    rng, size = np.random.default_rng(0), 2000
    shop, is_signal = rng.integers(2, size=3 * size), np.arange(3 * size) < size
    x = rng.normal(np.where((shop == 1) == is_signal, 2, -2))
    y = np.where(~is_signal & (rng.random(3 * size) < 0.5), np.nan, rng.normal(size=3 * size))
    left = cancelled(np.c_[shop, x, y, rng.permutation(3 * size)], np.repeat([1, 1, -1], size), (2, 0, 0, 3 * size))
    assert left[is_signal].sum() > 0.9 * left.sum() and left[np.isnan(y)].sum() < 0.03 * left.sum()


def test_a_lone_negative_row_is_taken_from_all():
    np.testing.assert_allclose(cancelled(ROWS[:51], [-5] + [1] * 50), [0] + [0.9] * 50, rtol=1e-3)


def test_the_detector_flags_the_background():
    detector = OutlierDetector(0.1, effort=0.1, random_state=0).fit(ROWS[:4000], sample_weight=WEIGHTS[:4000])
    assert (detector.predict(SIGNAL.rvs(1000, 1)) < 0).mean() == pytest.approx(0.1, abs=0.05)
    assert detector.predict([SIGNAL.mean, [6, 5]]).tolist() == [1, -1]


@pytest.mark.parametrize("flags", ["--rounds 0", "--effort 0.1"])
def test_the_command_line_takes_them(flags, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame(ROWS, columns=["a", "b"]).assign(w=WEIGHTS).to_csv("d.csv", index=False)
    assert main(f"fit d.csv -o m --weights w --seed 0 {flags}".split()) == 0
    assert shortfall(fastbode.load("m")) < 0.05


def test_the_command_line_names_a_weight_that_is_missing(tmp_path, capsys):
    (tmp_path / "d.csv").write_text("a,w\n1.5,2\n2.5,NA\n3.5,-1\n")
    assert main(["fit", str(tmp_path / "d.csv"), "-o", str(tmp_path / "m"), "--weights", "w"]) == 1
    assert "line 3 has 'NA' in column 'w', and a weight must be a finite number" in capsys.readouterr().err


@pytest.mark.parametrize(
    "fit",
    [
        lambda rows, weights: BoostedDensity().fit(rows, sample_weight=weights),
        lambda rows, weights: fastbode.fit(rows, sample_weight=weights),
        lambda rows, weights: MLP().train(ROWS, rows, negative_weights=weights),
    ],
    ids=["joint", "table", "network"],
)
def test_refusals(fit):
    for weights, total in (([1, 1, -5], "-3"), ([0.1, 0.2, -0.3], "0"), ([0, 0, -1], "-1")):
        with pytest.raises(ValueError, match=f"total of .*weights? must be positive, .* to {total}$"):
            fit(ROWS[:3], weights)
    rows, place = ROWS.copy(), WEIGHTS.argmin()
    rows[place, 1] = np.inf
    with pytest.raises(ValueError, match=f"inf at row {place}"):
        fit(rows, WEIGHTS)


def test_a_total_within_its_noise_gives_a_warning():
    with pytest.warns(UserWarning, match=r"only 1\.0 standard errors above zero"):
        cancelled(stats.norm.rvs(size=(400, 1), random_state=0), np.repeat([1, -1], [210, 190]))
