"""Fit and improve one member of an average of mixtures. Each of these jobs can run on any worker."""

import itertools
import math
from collections.abc import Iterable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from fastbode_kernels.layout import Doubles, Integers
from fastbode_kernels.seam import RUN, Buffer, Device

from .._data.bulk import Bulk
from .._data.rows.sample import Sample, endless
from .._data.rows.workers import Pool
from . import em, seeding
from .mixture import Mixture
from .scoring import log_base

_ITERATIONS, _POLISHING_ITERATIONS = 30, 5
# In a first pass over a large table, old sums fade so that the components can travel. In a second they settle.
MEMORIES = 0.5, 1.0
_SPLIT_STEPS, _MOST_SPLITS = 8, 3
_MIRROR_DEPTH = 1.5  # standard deviations


class Member(NamedTuple):
    mixture: Mixture
    share: float  # of the rows that it is fitted to
    scores: Doubles  # of the held-out rows
    is_pupil: bool = False


class Arranged(NamedTuple):
    sample: Sample
    buffer: Buffer

    def subset(self, share: float, device: Device, rng: "np.random.Generator") -> "Arranged":
        if share == 1:
            return self
        picks = self.sample.subset(share, rng)
        return Arranged(self.sample.take(picks), device.take(self.buffer, picks))


def _depths(sample: Sample, limits: Doubles, scale: Doubles) -> Doubles:
    sides, columns = np.nonzero(np.isfinite(limits))
    return np.abs(sample.rows[:, columns] - limits[sides, columns]) / scale[columns]


def mirror_depth(sample: Sample, limits: Doubles, scale: Doubles) -> float:
    """Images cost time, and so do the draws that follow them outside, so there are no more of them than rows."""
    depths = _depths(sample, limits, scale)
    return min(_MIRROR_DEPTH, float(np.quantile(depths, 1 / depths.shape[1]))) if depths.size else 0.0


def mirrored(sample: Sample, limits: Doubles, scale: Doubles, depth: float | None = None) -> Sample:
    """Add the mirror images of the rows near each bound. EM then sees no edge, and the base does not sag there."""
    sides, columns = np.nonzero(np.isfinite(limits))
    if not len(columns):
        return sample
    depth = mirror_depth(sample, limits, scale) if depth is None else depth
    rows, bounds = np.nonzero(_depths(sample, limits, scale) <= depth)
    images, flipped = sample.take(rows), (np.arange(len(rows)), columns[bounds])
    images.rows[flipped] = 2 * limits[sides, columns][bounds] - images.rows[flipped]
    return sample.followed_by(images)


def _by_position(z: Doubles) -> Integers:
    """The order of a k-d tree's leaves, each of a run of rows at most."""
    size = RUN << max(0, math.ceil(math.log2(len(z) / RUN)))
    order, columns = np.arange(size) * len(z) // size, np.ascontiguousarray(z.T, np.float32)
    for level in range((size // RUN).bit_length()):
        cells = order.reshape(1 << level, -1)
        few = columns[:, cells[:, :: max(1, cells.shape[1] // 16)]]
        widest = np.abs(few - few.mean(axis=2, keepdims=True)).sum(axis=2).argmax(axis=0)
        halves = np.argpartition(columns[widest[:, None], cells], cells.shape[1] // 2, axis=1)
        order = np.take_along_axis(cells, halves, axis=1).ravel()
    # Some rows were listed twice, to fill the tree.
    return order[np.sort(np.unique(order, return_index=True)[1])]


class Fitter(NamedTuple):
    device: Device
    bulk: Bulk
    limits: Doubles
    held_out: Buffer
    tolerance: float  # nats that a step of EM must gain

    def arrange(self, sample: Sample) -> Arranged:
        """Put neighbours side by side, so that EM can pass over the runs of rows that a component is far from."""
        sample = mirrored(sample, self.limits, self.bulk.scale)
        sample = sample.take(_by_position(np.clip((sample.rows - self.bulk.centre) / self.bulk.scale, -1e6, 1e6)))
        return Arranged(sample, self.device.upload(sample.rows))

    def fit(self, rows: Arranged, size: int, share: float, rng: "np.random.Generator") -> Member:
        (host, weights, _), buffer = rows.subset(share, self.device, rng)
        mixture = seeding.start(host, weights, size, self.bulk, rng)
        mixture = em.improve(mixture, self.device, buffer, weights, self.bulk, _ITERATIONS, self.tolerance)
        return Member(mixture, share, log_base(mixture, self.device, self.held_out))

    def polish(self, member: Member, rows: Arranged, rng: "np.random.Generator") -> Member:
        (_, weights, _), buffer = rows.subset(member.share, self.device, rng)
        mixture = em.improve(
            member.mixture, self.device, buffer, weights, self.bulk, _POLISHING_ITERATIONS, self.tolerance / 4
        )
        return member._replace(mixture=mixture)

    def moved(self, member: Member, mixture: Mixture) -> Member:
        return member._replace(mixture=mixture, scores=log_base(mixture, self.device, self.held_out))

    def upload(self, batch: Sample) -> tuple[Buffer, Doubles]:
        rows, weights, _ = mirrored(batch, self.limits, self.bulk.scale)
        return self.device.upload(rows), weights

    def _stepped(self, mixture: Mixture, steps: Iterable[tuple[Sample, float]]) -> Mixture:
        """Each step is a batch, and the memory to take it with."""
        fit = em.Stepwise(mixture, self.bulk)
        for batch, memory in steps:
            fit.step(self.device, *self.upload(batch), memory)
        return fit.mixture

    def grow(self, parent: Member, size: int, batches: Iterator[Sample], rng: "np.random.Generator") -> Member:
        """Split a mixture's components, and let the halves part. In many columns, much of a fresh start would die."""
        mixture = parent.mixture
        for _ in range(_MOST_SPLITS):
            if len(mixture.weights) > 0.9 * size:
                break
            steps = ((batch, MEMORIES[0]) for batch in itertools.islice(batches, _SPLIT_STEPS))
            mixture = self._stepped(seeding.split(mixture, size, rng), steps)
        return Member(mixture, 1.0, log_base(mixture, self.device, self.held_out))

    def travel(self, batch_size: int, seed: int, job: tuple[Member, int], pool: Pool) -> Member:
        """Stepwise EM on a pool, from a member that first grows to some size, unless that is 0."""
        (start, size), one_pass = job, partial(pool.batches, batch_size)
        if size:
            start = self.grow(start, size, endless(one_pass), np.random.default_rng(seed))
        steps = ((batch, memory) for memory in MEMORIES for batch in one_pass())
        return self.moved(start, self._stepped(start.mixture, steps))
