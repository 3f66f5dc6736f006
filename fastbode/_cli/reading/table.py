"""A file as the commands see it: named columns of text, in blocks of rows that know their places."""

import dataclasses
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ..arrays import from_numpy


class ReadOptions(NamedTuple):
    """What the user said about a file; None asks for a guess."""

    delimiter: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    header_line: int | None = None
    missing: Sequence[str] = ()
    sheet: str | None = None
    date_order: str | None = None
    is_mixed: bool = False  # Text and gaps are data too, as they are for the table model.
    names: Sequence[str] = ()  # A model's, which show the header's line.
    levels: Container[str] = ()  # A model's, loosely spelled, which are data whatever they say.


class Block(NamedTuple):
    cells: Sequence[pa.Array]  # A column of text for each name, with "" where there is nothing.
    positions: np.ndarray  # Line or row numbers, from 1.
    remarks: Sequence[int] = ()  # The positions of notes, totals and repeated headers.

    def row(self, i: int) -> list[str]:
        return [column[i].as_py() for column in self.cells]

    def where(self, keep: np.ndarray) -> "Block":
        if keep.all():
            return self
        return Block([column.filter(from_numpy(keep)) for column in self.cells], self.positions[keep], self.remarks)

    def without(self, positions: Sequence[int]) -> "Block":
        return self.where(~np.isin(self.positions, positions))

    def split(self, size: int) -> Iterator["Block"]:
        for part in (slice(start, start + size) for start in range(0, len(self.positions), size)):
            yield Block([column[part] for column in self.cells], self.positions[part], self.remarks)


@dataclasses.dataclass
class Table:
    label: str
    names: list[str]
    has_header: bool
    blocks: Iterator[Block]
    options: ReadOptions
    unit: str = "row"
    typed: Container[int] = ()  # Columns stored as numbers, whose cells have a point whatever --decimal says.
    declared: Mapping[int, pa.DataType] = dataclasses.field(default_factory=dict)  # The types that the format records.

    @property
    def filled_names(self) -> list[str]:
        """The names that a model gets. An empty heading has its default name, lengthened if the file uses that."""
        filled, taken = default_names(len(self.names)), {name.casefold() for name in self.names}
        for j, name in enumerate(self.names):
            while not name and filled[j] in taken:
                filled[j] += "_"
        return [name or default for name, default in zip(self.names, filled, strict=True)]

    def data_blocks(self) -> Iterator[Block]:
        """The rows that are no remarks."""
        return (data for block in self.blocks if len((data := block.without(block.remarks)).positions))

    def whole(self, blocks: Iterable[Block] | None = None) -> Block:
        """The data as one block, or else `blocks` made from it."""
        if not (blocks := list(self.data_blocks() if blocks is None else blocks)):
            raise ValueError(f"{self.label} has no rows")
        columns = zip(*(block.cells for block in blocks), strict=True)
        return Block(list(map(pa.concat_arrays, columns)), np.concatenate([block.positions for block in blocks]))

    def describe(self, block: Block, j: int, row: int | np.integer) -> str:
        place = f"{self.label}: {self.unit} {block.positions[row]}"
        return f"{place} has {block.cells[j][row].as_py()[:40]!r} in column {self.filled_names[j]!r}"


def default_names(width: int) -> list[str]:
    return [f"x{j}" for j in range(width)]
