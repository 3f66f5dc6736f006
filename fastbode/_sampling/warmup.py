"""The warm-up: scout, then tune a walk or learn the jumps. The moves that it returns are frozen.

The constants here and in the modules that it uses were set by counting effective draws a step, on two dozen targets
of 1 to 30 columns: badly scaled, bounded, heavy-tailed, curved, funnel-shaped and with several modes.
"""

import math
from typing import Any

import numpy as np

from fastbode_kernels.cpu.targets import Lift
from fastbode_kernels.layout import Doubles
from fastbode_kernels.seam import JUMPS_ACCEPTED

from .._density.chains import jump_share, rescaling
from .learning import Fit, Learner, Rows
from .moves import MixtureJumper, ModelJumper, Run, Walker
from .scouting import check_range, find_scales, settle
from .target import NO_LIFT, UserDensity

FEWEST_TO_LEARN = 100  # steps
_FEWEST_CHAINS = 64  # copies of the starts make up the number, since shapes are learnt across chains
_MOST_ROUNDS, _GROWTH = 12, 1.5  # each round fits a proposal, and uses it for this many times the last one's draws
_SHORTEST_ROUND, _MOST_TEACHERS = 128, 4096  # steps, however many chains there are; and chains that a fit reads
_JUMPING = 0.5  # while learning, since walks find what the proposal has missed
_SCOUTED_SHARE = 0.03  # of the early fits' rows, so that a mode outlives a poor first fit
_FLATTENING, _MOST_LIFT = 0.7, 6.0  # of the tails of the log-density's own distribution; and in nats


def _tuned_run(walker: Walker, states: Doubles, n_steps: int, thin: int, rng: "np.random.Generator") -> Run:
    """Advance `states` in place."""
    run = walker.run(states, n_steps, thin, rng)
    states[:] = run.states
    check_range(states)
    walker.size *= rescaling(*run.walks, states.shape[1], 1)
    if run.n_jumps:
        walker.jumping = jump_share(run.jump_acceptance)
    return run


def _next_lift(levels: Doubles, lift: Lift) -> Lift:
    """Lift the top and bottom tenths of the log-densities, given those of draws that were made under `lift`.

    A fit to plain draws misses the last 1e-4 of a curved tail, and a chain that gets there stays for ages.
    """
    weights, tenfold = np.exp(-lift.at(levels)), math.log(10)
    lowest, low, high, highest = np.quantile(levels, [0.01, 0.1, 0.9, 0.99], weights=weights, method="inverted_cdf")
    slopes = _FLATTENING * tenfold / np.maximum([low - lowest, highest - high], [tenfold, 2 * tenfold])
    return Lift(float(low), float(high), float(slopes[0]), float(slopes[1]), _MOST_LIFT)


def _unlift(jumper: MixtureJumper, states: Doubles, rng: "np.random.Generator") -> None:
    """By rejection: a chain that is only where it is for the lift moves to where another stands."""
    lifts = jumper.lift.at(jumper.target(states))
    stays = lifts - lifts.min() <= rng.exponential(size=len(states))
    states[~stays] = rng.choice(states[stays], int((~stays).sum()))
    jumper.lift = NO_LIFT


def _has_laggard(run: Run) -> bool:
    """Whether some chain seldom jumped, which shows a place that the proposal neglects."""
    counts = run.counts[:, JUMPS_ACCEPTED]
    return bool(counts.min() < min(0.7 * counts.mean(), counts.mean() - 4 * math.sqrt(counts.mean())))


def _is_spreading(runs: list[Run]) -> bool:
    """Whether the last round's draws reach further than the two before, as they do along a thin, curved ridge."""
    *earlier, last = (np.ptp(np.quantile(run.draws, [0.002, 0.998], axis=(0, 1)), axis=0) for run in runs[-3:])
    return bool((last > 1.1 * np.min(earlier, axis=0)).any())


def _is_learnt(runs: list[Run], fit: Fit) -> bool:
    rates = [run.jump_acceptance for run in runs]
    if len(runs) < 2 or _has_laggard(runs[-1]):
        return False
    if rates[-1] > 0.75 and fit.size == 1 and not fit.marginals.pieces.size:  # or tails need more rows
        return True
    is_level = len(runs) >= 5 and 0.1 < rates[-1] < 1.05 * max(rates[-3:-1])
    return is_level and (fit.size == 1 or not _is_spreading(runs))


def _shares(budget: int) -> list[int]:
    """The rounds' lengths for a warm-up that the user has set. None is much under 50 steps."""
    ends = np.cumsum(np.minimum(_GROWTH ** np.arange(min(max(budget // 100, 2), _MOST_ROUNDS)), 4))
    return np.diff((budget * ends / ends[-1]).round().astype(int), prepend=0).tolist()


def _rows(training: list[Doubles], held_out: list[Doubles], weight: float) -> Rows:
    first, second = (np.vstack([part.reshape(-1, part.shape[-1]) for part in parts]) for parts in (training, held_out))
    return Rows(first, second, weight)


def _learn(
    target: UserDensity, states: Doubles, walked: Doubles, budget: int | None, rng: "np.random.Generator"
) -> MixtureJumper:
    (n_chains, dim), cut = states.shape, walked.shape[1] * 3 // 4
    walked = walked[rng.permutation(n_chains)[:_MOST_TEACHERS]]
    # The first fit holds out the walks' ends and not whole chains, since a mode may have only one.
    rows = _rows([walked[:, :cut]], [walked[:, cut:]], 0.3)
    learner, scouted = Learner(target.device, rng), rng.permutation(walked.reshape(-1, dim))
    lift, size, thin, runs = NO_LIFT, 2.38 / math.sqrt(dim), 4, []
    lengths: list[Any] = [None] * _MOST_ROUNDS if budget is None else _shares(budget)
    for number, length in enumerate(lengths):
        fit = learner.fit(rows)
        n_rows = int(min((2000 + 200 * dim) * _GROWTH**number, 6000 + 1000 * dim))
        n_kept = max(4, n_rows // n_chains)
        thin = max(thin, _SHORTEST_ROUND // n_kept) if length is None else max(1, length // n_kept)
        lift = _next_lift(target(rows.training), lift) if number and fit.size > 1 else NO_LIFT
        jumper = MixtureJumper(target, size, _JUMPING, mixture=fit.mixture, marginals=fit.marginals, lift=lift)
        runs.append(run := _tuned_run(jumper, states, length or n_kept * thin, thin, rng))
        target.has_mass_at(run.draws.reshape(-1, dim))
        if number == len(lengths) - 1 or (budget is None and _is_learnt(runs, fit)):
            break
        draws = run.draws[rng.permutation(n_chains)[:_MOST_TEACHERS], run.draws.shape[1] // 8 :]
        size, n_held = jumper.size, len(draws) // 4
        fresh = _JUMPING * run.jump_acceptance / 2 + (1 - _JUMPING) * 0.3 / dim  # effective draws a step, roughly
        extra = np.array_split(scouted[: int(_SCOUTED_SHARE * n_rows) if number < 2 else 0], 4)
        rows = _rows([draws[n_held:], *extra[1:]], [draws[:n_held], extra[0]], min(1.0, thin * fresh))
        thin = int(np.clip(1 / fresh, 4, 4 + dim))
    _unlift(jumper, states, rng)
    return jumper


def warm_up(
    target: UserDensity, start: Doubles, proposal: Any, warmup: int | None, rng: "np.random.Generator"
) -> tuple[Walker, Doubles]:
    """The chains' moves, and their states. `proposal` is "learn", None or a model; `warmup=None` is automatic."""
    n_chains, dim = start.shape
    states = start[np.arange(max(n_chains, _FEWEST_CHAINS)) % n_chains]
    budget = math.inf if warmup is None else warmup
    walker, swept = find_scales(target, states, budget / 4, rng)
    walked, spent = settle(walker, states, budget / 2 - swept, rng)
    if spent:
        target.has_mass_at(walked.reshape(-1, dim))
    left, n_last = None if warmup is None else warmup - spent - swept, 100 + 10 * dim
    if proposal == "learn":
        n_last = n_last if left is None else min(n_last, left // 5)
        walker = _learn(target, states, walked, None if left is None else left - n_last, rng)
    else:
        # This shape is for good, so it is measured again over longer windows.
        spent = settle(walker, states, math.inf if left is None else left * 0.8, rng, patience=5)[1]
        n_last, walker.size = n_last if left is None else left - spent, float(np.median(walker.size))
        if proposal is not None:
            walker = ModelJumper(target, walker.size, _JUMPING, walker.factor, model=proposal)
    for length in filter(None, np.diff(np.linspace(0, n_last, 5).astype(int)).tolist()):
        _tuned_run(walker, states, length, length + 1, rng)
    return walker, states[:n_chains]
