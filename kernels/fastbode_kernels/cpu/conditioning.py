"""Draw from a Student-t mixture, given whichever columns each row has."""

import math

import numpy as np
from numba import boolean
from numba.extending import register_jitable
from numpy.typing import NDArray

from ..compiling import plain_kernel
from ..layout import Doubles, Integers
from .signatures import reads, writes


@register_jitable
def _condition(
    precision: Doubles, offsets: Doubles, free: Integers, factor: Doubles, white: Doubles
) -> tuple[float, float]:
    """Factor the free columns' precision and whiten their pull. Return the others' distance and a log-determinant."""
    distance = log_size = 0.0
    for i in range(len(offsets)):
        for j in range(len(offsets)):
            distance += offsets[i] * precision[i, j] * offsets[j]
    for i in range(len(free)):
        pull = 0.0
        for j in range(len(offsets)):
            pull += precision[free[i], j] * offsets[j]
        for j in range(i + 1):
            rest = precision[free[i], free[j]]
            for k in range(j):
                rest -= factor[i, k] * factor[j, k]
            factor[i, j] = rest / factor[j, j] if j < i else math.sqrt(max(rest, 1e-300))
            pull -= factor[i, j] * white[j] if j < i else 0.0
        white[i] = pull / factor[i, i]
        distance, log_size = distance - white[i] ** 2, log_size + math.log(factor[i, i])
    return max(distance, 0.0), log_size


@plain_kernel(reads(2), reads(3), reads(1), reads(1), reads(2, boolean), reads(3), writes(3), writes(1))
def draw_given(
    means: Doubles,
    precisions: Doubles,
    log_heights: Doubles,
    df: Doubles,
    is_free: NDArray[np.bool_],
    uniforms: Doubles,
    points: Doubles,
    log_known: Doubles,
) -> None:
    """Fill the free columns of `points`, [row, draw, column], and write the log-density of each row's other ones.

    A draw takes one uniform for its component, and two for each free column, which Bailey's transform makes a t.
    """
    (size, dim), most = means.shape, (uniforms.shape[2] - 1) // 2
    factors, whites, parts = np.empty((size, most, most)), np.empty((size, most)), np.empty((2, size))
    offsets, places, distances, totals = np.empty(dim), np.empty(dim, np.int64), parts[0], parts[1]
    for row in range(len(points)):
        n_free, top, total = 0, -1e300, 0.0
        for column in range(dim):
            places[n_free], n_free = column, n_free + is_free[row, column]
        free, n_known = places[:n_free], dim - n_free
        for k in range(size):
            for column in range(dim):
                offsets[column] = 0.0 if is_free[row, column] else points[row, 0, column] - means[k, column]
            distances[k], log_size = _condition(precisions[k], offsets, free, factors[k], whites[k])
            totals[k] = log_heights[k] - log_size + math.lgamma((df[k] + n_known) / 2) - math.lgamma(df[k] / 2)
            totals[k] -= (
                n_known * math.log(df[k] * math.pi) + (df[k] + n_known) * math.log1p(distances[k] / df[k])
            ) / 2
            top = max(top, totals[k])
        for k in range(size):
            totals[k] = total = total + math.exp(totals[k] - top)
        log_known[row] = top + math.log(total)
        for draw in range(points.shape[1]):
            own, k = uniforms[row, draw], 0
            while k < size - 1 and totals[k] < own[0] * total:
                k += 1
            distance = distances[k] + df[k]
            for i in range(n_free):
                square = distance * math.expm1(-2 * math.log(own[2 * i + 1]) / (df[k] + n_known + i))
                step = math.sqrt(square) * math.cos(math.tau * own[2 * i + 2])
                offsets[i], distance = step - whites[k, i], distance + step * step
            for i in range(n_free - 1, -1, -1):
                for j in range(i + 1, n_free):
                    offsets[i] -= factors[k, j, i] * offsets[j]
                offsets[i] /= factors[k, i, i]
                points[row, draw, free[i]] = means[k, free[i]] + offsets[i]
