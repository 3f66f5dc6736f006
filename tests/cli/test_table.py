"""The commands on the table model, against the same model in Python."""

import csv
import datetime
import io
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastbode
from fastbode._cli import main
from fastbode._cli.reading import sources
from fastbode.embed import to_c

QUICK = ["--model", "table", "--effort", "0.05", "--seed", "0"]


def shop(n_rows=300):
    rng = np.random.default_rng(0)
    region, items = rng.choice(["NA", "EU", "=1+1"], n_rows), rng.poisson(3, n_rows)
    columns = {
        "region": region,
        "zip": np.where(region == "EU", "00501", rng.choice(["01234", "90210"], n_rows)),
        "paid": rng.random(n_rows) < 0.7,
        "day": np.datetime64("2024-01-01") + rng.integers(0, 300, n_rows),
        "items": items,
        "amount": 5 * items + rng.gamma(2, size=n_rows),
    }
    shares = dict.fromkeys(columns, 0.1) | {"items": 0}
    return pa.table({name: pa.array(cells, mask=rng.random(n_rows) < shares[name]) for name, cells in columns.items()})


SHOP = shop()
LINES = [SHOP.column_names, *([str(x) if x is not None else "" for x in row.values()] for row in SHOP.to_pylist())]


def write(path, lines, delimiter=","):
    with open(path, "w", newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows(lines)
    return path


def rows_of(said):
    return list(csv.DictReader(io.StringIO(said.out)))


def numbers(rows, name):
    return np.array([float(row[name] or "nan") for row in rows])


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write(tmp_path_factory.mktemp("table") / "shop.csv", LINES)


@pytest.fixture(scope="module")
def model(data):
    assert main(["fit", str(data), "-o", str(data.with_name("shop.npz")), *QUICK]) == 0
    return data.with_name("shop.npz")


@pytest.fixture(scope="module")
def density(model):
    return fastbode.load(model)


def test_fit_gives_the_model_that_python_gives(density):
    expected = fastbode.fit(SHOP, effort=0.05, random_state=0)
    assert density.kinds == expected.kinds
    assert_array_equal(density.logpdf(SHOP), expected.logpdf(SHOP))


def test_fit_passes_its_flags_on(run, data, monkeypatch):
    calls, fit = [], fastbode.fit
    monkeypatch.setattr(fastbode, "fit", lambda rows, **settings: calls.append(settings) or fit(rows, **settings))
    write("t.csv", [[*LINES[0], "w", "who"], *([*line, i % 3, f"p{i // 5}"] for i, line in enumerate(LINES[1:]))])
    flags = "--kinds items=category,zip=ignore --periods amount=0:99 --bounds day=2024-01-01: --weights w --groups who"
    run("fit", "t.csv", "-o", "m", *flags.split(), *QUICK)
    assert_array_equal(calls[0]["sample_weight"], np.arange(300) % 3)
    assert_array_equal(calls[0]["groups"], np.arange(300) // 5)
    shown = run("info", "m").out
    assert all(part in shown for part in ("items: category", "left out  zip\n", "period 0:99", "bounds 2024-01-01:"))
    run("fit", data, "-o", "m", "--columns", "day,zip", "--resolution", "day=86400", "--validation", data, *QUICK)
    assert calls[1]["validation"].column_names == ["day", "zip"] and calls[1]["effort"] == 0.05
    assert calls[1]["resolution"] == {0: datetime.timedelta(1)}


def test_score_answers_as_python_does_across_blocks(run, model, density, monkeypatch):
    monkeypatch.setattr(sources, "BLOCK_CELLS", 600)
    pq.write_table(SHOP.select(SHOP.column_names[::-1]), "t.parquet")
    rows = rows_of(run("score", model, "t.parquet", "--p-values", "--explain"))
    assert_array_equal(numbers(rows, "log_density"), density.logpdf(SHOP))
    assert_array_equal(numbers(rows, "p_value"), density.pvalues(SHOP))
    assert_allclose(numbers(rows, "amount_surprise"), density.explain(SHOP)["amount"], atol=1e-4)


def test_a_file_from_a_spreadsheet_scores_as_a_clean_one(run, model, density):
    def respelled(region, code, paid, day, items, amount):
        return [
            region,
            code and f'="{code}"',
            paid.upper(),
            ".".join(day.split("-")[::-1]),
            items,
            amount.replace(".", ","),
        ]

    write("t.csv", [["Sales"], [], [name.upper() for name in LINES[0]], *(respelled(*line) for line in LINES[1:])], ";")
    assert_array_equal(numbers(rows_of(run("score", model, "t.csv")), "log_density"), density.logpdf(SHOP))


def test_a_faulty_row_gets_no_score_and_a_new_level_gets_one(run, model):
    good = ["EU", "00501", "True", "2024-02-03", "2", "11.5"]
    write("t.csv", [LINES[0], good, [*good[:3], "soon", *good[4:]], ["Mars", *good[1:]]])
    said = run("score", model, "t.csv")
    first, second, third = numbers(rows_of(said), "log_density")
    assert np.isnan(second) and -np.inf < third < first
    assert "line 3 has 'soon'" in said.err and "line 4 has 'Mars'" in said.err


def test_predict_gives_quantiles_or_probabilities(run, model, data, density):
    rows = rows_of(run("predict", model, data, "--column", "amount", "--quantiles", "0.1,0.9", "--seed", "0"))
    expected = density.predict(SHOP, "amount", 0)
    assert_allclose([numbers(rows, "amount_q0.1"), numbers(rows, "amount_q0.9")], expected.interval(0.8))
    assert_allclose(numbers(rows, "amount_mean"), expected.mean())
    rows = rows_of(run("predict", model, data, "--column", "zip", "--seed", "0"))
    expected = density.predict(SHOP, "zip", 0)
    assert_allclose(np.transpose([numbers(rows, f"zip_p_{x}") for x in expected.levels]), expected.probabilities)
    assert [row["zip_likeliest"] for row in rows] == list(expected.levels[expected.probabilities.argmax(axis=1)])


def test_predict_takes_absent_columns_as_unknown(run, model):
    said = run("predict", model, write("t.csv", [["items"], [1], [7]]), "--column", "day")
    assert "lacks region, zip, paid, amount" in said.err
    assert all("2023" < row["day_q0.05"] < row["day_q0.5"] < row["day_q0.95"] < "2026" for row in rows_of(said))


def test_impute_fills_the_gaps_and_nothing_else(run, model, density):
    lines = [[*line[:2], line[2].upper(), *line[3:], note] for line, note in zip(LINES, ["+/-", "", "007", "@x"] * 99)]  # noqa: B905
    said = run("impute", model, write("t.csv", lines))
    old, new = np.array(lines), np.array(list(csv.reader(io.StringIO(said.out))))
    is_gap = (old == "") & (np.arange(7) < 6)
    assert_array_equal(new[~is_gap], np.where(np.isin(old, ["=1+1", "+/-", "@x"]), "'" + old, old)[~is_gap])
    assert f"filled {is_gap.sum()} gaps" in said.err
    expected = density.impute(SHOP).to_pydict()
    for name in ("region", "zip", "paid", "day"):
        assert list(new[1:, LINES[0].index(name)]) == [str(x).upper().replace("=", "'=") for x in expected[name]]
    assert_allclose(new[1:, 5].astype(float), expected["amount"])


def test_a_filled_level_cannot_become_a_formula(run, model):
    pq.write_table(SHOP, "t.parquet")
    assert {row["region"] for row in rows_of(run("impute", model, "t.parquet", "--draw"))} == {"NA", "EU", "'=1+1"}


def test_draws_meet_conditions_and_read_back(run, model):
    run("sample", model, "-n", 50, "--given", "region==1+1,zip=01234,day=2024-03-01,paid=", "-o", "t.csv", "--seed", 0)
    said = run("score", model, "t.csv")
    assert {tuple(row.values())[:4] for row in rows_of(said)} == {("'=1+1", "01234", "", "2024-03-01")}
    assert "scored 50 rows" in said.err and "no training row" not in said.err


def test_plot_draws_real_rows_beside_draws_or_else_the_density(run, model, data):
    pytest.importorskip("matplotlib")

    def drawn():
        return [name for name in SHOP.column_names if f"<!-- {name} -->" in Path("p.svg").read_text()]

    run("plot", model, "-o", "p.svg", "--data", data, "--columns", "zip,day")
    assert drawn() == ["zip", "day"] and "<!-- 00501 -->" in Path("p.svg").read_text()
    run("plot", model, "-o", "p.svg", "--columns", "amount")
    assert drawn() == ["amount"]
    assert "zip is a category; --data" in run("plot", model, "-o", "p.svg", "--columns", "zip", status=1).err


def test_export_c_writes_what_python_writes(run, model, density):
    assert run("export-c", model, "--name", "shop").out == to_c(density, "shop")


@pytest.mark.parametrize("is_named", [True, False])
def test_a_model_from_python_is_taken_too(run, is_named):
    frame = pd.DataFrame({"a": np.float32(np.arange(80) % 7 / 10), "b": pd.Categorical(np.arange(80) % 3)})
    table = frame if is_named else frame.to_numpy(float)
    (density := fastbode.fit(table, effort=0.05, random_state=0)).save("m")
    frame.to_csv("t.csv", index=False)
    assert_allclose(numbers(rows_of(run("score", "m", "t.csv")), "log_density"), density.logpdf(table), atol=1e-4)
    assert list(rows_of(run("sample", "m", "-n", 1))[0]) == (["a", "b"] if is_named else ["x0", "x1"])


def test_a_lone_gap_is_not_a_blank_line_and_a_duration_keeps_its_unit(run):
    waits = pa.array(np.arange(80) % 5, pa.duration("ms"), mask=np.arange(80) % 2 == 0)
    fastbode.fit(pa.table({"wait": waits}), effort=0.05, random_state=0).save("m")
    assert set(run("sample", "m", "-n", 200, "--seed", 0).out.splitlines()) == {"wait", '""', *"01234"}
    pq.write_table(pa.table({"wait": waits.cast(pa.duration("us"))}), "t.parquet")
    assert "duration[us], where the model has a duration[ms]" in run("score", "m", "t.parquet", status=1).err


def test_the_joint_model_names_the_flag_when_it_leaves_something_out(run, data):
    said = run("fit", data, "-o", "m", "--rounds", "0", "--columns", "items,amount").err
    assert "skipped" in said and "the table model" in said
    assert isinstance(fastbode.load("m"), fastbode.Density)
    for words in (["impute"], ["predict", "--column=items"], ["score", "--explain"], ["score", "--date-order=dmy"]):
        assert "m holds a joint model" in run(*words, "m", data, status=1).err
    assert "COLUMN=NUMBER" in run("sample", "m", "-n", 1, "--given", "items=nan", status=2).err


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ("fit DATA -o m --model joint --kinds zip=category", 2, "--kinds is for the table model"),
        ("fit DATA -o m --rounds 1 --effort 2", 2, "but --rounds chooses the joint one"),
        ("fit DATA -o m --model table --rounds 2", 2, "use --effort"),
        ("fit DATA -o m --model table --kinds zip=code", 2, "real|integer|category|time|ignore"),
        ("fit DATA -o m --model table --kinds city=category", 1, "no column 'city'"),
        ("fit DATA -o m --model table --groups zip", 1, "has no label for --groups"),
        ("fit DATA -o m --model table --bounds items=:-1", 1, "at line 2, column 'items'"),
        ("predict MODEL DATA --column zip --quantiles 0.5 -o m", 1, "is a category"),
        ("predict MODEL DATA --column items --quantiles 5,95", 2, "between 0 and 1"),
        ("sample MODEL -n 1 --given items=many -o m", 1, "'many' in column 'items'"),
        ("impute MODEL DATA -o DATA", 1, "is also an input"),
    ],
)
def test_bad_flags_are_refused(run, model, data, words, status, message):
    assert (
        message in run(*({"DATA": data, "MODEL": model}.get(word, word) for word in words.split()), status=status).err
    )
    assert not Path("m").exists()


def test_fit_withholds_what_is_rare_or_personal(run, tmp_path):
    rows = [f"p{i % 40}@example.org,{'own' * (i == 7) or 'ab'[i % 3 > 0]},${i * 37 % 100}.50" for i in range(400)]
    (data := tmp_path / "orders.csv").write_text("\n".join(["mail,note,paid", *rows]))
    for flags, is_kept in (([], False), (["--min-count", "1"], True)):
        said = run("fit", data, "-o", model := tmp_path / "m.npz", "--effort", "0.01", "--validation", data, *flags)
        assert ("fit with --min-count 1" in said.err) != is_kept
        assert (b"example.org" in model.read_bytes(), b"sown" in model.read_bytes()) == (is_kept, is_kept)
        assert "$" in run("sample", model, "-n", "3").out
