"""A mixture's marginals of its first 1, 2, ... columns. Whitening is in float64, and the rest in float32.

A thread takes a row, from `first` up to `last`, of arrays that are flat [value, n rows].
"""

import math
from typing import NamedTuple

from numpy import float32, float64

from ..formulas import links as formulas
from ..formulas.mixture import pull, term_ratio
from ..links import PADDING
from .heads import add_term
from .maths import log, on_device
from .runtime import ZERO, Array, Single, cuda, inline, kernel

MARGINALS, CONDITIONALS, DRAWS = range(3)  # what `unfold` gives. DRAWS are conditionals, and a component for each row.

_INFINITY, _FARTHEST, _LEAST_MASS = map(float32, (math.inf, formulas.FARTHEST, 1e-16))
_NO_MASS, _WIDEST = formulas.NO_MASS, 2 * math.sqrt(formulas.FARTHEST)
_prefix_term, _component_cell = on_device(formulas.prefix_term), on_device(formulas.component_cell)
_pull, _term_ratio = on_device(pull), on_device(term_ratio)


class Mixture(NamedTuple):
    """`links.Prefixes`, with flat arrays."""

    size: int
    dim: int
    whiteners: Array
    inverse_dfs: Array
    heights: Array
    shapes: Array


@inline
def _whitened(mixture: Mixture, component: int, column: int, points: Array, n: int, at: int) -> float:
    start = (component * mixture.dim + column) * (mixture.dim + 1)
    total = mixture.whiteners[start + mixture.dim]
    for earlier in range(column + 1):
        total += mixture.whiteners[start + earlier] * points[earlier * n + at]
    return total


@inline
def _advanced(distance: Single, white: float) -> tuple[Single, Single]:
    z = float32(min(max(white, -_WIDEST), _WIDEST))
    return z, min(distance + z * z, _FARTHEST)


@inline
def _term(mixture: Mixture, component: int, n_columns: int, distance: Single) -> Single:
    height = mixture.heights[(n_columns - 1 if n_columns else mixture.dim) * mixture.size + component]
    return _prefix_term(distance, height, mixture.inverse_dfs[component], float32(n_columns))


@inline
def _pick(mixture: Mixture, n_columns: int, distances: Array, start: int, top: Single, target: Single) -> int:
    passed = ZERO
    for component in range(mixture.size - 1):
        term = _term(mixture, component, n_columns, distances[start + component * PADDING])
        passed += _term_ratio(min(term - top, ZERO))
        if passed >= target:
            return component
    return mixture.size - 1


@kernel
def unfold(
    mixture: Mixture,
    wanted: int,
    points: Array,
    given: Array,
    distances: Array,
    out: Array,
    origin: int,
    columns: tuple[int, int],
    n: int,
    first: int,
    last: int,
) -> None:
    """Add these columns to the `distances`. `out` and `given`, which holds the reaches, start at column `origin`.

    DRAWS are of one column. Their uniforms follow the reaches, and their components and the distances from those follow
    the results.
    """
    for at in range(first + cuda.grid(1), last, cuda.gridsize(1)):
        start = (at & -PADDING) * mixture.size + (at & (PADDING - 1))
        for column in range(columns[0], columns[1]):
            place, shapes = (column - origin) * n, 3 * column * mixture.size
            has_cells = wanted != MARGINALS and mixture.shapes[shapes] > ZERO
            below, above = (given[2 * place + at], given[2 * place + n + at]) if has_cells else (ZERO, ZERO)
            top, total, old_top, old_total, mass = -_INFINITY, ZERO, -_INFINITY, ZERO, ZERO
            for component in range(mixture.size):
                before = distances[start + component * PADDING] if column else ZERO
                z, distance = _advanced(before, _whitened(mixture, component, column, points, n, at))
                distances[start + component * PADDING] = distance
                top, total, _, _ = add_term(top, total, _term(mixture, component, column + 1, distance))
                if wanted != MARGINALS:
                    term = _term(mixture, component, column, before)
                    old_top, old_total, fading, weight = add_term(old_top, old_total, term)
                    if has_cells:
                        own, inverse_df = shapes + 3 * component, mixture.inverse_dfs[component]
                        unit, slope, bend = mixture.shapes[own], mixture.shapes[own + 1], mixture.shapes[own + 2]
                        cell = _component_cell(z, before, inverse_df, float32(column), below, above, unit, slope, bend)
                        mass = mass * fading + weight * cell
            result = float64(top) + float64(log(total))
            if has_cells:
                result = float64(log(mass / old_total)) if mass > _LEAST_MASS else float64(_NO_MASS)
            elif wanted != MARGINALS:
                result -= float64(old_top) + float64(log(old_total))
            out[place + at] = result
            if wanted == DRAWS:
                pick = _pick(mixture, column + 1, distances, start, top, given[2 * n + at] * total)
                out[n + at], out[2 * n + at] = pick, distances[start + pick * PADDING]


@kernel
def marginal_slopes(
    mixture: Mixture, given: Array, spare: Array, out: Array, components: tuple[int, int], n: int, first: int, last: int
) -> None:
    """`given` holds the points, the marginals and the derivatives in those. The first component overwrites `out`."""
    dim, part = mixture.dim, mixture.dim * n
    for at in range(first + cuda.grid(1), last, cuda.gridsize(1)):
        for column in range(0 if components[0] else dim):
            out[column * n + at] = 0.0
        for component in range(components[0], components[1]):
            distance, force = ZERO, 0.0
            for column in range(dim):
                own, white = column * n + at, _whitened(mixture, component, column, given, n, at)
                distance = _advanced(distance, white)[1]
                gap = float64(_term(mixture, component, column + 1, distance)) - given[part + own]
                share = float64(_term_ratio(float32(min(gap, 0.0)))) * given[2 * part + own]
                spare[own] = white
                spare[part + own] = _pull(share, distance, mixture.inverse_dfs[component], column + 1)
            for row in range(dim - 1, -1, -1):
                force += spare[part + row * n + at]
                y, start = force * spare[row * n + at], (component * dim + row) * (dim + 1)
                for column in range(row + 1):
                    out[column * n + at] -= y * mixture.whiteners[start + column]
