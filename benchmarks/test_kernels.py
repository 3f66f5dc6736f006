"""The workloads of `tuned_jax`, through the public API. Useful FLOPs count only the matrix products."""

import itertools

import jax
import numpy as np
import pytest

from fastbode import MLP, Density, Mixture, Network

from . import other_peers, tuned_jax
from .tuned_jax import ALPHA, ENSEMBLE, N_CHAINS, N_NETWORKS, TRAIN


def products(widths):
    return sum(2 * n_in * n_out for n_in, n_out in itertools.pairwise(widths))


def ensemble_workload(size):
    (widths, n_points, _), rng = ENSEMBLE[size], np.random.default_rng(0)
    networks = [tuned_jax.random_network(widths, rng) for _ in range(N_NETWORKS)]
    base = Mixture([1], np.zeros((1, widths[0])), np.eye(widths[0])[None])
    density = Density(base, [Network(layers) for layers in networks], [ALPHA] * N_NETWORKS, random_state=0)
    return networks, density, rng.normal(size=(n_points, widths[0])).astype("f4")


@pytest.mark.parametrize("size", TRAIN)
def test_train(contest, size):
    (widths, n_rows, batch, n_steps), rng = TRAIN[size], np.random.default_rng(0)
    negatives = rng.normal(size=(n_rows, widths[0])).astype("f4")
    positives = rng.normal(size=negatives.shape).astype("f4") + 1
    learner = MLP(widths[1:-1], bound=None, n_steps=n_steps, batch_size=batch)
    trained = learner.train(positives, negatives, random_state=0)
    assert (trained(positives) > 0).mean() > 0.7 and (trained(negatives) < 0).mean() > 0.7
    problem = tuned_jax.random_network(widths, rng), positives, negatives, batch
    peers = {
        "JAX": (tuned_jax.trainers(*problem, n_steps), n_steps),
        "PyTorch": (other_peers.torch_trainers(*problem, 100), 100),
    }
    flops = 2 * batch * (3 * products(widths) - products(widths[:2]))
    contest(
        f"TRAIN-{size}", "step", (lambda: learner.train(positives, negatives, random_state=0), n_steps), peers, flops
    )


@pytest.mark.parametrize("size", ENSEMBLE)
def test_evaluate(contest, size):
    networks, density, points = ensemble_workload(size)
    peers = {
        "JAX": (tuned_jax.evaluators(networks, points), len(points)),
        "PyTorch": (other_peers.torch_evaluators(networks, points), len(points)),
    }
    unnormalised = density.logpdf(points) + density.log_z + density.dim / 2 * np.log(2 * np.pi)
    for variants, _ in peers.values():
        for variant in variants:
            np.testing.assert_allclose(unnormalised, variant(), atol=1e-4)
    flops = N_NETWORKS * products(ENSEMBLE[size][0])
    contest(f"EVAL-{size}", "point", (lambda: density.logpdf(points), len(points)), peers, flops)


@pytest.mark.parametrize("size", ENSEMBLE)
def test_metropolis(contest, size):
    (networks, density, points), (widths, _, n_steps) = ensemble_workload(size), ENSEMBLE[size]
    start, scale, log_density = points[:N_CHAINS], 2.4 / widths[0] ** 0.5, tuned_jax.ensemble(networks)

    def ours():
        options = {"jump_probability": 0, "warmup": 0, "thin": n_steps, "random_state": 0}
        return density.metropolis(N_CHAINS, n_steps, start=start, scale=scale, **options).draws[:, 0]

    peers = {
        "JAX": (tuned_jax.samplers(networks, start, n_steps, scale), n_steps * N_CHAINS),
        "BlackJAX": (other_peers.blackjax_samplers(log_density, start, n_steps, scale), n_steps * N_CHAINS),
        "emcee": (other_peers.emcee_samplers(log_density, start, 200), 200 * N_CHAINS),
    }
    theirs = np.reshape(peers["JAX"][0][0](), start.shape)
    assert (np.abs(ours().mean(0) - theirs.mean(0)) < 5 * theirs.std(0) * (2 / N_CHAINS) ** 0.5).all()
    contest(f"MH-{size}", "step", (ours, n_steps * N_CHAINS), peers, N_NETWORKS * products(widths))


def test_one_point(contest):
    networks, density, points = ensemble_workload("S")
    log_density, point, repeats = tuned_jax.ensemble(networks), points[0], range(1000)
    compiled = jax.jit(lambda x: log_density(x[:, None])[0])
    variants = [lambda x=x: [compiled(x).block_until_ready() for _ in repeats] for x in (point, jax.device_put(point))]
    ours = (lambda: [density.logpdf(point) for _ in repeats]), len(repeats)
    contest("EVAL-S, one point", "call", ours, {"JAX": (variants, len(repeats))})
