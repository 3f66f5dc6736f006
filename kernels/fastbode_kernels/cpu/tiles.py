"""Tiles of [feature, row]: making them, walking them, and moving rows in and out."""

import math
from collections.abc import Callable, Iterator
from typing import Any

from ..language.simd import (
    F64,
    I64,
    LANES,
    REGISTER,
    WIDE,
    Array,
    Operand,
    Value,
    Variable,
    any_lane,
    constant,
    loop,
    loop_at_least_once,
    minimum,
    scratch,
    transpose,
)

TILE = 128
_SKEW = 16  # a power-of-two stride would map a tile's rows onto the same cache sets
GROUP = 8  # rows that scalar code handles side by side; LANES is a multiple of it


def tile(dtype: Any, height: Operand, length: int = TILE) -> Array:
    return scratch(dtype, height, length + _SKEW)


def strip(dtype: Any) -> Array:
    """One value for each row of a tile."""
    return scratch(dtype, TILE)


def zeros(dtype: Any) -> Value:
    return constant(0, dtype, LANES)


def each_tile(n_rows: Value, length: int = TILE) -> Iterator[tuple[Value, Value]]:
    """The first row and the row count of each tile."""
    for first in loop(n_rows, step=length):
        yield first, minimum(n_rows - first, length)


def each_vector(count: Value) -> Iterator[Value]:
    """Offsets that cover `count` rows, at least one. The last vector may run past them, into padding."""
    return loop_at_least_once(count, step=LANES)


def fill(values: Array, count: Value, value: float) -> None:
    for at in each_vector(count):
        values[at] = constant(value, values.dtype, LANES)


def clear(*tiles: Array) -> None:
    """For tiles whose spare rows enter products. Stale memory often reads as denormals, which slow those fivefold."""
    for each in tiles:
        for row in loop(each.shape[0]):
            fill(each.row(row), each.shape[1] - _SKEW, 0.0)


def padded(count: Value) -> Value:
    """The products take WIDE rows at a time, so the rows up to here must hold numbers."""
    return (count + (WIDE - 1)) & -WIDE


def gather(row_at: Callable[[Value, int], Array], dim: Value, count: Value, points: Array) -> None:
    """Transpose rows into a tile, up to `padded(count)`. `row_at(at, i)` gives row at + i."""
    side = max(REGISTER // 2, 4)
    for at in loop_at_least_once(padded(count), step=GROUP):
        rows = [row_at(at, i) for i in range(GROUP)]
        for column in loop(dim & -side, step=side):
            for first in range(0, GROUP, side):
                for j, values in enumerate(
                    transpose([row.lanes(column, width=side) for row in rows[first : first + side]])
                ):
                    points[column + j, at + first] = values
        for column in loop(dim, start=dim & -side):
            for i, row in enumerate(rows):
                points[column, at + i] = row[column]


def load_rows(rows: Array, first: Value, count: Value, points: Array) -> None:
    """Transpose consecutive rows into a tile. The last one is repeated as padding."""
    gather(lambda at, i: rows.row(first + minimum(at + i, count - 1)), rows.shape[1], count, points)


def load_listed(rows: Array, order: Array, count: Value, points: Array) -> None:
    """The same for the rows that `order` starts with."""
    gather(lambda at, i: rows.row(order[minimum(at + i, count - 1)].to(I64)), rows.shape[1], count, points)


def store_rows(points: Array, dim: Value, count: Value, row_at: Callable[[Value], Array]) -> None:
    for at in loop(count):
        row = row_at(at)
        for column in loop(dim):
            row[column] = points[column, at]


def store_values(values: Array, count: Value, out: Array) -> None:
    whole = count & -LANES
    for at in loop(whole, step=LANES):
        out[at] = values.lanes(at)
    for at in loop(count, start=whole):
        out[at] = values[at]


def has_non_finite(points: Array, dim: Value, count: Value) -> Value:
    found = Variable(zeros(F64) > 0.0)
    for column in loop(dim):
        for at in each_vector(count):
            found.set(found | ~(abs(points.lanes(column, at)) < math.inf))
    return any_lane(found)
