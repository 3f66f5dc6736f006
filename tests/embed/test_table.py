"""The table model by every route."""

import functools
import pickle
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, stats

import fastbode
from fastbode import embed
from fastbode._table.density import parts_of

from .tables import HOSTILE, KINDS, as_numbers, as_table, model, scored_rows, wild_rows
from .test_c import EXAMPLES, STRICT, batch, build, draw, library, run

FLAGS = {"saved": "-O0", "odd": "-O1", "smooth": "-O0"}
CHECKS = ["-fsanitize=bounds,float-cast-overflow,signed-integer-overflow", "-fno-sanitize-recover=all"]
assert_close = functools.partial(assert_allclose, rtol=1e-5, atol=2e-4)


@numba.njit
def scores(packed, x):
    return np.array([embed.logpdf(packed, row) for row in x])


def numba_draws(packed, seed, n):
    embed.rvs(packed, seed, out := np.empty((n, packed.dim)))
    return out


def by_each_route(kind, x):
    c = library(model(kind), FLAGS[kind])
    return [scores(embed.pack(model(kind)), x), batch(c, x), np.array([c.model_logpdf(row) for row in x])]


def test_the_cases_hold_every_sort_of_part():
    saved, odd, smooth = (parts_of(model(kind)).model for kind in KINDS)
    assert len(saved.orders) > 1 and saved.has_gaps.any() and smooth.is_smooth
    assert all(each.orders[0].mixtures and each.orders[0].n_rounds for each in (saved, odd, smooth))
    marginals = [*saved.marginals, *odd.marginals]
    assert any(marginal.spikes[1].max(initial=0) > 1 for marginal in marginals)
    assert any(marginal.floor == 0 for marginal in marginals)
    assert any(marginal.has_cells and marginal.column.is_circular for marginal in marginals)
    assert any(marginal.has_cells and marginal.column.high == 100 for marginal in marginals)
    assert {bool(marginal.column.step) for marginal in marginals if marginal.has_number and marginal.n_states > 1} == {
        0,
        1,
    }


@pytest.mark.parametrize("kind", KINDS)
def test_every_route_gives_the_models_values(kind):
    x, expected = scored_rows(kind)
    assert np.isneginf(expected).any() and not np.isnan(expected).any()
    for found in by_each_route(kind, x):
        assert_close(found, expected)


@pytest.mark.parametrize("kind", KINDS)
def test_wild_numbers_score_as_in_the_model_and_wrong_ones_give_nan(kind):
    x, own, codec = wild_rows(kind), parts_of(model(kind)).model, parts_of(model(kind)).codec
    is_wrong_code = np.array(codec.kinds) == "category"
    is_wrong_code = is_wrong_code & ~np.isnan(x) & ((x != x.round()) | (x < -1) | (x >= codec.n_levels))
    is_valid = ~(np.isinf(x) | (np.isnan(x) & ~own.has_gaps) | is_wrong_code).any(axis=1)
    rows, (low, high) = own.schema.wrapped(np.where(is_valid[:, None], x, 0)), own.schema.limits
    is_scored, expected = is_valid & ((rows >= low) & (rows <= high) | np.isnan(rows)).all(axis=1), np.empty(len(x))
    expected[:] = np.where(is_valid, -np.inf, np.nan)
    expected[is_scored] = model(kind)._device.score(own.packed, rows[is_scored])
    assert min(is_scored.sum(), (~is_valid).sum()) > 50
    for found in by_each_route(kind, x):
        # Further out than this, a cell's width is rounding noise.
        assert_close(np.maximum(found, -1e4), np.maximum(expected, -1e4), rtol=1e-4)
        assert_array_equal(np.isfinite(found), is_scored)


@pytest.fixture(scope="module")
def checked(tmp_path_factory):
    """A model whose C stops at any index that is out of bounds."""
    folder = tmp_path_factory.mktemp("checked")
    for part, file in (("source", "model.c"), ("header", "model.h"), ("fortran", "model_module.f90")):
        (folder / file).write_text(model("odd").to_c("model", part=part), encoding="ascii")
    build("cc", folder, *CHECKS, "-c", "model.c")
    return folder


@pytest.mark.parametrize(("compiler", "file"), [("cc", "score.c"), ("c++", "score.cpp"), ("gfortran", "score.f90")])
def test_the_example_programs_stay_in_bounds_on_wild_rows(compiler, file, checked):
    density, x = model("odd"), wild_rows("odd")
    sources = [*["model_module.f90"] * (compiler == "gfortran"), EXAMPLES / file, "model.o"]
    build(compiler, checked, *CHECKS, *STRICT, "-I.", *sources, "-o", "score", "-lm")
    found = run(checked / "score", text="".join(" ".join(map(str, row)) + "\n" for row in x))
    assert_close(found[:, 0], by_each_route("odd", x)[2], rtol=1e-4)
    assert np.isnan(found[:, 1:]).all()
    found = run("sh", "-c", 'ulimit -s 256 && exec env -i "$0" 40 0', checked / "score")
    assert_close(found[:, 0], density.logpdf(as_table(density, found[:, 1:])))


def test_gradients_match_the_model():
    density, (x, expected) = model("smooth"), scored_rows("smooth")
    x, expected = np.r_[x, np.full((1, density.dim), np.nan)], np.r_[expected, np.nan]
    packed, c = embed.pack(density), library(density, FLAGS["smooth"])
    for function in (functools.partial(embed.grad_logpdf, packed), c.model_grad_logpdf):
        gradients = x.copy()
        assert_close([function(row, row) for row in gradients], expected)
        assert_allclose(gradients[:-1], density.grad_logpdf(x[:-1]), rtol=2e-3, atol=2e-3)
        assert np.isnan(gradients[-1]).all()


def test_what_a_table_model_lacks_is_refused():
    packed, x = embed.pack(model("saved")), scored_rows("saved")[0][0].copy()
    with pytest.raises(ValueError, match="every column must be real"):
        embed.grad_logpdf(packed, x, x)
    with pytest.raises(TypeError, match="rvs draws from it exactly"):
        embed.metropolis(packed, x, 1, 1.0, 0)
    with pytest.raises(ValueError, match="one value for each"):
        scores(packed, np.zeros((1, 2)))
    with pytest.raises(TypeError, match="a Density or a TableDensity, not str"):
        embed.codes("model.npz")


def two_sample_p(density, a, b):
    """Kolmogorov-Smirnov tests of each column, with a gap as its lowest value, and of the log-density."""
    a, b = (np.c_[np.nan_to_num(x, nan=-1e30).round(6), density.logpdf(as_table(density, x))] for x in (a, b))
    return stats.ks_2samp(a, b, method="asymp").pvalue.min() * a.shape[1]


@pytest.mark.parametrize("kind", KINDS)
def test_draws_pass_a_two_sample_test_that_independent_columns_fail(kind):
    density, size = model(kind), 5000
    expected = as_numbers(density, density.sample(size, random_state=0))
    drawn = numba_draws(embed.pack(density), 1, size), draw(library(density, FLAGS[kind]), 1, size)
    assert all(two_sample_p(density, each, expected) > 0.01 for each in drawn)
    assert two_sample_p(density, np.random.default_rng(0).permuted(drawn[0], axis=0), expected) < 1e-6
    # With one seed the routes use the same uniforms, which is a far sharper test.
    own = parts_of(density).model.draw(density._device, size, 1)
    assert all(np.isclose(each, own, 1e-3, 1e-3, equal_nan=True).all(axis=1).mean() > 0.99 for each in drawn)


def test_results_depend_on_neither_the_batch_nor_the_thread():
    density, x = model("odd"), scored_rows("odd")[0]
    c, packed = library(density, FLAGS["odd"]), pickle.loads(pickle.dumps(embed.pack(density)))
    found = batch(c, x)
    for rows in (slice(0), slice(1), slice(5, 38), np.random.default_rng(0).permutation(len(x))):
        assert_array_equal(batch(c, x[rows]), found[rows])
    for function in (functools.partial(draw, c), functools.partial(numba_draws, packed)):
        with ThreadPoolExecutor(4) as pool:
            draws = list(pool.map(function, range(4), [300] * 4))
        assert len(np.unique(np.array(draws)[:, :, density.columns.index("score")])) == 1200
        for seed, n in enumerate((0, 1, 33, 300)):
            assert_array_equal(function(seed, n), draws[seed][:n])


def test_scipy_integrates_it():
    density, row = model("smooth"), scored_rows("smooth")[0][0]
    found = integrate.quad(embed.low_level_callable(density), -180, 180, tuple(row[1:]), epsabs=0, epsrel=2e-3)[0]
    grid = np.c_[np.arange(-180, 180, 0.25), np.tile(row[1:], (1440, 1))]
    assert found == pytest.approx(np.exp(density.logpdf(grid)).sum() * 0.25, rel=2e-3)


def test_names_and_levels_stay_inside_their_comment():
    density = model("odd")
    assert embed.codes(density)[HOSTILE[0]] == [*HOSTILE, "rare", "rarer", "declared"]
    for part in ("source", "header"):
        comment, code = density.to_c(part=part).split("*/", 1)
        assert '6 is "declared"' in comment and "in seconds from 202" in comment and "oops" not in code
    text = density.to_c(part="fortran")
    assert all(line.startswith("!") for line in text.splitlines() if "oops" in line or "error" in line)


@pytest.mark.parametrize(("compiler", "language"), [("clang", "-xc -std=c99"), ("c++", "-xc++ -std=c++11")])
def test_other_compilers_take_the_file(compiler, language, tmp_path):
    (tmp_path / "model.c").write_text(model("smooth").to_c())
    build(compiler, tmp_path, *language.split(), *STRICT, "-fsyntax-only", "model.c")


def test_codes_number_each_kind_of_time():
    steps = np.random.default_rng(0).integers(300, size=100)
    days = pd.date_range("2024-01-01", periods=300, tz="Europe/Oslo")[steps]
    table = pd.DataFrame({"day": days, "wait": pd.to_timedelta(steps[::-1], "ms"), "gaps": np.nan})
    density = fastbode.fit(table, effort=0.05, random_state=0)
    codes, first = embed.codes(density), pd.Timestamp("2023-04-09")
    assert codes["day"] == (first, np.timedelta64(1, "D")) and codes["wait"] == (0, np.timedelta64(1, "ms"))
    x = np.c_[(days.tz_localize(None) - first).days, steps[::-1], table.gaps][:, : density.dim]
    assert_close(scores(embed.pack(density), x), density.logpdf(table))
    assert "in Europe/Oslo" in density.to_c(part="header")
