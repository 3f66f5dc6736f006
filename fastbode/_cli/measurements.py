"""The part of a file that the joint model takes: complete rows, in the columns that look like measurements."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from .columns import listed, named
from .output import note
from .reading.blocks import places
from .reading.converter import Converter, Numbers
from .reading.table import Block, Table

_ID_NAME = re.compile(r"(?i:|#|id|index|row|rownames?|unnamed: \d+|__index_level_\d+__|.*[ _.-]id)|.*[a-z]I[dD]")


class Complete(NamedTuple):
    values: np.ndarray  # [row, column], all finite
    places: dict[str, int]  # the file's columns, by name
    block: Block  # with the cells of the weights and the groups alone
    weights: np.ndarray | None


def read_complete(
    table: Table, columns: Sequence[int] | None, weight: int | None = None, group: int | None = None, advice: str = ""
) -> Complete:
    """The rows that have a number in each of `columns`, or else of the measurements, and a weight if one is wanted.

    `advice` ends each message about a column or a row that cannot be used.
    """
    extra, parts = [] if weight is None else [weight], list[dict[int, Numbers]]()
    convert = Converter(table, range(len(table.names)) if columns is None else [*columns, *extra])

    def converted(block: Block) -> Block:
        """The text is let go, since it takes several times the room of its numbers."""
        parts.append(convert(block))
        cells = [own if j in (weight, group) else pa.nulls(len(own)) for j, own in enumerate(block.cells)]
        return Block(cells, block.positions)

    block = table.whole(map(converted, table.data_blocks()))
    numbers = {j: _joined([part.pop(j) for part in parts]) for j in convert.columns}
    found = named(table, columns or _measurements(table, numbers, (weight, group), advice))
    other_way, names = f"leave the column out with --columns{advice}", listed(list(found))
    used = [numbers.pop(j).without_text(other_way) for j in (*found.values(), *extra)]
    is_complete = np.isfinite(values := np.column_stack(used)).all(axis=1)
    if not is_complete.any():
        raise ValueError(f"{table.label}: no row has a number in each of {names}; see --columns{advice}")
    skipped = block.positions[~is_complete]
    detail = f" without a finite number in each, {places(skipped, table.unit)}{advice}" if len(skipped) else ""
    note(f"{table.label}: using {names}; {is_complete.sum()} rows, skipped {len(skipped)}{detail}")
    weights = None if weight is None else used[-1][is_complete]
    return Complete(values[is_complete, : len(found)], found, block.where(is_complete), weights)


def _joined(parts: Sequence[Numbers]) -> Numbers:
    values, strays, *messages = zip(*parts, strict=True)
    return Numbers(np.concatenate(values), np.concatenate(strays), *(next(filter(None, own), "") for own in messages))


def _measurements(table: Table, numbers: dict[int, Numbers], taken: Sequence[int | None], advice: str) -> list[int]:
    most = max(np.isfinite(own.values).sum() for own in numbers.values())

    def objection(j: int) -> str | None:
        values, strays, _, text, _ = numbers[j]
        column = values[np.isfinite(values)]
        if len(strays) > len(column):
            return f"text, such as {text[:20]!r}"
        if len(column) == 0:
            return "empty"
        if (column == np.round(column)).all() and table.has_header and _ID_NAME.fullmatch(table.names[j]):
            return "an ID"
        if 2 * len(column) < most:
            return "mostly empty"
        if len(column) >= 10 and column[0] in (0, 1) and (np.diff(column) == 1).all():
            return "a row number"
        return "constant" if len(column) > 1 and column.min() == column.max() else None

    objections, filled = {j: objection(j) for j in numbers if j not in taken}, table.filled_names
    left_out = listed([f"{filled[j]} ({why})" for j, why in objections.items() if why])
    if all(objections.values()):
        raise ValueError(f"{table.label} has no column to fit: {left_out}; check --delimiter, or use --columns{advice}")
    if left_out:
        note(f"{table.label}: leaving out {left_out}; --columns overrides this{advice}")
    return [j for j, why in objections.items() if not why]
