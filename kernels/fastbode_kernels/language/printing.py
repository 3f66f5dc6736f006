"""Print a formula as C or as Python: run it on symbols, and write one line for each operation.

The target supplies `sin_turns`, `cos_turns` and `wide_log1p`, which takes and gives a float64 but need only be
as accurate as float32, or as log(1 + x). The other functions come from the language's maths library.

C that is to be vectorised needs more from its target: `select_float`, `select_double`, `vector_exp` and the like for
float32, and a macro `INLINE` that begins a function.
"""

from __future__ import annotations

import inspect
import math
import re
import textwrap
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias, get_args

import numpy as np

from . import operations

Formula: TypeAlias = Callable[..., Any]
# One-argument float32 formulas, to print as name(kind, x), which gives formulas[kind](x).
Choice: TypeAlias = Sequence[Formula]

_C_TYPES = {"float32": "float", "float64": "double", "bool": "int"}
_INLINE = {"c": "static inline", "vector_c": "INLINE"}
_Target: TypeAlias = Literal["c", "python", "vector_c"]


class _Spelling(NamedTuple):
    """An operation in each language. {0} to {2} are its operands, {to} their dtype, and {f} its suffix in C."""

    c: str
    python: str
    vector_c: str | None = None  # where `c` would keep a loop scalar; {type} is the operands' type


def _operator(sign: str, *, swap: bool = False, gives: str | None = None) -> Callable[..., _Symbol]:
    text = f"{{1}} {sign} {{0}}" if swap else f"{{0}} {sign} {{1}}"
    return lambda self, other: self.apply(_Spelling(text, text), other, gives=gives)


class _Symbol:
    """A named value. Each operation on it adds a line to `lines`, in the language of `target`."""

    def __init__(self, name: str, dtype: str, lines: list[str], target: _Target) -> None:
        self.name, self.dtype, self._lines, self._target = name, dtype, lines, target

    def apply(self, spelling: _Spelling, *others: Any, gives: str | None = None) -> _Symbol:
        dtypes = {x.dtype for x in (self, *others) if isinstance(x, _Symbol)}
        numeric = dtypes - {"bool"} or dtypes
        if len(numeric) > 1:
            raise TypeError("a formula mixes float32 with float64: convert with single() or double()")
        dtype = numeric.pop()
        suffix, is_c = "f" * (dtype == "float32"), self._target != "python"

        def spell(x: Any) -> str:
            if isinstance(x, _Symbol):
                return x.name
            if dtype == "bool":
                raise TypeError("a select between two numbers has no precision: make one of them a value")
            if math.isinf(x):
                return "-" * (x < 0) + ("INFINITY" if is_c else f"{dtype}(math.inf)")
            return f"{float(x)!r}{suffix}" if is_c else f"{dtype}({float(x)!r})"

        result = _Symbol(f"t{len(self._lines)}", gives or dtype, self._lines, self._target)
        pattern = getattr(spelling, self._target) or spelling.c
        text = pattern.format(*map(spell, (self, *others)), f=suffix, to=dtype, type=_C_TYPES[dtype])
        line = f"{result.name} = {text}"
        self._lines.append(f"const {_C_TYPES[result.dtype]} {line};" if is_c else line)
        return result

    __add__, __sub__, __mul__, __truediv__, __and__, __or__ = map(_operator, "+-*/&|")
    __radd__, __rsub__, __rmul__, __rtruediv__ = (_operator(sign, swap=True) for sign in "+-*/")
    __lt__, __le__, __gt__, __ge__ = (_operator(sign, gives="bool") for sign in ("<", "<=", ">", ">="))

    def __neg__(self) -> _Symbol:
        return self.apply(_Spelling("-{0}", "-{0}"))

    def __abs__(self) -> _Symbol:
        return self.apply(_Spelling("fabs{f}({0})", "abs({0})"))

    def __bool__(self) -> bool:
        raise TypeError("a formula cannot branch on a value: use select()")


def _from_library(name: str) -> Callable[[_Symbol], _Symbol]:
    # The cast is for CUDA's simulator, where `math` gives float64.
    spelling = _Spelling(name + "{f}({0})", "{to}(math." + name + "({0}))")
    return lambda x: x.apply(spelling._replace(vector_c=f"vector_{name}({{0}})") if x.dtype == "float32" else spelling)


def _from_target(name: str, x: _Symbol) -> _Symbol:
    return x.apply(_Spelling(name + "({0})", name + "({0})"))


def _conversion(dtype: str) -> Callable[[_Symbol], _Symbol]:
    return lambda x: x.apply(_Spelling(f"({_C_TYPES[dtype]}){{0}}", dtype + "({0})"), gives=dtype)


_SELECT = _Spelling("{0} ? {1} : {2}", "{1} if {0} else {2}", "select_{type}({0}, {1}, {2})")
_OPERATIONS: dict[str, Callable[..., Any]] = {
    **{name: _from_library(name) for name in ("sqrt", "tanh", "exp", "expm1", "log")},
    "log1p": lambda x: _from_target("wide_log1p", x) if x.dtype == "float64" else _from_library("log1p")(x),
    "sincos": lambda x: (_from_target("sin_turns", x), _from_target("cos_turns", x)),
    "select": lambda flag, yes, no: flag.apply(_SELECT, yes, no),
    "single": _conversion("float32"),
    "double": _conversion("float64"),
}
for _name, _function in _OPERATIONS.items():
    getattr(operations, _name).register(_Symbol, _function)


def argument_types(formula: Formula) -> dict[str, str]:
    """The dtype of each argument that is not keyword-only."""
    arguments = inspect.signature(formula, eval_str=True).parameters.values()
    return {each.name: get_args(each.annotation)[1] for each in arguments if each.kind != each.KEYWORD_ONLY}


def _trace(formula: Formula, arguments: dict[str, str], target: _Target) -> tuple[list[str], tuple[_Symbol, ...]]:
    lines: list[str] = []
    results = formula(*(_Symbol(name, dtype, lines, target) for name, dtype in arguments.items()))
    results = results if isinstance(results, tuple) else (results,)
    return _needed(lines, results), results


def _needed(lines: list[str], results: tuple[_Symbol, ...]) -> list[str]:
    """A fixed argument can leave one side of a select unused, which C would warn of."""
    wanted, kept = {result.name for result in results}, []
    for number, line in reversed(list(enumerate(lines))):
        if f"t{number}" in wanted:
            wanted.update(re.findall(r"\bt\d+\b", line))
            kept.append(line)
    return kept[::-1]


def _indented(lines: list[str]) -> str:
    return textwrap.indent("\n".join(lines), "    ")


def _c_function(name: str, formula: Formula, arguments: dict[str, str], target: _Target) -> str:
    lines, results = _trace(formula, arguments, target)
    declared = [f"{_C_TYPES[dtype]} {argument}" for argument, dtype in arguments.items()]
    if len(results) == 1:
        returns, ending = _C_TYPES[results[0].dtype], [f"return {results[0].name};"]
    else:
        declared += [f"{_C_TYPES[result.dtype]} *out{at}" for at, result in enumerate(results)]
        returns, ending = "void", [f"*out{at} = {result.name};" for at, result in enumerate(results)]
    return f"{_INLINE[target]} {returns} {name}({', '.join(declared)}) {{\n{_indented(lines + ending)}\n}}\n"


def as_c(name: str, formula: Formula | Choice, *, vectorisable: bool = False) -> str:
    """A static inline function, for C99 or C++. One with several results takes a pointer for each."""
    target: _Target = "vector_c" if vectorisable else "c"
    if callable(formula):
        return _c_function(name, formula, argument_types(formula), target)
    parts = [_c_function(f"{name}_{kind}", option, {"x": "float32"}, target) for kind, option in enumerate(formula)]
    cases = [f"if (kind == {kind}) return {name}_{kind}(x);" for kind in range(len(formula) - 1)]
    body = _indented([*cases, f"return {name}_{len(cases)}(x);"])
    return "".join(parts) + f"{_INLINE[target]} float {name}(long kind, float x) {{\n{body}\n}}\n"


def _python_body(formula: Formula, arguments: dict[str, str]) -> str:
    lines, results = _trace(formula, arguments, "python")
    casts = [f"{name} = {dtype}({name})" for name, dtype in arguments.items() if dtype != "bool"]
    return _indented([*casts, *lines, "return " + ", ".join(result.name for result in results)])


def as_python(formula: Formula | Choice, **names: Any) -> Callable[..., Any]:
    """A function of scalars that Numba can compile. `names` are the target's functions, or another `float32`.

    Numba would make float64 of a float32 times a Python number, so every number is printed with its type.
    """
    if callable(formula):
        arguments = argument_types(formula)
        name, header, body = formula.__name__, ", ".join(arguments), _python_body(formula, arguments)
    else:
        *options, last = (_python_body(option, {"x": "float32"}) for option in formula)
        cases = [f"if kind == {kind}:\n{option}" for kind, option in enumerate(options)]
        name, header, body = "choice", "kind, x", f"{_indented(cases)}\n{last}"
    scope: dict[str, Any] = {"__name__": __name__, "math": math, "float32": np.float32, "float64": np.float64}
    scope |= names
    exec(compile(f"def {name}({header}):\n{body}", f"<formula {name}>", "exec"), scope)
    return scope[name]
