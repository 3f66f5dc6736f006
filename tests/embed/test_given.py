"""A conditional table model by every route."""

import ctypes
import functools
import shutil

import numba
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastbode
from fastbode import embed

from .tables import as_numbers, as_table
from .test_c import EXAMPLES, STRICT, batch, build, declared, run
from .test_table import assert_close, scores, two_sample_p

GIVEN, DRAWN = [1, 2, 4], [0, 3]
FORTRAN = """
program main
    use model_module
    implicit none
    real(c_double) :: rows(5, 8), one(8), many(8)
    integer :: i

    read (*, *) rows
    if (model_rvs(3_c_int64_t, 8_c_size_t, rows) /= 0) error stop
    do concurrent (i = 1:8)
        one(i) = model_logpdf(rows(:model_dim(), i))
        call model_logpdf_batch(1_c_size_t, rows(:, i), many(i:i))
    end do
    do i = 1, 8
        print *, one(i), many(i), rows(:, i)
    end do
end program
"""


@functools.cache
def detector():
    rng = np.random.default_rng(0)
    energy, angle, is_barrel = rng.uniform(1, 9, 1500), rng.uniform(0, 360, 1500), rng.random(1500) < 0.5
    table = pd.DataFrame(
        {
            "seen": energy + 3 * is_barrel + rng.normal(0, 0.3, 1500),
            "energy": energy,
            "part": np.where(is_barrel, "barrel", "cap"),
            "hits": rng.poisson(energy),
            "angle": np.where(rng.random(1500) < 0.1, np.nan, angle),
        }
    )
    settings = {"bounds": {"energy": (0, 10)}, "periods": {"angle": (0, 360)}, "effort": 0.1, "random_state": 0}
    density = fastbode.fit(table, given=["energy", "part", "angle"], **settings)
    return density, as_numbers(density, table)


@functools.cache
def line():
    x, noise = np.random.default_rng(0).normal(size=(2, 500))
    return fastbode.fit({"y": 2 * x + 0.1 * noise, "x": x}, given=["x"], effort=0.05, random_state=0)


@numba.njit
def _compiled(packed, seed, out):
    embed.rvs(packed, seed, out)


@pytest.fixture(scope="module")
def libraries(tmp_path_factory):
    folder = tmp_path_factory.mktemp("libraries")
    for case, density in {"detector": detector()[0], "line": line()}.items():
        (folder / "model.c").write_text(density.to_c("model"))
        build("cc", folder, *STRICT, "-shared", "-fPIC", "model.c", "-o", f"{case}.so", "-lm")
    return folder


def opened(path):
    return declared(ctypes.CDLL(path))


@pytest.fixture
def drawn(libraries):
    def drawn(route, rows):
        if route == "c":
            assert opened(libraries / "detector.so").model_rvs(3, len(rows), out := rows.copy()) == 0
        else:
            (_compiled if route == "njit" else embed.rvs)(embed.pack(detector()[0]), 3, out := rows.copy())
        return out

    return drawn


@pytest.mark.parametrize("route", ["python", "njit", "c"])
def test_draws_follow_the_given_values_and_ignore_the_other_cells(drawn, route):
    density, rows = detector()
    found, table = drawn(route, rows), as_table(density, rows)
    assert_array_equal(found[:, GIVEN], rows[:, GIVEN])
    expected = as_numbers(density, density.sample(given=table[list(density.given)], random_state=0))
    assert two_sample_p(density, found, expected) > 0.01
    assert np.std(found[:, 0] - rows[:, 1] - 3 * (table.part == "barrel")) < 0.3 * np.std(found[:, 0])
    blank = rows.copy()
    blank[:, DRAWN] = np.nan, np.inf
    assert_array_equal(drawn(route, blank), found)
    assert_array_equal(drawn(route, rows[:2]), found[:2])


@pytest.mark.parametrize("route", ["njit", "c"])
@pytest.mark.parametrize(
    ("column", "value", "is_taken"),
    [
        *((1, value, False) for value in (np.nan, np.inf, -0.1, 1e300)),
        *((2, value, False) for value in (np.nan, 0.5, 2, -2)),
        (4, -np.inf, False),
        (2, -1, True),
        (4, 725.0, True),
        (4, np.nan, True),
    ],
)
def test_a_given_value_stays_and_a_bad_one_spoils_only_its_row(drawn, route, column, value, is_taken):
    for size in (2, 40):  # C draws a few rows one at a time, and more in tiles
        rows = detector()[1][:size].copy()
        expected, rows[0, column] = drawn(route, rows), value
        found = drawn(route, rows)
        assert_array_equal(found[:, GIVEN], rows[:, GIVEN])
        assert_array_equal(found[1:], expected[1:])
        assert (np.isfinite if is_taken else np.isnan)(found[0, DRAWN]).all()


def test_scores_and_gradients_are_pythons(libraries):
    density, rows = detector()
    rows, c = rows[:100].copy(), opened(libraries / "detector.so")
    rows[0, 1], rows[1, 2] = 11, -1
    for found in (scores(embed.pack(density), rows), batch(c, rows), [c.model_logpdf(row) for row in rows]):
        assert_close(found, density.logpdf(as_table(density, rows)))
    density, x = line(), np.random.default_rng(0).normal(size=(20, 1)) * [2, 1] + 0.1
    for function in (
        functools.partial(embed.grad_logpdf, embed.pack(density)),
        opened(libraries / "line.so").model_grad_logpdf,
    ):
        slopes = x.copy()
        assert_close([function(row, row) for row in slopes], density.logpdf(x))
        assert_allclose(slopes, density.grad_logpdf(x), rtol=2e-3, atol=2e-3)


@pytest.mark.parametrize("part", ["source", "header", "fortran"])
def test_each_file_says_which_columns_are_given(part):
    lines = detector()[0].to_c(part=part).splitlines()
    assert [line.split('"')[1] for line in lines if line.endswith("which is given")] == ["energy", "part", "angle"]


def as_text(rows):
    return "".join(" ".join(map(str, row)) + "\n" for row in rows)


def test_fortran_draws_for_given_values_and_scores_in_do_concurrent(drawn, libraries, tmp_path):
    density, rows = detector()
    (tmp_path / "main.f90").write_text(density.to_c("model", part="fortran") + FORTRAN)
    build("gfortran", tmp_path, "-std=f2008", *STRICT, "main.f90", libraries / "detector.so", "-o", "main")
    found = run(tmp_path / "main", text=as_text(rows[:8]))
    assert_close(found[:, 2:], drawn("c", rows[:8]))
    assert_close(found[:, :2].T, [density.logpdf(as_table(density, found[:, 2:]))] * 2)


def test_one_build_of_a_program_runs_either_model(libraries, tmp_path):
    build("cc", tmp_path, *STRICT, EXAMPLES / "swap.c", "-o", "swap", "-ldl")
    for case, (density, rows) in {
        "line": (line(), np.c_[np.zeros(9), np.linspace(-1, 1, 9)]),
        "detector": detector(),
    }.items():
        shutil.copy(libraries / f"{case}.so", tmp_path / "model.so")
        found, expected = run(tmp_path / "swap", tmp_path / "model.so", "5", text=as_text(rows[:9])), rows[:9].copy()
        for seed, row in enumerate(expected, 5):
            embed.rvs(embed.pack(density), seed, row)
        assert_close(found, np.c_[density.logpdf(as_table(density, expected)), expected], atol=2e-3)
