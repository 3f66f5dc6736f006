"""Columns keep labels that are no text, and a near miss of a name or a level is refused."""

import datetime
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

import fastbode
from fastbode import BoostedDensity
from fastbode._data.codec import from_section
from fastbode._data.io import frames, names
from fastbode._data.learning import learn
from fastbode.estimators import Imputer, OutlierDetector, TableEstimator

RNG = np.random.default_rng(0)
ROWS = RNG.normal(size=(200, 3)).cumsum(axis=1) + np.array([0, 50, 100])
YEARS = pd.DataFrame(ROWS, columns=[2021, 2022, 2023])
BILLS = pd.DataFrame({
    "bill": ROWS[:, 1], "tip": ROWS[:, 2], "x2": np.where(ROWS[:, 0] > 1, np.nan, ROWS[:, 0]),
    "segment": pd.Categorical(RNG.choice(["direct", "online"], 200), ["direct", "online", "onsite"]),
})  # fmt: skip


def fit(table, **settings):
    return fastbode.fit(table, effort=0.05, random_state=0, **settings)


@pytest.fixture(scope="module")
def years():
    return fit(YEARS)


@pytest.fixture(scope="module")
def bills():
    return fit(BILLS)


@pytest.mark.filterwarnings("error")
def test_answers_carry_numeric_labels(years, tmp_path):
    years.save(tmp_path / "model")
    hidden = YEARS.mask(np.eye(200, 3, dtype=bool))[:5]
    for model in (years, fastbode.load(tmp_path / "model"), pickle.loads(pickle.dumps(years))):
        for found in (model.sample(2), model.explain(YEARS[:2]), model.impute(hidden), model.kinds):
            assert [*found] == [*model.columns] == [2021, 2022, 2023]
        assert model.sample(2, given={2022: 51.0})[2022].tolist() == [51, 51]
    assert years.impute(hidden, where=hidden.isna()[[2022]]).isna().sum().tolist() == [1, 0, 1]


@pytest.mark.parametrize(
    "labels",
    [
        [3, 1, 2],
        [0.5, 1.0, 2.5],
        ["total", 2021, "2022"],
        [("a", 1), ("a", 2), ("b", 1)],
        pd.date_range("2021", periods=3),
        [datetime.date(2021, month, 1) for month in (1, 2, 3)],
    ],
    ids=str,
)
def test_labels_of_any_kind_are_saved(labels):
    table = pd.DataFrame(ROWS, columns=labels)
    codec = from_section(learn(table)[0].to_section())
    assert [*codec.decode(ROWS).columns] == [*labels]
    assert_array_equal(codec.encode(table.iloc[:, ::-1])[0], ROWS)
    assert [codec.index(label) for label in labels] == [0, 1, 2]


def test_a_joint_model_saves_its_labels(tmp_path):
    BoostedDensity(0, bounds={2022: (0, None)}).fit(YEARS).density_.save(tmp_path / "model")
    density = fastbode.load(tmp_path / "model")
    assert (density.columns, density.bounds) == ((2021, 2022, 2023), {2022: (0, None)})


def test_a_plot_is_labelled_by_number_and_aligns_its_weights(years):
    figure, plot = pytest.importorskip("matplotlib.figure"), pytest.importorskip("fastbode.plot")
    weights, axes = np.exp(YEARS[2021]), figure.Figure().subplots(2)
    for ax, own in zip(axes, (weights[::-1], weights.to_numpy()), strict=True):
        plot.curve(years, 2022, data=YEARS, weights=own, ax=ax)
    assert axes[0].get_xlabel() == "2022"
    assert_array_equal(*(ax.patches[0].get_path().vertices for ax in axes))


def test_a_column_keeps_its_number_when_an_earlier_one_is_left_out():
    codec, rows = learn(pd.DataFrame(ROWS), {0: "ignore"})[:2]
    assert [*codec.decode(rows).columns] == [1, 2]


@pytest.mark.parametrize("make", [fit, lambda table: BoostedDensity(0, random_state=0).fit(table).density_])
def test_later_tables_are_matched_by_numeric_labels(make):
    model = make(YEARS)
    expected, other = model.logpdf(ROWS), YEARS[[2023, 2021, 2022]]
    for table in (other, other.rename(columns=str), other.assign(note="x"), pd.DataFrame(ROWS), dict(other.items())):
        assert_array_equal(model.logpdf(table), expected)
    for row in (other.iloc[0], other.iloc[0].to_dict(), pd.Series(ROWS[0])):
        assert model.logpdf(row) == pytest.approx(expected[0], abs=1e-3)
    for first in (2022, 2031):
        with pytest.raises(ValueError, match="lack the model's columns"):
            model.logpdf(pd.DataFrame(ROWS, columns=range(first, first + 3)))


def test_a_key_is_a_label_before_it_is_a_position(years):
    assert len({years.predict(YEARS[:1], key, 0).mean()[0] for key in (2022, "2022", 1, -2)}) == 1
    table = pd.DataFrame(ROWS, columns=[1, 2, 3])
    model = fit(table, bounds={1: (-9, 9), 2: (40, 60)}, kinds={3: "ignore"})
    assert model.kinds == {1: "real", 2: "real", 3: "ignore"}
    assert model.predict(table[[2]], 1).mean().mean() == pytest.approx(0, abs=0.3)
    assert model.logpdf([[0, 59], [0, 61]]).tolist()[1:] == [-np.inf]
    for bounds in ({1: (-9, 9), 3: (0, None)}, {0: (-9, 9), 2: (0, None)}):
        assert BoostedDensity(0, bounds=bounds).fit(table).density_.bounds == {1: (-9, 9), 3: (0, None)}
    with pytest.raises(ValueError, match="their labels or their positions"):
        model.logpdf(pd.DataFrame(ROWS))
    assert fit(pd.DataFrame(np.c_[np.arange(200) // 5, ROWS]), groups=0).columns == (1, 2, 3)


def test_the_imputer_needs_numbered_columns_in_order():
    imputer = Imputer(effort=0.05, random_state=0).fit(YEARS)
    assert imputer.transform(YEARS).equals(YEARS)
    with pytest.raises(ValueError, match="in their order"):
        imputer.transform(YEARS[[2022, 2021, 2023]])


@pytest.mark.parametrize(
    ("first", "second", "is_near"),
    [
        *(
            ("total_bill", other, True)
            for other in ("Total Bill", "totalBill ", "totalbil", "total.blil", "tótal-bill")
        ),
        *(("bill", other, True) for other in ("BILL", "bil", "bills", "biil", "ibll", "bill ($)")),
        ("age", "aeg", True),
        ("x2", "X_02", True),
        ("2021", "2021.0", True),
        ("price_2024", "prise 2024", True),
        *((*pair.split(), False) for pair in ("x2 x3", "price_2024 price_2023", "x1_1 x11", "pos_x pos_y", "x y")),
        *((*pair.split(), False) for pair in ("max_height max_weight", "price price_b", "t_min t_max", "tip top")),
        ("%", "#", False),
    ],
)
def test_what_is_a_near_miss(first, second, is_near):
    words = names.words_of(first), names.words_of(second)
    assert names.are_near(*words) == names.are_near(*words[::-1]) == is_near


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.from_pandas, pa.table, lambda rows: rows.iloc[0]])
def test_an_absent_column_beside_a_near_miss_is_refused(bills, frame):
    rows = frame(BILLS[:3].rename(columns={"bill": "Bill"}))
    for ask in (lambda: bills.predict(rows, "tip"), lambda: bills.impute(rows), lambda: bills.sample(given=rows)):
        with pytest.raises(ValueError, match="lacks column 'bill', but has 'Bill'"):
            ask()


def test_honest_extra_columns_are_passed_over(bills):
    rows = BILLS[:3].drop(columns=["x2", "tip"])
    extras = rows.assign(x3=1.0, Bill=0.0, Tip=0.0)  # beside a column that is there, and the one asked for
    assert_array_equal(bills.predict(extras, "tip", 0).mean(), bills.predict(rows, "tip", 0).mean())
    with pytest.raises(ValueError, match="none of the model's columns"):
        bills.sample(given=extras[["x3"]])


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"segment": "Direct"}, "'Direct' at row 0, column 'segment'.*the nearest is 'direct'"),
        ({"segment": ["direct", "onsite"]}, "'onsite' at row 1, column 'segment'.*the nearest is 'online'"),
        ({"segment": None}, "a gap at row 0, column 'segment', which had no gaps"),
        (pd.DataFrame({"bill": [50, np.nan]}), "a gap at row 1, column 'bill', which had no gaps"),
    ],
)
def test_a_condition_that_would_be_ignored_is_refused(bills, given, message):
    with pytest.raises(ValueError, match=message):
        bills.sample(given=given)


def test_a_condition_that_a_draw_could_not_follow_is_refused():
    days = np.datetime64("2024-01-01") + RNG.integers(99, size=200)
    model = fit({"year": np.full(200, 2024), "small": ROWS[:, 1].astype(np.int8), "day": days})
    given = {"year": 2024, "small": 50, "day": datetime.date(2024, 2, 1)}
    assert model.sample(given=given).tolist() == [(*given.values(),)]
    for key, value in {"year": 2025, "small": 300, "day": datetime.datetime(2024, 2, 1, 13)}.items():
        with pytest.raises(ValueError, match=f"given holds {value} at row 0, column '{key}'"):
            model.sample(given={key: value})


def test_other_questions_take_unseen_levels_and_a_known_gap_is_a_condition(bills):
    rows = BILLS[:3].assign(segment="Direct", tip=np.nan)
    with pytest.warns(UserWarning, match="taken as unknown"):
        assert np.isfinite([bills.impute(rows).tip, bills.predict(rows, "tip").mean(), bills.logpdf(rows)]).all()
    assert bills.sample(5, given={"x2": None}, random_state=0).x2.isna().all()


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table, dict])
def test_a_wide_table_is_refused_before_its_columns_are_read(frame, monkeypatch):
    table = frame({f"c{place}": ROWS[:3, 0] for place in range(20_000)})
    monkeypatch.setattr("fastbode._data.codec.read", None)
    monkeypatch.setattr(frames, "real_values", None)
    for estimator in (BoostedDensity(), TableEstimator(), Imputer(), OutlierDetector()):
        with pytest.raises(ValueError, match=r"number of columns.*256"):
            estimator.fit(table)
