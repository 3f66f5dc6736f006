"""The kernels take the same steps as NumPy does in float64, from the same random numbers."""

import math

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import logsumexp

from fastbode._core.checks import frozen
from fastbode._core.limits import no_limits
from fastbode._mixture.mixture import Mixture, packed_base
from fastbode._sampling.evidence import estimate
from fastbode._sampling.functions import prepare
from fastbode._sampling.marginals import Marginals, fit_marginals, no_warp
from fastbode._sampling.moves import MixtureJumper, Run
from fastbode._sampling.target import NO_LIFT, UserDensity, new_records
from fastbode_kernels.cpu import targets
from fastbode_kernels.cpu.device import Cpu

from .. import reference
from ..models import random_mixture

N_CHAINS, N_STEPS, DIM, THIN = 133, 12, 3, 3
NO_PEAKS = np.empty((0, 2))


@numba.njit
def log_density(x, edge):
    return math.nan if x[1] > 1e6 else -np.abs(x).sum() if x[0] > edge else -math.inf


def in_numpy(x):
    return np.where(x[:, 0] > -1, -np.abs(x).sum(axis=1), -np.inf)


@pytest.fixture(scope="module", params=["compiled", "vectorized"])
def target(request):
    def on_rows(x, edge):
        return np.where(x[:, 1] > 1e6, np.nan, in_numpy(x))

    is_vectorized = request.param == "vectorized"
    function = prepare(
        on_rows if is_vectorized else log_density, (-1.0,), np.zeros(DIM), no_limits(DIM), is_vectorized
    )[0]
    with (target := UserDensity(function, no_limits(DIM), Cpu())).opened():
        yield target


def new_run(jumping, to_rows=lambda u: u):
    points = (rng := np.random.default_rng(0)).random((N_CHAINS, DIM))
    states = np.c_[points, in_numpy(to_rows(points))]
    return Run.of(states, N_STEPS, THIN, jumping, rng), rng.uniform(0.3, 1, N_CHAINS)


def expected_run(run, level, log_base, jump, walk):
    """The draws, the counts and the jumps' log-weights. `walk` also gives its log q(back) - log q(forth)."""
    states, items, seed = run.states[:, :-1].copy(), np.arange(N_CHAINS), run.moves.seed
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
    assert_allclose(run.draws[..., :-1], draws, 1e-4, 1e-4)
    assert_allclose(run.draws[..., -1], -np.abs(run.draws[..., :-1]).sum(axis=2), 1e-12)
    assert_array_equal(run.counts, counts)
    assert 0.05 < counts[:, :2].mean() * 2 / N_STEPS < 0.9
    if len(weights):
        ratios = np.exp(weights - logsumexp(weights))
        error = ratios.std(ddof=1) * math.sqrt(len(ratios))
        found = estimate(run.weights, run.n_jumps, NO_PEAKS)
        assert_allclose(found.value, logsumexp(weights) - math.log(len(weights)), 1e-4)
        assert_allclose(
            [found.error, found.n_effective], [math.hypot(error, found.shortfall), 1 / (ratios @ ratios)], 1e-4
        )
        assert_allclose(np.sort(run.weights[:, : targets.N_HEAVIEST], None)[-32:], np.sort(weights)[-32:], 1e-3, 1e-3)


@pytest.mark.parametrize("size", [2, 5])
def test_chains_with_a_mixture_a_warp_and_a_lift(target, size):
    rng, lift = np.random.default_rng(1), targets.Lift(-3.0, -1.0, 0.5, 0.25, 1.0)
    mixture = random_mixture(rng, DIM, size, 5.0)
    marginals, factors = fit_marginals(rng.laplace(size=(3000, DIM))), np.linalg.cholesky(mixture.scale_matrices)
    run, sizes = new_run(0.5, marginals.to_rows)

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
    packed = target.packed(marginals.pieces, lift)
    targets.with_mixture(packed_base(mixture), 0, packed, sizes, run.moves, 0, 0, *run[:5])
    check(run, marginals.to_rows(draws), *rest)


@pytest.mark.parametrize("df", [3.0, math.inf])
def test_pcn_steps_move_and_leave_exact_draws_exact(target, df):
    rng = np.random.default_rng(0)
    points = rng.laplace(size=(40_000, DIM))
    points = points[points[:, 0] > -1]
    moves = {"marginals": Marginals(no_warp(DIM)), "lift": NO_LIFT, "is_pcn": True}
    mixture = Mixture([1, 2, 1], rng.normal(size=(3, DIM)), np.multiply.outer([0.3, 1, 4], np.eye(DIM) + 0.4), df)
    states = np.c_[points, in_numpy(points)]
    MixtureJumper(target, 0.7, 0.0, mixture=mixture, **moves).run(states, 15, 15, rng)
    assert np.corrcoef(points[:, 1], states[:, 1])[0, 1] < 0.6
    assert all(stats.kstest(column, "laplace").pvalue > 0.001 for column in states[:, 1:DIM].T)


@pytest.mark.parametrize("jumping", [0.0, 1.0])
def test_chains_with_supplied_jumps_in_two_calls(target, jumping):
    (run, sizes), factor = new_run(jumping), frozen(np.tri(DIM))
    points = np.random.default_rng(1).normal(size=(N_CHAINS, N_STEPS, DIM))

    def log_base(x):
        return stats.norm.logpdf(x).sum(axis=-1)

    def walk(x, normals):
        return x + sizes[:, None] * normals @ factor.T, 0

    expected = expected_run(run, in_numpy, log_base, lambda step: points[:, step], walk)
    supplied = targets.Supplied(points, log_base(points), jumping * log_base(run.states[:, :-1]), 0, factor)
    for done, length in ((0, 5), (5, N_STEPS - 5)):
        moves = run.moves._replace(n_steps=length, first_step=done)
        targets.with_supplied(supplied, target.packed(), sizes, moves, 0, done, *run[:5])
    check(run, *expected)


@pytest.mark.parametrize("target", ["compiled"], indirect=True)
def test_evaluating_rows_records_each_fault_as_near_or_far(target):
    rows, out = np.random.default_rng(0).normal(size=(N_CHAINS, DIM)), np.empty(N_CHAINS)
    rows[[5, 130], 1], records, expected = (2e6, 4e6), new_records(N_CHAINS, DIM), in_numpy(rows)
    expected[[5, 130]] = -np.inf
    targets.evaluate(target.packed()._replace(near=frozen([[-3e6] * DIM, [3e6] * DIM])), rows, out, records)
    assert_allclose(out, expected, 1e-14)
    assert np.argwhere(records[:, [targets.NEAR_FAULTS, targets.FAR_FAULTS]]).tolist() == [[5, 0], [130, 1]]
    assert_array_equal(records[[5, 130], targets.FAULT_POINT :], rows[[5, 130]])


def test_the_heaviest_weights_outlast_many_lighter_ones(target):
    (run, sizes), n_steps = new_run(1.0), 200
    points = np.random.default_rng(1).random((N_CHAINS, n_steps, DIM))
    supplied = targets.Supplied(points, np.zeros((N_CHAINS, n_steps)), np.zeros(N_CHAINS), 0, frozen(np.eye(DIM)))
    moves = run.moves._replace(n_steps=n_steps, thin=n_steps)
    targets.with_supplied(supplied, target.packed(), sizes, moves, 0, 0, *run[:5])
    assert_allclose(run.weights[:, : targets.N_HEAVIEST], np.sort(-points.sum(axis=2))[:, -targets.N_HEAVIEST :])


def test_marginals_straighten_a_skewed_column_and_leave_a_normal_one_linear():
    normal = np.random.default_rng(0).normal(size=(20_000, 2))
    rows = np.c_[np.exp(normal[:, 0]), 5 + 3 * normal[:, 1]]
    marginals = fit_marginals(rows)
    scores, log_slopes = marginals.to_scores(rows)
    assert np.abs(scores - normal).mean() < 0.03 and np.ptp(marginals.pieces[1, :, targets.SLOPE]) < 1e-9
    assert np.abs(log_slopes - normal[:, 0] - math.log(3)).mean() < 0.15
    assert_allclose(marginals.to_rows(scores), rows, 1e-9)
    assert fit_marginals(normal) is None
