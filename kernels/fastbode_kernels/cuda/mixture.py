"""The Student-t mixture: log-density, gradient, draws and responsibilities, for one row.

Distances are float64, so narrow components, far-off means and nearly collinear columns lose nothing.
"""

import math
from typing import Any

from numpy import float32, float64, uint64

from ..language.formulas.mixture import LOG_NO_SHARE, limited, log_term, pull, term_ratio
from ..language.formulas.random import DITHER_MASK, dither
from ..layout import CUMULATIVE_WEIGHT, DISTANCE_LIMIT, INVERSE_DF, LOG_PEAK, POWER
from ..seam import LOG_NEGLIGIBLE
from .maths import log, on_device
from .random import Stream, student_stretch
from .runtime import Array, inline

_limited, _log_term, _pull = on_device(limited), on_device(log_term), on_device(pull)
_term_ratio, _dither = on_device(term_ratio), on_device(dither)


@inline
def load_row(rows: Array, index: int, x: Array) -> bool:
    """Copy a row of a flat buffer, and say whether it is finite."""
    is_finite = True
    for column in range(len(x)):
        x[column] = rows[index * len(x) + column]
        is_finite = is_finite and abs(x[column]) < math.inf
    return is_finite


@inline
def store_row(x: Array, rows: Array, index: int) -> None:
    for column in range(len(x)):
        rows[index * len(x) + column] = x[column]


@inline
def _whitened(base: Any, component: int, row: int, x: Array) -> float:
    at = (component * len(x) + row) * (len(x) + 1)
    total = base.whiteners[at + len(x)]
    for column in range(row + 1):
        total += base.whiteners[at + column] * x[column]
    return total


@inline
def _distance(base: Any, component: int, x: Array) -> float:
    """The squared Mahalanobis distance."""
    total = 0.0
    for row in range(len(x)):
        y = _whitened(base, component, row, x)
        total += y * y
    return _limited(total)


@inline
def _below_peak(base: Any, component: int, distance: float) -> float:
    return _log_term(distance, 0.0, base.components[component, INVERSE_DF], base.components[component, POWER])


@inline
def _share(gap: float) -> float:
    """exp(gap), for a gap that is at most 0 but for rounding."""
    return float64(_term_ratio(min(max(gap, LOG_NO_SHARE), 0.0)))


@inline
def log_density(base: Any, x: Array) -> float:
    """A running log-sum-exp over the components."""
    largest, total = -math.inf, 0.0
    for component in range(base.components.shape[0]):
        term = base.components[component, LOG_PEAK] + _below_peak(base, component, _distance(base, component, x))
        ratio = _share(-abs(term - largest))
        total = total * ratio + 1.0 if term > largest else total + ratio
        largest = max(term, largest)
    return largest + float64(log(float32(total)))


@inline
def add_gradient(base: Any, x: Array, gradient: Array) -> None:
    dim, level = len(x), log_density(base, x)
    for component in range(base.components.shape[0]):
        distance = _distance(base, component, x)
        share = _share(base.components[component, LOG_PEAK] + _below_peak(base, component, distance) - level)
        if share > 0.0 and distance < DISTANCE_LIMIT:
            strength = _pull(share, distance, base.components[component, INVERSE_DF], dim)
            for row in range(dim):
                force, at = strength * _whitened(base, component, row, x), (component * dim + row) * (dim + 1)
                for column in range(row + 1):
                    gradient[column] -= force * base.whiteners[at + column]


@inline
def draw(base: Any, stream: Stream, word: Any, noise: Array, x: Array) -> None:
    """Turn standard normals into a draw from the component that `word` picks."""
    dim, target = len(x), (float64(word) + 0.5) * 2.0**-32
    component, remaining = 0, base.components.shape[0]
    while remaining > 1:
        half = remaining >> 1
        if base.components[component + half - 1, CUMULATIVE_WEIGHT] < target:
            component += half
        remaining -= half
    stretch = float64(student_stretch(stream, float32(base.components[component, INVERSE_DF])))
    stretch *= _dither(word & uint64(DITHER_MASK))
    for row in range(dim):
        total = 0.0
        for column in range(row + 1):
            total += base.factors[(component * dim + row) * dim + column] * float64(noise[column])
        x[row] = base.means[component * dim + row] + total * stretch


@inline
def responsibility(base: Any, component: int, x: Array, level: float, weight: float) -> tuple[float, float, float]:
    """In the terms of `Moments`: r, r times the log-density below the peak, and r u. `level` is x's log-density."""
    distance = _distance(base, component, x)
    below_peak = _below_peak(base, component, distance)
    gap = base.components[component, LOG_PEAK] + below_peak - level
    share = weight * _share(gap) if gap > LOG_NEGLIGIBLE else 0.0
    return share, share * below_peak, _pull(share, distance, base.components[component, INVERSE_DF], len(x))
