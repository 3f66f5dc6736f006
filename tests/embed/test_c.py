import ctypes
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from fastbode import Density, Mixture, embed

from .cases import KINDS, assert_matches, density, points

EXAMPLES = Path(__file__).parents[2] / "examples"
STRICT = ["-Wall", "-Wextra", "-Werror", "-pedantic"]


def build(compiler, folder, *arguments):
    if shutil.which(compiler) is None:
        pytest.skip(f"{compiler} is not installed")
    done = subprocess.run([compiler, *arguments], cwd=folder, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def library(model, folder, optimisation="-O2"):
    (folder / "model.c").write_text(embed.to_c(model, "model"), encoding="ascii")
    build("cc", folder, "-std=c99", *STRICT, optimisation, "-shared", "-fPIC", "model.c", "-o", "model.so", "-lm")
    loaded, doubles = ctypes.CDLL(str(folder / "model.so")), np.ctypeslib.ndpointer(np.float64, flags="C")
    loaded.model_logpdf.argtypes, loaded.model_grad_logpdf.argtypes = [doubles], [doubles, doubles]
    loaded.model_logpdf.restype = loaded.model_grad_logpdf.restype = ctypes.c_double
    loaded.model_logpdf_batch.argtypes = [ctypes.c_size_t, doubles, doubles]
    return loaded


@pytest.mark.parametrize("kind", KINDS)
def test_values_and_gradients_match_the_density(kind, tmp_path):
    model = density(kind)
    c, x = library(model, tmp_path), points(model.dim)
    x[-2:, 0] = np.nan, -np.inf
    gradients = x.copy()
    values = np.array([c.model_grad_logpdf(row, row) for row in gradients])
    assert c.model_dim() == model.dim
    assert_matches(model, x[:-2], values[:-2], gradients[:-2])
    assert np.isnan(values[-2:]).all() and np.isnan(gradients[-2:]).all()
    np.testing.assert_allclose([c.model_logpdf(row) for row in x], values, rtol=1e-6, atol=1e-6)

    batches = np.empty((4, len(x)))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda out: c.model_logpdf_batch(len(x), x, out), batches))
    np.testing.assert_allclose(batches, [values] * 4, rtol=1e-6, atol=1e-6)


def test_column_names_stay_inside_their_comment(tmp_path):
    names = ["*/ int oops; /*", "a\n#error b\\", "??/", "NAME_ /* @CONSTANTS */", "größe\0\ud800"]
    base = Mixture([1], np.zeros((1, 5)), [np.eye(5)])
    named = Density(base, [], [], columns=names)
    bodies = [embed.to_c(model).split("*/", 1)[1] for model in (named, Density(base, [], []))]
    assert bodies[0] == bodies[1]
    assert library(named, tmp_path, "-O0").model_logpdf(np.zeros(5)) == pytest.approx(-2.5 * np.log(2 * np.pi))


@pytest.mark.parametrize("name", ["", "1a", "_a", "a b", "a\n", "a();", "é", "a" * 51, None])
def test_a_name_must_be_an_identifier(name):
    with pytest.raises(ValueError, match="name must be a letter"):
        embed.to_c(density("unbounded"), name)


@pytest.mark.parametrize(
    ("compiler", "standard", "source"),
    [("cc", "c99", "score.c"), ("c++", "c++11", "score.cpp"), ("gfortran", "f2008", "score.f90")],
)
def test_the_example_programs_print_the_density(compiler, standard, source, tmp_path):
    model = density("bounded")
    (tmp_path / "model.c").write_text(embed.to_c(model, "model"))
    (tmp_path / "other.c").write_text(embed.to_c(density("unbounded"), "other"))
    build("cc", tmp_path, "-std=c99", *STRICT, "-c", "model.c", "other.c")
    build(
        compiler, tmp_path, f"-std={standard}", *STRICT, EXAMPLES / source, "model.o", "other.o", "-o", "score", "-lm"
    )
    printed = subprocess.run([tmp_path / "score"], input="0.5 -1\n1 1.5\n", capture_output=True, text=True, check=True)
    found = np.array(re.findall(r"\S+", printed.stdout), float).reshape(2, 3)
    assert_matches(model, [[0.5, -1], [1, 1.5]], found[:, 0], found[:, 1:])


def test_the_file_is_also_cpp_with_c_linkage(tmp_path):
    (tmp_path / "model.cpp").write_text(embed.to_c(density("bounded"), "model"))
    build("c++", tmp_path, "-std=c++11", *STRICT, "-shared", "-fPIC", "model.cpp", "-o", "model.so")
    assert ctypes.CDLL(str(tmp_path / "model.so")).model_dim() == 2
