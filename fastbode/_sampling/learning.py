"""Fit a proposal to the chains' draws: a Student-t mixture, of the columns or of their normal scores."""

from typing import NamedTuple

import numpy as np

from fastbode_kernels.layout import Doubles
from fastbode_kernels.seam import Device

from .._data.bulk import find_bulk
from .._mixture import em, seeding
from .._mixture.mixture import Mixture, packed_base
from .._mixture.scoring import log_base
from .marginals import Marginals, fit_marginals, no_warp

_MOST_COMPONENTS = 64
_ITERATIONS, _TOLERANCE = 20, 3e-3  # of EM, which the next round goes on with
_BULK_ROWS = 6000
_TRIAL_FITS, _FAR_BEHIND = 3, 0.15  # after so many fits, a transform that is this many nats behind is dropped
_LEAST_GAIN = 0.01  # nats, for twice the components
BACKGROUND = 0.02  # the least share of the broad component, which keeps the importance weights bounded
_HEAVY_DF, _SAFE_DF = 3.5, 0.7  # near EM's floor; and heavier than a Cauchy


class Fit(NamedTuple):
    mixture: Mixture
    marginals: Marginals
    merit: float  # the held-out log-likelihood

    @property
    def size(self) -> int:
        return len(self.mixture.weights) - 1

    def beats(self, smaller: "Fit") -> bool:
        return self.merit > smaller.merit + _LEAST_GAIN


class Rows(NamedTuple):
    training: Doubles
    held_out: Doubles
    weight: float  # of a training row, in independent draws


def definite(scales: Doubles) -> Doubles:
    """Rounding can leave the scale matrix of a thin ridge with no Cholesky factor."""
    return scales * (1 + 1e-13 * np.eye(scales.shape[-1]))


def shrunk(mixture: Mixture, device: Device, rows: Doubles, weights: Doubles) -> Mixture:
    """A step of EM that changes each mean and shape only as far as the change exceeds its noise (James and Stein).

    Weights count as independent rows. In many columns, plain EM would need millions to match a Laplace fit.
    """
    base, dim = packed_base(mixture), mixture.dim
    totals, products = em.sums(base, device, rows, weights)
    products, whiteners = np.tril(products) + np.tril(products, -1).transpose(0, 2, 1), base.whiteners[..., :dim]
    counts, forces = totals[:, 0] + 1e-9, products[:, dim, dim, None] + 1e-9
    shifts = np.einsum("kij,kj->ki", whiteners, products[:, dim, :dim]) / forces
    shapes = whiteners @ products[:, :dim, :dim] @ whiteners.transpose(0, 2, 1) / forces[..., None]
    shifts *= np.maximum(1 - (dim + 2) / (counts * (shifts**2).sum(axis=1) + 1e-9), 0)[:, None]
    shapes -= shifts[:, :, None] * shifts[:, None]
    sizes = (np.einsum("kii->k", shapes) / dim * counts + 2) / (counts + 2)
    changes = shapes / sizes[:, None, None] - np.eye(dim)
    trust = np.clip(1 - dim * (dim + 1) / (counts * (changes**2).sum(axis=(1, 2)) + 1e-9), 0, counts / (counts + dim))
    shapes = sizes[:, None, None] * (np.eye(dim) + trust[:, None, None] * changes)
    means = mixture.means + np.einsum("kij,kj->ki", base.factors, shifts)
    scales = base.factors @ shapes @ base.factors.transpose(0, 2, 1)
    return Mixture(counts, means, definite(scales), mixture.df)


class _Transformed:
    """The rows in one set of coordinates."""

    def __init__(self, marginals: Marginals, rows: Rows, device: Device) -> None:
        self._marginals, self._device = marginals, device
        self._training = marginals.to_scores(rows.training)[0]
        self._weights = np.full(len(rows.training), rows.weight)
        self._held_out, self._log_slopes = marginals.to_scores(rows.held_out)
        self._bulk = find_bulk(self._training, _BULK_ROWS)

    def _improved(self, start: Mixture) -> Fit:
        return self._judged(
            em.improve(start, self._device, self._training, self._weights, self._bulk, _ITERATIONS, _TOLERANCE)
        )

    def _judged(self, found: Mixture) -> Fit:
        weights = np.append(found.weights[:-1], max(found.weights[-1], BACKGROUND))
        means, scales = found.means.copy(), found.scale_matrices.copy()
        means[-1], scales[-1] = self._bulk.centre, 2 * self._bulk.covariance
        mixture = Mixture(weights, means, scales, found.df)
        merit = (log_base(mixture, self._device, self._held_out) - self._log_slopes).mean()
        return Fit(mixture, self._marginals, float(merit))

    def _single(self) -> Fit:
        centre, covariance, df = self._bulk.centre, self._bulk.covariance, [seeding.START_DF, seeding.BACKGROUND_DF]
        return self._improved(Mixture([1, BACKGROUND], [centre] * 2, [covariance, 2 * covariance], df))

    def seeded(self, rng: "np.random.Generator") -> Fit:
        """Look for separate modes: double the number of well-spread seeds until that twice fails to help."""
        best, size, misses = self._single(), 1, 0
        while misses < 2 and size < _MOST_COMPONENTS:
            size *= 2
            larger = self._improved(seeding.start(self._training, self._weights, size, self._bulk, rng))
            best, misses = (larger, 0) if larger.beats(best) else (best, misses + 1)
        return best

    def grown(self, last: Fit | None, rng: "np.random.Generator") -> Fit:
        """Go on from the last fit, unless one component is as good, and split while that helps."""
        best = self._single()
        if last and last.size > 1 and (refitted := self._improved(last.mixture)).beats(best):
            best = refitted
        while best.size <= _MOST_COMPONENTS // 2:
            if not (larger := self._improved(seeding.split(best.mixture, 2 * best.size, rng))).beats(best):
                break
            best = larger
        return best

    def nudged(self, last: Fit) -> Fit:
        """The rows' weight is only a guess, so lower ones are tried too."""
        fits = (shrunk(last.mixture, self._device, self._training, share * self._weights) for share in (1, 0.3, 0.1))
        return max(map(self._judged, fits), key=lambda fit: fit.merit)


def _with_safe_tail(fit: Fit) -> Fit:
    """EM's tails stop short of a Cauchy's. Where it wants heavier ones, the broad component provides them."""
    mixture = fit.mixture
    if mixture.weights[:-1][mixture.df[:-1] < _HEAVY_DF].sum() < BACKGROUND:
        return fit
    df = np.append(mixture.df[:-1], _SAFE_DF)
    return fit._replace(mixture=Mixture(mixture.weights, mixture.means, mixture.scale_matrices, df))


class Learner:
    """Keeps each transform's last fit, to go on from, until one falls far behind."""

    def __init__(self, device: Device, rng: "np.random.Generator", first: Fit | None = None) -> None:
        self._device, self._rng, self._n_fits = device, rng, 0
        self._is_short_of_rows = True  # until plain EM does as well as a nudge
        self._fits: dict[bool, Fit | None] = {False: first, True: None}  # by whether the columns are warped

    def fit(self, rows: Rows) -> Fit:
        transforms = {False: Marginals(no_warp(rows.training.shape[1]))}
        if True in self._fits and (marginals := fit_marginals(rows.training)):
            transforms[True] = marginals
        keys = [key for key in transforms if key in self._fits] or [False]
        generators = dict(zip(keys, self._rng.spawn(len(keys)), strict=True))

        def search(key: bool) -> Fit:
            transform, rng = _Transformed(transforms[key], rows, self._device), generators[key]
            last = self._fits.get(key)
            fit = transform.grown(last, rng) if last else transform.seeded(rng)
            if last and not key and self._is_short_of_rows:
                self._is_short_of_rows = (nudged := transform.nudged(last)).beats(fit)
                return nudged if self._is_short_of_rows else fit
            return fit

        fits = self._device.map(search, keys)
        best, self._n_fits = max(fits, key=lambda fit: fit.merit), self._n_fits + 1
        for key, fit in zip(keys, fits, strict=True):
            self._fits[key] = fit
            if self._n_fits >= _TRIAL_FITS and fit.merit < best.merit - _FAR_BEHIND:
                del self._fits[key]
        return _with_safe_tail(best)
