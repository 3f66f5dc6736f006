"""One C file, from a model's constants and templates, and the parts that serve any model.

The shared templates are `maths.c` (elementary functions and the tile), `random.c`, `dense.c` and `point.c`.
"""

import importlib.resources
import math
from collections.abc import Iterable, Mapping
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastbode_kernels import seam
from fastbode_kernels.language.formulas import network, random
from fastbode_kernels.language.printing import as_c

from . import interface

_TYPES = {"float64": "double", "float32": "float", "int64": "long"}
_PER_LINE = 6
_TITLE = "A probability density, written by fastbode. C99 or C++; link with -lm. Any thread may call it at any time."
_INCLUDES = "#include <float.h>\n#include <math.h>\n#include <string.h>"
# GCC would use half of each AVX-512 register.
_FOR_GCC = "#if defined __AVX512F__ && __GNUC__ >= 8 && !defined __clang__ && !defined __INTEL_COMPILER\n{}\n#endif"
_OPENING = _FOR_GCC.format('#pragma GCC push_options\n#pragma GCC target("prefer-vector-width=512")')
_CLOSING = _FOR_GCC.format("#pragma GCC pop_options")


def _literal(value: Any) -> str:
    """NumPy prints the fewest digits that give back the same bits. -ffast-math would not respect an infinity."""
    if math.isinf(value):
        return "-" * bool(value < 0) + ("FLT_MAX" if isinstance(value, np.float32) else "DBL_MAX")
    return str(value) + "f" * isinstance(value, np.float32)


def array(name: str, values: NDArray[Any]) -> str:
    """A flat array. C has no empty ones, so those get a row of zeros."""
    flat = values.ravel() if values.size else np.zeros(math.prod(values.shape[1:]), values.dtype)
    with np.printoptions(legacy=False):
        cells = [_literal(value) for value in flat]
    lines = (", ".join(cells[first : first + _PER_LINE]) for first in range(0, len(cells), _PER_LINE))
    return f"ALIGNED static const {_TYPES[values.dtype.name]} {name}[] = {{\n    " + ",\n    ".join(lines) + "\n};"


def integers(values: Mapping[str, int]) -> str:
    """Not enumerations, which compilers warn of mixing."""
    return "\n".join(f"#define {name} {value}" for name, value in values.items())


def doubles(values: Mapping[str, float]) -> str:
    return "\n".join(f"static const double {name} = {_literal(float(value))};" for name, value in values.items())


def formulas(module: ModuleType, names: str) -> str:
    return "\n".join(as_c(name, getattr(module, name), vectorisable=True) for name in names.split())


def template(file: str, name: str = "") -> str:
    text = (importlib.resources.files(__package__) / file).read_text(encoding="ascii")
    return text.replace("NAME_", name + "_")


def c_file(name: str, notes: interface.Notes, parts: Iterable[str], tile: int | None = None) -> str:
    """`parts` define the functions of `interface`, and may use the shared templates. `tile` replaces its default."""
    kinds = " ".join(f"DO({kind})" for kind in range(len(network.ACTIVATIONS)))
    sections = [
        interface.c_comment(_TITLE, notes) + "\n" + _INCLUDES + "\n" + interface.c_declarations(name),
        _OPENING,
        *([integers({"TILE": tile})] if tile else []),
        template("maths.c"),
        integers({"GAMMA_BLOCK": seam.GAMMA_BLOCK, "DITHER_MASK": random.DITHER_MASK}),
        formulas(random, "normal_pair try_stretch dither"),
        template("random.c"),
        as_c("activate", network.ACTIVATIONS, vectorisable=True),
        as_c("activation_slope", network.ACTIVATION_SLOPES, vectorisable=True),
        f"#define EACH_ACTIVATION(DO) {kinds}",
        template("dense.c"),
        *parts,
        _CLOSING,
    ]
    return "\n\n".join(section.rstrip() for section in sections) + "\n"
