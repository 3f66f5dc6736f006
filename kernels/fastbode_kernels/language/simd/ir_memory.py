"""Unchecked access to C-ordered arrays."""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba.core import cgutils

from .ir_values import F32, I32, I64, LANES, Operand, Value, coerce, current, shaped


class Array:
    """A pointer with a shape. `a[i, j]` is one element, and `a.lanes(i, j)` the vector that starts there.

    Assigning a vector to `a[i, j]` stores all its lanes.
    """

    def __init__(self, pointer: Any, dtype: Any, shape: tuple[Operand, ...]) -> None:
        self._pointer = current.builder.bitcast(pointer, dtype.as_pointer())
        self.dtype = dtype
        self.shape = tuple(coerce(size, I64, None) for size in shape)

    @property
    def pointer(self) -> Any:
        return self._pointer

    def _address(self, index: tuple[Operand, ...]) -> Any:
        offset = coerce(index[0], I64, None)
        for axis in range(1, len(self.shape)):
            offset = offset * self.shape[axis] + (index[axis] if axis < len(index) else 0)
        return current.builder.gep(self._pointer, [offset.ir], inbounds=True)

    def _typed_address(self, index: Any, width: int | None) -> tuple[Any, int]:
        index = index if isinstance(index, tuple) else (index,)
        assert len(index) == len(self.shape)
        address = current.builder.bitcast(self._address(index), shaped(self.dtype, width).as_pointer())
        return address, item_size(self.dtype)

    def __getitem__(self, index: Any) -> Value:
        return self.lanes(*(index if isinstance(index, tuple) else (index,)), width=None)

    def __setitem__(self, index: Any, value: Operand) -> None:
        width = value.width if isinstance(value, Value) else None
        address, alignment = self._typed_address(index, width)
        current.builder.store(coerce(value, self.dtype, width).ir, address, align=alignment)

    def lanes(self, *index: Operand, width: int | None = LANES) -> Value:
        address, alignment = self._typed_address(index, width)
        return Value(current.builder.load(address, align=alignment))

    def add(self, index: Any, value: Value) -> None:
        """`a[index] += value`, for a scalar or a vector."""
        self[index] = self.lanes(*(index if isinstance(index, tuple) else (index,)), width=value.width) + value

    def row(self, index: Operand) -> Array:
        """`a[index]`, with one axis fewer."""
        return Array(self._address((index,)), self.dtype, self.shape[1:])

    def skip(self, count: Operand, shape: tuple[Operand, ...] | None = None) -> Array:
        """`a[count:]`, optionally seen in another shape."""
        return Array(self._address((count,)), self.dtype, shape or (self.shape[0] - count, *self.shape[1:]))

    def columns_from(self, first: Operand) -> Array:
        """`a[:, first:]`, with the same stride."""
        return Array(self._address((0, first)), self.dtype, self.shape)

    def unless(self, condition: Value, other: Array) -> Array:
        """`other if condition else self`, for arrays whose rows have the same shape."""
        return Array(current.builder.select(condition.ir, other._pointer, self._pointer), self.dtype, self.shape)


def on_stack(dtype: Any, size: int) -> Array:
    pointer = cgutils.alloca_once(current.builder, dtype, size)
    pointer.align = 64
    return Array(pointer, dtype, (size,))


def item_size(dtype: ir.Type) -> int:
    return 4 if dtype in (F32, I32) else 8
