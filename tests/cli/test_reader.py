import bz2
import gzip
import io
import lzma
import sys
from collections import namedtuple
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import fastbode
from fastbode._cli.columns import find_columns
from fastbode._cli.measurements import read_complete
from fastbode._cli.model import Model
from fastbode._cli.reading import sources
from fastbode._cli.reading.converter import Converter
from fastbode._cli.reading.sources import ReadOptions, open_table
from fastbode._data.text.numbers import parse_number

HEADER = "lat,depth,mag\n"
BODY = "-20.42,1562,4.8\n-20.62,650,4.2\n-26.5,42,5.4\n-17.97,2626,4.1\n"
CLEAN = HEADER + BODY
LINES = CLEAN.splitlines()
VALUES = np.loadtxt(io.StringIO(BODY), delimiter=",")
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
Read = namedtuple("Read", "values names positions")


def each_line(template):
    return "".join(template.format(line=line, i=i) + "\n" for i, line in enumerate(LINES))


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("tables") / "table"


def read(path, content=None, columns=None, **options):
    if content is not None:
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    with open_table(str(path), ReadOptions(**options)) as table:
        values, places, block, _ = read_complete(table, columns and find_columns(table.names, columns, "table"))
    return Read(values, list(places), block.positions)


def located(table, names, dim, keys=None):
    """The file's columns for a joint model."""
    density = fastbode.Density(fastbode.Mixture([1], np.zeros((1, dim)), [np.eye(dim)]), [], [], columns=names)
    return list(Model(density).locate(table, keys).values())


SAME_TABLE = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "aligned": each_line("  {line} ").replace(",", "   "),
    "padded": CLEAN.replace(",", " , "),
    "decimal commas": GERMAN,
    "quoted decimal commas": each_line('"{line}"').replace(",", '","').replace(".", ","),
    "thousands commas": CLEAN.replace("1562", '"1,562"').replace("2626", '"2,626"'),
    "thousands points": GERMAN.replace("1562", "1.562").replace("2626", "2.626"),
    "thousands spaces": GERMAN.replace("1562", "1\u202f562"),
    "markdown": "```\n" + each_line("| {line} |").replace(",", " | ").replace("\n", "\n|---|--:|---|\n", 1) + "```\n",
    "sep line": "sep=;\n" + GERMAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 without bom": CLEAN.encode("utf-16-be"),
    "windows-1252": ("Séismes\n" + CLEAN).encode("cp1252"),
    "utf-32": CLEAN.encode("utf-32"),
    "utf-32 without bom": CLEAN.encode("utf-32-le"),
    "dos": CLEAN.replace("\n", "\r\n") + "\x1a",
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "fortran": CLEAN.replace("4.8", "0.48D+01").replace("650", "0.65d3").replace(",", "  "),
    "blanks before quotes": each_line('"a, b",{line}').replace('"a, b",', ' "a, b", '),
    "gzip": gzip.compress(CLEAN.encode()),
    "title": "Earthquakes, Fiji\nExported,2024\n\n" + CLEAN,
    "padded title": "Earthquakes,,\n,,\n" + CLEAN,
    "comments": "# made by a, b, c\n" + CLEAN + "# one, two, three, four\n",
    "numpy header": "# " + CLEAN.replace(",", " "),
    "r row names": "lat depth mag\n" + "".join(f'"r{i}" {x}\n' for i, x in enumerate(LINES[1:])).replace(",", " "),
    "empty rows": CLEAN.replace("\n", "\n\n,,\n"),
    "trailing delimiter": each_line("{line},"),
    "trailing delimiter in rows only": HEADER + BODY.replace("\n", ",\n"),
    "missing cells": HEADER + "NA,,3.5\n" + BODY + "1.5,#N/A,2\n1.5,inf,2\n",
    "repeated header": HEADER + BODY.replace("4.2\n", "4.2\n" + HEADER),
    "footer": CLEAN + "\nSource: a survey\n",
    "totals": each_line("site{i},{line}") + "Total,-85.51,4880,18.5\n",
    "text": each_line('{line},"a, b;\nc {i}"'),
    "id": each_line("{i}7,{line}").replace("07,", "event_id,", 1),
    "pandas index": each_line("{i},{line}").replace("0,", ",", 1),
    "nul in text": each_line("{line},a\0b"),
    "dates": each_line("2024-01-0{i},{line}"),
}


@pytest.mark.parametrize("form", SAME_TABLE)
def test_saved_forms_give_the_clean_numbers(path, form):
    values, names, *_ = read(path, SAME_TABLE[form])
    assert names == ["lat", "depth", "mag"]
    np.testing.assert_array_equal(values, VALUES)


@pytest.mark.parametrize(
    ("content", "message", "options", "expected"),
    [
        ("a;b\n1,234;5\n2,345;7\n", "--decimal", {"decimal": ","}, [[1.234, 5], [2.345, 7]]),
        ("a;b\n1.234;5\n2.345;7\n", "--decimal", {"decimal": ","}, [[1234, 5], [2345, 7]]),
        ("a,b\n1.013,5\n998,7\n", "--decimal", {"decimal": ","}, [[1013, 5], [998, 7]]),
        ('a,s\n1.013,"3,4"\n2.500,x\n', "--decimal", {"decimal": ".", "columns": ["a"]}, [[1.013], [2.5]]),
        ("a;v\n1,013;1.2\n2,500;1.2\n", "--decimal", {"decimal": ",", "columns": ["a"]}, [[1.013], [2.5]]),
        ("n,1990,2000,2010\np,1.5,2,3\nq,4,5,6\n", "--header-line", {"header_line": 1}, [[1.5, 2, 3], [4, 5, 6]]),
        ("a\n1.5\noops\n2.5\n", "line 3 has 'oops'.*--missing", {"missing": ["oops"]}, [[1.5], [2.5]]),
        ("a,b\nm,kg\n1,5\n3,9\n", "--header-line", {"header_line": 1}, [[1, 5], [3, 9]]),
        ("2019,2020\n1.5,5\n3,9\n", "--header-line", {"header_line": 1}, [[1.5, 5], [3, 9]]),
        ("Title\n1.5,5\n3,9\n", "--header-line", {"header_line": 0}, [[1.5, 5], [3, 9]]),
        ("a,b\n1,5\n3,9\n".encode("cp037"), "--encoding", {"encoding": "cp037"}, [[1, 5], [3, 9]]),
        ("s,a\np,oops\nq,1\nr,3\n", "'oops'.*--header-line", {"header_line": 1, "missing": ["oops"]}, [[1], [3]]),
        ("wind speed height\n1.5 5\n3 9\n", "--header-line 0", {"header_line": 0}, [[1.5, 5], [3, 9]]),
        ("a,b,c\n1,5,2\n3,9\n", "line 3 has 2 .*--missing=", {"missing": [""], "columns": ["a"]}, [[1], [3]]),
        ("about 2,5\n1.5,5\n3,9\n", "--header-line", {"header_line": 0, "columns": ["1"]}, [[5], [5], [9]]),
        ("a:b\n1:5\n3:9\n", "--delimiter", {"delimiter": ":"}, [[1, 5], [3, 9]]),
        ("a,a\n1,5\n3,9\n", "several columns named 'a'.*--columns", {"columns": ["1"]}, [[5], [9]]),
    ],
)
def test_an_unclear_file_names_the_flag_that_settles_it(path, content, message, options, expected):
    with pytest.raises(ValueError, match=message):
        read(path, content)
    np.testing.assert_array_equal(read(path, **options).values, expected)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        (HEADER, "no rows"),
        (CLEAN + "1,5,2,3\n", "line 6 has 4 cells"),
        ("a b c\n1.5 2 3\n4.5   6\n7.5 8 9\n", "line 3 has 2 cells.*write NA"),
        (CLEAN + '"1.5,2,3\n4,5,6\n', "line 6 .* quote"),
        (CLEAN + '"1,5",2,3\n', "line 6 .*--decimal"),
        (CLEAN + "mag,lat,depth\n" + BODY, "line 6 .*another order"),
        (lzma.compress(CLEAN.encode())[:-30], "cut short"),
        (gzip.compress(CLEAN.encode())[:12] + bytes(60), "damaged"),
        ("a,b\n1.5,1\n2-,5\n3,7\n", "line 3 has '2-'"),
        (b"PK\x03\x04abc", "workbook"),
        (b"PAR1\x15\x00abc", "Parquet"),
        (b"\x93NUMPY\x01\x00", "array"),
        (gzip.compress(CLEAN.encode())[:-12], "cut short"),
        (("Séismes\n" + CLEAN + BODY * 5000).encode() + b"\xe9\n", "--encoding"),
    ],
    ids=lambda value: repr(value[-12:]),
)
def test_a_broken_file_names_the_cause(path, content, message):
    with pytest.raises(ValueError, match=message):
        read(path, content)


@pytest.mark.parametrize(
    ("content", "names", "expected"),
    [
        (BODY, ["x0", "x1", "x2"], VALUES),
        ("x\n1,5\n2,25\n", ["x"], [[1.5], [2.25]]),
        ("Title\na,b\n1,5\n2,25\n", ["a", "b"], [[1, 5], [2, 25]]),
        ("a b\n1,5 2,5\n3,5 4,25\n", ["a", "b"], [[1.5, 2.5], [3.5, 4.25]]),
        ("wind speed\n1.5\n2\n", ["wind speed"], [[1.5], [2]]),
        ("0,1\n1.5,2\n3,4\n", ["0", "1"], [[1.5, 2], [3, 4]]),
        ("a,b\n1.234,5.678\n2.345,6.789\n", ["a", "b"], [[1.234, 5.678], [2.345, 6.789]]),
        ("a,b\n2024_01,1.5\n2024_02,2\n", ["b"], [[1.5], [2]]),
        ("a,b\n7,1.5\n7,2\n", ["b"], [[1.5], [2]]),
    ],
)
def test_lookalikes_are_told_apart(path, content, names, expected):
    numbers = read(path, content)
    assert numbers.names == names
    np.testing.assert_array_equal(numbers.values, expected)


@pytest.mark.parametrize(
    ("cell", "mark", "value"),
    [
        ("-$1,234.50", ".", -1234.5),
        ("1.234,5 €", ",", 1234.5),
        ("(2.5)", ".", -2.5),
        ("\u22121,5E-2", ",", -0.015),
        ("\uff0d\uff12\uff0e\uff15", ".", -2.5),
        ("12,34,567", ".", 1234567),
        ("1'234.5", ".", 1234.5),
        ("12.5%", ".", 0.125),
        ("1,23", ".", None),
        ("0,123", ".", None),
        ("1-2", ".", None),
        ("0.5D+00", ".", 0.5),
        ("-5.d-1", ".", -0.5),
        ("5D-1", ".", 0.5),
        ("0.100000-119", ".", 1e-120),
        ("-0.25+101", ".", -2.5e100),
        ("1D2", ".", None),
        ("0.5-100", ".", None),
        ("100-200", ".", None),
    ],
)
def test_spellings_of_numbers(cell, mark, value):
    assert parse_number(cell, mark) == value


def test_it_says_what_it_used_and_skipped(path, capsys):
    read(path, "name,a,b\nAmy,1.5,2\nBob,,3\nCal,-999.0,4\nDee,2.5,5\nEve,3,6\n", missing=["-999"])
    said = capsys.readouterr().err
    assert "leaving out name (text" in said
    assert "using a, b; 3 rows, skipped 2 without a finite number in each, first at line 3" in said


@pytest.mark.parametrize(
    ("content", "column", "notice", "n_rows"),
    [
        (SAME_TABLE["thousands commas"], "depth", "'1,562' at line 2 is read as 1562", 4),
        ('n\ta\n"12 inch\t1\nb\t2\n3"\t4\nc\t7\n', "a", "quotes join lines 2 to 4", 2),
    ],
)
def test_a_doubtful_reading_gets_a_notice(path, capsys, content, column, notice, n_rows):
    assert len(read(path, content, [column]).values) == n_rows
    assert notice in capsys.readouterr().err


def test_a_missing_value_code_is_found_as_the_file_holds_it(tmp_path):
    np.testing.assert_array_equal(read(tmp_path / "a", GERMAN + "1,5;2;-99,9\n", missing=["-99,9"]).values, VALUES)
    np.save(tmp_path / "a.npy", np.float32([1.5, -999.9, 2.5]))
    np.testing.assert_array_equal(read(tmp_path / "a.npy", missing=["-999.9"]).values, [[1.5], [2.5]])


def test_text_in_parquet_is_read_as_any_text_is(path):
    pq.write_table(pa.table({"a": ["10,130", "9,870"], "b": [1.234, 2.5]}), path)
    with pytest.raises(ValueError, match="--decimal"):
        read(path)
    np.testing.assert_array_equal(read(path, decimal=",").values, [[10.13, 1.234], [9.87, 2.5]])


def binary_form(path, kind):
    if kind == "parquet":
        rows = [*(("s", a, int(b), Decimal(str(c))) for a, b, c in VALUES), ("t", None, 1, Decimal(1))]
        pq.write_table(pa.table(list(zip(*rows, strict=True)), names=["site", "lat", "depth", "mag"]), path)
    elif kind == "text":
        path.write_text(GERMAN)
    else:
        with path.open("wb") as file:
            np.save(file, np.rec.fromarrays(VALUES.T, names="a,b,c") if kind == "records" else VALUES)
    return path.read_bytes()


@pytest.mark.parametrize("kind", ["parquet", "npy", "records", "text"])
def test_every_format_from_a_file_and_from_standard_input(tmp_path, monkeypatch, kind):
    content = binary_form(tmp_path / "made", kind)
    (tmp_path / "a1").write_text("what the name would match as a pattern")
    np.testing.assert_array_equal(read(tmp_path / "a[1]", content).values, VALUES)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))
    np.testing.assert_array_equal(read("-").values, VALUES)


@pytest.mark.parametrize("array", [np.zeros((2, 2, 2)), np.ones(3, complex), np.array([{}, {}])])
def test_an_array_that_is_no_table_is_refused(tmp_path, array):
    np.save(tmp_path / "a.npy", array)
    with pytest.raises(ValueError, match="numbers"):
        read(tmp_path / "a.npy")


def test_streaming_keeps_rows_in_order_and_reads_only_what_it_needs(monkeypatch):
    monkeypatch.setattr(sources, "BLOCK_CELLS", 2000)
    expected = np.arange(60_000) + 0.5
    expected[7::1000] = np.nan
    content = ("b;A \n" + "".join(f"x;{value}\n" for value in expected)).replace("nan", "bad")
    pipe = io.BytesIO(content.replace(".", ",").encode())
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(pipe))
    with open_table("-", ReadOptions()) as table:
        convert = Converter(table, located(table, ["a"], 1))
        stream = (convert(block)[1].settled() for block in table.blocks)
        parts = [next(stream)]
        assert pipe.tell() < 0.6 * len(content)
        parts += stream
    np.testing.assert_array_equal(np.concatenate(parts), expected)


def test_columns_match_by_name_and_by_position_only_without_names(path):
    def match(content, names, dim, keys=None):
        path.write_text(content)
        with open_table(str(path), ReadOptions()) as table:
            return read_complete(table, located(table, names, dim, keys)).values

    np.testing.assert_array_equal(match(CLEAN, ["mag", "lat"], 2), VALUES[:, [2, 0]])
    np.testing.assert_array_equal(match(CLEAN, ["p", "q"], 2, ["mag", "0"]), VALUES[:, [2, 0]])
    np.testing.assert_array_equal(match(each_line("s,{line}"), None, 3), VALUES)
    with pytest.raises(ValueError, match=r"no column '0'.*--columns"):
        match(CLEAN, ["0", "1", "2"], 3)
    with pytest.raises(ValueError, match=r"3 numeric.*--columns"):
        match(BODY, ["lat", "mag"], 2)


@given(
    arrays(float, st.tuples(st.integers(1, 6), st.integers(2, 4)), elements=st.floats(-1e9, 1e9)),
    st.sampled_from([(",", "."), (";", ","), ("\t", ","), ("\t", "."), (" ", "."), ("|", ".")]),
)
def test_written_numbers_come_back_exactly(path, values, style):
    delimiter, mark = style
    names = [f"c{j}" for j in range(values.shape[1])]
    rows = [names, *([f"{value:.17e}".replace(".", mark) for value in row] for row in values)]
    np.testing.assert_array_equal(read(path, "\n".join(map(delimiter.join, rows)), names).values, values)


@given(st.text('0123,.;\t \n\r"#a-', max_size=40), st.sampled_from([None, 0, 1, 2]))
def test_any_text_gives_finite_numbers_or_an_error_that_names_the_file(path, text, header_line):
    try:
        values, names, *_ = read(path, text, header_line=header_line)
    except ValueError as error:
        assert str(error).startswith(str(path))
    else:
        assert np.isfinite(values).all() and values.shape[1] == len(names)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-16", "utf-16-le", "utf-32"])
@pytest.mark.parametrize("name", ["é", "Müller", "°C", "µg/m³", "€", "Größe"])
def test_a_short_file_keeps_its_western_names(path, name, encoding):
    assert read(path, f"{name},b\n1,5\n3,9\n".encode(encoding)).names == [name, "b"]


@pytest.mark.parametrize("shift", range(3))
def test_a_character_may_straddle_the_end_of_the_head(path, shift):
    content = "a" * shift + "€,é\n" + ("€" * 1000 + ",1.5\n" + "€" * 1000 + ",2\n") * 50
    assert read(path, content).names == ["é"]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-16-le", "utf-16-be", "utf-32-le"])
@pytest.mark.parametrize(("n_rows", "ending"), [(2, "\n"), (30_000, "\r\n"), (100_000, "\n")])
def test_the_first_accent_may_be_the_last_character(path, encoding, n_rows, ending):
    path.write_bytes(ending.join(["a,s", *["1.5,tearoom"] * n_rows, "2.5,café"]).encode(encoding))
    with open_table(str(path), ReadOptions()) as table:
        block = read_complete(table, [0], group=1).block
    assert block.cells[1].to_pylist() == ["tearoom"] * n_rows + ["café"]
    assert block.positions[-1] == n_rows + 2


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8"])
@pytest.mark.parametrize("size", range(1, 5))
def test_the_first_accent_may_straddle_two_pieces(path, monkeypatch, encoding, size):
    monkeypatch.setattr(sources, "_PIECE_BYTES", 10_000 + size)
    name = "a" * 10_000 + "€s"
    assert read(path, f"{name},b\n1,5\n3,9\n".encode(encoding)).names == [name, "b"]


def test_the_name_does_not_decide_the_compression(tmp_path):
    np.testing.assert_array_equal(read(tmp_path / "unpacked.gz", CLEAN).values, VALUES)


def test_a_trailing_minus_needs_more_than_one_whole_number(path):
    assert read(path, "a\n2.50-\n3\n").values.tolist() == [[-2.5], [3]]
    assert read(path, "a\n2-\n3\n17-\n").values.tolist() == [[-2], [3], [-17]]


def test_a_made_up_name_never_clashes(path):
    assert read(path, ",x0,X0_\n1.5,2,3\n2.5,4,1\n").names == ["x0__", "x0", "X0_"]


def test_each_row_left_out_is_reported_by_line_and_reason(path, capsys):
    read(path, "s,a,b\nPoor,1.5,2\n# Poor,2,3\nFair,,1\ns,a,b\nGood,2,5\nFine,NA,1\nAverage,1.75,2.25\n")
    assert [line.split(": ")[2] for line in capsys.readouterr().err.splitlines() if "line" in line] == [
        "passed over 1 row(s) as a note, first at line 3",
        "passed over 1 row(s) as a repeated header, first at line 5",
        "passed over 1 row(s) as a total or a summary, first at line 8",
        "using a, b; 2 rows, skipped 2 without a finite number in each, first at line 4, then 7",
    ]


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("cells", [1, 7, 50, 200_000])
def test_line_numbers_hold_wherever_blocks_end(path, monkeypatch, ending, cells):
    monkeypatch.setattr(sources, "BLOCK_CELLS", cells)
    monkeypatch.setattr(sources, "_HEAD_LINES", 10)
    lines = ["s,line"]
    for kind in np.random.default_rng(0).choice(4, 600, p=[0.94, 0.02, 0.02, 0.02]):
        line = len(lines) + 1
        lines += [[f"a,{line}"], [""], ['"b', *"cd" * 20, f'e",{line}'], [f'"f,g",{line},']][kind]
    numbers = read(path, ending.join([*lines, "Total,9999999", "Source: a survey"]))
    assert numbers.values[:, 0].tolist() == numbers.positions.tolist()
    assert len(numbers.values) == sum(line.rstrip(",")[-1:].isdecimal() for line in lines)
