"""Turn a table's cells into numbers, settling each column's decimal mark."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastbode._data.text.numbers import borrowed_mark, evident_mark, parse_number, read_numbers, unit_of

from ..arrays import from_numpy, plain_floats, respelled
from ..output import note
from .blocks import Block
from .sources import Table

Habit = tuple[float, bool, str]  # A typical number in a model's column, whether all are whole, and their pattern.


class Converter:
    """Turns blocks into floats, with NaN for the rest, and remembers what was not a number."""

    def __init__(self, table: Table, columns: Sequence[int], habits: Mapping[int, Habit] | None = None) -> None:
        self.table, self.columns, self._habits = table, columns, habits or {}
        self.n_texts = dict.fromkeys(columns, 0)
        self.first_text: dict[int, tuple[int, str]] = {}
        self.doubts: dict[int, str] = {}
        self.strays: dict[int, np.ndarray] = {}  # The last block's rows that hold text.
        self._marks = {j: "." if j in table.typed else table.options.decimal for j in range(len(table.names))}
        self._missing = {cell.strip() for cell in table.options.missing}
        self._trailing: set[int] = set()  # Columns that write the minus sign last.
        self._units = {j: pattern.strip("#") for j, (*_, pattern) in self._habits.items()}

    def __call__(self, block: Block) -> np.ndarray:
        cells = block.cells
        if block.remarks:
            is_remark = from_numpy(np.isin(np.arange(len(block.positions)), block.remarks))
            cells = [respelled(column, is_remark, lambda _: "") for column in cells]
        for j, column in enumerate(cells):
            self._marks[j] = self._marks[j] or evident_mark(column)
        values = np.empty((len(block.positions), len(self.columns)))
        for k, j in enumerate(self.columns):
            mark = self._marks[j] or self._borrow_mark(j, cells[j], block.positions)
            plain = plain_floats(cells[j]) if mark == "." else None
            self.strays[j] = np.empty(0, np.intp)
            values[:, k] = self._parse(j, cells[j], block.positions, mark) if plain is None else plain
            if self._missing:
                values[np.isin(values[:, k], self._sentinels(self.table.options.decimal or mark)), k] = np.nan
            if plain is None or self._units.get(j):
                self._check_unit(j, cells[j], block.positions, values[:, k])
        return values

    def _check_unit(self, j: int, cells: pa.Array, positions: np.ndarray, values: np.ndarray) -> None:
        self._units[j], odd = unit_of(cells, values, self._units.get(j, ""))
        if odd is not None:
            self.doubts[j] = (
                f"{self.table.label}: {self.table.unit} {positions[odd]} has {cells[odd].as_py()!r} in column "
                f"{self.table.filled_names[j]!r}, which is in {self._units[j]}; write its numbers in one unit"
            )

    def mark(self, j: int) -> str:
        """The decimal mark to write in a column: its own so far, else that of the other columns."""
        return self._marks[j] or ("," if {*self._marks.values()} - {None, ""} == {","} else ".")

    def describe_text(self, j: int) -> str:
        position, cell = self.first_text[j]
        return f"{self.table.unit} {position} has {cell[:40]!r} in column {self.table.names[j]!r}"

    def _borrow_mark(self, j: int, cells: pa.Array, positions: np.ndarray) -> str:
        """The mark of a column whose own cells prove none. A cell that it leaves in doubt is remembered."""
        elsewhere = [mark for k, mark in self._marks.items() if mark and k not in self.table.typed]
        usual = "," if self.table.options.delimiter == ";" else "."
        mark, unclear, is_sure = borrowed_mark(cells, lambda: elsewhere, usual, *self._habits.get(j, (0, False))[:2])
        if unclear is None:
            return "."
        cell, self._marks[j] = cells[unclear].as_py(), mark
        place = f"{self.table.label}: {cell!r} at {self.table.unit} {positions[unclear]}"
        if not is_sure:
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
        values, strays = read_numbers(cells, mark, j in self._trailing)
        if (values[np.from_dlpack(pc.ends_with(cells, "-").cast(pa.uint8())) == 1] < 0).any():
            self._trailing.add(j)
        if self._missing:
            strays = strays[[cells[row].as_py().strip() not in self._missing for row in strays]]
        if len(strays):
            self.n_texts[j], self.strays[j] = self.n_texts[j] + len(strays), strays
            self.first_text.setdefault(j, (positions[strays[0]], cells[strays[0]].as_py()))
        return values
