"""Find the columns that a flag or a model names."""

from collections.abc import Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from fastbode._data.text.numbers import loose

from .reading.converter import Converter
from .reading.table import Table


class Roles(NamedTuple):
    """The columns that --columns, --weights and --groups name."""

    columns: list[int] | None
    weight: int | None
    group: int | None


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


def claim_columns(table: Table, keys: Sequence[str] | None, weights: str | None, groups: str | None) -> Roles:
    columns = find_columns(table.names, keys, table.label) if keys else None
    roles = dict.fromkeys(columns or (), "--columns")

    def claim(key: str | None, flag: str) -> int | None:
        j = None if key is None else find_column(table.names, key, table.label)
        if j is not None and roles.setdefault(j, flag) != flag:
            raise ValueError(f"column {key!r} is in both {roles[j]} and {flag}")
        return j

    return Roles(columns, claim(weights, "--weights"), claim(groups, "--groups"))


def by_position(settings: Sequence[tuple[str, Any]] | None, names: Sequence[str], flag: str) -> dict[int, Any]:
    found = {find_column(names, key, f"{flag}: the model"): value for key, value in settings or ()}
    if len(found) < len(settings or ()):
        raise ValueError(f"{flag} names a column twice")
    return found


def new_headings(names: Sequence[str], wanted: Sequence[str]) -> list[str]:
    """Names for added columns, lengthened where they are taken."""
    taken, found = set(names), []
    for heading in wanted:
        while heading in taken:
            heading += "_new"
        taken.add(heading)
        found.append(heading)
    return found


def find_named(table: Table, names: Sequence[str], advice: str) -> dict[str, int]:
    """Find a model's columns by name, each in a column of its own."""
    filled = table.filled_names
    found = [find_column(filled, name, table.label, advice) for name in names]
    if rivals := [repr(name) for name, j in zip(names, found, strict=True) if found.count(j) > 1]:
        raise ValueError(f"{table.label} has no separate columns for the model's {' and '.join(rivals)}{advice}")
    return dict(zip(names, found, strict=True))


def in_order(table: Table, names: Sequence[str], advice: str) -> dict[str, int]:
    """Find a model's columns by position. The joint model passes over spare ones that are not numeric."""
    columns, what = list(range(len(table.names))), "column(s)" if table.options.is_mixed else "numeric column(s)"
    if not table.options.is_mixed and len(columns) > len(names) and (first := next(table.blocks, None)):
        table.blocks = chain([first], table.blocks)
        numbers = Converter(table, columns)(first.without(first.remarks))
        columns = [j for j, own in numbers.items() if np.isfinite(own.values).sum() > len(own.strays)]
    if len(columns) != len(names):
        raise ValueError(f"{table.label} has {len(columns)} {what} and no names to match{advice}")
    return dict(zip(names, columns, strict=True))


def named(table: Table, columns: Sequence[int]) -> dict[str, int]:
    """The columns to fit, by the names that the model gets."""
    filled = table.filled_names
    names = [filled[j] for j in columns]
    if not names or (twins := [name for name in names if names.count(name) > 1]):
        problem = f"several columns named {twins[0]!r}; choose with --columns" if names else "no column to fit"
        raise ValueError(f"{table.label} has {problem}")
    return dict(zip(names, columns, strict=True))


def listed(names: Sequence[str]) -> str:
    return ", ".join(names[:70]) + (", ..." if len(names) > 70 else "")
