"""Tiles of [feature, row], and the two matrix products on them."""

import math
from collections.abc import Callable, Iterator
from typing import Any

from ..simd import (
    F32,
    F64,
    LANES,
    REGISTER,
    Array,
    Operand,
    Value,
    Variable,
    any_lane,
    cases,
    constant,
    lane_numbers,
    loop,
    loop_at_least_once,
    minimum,
    scratch,
    select,
    sum_each,
)

TILE = 128
PADDING = 16  # a power-of-two stride would map a tile's rows onto the same cache sets
GROUP = 8  # rows that scalar code handles side by side; LANES is a multiple of it


def tile(dtype: Any, height: Operand, length: int = TILE) -> Array:
    return scratch(dtype, height, length + PADDING)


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


def gather(row_at: Callable[[Value, int], Array], dim: Value, count: Value, points: Array) -> None:
    """Transpose rows into a tile, up to a whole number of vectors. `row_at(at, i)` gives row at + i."""
    for at in loop((count + (LANES - 1)) & -LANES, step=GROUP):
        rows = [row_at(at, i) for i in range(GROUP)]
        for column in loop_at_least_once(dim):
            for i, row in enumerate(rows):
                points[column, at + i] = row[column]


def load_rows(rows: Array, first: Value, count: Value, points: Array) -> None:
    """Transpose consecutive rows into a tile. The last one is repeated as padding."""
    gather(lambda at, i: rows.row(first + minimum(at + i, count - 1)), rows.shape[1], count, points)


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


def product(
    source: Array,
    shape: tuple[Value, Value],
    count: Value,
    weight: Callable[[Value, Value], Value],
    finish: Callable[[list[Value], Value, list[Value]], None],
    *,
    biased: bool,
    tallest: int = 6,
) -> None:
    """For `shape` = (inputs, outputs), compute sum_i weight(i, output) * source[i] for each output.

    Blocks of outputs are summed in registers and handed to `finish(outputs, at, sums)`. The blocks are of
    near-equal height, since a short one cannot keep the multipliers busy.
    """
    n_in, n_out = shape
    done = Variable(0)
    n_blocks = (n_out + (tallest - 1)) // tallest
    for block in loop_at_least_once(n_blocks):
        first = done.get()
        size = (n_out - first) // (n_blocks - block)
        for height in cases(size, range(1, tallest + 1)):
            outputs = [first + j for j in range(height)]
            for at in each_vector(count):
                sums = [Variable(weight(n_in, j).spread() if biased else zeros(F32)) for j in outputs]
                for i in loop_at_least_once(n_in):
                    x = source.lanes(i, at)
                    for j, total in zip(outputs, sums, strict=True):
                        total.add(x * weight(i, j))
                finish(outputs, at, [total.get() for total in sums])
        done.add(size)


def add_dot_products(
    left: Array,
    right: Array,
    shape: tuple[Operand, Value],
    count: Value,
    out: Array,
    *,
    height: int = 3,
    lower_only: bool = False,
) -> None:
    """out[i, j] += left[i] . right[j], over `count` rows padded with zeros. `out` needs 3 spare elements."""
    n_left, n_right = shape
    width = max(4, REGISTER if left.dtype == F32 else REGISTER // 2) * (2 if height == 1 else 1)
    for i in loop(n_left, step=height):
        lefts = [left.row(minimum(i + a, n_left - 1)) for a in range(height)]
        for j in loop(minimum(n_right, i + height) if lower_only else n_right, step=4):
            rights = [right.row(minimum(j + b, n_right - 1)) for b in range(4)]
            sums = [[Variable(constant(0, left.dtype, width)) for _ in rights] for _ in lefts]
            for at in loop_at_least_once(count, step=width):
                xs = [row.lanes(at, width=width) for row in lefts]
                for b, row in enumerate(rights):
                    y = row.lanes(at, width=width)
                    for a, x in enumerate(xs):
                        sums[a][b].add(x * y)
            for a in range(height):
                wanted = (lane_numbers(4) + j < n_right) & (i + a < n_left)
                out.add((minimum(i + a, n_left - 1), j), select(wanted, sum_each(sums[a]), 0.0))
