"""The kernels take the same steps as NumPy does in float64, from the same random numbers."""

import math

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import logsumexp

from fastbode._core.checks import frozen
from fastbode._mixture.mixture import packed_base
from fastbode._sampling.marginals import fit_marginals
from fastbode._sampling.moves import Run
from fastbode._sampling.target import compiled, new_records
from fastbode_kernels.cpu import targets
from fastbode_kernels.cpu.device import Cpu

from .. import reference
from ..models import random_mixture

N_CHAINS, N_STEPS, DIM, THIN = 133, 12, 3, 3


@numba.njit
def log_density(x, edge):
    return math.nan if x[1] > 1e6 else -np.abs(x).sum() if x[0] > edge else -math.inf


def in_numpy(x):
    return np.where(x[:, 0] > -1, -np.abs(x).sum(axis=1), -np.inf)


@pytest.fixture(scope="module")
def target():
    with compiled(log_density, (-1.0,), DIM, Cpu()) as target:
        yield target


def new_run(jumping):
    rng = np.random.default_rng(0)
    return Run.of(rng.random((N_CHAINS, DIM)), N_STEPS, THIN, jumping, rng), rng.uniform(0.3, 1, N_CHAINS)


def expected_run(run, level, log_base, jump, walk):
    """The draws, the counts and the jumps' log-weights. `walk` also gives its log q(back) - log q(forth)."""
    states, items, seed = run.states.copy(), np.arange(N_CHAINS), run.moves.seed
    draws, counts, weights = [], np.zeros((N_CHAINS, 3), int), []
    for step in range(N_STEPS):
        normals, thresholds, _ = reference.noise(seed, items, step, DIM)
        is_jump = reference.philox((0, 0, step, 2**17), seed).ravel()[0] / 2**32 <= run.moves.jump_probability
        if is_jump:
            proposals = jump(step)
            balance = log_base(states) - log_base(proposals)
            weights.append(level(proposals) - log_base(proposals))
        else:
            proposals, balance = walk(states, normals)
        accept = thresholds < level(proposals) - level(states) + balance
        states = np.where(accept[:, None], proposals, states)
        counts[:, int(is_jump)] += accept
        counts[:, 2] += is_jump
        draws.append(states)
    return np.stack(draws, 1)[:, THIN - 1 :: THIN], counts, np.ravel(weights)


def check(run, draws, counts, weights):
    assert_allclose(run.draws, draws, 1e-4, 1e-4)
    assert_array_equal(run.counts, counts)
    assert 0.05 < counts[:, :2].mean() * 2 / N_STEPS < 0.9
    if len(weights):
        ratios = np.exp(weights - logsumexp(weights))
        error = ratios.std(ddof=1) * math.sqrt(len(ratios))
        assert_allclose(
            run.evidence(), (logsumexp(weights) - math.log(len(weights)), error, 1 / (ratios @ ratios)), 1e-4
        )


@pytest.mark.parametrize("size", [2, 5])
def test_chains_with_a_mixture_a_warp_and_a_lift(target, size):
    rng, (run, sizes), lift = np.random.default_rng(1), new_run(0.5), targets.Lift(-3.0, -1.0, 0.5, 0.25, 1.0)
    mixture = random_mixture(rng, DIM, size, 5.0)
    marginals, factors = fit_marginals(rng.laplace(size=(3000, DIM))), np.linalg.cholesky(mixture.scale_matrices)

    def level(u):
        logs = in_numpy(x := marginals.to_rows(u))
        lifts = np.minimum(0.5 * np.maximum(-3 - logs, 0) + 0.25 * np.maximum(logs + 1, 0), 1)
        return logs + lifts + np.log((marginals.to_rows(u + 1e-7) - x) / 1e-7).sum(axis=1)

    def factors_at(u):
        return sizes[:, None, None] * factors[reference.component_terms(mixture, u)[:, :-1].argmax(axis=1)]

    def log_step(start, end):
        parts = zip(end, start, factors_at(start), strict=True)
        return np.array([stats.multivariate_normal.logpdf(y, x, factor @ factor.T) for y, x, factor in parts])

    def walk(u, normals):
        end = u + np.einsum("nij,nj->ni", factors_at(u), normals)
        return end, log_step(end, u) - log_step(u, end)

    def jump(step):
        return reference.base_draws(mixture, run.moves.seed, np.arange(N_CHAINS), step)

    draws, *rest = expected_run(run, level, lambda u: reference.log_base(mixture, u), jump, walk)
    targets.with_mixture(packed_base(mixture), target.packed(marginals.pieces, lift), sizes, run.moves, 0, 0, *run[:4])
    check(run, marginals.to_rows(draws), *rest)


@pytest.mark.parametrize("jumping", [0.0, 1.0])
def test_chains_with_supplied_jumps_in_two_calls(target, jumping):
    (run, sizes), factor = new_run(jumping), frozen(np.tri(DIM))
    points = np.random.default_rng(1).normal(size=(N_CHAINS, N_STEPS, DIM))

    def log_base(x):
        return stats.norm.logpdf(x).sum(axis=-1)

    def walk(x, normals):
        return x + sizes[:, None] * normals @ factor.T, 0

    expected = expected_run(run, in_numpy, log_base, lambda step: points[:, step], walk)
    supplied = targets.Supplied(points, log_base(points), jumping * log_base(run.states), 0, factor)
    for done, length in ((0, 5), (5, N_STEPS - 5)):
        moves = run.moves._replace(n_steps=length, first_step=done)
        targets.with_supplied(supplied, target.packed(), sizes, moves, 0, done, *run[:4])
    check(run, *expected)


def test_evaluating_rows_records_each_fault_as_near_or_far(target):
    rows, out = np.random.default_rng(0).normal(size=(N_CHAINS, DIM)), np.empty(N_CHAINS)
    rows[[5, 130], 1], records, expected = (2e6, 4e6), new_records(N_CHAINS, DIM), in_numpy(rows)
    expected[[5, 130]] = -np.inf
    targets.evaluate(target.packed()._replace(near=frozen([[-3e6] * DIM, [3e6] * DIM])), rows, out, records)
    assert_allclose(out, expected, 1e-14)
    assert np.argwhere(records[:, [targets.NEAR_FAULTS, targets.FAR_FAULTS]]).tolist() == [[5, 0], [130, 1]]
    assert_array_equal(records[[5, 130], targets.FAULT_POINT :], rows[[5, 130]])


def test_marginals_straighten_a_skewed_column_and_leave_a_normal_one_linear():
    normal = np.random.default_rng(0).normal(size=(20_000, 2))
    rows = np.c_[np.exp(normal[:, 0]), 5 + 3 * normal[:, 1]]
    marginals = fit_marginals(rows)
    scores, log_slopes = marginals.to_scores(rows)
    assert np.abs(scores - normal).mean() < 0.03 and np.ptp(marginals.pieces[1, :, targets.SLOPE]) < 1e-9
    assert np.abs(log_slopes - normal[:, 0] - math.log(3)).mean() < 0.15
    assert_allclose(marginals.to_rows(scores), rows, 1e-9)
    assert fit_marginals(normal) is None
