"""Sampling as its users judge it: effective draws per second, and the weights of separated modes."""

import jax
import numpy as np
import pytest

from fastbode import Density, Mixture

from . import other_peers, tuned_jax
from .test_kernels import ensemble_workload
from .timing import print_table

arviz = pytest.importorskip("arviz")
N_CHAINS, N_STEPS, WARMUP = 128, 4000, 400


def samplers(density, log_density, start, scale, jumps="auto"):
    """Every sampler pays for the same warm-up. BlackJAX is given a tuned scale, which fastbode must find."""
    options = {"start": start, "warmup": WARMUP, "jump_probability": jumps, "random_state": 0}
    return {
        "fastbode": [lambda: density.metropolis(N_CHAINS, N_STEPS, **options).draws],
        "BlackJAX": other_peers.blackjax_samplers(log_density, start, WARMUP + N_STEPS, scale, keep=True),
        "emcee": other_peers.emcee_samplers(log_density, start, WARMUP + N_STEPS, keep=True),
    }


def draws_of(variants):
    return np.asarray(variants[0]())[:, -N_STEPS:]


def effective_size(variants):
    return float(arviz.ess(arviz.convert_to_dataset(draws_of(variants)))["x"].min())


@pytest.mark.parametrize("size", tuned_jax.ENSEMBLE)
@pytest.mark.parametrize("jumps", ["auto", 0])
def test_effective_draws(contest, size, jumps):
    networks, density, points = ensemble_workload(size)
    start, spread = points[:N_CHAINS], float(density.rvs(2000, 0).std(0).mean())
    peers = samplers(density, tuned_jax.ensemble(networks), start, 2.4 * spread / density.dim**0.5, jumps)
    ours = peers.pop("fastbode")
    peers = {name: (variants, effective_size(variants)) for name, variants in peers.items() if variants}
    name = f"ESS-{size}" + (", no jumps" if jumps == 0 else "")
    contest(name, "draw", (ours[0], effective_size(ours)), peers, rounds=3)


def test_mode_weights(capsys):
    rng = np.random.default_rng(0)
    means, weights = rng.normal(0, 4, (8, 8)).astype("f4"), np.arange(1, 9) / 36
    density = Density(Mixture(weights, means, [np.eye(8) / 4] * 8), [], [])

    def log_density(x):
        return jax.nn.logsumexp(np.log(weights)[:, None] - 2 * ((x - means[:, :, None]) ** 2).sum(1), axis=0)

    errors = {}
    for name, variants in samplers(density, log_density, rng.normal(0, 4, (N_CHAINS, 8)).astype("f4"), 0.42).items():
        if variants:
            nearest = ((draws_of(variants)[:, ::10].reshape(-1, 1, 8) - means) ** 2).sum(2).argmin(1)
            errors[name] = np.abs(np.bincount(nearest, minlength=8) / len(nearest) - weights).sum() / 2
    with capsys.disabled():
        print("\n\nTotal-variation error in the weights of 8 separated modes in 8 columns:\n")
        print_table(list(errors), [[f"{error:.3f}" for error in errors.values()]])
    assert errors["fastbode"] < 0.02
