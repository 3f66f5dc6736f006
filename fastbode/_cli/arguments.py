"""The commands' flags and help."""

import argparse
import contextlib
import csv
import datetime
import math
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any, NoReturn

from .output import note

_KINDS = ("real", "integer", "category", "time", "ignore")

Reader = Callable[[str], Any]


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        note(f"error: {message} (see {self.prog} --help)")
        self.exit(2)


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        from importlib.metadata import version

        print(f"fastbode {version('fastbode')}")
        parser.exit()


def _expecting(form: str, read: Reader, is_valid: Callable[[Any], object] = lambda _: True) -> Reader:
    """A flag's type, which names the `form` if it cannot `read` a valid value."""

    def checked(text: str) -> Any:
        with contextlib.suppress(ValueError, LookupError):
            if is_valid(value := read(text)):
                return value
        raise argparse.ArgumentTypeError(f"expected {form}, not {text!r}")

    return checked


def _at_least(minimum: int) -> Reader:
    return _expecting(f"a whole number from {minimum} up", int, lambda number: number >= minimum)


def _split(text: str) -> list[str]:
    """Split at commas, as a CSV line, so that a name with a comma can be quoted."""
    return [item.strip() for item in next(csv.reader([" ".join(text.splitlines())], skipinitialspace=True))]


def _finite(text: str) -> float:
    if not math.isfinite(value := float(text)):
        raise ValueError(text)
    return value


def _end(text: str) -> float | datetime.date:
    return datetime.date.fromisoformat(text) if text[4:5] == text[7:8] == "-" else _finite(text)


def _interval(text: str) -> tuple[Any, ...]:
    low, high = (side.strip() for side in text.split(":"))
    return None if low in ("", "-inf") else _end(low), None if high in ("", "inf") else _end(high)


def _period(text: str) -> tuple[float, float]:
    low, high = map(_finite, text.split(":"))
    return low, high


def _kind(text: str) -> str:
    from fastbode._data.kinds.registry import KINDS

    return KINDS[KINDS.index(text.strip().lower())]


def _settings(form: str, read_value: Reader) -> Reader:
    def read(text: str) -> list[tuple[str, Any]]:
        return [(name.strip(), read_value(value)) for name, value in (item.rsplit("=", 1) for item in _list(text))]

    return _expecting(form, read)


def _resolution(text: str) -> list[Any]:
    return [text] if text in ("auto", "none") else _settings("auto, none or COLUMN=WIDTH", _finite)(text)


_list = _expecting("a comma-separated list", _split, lambda items: items and all(items))
_positive = _expecting("a positive number", _finite, lambda number: number > 0)
_share = _expecting("numbers between 0 and 1", float, lambda number: 0 < number < 1)
_conditions = _expecting("COLUMN=VALUE", _list, lambda items: all("=" in item for item in items))
_encoding = _expecting("a known encoding", str, "a".encode)
_delimiter = _expecting(
    "one character, tab or space",
    lambda text: {"tab": "\t", "\\t": "\t", "space": " "}.get(text, text),
    lambda delimiter: len(delimiter) == 1 and delimiter not in '"\r\n',
)


def _shares(text: str) -> list[float]:
    return list(map(_share, _list(text)))


def _add_list(add: Callable[..., Any], flag: str, read: Reader, metavar: str, summary: str) -> None:
    """A flag that takes a comma-separated list, and can be repeated."""
    add(flag, type=read, action="extend", metavar=metavar, help=summary)


def _add_reading(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("reading tables (guessed unless given)").add_argument
    add("--delimiter", type=_delimiter, metavar="CHAR", help="one character, tab or space")
    add("--decimal", choices=(".", ","), metavar="MARK", help="the decimal mark: . or ,")
    add("--encoding", type=_encoding, metavar="NAME", help="such as utf-8, latin-1 or shift-jis")
    add("--header-line", type=_at_least(0), metavar="N", help="the line with the column names; 0 for none")
    add("--sheet", metavar="NAME", help="a workbook's sheet (default: the first with rows of numbers)")
    add("--missing", action="append", default=[], metavar="TEXT", help="a cell that means no value; repeatable")
    add("--date-order", choices=("dmy", "mdy", "ymd"), help="of a date such as 01/02/03, for the table model")


def _add_running(parser: argparse.ArgumentParser, *, seed: bool) -> None:
    add = parser.add_argument
    if seed:
        add("--seed", type=_at_least(0), metavar="N", help="makes the result repeatable")
    add("--device", default="cpu", help="cpu (default) or cuda")
    add("--jobs", type=_at_least(1), metavar="N", help="CPU threads (default: every core)")


def build_parser() -> argparse.ArgumentParser:
    root = _Parser(prog="fastbode", description="Boosted density estimation.", allow_abbrev=False)
    root.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    root.set_defaults(output=None, model=None, data=None, validation=None)
    commands = root.add_subparsers(title="commands", metavar="COMMAND", required=True)
    data_help = "a CSV, TSV, JSON Lines, Parquet, .npy, .xlsx or .arff file, or - for standard input"
    output_help = "file to write (default: standard output)"

    def command(name: str, module: str, summary: str, *, model: bool = True) -> argparse.ArgumentParser:
        def run(arguments: argparse.Namespace) -> None:
            # Imported late, so that a command pays only for what it uses.
            getattr(import_module(f"fastbode._cli.{module}"), name.replace("-", "_"))(arguments)

        parser = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        parser.set_defaults(run=run)
        if model:
            parser.add_argument("model", metavar="MODEL", help="a file written by fastbode fit")
        return parser

    parser = command("demo", "demo", "fit both models to the bundled earthquakes", model=False)
    parser.add_argument("-o", "--output", default="fastbode-demo.png", metavar="FILE", help="the picture")
    _add_running(parser, seed=False)

    parser = command("fit", "fitting", "fit a density to a table", model=False)
    add = parser.add_argument
    add("data", metavar="DATA", help=data_help)
    add("-o", "--output", required=True, metavar="MODEL", help="model file to write")
    add(
        "--model",
        dest="kind",
        choices=("table", "joint"),
        help="table (default) takes numbers, text, dates and gaps; joint takes complete rows of numbers",
    )
    add("--columns", type=_list, metavar="A,B", help="names, or positions from 0 (default: all that the model takes)")
    bounds = _settings("COLUMN=LOW:HIGH", _interval)
    _add_list(add, "--bounds", bounds, "A=LOW:HIGH", "limits of columns; leave a side empty to keep it open")
    _add_list(add, "--resolution", _resolution, "A=WIDTH", "columns' rounding steps, or auto (default), or none")
    add("--weights", metavar="COLUMN", help="the column that holds the rows' weights")
    add("--groups", metavar="COLUMN", help="the column that labels rows to be held out together")
    add("--validation", metavar="FILE", help="held-out rows, in place of a random share of DATA")
    _add_running(parser, seed=True)
    add = parser.add_argument_group("the table model").add_argument
    kinds = _settings(f"COLUMN={'|'.join(_KINDS)}", _kind)
    _add_list(add, "--kinds", kinds, "A=KIND", f"{', '.join(_KINDS)} (default: inferred)")
    periods = _settings("COLUMN=LOW:HIGH", _period)
    _add_list(add, "--periods", periods, "A=LOW:HIGH", "columns whose two ends are one point")
    add(
        "--min-count",
        type=_at_least(1),
        metavar="N",
        help="rows or people that a level or an exact value needs to be kept; 1 keeps all (default: 5)",
    )
    _add_list(add, "--given", _list, "A,B", "columns that are only conditioned on, and add nothing to a score")
    add("--effort", type=_positive, metavar="X", help="scales the time spent: 0.25 is a quick look (default: 1)")
    add = parser.add_argument_group("the joint model, which this flag chooses too").add_argument
    add("--rounds", type=_at_least(0), metavar="N", help="boosting rounds (default: until they stop helping)")
    _add_reading(parser)

    def question(name: str, summary: str) -> Callable[..., Any]:
        parser = command(name, "questions", summary)
        add = parser.add_argument
        add("data", metavar="DATA", help=data_help)
        add("-o", "--output", metavar="FILE", help=output_help)
        add("--columns", type=_list, metavar="A,B", help="DATA's columns in the model's order (default: by name)")
        _add_running(parser, seed=name != "score")
        _add_reading(parser)
        return add

    add = question("score", "write a table's rows as CSV, each with its log_density")
    add("--p-values", action="store_true", help="add the share of ordinary rows that are as unusual (table model)")
    add("--explain", action="store_true", help="add -log of each cell's tail probability in its row (table model)")

    add = question("predict", "write a table's rows, each with one column's distribution (table model)")
    add("--column", required=True, metavar="A", help="the column to predict")
    add("--quantiles", type=_shares, metavar="P,Q", help="of a number or a time (default: 0.05,0.5,0.95)")

    add = question("impute", "write a table's rows with their gaps filled (table model)")
    add("--draw", action="store_true", help="fill with a draw, not the likeliest level or the median")

    parser = command("sample", "sampling", "draw synthetic rows, as CSV")
    add = parser.add_argument
    add("-n", type=_at_least(1), metavar="N", help="number of rows, or of draws for each row of --data (default: 1)")
    add("-o", "--output", metavar="FILE", help=output_help)
    _add_list(add, "--given", _conditions, "A=VALUE", "fix columns, and draw the others from the conditional density")
    add("--data", metavar="FILE", help="rows that hold the columns of fit --given")
    add("--columns", type=_list, metavar="A,B", help="those columns of --data, in the model's order (default: by name)")
    _add_running(parser, seed=True)
    _add_reading(parser)

    command("info", "info", "describe a model")

    add = command("bench", "bench", "time fits, scores and draws on this machine", model=False).add_argument
    add(
        "model", nargs="?", metavar="MODEL", help="a model to time (default: both kinds and two peers, on bundled data)"
    )
    add("--device", help="cpu or cuda (default: each that is available)")
    add("--jobs", type=_at_least(1), metavar="N", help="CPU threads (default: every core; for MODEL, 1, 2, 4, ...)")
    add("--seconds", type=_positive, default=1.0, metavar="S", help="time to aim at for each figure (default: 1)")

    parser = command("plot", "pictures", "draw a model's density, or a table model's draws beside real rows")
    add = parser.add_argument
    add("-o", "--output", required=True, metavar="FILE", help="picture to write: .png, .svg, .pdf, ...")
    add("--data", metavar="FILE", help="real rows to draw with the model")
    add("--columns", type=_list, metavar="A,B", help="the model's columns to draw (default: all)")
    _add_running(parser, seed=False)
    _add_reading(parser)

    parser = command("export-c", "export", "write the model as one C99 file")
    parser.add_argument("-o", "--output", metavar="FILE", help=output_help)
    parser.add_argument("--name", default="density", help="prefix of the C functions (default: density)")
    parser.add_argument("--header", metavar="FILE", help="also write a header for C and C++")
    parser.add_argument("--fortran", metavar="FILE", help="also write a Fortran module, NAME_module")
    return root


def parse(argv: Sequence[str]) -> argparse.Namespace:
    arguments = (parser := build_parser()).parse_args(argv)
    if "n" in arguments and arguments.data is None:
        parser.prog += " sample"
        if arguments.n is None or arguments.columns:
            parser.error("--columns needs --data" if arguments.columns else "-n is required, unless there is --data")
    if "effort" not in arguments:
        return arguments
    parser.prog += " fit"
    chooser = "--model joint" if arguments.kind else "--rounds"
    arguments.kind = arguments.kind or ("table" if arguments.rounds is None else "joint")
    if arguments.kind == "table":
        if arguments.rounds is not None:
            parser.error("--rounds is for the joint model; with --model table, use --effort")
        return arguments
    for flag in ("kinds", "periods", "min_count", "given", "effort", "date_order"):
        if getattr(arguments, flag) is not None:
            parser.error(f"--{flag.replace('_', '-')} is for the table model, but {chooser} chooses the joint one")
    if any(isinstance(end, datetime.date) for _, ends in arguments.bounds or () for end in ends):
        parser.error(f"a date in --bounds is for the table model, but {chooser} chooses the joint one")
    return arguments
