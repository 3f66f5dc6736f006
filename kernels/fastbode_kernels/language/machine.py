"""The `targets.Target` that emits machine code for a tile of rows, which has a lane for each."""

from collections.abc import Iterator
from typing import Any

from . import simd
from .simd import (
    BOOL,
    F32,
    F64,
    I64,
    LANES,
    REGISTER,
    Array,
    Value,
    Variable,
    any_lane,
    coerce,
    constant,
    loop,
    loop_at_least_once,
    maximum,
    on_stack,
    transpose,
)
from .simd.maths import precise_log
from .simd.products import product
from .targets import Layer, OneAtATime

TYPES = {"float32": F32, "float64": F64, "int": I64, "key": I64, "bool": BOOL}


class Machine:
    """What does not depend on how many rows there are."""

    log, rint = staticmethod(precise_log), staticmethod(simd.rint)
    fmod, either = staticmethod(simd.fmod), staticmethod(simd.either)
    width: int | None = None

    def constant(self, number: float, dtype: str) -> Value:
        return constant(number + 0, TYPES[dtype])

    def variable(self, dtype: str, initial: Any = 0) -> Variable:
        return Variable(coerce(initial if isinstance(initial, Value) else initial + 0, TYPES[dtype], self.width))

    def cast(self, x: Value, dtype: str) -> Value:
        return x.to(TYPES[dtype])

    def bits(self, x: Value) -> Value:
        return x.view(I64)

    def from_bits(self, x: Value) -> Value:
        return x.view(F64)

    def loop(self, stop: Any, start: Any = 0) -> Iterator[Value]:
        return loop(stop, start=start)

    def when(self, flag: Value) -> Any:
        return simd.when(any_lane(flag) if flag.width else flag)


class Strips:
    """An array with a value for each row in every entry."""

    def __init__(self, array: Array) -> None:
        self.array = array

    def __getitem__(self, index: Any) -> Value:
        return self.array.lanes(index, 0)

    def __setitem__(self, index: Any, value: Any) -> None:
        self.array[index, 0] = coerce(value, self.array.dtype, LANES)

    def add(self, index: Any, value: Value) -> None:
        self[index] = self[index] + value


def _in_memory(values: Value) -> Array:
    (array := on_stack(values.dtype, LANES))[0] = values
    return array


class _Records:
    def __init__(self, array: Array) -> None:
        self._array = array

    def __getitem__(self, index: Any) -> Value:
        """A loop compiles far sooner than a gather's instructions, and runs as fast."""
        if not getattr(index, "width", None):
            return self._array[index]
        places, found = _in_memory(index), on_stack(self._array.dtype, LANES)
        for first in loop_at_least_once(LANES, step=4):
            for lane in range(4):
                found[first + lane] = self._array[places[first + lane]]
        return found.lanes(0)


class Tile(Machine, OneAtATime):
    width = LANES

    def __init__(self, records: Array, weights: Array) -> None:
        self.records, self._weights = _Records(records), weights

    def scratch(self, dtype: str, size: Any, name: str) -> Strips:
        return Strips(simd.scratch(TYPES[dtype], size, LANES))

    def dense(self, units: Strips, layer: Layer) -> None:
        matrix = self._weights.skip(layer.matrix, (layer.n_in + 1, layer.n_out))

        def finish(outputs: list[Value], _: Value, sums: list[Value]) -> None:
            for unit, total in zip(outputs, sums, strict=True):
                units[layer.target + unit] = maximum(total, layer.floor)

        inputs, shape = units.array.skip(layer.source), (layer.n_in, layer.n_out)
        product(inputs, shape, constant(LANES, I64), lambda i, j: matrix[i, j], finish, biased=True, width=LANES)

    def add_weights(self, units: Strips, layer: Layer, start: Value) -> None:
        starts = _in_memory(start)
        for at in loop_at_least_once(LANES, step=REGISTER):
            for unit in loop_at_least_once(layer.n_out, step=REGISTER):
                rows = [self._weights.lanes(starts[at + i] + unit, width=REGISTER) for i in range(REGISTER)]
                for j, values in enumerate(transpose(rows)):
                    units.array.add((layer.target + unit + j, at), values)

    def dot(self, row: Value, values: Strips, first: Value, size: Value) -> Value:
        total = self.variable("float32")
        for at in loop(size):
            total.add(values[first + at] * self._weights[row + at])
        return total.get()
