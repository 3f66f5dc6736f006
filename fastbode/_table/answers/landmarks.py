"""How far a row lies from the bulk of a model's draws. A density alone is high at any tight cluster, however remote."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastbode_kernels.layout import Doubles
from fastbode_kernels.table_seam import TableDevice

from ..._core.blas import serial_blas
from ..model.average import Model
from ..model.marginals import Marginal

N_LANDMARKS, _N_DRAWS, _N_OWN_DRAWS = 256, 1024, 384
# Positions are whole numbers whose squares sum exactly, so that no row's distance depends on how BLAS cuts its batch.
_STEPS, _FURTHEST = 2.0**11, 2.0**10  # in a deviation, and deviations


@serial_blas()
def _squares(rows: Doubles, points: Doubles) -> Doubles:
    """[row, point], over the cells that the row has. Both are in deviations."""
    is_present = ~np.isnan(rows)
    own, points = (np.rint(x.clip(-_FURTHEST, _FURTHEST) * _STEPS) for x in (np.where(is_present, rows, 0), points))
    squares = np.hstack([own, is_present]) @ np.hstack([-2 * points, points**2]).T
    squares += np.square(own).sum(axis=1, keepdims=True)
    return squares


class Landmarks(NamedTuple):
    """Means of neighbouring draws, which each stand for about the same share of the model. No row is read."""

    origins: Doubles  # [column]
    scales: Doubles  # [column]: the inverse of a deviation, or 0 for a column that has no say
    points: Doubles  # [landmark, column]: in deviations from the origins

    def distances(self, rows: Doubles, n_nearest: int) -> Doubles:
        """The root mean square over each row's nearest landmarks, in deviations."""
        if not self.scales.any():
            return np.zeros(len(rows))
        with np.errstate(over="ignore"):
            rows = np.where(self.scales > 0, rows - self.origins, 0) * self.scales
        (squares := _squares(rows, self.points)).partition(n_nearest - 1)
        return np.sqrt(squares[:, :n_nearest].mean(axis=1)) / _STEPS


def find_landmarks(models: Sequence[Model], device: TableDevice, are_apart: bool) -> tuple[Landmarks, list[Landmarks]]:
    """Those of all the models together, and each one's, which are the same unless they `are_apart`.

    A conditional model has none: where its rows lie is up to the given columns.
    """
    marginals, share = models[0].marginals, _N_DRAWS // len(models)
    if models[0].is_given.any():
        return (none := _none(len(marginals))), [none] * len(models)
    draws = [model.draw(device, max(share, _N_OWN_DRAWS * are_apart), seed) for seed, model in enumerate(models)]
    pooled = _landmarks(np.stack(draws, axis=1)[:share].reshape(-1, len(marginals)), marginals)
    return pooled, [_landmarks(own, marginals) if are_apart else pooled for own in draws]


def _none(dim: int) -> Landmarks:
    return Landmarks(np.zeros(dim), np.zeros(dim), np.zeros((0, dim)))


def _landmarks(draws: Doubles, marginals: Sequence[Marginal]) -> Landmarks:
    is_present = ~np.isnan(draws)
    origins = np.nan_to_num(np.sort(draws, axis=0)[is_present.sum(axis=0) // 2, np.arange(len(marginals))])
    offsets, counts = np.where(is_present, draws - origins, 0), np.maximum(is_present.sum(axis=0), 1)
    # Between the root mean square and the mean size, so that a column's tail does not hide itself.
    spreads = np.sqrt(np.hypot.reduce(offsets, axis=0) / np.sqrt(counts)) * np.sqrt(
        np.abs(offsets / counts).sum(axis=0)
    )
    has_say = spreads > 1e-12 * np.abs(origins) + 1e-300
    has_say &= [not own.is_category and not own.column.is_circular for own in marginals]
    if not has_say.any():
        return _none(len(marginals))
    offsets *= (scales := has_say / np.where(has_say, spreads, 1))
    points, draws = offsets[:N_LANDMARKS], np.where(is_present, offsets, np.nan)
    for _ in range(2):  # rounds of k-means
        sums = np.zeros((N_LANDMARKS, 2, len(marginals)))
        np.add.at(sums, _squares(draws, points).argmin(axis=1), np.stack([offsets, is_present], axis=1))
        points = np.where(sums[:, 1] > 0, sums[:, 0] / np.maximum(sums[:, 1], 1), points)
    return Landmarks(origins, scales, points)
