"""A file and a frame are read alike, and what the commands write into a column takes its form."""

import csv
import datetime
import io
import re
import zoneinfo
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

import fastbode
from fastbode._cli import main

QUICK = ["--effort", "0.05", "--seed", "0"]
FORMS = {
    "share": r"\d+\.\d%",
    "price": r"\$\d{1,3}(,\d{3})*\.\d\d",
    "born": r"\d\d/\d\d/\d\d",
    "joined": r"20\d\d(0\d|1[012])[0-3]\d",
    "seen": r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d",
    "pay": r"\d+",
    "size": r"\d+\.\d\d",
    "unit": "mPa|MPa|kPa",
}


def staff(n_rows=300):
    rng = np.random.default_rng(0)

    def times(start, span, unit, pattern):
        return (pd.Timestamp(start) + pd.to_timedelta(rng.integers(span, size=n_rows), unit)).strftime(pattern)

    table = pd.DataFrame({
        "share": [f"{x:.1f}%" for x in rng.normal(41, 5, n_rows)],
        "price": [f"${x:,.2f}" for x in rng.lognormal(7, 0.5, n_rows)],
        "born": times("1945-01-01", 20_000, "D", "%d/%m/%y"),
        "joined": times("2020-01-01", 1500, "D", "%Y%m%d"),
        "seen": times("2024-01-01", 10**7, "s", "%Y-%m-%dT%H:%M:%S"),
        "pay": rng.integers(20_000, 90_000, n_rows).astype(str),
        "size": [f"{x:.2f}" for x in rng.normal(20, 2, n_rows)],
        "unit": rng.choice(["mPa", "MPa", "kPa"], n_rows),
    })  # fmt: skip
    return table.mask(rng.random(table.shape) < 0.05)


def read(said):
    return pd.read_csv(io.StringIO(said.out), dtype=str)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    staff().to_csv(path := tmp_path_factory.mktemp("forms") / "staff.csv", index=False)
    return path


@pytest.fixture(scope="module")
def model(data):
    assert main(["fit", str(data), "-o", str(data.with_name("staff.npz")), *QUICK]) == 0
    return data.with_name("staff.npz")


@pytest.mark.parametrize("dtype", [None, str])
def test_a_frame_gets_the_model_that_its_file_gets(data, model, dtype):
    table = pd.read_csv(data, dtype=dtype)
    found, expected = fastbode.fit(table, effort=0.05, random_state=0), fastbode.load(model)
    assert [*found.kinds.values()] == ["real", "real", "time", "time", "time", "integer", "real", "category"]
    assert_array_equal(found.logpdf(table), expected.logpdf(table))
    for answer in (found.sample(100, random_state=0), found.impute(table[:40])):
        assert answer.dtypes.equals(table.dtypes)
        for name in table.select_dtypes(exclude="number"):
            assert answer[name].dropna().str.fullmatch(FORMS[name]).all(), name


@pytest.mark.parametrize("flags", [[], ["--draw"]])
def test_fills_take_the_form_of_their_column(run, data, model, flags):
    filled = read(run("impute", model, data, "--seed", 0, *flags))
    assert [name for name, form in FORMS.items() if not filled[name].str.fullmatch(form).all()] == []


def test_fills_follow_the_file_before_the_model(run, model):
    Path("t.csv").write_text("size;born;price;unit\n20,50;3 May 1970;;kPa\n;;;kPa\n19,25;14 June 1981;;kPa\n")
    row = read(run("impute", model, "t.csv", "--seed", 0)).iloc[1]
    assert re.fullmatch(r"\d\d,\d\d \d\d? [A-Z][a-z]+ 19\d\d \$\d+,\d\d kPa", " ".join(row))


def test_draws_take_the_form_of_the_training_rows_with_their_century(run, model):
    draws = read(run("sample", model, "-n", 300, "--seed", 0)).dropna()
    forms = FORMS | {"born": r"\d\d/\d\d/(19\d\d|20[01]\d)"}
    assert [name for name, form in forms.items() if not draws[name].str.fullmatch(form).all()] == []


@pytest.mark.parametrize("pay", ["45.250", "45.250 €", "45,250", "45.000"])
def test_the_models_column_settles_a_separator(run, model, pay):
    def predicted(cell):
        with open("t.csv", "w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([["pay", "unit"], [cell, "kPa"]])
        return read(run("predict", model, "t.csv", "--column", "size", "--seed", 0))["size_mean"][0]

    assert predicted(pay) == predicted(re.sub(r"\D", "", pay)) != predicted("45")


def test_a_joint_models_column_settles_a_separator(run):
    fastbode.Density(fastbode.Mixture([1], [[5e4]], [[[1e8]]]), [], [], columns=["pay"]).save("m")
    Path("t.csv").write_text("pay\n45.250\n")
    assert float(read(run("score", "m", "t.csv"))["log_density"][0]) == fastbode.load("m").logpdf([45250])[0]


def test_a_model_and_a_file_that_disagree_on_a_separator_are_refused(run, model):
    Path("t.csv").write_text("pay,size\n45.250,20.5\n")
    assert "--decimal" in run("impute", model, "t.csv", status=1).err


def test_zoned_times_are_written_on_their_own_clock(run):
    zone = zoneinfo.ZoneInfo("Europe/Paris")
    days = [datetime.datetime(2034, 1, 1, tzinfo=zone) + datetime.timedelta(day) for day in range(0, 3000, 11)]
    pq.write_table(pa.table({"day": days}), "t.parquet")
    run("fit", "t.parquet", "-o", "m", *QUICK)
    for said in (run("sample", "m", "-n", 200, "--seed", 0), run("score", "m", "t.parquet")):
        assert read(said)["day"].str.fullmatch(r"\S+ 00:00:00\+0[12]00").all()


@pytest.mark.parametrize(("name", "cell"), [("share", "41.7"), ("price", "£900.50")])
def test_a_number_in_another_unit_is_refused(run, model, name, cell):
    Path("t.csv").write_text(f"{name},unit\n{cell},kPa\n", encoding="utf-8")
    assert f"line 2 has {cell!r}" in run("impute", model, "t.csv", status=1).err
    table = staff()
    table.loc[70, name] = cell
    table.to_csv("t.csv", index=False)
    assert f"line 72 has {cell!r}" in run("fit", "t.csv", "-o", "m", *QUICK, status=1).err


def test_an_absent_column_beside_a_near_miss_is_refused(run, model):
    Path("t.csv").write_text("prices,unit\n$900.50,kPa\n")
    assert "'price', but has 'prices'" in run("predict", model, "t.csv", "--column", "size", status=1).err
    run("predict", model, "t.csv", "--column", "price")


def test_a_date_that_is_not_set_is_filled(run, model):
    Path("t.csv").write_text("joined,unit\n00000000,kPa\n20210317,kPa\n")
    assert read(run("impute", model, "t.csv", "--seed", 0))["joined"].str.fullmatch(FORMS["joined"]).all()
