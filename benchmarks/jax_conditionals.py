"""The table model's conditional networks, with their uncut Gaussians, in JAX tuned by hand for a CPU.

As in `tuned_jax`, each function returns compiled variants of one workload. They run in teams: a team's first layers
are padded to its widest and become one matrix product, and its later layers a batched one. Large teams make better
products, and small ones waste less padding and stay in cache.
"""

import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np

from fastbode_kernels.table_seam import LOG_DEVIATIONS, Course

from .tuned_jax import jax, jnp, lax, ready

_LOG_ROOT_TAU = 0.5 * math.log(math.tau)
Team = Sequence[Course]


def _teams(courses: Team, size: int) -> list[Team]:
    return [courses[first : first + size] for first in range(0, len(courses), size)]


def _layers(course: Course) -> list[np.ndarray]:
    """Each is [in + 1, out], with the bias last."""
    shapes = [(n_in + 1, n_out) for n_in, n_out in itertools.pairwise(course.network.widths)]
    parts = np.split(course.state[0], np.cumsum([math.prod(shape) for shape in shapes])[:-1])
    return [part.reshape(shape) for part, shape in zip(parts, shapes, strict=True)]


def _pack(team: Team) -> tuple[list[np.ndarray], np.ndarray]:
    """The weights as [conditional, out, in], and a mask of the features that each conditional reads."""
    first, *later = zip(*map(_layers, team), strict=True)
    counts = np.array([len(layer) - 2 for layer in first])
    width = max(counts.max(), 1)
    weights = [np.stack([np.pad(layer[:-2].T, [(0, 0), (0, width + 2 - len(layer))]) for layer in first])]
    weights += [np.stack(first_rows)[..., None] for first_rows in zip(*(layer[-2:] for layer in first), strict=True)]
    for layers in map(np.stack, later):
        weights += [layers[:, :-1].swapaxes(1, 2), layers[:, -1, :, None]]
    return weights, (np.arange(width) < counts[:, None, None]).astype("f4")


def unpack(weights: Sequence[np.ndarray], rank: int, course: Course) -> np.ndarray:
    """One conditional of a trained team, in the order of its course's state."""
    first, *others = (np.asarray(part[rank]).T for part in weights)
    return np.concatenate([part.ravel() for part in (first[: course.network.widths[0] - 1], *others)])


def _forward(weights, features, extras):
    """Every layer's values, as [rank, unit, row]. The features are [feature, row], and the extras [rank, 1, row]."""
    first, by_extra, bias, *later = weights
    product = first.reshape(-1, first.shape[2]) @ features[: first.shape[2]]
    values = [product.reshape(*first.shape[:2], -1) + by_extra * extras + bias]
    for matrix, bias in zip(later[::2], later[1::2], strict=True):
        values[-1] = jnp.maximum(values[-1], 0)
        values.append(matrix @ values[-1] + bias)
    return values


def _gaussians(outputs, targets):
    logits, means, log_deviations = jnp.split(outputs, 3, axis=1)
    logits, clipped = logits - logits.max(1, keepdims=True), jnp.clip(log_deviations, *LOG_DEVIATIONS)
    z = (targets - means) * (precisions := jnp.exp(-clipped))
    terms = logits - clipped - 0.5 * z * z
    top = terms.max(1, keepdims=True)
    return jnp.exp(logits), jnp.exp(terms - top), top, z, precisions, clipped == log_deviations


def _rows(team: Team, n_rows: int) -> np.ndarray:
    """[row, extra or target, conditional]."""
    return np.transpose([[course.inputs.features[-1, :n_rows], course.lessons.targets[0, :n_rows]] for course in team])


def evaluators(courses: Team, features: np.ndarray, plans: Sequence[tuple[int, int]]) -> list[Callable]:
    """For each team size and chunk of rows. A variant gives [chunk, rank, log-density or share, row in the chunk]."""

    def score(weights, features, own):
        priors, terms, top, z, *_ = _gaussians(_forward(weights, features, own[0])[-1], own[1])
        total, below = priors.sum(1), (priors * lax.erf(z * 0.5**0.5)).sum(1)
        return jnp.stack([jnp.log(terms.sum(1) / total) + top[:, 0] - _LOG_ROOT_TAU, 0.5 + 0.5 * below / total], 1)

    def run(weights, chunks):
        def one(chunk):
            return jnp.concatenate([score(team, chunk[0], own) for team, own in zip(weights, chunk[1], strict=True)])

        return lax.map(one, chunks)

    def variant(size, chunk):
        def cut(rows):
            return np.moveaxis(rows.reshape(-1, chunk, *rows.shape[1:]), 1, -1)

        teams = _teams(courses, size)
        chunks = cut(features), [cut(_rows(team, len(features))[..., None]) for team in teams]
        return ready(run, [_pack(team)[0] for team in teams], chunks)

    return [variant(*plan) for plan in plans]


def _gradient(weights, mask, features, extras, targets):
    *hidden, outputs = _forward(weights, features.T, extras)
    priors, terms, _, z, precisions, is_free = _gaussians(outputs, targets)
    priors, shares = priors / priors.sum(1, keepdims=True), terms / terms.sum(1, keepdims=True)
    delta = jnp.concatenate([priors - shares, -shares * z * precisions, shares * (1 - z * z) * is_free], 1)
    delta, slopes = delta / len(features), []
    for matrix, values in zip(weights[-2:2:-2], hidden[::-1], strict=True):
        slopes = [jnp.einsum("lob,lib->loi", delta, values), delta.sum(2, keepdims=True), *slopes]
        delta = jnp.where(values > 0, matrix.swapaxes(1, 2) @ delta, 0)
    first = (delta.reshape(-1, len(features)) @ features).reshape(weights[0].shape) * mask
    return [first, (delta * extras).sum(2, keepdims=True), delta.sum(2, keepdims=True), *slopes]


def trainers(courses: Team, sizes: Sequence[int]) -> list[Callable]:
    """For each team size. All conditionals take the last one's batches. A variant gives each team's weights."""
    (_, _, _, inputs, _, _, picks, adam, lasso, rates, _), n_rows = courses[-1], len(courses[0].lessons.states)
    count = np.arange(1, len(rates) + 1)
    schedule = np.float32([rates, 1 / (1 - adam.beta1**count), 1 / (1 - adam.beta2**count)]).T

    def shorten(rows, rate):
        return rows * jnp.maximum(1 - rate * lasso * lax.rsqrt((rows * rows).sum(1, keepdims=True) + 1e-30), 0)

    def train(weights, mask, features, own, picks):
        def step(state, batch):
            (weights, first, second), (rows, (rate, unbias_first, unbias_second)) = state, batch
            x, y = (table.at[rows].get(mode="promise_in_bounds") for table in (features, own))
            slopes = _gradient(weights, mask, x, *jnp.moveaxis(y, 0, -1)[:, :, None])
            first = jax.tree.map(lambda m, g: adam.beta1 * m + (1 - adam.beta1) * g, first, slopes)
            second = jax.tree.map(lambda v, g: adam.beta2 * v + (1 - adam.beta2) * g * g, second, slopes)
            weights = [
                w - rate * (m * unbias_first / (jnp.sqrt(v * unbias_second) + 1e-8) + adam.weight_decay * w)
                for w, m, v in zip(weights, first, second, strict=True)
            ]
            if lasso:
                weights[:2] = [shorten(part, rate) for part in weights[:2]]
            return (weights, first, second), None

        zeros = jax.tree.map(jnp.zeros_like, weights)
        return lax.scan(step, (weights, zeros, zeros), (picks, schedule))[0][0]

    def variant(size):
        runs = []
        for team in _teams(courses, size):
            weights, mask = _pack(team)
            runs.append(
                ready(train, weights, mask, inputs.features[: mask.shape[2]].T.copy(), _rows(team, n_rows), picks)
            )
        return lambda: [run() for run in runs]

    return [variant(size) for size in sizes]
