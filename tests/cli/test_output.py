import csv
import io

import pytest

from fastbode._cli import main
from fastbode._cli.arrays import strings
from fastbode._cli.output import note
from fastbode._cli.writer import write_csv


def written(cells):
    file = io.BytesIO()
    write_csv(file, cells, [[strings([cell]) for cell in cells]])
    header, row = csv.reader(io.StringIO(file.getvalue().decode(), newline=""))
    assert header == row
    return row


@pytest.mark.parametrize("cell", ["=1+2", "+A1", "-A1", "@SUM(A1)", " =1", "\t=1", "-1+2", '="1"'])
def test_a_formula_is_written_as_text(cell):
    assert written([cell, "x"]) == ["'" + cell, "x"]


def test_numbers_and_plain_text_are_untouched():
    cells = ["-1.5", "+2e-3", "-1,5", "-inf", "-", "", 'a "b", c', "two\nlines", "a\r=1", "é"]
    assert written(cells) == cells


def test_a_note_is_one_printable_line(capsys):
    note("a\n  b\x1b[0m")
    assert capsys.readouterr().err == "fastbode: a b\\x1b[0m\n"


@pytest.mark.parametrize(
    ("command", "status", "message"),
    [
        ("", 2, "COMMAND"),
        ("fit data.csv", 2, "-o"),
        ("fit data.csv -o old --bounds a=1", 2, "COLUMN=LOW:HIGH"),
        ("fit data.csv -o old --rounds -1", 2, "whole number"),
        ("fit data.csv -o old --encoding klingon", 2, "a known encoding, not 'klingon'"),
        ("sample old -n 5 --given a", 2, "COLUMN=VALUE"),
        ("fit absent.csv -o old", 1, "absent.csv: No such file"),
        ("fit data.csv -o data.csv", 1, "also an input"),
        ("fit data.csv -o absent/model", 1, "no such folder"),
        ("fit data.csv -o .", 1, "is a folder"),
        ("fit data.csv -o old --columns a,z", 1, "no column 'z', only a, b"),
        ("fit data.csv -o old --columns a,0", 1, "twice"),
        ("fit data.csv -o old --columns a,b --weights b", 1, "both"),
    ],
)
def test_a_mistake_is_one_line_and_changes_no_file(tmp_path, monkeypatch, capsys, command, status, message):
    monkeypatch.chdir(tmp_path)
    files = {"data.csv": "a,b\n1,5\n3,9\n", "old": "precious"}
    for name, content in files.items():
        (tmp_path / name).write_text(content)
    assert main(command.split()) == status
    out, err = capsys.readouterr()
    assert out == "" and err.count("\n") == 1 and message in err
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == files


def test_ctrl_c_ends_quietly(tmp_path, monkeypatch, capsys):
    class Interrupted(io.BytesIO):
        def read(self, size=-1):
            raise KeyboardInterrupt

    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(Interrupted()))
    assert main(["fit", "-", "-o", str(tmp_path / "model")]) == 130
    assert capsys.readouterr() == ("", "")
