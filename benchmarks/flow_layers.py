"""A neural spline flow (Durkan et al. 2019) in JAX, which trains it faster than eager PyTorch does on one core.

Each layer is a conditional affine map, a rational-quadratic spline and an LU-factored linear map, and starts as the
identity. Rows are laid out as [column, row].
"""

import math
from typing import NamedTuple

import numpy as np

from .tuned_jax import jax, jnp, lax

N_BINS, REACH, LEAST = 8, 4.0, 1e-3  # the splines cover [-REACH, REACH]; no bin's share or slope is under LEAST
_N_OUTPUTS = 3 * N_BINS + 1  # widths, heights, inner slopes, a shift and a scale


class Design(NamedTuple):
    n_layers: int
    width: int
    is_coupling: bool  # or else autoregressive
    dropout: float
    n_knots: int  # of each column's fixed map to normal scores; 0 for none
    rate: float = 5e-3
    weight_decay: float = 0.05
    batch_size: int = 256
    most_epochs: int = 200


def _masks(dim: int, design: Design) -> list[np.ndarray]:
    """Of the conditioner's first, inner and last matrices."""
    if design.is_coupling:
        inputs, units, outputs = np.zeros(dim // 2), np.zeros(design.width), np.ones(dim - dim // 2)
    else:
        inputs, units, outputs = np.arange(dim), np.arange(design.width) % max(dim - 1, 1), np.arange(dim)
    return [units[:, None] >= inputs, units[:, None] >= units, np.tile(outputs, _N_OUTPUTS)[:, None] > units]


def first_weights(dim: int, design: Design, rng: np.random.Generator) -> dict[str, np.ndarray]:
    (first, inner, last), weights = _masks(dim, design), {"linear": np.zeros((design.n_layers, dim, dim))}
    for name, mask, gain in (("first", first, 1), ("up", inner, 1), ("down", inner, 0.3), ("last", last, 0)):
        spread = gain / np.sqrt(mask.sum(axis=1, keepdims=True).clip(1))
        weights[name] = rng.normal(size=(design.n_layers, *mask.shape)) * spread
        weights[f"{name} bias"] = rng.normal(size=(design.n_layers, len(mask), 1)) * gain / 2
    return {name: values.astype("f4") for name, values in weights.items()}


def _spline(x, widths, heights, slopes):
    """The image of x and its slope. Masks pick the bin, since gathers and cumulative sums are slow in XLA."""
    before = np.tri(N_BINS, k=-1, dtype="f4")
    widths, heights = (LEAST + (1 - N_BINS * LEAST) * jax.nn.softmax(part, axis=0) for part in (widths, heights))
    place = jnp.clip((x + REACH) / (2 * REACH), 0, 1)
    is_past = (jnp.tensordot(before[1:], lax.stop_gradient(widths), 1) <= place).astype("f4")
    is_in = jnp.pad(is_past, [(1, 0), (0, 0), (0, 0)], constant_values=1) - jnp.pad(is_past, [(0, 1), (0, 0), (0, 0)])
    left, bottom = ((is_past * part[:-1]).sum(0) for part in (widths, heights))
    width, height = ((is_in * part).sum(0) for part in (widths, heights))
    low, high = (LEAST + (1 - LEAST) * jnp.exp((own * slopes).sum(0)) for own in (is_in[1:], is_in[:-1]))
    t, mean = jnp.clip((place - left) / width, 0, 1), height / width
    below = mean + (low + high - 2 * mean) * t * (1 - t)
    image = bottom + height * (mean * t * t + low * t * (1 - t)) / below
    slope = mean**2 * (high * t * t + 2 * mean * t * (1 - t) + low * (1 - t) ** 2) / below**2
    return x + 2 * REACH * (image - place), slope


def log_density(weights, design: Design, white, plain, kept=None):
    """Of whitened rows. The first layer is conditioned on the `plain` ones, whose first columns say the same.

    `kept` is [layer, unit, row], the factors of dropout.
    """
    dim = len(white)
    (first, inner, last), n_fixed = _masks(dim, design), dim // 2 * design.is_coupling

    def layer(state, own):
        (x, context, logs), (w, kept) = state, own

        def dense(name, mask, values):
            return (w[name] * mask) @ values + w[f"{name} bias"]

        h = dense("first", first, context[: first.shape[1]])
        h += dense("down", inner, jax.nn.silu(dense("up", inner, jax.nn.silu(h))))
        h = jax.nn.silu(h) if kept is None else jax.nn.silu(h) * kept
        outputs = dense("last", last, h).reshape(_N_OUTPUTS, dim - n_fixed, -1)
        *bins, (shift, log_scale) = jnp.split(outputs, [N_BINS, 2 * N_BINS, 3 * N_BINS - 1])
        log_scale = log_scale / (1 + jnp.abs(log_scale) / 3)
        y, slope = _spline((x[n_fixed:] - shift) * jnp.exp(log_scale), *bins)
        diagonal = jnp.diag(w["linear"])
        linear = (jnp.tril(w["linear"], -1) + np.eye(dim)) @ (jnp.triu(w["linear"], 1) + jnp.diag(jnp.exp(diagonal)))
        x = linear[::-1] @ jnp.concatenate([x[:n_fixed], y])
        return (x, x, logs + (log_scale + jnp.log(slope)).sum(0) + diagonal.sum()), None

    z, _, logs = lax.scan(layer, (white, plain, jnp.zeros(white.shape[1])), (weights, kept))[0]
    return logs - 0.5 * (z * z).sum(0) - dim / 2 * math.log(math.tau)
