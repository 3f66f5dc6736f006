"""Turn a table's cells into numbers, settling each column's decimal mark."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from fastbode._data.text.numbers import borrowed_mark, evident_mark, parse_number, read_numbers, unit_of

from ..arrays import plain_floats, where
from ..output import note
from .table import Block, Table

Habit = tuple[float, bool, str]  # A typical number in a model's column, whether all are whole, and their pattern.


class Numbers(NamedTuple):
    """A column of a block. Its faults are only recorded, since it may turn out to be text, or to be left out."""

    values: np.ndarray  # NaN for gaps and text
    strays: np.ndarray  # the rows that hold text
    doubt: str  # about its decimal mark or its unit
    text: str = ""  # the first stray cell,
    place: str = ""  # and a description of it

    def settled(self) -> np.ndarray:
        if self.doubt:
            raise ValueError(self.doubt)
        return self.values

    def without_text(self, other_way: str) -> np.ndarray:
        """The values of a column to be fitted."""
        if len(self.strays):
            raise ValueError(f"{self.place}, among numbers; check --decimal, name it with --missing, or {other_way}")
        return self.settled()


class Converter:
    """Reads `columns` as numbers. What a block shows of a column's mark, unit and sign holds for the next."""

    def __init__(self, table: Table, columns: Sequence[int], habits: Mapping[int, Habit] = {}) -> None:
        self.table, self.columns, self._habits = table, columns, habits
        self._marks = {j: "." if j in table.typed else table.options.decimal for j in range(len(table.names))}
        self._missing = {cell.strip() for cell in table.options.missing}
        self._trailing: set[int] = set()  # Columns that write the minus sign last.
        self._units = {j: pattern.strip("#") for j, (*_, pattern) in habits.items()}

    def __call__(self, block: Block) -> dict[int, Numbers]:
        for j, cells in enumerate(block.cells):
            self._marks[j] = self._marks[j] or evident_mark(cells)
        return {j: self._read(block, j) for j in self.columns}

    def _read(self, block: Block, j: int) -> Numbers:
        cells = block.cells[j]
        mark, doubt = (own, "") if (own := self._marks[j]) else self._borrow_mark(block, j)
        if (plain := plain_floats(cells) if mark == "." else None) is not None:
            values, strays = plain, np.empty(0, np.intp)
        else:
            values, strays = read_numbers(cells, mark, j in self._trailing)
            if (values[where(pc.ends_with(cells, "-"))] < 0).any():
                self._trailing.add(j)
        if self._missing:
            values = np.where(np.isin(values, self._sentinels(self.table.options.decimal or mark)), np.nan, values)
            strays = strays[[cells[row].as_py().strip() not in self._missing for row in strays]]
        if self._units.get(j) or plain is None:
            self._units[j], odd = unit_of(cells, values, self._units.get(j, ""))
            if odd is not None:
                cell = self.table.describe(block, j, odd)
                doubt = f"{cell}, which is in {self._units[j]}; write its numbers in one unit"
        stray = (cells[strays[0]].as_py(), self.table.describe(block, j, strays[0])) if len(strays) else ("", "")
        return Numbers(values, strays, doubt, *stray)

    def mark(self, j: int) -> str:
        """The decimal mark to write in a column: its own so far, else that of the other columns."""
        return self._marks[j] or ("," if {*self._marks.values()} - {None, ""} == {","} else ".")

    def _borrow_mark(self, block: Block, j: int) -> tuple[str, str]:
        """The mark of a column whose own cells prove none, and the doubt that it leaves."""
        cells, habit = block.cells[j], self._habits.get(j, (0, False))
        elsewhere = [mark for k, mark in self._marks.items() if mark and k not in self.table.typed]
        usual = "," if self.table.options.delimiter == ";" else "."
        mark, unclear, is_sure = borrowed_mark(cells, lambda: elsewhere, usual, *habit[:2])
        if unclear is None:
            return ".", ""
        cell, self._marks[j] = cells[unclear].as_py(), mark
        place = f"{self.table.label}: {cell!r} at {self.table.unit} {block.positions[unclear]}"
        if is_sure and mark not in cell:
            note(f"{place} is read as {parse_number(cell, mark):g}; --decimal changes that")
        doubt = f"{place} has a decimal mark or a thousands separator; say which with --decimal . or --decimal ,"
        return mark, "" if is_sure else doubt

    def _sentinels(self, mark: str) -> np.ndarray:
        """The values of --missing, also as a float32 column would hold them."""
        values = np.array([parse_number(cell, mark) or parse_number(cell, ".") for cell in self._missing], float)
        with np.errstate(over="ignore"):
            return np.r_[values, values.astype(np.float32)]
