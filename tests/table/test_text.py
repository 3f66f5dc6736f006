"""Numbers and times that a frame holds as text or digits, zones, and clocks' origins. Nothing here fits a model."""

import datetime as dt
import zoneinfo

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastbode._data.io.zones import in_utc, on_wall
from fastbode._data.learning import learn
from fastbode._data.text.times import iso_text

from .test_codec import assert_same, reopened

RNG = np.random.default_rng(0)
TIMES = pd.Series(pd.Timestamp("2019-01-01") + pd.to_timedelta(RNG.integers(10**8, size=200), "s"))
AMOUNTS = RNG.integers(-(10**6), 10**7, 200) / 100
YEAR = dt.date.today().year


def frame(cells, dtype=None):
    return pd.DataFrame({"x": pd.Series(cells, dtype=dtype), "other": 1})


def column(cells, kind=None, dtype=None):
    """The kind, and the values."""
    codec, rows = learn(frame(cells, dtype), kind and {"x": kind})[:2]
    return codec.kinds[0], codec.cells(0, rows[:, 0])


@pytest.mark.parametrize(
    ("pattern", "unit"),
    [
        *((pattern, "D") for pattern in ("%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%m/%d/%Y", "%d/%m/%y", "%Y%m%d")),
        *((pattern, "D") for pattern in ("%d-%b-%Y", "%B %d, %Y", "%A, %d %B %Y", "%d%b%Y", "%Y年%m月%d日")),
        *((pattern, "M") for pattern in ("%Y-%m", "%b %Y", "%Y%m")),
        *((pattern, "m") for pattern in ("%m/%d/%Y %I:%M %p", "%Y%m%d%H%M")),
        *((pattern, "s") for pattern in ("%Y-%m-%d %H:%M:%S", "%Y-%m-%dT%H:%M:%S.%fZ", "%Y%m%d%H%M%S")),
        ("%a %b %d %H:%M:%S %Y", "s"),
    ],
)
def test_dates_as_text_are_times_and_come_back_as_written(pattern, unit, tmp_path):
    table = frame([None, *TIMES.dt.strftime(pattern)])
    codec, rows = learn(table)[:2]
    assert codec.kinds[0] == "time"
    assert_array_equal(codec.cells(0, rows[1:, 0]), TIMES.to_numpy().astype(f"M8[{unit}]"))
    assert_same(reopened(codec, tmp_path).decode(rows), table)


@pytest.mark.parametrize(
    "cells",
    [
        ["1/31/2024", "12/3/2024"],
        ["1st May 2024", "22nd August 2024", "13th June 2023"],
        ["31-JAN-2024", "03-FEB-2024"],
        ["8:05 am", "12:30 pm", "12:01 am"],
        ["2024-01-31T13:00:00+02:00", "2024-06-30T01:00:00+02:00"],
        ["2024-01-31 13:00:00.123456789-0330", "2024-01-31 13:00:01.000000001-0330"],
    ],
)
def test_other_times_come_back_as_written(cells):
    codec, rows = learn(table := pl.DataFrame({"x": cells}))[:2]
    assert codec.kinds == ("time",)
    assert_same(codec.decode(rows), table)


@pytest.mark.parametrize(
    ("spell", "scale"),
    [
        ("{:.2f}".format, 1),
        ("{:+.2f}".format, 1),
        ("{:.2f}%".format, 100),
        (lambda x: f"{'-' * (x < 0)}${abs(x):,.2f}", 1),
        (lambda x: f"(£{-x:,.2f})" if x < 0 else f"£{x:,.2f}", 1),
        (lambda x: f"$({-x:,.2f})" if x < 0 else f"${x:,.2f}", 1),
        (lambda x: f"CHF {x:,.2f}".replace(",", "'"), 1),
        (lambda x: f"R$ {x:,.2f}".translate(str.maketrans(".,", ",.")), 1),
        (lambda x: f"{x:,.2f} €".translate(str.maketrans(".,", ",.")), 1),
        (lambda x: f"{x:,.2f}".translate(str.maketrans(".,", ",\xa0")), 1),
    ],
)
def test_numbers_as_text_are_numbers_and_come_back_as_written(spell, scale, tmp_path):
    cells = [*map(spell, AMOUNTS.tolist())]
    codec, rows = learn(frame([*cells, "n/a", ""]))[:2]
    assert codec.kinds[0] == "real"
    assert_allclose(rows[:, 0], [*AMOUNTS / scale, np.nan, np.nan], rtol=1e-15)
    assert_same(reopened(codec, tmp_path).decode(rows + 1e-6), frame([*cells, None, None]))


@pytest.mark.parametrize("dtype", ["int32", "int64", "float64", "Int64", "str"])
def test_dates_as_digits_come_back_as_digits(dtype, tmp_path):
    table = frame(TIMES.dt.strftime("%Y%m%d").astype(int).astype(dtype))
    codec, rows = learn(table)[:2]
    assert_same(reopened(codec, tmp_path).decode(rows), table)
    later = pd.to_datetime(codec.decode(rows + 17)["x"].astype(int).astype(str), format="%Y%m%d")
    assert (later - TIMES.dt.floor("D") == pd.Timedelta("17D")).all()


@pytest.mark.parametrize(
    "values",
    [
        RNG.integers(19_000_000, 21_000_000, 300),
        RNG.integers(190, 210, 300) * 100_000,
        RNG.integers(190_000, 210_000, 300),
        RNG.integers(20, 90, 300) * 10_000,
        100 * RNG.integers(2015, 2025, 300) + RNG.integers(1, 53, 300),
        100 * RNG.integers(2015, 2025, 300) + RNG.integers(1, 5, 300),
    ],
    ids=["amounts", "round amounts", "smaller amounts", "smaller round amounts", "weeks", "quarters"],
)
def test_other_long_integers_are_no_dates(values):
    assert column(values)[0] == column(values.astype(str))[0] == "integer"


@pytest.mark.parametrize(
    "cells",
    [
        ["+44 20 7946 0958", "+44 20 7946 0011"],
        ["+48 123 456 789", "+48 500 100 200"],
        ["+442079460958", "+14155550123"],
        ["555-123-4567", "555.123.4568"],
        ["(030) 1234567", "(040) 7654321"],
        ["01.23.45.67.89", "06.12.12.12.12"],
        ["00501", "90210"],
        ["20-45-77", "40-11-62", "10-10-10"],
        ["2010-11", "2011-12", "2012-13"],
        ["2008-09", "2009-10", "2010-11"],
        [f"{year}-{year % 100 + 1:02}" for year in range(2000, 2013)],
        [*map(str, range(1, 23)), "X"],
        ["1", "2", "3+"],
        [*map(str, range(1, 23)), "X", "Y"],
        [*map(str, range(100, 150)), "136A"],
        ["50-", "55-", "60-"],
        ["May", "June"],
        ["10.0.0.1", "10.0.0.2"],
    ],
)
def test_other_text_is_kept_as_it_is(cells):
    kind, values = column(cells * 3)
    assert (kind, values.tolist()) == ("category", cells * 3)


@pytest.mark.parametrize("cells", [["00501", "90210"], ["TRUE", "FALSE"]])
def test_a_marker_among_codes_or_booleans_is_a_gap_unless_the_kind_is_named(cells):
    assert column([*cells, "NA"])[1].tolist() == [*cells, None]
    assert column([*cells, "NA"], "category")[1].tolist() == [*cells, "NA"]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["01/02/2024", "03/04/2024"], "'01/02/2024' at row 0.*day or month may come first"),
        (["31/01/2024", "01/31/2024"], "'01/31/2024' at row 1.*order is dmy"),
        (TIMES.dt.strftime("%y/%m/%d"), "day or year may come first"),
        ([f"25/12/{year:02}" for year in range(100)], "century"),
        (["2024-01-31 09:00 EST", "2024-07-31 09:00 EDT", "2024-02-01 09:00 PST"], "PST' at row 2.*another zone"),
        (["1,234", "2,345"], "'1,234' at row 0.*thousands separator.*kinds="),
        (["45.250 €", "120.500 €"], "thousands separator"),
        (["45.250 EUR", "120.500 EUR"], "thousands separator"),
        (["$4.50", "5.50 USD", "£3.20"], "'£3.20' at row 2.*one unit"),
        (["0.4", "41.5", "38.7%"], "'41.5' at row 1.*is in %"),
        ([*map(str, range(0, 60, 3)), "unknown"], "'unknown' at row 20.*not a number.*kinds="),
        ([*TIMES.dt.strftime("%Y%m%d").astype(int), 20240230], "'20240230' at row 200.*not a time.*kinds="),
    ],
)
def test_a_doubt_is_refused_with_its_cause(cells, message):
    with pytest.raises(ValueError, match=message):
        column(cells)


def test_a_kind_or_another_column_settles_a_separator():
    assert column(["45.250 €", "120.500 €"], "integer")[1].tolist() == [45250, 120500]
    assert column(["45.250 €", "120.500 €"], "real")[1].tolist() == [45.25, 120.5]
    assert column(["$1,234", "$2,345"])[1].tolist() == [1234, 2345]
    for beside, first, kind in [(0.5, 1234, "integer"), ("0.5", 1234, "integer"), ("0,5", 1.234, "real")]:
        codec, rows = learn(pd.DataFrame({"x": ["1,234", "2,345"], "y": beside}))[:2]
        assert (rows[0, 0], codec.kinds[0]) == (first, kind)


@pytest.mark.parametrize(("first", "last"), [(-87, -22), (-96, -20), (-70, -65), (-5, 0), (-3, 8), (1, 6)])
def test_years_of_two_digits_get_their_century(first, last):
    years = np.arange(YEAR + first, YEAR + last + 1)
    codec, rows = learn(frame([f"25/01/{year % 100:02}" for year in years]))[:2]
    assert_array_equal(codec.cells(0, rows[:, 0]).astype("M8[Y]").astype(int) + 1970, years)
    assert codec.numbers(0, f"25/01/{years[0] % 100:02}", "y") == rows[0, 0]


def test_a_row_is_read_as_the_training_rows_were():
    codec, _ = learn(pd.DataFrame({"day": ["31/01/2024", "01/03/2024"], "n": ["1.234,5", "7,25"]}))[:2]
    rows = codec.encode({"day": "02/03/2024", "n": "1.234"})[0]
    assert (codec.cells(0, rows[0, 0]), rows[0, 1]) == (np.datetime64("2024-03-02"), 1234)


def test_a_fill_takes_the_form_of_the_column_that_it_goes_into():
    codec, rows = learn(pd.DataFrame({"day": ["2024-01-31", "2024-02-03"], "share": ["41.5%", "7.0%"]}))[:2]
    mask = np.array([[True, True], [False, False]])
    for days, shares in [
        (["31 Jan 2024", "3 Feb 2024"], ["0.415", "0.07"]),
        ([20240131.0, 20240203.0], ["41.50 %", "7.00 %"]),
        (pd.to_datetime(["2024-01-31", "2024-02-03"]), rows[:, 1]),
    ]:
        table = pd.DataFrame({"day": days, "share": shares})
        assert_same(codec.fill(table.mask(mask), rows, mask), table)


@pytest.mark.parametrize("zone", ["Europe/Paris", "America/New_York", "Australia/Lord_Howe"])
def test_zones_keep_daylight_saving_after_2038(zone):
    rules = zoneinfo.ZoneInfo(zone)
    days = [dt.datetime(2034, 1, 1, tzinfo=rules) + dt.timedelta(day) for day in range(0, 3000, 7)]
    codec, rows = learn(pa.table({"x": days}))[:2]
    assert_array_equal(np.diff(rows[:, 0]), 7)
    assert codec.answers(0, rows[:, 0] + 1).tolist() == [day + dt.timedelta(1) for day in days]
    assert iso_text(pa.array(days, pa.timestamp("s", zone))).to_pylist() == [f"{day:%Y-%m-%d %X%z}" for day in days]


@pytest.mark.parametrize(
    ("zone", "utc", "wall"),
    [
        ("Europe/Paris", ["2040-03-25T00:59:59", "2040-03-25T01:00"], ["2040-03-25T01:59:59", "2040-03-25T03:00"]),
        ("+02:00", ["2024-01-01T22:30", "NaT"], ["2024-01-02T00:30", "NaT"]),
        ("-03:30", ["0001-01-01T03:30"], ["0001-01-01"]),
    ],
)
def test_a_wall_clock_changes_at_the_right_second(zone, utc, wall):
    utc, wall = np.array(utc, "M8[ms]"), np.array(wall, "M8[ms]")
    assert_array_equal(on_wall(utc, zone), wall)
    assert_array_equal(in_utc(wall, zone), utc)


@pytest.mark.parametrize(("unit", "span"), [("D", 25_000), ("D", 30), ("s", 10**8), ("ms", 10**4), ("ns", 10**16)])
def test_an_origin_does_not_move_with_the_earliest_time(unit, span):
    start, origins = np.datetime64("1931-07-19").astype(f"M8[{unit}]"), set()
    for seed in range(20):
        times = start + np.random.default_rng(seed).integers(span, size=20)
        codec, rows = learn(times)[:2]
        assert_array_equal(codec.decode(rows)[:, 0], times)
        origins.add(codec.all_fields[0].clock)
    assert len(origins) <= 2


def test_a_named_kind_reads_text_among_other_objects():
    assert_array_equal(column([1.5, "2.5", "NA"], "real")[1], [1.5, 2.5, np.nan])


def test_the_zero_of_an_accounting_format_is_a_number():
    assert column([" $1,200.50 ", " $-   ", " $(3.25)"])[1].tolist() == [1200.5, 0, -3.25]


@pytest.mark.parametrize(
    ("pattern", "unset", "dtype"),
    [*(("%Y%m%d", unset, dtype) for unset in ("0", "00000000", "99999999") for dtype in (str, int)),
     ("%Y-%m-%d", "0000-00-00", str)],
)  # fmt: skip
def test_a_date_that_is_not_set_is_a_gap(pattern, unset, dtype):
    is_set = np.arange(200) < 80
    codec, rows = learn(frame(TIMES.dt.strftime(pattern).where(is_set, unset).astype(dtype)))[:2]
    assert_array_equal(codec.cells(0, rows[:, 0]), TIMES.where(is_set).to_numpy().astype("M8[D]"))
    assert_array_equal(codec.decode(rows)["x"].notna(), is_set)


def test_text_among_a_spreadsheets_numbers_or_times_is_read_as_its_file_is():
    for values, kind in [(AMOUNTS.tolist(), "real"), (AMOUNTS.astype(int).tolist(), "integer")]:
        codec, rows = learn(frame([*values, "-", "12"], object), min_count=5)[:2]
        assert codec.kinds[0] == kind
        assert_array_equal(codec.decode(rows)["x"].astype(float), [*values, np.nan, 12])
    kind, values = column([*TIMES.dt.to_pydatetime(), "n/a"], dtype=object)
    assert kind == "time"
    assert_array_equal(values, [*TIMES.to_numpy(), np.datetime64("NaT", "s")])
    phones = frame([*np.random.default_rng(0).integers(10**9, 10**10, 200).tolist(), "n/a"], object)
    assert learn(phones, min_count=5).codec.reported["x"] == "ignore"


def test_a_model_of_numbers_reads_them_from_text():
    codec = learn(pd.DataFrame({"pay": [20_000, 45_000], "size": [1.5, 2.25]})).codec
    assert_array_equal(codec.encode({"pay": ["45.250", "?"], "size": "1.5"})[0], [[45250, 1.5], [np.nan, 1.5]])
    for row in ({"pay": "45.000", "size": 1}, {"pay": 1, "size": "45.250 €"}):
        with pytest.raises(ValueError, match="thousands separator"):
            codec.encode(row)


def test_a_day_may_end_at_24():
    values = column(["2024-01-31 23:00", "2024-01-31 24:00"])[1]
    assert_array_equal(values, np.array(["2024-01-31T23", "2024-02-01"], "M8[s]"))
