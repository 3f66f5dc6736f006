"""The commands on a conditional model."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastbode
from fastbode._cli import main, sampling

from .test_table import LINES, QUICK, SHOP, numbers, rows_of, write


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write(tmp_path_factory.mktemp("given") / "shop.csv", LINES)


@pytest.fixture(scope="module")
def model(data):
    assert main(["fit", str(data), "--given", "Items,0", "--given=day", "-o", f"{data}.npz", *QUICK]) == 0
    return f"{data}.npz"


def test_info_and_scores_know_the_given_columns(run, model, data):
    density = fastbode.load(model)
    assert density.given == ("region", "day", "items")
    assert [line.split()[1] for line in run("info", model).out.splitlines() if "; given" in line] == [
        "region:",
        "day:",
        "items:",
    ]
    rows = rows_of(run("score", model, data, "--p-values", "--explain"))
    assert list(rows[0])[6:] == ["log_density", "p_value", "zip_surprise", "paid_surprise", "amount_surprise"]
    assert_allclose(numbers(rows, "log_density"), density.logpdf(SHOP))
    assert_allclose(numbers(rows, "amount_surprise"), density.explain(SHOP)["amount"], atol=1e-4)


@pytest.mark.parametrize(("n", "cells"), [(None, 1 << 20), (3, 600), (150, 600)])
def test_sample_draws_for_each_row_of_a_file_in_turn(run, model, monkeypatch, n, cells):
    monkeypatch.setattr(sampling, "_TABLE_CELLS", cells)
    lines = LINES[: 4 if n == 150 else None]
    rows = rows_of(run("sample", model, "--data", write("some.csv", lines), "--seed=0", *[f"-n{n}"] * bool(n)))
    given = [[line[0].replace("=", "'="), *line[3:5]] for line in lines[1:] for _ in range(n or 1)]
    assert [[row["region"], row["day"], row["items"]] for row in rows] == given
    amounts, items = numbers(rows, "amount"), numbers(rows, "items")
    assert np.nanmean(amounts[items > 3]) > np.nanmean(amounts[items < 2]) + 8
    assert not {row["amount"] for row in rows} & {line[5] for line in lines} - {""}


def test_sample_takes_given_values_or_a_file_of_only_those(run, model):
    expected = run("sample", model, "-n5", "--seed=0", "--given", "items=4,region=EU,day=2024-02-01").out
    assert expected.count(",2024-02-01,4,") == 5
    write("named.csv", [["items", "region", "day"], [4, "EU", "2024-02-01"]])
    write("other.csv", [["a", "b", "c"], [4, "EU", "2024-02-01"]])
    write("bare.csv", [["EU", "2024-02-01", 4]])
    for flags in ("named.csv", "other.csv --columns b,c,a", "bare.csv --header-line 0"):
        assert run("sample", model, "-n5", "--seed=0", "--data", *flags.split()).out == expected


def test_a_given_level_is_read_in_any_case_and_an_unseen_one_refused(run, model):
    write("new.csv", [["region", "day", "items"], *([region, "2024-02-01", 4] for region in ("", "eu"))])
    assert [row["region"] for row in rows_of(run("sample", model, "-n2", "--data", "new.csv"))] == ["", "", "EU", "EU"]
    write("new.csv", [["region", "day", "items"], ["Mars", "2024-02-01", 4]])
    assert "column 'region' that no training row had" in run("sample", model, "--data", "new.csv", status=1).err


def test_a_row_without_a_given_value_gets_no_answer(run, model):
    write("gaps.csv", [LINES[0], ["", "00501", "", "2024-02-01", 4, ""], ["EU", "00501", "", "2024-02-01", "", ""]])
    for words, added in (
        (["score"], "log_density"),
        (["predict", "--column=amount"], "amount_mean"),
        (["impute"], "amount"),
    ):
        rows = rows_of(said := run(*words, model, "gaps.csv"))
        assert [bool(row[added]) for row in rows] == [True, False] and "line 3 has '' in column 'items'" in said.err
        assert rows[0]["region"] == ""
    assert 18 < float(rows[0]["amount"]) < 26


def test_plot_draws_the_other_columns_for_the_files_rows(run, model, data, tmp_path):
    pytest.importorskip("matplotlib")
    run("plot", model, "--data", data, "--columns", "amount", "-o", "p.svg")
    assert "amount" in (tmp_path / "p.svg").read_text()


@pytest.mark.parametrize(
    ("words", "status", "cause"),
    [
        ("fit DATA -o m.npz --given price", 1, "--given: the model has no column 'price'"),
        ("fit DATA -o m.npz --given items,items", 1, "--given names a column twice"),
        ("fit DATA -o m.npz --columns items --given items", 1, "--given names every column"),
        ("fit DATA -o m.npz --given items --model joint", 2, "--given is for the table model"),
        ("sample MODEL -n3 --given items=4", 1, "conditional on region, day; give values with --given"),
        ("sample MODEL", 2, "-n is required"),
        ("sample MODEL -n3 --columns a", 2, "--columns needs --data"),
        ("sample MODEL --data DATA --given items=4", 1, "--data takes the place of --given"),
        ("sample MODEL --data few.csv", 1, "few.csv lacks day, which the model needs as given"),
        ("sample MODEL --data gap.csv", 1, "gap.csv: line 3 has 'NA' in column 'items'"),
        ("impute MODEL few.csv", 1, "few.csv lacks day, which the model needs as given"),
        ("predict MODEL DATA --column items", 1, "column 'items' is given"),
        ("plot MODEL -o p.png", 1, "needs rows from --data"),
    ],
)
def test_what_cannot_work_names_its_cause(run, model, data, words, status, cause):
    write("few.csv", [["region", "items"], ["EU", 4]])
    write("gap.csv", [["region", "day", "items"], ["EU", "2024-02-01", 4], ["EU", "2024-02-01", "NA"]])
    said = run(*({"MODEL": model, "DATA": data}.get(word, word) for word in words.split()), status=status)
    assert cause in said.err and not said.out
