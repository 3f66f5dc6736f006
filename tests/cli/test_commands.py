import csv
import functools
import io
import subprocess
import sys
import time
from xml.etree import ElementTree

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import fastbode
from fastbode._cli import main
from fastbode._cli.reading import sources

ROWS = np.random.default_rng(0).normal(size=(300, 3)) @ [[1, 1, 0], [0, 0.5, 0], [0, 0, 2]]
QUICK = ["--rounds", "0", "--seed", "0"]


def save_table(path, rows, header="a,b,c"):
    np.savetxt(path, rows, delimiter=",", header=header, comments="")
    return path


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return save_table(tmp_path_factory.mktemp("commands") / "data.csv", ROWS)


@pytest.fixture(scope="module")
def model(data):
    path = data.with_name("model.npz")
    assert main(["fit", str(data), "-o", str(path), "--rounds", "1", "--seed", "0"]) == 0
    return path


def parsed(text):
    return list(csv.reader(io.StringIO(text)))


def test_fit_gives_the_model_that_python_gives(model):
    expected = fastbode.BoostedDensity(1, random_state=0).fit(ROWS).score_samples(ROWS)
    density = fastbode.load(model)
    assert density.columns == ("a", "b", "c")
    np.testing.assert_array_equal(density.logpdf(ROWS), expected)


@pytest.mark.parametrize(
    ("flags", "kind"), [("--effort 0.05", "TableDensity"), ("--model joint", "Density"), ("--rounds 0", "Density")]
)
def test_fit_makes_the_table_model_unless_a_flag_chooses_the_joint_one(run, data, flags, kind):
    run("fit", data, "-o", "m", "--seed", 0, *flags.split())
    assert type(fastbode.load("m")) is getattr(fastbode, kind)


def test_fit_takes_columns_bounds_and_resolution(run, data):
    flags = ["--columns", "c,a", "--bounds", "a=-9:", "--resolution", "c=0.25"]
    said = run("fit", data, "-o", "m", *flags, *QUICK)
    assert "using c, a; 300 rows" in said.err and "rounded: c=0.25" in said.err
    density = fastbode.load("m")
    assert (density.columns, density.bounds) == (("c", "a"), {"a": (-9, None)})
    assert "a=-9:" in run("info", "m").out


def test_fit_takes_weights_and_validation_rows(run):
    weights = np.arange(200) % 3
    save_table("train.csv", np.c_[weights, ROWS[:200]], "w,a,b,c")
    save_table("later.csv", ROWS[200:, ::-1], "c,b,a")
    run("fit", "train.csv", "-o", "m", "--weights", "w", "--validation", "later.csv", *QUICK)
    expected = fastbode.BoostedDensity(0, random_state=0).fit(ROWS[:200], None, weights, X_val=ROWS[200:])
    np.testing.assert_allclose(fastbode.load("m").logpdf(ROWS), expected.score_samples(ROWS), rtol=1e-6)


def test_an_array_needs_no_names(run):
    np.save("rows.npy", ROWS)
    run("fit", "rows.npy", "-o", "m", *QUICK)
    density = fastbode.load("m")
    header, *rows = parsed(run("score", "m", "rows.npy").out)
    assert density.columns is None and header == ["x0", "x1", "x2", "log_density"]
    np.testing.assert_array_equal(np.array(rows, float), np.c_[ROWS, density.logpdf(ROWS)])


def test_score_keeps_every_row_and_matches_names(run, model, tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "BLOCK_CELLS", 8)
    (tmp_path / "new.csv").write_text("c;note;b;a\n" + "1,5;=1+1;-0,5;2\n;gap;1;1\n0;ok;0,25;0\n" * 10)
    said = run("score", model, "new.csv")
    header, *rows = parsed(said.out)
    first, last = map(repr, fastbode.load(model).logpdf([[2, -0.5, 1.5], [0, 0.25, 0]]).tolist())
    assert header == ["c", "note", "b", "a", "log_density"]
    expected = [["1,5", "'=1+1", "-0,5", "2", first], ["", "gap", "1", "1", ""], ["0", "ok", "0,25", "0", last]]
    assert rows == expected * 10
    assert "scored 20 rows, left 10" in said.err


def test_a_late_error_leaves_the_old_output(run, model, tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "BLOCK_CELLS", 30)
    (tmp_path / "new.csv").write_text("a,b,c\n" + "1,5,3\n" * 100 + "1,2,3,4\n")
    (tmp_path / "old.csv").write_text("precious")
    said = run("score", model, "new.csv", "-o", "old.csv", status=1)
    assert said.err.count("\n") == 1 and "line 102" in said.err
    assert (tmp_path / "old.csv").read_text() == "precious"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["new.csv", "old.csv"]


def test_a_table_is_not_a_model(run, data):
    assert run("info", data, status=1).err.count("\n") == 1


def test_sample_repeats_for_a_seed(run, model):
    first, again, other = (run("sample", model, "-n", 500, "--seed", seed).out for seed in (1, 1, 2))
    assert first == again != other
    header, *rows = parsed(first)
    assert header == ["a", "b", "c"] and len(rows) == 500
    np.testing.assert_allclose(np.array(rows, float).std(0), ROWS.std(0), rtol=0.2)


def test_sample_given_a_column(run, model):
    rows = np.array(parsed(run("sample", model, "-n", 500, "--seed", 0, "--given", "a=1").out)[1:], float)
    assert (rows[:, 0] == 1).all()
    np.testing.assert_allclose([rows[:, 1].mean(), rows[:, 1].std()], [1, 0.5], atol=0.15)
    assert "every column" in run("sample", model, "-n", 1, "--given", "a=1,b=1,c=1", status=1).err


def test_a_closed_pipe_ends_quietly(model):
    command = [sys.executable, "-m", "fastbode", "sample", str(model), "-n", "50000"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"a,b,c\n"
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


def test_export_c_writes_what_python_gives(run, model):
    from fastbode.embed import to_c

    assert run("export-c", model, "--name", "prior").out == to_c(fastbode.load(model), "prior")


@pytest.mark.parametrize("columns", ["b", "c,a", "a,b,c"])
def test_plot_draws_any_number_of_columns(run, model, data, tmp_path, columns):
    pytest.importorskip("matplotlib")
    run("plot", model, "-o", "p.svg", "--data", data, "--columns", columns)
    picture = (tmp_path / "p.svg").read_text()
    assert {name for name in "abc" if f"<!-- {name} -->" in picture} == set(columns.split(","))


@pytest.mark.parametrize("has_matplotlib", [True, False])
def test_demo_compares_both_models_with_their_peers(run, tmp_path, monkeypatch, has_matplotlib):
    if has_matplotlib:
        pytest.importorskip("matplotlib")
    else:
        monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    monkeypatch.setattr(fastbode, "fit", functools.partial(fastbode.fit, effort=0.25))
    said = run("demo")
    figures = {line[:20].strip(): line[20:].replace(",", "").split() for line in said.out.splitlines()[5:9]}
    assert list(figures) == ["table model", "joint model", "scikit-learn mixture", "SciPy KDE"]
    table, joint, *peers = (float(own[0]) for own in figures.values())
    assert all(int(own[2]) > 0 and int(own[3]) > 0 for own in figures.values())
    assert max(table, joint) < min(peers)
    assert "90% intervals for depth" in said.out
    assert (tmp_path / "fastbode-demo.png").exists() == has_matplotlib
    assert ("pip install matplotlib" in said.err) != has_matplotlib


def test_validation_without_a_header_takes_the_training_columns(run):
    np.savetxt("rows.csv", ROWS[:200], delimiter=",")
    np.savetxt("later.csv", ROWS[200:], delimiter=",")
    said = run("fit", "rows.csv", "--columns", "2,0", "--validation", "later.csv", "-o", "m.npz", *QUICK)
    assert "later.csv: using x2, x0" in said.err and "pass --columns x2,x0" in said.err


def test_plot_needs_only_the_drawn_columns(run, model, tmp_path):
    pytest.importorskip("matplotlib")
    save_table("two.csv", ROWS[:, [2, 0]], "c,a")
    assert "using a, c" in run("plot", model, "-o", "two.png", "--columns", "a,c", "--data", "two.csv").err
    assert (tmp_path / "two.png").stat().st_size > 10_000


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no SIGTERM to catch")
def test_sigterm_leaves_no_partial_file(model, tmp_path):
    command = [sys.executable, "-m", "fastbode", "sample", model, "-n", "1000000000", "-o", tmp_path / "out.csv"]
    with subprocess.Popen(command) as process:
        while process.poll() is None and not any(path.stat().st_size for path in tmp_path.iterdir()):
            time.sleep(0.05)
        process.terminate()
    assert process.returncode == 143 and not list(tmp_path.iterdir())


def test_a_pandas_index_does_not_take_a_columns_name(run):
    save_table("frame.csv", np.c_[np.arange(300), ROWS[:, :2]], ",x0,x1")
    run("fit", "frame.csv", "-o", "m", *QUICK)
    scores = np.array(parsed(run("score", "m", "frame.csv").out)[1:], float)[:, -1]
    np.testing.assert_array_equal(scores, fastbode.load("m").logpdf(ROWS[:, :2]))


@pytest.mark.parametrize("names", [["# c", "c"], ["#", "=b"], ["a\x01b", "\x1b[0m"], ["# a;b"]])
def test_names_stay_text(run, names):
    pq.write_table(pa.table(list(ROWS.T[: len(names)]), names=names), "d")
    run("fit", "d", "-o", "m", *QUICK)
    run("sample", "m", "-n", 2, "--seed", 0, "-o", "drawn.csv")
    header, *rows = parsed(run("score", "m", "drawn.csv").out)
    assert [name.lstrip("'") for name in header] == [*names, "log_density"]
    rows = np.array(rows, float)
    np.testing.assert_array_equal(rows[:, -1], fastbode.load("m").logpdf(rows[:, :-1]))
    if "\x01" in names[0]:
        run("plot", "m", "-o", "p.svg")
        assert ElementTree.parse("p.svg").getroot().tag.endswith("svg")


@pytest.mark.parametrize(
    ("row", "flags", "message"),
    [
        ("-9,1,1", "bad.csv --bounds a=-8:", " holds -9 at line 6, column 'a', outside its bounds (-8.0, None)"),
        ("-9,1,1", "good.csv --bounds a=-8: --validation bad.csv", " holds -9 at line 6, column 'a', outside"),
        ("1,1e200,1", "bad.csv", " holds 1e+200 at line 6, column 'b', past the limit"),
    ],
)
def test_a_bad_value_is_named_by_its_line(run, tmp_path, row, flags, message):
    good = save_table(tmp_path / "good.csv", np.abs(ROWS), "a,b,w").read_text().split("\n", 1)[1]
    (tmp_path / "bad.csv").write_text(f"Title\n\na,b,w\nNA,1,1\n\n{row}\n{good}")
    assert f"bad.csv{message}" in run("fit", *flags.split(), "-o", "m", *QUICK, status=1).err


@pytest.mark.parametrize("form", ["site {}", "{}"])
def test_fit_takes_groups(run, tmp_path, form):
    groups = np.arange(300) // 10
    lines = [f"{form.format(group)},{a!r},{b!r}" for group, (a, b, _) in zip(groups, ROWS.tolist(), strict=True)]
    (tmp_path / "d.csv").write_text("\n".join(["g,a,b", *lines[:5], "other,NA,1", "# note", *lines[5:]]))
    run("fit", "d.csv", "-o", "m", "--groups", "g", *QUICK)
    grouped, plain = (fastbode.BoostedDensity(0, random_state=0).fit(ROWS[:, :2], groups=g) for g in (groups, None))
    scores = fastbode.load("m").logpdf(ROWS[:, :2]).tolist()
    assert scores == grouped.score_samples(ROWS[:, :2]).tolist() != plain.score_samples(ROWS[:, :2]).tolist()
    (tmp_path / "d.csv").write_text("\n".join(["g,a,b", *lines, ",1,2"]))
    assert "line 302 has no label" in run("fit", "d.csv", "-o", "m", "--groups", "g", status=1).err
    assert (
        "both --weights and --groups" in run("fit", "d.csv", "-o", "m", "--groups", "g", "--weights", 0, status=1).err
    )


def test_weights_apply_to_validation_rows(run):
    rows = np.c_[ROWS, np.arange(300) % 3]
    rows[201::3, :3] = 99  # Out of bounds, which only their weight of zero excuses.
    save_table("train.csv", rows[:200], "a,b,c,w")
    save_table("later.csv", rows[200:, ::-1], "W,c,b,a")
    run("fit", "train.csv", "-o", "m", "--weights", "w", "--validation", "later.csv", "--bounds", "a=:50", *QUICK)
    expected = fastbode.BoostedDensity(0, bounds={0: (None, 50)}, random_state=0)
    expected.fit(rows[:200, :3], None, rows[:200, 3], X_val=rows[200:, :3], sample_weight_val=rows[200:, 3])
    np.testing.assert_array_equal(fastbode.load("m").logpdf(ROWS), expected.score_samples(ROWS))


def test_the_report_counts_the_rows_that_are_off_a_step(run, tmp_path):
    months = np.round(ROWS[:, 0] * 8) * 12 + 5 * (np.arange(300) < 15)
    said = run("fit", save_table(tmp_path / "ages.csv", np.c_[months, ROWS[:, 1:]]), "-o", "model.npz", *QUICK)
    assert "a=12 (15 row(s), 5%, are off that step)" in said.err
