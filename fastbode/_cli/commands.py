"""fit, score, sample, info and export-c."""

import os
import sys
from argparse import ArgumentTypeError, Namespace
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .arrays import from_numpy
from .columns import (
    Numbers,
    by_position,
    claim_columns,
    find_column,
    match_columns,
    new_headings,
    read_numbers,
    read_resolution,
    same_names,
    stream_numbers,
)
from .output import check_output, note, open_output, printable
from .reading.sources import Table, default_names, open_table, read_options
from .writer import write_csv

if TYPE_CHECKING:
    from fastbode import Density, TableDensity

_TABLE_ADVICE = "; the table model, which is the default, takes text, dates and gaps"
_SAMPLE_ROWS = 1 << 18


def load_model(arguments: Namespace) -> "Density | TableDensity":
    from fastbode import load

    return load(arguments.model).to(arguments.device, arguments.jobs)


def refuse_table_flags(arguments: Namespace) -> None:
    for name in ("p_values", "explain", "date_order"):
        if getattr(arguments, name, None):
            flag = f"--{name.replace('_', '-')}"
            raise ValueError(f"{arguments.model} holds a joint model; {flag} needs the default table model")


def column_names(density: "Density") -> list[str]:
    return [*map(str, density.columns or default_names(density.dim))]


class _Rows(NamedTuple):
    table: Table
    numbers: Numbers
    weights: np.ndarray | None


def _read_rows(
    table: Table, columns: list[int] | None, weight: int | None, labels: int | None = None, advice: str = ""
) -> _Rows:
    if weight is None:
        return _Rows(table, read_numbers(table, columns, labels=labels, advice=advice), None)
    numbers = read_numbers(table, columns and [*columns, weight], keep=weight, labels=labels, advice=advice)
    k = numbers.names.index(table.filled_names[weight])
    name, weights = numbers.names.pop(k), numbers.values[:, k]
    note(f"{table.label}: weighting the rows by {name}")
    rows = _Rows(table, numbers._replace(values=np.delete(numbers.values, k, axis=1)), weights)
    _refuse(rows, weights < 0, weights, name, "and a weight cannot be negative")
    return rows


def _refuse(rows: _Rows, is_bad: np.ndarray, values: np.ndarray, name: str, why: str) -> None:
    """The estimator makes these checks too, but knows only a row's place among the rows that it was given."""
    if is_bad.any():
        place = f"{rows.table.unit} {rows.numbers.positions[is_bad.argmax()]}"
        raise ValueError(f"{rows.table.label}: {place} has {values[is_bad.argmax()]:.12g} in column {name!r}, {why}")


def _check_bounds(rows: _Rows, bounds: dict[int, Any]) -> None:
    counts = True if rows.weights is None else rows.weights > 0
    for j, (name, values) in enumerate(zip(rows.numbers.names, rows.numbers.values.T, strict=True)):
        low, high = bounds.get(j, (None, None))
        low, high = -np.inf if low is None else low, np.inf if high is None else high
        if low >= high:
            raise ValueError(f"--bounds of {name!r} must have low < high, not {low:g}:{high:g}")
        _refuse(rows, counts & ((values < low) | (values > high)), values, name, f"outside its bounds {low:g}:{high:g}")
        _refuse(rows, counts & (np.abs(values) > 1e100), values, name, "past the limit of 1e100")


def _read_training(arguments: Namespace) -> _Rows:
    with open_table(arguments.data, read_options(arguments)) as table:
        columns = claim_columns(table, arguments.columns, arguments.weights, arguments.groups)
        return _read_rows(table, *columns, _TABLE_ADVICE)


def _read_validation(arguments: Namespace, names: Sequence[str], training: Table) -> _Rows:
    """Without names to match, a file as wide as the training one gives the same columns as that did."""
    weight = None if arguments.weights is None else find_column(training.names, arguments.weights, training.label)
    with open_table(arguments.validation, read_options(arguments)) as table:
        is_named = table.has_header and training.has_header
        if not is_named and len(table.names) == len(training.names):
            return _read_rows(table, [training.filled_names.index(name) for name in names], weight)
        table, columns = match_columns(table, names if training.has_header else None, len(names))
        if weight is not None:
            name = training.filled_names[weight]
            found = [j for j in same_names(table.filled_names, name) if is_named and j not in columns]
            if (weight := found[0] if len(found) == 1 else None) is None:
                note(f"{table.label}: no single column {name!r}, so its rows have equal weights")
        return _read_rows(table, columns, weight)


def _groups(rows: _Rows) -> np.ndarray:
    numbers: dict[str, int] = {}
    for label, position in zip(rows.numbers.labels, rows.numbers.positions, strict=True):
        if not label.strip():
            raise ValueError(f"{rows.table.label}: {rows.table.unit} {position} has no label for --groups")
        numbers.setdefault(label.strip(), len(numbers))
    return np.array([numbers[label.strip()] for label in rows.numbers.labels])


def fit(arguments: Namespace) -> None:
    if arguments.output == "-":
        raise ValueError("a model cannot go to standard output; give -o a file name")
    check_output(arguments.output, arguments.data, arguments.validation)
    if arguments.model == "table":
        from . import table_commands

        return table_commands.fit(arguments)
    training = _read_training(arguments)
    table, names = training.table, training.numbers.names
    bounds = by_position(arguments.bounds or [], names, "--bounds")
    resolution = read_resolution(arguments.resolution, names)
    held_out = _read_validation(arguments, names, table) if arguments.validation else None
    for rows in filter(None, (training, held_out)):
        _check_bounds(rows, bounds)
    if not table.has_header and names != default_names(len(names)):
        note(f"the model has no names; to score a file like this one, pass --columns {','.join(names)}")

    from fastbode._data.io.frames import NamedRows
    from fastbode._joint.booster import Booster

    def labelled(rows: _Rows) -> Any:
        return NamedRows(rows.numbers.values, tuple(names)) if table.has_header else rows.numbers.values

    estimator = Booster(
        arguments.rounds,
        bounds=bounds or None,
        resolution=resolution,
        device=arguments.device,
        n_jobs=arguments.jobs,
        random_state=arguments.seed,
        verbose=int(sys.stderr.isatty()),
    ).fit(
        labelled(training),
        sample_weight=training.weights,
        X_val=held_out and labelled(held_out),
        groups=None if arguments.groups is None else _groups(training),
        sample_weight_val=held_out.weights if held_out else None,
    )
    if estimator.resolution_:
        off = {key: _off_step(share, len(training.numbers.values)) for key, share in estimator.off_resolution_.items()}
        steps = (f"{_name(key, names)}={width:g}{off.get(key, '')}" for key, width in estimator.resolution_.items())
        note(f"treated as rounded: {', '.join(steps)}; --resolution changes that")
    estimator.density_.save(arguments.output)
    note(f"saved {arguments.output}, with {len(estimator.density_.networks)} boosting round(s)")


def _off_step(share: float, n_rows: int) -> str:
    return f" ({share * n_rows:,.0f} row(s), {100 * share:.2g}%, are off that step)"


def _name(key: str | int, names: Sequence[str]) -> str:
    return key if isinstance(key, str) else names[key]


def score(arguments: Namespace) -> None:
    check_output(arguments.output, arguments.model, arguments.data)
    from fastbode import Density

    if not isinstance(density := load_model(arguments), Density):
        from . import questions

        return questions.score(density, arguments)
    refuse_table_flags(arguments)
    n_rows = n_scored = 0

    def scored(table: Table, columns: Sequence[int]) -> Iterator[list[Any]]:
        nonlocal n_rows, n_scored
        for block, values in stream_numbers(table, columns, density.base.weights @ density.base.means):
            complete = np.isfinite(values).all(axis=1)
            scores = np.full(len(values), np.nan)
            if complete.any():
                scores[complete] = density.logpdf(values if complete.all() else values[complete])
            n_rows, n_scored = n_rows + len(values), n_scored + int(complete.sum())
            yield [*block.cells, from_numpy(scores, complete)]

    with open_table(arguments.data, read_options(arguments)) as table, open_output(arguments.output) as file:
        table, columns = match_columns(
            table, density.columns and (*column_names(density),), density.dim, arguments.columns
        )
        write_csv(file, [*table.names, *new_headings(table.names, ["log_density"])], scored(table, columns))
    used = ", ".join(table.names[j] for j in columns)
    note(f"{table.label}: using {used}; scored {n_scored} rows, left {n_rows - n_scored} without a score")


def _condition(item: str) -> tuple[str, float]:
    name, _, value = item.rpartition("=")
    with suppress(ValueError):
        if np.isfinite(float(value)):
            return name.strip(), float(value)
    raise ArgumentTypeError(f"--given: a joint model expects COLUMN=NUMBER, not {item!r}")


def sample(arguments: Namespace) -> None:
    check_output(arguments.output, arguments.model)
    from fastbode import Density

    if not isinstance(density := load_model(arguments), Density):
        from . import table_commands

        return table_commands.sample(density, arguments)
    names = column_names(density)
    given = by_position(list(map(_condition, arguments.given or [])), names, "--given")
    free = [j for j in range(len(names)) if j not in given]
    if not free:
        raise ValueError("--given fixes every column; leave at least one to draw")
    rng = np.random.default_rng(arguments.seed)
    if given:
        keys = density.columns or range(density.dim)
        density = density.conditional({keys[j]: value for j, value in given.items()}, random_state=rng)

    def drawn() -> Iterator[list[Any]]:
        for start in range(0, arguments.n, _SAMPLE_ROWS):
            rows = np.empty((min(_SAMPLE_ROWS, arguments.n - start), len(names)))
            rows[:, free] = density.rvs(len(rows), random_state=rng)
            rows[:, list(given)] = list(given.values())
            for part in np.array_split(rows, 1 + rows.size // _SAMPLE_ROWS):  # Text takes several times the room.
                yield list(map(from_numpy, part.T))

    with open_output(arguments.output) as file:
        write_csv(file, names, drawn())


def _facts(density: "Density") -> list[tuple[str, str]]:
    names = column_names(density)
    bounds = [
        f"{key if density.columns else names[key]}="
        + ":".join("" if side is None else f"{side:.12g}" for side in sides)
        for key, sides in density.bounds.items()
    ]
    family = "Gaussian" if np.isinf(density.base.df).all() else "Student-t"
    facts = [
        ("columns", ", ".join(names)),
        ("bounds", ", ".join(bounds) or "none"),
        ("base", f"{len(density.base.weights)} {family} component(s)"),
        ("ceiling", "none" if density.ceiling is None else f"{density.ceiling:.4g}"),
        ("log Z", f"{density.log_z:.4f} +/- {density.log_z_error:.4f}"),
        ("rounds", str(len(density.networks))),
    ]
    for number, (alpha, network) in enumerate(zip(density.alphas, density.networks, strict=True), 1):
        facts.append((f"round {number}", f"{alpha:.3f} x {network!r}"))
    return facts


def info(arguments: Namespace) -> None:
    from fastbode import Density, load

    if isinstance(density := load(arguments.model), Density):
        facts = _facts(density)
    else:
        from . import table_commands

        facts = table_commands.facts(density)
    for label, fact in facts:
        encoding = sys.stdout.encoding or "utf-8"
        print(f"{label:<10}{printable(fact)}".encode(encoding, "backslashreplace").decode(encoding))


def export_c(arguments: Namespace) -> None:
    from fastbode import load
    from fastbode.embed import to_c

    paths = {"source": "-" if arguments.output is None else arguments.output}
    paths |= {part: path for part in ("header", "fortran") if (path := getattr(arguments, part)) is not None}
    for part, path in paths.items():
        check_output(path, arguments.model, flag="-o" if part == "source" else f"--{part}")
    if len(set(map(os.path.realpath, paths.values()))) < len(paths):
        raise ValueError("-o, --header and --fortran must each name a file of its own")
    density = load(arguments.model)
    texts = {path: to_c(density, arguments.name, part=part) for part, path in paths.items()}
    with ExitStack() as files:  # none is replaced until all are written
        for path, text in texts.items():
            file = files.enter_context(open_output(path))
            file.write(text.encode())
            file.flush()
