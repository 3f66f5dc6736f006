"""Train one stage of many links side by side, a batch of encoded rows at a time."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastbode_kernels.layout import Doubles, Floats
from fastbode_kernels.links import KNOTS, N_KNOTS, PADDING, Course, Head, Inputs, Lessons, LinkDevice, Marks, Trial
from fastbode_kernels.seam import Adam

from .._columns.sample import Sample, endless
from .._columns.workers import Pool, Workers
from .._core import checks
from .._core.lazy import lazy
from .._core.weights import dot, resample
from .encoding import Encoded, Encoder
from .experts import Boosted, Stage, link_network
from .margins import read_rows
from .recipe import Recipe

_MOST_FEATURES = 12_000_000  # values in a batch, or half those of a table that is encoded once
# The held-out rows check a network after this many steps, and then ever less often. Some overfit within 100.
_FIRST_CHECK, _CHECK_GROWTH, _FEWEST_CHECKS, _PATIENCE = 20, 0.25, 12, 4
_LASSO_STEPS = 100  # after which the lasso is half as strong, so that inputs come in as they prove useful
_WARM_UP_STEPS = 20
_SHORTEST_PASS = 500  # rows. Copies of a smaller table are shuffled together, or shuffling would outlast training.
_ALPHAS = (1.0, 0.6)  # the steps that a round tries
_SMOOTH_WAVES = 3  # higher cosines than this learn in inverse proportion to their frequency
# On a cluster, a row costs more to read, send and encode than to learn from, so it is learnt from several times.
_EPOCHS, _POOL_BATCH = 4, 50_000
_MOST_POOLS = 4  # for a stage, since each one costs a pass over the table


class Batch:
    def __init__(self, encoder: Encoder, sample: Sample) -> None:
        self.weights, self.units = sample.weights, sample.units
        self.rows = Encoded.of(encoder, *read_rows(encoder.margins, sample.rows))

    @lazy
    def by_rows(self) -> dict[int, Floats]:
        """Each view's features as [row, feature], with a spare padding of rows."""
        tables = {}
        for view, features in self.rows.features.items():
            tables[view] = np.zeros((self.rows.n_rows + PADDING, len(features)), np.float32)
            for first in range(0, self.rows.n_rows, 1024):  # in pieces that stay in cache
                part = features[:, first : first + 1024]
                tables[view][first : first + part.shape[1]] = part.T
        return tables

    def picks(self, size: int, rng: "np.random.Generator") -> NDArray[np.int32]:
        """Rows in random order, each as often as its weight says."""
        count = len(self.weights) * -(-_SHORTEST_PASS // len(self.weights))
        passes = [rng.permutation(resample(self.weights, count, rng)) for _ in range(-(-size // count))]
        return np.concatenate(passes, dtype=np.int32)[:size]


class Batches:
    """The training rows, round and round. A table that fits one batch is encoded once."""

    def __init__(
        self, encoder: Encoder, one_pass: Callable[[], Iterable[Sample]], n_rows: int, is_streamed: bool
    ) -> None:
        most = max(_MOST_FEATURES // max(len(encoder.views) * encoder.starts[-1], 1), 4096)
        self.is_whole, self._encoder, self._one_pass, self._most = (
            n_rows <= 2 * most and not is_streamed,
            encoder,
            one_pass,
            most,
        )
        self._source = self._cycle()

    def _cycle(self) -> Iterator[Batch]:
        for sample in endless(self._one_pass):
            count = 1 if self.is_whole else -(-len(sample.rows) // self._most)
            for first in range(count):
                batch = Batch(self._encoder, sample.take(slice(first, None, count)))
                yield from itertools.repeat(batch) if self.is_whole else [batch]

    def __next__(self) -> Batch:
        return next(self._source)


def _basis(is_circular: bool) -> Floats:
    """Rows of waves across the knots. On a circle, each has the same height at both ends."""
    number, place = np.arange(1, N_KNOTS + 1)[:, None], np.arange(N_KNOTS)
    if is_circular:
        waves = np.cos(math.tau * ((number + 1) // 2 * (place % (N_KNOTS - 1)) / (N_KNOTS - 1) + number % 2 / 4))
    else:
        waves = np.cos(math.pi * number * (place + 0.5) / (N_KNOTS + 1))
    return checks.frozen(waves / (1 + (number - 1) / _SMOOTH_WAVES), np.float32)


class Learner:
    """The next stage of one expert. A blind one is not shown the earlier columns' features."""

    def __init__(
        self, expert: Boosted, head: Head, encoder: Encoder, recipe: Recipe, rng: "np.random.Generator", is_blind: bool
    ) -> None:
        self.expert, self.head, self._recipe, self._rng = expert, head, recipe, rng
        is_round = head.kind == KNOTS
        self._n_features, self._is_blind = encoder.starts[expert.link], is_blind
        self._widths = (
            1 if is_blind else self._n_features + 1,
            *recipe.hidden,
            head.n_outputs,
        )
        self._basis = _basis(encoder.margins[expert.link].column.is_circular) if is_round else head.basis
        self._state = np.zeros((3, len(weights := self._first_weights())), np.float32)
        self._state[0] = weights
        self._network, self._lessons = link_network(self._widths, weights), dict[int, Lessons]()
        self.best, self.logs, self.alpha, self.merit = Stage(self._network, head), np.zeros(0), 1.0, -math.inf
        self.merits: list[float] = []  # at each check
        self._average: Floats | None = None
        self.is_cooling = self.is_spent = False

    @property
    def size(self) -> int:
        return self._state.shape[1]

    def __getstate__(self) -> dict[str, Any]:
        """The lessons are kept by the addresses of batches, which mean nothing in another process."""
        return vars(self) | {"_lessons": {}}

    def _first_weights(self) -> Doubles:
        """A round starts as no change, and the Gaussians as a row of bumps."""
        parts, (n_in, n_out), rng = [], self._widths[-2:], self._rng
        for size, width in itertools.pairwise(self._widths[:-1]):
            parts += [rng.normal(0, size**-0.5, size * width), rng.normal(0, 0.2, width)]
        if self.head.kind == KNOTS:
            return np.concatenate([*parts, np.zeros((n_in + 1) * n_out)])
        means = np.linspace(max(self.head.low + 0.1, -1.5), min(self.head.high - 0.1, 1.5), self.head.n_gaussians)
        biases = 0 * means, means, 0 * means - 0.7, 0 * self.head.priors
        return np.concatenate([*parts, rng.normal(0, 0.02, n_in * n_out), *biases])

    def _stage(self, weights: Floats) -> Stage:
        """Unseen features get weights of zero."""
        unseen = np.zeros((self._n_features + 1 - self._widths[0]) * self._widths[1])
        return Stage(link_network((self._n_features + 1, *self._widths[1:]), np.r_[unseen, weights]), self.head)

    def lessons(self, device: LinkDevice, batch: Batch, is_kept: bool) -> Lessons:
        if (found := self._lessons.get(id(batch))) is None:
            found = batch.rows.lessons(self.expert.view, self.expert.link)
            found = found._replace(targets=self.expert.results(device, batch.rows, False).shares)
        return self._lessons.setdefault(id(batch), found) if is_kept else found

    def course(self, device: LinkDevice, batch: Batch, is_kept: bool, first_step: int, rates: Doubles) -> Course:
        size, view = self._recipe.batch_size, self.expert.view
        inputs = Inputs(batch.by_rows[view], batch.rows.inputs(view, self.expert.link).extra)
        picks = batch.picks(len(rates) * size, self._rng).reshape(-1, size)
        adam = Adam(size, 0.9, 0.99, self._recipe.weight_decay, 0, first_step)
        head, lasso = self.head._replace(basis=self._basis), self._recipe.lasso / (1 + first_step / _LASSO_STEPS)
        lessons = self.lessons(device, batch, is_kept)
        if head.kind == KNOTS and len(lessons.targets) > 1:
            middles, halves = lessons.targets
            lessons = lessons._replace(
                targets=(middles + halves * self._rng.uniform(-1, 1, len(halves)))[None].astype("f4")
            )
        return Course(self._network, self._state, head, inputs, lessons, picks, adam, lasso, rates)

    def trial(self, device: LinkDevice, held_out: Batch) -> Trial:
        # Weights from before the learning rate has fallen are noisy, and an average of several is not.
        latest = self._state[0].copy()
        self._average = latest if self._average is None or self.is_cooling else (latest + self._average) / 2
        weights, (n_in, n_out) = self._average.copy(), self._widths[-2:]
        if self.head.kind == KNOTS:
            last = weights[-(n_in + 1) * n_out :].reshape(n_in + 1, n_out)
            last[:] = np.einsum("ij,jk->ik", last, self._basis)
        inputs, lessons = held_out.rows.inputs(self.expert.view, self.expert.link), self.lessons(device, held_out, True)
        alphas = _ALPHAS if self.head.kind == KNOTS else (1.0,)
        return Trial(link_network(self._widths, weights), self.head, inputs, lessons, alphas)

    def check(self, trial: Trial, marks: Sequence[Marks], held_out: Batch, n_steps: int) -> None:
        """Keep the weights if the held-out rows like them best so far. A blind network's last are its steadiest."""
        (n_in, n_out), states = self._widths[-2:], trial.lessons.states
        for alpha, found in zip(trial.gains, marks, strict=True):
            logs = np.zeros(len(states))
            if found.numbers is not None:
                logs += np.where(states == 0, found.numbers[0], 0)
            if found.states is not None:
                logs += found.states[1]
            logs = logs[: len(held_out.weights)]
            # One wild row must not choose the weights.
            if (merit := dot(held_out.weights, np.maximum(logs, -30))) > self.merit or self._is_blind:
                weights = trial.network.weights.copy()
                weights[-(n_in + 1) * n_out :] *= alpha
                self.best, self.logs, self.alpha, self.merit = self._stage(weights), logs, alpha, merit
        self.merits.append(self.merit)
        recent, earlier = self.merits[-_PATIENCE:], self.merits[:-_PATIENCE]
        may_stop = not self._is_blind and bool(earlier) and n_steps >= self._recipe.least_steps
        has_stalled = may_stop and max(recent) <= max(earlier)
        self.is_spent = self.is_cooling if self._recipe.cools else has_stalled
        self.is_cooling = has_stalled


def _check_steps(n_steps: int) -> list[int]:
    ends = [0]
    while ends[-1] < n_steps:
        gap = max(min(ends[-1] * _CHECK_GROWTH, n_steps / _FEWEST_CHECKS), _FIRST_CHECK)
        ends.append(min(ends[-1] + int(gap), n_steps))
    return ends[1:]


def _rates(recipe: Recipe) -> tuple[Doubles, Doubles]:
    """Each step's learning rate, and that of a learner that is cooling, which falls to 0 by the next check."""
    steps, ends = np.arange(recipe.n_steps), [0, *_check_steps(recipe.n_steps)]
    rates = recipe.learning_rate * np.minimum((steps + 1) / _WARM_UP_STEPS, 1) * (1 - steps / recipe.n_steps)
    return rates, rates * (1 - np.interp(steps, ends, np.arange(len(ends))) % 1)


def train(
    learners: Sequence[Learner],
    recipe: Recipe,
    batches: Batches,
    held_out: Batch,
    device: LinkDevice,
    tick: Callable[[float], None],
    part: range | None = None,
    epochs: int = 1,
) -> None:
    """Take all the recipe's steps, or a `part` of them. `tick` receives shares of the work as they are done."""
    n_steps, rates = recipe.n_steps, _rates(recipe)
    done, last = (0, n_steps) if part is None else (part.start, part.stop)
    batch, batch_end, live, size = None, 0, learners[::-1], device.courses_at_once  # the longest first
    checks_due = [step for step in _check_steps(n_steps) if step > done]
    while live and done < last:
        if batch is None or done == batch_end:
            batch = next(batches)
            batch_end = n_steps if batches.is_whole else done + -(-epochs * len(batch.weights) // recipe.batch_size)
        end = min(batch_end, checks_due[0], last)
        is_due, checks_due = end == checks_due[0], [step for step in checks_due if step > end]

        def work(
            team: Sequence[Learner], batch: Batch = batch, span: slice = slice(done, end), is_due: bool = is_due
        ) -> None:
            device.train_heads(
                [own.course(device, batch, batches.is_whole, span.start, rates[own.is_cooling][span]) for own in team]
            )
            if is_due:
                trials = [learner.trial(device, held_out) for learner in team]
                for learner, trial, marks in zip(team, trials, device.assess(trials), strict=True):
                    learner.check(trial, marks, held_out, span.stop)
            tick(len(team) * (span.stop - span.start) / n_steps / len(learners))

        batch.by_rows  # noqa: B018  # made once, before the threads ask for it
        device.map(work, [live[first : first + size] for first in range(0, len(live), size)])
        done, n_live, live = end, len(live), [learner for learner in live if not learner.is_spent]
        tick((n_live - len(live)) * (1 - done / n_steps) / len(learners))


def _train_team(
    recipe: Recipe, encoder: Encoder, held_out: Sample, device: LinkDevice, part: range, team: list[Learner], pool: Pool
) -> list[Learner]:
    batches = Batches(encoder, partial(pool.batches, _POOL_BATCH), 0, True)
    train(team, recipe, batches, Batch(encoder, held_out), device, lambda _: None, part, _EPOCHS)
    return team


def train_on_workers(
    learners: Sequence[Learner],
    recipe: Recipe,
    encoder: Encoder,
    held_out: Sample,
    device: LinkDevice,
    workers: Workers,
    rng: "np.random.Generator",
    tick: Callable[[float], None],
) -> list[Learner]:
    """Each thread takes a team, which shares the encoding of its rows. A learner's team does not affect what it learns.

    Long training takes a few pools in turn, and the learners that are left are dealt out again for each.
    """
    learners, wanted = list(learners), recipe.n_steps * recipe.batch_size / (_EPOCHS * workers.pool_size)
    ends = np.linspace(0, recipe.n_steps, min(math.ceil(wanted), _MOST_POOLS) + 1).astype(int).tolist()
    for part in itertools.starmap(range, itertools.pairwise(ends)):
        live = sorted((i for i, own in enumerate(learners) if not own.is_spent), key=lambda i: -learners[i].size)
        teams: list[list[int]] = [[] for _ in live[: workers.n_threads]]
        for index in live:
            min(teams, key=lambda team: sum(learners[i].size for i in team)).append(index)
        if teams:
            job = partial(_train_team, recipe, encoder, held_out, device, part)
            trained = workers.start(job, [[learners[i] for i in team] for team in teams], rng)()
            for index, learner in zip(itertools.chain(*teams), itertools.chain(*trained), strict=True):
                learners[index] = learner
        tick(len(part) / recipe.n_steps)
    return learners
