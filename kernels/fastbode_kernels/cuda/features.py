"""A network's input map, a column at a time, and its derivative. `layout` defines the features."""

import math
from typing import Any, NamedTuple

from numpy import float32, int64

from .. import layout
from ..layout import CENTRE, CLIP, FOURIER, HATS, INVERSE_SCALE, OCTAVES, RAW, SOURCE, Z_LIMIT
from .maths import sincos, sqrt
from .runtime import HALF, ONE, TWO, ZERO, Array, Single, inline

# Only two hats of a column are not 0, so a thread that owns a row keeps these three values for each column:
# the first of those two features, the height of the second, and the slope of that height in z.
HAT_FEATURE, HAT_RAMP, HAT_SLOPE, HAT_FIELDS = range(4)

_Z_LIMIT, _CLIP_CURVE = float32(Z_LIMIT), float32(CLIP**-2)


class InputMap(NamedTuple):
    """The first columns of a row of Ensemble.networks."""

    kind: int
    dim: int
    column_start: int
    table_start: int
    n_knots: int


@inline
def input_map_of(networks: Array, index: int) -> InputMap:
    return InputMap(
        networks[index, layout.FEATURES],
        networks[index, layout.N_COLUMNS],
        networks[index, layout.COLUMN_START],
        networks[index, layout.TABLE_START],
        networks[index, layout.N_KNOTS],
    )


@inline
def _clamp(z: Single) -> Single:
    return min(max(z, -_Z_LIMIT), _Z_LIMIT)


@inline
def _clip(z: Single) -> Single:
    return z / sqrt(ONE + z * z * _CLIP_CURVE)


@inline
def _clip_slope(clipped: Single) -> Single:
    shrink = max(ONE - clipped * clipped * _CLIP_CURVE, ZERO)
    return shrink * sqrt(shrink)


@inline
def standardise(columns: Array, row: int, x: Array, x_at: int) -> Single:
    """z for one row of Ensemble.columns, of the point that starts at x[x_at]. Only this step is float64."""
    source = int64(columns[row, SOURCE])
    value = x[x_at + source] if source >= 0 else 0.0
    return _clamp(float32((value - columns[row, CENTRE]) * columns[row, INVERSE_SCALE]))


@inline
def locate(input_map: InputMap, tables: Array, column: int, z: Single) -> tuple[int, Single, Single]:
    """The knot before z, how far z is towards the next, and the slope of that share."""
    start = input_map.table_start + 2 * column * input_map.n_knots
    knot, remaining = 0, input_map.n_knots - 1
    if remaining == 0:
        return knot, ZERO, ZERO
    while remaining > 1:
        half = remaining >> 1
        if tables[start + knot + half] <= z:
            knot += half
        remaining -= half
    low, inverse_gap = tables[start + knot], tables[start + input_map.n_knots + knot]
    is_between = z >= low and z < tables[start + knot + 1]
    return knot, min(max((z - low) * inverse_gap, ZERO), ONE), (inverse_gap if is_between else ZERO)


@inline
def expand(input_map: InputMap, tables: Array, column: int, stack: Array, z_at: int, at: int) -> None:
    """Write one column's share of the features that start at stack[at]. Not for hats."""
    dim, z = input_map.dim, stack[z_at + column]
    if input_map.kind == RAW:
        stack[at + column] = z
        return
    clipped, whitened = _clip(z), ZERO
    for other in range(dim):
        whitened += stack[z_at + other] * tables[input_map.table_start + other * dim + column]
    stack[at + column], stack[at + dim + column] = clipped, _clip(_clamp(whitened))
    if input_map.kind == FOURIER:
        waves, turns = at + 2 * (dim + column * OCTAVES), clipped * float32(1 / math.tau)
        for octave in range(OCTAVES):
            sine, cosine = sincos(turns)
            stack[waves + 2 * octave], stack[waves + 2 * octave + 1] = HALF * sine, HALF * cosine
            turns *= TWO


@inline
def expand_all(input_map: InputMap, tables: Array, stack: Array, z_at: int) -> None:
    """Write one row's features at the bottom of its thread's stack."""
    for column in range(input_map.dim):
        if input_map.kind == HATS:
            knot, ramp, slope = locate(input_map, tables, column, stack[z_at + column])
            at = HAT_FIELDS * column
            stack[at + HAT_FEATURE] = float32(column * input_map.n_knots + knot)
            stack[at + HAT_RAMP], stack[at + HAT_SLOPE] = ramp, slope
        else:
            expand(input_map, tables, column, stack, z_at, 0)


@inline
def pull_back(input_map: InputMap, tables: Array, stack: Array, at: int) -> None:
    """Turn the derivatives in the features, from stack[at] on, into those in z, in the same place."""
    dim = input_map.dim
    if input_map.kind == RAW or input_map.kind == HATS:  # hats arrive as derivatives in z
        return
    for row in range(dim, 2 * dim):
        stack[at + row] *= _clip_slope(stack[row])
    for column in range(dim):
        slope: Any = stack[at + column]
        frequency = ONE
        for octave in range(OCTAVES if input_map.kind == FOURIER else 0):
            row = 2 * (dim + column * OCTAVES + octave)
            slope += (stack[at + row] * stack[row + 1] - stack[at + row + 1] * stack[row]) * frequency
            frequency *= TWO
        slope *= _clip_slope(stack[column])
        for other in range(dim):
            slope += stack[at + dim + other] * tables[input_map.table_start + column * dim + other]
        stack[at + column] = slope
