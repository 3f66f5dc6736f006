"""Scalars and vectors with operators, over LLVM's instruction builder."""

from __future__ import annotations

import operator
import types
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from llvmlite import binding, ir
from numba.core import cgutils, codegen, config

F32, F64, I32, I64 = ir.FloatType(), ir.DoubleType(), ir.IntType(32), ir.IntType(64)
BOOL = ir.IntType(1)

# The kernel being emitted. Numba's compiler lock keeps this to one at a time.
current = types.SimpleNamespace(builder=None, context=None, allocations=[], restore_mode=None)


def _register_width() -> int:
    features = config.CPU_FEATURES if config.CPU_FEATURES is not None else codegen.get_host_cpu_features()
    enabled = features.split(",")
    return 16 if "+avx512f" in enabled else 8 if "+avx" in enabled else 4


REGISTER = _register_width()  # float32 values in one vector register
# Two registers at a time hide instruction latency. NEON has 32 narrow ones, so it takes four.
LANES = REGISTER * (4 if binding.get_process_triple().startswith(("aarch64", "arm64")) else 2)
WIDE = 64 if REGISTER == 16 else LANES  # for the products, where AVX-512's 32 registers allow four at a time


def _arithmetic(on_floats: str | None, on_integers: str | None, swap: bool = False) -> Callable[..., Value]:
    def operate(self: Value, other: Operand) -> Value:
        left, right = _match(other, self) if swap else _match(self, other)
        if self.is_float:
            assert on_floats
            # "contract" allows fused multiply-adds and nothing else, so NaN and inf keep their meaning.
            return Value(getattr(current.builder, on_floats)(left, right, flags=("contract",)))
        assert on_integers
        return Value(getattr(current.builder, on_integers)(left, right))

    return operate


def _comparison(symbol: str) -> Callable[..., Value]:
    def compare(self: Value, other: Operand) -> Value:
        emit = current.builder.fcmp_ordered if self.is_float else current.builder.icmp_signed
        return Value(emit(symbol, *_match(self, other)))

    return compare


class Value:
    """A run-time scalar or vector. Python numbers and scalars broadcast to the other operand."""

    def __init__(self, value: Any) -> None:
        self._value = value

    @property
    def ir(self) -> Any:
        return self._value

    @property
    def type(self) -> Any:
        return self._value.type

    @property
    def width(self) -> int | None:
        return self.type.count if isinstance(self.type, ir.VectorType) else None

    @property
    def dtype(self) -> Any:
        return self.type.element if self.width else self.type

    @property
    def is_float(self) -> bool:
        return self.dtype in (F32, F64)

    __add__, __radd__ = _arithmetic("fadd", "add"), _arithmetic("fadd", "add", swap=True)
    __sub__, __rsub__ = _arithmetic("fsub", "sub"), _arithmetic("fsub", "sub", swap=True)
    __mul__, __rmul__ = _arithmetic("fmul", "mul"), _arithmetic("fmul", "mul", swap=True)
    __truediv__, __rtruediv__ = _arithmetic("fdiv", None), _arithmetic("fdiv", None, swap=True)
    __floordiv__, __mod__ = _arithmetic(None, "udiv"), _arithmetic(None, "urem")
    __and__, __or__, __xor__ = _arithmetic(None, "and_"), _arithmetic(None, "or_"), _arithmetic(None, "xor")
    __lshift__, __rshift__ = _arithmetic(None, "shl"), _arithmetic(None, "lshr")
    __lt__, __le__, __gt__, __ge__ = _comparison("<"), _comparison("<="), _comparison(">"), _comparison(">=")
    equals = _comparison("==")

    def __neg__(self) -> Value:
        return Value(current.builder.fneg(self.ir)) if self.is_float else 0 - self

    def __invert__(self) -> Value:
        return self ^ -1

    def __abs__(self) -> Value:
        return _intrinsic("fabs", self)

    def __bool__(self) -> bool:
        raise TypeError("a run-time value has no truth at compile time: use when() or select()")

    def to(self, dtype: Any) -> Value:
        """Convert each element. Integers widen as unsigned, and become floats as signed."""
        if dtype == self.dtype:
            return self
        if self.is_float:
            name = "fpext" if dtype == F64 else "fptrunc" if dtype == F32 else "fptosi"
        elif dtype in (F32, F64):
            name = "sitofp"
        else:
            name = "zext" if dtype.width > self.dtype.width else "trunc"
        return Value(getattr(current.builder, name)(self.ir, shaped(dtype, self.width)))

    def view(self, dtype: Any) -> Value:
        """The same bits as another type of the same size."""
        return Value(current.builder.bitcast(self.ir, shaped(dtype, self.width)))

    def spread(self, width: int = LANES) -> Value:
        """A scalar in every lane."""
        empty = ir.Constant(ir.VectorType(self.dtype, 1), ir.Undefined)
        return _shuffle([Value(current.builder.insert_element(empty, self.ir, I32(0)))] * 2, [0] * width)

    def lane(self, index: int) -> Value:
        return Value(current.builder.extract_element(self.ir, I32(index)))


Operand: TypeAlias = Value | float


def shaped(dtype: Any, width: int | None) -> Any:
    return ir.VectorType(dtype, width) if width else dtype


def constant(number: float, dtype: Any, width: int | None = None) -> Value:
    element = dtype(float(number) if dtype in (F32, F64) else number)
    return Value(ir.Constant(ir.VectorType(dtype, width), [element] * width) if width else element)


def lane_numbers(width: int = LANES) -> Value:
    return Value(ir.Constant(ir.VectorType(I64, width), [I64(lane) for lane in range(width)]))


def coerce(operand: Operand, dtype: Any, width: int | None) -> Value:
    if not isinstance(operand, Value):
        return constant(operand, dtype, width)
    assert operand.dtype == dtype, f"mixed {operand.dtype} with {dtype}: convert with .to()"
    return operand.spread(width) if width and not operand.width else operand


def _match(left: Operand, right: Operand, width: int | None = None) -> tuple[Any, Any]:
    values = [operand for operand in (left, right) if isinstance(operand, Value)]
    dtype = values[0].dtype if values else I64
    width = width or max((value.width or 0 for value in values), default=0)
    return coerce(left, dtype, width).ir, coerce(right, dtype, width).ir


def _intrinsic(name: str, x: Value) -> Value:
    suffix = (f"v{x.width}" if x.width else "") + ("f32" if x.dtype == F32 else "f64")
    signature = ir.FunctionType(x.type, [x.type])
    function = cgutils.get_or_insert_function(current.builder.module, signature, f"llvm.{name}.{suffix}")
    return Value(current.builder.call(function, [x.ir]))


def _shuffle(pair: Sequence[Value], lanes: Sequence[int]) -> Value:
    mask = ir.Constant(ir.VectorType(I32, len(lanes)), [I32(lane) for lane in lanes])
    return Value(current.builder.shuffle_vector(pair[0].ir, pair[1].ir, mask))


def select(condition: Value, yes: Operand, no: Operand) -> Value:
    return Value(current.builder.select(condition.ir, *_match(yes, no, condition.width)))


def maximum(x: Value, floor: Operand) -> Value:
    """The larger of the two. A NaN in `x` comes through."""
    return select(x < floor, floor, x)


def minimum(x: Value, limit: Operand) -> Value:
    """The smaller of the two. A NaN in `x` comes through."""
    return select(x > limit, limit, x)


def sqrt(x: Value) -> Value:
    return _intrinsic("sqrt", x)


def rint(x: Value) -> Value:
    return _intrinsic("rint", x)


def fmod(x: Value, divisor: Operand) -> Value:
    return Value(current.builder.frem(*_match(x, divisor)))


def any_lane(mask: Value) -> Value:
    return ~Value(current.builder.bitcast(mask.ir, ir.IntType(mask.width))).equals(0)


def lane_bits(mask: Value) -> Value:
    """A mask of up to 64 lanes as the bits of an integer."""
    return Value(current.builder.bitcast(mask.ir, ir.IntType(mask.width))).to(I64)


def transpose(vectors: Sequence[Value]) -> list[Value]:
    """A square of a power-of-two size. The first steps stay within 128 bits, where shuffles are cheapest."""
    rows, size, step = list(vectors), len(vectors), 1
    while step < size:
        keep = [lane if lane & step == 0 else size + lane - step for lane in range(size)]
        for low in (row for row in range(size) if row & step == 0):
            pair = rows[low], rows[low + step]
            rows[low], rows[low + step] = _shuffle(pair, keep), _shuffle(pair, [lane + step for lane in keep])
        step *= 2
    return rows


def _fold(vector: Value, combine: Callable[[Value, Value], Value], width: int) -> Value:
    """Combine a vector's halves until `width` lanes are left."""
    while (half := (vector.width or 0) // 2) >= width:
        vector = combine(_shuffle([vector] * 2, range(half)), _shuffle([vector] * 2, range(half, 2 * half)))
    return vector


def sum_lanes(vector: Value) -> Value:
    return sum_each([_fold(vector, operator.add, 8)] * 4).lane(0)


def sum_each(vectors: Sequence[Value]) -> Value:
    """Reduce four vectors at once: lane i of the result is the sum of vectors[i]."""

    def add_neighbours(*pair: Value) -> Value:
        groups = range(0, pair[0].width or 0, 4)
        even = [group + lane + side * 4 * len(groups) for group in groups for side in (0, 1) for lane in (0, 2)]
        return _shuffle(pair, even) + _shuffle(pair, [lane + 1 for lane in even])

    a, b, c, d = vectors
    return _fold(add_neighbours(add_neighbours(a, b), add_neighbours(c, d)), operator.add, 4)
