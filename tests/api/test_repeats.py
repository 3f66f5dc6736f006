"""Rows that repeat never cross the hold-out, and ties that are honest still do."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from fastbode import BoostedDensity
from fastbode._data.grouping import copies, find_grouping, holdout
from fastbode._data.rows import data
from fastbode._data.rows.tables import Rows

from .repeated import FORMS, chain, joined, repeated

pytestmark = pytest.mark.filterwarnings("error")

FRESH = np.random.default_rng(99).normal(size=(4000, 4))
BEST = stats.norm.logpdf(FRESH).sum(axis=1).mean()
FAMILIES = np.arange(3200) // 4


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def fit(rows, n_rounds=None, resolution="auto", **arguments):
    return BoostedDensity(n_rounds, resolution=resolution, random_state=0).fit(rows, **arguments)


@pytest.mark.parametrize("form", FORMS)
def test_repeats_cost_nothing_and_are_not_called_rounding(form, rng):
    model = fit(FORMS[form](rng))
    assert model.score(FRESH) > BEST - 0.15 and model.resolution_ == {}


@pytest.mark.parametrize("make", [repeated, joined])
@pytest.mark.parametrize("step", [0.01, 0.1, 0.5])
def test_rounded_rows_can_repeat_too(make, step, rng):
    model = fit(np.round(make(rng) / step) * step)
    assert model.score(FRESH) > BEST - 0.15 and model.resolution_ == dict.fromkeys(range(4), step)


@pytest.mark.parametrize("resolution", [None, dict.fromkeys(range(4), 1e-3)], ids=["none", "given"])
def test_no_resolution_switches_the_safeguard_off(resolution, rng):
    assert fit(repeated(rng), resolution=resolution).score(FRESH) > BEST - 0.15


def test_a_key_column_does_not_hide_a_join(rng):
    found = copies.find_shared(copies.Codes(np.c_[FAMILIES, joined(rng)]), range(5), range(5))
    assert found and all(len(set(zip(repeat.labels, FAMILIES, strict=True))) < 820 for repeat in found)


def test_a_step_number_does_not_hide_a_chain(rng):
    model = fit(np.c_[chain(rng, 10_000, 0.3), np.arange(10_000)], 0)
    best = BEST - np.log(10_000) - 0.18  # what a Gaussian loses on the uniform column
    assert model.score(np.c_[FRESH, rng.integers(10_000, size=4000)]) > best - 0.15


def test_a_point_mass_in_a_join_is_reported_with_its_share_of_the_rows(rng):
    rows = np.maximum(joined(rng), [0, -9, -9, -9])
    with pytest.warns(UserWarning, match=f"{(rows[:, 0] == 0).mean():.0%} of its values are 0"):
        fit(rows, 0)


def test_one_huge_group_gets_a_warning():
    with pytest.warns(UserWarning, match="only 4 row.s. are held out"):
        fit(FRESH[:1000], 0, groups=np.maximum(np.arange(1000), 995))


def test_copies_count_as_weights(rng):
    rows = rng.normal(size=(1000, 4))
    times, weights = np.where(rows[:, 0] > 0, 3, 1), np.where(rows[:, 1] > 0, 3, 1)
    draws = fit(np.repeat(rows, times, axis=0), sample_weight=np.repeat(weights, times)).sample(20_000, 0)
    expected = np.average(rows, axis=0, weights=times * weights)
    np.testing.assert_allclose(draws.mean(axis=0), expected, atol=0.05)


HONEST = {
    "counts": lambda rng: rng.poisson(3, (5000, 2)),
    "rare counts": lambda rng: rng.poisson(0.1, (5000, 6)),
    "flags": lambda rng: rng.random((5000, 20)) < 0.05,
    "ratings": lambda rng: np.clip(np.round(rng.normal(3, 0.6, (5000, 8)) + rng.normal(size=(5000, 1))), 1, 5),
    "tenths": lambda rng: rng.normal(size=(5000, 2)).round(1),
    "logs of counts": lambda rng: np.log1p(rng.poisson(np.exp(rng.normal(2, 1.5, (5000, 3))))),
    "heaps": lambda rng: np.where(rng.random((5000, 2)) < 0.7, (x := rng.normal(100, 15, (5000, 2))).round(-1), x // 1),
    "a derived column": lambda rng: np.c_[x := rng.normal(50, 9, (9000, 2)).round(), np.exp(x[:, 0] / x[:, 1])],
    "crowded float32": lambda rng: rng.normal(1013, 7, (20_000, 2)).astype("f4"),
    "far skewed": lambda rng: np.exp(rng.normal(0, 5, (5000, 3))),
}


@pytest.mark.parametrize("kind", HONEST)
def test_honest_ties_are_no_repeats(kind, rng):
    rows = HONEST[kind](rng).astype(float)
    found = find_grouping(Rows(np.arange(len(rows)), rows), copies.Codes(rows), False)
    assert len(found.rows.values) == len(rows) and not found.people and not found.stretches


def test_a_point_mass_among_repeats_stays_one(rng):
    with pytest.warns(UserWarning, match="has a point mass"):
        draws = fit(np.r_[repeated(rng, dim=2), np.zeros((800, 2))], 0).sample(20_000, 0)
    assert (np.abs(draws) < 0.02).all(axis=1).mean() == pytest.approx(0.2, abs=0.03)


@pytest.mark.parametrize("noise", [0.003, 0.05])
@pytest.mark.parametrize("shape", [lambda rows: rows, np.exp], ids=["normal", "skewed"])
def test_near_copies_fit_as_well_as_their_originals(noise, shape, rng):
    rows = repeated(rng) + noise * rng.normal(size=(3200, 4))
    least = fit(shape(rows[::4]), 0).score(shape(FRESH)) - 0.15
    assert fit(shape(rng.permutation(rows)), 0).score(shape(FRESH)) > least
    assert fit(shape(rows), 0, groups=FAMILIES).score(shape(FRESH)) > least
    assert fit(shape(rows), 0, groups=range(3200)).score(shape(FRESH)) < least - 0.85  # declared independent


@pytest.mark.parametrize(
    "convert",
    [
        list,
        lambda g: pd.Series(g).map("id{}".format),
        pd.Categorical,
        np.negative,
        lambda g: [(i % 7, str(i)) for i in g],
    ],
)
def test_groups_take_any_labels(convert, rng):
    rows = joined(rng, 2, 200, 16) + 0.01 * rng.normal(size=(3200, 4))
    assert fit(rows, 0, groups=convert(FAMILIES // 4)).score(FRESH) > BEST - 0.15


@pytest.mark.parametrize(
    ("groups", "message"),
    [([1, 2], "one label for each of the 4000 rows"), ([7] * 4000, "same label"), ([1, None] * 2000, "at row 1")],
    ids=["length", "one group", "gap"],
)
def test_bad_groups(groups, message):
    with pytest.raises(ValueError, match=message):
        fit(FRESH, groups=groups)


@pytest.mark.parametrize("sizes", [(500,), (300, 200), (2,), (30, 30), (3000, 3000, 3000)], ids=str)
def test_no_label_is_on_both_sides(sizes, rng):
    labellings = [np.unique(rng.integers(size, size=2000), return_inverse=True)[1] for size in sizes]
    held_out, training, _ = holdout.split(2000, 400, labellings, rng)
    assert len(held_out) > 100 and len(training) > 900
    assert not any(np.intersect1d(labels[held_out], labels[training]).size for labels in labellings)


@pytest.mark.parametrize("share", [0.2, 1.0], ids=["a random split", "all rows"])
def test_x_val_may_hold_copies_of_the_training_rows(share, rng):
    rows = rng.permutation(repeated(rng))
    assert fit(rows[640:], X_val=rows[: int(3200 * share)]).score(FRESH) > BEST - 0.15


@pytest.mark.parametrize("is_grouped", [False, True], ids=["detected", "groups"])
def test_later_samples_of_a_large_table_avoid_the_held_out_rows_copies(is_grouped, rng, monkeypatch):
    monkeypatch.setattr(data, "_MOST_ROWS", 3000)
    kept, prepare = [], data.prepare
    monkeypatch.setattr(data, "prepare", lambda *a, **k: kept.append(prepare(*a, **k)) or kept[0])
    families = np.arange(20_000) // 20
    rows = np.c_[repeated(rng, 1000, 20, 1)[:, 0] + is_grouped * rng.normal(size=20_000), families + rng.random(20_000)]
    BoostedDensity(0, base="gaussian", random_state=0).fit(rows, groups=families if is_grouped else None)
    held_out, later = (sample.rows[:, 1] // 1 for sample in (kept[0].held_out, kept[0].stream.sample(rng)))
    assert len(later) > 1500 and not np.intersect1d(held_out, later).size
