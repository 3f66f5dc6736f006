"""Turn a function written in the vector language into a compiled Numba function."""

from collections.abc import Callable
from typing import Any

import numba
from numba.core import cgutils
from numba.extending import intrinsic

from ..compiling import Kernel
from .ir_memory import Array, item_size
from .ir_values import I64, Operand, Value, constant, current


def scratch(dtype: Any, *shape: Operand) -> Array:
    """Uninitialised memory that lasts until the kernel returns. Call it outside every loop and branch."""
    size = constant(item_size(dtype), I64)
    for length in shape:
        size = size * length
    allocation = current.context.nrt.meminfo_alloc_aligned(current.builder, size.ir, 64)
    current.allocations.append(allocation)
    return Array(current.context.nrt.meminfo_data(current.builder, allocation), dtype, shape)


def _wrap(kind: Any, value: Any) -> Any:
    context, builder = current.context, current.builder
    if isinstance(kind, numba.types.Array):
        array = context.make_array(kind)(context, builder, value)
        shape = tuple(Value(size) for size in cgutils.unpack_tuple(builder, array.shape))
        return Array(array.data, context.get_data_type(kind.dtype), shape)
    if isinstance(kind, numba.types.BaseTuple):
        members = [_wrap(member, builder.extract_value(value, i)) for i, member in enumerate(kind)]
        return kind.instance_class(*members) if isinstance(kind, numba.types.BaseNamedTuple) else members
    return Value(value)


def kernel(*signature: Any) -> Callable[[Callable[..., Value | None]], Kernel]:
    """Declare a kernel and its Numba argument types. It may return one integer."""

    def declare(function: Callable[..., Value | None]) -> Kernel:
        def emit(context: Any, builder: Any, call: Any, arguments: Any) -> Any:
            current.context, current.builder, current.allocations = context, builder, []
            result = function(*_wrap(call.args[0], arguments[0]))
            for allocation in current.allocations:
                context.nrt.decref(builder, numba.types.MemInfoPointer(numba.types.voidptr), allocation)
            return I64(0) if result is None else result.ir

        def body(typing_context: Any, arguments: Any) -> Any:
            return numba.int64(arguments), emit

        def build() -> Callable[..., Any]:
            # Generated, because Numba can neither cache a closure over an intrinsic nor convert *arguments.
            names = "".join(f"a{index}, " for index in range(len(signature)))
            source = compile(f"lambda {names}: body(({names}))", __file__, "eval")
            entry = eval(source, {"__name__": __name__, "body": intrinsic(body)})
            entry.__name__ = entry.__qualname__ = function.__name__
            return entry

        return Kernel(build, signature)

    return declare
