"""A small language for explicit SIMD inside Numba.

A function written with these names runs once, at compile time, and each operation on a `Value` emits an
instruction. So `for i in loop(n)` is a loop in the machine code, while a plain `for` or `if` unrolls or
specialises it. Only the `ir_*` modules know LLVM. The functions in `formulas` take `Value`s too.
"""

from . import maths
from .ir_flow import Variable, cases, each_bit, either, loop, loop_at_least_once, repeat, when
from .ir_kernel import kernel, scratch
from .ir_memory import Array, on_stack
from .ir_values import (
    BOOL,
    F32,
    F64,
    I32,
    I64,
    LANES,
    REGISTER,
    WIDE,
    Operand,
    Value,
    any_lane,
    coerce,
    constant,
    fmod,
    lane_bits,
    lane_numbers,
    maximum,
    minimum,
    rint,
    select,
    sqrt,
    sum_each,
    sum_lanes,
    transpose,
)

__all__ = [
    "BOOL",
    "F32",
    "F64",
    "I32",
    "I64",
    "LANES",
    "REGISTER",
    "WIDE",
    "Array",
    "Operand",
    "Value",
    "Variable",
    "any_lane",
    "cases",
    "coerce",
    "constant",
    "each_bit",
    "either",
    "fmod",
    "kernel",
    "lane_bits",
    "lane_numbers",
    "loop",
    "loop_at_least_once",
    "maths",
    "maximum",
    "minimum",
    "on_stack",
    "repeat",
    "rint",
    "scratch",
    "select",
    "sqrt",
    "sum_each",
    "sum_lanes",
    "transpose",
    "when",
]  # fmt: skip
