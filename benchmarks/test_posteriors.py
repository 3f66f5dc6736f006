"""`fastbode.metropolis` beside emcee and BlackJAX, on densities that are not fastbode's own.

A rate is N / (warm-up + the time for N effective draws), by ArviZ's bulk ESS in the worst column. fastbode really
makes 100,000. For 1,000 it is given the least `max_calls`, in steps of a half, that reaches them on each of three
seeds, and the median time counts. A peer runs for a few seconds in each of its variants, and the best one's pace is
extrapolated. Compiling is left out for all, and everything is float64.
"""

import functools
import time
import warnings
from typing import NamedTuple

import numba
import numpy as np
import pytest

import fastbode

from .posteriors import POSTERIORS
from .timing import print_table

arviz, blackjax, emcee, jax = map(pytest.importorskip, ("arviz", "blackjax", "emcee", "jax"))
SECONDS, GOALS, N_CHAINS = 6.0, (1000, 100_000), 64
MOST_KEPT = 2000  # draws of a chain to thin towards, which keeps ArviZ quick


class Outcome(NamedTuple):
    name: str
    draws: np.ndarray
    ess: float
    warmup: float  # seconds
    sampling: float

    def rate(self, goal):
        return goal / (self.warmup + self.sampling * goal / self.ess)


def timed(function, *args, **options):
    started = time.process_time()
    return jax.block_until_ready(function(*args, **options)), time.process_time() - started


def worst_ess(draws):
    return min(float(arviz.ess(column)) for column in np.moveaxis(draws, 2, 0))


def run_fastbode(posterior):
    """Two runs share a seed, and so a warm-up. The first ends right after it."""
    run = functools.partial(
        fastbode.metropolis, posterior.for_numba, posterior.start[:N_CHAINS], args=posterior.args, random_state=0
    )
    n_steps = int(1.1 * GOALS[-1] * 1000 / run(1000).ess.min())
    with pytest.warns(UserWarning, match="log_z rests on"):
        warmup = timed(run, 1)[1]
    result, whole = timed(run, n_steps)
    return Outcome("fastbode", result.draws, worst_ess(result.draws), warmup, max(whole - warmup, 0)), result.log_z


def run_fastbode_on_a_budget(posterior):
    """The rate for the smaller goal, and the calls that it took."""
    run = functools.partial(fastbode.metropolis, posterior.for_numba, posterior.start[:32], 10**6, args=posterior.args)
    for max_calls in (round(4000 * 1.5**rung) for rung in range(16)):
        with warnings.catch_warnings(action="ignore"):  # the budgets that are too small say so
            results, seconds = zip(*(timed(run, max_calls=max_calls, random_state=s) for s in range(3)), strict=True)
        if min(worst_ess(result.draws) for result in results) >= GOALS[0]:
            return GOALS[0] / np.median(seconds), max_calls
    pytest.fail(f"{max_calls:,} calls gave under {GOALS[0]:,} effective draws")


def run_emcee(posterior):
    """256 walkers on a compiled batch. A fifth is discarded, but only five autocorrelation times are charged."""
    one = posterior.for_numba

    @numba.njit
    def batch(rows, args):
        out = np.empty(len(rows))
        for index in range(len(rows)):
            out[index] = one(*((rows[index],) + args))  # noqa: RUF005 (Numba cannot unpack into a tuple)
        return out

    differential = [(emcee.moves.DEMove(), 0.9), (emcee.moves.DEMove(gamma0=1.0), 0.1)]  # the second crosses modes
    for name, moves in (("stretch", None), ("differential evolution", differential)):
        sampler = emcee.EnsembleSampler(
            *posterior.start.shape, batch, args=[posterior.args], moves=moves, vectorize=True
        )
        sampler.random_state = np.random.RandomState(0).get_state()
        run = functools.partial(sampler.run_mcmc, posterior.start, skip_initial_state_check=True)
        run(1, store=False)
        n_steps = int(SECONDS * 200 / timed(run, 200, store=False)[1])
        thin = min(5, -(-n_steps // MOST_KEPT))  # no autocorrelation time here is under 15 steps
        seconds = timed(run, n_steps // thin, thin_by=thin)[1]
        draws = sampler.get_chain(discard=n_steps // thin // 5).swapaxes(0, 1)
        ess, sampling = worst_ess(draws), 0.8 * seconds
        yield Outcome(f"emcee, {name}", draws, ess, min(5 * sampling * len(draws) / ess, seconds / 5), sampling)


def run_blackjax(posterior, is_dense):
    """NUTS. One chain's window adaptation serves all, which then run in turn or as a vector."""

    def log_density(x):
        return posterior.for_jax(jax.numpy, x, *posterior.args)

    def adapt(key):
        adaptation = blackjax.window_adaptation(blackjax.nuts, log_density, is_mass_matrix_diagonal=not is_dense)
        return adaptation.run(key, posterior.start[0], 1000)[0].parameters

    def chain(parameters, x, key):
        nuts = blackjax.nuts(log_density, **parameters)

        def step(state, key):
            state = nuts.step(key, state)[0]
            return state, state.position

        return jax.lax.scan(step, nuts.init(x), jax.random.split(key, 100))[1]

    key = jax.random.key(0)
    parameters, warmup = timed(jax.jit(adapt).lower(key).compile(), key)
    one = functools.partial(chain, parameters)
    for name, n_chains, many in (
        ("6 chains in turn", 6, lambda *both: jax.lax.map(lambda pair: one(*pair), both)),
        (f"{N_CHAINS} as a vector", N_CHAINS, jax.vmap(one)),
    ):
        x, parts, seconds = posterior.start[:n_chains], [], []
        compiled = jax.jit(many).lower(x, jax.random.split(key, n_chains)).compile()
        while sum(seconds) < SECONDS / 2 or len(parts) < 3:
            part, taken = timed(compiled, x, jax.random.split(jax.random.fold_in(key, len(parts)), n_chains))
            x, parts, seconds = np.asarray(part)[:, -1], [*parts, np.asarray(part)], [*seconds, taken]
        draws = np.concatenate(parts[1:], axis=1)
        yield Outcome(f"BlackJAX, {name}", draws, worst_ess(draws), warmup, sum(seconds[1:]))


def rounded(number):
    return f"{float(f'{number:.2g}'):,.10g}"


@pytest.fixture(scope="module")
def table(request):
    yield (rows := [])
    with request.config.pluginmanager.getplugin("capturemanager").global_and_fixture_disabled():
        print("\n\nEffective draws a second on other densities, warm-up included, and fastbode's lead.")
        print("The error is the worst of the known moments and mode weights, in standard deviations of one draw.\n")
        goals = [heading for goal in GOALS for heading in (f"For {goal:,}", "Lead")]
        print_table(["Target", "Sampler", *goals, "R-hat", "Error", "Error in log Z", "max_calls"], rows)


@pytest.mark.parametrize("name", POSTERIORS)
def test_posterior(name, table):
    posterior = POSTERIORS[name](np.random.default_rng(0))
    ours, log_z = run_fastbode(posterior)
    on_a_budget, max_calls = run_fastbode_on_a_budget(posterior)
    our_rates = [on_a_budget, ours.rate(GOALS[-1])]
    with jax.enable_x64():
        peers = [list(run_emcee(posterior)), list(run_blackjax(posterior, is_dense=name == "Regression"))]
    miss = log_z.value - posterior.log_z
    for variants in [[ours], *peers]:
        best = max(variants, key=lambda outcome: outcome.rate(GOALS[-1]))
        rates = our_rates if best is ours else [max(outcome.rate(goal) for outcome in variants) for goal in GOALS]
        draws = best.draws[:, :: -(-best.draws.shape[1] // MOST_KEPT)]
        r_hat = max(float(arviz.rhat(column)) for column in np.moveaxis(draws, 2, 0))
        error = np.abs(posterior.scores(best.draws).mean(axis=(0, 1))).max()
        cells = [rounded(x) for our_rate, rate in zip(our_rates, rates, strict=True) for x in (rate, our_rate / rate)]
        own = [f"{miss:+.4f} ± {log_z.error:.4f}", f"{max_calls:,}"] if best is ours else ["", ""]
        table.append([name, best.name, *cells, f"{r_hat:.2f}", f"{error:.3f}", *own])
    for score in np.moveaxis(posterior.scores(ours.draws), 2, 0):
        assert abs(score.mean()) < 4 * arviz.mcse(score)
    assert abs(miss) < 4 * log_z.error
    assert ours.ess > ours.draws[..., 0].size / 10
