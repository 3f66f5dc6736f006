"""The info command."""

import sys
from argparse import Namespace

import numpy as np

from fastbode import Density, TableDensity
from fastbode._loading import load_density
from fastbode._table.density import parts_of
from fastbode._table.words import shown

from .model import Model
from .output import printable

_SHOWN_VALUES = 8


def _joint_facts(density: Density, names: list[str]) -> list[tuple[str, str]]:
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


def _table_facts(density: TableDensity) -> list[tuple[str, str]]:
    """A line for each column, then the model's size."""
    saved, steps, lines = parts_of(density), density.resolution, []
    for k, (name, marginal) in enumerate(zip(saved.codec.keys, saved.model.marginals, strict=True)):
        parts = [saved.codec.kinds[k], *["given"] * marginal.is_given]
        values, shares = marginal.listed.values, marginal.listed.shares
        if marginal.is_category:
            values, what = np.argsort(-shares[:-1], kind="stable").astype(float), "level(s)"
        else:
            what = "point mass(es)" if marginal.has_number else "value(s)"
        if len(values):
            listed = ", ".join(map(shown, saved.codec.cells(k, values[:_SHOWN_VALUES])))
            parts.append(f"{len(values):,} {what}: {listed}" + ", ..." * (len(values) > _SHOWN_VALUES))
        if name in steps:
            parts.append(f"step {shown(steps[name])}")
        if not marginal.is_category and not marginal.column.is_free:
            ends = ("" if end is None else shown(saved.codec.cells(k, end)[()]) for end in marginal.column.bounds)
            parts.append(("period " if marginal.column.is_circular else "bounds ") + ":".join(ends))
        parts.append(f"{100 * marginal.gap_share:.3g}% gaps" if marginal.has_gaps else "no gaps")
        lines.append(("column", f"{name}: {'; '.join(parts)}"))
    left_out = [str(name) for name, kind in density.kinds.items() if kind == "ignore"]
    return [
        ("model", "table"),
        *lines,
        *(("rule", rule) for rule in density.rules),
        ("left out", ", ".join(left_out) or "none"),
        ("orders", str(len(saved.model.orders))),
        ("rounds", f"{density.history['kept'].sum()} kept, over all columns"),
    ]


def info(arguments: Namespace) -> None:
    model, encoding = Model(load_density(arguments.model)), sys.stdout.encoding or "utf-8"
    density = model.density
    for label, fact in _joint_facts(density, model.names) if isinstance(density, Density) else _table_facts(density):
        print(f"{label:<10}{printable(fact)}".encode(encoding, "backslashreplace").decode(encoding))
