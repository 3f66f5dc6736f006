"""A link's heads on one row. `links` defines them.

Each pass derives what it needs from the row's outputs again, so a head of any size takes no local memory. The
slopes may be written over the outputs.
"""

import math
from typing import NamedTuple, TypeAlias

from numpy import float32

from ..formulas import heads as parts
from ..formulas import links as formulas
from ..formulas.mixture import term_ratio
from ..links import ANY_BUT_THE_LAST, KNOTS, N_KNOTS
from .maths import log, on_device
from .runtime import HALF, ONE, TWO, ZERO, Array, Quad, Single, inline

Row: TypeAlias = tuple[Array, int, int]  # an array, where the row's first value is, and the step to its next
Triple: TypeAlias = tuple[Single, Single, Single]
Stretch: TypeAlias = tuple[Single, Single, Single, Single, Single]

_INFINITY, _NARROW, _LEAST_SLOPE, _REACH = map(float32, (math.inf, formulas.NARROW, 1e-30, 6))
_MOST_STEPS = formulas.MOST_STEPS
_normal_density, _normal_share = on_device(parts.normal_density), on_device(parts.normal_share)
_normal_cell, _term_ratio, add_term = on_device(parts.normal_cell), on_device(term_ratio), on_device(formulas.add_term)
_gaussian, _free_slopes = on_device(formulas.gaussian), on_device(formulas.free_slopes)
_deviations, _share_slopes = on_device(formulas.deviations), on_device(formulas.share_slopes)
_mean_density, _newton_step = on_device(formulas.mean_density), on_device(formulas.newton_step)
_knot_height, _state_weight = on_device(formulas.knot_height), on_device(formulas.state_weight)
_in_stretch, _stretch_slopes = on_device(formulas.in_stretch), on_device(formulas.stretch_slopes)
_stretch_quantile = on_device(formulas.stretch_quantile)


class Head(NamedTuple):
    kind: int
    low: Single
    high: Single
    n_gaussians: int
    n_states: int
    table: Array  # the knots, and then the priors


class Target(NamedTuple):
    x: Single
    half: Single  # of a cell's width
    is_cell: bool


@inline
def _get(row: Row, i: int) -> Single:
    return row[0][row[1] + i * row[2]]


@inline
def _put(row: Row, i: int, value: Single) -> None:
    row[0][row[1] + i * row[2]] = value


@inline
def _top(row: Row, count: int) -> Single:
    top = -_INFINITY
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
        total += weight if x == _INFINITY else weight * _normal_share(_deviations(x, mean, inverse))
    return total


@inline
def _scales(head: Head, row: Row) -> Triple:
    """The top logit, the mass below the lower end, and that between the ends."""
    top = _top(row, head.n_gaussians)
    below = _mass_below(head, row, top, head.low) if head.low > -_INFINITY else ZERO
    return top, below, _mass_below(head, row, top, head.high) - below


@inline
def _share(head: Head, row: Row, scales: Triple, x: Single) -> Single:
    top, below, mass = scales
    return min(max((_mass_below(head, row, top, x) - below) / mass, ZERO), ONE)


@inline
def _term(head: Head, row: Row, top: Single, i: int, target: Target) -> Triple:
    """A Gaussian's weighted log-density, and its slopes in -z by way of the mean and in the log-deviation."""
    _, mean, inverse, log_peak = _component(head, row, top, i)
    z = _deviations(target.x, mean, inverse)
    if not target.is_cell:
        return log_peak - HALF * z * z, z, z * z - ONE
    exponent, factor, pull, stretch = _normal_cell(z, target.half * inverse)
    return log_peak + (exponent + log(factor)), pull, stretch


@inline
def gaussian_results(head: Head, row: Row, target: Target) -> Triple:
    scales, largest, total = _scales(head, row), -_INFINITY, ZERO
    for i in range(head.n_gaussians):
        largest, total, _, _ = add_term(largest, total, _term(head, row, scales[0], i, target)[0])
    log_mean, new_half = _mean_density(largest, total, scales[2], target.half)
    return log_mean, min(_share(head, row, scales, target.x - target.half) + new_half, ONE), new_half


@inline
def _plus_share_slopes(sums: Triple, z: Single, weight: Single) -> Triple:
    a, b, c = _share_slopes(z, weight)
    return sums[0] + a, sums[1] + b, sums[2] + c


@inline
def gaussian_slopes(
    head: Head, row: Row, target: Target, by_log: Single, by_share: Single, spare: Row, out: Row
) -> Single:
    """Write the derivatives in the outputs, and return that in the point. A cell's `by_share` is 0.

    The terms wait in `spare`, which may be `out` but not `row`: a far one could round differently a second time.
    """
    n, scales, largest, total = head.n_gaussians, _scales(head, row), -_INFINITY, ZERO
    top, _, mass = scales
    for i in range(n):
        term, pull, stretch = _term(head, row, top, i, target)
        _put(spare, i, term)
        _put(spare, n + i, pull)
        _put(spare, 2 * n + i, stretch)
        largest, total, _, _ = add_term(largest, total, term)
    by_below, by_mass, by_x = by_share / mass, -by_log / mass, ZERO
    if by_share != ZERO:
        by_mass -= by_below * _share(head, row, scales, target.x)
    for i in range(n):
        weight, mean, inverse, _ = _component(head, row, top, i)
        part = _term_ratio(_get(spare, i) - largest) * by_log / total
        sums = part, part * _get(spare, n + i), part * _get(spare, 2 * n + i)
        if by_share != ZERO:
            sums = _plus_share_slopes(sums, _deviations(target.x, mean, inverse), by_below * weight)
        by_x -= sums[1] * inverse
        if head.high < _INFINITY:
            sums = _plus_share_slopes(sums, _deviations(head.high, mean, inverse), by_mass * weight)
        else:
            sums = sums[0] + by_mass * weight, sums[1], sums[2]
        if head.low > -_INFINITY:
            sums = _plus_share_slopes(sums, _deviations(head.low, mean, inverse), -(by_mass + by_below) * weight)
        free = _free_slopes(sums[1] * inverse, sums[2], _get(row, n + i), _get(row, 2 * n + i), head.low, head.high)
        _put(out, i, sums[0])
        _put(out, n + i, free[0])
        _put(out, 2 * n + i, free[1])
    return by_x


@inline
def gaussian_quantile(head: Head, row: Row, share: Single) -> Single:
    top, below, mass = _scales(head, row)
    wanted, low, high, moment, total = below + share * mass, _INFINITY, -_INFINITY, ZERO, ZERO
    for i in range(head.n_gaussians):
        weight, mean, inverse, _ = _component(head, row, top, i)
        low, high = min(low, mean - _REACH / inverse), max(high, mean + _REACH / inverse)
        moment, total = moment + weight * mean, total + weight
    x, low, high = moment / total, max(low, head.low), min(high, head.high)
    for step in range(_MOST_STEPS):
        excess, slope = -wanted, _LEAST_SLOPE
        for i in range(head.n_gaussians):
            weight, mean, inverse, _ = _component(head, row, top, i)
            z = _deviations(x, mean, inverse)
            excess, slope = excess + weight * _normal_share(z), slope + weight * _normal_density(z) * inverse
        x, low, high, is_open = _newton_step(x, excess, slope, low, high, wanted, total, float32(step))
        if not is_open:
            break
    return x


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
def _locate(knots: Array, row: Row, scales: tuple[Single, Single], x: Single, is_share: bool) -> tuple[int, Stretch]:
    """The stretch that holds a target, or a share."""
    top, factor = scales
    place, before, first = 0, ZERO, _knot_height(_get(row, 0) - top) * factor
    while True:
        gap, last = knots[place + 1] - knots[place], _knot_height(_get(row, place + 1) - top) * factor
        after = before + (first + last) * (HALF * gap)
        if place == N_KNOTS - 2 or x < (after if is_share else knots[place + 1]):
            return place, (knots[place], gap, first, last, before)
        place, before, first = place + 1, after, last


@inline
def _at(knots: Array, row: Row, scales: tuple[Single, Single], x: Single) -> Triple:
    start, gap, first, last, before = _locate(knots, row, scales, x, False)[1]
    return _in_stretch(x, start, gap, first, last, before)


@inline
def knot_results(knots: Array, row: Row, target: Target) -> Triple:
    scales, (x, half, _) = _knot_scales(knots, row), target
    _, mean, middle = _at(knots, row, scales, x)
    if half * max(mean, ONE) > _NARROW:
        below, above = _at(knots, row, scales, x - half)[2], _at(knots, row, scales, x + half)[2]
        if above - below > _NARROW:
            mean, middle = (above - below) / (TWO * half), HALF * (below + above)
    return log(mean), middle, half * mean


@inline
def knot_slopes(knots: Array, row: Row, x: Single, by_log: Single, by_share: Single, out: Row) -> Single:
    scales = _knot_scales(knots, row)
    place, (start, gap, first, last, before) = _locate(knots, row, scales, x, False)
    along, height, share = _in_stretch(x, start, gap, first, last, before)
    by_first, by_last, by_x = _stretch_slopes(along, height, gap, first, last, by_log, by_share)
    for i in range(N_KNOTS):
        left, right = _half_gaps(knots, i)
        slope = -(by_log + by_share * share) * (left + right)
        if i <= place:
            slope += by_share * (left + right) if i < place else by_share * left + by_first
        elif i == place + 1:
            slope += by_last
        _put(out, i, slope * _knot_height(_get(row, i) - scales[0]) * scales[1])
    return by_x


@inline
def knot_quantile(knots: Array, row: Row, share: Single) -> Single:
    start, gap, first, last, before = _locate(knots, row, _knot_scales(knots, row), share, True)[1]
    return _stretch_quantile(share, start, gap, first, last, before)


@inline
def write_results(head: Head, row: Row, target: Target, out: Row) -> None:
    if head.kind == KNOTS:
        log_mean, middle, half = knot_results(head.table, row, target)
    else:
        log_mean, middle, half = gaussian_results(head, row, target)
    _put(out, 0, log_mean)
    _put(out, 1, middle)
    if target.is_cell:
        _put(out, 2, half)


@inline
def _logit(head: Head, row: Row, state: int) -> Single:
    return _get(row, 3 * head.n_gaussians + state) + head.table[N_KNOTS + state]


@inline
def _state_scales(head: Head, row: Row) -> Triple:
    """The top logit, and the weights' sums without the last state and with it."""
    top, others, total = -_INFINITY, ZERO, ZERO
    for i in range(head.n_states):
        top = max(top, _logit(head, row, i))
    for i in range(head.n_states):
        others, total = total, total + _state_weight(_logit(head, row, i) - top)
    return top, others, total


@inline
def state_results(head: Head, row: Row, wanted: Single, uniform: Single) -> Triple:
    top, others, total = _state_scales(head, row)
    state = min(int(wanted), head.n_states - 1)
    if state < 0:
        # The last state is kept out by number, since a product may round up to the whole sum.
        limit, last = (others, head.n_states - 2) if state == ANY_BUT_THE_LAST else (total, head.n_states - 1)
        state, passed = 0, _state_weight(_logit(head, row, 0) - top)
        while state < last and passed < uniform * limit:
            state += 1
            passed += _state_weight(_logit(head, row, state) - top)
    return float32(state), log(_state_weight(_logit(head, row, state) - top) / total), log(others / total)


@inline
def state_slopes(head: Head, row: Row, state: int, by_log: Single) -> None:
    """In place."""
    top, _, total = _state_scales(head, row)
    for i in range(head.n_states):
        slope = -by_log / total * _state_weight(_logit(head, row, i) - top)
        _put(row, 3 * head.n_gaussians + i, slope + by_log if i == state else slope)
