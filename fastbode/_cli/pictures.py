"""The plot command, and saving figures without a display."""

import os
from argparse import Namespace
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from .columns import find_columns, find_named, listed, match_columns, read_numbers
from .commands import column_names, load_model, refuse_table_flags
from .output import check_output, note, open_output
from .reading.sources import open_table, read_options

if TYPE_CHECKING:
    from fastbode import TableDensity


def new_figure(path: str, size: tuple[float, float]) -> Any:
    """Return an empty figure, having checked that `path` names a format that it can be saved in."""
    try:
        from matplotlib.figure import Figure
    except ImportError:
        raise ImportError("pictures need matplotlib: pip install matplotlib") from None
    figure = Figure(figsize=size, layout="constrained")
    if _format(path) not in figure.canvas.get_supported_filetypes():
        raise ValueError(f"{path}: unknown picture format; end the name in .png, .svg or .pdf")
    return figure


def save_figure(figure: Any, path: str) -> None:
    with open_output(path) as file:
        figure.savefig(file, format=_format(path), dpi=150)


def _format(path: str) -> str:
    return os.path.splitext(path)[1][1:].lower()


def _read_points(arguments: Namespace, names: Sequence[str] | None, dim: int, drawn: Sequence[int]) -> np.ndarray:
    """Rows of all the model's columns. A file that names its columns needs only the drawn ones."""
    with open_table(arguments.data, read_options(arguments)) as table:
        if names is None or not table.has_header:
            return read_numbers(*match_columns(table, names, dim)).values
        found = find_named(table, [names[j] for j in drawn], "; --data needs each drawn column")
        values = read_numbers(table, found).values
    rows = np.zeros((len(values), dim))
    rows[:, drawn] = values
    return rows


def _compare(density: "TableDensity", arguments: Namespace, drawn: Sequence[str]) -> None:
    from .mixed import fields_of, in_file_terms, locate, open_mixed, read_whole

    figure = new_figure(arguments.output, (7, 5))
    with open_mixed(arguments.data, arguments, fields_of(density)) as table:
        places = locate(table, density, partial=True)
        if absent := [name for name in drawn if name not in places]:
            raise ValueError(f"{table.label} lacks {listed(absent)}; name the columns to draw with --columns")
        rows, block = read_whole(table, {name: places[name] for name in drawn}, fields_of(density))

    from fastbode.plot import compare

    with in_file_terms({"table": (table, block.positions)}):
        compare(density, rows, drawn, figure=figure)
    save_figure(figure, arguments.output)


def _with_density(density: "TableDensity", names: dict[int, str], is_chosen: bool) -> list[int]:
    """Those of the columns that have a curve. If the user chose them, each must have one."""
    from fastbode.plot._subjects import subject_of

    subject = subject_of(density)
    flat = {name: why for j, name in names.items() if (why := subject.why_no_density(j))}
    reasons = f"{listed([f'{name} {why}' for name, why in flat.items()])}; --data draws every kind of column"
    if flat and (is_chosen or len(flat) == len(names)):
        raise ValueError(f"there is no density to draw, since {reasons}")
    if flat:
        note(f"leaving out columns with no density: {reasons}")
    return [j for j, name in names.items() if name not in flat]


def plot(arguments: Namespace) -> None:
    check_output(arguments.output, arguments.model, arguments.data)
    from fastbode import Density

    if isinstance(density := load_model(arguments), Density):
        refuse_table_flags(arguments)
        names = column_names(density)
    else:
        from .mixed import fields_of, for_arrow

        names, density = list(fields_of(density)), for_arrow(density, arguments)
    found = find_columns(names, arguments.columns, "the model") if arguments.columns else range(len(names))
    columns: list[Any] = list(found)
    if not isinstance(density, Density):
        if arguments.data:
            return _compare(density, arguments, [names[j] for j in found])
        columns = _with_density(density, {j: names[j] for j in found}, bool(arguments.columns))
    side = min(2.2 * len(columns), 24)
    figure = new_figure(arguments.output, (7, 5) if len(columns) <= 2 else (side, side))
    data = _read_points(arguments, density.columns and (*names,), density.dim, columns) if arguments.data else None

    from fastbode.plot import contours, corner, curve

    columns = [names[j] for j in columns] if density.columns else columns  # a number could be taken for a label
    if len(columns) == 1:
        curve(density, columns[0], data=data, ax=figure.subplots())
    elif len(columns) == 2:
        contours(density, (columns[0], columns[1]), data=data, ax=figure.subplots())
    else:
        corner(density, columns, data=data, axes=figure.subplots(len(columns), len(columns)))
    save_figure(figure, arguments.output)
