"""Choose a table's columns and turn their cells into numbers."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from .cells import evident_mark, is_ambiguous, is_missing, is_number, parse_number
from .output import note
from .sources import Block, Table

_ID_NAME = re.compile(r"(?i:|#|id|index|row|rownames?|unnamed: \d+|__index_level_\d+__|.*[ _.-]id)|.*[a-z]I[dD]")


class Numbers(NamedTuple):
    values: np.ndarray  # [row, column], all finite.
    names: list[str]


def find_column(names: Sequence[str], key: str, where: str, advice: str = "") -> int:
    """Resolve a name, then a name up to case and spacing, then a position from 0."""

    def loose(name: str) -> str:
        return " ".join(unicodedata.normalize("NFC", name).casefold().lstrip("'").split())

    found = [j for j, name in enumerate(names) if name == key]
    found = found or [j for j, name in enumerate(names) if loose(name) == loose(key)]
    if len(found) > 1:
        raise ValueError(f"{where} has {len(found)} columns named {key!r}; rename one, or give its position")
    if found:
        return found[0]
    if not advice and key.isdecimal() and int(key) < len(names):
        return int(key)
    raise ValueError(f"{where} has no column {key!r}, only {_listed(names)}{advice}")


def find_columns(names: Sequence[str], keys: Sequence[str], where: str) -> list[int]:
    found = [find_column(names, key, where) for key in keys]
    if len(set(found)) < len(found):
        raise ValueError("--columns names a column twice")
    return found


def _listed(names: Sequence[str]) -> str:
    return ", ".join(names[:70]) + (", ..." if len(names) > 70 else "")


class _Converter:
    """Turns cells into floats, with NaN for the rest, and remembers what was not a number."""

    def __init__(self, table: Table, columns: Sequence[int]) -> None:
        self.table, self.columns = table, columns
        self.n_texts = dict.fromkeys(columns, 0)
        self.first_text: dict[int, tuple[int, str]] = {}
        self.doubts: dict[int, str] = {}
        self._marks: dict[int, str] = {}
        self._missing = {cell.strip() for cell in table.options.missing}

    def __call__(self, block: Block) -> np.ndarray:
        cells = [list(column) for column in zip(*block.rows, strict=True)]
        for j, column in enumerate(cells):
            for i in block.remarks:
                column[i] = ""
            is_open = not (self.table.options.decimal or j in self._marks or j in self.table.typed)
            if is_open and (mark := evident_mark(column)):
                self._marks[j] = mark
        values = np.empty((len(block.rows), len(self.columns)))
        for k, j in enumerate(self.columns):
            values[:, k] = self._parse(j, cells[j], block.positions)
            if self._missing:
                mark = self.table.options.decimal or self._marks.get(j, ".")
                values[np.isin(values[:, k], self._sentinels(mark)), k] = np.nan
        return values

    def describe_text(self, j: int) -> str:
        position, cell = self.first_text[j]
        return f"{self.table.unit} {position} has {cell[:40]!r} in column {self.table.names[j]!r}"

    def _mark(self, j: int, cells: Sequence[str], positions: Sequence[int]) -> str:
        if j in self.table.typed:
            return "."
        if mark := self.table.options.decimal or self._marks.get(j):
            return mark
        unclear = next((i for i, cell in enumerate(cells) if not cell.isdecimal() and is_ambiguous(cell)), None)
        if unclear is None:
            return "."
        cell, elsewhere = cells[unclear], set(self._marks.values())
        usual = "," if self.table.options.delimiter == ";" else "."
        mark = self._marks[j] = next(iter(elsewhere)) if len(elsewhere) == 1 else "."
        if mark in cell:
            # Three decimals in every cell are ordinary. Beside whole numbers, 1.013 may well be a thousand.
            is_settled = len(elsewhere) == 1 or (mark == usual and not any(map(str.isdecimal, cells)))
        else:
            # One odd cell elsewhere, such as a list "3,4", must not multiply this column by a thousand.
            is_settled = elsewhere == {usual}
        place = f"{self.table.label}: {cell!r} at {self.table.unit} {positions[unclear]}"
        if not is_settled:
            self.doubts.setdefault(
                j, f"{place} has a decimal mark or a thousands separator; say which with --decimal . or --decimal ,"
            )
        elif mark not in cell:
            note(f"{place} is read as {parse_number(cell, mark):g}; --decimal changes that")
        return mark

    def _sentinels(self, mark: str) -> np.ndarray:
        """The values of --missing, also as a float32 column would hold them."""
        values = np.array([parse_number(cell, mark) or parse_number(cell, ".") for cell in self._missing], float)
        with np.errstate(over="ignore"):
            return np.r_[values, values.astype(np.float32)]

    def _parse(self, j: int, cells: Sequence[str], positions: Sequence[int]) -> np.ndarray:
        joined = "".join(cells)
        mark = self._mark(j, cells, positions) if "." in joined or "," in joined else "."
        if mark == "." and "_" not in joined:  # Python would read 2024_01 as a number.
            try:
                return np.array([float(cell or "nan") for cell in cells])
            except ValueError:
                pass
        parsed = {cell: parse_number(cell, mark) for cell in set(cells)}
        texts = {cell for cell, value in parsed.items() if value is None and not is_missing(cell)}
        texts = {cell for cell in texts if cell.strip() not in self._missing}
        if texts:
            where = [i for i, cell in enumerate(cells) if cell in texts]
            self.n_texts[j] += len(where)
            self.first_text.setdefault(j, (positions[where[0]], cells[where[0]]))
        return np.array([parsed[cell] for cell in cells], dtype=float)


def read_numbers(table: Table, columns: Sequence[int] | None = None, *, keep: int | None = None) -> Numbers:
    """Read the complete rows of `columns`, or of the columns that look like measurements plus `keep`."""
    convert = _Converter(table, range(len(table.names)) if columns is None else columns)
    parts = [(convert(block), np.asarray(block.positions)) for block in table.blocks]
    if not parts:
        raise ValueError(f"{table.label} has no rows")
    values, positions = (np.concatenate(part) for part in zip(*parts, strict=True))
    if columns is None:
        columns = _measurements(table, values, convert, keep)
        values = values[:, columns]
    names = [table.filled_names[j] for j in columns]
    for j, name in zip(columns, names, strict=True):
        if j in convert.doubts:
            raise ValueError(convert.doubts[j])
        if convert.n_texts[j]:
            fix = "check --decimal" if is_number(convert.first_text[j][1]) else "name it with --missing"
            raise ValueError(
                f"{table.label}: {convert.describe_text(j)}, which is not a number; "
                f"{fix}, or leave the column out with --columns"
            )
        if names.count(name) > 1:
            raise ValueError(f"{table.label} has several columns named {name!r}; choose with --columns")
    complete = np.isfinite(values).all(axis=1)
    if not complete.any():
        raise ValueError(f"{table.label}: no row has a number in each of {_listed(names)}; see --columns")
    skipped = positions[~complete]
    detail = f" without a finite number in each, first at {table.unit} {skipped[0]}" if len(skipped) else ""
    note(f"{table.label}: using {_listed(names)}; {complete.sum()} rows, skipped {len(skipped)}{detail}")
    return Numbers(values[complete], names)


def _measurements(table: Table, values: np.ndarray, convert: _Converter, keep: int | None) -> list[int]:
    counts = np.isfinite(values).sum(axis=0)

    def objection(j: int) -> str | None:
        column = values[np.isfinite(values[:, j]), j]
        if convert.n_texts[j] > len(column):
            return f"text, such as {convert.first_text[j][1][:20]!r}"
        if len(column) == 0:
            return "empty"
        whole = bool((column == np.round(column)).all())
        if whole and table.has_header and _ID_NAME.fullmatch(table.names[j]):
            return "an ID"
        if 2 * len(column) < counts.max():
            return "mostly empty"
        if len(column) >= 10 and column[0] in (0, 1) and (np.diff(column) == 1).all():
            return "a row number"
        return "constant" if len(column) > 1 and column.min() == column.max() else None

    objections = {j: why for j in range(len(table.names)) if j != keep and (why := objection(j))}
    filled = table.filled_names
    left_out = _listed([f"{filled[j]} ({why})" for j, why in objections.items()])
    if len(objections) == len(table.names):
        raise ValueError(f"{table.label} has no column to fit: {left_out}; check --delimiter, or use --columns")
    if objections:
        note(f"{table.label}: leaving out {left_out}; --columns overrides this")
    return [j for j in range(len(table.names)) if j not in objections]


def match_columns(
    table: Table, names: Sequence[str] | None, dim: int, keys: Sequence[str] | None = None
) -> tuple[Table, list[int]]:
    """Find a model's columns: those in `keys`, else by name, else by position if either side has no names."""
    if keys is not None:
        if len(keys) != dim:
            raise ValueError(f"--columns names {len(keys)} column(s), but the model has {dim}")
        return table, find_columns(table.names, keys, table.label)
    advice = f"name the {dim} column(s) to use, in the model's order, with --columns"
    if names is not None and table.has_header:
        return table, [find_column(table.filled_names, name, table.label, f"; {advice}") for name in names]
    columns = list(range(len(table.names)))
    if len(columns) > dim and (first := next(table.blocks, None)):
        table = table._replace(blocks=chain([first], table.blocks))
        convert = _Converter(table, columns)
        counts = np.isfinite(convert(first)).sum(axis=0)
        columns = [j for j in columns if counts[j] > convert.n_texts[j]]
    if len(columns) != dim:
        raise ValueError(f"{table.label} has {len(columns)} numeric column(s) and no names to match; {advice}")
    return table, columns


def stream_numbers(table: Table, columns: Sequence[int]) -> Iterator[tuple[Block, np.ndarray]]:
    """Yield every block with its values [row, column], which are NaN where a cell holds no number."""
    convert = _Converter(table, columns)
    for block in table.blocks:
        values = convert(block)
        if convert.doubts:
            raise ValueError(next(iter(convert.doubts.values())))
        yield block, values
    for j in convert.first_text:
        note(f"{table.label}: {convert.n_texts[j]} cell(s) are not numbers: {convert.describe_text(j)}")
