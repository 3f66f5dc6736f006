"""Turn a table's cells into numbers, settling each column's decimal mark."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .arrays import from_numpy, plain_floats, respelled, where
from .blocks import Block
from .cells import evident_mark, is_ambiguous, is_missing, parse_number
from .output import note
from .sources import Table


def _marked(cells: pa.Array) -> Iterator[tuple[int, str]]:
    return ((i, cells[i].as_py()) for i in where(pc.match_substring_regex(cells, "[.,]")))


class Converter:
    """Turns blocks into floats, with NaN for the rest, and remembers what was not a number."""

    def __init__(self, table: Table, columns: Sequence[int]) -> None:
        self.table, self.columns = table, columns
        self.n_texts = dict.fromkeys(columns, 0)
        self.first_text: dict[int, tuple[int, str]] = {}
        self.doubts: dict[int, str] = {}
        self.strays: dict[int, np.ndarray] = {}  # The last block's rows that hold text.
        self._marks = {j: "." if j in table.typed else table.options.decimal for j in range(len(table.names))}
        self._missing = {cell.strip() for cell in table.options.missing}
        self._trailing: set[int] = set()  # Columns that write the minus sign last.

    def __call__(self, block: Block) -> np.ndarray:
        cells = block.cells
        if block.remarks:
            is_remark = from_numpy(np.isin(np.arange(len(block.positions)), block.remarks))
            cells = [respelled(column, is_remark, lambda _: "") for column in cells]
        for j, column in enumerate(cells):
            self._marks[j] = self._marks[j] or evident_mark(cell for _, cell in _marked(column))
        values = np.empty((len(block.positions), len(self.columns)))
        for k, j in enumerate(self.columns):
            mark = self._marks[j] or self._borrow_mark(j, cells[j], block.positions)
            values[:, k] = self._parse(j, cells[j], block.positions, mark)
            if self._missing:
                values[np.isin(values[:, k], self._sentinels(self.table.options.decimal or mark)), k] = np.nan
        return values

    def mark(self, j: int) -> str:
        """The decimal mark to write in a column: its own so far, else that of the other columns."""
        return self._marks[j] or ("," if {*self._marks.values()} - {None} == {","} else ".")

    def describe_text(self, j: int) -> str:
        position, cell = self.first_text[j]
        return f"{self.table.unit} {position} has {cell[:40]!r} in column {self.table.names[j]!r}"

    def _borrow_mark(self, j: int, cells: pa.Array, positions: np.ndarray) -> str:
        """The mark of a column whose own cells prove none. A cell that it leaves in doubt is remembered."""
        unclear, cell = next((found for found in _marked(cells) if is_ambiguous(found[1])), (0, ""))
        if not cell:
            return "."
        elsewhere = {mark for k, mark in self._marks.items() if mark and k not in self.table.typed}
        usual = "," if self.table.options.delimiter == ";" else "."
        mark = self._marks[j] = next(iter(elsewhere)) if len(elsewhere) == 1 else "."
        if mark in cell:
            # Three decimals in every cell are ordinary. Beside whole numbers, 1.013 may well be a thousand.
            is_settled = len(elsewhere) == 1 or (mark == usual and not pc.any(pc.utf8_is_decimal(cells)).as_py())
        else:
            # One odd cell elsewhere, such as a list "3,4", must not multiply this column by a thousand.
            is_settled = elsewhere == {usual}
        place = f"{self.table.label}: {cell!r} at {self.table.unit} {positions[unclear]}"
        if not is_settled:
            self.doubts[j] = (
                f"{place} has a decimal mark or a thousands separator; say which with --decimal . or --decimal ,"
            )
        elif mark not in cell:
            note(f"{place} is read as {parse_number(cell, mark):g}; --decimal changes that")
        return mark

    def _sentinels(self, mark: str) -> np.ndarray:
        """The values of --missing, also as a float32 column would hold them."""
        values = np.array([parse_number(cell, mark) or parse_number(cell, ".") for cell in self._missing], float)
        with np.errstate(over="ignore"):
            return np.r_[values, values.astype(np.float32)]

    def _parse(self, j: int, cells: pa.Array, positions: np.ndarray, mark: str) -> np.ndarray:
        """Arrow converts the plain numbers, and `parse_number` each other spelling once."""
        self.strays[j] = np.empty(0, np.intp)
        if mark == "." and (values := plain_floats(cells)) is not None:
            return values
        is_plain = pc.match_substring_regex(cells, rf"^-?\d+([{mark}]\d*)?([eE][+-]?\d+)?$")
        values, odd = np.empty(len(cells)), where(pc.invert(is_plain))
        if len(plain := cells.filter(is_plain)):
            values[where(is_plain)] = np.from_dlpack(pc.replace_substring(plain, ",", ".").cast(pa.float64()))
        others = cells.filter(pc.invert(is_plain)).to_pylist()
        parsed = {cell: parse_number(cell, mark) for cell in set(others)}
        dashed = [cell for cell, value in parsed.items() if value is not None and cell.rstrip().endswith("-")]
        if j not in self._trailing and len(dashed) == 1 and dashed[0].strip()[:-1].isdecimal():
            parsed[dashed[0]] = None  # Ledgers write 2.50- for -2.5, but a lone 2- may be a grade or a cut range.
        elif dashed:
            self._trailing.add(j)
        values[odd] = np.array([parsed[cell] for cell in others], float)
        texts = {cell for cell, value in parsed.items() if value is None and not is_missing(cell)}
        if found := [k for k, cell in enumerate(others) if cell in texts and cell.strip() not in self._missing]:
            self.n_texts[j], self.strays[j] = self.n_texts[j] + len(found), odd[found]
            self.first_text.setdefault(j, (positions[odd[found[0]]], others[found[0]]))
        return values
