"""Round results too small for a normal float to zero, for as long as a kernel runs.

Far components' shares and dead units' moments pass through that range all the time, and an Intel core is very slow
over each one. Only x86 is switched. Inputs are still read exactly.
"""

from collections.abc import Callable
from typing import Any

import llvmlite.binding
from llvmlite import ir
from numba.core import cgutils

from .ir_values import I32, current

_FLUSH_TO_ZERO = 1 << 15  # in the thread's MXCSR register


def _move(intrinsic: str, slot: Any) -> None:
    builder, signature = current.builder, ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t])
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.x86.sse.{intrinsic}")
    builder.call(function, [builder.bitcast(slot, cgutils.voidptr_t)])


def flush_to_zero() -> Callable[[], None]:
    """Switch it on, and return the function that puts back the caller's mode."""
    if not llvmlite.binding.get_process_triple().startswith("x86_64"):
        return lambda: None
    builder = current.builder
    callers, own = (cgutils.alloca_once(builder, I32) for _ in range(2))
    _move("stmxcsr", callers)
    builder.store(builder.or_(builder.load(callers), I32(_FLUSH_TO_ZERO)), own)
    _move("ldmxcsr", own)
    return lambda: _move("ldmxcsr", callers)
