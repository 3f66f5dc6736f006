"""The plot command, and saving figures without a display."""

import os
from argparse import Namespace
from typing import Any

import numpy as np

from .columns import find_columns, listed
from .measurements import read_complete
from .model import Model, in_file_terms, load_model
from .output import note, open_output
from .reading.sources import open_data
from .reading.values import read_whole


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


def _with_density(model: Model, columns: list[int], is_chosen: bool) -> list[int]:
    """Those of the columns that have a curve. If the user chose them, each must have one."""
    from fastbode.plot._subjects import subject_of

    subject, names = subject_of(model.density), {j: model.names[j] for j in columns}
    flat = {name: why for j, name in names.items() if (why := subject.why_no_density(j))}
    reasons = f"{listed([f'{name} {why}' for name, why in flat.items()])}; --data draws every kind of column"
    if flat and (is_chosen or len(flat) == len(names)):
        raise ValueError(f"there is no density to draw, since {reasons}")
    if flat:
        note(f"leaving out columns with no density: {reasons}")
    return [j for j, name in names.items() if name not in flat]


def plot(arguments: Namespace) -> None:
    model, data = load_model(arguments), None
    density, names = model.density, model.names
    found = find_columns(names, arguments.columns, "the model") if arguments.columns else list(range(len(names)))
    if model.given and not arguments.data:
        raise ValueError(f"the model is conditional on {listed(model.given)}, so its picture needs rows from --data")
    is_comparison = bool(arguments.data) and not model.is_joint
    found = [j for j in found if arguments.columns or names[j] not in model.given]
    found = found if is_comparison else _with_density(model, found, bool(arguments.columns))
    side, drawn = min(2.2 * len(found), 24), [names[j] for j in found]
    figure = new_figure(arguments.output, (7, 5) if is_comparison or len(found) <= 2 else (side, side))

    from fastbode.plot import compare, contours, corner, curve

    if arguments.data:
        with open_data(arguments.data, arguments, is_comparison, model.fields) as table:
            places = model.locate(table, partial=True)
            if absent := [name for name in drawn if name not in places]:
                raise ValueError(f"{table.label} lacks {listed(absent)}; name the columns to draw with --columns")
            if is_comparison:
                rows, source = read_whole(table, {name: places[name] for name in drawn + model.given}, model.fields)
            else:  # The pictures want all of a joint model's columns, but look only at the drawn ones.
                values = read_complete(table, [places[name] for name in drawn]).values
                data = np.zeros((len(values), density.dim))
                data[:, found] = values
    columns: list[Any] = [*(drawn if density.columns else found)]  # a number could be taken for a label
    if is_comparison:
        with in_file_terms({"table": source}):
            compare(density, rows, columns, figure=figure)
    elif len(columns) == 1:
        curve(density, columns[0], data=data, ax=figure.subplots())
    elif len(columns) == 2:
        contours(density, (columns[0], columns[1]), data=data, ax=figure.subplots())
    else:
        corner(density, columns, data=data, axes=figure.subplots(len(columns), len(columns)))
    save_figure(figure, arguments.output)
