"""The compiled M step against the same step in NumPy and SciPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import digamma, gammaln, zeta

from fastbode import Mixture
from fastbode._data.bulk import find_bulk
from fastbode._mixture import em
from fastbode._mixture.mixture import packed_base
from fastbode_kernels.seam import Moments

from .. import reference
from ..models import random_mixture

STRENGTHS = 4.0 ** np.arange(-4, 6)


def _next_df(df, dim, moments):
    mass, depth, pull = moments.totals[:, 0], moments.totals[:, 1], moments.products[:, -1, -1]
    half, power = df / 2, (df + dim) / 2
    score = (mass * (digamma(power) - digamma(half) + 1) + depth / power - pull) / 2
    information = (zeta(2, half) - zeta(2, power)) / 4 - dim * (df + dim + 4) / (2 * df * (df + dim) * (df + dim + 2))
    step = -score / ((mass + 10) * information * df**2)
    return 1 / np.clip(1 / df + np.clip(step, -0.05, 0.05), 1 / 200, 1 / 2.5)


def _prior_strength(ratios, counts):
    dim, seen = ratios.shape[1], np.maximum(counts - 1, 0.5)[:, None]
    before, steps = (STRENGTHS + dim + 1) / 2, np.arange(dim) / 2
    after = before + seen / 2
    evidence = gammaln(after[:, :, None] - steps).sum(axis=2) - gammaln(before[:, None] - steps).sum(axis=1)
    evidence += before * dim * np.log(STRENGTHS)
    evidence -= after * np.log(STRENGTHS[:, None] + (counts[:, None] * ratios)[:, None]).sum(axis=2)
    belief = np.exp(evidence - evidence.max(axis=1, keepdims=True))
    return np.exp(belief @ np.log(STRENGTHS) / belief.sum(axis=1))


def _shrunk(scatter, counts):
    dim, shares = scatter.shape[1], counts / counts.sum()
    spread = np.sqrt(np.einsum("kii->ki", scatter))
    pooled = np.einsum("k,kij->ij", shares, scatter / spread[:, :, None] / spread[:, None, :]) + 1e-9 * np.eye(dim)
    logs, typical = np.log(spread), shares @ np.log(spread)
    between = shares @ (logs - typical) ** 2 - (len(counts) - 1) / (2 * counts.sum())
    own_share = counts[:, None] / (counts[:, None] + np.clip(0.5 / np.maximum(between, 1e-9), 1.5, 300))
    spread = np.exp(own_share * logs + (1 - own_share) * typical)
    units, whitener = spread[:, :, None] * spread[:, None, :], np.linalg.inv(np.linalg.cholesky(pooled))
    ratios = np.maximum(np.linalg.eigvalsh(whitener @ (scatter / units) @ whitener.T), 0)
    strength = 0.2 * _prior_strength(ratios, counts) + (dim + 1) ** 3 / (counts + dim) ** 2
    trust = (counts / (counts + strength))[:, None, None]
    return trust * scatter + (1 - trust) * pooled * units


def maximise(mixture, moments, bulk):
    dim, mass = mixture.dim, moments.totals[:, 0]
    alive = np.flatnonzero(mass[:-1] >= min(1.5, mass[:-1].max()))
    products, counts = moments.products[alive], np.maximum(mass[alive], 1e-12)
    pull = np.maximum(products[:, dim, dim], 1e-300)
    shift = products[:, :dim, dim] / pull[:, None]
    scatter = products[:, :dim, :dim] / pull[:, None, None] - shift[:, :, None] * shift[:, None, :]
    diagonal = np.einsum("kii->ki", scatter)
    diagonal += 1e-10 * (np.abs(diagonal) + shift**2) + 1e-18 * bulk.scale**2
    return Mixture(
        np.append(counts, mass[-1] + 0.5),
        np.concatenate([mixture.means[alive] + shift, mixture.means[-1:]]),
        np.concatenate([_shrunk(scatter, counts), mixture.scale_matrices[-1:]]),
        np.append(_next_df(mixture.df, dim, moments)[alive], 2.0),
    )


@pytest.mark.parametrize(("dim", "size"), [(1, 1), (2, 8), (5, 19), (17, 3)])
@pytest.mark.parametrize("unit", [1.0, 1e-60])
def test_one_step_matches_the_reference(dim, size, unit):
    rng = np.random.default_rng(dim)
    start = random_mixture(rng, dim, size + 1, [*rng.choice([3, 15, 200], size), 2])
    x, weights = rng.standard_t(8, (400, dim)), rng.uniform(0, 2, 400)
    likelihood, totals, products = reference.moments(start, x, weights)
    totals[1 : size - 1 : 5, 0] = 1.0  # too few rows to survive
    units = np.r_[np.full(dim, unit), 1]
    moments, bulk = Moments(likelihood, totals, products * np.outer(units, units)), find_bulk(x * unit)
    start = Mixture(start.weights, start.means * unit, start.scale_matrices * unit**2, start.df)
    found, expected = em.maximise(packed_base(start), moments, bulk), packed_base(maximise(start, moments, bulk))
    for ours, theirs in zip(found, expected, strict=True):
        assert_allclose(ours, theirs, 1e-4, 1e-5 * np.abs(theirs).max(axis=0).min() + 1e-5 * np.median(np.abs(theirs)))
