"""Large mixtures, most of whose components are scored in float32, stay within 5e-4 nats of float64."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

from fastbode import Density, Mixture
from fastbode._mixture.mixture import packed_base
from fastbode_kernels.cpu.device import Cpu
from fastbode_kernels.seam import Shortcuts

from .. import reference
from ..models import random_mixture


def awkward(rng, dim, size, width, offset, thinness, df):
    """Components of about this width, this far from zero, and this much thinner in one direction."""
    turns = np.linalg.qr(rng.normal(size=(size, dim, dim)))[0]
    widths = width * np.exp(rng.normal(0, 0.5, (size, 1, dim))) * np.r_[thinness, np.ones(dim - 1)]
    scales = (turns * widths) @ (turns * widths).transpose(0, 2, 1)
    return Mixture(np.exp(rng.normal(0, 2, size)), offset + rng.normal(size=(size, dim)), scales, rng.choice(df, size))


def exact(base, x):
    """The log-density and its gradient. SciPy would refuse the thinnest of these components."""
    factors, dim = np.linalg.cholesky(base.scale_matrices), base.dim
    white = np.linalg.solve(factors, (x[:, None] - base.means).transpose(1, 2, 0))
    distances, df = np.square(white).sum(axis=1).T, np.minimum(base.df, 1e9)
    shapes = special.gammaln((df + dim) / 2) - special.gammaln(df / 2) - dim / 2 * np.log(df / 2)
    falls = np.where(np.isinf(base.df), distances / 2, (df + dim) / 2 * np.log1p(distances / df) - shapes)
    terms = np.log(base.weights) - np.log(np.einsum("kii->ki", factors) * np.sqrt(2 * np.pi)).sum(axis=1) - falls
    pulls = special.softmax(terms, axis=1) * (1 + dim / base.df) / (1 + distances / base.df)
    return special.logsumexp(terms, axis=1), -np.einsum("nk,kin->ni", pulls, np.linalg.solve(factors.mT, white))


@pytest.mark.parametrize("df", [[np.inf], [3, 30, 200, np.inf], [200, 700, 1e5]], ids=str)
@pytest.mark.parametrize(
    ("width", "offset", "thinness"),
    [(0.3, 0, 1), (0.01, 0, 1), (0.003, 0, 1), (1e-5, 0, 1), (0.3, 1e9, 1), (0.3, 0, 0.02), (0.3, 0, 1e-4)],
    ids=["plain", "narrow", "narrower", "narrowest", "far off", "thin", "collinear"],
)
@pytest.mark.parametrize("dim", [1, 2, 3, 4, 7, 13])
def test_scores_and_gradients_near_and_far(dim, width, offset, thinness, df):
    rng = np.random.default_rng(dim)
    base = awkward(rng, dim, 41, width, offset * (width > 1e-3), thinness, df)
    picks, stretch = rng.integers(41, size=600), rng.choice([1, 1, 2, 4, 10, 100, 1e5], (600, 1))
    noise = np.einsum("nij,nj->ni", np.linalg.cholesky(base.scale_matrices)[picks], rng.normal(size=(600, dim)))
    x, density = base.means[picks] + stretch * noise, Density(base, [], [])
    (scores, slopes), found = exact(base, x), density.logpdf(x)
    assert_allclose(found, scores, 1e-6, 5e-4)
    assert_array_equal(density.logpdf(x[::-7]), found[::-7])
    errors = np.abs(density.grad_logpdf(x) - slopes).max(axis=1)
    assert (errors < 2e-3 * (np.abs(slopes).max(axis=1) + 1 / (width * thinness))).all()


@pytest.mark.parametrize("df", [0.5, 3.0, np.inf])
@pytest.mark.parametrize("dim", [1, 3])
def test_rows_whose_distance_overflows_float32(dim, df):
    rng = np.random.default_rng(0)
    base = random_mixture(rng, dim, 9, df)
    x = rng.normal(size=(200, dim)) * 10.0 ** rng.choice([0, 6, 18, 19, 20, 30, 38, 39, 40, 100], (200, 1))
    (scores, slopes), density = exact(base, x), Density(base, [], [])
    assert_allclose(density.logpdf(x), scores, 1e-6, 5e-4)
    assert (np.abs(density.grad_logpdf(x) - slopes).max(axis=1) < 2e-3 * np.abs(slopes).max(axis=1)).all()


def test_em_passes_over_far_components_with_next_to_no_change():
    rng = np.random.default_rng(0)
    base = awkward(rng, 2, 60, 0.05, 0, 1, [30, np.inf])
    x = Density(base, [], []).rvs(3000, 0)
    x, nearby = x[x[:, 0].argsort()], np.ones((47, 60), np.int32)
    first, second = (Cpu().expect(packed_base(base), x, np.ones(3000), Shortcuts(-8.0, nearby)) for _ in range(2))
    assert nearby.mean() < 0.5
    assert_allclose(second.totals, first.totals, 1e-3, 1e-3)
    assert_allclose(second.totals[:, 0], reference.moments(base, x, np.ones(3000))[1][:, 0], 5e-3, 0.05)


@pytest.mark.parametrize(("dim", "size", "n_rows"), [(1, 9, 70), (4, 40, 700), (8, 17, 300), (21, 33, 129)])
def test_em_sums_of_many_components(dim, size, n_rows):
    rng = np.random.default_rng(dim)
    base, x, weights = random_mixture(rng, dim, size), rng.normal(size=(n_rows, dim)), rng.uniform(0, 2, n_rows)
    found, expected = Cpu().expect(packed_base(base), x, weights), reference.moments(base, x, weights)
    for ours, theirs in zip((*found[:2], np.tril(found[2])), (*expected[:2], np.tril(expected[2])), strict=True):
        assert_allclose(ours, theirs, 1e-4, 2e-5 * n_rows)
