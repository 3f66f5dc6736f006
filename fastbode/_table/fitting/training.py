"""Train one stage of many conditionals side by side, a batch of encoded rows at a time."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import TypeAlias

import numpy as np

from fastbode_kernels.table_seam import TableDevice

from ..._data.rows.sample import Sample, endless
from ..._data.rows.workers import Pool, Workers
from ..model.encoding import Encoder
from .batch import Batch
from .learner import Learner, check_steps, rates_of
from .recipe import Recipe

_MOST_FEATURES = 12_000_000  # values in a batch, or half those of a table that is encoded once
# On a cluster, a row costs more to read, send and encode than to learn from, so it is learnt from several times.
_EPOCHS, _POOL_BATCH = 4, 50_000
_MOST_POOLS = 4  # for a stage, since each one costs a pass over the table

Tick: TypeAlias = Callable[[float], None]  # is told each share of a job that gets done


def part(tick: Tick, share: float) -> Tick:
    return lambda own: tick(share * own)


class Batches:
    """The training rows, round and round. A table that fits one batch is encoded once."""

    def __init__(
        self, encoder: Encoder, one_pass: Callable[[], Iterable[Sample]], n_rows: int, is_streamed: bool
    ) -> None:
        most = max(_MOST_FEATURES // len(encoder.feature_centres), 4096)
        self.is_whole = n_rows <= 2 * most and not is_streamed
        self._encoder = encoder
        self._one_pass = one_pass
        self._most = most
        self._source = self._cycle()

    def _cycle(self) -> Iterator[Batch]:
        for sample in endless(self._one_pass):
            count = 1 if self.is_whole else -(-len(sample.rows) // self._most)
            for first in range(count):
                batch = Batch(self._encoder, sample.take(slice(first, None, count)))
                yield from itertools.repeat(batch) if self.is_whole else [batch]

    def __next__(self) -> Batch:
        return next(self._source)


def _teams(learners: Sequence[Learner], device: TableDevice) -> list[Sequence[Learner]]:
    ordered, size = sorted(learners, key=lambda own: -own.n_weights), device.courses_at_once
    return [ordered[first : first + size] for first in range(0, len(ordered), size)]


def train(
    learners: Sequence[Learner],
    recipe: Recipe,
    batches: Batches,
    held_out: Batch,
    device: TableDevice,
    tick: Tick,
    last: int | None = None,
    epochs: int = 1,
) -> None:
    """Learners of one size take all their steps, or those up to the `last`."""
    size = learners[0].size
    rates, checks_due, done = rates_of(size), check_steps(size.n_steps), learners[0].n_steps

    def work(batch: Batch, first: int, end: int, team: Sequence[Learner]) -> None:
        for start, stop in itertools.pairwise([first, *(step for step in checks_due if first < step < end), end]):
            if live := [own for own in team if not own.is_spent]:
                device.train_heads([own.course(device, batch, rates[own.is_cooling][start:stop]) for own in live])
            if live and stop in checks_due:
                trials = [own.trial(device, held_out) for own in live]
                for own, trial, marks in zip(live, trials, device.assess(trials), strict=True):
                    own.check(trial, marks, held_out)
        for own in team:
            own.forget_rows()
        tick(len(team) / len(learners) * (end - first) / size.n_steps)

    while done < (last or size.n_steps) and (live := [own for own in learners if not own.is_spent]):
        batch = next(batches)
        end = size.n_steps if batches.is_whole else done + -(-epochs * len(batch.weights) // recipe.batch_size)
        batch.shuffled  # noqa: B018  # made once, before the threads ask for it
        device.map(partial(work, batch, done, done := min(end, last or size.n_steps)), _teams(live, device))


def finish(learners: Sequence[Learner], everything: Batch, device: TableDevice) -> None:
    """Let each first network learn from the held-out rows too, which become its best weights."""

    def work(team: Sequence[Learner]) -> None:
        device.train_heads([own.rewind(device, everything) for own in team])
        for own in team:
            own.best = own.averaged()
            own.forget_rows()

    everything.shuffled  # noqa: B018
    device.map(work, _teams([own for own in learners if own.best_step], device))


def _train_team(
    recipe: Recipe, encoder: Encoder, held_out: Sample, device: TableDevice, last: int, team: list[Learner], pool: Pool
) -> list[Learner]:
    batches = Batches(encoder, partial(pool.batches, _POOL_BATCH), 0, True)
    train(team, recipe, batches, Batch(encoder, held_out), device, lambda _: None, last, _EPOCHS)
    return team


def train_on_workers(
    learners: Sequence[Learner],
    recipe: Recipe,
    encoder: Encoder,
    held_out: Sample,
    device: TableDevice,
    workers: Workers,
    rng: "np.random.Generator",
    tick: Tick,
) -> list[Learner]:
    """Each thread takes a team, which shares the encoding of its rows. A learner's team does not affect what it learns.

    Long training takes a few pools in turn, and the learners that are left are dealt out again for each.
    """
    learners, n_steps = list(learners), learners[0].size.n_steps
    wanted = n_steps * recipe.batch_size / (_EPOCHS * workers.pool_size)
    ends = np.linspace(0, n_steps, min(math.ceil(wanted), _MOST_POOLS) + 1).astype(int).tolist()
    for last in ends[1:]:
        live = sorted((i for i, own in enumerate(learners) if not own.is_spent), key=lambda i: -learners[i].n_weights)
        teams: list[list[int]] = [[] for _ in live[: workers.n_threads]]
        for index in live:
            min(teams, key=lambda team: sum(learners[i].n_weights for i in team)).append(index)
        if teams:
            job = partial(_train_team, recipe, encoder, held_out, device, last)
            trained = workers.start(job, [[learners[i] for i in team] for team in teams], rng)()
            for index, learner in zip(itertools.chain(*teams), itertools.chain(*trained), strict=True):
                learners[index] = learner
        tick(1 / (len(ends) - 1))
    return learners
