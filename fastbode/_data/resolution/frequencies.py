"""Recognise a frequency table, whose weights count the rows in each cell of a grid.

Taken as weighted rows, each cell would be one point, held out whole or not at all.
"""

import numpy as np

from fastbode_kernels.layout import Doubles

from ..._core.weights import resample
from ..rows.tables import ArrayTable

_ROWS_PER_CELL = 100  # on average, when the weights are shares and so do not give the number of rows


def _is_grid(rows: Doubles) -> bool:
    """Whether no row repeats although most are a step from another. A plain sample that dense has repeats."""
    from scipy.spatial import KDTree

    cells = np.empty(rows.shape)
    for column, values in enumerate(rows.T):
        distinct = np.unique(values)
        if len(distinct) < 2 or np.ptp(distinct) > 1e6 * (step := np.diff(distinct).min()):
            return False
        cells[:, column] = (values - distinct[0]) / step
        if np.abs(cells[:, column] - np.round(cells[:, column])).max() > 0.04:
            return False
    gaps = KDTree(cells).query(cells[:: -(-len(cells) // 1000)], k=2, p=np.inf, distance_upper_bound=1.5)[0][:, 1]
    return bool(gaps.min() > 0.5 and np.isfinite(gaps).mean() > 0.5)


def expand(table: ArrayTable, most: int, rng: "np.random.Generator") -> ArrayTable:
    """Up to `most` of the rows that a frequency table stands for. Any other table comes back as it is."""
    weights = table.weights
    if weights is None or len(weights) > most or not _is_grid(np.asarray(table.rows, np.float64)):
        return table
    size = np.minimum(weights, most).sum() if (weights % 1 == 0).all() else _ROWS_PER_CELL * len(weights)
    picks = resample(weights / weights.max(), int(min(size, most)), rng)
    return ArrayTable(table.rows[picks], None, None if table.groups is None else table.groups[picks])
