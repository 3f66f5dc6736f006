"""Print a routine as C, for one row or for a tile of rows. `targets.Target` says what a routine may do.

In a tile, a value that depends on the row has a lane for each. Every straight run of operations becomes one loop
across the lanes, which compilers vectorise, and a value gets an array only if it outlives its run.

The C needs `maths.c`, and `layer_of_row`, `layer_of_tile` and `dot` for networks.
"""

from __future__ import annotations

import contextlib
import itertools
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from . import operations
from .operations import maximum, select
from .printing import _C_TYPES, _operator, _Spelling, _Symbol
from .targets import OneAtATime

TYPES = _C_TYPES | {"int": "int", "key": "uint64_t"}
_TEMPORARY = re.compile(r"\bt\d+\b")


class _Line(NamedTuple):
    text: str
    is_varying: bool = False
    defines: _Value | None = None  # then `text` is its expression
    depth: int | None = None  # a line that opens or closes a block says how the indentation changes


def _spelled(x: Any, dtype: str) -> str:
    if isinstance(x, _Value):
        return x.name
    if dtype.startswith("float"):
        return repr(float(x)) + "f" * (dtype == "float32")
    return str(int(x)) + "u" * (dtype == "key")


def _varies(*operands: Any) -> bool:
    return any(getattr(x, "is_varying", False) for x in operands)


class _Value(_Symbol):
    def __init__(self, routine: Routine, name: str, dtype: str, is_varying: bool) -> None:
        self.routine, self.name, self.dtype, self.is_varying = routine, name, dtype, is_varying

    def apply(self, spelling: _Spelling, *others: Any, gives: str | None = None) -> _Value:
        operands = self, *others
        dtypes = {x.dtype for x in operands if isinstance(x, _Value)}
        (dtype,) = dtypes - {"bool"} or dtypes
        pattern = spelling.c
        if _varies(*operands):
            pattern = spelling.vector_c or (f"wide_{pattern}" if pattern.startswith(("sqrt", "log{")) else pattern)
        spelled = (_spelled(x, dtype) for x in operands)
        text = pattern.format(*spelled, f="f" * (dtype == "float32"), type=TYPES[dtype])
        return self.routine.define(text, gives or dtype, _varies(*operands))

    def call(self, pattern: str, *others: Any, gives: str | None = None) -> _Value:
        return self.apply(_Spelling(pattern, ""), *others, gives=gives)

    __xor__, __lshift__, __rshift__ = map(_operator, ("^", "<<", ">>"))
    equals = _operator("==", gives="bool")

    def __invert__(self) -> _Value:
        return self.call("!{0}")

    def get(self) -> _Value:
        return self.call("{0}")

    def set(self, value: Any) -> None:
        self.routine.write(f"{self.name} = {_spelled(value, self.dtype)};", self.is_varying)

    def add(self, value: Any) -> None:
        self.set(self + value)


class _Array(NamedTuple):
    routine: Routine
    name: str
    dtype: str
    is_varying: bool

    def _element(self, index: Any) -> _Value:
        name = f"{self.name}[{_spelled(index, 'int')}]" + "[lane]" * self.is_varying
        return _Value(self.routine, name, self.dtype, _varies(self, index))

    def __getitem__(self, index: Any) -> _Value:  # type: ignore[override]
        return self._element(index).get()

    def __setitem__(self, index: Any, value: Any) -> None:
        self._element(index).set(value)

    def add(self, index: Any, value: Any) -> None:
        self._element(index).add(value)


class Routine(OneAtATime):
    """The body of one C function, which reads the arrays `records` and `weights`."""

    log = staticmethod(operations.log)

    def __init__(self, is_tile: bool) -> None:
        self._is_tile, self._numbers = is_tile, itertools.count()
        self._lines: list[_Line] = []
        self.records = _Array(self, "records", "float64", False)

    def write(self, text: str, is_varying: bool = False) -> None:
        self._lines.append(_Line(text, is_varying))

    def define(self, text: str, dtype: str, is_varying: bool = False) -> _Value:
        value = _Value(self, f"t{next(self._numbers)}", dtype, is_varying)
        self._lines.append(_Line(text, is_varying, value))
        return value

    def argument(self, name: str, dtype: str) -> Any:
        """An array that the function is given, with an entry for each column, or for the one result."""
        return _Array(self, name, dtype, self._is_tile)

    def scratch(self, dtype: str, size: int, name: str) -> Any:
        shape = f"[{max(size, 1)}]" + ("[TILE] = {{0}}" if self._is_tile else " = {0}")
        self.write(f"ALIGNED {TYPES[dtype]} {name}{shape};")
        self.write(f"(void){name};")
        return self.argument(name, dtype)

    def variable(self, dtype: str, initial: Any = 0) -> Any:
        name = f"v{next(self._numbers)}"
        self.write(f"{TYPES[dtype]} {name}{'[TILE]' * self._is_tile}; (void){name};")
        variable = _Value(self, name + "[lane]" * self._is_tile, dtype, self._is_tile)
        variable.set(initial)
        return variable

    def constant(self, number: float, dtype: str) -> Any:
        return self.define(_spelled(number, dtype), dtype)

    def cast(self, x: Any, dtype: str) -> Any:
        return x.call(f"({TYPES[dtype]}){{0}}", gives=dtype)

    def rint(self, x: Any) -> Any:
        return x.call("rint({0})")

    def fmod(self, x: Any, divisor: Any) -> Any:
        return x.call("fmod({0}, {1})", divisor)

    def bits(self, x: Any) -> Any:
        return x.call("wide_bits_of({0})", gives="key")

    def from_bits(self, x: Any) -> Any:
        return x.call("wide_from_bits({0})", gives="float64")

    @contextlib.contextmanager
    def _block(self, opening: str) -> Iterator[None]:
        self._lines.append(_Line(opening + " {", depth=1))
        yield
        self._lines.append(_Line("}", depth=-1))

    def loop(self, stop: Any, start: Any = 0) -> Iterator[Any]:
        index = f"i{next(self._numbers)}"
        with self._block(f"for (int {index} = {_spelled(start, 'int')}; {index} < {_spelled(stop, 'int')}; {index}++)"):
            yield _Value(self, index, "int", False)

    def when(self, flag: Any) -> Any:
        if not flag.is_varying:
            return self._block(f"if ({flag.name})")
        name = f"any{next(self._numbers)}"
        self.write(f"int {name} = 0;")
        self.write(f"{name} |= {flag.name};", True)
        return self._block(f"if ({name})")

    def either(self, flag: Any) -> Iterator[bool]:
        for option, opening in ((True, f"if ({flag.name})"), (False, "else")):
            with self._block(opening):
                yield option

    def dense(self, units: Any, layer: Any) -> None:
        source, n_in, matrix, n_out, target, floor = layer
        arguments = f"{units.name} + {source.name}, {n_in.name}, weights + {matrix.name}, {n_out.name}"
        call = f"layer_of_{'tile' if self._is_tile else 'row'}({arguments}, {units.name} + {target.name});"
        self._lines.append(_Line(call, depth=0))
        for unit in self.loop(select(floor < 0.0, target, target + n_out), target):
            units[unit] = maximum(units[unit], 0.0)

    def add_weights(self, units: Any, layer: Any, start: Any) -> None:
        for unit in self.loop(layer.n_out):
            units.add(layer.target + unit, _Array(self, "weights", "float32", False)[start + unit])

    def dot(self, row: Any, values: Any, first: Any, size: Any) -> Any:
        return self.define(f"dot(weights + {row.name}, {values.name} + {first.name}, {size.name})", "float32")

    def _needed(self) -> list[_Line]:
        wanted: set[str] = set()
        kept = []
        for line in reversed(self._lines):
            if line.defines is None or line.defines.name in wanted:
                wanted.update(_TEMPORARY.findall(line.text))
                kept.append(line)
        return kept[::-1]

    def as_c(self, signature: str) -> str:
        runs = [list(run) for _, run in itertools.groupby(self._needed(), lambda line: line.depth is None)]
        last_use = {name: at for at, run in enumerate(runs) for line in run for name in _TEMPORARY.findall(line.text)}
        arrays: set[str] = set()
        printed, depth = [signature + " {"], 1
        for at, run in enumerate(runs):
            shared: list[str] = []
            across: list[str] = []
            for text, is_varying, value, change in run:
                text = _TEMPORARY.sub(lambda found: found[0] + "[lane]" * (found[0] in arrays), text)
                if value is not None and is_varying and last_use[value.name] > at:
                    arrays.add(value.name)
                    shared.append(f"{'  ' * depth}{TYPES[value.dtype]} {value.name}[TILE];")
                    text = f"{value.name}[lane] = {text};"
                elif value is not None:
                    text = f"const {TYPES[value.dtype]} {value.name} = {text};"
                (across if is_varying else shared).append("  " * (depth + is_varying - (change == -1)) + text)
                depth += change or 0
            printed += shared + ["  " * depth + "INDEPENDENT EACH_LANE {", *across, "  " * depth + "}"] * bool(across)
        return "\n".join([*printed, "}"])
