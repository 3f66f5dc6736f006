"""Join the vector language to ordinary Numba code, with no allocation on the heap."""

from collections.abc import Callable
from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numba.np.arrayobj import populate_array

from . import F64, I64, Array, Operand, Value, constant
from .ir_memory import item_size
from .ir_values import current


class Memory:
    """Untyped 8-byte words."""

    def __init__(self, pointer: Any) -> None:
        self._pointer = current.builder.bitcast(pointer, I64.as_pointer())
        self._used = constant(0, I64)

    def __getitem__(self, word: int) -> Value:
        return Array(self._pointer, I64, (word + 1,))[word]

    def array(self, start: Value, dtype: Any, *shape: Operand) -> Array:
        return Array(current.builder.gep(self._pointer, [start.ir]), dtype, shape)

    def section(self, word: int, dtype: Any, *shape: Operand) -> Array:
        """The array whose start is in the header."""
        return self.array(self[word], dtype, *shape)

    def take(self, dtype: Any, size: Value) -> Array:
        """The next unused part. Call it outside every loop and branch."""
        start, self._used = self._used, self._used + ((size * item_size(dtype) + 7) >> 3)
        return self.array(start, dtype, size)


def routine(function: Callable[[Memory, Memory, Array, Array], Value]) -> Any:
    """Make `function(memory, scratch, x, gradient)` callable from Numba, on contiguous 1-D arrays."""

    def emit(context: Any, builder: Any, call: Any, arguments: Any) -> Any:
        current.context, current.builder = context, builder
        memory, scratch, *vectors = (
            context.make_array(kind)(context, builder, value) for kind, value in zip(call.args, arguments, strict=True)
        )
        x, gradient = (Array(vector.data, F64, (Value(vector.nitems),)) for vector in vectors)
        return function(Memory(memory.data), Memory(scratch.data), x, gradient).ir

    def declare(typing_context: Any, memory: Any, scratch: Any, x: Any, gradient: Any) -> Any:
        assert all(kind.layout == "C" for kind in (memory, scratch, x, gradient))
        return types.float64(memory, scratch, x, gradient), emit

    return intrinsic(declare)


@intrinsic(prefer_literal=True)
def on_stack(typing_context: Any, size: Any) -> Any:
    """Uninitialised doubles in the caller's frame. `size` is a constant. Never return the array."""
    kind = types.float64[::1]

    def emit(context: Any, builder: Any, call: Any, arguments: Any) -> Any:
        data = cgutils.alloca_once(builder, F64, size.literal_value)
        array = context.make_array(kind)(context, builder)
        data.align = 64
        shape, step = [context.get_constant(types.intp, size.literal_value)], context.get_constant(types.intp, 8)
        populate_array(array, data=data, shape=shape, strides=[step], itemsize=step, meminfo=None)
        return array._getvalue()

    return (kind(size), emit) if isinstance(size, types.IntegerLiteral) else None


@intrinsic
def as_pointer(typing_context: Any, address: Any) -> Any:
    """An array's `ctypes.data`, in the form that `numba.carray` takes."""

    def emit(context: Any, builder: Any, call: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], cgutils.voidptr_t)

    return types.voidptr(address), emit
