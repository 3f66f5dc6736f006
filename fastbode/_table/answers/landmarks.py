"""How far a row lies from the bulk of a model's draws. A density alone is high at any tight cluster, however remote."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastbode_kernels.layout import Doubles
from fastbode_kernels.table_seam import TableDevice

from ..._core.blas import serial_blas
from ..model.average import Model

N_LANDMARKS, _N_DRAWS = 256, 1024
# Positions are whole numbers whose squares sum exactly, so that no row's distance depends on how BLAS cuts its batch.
_DEVIATION, _FURTHEST = 2.0**11, 2.0**21


class Landmarks(NamedTuple):
    """Means of neighbouring draws, which each stand for about the same share of the model. No row is read."""

    origins: Doubles  # [column]
    scales: Doubles  # [column]: the inverse of a deviation, or 0 for a column that has no say
    points: Doubles  # [landmark, column]

    def _positions(self, rows: Doubles) -> Doubles:
        with np.errstate(over="ignore"):
            return np.rint(np.clip((rows - self.origins) * self.scales * _DEVIATION, -_FURTHEST, _FURTHEST))

    @serial_blas()
    def _squares(self, rows: Doubles) -> Doubles:
        """[row, landmark], over the cells that the row has."""
        is_present, points = ~np.isnan(rows), self._positions(self.points)
        own = np.where(is_present, self._positions(rows), 0)
        squares = np.hstack([own, is_present]) @ np.hstack([-2 * points, points**2]).T
        squares += np.square(own).sum(axis=1, keepdims=True)
        return squares

    def distances(self, rows: Doubles, n_nearest: int) -> Doubles:
        """The root mean square over each row's nearest landmarks, in deviations."""
        if not self.scales.any():
            return np.zeros(len(rows))
        (squares := self._squares(rows)).partition(n_nearest - 1)
        return np.sqrt(squares[:, :n_nearest].mean(axis=1)) / _DEVIATION


def find_landmarks(models: Sequence[Model], device: TableDevice) -> Landmarks:
    """A conditional model has none: where its rows lie is up to the given columns."""
    marginals = models[0].marginals
    none = Landmarks(*np.zeros((2, len(marginals))), np.zeros((0, len(marginals))))
    if models[0].is_given.any():
        return none
    draws = np.stack([model.draw(device, _N_DRAWS // len(models), seed) for seed, model in enumerate(models)], axis=1)
    is_present = ~np.isnan(draws := draws.reshape(-1, len(marginals)))
    origins = np.nanmedian(np.where(is_present.any(axis=0), draws, 0), axis=0)
    offsets, counts = np.where(is_present, draws - origins, 0), np.maximum(is_present.sum(axis=0), 1)
    # Between the root mean square and the mean size, so that a column's tail does not hide itself.
    spreads = np.sqrt(np.hypot.reduce(offsets, axis=0) / np.sqrt(counts)) * np.sqrt(np.abs(offsets / counts).sum(axis=0))
    has_say = spreads > 1e-12 * np.abs(origins) + 1e-300
    has_say &= [not own.is_category and not own.column.is_circular for own in marginals]
    if not has_say.any():
        return none
    found = Landmarks(origins, has_say / np.where(has_say, spreads, 1), origins + offsets[:N_LANDMARKS])
    for _ in range(2):  # rounds of k-means
        nearest, sums = found._squares(draws).argmin(axis=1), np.zeros((N_LANDMARKS, 2, len(marginals)))
        np.add.at(sums, nearest, np.stack([offsets, is_present], axis=1))
        means = np.where(sums[:, 1] > 0, origins + sums[:, 0] / np.maximum(sums[:, 1], 1), found.points)
        found = found._replace(points=means)
    return found
