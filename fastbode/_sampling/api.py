"""`fastbode.metropolis`."""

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
from .._core.limits import inside
from .._data.schema import Bounds, Schema
from .._density.base import checked
from .._density.chains import MAX_STEPS
from .functions import prepare, show
from .result import Sampled, Sampler
from .target import FURTHEST, UserDensity
from .warmup import FEWEST_TO_LEARN, warm_up

_CHAINS_FROM_A_POINT = 32  # as many as the widest vector has lanes


def _check_start(start: ArrayLike) -> Doubles:
    rows = np.atleast_1d(checks.real_array(start, "start"))
    if rows.ndim > 2 or not rows.size:
        raise ValueError(f"start must be one point, or a row for each chain, but has shape {rows.shape}")
    checks.integer("the number of columns of start", rows.shape[-1], 1, checks.MAX_COLUMNS)
    rows = checks.finite_array("start", rows, rows.ndim)
    if np.abs(rows).max() > FURTHEST:
        raise ValueError(f"start holds {np.abs(rows).max():g}, past the limit of {FURTHEST:g}")
    return np.tile(rows, (_CHAINS_FROM_A_POINT, 1)) if rows.ndim == 1 else rows


def _with_levels(target: UserDensity, points: Doubles) -> Doubles:
    distinct, places = np.unique(points, axis=0, return_inverse=True)
    levels = target(distinct)[places.ravel()]
    if levels.min() == -math.inf:
        chain = int(levels.argmin())
        cause = "log_density is -inf" if inside(points[chain], target.limits) else "it is outside the bounds"
        raise ValueError(f"chain {chain} starts at zero density: {cause} at x = {show(points[chain])}")
    return np.c_[points, levels]


def metropolis(
    log_density: Callable[..., Any],
    start: ArrayLike,
    n_steps: int,
    *,
    args: tuple[Any, ...] = (),
    proposal: Any = "learn",
    warmup: int | str = "auto",
    thin: int = 1,
    bounds: Bounds | None = None,
    max_calls: float | None = None,
    vectorized: bool = False,
    n_jobs: int | None = None,
    random_state: RandomState = None,
    verbose: int = 0,
) -> Sampled:
    """Run parallel Metropolis chains on a log-density of your own, and estimate its integral.

    The warm-up searches for modes, and fits a density to draws from them. That is then frozen, and the chains mix
    local steps with jumps drawn from it. No search finds every mode, and a missed one makes `log_z` too low.

    Parameters
    ----------
    log_density : callable
        `log_density(x, *args)` takes a float64 vector. It need not be normalised, and gives -inf for zero density.
        It is compiled if Numba can compile it, and then gets a longer search for modes.
    start : array of shape (chains, columns), or one point for 32 chains
    n_steps : int
        Each chain makes `n_steps` transitions after warm-up, and keeps `n_steps // thin` of them.
    args : tuple
    proposal : "learn", a `Density`, a `TableDensity` of real columns, or None for a plain walk
    warmup : int or "auto"
        Steps to discard first. "auto" goes on until the proposal stops improving.
    bounds : {column: (low, high)}, with None for an open side
        The density is zero outside them, where `log_density` is never called.
    max_calls : int
        The most points to evaluate, warm-up included. Too few for `n_steps` shorten the chains.
    vectorized : bool
        Whether `log_density` takes rows of points, and returns a value for each.
    n_jobs : int
        Threads, for a function under `numba.njit`. The result does not depend on them.
    verbose : int
        1 shows a progress bar.

    Returns
    -------
    An object with `draws[chain, draw, column]`, their `log_density`, `acceptance`, each column's `ess` and `r_hat`,
    `n_calls`, `n_modes`, `seconds`, `resume(n_steps)`, and `log_z`, the log of the density's integral, as `value` and
    `error`. A plain walk's is NaN. Poor mixing warns.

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
    points, n_steps = _check_start(start), checks.integer("n_steps", n_steps, 1, MAX_STEPS)
    (n_chains, dim), thin = points.shape, checks.integer("thin", thin, 1, n_steps)
    limits, limit = Schema.plain(dim).with_bounds(bounds).limits, math.inf
    if max_calls is not None:
        # For one climb, a few steps of the warm-up, and two draws a chain.
        least = 50 * dim + 20 * max(n_chains, _CHAINS_FROM_A_POINT) + 5 * n_chains * (thin - 1)
        name = f"max_calls, for {n_chains} chain(s), {dim} column(s) and thin={thin},"
        is_whole = isinstance(max_calls, float) and max_calls % 1 == 0  # such as 1e5
        limit = checks.integer(name, int(max_calls) if is_whole else max_calls, least)
    checks.result_fits(n_chains, int(min(n_steps, limit / n_chains)) // thin, dim)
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
    function, n_calls = prepare(log_density, args, points[0], limits, bool(vectorized))
    target, started = UserDensity(function, limits, device), time.perf_counter()
    target.limit, target.n_calls = limit, n_calls
    with target.opened(bool(verbose)):
        walker, states, search = warm_up(target, _with_levels(target, points), n_steps, proposal, n_warmup, rng)
        if search.shortfall:
            checks.warn(
                f"the search ended {search.shortfall}, after {len(search.peaks)}, so log_z may be too low: raise "
                "max_calls if it is set, or narrow the bounds"
            )
        n_modes = 0 if n_warmup == 0 else search.n_modes
        sampler = Sampler(walker, states, thin, proposal, search.peaks, n_modes, rng, bool(verbose))
        return sampler.sample(n_steps, started, 0)
