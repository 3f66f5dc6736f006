"""`fastbode.metropolis`."""

import dataclasses
import math
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastbode_kernels.cpu.device import Cpu
from fastbode_kernels.layout import Doubles

from .._core import checks
from .._core.checks import RandomState
from .._core.devices import open_device
from .._density.base import Distribution, checked
from .._density.chains import MAX_STEPS, share_accepted
from .._joint.conditioning import Estimate
from .diagnostics import diagnose
from .target import FURTHEST, compiled, show, warn_of_far_faults
from .warmup import FEWEST_TO_LEARN, warm_up

_CHAINS_FROM_A_POINT = 32  # as many as the widest vector has lanes
_MOST_R_HAT, _LEAST_ESS = 1.05, 100  # short chains that do mix often pass the stricter 1.01


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Sampled:
    """What `fastbode.metropolis` returns."""

    draws: Doubles  # [chain, draw, column]
    acceptance: float  # the share of proposals accepted after warm-up, over all chains
    ess: Doubles  # for each column, over all chains
    r_hat: Doubles
    seconds: float  # of the whole call, less the compiling of the log-density
    log_z: Estimate

    def __repr__(self) -> str:
        return (
            "<{:,} chain(s) of {:,} draw(s) in {} column(s): ".format(*self.draws.shape)
            + f"acceptance {self.acceptance:.2f}, ESS from {self.ess.min():,.0f}, R-hat up to {self.r_hat.max():.3f}, "
            f"log Z {self.log_z.value:.4f} +- {self.log_z.error:.4f}, {self.seconds:.3g} s>"
        )


def _check_start(start: ArrayLike) -> Doubles:
    rows = np.atleast_1d(checks.real_array(start, "start"))
    if rows.ndim > 2 or not rows.size:
        raise ValueError(f"start must be one point, or a row for each chain, but has shape {rows.shape}")
    checks.integer("the number of columns of start", rows.shape[-1], 1, checks.MAX_COLUMNS)
    rows = checks.finite_array("start", rows, rows.ndim)
    if np.abs(rows).max() > FURTHEST:
        raise ValueError(f"start holds {np.abs(rows).max():g}, past the limit of {FURTHEST:g}")
    return np.tile(rows, (_CHAINS_FROM_A_POINT, 1)) if rows.ndim == 1 else rows


def _warn_if_unreliable(result: Sampled, n_weights: float, proposal: Any) -> None:
    advice = "raise n_steps" + (
        ', or use proposal="learn"' if proposal != "learn" else ", leave warmup automatic, or reparameterise"
    )
    if result.r_hat.max() > _MOST_R_HAT or result.ess.min() < _LEAST_ESS:
        column = int(result.r_hat.argmax() if result.r_hat.max() > _MOST_R_HAT else result.ess.argmin())
        checks.warn(
            f"the chains have not mixed in column {column} (R-hat {result.r_hat[column]:.2f}, "
            f"{result.ess[column]:,.0f} effective draws): {advice}"
        )
    elif proposal is not None and n_weights < _LEAST_ESS:
        checks.warn(f"log_z rests on {n_weights:.0f} effective jump(s), so its error may be too small: {advice}")
    if isinstance(proposal, Distribution):
        rows = result.draws.reshape(-1, result.draws.shape[2])
        if share := np.isinf(proposal.logpdf(rows[:: -(-len(rows) // 4096)])).mean():
            checks.warn(f"{share:.1%} of the draws lie outside the proposal's bounds, and log_z leaves out their mass")


def metropolis(
    log_density: Callable[..., float],
    start: ArrayLike,
    n_steps: int,
    *,
    args: tuple[Any, ...] = (),
    proposal: Any = "learn",
    warmup: int | str = "auto",
    thin: int = 1,
    n_jobs: int | None = None,
    random_state: RandomState = None,
) -> Sampled:
    """Run parallel, compiled Metropolis chains on a log-density of your own.

    The warm-up tunes a random walk and fits a density to the chains' draws. Both are then frozen, and the chains
    mix steps of the walk with jumps drawn from that density, so they cross between the modes that their starts reach.

    Parameters
    ----------
    log_density : a function under `numba.njit`
        `log_density(x, *args)` takes a float64 vector. It need not be normalised, and gives -inf for zero density.
    start : array of shape (chains, columns), or one point for 32 chains
    n_steps : int
        Each chain makes `n_steps` transitions after warm-up, and keeps `n_steps // thin` of them.
    args : tuple of arrays, numbers and whatever else Numba takes
    proposal : "learn", a `Density`, a `TableDensity` of real columns, or None for a plain walk
    warmup : int or "auto"
        Steps to discard first. "auto" goes on until the proposal stops improving.
    n_jobs : int
        Threads. The result does not depend on them.

    Returns
    -------
    An object with `draws[chain, draw, column]`, `acceptance`, each column's `ess` and `r_hat`, `seconds`, and
    `log_z`, the log of the density's integral, as `value` and `error`. A plain walk's is NaN. Poor mixing warns.

    Examples
    --------
    >>> import numba
    >>> @numba.njit
    ... def half_normal(x, scale):
    ...     return -0.5 * (x[0] / scale) ** 2 if x[0] > 0 else -np.inf
    >>> result = metropolis(half_normal, [1.0], 2000, args=(3.0,), random_state=0)
    >>> result.draws.shape, round(result.log_z.value, 1)
    ((32, 2000, 1), 1.3)
    """
    states, n_steps = _check_start(start), checks.integer("n_steps", n_steps, 1, MAX_STEPS)
    (n_chains, dim), thin = states.shape, checks.integer("thin", thin, 1, n_steps)
    checks.result_fits(n_chains, n_steps // thin, dim)
    n_warmup = None if checks.is_auto(warmup) else checks.integer('warmup, unless "auto",', warmup, 0, MAX_STEPS)
    rng, device = np.random.default_rng(checks.new_seed(checks.generator(random_state))), open_device("cpu", n_jobs)
    assert isinstance(device, Cpu)
    if isinstance(proposal, str):
        checks.choice("proposal, unless a fitted model or None,", proposal, ["learn"])
        if n_warmup is not None and n_warmup < FEWEST_TO_LEARN:
            raise ValueError(f"learning a proposal needs a warmup of at least {FEWEST_TO_LEARN}, not {n_warmup}")
    elif proposal is not None:
        checked(proposal, 'proposal, unless "learn" or None,')._check_exact()
        if proposal.dim != dim:
            raise ValueError(f"proposal has {proposal.dim} column(s), but start has {dim}")
    with compiled(log_density, args, dim, device) as target:
        started = time.perf_counter()
        if (is_outside := target(states) == -math.inf).any():
            chain = int(is_outside.argmax())
            raise ValueError(f"chain {chain} starts at zero density: log_density is -inf at x = {show(states[chain])}")
        walker, states = warm_up(target, states, proposal, n_warmup, rng)
        run = walker.run(states, n_steps, thin, rng)
    value, error, n_weights = run.evidence()
    log_z = Estimate(value, math.hypot(error, getattr(proposal, "log_z_error", 0.0)))
    acceptance = share_accepted(run.counts, n_steps)
    result = Sampled(run.draws, acceptance, *diagnose(run.draws, device), time.perf_counter() - started, log_z)
    warn_of_far_faults(run.records)
    _warn_if_unreliable(result, n_weights, proposal)
    return result
