"""The sample command."""

from argparse import ArgumentTypeError, Namespace
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from fastbode import Density

from .arrays import from_numpy, strings
from .columns import by_position, same_names
from .forms import as_text, drawing_text
from .model import in_file_terms, load_model
from .output import open_output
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


def sample(arguments: Namespace) -> None:
    model, rng, said = load_model(arguments), np.random.default_rng(arguments.seed), set[str]()
    density, cells = model.density, _conditions(arguments.given or [], model.names)
    block = Block([strings([cell]) for cell in cells.values()], np.ones(1, int))
    table = Table("--given", list(cells), True, iter([block]), ReadOptions(decimal=".", is_mixed=True))
    given: Any
    if isinstance(density, Density):
        keys = dict(zip(model.names, density.columns or range(density.dim), strict=True))
        given, size = {keys[name]: _number(cell) for name, cell in cells.items()}, _JOINT_ROWS
        if len(given) == density.dim:
            raise ValueError("--given fixes every column; leave at least one to draw")
    else:
        given = read_whole(table, {name: j for j, name in enumerate(cells)}, model.fields)[0] if cells else None
        density, size = drawing_text(density), max(1, _TABLE_CELLS // density.dim)

    def drawn() -> Iterator[Sequence[pa.Array]]:
        for start in range(0, arguments.n, size):
            with in_file_terms(dict.fromkeys(("table", "given"), (table, block.positions)), said):
                rows = density.sample(min(size, arguments.n - start), given=given, random_state=rng)
            columns = list(map(from_numpy, rows.T) if model.is_joint else map(as_text, rows.columns))
            for batch in pa.Table.from_arrays(columns, model.names).to_batches(1 + _WRITTEN_CELLS // density.dim):
                yield batch.columns

    with open_output(arguments.output) as file:
        write_csv(file, model.names, drawn())
