"""What a routine may do. `machine` makes machine code of one, and `routine_printing` C.

A routine may serve a tile of rows, so a `when` on a value of the row runs if any row wants it, and its results must
pass through a `select`.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Annotated, Any, NamedTuple, Protocol, TypeAlias

from .operations import Double, Flag, Single

Whole: TypeAlias = Annotated[Any, "int"]


class Layer(NamedTuple):
    source: Whole  # among the units
    n_in: Whole
    matrix: Whole  # in `weights`: [n_in + 1, n_out], with the bias last
    n_out: Whole
    target: Whole
    floor: Single  # 0 for a ReLU


class Target(Protocol):
    """A dtype is "float32", "float64", "int", "bool" or "key", which is 64 bits that wrap.

    Besides the operations of a formula, values have `equals`. A variable also has `get`, `set` and `add`, and an
    array has `add`. Only `records` may be indexed by a value of the row.
    """

    records: Any
    n_across: int

    def scratch(self, dtype: str, size: Any, name: str) -> Any: ...
    def variable(self, dtype: str, initial: Any = 0) -> Any: ...
    def constant(self, number: float, dtype: str) -> Any: ...
    def cast(self, x: Any, dtype: str) -> Any: ...
    def bits(self, x: Double) -> Any: ...
    def from_bits(self, x: Any) -> Double: ...
    def rint(self, x: Double) -> Double: ...
    def fmod(self, x: Double, divisor: Double) -> Double: ...
    def log(self, x: Double) -> Double: ...
    def loop(self, stop: Any, start: Any = 0) -> Iterator[Whole]: ...
    def when(self, flag: Flag) -> AbstractContextManager[Any]: ...

    def either(self, flag: Flag) -> Iterator[bool]:
        """An if-else on a value of the model."""

    def across(self, size: Whole, times: int = 1) -> Iterator[Whole]:
        """A loop over components, in steps of `times * n_across`.

        A target for one row may put `n_across` of them in the lanes of each value that it reads from a `widened` array,
        and of an `accumulator`, which `total` and `largest` reduce.
        """

    def widened(self, array: Any) -> Any: ...
    def accumulator(self, initial: float) -> Any: ...
    def total(self, accumulator: Any) -> Single: ...
    def largest(self, accumulator: Any) -> Single: ...
    def dense(self, units: Any, layer: Layer) -> None: ...

    def add_weights(self, units: Any, layer: Layer, start: Whole) -> None:
        """Add to a layer's outputs the weights from `start` on, which is a value of the row."""

    def dot(self, row: Whole, values: Any, first: Whole, size: Whole) -> Single:
        """Of `weights` from `row` and `values` from `first`."""


class OneAtATime:
    """The components' loop of a `Target` whose lanes, if it has any, hold rows."""

    n_across = 1

    def across(self: Any, size: Whole, times: int = 1) -> Iterator[Whole]:
        return (times * index for index in self.loop((size + times - 1) >> (times - 1).bit_length()))

    def widened(self, array: Any) -> Any:
        return array

    def accumulator(self: Any, initial: float) -> Any:
        return self.variable("float32", initial)

    def total(self, accumulator: Any) -> Single:
        return accumulator.get()

    largest = total
