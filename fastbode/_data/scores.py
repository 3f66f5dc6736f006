"""A smooth, increasing map from a column to roughly normal scores."""

import functools
from typing import NamedTuple

import numpy as np

from fastbode_kernels.cpu import searches
from fastbode_kernels.layout import Doubles, Integers

_KNOT_COUNTS = (4, 8, 16, 32, 64, 128, 256, 512)
_ROWS_PER_KNOT = 6
_TAIL_ROWS = 8  # beyond the outermost quantile
# Past the rows, the slope rises to this many times the outermost score for each range of the column. A heavy tail in
# scores then stays near the data.
_TAIL_SLOPE = 10.0


class Scores(NamedTuple):
    """The slope is linear between the knots, and constant beyond them."""

    knots: Doubles
    slopes: Doubles
    values: Doubles

    @classmethod
    def through(cls, knots: Doubles, slopes: Doubles, first: float) -> "Scores":
        return cls(knots, slopes, first + np.append(0, np.cumsum(np.diff(knots) * (slopes[1:] + slopes[:-1]) / 2)))

    def apply(self, x: Doubles) -> tuple[Doubles, Doubles, Doubles]:
        """The scores, and their first two derivatives."""
        searches.to_scores(*self, _flat(x), out := np.empty((3, x.size)))
        scores, slopes, bends = out.reshape(3, *x.shape)
        return scores, slopes, bends


def _flat(x: Doubles) -> Doubles:
    return np.ascontiguousarray(x, np.float64).ravel()


def count_edges(edges: Doubles, x: Doubles) -> Integers:
    """`np.searchsorted(edges, x, "right")`, several times as fast."""
    searches.count_edges(_flat(edges), _flat(x), out := np.empty(x.size, np.int64))
    return out.reshape(x.shape)


@functools.lru_cache(64)
def knot_shares(n_values: int, count: int) -> Doubles:
    """Half the knots are even in rank, and half in score, which serves the tails."""
    from scipy.special import ndtr, ndtri

    grid = np.linspace(-1, 1, 500) * -ndtri(min(_TAIL_ROWS / n_values, 0.2))
    return ndtr(np.interp(np.linspace(0, 2, count + 1), _unit(grid) + _unit(ndtr(grid)), grid))


def _through_quantiles(values: Doubles, count: int) -> Scores | None:
    """`values` are sorted."""
    from scipy.special import ndtri

    shares, span = knot_shares(len(values), count), values[-1] - values[0]
    parts, places = np.modf(shares * (len(values) - 1))
    below, above = values[places.astype(int)], values[places.astype(int) + 1]
    knots, first = np.unique(below + parts * (above - below), return_index=True)
    if len(knots) < 2 or np.diff(knots).min() < 1e-14 * np.abs(knots).max():
        return None
    runs = np.diff(knots) / np.diff(ndtri(shares[first]))
    slopes = 2 / (np.append(runs[0], runs) + np.append(runs, runs[-1]))
    outer = np.array([values[0], values[-1]]) + span * np.array([[-0.5, 0.5], [-0.05, 0.05]])
    # A long tail, or the space beside a spike, would otherwise keep the slope of its start and reach absurd scores.
    gaps = outer[1] - knots[[0, -1]]
    tails = np.minimum(slopes[[0, -1]], 3 / np.abs(gaps))
    near = knots[[0, -1]] + gaps / (2 + abs(gaps) * slopes[[0, -1]])
    knots = np.concatenate([outer[:, 0], near[:1], knots, near[1:], outer[::-1, 1]])
    raw = Scores.through(knots, np.concatenate([tails[[0, 0, 0]], slopes, tails[[1, 1, 1]]]), 0.0)
    scores = raw.apply(values[len(values) // 50 : len(values) - len(values) // 50 : 1 + len(values) // 1000])[0]
    gain = 0.9 / (scores.std() or 1.0)
    slopes, scaled = raw.slopes * gain, (raw.values - scores.mean()) * gain
    slopes[[0, -1]] = np.maximum(slopes[[0, -1]], _TAIL_SLOPE * np.maximum(np.abs(scaled[[1, -2]]), 3) / span)
    return Scores.through(knots, slopes, scaled[1] - (knots[1] - knots[0]) * slopes[:2].mean())


def _unit(rising: Doubles) -> Doubles:
    return (rising - rising[0]) / (rising[-1] - rising[0])


def fit_scores(training: Doubles, held_out: Doubles) -> Scores:
    """With as many knots as the held-out values prefer. Both are of equal weight."""

    def merit(candidate: Scores) -> float:
        scores, slopes, _ = candidate.apply(held_out)
        return float((np.log(slopes) - np.minimum(scores**2, 50) / 2).mean())

    values = np.sort(training[:: 1 + len(training) // 100_000])
    counts = [count for count in _KNOT_COUNTS if count * _ROWS_PER_KNOT <= len(values)]
    linear = Scores.through(values[[0, -1]], np.full(2, 1 / values.std()), (values[0] - values.mean()) / values.std())
    return max([found for count in counts if (found := _through_quantiles(values, count))] or [linear], key=merit)
