"""The table model's kernels on the CPU."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

from fastbode._data.scores import Scores, count_edges
from fastbode._table.model.mixtures import logistic_shapes

from .contract import contract

TestCpu = contract("cpu")


@pytest.mark.parametrize("df", [5, 12, 1e6])
def test_a_components_cells_are_near_its_own(df):
    (slope, bend), edges = logistic_shapes(np.array(df)), np.linspace(-16, 16, 200)
    masses = np.diff(special.expit(slope * edges + bend * edges**3))
    assert np.abs(masses - np.diff(stats.t(df).cdf(edges))).sum() < 0.04


@pytest.mark.parametrize("n_edges", [0, 1, 2, 3, 7, 8, 100])
@pytest.mark.parametrize("n_points", [0, 1, 61])
def test_count_edges(n_edges, n_points):
    rng = np.random.default_rng(n_edges)
    edges = np.sort(rng.integers(-9, 9, n_edges)).astype(float)
    x = rng.choice(np.r_[-10:10:0.5, np.nan, np.inf, -np.inf], n_points)
    assert_array_equal(count_edges(edges, x), np.searchsorted(edges, x, "right"))


@pytest.mark.parametrize("n_knots", [2, 30])
def test_scores_integrate_their_slope(n_knots):
    rng = np.random.default_rng(0)
    scores = Scores.through(np.sort(rng.uniform(-3, 3, n_knots)), rng.uniform(0.1, 2, n_knots), -1.0)
    x = np.sort(np.r_[scores.knots, rng.uniform(-5, 5, 200)])
    slopes = np.interp(x, scores.knots, scores.slopes)
    areas = np.r_[0, np.cumsum(np.diff(x) * (slopes[1:] + slopes[:-1]) / 2)]
    values, found, bends = scores.apply(x)
    assert_allclose(values, areas - areas[x == scores.knots[0]] - 1, atol=1e-12)
    assert_allclose(found, slopes)
    assert_allclose(bends[:-1], np.diff(slopes) / np.diff(x), atol=1e-8)
