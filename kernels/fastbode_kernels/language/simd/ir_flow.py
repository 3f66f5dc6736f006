"""Run-time loops, branches and variables."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from .ir_values import I64, Operand, Value, coerce, current


class Variable(Value):
    """A value that can change across iterations and branches. Each use reads what it holds at that point."""

    def __init__(self, initial: Operand) -> None:
        super().__init__(initial.ir if isinstance(initial, Value) else I64(initial))
        self._slot = cgutils.alloca_once(current.builder, self.type)
        current.builder.store(self._value, self._slot)

    @property
    def ir(self) -> Any:
        return current.builder.load(self._slot)

    def get(self) -> Value:
        return Value(self.ir)

    def set(self, value: Operand) -> None:
        current.builder.store(coerce(value, self.dtype, self.width).ir, self._slot)

    def add(self, value: Operand) -> None:
        self.set(self + value)


def _leave_as_written(branch: Any) -> None:
    """Stop LLVM from unrolling or vectorising a loop, which costs compile time and gains nothing here."""
    module = current.builder.module
    hints = [
        module.add_metadata(["llvm.loop.unroll.disable"]),
        module.add_metadata(["llvm.loop.isvectorized", ir.IntType(32)(1)]),
    ]
    # A loop's metadata must refer to itself, and llvmlite's public call merges equal nodes.
    node = ir.values.MDValue(module, [], name=str(len(module.metadata)))
    node.operands = (node, *hints)
    branch.set_metadata("llvm.loop", node)


@contextlib.contextmanager
def repeat(condition: Callable[[], Value]) -> Iterator[None]:
    """A while loop."""
    builder = current.builder
    test, body, end = (builder.append_basic_block(name) for name in ("test", "body", "end"))
    builder.branch(test)
    builder.position_at_end(test)
    builder.cbranch(condition().ir, body, end)
    builder.position_at_end(body)
    yield
    _leave_as_written(builder.branch(test))
    builder.position_at_end(end)


def loop(stop: Operand, *, start: Operand = 0, step: int = 1) -> Iterator[Value]:
    """Count up at run time. The body of the `for` is emitted once and must not `break`."""
    index = Variable(start)
    limit = Variable(stop).get()
    with repeat(lambda: index < limit):
        yield index.get()
        index.add(step)


def loop_at_least_once(stop: Operand, *, step: int = 1) -> Iterator[Value]:
    """`loop` for a `stop` that is known to be positive, which saves a test and much shuffling of registers."""
    builder, index, limit = current.builder, Variable(0), Variable(stop).get()
    body, end = builder.append_basic_block("body"), builder.append_basic_block("end")
    builder.branch(body)
    builder.position_at_end(body)
    yield index.get()
    index.add(step)
    _leave_as_written(builder.cbranch((index < limit).ir, body, end))
    builder.position_at_end(end)


def each_bit(bits: Value) -> Iterator[Value]:
    """A loop over the places of the bits that are set."""
    rest = Variable(bits)
    with repeat(lambda: ~rest.equals(0)):
        yield Value(current.builder.cttz(rest.ir, ir.IntType(1)(1)))
        rest.set(rest & (rest - 1))


def when(condition: Value) -> Any:
    """`with when(condition):` is an if."""
    return current.builder.if_then(condition.ir)


def cases(value: Value, options: Iterable[int]) -> Iterator[int]:
    """A switch: the body of the `for` is emitted for each option. Any other value skips it."""
    builder = current.builder
    end = builder.append_basic_block("end")
    switch = builder.switch(value.ir, end)
    for option in options:
        block = builder.append_basic_block("case")
        switch.add_case(value.dtype(option), block)
        builder.position_at_end(block)
        yield option
        builder.branch(end)
    builder.position_at_end(end)


def either(condition: Value) -> Iterator[bool]:
    """An if-else: the body of the `for` is emitted for True and for False."""
    for option in cases(condition.to(I64), (1, 0)):
        yield bool(option)
