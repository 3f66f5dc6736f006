"""The sample command."""

from argparse import ArgumentTypeError, Namespace
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from typing import Any

import numpy as np
import pyarrow as pa

from fastbode import Density

from .arrays import from_numpy, strings
from .columns import by_position, listed, same_names
from .forms import as_text, drawing_text
from .model import Model, Source, in_file_terms, load_model
from .output import open_output
from .reading.sources import open_data
from .reading.table import Block, ReadOptions, Table
from .reading.values import read_whole
from .writer import write_csv

_TABLE_CELLS = 1 << 20  # drawn at a time
_JOINT_ROWS = 1 << 18  # drawn at a time, which outweighs conditioning the model again
_WRITTEN_CELLS = 1 << 18  # at a time, since text takes several times the room


def _conditions(items: Sequence[str], names: Sequence[str]) -> dict[str, str]:
    """Both a name and a level may hold an equals sign, so the name is the longest that the model has."""
    pairs = []
    for item in items:
        splits = [(item[:i].strip(), item[i + 1 :]) for i in reversed(range(len(item))) if item[i] == "="]
        pairs.append(next((pair for pair in splits if same_names(names, pair[0])), splits[-1]))
    return {names[k]: cell for k, cell in by_position(pairs, names, "--given").items()}


def _number(cell: str) -> float:
    with suppress(ValueError):
        if np.isfinite(float(cell)):
            return float(cell)
    raise ArgumentTypeError(f"--given: a joint model expects COLUMN=NUMBER, not {cell!r}")


def _of_flag(model: Model, items: Sequence[str]) -> tuple[Any, Source]:
    cells = _conditions(items, model.names)
    if absent := [name for name in model.given if name not in cells]:
        raise ValueError(f"the model is conditional on {listed(absent)}; give values with --given, or rows with --data")
    block = Block([strings([cell]) for cell in cells.values()], np.ones(1, int))
    table = Table("--given", list(cells), True, iter([block]), ReadOptions(decimal=".", is_mixed=True))
    given: Any
    if not model.is_joint:
        given = read_whole(table, {name: j for j, name in enumerate(cells)}, model.fields)[0] if cells else None
    elif len(cells) == len(model.names):
        raise ValueError("--given fixes every column; leave at least one to draw")
    else:
        keys = dict(zip(model.names, model.density.columns or range(model.density.dim), strict=True))
        given = {keys[name]: _number(cell) for name, cell in cells.items()}
    return given, (table, block.positions)


def _of_file(model: Model, table: Table, keys: Sequence[str] | None, size: int) -> Iterator[tuple[Any, Source]]:
    """The given columns, `size` rows at a time."""
    values = model.values(table, places := model.locate(table, keys, only=model.given))
    for part in (part for block in table.data_blocks() for part in block.split(size)):
        arrays, _, fault = values.read(part)
        if fault:
            raise ValueError(fault)
        yield pa.Table.from_arrays(arrays, list(places)), (table, part.positions)
    values.note_unseen()


def sample(arguments: Namespace) -> None:
    model, rng, said = load_model(arguments), np.random.default_rng(arguments.seed), set[str]()
    density, n = model.density if isinstance(model.density, Density) else drawing_text(model.density), arguments.n or 1
    size = _JOINT_ROWS if model.is_joint else max(1, _TABLE_CELLS // density.dim)
    if arguments.data and (arguments.given or not model.given):
        raise ValueError("--data takes the place of --given, and needs a model from fit --given")

    def drawn(given: Any, source: Source) -> Iterator[Sequence[pa.Array]]:
        for start in range(0, n, size):
            with in_file_terms(dict.fromkeys(("table", "given"), source), said):
                rows = density.sample(min(size, n - start), given=given, random_state=rng)
            columns = list(map(from_numpy, rows.T) if model.is_joint else map(as_text, rows.columns))
            for batch in pa.Table.from_arrays(columns, model.names).to_batches(1 + _WRITTEN_CELLS // density.dim):
                yield batch.columns

    with ExitStack() as files:
        if arguments.data:
            table = files.enter_context(open_data(arguments.data, arguments, True, model.fields))
            parts = _of_file(model, table, arguments.columns, max(1, size // n))
        else:
            parts = iter([_of_flag(model, arguments.given or [])])
        write_csv(
            files.enter_context(open_output(arguments.output)),
            model.names,
            (own for part in parts for own in drawn(*part)),
        )
