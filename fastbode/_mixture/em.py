"""Weighted EM for Student-t mixtures whose last component is a fixed, broad background.

It works on the arrays that kernels read. The device sums over rows, and a kernel on the host updates the matrices.
"""

import math
from collections.abc import Sequence

import numpy as np

from fastbode_kernels.cpu import maximising
from fastbode_kernels.layout import CUMULATIVE_WEIGHT, INVERSE_DF, LOG_PEAK, Base, Doubles, Integers
from fastbode_kernels.seam import RUN, Buffer, Device, Moments, Shortcuts

from .._data.bulk import Bulk
from .mixture import Mixture, blend, packed_base
from .seeding import BACKGROUND_DF

# Shares under 1 in 3,000 are most of the pairs of a row and a component, and leaving them out moves no set of the
# accuracy benchmark by more than its seed noise.
_LOG_NEGLIGIBLE = -8.0
_REFRESH = 5  # iterations, after which every component meets every row again
_FEWEST_ROWS = 1.5  # for a component to survive: more than the row that it started on


def _weights(base: Base) -> Doubles:
    return np.maximum(np.diff(base.components[:, CUMULATIVE_WEIGHT], prepend=0), 1e-300)


def _survivors(moments: Moments) -> Integers:
    mass = moments.totals[:-1, 0]
    return np.flatnonzero(mass >= min(_FEWEST_ROWS, mass.max()))


def maximise(base: Base, moments: Moments, bulk: Bulk) -> Base:
    """The M step. Of the background, only the weight changes."""
    alive, dim = _survivors(moments), base.means.shape[1]
    new = Base(*(np.zeros((len(alive) + 1, *array.shape[1:])) for array in base))
    totals, products = np.ascontiguousarray(moments.totals), np.ascontiguousarray(moments.products)
    maximising.maximise(base, alive, totals, products, 1e-18 * bulk.scale**2, new)
    for array, old in zip(new, base, strict=True):
        array[-1] = old[-1]
    log_volume = np.log(np.diag(new.factors[-1])).sum() + dim / 2 * math.log(math.pi * BACKGROUND_DF)
    new.components[-1, LOG_PEAK] = math.lgamma((BACKGROUND_DF + dim) / 2) - math.lgamma(BACKGROUND_DF / 2) - log_volume
    weights = np.append(np.maximum(totals[alive, 0], 1e-12), totals[-1, 0] + 0.5)
    new.components[:, LOG_PEAK] += np.log(weights / weights.sum())
    new.components[:, CUMULATIVE_WEIGHT] = np.cumsum(weights) / weights.sum()
    for array in new:
        array.flags.writeable = False
    return new


def _mixture(base: Base) -> Mixture:
    scales = base.factors @ base.factors.transpose(0, 2, 1)
    return Mixture(_weights(base), base.means, scales, np.append(1 / base.components[:-1, INVERSE_DF], BACKGROUND_DF))


def average(mixtures: Sequence[Mixture], shares: Sequence[float]) -> Mixture:
    """Blend fits with a common background, keeping one copy of it. The lightest tails become Gaussian, for speed."""
    whole = blend(mixtures, shares)
    backgrounds = np.cumsum([len(mixture.weights) for mixture in mixtures]) - 1
    weights, kept = whole.weights.copy(), np.delete(np.arange(len(whole.weights)), backgrounds[:-1])
    weights[-1] = weights[backgrounds].sum()
    is_light = whole.df > 0.999 * maximising.MAX_DF
    scales = whole.scale_matrices * np.where(is_light, whole.df / (whole.df - 2 * is_light), 1)[:, None, None]
    return Mixture(weights[kept], whole.means[kept], scales[kept], np.where(is_light, math.inf, whole.df)[kept])


def improve(
    mixture: Mixture, device: Device, rows: Buffer, weights: Doubles, bulk: Bulk, n_iterations: int, tolerance: float
) -> Mixture:
    """Iterate until the mean log-likelihood gains less than `tolerance`. Weights count as numbers of rows."""
    base, previous, total = packed_base(mixture), -math.inf, weights.sum()
    expect = device.e_steps(rows, weights)
    for iteration in range(n_iterations):
        if iteration % _REFRESH == 0 or iteration == 1:
            nearby = np.ones((-(-len(weights) // RUN), len(base.means)), np.int32)
        moments = expect(base, Shortcuts(_LOG_NEGLIGIBLE, nearby))
        if len(alive := np.append(_survivors(moments), -1)) < len(base.means):
            nearby = np.ascontiguousarray(nearby[:, alive])
        nearby[:, -1] = 1
        base = maximise(base, moments, bulk)
        if abs(moments.log_likelihood - previous) < tolerance * total:
            break
        previous = moments.log_likelihood
    return _mixture(base)


def sums(base: Base, device: Device, rows: Buffer, weights: Doubles) -> tuple[Doubles, Doubles]:
    """The E step. The sums of a table's parts add up."""
    return device.expect(base, rows, weights, Shortcuts(_LOG_NEGLIGIBLE))[1:]


def from_sums(base: Base, totals: Doubles, products: Doubles, bulk: Bulk) -> Mixture:
    return _mixture(maximise(base, Moments(0.0, totals, products), bulk))


class Stepwise:
    """EM on a table that comes in batches: each step maximises a running sum, in which older batches fade."""

    def __init__(self, mixture: Mixture, bulk: Bulk) -> None:
        self._base, self._bulk = packed_base(mixture), bulk
        self._sums: Moments | None = None

    @property
    def mixture(self) -> Mixture:
        return _mixture(self._base)

    def step(self, device: Device, rows: Buffer, weights: Doubles, memory: float) -> None:
        """`memory` is the share of the earlier sums that is kept, or more, to hold a row for each parameter."""
        base, (totals, products) = self._base, sums(self._base, device, rows, weights)
        if self._sums is not None:
            memory = max(memory, 1 - weights.sum() / (base.factors.size / 2))
            totals, products = totals + memory * self._sums.totals, products + memory * self._sums.products
        self._base = new = maximise(base, moments := Moments(0.0, totals, products), self._bulk)
        # The sums are about the means, which have just moved.
        alive, dim = np.append(_survivors(moments), -1), base.means.shape[1]
        moves = np.tile(np.eye(dim + 1), (len(alive), 1, 1))
        moves[:, :dim, dim] = base.means[alive] - new.means
        whole = np.where(np.tri(dim + 1, dtype=bool), products[alive], products[alive].transpose(0, 2, 1))
        # The step in the degrees of freedom has been taken, so these sums must not ask for it again.
        df, mass, force = 1 / new.components[:, INVERSE_DF], totals[alive, 0], whole[:, dim, dim]
        self._sums = Moments(
            0.0, np.c_[mass, _settled_depth(df, dim, mass, force)], moves @ whole @ moves.transpose(0, 2, 1)
        )


def _settled_depth(df: Doubles, dim: int, mass: Doubles, force: Doubles) -> Doubles:
    """The second column of `Moments.totals` at which the likelihood is level in `df`."""
    from scipy.special import digamma

    power = (df + dim) / 2
    return power * (force - mass * (digamma(power) - digamma(df / 2) + 1))
