"""pandas, Polars and Arrow tables are read by name."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from fastbode import MLP, BoostedDensity, load

pytestmark = pytest.mark.filterwarnings("error")

ROWS = np.random.default_rng(0).normal(size=(200, 2)) * [1, 10]
TABLE = {"size": ROWS[:, 0], "column_names": ROWS[:, 1]}  # both are also attributes of some frames
SWAPPED = {"note": ["text"] * 200, **dict(reversed(TABLE.items()))}


def records(table):
    return np.rec.fromarrays(list(table.values()), names=list(table))


KINDS = pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table, records])


def fit(rows, X_val=None, **options):
    return BoostedDensity(0, **options, random_state=0).fit(rows, X_val=X_val)


@pytest.fixture(scope="module")
def named():
    return fit(pd.DataFrame(TABLE))


@KINDS
def test_names_are_kept_and_order_does_not_matter(frame):
    model, expected = fit(frame(TABLE)), fit(ROWS).score_samples(ROWS)
    assert list(model.feature_names_in_) == list(model.density_.columns) == list(TABLE)
    assert "size, column_names" in repr(model.density_)
    for rows in (frame(TABLE), frame(SWAPPED), ROWS):
        np.testing.assert_array_equal(model.score_samples(rows), expected)
        np.testing.assert_array_equal(model.density_.logpdf(rows), expected)
    assert fit(frame(TABLE), frame(SWAPPED)).score(ROWS) == fit(ROWS, ROWS).score(ROWS)


@KINDS
def test_a_missing_or_text_column_is_named(named, frame):
    with pytest.raises(ValueError, match=r"lack the model's columns \['column_names'\]"):
        named.score_samples(frame({"size": ROWS[:, 0], "other": ROWS[:, 1]}))
    with pytest.raises(ValueError, match="row 0, column 'note'"):
        fit(frame(SWAPPED))


def test_a_labelled_row_is_read_by_name(named):
    density, row = named.density_, {"column_names": 7.0, "size": 0.5}
    assert density.logpdf(row) == density.logpdf(pd.Series(row)) == density.logpdf([0.5, 7])
    single = fit(pd.DataFrame({"size": ROWS[:, 0]})).density_
    assert single.logpdf(row) == single.logpdf(0.5)


def test_numbered_columns_are_never_misread():
    frame = pd.DataFrame(ROWS)
    model = fit(frame)
    assert model.density_.columns is None and model.score(frame) == model.score(ROWS)
    for use in (model.score_samples, model.density_.logpdf):
        with pytest.raises(ValueError, match="numbered out of order"):
            use(frame[[1, 0]])


def test_labels_that_are_not_strings_are_matched_too():
    frame = pd.DataFrame(ROWS, columns=pd.MultiIndex.from_tuples([("a", "min"), ("a", "max")]))
    model = fit(frame)
    assert model.score(frame.iloc[:, ::-1]) == model.score(ROWS)


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (pd.DataFrame({"a": [1.0, 2, 4], "b": pd.array([1, None, 3], "Int64")}), "row 1, column 'b'"),
        (pl.DataFrame({"a": [1.0, 2, 4], "b": [1, None, 3]}), "row 1, column 'b'"),
        (pd.DataFrame({"a": [1.0, 2, 4], "b": pd.date_range("2020", periods=3)}), "'b' holds dates"),
        (pl.DataFrame({"a": [1.0, 2, 4], "b": pl.Series([1, 2, 9]).cast(pl.Date)}), "'b' holds dates"),
        (pd.DataFrame(ROWS, columns=["a", "a"]), "more than once"),
        (pd.DataFrame({"a": ROWS[:, 0], "b": 1}), "column 'b': every value is the same"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unusable_columns_are_named(frame, message):
    with pytest.raises(ValueError, match=message):
        fit(frame)


def test_settings_take_names_and_a_refit_forgets_them():
    model = fit(pl.DataFrame(TABLE), bounds={"size": (-9, None)}, resolution={"column_names": 2})
    assert (model.density_.bounds, model.resolution_) == ({"size": (-9, None)}, {"column_names": 2})
    assert not hasattr(model.set_params(bounds=None, resolution=None).fit(ROWS), "feature_names_in_")


def test_one_column_is_picked_from_a_labelled_row_but_a_column_stays_a_column(named):
    row, single = pd.Series({"column_names": 7.0, "size": 0.5}), named.density_.conditional({"column_names": 7})
    np.testing.assert_array_equal(single.logpdf(row), single.logpdf([0.5]))
    np.testing.assert_array_equal(single.logpdf(pd.Series({"p": 7.0, "q": 0.5})), single.logpdf([7, 0.5]))


def test_a_labelled_scale_is_read_by_name(named):
    first, second = (
        named.density_.metropolis(4, 5, scale=scale, random_state=0).draws
        for scale in ([0.5, 7], pd.Series({"column_names": 7, "size": 0.5}))
    )
    np.testing.assert_array_equal(first, second)


def test_a_network_trained_on_a_frame_reads_frames_by_name():
    network = MLP((4,), n_steps=10).train(pd.DataFrame(TABLE), ROWS + 1, random_state=0)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(network))(pd.DataFrame(SWAPPED)), network(ROWS))


def test_booleans_can_be_given(named):
    density = named.density_
    assert density.conditional({"size": np.True_}).logpdf(3) == density.conditional({"size": 1}).logpdf(3)
    assert density.probability({"size": False}, None, 0) == density.probability({"size": 0}, None, 0)


@pytest.mark.parametrize(
    "frame",
    [
        pd.DataFrame({"a": ROWS[:4, 0], "zip": pd.Categorical(["01234", "98765", "55555", "01234"])}),
        pd.DataFrame({"a": ROWS[:4, 0], "zip": ["01234", "98765", "55555", "01234"]}),
        pl.DataFrame({"a": ROWS[:4, 0], "zip": pl.Series(["1", "9", "5", "1"], dtype=pl.Categorical)}),
        pa.table({"a": ROWS[:4, 0], "zip": pa.array(["1", "9", "5", "1"]).dictionary_encode()}),
    ],
    ids=["pandas", "codes as text", "Polars", "Arrow"],
)
def test_categories_of_digits_are_not_numbers(frame):
    with pytest.raises(ValueError, match="column 'zip', which is a category"):
        fit(frame)


@pytest.mark.parametrize("dtype", ["category", "Float64", str, object])
def test_numbers_are_read_in_any_container(dtype):
    assert fit(pd.DataFrame(TABLE).astype({"size": dtype})).score(ROWS) == fit(ROWS).score(ROWS)


def test_what_is_known_of_the_columns_is_saved(tmp_path):
    table = pd.DataFrame({"count": np.round(ROWS[:, 1]), "paid": np.maximum(ROWS[:, 0], 0)})
    with pytest.warns(UserWarning, match="point mass"):
        density = fit(table, bounds={"paid": (0, None)}).density_
    density.save(tmp_path / "model")
    count, paid = (schema := load(tmp_path / "model")._schema).columns
    assert schema == density._schema and (count.kind, count.step, paid.low, paid.point_masses) == (
        "integer",
        1,
        0,
        (0,),
    )


def test_columns_that_share_a_number_go_by_position():
    frame = pd.concat([pd.DataFrame(column) for column in ROWS.T], axis=1)
    model = BoostedDensity(0, base="gaussian", random_state=0).fit(ROWS)
    assert model.score(frame) == model.score(ROWS)


def test_a_lazy_frame_is_refused_with_the_way_out():
    with pytest.raises(TypeError, match=r"pass X\.collect\(\)"):
        BoostedDensity(0).fit(pl.LazyFrame(TABLE))
