"""Find the lines among a text table's rows that are notes, or its header again."""

import re
from collections.abc import Callable, Mapping
from functools import cache

import numpy as np
import pyarrow.compute as pc

from fastbode._data.text.numbers import is_missing, is_number, is_text, loose

from ..arrays import from_numpy, strings, where
from .layout import SPACE, Layout, is_rule
from .table import Block, ReadOptions
from .totals import FOOTER_ROWS


def _shape(cell: str) -> str:
    """The same for cells that differ only in their digits, as dates and serial numbers do."""
    return re.sub(r"\d+", "0", loose(cell))


def find_notes(
    block: Block,
    ragged: Mapping[int, list[str]],
    line: Callable[[int], str],
    layout: Layout,
    options: ReadOptions,
    is_last: bool,
) -> dict[int, str]:
    """Each such row's reason. `ragged` holds the rows of another width, and `line` gives the file's own text."""
    first, names = block.cells[0], {name for name in layout.header or () if not is_number(name)}
    is_alone = np.full(len(first), layout.width > 1)
    for column in block.cells[1:]:
        is_alone &= np.from_dlpack(pc.binary_length(column)) == 0
    is_whole = ~is_alone & ~np.isin(np.arange(len(first)), list(ragged))

    @cache
    def usual() -> tuple[set[str], float]:
        """The shapes of the first column's cells in whole rows, and the most words in its text."""
        cells = first.filter(from_numpy(is_whole)).unique().to_pylist()
        words = (len(cell.split()) for cell in cells if is_text(cell) and 0 not in layout.numeric)
        return set(map(_shape, cells)), max(words, default=0 if cells else np.inf)

    def is_value(cell: str) -> bool:
        is_known = loose(cell) in options.levels or _shape(cell) in usual()[0]
        return is_known or is_missing(cell) or (is_number(cell) and (0 in layout.numeric or not usual()[0]))

    def is_prose(i: int) -> bool:
        """Whether a line's delimiters are only those of a sentence."""
        cells = ragged.get(i) or block.row(i)
        if layout.delimiter == SPACE:
            n_spare = sum(map(is_text, cells)) - (layout.width - len(layout.numeric))
            return n_spare > (i not in ragged) and sum(map(is_number, cells)) < len(layout.numeric)
        if i not in ragged and layout.numeric and not any(is_text(cells[j]) for j in layout.numeric):
            return False
        own, top = (line(block.positions[k]).rstrip(layout.delimiter + "\r\n") for k in (i, is_whole.argmax()))
        tight = re.compile(re.escape(layout.delimiter) + "(?! )")
        return bool(tight.search(top)) and not tight.search(own) and len(own.split()) > len(cells)

    def is_note(i: int, row: list[str]) -> bool:
        if row[0].startswith("# ") and loose(row[0]) not in options.levels:
            # A whole row may have been commented out, or may have a level such as "# of beds".
            is_out = is_value(row[0][2:]) or any(is_text(row[j]) for j in layout.numeric) or is_prose(i)
            return is_out or i in ragged or (is_alone[i] and not is_value(row[0]))
        if cells := ragged.get(i):
            is_lone = len(cells) == 1 or (layout.delimiter == SPACE and is_prose(i))
            return (is_lone and not is_value(cells[0])) or (len(cells) > layout.width and row[0].startswith("#"))
        if options.is_mixed:  # Among the rows, a lone cell is a note only if it is wordier than the rest of its column.
            return is_alone[i] and not is_value(row[0]) and len(row[0].split()) > usual()[1]
        return is_alone[i] and bool(row[0]) and not is_number(row[0])

    def is_foreign(i: int) -> bool:
        return not is_value((ragged.get(i) or block.row(i))[0])

    found = {}
    starts = strings([*names, *(layout.header or ())[:1], *(layout.units or ())[:1]])
    suspects = pc.or_(pc.starts_with(first, "# "), pc.is_in(first, starts))
    for i in where(pc.or_(suspects, from_numpy(~is_whole))).tolist():
        row = block.row(i)
        if row in (layout.header, layout.units):
            found[i] = "a repeated header" if row == layout.header else "units"
        elif set(row) == names:
            raise ValueError(
                f"line {block.positions[i]} repeats the header in another order; reorder the columns below it"
            )
        elif is_note(i, row):
            found[i] = "a note"
        elif is_alone[i] and options.is_mixed and not row[0].strip():
            found[i] = "empty"
    end = start = len(first)
    while is_last and is_whole.any() and (i := start - 1) >= 0:
        if not (i in found or is_alone[i] or is_prose(i) or (i in ragged and is_foreign(i))):
            break
        start = i
    # The footer is the closing run, from the first lone cell or sentence that the first column would not hold.
    start = next((i for i in range(start, end) if (is_alone[i] and is_foreign(i)) or is_prose(i)), end)
    if is_last and layout.width == 1:  # Every cell is alone, so it takes a rule or a heading to open the footer.
        last = first[-FOOTER_ROWS:].to_pylist()
        for k, cell in reversed(list(enumerate(last, end - len(last)))):
            if is_number(cell):
                break
            is_opening = (is_rule(cell) or cell.endswith(":")) and pc.index(first, first[k]).as_py() >= end - len(last)
            start = k if is_opening and loose(cell) not in options.levels else start
    return dict.fromkeys(range(start, end), "a note") | found
