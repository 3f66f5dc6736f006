"""A network's input map, a column at a time, and its derivative. `layout` defines the features."""

from typing import Any, NamedTuple

from numpy import float32, int64

from .. import layout
from ..language.formulas import features as formulas
from ..layout import CENTRE, FOURIER, HATS, INVERSE_SCALE, OCTAVES, RAW, SOURCE
from .maths import on_device
from .runtime import ONE, TWO, ZERO, Array, Single, inline

# Only two hats of a column are not 0, so a thread that owns a row keeps these three values for each column:
# the first of those two features, the height of the second, and the slope of that height in z.
HAT_FEATURE, HAT_RAMP, HAT_SLOPE, HAT_FIELDS = range(4)

_standardise, _clamp = on_device(formulas.standardise), on_device(formulas.clamp)
_clip, _clip_slope = on_device(formulas.clip), on_device(formulas.clip_slope)
_waves, _waves_slope = on_device(formulas.waves), on_device(formulas.waves_slope)
_ramp, _ramp_slope = on_device(formulas.ramp), on_device(formulas.ramp_slope)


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
def standardise(columns: Array, row: int, x: Array, x_at: int) -> Single:
    """z for one row of Ensemble.columns, of the point that starts at x[x_at]. Only this step is float64."""
    source = columns[row, SOURCE]
    value = x[x_at + int64(max(source, 0.0))]
    return _standardise(value, source, columns[row, CENTRE], columns[row, INVERSE_SCALE])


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
    return knot, _ramp(z, low, inverse_gap), _ramp_slope(z, low, tables[start + knot + 1], inverse_gap)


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
        waves, frequency = at + 2 * (dim + column * OCTAVES), ONE
        for octave in range(OCTAVES):
            stack[waves + 2 * octave], stack[waves + 2 * octave + 1] = _waves(clipped, frequency)
            frequency *= TWO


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
            slope += _waves_slope(stack[row], stack[row + 1], stack[at + row], stack[at + row + 1], frequency)
            frequency *= TWO
        slope *= _clip_slope(stack[column])
        for other in range(dim):
            slope += stack[at + dim + other] * tables[input_map.table_start + column * dim + other]
        stack[at + column] = slope
