"""The warm-up: search for modes, then tune a walk or learn the jumps. The moves that it returns are frozen.

The constants here and in the modules that it uses were set by counting effective draws a step, on two dozen targets
of 1 to 100 columns: badly scaled, bounded, heavy-tailed, curved, funnel-shaped and with several modes.
"""

import math
from typing import Any

import numpy as np

from fastbode_kernels.cpu.targets import Lift
from fastbode_kernels.layout import Doubles
from fastbode_kernels.seam import JUMPS_ACCEPTED, Device

from .._mixture.scoring import draw_base
from .climbing import Peak
from .importance import first_proposal, on_peaks
from .learning import Fit, Learner, Rows
from .marginals import Marginals, no_warp
from .modes import Search
from .moves import MixtureJumper, ModelJumper, Run, Walker
from .target import NO_LIFT, UserDensity
from .walking import burn_in, settle

FEWEST_TO_LEARN = 100  # steps
_FEWEST_CHAINS = 64  # copies of the starts make up the number, since shapes are learnt across chains
_MOST_ROUNDS, _GROWTH = 12, 1.5  # each round fits a proposal, and uses it for this many times the last one's draws
_FEWEST_ROUNDS = 5  # unless the fit is plainly good
_SHORTEST_ROUND, _MOST_TEACHERS = 128, 4096  # steps, however many chains there are; and chains that a fit reads
_JUMPING = 0.5  # while learning, since walks find what the proposal has missed
_PEAK_SHARE = 0.03  # of a fit's rows are drawn about the peaks, so that no light mode is forgotten
_MOST_STEPS = 60_000  # of an automatic warm-up's learning
_USELESS = 0.02  # a share of jumps accepted, under which the peaks are no guide to the mass
_NEGLECT = 5.0  # nats
_PCN_COLUMNS = 12  # from which pCN steps replace the walk, unless a mode is so bent as to need several components
_SAMPLING_SHARE = 0.4  # of a limited number of calls
_SEARCH_SHARE, _QUIET_SHARE = 0.6, 0.2  # of the rest: for the search at most, and for its patience
_FLATTENING, _MOST_LIFT = 0.7, 6.0  # of the tails of the log-density's own distribution; and in nats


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
    lifts = jumper.lift.at(states[:, -1])
    stays = lifts - lifts.min() <= rng.exponential(size=len(states))
    states[~stays] = rng.choice(states[stays], int((~stays).sum()))
    jumper.lift = NO_LIFT


def _has_laggard(run: Run) -> bool:
    """Whether some chain seldom jumped, which shows a place that the proposal neglects."""
    counts = run.counts[:, JUMPS_ACCEPTED]
    return bool(counts.min() < min(0.7 * counts.mean(), counts.mean() - 4 * math.sqrt(counts.mean())))


def _neglects(jumper: MixtureJumper, search: Search, states: Doubles) -> bool:
    """Whether a start that jumps hardly reach has climbed to a place that far outweighs every chain.

    It may be in a mode that no peak describes, such as a second funnel.
    """
    at_starts, at_ends, usual = (jumper.log_proposal(each[:, :-1]) for each in (search.starts, search.reached, states))
    is_heavy = search.reached[:, -1] - at_ends > (states[:, -1] - usual).max() + _NEGLECT
    return bool((is_heavy & (at_starts < usual.min() - _NEGLECT)).any())


def _is_spreading(runs: list[Run]) -> bool:
    """Whether the last round's draws reach further than the two before, as they do along a thin, curved ridge."""
    *earlier, last = (
        np.ptp(np.quantile(run.draws[..., :-1], [0.002, 0.998], axis=(0, 1)), axis=0) for run in runs[-3:]
    )
    return bool((last > 1.1 * np.min(earlier, axis=0)).any())


def _is_learnt(runs: list[Run], fit: Fit, n_modes: int) -> bool:
    rates = [run.jump_acceptance for run in runs]
    if len(runs) < 2 or _has_laggard(runs[-1]):
        return False
    if rates[-1] > 0.75 and fit.size <= n_modes and not fit.marginals.pieces.size:  # or tails need more rows
        return True
    is_level = len(runs) >= _FEWEST_ROUNDS and 0.1 < rates[-1] < 1.05 * max(rates[-3:-1])
    return is_level and (fit.size <= n_modes or not _is_spreading(runs))


def _shares(budget: int) -> Doubles:
    """Each round's share of what is left of a warm-up that the user has set. None is much under 50 steps."""
    lengths = np.minimum(_GROWTH ** np.arange(min(max(budget // 100, 2), _MOST_ROUNDS)), 4)
    return lengths / np.cumsum(lengths[::-1])[::-1]


def _rows(
    draws: Doubles, peaks: list[Peak], weight: float, device: Device, rng: "np.random.Generator"
) -> tuple[Rows, Doubles]:
    """What the next fit reads, and the log-densities of the draws' part in it."""
    draws = draws[rng.permutation(len(draws))[:_MOST_TEACHERS], draws.shape[1] // 8 :]
    held_out, training = (part.reshape(-1, draws.shape[2]) for part in np.split(draws, [len(draws) // 4]))
    parts = [training[:, :-1], held_out[:, :-1]]
    if peaks:
        tops = on_peaks(peaks)
        parts = [np.r_[part, draw_base(tops, 1 + int(_PEAK_SHARE * len(part)), device, rng)] for part in parts]
    return Rows(np.ascontiguousarray(parts[0]), np.ascontiguousarray(parts[1]), weight), training[:, -1]


def _learn(
    target: UserDensity, search: Search, start: Doubles, warmup: int | None, rng: "np.random.Generator"
) -> tuple[MixtureJumper, Doubles]:
    """Rounds of chains, each of which jumps from a fit to the last one's draws."""
    n_chains = len(start)
    with target.probing():
        mixture, states = first_proposal(target, search.peaks, search.footing, n_chains, target.n_left / 4, rng)
    target.has_mass_at(states)
    dim, n_modes, fit = target.dim, search.n_modes, Fit(mixture, Marginals(no_warp(target.dim)), -math.inf)
    left = int(min(_MOST_STEPS if warmup is None else warmup, target.n_left / n_chains))
    learner, n_last, is_pcn = Learner(target.device, rng, fit), min(10 + 2 * dim, left // 10), dim >= _PCN_COLUMNS
    left, lift, size, thin, runs = left - n_last, NO_LIFT, 2.38 / math.sqrt(dim), 2, []
    for number, share in enumerate(shares := np.zeros(_MOST_ROUNDS) if warmup is None else _shares(left)):
        n_kept = max(4, int(min((2000 + 200 * dim) * _GROWTH**number, 6000 + 1000 * dim)) // n_chains)
        wanted = max(n_kept * thin, _SHORTEST_ROUND)
        length = max(round(share * left) or min(wanted, left // max(_FEWEST_ROUNDS - number, 1)), 1)
        thin, left = max(1, length // n_kept), left - length
        jumper = MixtureJumper(
            target, size, _JUMPING, mixture=fit.mixture, marginals=fit.marginals, lift=lift, is_pcn=is_pcn
        )
        runs.append(run := jumper.tuned_run(states, length, thin, rng))
        if not run.draws.size:  # the calls have run out
            break
        target.has_mass_at(run.draws)
        if left < _FEWEST_ROUNDS or number == len(shares) - 1:
            break
        is_misled = number == 0 and (run.jump_acceptance < _USELESS or _neglects(jumper, search, states))
        # A round that the budget has cut so short has too few draws to improve on a good fit.
        is_good_enough = number == 0 and length < wanted / 2 and run.jump_acceptance > 0.75 and not is_misled
        if warmup is None and (is_good_enough or _is_learnt(runs, fit, n_modes)):
            break
        walked = jumper.size**2 / 10 if is_pcn else 0.3 / dim
        fresh = _JUMPING * run.jump_acceptance / 2 + (1 - _JUMPING) * walked  # effective draws a step, roughly
        draws, weight, size = run.draws, min(1.0, thin * fresh), jumper.size
        if is_misled and left > 16 * dim:
            states[:], learner = start, Learner(target.device, rng)
            _, draws, spent = burn_in(target, states, left / 2, rng)
            left, weight, size = left - spent, 0.3, 2.38 / math.sqrt(dim)
        rows, levels = _rows(draws, search.peaks if is_misled or n_modes > 1 else [], weight, target.device, rng)
        fit, thin = learner.fit(rows), int(np.clip(1 / fresh, 4, 4 + dim))
        is_bent = fit.size > n_modes
        is_pcn, lift = dim >= _PCN_COLUMNS and not is_bent, _next_lift(levels, lift) if is_bent else NO_LIFT
        size = min(size, 1.0) if is_pcn else size
    _unlift(jumper, states, rng)
    if n_last:
        jumper.tuned_run(states, n_last, 1, rng)
    return jumper, states


def _tune(target: UserDensity, states: Doubles, model: Any, warmup: int | None, rng: "np.random.Generator") -> Walker:
    budget = min(math.inf if warmup is None else warmup, target.n_left / len(states))
    walker, _, spent = burn_in(target, states, budget / 2, rng)
    # This shape is for good, so it is measured again over longer windows.
    spent += settle(walker, states, (budget - spent) * 0.8, rng, patience=5)[1]
    walker.size = float(np.median(walker.size))
    if model is not None:
        walker = ModelJumper(target, walker.size, _JUMPING, walker.factor, model=model)
    if n_last := int(min(budget - spent, 100 + 10 * target.dim if warmup is None else math.inf)):
        walker.tuned_run(states, n_last, -(-n_last // 4), rng)
    return walker


def _patience(target: UserDensity) -> float:
    """The calls without a new mode after which the search ends. A compiled function's are taken to be cheap."""
    return (4000 if target.is_compiled else 500) * min(max(target.dim, 4), 16)


def warm_up(
    target: UserDensity, start: Doubles, n_steps: int, proposal: Any, warmup: int | None, rng: "np.random.Generator"
) -> tuple[Walker, Doubles, Search]:
    """The chains' moves and states, and the search. `proposal` is "learn", None or a model; `warmup=None` is automatic.

    Of a limited target's calls, it leaves a share for the `n_steps` that follow.
    """
    limit, search = target.limit, Search(target, start, rng)
    n_chains = max(len(start), _FEWEST_CHAINS if limit == math.inf else _FEWEST_CHAINS // 2)
    end = limit - min(2 * n_steps * len(start), _SAMPLING_SHARE * target.n_left)
    if warmup != 0:
        target.announce("searching for modes", limit - target.n_calls)
        # Other proposals could not take the chains to a new mode, so then only the starts are climbed from.
        patience = min(_patience(target), _QUIET_SHARE * (end - target.n_calls)) if proposal == "learn" else 0
        target.limit = target.n_calls + _SEARCH_SHARE * (end - target.n_calls)
        with target.probing():
            search.run(patience)
    target.announce("warming up", limit - target.n_calls)
    target.limit = end
    walker: Walker
    states = start[np.arange(n_chains) % len(start)]
    if proposal == "learn":
        walker, states = _learn(target, search, states, warmup, rng)
    else:
        walker = _tune(target, states, proposal, warmup, rng)
    target.limit = limit
    return walker, states[: len(start)], search
