"""A user's Numba function as a C function, so that kernels on disk can call it and only a small shim compiles."""

import contextlib
import functools
import math
from collections.abc import Iterator
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import float64, int64, types
from numba.core import cgutils
from numba.extending import intrinsic

from ..compiling import interruptibly
from ..language.simd import F64, I64, Array, Value
from ..language.simd.ir_values import current

_SIGNATURE = float64(int64, types.CPointer(float64), int64)


def call(function: Value, arguments: Value, point: Array, dim: Value) -> Value:
    """Emit a call of what `exposed` gives."""
    builder, kind = current.builder, ir.FunctionType(F64, [I64, F64.as_pointer(), I64])
    pointer = builder.inttoptr(function.ir, kind.as_pointer())
    return Value(builder.call(pointer, [arguments.ir, point.pointer, dim.ir]))


def call_batch(function: Value, count: Value) -> None:
    """Emit a call of `void f(int64 count)`."""
    builder, kind = current.builder, ir.FunctionType(ir.VoidType(), [I64])
    builder.call(builder.inttoptr(function.ir, kind.as_pointer()), [count.ir])


def _slot(context: Any, builder: Any, kind: Any, address: Any) -> Any:
    return builder.inttoptr(address, context.get_data_type(kind).as_pointer())


@functools.lru_cache(16)
def _keepers(kind: Any) -> tuple[Any, Any, Any]:
    """Functions that put a tuple of this type in memory, read it from its address, and free it."""

    @intrinsic
    def put(typing_context: Any, value: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, given: Any) -> Any:
            size = context.get_abi_sizeof(context.get_data_type(kind))
            address = builder.ptrtoint(context.nrt.allocate(builder, I64(size + 1)), I64)
            context.nrt.incref(builder, kind, given[0])
            context.pack_value(builder, kind, given[0], _slot(context, builder, kind, address))
            return address

        return int64(kind), emit

    @intrinsic
    def get(typing_context: Any, address: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, given: Any) -> Any:
            value = context.unpack_value(builder, kind, _slot(context, builder, kind, given[0]))
            context.nrt.incref(builder, kind, value)
            return value

        return kind(int64), emit

    @intrinsic
    def free(typing_context: Any, address: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, given: Any) -> Any:
            slot = _slot(context, builder, kind, given[0])
            context.nrt.decref(builder, kind, context.unpack_value(builder, kind, slot))
            context.nrt.free(builder, builder.bitcast(slot, cgutils.voidptr_t))
            return context.get_dummy_value()

        return types.none(int64), emit

    return numba.njit((kind,))(lambda value: put(value)), get, numba.njit((int64,))(lambda address: free(address))


@functools.lru_cache(16)
def _shim(function: Any, kind: Any) -> Any:
    """An exception becomes NaN. The function is compiled first, so that an error speaks of it alone."""
    given = (float64[::1], *kind)
    result = numba.typeof(function).get_call_type(function.typingctx, given, {})
    if result is None:
        raise TypeError(f"its declared signatures, {function.signatures}, do not take {given}")
    if not isinstance(result.return_type, types.Float | types.Integer):
        raise TypeError(f"it must return one real number, not {result.return_type}")
    get = _keepers(kind)[1]

    @numba.njit
    def guarded(x: Any, arguments: Any) -> float:
        everything = (x,) + arguments  # noqa: RUF005 (Numba cannot unpack into a tuple)
        try:
            return float64(function(*everything))
        except Exception:
            return math.nan

    return numba.cfunc(_SIGNATURE)(lambda address, x, dim: guarded(numba.carray(x, dim, np.float64), get(address)))


@contextlib.contextmanager
def exposed(function: Any, arguments: tuple[Any, ...]) -> Iterator[tuple[int, int]]:
    """The addresses of `double f(int64 arguments, double *x, int64 dim)`, and of its `arguments`."""
    kind, shims = numba.typeof(arguments), []
    interruptibly(lambda: shims.append(_shim(function, kind)))
    put, _, free = _keepers(kind)
    address = put(arguments)
    try:
        yield shims[0].address, address
    except Exception:  # and not Ctrl-C, after which another thread may still be reading
        free(address)
        raise
    free(address)
