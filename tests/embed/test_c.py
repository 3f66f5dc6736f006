import ctypes
import functools
import io
import shutil
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from fastbode import Density, Mixture, embed
from fastbode._cli import main
from fastbode._export import source
from fastbode._joint.density import parts

from .. import reference
from ..models import random_mixture, random_network
from .cases import KINDS, assert_matches, crowded, density, points

EXAMPLES = Path(__file__).parents[2] / "examples"
STRICT = ["-Wall", "-Wextra", "-Werror", "-pedantic"]
DOUBLES = np.ctypeslib.ndpointer(np.float64, flags="C")


def build(compiler, folder, *arguments):
    if shutil.which(compiler) is None:
        pytest.skip(f"{compiler} is not installed")
    done = subprocess.run([compiler, *arguments], cwd=folder, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def load(text, flags):
    """It is linked without the flags: -ffast-math would there turn off denormals for this whole process."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "model.c").write_text(text, encoding="ascii")
        build("cc", folder, "-std=c99", *STRICT, *flags.split(), "-fPIC", "-c", "model.c")
        build("cc", folder, "-shared", "model.o", "-o", "model.so", "-lm")
        return ctypes.CDLL(f"{folder}/model.so")


@functools.cache
def library(model, flags="-O2"):
    return declared(load(embed.to_c(model, "model"), flags))


def declared(loaded):
    loaded.model_logpdf.argtypes, loaded.model_grad_logpdf.argtypes = [DOUBLES], [DOUBLES, DOUBLES]
    loaded.model_logpdf.restype = loaded.model_grad_logpdf.restype = ctypes.c_double
    loaded.model_logpdf_batch.argtypes = [ctypes.c_size_t, DOUBLES, DOUBLES]
    loaded.model_rvs.argtypes = [ctypes.c_uint64, ctypes.c_size_t, DOUBLES]
    return loaded


def batch(c, x):
    """One more place than it may write."""
    out = np.full(len(x) + 1, 7.0)
    c.model_logpdf_batch(len(x), np.ascontiguousarray(x), out)
    assert out[-1] == 7
    return out[:-1]


def draw(c, seed, n, status=0):
    out = np.full((n + 1, c.model_dim()), 7.0)
    assert c.model_rvs(seed, n, out) == status
    assert (out[-1] == 7).all()
    return out[:-1]


@pytest.mark.parametrize("kind", KINDS)
def test_values_and_gradients_match_the_density(kind):
    check_scores(density(kind), library(density(kind)))


def check_scores(model, c):
    x = points(model.dim)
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


def check_draws(model, c):
    tilted = parts(model).model
    expected = reference.rejection_draws(tilted.but(ceiling=tilted.envelope), 2**40 + 5, 1000)
    assert len(expected) > 10
    np.testing.assert_allclose(draw(c, 2**40 + 5, len(expected)), expected, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("flags", ["-O0", "-O3 -march=native", "-O3 -march=native -ffast-math"])
def test_other_flags_give_the_same_results(flags):
    model = density("wide")
    check_scores(model, library(model, flags))
    check_draws(model, library(model, flags))


def test_an_unbounded_network_survives_fast_math():
    check_scores(density("unbounded"), library(density("unbounded"), "-O2 -ffast-math"))


@pytest.mark.parametrize("flags", ["-O2", "-O3 -march=native"])
def test_a_batch_keeps_its_accuracy_at_narrow_components_and_far_points(flags):
    model, rng = crowded(), np.random.default_rng(0)
    text, c = embed.to_c(model), library(model, flags)
    assert 0 < int(text.split("#define N_SINGLES ")[1].split()[0]) < 70
    spreads = 10.0 ** rng.choice([-5, 0, 0, 1, 3, 8, 20, 45, 100], (1000, 1))
    x = model.base.means[rng.integers(70, size=1000)] + spreads * rng.normal(size=(1000, 3))
    found, expected = batch(c, x), reference.log_unnormalised(parts(model).model, x)
    np.testing.assert_allclose(found, expected, rtol=2e-6, atol=2e-4)
    np.testing.assert_allclose([c.model_logpdf(row) for row in x], expected, rtol=2e-6, atol=2e-4)
    assert (batch(c, np.array([[1e300, -1e300, 1e300], [-1e300, 1e300, 0]])) < found.min()).all()
    for rows in (slice(0), slice(1), slice(5, 38), rng.permutation(1000)):
        np.testing.assert_array_equal(batch(c, x[rows]), found[rows])
    np.testing.assert_allclose(
        draw(c, 3, 500) - 1e6, reference.base_draws(model.base, 3, np.arange(500), 0) - 1e6, 1e-3, 1e-4
    )


def test_rows_whose_distance_overflows_float32():
    model = Density(random_mixture(rng := np.random.default_rng(0), 3, 9, 3.0), [], [])
    x = rng.normal(size=(200, 3)) * 10.0 ** rng.choice([0, 14, 19, 30, 39, 100], (200, 1))
    expected = reference.log_base(model.base, x)
    np.testing.assert_allclose(batch(library(model, "-O0"), x), expected, rtol=2e-6, atol=2e-4)


@pytest.mark.parametrize("kind", ["bounded", "base alone", "wide", "past the stack"])
def test_draws_match_the_reference(kind):
    check_draws(density(kind), library(density(kind)))


def test_a_conditional_draws_too():
    model = density("bounded").conditional({1: 0.5}, random_state=0)
    check_draws(model, library(model, "-O0"))


def two_sample_p(model, a, b):
    """Kolmogorov-Smirnov tests of each column and of the log-density, with Bonferroni's correction."""
    a, b = (np.c_[rows, model.logpdf(rows)] for rows in (a, b))
    return stats.ks_2samp(a, b, method="asymp").pvalue.min() * a.shape[1]


@pytest.mark.parametrize("kind", ["bounded", "wide"])
def test_draws_pass_a_two_sample_test_that_the_base_fails(kind):
    model = density(kind)
    draws = draw(library(model), 1, 40_000)
    assert two_sample_p(model, draws, model.rvs(40_000, random_state=0)) > 0.01
    assert two_sample_p(model, draws, model.truncate(0).rvs(40_000, random_state=0)) < 1e-6
    assert len(np.unique(draws[:, 0])) == len(draws)
    ranks = stats.rankdata(draws[:, 0])
    assert max(abs(np.corrcoef(ranks[lag:], ranks[:-lag])[0, 1]) for lag in range(1, 40)) < 4.5 / 200


def test_draws_depend_on_the_seed_alone():
    c, seeds = library(density("bounded")), [0, 1, 2**32, 2**64 - 1]
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda seed: draw(c, seed, 2000), seeds))
    assert len(np.unique(np.array(found)[:, :, 0])) == 8000
    for seed, draws, n in zip(seeds, found, (0, 1, 33, 2000), strict=True):
        np.testing.assert_array_equal(draw(c, seed, n), draws[:n])


@pytest.mark.parametrize("kind", ["unbounded", "varied"])
def test_draws_out_of_reach_give_a_code_and_nan(kind):
    c = library(density(kind))
    assert np.isnan(draw(c, 0, 5, status=1)).all()
    draw(c, 0, 0, status=1)


def test_rejection_gives_up_when_log_z_is_wrong():
    """Bounds that hold none of the base, under the log Z of no bounds."""
    saved = parts(Density(Mixture([1], [[0]], [[[1]]]), [], []))
    wrong = Density._of(saved._replace(model=saved.model.but(limits=np.array([[50.0], [60.0]]))))
    assert np.isnan(draw(library(wrong, "-O0"), 0, 5, status=2)).all()


def test_the_elementary_functions_match_numpy():
    line, positive, turns = np.linspace(-80, 80, 4001), np.geomspace(1e-20, 1e38, 4001), np.linspace(-30, 30, 4001)
    both = np.r_[line, positive[positive < 1], -positive[positive < 1]]
    cases = {
        "vector_exp": (np.exp, both, 0),
        "exp_of_gap": (np.exp, np.linspace(-60, 0, 4001), 1e-9),
        "vector_expm1": (np.expm1, both, 0),
        "vector_tanh": (np.tanh, both * 10, 0),
        "vector_log": (np.log, positive, 0),
        "vector_log1p": (np.log1p, np.r_[positive, np.linspace(-0.999, 0, 999)], 2e-16),
        "vector_sqrt": (np.sqrt, np.r_[0, positive], 0),
        "sin_turns": (lambda x: np.sin(2 * np.pi * x), turns, 3e-7),
        "cos_turns": (lambda x: np.cos(2 * np.pi * x), turns, 3e-7),
    }
    text = "".join(f"#include <{name}.h>\n" for name in ("math", "stdint", "string")) + source.template("maths.c")
    text += "".join(f"void all_{f}(int n, float *x) {{ while (n--) x[n] = {f}(x[n]); }}\n" for f in cases)
    c = load(text, "-O2")
    for name, (function, x, error) in cases.items():
        found = np.float32(x)
        expected = function(np.float64(found))
        getattr(c, f"all_{name}")(len(found), found.ctypes)
        np.testing.assert_allclose(found, expected, 5e-7, error, err_msg=name)


def test_column_names_stay_inside_their_comment():
    names = ["*/ int oops; /*", "a\n#error b\\", "??/", "NAME_ /* @CONSTANTS */", "größe\0\ud800"]
    base = Mixture([1], np.zeros((1, 5)), [np.eye(5)])
    named = Density(base, [], [], columns=names)
    bodies = [embed.to_c(model).split("*/", 1)[1] for model in (named, Density(base, [], []))]
    assert bodies[0] == bodies[1]
    headers = [embed.to_c(model, part="header").split("*/", 1)[1] for model in (named, Density(base, [], []))]
    assert headers[0] == headers[1]
    modules = [embed.to_c(model, part="fortran").splitlines() for model in (named, Density(base, [], []))]
    statements = [[line for line in module if not line.startswith("!")] for module in modules]
    assert statements[0] == statements[1]
    assert library(named, "-O0").model_logpdf(np.zeros(5)) == pytest.approx(-2.5 * np.log(2 * np.pi))


@pytest.mark.parametrize("name", ["", "1a", "_a", "a b", "a\n", "a();", "é", "a" * 51, None])
@pytest.mark.parametrize("part", ["source", "header", "fortran"])
def test_a_name_must_be_an_identifier(name, part):
    with pytest.raises(ValueError, match="name must be a letter"):
        embed.to_c(density("unbounded"), name, part=part)


def test_an_unknown_part_is_refused():
    with pytest.raises(ValueError, match="part must be 'source', 'header' or 'fortran', not 'h'"):
        embed.to_c(density("unbounded"), part="h")


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """What the examples' comments ask for, and a second model with the longest name, in mixed case."""
    folder = tmp_path_factory.mktemp("exported")
    for kind, name, stem in (("bounded", "model", "model"), ("unbounded", "Ab" * 25, "other")):
        density(kind).save(folder / "model.npz")
        files = {"-o": f"{stem}.c", "--header": f"{stem}.h", "--fortran": f"{stem}_module.f90"}
        flags = [word for flag, file in files.items() for word in (flag, str(folder / file))]
        assert main(["export-c", str(folder / "model.npz"), "--name", name, *flags]) == 0
    build("cc", folder, "-std=c99", *STRICT, "-c", "model.c", "other.c")
    return folder


def run(*command, text=""):
    printed = subprocess.run(command, input=text, capture_output=True, text=True, check=True)
    return np.loadtxt(io.StringIO(printed.stdout))


@pytest.mark.parametrize(
    ("compiler", "standard", "file"),
    [("cc", "c99", "score.c"), ("c++", "c++11", "score.cpp"), ("gfortran", "f2008", "score.f90")],
)
def test_the_example_programs_score_and_draw(compiler, standard, file, exported):
    model, program = density("bounded"), exported / f"{file}.out"
    sources = [*["model_module.f90"] * (compiler == "gfortran"), EXAMPLES / file, "model.o", "other.o"]
    build(compiler, exported, f"-std={standard}", *STRICT, "-I.", *sources, "-o", program, "-lm")
    found = run(program, text="0.5 -1\n1 1.5\n")
    assert_matches(model, [[0.5, -1], [1, 1.5]], found[:, 0], found[:, 1:])
    found = run(program, "50", str(2**40))
    np.testing.assert_allclose(found[:, 1:], draw(library(model), 2**40, 50), rtol=1e-5, atol=1e-6)
    np.testing.assert_allclose(found[:, 0], model.logpdf(found[:, 1:]), rtol=2e-6, atol=2e-5)


def test_fortran_takes_the_longest_name_in_mixed_case(exported):
    name = "Ab" * 25
    calls = f"print *, {name}_logpdf([0.5d0])\nprint *, {name}_rvs(0_c_int64_t, 1_c_size_t, x)"
    (exported / "other.f90").write_text(f"use {name}_module\nreal(c_double) :: x(1)\n{calls}\nend\n")
    build("gfortran", exported, "-std=f2008", *STRICT, "other_module.f90", "other.f90", "other.o", "-o", "other")
    assert run(exported / "other") == pytest.approx([density("unbounded").logpdf(0.5), 1], abs=1e-5)


def test_the_file_is_also_cpp_with_c_linkage(exported):
    (exported / "both.cpp").write_text('#include "model.h"\n#include "model.h"\n#include "model.c"\n')
    build("c++", exported, "-std=c++11", *STRICT, "-O3", "-shared", "-fPIC", "both.cpp", "-o", "both.so")
    assert ctypes.CDLL(str(exported / "both.so")).model_dim() == 2


def test_wide_models_run_on_a_small_stack(tmp_path):
    """Tiles of the widest network alone would take 1 MB."""
    rng = np.random.default_rng(0)
    networks = [random_network(rng, 20, (4096, 1)), random_network(rng, 20, (232,), features="fourier")]
    model = Density(random_mixture(rng, 20, 40), networks, [0.1, 0.1], ceiling=0.0, random_state=0)
    (tmp_path / "model.c").write_text(embed.to_c(model, "model"))
    (tmp_path / "model.h").write_text(embed.to_c(model, "model", part="header"))
    build("cc", tmp_path, "-O1", "-I.", EXAMPLES / "score.c", "model.c", "-o", "score", "-lm")
    found = run("sh", "-c", 'ulimit -s 128 && exec env -i "$0" 40 0', tmp_path / "score")
    np.testing.assert_allclose(found[:, 0], model.logpdf(found[:, 1:]), rtol=2e-6, atol=2e-5)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("-o old.c --header ./old.c", "a file of its own"),
        ("--fortran -", "a file of its own"),
        ("-o old.c --header model.npz", "give --header another name"),
        ("-o old.c --fortran .", "--fortran needs a file name"),
        ("-o old.c --header missing/model.h", "no such folder"),
    ],
)
def test_the_command_refuses_bad_outputs_and_changes_nothing(flags, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    density("unbounded").save("model.npz")
    Path("old.c").write_text("old")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert main(["export-c", "model.npz", *flags.split()]) != 0
    assert message in capsys.readouterr().err
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
