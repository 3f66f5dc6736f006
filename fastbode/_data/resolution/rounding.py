"""Find rounded columns and point masses, and spread them out.

A density has no likelihood for tied values: left alone, the fit puts a spike on each and validation approves.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastbode_kernels.layout import Doubles, Integers

from ..._core import checks
from ..bulk import find_bulk
from ..schema import Schema
from .ties import Ties, are_common

TIED = 0.05  # the share of repeated rows from which a column is examined; 200,000 float32 values tie in under 1%
_WORTH_A_WARNING = 0.1  # of the rows, in a point mass of a rounded column, where smaller spikes are usual
_POINT_MASS_WIDTH = 0.02  # of the column's spread: as wide as a spike can be and still look like one in draws
_NOISE = 1e-2  # of that width: a value this close to a point mass is part of it


def dequantise(schema: Schema, rows: Doubles, rng: "np.random.Generator") -> Doubles:
    """Move each value uniformly within its cell. A cell that a bound cuts is only its inner part."""
    rows = np.array(rows, np.float64, order="C")
    for column, values in zip(schema.columns, rows.T, strict=True):
        width: Any = column.step
        if column.point_masses:
            distances = np.abs(values - np.array(column.point_masses)[:, None]).min(axis=0)
            width = np.where(distances < _NOISE * column.mass_width, column.mass_width, width)
        if np.any(width) and column.is_circular:
            values += width * (rng.random(len(values)) - 0.5)
        elif np.any(width):
            low, high = np.maximum(values - width / 2, column.low), np.minimum(values + width / 2, column.high)
            values[:] = np.minimum(low + (high - low) * rng.random(len(values)), high)
    return schema.wrapped(rows)


def _lattice_share(values: Doubles, counts: Integers, width: float) -> tuple[float, int]:
    """The share of the other rows, and the number of other values, on the commonest value's lattice."""
    top = counts.argmax()
    steps = (values - values[top]) / width
    # Values printed with few digits, or stored as float32, miss the lattice by a little.
    # Far enough out, every float64 is a whole number of steps, which proves nothing.
    on = (np.abs(steps - np.round(steps)) < 0.04) & (np.abs(steps) < 2**46)
    on[top] = False
    return counts[on].sum() / (counts.sum() - counts[top]), int(on.sum())


@np.errstate(over="ignore", invalid="ignore")
def share_off_lattice(ties: Ties, width: float) -> float:
    """A value is on the lattice if it is the nearest to its step, and within what printing would explain."""
    values, counts, codes, _ = ties
    offsets = values - values[counts.argmax()]
    # A stated width is tidied to a few digits, whose error would add up along the lattice.
    steps = offsets / _refined(offsets, width)
    misses = np.abs(steps - np.round(steps))
    order = np.argsort(misses)
    nearest = order[np.unique(np.round(steps[order]), return_index=True)[1]]
    return float(1 - counts[nearest[~(misses[nearest] > 0.08)]].sum() / len(codes))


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


@np.errstate(over="ignore", invalid="ignore")  # steps beyond float64 count as off the lattice
def lattice_width(values: Doubles, counts: Integers) -> float:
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


def detect_width(values: Doubles, counts: Integers) -> float:
    repeats = counts.sum() - len(values)
    if len(values) < 2 or repeats < TIED * counts.sum():
        return 0.0
    if width := lattice_width(values, counts):
        return width
    others = np.delete(counts, counts.argmax())
    if others[others > 2].sum() < others.sum() / 2:
        return 0.0
    # Few distinct values at uneven steps, such as the logs of counts: use the typical step.
    return float(f"{np.median(np.repeat(np.gradient(values), counts)):.3g}")


def point_masses(values: Doubles, counts: Integers, width: float) -> Integers:
    """The values, commonest first, that hold ten times the rows of the next value or cell on either side."""
    if len(values) <= 10:
        return np.empty(0, np.int64)
    common = np.flatnonzero(are_common(counts))
    padded, below = np.pad(counts, 1), np.r_[0, np.cumsum(counts)]
    edges = np.searchsorted(values, values[common, None] + width * np.array([-1.5, -0.5, 0.5, 1.5]))
    beside = np.c_[padded[common], padded[common + 2], np.diff(below[edges])[:, ::2]].max(axis=1)
    found = common[counts[common] > 10 * beside]
    return found[np.argsort(-counts[found], kind="stable")]


def _warn_of_point_masses(label: str, values: Doubles, shares: Doubles, width: float) -> None:
    listed = [f"{share:.0%} of its values are {value:g}" for value, share in zip(values, shares, strict=True)]
    rest = f", and {len(listed) - 3} more stand out" if len(listed) > 3 else ""
    treatment = f"spreads them over a width of {width:.3g}" if width else "puts a spike there"
    checks.warn(
        f"{label} has a point mass: {', '.join(listed[:3])}{rest}. A density cannot hold one, so the fit "
        f"{treatment}; consider modelling those rows apart"
    )


def find_rounding(schema: Schema, resolution: Any, rows: Doubles, columns: Sequence[tuple[Doubles, Ties]]) -> Schema:
    """Add kinds, steps and point masses. `resolution` is "auto", None, or widths for some columns.

    `columns` are those of `rows` without their copies, which are no evidence of rounding.
    """
    given = {} if checks.is_auto(resolution) else schema.by_column(resolution, 'resolution, unless "auto",', "width")
    described = []
    for index, (column, (cells, ties)) in enumerate(zip(schema.columns, columns, strict=True)):
        values, counts, codes, _ = ties
        width = checks.number(f"the resolution of {schema.label(index)}", given.get(index, 0), 0, 1e100, ends="[]")
        step = detect_width(values, counts) if checks.is_auto(resolution) else width
        column = column.but(kind="real" if (cells != np.rint(cells)).any() else "integer", step=step)
        if (found := point_masses(values, counts, step)).size:
            # A fine step, such as cents, would leave as sharp a spike as no step at all.
            spread = float(_POINT_MASS_WIDTH * find_bulk(cells[~np.isin(codes, found), None]).scale[0])
            if resolution is not None and index not in given and spread > step:
                column = column.but(point_masses=tuple(values[found].tolist()), mass_width=spread)
            shares = np.array([np.isin(rows[:, index], cells[codes == code]).mean() for code in found])
            if shares[0] >= (_WORTH_A_WARNING if step else 0):
                _warn_of_point_masses(schema.label(index), values[found], shares, column.mass_width or step)
        described.append(column)
    return Schema(tuple(described))
