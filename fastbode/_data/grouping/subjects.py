"""Find rows that measure one subject several times, in any order and with noise.

Under any density, the number of a row's neighbours grows as a power of the radius. Among repeated measurements it
stalls, once the radius holds a subject's own rows and has yet to reach the next subject's.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from fastbode_kernels.cpu.threads import spread
from fastbode_kernels.layout import Doubles, Integers

from ..resolution.recording import FEW_VALUES
from .copies import Codes, Repeat

_FEWEST_ROWS, _FEWEST_SUBJECTS = 60, 25
_MOST_VISITS = 8, 20  # neighbours at the stall, in a plane and in more columns. A larger clump is a mode.
_CROWD = 60  # neighbours
_PROBES, _CLOSER_LOOK = 200, 5  # times as many, before subjects are believed
_SCOUTS = 16
_PASSES = 4  # over the probes, to learn the distance
_BLOCK_VALUES = 1 << 17
_FEWEST_PAIRS, _MOST_NEIGHBOURS = 32, 256
# How much more slowly the count must grow in the stall, than beyond it and than before it.
_STALL, _ONSET = 1.3, 1.15
_FALL = 1.35  # the same, than at four times the count


def _normal_scores(codes: Codes, columns: Sequence[int]) -> Doubles:
    """[row, column]. Ties are broken at random, so that a lattice does not pass for clumps."""
    from scipy.special import ndtri

    ties = [codes.ties[column] for column in columns]
    ranks = [
        np.cumsum(own.counts)[own.codes] - own.counts[own.codes] * codes.rng.random(len(own.codes)) for own in ties
    ]
    return np.asarray(ndtri((np.stack(ranks, axis=1) + 0.5) / (len(codes.rows) + 1)))


def _by_distances(points: Doubles, probes: Integers, function: Callable[[Doubles], Any]) -> list[Any]:
    """A function of the squared distances from a few of the probes at a time to every other point."""
    squares = np.einsum("nj,nj->n", points, points)
    right, left = np.c_[points, squares, np.ones(len(points))].T, np.c_[-2 * points, np.ones(len(points)), squares]

    def apply(some: Integers) -> Any:
        block = left[some] @ right
        block[np.arange(len(some)), some] = np.inf
        return function(block)

    return spread(apply, np.array_split(probes, min(-(-len(probes) * len(points) // _BLOCK_VALUES), len(probes) // 8)))


def _learn_weights(scores: Doubles, probes: Integers) -> Doubles:
    """Each column counts by how much better nearest neighbours agree in it than two rows at random."""
    weights = np.ones(scores.shape[1])
    for _ in range(_PASSES):
        nearest = np.concatenate(_by_distances(scores * weights, probes, partial(np.argmin, axis=1)))
        # A geometric mean, which the few true pairs among the first neighbours can move. A normal's is 0.53.
        spreads = np.exp(np.log(np.abs(scores[probes] - scores[nearest]) + 1e-6).mean(axis=0)) / 0.53
        weights = np.sqrt(np.maximum(spreads**-2 - 0.5, 0))
    return weights


def _find_stall(points: Doubles, probes: Integers, doubt: float) -> tuple[float, float]:
    """The radius and the count of neighbours at which the count stalls by `doubt` standard errors, or zeros."""
    n_rows = len(points)
    most = int(len(probes) * min(max(n_rows / 6, 20), _MOST_NEIGHBOURS))
    pairs = (_FEWEST_PAIRS * 2 ** np.arange(0, np.log2(most / _FEWEST_PAIRS), 0.5)).astype(int)

    def up_to(reach: float, some: Integers) -> Doubles:
        return np.concatenate(_by_distances(points, some, lambda block: block[block <= reach]))

    # A few probes show about how far the nearest pairs reach, which spares a search among all the others.
    few = up_to(np.inf, probes[:_SCOUTS])
    rank = min(2 * most * _SCOUTS // len(probes), len(few) - 1)
    if len(nearest := up_to(np.partition(few, rank)[rank], probes)) <= most:
        nearest = up_to(np.partition(few, rank := min(most, len(few) - 1))[rank], probes)
    radii, counts = np.sqrt(np.maximum(np.sort(nearest)[pairs], 1e-12)), pairs[:-2] / len(probes)
    # How far the radius must grow to double the count. Two probes may count one pair twice.
    growths, errors = np.log(radii[2:] / radii[:-2]), doubt * np.sqrt((1 + len(probes) / n_rows) / pairs[:-2])
    lows, highs = growths * (1 - errors), growths * (1 + errors)
    before, beyond = np.minimum.accumulate(highs), np.minimum.accumulate(highs[::-1])[::-1]
    is_stall = (lows > _STALL * beyond) & (lows > _ONSET * before * (doubt > 0))
    is_stall &= (counts > 0.3) & (counts < min(n_rows / _FEWEST_SUBJECTS, _MOST_VISITS[points.shape[1] > 2]))
    if doubt:  # A thin curve stalls the count too, but from its width all the way to its next bend.
        later = growths[np.minimum(np.arange(len(growths))[:, None] + np.arange(1, 5), len(growths) - 1)]
        is_stall &= (growths > later[:, 1]) & (growths > _FALL * later[:, 3])
    best = int(np.where(is_stall, growths, 0).argmax())
    return (float(np.sqrt(radii[best] * radii[best + 2])), counts[best] * 2**0.5) if is_stall.any() else (0.0, 0.0)


def _is_one_crowd(points: Doubles, probes: Integers, radius: float) -> bool:
    """Whether most near pairs lie in a few large clumps, such as a narrow mode, whose rows are no subject's."""
    counts = np.concatenate(_by_distances(points, probes, lambda block: (block <= radius**2).sum(axis=1)))
    return bool(counts[counts > _CROWD].sum() > counts.sum() / 2)


def _gather(points: Doubles, radius: float, count: float, rng: "np.random.Generator") -> Integers:
    """Each row follows the most central row within the radius. Joining all of them would chain subjects together."""
    from scipy.spatial import KDTree

    neighbours = KDTree(points).query(points, int(3 * count) + 3, eps=0.1, distance_upper_bound=radius)[1]
    ranks = np.r_[(neighbours < len(points)).sum(axis=1) + rng.random(len(points)), -1]
    leaders = neighbours[np.arange(len(points)), ranks[neighbours].argmax(axis=1)]
    while (leaders != leaders[leaders]).any():
        leaders = leaders[leaders]
    return np.asarray(leaders)


def find_subjects(codes: Codes, columns: Sequence[int]) -> Repeat | None:
    """`columns` hold numbers."""
    n_rows, columns = len(codes.rows), [column for column in columns if len(codes.ties[column].values) > 2]
    if n_rows < _FEWEST_ROWS or sum(len(codes.ties[column].values) > FEW_VALUES for column in columns) < 2:
        return None
    scores, probes = _normal_scores(codes, columns), codes.rng.permutation(n_rows)[: _CLOSER_LOOK * _PROBES]
    weights = _learn_weights(scores, probes[:_PROBES])
    points = (scores * weights)[:, weights > 0]
    if not weights.any() or not _find_stall(points, probes[:_PROBES], 0)[0]:
        return None
    radius, count = _find_stall(points, probes, 1.5)
    if not radius or _is_one_crowd(points, probes, radius):
        return None
    leaders, places = _gather(points, radius, count, codes.rng), np.array(columns)[weights > 0]
    gaps = np.abs(codes.rows - codes.rows[leaders])[leaders != np.arange(n_rows)][:, places]
    tolerances = np.maximum(np.quantile(gaps, 0.95, axis=0), [codes.ties[place].tolerance or 1.0 for place in places])
    return Repeat(places, tolerances, np.unique(leaders, return_inverse=True)[1], codes.rows[:0])
