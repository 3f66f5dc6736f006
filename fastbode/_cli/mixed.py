"""Between a file and the table model: find its columns, and put its messages in the file's terms."""

import dataclasses
import re
import warnings
from argparse import Namespace
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager

import numpy as np
import pyarrow as pa

from fastbode import TableDensity
from fastbode._data.kinds.field import Field
from fastbode._data.text.numbers import loose
from fastbode._table.density import parts_of

from .arrays import from_numpy, spelled
from .columns import find_named, match_columns, same_names
from .output import note
from .reading.blocks import Block
from .reading.sources import Table, default_names, open_table, read_options
from .reading.values import Values

Source = tuple[Table, np.ndarray]  # A file, and the place in it of each row that the model is given.


def for_arrow(density: TableDensity, arguments: Namespace) -> TableDensity:
    """The same model, with names for its columns, and answering in Arrow whichever library it was fitted from."""
    saved = parts_of(density)
    names = tuple(map(str, saved.codec.all_names or default_names(len(saved.codec.all_fields))))
    codec = dataclasses.replace(saved.codec, all_names=names, library="pyarrow")
    return TableDensity(saved._replace(codec=codec), arguments.device, arguments.jobs)


def fields_of(density: TableDensity) -> dict[str, Field]:
    codec = parts_of(density).codec
    names = codec.all_names or default_names(len(codec.all_fields))
    return {name: field for name, field in zip(names, codec.all_fields, strict=True) if field}


def open_mixed(path: str, arguments: Namespace, fields: Mapping[str, Field] = {}) -> AbstractContextManager[Table]:
    levels = {loose(str(level)) for field in fields.values() for level in field.levels}
    return open_table(path, read_options(arguments)._replace(is_mixed=True, names=list(fields), levels=levels))


def locate(
    table: Table, density: TableDensity, keys: Sequence[str] | None = None, *, partial: bool = False
) -> dict[str, int]:
    """The file's place of each model column: from `keys`, else by name, else by position if a side has no names."""
    names, filled, width = list(fields_of(density)), table.filled_names, len(table.names)
    advice = f"name the {len(names)} column(s) to use, in the model's order, with --columns"
    if keys is not None:
        return dict(zip(names, match_columns(table, names, len(names), keys)[1], strict=True))
    present = [name for name in names if same_names(filled, name)]
    is_nameless = all(re.fullmatch(r"x\d+", name) for name in names)
    if (not table.has_header and present != names) or (is_nameless and not present):
        every = [*(parts_of(density).codec.all_names or default_names(len(density.kinds)))]
        if width not in (len(names), len(every)):
            raise ValueError(f"{table.label} has {width} column(s) and no names to match; {advice}")
        return {name: (names if width == len(names) else every).index(name) for name in names}
    names = present if partial and present else names
    return dict(zip(names, find_named(table, names, f"; {advice}"), strict=True))


def take(block: Block, rows: np.ndarray) -> Block:
    return Block([column.take(from_numpy(rows)) for column in block.cells], block.positions[rows])


def whole(table: Table) -> Block:
    """Every row that is no remark."""
    blocks = [take(block, block.data_rows()) for block in table.blocks]
    if not any(len(block.positions) for block in blocks):
        raise ValueError(f"{table.label} has no rows")
    columns = zip(*(block.cells for block in blocks), strict=True)
    return Block(list(map(pa.concat_arrays, columns)), np.concatenate([block.positions for block in blocks]))


def read_whole(table: Table, places: dict[str, int], fields: dict[str, Field]) -> tuple[pa.Table, Block]:
    arrays, faults = Values(table, [*places.values()], [fields[name] for name in places]).read(block := whole(table))
    if faults:
        raise ValueError(faults[min(faults)])
    return pa.table(arrays, list(places)), block


def as_text(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """A model's values as the writer takes them."""
    column = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    return spelled(column.cast(pa.string()) if column.type == pa.float32() else column)


@contextmanager
def in_file_terms(sources: dict[str, Source], said: set[str] | None = None) -> Iterator[None]:
    """Name lines and flags where the model names rows and arguments. `sources` go by the argument's name.

    A warning that differs only in its numbers from one in `said` is not repeated.
    """
    said = set() if said is None else said

    def reworded(message: object) -> str:
        text = re.sub(r"\bkinds=|(?<=though )kinds(?= says)", "--kinds", str(message))
        text = text.replace("with min_count=", "with --min-count ")
        table, positions = sources.get(text.partition(" ")[0], sources["table"])
        text = re.sub(rf"^({'|'.join(sources)})(?= holds)|(?<=cell\(s\) of )table", lambda _: table.label, text)
        row = r"(?<=\bat )row (\d+)(?=,)|\brow (\d+)(?= has an effective)"
        return re.sub(row, lambda found: f"{table.unit} {positions[int(found[1] or found[2]) % len(positions)]}", text)

    def show(message: object, *_: object, **__: object) -> None:
        if (gist := re.sub(r"[\d,.]+", "", str(message))) not in said:
            said.add(gist)
            note(f"warning: {reworded(message)}")

    with warnings.catch_warnings():
        warnings.showwarning = show
        try:
            yield
        except ValueError as error:
            raise ValueError(reworded(error)) from None
