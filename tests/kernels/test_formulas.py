"""Every formula, found by looking, means the same in NumPy and in print. The contract checks what it means."""

import ctypes
import importlib
import inspect
import math
import pkgutil

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastbode_kernels.language import formulas
from fastbode_kernels.language.formulas.mixture import log_term
from fastbode_kernels.language.formulas.network import ACTIVATION_SLOPES, ACTIVATIONS
from fastbode_kernels.language.operations import Double, Single, select
from fastbode_kernels.language.printing import argument_types, as_c, as_python
from fastbode_kernels.layout import ACTIVATION_NAMES

from .. import reference
from ..embed.test_c import STRICT, build
from ..models import random_mixture


def outside(x: Single) -> Single:
    return select((x <= -1.0) | (x >= 1.0), -math.inf, 2.0 / x)


FORMULAS = {"outside": outside} | {
    name: function
    for module in pkgutil.iter_modules(formulas.__path__, f"{formulas.__name__}.")
    if not module.name.endswith(("language", "printing"))
    for name, function in inspect.getmembers(importlib.import_module(module.name), inspect.isfunction)
    if function.__module__ == module.name and not name.startswith("_")
}
C_HEAD = """#include <math.h>
static float sin_turns(float x) { return (float)sin(6.283185307179586 * x); }
static float cos_turns(float x) { return (float)cos(6.283185307179586 * x); }
static double wide_log1p(double x) { return log1p(x); }
#ifdef __cplusplus
extern "C"
#endif
void call(int which, const double *x, double *out);
"""
PYTHON_NAMES = {
    "sin_turns": lambda x: np.sin(math.tau * x),
    "cos_turns": lambda x: np.cos(math.tau * x),
    "wide_log1p": np.log1p,
}


def cases(formula):
    """Arguments inside the formula's domain, and NumPy's results for them."""
    dtypes, found = argument_types(formula).values(), []
    for row in np.float32(np.random.default_rng(0).uniform(-0.7, 1.5, (200, len(dtypes)))):
        arguments = [
            value > 0 if dtype == "bool" else np.dtype(dtype).type(value)
            for value, dtype in zip(row, dtypes, strict=True)
        ]
        try:
            with np.errstate(all="raise"):
                results = formula(*arguments)
        except FloatingPointError:
            continue
        found.append((arguments, results if isinstance(results, tuple) else (results,)))
    assert len(found) > 30
    return found


@pytest.mark.parametrize("name", FORMULAS)
def test_printed_python_gives_the_values_and_types_of_numpy(name):
    printed = as_python(FORMULAS[name], **PYTHON_NAMES)
    for arguments, expected in cases(FORMULAS[name]):
        found = printed(*map(float, arguments))
        found = found if isinstance(found, tuple) else (found,)
        assert [value.dtype for value in found] == [value.dtype for value in expected]
        assert_allclose(np.float64(found), np.float64(expected), 2e-5, 2e-6)


@pytest.mark.parametrize(("compiler", "standard", "source"), [("cc", "c99", "all.c"), ("c++", "c++11", "all.cpp")])
def test_printed_c_is_clean_and_gives_the_values_of_numpy(compiler, standard, source, tmp_path):
    text, calls = "\n".join(as_c(*item) for item in FORMULAS.items()), []
    assert "if (" not in text
    for which, (name, formula) in enumerate(FORMULAS.items()):
        arguments, results = cases(formula)[0]
        call = f"{name}(" + ", ".join(f"x[{at}]" for at in range(len(arguments)))
        kinds = [{"float32": "float", "float64": "double", "bool": "int"}[value.dtype.name] for value in results]
        body = "".join(f"{kind} r{at}; " for at, kind in enumerate(kinds))
        body += f"r0 = {call});" if len(kinds) == 1 else call + "".join(f", &r{at}" for at in range(len(kinds))) + ");"
        calls.append(f"if (which == {which}) {{ {body}" + "".join(f" out[{at}] = r{at};" for at in range(len(kinds))))
    (tmp_path / source).write_text(
        f"{C_HEAD}{text}void call(int which, const double *x, double *out) {{\n" + "}\n".join(calls) + "}}\n"
    )
    build(compiler, tmp_path, f"-std={standard}", *STRICT, "-shared", "-fPIC", source, "-o", "all.so", "-lm")
    call = ctypes.CDLL(str(tmp_path / "all.so")).call
    call.argtypes = [ctypes.c_int, *[np.ctypeslib.ndpointer(np.float64)] * 2]
    for which, (name, formula) in enumerate(FORMULAS.items()):
        for arguments, expected in cases(formula):
            call(which, np.float64(arguments), found := np.empty(len(expected)))
            assert_allclose(found, np.float64(expected), 2e-5, 2e-6, err_msg=name)


@pytest.mark.parametrize(("kind", "name"), list(enumerate(ACTIVATION_NAMES)))
def test_activations_and_their_slopes_match_the_reference(kind, name):
    x = np.linspace(-12, 12, 50)
    expected = reference.ACTIVATIONS[name](x), reference.SLOPES[name](x)
    assert_allclose([h := ACTIVATIONS[kind](x), ACTIVATION_SLOPES[kind](h)], expected, 1e-9, 1e-15)
    activate, slope = as_python(ACTIVATIONS), as_python(ACTIVATION_SLOPES)
    assert_allclose([[activate(kind, v) for v in x], [slope(kind, v) for v in h]], expected, 1e-6, 2e-7)


def test_the_student_term_on_arrays_matches_the_reference():
    base, x = random_mixture(np.random.default_rng(0), 3, 3, [0.7, 30, np.inf]), np.array([0.3, -2.0, 40.0])
    distances = ((base._packed.whiteners @ np.r_[x, 1]) ** 2).sum(axis=1)
    found = log_term(distances, *base._packed.components.T[:3])
    assert_allclose(found, reference.component_terms(base, x[None])[0], 1e-12)


def test_a_formula_that_no_target_could_run_is_refused():
    def mixes(x: Single, y: Double):
        return x * y

    def branches(x: Single):
        return x if x > 0.0 else -x

    def has_no_type(x: Single):
        return select(x > 0.0, 1.0, 0.0)

    for formula, message in ((mixes, "mixes float32"), (branches, "cannot branch"), (has_no_type, "no precision")):
        with pytest.raises(TypeError, match=message):
            as_c("f", formula)
