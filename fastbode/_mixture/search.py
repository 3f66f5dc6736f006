"""Search for the size of a Student-t mixture, and average several."""

import math
import operator
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import TypeAlias

import numpy as np

from fastbode_kernels.layout import Doubles, base_cost
from fastbode_kernels.seam import Device

from .._core import checks
from .._core.weights import dot
from .._data.bulk import find_bulk
from .._data.rows.sample import Sample, endless
from .._data.rows.workers import Workers
from . import em
from .members import MEMORIES, Arranged, Fitter, Member, mirror_depth, mirrored
from .mixture import Mixture, packed_base

_LARGEST = 256  # components in one mixture
_BAG_COMPONENTS = 512  # in all the mixtures that are fitted to subsets
_RUNG = 2.6  # times as many components as the last
_BAG_SHARE = 0.8
_PUPIL_SIZE, _PUPIL_SHARE = 64, 0.6
_SEARCH_ROWS = 40_000  # more rows than these only polish the result
_LEAST_GAIN = 0.002  # nats
_OVERFIT = 0.015  # nats in all for each entry of a matrix, under which a step of EM only fits the rows' noise
_SIGNIFICANCE = 1.0  # standard errors by which the best of several sizes must beat one component
_PRICE = 1e-6  # nats that a member must gain for each multiply-add that it adds to scoring a row
# One mixture is rougher than an average, and leaves the rounds less to find. Twice the size lost 0.06 nats in all.
_LEAST_GROWTH, _GROWTH, _ROWS_PER_COMPONENT = 3, 4, 2000
_CLEAR_LEAD = 1.0  # nats, from which the smaller members are not worth their passes over the table

_Growth: TypeAlias = tuple[Member, int]  # a parent, and the size that it is split to


def _largest(sample: Sample) -> int:
    dim = sample.rows.shape[1]
    return max(1, int(min(_LARGEST, 2**17 / dim**2, sample.weights.sum() / (1.5 * (dim + 1)))))


def _stack(groups: Sequence[Sequence[Member]], row_weights: Doubles) -> tuple[Doubles, float]:
    """The weights of the groups that maximise the held-out likelihood under a light prior, and that likelihood."""
    sizes = np.array([len(group) for group in groups], float)
    scores = np.stack([np.logaddexp.reduce([member.scores for member in group]) for group in groups])
    likelihoods, weights = np.exp(scores - scores.max(axis=0)) / sizes[:, None], sizes / sizes.sum()
    for _ in range(10):
        totals = np.einsum("g,gn->n", weights, likelihoods)
        weights = weights * np.einsum("gn,n->g", likelihoods, row_weights / totals) + sizes / 2
        weights /= weights.sum()
    return weights, dot(row_weights, np.log(totals) + scores.max(axis=0)) / row_weights.sum()


def _choose(candidates: list[list[Member]], row_weights: Doubles) -> tuple[list[Member], list[float]]:
    """The members of the average and their weights: the first group, and others that earn their scoring time."""
    groups = candidates[:1]
    weights, likelihood = _stack(groups, row_weights)
    for group in candidates[1:]:
        new_weights, new_likelihood = _stack([*groups, group], row_weights)
        cost = sum(base_cost(member.mixture._packed) for member in group)
        if new_likelihood > likelihood + max(_LEAST_GAIN, _PRICE * cost):
            groups, weights, likelihood = [*groups, group], new_weights, new_likelihood
    shares = [weight / len(group) for group, weight in zip(groups, weights, strict=True) for _ in group]
    return [member for group in groups for member in group], shares


class MixtureSearch:
    """Raise the mixture's size while that helps, bag the best size, and average as the held-out rows prefer."""

    def __init__(
        self,
        training: Sample,
        held_out: Sample,
        limits: Doubles,
        device: Device,
        rng: "np.random.Generator",
        workers: Workers | None = None,
        tolerance: float = 0.005,
    ) -> None:
        """With `workers`, the jobs run on them, and their rows are the table that the samples are of."""
        self._device, self._rng, self._workers, bulk = device, rng, workers, find_bulk(training.rows)
        held_out = mirrored(held_out, limits, bulk.scale)
        tolerance = max(tolerance, _OVERFIT * len(bulk.scale) ** 2 / training.weights.sum())
        self._fitter = Fitter(device, bulk, limits, device.upload(held_out.rows), tolerance)
        self._held_weights = held_out.weights
        self._training, searched = training, training.take(slice(_SEARCH_ROWS))
        self._rows = self._fitter.arrange(searched)
        self._largest = _largest(searched)
        self._ladder = self._climb(self._rows, self._largest)
        self.merit = max(map(self._merit, self._ladder))  # the best held-out log-likelihood of one mixture

    def average(self, lesson: Sample | None = None, n_bagged: int = 2) -> None:
        """Make `mixture`. With a `lesson` of rows drawn from another model, pupils fitted to that may join in."""
        best = int(np.argmax([self._merit(member) for member in self._ladder]))
        gains = self._ladder[best].scores - self._ladder[0].scores
        shares = self._held_weights / self._held_weights.sum()
        errors = shares * (gains - dot(shares, gains))
        if dot(shares, gains) < _SIGNIFICANCE * math.sqrt(dot(errors, errors)):
            best = 0
        # An average tolerates larger members than a single fit does.
        sizes = [min(round(_RUNG**best) * (1 + index % 2), self._largest) for index in range(n_bagged)]
        sizes = sizes[: max(2, int((np.cumsum(sizes) <= _BAG_COMPONENTS).sum())) // 2 * 2]
        groups = [self._bag(self._rows, sizes, _BAG_SHARE)]
        if lesson:
            sizes = [max(1, min(_PUPIL_SIZE, _largest(lesson), len(lesson.rows) // 200))] * 2
            pupils = self._bag(self._fitter.arrange(lesson), sizes, _PUPIL_SHARE)
            groups.append([member._replace(is_pupil=True) for member in pupils])
        nearby = sorted(self._ladder[max(best - 1, 0) : best + 2], key=self._merit, reverse=True)
        self._members, self._weights = _choose([*groups, *([member] for member in nearby)], self._held_weights)
        if len(self._training.rows) > _SEARCH_ROWS and not self._workers:
            self.refit(self._training)

    def absorb(self, one_pass: Callable[[], Iterable[Sample]], n_rows: int) -> None:
        """Carry on each member's EM over all the rows of a large table.

        Where the members are as large as the search allowed, so many rows may bear a larger one, which competes.
        """
        dim = len(self._fitter.bulk.scale)
        size = min(_GROWTH * self._largest, n_rows // max(_ROWS_PER_COMPONENT, dim * dim))
        parent = max(self._members, key=lambda member: len(member.mixture.weights))
        is_full = len(parent.mixture.weights) > 0.75 * self._largest
        growth = (parent, size) if is_full and size >= _LEAST_GROWTH * self._largest else None
        members = self._spread(self._workers, growth) if self._workers else self._stream(one_pass, growth)
        self._members = members
        if growth:
            groups = sorted(filter(None, [members[:-1], members[-1:]]), key=self._likelihood, reverse=True)
            self._members, self._weights = _choose(groups, self._held_weights)

    def _likelihood(self, group: list[Member]) -> float:
        return _stack([group], self._held_weights)[1]

    def _stream(self, one_pass: Callable[[], Iterable[Sample]], growth: _Growth | None) -> list[Member]:
        fitter = self._fitter
        members = [fitter.grow(*growth, endless(one_pass), self._rng)] if growth else []
        if not members or self._likelihood(members) < self._likelihood(self._members) + _CLEAR_LEAD:
            members = self._members + members
        fits = [em.Stepwise(member.mixture, fitter.bulk) for member in members]
        for memory in MEMORIES:
            for batch in one_pass():
                self._device.map(operator.methodcaller("step", self._device, *fitter.upload(batch), memory), fits)
        return [fitter.moved(member, fit.mixture) for member, fit in zip(members, fits, strict=True)]

    def _spread(self, workers: Workers, growth: _Growth | None) -> list[Member]:
        """Partitions may be sorted, so a step on one would mislead. The many small steps are taken on a pool."""
        travel = partial(self._fitter.travel, -(-len(self._training.rows) // 2), checks.new_seed(self._rng))
        jobs = [(member, 0) for member in self._members]
        found = workers.start(travel, [growth, *jobs] if growth else jobs, self._rng)()  # the longest first
        return found[1:] + found[:1] if growth else found

    def settle(self) -> Mixture:
        """One exact step of EM, whose sums the workers take over all their rows."""
        assert self._workers
        (device, bulk, limits, *_), bases = self._fitter, [packed_base(member.mixture) for member in self._members]
        depth = mirror_depth(self._training, limits, bulk.scale)

        def add(sample: Sample) -> list[Doubles]:
            rows, weights, _ = mirrored(sample, limits, bulk.scale, depth)
            return [array for base in bases for array in em.sums(base, device, device.upload(rows), weights)]

        sums = self._workers.add_up(add, self._rng)
        self._members = [
            member._replace(mixture=em.from_sums(base, totals, products, bulk))
            for member, base, totals, products in zip(self._members, bases, sums[::2], sums[1::2], strict=True)
        ]
        return self.mixture

    @property
    def members(self) -> list[Mixture]:
        return [member.mixture for member in self._members]

    def keep(self, indices: Sequence[int]) -> None:
        self._members = [self._members[index] for index in indices]
        self._weights = [1 / len(indices) for _ in indices]

    @property
    def has_pupils(self) -> bool:
        return any(member.is_pupil for member in self._members)

    @property
    def mixture(self) -> Mixture:
        return em.average([member.mixture for member in self._members], self._weights)

    def _merit(self, member: Member) -> float:
        return dot(self._held_weights, member.scores) / self._held_weights.sum()

    def _bag(self, rows: Arranged, sizes: list[int], share: float) -> list[Member]:
        jobs = list(zip(sorted(sizes, reverse=True), self._rng.integers(2**63, size=len(sizes)), strict=True))
        fit, where = self._fitter.fit, self._workers or self._device
        return where.map(lambda job: fit(rows, job[0], share, np.random.default_rng(job[1])), jobs)

    def _climb(self, rows: Arranged, largest: int) -> list[Member]:
        """Mixtures of 1, 3, 7, ... components. Small ones can all miss a pattern, so 18 is always reached."""
        sizes = [min(round(_RUNG**rung), largest) for rung in range(math.ceil(math.log(largest / 1.4, _RUNG)) + 1)]
        n_together = len(sizes) if self._workers else 4  # workers would idle while the rungs took turns
        ladder = self._bag(rows, sizes[:n_together], 1.0)[::-1]  # the largest is fitted first
        for size in sizes[n_together:]:
            if max(ladder, key=self._merit) is not ladder[-1]:
                break
            ladder.append(self._fitter.fit(rows, size, 1.0, self._rng))
        return ladder

    def refit(self, sample: Sample, lesson: Sample | None = None) -> Mixture:
        """Carry on each member's EM on more rows. The components stay close to where they were."""
        rows = self._fitter.arrange(sample)
        taught = self._fitter.arrange(lesson) if lesson else rows

        def polish(job: tuple[Member, int]) -> Member:
            member, seed = job
            return self._fitter.polish(member, taught if member.is_pupil else rows, np.random.default_rng(seed))

        seeds = self._rng.integers(2**63, size=len(self._members))
        self._members = self._device.map(polish, list(zip(self._members, seeds, strict=True)))
        return self.mixture
