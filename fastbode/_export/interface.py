"""What every exported model shows its callers: the same functions, declared for C and for Fortran."""

import re
import urllib.parse
from typing import Any, NamedTuple

from .._data.io.frames import Names


class _Function(NamedTuple):
    suffix: str
    returns: str
    arguments: dict[str, str]  # each one's type in C
    purpose: str


_IN, _OUT = "const double *", "double *"
_FUNCTIONS = (
    _Function("dim", "int", {}, "The number of values in a point."),
    _Function("logpdf", "double", {"x": _IN}, "The log-density of one point."),
    _Function(
        "grad_logpdf",
        "double",
        {"x": _IN, "gradient": _OUT},
        "Writes dim values to gradient, which in C may be x, and returns the log-density.",
    ),
    _Function("logpdf_batch", "void", {"n": "size_t ", "x": _IN, "out": _OUT}, "x holds n points, one after another."),
    _Function(
        "rvs",
        "int",
        {"seed": "uint64_t ", "n": "size_t ", "out": _OUT},
        "Writes n exact, independent draws, one after another, and returns 0. Give each call its own seed.\n"
        "It returns 1 if this density has no exact draws in reach, and 2 if it gave up because the stored\n"
        "log Z is wrong. The draws that are missing are then NaN.",
    ),
)
_IN_FORTRAN = {
    "int": "integer(c_int)",
    "double": "real(c_double)",
    "size_t ": "integer(c_size_t), value :: {}",
    "uint64_t ": "integer(c_int64_t), value :: {}",
    _IN: "real(c_double), intent(in) :: {}(*)",
    _OUT: "real(c_double), intent(inout) :: {}(*)",
}
_EDGES = "The log-density is -infinity outside the bounds, where its gradient is 0. If x is not finite, both are NaN."


def check_name(name: str) -> None:
    # With the longest suffix, 50 characters reach Fortran's limit of 63.
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,49}", name):
        raise ValueError(f"name must be a letter, then up to 49 letters, digits or underscores, not {name!r}")


class Notes(NamedTuple):
    """What a caller must know of a row. Each file starts with it, as a comment."""

    columns: list[list[str]]  # the first line of each follows its place in x
    rules: list[str]
    codes: dict[Any, Any]  # as `fastbode.embed.codes` gives them


def quoted(text: str) -> str:
    """Percent-encoding leaves nothing that could end a comment, join lines or form a trigraph."""
    return urllib.parse.quote(text, safe=" ()[],+=:<>/", errors="backslashreplace")


def legend(name: object) -> str:
    return f'is "{quoted(str(name))}"'


def joint_notes(names: Names) -> Notes:
    return Notes([[legend(name)] for name in names or ()], [_EDGES], {})


def _about(title: str, notes: Notes, *, is_fortran: bool = False) -> list[str]:
    lines = []
    for at, (first, *rest) in enumerate(notes.columns):
        lines += [f"x({at + 1}) {first}" if is_fortran else f"x[{at}] {first}", *rest]
    return [title, "", *(lines or ["x holds the columns in the order of the fitted data."]), "", *notes.rules]


def c_comment(title: str, notes: Notes) -> str:
    first, *rest = _about(title, notes)
    return "\n".join([f"/* {first}", *(f" * {line}".rstrip() for line in rest), " */"])


def c_declarations(name: str) -> str:
    lines = ["#include <stddef.h>", "#include <stdint.h>", "", "#ifdef __cplusplus", 'extern "C" {', "#endif"]
    for suffix, returns, arguments, purpose in _FUNCTIONS:
        declared = ", ".join(kind + argument for argument, kind in arguments.items()) or "void"
        lines += ["/* " + purpose.replace("\n", "\n * ") + " */", f"{returns} {name}_{suffix}({declared});"]
    return "\n".join([*lines, "#ifdef __cplusplus", "}", "#endif"])


def header(name: str, notes: Notes) -> str:
    comment = c_comment("A probability density, declared by fastbode for C and C++.", notes)
    guard = f"FASTBODE_{name}_H"
    return f"{comment}\n#ifndef {guard}\n#define {guard}\n\n{c_declarations(name)}\n\n#endif\n"


def fortran_module(name: str, notes: Notes) -> str:
    about = _about("A probability density, declared by fastbode. Link with its C file.", notes, is_fortran=True)
    lines = [f"! {line}".rstrip() for line in [*about, "Many points are an array of shape (dim, n)."]]
    lines += [
        f"module {name}_module",
        "    use, intrinsic :: iso_c_binding, only: c_double, c_int, c_int64_t, c_size_t",
    ]
    lines += ["    implicit none", "    interface"]
    for suffix, returns, arguments, purpose in _FUNCTIONS:
        unit = "subroutine" if returns == "void" else "function"
        is_pure = returns == "void" or _OUT not in arguments.values()  # a pure function may change no argument
        words = "pure" * is_pure, _IN_FORTRAN.get(returns), unit, f"{name}_{suffix}({', '.join(arguments)}) &"
        opening = " ".join(filter(None, words))
        # Without its label, a name would reach the linker in lower case.
        body = [f'    bind(c, name="{name}_{suffix}")', "import"]
        body += [_IN_FORTRAN[kind].format(argument) for argument, kind in arguments.items()]
        block = [*(f"! {line}" for line in purpose.splitlines()), opening, *(f"    {line}" for line in body)]
        lines += [f"        {line}" for line in [*block, f"end {unit}"]]
    return "\n".join([*lines, "    end interface", "end module", ""])
