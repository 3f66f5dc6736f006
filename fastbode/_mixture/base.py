"""Fit the base density: one Gaussian, or an average of Student-t mixtures."""

import dataclasses
from collections.abc import Callable
from functools import partial

import numpy as np

from fastbode_kernels.layout import Doubles
from fastbode_kernels.seam import Device

from .._core import checks
from .._core.devices import side_by_side
from .._core.limits import inside, no_limits
from .._data.rows.data import Data
from .._data.rows.sample import Sample
from .mixture import Mixture
from .scoring import draw_base
from .search import MixtureSearch
from .warp import Warp, fit_warp

_TAUGHT_ROWS = range(50, 8000)  # fewer cannot judge a teacher, and more teach the mixtures as well as it would
_LEAST_SKEW = 0.05  # nats
_LESSON_FACTOR, _LONGEST_LESSON = 10, 30_000  # draws for each row, and in all


def fit_base(
    kind: str | Mixture, data: Data, device: Device, rng: "np.random.Generator"
) -> tuple[Mixture, Callable[[], Mixture] | None]:
    """The base, and the way to refit it, if that would add anything."""
    if isinstance(kind, Mixture):
        return kind, None
    if kind == "gaussian":
        return _fit_gaussian(data.training), partial(_fit_gaussian, data.everything) if data.everything else None
    for_plain, for_warped = checks.forks(rng, 2)
    search, teacher = side_by_side(
        device,
        partial(MixtureSearch, data.training, data.held_out, data.schema.limits, device, for_plain, data.workers),
        partial(_find_teacher, data, device, for_warped),
    )
    if teacher and teacher.search.merit + teacher.warp.log_slope(data.held_out) < search.merit:
        teacher = None
    if teacher:
        teacher.search.average()
    search.average(teacher.lesson(data.training) if teacher else None)
    if data.stream:
        search.absorb(partial(data.stream.whole, for_plain), data.stream.table.shape[0])

    def refit(sample: Sample) -> Mixture:
        if teacher and search.has_pupils:
            teacher.search.refit(teacher.warp.apply(sample))
            return search.refit(sample, teacher.lesson(sample))
        return search.refit(sample)

    if data.workers:
        return search.mixture, search.settle
    return search.mixture, partial(refit, data.everything) if data.everything else None


def _fit_gaussian(sample: Sample) -> Mixture:
    shares = sample.weights / sample.weights.sum()
    mean = np.einsum("n,ni->i", shares, sample.rows)
    covariance = np.einsum("n,ni,nj->ij", shares, sample.rows - mean, sample.rows - mean)
    return Mixture([1], [mean], [covariance + np.diag(1e-12 * np.diag(covariance))])


@dataclasses.dataclass
class _Teacher:
    """A mixture of warped columns, whose draws other mixtures are fitted to.

    Skewed columns take many components, which few rows cannot pin down. Once warped they take a few. Copying
    that model by way of its draws keeps the base a plain mixture in the data's units.
    """

    warp: Warp
    search: MixtureSearch
    limits: Doubles
    device: Device
    rng: "np.random.Generator"

    def lesson(self, sample: Sample) -> Sample:
        """The rows, then draws. Undoing the warp would blow up their tails, so those are cut just past the rows."""
        warped = self.warp.apply(sample).rows
        margin = np.minimum(warped.std(axis=0), 1.0)
        size = min(_LESSON_FACTOR * len(warped), _LONGEST_LESSON)
        draws = self.device.download(draw_base(self.search.mixture, size, self.device, self.rng))
        rows = self.warp.undo(draws[inside(draws, np.stack([warped.min(0) - margin, warped.max(0) + margin]))])
        rows = rows[inside(rows, self.limits)]
        return sample.followed_by(Sample(rows, np.ones(len(rows)), -1 - np.arange(len(rows))))


def _find_teacher(data: Data, device: Device, rng: "np.random.Generator") -> _Teacher | None:
    if len(data.training.rows) not in _TAUGHT_ROWS:
        return None
    warp, skew = fit_warp(data.training, rng)
    if not skew > _LEAST_SKEW:
        return None
    limits = no_limits(len(warp.centre))
    search = MixtureSearch(warp.apply(data.training), warp.apply(data.held_out), limits, device, rng)
    return _Teacher(warp, search, data.schema.limits, device, rng)
