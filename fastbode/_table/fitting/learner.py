"""One network in training: its weights, its schedule, and its record on the held-out rows."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastbode_kernels.layout import Doubles, Ensemble, Floats
from fastbode_kernels.seam import Adam
from fastbode_kernels.table_seam import KNOTS, N_KNOTS, Course, Head, Inputs, Lessons, Selected, TableDevice, Trial

from ..._core import checks
from ..model.experts import Boosted, Stage, relu_network
from .batch import Batch
from .recipe import Recipe, Size
from .selection import Selection

# The held-out rows check a network after this many steps, and then ever less often. Some overfit within 100.
_FIRST_CHECK, _CHECK_GROWTH, _FEWEST_CHECKS = 20, 0.25, 12
_LATER = 0.5  # standard errors by which a check may trail the best and still replace it, since it has learnt more
_PATIENCE = 2  # checks
_PLATEAU = 200  # steps before which no Gaussians stop, since a narrow peak takes that long to show
_MEMORY = 0.2  # of the steps so far, that the weights' running average spans
_REWIND, _OVERRUN, _MOST_REWOUND = 0.6, 1.15, 150  # for learning from all rows: shares of the best steps, and a number
_PASSES, _MOST_FOR_PASSES = 4, 400  # over the rows, and steps: the average of a shorter training is noisy
_LASSO_STEPS = 100  # after which the lasso is half as strong, so that inputs come in as they prove useful
_WARM_UP_STEPS = 20
_ALPHAS = (1.0, 0.6)  # the steps that a round tries
_SMOOTH_WAVES = 3  # higher cosines than this learn in inverse proportion to their frequency


def _basis(is_circular: bool) -> Floats:
    """Rows of waves across the knots. On a circle, each has the same height at both ends."""
    number, place = np.arange(1, N_KNOTS + 1)[:, None], np.arange(N_KNOTS)
    if is_circular:
        waves = np.cos(math.tau * ((number + 1) // 2 * (place % (N_KNOTS - 1)) / (N_KNOTS - 1) + number % 2 / 4))
    else:
        waves = np.cos(math.pi * number * (place + 0.5) / (N_KNOTS + 1))
    return checks.frozen(waves / (1 + (number - 1) / _SMOOTH_WAVES), np.float32)


class _Snapshot(NamedTuple):
    n_steps: int
    state: Floats


class Learner:
    """The next stage of one expert, which reads the features of a `selection`."""

    def __init__(
        self,
        expert: Boosted,
        head: Head,
        selection: Selection,
        size: Size,
        recipe: Recipe,
        is_circular: bool,
        rng: "np.random.Generator",
    ) -> None:
        self.expert, self.head, self.selection, self.size = expert, head, selection, size
        self._recipe, self._rng = recipe, rng
        self._widths = len(selection.sources), *size.hidden, head.n_outputs
        self._outer_layers = _layers(self._widths)[:: len(size.hidden)]
        self._basis = _basis(is_circular) if head.kind == KNOTS else head.basis
        self._state = np.zeros((4, len(weights := self._first_weights())), np.float32)
        self._state[0], self._network = weights, relu_network(self._widths, weights, selection.sources)
        self._place, self._kept = int(rng.integers(2**31)), dict[str, tuple[Batch, Inputs, Lessons, Selected]]()
        self.best, self.logs, self.alpha, self.merit = Stage(self._network, head), np.zeros(0), 1.0, -math.inf
        self.number_logs: NDArray[Any] = self.logs  # the part of `logs` that is not the states'
        self._tamed = np.zeros(1)
        self.merits: list[float] = []  # at each check
        self.n_steps = self.best_step = 0
        self._least_steps = max(recipe.least_steps, _PLATEAU if head.kind != KNOTS and head.n_gaussians else 0)
        self._past = [_Snapshot(0, self._state.copy())]
        self.is_cooling = self.is_spent = False

    @property
    def n_weights(self) -> int:
        return self._state.shape[1]

    def forget_rows(self) -> None:
        self._kept.clear()

    def _first_weights(self) -> Doubles:
        """A round starts as no change, and the Gaussians as a row of bumps."""
        parts, (n_in, n_out), rng = [], self._widths[-2:], self._rng
        for size, width in itertools.pairwise(self._widths[:-1]):
            parts += [rng.normal(0, size**-0.5, size * width), rng.normal(0, 0.2, width)]
        table = np.zeros(self.selection.n_levels * self._widths[1])
        if self.head.kind == KNOTS:
            return np.concatenate([*parts, np.zeros((n_in + 1) * n_out), table])
        means = np.linspace(max(self.head.low + 0.1, -1.5), min(self.head.high - 0.1, 1.5), self.head.n_gaussians)
        biases = 0 * means, means, 0 * means - 0.7, 0 * self.head.priors
        return np.concatenate([*parts, rng.normal(0, 0.02, n_in * n_out), *biases, table])

    def averaged(self) -> Stage:
        """Weights from before the learning rate has fallen are noisy, and their running average is not."""
        weights, whitener = self._state[3].copy(), self.selection.whitener
        first, last = (weights[span].reshape(-1, width) for span, width in self._outer_layers)
        if whitener is not None:
            first[:-1] = whitener @ first[:-1]
        if self.head.kind == KNOTS:
            last[:] = last @ self._basis
        elif not self.expert.rank:  # with nothing to go by, no step can better the states' own shares
            last[:, 3 * self.head.n_gaussians :] = 0
        weights.flags.writeable = False
        return Stage(self._network._replace(weights=weights), self.head, self.selection.gathers)

    def _read(self, device: TableDevice, batch: Batch, use: str) -> tuple[Inputs, Lessons, Selected]:
        if self._kept.get(use, [None])[0] is not batch:
            inputs, lessons = batch.inputs(self.selection.gathers), batch.lessons_after(self.expert, device)
            self._kept[use] = batch, inputs, lessons, Selected(inputs.features, *self.selection[:2])
        return self._kept[use][1:]

    def course(self, device: TableDevice, batch: Batch, rates: Doubles) -> Course:
        """The next steps."""
        recipe, first, (inputs, lessons, selected) = self._recipe, self.n_steps, self._read(device, batch, "training")
        self.n_steps += len(rates)
        picks = batch.stretch(self._place + first * recipe.batch_size, len(rates) * recipe.batch_size)
        if self.head.kind == KNOTS and len(lessons.targets) > 1:
            middles, halves = lessons.targets
            spread = middles + halves * self._rng.uniform(-1, 1, len(halves))
            lessons = lessons._replace(targets=spread[None].astype(np.float32))
        adam = Adam(recipe.batch_size, 0.9, 0.99, recipe.weight_decay, 0, first)
        lasso, head = recipe.lasso / (1 + first / _LASSO_STEPS), self.head._replace(basis=self._basis)
        rows = selected, inputs.levels, lessons, picks.reshape(len(rates), -1)
        return Course(self._network, self._state, head, *rows, adam, lasso, rates, _MEMORY)

    def trial(self, device: TableDevice, held_out: Batch) -> Trial:
        alphas = _ALPHAS if self.head.kind == KNOTS else (1.0,)
        return Trial(*self.averaged()[:2], *self._read(device, held_out, "checks")[:2], alphas)

    def check(self, trial: Trial, marks: Floats, held_out: Batch) -> None:
        """Keep the weights if the held-out rows like them best so far."""
        size = len(held_out.weights)
        for alpha, found in zip(trial.gains, marks[:, :, :size], strict=True):
            numbers = np.where(trial.lessons.states[:size], 0, found[0])
            logs = np.add(numbers, found[3], dtype=np.float64)
            merit = float(held_out.shares @ (tamed := np.maximum(logs, -30)))  # one wild row must not choose
            errors = held_out.shares * (tamed - self._tamed)
            if merit > self.merit or self.merit - merit < _LATER * math.sqrt(errors @ errors):
                self.best = Stage(_scaled(trial.network, alpha), self.head, self.selection.gathers)
                self.best_step, self._tamed = self.n_steps, tamed
                self.logs, self.number_logs, self.alpha, self.merit = logs, numbers, alpha, merit
        self.merits.append(merit)
        self._past.append(_Snapshot(self.n_steps, self._state.copy()))
        recent, earlier = self.merits[-_PATIENCE:], self.merits[:-_PATIENCE]
        may_stop = bool(earlier) and self.n_steps >= self._least_steps
        has_stalled = may_stop and max(recent) <= max(earlier)
        self.is_spent = self.is_cooling if self._recipe.cools else has_stalled
        self.is_cooling = has_stalled

    def rewind(self, device: TableDevice, everything: Batch) -> Course:
        """Go back to before the best check, to take those steps again with the held-out rows too."""
        latest = max(_REWIND * self.best_step, self.best_step - _MOST_REWOUND)
        self.n_steps, self._state = [past for past in self._past if past.n_steps <= latest][-1]
        least = min(_PASSES * len(everything.weights) // self._recipe.batch_size, _MOST_FOR_PASSES)
        rates = rates_of(self.size)[0][self.n_steps : max(int(_OVERRUN * self.best_step), least)]
        return self.course(device, everything, rates)


def _layers(widths: Sequence[int]) -> list[tuple[slice, int]]:
    """The place and the width of each layer's matrix, whose last row is the bias."""
    ends = [0, *itertools.accumulate((n_in + 1) * n_out for n_in, n_out in itertools.pairwise(widths))]
    return [(slice(*pair), width) for pair, width in zip(itertools.pairwise(ends), widths[1:], strict=True)]


def _scaled(network: Ensemble, alpha: float) -> Ensemble:
    if alpha == 1:
        return network
    (weights := network.weights.copy())[_layers(network.widths.tolist())[-1][0]] *= alpha
    return network._replace(weights=checks.frozen(weights, np.float32))


@functools.lru_cache(64)
def check_steps(n_steps: int) -> list[int]:
    ends = [0]
    while ends[-1] < n_steps:
        gap = max(min(ends[-1] * _CHECK_GROWTH, n_steps / _FEWEST_CHECKS), _FIRST_CHECK)
        ends.append(min(ends[-1] + int(gap), n_steps))
    return ends[1:]


@functools.lru_cache(64)
def rates_of(size: Size) -> tuple[Doubles, Doubles]:
    """Each step's learning rate, and that of a learner that is cooling, which falls to 0 by the next check."""
    steps, ends = np.arange(size.n_steps), [0, *check_steps(size.n_steps)]
    rates = size.learning_rate * np.minimum((steps + 1) / _WARM_UP_STEPS, 1) * (1 - steps / size.n_steps)
    return rates, rates * (1 - np.interp(steps, ends, np.arange(len(ends))) % 1)
