"""Bounds as users give them, and as the [2, d] array of limits that kernels read."""

import math
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from fastbode_kernels.layout import Doubles

from . import checks
from .network import no_limits

Bounds: TypeAlias = Mapping[Any, tuple[float | None, float | None]]


def to_limits(bounds: Bounds | None, names: checks.Names, dim: int) -> Doubles:
    if bounds is None:
        return no_limits(dim)
    if not isinstance(bounds, Mapping):
        raise ValueError(f"bounds must be a dict, {{column: (low, high)}}, not {bounds!r}")
    limits = no_limits(dim).copy()
    for column, pair in zip(checks.column_indices(bounds, names, dim), bounds.values(), strict=True):
        name = f"the bounds of {checks.label(column, names)}"
        if not isinstance(pair, tuple | list | np.ndarray) or len(pair) != 2:
            raise ValueError(f"{name} must be a pair, (low, high), with None for an open side, not {pair!r}")
        for side, value in enumerate(pair):
            if value is not None:
                limits[side, column] = checks.number(f"each of {name}", value, ends="[]")
        if not limits[0, column] < limits[1, column]:
            raise ValueError(f"{name} must have low < high, not {pair!r}")
    return checks.frozen(limits)


def from_limits(limits: Doubles, names: checks.Names) -> dict[checks.Column, tuple[float | None, float | None]]:
    return {
        names[column] if names else column: (low if low > -math.inf else None, high if high < math.inf else None)
        for column, (low, high) in enumerate(limits.T.tolist())
        if low > -math.inf or high < math.inf
    }


def inside(rows: Doubles, limits: Doubles) -> Any:
    return ((rows >= limits[0]) & (rows <= limits[1])).all(axis=-1)
