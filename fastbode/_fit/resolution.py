"""Find rounded columns and point masses, and spread them out.

A density has no likelihood for tied values: left alone, the fit puts a spike on each and validation approves.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from fastbode_kernels.layout import Doubles, Integers

from .._model import checks
from .._model.em import robust_frame

_TIED = 0.05  # the share of repeated rows from which a column is examined
_POINT_MASS = 0.1  # the least share of rows on one value that can count as a point mass
_POINT_MASS_WIDTH = 0.02  # of the column's spread


class Dequantiser(NamedTuple):
    widths: Doubles  # 0 for a continuous column
    atoms: dict[int, tuple[float, float]]  # column: (value, width), for point masses in continuous columns
    limits: Doubles

    def apply(self, rows: Doubles, rng: "np.random.Generator") -> Doubles:
        """Move each value uniformly within its cell. A cell that a bound cuts is only its inner part."""
        rows = np.array(rows, np.float64, order="C")
        for column, values in enumerate(rows.T):
            width: Any = self.widths[column]
            if column in self.atoms:
                width = np.where(values == self.atoms[column][0], self.atoms[column][1], width)
            if np.any(width):
                low = np.maximum(values - width / 2, self.limits[0, column])
                high = np.minimum(values + width / 2, self.limits[1, column])
                values[:] = np.minimum(low + (high - low) * rng.random(len(values)), high)
        return rows


def _lattice_share(values: Doubles, counts: Integers, width: float) -> tuple[float, int]:
    """The share of rows, and the number of values, on the lattice through the commonest value, which is left out."""
    top = counts.argmax()
    steps = (values - values[top]) / width
    # Values printed with few digits, or stored as float32, miss the lattice by a little.
    on = np.abs(steps - np.round(steps)) < 0.04
    on[top] = False
    return counts[on].sum() / (counts.sum() - counts[top]), int(on.sum())


def _refined(values: Doubles, gap: float) -> float:
    """A gap's rounding error grows with each step along the lattice, so measure it over ever longer spans."""
    for reach in (4, 32, 256, 2048, 2**14, 2**17):
        steps = values / gap
        near = (np.abs(steps - np.round(steps)) < 0.1) & (np.abs(steps) > 0.5) & (np.abs(steps) < reach)
        if near.any():
            counts = np.abs(np.round(steps[near]))
            ratios = np.abs(values[near]) / counts
            gap = float(np.median(ratios[counts >= counts.max() / 2]))
    return gap


def _lattice_width(values: Doubles, counts: Integers) -> float:
    """The widest lattice that holds most rows, beyond those that a finer one puts there by chance; or 0."""
    tied, offsets = np.flatnonzero(counts > 1), values - values[counts.argmax()]
    commonest = np.argsort(-counts, kind="stable")
    gaps = [np.diff(values[np.sort(commonest[:size])]) for size in (4, 16, 64, len(tied), len(values))]
    picks = {float(np.sort(g)[int(q * (len(g) - 1))]) for g in gaps if len(g) for q in (0, 0.25, 0.5)}
    width, rows = 0.0, counts.sum() - counts.max()
    for candidate in sorted({_refined(offsets, gap) for gap in picks}):
        if candidate < 1.5 * width:
            continue
        share, n_values = _lattice_share(values, counts, candidate)
        chance = max(width / candidate, 0.08)
        is_most = share > chance + (1 - chance) * 0.45 + (chance * (1 - chance) / rows) ** 0.5 * 3
        if (is_most and n_values >= 3) or (share == 1 and not width):
            width = candidate
    tidy = float(f"{width:.3g}")
    return tidy if abs(tidy - width) < 2e-4 * width else float(f"{width:.7g}")


def _detect_width(values: Doubles, counts: Integers) -> float:
    repeats = counts.sum() - len(values)
    if len(values) < 2 or repeats < _TIED * counts.sum():
        return 0.0
    if width := _lattice_width(values, counts):
        return width
    others = np.delete(counts, counts.argmax())
    if others[others > 2].sum() < others.sum() / 2:
        return 0.0
    # Few distinct values at uneven steps, such as the logs of counts: use the typical step.
    return float(f"{np.median(np.repeat(np.gradient(values), counts)):.3g}")


def _point_mass(values: Doubles, counts: Integers) -> int | None:
    top = int(counts.argmax())
    stands_out = (
        len(values) > 10
        and counts[top] > 10 * np.delete(counts[max(top - 1, 0) : top + 2], min(top, 1)).max()
    )
    return top if stands_out and counts[top] >= _POINT_MASS * counts.sum() else None


def fit_dequantiser(resolution: Any, rows: Doubles, names: checks.Names, limits: Doubles) -> Dequantiser:
    """`resolution` is "auto", None, or widths for some columns; the others are then left as they are."""
    widths, atoms, is_auto = np.zeros(rows.shape[1]), {}, checks.is_auto(resolution)
    if isinstance(resolution, Mapping):
        for column, width in zip(
            checks.column_indices(resolution, names, len(widths)), resolution.values(), strict=True
        ):
            widths[column] = checks.number(
                f"the resolution of {checks.label(column, names)}", width, 0, ends="[)"
            )
    elif not is_auto and resolution is not None:
        raise ValueError(f'resolution must be "auto", None or {{column: width}}, not {resolution!r}')
    for column in range(len(widths)):
        values, counts = np.unique(rows[:, column], return_counts=True)
        if is_auto:
            widths[column] = _detect_width(values, counts)
        if (top := _point_mass(values, counts)) is not None:
            width = widths[column]
            if not width and resolution is not None:
                width = _POINT_MASS_WIDTH * robust_frame(values[:, None]).scale[0]
                atoms[column] = (float(values[top]), width)
            treatment = (
                f"the fit spreads them over a width of {width:.3g}" if width else "the fit puts a spike there"
            )
            checks.warn(
                f"{checks.label(column, names)} has a point mass: {counts[top] / len(rows):.0%} of its values are "
                f"{values[top]:g}. A density cannot hold one, so {treatment}; consider modelling those rows apart"
            )
    return Dequantiser(widths, atoms, limits)
