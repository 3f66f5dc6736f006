"""Open a table of any format as one stream of blocks of text cells."""

import codecs
import csv
import io
import os
import re
import shutil
import sys
import tempfile
from argparse import Namespace
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from importlib import import_module
from itertools import chain, islice
from typing import IO, Any, NamedTuple, TextIO

import chardet
import numpy as np
import pyarrow as pa
from xopen import xopen

from .arrays import from_numpy, spelled, strings
from .blocks import Block, from_records, text_blocks
from .cells import is_number
from .layout import Record, find_layout
from .output import note

BLOCK_CELLS = 200_000
_PIECE_BYTES = 1 << 18
_HEAD_LINES = 1000
_ENCODINGS = ("ascii", "cp1252", "utf-8", "utf-8-sig", *(f"utf-{n}{end}" for n in (16, 32) for end in ("", "le", "be")))


class ReadOptions(NamedTuple):
    """What the user said about a file; None asks for a guess."""

    delimiter: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    header_line: int | None = None
    missing: Sequence[str] = ()
    sheet: str | None = None
    date_order: str | None = None
    is_mixed: bool = False  # Text is data too, as it is for the table model.
    names: Sequence[str] = ()  # A model's, which show the header's line.


def read_options(arguments: Namespace) -> ReadOptions:
    return ReadOptions(**{key: value for key, value in vars(arguments).items() if key in ReadOptions._fields})


class Table(NamedTuple):
    label: str
    names: list[str]
    has_header: bool
    blocks: Iterator[Block]
    options: ReadOptions
    unit: str = "row"
    typed: Container[int] = ()  # Columns stored as numbers, whose cells have a point whatever --decimal says.
    declared: Mapping[int, pa.DataType] = {}  # The types that the format records.

    @property
    def is_delimited(self) -> bool:
        return self.unit == "line" and not self.typed

    @property
    def filled_names(self) -> list[str]:
        """The names that a model gets. An empty heading has its default name, lengthened if the file uses that."""
        filled, taken = default_names(len(self.names)), {name.casefold() for name in self.names}
        for j, name in enumerate(self.names):
            while not name and filled[j] in taken:
                filled[j] += "_"
        return [name or default for name, default in zip(self.names, filled, strict=True)]


def default_names(width: int) -> list[str]:
    return [f"x{j}" for j in range(width)]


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
            if read := next((read for start, read in _BINARY_FORMATS.items() if head.startswith(start)), None):
                if path == "-" or plain is not file or not os.path.isfile(path):  # These formats need to seek.
                    path = os.path.join(stack.enter_context(tempfile.TemporaryDirectory()), "table")
                    with open(path, "wb") as copy:
                        shutil.copyfileobj(stream, copy)
                table = read(path, label, options)
            else:
                source: Any = stream if options.encoding else _Utf8(stream, label)
                table = _text(io.TextIOWrapper(source, options.encoding or "utf-8", newline=""), label, options)
        yield table._replace(blocks=_labelled(table.blocks, label))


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


def _text(text: TextIO, label: str, options: ReadOptions) -> Table:
    csv.field_size_limit(1 << 24)
    top = [line.lstrip("\ufeff").rstrip("\x1a") for line in islice(text, _HEAD_LINES + (options.header_line or 0))]
    if not top:
        raise ValueError("the file is empty")
    if next((line for line in map(str.strip, top) if line[:1] not in "%"), "").lower().startswith("@relation"):
        return _arff(chain(top, text), label, options)
    layout = find_layout(top, options.delimiter, options.header_line, options.is_mixed, options.names)
    above = layout.n_lines_above
    if above > (layout.header is not None):
        note(f"{label}: the rows start at line {above + 1}")
    blocks = text_blocks(top[above:], text, layout, label, 10 * BLOCK_CELLS)
    names, options = layout.header or default_names(layout.width), options._replace(delimiter=layout.delimiter)
    return Table(label, names, layout.header is not None, blocks, options, "line")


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


def _workbook(path: str, label: str, options: ReadOptions) -> Table:
    """A sheet has titles, notes and totals as its CSV would, so it is read as one."""
    calamine = _extra("python_calamine", "a workbook")
    try:
        with open(path, "rb") as file:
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
    return _text(io.StringIO(text.getvalue(), ""), label, options._replace(delimiter="\t"))._replace(unit="row")


def _numbered(batches: Iterable[Sequence[pa.Array]]) -> Iterator[Block]:
    start = 1
    for columns in batches:
        yield Block(list(map(spelled, columns)), start + np.arange(len(columns[0])))
        start += len(columns[0])


def _npy(path: str, label: str, options: ReadOptions) -> Table:
    try:
        array = np.load(path, mmap_mode="r", allow_pickle=False)
    except Exception as error:
        raise ValueError(f"not a readable array of numbers ({error})") from None
    fields, kinds = array.dtype.names, "biufUSM" if options.is_mixed else "biuf"
    if array.ndim not in ((1,) if fields else (1, 2)) or not (fields or array.dtype.kind in kinds):
        raise ValueError(f"expected rows of real numbers, not {array.dtype} with shape {array.shape}")
    columns = [array[field] for field in fields] if fields else list(np.atleast_2d(array.T))
    names, size = list(fields or default_names(len(columns))), _block_rows(len(columns))

    def convert(part: np.ndarray) -> pa.Array:
        if part.ndim == 1 and part.dtype.kind in "iuf":
            return from_numpy(part.astype(float) if part.dtype.kind == "f" else part)
        if part.ndim == 1 and part.dtype.kind in "SM" and options.is_mixed:
            return strings(part.astype(str).tolist())
        return strings(map(str, part.tolist()))

    batches = ([convert(column[i : i + size]) for column in columns] for i in range(0, array.size and len(array), size))
    return Table(label, names, bool(fields), _numbered(batches), options, typed=range(len(names)))


def _parquet(path: str, label: str, options: ReadOptions) -> Table:
    from pyarrow.parquet import ParquetFile

    source = ParquetFile(pa.OSFile(os.fsencode(os.path.realpath(path))), buffer_size=1 << 20, pre_buffer=False)
    schema = source.schema_arrow
    batches = (batch.columns for batch in source.iter_batches(_block_rows(len(schema)), use_threads=False))
    typed = {j for j, field in enumerate(schema) if "string" not in str(field.type)}
    return Table(
        label, schema.names, True, _numbered(batches), options, typed=typed, declared=dict(enumerate(schema.types))
    )


_BINARY_FORMATS = {b"PAR1\x15": _parquet, b"\x93NUMPY": _npy, b"PK\x03\x04": _workbook, b"\xd0\xcf\x11\xe0": _workbook}
