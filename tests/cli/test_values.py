"""How a file's cells become the table model's values. Nothing here fits a model."""

import datetime

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fastbode._cli.reading.sources import ReadOptions, open_table
from fastbode._cli.reading.values import Values

DAYS = [datetime.date(2024, 1, 31), datetime.date(2024, 2, 3), None]
COLUMNS = {
    "zip": ["00501", None, "90210"],
    "text": ["NA", "=1+1", None],
    "paid": [True, None, False],
    "day": DAYS,
    "at": [None, datetime.datetime(2024, 1, 31, 8, 5, 9), datetime.datetime(2024, 2, 3)],
    "n": [1, 20, None],
    "x": [0.5, None, -2.0],
}


def learnt(path, kinds=None, **options):
    with open_table(str(path), ReadOptions(is_mixed=True, **options)) as table:
        arrays = Values(table, range(len(table.names))).learn(table.whole(), kinds or {})
    return {name: array.to_pylist() for name, array in zip(table.names, arrays, strict=True)}


@pytest.fixture
def column(tmp_path):
    def read(*cells, beside="1.5", kind=None, **options):
        """`beside` is the last cell of a second column, of numbers."""
        rows = [f'"{cell}",1.5' for cell in cells[:-1]] + [f'"{cells[-1]}",{beside}']
        (path := tmp_path / "t.csv").write_text("\n".join(["a,b", *rows]), "utf-8")
        return learnt(path, kind and {0: kind}, **options)["a"]

    return read


def save_csv(path):
    rows = zip(*COLUMNS.values(), strict=True)
    path.write_text("\n".join(",".join("" if x is None else str(x) for x in row) for row in [COLUMNS, *rows]))


def save_workbook(path):
    book = pytest.importorskip("openpyxl").Workbook()
    for row in [list(COLUMNS), *zip(*COLUMNS.values(), strict=True)]:
        book.active.append(row)
    book.active["B3"].data_type = "s"
    book.save(path)


def save_arff(path):
    pytest.importorskip("arff")
    kinds = ["string", "{NA,'=1+1'}", "{True,False}", 'date "yyyy-MM-dd"', "date", "integer", "real"]
    lines = ["@relation t", *(f"@attribute {name} {kind}" for name, kind in zip(COLUMNS, kinds, strict=True)), "@data"]
    lines += [",".join("?" if x is None else f"'{x}'" for x in row) for row in zip(*COLUMNS.values(), strict=True)]
    path.write_text("\n".join(lines))


def save_records(path):
    types = ["U5", "U4", "U5", "M8[D]", "M8[s]", "f8", "f4"]
    arrays = [
        np.array(["" if x is None and kind[0] == "U" else x for x in cells], kind)
        for cells, kind in zip(COLUMNS.values(), types, strict=True)
    ]
    with path.open("wb") as file:
        np.save(file, np.rec.fromarrays(arrays, names=list(COLUMNS)))


def save_parquet(path):
    pq.write_table(pa.table(COLUMNS), path)


@pytest.mark.parametrize("save", [save_csv, save_workbook, save_arff, save_records, save_parquet])
def test_every_format_keeps_text_booleans_dates_and_gaps(tmp_path, save):
    save(tmp_path / "t")
    nominal = {"paid": ["True", None, "False"]} if save is save_arff else {}
    assert learnt(tmp_path / "t") == COLUMNS | nominal


@pytest.mark.parametrize(
    "cells",
    [
        ("31/01/2024", "03/02/2024"),
        ("1/31/2024", "2/3/2024"),
        ("31.01.24", "3.2.24"),
        ("2024/01/31", "2024/02/03"),
        ("31 Jan 2024", "3-Feb-2024"),
        ("January 31, 2024", "Feb 3rd, 2024"),
        ("1/31/2024 0:00:00", "2024-02-03"),
    ],
)
def test_dates_may_be_spelled_in_many_ways(column, cells):
    assert column(*cells, "n/a") == DAYS


def test_times_of_day_and_zones(column):
    assert column("8:05", "1:30 PM") == [datetime.time(8, 5), datetime.time(13, 30)]
    noon = datetime.datetime(2024, 1, 31, 12, tzinfo=datetime.UTC)
    assert column("2024-01-31T13:00+01:00", "2024-01-31T12:00Z") == [noon, noon]
    assert column("31 Jan 2024 13:00 GMT+1", "31 Jan 2024 12:00 UTC") == [noon, noon]


def test_flags_settle_dates(column):
    assert column("03/02/2024", "01/02/2024", date_order="dmy")[0] == DAYS[1]
    assert column("20240131", "20240203", kind="time") == DAYS[:2]


@pytest.mark.parametrize(
    ("cells", "kind", "message"),
    [
        (("01/02/2024", "03/02/2024"), None, "line 2 has '01/02/2024'.*--date-order"),
        (("31/01/2024", "01/31/2024"), None, "line 3 has '01/31/2024'.*order is dmy"),
        (("2024-01-31", "2024-02-03", "soon"), None, "line 4 has 'soon'.*not a time"),
        (("2024-01-31 10:00Z", "2024-01-31 10:00"), None, "line 3.*keep to one form"),
        (("45322", "45325.5"), "time", "line 2 has '45322'.*not a time"),
        ((*map(str, range(20)), "unknown"), None, "line 22 has 'unknown'.*among numbers.*--missing"),
        (("1", "two"), "real", "line 3 has 'two'"),
    ],
)
def test_a_doubtful_cell_is_refused_by_its_line(column, cells, kind, message):
    with pytest.raises(ValueError, match=message):
        column(*cells, kind=kind)


@pytest.mark.parametrize(
    "cells",
    [("May", "June"), ("2-10", "3-4"), ("1", "2", "3+"), ("AA", "Aa", "aa"), ("EU", "NA"), ("None", "Some", "-")],
)
def test_text_stays_as_it_was_written(column, cells):
    assert column(*cells) == list(cells)


def test_na_among_text_is_a_gap_only_where_the_file_or_the_user_says_so(column, capsys):
    assert column("Oslo", "NA", "Oslo", beside="NA") == ["Oslo", None, "Oslo"]
    assert "read 'NA' as a gap; --kinds a=category" in capsys.readouterr().err
    assert column("EU", "NA", "EU", missing=["NA"]) == ["EU", None, "EU"]
    assert column("EU", "NA", "EU", beside="NA", kind="category") == ["EU", "NA", "EU"]
    assert column("", "NA", "EU", beside="NA") == [None, "NA", "EU"]
    assert "'NA' is a level; --missing=NA" in capsys.readouterr().err


@pytest.mark.parametrize("cells", [("ZA", "NA", "BW"), ("EMEA", "NA", "APAC"), ("Mild", "None"), ("+", "-", "++")])
def test_a_gaps_marker_that_looks_like_the_levels_is_one(column, cells):
    assert column(*cells, beside=cells[1]) == list(cells)


@pytest.mark.parametrize(
    "cells", [("mPa", "MPa", "MPa", "kPa"), ("mg", "mg", "Mg", "tonne"), ("MW", "mW", "other"), ("mbar", "Mbar") * 5]
)
def test_capitals_that_carry_a_meaning_keep_levels_apart(column, cells):
    assert column(*cells) == list(cells)


@pytest.mark.parametrize("cells", [("45.250 €", "120.500 €"), ("$3.459", "$2.999")])
def test_money_with_three_digits_after_a_point_is_in_doubt(column, cells, tmp_path):
    (tmp_path / "t").write_text("\n".join(["price,n", *(f"{cell},1" for cell in cells)]), "utf-8")
    with pytest.raises(ValueError, match=r"line 2.*--decimal"):
        learnt(tmp_path / "t")
    assert learnt(tmp_path / "t", decimal=",")["price"][0] in (45250, 3459)


def test_common_spellings_join_too_and_those_that_do_not_are_named(column, capsys):
    assert column(*["Yes", "Yes", "yes", "No", "No", "NO"] * 9) == (["Yes"] * 3 + ["No"] * 3) * 9
    assert "stays apart" not in capsys.readouterr().err
    for cells in (["AABB", "aabb", "AaBb"], ["F", "f", "M"]):
        assert column(*cells) == cells
        assert f"{cells[0]!r} stays apart" in capsys.readouterr().err


def test_a_word_takes_its_commonest_spelling(column, capsys):
    cells = ["OSLO", "Oslo", "Oslo", "Oslo.", "\uff2fslo"]
    assert column(*cells) == ["Oslo"] * 5
    assert "read 'OSLO' as 'Oslo'" in capsys.readouterr().err
    assert column(*cells, kind="category") == cells


def test_a_table_of_text_alone_is_found_under_its_title(tmp_path):
    (tmp_path / "t").write_text("Staff list\n\ncity;role\nNew York;cook\nOslo;\n;head cook\n")
    assert learnt(tmp_path / "t") == {"city": ["New York", "Oslo", None], "role": ["cook", None, "head cook"]}


@pytest.mark.parametrize("first", [9_100_000_000_000_001, -(2**60) - 1, 2**63 + 1])
def test_long_integers_keep_their_last_digits(column, tmp_path, first):
    numbers = [first, first + 2]
    assert column(*numbers) == list(map(str, numbers))
    assert column(*numbers, kind="integer") == numbers
    pq.write_table(
        pa.table({"a": pa.array([*numbers, None], "uint64" if first > 0 else "int64")}), tmp_path / "t.parquet"
    )
    assert learnt(tmp_path / "t.parquet")["a"][:2] == numbers
