"""Cut the rows of a text table into blocks of Arrow columns, keeping each row's line number."""

import io
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import cache
from itertools import chain, islice
from typing import TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from fastbode._data.text.numbers import is_number, is_text

from ..arrays import strings
from ..output import note
from .layout import SPACE, Layout, Record, records
from .notes import find_notes
from .table import Block, ReadOptions
from .totals import FOOTER_ROWS, Totals


def from_records(rows: Sequence[Record]) -> Block:
    columns = zip(*(row.cells for row in rows), strict=True)
    return Block(list(map(strings, columns)), np.array([row.line for row in rows]))


def places(positions: Sequence[int] | np.ndarray, unit: str = "line") -> str:
    others = ", ".join(map(str, positions[1:20])) + ", ..." * (len(positions) > 20)
    return f"first at {unit} {positions[0]}" + (f", then {others}" if others else "")


def text_blocks(
    top: Iterable[str], text: TextIO, layout: Layout, label: str, options: ReadOptions, size: int
) -> Iterator[Block]:
    """Read the lines in `top`, then the rest of `text`, about `size` characters at a time."""
    n_above, ahead = layout.n_lines_above, iter(top)
    totals, sorts = Totals(layout, options.decimal, options.levels), [set[str]() for _ in range(layout.width)]
    while chunk := "".join(ahead) + text.read(size) + text.readline():
        following = list(islice(text, 4 * FOOTER_ROWS))  # The last block must hold the whole footer.
        if is_last := len(following) < 4 * FOOTER_ROWS:
            chunk, following = chunk + "".join(following), []
        # Files joined end to end have marks in the middle; DOS ends a file with Ctrl-Z.
        chunk, ahead, first_line = chunk.replace("\ufeff", "").rstrip("\x1a"), iter(following), n_above + 1
        if cells := _regular(chunk, layout):
            block, ragged = Block(cells, n_above + 1 + np.arange(len(cells[0]))), dict[int, list[str]]()
            n_above += len(cells[0])
        else:
            block, ragged, n_above = _irregular(
                list(io.StringIO(chunk, "")), chain(ahead, text), n_above, layout, label
            )
        if not len(block.positions):
            continue
        reasons = find_notes(block, ragged, _lines(chunk, first_line), layout, options, is_last)
        data = block.without(block.positions[list(reasons)].tolist())
        found = np.searchsorted(block.positions, data.positions[totals.find(data.cells, is_last)])
        reasons = dict(sorted((reasons | dict.fromkeys(found.tolist(), "a total or a summary")).items()))
        _check_ragged(block, ragged, reasons, sorts, layout, "" in options.missing)
        for reason in dict.fromkeys(reasons.values()):
            lines = [block.positions[i] for i in reasons if reasons[i] == reason]
            note(f"{label}: passed over {len(lines)} row(s) as {reason}, {places(lines)}")
        yield block._replace(remarks=block.positions[list(reasons)].tolist())


def _lines(chunk: str, first: int) -> Callable[[int], str]:
    """Look up a line by its number. Few blocks need one, so the chunk is split only then."""
    split = cache(lambda: list(io.StringIO(chunk, "")))
    return lambda number: split()[number - first]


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


def _irregular(
    lines: list[str], rest: Iterator[str], n_above: int, layout: Layout, label: str
) -> tuple[Block, dict[int, list[str]], int]:
    """Read row by row. Also returns the cells of each row that has too few or too many, and the last line read.

    That line may lie in `rest`, where a quoted cell runs on.
    """
    width, delimiter, last_line, rows, ragged = layout.width, layout.delimiter, n_above, list[Record](), {}
    for line, last_line, cells, _ in records(chain(lines, rest), delimiter, offset=n_above, strict=True):
        # Two stray quotes, such as inch marks, make one cell of all the rows between them.
        n_swallowed = (width - 1) * (last_line - line)
        if n_swallowed and delimiter != SPACE and "".join(cells).count(delimiter) == n_swallowed:
            note(f"{label}: quotes join lines {line} to {last_line} into one row, though each looks like a whole row")
        is_long = bool("".join(cells[width:]).strip())
        if is_long or (len(cells) < width and "".join(cells).strip()):
            ragged[len(rows)] = cells
            if is_long or delimiter == SPACE:  # It can only stay as a note, in one piece.
                cells = [lines[line - n_above - 1].strip()]
        if width == 1 or len(cells) > 1 or "".join(cells).strip():
            rows.append(Record(line, last_line, cells[:width] + [""] * (width - len(cells))))
        if last_line >= n_above + len(lines):
            break
    return from_records(rows), ragged, last_line


def _sort(cell: str) -> str:
    return "number" if is_number(cell) else "text" if is_text(cell) else ""


def _check_ragged(
    block: Block,
    ragged: dict[int, list[str]],
    remarks: Collection[int],
    sorts: list[set[str]],
    layout: Layout,
    ends: bool,
) -> None:
    """Refuse a row with too many cells, or with too few unless it surely lacks its last ones.

    Had it lost another, its last cell would belong further right. `sorts` gathers what the columns have held.
    """
    full = block.without(block.positions[[*ragged, *remarks]].tolist()).cells if ragged else ()
    for j, column in enumerate(full):
        sorts[j] |= {*map(_sort, column.unique()[:1000].to_pylist())} - {""}
    for i, cells in ragged.items():
        later = [j for j in range(len(cells), layout.width) if sorts[j] or not layout.header or layout.header[j]]
        sort = _sort(cells[-1])
        is_doubtful = not ends and (not cells[-1] or any(not (sort and sorts[j]) or sort in sorts[j] for j in later))
        if len(cells) > layout.width:
            fix = "quote cells that hold the delimiter, or check --delimiter and --header-line"
        elif layout.delimiter == SPACE:
            fix = "blanks do not show which are missing, so write NA for those"
        else:
            fix = is_doubtful * "add the empty cells, or pass --missing= if such rows lack only their last ones"
        if fix and i not in remarks:
            raise ValueError(
                f"line {block.positions[i]} has {len(cells)} cells, but the table has {layout.width} columns; {fix}"
            )
