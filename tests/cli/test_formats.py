import datetime
import gzip
import os
import sys
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fastbode._cli.measurements import read_complete
from fastbode._cli.reading.sources import ReadOptions, open_table

from .test_reader import located, read

ARFF = """% A comment
@RELATION weather

@attribute 'air temp' REAL
@attribute\tcount\tinteger
@attribute sky {clear, 'a, b'}
@attribute day date "yyyy-MM-dd"
@data
1.013,2.5,clear,2024-01-01
% Another
?,3,clear,2024-01-02

998,4,'a, b',?
{0 7, 3 2024-01-04}
"""


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def texts(path):
    with open_table(str(path), ReadOptions()) as table:
        return [column.to_pylist() for column in next(table.blocks).cells]


@pytest.mark.parametrize("decimal", [None, ","])
def test_a_workbook_is_read_under_its_title(tmp_path, decimal):
    day = datetime.date(2024, 1, 2)
    rows = [["Survey"], [], ["day", "air\ntemp", "n"], [day, 1.013, 5], [day, "#N/A", 6], [day, 998, "7"]]
    path = workbook(tmp_path / "book", first=[[], *([None, *row] for row in [*rows, ["Total", 999.013, 18]])])
    values, names, positions = read(path, decimal=decimal)
    assert (values.tolist(), names, positions.tolist()) == ([[1.013, 5], [998, 7]], ["air temp", "n"], [5, 7])
    assert texts(path)[0][0] == "2024-01-02"


def test_a_workbook_names_its_other_sheets(tmp_path, capsys):
    path = workbook(
        tmp_path / "book.xlsx", cover=[["Year", 2024]], one=[["a"], [1.5], [2]], two=[["b"], ["3,5"], ["4"]]
    )
    assert read(path).names == ["a"] and "one, two; --sheet" in capsys.readouterr().err
    assert read(path, sheet="two").values.tolist() == [[3.5], [4]]
    with pytest.raises(ValueError, match=r"no sheet .three.*one, two"):
        read(path, sheet="three")


@pytest.mark.parametrize("content", [ARFF, ARFF.replace("\n", "\r\n").encode("utf-16"), gzip.compress(ARFF.encode())])
def test_an_arff_file_is_read(tmp_path, content):
    values, names, positions = read(tmp_path / "a", content)
    assert (values.tolist(), names) == ([[1.013, 2.5], [998, 4], [7, 0]], ["air temp", "count"])
    assert positions.tolist() == [9, 13, 14]
    assert texts(tmp_path / "a")[2] == ["clear", "clear", "a, b", "clear"]


@pytest.mark.parametrize("row", ["1,2", "1,2,fog,?", "oops,2,clear,?", "1,2,'50%,?"])
def test_a_bad_arff_row_is_named_by_its_line(tmp_path, row):
    with pytest.raises(ValueError, match="line 15"):
        read(tmp_path / "a", ARFF + row)


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "arff", None)
    monkeypatch.setitem(sys.modules, "python_calamine", None)
    for content in ARFF, workbook(tmp_path / "book", one=[[1]]).read_bytes():
        with pytest.raises(ValueError, match=r"\.\[files\]"):
            read(tmp_path / "a", content)


def test_each_model_column_has_a_file_column_of_its_own(tmp_path):
    def match(names):
        with open_table(str(tmp_path / "a"), ReadOptions()) as table:
            return read_complete(table, located(table, names, 2)).values.tolist()

    pq.write_table(pa.table({"t": [1.5], "T": [2.5], "u": [3.5]}), tmp_path / "a")
    assert match(["T", "t"]) == [[2.5, 1.5]]
    with pytest.raises(ValueError, match="no separate columns for the model's 'u' and 'U'"):
        match(["u", "U"])


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such names")
@pytest.mark.parametrize("name", ["link/../d", "a\\[b]*", "~"])
def test_parquet_is_the_file_that_the_system_opens(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "far/inner").mkdir(parents=True)
    (tmp_path / "link").symlink_to("far/inner")
    for where, column in ("d", "wrong"), (name, "right"):
        with open(where, "wb") as file:
            pq.write_table(pa.table({column: [1.5, 2]}), file)
    assert read(name).names == ["right"]


def test_typed_cells_are_spelled_as_python_spells_them(tmp_path):
    rng = np.random.default_rng(0)
    floats = [*(rng.normal(size=500) * 10.0 ** rng.integers(-20, 20, 500)).tolist(), 1.0, -0.0, 1e-4, -np.inf]
    pq.write_table(pa.table({"a": [*floats, None]}), tmp_path / "a")
    assert texts(tmp_path / "a") == [[*map(repr, floats), ""]]
    times = [datetime.datetime(2024, 1, 2), datetime.datetime(2024, 1, 2, 3, 4, 50, 250_000)]
    pq.write_table(pa.table({"a": times, "b": [[1, 2], None], "c": np.float32([0.1, 2])}), tmp_path / "a")
    expected = [["2024-01-02 00:00:00", "2024-01-02 03:04:50.25"], ["[1, 2]", ""], ["0.10000000149011612", "2.0"]]
    assert texts(tmp_path / "a") == expected


JSON_LINES = """{"day": "2024-01-02", "x": 1.013, "at": "2024-01-02T03:00:00+01:00", "site": {"zip": "00501"}}

{"x": 998, "day": NaN, "site": {"zip": "é: NaN"}, "paid": true}"""


@pytest.mark.parametrize(
    "content",
    [
        gzip.compress(JSON_LINES.encode()),
        JSON_LINES.replace("\n", "\r\n").encode("utf-16"),
        f"```\n# a\n{JSON_LINES}\n```",
    ],
    ids=["gzip", "windows", "fenced"],
)
def test_json_lines_are_read_as_written(tmp_path, content):
    assert read(tmp_path / "a", content, ["x"]).values.tolist() == [[1.013], [998]]
    day, _, at, code, paid = texts(tmp_path / "a")
    assert (day, at) == (["2024-01-02", ""], ["2024-01-02T03:00:00+01:00", ""])
    assert (code, paid) == (["00501", "é: NaN"], ["", "true"])


@pytest.mark.parametrize("cell", ['"n/a"', "Infinity", "-Infinity"])
def test_a_json_column_of_numbers_may_hold_a_gap_as_text_or_an_infinity(tmp_path, cell):
    lines = [f'{{"x": {x}, "y": {y}}}' for x, y in [(1.013, 2), (cell, 3), (998, 5)]]
    assert read(tmp_path / "a", "\n\n".join(lines), ["x", "y"]).values.tolist() == [[1.013, 2], [998, 5]]


def test_stray_text_in_a_json_column_is_named(tmp_path):
    with pytest.raises(ValueError, match="row 3 has 'many' in column 'x'"):
        read(tmp_path / "a", '{"x": 1}\n{"x": 2}\n{"x": "many"}\n{"x": 3}\n', ["x"])


@pytest.mark.parametrize("row", ['{"x": [1]}', '{"x": 1,}', '{"x": 1', "x"])
def test_a_bad_json_row_is_named(tmp_path, row):
    with pytest.raises(ValueError, match=r"JSON.* (row|line) 3\b"):
        read(tmp_path / "a", f'{{"x": 1}}\n{{"x": 2}}\n{row}\n{{"x": 3}}\n')


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("JSON", lambda frame, path: frame.to_json(path)),
        ("JSON", lambda frame, path: frame.to_json(path, orient="records")),
        ("JSON", lambda frame, path: frame.to_json(path, orient="values")),
        ("JSON", lambda frame, path: frame.to_json(path, orient="split", indent=2)),
        ("Stata", lambda frame, path: frame.to_stata(path, version=114)),
        ("Stata", lambda frame, path: frame.to_stata(path, version=118, compression="gzip")),
        ("Feather", lambda frame, path: frame.to_feather(path)),
        ("SPSS", lambda _, path: path.write_bytes(b"$FL2@(#) IBM SPSS STATISTICS" + bytes(range(256)))),
    ],
)
def test_a_format_that_is_not_read_is_named(tmp_path, name, save):
    save(pd.DataFrame({"a": [1.5, 2], "b": ["x", "y"]}), tmp_path / "a")
    with pytest.raises(ValueError, match=f": {name} (files are not read|is read only as JSON Lines)"):
        read(tmp_path / "a")


@pytest.mark.parametrize("names", [["[m]", "[s]"], ["{a}", "{b}"]])
def test_names_in_brackets_are_not_json(tmp_path, names):
    assert read(tmp_path / "a", ",".join(names) + "\n1.5,2\n3,4\n").names == names


@pytest.mark.skipif(sys.platform != "linux", reason="looks in /proc")
@pytest.mark.parametrize("kind", ["npy", "parquet"])
def test_a_temporary_copy_is_closed_after_an_early_exit(tmp_path, monkeypatch, kind):
    monkeypatch.setattr("fastbode._cli.reading.sources.BLOCK_CELLS", 10)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with gzip.open(tmp_path / "a", "wb") as file:
        np.save(file, np.ones(99)) if kind == "npy" else pq.write_table(pa.table({"a": np.ones(99)}), file)
    with open_table(str(tmp_path / "a"), ReadOptions()) as table:
        assert len(next(table.blocks).positions) == 10
    held = [os.path.realpath(link) for link in Path("/proc/self/fd").iterdir()]
    assert str(tmp_path) not in "".join(held) + Path("/proc/self/maps").read_text()
