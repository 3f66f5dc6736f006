"""P-values: what they find, and how often they flag an ordinary row."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from fastbode.estimators import OutlierDetector

from .test_answers import fit, real_table

QUICK = {"effort": 0.1, "random_state": 0, "n_jobs": 1}


def people(size, seed=0):
    rng = np.random.default_rng(seed)
    height = rng.normal(170, 9, size)
    return pd.DataFrame({"height": height.round(1), "weight": rng.normal(height - 100, 8).round(1)})


def test_a_survey_with_many_gaps_has_its_share_of_false_alarms():
    table = real_table("carData", "SLID")
    folds = np.arange(len(table)) % 4
    found = np.empty(len(table))
    for fold in range(4):
        found[folds == fold] = fit(table[folds != fold], effort=0.25, random_state=fold).pvalues(table[folds == fold])
    has_gap = table.isna().any(axis=1).to_numpy()
    assert (found <= 0.02).mean() == pytest.approx(0.02, abs=0.007)
    assert 0.008 < (found[has_gap] <= 0.02).mean() < 0.03


@pytest.mark.parametrize("n_errors", [30, 90])
@pytest.mark.parametrize("spoil", [lambda cm: (cm / 100).round(2), lambda cm: 999.0], ids=["metres", "999"])
def test_a_far_cluster_under_a_tenth_of_the_rows_is_flagged(spoil, n_errors):
    table = people(1000)
    table.loc[: n_errors - 1, "height"] = spoil(table.height[:n_errors])
    flags = OutlierDetector(**QUICK).fit_predict(table) == -1
    assert flags[:n_errors].all() and flags[n_errors:].sum() <= 2


def test_a_far_cluster_of_a_fifth_of_the_rows_is_ordinary():
    table = people(1000)
    table.loc[:199, "height"] /= 100
    assert (OutlierDetector(**QUICK).fit_predict(table)[:200] == -1).sum() <= 6


def test_a_tight_cluster_that_no_one_column_shows_ranks_first():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(1000, 6))
    rows[:60] = 2.2 + rows[:60] / 10
    assert roc_auc_score(np.arange(1000) >= 60, OutlierDetector(**QUICK).fit(rows).score_samples(rows)) > 0.9


def test_a_broken_dependence_and_a_far_tail_are_both_found():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(2000, 12))
    rows[:, 1] = rows[:, 0] + rows[:, 1] / 20
    odd = rng.normal(size=(2, 50, 12))
    odd[0, :, 1], odd[1, :, 1], odd[1, :, 5] = odd[0, :, 0] + 0.6, odd[1, :, 0], 7
    model = fit(rows, effort=0.25)
    assert all((model.pvalues(own) < 0.01).mean() > 0.9 for own in odd)


def test_a_given_column_adds_no_surprise():
    seconds = np.random.default_rng(1).integers(1, 9000, 2500).cumsum()
    rows = people(2500).assign(when=pd.Timestamp("2024") + pd.to_timedelta(seconds, "s"))
    table, fresh = rows[:1500], rows[1500:]
    assert (fit(table, given=["when"], effort=0.25).pvalues(fresh) < 0.01).mean() < 0.03
    assert (OutlierDetector(given=["when"], **QUICK).fit(table).predict(fresh) == -1).mean() < 0.03


def test_the_detector_takes_a_lone_gap_in_a_given_column():
    table = people(300)
    table.loc[0, "height"] = np.nan
    assert (OutlierDetector(given=["height"], **QUICK).fit_predict(table) == -1).sum() == 3


@pytest.mark.parametrize("unit", [["m", "cm"], [100.0, 1.0]], ids=["level", "number"])
def test_a_far_cluster_that_a_given_column_explains_is_ordinary(unit):
    table = people(1000).assign(unit=np.where(np.arange(1000) < 60, *unit))
    table.loc[:59, "height"] = (table.height[:60] / 100).round(2)
    table.loc[60:89, "weight"] = 999
    flags = OutlierDetector(given=["unit"], **QUICK).fit_predict(table) == -1
    assert flags[:60].sum() <= 6 and flags[60:90].all()


@pytest.mark.parametrize("n_rows", [40, 1000])
def test_no_landmark_is_anyones_row(n_rows):
    """Not even where rows are fewer than landmarks, or one lies far from all others."""
    rows = np.random.default_rng(0).normal(size=(n_rows, 5))
    rows[0] = [41.3, -57.1, 23.9, 88.2, -35.6]
    origins, scales, points = fit(rows, effort=0.25)._saved.calibration.landmarks
    misses = np.abs(origins + points[:, None] / scales - rows).max(axis=2).min(axis=0)
    assert misses.min() > 0.02 and misses[0] > 5


def test_landmarks_give_only_the_rough_size_of_a_rare_extreme():
    rows, nearest = np.random.default_rng(0).normal([5e4, 0], [5e3, 1], (40, 2)).round(2), []
    for secret in (-4.0e6, -4.4e6, -4.8e6):
        rows[:4, 0] = secret
        origins, scales, points = fit(rows, effort=0.25)._saved.calibration.landmarks
        nearest.append((np.abs((origins[0] + points[:, 0] / scales[0]) / secret - 1) < 0.02).sum())
    assert np.mean(nearest) < 5  # of the 25 landmarks that a tenth of the rows would claim
