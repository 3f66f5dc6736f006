"""Open a text, Parquet or .npy table as one stream of blocks of text cells."""

import codecs
import csv
import glob
import gzip
import io
import os
import shutil
import sys
import tempfile
import zlib
from collections.abc import Container, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import chain, islice
from typing import IO, Any, NamedTuple

import numpy as np

from .cells import is_number
from .layout import SPACE, Layout, Record, find_layout, records
from .output import note

BLOCK_CELLS = 200_000
_HEAD_BYTES = 1 << 18
_HEAD_LINES = 1000
_FOOTER_ROWS = 8
_SUMMARIES = {"total", "totals", "grand total", "sum", "average", "mean", "summe", "gesamt"}
_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8"),
)


class ReadOptions(NamedTuple):
    """What the user said about a file; None asks for a guess."""

    delimiter: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    header_line: int | None = None
    missing: Sequence[str] = ()


class Block(NamedTuple):
    rows: Sequence[Sequence[str]]
    positions: Sequence[int]  # Line or row numbers, from 1.
    remarks: Sequence[int] = ()  # Indices of rows that are notes, totals or a repeated header.


class Table(NamedTuple):
    label: str
    names: list[str]
    has_header: bool
    blocks: Iterator[Block]
    options: ReadOptions
    unit: str = "row"
    typed: Container[int] = ()  # Columns stored as numbers, whose cells have a point whatever --decimal says.

    @property
    def filled_names(self) -> list[str]:
        """The names that a model gets, where an empty heading has its default name."""
        return [name or default for name, default in zip(self.names, default_names(len(self.names)), strict=True)]


def default_names(width: int) -> list[str]:
    return [f"x{j}" for j in range(width)]


@contextmanager
def open_table(path: str, options: ReadOptions) -> Iterator[Table]:
    """Open `path`, or standard input for "-". The content decides the format, not the name."""
    label = "standard input" if path == "-" else path
    with ExitStack() as stack:
        stream: Any = sys.stdin.buffer if path == "-" else stack.enter_context(open(path, "rb"))
        on_disk = path != "-" and os.path.isfile(path)
        head = stream.read(_HEAD_BYTES)
        if head.startswith(b"\x1f\x8b"):
            stream, on_disk = gzip.GzipFile(fileobj=io.BufferedReader(_Rewound(head, stream))), False
            with _reading(label):
                head = stream.read(_HEAD_BYTES)
        stream = io.BufferedReader(_Rewound(head, stream))
        with _reading(label):
            if head.startswith((b"PAR1\x15", b"\x93NUMPY")):
                if not on_disk:  # Both formats need to seek.
                    path = os.path.join(stack.enter_context(tempfile.TemporaryDirectory()), "table")
                    with open(path, "wb") as copy:
                        shutil.copyfileobj(stream, copy)
                is_parquet = head.startswith(b"PAR1")
                table = _parquet(path, label, options, stack) if is_parquet else _npy(path, label, options)
            else:
                table = _text(stream, head, label, options)
        yield table._replace(blocks=_labelled(table.blocks, label))


class _Rewound(io.RawIOBase):
    """A stream with its first bytes put back, since a pipe cannot seek."""

    def __init__(self, head: bytes, rest: IO[bytes]) -> None:
        self._head, self._rest = io.BytesIO(head), rest

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._head.read(len(buffer)) or self._rest.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)


@contextmanager
def _reading(label: str) -> Iterator[None]:
    try:
        yield
    except UnicodeError as error:
        encoding = getattr(error, "encoding", "readable").replace("charmap", "Windows code page")
        raise ValueError(f"{label}: not {encoding} text throughout; name its encoding with --encoding") from None
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise ValueError(f"{label}: the file is damaged or cut short ({error})") from None
    except ValueError as error:
        raise ValueError(f"{label}: {error}") from None


def _labelled(blocks: Iterator[Block], label: str) -> Iterator[Block]:
    with _reading(label):
        yield from blocks


def _block_rows(width: int) -> int:
    return max(1, BLOCK_CELLS // max(1, width))


def _guess_encoding(head: bytes, label: str) -> str:
    for mark, encoding in _BYTE_ORDER_MARKS:
        if head.startswith(mark):
            return encoding
    if head.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise ValueError("this is a workbook, archive or model, not a table; save it as CSV, Parquet or .npy")
    if head.count(0) > len(head) / 10:
        even, odd = head[::2].count(0), head[1::2].count(0)
        if max(even, odd) < len(head) / 4 or min(even, odd) > len(head) / 20:
            raise ValueError("this is not a CSV, Parquet or .npy table; if it is text, pass --encoding")
        return "utf-16-le" if odd > even else "utf-16-be"
    try:
        codecs.getincrementaldecoder("utf-8")().decode(head, final=len(head) < _HEAD_BYTES)
    except UnicodeDecodeError:
        note(f"{label}: not UTF-8, so read as Windows-1252; --encoding changes that")
        return "cp1252"
    return "utf-8"


def _text(stream: Any, head: bytes, label: str, options: ReadOptions) -> Table:
    csv.field_size_limit(1 << 24)
    text = io.TextIOWrapper(stream, options.encoding or _guess_encoding(head, label), newline="")
    # Files joined end to end have marks in the middle; DOS ends a file with Ctrl-Z.
    lines = (line.lstrip("\ufeff").rstrip("\x1a") for line in text)
    top = list(islice(lines, _HEAD_LINES + (options.header_line or 0)))
    if not top:
        raise ValueError("the file is empty")
    layout = find_layout(top, options.delimiter, options.header_line)
    above = layout.n_lines_above
    if above > (layout.header is not None):
        note(f"{label}: the rows start at line {above + 1}")
    body = records(chain(top[above:], lines), layout.delimiter, offset=above, strict=True)
    names = layout.header or default_names(layout.width)
    options = options._replace(delimiter=layout.delimiter)
    return Table(label, names, layout.header is not None, _text_blocks(body, layout, label), options, "line")


def _text_blocks(body: Iterator[Record], layout: Layout, label: str) -> Iterator[Block]:
    width, size = layout.width, _block_rows(layout.width)
    rows: list[list[str]] = []
    lines: list[int] = []
    n_short = first_short = 0
    names = {name for name in layout.header or () if not is_number(name)}
    for line, last_line, cells in body:
        if last_line > line and width > 1 and layout.delimiter != SPACE:
            _check_quotes(cells, line, last_line, layout, label)
        if len(cells) != width:
            if width > 1 and len(cells) <= 1 and not "".join(cells).strip():
                continue
            if cells and cells[0].startswith("#") and len(cells) > width:
                cells = [layout.delimiter.join(cells)]
            if "".join(cells[width:]).strip():
                raise ValueError(
                    f"line {line} has {len(cells)} cells, but the table has {width} columns; "
                    "quote cells that hold the delimiter, or check --delimiter and --header-line"
                )
            if 1 < len(cells) < width:
                n_short, first_short = n_short + 1, first_short or line
                if layout.delimiter == SPACE:  # Blanks do not show which cells are missing.
                    cells = ["  ".join(cells)]  # With one blank, "1 234" would be a number.
            cells = cells[:width] + [""] * (width - len(cells))
        if cells[0] in names and cells != layout.header and set(cells) == names:
            raise ValueError(f"line {line} repeats the header in another order; reorder the columns below it")
        rows.append(cells)
        lines.append(line)
        if len(rows) == size + _FOOTER_ROWS:  # The last rows wait, as they may turn out to be a footer.
            yield Block(rows[:size], lines[:size], _remarks(rows[:size], layout))
            rows, lines = rows[size:], lines[size:]
    if n_short:
        which = "all" if layout.delimiter == SPACE else "the last"
        note(f"{label}: took {which} cells of {n_short} short row(s) as missing, first at line {first_short}")
    if rows:
        yield Block(rows, lines, _remarks(rows, layout) + _totals(rows))


def _check_quotes(cells: Sequence[str], line: int, last_line: int, layout: Layout, label: str) -> None:
    """Two stray quotes, such as inch marks, make one cell of all the rows between them."""
    if sum(cell.count(layout.delimiter) for cell in cells) == (layout.width - 1) * (last_line - line):
        note(f"{label}: quotes join lines {line} to {last_line} into one row, though each looks like a whole row")


def _remarks(rows: Sequence[list[str]], layout: Layout) -> list[int]:
    def is_remark(row: list[str]) -> bool:
        if row in (layout.header, layout.units) or row[0].startswith("# "):
            return True
        return len(row) > 1 and not row[-1] and not any(row[1:]) and not is_number(row[0])

    return [i for i, row in enumerate(rows) if is_remark(row)]


def _totals(rows: Sequence[list[str]]) -> list[int]:
    """Find closing rows labelled "Total" or the like, unless that label is a category used further up."""

    def label(row: list[str]) -> str:
        return next((cell.strip(" :").lower() for cell in row if cell.strip()), "")

    last = range(max(0, len(rows) - _FOOTER_ROWS), len(rows))
    found = [i for i in last if label(rows[i]) in _SUMMARIES]
    return [i for i in found if sum(label(row) == label(rows[i]) for row in rows) == 1]


def _npy(path: str, label: str, options: ReadOptions) -> Table:
    from tokenize import TokenError

    try:
        array = np.load(path, mmap_mode="r", allow_pickle=False)
    except (ValueError, SyntaxError, TokenError) as error:
        raise ValueError(f"not a readable array of numbers ({error})") from None
    fields = array.dtype.names
    if array.ndim not in ((1,) if fields else (1, 2)) or not (fields or array.dtype.kind in "biuf"):
        raise ValueError(f"expected rows of real numbers, not {array.dtype} with shape {array.shape}")
    if array.ndim == 1 and not fields:
        array = array[:, None]
    names = list(fields) if fields else default_names(array.shape[1])

    def blocks() -> Iterator[Block]:
        size = _block_rows(len(names))
        for start in range(0, len(array), size):
            rows = [list(map(str, row)) for row in array[start : start + size].tolist()]
            yield Block(rows, range(start + 1, start + 1 + len(rows)))

    return Table(label, names, bool(fields), blocks(), options, typed=range(len(names)))


def _parquet(path: str, label: str, options: ReadOptions, stack: ExitStack) -> Table:
    import duckdb

    @contextmanager
    def translated() -> Iterator[None]:
        try:
            yield
        except duckdb.Error as error:
            raise ValueError(f"not a readable Parquet file ({str(error).splitlines()[0]})") from None

    settings: dict[str, Any] = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    with translated():
        connection = stack.enter_context(duckdb.connect(config=settings))
        connection.execute("SET enable_progress_bar = false")
        # An absolute, escaped path can be neither a URL nor a pattern.
        source = "FROM read_parquet(?, hive_partitioning = false)"
        parameters = [glob.escape(os.path.abspath(path))]
        schema = connection.execute(f"DESCRIBE SELECT * {source}", parameters).fetchall()
        names = [column[0] for column in schema]
        # Widening first keeps a float32's exact value, which its shortest decimal form would not.
        widen = ["::DOUBLE" if column[1] == "FLOAT" else "" for column in schema]
        selection = ", ".join(f"coalesce(#{j}{cast}::VARCHAR, '')" for j, cast in enumerate(widen, 1))
        cells = connection.execute(f"SELECT {selection} {source}", parameters)

    def blocks() -> Iterator[Block]:
        start = 1
        with translated():
            while rows := cells.fetchmany(_block_rows(len(names))):
                yield Block(rows, range(start, start + len(rows)))
                start += len(rows)

    typed = {j for j, column in enumerate(schema) if column[1] != "VARCHAR"}
    return Table(label, names, True, blocks(), options, typed=typed)
