"""What `fastbode.fit` takes, and what it refuses."""

import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from scipy import stats

import fastbode
from fastbode._data.rows import data

ROWS = np.random.default_rng(0).normal(size=(400, 2))
FRAME = pd.DataFrame(ROWS, columns=["a", "b"])
FRESH = np.random.default_rng(1).normal(size=(3000, 2))


def shortfall(model):
    return stats.norm.logpdf(FRESH).sum(axis=1).mean() - model.logpdf(FRESH).mean()


@pytest.mark.parametrize("given", [ROWS, FRAME, pd.DataFrame(ROWS), pl.from_pandas(FRAME), pa.table(FRAME)], ids=type)
def test_draws_come_in_the_training_tables_kind(given):
    model = fastbode.fit(given, effort=0.1, random_state=0)
    for size in (0, 3):
        assert type(draws := model.sample(size)) is type(given)
        assert draws.shape == (size, 2)
    assert model.logpdf(draws).shape == (3,)
    assert_array_equal(model.logpdf(ROWS), fastbode.fit(ROWS, effort=0.1, random_state=0).logpdf(ROWS))


def test_frames_are_read_by_name(model, table):
    assert_array_equal(model.logpdf(table[table.columns[::-1]].assign(note="x")), model.logpdf(table.to_numpy()))
    assert np.ndim(model.logpdf(table.iloc[0])) == 0
    assert model.columns == tuple(table.columns)


@pytest.mark.parametrize(
    ("given", "settings", "message"),
    [
        (FRAME.assign(b=np.inf), {}, "table holds inf at row 0, column 'b'"),
        (FRAME.assign(b="x"), {"kinds": {"b": "real"}}, "not a number"),
        (FRAME.assign(b="x"), {"bounds": {"b": (0, 1)}}, "is a category, so it takes no bounds"),
        (FRAME.assign(b=3), {"resolution": {"b": 0.5}}, "holds integers"),
        (FRAME, {"resolution": 0.1}, "resolution must be"),
        (FRAME, {"validation": FRAME.assign(b=np.nan)}, "every row of validation has a gap"),
        (FRAME.assign(b=2 * FRAME.a)[:20], {}, "linearly dependent"),
        (FRAME, {"bounds": {"a": (0, None)}}, "outside its bounds"),
        (FRAME, {"periods": {"a": (0, 1)}}, "outside its bounds"),
        (FRAME, {"periods": {"a": (0, None)}}, "needs two finite ends"),
        (FRAME, {"periods": (0, 1)}, "periods must be a dict"),
        (FRAME, {"periods": {"a": (-9, 9)}, "bounds": {"a": (-8, 8)}}, "both a period and other bounds"),
        (FRAME, {"groups": "c"}, "has no column 'c'; its columns are"),
        (FRAME, {"groups": [1] * 400}, "the same label"),
        (ROWS, {"validation": ROWS[:, :1]}, "validation has 1 features"),
        (ROWS, {"sample_weight": [1, 2]}, "sample_weight has 2 values"),
        (ROWS, {"effort": 0}, "effort must be"),
        (ROWS, {"device": "gpu"}, "device must be"),
    ],
)
def test_a_bad_fit_is_refused(given, settings, message):
    with pytest.raises(ValueError, match=message):
        fastbode.fit(given, **settings)


def test_a_bad_row_is_named(model, table):
    long = pd.concat([table] * 3, ignore_index=True)
    long.loc[8000, "y"] = np.inf
    with pytest.raises(ValueError, match="inf at row 8000, column 'y'"):
        model.logpdf(long)
    with pytest.raises(ValueError, match="expecting 5 features"):
        model.grad_logpdf(ROWS)


@pytest.mark.parametrize("shape", [(3, 1), (4, 2), (12, 3), (60, 25)])
def test_a_tiny_table_gets_a_density(shape):
    model = fastbode.fit(np.random.default_rng(0).normal(size=shape), random_state=0)
    assert np.isfinite(model.logpdf(model.sample(200, random_state=0))).all()


def test_weights_move_the_density():
    rows = np.random.default_rng(0).normal(size=(4000, 2))
    draws = fastbode.fit(rows, sample_weight=np.exp(rows[:, 1] / 2), random_state=0).sample(9000, random_state=0)
    assert draws.mean(axis=0) == pytest.approx([0, 0.5], abs=0.08)


def test_copies_and_grouped_near_copies_are_not_memorised():
    copies = np.repeat(ROWS, 8, axis=0)
    assert shortfall(fastbode.fit(copies, random_state=0)) < 0.1
    near = pd.DataFrame(copies + np.random.default_rng(2).normal(0, 0.003, copies.shape), columns=["a", "b"])
    grouped = fastbode.fit(near.assign(who=np.arange(len(near)) // 8), groups="who", random_state=0)
    assert grouped.columns == ("a", "b")
    assert shortfall(grouped) < 0.1
    assert shortfall(fastbode.fit(near, random_state=0)) < 0.1


def test_a_validation_table_is_not_trained_on():
    model = fastbode.fit(ROWS, validation=np.r_[FRESH[:200], FRESH[200:400] / 100 + 3], random_state=0)
    assert model.logpdf([3.0, 3.0]) < -5


def test_a_large_table_is_streamed(monkeypatch, capsys):
    monkeypatch.setattr(data, "_MOST_ROWS", 1000)
    rows = np.random.default_rng(0).normal(size=(12_000, 2))
    assert shortfall(fastbode.fit(rows[rows[:, 0].argsort()], random_state=0, verbose=1)) < 0.02
    assert "100%" in capsys.readouterr().err


def test_a_curved_wide_table_is_not_called_memorised():
    rows = np.random.default_rng(0).normal(size=(3000, 12))
    for column in range(1, 12):
        rows[:, column] = rows[:, column] / 10 + np.sin(3 * rows[:, column - 1])
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        model = fastbode.fit(rows[:2500], effort=0.5, random_state=0)
    assert model.logpdf(rows[2500:]).mean() > 0  # a Gaussian scores about -13
