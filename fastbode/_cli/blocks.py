"""Cut the rows of a text table into blocks of Arrow columns, keeping each row's line number."""

import io
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import NamedTuple, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from .arrays import from_numpy, strings, where
from .cells import is_number, is_text
from .layout import SPACE, Layout, Record, records
from .output import note

_FOOTER_ROWS = 8
_SUMMARIES = {"total", "totals", "grand total", "sum", "average", "mean", "summe", "gesamt"}


class Block(NamedTuple):
    cells: Sequence[pa.Array]  # A column of text for each name, with "" where there is nothing.
    positions: np.ndarray  # Line or row numbers, from 1.
    remarks: Sequence[int] = ()  # Indices of rows that are notes, totals or a repeated header.

    def row(self, i: int) -> list[str]:
        return [column[i].as_py() for column in self.cells]


def from_records(rows: Sequence[Record]) -> Block:
    columns = zip(*(row.cells for row in rows), strict=True)
    return Block(list(map(strings, columns)), np.array([row.line for row in rows]))


def places(positions: Sequence[int] | np.ndarray, unit: str = "line") -> str:
    others = ", ".join(map(str, positions[1:20])) + ", ..." * (len(positions) > 20)
    return f"first at {unit} {positions[0]}" + (f", then {others}" if others else "")


def text_blocks(top: Iterable[str], text: TextIO, layout: Layout, label: str, size: int) -> Iterator[Block]:
    """Read the lines in `top`, then the rest of `text`, about `size` characters at a time."""
    n_above, ahead = layout.n_lines_above, iter(top)
    while chunk := "".join(ahead) + text.read(size) + text.readline():
        following = list(islice(text, 4 * _FOOTER_ROWS))  # The last block must hold the whole footer.
        if is_last := len(following) < 4 * _FOOTER_ROWS:
            chunk, following = chunk + "".join(following), []
        # Files joined end to end have marks in the middle; DOS ends a file with Ctrl-Z.
        chunk, ahead = chunk.replace("\ufeff", "").rstrip("\x1a"), iter(following)
        if cells := _regular(chunk, layout):
            block = Block(cells, n_above + 1 + np.arange(len(cells[0])))
            n_above += len(cells[0])
        else:
            block, n_above = _irregular(list(io.StringIO(chunk, "")), chain(ahead, text), n_above, layout, label)
        if len(block.positions):
            reasons = _remarks(block, layout) | (_totals(block, layout) if is_last else {})
            for reason in dict.fromkeys(reasons.values()):
                lines = [block.positions[i] for i in reasons if reasons[i] == reason]
                note(f"{label}: passed over {len(lines)} row(s) as {reason}, {places(lines)}")
            yield block._replace(remarks=list(reasons))


def _regular(chunk: str, layout: Layout) -> list[pa.Array] | None:
    """Parse with Arrow, if each line is one whole row. It would let misplaced quotes pass, and counts no lines."""
    edge = re.escape(layout.delimiter) + r"\r\n"
    well_quoted = rf'(?:[^"]++|(?<![^{edge}])"(?! )(?:[^"\r\n]++|"")*+"(?![^{edge}]))*+'
    if layout.delimiter == SPACE or ('"' in chunk and not re.fullmatch(well_quoted, chunk)):
        return None
    if "\r" in chunk and "\r" in (chunk := chunk.replace("\r\n", "\n")):
        return None
    data, names = chunk.encode(), list(map(str, range(layout.width)))
    try:
        table = csv.read_csv(
            pa.py_buffer(data),
            csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
            csv.ParseOptions(delimiter=layout.delimiter),
            csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
        )
    except ValueError:
        return None
    if len(table) != np.count_nonzero(np.frombuffer(data, np.uint8)[:-1] == ord("\n")) + 1:
        return None
    columns = [column.combine_chunks() for column in table.columns]
    return [pc.ascii_ltrim(column, " ") for column in columns] if " " in chunk else columns


def _irregular(lines: list[str], rest: Iterator[str], n_above: int, layout: Layout, label: str) -> tuple[Block, int]:
    """Mend ragged rows one by one. A quoted cell may run on into `rest`, so the last line read is returned too."""
    width, delimiter, last_line, rows, short = layout.width, layout.delimiter, n_above, [], []
    for line, last_line, cells, _ in records(chain(lines, rest), delimiter, offset=n_above, strict=True):
        # Two stray quotes, such as inch marks, make one cell of all the rows between them.
        n_swallowed = (width - 1) * (last_line - line)
        if n_swallowed and delimiter != SPACE and "".join(cells).count(delimiter) == n_swallowed:
            note(f"{label}: quotes join lines {line} to {last_line} into one row, though each looks like a whole row")
        if len(cells) > width and cells[0].startswith("#"):
            cells = [delimiter.join(cells)]
        if len(cells) > width and "".join(cells[width:]).strip():
            raise ValueError(
                f"line {line} has {len(cells)} cells, but the table has {width} columns; "
                "quote cells that hold the delimiter, or check --delimiter and --header-line"
            )
        if 1 < len(cells) < width:
            short.append(line)
            if delimiter == SPACE:  # Blanks do not show which cells are missing.
                cells = ["  ".join(cells)]  # With one blank, "1 234" would be a number.
        if width == 1 or len(cells) > 1 or "".join(cells).strip():
            rows.append(Record(line, last_line, cells[:width] + [""] * (width - len(cells))))
        if last_line >= n_above + len(lines):
            break
    if short:
        which = "all" if delimiter == SPACE else "the last"
        note(f"{label}: took {which} cells of {len(short)} short row(s) as missing, {places(short)}")
    return from_records(rows), last_line


def _remarks(block: Block, layout: Layout) -> dict[int, str]:
    names = {name for name in layout.header or () if not is_number(name)}
    first = block.cells[0]
    starts = strings([*names, *(layout.header or ())[:1], *(layout.units or ())[:1]])
    suspects = pc.or_(pc.starts_with(first, "# "), pc.is_in(first, starts))
    is_alone = np.full(len(first), layout.width > 1)
    for column in block.cells[1:]:
        is_alone &= np.from_dlpack(pc.binary_length(column)) == 0
    found, most_words = {}, -1
    if layout.is_mixed and is_alone.any():  # A lone cell is a note only if it is wordier than the rest of its column.
        others = first.filter(from_numpy(~is_alone)).unique().to_pylist()
        most_words = max((len(cell.split()) for cell in others if is_text(cell)), default=0 if others else 1 << 30)
    for i in where(pc.or_(suspects, from_numpy(is_alone))).tolist():
        row = block.row(i)
        if row in (layout.header, layout.units):
            found[i] = "a repeated header" if row == layout.header else "units"
        elif set(row) == names:
            raise ValueError(
                f"line {block.positions[i]} repeats the header in another order; reorder the columns below it"
            )
        elif row[0].startswith("# "):
            found[i] = "a note"
        elif is_alone[i] and layout.is_mixed:
            if not row[0].strip() or (is_text(row[0]) and len(row[0].split()) > most_words):
                found[i] = "a note" if row[0].strip() else "empty"
        elif is_alone[i] and row[0] and not is_number(row[0]):
            found[i] = "a note"
    return found


def _totals(block: Block, layout: Layout) -> dict[int, str]:
    """Find closing rows labelled "Total" or the like, unless that label is a category used further up."""

    def label(row: Iterable[str]) -> str:
        return next((cell.strip(" :").lower() for cell in row if cell.strip()), "")

    last = {i: label(block.row(i)) for i in range(len(block.positions))[-_FOOTER_ROWS:]}
    found = {i: word for i, word in last.items() if word in _SUMMARIES}
    if layout.is_mixed:  # Beside other text, such a word is a level.
        found = {i: word for i, word in found.items() if sum(map(is_text, block.row(i))) == 1}
    labels = list(map(label, zip(*(column.to_pylist() for column in block.cells), strict=True))) if found else []
    return {i: f"a summary labelled {word!r}" for i, word in found.items() if labels.count(word) == 1}
