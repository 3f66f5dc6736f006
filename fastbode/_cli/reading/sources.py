"""Open a table of any format as one stream of blocks of text cells."""

import codecs
import csv
import io
import json
import math
import os
import re
import shutil
import sys
import tempfile
from argparse import Namespace
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from importlib import import_module
from itertools import chain, islice, starmap
from typing import IO, Any, TextIO

import chardet
import numpy as np
import pyarrow as pa
from xopen import xopen

from fastbode._data.kinds.field import Field
from fastbode._data.text.numbers import is_number, loose

from ..arrays import from_numpy, spelled, strings
from ..output import note
from .blocks import from_records, text_blocks
from .layout import Record, find_layout
from .table import Block, ReadOptions, Table, default_names

BLOCK_CELLS = 200_000
_PIECE_BYTES = 1 << 18
_HEAD_LINES = 1000
_ENCODINGS = ("ascii", "cp1252", "utf-8", "utf-8-sig", *(f"utf-{n}{end}" for n in (16, 32) for end in ("", "le", "be")))
_JSON = re.compile(r'\s*(\{\s*["}]|\[\s*[\[{"\n])')
_ASIDE = re.compile(r"^(```|#|//).*", re.MULTILINE)  # A fence or a comment around JSON.
_OTHER_FORMATS = {
    "Stata": rb"<stata_dta>|[f-s][\x01\x02]\x01\0",
    "SPSS": rb"\$FL[23]",
    "SAS": rb"\0{12}\xc2\xea\x81\x60|HEADER RECORD\*{7}",
    "R data": rb"RD[ABX]\d\n|X\n\0\0\0",
    "Feather": rb"ARROW1\0",
    "HDF5": rb"\x89HDF",
    "SQLite": rb"SQLite format 3\0",
}


def open_data(
    path: str, arguments: Namespace, is_mixed: bool, fields: Mapping[str, Field] = {}
) -> AbstractContextManager[Table]:
    """Open a file as the flags say, for a model with those `fields` if there is one yet."""
    flags = {key: value for key, value in vars(arguments).items() if key in ReadOptions._fields}
    levels = {loose(str(level)) for field in fields.values() for level in field.levels}
    names = list(fields) if is_mixed else []  # Among numbers alone, the header shows without them.
    return open_table(path, ReadOptions(**flags, is_mixed=is_mixed, names=names, levels=levels))


@contextmanager
def open_table(path: str, options: ReadOptions) -> Iterator[Table]:
    """Open `path`, or standard input for "-". The content decides the format, not the name."""
    label = "standard input" if path == "-" else path
    with ExitStack() as stack:
        file: Any = sys.stdin.buffer
        if path != "-":  # By its descriptor, or xopen would trust the name's extension.
            file = stack.enter_context(open(stack.enter_context(open(path, "rb")).fileno(), "rb", closefd=False))
        with _reading(label):
            plain: Any = xopen(file, "rb", threads=0)
            stream = stack.enter_context(io.BufferedReader(plain))
            head = stream.peek()
            if name := next((name for name, start in _OTHER_FORMATS.items() if re.match(start, head)), None):
                raise ValueError(f"{name} files are not read; save the table as CSV or Parquet")
            if read := next((read for start, read in _BINARY_FORMATS.items() if head.startswith(start)), None):
                if path == "-" or plain is not file or not os.path.isfile(path):  # These formats need to seek.
                    path = os.path.join(stack.enter_context(tempfile.TemporaryDirectory()), "table")
                    with open(path, "wb") as copy:
                        shutil.copyfileobj(stream, copy)
                table = read(stack.enter_context(open(path, "rb")), label, options)
            else:
                source: Any = stream if options.encoding else _Utf8(stream, label)
                table = _text(io.TextIOWrapper(source, options.encoding or "utf-8", newline=""), label, options)
        table.blocks = _labelled(table.blocks, label)
        yield table


@contextmanager
def _reading(label: str) -> Iterator[None]:
    try:
        yield
    except UnicodeError as error:
        encoding = getattr(error, "encoding", "readable").replace("charmap", "Windows code page")
        raise ValueError(f"{label}: not {encoding} text throughout; name its encoding with --encoding") from None
    except (ValueError, ImportError) as error:
        raise ValueError(f"{label}: {error}") from None
    except Exception as error:  # Each decompressor and parser has errors of its own.
        if getattr(error, "errno", None) or isinstance(error, MemoryError | TypeError | LookupError | AttributeError):
            raise
        raise ValueError(f"{label}: the file is damaged or cut short ({error})") from error


def _labelled(blocks: Iterator[Block], label: str) -> Iterator[Block]:
    with _reading(label):
        yield from blocks


def _block_rows(width: int) -> int:
    return max(1, BLOCK_CELLS // max(1, width))


def _extra(module: str, what: str) -> Any:
    try:
        return import_module(module)
    except ImportError:
        raise ImportError(f'reading {what} needs the `files` extra: pip install ".[files]" in a checkout') from None


class _Utf8(io.BufferedIOBase):
    """A stream recoded as UTF-8. ASCII suits every later choice, so the first piece that is not ASCII decides."""

    def __init__(self, stream: IO[bytes], label: str) -> None:
        self._stream, self._label, self._encoding = stream, label, "ascii"

    def readable(self) -> bool:
        return True

    def read1(self, size: int = -1) -> bytes:
        piece = self._stream.read(size := max(size, _PIECE_BYTES))
        if self._encoding == "ascii":
            if not piece[-1:].isascii():  # Half a UTF-8 character would pass for Windows-1252.
                piece += self._stream.read(4)
            found = chardet.detect(piece.rstrip(b"\x1a"), max_bytes=size + 4, include_encodings=_ENCODINGS)["encoding"]
            self._encoding = found or "utf-8"  # It names none for text with many control characters.
            self._decoder = codecs.getincrementaldecoder(self._encoding)()
            if found == "Windows-1252":
                note(f"{self._label}: not UTF-8, so read as Windows-1252; --encoding changes that")
        return self._decoder.decode(piece, len(piece) < size).encode()


def _text(text: TextIO, label: str, options: ReadOptions, unit: str = "line") -> Table:
    csv.field_size_limit(1 << 24)
    top = [line.lstrip("\ufeff").rstrip("\x1a") for line in islice(text, _HEAD_LINES + (options.header_line or 0))]
    if not top:
        raise ValueError("the file is empty")
    if next((line for line in map(str.strip, top) if line[:1] not in "%"), "").lower().startswith("@relation"):
        return _arff(chain(top, text), label, options)
    if options.header_line is None and _JSON.match(_ASIDE.sub("", "".join(top))):
        return _json_lines(_ASIDE.sub("", "".join(chain(top, text))), label, options)
    layout = find_layout(top, options)
    above = layout.n_lines_above
    if above > (layout.header is not None):
        note(f"{label}: the rows start at line {above + 1}")
    blocks = text_blocks(top[above:], text, layout, label, options, 10 * BLOCK_CELLS)
    names, options = layout.header or default_names(layout.width), options._replace(delimiter=layout.delimiter)
    return Table(label, names, layout.header is not None, blocks, options, unit)


def _arff(lines: Iterable[str], label: str, options: ReadOptions) -> Table:
    arff, number, nominal = _extra("arff", "an .arff file"), 0, list[int]()
    # The library has no dates and would truncate integers, so it is told that every plain attribute is text.
    attribute = re.compile(r"""^\s*@attribute\s+('.*?'|".*?"|\S+)\s+(?:numeric|real|integer|date|string)\b.*""", re.I)

    def counted() -> Iterator[str]:
        nonlocal number
        for number, line in enumerate(lines, 1):  # noqa: B007
            yield attribute.sub(r"@attribute \1 string", line) if "@" in line else line

    def rows() -> Iterator[Record]:
        try:
            content = arff.load(counted(), return_type=arff.DENSE_GEN)
            nominal.extend(j for j, (_, kind) in enumerate(content["attributes"]) if isinstance(kind, list))
            for row in chain([[name for name, _ in content["attributes"]]], content["data"]):
                yield Record(number, number, [cell or "" for cell in row])
        except arff.ArffException as error:
            error.line = number
            raise ValueError(f"not a readable ARFF file ({error})") from None

    names = next(body := rows()).cells
    batches = iter(lambda: list(islice(body, _block_rows(len(names)))), [])
    declared = dict.fromkeys(nominal, pa.dictionary(pa.int32(), pa.string()))
    return Table(label, names, True, map(from_records, batches), options, "line", range(len(names)), declared)


def _workbook(file: IO[bytes], label: str, options: ReadOptions) -> Table:
    """A sheet has titles, notes and totals as its CSV would, so it is read as one."""
    calamine = _extra("python_calamine", "a workbook")
    try:
        book = calamine.CalamineWorkbook.from_filelike(file)
    except calamine.CalamineError as error:
        raise ValueError(f"an archive or model, or a workbook that cannot be opened ({error})") from None
    shown = [sheet.name for sheet in book.sheets_metadata if sheet.visible == calamine.SheetVisibleEnum.Visible]
    if options.sheet not in (None, *book.sheet_names):
        raise ValueError(f"there is no sheet {options.sheet!r}, only {', '.join(book.sheet_names)}")

    def has_numbers(name: str) -> bool:  # A cover sheet may have a year or a count.
        rows = book.get_sheet_by_name(name).to_python(nrows=_HEAD_LINES)
        return sum(any(is_number(str(cell)) for cell in row) for row in rows) > 1

    name = options.sheet or (next(filter(has_numbers, shown), shown[0]) if len(shown) > 1 else shown[0])
    if len(shown) > 1 and not options.sheet:
        note(f"{label}: reading sheet {name!r} of {', '.join(shown)}; --sheet changes that")
    sheet = book.get_sheet_by_name(name)
    rows, mark, text = sheet.to_python(), options.decimal or ".", io.StringIO()
    if not any(isinstance(cell, str) and re.search("[.,]", cell) and is_number(cell) for row in rows for cell in row):
        options = options._replace(decimal=mark)  # No number is stored as text, so none is in doubt.

    def spell(cell: Any) -> str:
        is_float = isinstance(cell, float)
        return repr(cell).removesuffix(".0").replace(".", mark) if is_float else " ".join(str(cell).splitlines())

    csv.writer(text, delimiter="\t").writerows(map(spell, row) for row in [[]] * (sheet.start or [0])[0] + rows)
    return _text(io.StringIO(text.getvalue(), ""), label, options._replace(delimiter="\t"), "row")


def _numbered(batches: Iterable[Sequence[pa.Array]]) -> Iterator[Block]:
    start = 1
    for columns in batches:
        yield Block(list(map(spelled, columns)), start + np.arange(len(columns[0])))
        start += len(columns[0])


def _npy(file: IO[bytes], label: str, options: ReadOptions) -> Table:
    mapped = partial(np.load, file.name, mmap_mode="r")  # A map cannot be closed, so none outlives its statement.
    try:
        dtype, shape = mapped().dtype, mapped().shape
    except Exception as error:
        raise ValueError(f"not a readable array of numbers ({error})") from None
    fields, kinds = dtype.names, "biufUSM" if options.is_mixed else "biuf"
    if len(shape) not in ((1,) if fields else (1, 2)) or not (fields or dtype.kind in kinds):
        raise ValueError(f"expected rows of real numbers, not {dtype} with shape {shape}")
    names = list(fields or default_names(math.prod(shape[1:])))
    size = _block_rows(len(names))

    def convert(part: np.ndarray) -> pa.Array:
        if part.ndim == 1 and part.dtype.kind in "iuf":
            return from_numpy(part.astype(float) if part.dtype.kind == "f" else part)
        if part.ndim == 1 and part.dtype.kind in "SM" and options.is_mixed:
            return strings(part.astype(str).tolist())
        return strings(map(str, part.tolist()))

    parts = (np.array(mapped()[i : i + size]) for i in range(0, len(names) and shape[0], size))
    batches = (list(map(convert, [part[f] for f in fields] if fields else np.atleast_2d(part.T))) for part in parts)
    return Table(label, names, bool(fields), _numbered(batches), options, typed=range(len(names)))


def _typed(schema: pa.Schema, batches: Iterable[pa.RecordBatch], label: str, options: ReadOptions) -> Table:
    typed = {j for j, field in enumerate(schema) if "string" not in str(field.type)}
    blocks = _numbered(batch.columns for batch in batches)
    return Table(label, schema.names, True, blocks, options, typed=typed, declared=dict(enumerate(schema.types)))


def _parquet(file: IO[bytes], label: str, options: ReadOptions) -> Table:
    from pyarrow.parquet import ParquetFile

    source = ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
    schema = source.schema_arrow
    return _typed(schema, source.iter_batches(_block_rows(len(schema)), use_threads=False), label, options)


def _quoting_numbers(number: int, line: str) -> str:
    try:
        return line.strip() and json.dumps(json.loads(line, parse_float=str, parse_int=str, parse_constant=str))
    except json.JSONDecodeError as error:
        raise ValueError(f"the JSON is faulty at line {number}, character {error.colno}: {error.msg}") from None


def _read_json(text: str) -> pa.Table:
    from pyarrow.json import ParseOptions, ReadOptions, read_json

    data = pa.py_buffer(text.encode())
    rows = (read := partial(read_json, data, ReadOptions(False, min(len(data) + 1, 1 << 30))))()
    # Arrow takes dates for times at midnight, and drops zones.
    times = [(field.name, pa.string()) for field in rows.schema if pa.types.is_timestamp(field.type)]
    return read(ParseOptions(pa.schema(times))).select(rows.column_names) if times else rows


def _json_lines(text: str, label: str, options: ReadOptions) -> Table:
    """Read whole, since any row may bring a new key."""
    rule = "JSON is read only as JSON Lines, with one object for each row on a line of its own"
    if odd := re.search(r"^(?![ \t]*(\{.*\})?[ \t\r]*$)", text, re.MULTILINE):
        raise ValueError(f"{rule}, and line {1 + text.count(chr(10), 0, odd.start())} is not one")
    if "NaN" in text:  # Python writes it for a gap, and not every version of Arrow takes it.
        text = re.sub(r'("(?:[^"\\]|\\.)*+")|NaN', lambda found: found[1] or "null", text)
    try:
        rows = _read_json(text)
    except pa.ArrowInvalid:  # As text, a column may hold Infinity, or "n/a" among its numbers.
        text = "\n".join(starmap(_quoting_numbers, enumerate(text.split("\n"), 1)))
        options = options._replace(decimal=options.decimal or ".")
        try:
            rows = _read_json(text)
        except pa.ArrowInvalid as error:  # Arrow counts from 0.
            raise ValueError(re.sub(r"(?<=in row )\d+", lambda row: str(int(row[0]) + 1), str(error))) from None
    if len(rows) == 1 and any(map(pa.types.is_nested, rows.schema.types)):
        raise ValueError(rule)
    while any(map(pa.types.is_struct, rows.schema.types)):
        rows = rows.flatten()
    return _typed(rows.schema, rows.to_batches(_block_rows(rows.num_columns)), label, options)


_BINARY_FORMATS = {b"PAR1\x15": _parquet, b"\x93NUMPY": _npy, b"PK\x03\x04": _workbook, b"\xd0\xcf\x11\xe0": _workbook}
