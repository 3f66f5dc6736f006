"""A conditional's heads on one row, as training needs them. `table_seam` defines them.

Each pass derives what it needs from the row's outputs again, so a head of any size takes no local memory. The
slopes are written over the outputs.
"""

import math
from typing import NamedTuple, TypeAlias

from numpy import float32

from ..language.formulas import conditionals as formulas
from ..language.formulas import heads as parts
from ..language.formulas.mixture import term_ratio
from ..table_seam import N_KNOTS
from .maths import log, on_device
from .runtime import HALF, ONE, TWO, ZERO, Array, Quad, Single, inline

Row: TypeAlias = tuple[Array, int]  # an array, and where the row's first value is
Triple: TypeAlias = tuple[Single, Single, Single]
Stretch: TypeAlias = tuple[Single, Single, Single, Single, Single]

INFINITY, _NARROW = float32(math.inf), float32(formulas.NARROW)
_normal_share = on_device(parts.normal_share)
_normal_cell, _term_ratio, add_term = on_device(parts.normal_cell), on_device(term_ratio), on_device(formulas.add_term)
_gaussian, _free_slopes = on_device(formulas.gaussian), on_device(formulas.free_slopes)
_deviations, _share_slopes = on_device(formulas.deviations), on_device(formulas.share_slopes)
_mean_density = on_device(formulas.mean_density)
_knot_height, _state_weight = on_device(formulas.knot_height), on_device(formulas.state_weight)
_in_stretch, _stretch_slopes = on_device(formulas.in_stretch), on_device(formulas.stretch_slopes)


class Head(NamedTuple):
    kind: int
    low: Single
    high: Single
    n_gaussians: int
    n_states: int
    table: Array  # the knots, and then the priors


class Observed(NamedTuple):
    x: Single
    half: Single  # of a cell's width
    is_cell: bool


@inline
def _get(row: Row, i: int) -> Single:
    return row[0][row[1] + i]


@inline
def _put(row: Row, i: int, value: Single) -> None:
    row[0][row[1] + i] = value


@inline
def _top(row: Row, count: int) -> Single:
    top = -INFINITY
    for i in range(count):
        top = max(top, _get(row, i))
    return top


@inline
def _component(head: Head, row: Row, top: Single, i: int) -> Quad:
    n = head.n_gaussians
    return _gaussian(_get(row, i) - top, _get(row, n + i), _get(row, 2 * n + i), head.low, head.high)


@inline
def _mass_below(head: Head, row: Row, top: Single, x: Single) -> Single:
    """In the units of the weights, which are not normalised."""
    total = ZERO
    for i in range(head.n_gaussians):
        weight, mean, inverse, _ = _component(head, row, top, i)
        total += weight if x == INFINITY else weight * _normal_share(_deviations(x, mean, inverse))
    return total


@inline
def _scales(head: Head, row: Row) -> Triple:
    """The top logit, the mass below the lower end, and that between the ends."""
    top = _top(row, head.n_gaussians)
    below = _mass_below(head, row, top, head.low) if head.low > -INFINITY else ZERO
    return top, below, max(_mass_below(head, row, top, head.high) - below, float32(1e-7))


@inline
def _share(head: Head, row: Row, scales: Triple, x: Single) -> Single:
    top, below, mass = scales
    return min(max((_mass_below(head, row, top, x) - below) / mass, ZERO), ONE)


@inline
def _term(head: Head, row: Row, top: Single, i: int, target: Observed) -> Triple:
    """A Gaussian's weighted log-density, and its slopes in -z by way of the mean and in the log-deviation."""
    _, mean, inverse, log_peak = _component(head, row, top, i)
    z = _deviations(target.x, mean, inverse)
    if not target.is_cell:
        return log_peak - HALF * z * z, z, z * z - ONE
    exponent, factor, pull, stretch = _normal_cell(z, target.half * inverse)
    return log_peak + (exponent + log(factor)), pull, stretch


@inline
def gaussian_results(head: Head, row: Row, target: Observed) -> Triple:
    scales, largest, total = _scales(head, row), -INFINITY, ZERO
    for i in range(head.n_gaussians):
        largest, total, _, _ = add_term(largest, total, _term(head, row, scales[0], i, target)[0])
    log_mean, new_half = _mean_density(largest, total, scales[2], target.half)
    return log_mean, min(_share(head, row, scales, target.x - target.half) + new_half, ONE), new_half


@inline
def _plus_share_slopes(sums: Triple, z: Single, weight: Single) -> Triple:
    a, b, c = _share_slopes(z, weight)
    return sums[0] + a, sums[1] + b, sums[2] + c


@inline
def gaussian_slopes(head: Head, row: Row, target: Observed, by_log: Single, spare: Row) -> None:
    """The terms wait in `spare`, since a far one could round differently a second time."""
    n, scales, largest, total = head.n_gaussians, _scales(head, row), -INFINITY, ZERO
    top, _, mass = scales
    for i in range(n):
        term, pull, stretch = _term(head, row, top, i, target)
        _put(spare, i, term)
        _put(spare, n + i, pull)
        _put(spare, 2 * n + i, stretch)
        largest, total, _, _ = add_term(largest, total, term)
    by_mass = -by_log / mass
    for i in range(n):
        weight, mean, inverse, _ = _component(head, row, top, i)
        part = _term_ratio(_get(spare, i) - largest) * by_log / total
        sums = part, part * _get(spare, n + i), part * _get(spare, 2 * n + i)
        if head.high < INFINITY:
            sums = _plus_share_slopes(sums, _deviations(head.high, mean, inverse), by_mass * weight)
        else:
            sums = sums[0] + by_mass * weight, sums[1], sums[2]
        if head.low > -INFINITY:
            sums = _plus_share_slopes(sums, _deviations(head.low, mean, inverse), -by_mass * weight)
        free = _free_slopes(sums[1] * inverse, sums[2], _get(row, n + i), _get(row, 2 * n + i), head.low, head.high)
        _put(row, i, sums[0])
        _put(row, n + i, free[0])
        _put(row, 2 * n + i, free[1])


@inline
def _half_gaps(knots: Array, i: int) -> tuple[Single, Single]:
    """Before and after a knot. Together they are the area under a hat of height 1 there."""
    return HALF * (knots[i] - knots[max(i - 1, 0)]), HALF * (knots[min(i + 1, N_KNOTS - 1)] - knots[i])


@inline
def _knot_scales(knots: Array, row: Row) -> tuple[Single, Single]:
    """The top log-height, and what makes the area 1."""
    top, total = _top(row, N_KNOTS), ZERO
    for i in range(N_KNOTS):
        left, right = _half_gaps(knots, i)
        total += _knot_height(_get(row, i) - top) * (left + right)
    return top, ONE / total


@inline
def _locate(knots: Array, row: Row, scales: tuple[Single, Single], x: Single) -> tuple[int, Stretch]:
    """The stretch that holds a target."""
    top, factor = scales
    place, before, first = 0, ZERO, _knot_height(_get(row, 0) - top) * factor
    while True:
        gap, last = knots[place + 1] - knots[place], _knot_height(_get(row, place + 1) - top) * factor
        after = before + (first + last) * (HALF * gap)
        if place == N_KNOTS - 2 or x < knots[place + 1]:
            return place, (knots[place], gap, first, last, before)
        place, before, first = place + 1, after, last


@inline
def _at(knots: Array, row: Row, scales: tuple[Single, Single], x: Single) -> Triple:
    start, gap, first, last, before = _locate(knots, row, scales, x)[1]
    return _in_stretch(x, start, gap, first, last, before)


@inline
def knot_results(knots: Array, row: Row, target: Observed) -> Triple:
    scales, (x, half, _) = _knot_scales(knots, row), target
    _, mean, middle = _at(knots, row, scales, x)
    if half * max(mean, ONE) > _NARROW:
        below, above = _at(knots, row, scales, x - half)[2], _at(knots, row, scales, x + half)[2]
        if above - below > _NARROW:
            mean, middle = (above - below) / (TWO * half), HALF * (below + above)
    return log(mean), middle, half * mean


@inline
def knot_slopes(knots: Array, row: Row, x: Single, by_log: Single) -> None:
    scales = _knot_scales(knots, row)
    place, (start, gap, first, last, before) = _locate(knots, row, scales, x)
    along, height, _ = _in_stretch(x, start, gap, first, last, before)
    by_first, by_last, _ = _stretch_slopes(along, height, gap, first, last, by_log, ZERO)
    for i in range(N_KNOTS):
        left, right = _half_gaps(knots, i)
        slope = (by_first if i == place else by_last if i == place + 1 else ZERO) - by_log * (left + right)
        _put(row, i, slope * _knot_height(_get(row, i) - scales[0]) * scales[1])


@inline
def _logit(head: Head, row: Row, state: int) -> Single:
    return _get(row, 3 * head.n_gaussians + state) + head.table[N_KNOTS + state]


@inline
def _state_scales(head: Head, row: Row) -> tuple[Single, Single]:
    """The top logit, and the weights' sum."""
    top, total = -INFINITY, ZERO
    for i in range(head.n_states):
        top = max(top, _logit(head, row, i))
    for i in range(head.n_states):
        total += _state_weight(_logit(head, row, i) - top)
    return top, total


@inline
def state_log(head: Head, row: Row, state: int) -> Single:
    top, total = _state_scales(head, row)
    return log(_state_weight(_logit(head, row, state) - top) / total)


@inline
def state_slopes(head: Head, row: Row, state: int, by_log: Single) -> None:
    top, total = _state_scales(head, row)
    for i in range(head.n_states):
        slope = -by_log / total * _state_weight(_logit(head, row, i) - top)
        _put(row, 3 * head.n_gaussians + i, slope + by_log if i == state else slope)
