"""Choose the columns and rows of a table that a command uses."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, compress
from typing import Any, NamedTuple

import numpy as np

from fastbode._data.text.numbers import is_number, loose

from .arrays import from_numpy
from .output import note
from .reading.blocks import Block, places
from .reading.converter import Converter
from .reading.sources import Table

_ID_NAME = re.compile(r"(?i:|#|id|index|row|rownames?|unnamed: \d+|__index_level_\d+__|.*[ _.-]id)|.*[a-z]I[dD]")


class Numbers(NamedTuple):
    values: np.ndarray  # [row, column], all finite.
    names: list[str]
    positions: np.ndarray  # Each row's line, or its number in a file that has no lines.
    labels: list[str]  # Each row's text in one more column, if that was asked for.


def same_names(names: Sequence[str], key: str) -> list[int]:
    """The columns named `key`, or failing that, so named up to case and spacing."""
    found = [j for j, name in enumerate(names) if name == key]
    return found or [j for j, name in enumerate(names) if loose(name) == loose(key)]


def find_column(names: Sequence[str], key: str, where: str, advice: str = "") -> int:
    """Resolve a name, then a position from 0."""
    found = same_names(names, key)
    if len(found) > 1:
        raise ValueError(f"{where} has {len(found)} columns named {key!r}; rename one, or give its position")
    if found:
        return found[0]
    if not advice and key.isdecimal() and int(key) < len(names):
        return int(key)
    raise ValueError(f"{where} has no column {key!r}, only {listed(names)}{advice}")


def find_columns(names: Sequence[str], keys: Sequence[str], where: str) -> list[int]:
    found = [find_column(names, key, where) for key in keys]
    if len(set(found)) < len(found):
        raise ValueError("--columns names a column twice")
    return found


def claim_columns(
    table: Table, keys: Sequence[str] | None, weights: str | None, groups: str | None
) -> tuple[list[int] | None, int | None, int | None]:
    """The columns that --columns, --weights and --groups name."""
    columns = find_columns(table.names, keys, table.label) if keys else None
    roles = dict.fromkeys(columns or (), "--columns")

    def claim(key: str | None, flag: str) -> int | None:
        j = None if key is None else find_column(table.names, key, table.label)
        if j is not None and roles.setdefault(j, flag) != flag:
            raise ValueError(f"column {key!r} is in both {roles[j]} and {flag}")
        return j

    return columns, claim(weights, "--weights"), claim(groups, "--groups")


def by_position(settings: Sequence[tuple[str, Any]], names: Sequence[str], flag: str) -> dict[int, Any]:
    found = {find_column(names, key, f"{flag}: the model"): value for key, value in settings}
    if len(found) < len(settings):
        raise ValueError(f"{flag} names a column twice")
    return found


def read_resolution(settings: list[Any] | None, names: Sequence[str]) -> Any:
    if settings is None or settings == ["auto"]:
        return "auto"
    if settings == ["none"]:
        return None
    if "auto" in settings or "none" in settings:
        raise ValueError("--resolution takes auto, none or widths, not a mix of them")
    return by_position(settings, names, "--resolution")


def new_headings(names: Sequence[str], wanted: Sequence[str]) -> list[str]:
    """Names for added columns, lengthened where they are taken."""
    taken, found = set(names), []
    for heading in wanted:
        while heading in taken:
            heading += "_new"
        taken.add(heading)
        found.append(heading)
    return found


def find_named(table: Table, names: Sequence[str], advice: str) -> list[int]:
    """Find a model's columns by name, each in a column of its own."""
    filled = table.filled_names
    found = [find_column(filled, name, table.label, advice) for name in names]
    if rivals := [repr(name) for name, j in zip(names, found, strict=True) if found.count(j) > 1]:
        raise ValueError(f"{table.label} has no separate columns for the model's {' and '.join(rivals)}{advice}")
    return found


def listed(names: Sequence[str]) -> str:
    return ", ".join(names[:70]) + (", ..." if len(names) > 70 else "")


def read_numbers(
    table: Table,
    columns: Sequence[int] | None = None,
    *,
    keep: int | None = None,
    labels: int | None = None,
    advice: str = "",
) -> Numbers:
    """Read the complete rows of `columns`, or of the columns that look like measurements plus `keep`.

    `advice` ends each message about a column or a row that cannot be used.
    """
    convert = Converter(table, range(len(table.names)) if columns is None else columns)
    parts = []
    texts: list[str] = []
    for block in table.blocks:
        data = block.data_rows()
        parts.append((convert(block)[data], block.positions[data]))
        texts += [] if labels is None else block.cells[labels].take(from_numpy(data)).to_pylist()
    if not parts:
        raise ValueError(f"{table.label} has no rows")
    values, positions = (np.concatenate(part) for part in zip(*parts, strict=True))
    if columns is None:
        columns = _measurements(table, values, convert, keep, labels, advice)
        values = values[:, columns]
    filled = table.filled_names
    names = [filled[j] for j in columns]
    for j, name in zip(columns, names, strict=True):
        if j in convert.doubts:
            raise ValueError(convert.doubts[j])
        if convert.n_texts[j]:
            cell = convert.first_text[j][1]
            fix = "check --decimal" if is_number(cell) and re.search("[.,]", cell) else "name it with --missing"
            raise ValueError(
                f"{table.label}: {convert.describe_text(j)}, which is not a number; "
                f"{fix}, or leave the column out with --columns{advice}"
            )
        if names.count(name) > 1:
            raise ValueError(f"{table.label} has several columns named {name!r}; choose with --columns")
    complete = np.isfinite(values).all(axis=1)
    if not complete.any():
        raise ValueError(f"{table.label}: no row has a number in each of {listed(names)}; see --columns{advice}")
    skipped = positions[~complete]
    detail = f" without a finite number in each, {places(skipped, table.unit)}{advice}" if len(skipped) else ""
    note(f"{table.label}: using {listed(names)}; {complete.sum()} rows, skipped {len(skipped)}{detail}")
    return Numbers(values[complete], names, positions[complete], list(compress(texts, complete)))


def _measurements(
    table: Table, values: np.ndarray, convert: Converter, keep: int | None, labels: int | None, advice: str
) -> list[int]:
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

    objections = {j: why for j in range(len(table.names)) if j not in (keep, labels) and (why := objection(j))}
    filled = table.filled_names
    left_out = listed([f"{filled[j]} ({why})" for j, why in objections.items()])
    if len(objections) + (labels is not None) == len(table.names):
        raise ValueError(f"{table.label} has no column to fit: {left_out}; check --delimiter, or use --columns{advice}")
    if objections:
        note(f"{table.label}: leaving out {left_out}; --columns overrides this{advice}")
    return [j for j in range(len(table.names)) if j not in objections and j != labels]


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
        return table, find_named(table, names, f"; {advice}")
    columns = list(range(len(table.names)))
    if len(columns) > dim and (first := next(table.blocks, None)):
        table = table._replace(blocks=chain([first], table.blocks))
        convert = Converter(table, columns)
        counts = np.isfinite(convert(first)).sum(axis=0)
        columns = [j for j in columns if counts[j] > convert.n_texts[j]]
    if len(columns) != dim:
        raise ValueError(f"{table.label} has {len(columns)} numeric column(s) and no names to match; {advice}")
    return table, columns


def stream_numbers(
    table: Table, columns: Sequence[int], typical: Iterable[float] = ()
) -> Iterator[tuple[Block, np.ndarray]]:
    """Yield every block with its values [row, column], which are NaN where a cell holds no number."""
    convert = Converter(table, columns, {j: (size, False, "") for j, size in zip(columns, typical, strict=False)})
    for block in table.blocks:
        values = convert(block)
        if convert.doubts:
            raise ValueError(next(iter(convert.doubts.values())))
        yield block, values
    for j in convert.first_text:
        note(f"{table.label}: {convert.n_texts[j]} cell(s) are not numbers: {convert.describe_text(j)}")
