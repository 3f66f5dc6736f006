"""Write columns as CSV that is safe to open in a spreadsheet."""

from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from fastbode._data.text.numbers import is_number

from .arrays import plain_floats, respelled, spelled, strings

_NOTHING, _QUOTE, _COMMA, _NEWLINE = strings(["", '"', ",", "\n"])


def _as_text(cell: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    start = cell.lstrip()
    is_harmless = not start.strip("-") or start.lower() in ("-nan", "+nan") or (start[0] != "=" and is_number(start))
    return cell if is_harmless else "'" + cell


def defused(cells: pa.Array) -> pa.Array:
    if plain_floats(cells) is not None:
        return cells
    signed = pc.match_substring_regex(cells, r"^[\s\pZ\x0b\x1c-\x1f\x85]*[=+@-]")
    return respelled(cells, pc.and_not(signed, pc.match_substring_regex(cells, r"^[+-]\d+[.,]?\d*$")), _as_text)


def _quoted(cells: pa.Array, pattern: str = r'[",\r\n]') -> pa.Array:
    wrapped = pc.binary_join_element_wise(_QUOTE, pc.replace_substring(cells, '"', '""'), _QUOTE, _NOTHING)
    return pc.if_else(pc.match_substring_regex(cells, pattern), wrapped, cells)


def _lines(columns: Sequence[pa.Array]) -> pa.Buffer:
    cells = [defused(spelled(column)) if column.type == pa.string() else spelled(column) for column in columns]
    if len(cells) == 1:  # Other readers skip a blank line, so a lone gap is quoted.
        rows = _quoted(cells[0], r'[",\r\n]|^$')
    else:
        with suppress(pa.ArrowInvalid):  # Arrow quotes all text or none, and refuses none if some cell needs it.
            batch, sink = pa.RecordBatch.from_arrays(cells, [""] * len(cells)), pa.BufferOutputStream()
            csv.write_csv(batch, sink, csv.WriteOptions(include_header=False, quoting_style="none"))
            return sink.getvalue()
        rows = pc.binary_join_element_wise(*map(_quoted, cells), _COMMA)
    lines = pc.binary_join_element_wise(rows, _NOTHING, _NEWLINE)
    return lines.buffers()[2][: pc.sum(pc.binary_length(lines)).as_py()]


def write_csv(file: IO[bytes], names: Sequence[str], blocks: Iterable[Sequence[pa.Array]]) -> None:
    """Write UTF-8 lines, each ended by a line feed. Each block is formatted while the next is made."""
    # Quotes also keep a name from being read back as a comment, or a lone name as several.
    header = _quoted(defused(strings(names)), r'[",;|\t\r\n]|^#' if len(names) == 1 else r'[",\r\n]|^# ')
    with ThreadPoolExecutor(1) as pool:
        # Nothing is written before the first block is made, so that an early error leaves no output.
        pending = pool.submit(str.encode, ",".join(header.to_pylist()) + "\n")
        for columns in blocks:
            ready, pending = pending, pool.submit(_lines, columns)
            file.write(ready.result())
        file.write(pending.result())
