"""What both models' Metropolis chains share: their settings, their warm-up, and the result."""

import dataclasses
import statistics
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastbode_kernels.layout import Doubles, Integers
from fastbode_kernels.seam import JUMPS_ACCEPTED, JUMPS_PROPOSED, WALKS_ACCEPTED, Moves

from .._core import checks
from .._core.limits import inside
from .._data.schema import Schema

MAX_STEPS = 2**31 - 1  # warm-up and sampling share a 32-bit step counter
WATCHED_CHAINS = 32  # that the check of mixing reads
_WINDOWS = 16  # of the warm-up; the walk is rescaled after each
_FIRST_JUMP_PROBABILITY = 0.25


@dataclasses.dataclass(frozen=True)
class Chains:
    """What `metropolis` returns."""

    draws: Any  # [chain, draw, column]
    acceptance: float  # the share of proposals accepted after warm-up, over all chains


class Settings(NamedTuple):
    n_steps: int
    warmup: int
    thin: int
    factor: Doubles | None = None  # of the walk's covariance; None asks for tuning
    jump_probability: float | None = None  # likewise


def check_settings(
    schema: Schema, n_chains: int, n_steps: Any, warmup: Any, thin: Any, scale: Any, jump_probability: Any
) -> Settings:
    n_steps = checks.integer("n_steps", n_steps, 1, MAX_STEPS)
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
    return Settings(n_steps, n_warmup, thin, factor, jumping)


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


def tune_and_run(
    advance: Callable[[Doubles, Moves], tuple[Any, Integers]], factor: Doubles, settings: Settings, seed: int = 0
) -> Chains:
    """`advance` moves the chains in place, as `Device.metropolis` does, and `factor` is their first walk.

    All chains share one walk and one jump probability, and both are frozen after warm-up.
    """
    jumping = _FIRST_JUMP_PROBABILITY if settings.jump_probability is None else settings.jump_probability
    total, done = np.zeros(3, np.int64), 0
    for window in range(1, _WINDOWS + 1):
        if length := settings.warmup * window // _WINDOWS - done:
            counts = advance(factor, Moves(length, length + 1, jumping, seed, done))[1]
            total, done = total + counts.sum(axis=0), done + length
            if settings.factor is None:
                n_walks = (length - counts[:, JUMPS_PROPOSED]).sum()
                factor = factor * rescaling(counts[:, WALKS_ACCEPTED].sum(), n_walks, len(factor), window)
    if settings.jump_probability is None and total[JUMPS_PROPOSED]:
        jumping = jump_share(float(total[JUMPS_ACCEPTED] / total[JUMPS_PROPOSED]))
    draws, counts = advance(factor, Moves(settings.n_steps, settings.thin, jumping, seed, done))
    return Chains(draws, share_accepted(counts, settings.n_steps))


def share_accepted(counts: Integers, n_steps: int) -> float:
    return float(counts[:, [WALKS_ACCEPTED, JUMPS_ACCEPTED]].sum() / (len(counts) * n_steps))


def _split_r_hat(draws: Doubles) -> Doubles:
    """Gelman and Rubin's ratio for each column, on ranks so that heavy tails do not decide it."""
    half, dim = draws.shape[1] // 2, draws.shape[2]
    ranks = draws[:, : 2 * half].reshape(-1, dim).argsort(axis=0).argsort(axis=0).reshape(-1, half, dim)
    within = ranks.var(axis=1, ddof=1).mean(axis=0)
    return np.sqrt((half - 1) / half + ranks.mean(axis=1).var(axis=0, ddof=1) / within)


def warn_if_poorly_mixed(draws: Doubles, acceptance: float, n_proposals: int, schema: Schema) -> None:
    """`draws` may be those of only the watched chains."""
    n_chains, n_kept, _ = draws.shape
    if acceptance < 0.01 and n_proposals >= 100:
        checks.warn(
            f"the chains accepted only {acceptance:.2%} of their proposals: lower scale, "
            "or leave it out and raise warmup"
        )
    elif n_kept >= 20:
        r_hat = _split_r_hat(draws[:: -(-n_chains // WATCHED_CHAINS), :: -(-n_kept // 64)])
        if r_hat.max() > 1.2:
            checks.warn(
                f"the chains have not mixed in {schema.label(int(r_hat.argmax()))} (split R-hat "
                f"{r_hat.max():.2f}): raise n_steps or jump_probability"
            )
