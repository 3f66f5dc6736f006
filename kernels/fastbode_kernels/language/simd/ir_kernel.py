"""Turn a function written in the vector language into a compiled Numba function."""

from collections.abc import Callable
from typing import Any

import numba
from numba.core import cgutils
from numba.extending import intrinsic

from ...compiling import Kernel
from .ir_memory import Array, item_size
from .ir_underflow import flush_to_zero
from .ir_values import I64, Operand, Value, constant, current


def scratch(dtype: Any, *shape: Operand) -> Array:
    """Uninitialised memory that lasts until the kernel returns. Call it outside every loop and branch."""
    size = constant(item_size(dtype), I64)
    for length in shape:
        size = size * length
    context, builder = current.context, current.builder
    allocation = context.nrt.meminfo_alloc_aligned_unchecked(builder, size.ir, 64)
    with cgutils.if_unlikely(builder, cgutils.is_null(builder, allocation)):
        current.restore_mode()
        context.call_conv.return_user_exc(builder, MemoryError, ("a kernel's working memory could not be allocated",))
    current.allocations.append(allocation)
    return Array(context.nrt.meminfo_data(builder, allocation), dtype, shape)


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


def _optimise_once(library: Any) -> None:
    """Numba simplifies each function and then, again, the module. The first pass is a quarter of the wait."""
    library._optimize_functions = lambda module: setattr(module, "data_layout", library.codegen._data_layout)


def kernel(*signature: Any, calls_user: bool = False) -> Callable[[Callable[..., Value | None]], Kernel]:
    """Declare a kernel and its Numba argument types. It may return one integer.

    Its results underflow straight to zero, unless it calls a user's function, whose arithmetic must not change.
    """

    def declare(function: Callable[..., Value | None]) -> Kernel:
        def emit(context: Any, builder: Any, call: Any, arguments: Any) -> Any:
            current.context, current.builder, current.allocations = context, builder, []
            _optimise_once(context.active_code_library)
            current.restore_mode = (lambda: None) if calls_user else flush_to_zero()
            result = function(*_wrap(call.args[0], arguments[0]))
            current.restore_mode()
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
            entry.__name__ = entry.__qualname__ = f"{function.__module__.rpartition('.')[2]}_{function.__name__}"
            return entry

        return Kernel(build, signature)

    return declare
