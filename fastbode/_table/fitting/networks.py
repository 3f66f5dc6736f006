"""Grow the networks of one order of the columns. All start small, and held-out rows decide which get more."""

import itertools
import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from fastbode_kernels.layout import Doubles
from fastbode_kernels.table_seam import Head, TableDevice

from ..._core import checks
from ..._core.weights import dot
from ..._data.rows.mixed import Mixed
from ..._data.rows.sample import Sample, weighted
from ..model.encoding import fit_encoder
from ..model.experts import Boosted, first_head, tilt_head
from ..model.marginals import RAW, SCORES, Marginal
from ..model.mixtures import count_mixed
from .batch import Batch
from .learner import Learner
from .recipe import Recipe, Size
from .selection import MOST_ROWS, Selector
from .training import Batches, Tick, finish, part, train, train_on_workers

_SIGNIFICANCE = 1.0  # standard errors that a round must gain
_CIRCULAR_ROUNDS = 4  # more, since a circular column starts from the uniform density
_OUTRUN = 0.05  # nats behind a conditional's other transform, from which a network grows no further
# What a larger network is expected to add: all that this one gained late, and these shares of what it gained in all.
_OF_FIRST_GAIN, _OF_LATER_GAIN = 0.02, 0.3


def in_order(order: list[int], sample: Sample, _: Any = None) -> Sample:
    return sample._replace(rows=sample.rows[:, order])


class Networks:
    """`start` trains the smallest size, after which `row_logs` tell whether the order is worth `grow`."""

    def __init__(
        self,
        data: Mixed,
        marginals: Sequence[Marginal],
        order: list[int],
        recipe: Recipe,
        device: TableDevice,
        rng: "np.random.Generator",
    ) -> None:
        self.data, self.order, self.recipe, self.device, self.rng = data, order, recipe, device, rng
        self._ordered, self.marginals = partial(in_order, order), [marginals[column] for column in order]
        self.n_mixed, training = count_mixed(marginals, order), self._ordered(data.training)
        self.encoder = fit_encoder(order, self.marginals, even := training.evened(rng), recipe.n_octaves, rng)
        self.held_out = Batch(self.encoder, self._ordered(data.held_out))
        self._batches = Batches(
            self.encoder, lambda: map(self._ordered, data.one_pass(rng)), len(training.rows), bool(data.stream)
        )
        is_even = self._batches.is_whole and even is training.rows
        few = next(self._batches) if is_even else Batch(self.encoder, weighted(rng.permutation(even)[:MOST_ROWS]))
        self._selector = Selector(few, min(len(few.weights), MOST_ROWS), recipe.whitens)
        self._best, self._promises = dict[tuple[int, int], Learner](), dict[tuple[int, int], float]()
        ranks = [rank for rank in range(len(order)) if first_head(self.encoder, SCORES, rank, 1).n_outputs]
        raw = [rank for rank in ranks if self.marginals[rank].has_raw_transform]
        raw = [rank for rank in raw if self._raw_lead(few, rank) > -recipe.raw_reach]
        self._places = [(SCORES, rank) for rank in ranks] + [(RAW, rank) for rank in raw]

    def start(self, tick: Tick) -> None:
        self._try(self._places, self.recipe.sizes[0], tick)

    def _raw_lead(self, batch: Batch, rank: int) -> float:
        """Over the normal scores, if what each one's linear fit leaves were normal."""
        logs, size = [], min(len(batch.weights), MOST_ROWS)
        for transform in (RAW, SCORES):
            targets, states, _ = batch.lessons(transform, rank)
            (middles, *halves), is_number = targets[:, :size], states[:size] == 0
            if not is_number.any():
                return -math.inf
            variances = np.square(middles[is_number].clip(-5, 5)).mean() + 1e-9
            variances += np.square(np.minimum(halves[0], 10)) / 3 if halves else 0  # that of a wide cell
            own = batch.log_slopes[transform, rank, :size] - np.log(variances) / 2
            logs.append(np.mean(own * is_number))
        return float(logs[0] - logs[1])

    def _learner(self, expert: Boosted, head: Head, size: Size) -> Learner:
        selection = self._selector.select(expert.transform, expert.rank, size.n_inputs)
        is_circular = self.marginals[expert.rank].column.is_circular
        return Learner(expert, head, selection, size, self.recipe, is_circular, checks.forks(self.rng, 1)[0])

    def _train(self, learners: list[Learner], tick: Tick) -> list[Learner]:
        if learners and self.data.workers:
            workers, held_out = self.data.workers.converted(self._ordered), self._ordered(self.data.held_out)
            return train_on_workers(learners, self.recipe, self.encoder, held_out, self.device, workers, self.rng, tick)
        if learners:
            train(learners, self.recipe, self._batches, self.held_out, self.device, tick)
        return learners

    def _try(self, places: Sequence[tuple[int, int]], size: Size, tick: Tick) -> None:
        """A new network of this size for each place. One that starts from a smaller one's weights stalls."""
        heads = [first_head(self.encoder, *place, size.n_gaussians) for place in places]
        learners = [self._learner(Boosted(*place, ()), head, size) for place, head in zip(places, heads, strict=True)]
        for place, own in zip(places, self._train(learners, tick), strict=True):
            smaller, merits = self._best.get(place), own.merits
            gain = _OF_LATER_GAIN * (own.merit - smaller.merit) if smaller else _OF_FIRST_GAIN * (own.merit - merits[0])
            late = own.merit - max(merits[: (len(merits) + 1) // 2])
            self._promises[place] = gain + late
            if not smaller or own.merit > smaller.merit:
                self._best[place] = own

    def _number_logs(self, transform: int, rank: int) -> Doubles:
        """Of the held-out rows, in the column's own units; 0 where a row has no number."""
        size, own = len(self.held_out.shares), self._best.get((transform, rank))
        if own is None or not own.head.n_gaussians:
            return np.full(size, -np.inf if transform == RAW else 0.0)
        is_number, slopes = self.held_out.states[rank, :size] == 0, self.held_out.log_slopes
        return np.maximum(own.number_logs + is_number * slopes[transform, rank, :size], -1e3)

    def merits(self) -> Doubles:
        """[transform, rank]: the held-out log-likelihood of each network's number."""
        logs = [[self._number_logs(transform, rank) for rank in range(len(self.order))] for transform in (RAW, SCORES)]
        return np.asarray(np.einsum("vjn,n->vj", logs, self.held_out.shares))

    def row_logs(self) -> Doubles:
        """Each held-out row's log-probability under the leading networks, but for terms that all orders share."""
        total = sum(self._number_logs(*place) for place in self._leaders())
        states = [own.logs - own.number_logs for (transform, _), own in self._best.items() if transform == SCORES]
        return np.asarray(total + np.sum(states, axis=0))

    def promise(self) -> float:
        """What larger networks are expected to add."""
        return sum(self._promises.get(place, 0.0) for place in self._leaders())

    def _leaders(self) -> list[tuple[int, int]]:
        """Each conditional's better transform."""
        return [(transform, rank) for rank, transform in enumerate(self.merits().argmax(axis=0).tolist())]

    def _hungry(self, least: float, most: float) -> list[tuple[int, int]]:
        """The networks that promise so much, unless the conditional's other transform has left them behind."""
        behind = (merits := self.merits()).max(axis=0) - merits
        return [
            (transform, rank)
            for (transform, rank), promise in self._promises.items()
            if least < promise <= most
            and (
                behind[transform, rank] < _OUTRUN + promise
                or (transform == SCORES and self.marginals[rank].n_labels > 1)
            )
        ]

    def grow(self, tick: Tick) -> tuple[list[Boosted], list[dict[str, Any]]]:
        """The experts, and a report of each round tried. Each goes to the largest size whose price it promises."""
        sizes = self.recipe.sizes[1:]
        for size, larger in itertools.zip_longest(sizes, sizes[1:]):
            most = larger.price if larger else math.inf
            self._try(
                self._hungry(size.price, most), size, part(tick, size.n_steps / sum(own.n_steps for own in sizes))
            )
        experts = {(SCORES, rank): Boosted(SCORES, rank, ()) for rank in range(len(self.order))}
        experts |= {place: own.expert.then(own.best) for place, own in self._best.items()}
        reports = self._boost(experts)
        return sorted(experts.values(), key=lambda expert: (expert.rank, expert.transform)), reports

    def _boost(self, experts: dict[tuple[int, int], Boosted]) -> list[dict[str, Any]]:
        """Give rounds, while they gain, to the expert that promises most, the largest ones and the circular ones."""
        units, reports = np.unique(self.held_out.units, return_inverse=True)[1], []
        leaders = [
            own
            for own in self._leaders()
            if self.marginals[own[1]].has_number and self.marginals[own[1]].ruled_share < 0.9
        ]
        keenest = max(leaders, key=lambda own: self._promises.get(own, 0), default=None)
        places = [
            own
            for own in leaders
            if own == keenest
            or self.marginals[own[1]].column.is_circular
            or self._best[own].size == self.recipe.sizes[-1]
        ]
        for number in itertools.count(1):
            learners = []
            for transform, rank in places:
                is_circular = self.marginals[rank].column.is_circular
                if number <= self.recipe.n_rounds + _CIRCULAR_ROUNDS * is_circular:
                    size = self.recipe.sizes[is_circular]
                    learners.append(self._learner(experts[transform, rank], tilt_head(is_circular), size))
            if not learners:
                break
            places = []
            for own in self._train(learners, lambda _: None):
                gain, (transform, rank, _) = dot(self.held_out.shares, own.logs), own.expert
                error = math.sqrt(np.square(np.bincount(units, self.held_out.shares * (own.logs - gain))).sum())
                if is_kept := gain > _SIGNIFICANCE * error:
                    experts[transform, rank] = own.expert.then(own.best)
                    places.append((transform, rank))
                report = {
                    "round": number,
                    "transform": transform,
                    "column": self.order[rank],
                    "kept": is_kept,
                    "alpha": own.alpha,
                }
                reports.append(report | {"gain": gain, "gain_error": error})
        return reports

    def finished(self, experts: Sequence[Boosted]) -> tuple[Boosted, ...]:
        """Once those without a round have learnt from the held-out rows too."""
        if not (self.data.everything and self._batches.is_whole):
            return tuple(experts)
        learners = {own[:2]: self._best[own[:2]] for own in experts if own.stages and not own.n_rounds}
        finish([*learners.values()], Batch(self.encoder, self._ordered(self.data.everything)), self.device)
        return tuple(own._replace(stages=(learners[own[:2]].best,)) if own[:2] in learners else own for own in experts)
