"""The matrix products on tiles."""

from collections.abc import Callable, Iterator

from .ir_flow import Variable, cases, loop, loop_at_least_once, repeat
from .ir_memory import Array
from .ir_values import (
    F32,
    I32,
    I64,
    LANES,
    REGISTER,
    WIDE,
    Operand,
    Value,
    constant,
    lane_numbers,
    minimum,
    select,
    sum_each,
    transpose,
)  # fmt: skip

_TALLEST = 6  # sums of WIDE lanes that leave registers for the operands


def product(
    source: Array,
    shape: tuple[Value, Value],
    count: Value,
    weight: Callable[[Value, Value], Value],
    finish: Callable[[list[Value], Value, list[Value]], None],
    *,
    biased: bool,
    tallest: int | None = None,
    width: int = WIDE,
) -> None:
    """For `shape` = (inputs, outputs), compute sum_i weight(i, output) * source[i] for each output.

    Blocks of outputs are summed in registers, `width` rows at a time, and handed to `finish(outputs, at, sums)`.
    """
    n_in, n_out = shape
    for first, height in _even_blocks(n_out, tallest or (_TALLEST if width == WIDE else 8)):
        outputs = [first + j for j in range(height)]
        for at in loop_at_least_once(count, step=width):
            sums = [Variable(weight(n_in, j).spread(width) if biased else constant(0, F32, width)) for j in outputs]
            for i in loop_at_least_once(n_in):
                x = source.lanes(i, at, width=width)
                for j, total in zip(outputs, sums, strict=True):
                    total.add(x * weight(i, j))
            finish(outputs, at, [total.get() for total in sums])


def _even_blocks(size: Value, tallest: int) -> Iterator[tuple[Value, int]]:
    """The start and height of each block. They are near-equal, since a short one cannot keep the multipliers busy."""
    n_blocks, done = (size + (tallest - 1)) // tallest, Variable(0)
    short, n_tall = (size.to(I32) // n_blocks.to(I32)).to(I64), (size.to(I32) % n_blocks.to(I32)).to(I64)
    for block in loop_at_least_once(n_blocks):
        first, length = done.get(), short + (block < n_tall).to(I64)
        for height in cases(length, range(1, tallest + 1)):
            yield first, height
        done.add(length)


def add_outer_products(
    left: Array, right: Array, shape: tuple[Value, Value], count: Value, out: Array, spare: Array
) -> None:
    """`add_dot_products` with `right` transposed into `spare` first, so that no sum runs across the lanes.

    `right` must have cleared rows, and `out` spare elements, up to a whole WIDE. `spare` is [count, WIDE].
    """
    n_left, n_right = shape
    done = Variable(0)
    for width in sorted({WIDE, LANES}, reverse=True):
        with repeat(lambda width=width: n_right - done > width - LANES):  # type: ignore[misc]
            start = done.get()
            for column in loop_at_least_once(width, step=REGISTER):
                for at in loop_at_least_once(count, step=REGISTER):
                    block = [right.lanes(start + column + j, at, width=REGISTER) for j in range(REGISTER)]
                    for row, values in enumerate(transpose(block)):
                        spare[at + row, column] = values
            is_wanted = lane_numbers(width).to(I32) < (n_right - start).to(I32)
            for first, height in _even_blocks(n_left, _TALLEST if width == WIDE else 8):
                sums = [Variable(constant(0, F32, width)) for _ in range(height)]
                for at in loop_at_least_once(count):
                    y = spare.lanes(at, 0, width=width)
                    for i, total in enumerate(sums):
                        total.add(y * left[first + i, at])
                for i, total in enumerate(sums):
                    out.add((first + i, start), select(is_wanted, total, 0.0))
            done.add(width)


def add_dot_products(
    left: Array,
    right: Array,
    shape: tuple[Operand, Value],
    count: Value,
    out: Array,
    *,
    height: int = 3,
) -> None:
    """out[i, j] += left[i] . right[j], over `count` rows padded with zeros. `out` needs 3 spare elements."""
    n_left, n_right = shape
    width = REGISTER * (2 if height == 1 else 1)
    for i in loop(n_left, step=height):
        lefts = [left.row(minimum(i + a, n_left - 1)) for a in range(height)]
        for j in loop(n_right, step=4):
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
