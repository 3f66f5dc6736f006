"""Which values of a column are equal, up to float noise and printing."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastbode_kernels.layout import Doubles, Integers

_DOUBLE_NOISE, _SINGLE_NOISE = 32 * 2.0**-52, 2 * 2.0**-23  # relative: a short calculation, and neighbouring floats
_RADII = 4.0 ** np.arange(-25, -4)  # of a column's range: from float64's last digit to four printed decimals
_ARITHMETIC = 1e-6  # of the range: under this, a clump of any number of values is one value
_PROBES = 4096


class Ties(NamedTuple):
    values: Doubles  # ascending
    counts: Integers
    codes: Integers  # each row's place in `values`
    tolerance: float  # two values that are equal differ by less than this

    @property
    def ranks(self) -> Doubles:
        """Each row's, as a share. Tied rows have their mean."""
        return np.asarray(((np.cumsum(self.counts) - self.counts / 2) / len(self.codes))[self.codes])


def are_common(counts: NDArray[Any]) -> NDArray[np.bool_]:
    """Whether each tie has rows enough for a point mass. A mixture gives no component to much fewer."""
    return np.asarray(counts >= max(10, counts.sum() / 100))


@np.errstate(over="ignore")
def is_single(values: Doubles) -> bool:
    """Whether the values were float32. Whole numbers fit it too, but are exact."""
    return all((part == part.astype(np.float32)).all() for part in (values[:16], values)) and bool((values % 1).any())


def _relative_noise(values: Doubles) -> float:
    return _SINGLE_NOISE if is_single(values) else _DOUBLE_NOISE


def is_constant(column: Doubles) -> bool:
    low, high = column.min(), column.max()
    size = max(-low, high)
    if high - low > 2 * _SINGLE_NOISE * size:
        return False
    values = np.unique(column)
    # One float32 among a few float64 values is the same number after a round trip.
    noise = max(map(_relative_noise, values[:, None])) if len(values) <= 8 else _DOUBLE_NOISE
    return bool(high - low <= 2 * noise * size)


def noise_radius(radii: Doubles, pairs: Integers) -> float:
    """The widest radius at which unequal points come in clumps, or 0. Each radius is 4 times the one before.

    `pairs` counts those within each radius. Where points have any density, it grows at least as fast as the radius.
    """
    is_level = (pairs[1:] < 1.5 * pairs[:-1]) & (pairs[:-1] >= 10)
    has_risen = pairs[:-1] > 1.2 * np.r_[0, 0, pairs[:-3]]
    return float(radii[:-1][is_level & has_risen].max(initial=0.0))


def _clump_radius(values: Doubles, counts: Integers, span: float) -> float:
    below = np.r_[0, np.cumsum(counts)]
    probes = np.repeat(np.arange(len(values)), counts)[:: -(-below[-1] // _PROBES)]
    gaps = np.diff(values, append=np.inf)
    radii = span * _RADII[span * _RADII >= gaps.min() / 16]
    if len(radii) < 3:
        return 0.0
    pairs = np.zeros(len(radii), np.int64)
    for index in reversed(range(len(radii))):
        probes = probes[gaps[probes] <= radii[index]]
        pairs[index] = (
            below[np.searchsorted(values, values[probes] + radii[index], "right")] - below[probes + 1]
        ).sum()
    if not (radius := noise_radius(radii, pairs)):
        return 0.0
    edges = np.flatnonzero(np.r_[True, np.diff(values) > radius, True])
    first, end = edges[np.diff(edges).argmax() + np.arange(2)]
    # The largest clump may be a real peak: one that is wider than noise, or the tip of one that fades slowly.
    is_wide = end - first > max(64, len(values) // 100) and radius > _ARITHMETIC * span
    around = np.diff(np.searchsorted(values, [values[first] - 100 * radius, values[end - 1] + 100 * radius]))[0]
    fades = end - first > max(8, (len(values) - len(edges)) / 4) and around > 1.2 * (end - first)
    # Beside a huge fill value, all the other values would pass for one clump.
    return 0.0 if is_wide or fades or len(edges) <= 10 else radius


def find_ties(column: Doubles) -> Ties:
    values, codes, counts = np.unique(column, return_inverse=True, return_counts=True)
    span = values[-1 - len(values) // 100] - values[len(values) // 100] if len(values) else 0.0
    if span == 0:
        return Ties(values, counts, codes, 0.0)
    # Where values crowd so that neighbouring floats occur by chance, those are the column's honest step.
    noise = np.minimum(_relative_noise(values) * np.abs(values[1:]), span / max(1e5, 1e3 * len(values)))
    gaps = np.diff(values)
    is_noise = gaps <= np.maximum(noise, _clump_radius(values, counts, span))
    if not is_noise.any():
        return Ties(values, counts, codes, 1e-15 * span)
    clumps = np.r_[0, np.cumsum(~is_noise)]
    totals = np.bincount(clumps, counts).astype(np.int64)
    middles = np.searchsorted(np.cumsum(counts), np.cumsum(totals) - totals // 2)
    return Ties(values[middles], totals, clumps[codes], max(2 * gaps[is_noise].max(initial=0.0), 1e-15 * span))
