"""Matrix products in registers. A thread holds 4 x 4 patches, so eight loads feed 64 multiply-adds.

The loops are `while` loops, since Numba's `range` adds a dozen instructions to each pass.
"""

from typing import TypeAlias

from .runtime import ZERO, Array, Quad, inline, load_quad, store_quad

Patch: TypeAlias = tuple[Quad, Quad, Quad, Quad]  # its rows
Operand: TypeAlias = tuple[Array, int, int]  # an array, where the first row starts, and the step to the next


@inline
def zeros() -> Patch:
    row = ZERO, ZERO, ZERO, ZERO
    return row, row, row, row


@inline
def load(array: Array, at: int, step: int) -> Patch:
    """Rows that are `step` apart. Both numbers are multiples of 4."""
    return (
        load_quad(array, at),
        load_quad(array, at + step),
        load_quad(array, at + 2 * step),
        load_quad(array, at + 3 * step),
    )


@inline
def store(array: Array, at: int, step: int, patch: Patch) -> None:
    store_quad(array, at, patch[0])
    store_quad(array, at + step, patch[1])
    store_quad(array, at + 2 * step, patch[2])
    store_quad(array, at + 3 * step, patch[3])


@inline
def _transposed(patch: Patch) -> Patch:
    """It only renames registers."""
    a, b, c, d = patch
    return (a[0], b[0], c[0], d[0]), (a[1], b[1], c[1], d[1]), (a[2], b[2], c[2], d[2]), (a[3], b[3], c[3], d[3])


@inline
def _add_row(sums: Quad, x: Quad, right: Patch) -> Quad:
    a, b, c, d = right
    return (
        sums[0] + x[0] * a[0] + x[1] * b[0] + x[2] * c[0] + x[3] * d[0],
        sums[1] + x[0] * a[1] + x[1] * b[1] + x[2] * c[1] + x[3] * d[1],
        sums[2] + x[0] * a[2] + x[1] * b[2] + x[2] * c[2] + x[3] * d[2],
        sums[3] + x[0] * a[3] + x[1] * b[3] + x[2] * c[3] + x[3] * d[3],
    )


@inline
def _add_product(sums: Patch, left: Patch, right: Patch) -> Patch:
    """sums + left @ right."""
    return (
        _add_row(sums[0], left[0], right),
        _add_row(sums[1], left[1], right),
        _add_row(sums[2], left[2], right),
        _add_row(sums[3], left[3], right),
    )


# Each adds a product of depth `n`, a multiple of 4, to `sums`.


@inline
def add_ab(sums: Patch, a: Operand, b: Operand, n: int) -> Patch:
    """a is [4, n] and b is [n, 4]."""
    (left, i, left_step), (right, j, right_step), end = a, b, a[1] + n
    while i < end:
        sums = _add_product(sums, load(left, i, left_step), load(right, j, right_step))
        i, j = i + 4, j + 4 * right_step
    return sums


@inline
def add_abt(sums: Patch, a: Operand, b: Operand, n: int) -> Patch:
    """Both are [4, n]."""
    (left, i, left_step), (right, j, right_step), end = a, b, a[1] + n
    while i < end:
        sums = _add_product(sums, load(left, i, left_step), _transposed(load(right, j, right_step)))
        i, j = i + 4, j + 4
    return sums


@inline
def add_atb(sums: Patch, a: Operand, b: Operand, n: int) -> Patch:
    """Both are [n, 4]."""
    (left, i, left_step), (right, j, right_step), end = a, b, a[1] + n * a[2]
    while i < end:
        sums = _add_product(sums, _transposed(load(left, i, left_step)), load(right, j, right_step))
        i, j = i + 4 * left_step, j + 4 * right_step
    return sums
