"""fit, score, sample, info and export-c."""

import sys
from argparse import Namespace
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from .columns import find_column, find_columns, match_columns, read_numbers, stream_numbers
from .output import check_output, note, open_output, printable, write_csv
from .sources import ReadOptions, Table, default_names, open_table

if TYPE_CHECKING:
    from fastbode import Density

_SAMPLE_ROWS = 1 << 18


def read_options(arguments: Namespace) -> ReadOptions:
    return ReadOptions(*(getattr(arguments, field) for field in ReadOptions._fields))


def load_model(arguments: Namespace) -> "Density":
    from fastbode import load

    return load(arguments.model).to(arguments.device, arguments.jobs)


def column_names(density: "Density") -> list[str]:
    return list(density.columns or default_names(density.dim))


def _by_position(settings: Sequence[tuple[str, Any]], names: Sequence[str], flag: str) -> dict[int, Any]:
    found = {find_column(names, key, f"{flag}: the model"): value for key, value in settings}
    if len(found) < len(settings):
        raise ValueError(f"{flag} names a column twice")
    return found


def _resolution(settings: list[Any] | None, names: Sequence[str]) -> Any:
    if settings is None or settings == ["auto"]:
        return "auto"
    if settings == ["none"]:
        return None
    if "auto" in settings or "none" in settings:
        raise ValueError("--resolution takes auto, none or widths, not a mix of them")
    return _by_position(settings, names, "--resolution")


def _read_training(arguments: Namespace) -> tuple[np.ndarray, list[str], Table, np.ndarray | None]:
    """Return the rows, their columns' names, the table that they came from, and the weights."""
    with open_table(arguments.data, read_options(arguments)) as table:
        columns = find_columns(table.names, arguments.columns, table.label) if arguments.columns else None
        if arguments.weights is None:
            return *read_numbers(table, columns), table, None
        weight = find_column(table.names, arguments.weights, table.label)
        if columns is not None:
            if weight in columns:
                raise ValueError(f"column {arguments.weights!r} is in both --columns and --weights")
            columns.append(weight)
        values, names = read_numbers(table, columns, keep=weight)
    position = names.index(table.filled_names[weight])
    note(f"weighting the rows by {names.pop(position)}")
    return np.delete(values, position, axis=1), names, table, values[:, position]


def _read_validation(arguments: Namespace, names: Sequence[str], training: Table) -> np.ndarray:
    """Without names to match, a file as wide as the training one gives the same columns as that did."""
    with open_table(arguments.validation, read_options(arguments)) as table:
        if not (table.has_header and training.has_header) and len(table.names) == len(training.names):
            return read_numbers(table, [training.filled_names.index(name) for name in names]).values
        return read_numbers(*match_columns(table, names if training.has_header else None, len(names))).values


def fit(arguments: Namespace) -> None:
    if arguments.output == "-":
        raise ValueError("a model cannot go to standard output; give -o a file name")
    check_output(arguments.output, arguments.data, arguments.validation)
    rows, names, table, weights = _read_training(arguments)
    bounds = _by_position(arguments.bounds or [], names, "--bounds")
    resolution = _resolution(arguments.resolution, names)
    held_out = _read_validation(arguments, names, table) if arguments.validation else None
    if not table.has_header and names != default_names(len(names)):
        note(f"the model has no names; to score a file like this one, pass --columns {','.join(names)}")

    from fastbode import BoostedDensity
    from fastbode._model.checks import NamedRows

    def labelled(values: np.ndarray | None) -> Any:
        return NamedRows(values, tuple(names)) if table.has_header and values is not None else values

    estimator = BoostedDensity(
        arguments.rounds,
        bounds=bounds or None,
        resolution=resolution,
        device=arguments.device,
        n_jobs=arguments.jobs,
        random_state=arguments.seed,
        verbose=int(sys.stderr.isatty()),
    ).fit(labelled(rows), sample_weight=weights, X_val=labelled(held_out))
    if estimator.resolution_:
        steps = (f"{_name(key, names)}={width:g}" for key, width in estimator.resolution_.items())
        note(f"treated as rounded: {', '.join(steps)}; --resolution changes that")
    estimator.density_.save(arguments.output)
    note(f"saved {arguments.output}, with {len(estimator.density_.networks)} boosting round(s)")


def _name(key: str | int, names: Sequence[str]) -> str:
    return key if isinstance(key, str) else names[key]


def score(arguments: Namespace) -> None:
    check_output(arguments.output, arguments.model, arguments.data)
    density = load_model(arguments)
    n_rows = n_scored = 0
    with open_table(arguments.data, read_options(arguments)) as table, open_output(arguments.output) as file:
        table, columns = match_columns(table, density.columns, density.dim, arguments.columns)
        heading = "log_density"
        while heading in table.names:
            heading += "_new"
        pending = [[*table.names, heading]]  # Held back, so that an early error leaves no output.
        for block, values in stream_numbers(table, columns):
            complete = np.isfinite(values).all(axis=1)
            scores = np.full(len(values), "", dtype=object)
            if complete.any():
                scores[complete] = list(map(repr, density.logpdf(values[complete]).tolist()))
            write_csv(file, pending + [[*row, cell] for row, cell in zip(block.rows, scores, strict=True)])
            pending = []
            n_rows, n_scored = n_rows + len(values), n_scored + int(complete.sum())
        write_csv(file, pending)
    used = ", ".join(table.names[j] for j in columns)
    note(f"{table.label}: using {used}; scored {n_scored} rows, left {n_rows - n_scored} without a score")


def sample(arguments: Namespace) -> None:
    check_output(arguments.output, arguments.model)
    density = load_model(arguments)
    names = column_names(density)
    given = _by_position(arguments.given or [], names, "--given")
    free = [j for j in range(len(names)) if j not in given]
    if not free:
        raise ValueError("--given fixes every column; leave at least one to draw")
    rng = np.random.default_rng(arguments.seed)
    if given:
        keys = density.columns or range(density.dim)
        density = density.conditional({keys[j]: value for j, value in given.items()}, random_state=rng)
    with open_output(arguments.output) as file:
        for start in range(0, arguments.n, _SAMPLE_ROWS):
            rows = np.empty((min(_SAMPLE_ROWS, arguments.n - start), len(names)))
            rows[:, free] = density.rvs(len(rows), random_state=rng)
            rows[:, list(given)] = list(given.values())
            if start == 0:
                write_csv(file, [names])
            file.writelines((",".join(map(repr, row.tolist())) + "\n").encode() for row in rows)


def info(arguments: Namespace) -> None:
    from fastbode import load

    density = load(arguments.model)
    names = column_names(density)
    bounds = [
        f"{_name(key, names)}=" + ":".join("" if side is None else f"{side:.12g}" for side in sides)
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
    for label, fact in facts:
        print(f"{label:<10}{printable(fact)}")


def export_c(arguments: Namespace) -> None:
    from fastbode import load
    from fastbode.embed import to_c

    check_output(arguments.output, arguments.model)
    source = to_c(load(arguments.model), arguments.name)
    with open_output(arguments.output) as file:
        file.write(source.encode())
