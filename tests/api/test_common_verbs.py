"""What both densities offer, under the same names."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastbode


@pytest.fixture(scope="module", params=["joint", "table"])
def density(request):
    rng = np.random.default_rng(0)
    x, settings = rng.uniform(0, 4, 1500), {"bounds": {"x": (0, 4)}, "random_state": 0}
    table = pd.DataFrame({"y": 3 * x + rng.normal(0, 0.2, 1500), "x": x})
    if request.param == "table":
        return fastbode.fit(table, **settings)
    return fastbode.BoostedDensity(**settings).fit(table).density_


def test_scores(density):
    assert density.bounds == {"x": (0, 4)} and density.columns == ("y", "x")
    assert density.pdf({"x": 1.0, "y": 3.0}) == density.pdf([3.0, 1.0]) > 100 * density.pdf([1.0, 3.0])
    rows = density.rvs(50, 0)
    assert_allclose(density.pdf(rows), np.exp(density.logpdf(rows)), 1e-5)
    assert_array_equal(density.truncate(99).logpdf(rows), density.logpdf(rows))


def test_draws(density):
    assert_array_equal(density.sample(20, random_state=1), density.rvs(20, 1))
    y, x = np.asarray(density.sample(400, given={"x": 2.5}, random_state=0)).T
    assert (x == 2.5).all() and y.mean() == pytest.approx(7.5, abs=0.1)


def test_chains(density):
    chains, placed = (density.metropolis(40, 200, thin=4, random_state=0, on_device=flag) for flag in (False, True))
    assert chains.draws.shape == (40, 50, 2) and chains.draws[..., 1].mean() == pytest.approx(2, abs=0.2)
    assert_array_equal(chains.draws, placed.draws)
    with pytest.warns(UserWarning, match="have not mixed"):
        density.metropolis(40, 200, scale=1e-3, jump_probability=0, random_state=0, on_device=True)


@pytest.mark.parametrize("part", ["source", "header", "fortran"])
def test_export(density, part):
    assert "own_logpdf" in density.to_c("own", part=part) == fastbode.embed.to_c(density, "own", part=part)
