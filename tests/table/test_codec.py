"""Users' tables to the model's matrix, and back."""

import dataclasses
import datetime as dt
import pickle
import tracemalloc
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import polars.testing
import pyarrow as pa
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal

import fastbode
from fastbode._data import codec as codecs
from fastbode._data.codec import UNSEEN
from fastbode._data.learning import learn
from fastbode._files import archive

NAN = np.nan
PARIS = "Europe/Paris"
DAY = dt.timedelta(days=1)
STAMPS = [dt.datetime(2024, 3, 30, 1, 2, 3), None, dt.datetime(1969, 10, 27, 4, 5, 6), dt.datetime(2024, 4, 1)]
DATES = [dt.date(2024, 2, 29), None, dt.date(1900, 1, 1), dt.date(9999, 12, 31)]
SPANS = [dt.timedelta(seconds=3), None, dt.timedelta(days=-2), dt.timedelta(0)]
CLOCKS = [dt.time(23, 59, 59), None, dt.time(0), dt.time(12, 30)]
MONEY = [Decimal("0.10"), None, Decimal("-1234.57"), Decimal("3.00")]
INTS, FLOATS, TEXT, BOOLS = [3, None, 0, 100], [0.1, None, -2.5, 7.0], ["é", None, "", "b\0"], [True, None, False, True]

ARROW = [
    *(pa.array(INTS, kind) for kind in ("int8", "uint16", "int64", "uint64")),
    *(pa.array(FLOATS, kind) for kind in ("float32", "float64")),
    *(pa.array(TEXT, kind) for kind in ("string", "large_string", "string_view")),
    *(pa.array(STAMPS, pa.timestamp(unit, zone)) for unit in ("s", "ms", "ns") for zone in (None, PARIS)),
    *(pa.array(SPANS, pa.duration(unit)) for unit in ("s", "ns")),
    *(pa.array(CLOCKS, kind) for kind in (pa.time32("s"), pa.time64("ns"))),
    *(pa.array(DATES, kind) for kind in (pa.date32(), pa.date64())),
    *(pa.array(MONEY, pa.decimal128(digits, 2)) for digits in (6, 38)),
    pa.array(BOOLS),
    pa.nulls(4),
    pa.DictionaryArray.from_arrays(pa.array([2, None, 0, 0], "int8"), ["z", "unused", "a"], ordered=True),
    pa.array(INTS).dictionary_encode(),
]
POLARS = [
    *(pl.Series(INTS, dtype=kind) for kind in (pl.Int8, pl.UInt32, pl.Int64)),
    *(pl.Series(FLOATS, dtype=kind) for kind in (pl.Float32, pl.Float64)),
    *(pl.Series(TEXT, dtype=kind) for kind in (pl.String, pl.Categorical, pl.Enum(["é", "unused", "b\0", ""]))),
    *(pl.Series(STAMPS, dtype=pl.Datetime(unit, zone)) for unit in ("ms", "ns") for zone in (None, PARIS)),
    *(pl.Series(values) for values in (BOOLS, DATES, SPANS, CLOCKS, MONEY, [None] * 4)),
]
PANDAS = [
    *(pd.Series([3, 1, 0, 1], dtype=kind) for kind in ("int8", "uint64", "bool", "float16", "category")),
    *(pd.Series(INTS, dtype=kind) for kind in ("Int8", "UInt64", "float64", "int32[pyarrow]")),
    *(pd.Series(FLOATS, dtype=kind) for kind in ("float32", "Float32", "Float64", "double[pyarrow]")),
    *(pd.Series(TEXT, dtype=kind) for kind in ("str", "string[python]", "string[pyarrow]", pd.ArrowDtype(pa.string()))),
    *(pd.Series(STAMPS, dtype=f"datetime64[{unit}]") for unit in ("s", "ns", f"ms, {PARIS}", "us, UTC")),
    *(pd.Series(v, dtype=object) for v in (INTS, FLOATS, TEXT, BOOLS, DATES, STAMPS, SPANS, CLOCKS, MONEY, [None] * 4)),
    pd.Series(BOOLS, dtype="boolean"),
    pd.Series(["b", NAN, "a", "b"], dtype=object),
    pd.Series(SPANS, dtype="timedelta64[ms]"),
    pd.Series(["b", None, "a", "b"], dtype=pd.CategoricalDtype(["z", "b", "a"], ordered=True)),
    pd.Series(["b", None, "a", "b"], dtype=pd.CategoricalDtype(pd.Index(["b", "a"], dtype=object))),
    pd.Series(STAMPS, dtype=f"datetime64[s, {PARIS}]").astype("category"),
    pd.Series(["a", None, 2, dt.date(2020, 1, 1)], dtype=object),
    pd.Series([1.5, False, "2.5", Decimal("0.1")], dtype=object),
]
TABLES = [
    *(pa.table({"x": column}) for column in ARROW),
    *(pl.DataFrame({"x": column}) for column in POLARS),
    *(pd.DataFrame({"x": column}) for column in PANDAS),
]


def describe(table):
    return (
        f"{type(table).__module__.split('.')[0]}-{table['x'].type if isinstance(table, pa.Table) else table['x'].dtype}"
    )


def assert_same(found, expected):
    assert type(found) is type(expected)
    if isinstance(expected, pd.DataFrame):
        pd.testing.assert_frame_equal(found, expected, check_exact=True)
    elif isinstance(expected, pl.DataFrame):
        polars.testing.assert_frame_equal(found, expected, check_exact=True)
    elif isinstance(expected, pa.Table):
        assert (found.schema, found.to_pydict()) == (expected.schema, expected.to_pydict())
    else:
        assert_array_equal(found, expected, strict=True)


def reopened(codec, folder):
    archive.write(folder / "codec.npz", "table", {"codec": codec.to_section()})
    with archive.read(folder / "codec.npz", ["table"]) as (_, sections):
        return codecs.from_section(sections["codec"])


@pytest.mark.parametrize("kinds", [None, {"x": "category"}], ids=["inferred", "category"])
@pytest.mark.parametrize("table", TABLES, ids=describe)
def test_every_dtype_comes_back(table, kinds, tmp_path):
    learnt, rows = learn(table, kinds)[:2]
    for codec in (learnt, reopened(learnt, tmp_path), pickle.loads(pickle.dumps(learnt))):
        assert_same(codec.decode(rows), table)
        assert_array_equal(codec.encode(table, "X")[0], rows)
        assert_array_equal(codec.numbers(0, codec.cells(0, rows), "y"), rows)
    assert learnt.encode(learnt.decode(rows[:0]), "X")[0].shape == (0, 1)
    for library in ("numpy", "pandas", "polars", "pyarrow"):
        other = dataclasses.replace(learnt, library=library)
        assert_array_equal(learnt.encode(other.decode(rows), "X")[0], rows, library)


@pytest.mark.parametrize("table", TABLES, ids=describe)
def test_every_dtype_is_filled_in_place(table):
    codec, rows = learn(table)[:2]
    filled = codec.fill(table, rows[[0, 2, 0, 0]], np.array([[False], [True], [False], [False]]))
    order = [0, 2, 2, 3]
    if isinstance(table, pa.Table):
        assert_same(filled, pa.concat_tables([table.slice(row, 1) for row in order]))
    else:
        assert_same(
            filled, table[order] if isinstance(table, pl.DataFrame) else table.iloc[order].reset_index(drop=True)
        )
    assert_array_equal(codec.encode(table, "X")[0], rows)


@pytest.mark.parametrize(
    "array",
    [
        np.array([[1, 2], [3, 4]], np.uint8),
        np.array([[0.5, NAN], [1.5, 2]], np.float32),
        np.array([[True, False], [False, False]]),
        np.array([["a", "1"], ["b", "2"]], "U7"),
        np.array([["a", 1, 0.5, DATES[0], True], [None, 2, None, DATES[2], False]], object),
        np.array([["2020-01-01T05"], ["NaT"]], "M8[h]"),
        np.array([(1, "a", 0.5, "2020-01"), (2, "bc", NAN, "2021-03")], "i2, U4, f4, M8[M]"),
    ],
    ids=lambda array: str(array.dtype),
)
def test_an_array_comes_back(array, tmp_path):
    codec, rows = learn(array)[:2]
    for found in (reopened(codec, tmp_path).decode(rows), codec.fill(array, rows, np.ones(rows.shape, bool))):
        assert (found.dtype, repr(found.tolist())) == (array.dtype, repr(array.tolist()))


def test_the_matrix():
    table = {
        "n": INTS,
        "x": FLOATS,
        "s": ["b", None, "a", "b"],
        "b": BOOLS,
        "d": [DATES[0], None, *[DATES[0] + 2 * DAY] * 2],
    }
    expected = [[3, 0.1, 1, 1, 326], [NAN] * 5, [0, -2.5, 0, 0, 328], [100, 7, 1, 1, 328]]  # days from 2023-04-09
    for make in (pd.DataFrame, pl.DataFrame, pa.table):
        codec, rows = learn(make(table))[:2]
        assert_array_equal(rows, expected)
        assert codec.reported == {"n": "integer", "x": "real", "s": "category", "b": "category", "d": "time"}
        assert (codec.n_levels, codec.levels(2).tolist(), codec.label(2)) == ((0, 0, 2, 2, 0), ["a", "b"], "column 's'")
    assert_array_equal(learn([list(row) for row in zip(*table.values(), strict=True)])[1], expected)
    assert_array_equal(learn(np.ma.masked_equal([[1, 2], [3, 9]], 9))[1], [[1, 2], [3, NAN]])
    assert_array_equal(learn(np.array(["a", None, NAN, pd.NA, pd.NaT], object))[1][:, 0], [0, NAN, NAN, NAN, NAN])


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        (np.arange(20), "ignore"),
        (np.arange(20.0)[::-1], "ignore"),
        (np.delete(np.arange(500, 600), [3, 40, 41]), "ignore"),
        (np.arange(1, 21).astype(str), "ignore"),
        (np.arange(20.0)[::-1] ** 2, "integer"),
        (np.sort(np.random.default_rng(0).permutation(5000)[:1000]), "integer"),
        (np.arange(58, 73), "integer"),
        (np.random.default_rng(0).permutation(20) + 2**60, "ignore"),
        (np.random.default_rng(0).permutation(200_000)[:150_000], "ignore"),
        (np.random.default_rng(0).permutation(np.arange(-100, 100, dtype=np.int8)), "ignore"),
        (np.array([10**30 + i for i in range(20)]), "ignore"),
        (np.array([f"name {i % 19}" for i in range(20)]), "ignore"),
        (np.arange(5), "integer"),
        (np.random.default_rng(0).permutation(5000)[:1000], "integer"),
        (np.r_[np.arange(1 << 16), np.arange(1 << 16)], "integer"),
        (np.r_[0, 2:20, 5, 21], "integer"),
        (np.array(list("abcde")), "category"),
        (np.array([f"name {i % 15}" for i in range(20)]), "category"),
        (np.arange(20) + 0.5, "real"),
        (np.arange(20) * 1e20, "real"),
        (np.r_[np.zeros(1 << 17), 0.5], "real"),
        (np.full(20, NAN), "real"),
        (np.array([1, np.inf]), "real"),
        (np.arange(20).astype("M8[D]"), "time"),
    ],
)
def test_kinds_follow_from_the_values(values, kind):
    table = pd.DataFrame({"id": values, "constant": 1})
    learnt = learn(table)
    assert learnt.codec.reported == {"id": kind, "constant": "integer"} and bool(learnt.reasons) == (kind == "ignore")


def test_columns_that_are_left_out():
    table = pd.DataFrame({"row": range(12), "x": 0.5, "name": list("abcdefghijkl"), "junk": [[1]] * 12, "y": 2})
    with pytest.warns(UserWarning, match="left out column 'row', column 'name':") as caught:
        fastbode.fit(table, kinds={3: "ignore"}, effort=0.01)
    codec, rows = learn(table, {3: "ignore"})[:2]
    assert (len(caught), codec.names, codec.index(4), codec.reported["row"]) == (1, ("x", "y"), 1, "ignore")
    for given in (table, table.to_numpy(), rows, table[["y", "x"]]):
        assert_array_equal(codec.encode(given, "X")[0], rows)
    with pytest.raises(ValueError, match="column 'name' was left out"):
        codec.index("name")
    assert learn(table, {"row": "integer", "name": "category", "junk": "ignore"})[0].dim == 4


def test_a_numeric_array_is_not_copied(tmp_path):
    array = np.lib.format.open_memmap(tmp_path / "x.npy", "w+", np.float32, (2_000_000, 2))
    array[:] = np.random.default_rng(0).integers(1000, size=array.shape)
    tracemalloc.start()
    codec, rows = learn(array)[:2]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert codec.kinds == ("integer", "integer") and peak < array.nbytes / 8
    assert np.shares_memory(rows, array) and np.shares_memory(codec.encode(array[5], "X")[0], array)


@pytest.mark.parametrize(
    ("table", "kinds", "error", "message"),
    [
        (np.empty((0, 3)), None, ValueError, r"0 sample\(s\) \(shape=\(0, 3\)\)"),
        (np.empty((3, 0)), None, ValueError, r"0 feature\(s\)"),
        (np.ones((2, 2, 2)), None, ValueError, "must be 2-D"),
        ([[1, 2], [3]], None, ValueError, "rectangular"),
        (scipy.sparse.eye(3).tocsr(), None, TypeError, "sparse"),
        (pl.LazyFrame({"x": [1]}), None, TypeError, "collect"),
        (np.ones((2, 2), complex), None, ValueError, "Complex data not supported"),
        (pd.DataFrame({"x": [1j]}), None, ValueError, "Complex data not supported.*column 'x'"),
        (np.array([[1, {}]], object), None, TypeError, "row 0, column 1.*argument must be a string.* number"),
        (pl.DataFrame({"x": [[1]]}), None, ValueError, "list.*column 'x'"),
        (pa.table({"x": [{"a": 1}]}), None, ValueError, "struct.*column 'x'"),
        (pa.table({"x": [b"a"]}), None, ValueError, "binary.*column 'x'"),
        (pd.DataFrame({"x": pd.period_range("2020", periods=2, freq="M")}), None, ValueError, "period.*column 'x'"),
        (np.ones((1, 257)), None, ValueError, "number of columns.*256"),
        (np.arange(100_001), {0: "category"}, ValueError, "100,001 levels"),
        (np.array([0, 2**53 + 1]), None, ValueError, "row 1, column 0, which float64 cannot hold"),
        ([1, 10**400], None, ValueError, "row 1, column 0, which float64 cannot hold"),
        (np.arange(20), None, ValueError, "no column is left.*kinds="),
        (["1", "1", "one"], {0: "real"}, ValueError, "'one' at row 2, column 0"),
        (["2020-01-01", "1/2/2020"], {0: "time"}, ValueError, "'1/2/2020' at row 1, column 0"),
        ([1, 1.5], {0: "integer"}, ValueError, "'1.5' at row 1, column 0.*whole"),
        ([1, 2], {0: "time"}, ValueError, "not a time"),
        (DATES, {0: "real"}, ValueError, "a time, not a number"),
        ([STAMPS[0], STAMPS[0].replace(tzinfo=dt.UTC)], None, ValueError, "with and without a zone"),
        ([1, 2], {0: "text"}, ValueError, "kind of column 0 must be one of"),
        ([1, 2], {"x": "real"}, ValueError, "no column 'x'"),
        ([1, 2], ["real"], ValueError, "must be a dict"),
    ],
)
def test_bad_tables_are_refused(table, kinds, error, message):
    with pytest.raises(error, match=message):
        learn(table, kinds)


def test_a_named_kind_reads_text_or_keeps_it(tmp_path):
    table = pl.DataFrame({"n": ["7", None, "10"], "x": ["0.5", "2", None], "d": ["2024-01-31", None, "2024-02-02"]})
    assert learn(table, dict.fromkeys("nxd", "category"))[0].levels(0).tolist() == ["10", "7"]
    codec, rows = learn(table, {"n": "integer", "x": "real", "d": "time"})[:2]
    assert_array_equal(rows, [[7, 0.5, 297], [NAN, 2, NAN], [10, NAN, 299]])
    assert_same(reopened(codec, tmp_path).decode(rows), table)
    with pytest.raises(ValueError, match="y holds 'x' at row 0, column 0, where the model has numbers"):
        learn([1.5])[0].numbers(0, "x", "y")


@pytest.mark.parametrize(
    ("step", "number"), [("2D", 2), ("1h", 3600), ("5ms", 5), ("7us", 7), ("1ns", 1), (f"{2**54 - 2}ns", 2**54 - 2)]
)
def test_times_are_whole_numbers_of_the_coarsest_unit(step, number):
    start = pd.Timestamp("2024-01-01 09:00:00.123456789")
    table = pd.DataFrame({"t": [start, start + pd.Timedelta(step)]})
    codec, rows = learn(table)[:2]
    assert int(rows[1, 0]) - int(rows[0, 0]) == number
    assert codec.width(0, pd.Timedelta(step), "resolution") == number
    assert codec.numbers(0, table.t[1], "y") == rows[1, 0]
    assert_same(codec.decode(rows), table)


def test_local_midnights_are_days():
    table = pd.DataFrame({"t": pd.date_range("2024-03-29", periods=5, tz=PARIS)})
    codec, rows = learn(table)[:2]
    assert_array_equal(rows[:, 0] - rows[0, 0], range(5))
    assert_same(codec.decode(rows), table)
    day = table.t[4]
    for same in (day, day.tz_convert("Asia/Tokyo"), day.date(), day.to_datetime64(), "2024-04-02", "2024-04-01T22:00Z"):
        assert codec.numbers(0, same, "y") == rows[4, 0]
    assert codec.cells(0, rows[4, 0] + 0.5) == np.datetime64("2024-04-02T10:00")
    with pytest.raises(ValueError, match="times with a zone"):
        learn(DATES)[0].numbers(0, day, "y")
    with pytest.raises(ValueError, match="durations, column 't', where the model has dates"):
        codec.numbers(0, DAY, "y")
    with pytest.raises(ValueError, match="must be a timedelta"):
        codec.width(0, 1, "resolution")


def test_tables_are_read_whatever_their_dtypes():
    codec, *_ = learn(
        pd.DataFrame({"s": pd.Categorical(["b", "a"], ["b", "a"]), "k": [1, 5], "x": 0.5}), {"k": "category"}
    )
    cells = {"extra": [b"1", b"2"], "x": [2, 3], "k": [5.0, 1.5], "s": ["a", "new"]}
    expected = [[1, 1, 2], [UNSEEN, UNSEEN, 3]]
    frames = pd.DataFrame(cells).astype({"s": "category"}), pl.DataFrame(cells), pa.table(cells)
    for table in (*frames, cells, [["a", 5, 2], ["new", 2, 3]]):
        assert_array_equal(codec.encode(table, "X")[0], expected)
    for row in (frames[0].iloc[0], {"s": "a", 1: 5, "x": 2}, ["a", 5, 2]):
        assert_array_equal(codec.encode(row, "X")[0], expected[:1])
    rows, present = codec.encode({"s": "a", "x": [1, None]}, "given", partial=True)
    assert_array_equal(rows, [[1, NAN, 1], [1, NAN, NAN]])
    assert present.tolist() == [True, False, True]
    for table, message in [
        ({"s": "a"}, r"lack.*\['k', 'x'\]"),
        ([[1, 2]], "2 features"),
        ({"s": [], "x": [1]}, "one length"),
    ]:
        with pytest.raises(ValueError, match=message):
            codec.encode(table, "X")


def test_draws_are_clipped_to_the_dtype():
    kinds = pa.uint8(), pa.int64(), pa.float32(), pa.decimal128(4, 2), pa.date32(), pa.time32("s")
    values = 1, 1, 0.5, Decimal(1), DATES[0], CLOCKS[0]
    codec, _ = learn(pa.table({str(kind): pa.array([value], kind) for kind, value in zip(kinds, values, strict=True)}))[
        :2
    ]
    low, high, near = (
        list(row.values()) for row in codec.decode(np.tile([[-np.inf], [1e300], [1.626]], 6)).to_pylist()
    )
    most = float(np.finfo(np.float32).max)
    assert low == [0, -(2**63), -most, Decimal("-99.99"), dt.date.min, dt.time(0)]
    assert high == [255, 2**63 - 1024, most, Decimal("99.99"), dt.date.max, dt.time(23, 59, 59)]
    assert near == [2, 2, np.float32(1.626), Decimal("1.63"), dt.date(2023, 4, 11), dt.time(0, 0, 2)]
    assert codec.cells(0, 1.626) == 1.626


def test_filling_widens_only_what_it_must():
    codec, *_ = learn(
        pd.DataFrame({"s": ["a", "b"], "t": ["a", "b"], "n": [1, 300], "x": 0.5, "y": 0.5, "d": STAMPS[0]})
    )
    rows, mask = np.tile([1, 1, 300, 0.1, 0.5, codec.numbers(5, STAMPS[0], "d")], (2, 1)), np.tile([[False], [True]], 6)
    table = pd.DataFrame(
        {"y": [1, None], "extra": [2**60 + 1, 0], "x": [2, None], "n": [1, None], "t": NAN, "s": ["a", None]}
    )
    table = table.astype({"y": "Int64", "x": "float32", "n": "Int8", "s": "category"}).set_axis([7, 7])
    table["d"] = [DATES[0], None]
    before = table.copy()
    expected = pd.DataFrame(
        {"y": [1, 0.5], "extra": [2**60 + 1, 0], "x": [2, 0.1], "n": [1, 300], "t": [None, "b"], "s": ["a", "b"]}
    )
    expected = expected.astype({"y": "Float64", "x": "float32", "n": "Int64", "s": "category"}).set_axis([7, 7])
    expected["d"] = np.array([DATES[0], STAMPS[0]], object)
    assert_same(
        codec.fill(table, rows, mask),
        expected.astype({"d": object}).assign(d=pd.Series([DATES[0], STAMPS[0]], [7, 7], object)),
    )
    assert_same(table, before)

    table = pl.DataFrame(
        {"s": pl.Series(["a", None], dtype=pl.Enum(["a"])), "t": None, "x": [NAN, None], "d": [DATES[0], None]}
    )
    expected = {"s": pl.Series(["a", "b"], dtype=pl.Enum(["a", "b"])), "t": [None, "b"], "x": [NAN, 0.1]}
    assert_same(codec.fill(table, rows, mask), pl.DataFrame(expected | {"d": [dt.datetime(2024, 2, 29), STAMPS[0]]}))
    assert codec.fill({"s": None, "other": 1}, rows[:1], mask[1:]) == {"s": "b", "other": 1}
    assert codec.fill(pd.Series({"s": None, "n": NAN}), rows[:1], mask[1:]).to_dict() == {"s": "b", "n": 300}


def test_masks_and_answers_follow_the_callers_table():
    table = pd.DataFrame({"y": [0.5, 1.5], "extra": 0, "x": 0.5}, index=["p", "q"])
    codec, _ = learn(table[["x", "y"]])[:2]
    expected = [[False, True], [False, False]]
    for where in (pl.DataFrame({"y": [True, None]}), table[["y", "extra"]] < 1, np.array([[1, 1, 0], [0, 1, 0]], bool)):
        assert_array_equal(codec.mask(where, table), expected)
    for where, message in [
        (np.ones((2, 2), bool), "shape"),
        (table, "True or False"),
        ({"z": [True] * 2}, "no column 'z'"),
    ]:
        with pytest.raises(ValueError, match=message):
            codec.mask(where, table)
    assert_same(codec.like(table, np.eye(2)), pd.DataFrame(np.eye(2), table.index, ["x", "y"]))
    assert_same(codec.like(pa.table({"x": [1, 2]}), np.eye(2)), pa.table({"x": [1.0, 0], "y": [0.0, 1]}))


def test_levels_keep_their_types(tmp_path):
    levels = [1, "1", 2.5, 10**30, "\ud800{}", DATES[0], STAMPS[0], CLOCKS[0], SPANS[2], False]
    codec, rows = learn(levels * 2)[:2]
    assert repr(reopened(codec, tmp_path).decode(rows)[:, 0].tolist()) == repr(levels * 2)
    codec, _ = learn(pa.table({"x": pa.array([1.5, NAN]).dictionary_encode()}))[:2]
    assert reopened(codec, tmp_path).levels(0).tolist() == [1.5]
    assert learn([[2**60 + 1, 0.5], [2**60 + 3, 0.5]], {0: "category"})[0].levels(0).tolist() == [2**60 + 1, 2**60 + 3]
    bins = pd.DataFrame({"x": pd.cut([1, 5, 9], [0, 3, 6, 10])})
    codec, rows = learn(bins)[:2]
    assert_same(codec.decode(rows), bins)
    assert_array_equal(reopened(codec, tmp_path).encode(bins, "X")[0][:, 0], [0, 1, 2])
