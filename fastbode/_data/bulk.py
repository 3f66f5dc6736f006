"""Where most of the rows lie."""

from typing import NamedTuple

import numpy as np

from fastbode_kernels.layout import Doubles


class Bulk(NamedTuple):
    """The position and shape of the bulk of the rows, which a few wild ones do not move."""

    centre: Doubles
    scale: Doubles
    covariance: Doubles


def find_bulk(rows: Doubles, most: int = 20_000) -> Bulk:
    sample = rows[:: -(-len(rows) // most)]
    low, centre, high = np.sort(sample.T)[:, [len(sample) // 10, len(sample) // 2, -1 - len(sample) // 10]].T
    spread = (high - low) / 2.56
    for column in np.flatnonzero(spread == 0):
        spread[column] = np.abs(rows[:, column] - centre[column]).mean() or 1.0
    z = (sample - centre) / spread
    z /= np.maximum(1.0, np.abs(z).max(axis=1, keepdims=True) / 10)
    shift = z.mean(axis=0)
    covariance = np.einsum("ni,nj->ij", z := z - shift, z) / len(z)
    covariance += np.diag(1e-10 * np.diag(covariance) + 1e-12)
    covariance *= np.outer(spread, spread)
    return Bulk(centre + shift * spread, np.sqrt(np.diag(covariance)), covariance)
