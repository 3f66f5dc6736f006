"""Greedy k-means++, which picks well-spread rows. It runs on the host for every device."""

import math

from numba import int64

from ..language.simd import (
    F64,
    LANES,
    Array,
    Value,
    Variable,
    constant,
    kernel,
    loop,
    loop_at_least_once,
    minimum,
    repeat,
    scratch,
    sum_lanes,
    when,
)
from .signatures import reads, writes
from .tiles import each_vector, fill, zeros


@kernel(reads(2), reads(2), writes(1, int64))
def spread(columns: Array, uniforms: Array, chosen: Array) -> None:
    """`columns` is [d, n], with n a multiple of LANES. Each row of `uniforms` draws the candidates for one pick.

    A candidate is drawn in proportion to its squared distance from the picks so far. The one that leaves the least
    total distance is kept.
    """
    dim, n_rows = columns.shape
    nearest, trial, best = (scratch(F64, n_rows) for _ in range(3))
    fill(nearest, n_rows, 1e30)
    total = Variable(n_rows.to(F64) * 1e30)
    for pick in loop(uniforms.shape[0]):
        least = Variable(constant(math.inf, F64))
        for attempt in loop_at_least_once(uniforms.shape[1]):
            candidate, left = _passing(nearest, uniforms[pick, attempt] * total), Variable(zeros(F64))
            for at in each_vector(n_rows):
                distance = Variable(zeros(F64))
                for column in loop_at_least_once(dim):
                    gap = columns.lanes(column, at) - columns[column, candidate]
                    distance.add(gap * gap)
                trial[at] = closest = minimum(distance.get(), nearest.lanes(at))
                left.add(closest)
            with when(sum_lanes(left) < least):
                least.set(sum_lanes(left))
                chosen[pick] = candidate
                for at in each_vector(n_rows):
                    best[at] = trial.lanes(at)
        total.set(least)
        for at in each_vector(n_rows):
            nearest[at] = best.lanes(at)


def _passing(values: Array, target: Value) -> Value:
    """The first place at which the running sum passes `target`."""
    place, rest, size = Variable(0), Variable(target), values.shape[0]
    with repeat(lambda: (place + LANES < size) & (sum_lanes(values.lanes(place)) <= rest)):
        rest.add(-sum_lanes(values.lanes(place)))
        place.add(LANES)
    with repeat(lambda: (place + 1 < size) & (values[place] <= rest)):
        rest.add(-values[place])
        place.add(1)
    return place.get()
