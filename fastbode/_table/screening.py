"""Find the rows that lie beyond a jump, which a model would otherwise learn as a point mass, a tail or a cluster."""

from collections.abc import Container, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastbode_kernels.layout import Doubles, Integers

from .._core.blas import serial_blas
from .._data.resolution.extremes import FEW_STEPS, inner_range
from .._data.schema import Schema

MOST_SUSPECT_SHARE = 0.1
_RIDGE = 0.01  # of each column's variance. A miss of a tighter dependence is left to the model.
_WINDOW = 11  # rows that are alike in a given column


def _top(ordered: Doubles, few: int, unit: float) -> float:
    """The greatest value, but for a few beyond a jump, or a cluster.

    A cluster starts far out. The larger values of a thin tail, such as an amount that is seldom paid, do not.
    """
    most = int(MOST_SUSPECT_SHARE * len(ordered))
    top, edge = (inner_range(ordered, count, unit)[1] for count in (few, most))
    beyond = ordered[ordered > edge] - edge
    is_cluster = len(beyond) and edge > ordered[0] and 2 * beyond[0] > beyond[len(beyond) // 4]
    return min(top, edge) if is_cluster else top


def _is_explained(is_suspect: NDArray[np.bool_], causes: Doubles) -> NDArray[np.bool_]:
    """Suspects that are the rule among the rows most like them in one of the `causes`, which are [row, column]."""
    found = np.zeros(len(causes), bool)
    for values in causes.T:
        order = np.argsort(values)
        starts, ends = np.searchsorted(values[order], values), np.searchsorted(values[order], values, "right")
        reach, totals = np.maximum(_WINDOW - (ends - starts), 0) // 2, np.r_[0, np.cumsum(is_suspect[order])]
        starts, ends = np.maximum(starts - reach, 0), np.minimum(ends + reach, len(values))
        found |= 2 * (totals[ends] - totals[starts]) > np.maximum(ends - starts, _WINDOW)
    return found & is_suspect


class Ranges(NamedTuple):
    """Of each column of numbers."""

    columns: Integers
    is_given: NDArray[np.bool_]
    lows: Doubles
    highs: Doubles
    jumps: Doubles
    counts: Doubles
    causes: list[int]  # the given columns that may explain a far value. No time does, since errors come in bursts.

    @classmethod
    def of(cls, rows: Doubles, kinds: Sequence[str], schema: Schema, given: Container[int], few: int) -> "Ranges":
        found, causes = {}, [column for column, kind in enumerate(kinds) if column in given and kind != "time"]
        for column, (kind, values) in enumerate(zip(kinds, rows.T, strict=True)):
            if kind != "category" and not schema.columns[column].is_circular and np.isfinite(values).any():
                ordered = np.sort(values[np.isfinite(values)])
                steps = np.sort(np.diff(np.unique(ordered)))  # floats too can be counts or codes
                unit = FEW_STEPS * (steps[(len(steps) - 1) // 2] if kind == "real" and len(steps) else kind != "real")
                low, high = -_top(-ordered[::-1], few, unit), _top(ordered, few, unit)
                low = values[_is_explained(values < low, rows[:, causes])].min(initial=low)
                high = values[_is_explained(values > high, rows[:, causes])].max(initial=high)
                found[column] = low, high, max((high - low) / 2, unit, 1e-6 * abs(high), 1e-300), len(ordered)
        is_given = np.array([column in given for column in found], bool)
        lows, highs, jumps, counts = np.reshape([*found.values()], (-1, 4)).T
        return cls(np.array([*found], np.int64), is_given, lows, highs, jumps, counts, causes)

    def excesses(self, rows: Doubles) -> Doubles:
        """[row, column]: how many jumps each cell lies outside its range, unless a given cell does, and may be why."""
        cells = rows[:, self.columns]
        with np.errstate(over="ignore"):
            found = np.fmax(np.maximum(self.lows - cells, cells - self.highs) / self.jumps, 0)
        return np.where(found[:, self.is_given].any(axis=1, keepdims=True), 0, found)

    def is_gross(self, rows: Doubles) -> NDArray[np.bool_]:
        """Rows that no model should learn from."""
        found = np.asarray(self.excesses(rows).any(axis=1))
        others = rows[~found]
        is_remote = _is_remote(others[:, self.columns[~self.is_given]])
        found[~found] = is_remote & ~_is_explained(is_remote, others[:, self.causes])
        return found

    def ceilings(self, rows: Doubles) -> Doubles:
        """For the p-values.

        One value in n + 1 passes all of n others, and a jump further on that share falls as a tail of index 2 does.
        """
        excesses = self.excesses(rows)
        return np.where(excesses > 1, np.maximum(excesses, 1) ** -2 / (self.counts + 1), 1).min(axis=1, initial=1)


@serial_blas()
def _is_remote(numbers: Doubles) -> NDArray[np.bool_]:
    """Beyond a jump in Mahalanobis distance from the nearer rows, though no one column need show it."""
    numbers = numbers[:, np.isfinite(numbers).mean(axis=0) > 0.5]
    if not numbers.size:
        return np.zeros(len(numbers), bool)
    lows, middles, highs = np.nanquantile(numbers, [0.25, 0.5, 0.75], axis=0)
    points = np.nan_to_num((numbers - middles)[:, highs > lows] / (highs - lows)[highs > lows]).clip(-1e6, 1e6)
    squares, ridge = np.square(points).sum(axis=1), np.diag(_RIDGE * points.var(axis=0) + 1e-12)
    for _ in range(4):  # concentration steps, as for the minimum covariance determinant
        core = points[squares <= np.quantile(squares, 1 - 2 * MOST_SUSPECT_SHARE)]
        core, offsets = core - core.mean(axis=0), points - core.mean(axis=0)
        squares = (offsets @ np.linalg.inv(core.T @ core / len(core) + ridge) * offsets).sum(axis=1)
    distances = np.sqrt(squares)
    return distances > _top(np.sort(distances), 0, FEW_STEPS / 2)
