"""What both models' Metropolis chains share: their settings, the walk's tuning, and the result."""

import dataclasses
import statistics
from typing import Any, NamedTuple

import numpy as np

from fastbode_kernels.layout import Doubles

from .._core import checks
from .._core.limits import inside
from .._data.schema import Schema

MAX_STEPS = 2**31 - 1  # warm-up and sampling share a 32-bit step counter
WINDOWS = 16  # of the warm-up; the walk is rescaled after each


@dataclasses.dataclass(frozen=True)
class Chains:
    """What `metropolis` returns."""

    draws: Any  # [chain, draw, column]
    acceptance: float  # the share of proposals accepted after warm-up, over all chains


class Settings(NamedTuple):
    n_chains: int
    n_steps: int
    warmup: int
    thin: int
    factor: Doubles | None  # of the walk's covariance; None asks for tuning
    jump_probability: float | None


def check_settings(
    schema: Schema, n_chains: Any, n_steps: Any, warmup: Any, thin: Any, scale: Any, jump_probability: Any
) -> Settings:
    n_chains, n_steps = checks.integer("n_chains", n_chains, 1), checks.integer("n_steps", n_steps, 1, MAX_STEPS)
    thin, dim = checks.integer("thin", thin, 1, n_steps), schema.dim
    checks.result_fits(n_chains, n_steps // thin, dim)
    n_warmup = 200 + 10 * dim if checks.is_auto(warmup) else checks.integer("warmup", warmup, 0, MAX_STEPS)
    jumping = factor = None
    if not checks.is_auto(jump_probability):
        jumping = checks.number("jump_probability", jump_probability, 0, 1, ends="[]")
    if scale is not None:
        spread = checks.finite_array("scale", np.atleast_1d(schema.values(scale, "scale")), 1)
        if len(spread) not in (1, dim) or not (spread > 0).all():
            raise ValueError(f"scale must be one positive number or {dim} of them, not {scale!r}")
        factor = np.eye(dim) * spread
    return Settings(n_chains, n_steps, n_warmup, thin, factor, jumping)


def check_start(schema: Schema, start: Any, n_chains: int) -> Doubles:
    """One row for each chain."""
    rows, _ = schema.points(start, "start")
    if len(rows) not in (1, n_chains):
        raise ValueError(f"start must be one point or {n_chains} points, not {len(rows)}")
    if not (within := inside(rows, schema.limits)).all():
        raise ValueError(f"chain {within.argmin()} starts outside the bounds {schema.bounds}, at zero density")
    return rows[np.arange(n_chains) % len(rows)]


def best_acceptance(dim: int) -> float:
    """Of a walk on a Gaussian: 0.44 in one column, and 0.234 in many."""
    return 0.234 + 0.206 / dim


def jump_share(acceptance: float) -> float:
    """An accepted jump is a fresh draw, worth many steps of a walk."""
    return min(max(3 * acceptance, 0.1), 0.9)


def rescaling(n_accepted: int, n_walks: int, dim: int, window: int) -> float:
    """On a Gaussian, a walk of size s is accepted at the rate 2 Phi(-c s); solve that for the best rate."""
    target = best_acceptance(dim)
    rate = (n_accepted + target) / (n_walks + 1)
    quantile = statistics.NormalDist().inv_cdf
    return min(quantile(target / 2) / quantile(rate / 2), 4.0) ** min(1.0, 8 / window)


def _split_r_hat(draws: Doubles) -> Doubles:
    """Gelman and Rubin's ratio for each column, on ranks so that heavy tails do not decide it."""
    half, dim = draws.shape[1] // 2, draws.shape[2]
    ranks = draws[:, : 2 * half].reshape(-1, dim).argsort(axis=0).argsort(axis=0).reshape(-1, half, dim)
    within = ranks.var(axis=1, ddof=1).mean(axis=0)
    return np.sqrt((half - 1) / half + ranks.mean(axis=1).var(axis=0, ddof=1) / within)


def warn_if_poorly_mixed(chains: Chains, n_steps: int, schema: Schema) -> None:
    n_chains, n_kept, _ = chains.draws.shape
    if chains.acceptance < 0.01 and n_chains * n_steps >= 100:
        checks.warn(
            f"the chains accepted only {chains.acceptance:.2%} of their proposals: lower scale, "
            "or leave it out and raise warmup"
        )
    elif n_kept >= 20:
        r_hat = _split_r_hat(chains.draws[:: -(-n_chains // 32), :: -(-n_kept // 64)])
        if r_hat.max() > 1.2:
            checks.warn(
                f"the chains have not mixed in {schema.label(int(r_hat.argmax()))} (split R-hat "
                f"{r_hat.max():.2f}): raise n_steps or jump_probability"
            )
