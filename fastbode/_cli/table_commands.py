"""fit, sample and info for the table model."""

import datetime
import sys
from argparse import Namespace
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

import fastbode
from fastbode import TableDensity
from fastbode._data.io.cells import read
from fastbode._data.kinds.field import Field
from fastbode._data.kinds.inference import infer
from fastbode._data.learning import learn
from fastbode._data.privacy.withholding import MIN_COUNT
from fastbode._table.density import parts_of

from .arrays import strings
from .columns import by_position, claim_columns, find_named, listed, read_resolution, same_names
from .forms import drawing_text, remembering
from .mixed import Source, as_text, fields_of, for_arrow, in_file_terms, open_mixed, read_whole, whole
from .output import note, open_output
from .reading.blocks import Block
from .reading.converter import Converter
from .reading.sources import ReadOptions, Table
from .reading.values import Values
from .writer import write_csv

_SAMPLE_CELLS = 1 << 20
_SHOWN_VALUES = 8


def _weights(values: Values, block: Block, j: int) -> np.ndarray:
    convert = Converter(values.table, [j])
    weights = convert(block)[:, 0]
    if convert.doubts:
        raise ValueError(convert.doubts[j])
    if (is_bad := ~(np.isfinite(weights) & (weights >= 0))).any():
        raise ValueError(f"{values.describe(block, j, int(is_bad.argmax()))}, and a weight must be a number from 0 up")
    note(f"{values.table.label}: weighting the rows by {values.table.filled_names[j]}")
    return weights


def _groups(table: Table, block: Block, j: int) -> np.ndarray:
    labels = pc.utf8_trim_whitespace(block.cells[j])
    if (row := pc.index(labels, "").as_py()) >= 0:
        raise ValueError(f"{table.label}: {table.unit} {block.positions[row]} has no label for --groups")
    return np.from_dlpack(labels.dictionary_encode().indices)


def _validation(
    arguments: Namespace, source: Source, places: dict[str, int], rows: pa.Table, kinds: dict[int, str]
) -> tuple[pa.Table, Source]:
    """Read by the kinds that the training rows have."""
    training = source[0]
    with in_file_terms({"table": source}):
        codec = learn(rows, kinds, min_count=arguments.min_count or MIN_COUNT).codec
    fields = {name: field for name, field in zip(rows.column_names, codec.all_fields, strict=True) if field}
    with open_mixed(arguments.validation, arguments, fields) as table:
        if table.has_header and training.has_header:
            found = find_named(table, list(fields), "; --validation needs each fitted column")
        elif len(table.names) == len(training.names):
            found = [places[name] for name in fields]
        else:
            raise ValueError(f"{table.label} has no names to match, so it needs the columns of {training.label}")
        held_out, block = read_whole(table, dict(zip(fields, found, strict=True)), fields)
    if arguments.weights is not None:
        note(f"{table.label}: its rows have equal weights")
    return held_out, (table, block.positions)


def fit(arguments: Namespace) -> None:
    with open_mixed(arguments.data, arguments) as table:
        columns, weight, group = claim_columns(table, arguments.columns, arguments.weights, arguments.groups)
        block = whole(table)
    if columns is None:  # A delimiter at the end of each line makes a column with no name and no cells.
        is_filled = [pc.any(pc.not_equal(cells, "")).as_py() for cells in block.cells]
        columns = [j for j, name in enumerate(table.names) if is_filled[j] or (table.has_header and name)]
        columns = [j for j in columns if j not in (weight, group)]
    names = [table.filled_names[j] for j in columns]
    if not names or (twins := [name for name in names if names.count(name) > 1]):
        problem = f"several columns named {twins[0]!r}; choose with --columns" if names else "no column to fit"
        raise ValueError(f"{table.label} has {problem}")
    kinds, values = by_position(arguments.kinds or [], names, "--kinds"), Values(table, columns)
    rows = pa.table(values.learn(block, {columns[k]: kind for k, kind in kinds.items()}), names)
    resolution = read_resolution(arguments.resolution, names)
    for k in resolution if isinstance(resolution, dict) else ():
        if (kinds.get(k) or infer(read(rows[k], ""))) == "time":
            resolution[k] = datetime.timedelta(seconds=resolution[k])
    bounds = by_position(arguments.bounds or [], names, "--bounds")
    periods = by_position(arguments.periods or [], names, "--periods")
    sources, held_out = {"table": (table, block.positions)}, None
    if arguments.validation:
        places = dict(zip(names, columns, strict=True))
        held_out, sources["validation"] = _validation(arguments, sources["table"], places, rows, kinds)
    weights = None if weight is None else _weights(values, block, weight)
    groups = None if group is None else _groups(table, block, group)
    with in_file_terms(sources):
        density = fastbode.fit(
            rows, kinds=kinds, bounds=bounds or None, resolution=resolution, periods=periods or None,
            sample_weight=weights, groups=groups, validation=held_out, effort=arguments.effort or 1.0,
            min_count=arguments.min_count or MIN_COUNT, device=arguments.device, n_jobs=arguments.jobs,
            random_state=arguments.seed, verbose=int(sys.stderr.isatty()),
        )  # fmt: skip
    used = listed([f"{name} ({field.kind})" for name, field in fields_of(density).items()])
    note(f"{table.label}: using {used}; {len(rows)} rows; --kinds changes a kind")
    remembering(density, [values.forms.get(j) for j in columns]).save(arguments.output)
    note(f"saved {arguments.output}")


def _conditions(items: list[str], fields: dict[str, Field]) -> pa.Table:
    """Both a name and a level may hold an equals sign, so the name is the longest that the model has."""
    names, pairs = list(fields), []
    for item in items:
        splits = [(item[:i].strip(), item[i + 1 :]) for i in reversed(range(len(item))) if item[i] == "="]
        pairs.append(next((pair for pair in splits if same_names(names, pair[0])), splits[-1]))
    given = {names[k]: cell for k, cell in by_position(pairs, names, "--given").items()}
    block = Block([strings([cell]) for cell in given.values()], np.ones(1, int))
    table = Table("--given", list(given), True, iter([block]), ReadOptions(decimal="."))
    return read_whole(table, {name: j for j, name in enumerate(given)}, fields)[0]


def sample(density: TableDensity, arguments: Namespace) -> None:
    density, rng = drawing_text(for_arrow(density, arguments)), np.random.default_rng(arguments.seed)
    fields, size, said = fields_of(density), max(1, _SAMPLE_CELLS // density.dim), set[str]()
    given = _conditions(arguments.given, fields) if arguments.given else None
    source = Table("--given", [], True, iter([]), ReadOptions()), np.ones(1, int)

    def drawn() -> Iterator[list[Any]]:
        for start in range(0, arguments.n, size):
            with in_file_terms({"table": source, "given": source}, said):
                rows = density.sample(min(size, arguments.n - start), given=given, random_state=rng)
            yield list(map(as_text, rows.columns))

    with open_output(arguments.output) as file:
        write_csv(file, list(fields), drawn())


def facts(density: TableDensity) -> list[tuple[str, str]]:
    """A line for each column, then the model's size."""
    saved, fields, steps = parts_of(density), fields_of(density), density.resolution
    keys, lines = [key for key, kind in density.kinds.items() if kind != "ignore"], []
    for k, ((name, field), marginal) in enumerate(zip(fields.items(), saved.model.marginals, strict=True)):
        parts = [field.kind]
        values, shares = marginal.listed.values, marginal.listed.shares
        if marginal.is_category:
            values, what = np.argsort(-shares[:-1], kind="stable").astype(float), "level(s)"
        else:
            what = "point mass(es)" if marginal.has_number else "value(s)"
        if len(values):
            shown = ", ".join(map(_shown, saved.codec.cells(k, values[:_SHOWN_VALUES])))
            parts.append(f"{len(values):,} {what}: {shown}" + ", ..." * (len(values) > _SHOWN_VALUES))
        if keys[k] in steps:
            parts.append(f"step {_shown(steps[keys[k]])}")
        if not marginal.is_category and not marginal.column.is_free:
            ends = ("" if end is None else _shown(saved.codec.cells(k, end)[()]) for end in marginal.column.bounds)
            parts.append(("period " if marginal.column.is_circular else "bounds ") + ":".join(ends))
        parts.append(f"{100 * marginal.gap_share:.3g}% gaps" if marginal.has_gaps else "no gaps")
        lines.append(("column", f"{name}: {'; '.join(parts)}"))
    left_out = [str(key) if density.columns else f"x{key}" for key in density.kinds if key not in keys]
    return [
        ("model", "table"),
        *lines,
        ("left out", ", ".join(left_out) or "none"),
        ("orders", str(len(saved.model.orders))),
        ("rounds", f"{density.history['kept'].sum()} kept, over all columns"),
    ]


def _shown(value: Any) -> str:
    if isinstance(value, np.timedelta64):
        return str(value.astype("m8[us]").item()).removesuffix(", 0:00:00")
    if isinstance(value, str):
        return repr(str(value))
    return f"{value:.12g}" if isinstance(value, float) else str(value).removesuffix("T00:00:00")
