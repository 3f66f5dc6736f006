"""The search for modes: climb from the starts, and then from points scattered ever further about them and the peaks."""

import contextlib
import math
from typing import Any

import numpy as np

from fastbode_kernels.layout import Doubles

from .climbing import Peak, along_columns, climb, laplace
from .target import FURTHEST, HIGHEST, OutOfCalls, UserDensity, check_range

_MOST_PEAKS = 128
_NEAREST, _FURTHEST = 2.0, 1000.0  # standard deviations in each column, at which points are scattered
_SCREENED = 64  # points to choose from, for every other climb
_MOST_CLIMBS, _MOST_DUDS = 512, 2  # in a batch; a dud is a top that was measured for nothing
_FEWEST_CLIMBS, _ANYWHERE = 4, 0.2  # that make a search; the share that start anywhere between two bounds
_MOST_POLISHES = 8  # enough to follow an infinite peak past the draws, where the evidence can see it
_MOST_CELLS = 1 << 22  # in a batch's Hessians
_NEGLIGIBLE, _SLIGHT = 12.0, 7.0  # nats of mass under the heaviest peak's. A slight mode does not prolong the search.
_PERSISTENCE = 5  # times the patience, once there are several modes
_VALLEY = np.array([[0.13], [0.38], [0.62], [0.87]])  # uneven, so as not to land on a lattice of modes


class Search:
    """`footing` is the best fit on the way to the first peak, for a funnel, whose peak is far from its mass.

    `starts` are the distinct ones, highest first, and `reached` is where each of the others has climbed to.
    `shortfall` says how the search ended too soon, if it did.
    """

    def __init__(self, target: UserDensity, starts: Doubles, rng: "np.random.Generator") -> None:
        self._target, self._rng, starts = target, rng, np.unique(starts, axis=0)
        self.starts = starts[np.argsort(-starts[:, -1], kind="stable")]
        self.reached, place, level = self.starts.copy(), self.starts[0, :-1], self.starts[0, -1]
        self.footing, self.peaks = Peak(place, level, np.diag(1e-3 * (np.abs(place) + 1))), list[Peak]()
        self._whiteners, self._last_found, self._n_scattered, self.shortfall = list[Doubles](), 0, 0, ""
        self._is_open = np.ones(len(starts) - 1, bool)  # of the others: it may be on a mode that is not known

    @property
    def heaviest(self) -> Peak:
        return max([self.footing, *self.peaks], key=lambda peak: peak.log_mass)

    @property
    def n_modes(self) -> int:
        """A funnel has one, though its peak has too little mass to be kept."""
        return max(len(self.peaks), 1)

    def run(self, patience: float) -> None:
        """Go on until `patience` calls have found no new mode, or the target's limit is near."""
        target = self._target
        with contextlib.suppress(OutOfCalls):
            self._climb_first()
            self._last_found = target.n_calls
            self._is_open = self._is_apart(self.starts[1:])
            self._climb_more(patience)
        if self._is_open.any():
            self.shortfall = "before it had looked for modes at every start"
        elif len(self.peaks) == _MOST_PEAKS or (len(self.peaks) > 1 and self._last_found > 0.75 * target.n_calls):
            self.shortfall = "while it was still finding modes"
        elif patience and target.limit < math.inf and self._n_scattered < _FEWEST_CLIMBS:
            self.shortfall = "when it had hardly looked for modes"

    def _climb_more(self, patience: float) -> None:
        target, done = self._target, 0
        cost = 20.0 * (target.dim + 2) + _SCREENED  # of a climb, as last measured
        most = min(_MOST_CLIMBS, _MOST_CELLS // target.dim**2)
        while len(self.peaks) < _MOST_PEAKS and (target.n_left > 3 * cost or self._is_open.any()):
            before, wait = target.n_calls, patience * (_PERSISTENCE if len(self.peaks) > 1 else 1)
            calls = math.inf if (has_starts := done < len(self._is_open)) else self._last_found + wait - before
            if calls <= wait / 4:
                self._last_found = 0  # nothing is new any more
                return
            size = max(math.ceil(min(calls / cost, target.n_left / 3 / cost, most)), 1)
            if has_starts:
                states = self.reached[1 + done :][:size]
                self._explore(states, np.tile(self.heaviest.root, (len(states), 1, 1)))
                self._is_open[: (done := done + size)] = False
            else:
                self._explore(*self._scatter(-(-size // 2)))
                self._n_scattered, cost = self._n_scattered + size, max((target.n_calls - before) / size, cost / 2)
                if target.n_calls == before:  # the bounds left no point to try
                    return

    def _climb_first(self) -> None:
        target, dim, state = self._target, self._target.dim, self.starts[:1].copy()
        self.footing = along_columns(target, *self.footing[:2], np.diag(self.footing.root))
        check_range(guess := np.diag(self.footing.root))
        try:
            path = climb(target, state, self.footing.root[None], 60 + 10 * dim, self._stands_on_peak)
        except OutOfCalls:
            self.footing = Peak(state[0, :-1], state[0, -1], self.footing.root)
            raise
        check_range(state[:, :-1], state[:, -1])
        peak = self._polished(state[0], guess)
        for point in (path[step] for step in 4 ** np.arange(1, 6) if step < len(path)):
            if point[-1] + self.footing.log_mass - self.footing.level > peak.log_mass - _NEGLIGIBLE:
                other = along_columns(target, point[:-1], point[-1], guess)
                self.footing = max(self.footing, other, key=lambda fit: fit.log_mass)
        check_range(np.abs(peak.root).max(axis=1), peak.level)
        self._keep(peak)

    def _distances(self, points: Doubles) -> Doubles:
        """[peak, point], squared and in each peak's widths."""
        pairs = zip(self.peaks, self._whiteners, strict=True)
        whites = ((points - peak.place) @ whitener for peak, whitener in pairs)
        return np.reshape([np.einsum("ni,ni->n", white, white) for white in whites], (len(self.peaks), len(points)))

    def _stands_on_peak(self, states: Doubles) -> Any:
        """Within a width or so, and about as high as that peak predicts."""
        distances, tops = self._distances(states[:, :-1]), np.array([peak.level for peak in self.peaks])[:, None]
        return ((distances < 2 + self._target.dim / 2) & (np.abs(tops - distances / 2 - states[:, -1]) < 1)).any(axis=0)

    def _scatter(self, size: int) -> tuple[Doubles, Doubles]:
        """Starts for climbs, and shapes.

        Half are chosen among many points at one distance, as those that the known peaks explain least. That finds
        small basins. The others owe nothing to the peaks' normal tails.
        """
        rng, (low, high), dim, n_tries = self._rng, self._target.limits, self._target.dim, _SCREENED
        centres = [*self.peaks, self.heaviest._replace(place=self.starts[0, :-1])]
        places, _, roots = (np.array(part)[np.arange(size) % len(centres)] for part in zip(*centres, strict=True))
        radii = _NEAREST * (_FURTHEST / _NEAREST) ** ((rng.permutation(size) + rng.random(size)) / size)
        ways = rng.standard_normal((size, n_tries, dim))
        ways *= (radii[:, None] * np.sqrt(dim / np.einsum("ntj,ntj->nt", ways, ways)))[..., None]
        points = (places[:, None] + ways @ roots.transpose(0, 2, 1)).reshape(-1, dim)
        is_out = np.isfinite(high - low) & (rng.random((size, 1)) < _ANYWHERE).repeat(n_tries, axis=0)
        if (is_out := is_out | (points < low) | (points > high)).any():  # between two bounds, or mirrored in one
            mirrored, anywhere = 2 * np.clip(points, low, high) - points, low + (high - low) * rng.random(points.shape)
            points = np.where(is_out, np.where(np.isfinite(high - low), anywhere, mirrored), points)
        levels = self._target(points)
        expected = np.array([peak.level for peak in self.peaks])[:, None] - self._distances(points) / 2
        surprise = levels - (expected.max(axis=0) if self.peaks else 0)
        picks = [scores.reshape(size, n_tries).argmax(axis=1) for scores in (surprise, levels > -np.inf)]
        chosen = np.unique(np.array(picks) + n_tries * np.arange(size))
        chosen = chosen[levels[chosen] > -np.inf]
        return np.c_[points[chosen], levels[chosen]], roots[chosen // n_tries]

    def _explore(self, states: Doubles, roots: Doubles) -> None:
        if not len(states):
            return
        climb(self._target, states, roots, 20 + 3 * self._target.dim, self._stands_on_peak)
        order, n_duds = np.argsort(-states[:, -1], kind="stable"), 0
        order = order[states[order, -1] <= HIGHEST]
        while len(order := order[self._is_apart(states[order])]) and len(self.peaks) < _MOST_PEAKS:
            top, root, order = states[order[0]], roots[order[0]], order[1:]
            if not self._keep(self._polished(top, np.linalg.norm(root, axis=1))):
                n_duds += 1
                # After a dud so low, the rest are climbs that stalled lower still.
                if n_duds == _MOST_DUDS or top[-1] < self.heaviest.level - _NEGLIGIBLE - 3 * self._target.dim:
                    break

    def _is_apart(self, states: Doubles) -> Any:
        """Whether each is off every known peak, and is above the nearest one or beyond a valley from it."""
        is_apart = ~self._stands_on_peak(states)
        if self.peaks and is_apart.any():
            nearest, is_joined = self._neighbours(others := states[is_apart])
            is_apart[is_apart] = ~is_joined | (others[:, -1] > [self.peaks[index].level + 0.1 for index in nearest])
        return is_apart

    def _neighbours(self, states: Doubles) -> tuple[Any, Any]:
        """Each one's nearest peak, and whether the way there is free of valleys."""
        points, nearest = states[:, :-1], self._distances(states[:, :-1]).argmin(axis=0)
        places, tops, _ = (np.array(part)[nearest] for part in zip(*self.peaks, strict=True))
        between = points[:, None] + _VALLEY * (places - points)[:, None]
        lowest = self._target(between.reshape(-1, self._target.dim)).reshape(len(points), -1).min(axis=1)
        return nearest, lowest > np.minimum(states[:, -1], tops) - 0.5

    def _polished(self, state: Doubles, guess: Doubles) -> Peak:
        """A climb may have stalled for want of the right shape, so it goes on with the measured one."""
        target, states = self._target, state[None].copy()
        for _ in range(_MOST_POLISHES):
            peak = laplace(target, states[0, :-1].copy(), states[0, -1], guess)
            guess, heaviest = np.linalg.norm(peak.root, axis=1), self.heaviest
            if peak.level > heaviest.level and peak.log_mass < heaviest.log_mass - 2 * _NEGLIGIBLE:  # a funnel's neck
                break
            climb(target, states, peak.root[None], 20 + 3 * target.dim, self._stands_on_peak)
            rise, peak = states[0, -1] - peak.level, Peak(states[0, :-1], states[0, -1], peak.root)
            if rise < 0.1 or not self._is_new(peak):
                break
        return peak

    def _is_new(self, peak: Peak) -> bool:
        """Whether it has a finite mass that matters, and is not a known one."""
        is_finite = peak.level <= HIGHEST and np.abs(np.c_[peak.root, peak.place]).max() < FURTHEST
        matters = is_finite and peak.log_mass > self.heaviest.log_mass - _NEGLIGIBLE
        return matters and not self._stands_on_peak(np.append(peak.place, peak.level)[None])[0]

    def _keep(self, peak: Peak) -> bool:
        """Whether it is a new mode. One on the same hill as a known peak replaces that, if it is the better fit."""
        state, most = np.append(peak.place, peak.level)[None], self.heaviest.log_mass
        if not self._is_new(peak):
            return False
        (nearest,), (is_joined,) = self._neighbours(state) if self.peaks else ([0], [False])
        if is_joined and peak.log_mass < self.peaks[nearest].log_mass - 2:
            return False
        kept = [index for index, old in enumerate(self.peaks) if old.log_mass > peak.log_mass - _NEGLIGIBLE]
        kept = [index for index in kept if not (is_joined and index == nearest)]
        self.peaks = [*(self.peaks[index] for index in kept), peak]
        self._whiteners = [*(self._whiteners[index] for index in kept), np.linalg.inv(peak.root).T.astype(float)]
        if not is_joined and peak.log_mass > most - _SLIGHT:
            self._last_found = self._target.n_calls
        return not is_joined
