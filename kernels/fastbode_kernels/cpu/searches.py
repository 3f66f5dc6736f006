"""Look values up among sorted knots. NumPy's search mispredicts a branch at nearly every step, and these have none."""

from collections.abc import Iterator

from numba import int64

from ..language.simd import I64, Array, Value, Variable, kernel, loop, maximum, minimum, repeat, select
from .signatures import reads, writes
from .tiles import GROUP


def _each_count(edges: Array, points: Array) -> Iterator[tuple[Value, Value, Value]]:
    """Each point's place, the point, and the number of edges at or below it. NaN is above them all."""
    for first in loop(points.shape[0], step=GROUP):
        places = [minimum(first + i, points.shape[0] - 1) for i in range(GROUP)]
        xs, counts, size = [points[place] for place in places], [Variable(0) for _ in places], Variable(edges.shape[0])
        with repeat(lambda size=size: size > 0):  # type: ignore[misc]
            step = (size + 1) >> 1
            for x, count in zip(xs, counts, strict=True):
                count.add(step & ((x < edges[count + step - 1]).to(I64) - 1))
            size.set(size - step)
        yield from zip(places, xs, [count.get() for count in counts], strict=True)


def _piece(knots: Array, slopes: Array, count: Value) -> tuple[Value, Value]:
    """The knot that starts a piece, and the slope's own slope there."""
    knot, end = maximum(count - 1, 0), minimum(count, knots.shape[0] - 1)
    return knot, (slopes[end] - slopes[knot]) / select(end > knot, knots[end] - knots[knot], 1.0)


@kernel(reads(1), reads(1), writes(1, int64))
def count_edges(edges: Array, points: Array, out: Array) -> None:
    for place, _, count in _each_count(edges, points):
        out[place] = count


@kernel(reads(1), reads(1), reads(1), reads(1), writes(2))
def to_scores(knots: Array, slopes: Array, values: Array, points: Array, out: Array) -> None:
    """The map whose slope is linear between the knots and constant beyond them, and its first two derivatives."""
    for place, x, count in _each_count(knots, points):
        knot, bend = _piece(knots, slopes, count)
        offset, first = x - knots[knot], slopes[knot]
        slope = first + bend * offset
        out[0, place], out[1, place], out[2, place] = values[knot] + offset * (first + slope) * 0.5, slope, bend
