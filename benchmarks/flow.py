"""A spline flow that held-out rows tune to the table, and that spends a given CPU time. Compiling is not counted."""

import functools
import math
import time

import numpy as np
import optax
from scipy import special

from .flow_layers import Design, first_weights, log_density
from .tuned_jax import jax, jnp, lax

_SOFTNESS = 3.0  # deviations, beyond which tails are drawn in
_FAR = 1e4
_STEPS_PER_CHECK, _MOST_HELD, _CHUNK = 100, 2048, 512
_AVERAGING = 0.99  # of the weights, at each step
_PATIENCE = 15  # checks
_TRIAL_SHARE = 0.2  # of the time, which each design gets on top
DESIGNS = (
    Design(n_layers=4, width=64, is_coupling=False, dropout=0.0, n_knots=200),
    Design(n_layers=2, width=128, is_coupling=False, dropout=0.1, n_knots=50),
    Design(n_layers=3, width=64, is_coupling=False, dropout=0.1, n_knots=0),
    Design(n_layers=6, width=64, is_coupling=True, dropout=0.1, n_knots=50),
)


def _knots(column: np.ndarray, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of a piecewise linear map, whose outer pieces reach further than any softened value."""
    places, first = np.unique(np.quantile(column, shares), return_index=True)
    return np.r_[-_FAR, places, _FAR], np.r_[-_FAR, special.ndtri(shares[first]), _FAR]


@functools.partial(jax.jit, static_argnums=1)
def _score(weights, design: Design, rows):
    return lax.map(lambda chunk: log_density(weights, design, *chunk.transpose(1, 2, 0)), rows).ravel()


def _optimiser(design: Design) -> optax.GradientTransformation:
    def is_decayed(weights):
        return {name: name != "linear" and not name.endswith("bias") for name in weights}

    adam = optax.adamw(1.0, b2=0.99, weight_decay=design.weight_decay, mask=is_decayed)
    return optax.chain(optax.clip_by_global_norm(5.0), adam)


@functools.partial(jax.jit, static_argnums=1)
def _train(state, design: Design, batches, rates, kept):
    def step(state, own):
        (weights, moments, average), (batch, rate, number) = state, own
        factors = lax.dynamic_slice_in_dim(kept, number, len(batch), 2) if design.dropout else None
        slopes = jax.grad(lambda w: -log_density(w, design, *batch.transpose(1, 2, 0), factors).mean())(weights)
        moves, moments = _optimiser(design).update(jax.tree.map(jnp.nan_to_num, slopes), moments, weights)
        weights = jax.tree.map(lambda w, move: w + rate * move, weights, moves)
        return (weights, moments, optax.incremental_update(weights, average, 1 - _AVERAGING)), None

    return lax.scan(step, state, (batches, rates, jnp.arange(len(rates))))[0]


class Flow:
    """Time that an early stop leaves goes to more flows, with other held-out rows, and their densities are averaged."""

    def __init__(self, rows: np.ndarray, seconds: float, design: Design) -> None:
        self.design, self.centre, self.scale = design, rows.mean(0), rows.std(0)
        shares = (np.arange(self.design.n_knots) + 0.5) / self.design.n_knots
        self.knots = [_knots(column, shares) for column in self._soften(rows).T]
        self.factor = np.linalg.cholesky(np.atleast_2d(np.cov(self._warp(rows)[0].T)))
        rows, rng, self.members = self._encode(rows)[0], np.random.default_rng(0), []
        self._fit(rows, 0.0, rng)  # compiles
        start, spent = time.process_time(), 0.0
        while not self.members or seconds - spent > 0.7 * spent / len(self.members):
            self.members.append(self._fit(rows, seconds - spent, rng))
            spent = self.seconds = time.process_time() - start

    def _soften(self, rows: np.ndarray) -> np.ndarray:
        return _SOFTNESS * np.arcsinh((rows - self.centre) / self.scale / _SOFTNESS)

    def _warp(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each column by itself, and the log of the Jacobian."""
        plain, logs = self._soften(rows), -np.log(np.hypot(self.scale, (rows - self.centre) / _SOFTNESS)).sum(1)
        for column, (places, scores) in zip(plain.T, self.knots, strict=True):
            logs += np.log(np.diff(scores) / np.diff(places))[np.searchsorted(places[1:-1], column)]
            column[:] = np.interp(column, places, scores)
        return plain, logs

    def _encode(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """[row, whitened or plain, column], and the log of the Jacobian."""
        plain, logs = self._warp(rows)
        white = plain @ np.linalg.inv(self.factor).T
        return np.stack([white, plain], axis=1, dtype="f4"), logs - np.log(self.factor.diagonal()).sum()

    def _scores(self, weights: dict, rows: np.ndarray) -> np.ndarray:
        chunks = np.resize(rows, (-(-len(rows) // _CHUNK), _CHUNK, *rows.shape[1:]))
        return np.asarray(_score(weights, self.design, chunks), float)[: len(rows)]

    def _fit(self, rows: np.ndarray, seconds: float, rng: np.random.Generator) -> dict:
        """The averaged weights that held-out rows like best. The rate falls to 0 as time or epochs run out."""
        design, start = self.design, time.process_time()
        held, used = np.split(rng.permutation(len(rows)), [min(_MOST_HELD, len(rows) // 10)])
        weights, size = first_weights(rows.shape[2], design, rng), _STEPS_PER_CHECK * design.batch_size
        state, queue, progress = (weights, _optimiser(design).init(weights), weights), used[:0], 0.0
        best, best_merit, n_checks, last_gain = weights, -math.inf, 0, 0
        while progress < 1 and n_checks - last_gain < max(_PATIENCE, n_checks // 4):
            while len(queue) < size:
                queue = np.r_[queue, rng.permutation(used)]
            picks, queue = queue[:size].reshape(_STEPS_PER_CHECK, -1), queue[size:]
            warmth = np.minimum(n_checks + np.arange(1, _STEPS_PER_CHECK + 1) / _STEPS_PER_CHECK, 1)
            kept = rng.random((design.n_layers, design.width, sum(picks.shape)), "f4") >= design.dropout
            rates = design.rate * warmth * min(1.5 * (1 - progress), 1)
            state = _train(state, design, rows[picks], np.float32(rates), np.float32(kept / (1 - design.dropout)))
            merit, n_checks = np.maximum(self._scores(state[2], rows[held]), -1e3).mean(), n_checks + 1
            if merit > best_merit:
                best, best_merit, last_gain = state[2], merit, n_checks
            elapsed = time.process_time() - start
            progress = max(elapsed / max(seconds, elapsed), n_checks * size / len(used) / design.most_epochs)
        return best

    def logpdf(self, rows: np.ndarray) -> np.ndarray:
        encoded, logs = self._encode(rows)
        total = np.logaddexp.reduce([self._scores(weights, encoded) for weights in self.members])
        return total - np.log(len(self.members)) + logs


def best_design(rows: np.ndarray, seconds: float) -> Design:
    """For a flow of so many seconds, by shorter trials that are not counted against its time."""
    held, used = np.split(np.random.default_rng(1).permutation(rows), [min(_MOST_HELD, len(rows) // 10)])
    merits = [Flow(used, _TRIAL_SHARE * seconds, design).logpdf(held).clip(-1e3).mean() for design in DESIGNS]
    print("The flow's designs score", np.round(merits, 3), flush=True)
    return DESIGNS[np.nanargmax(merits)]
