"""How unusual a row is, on a scale that rows with different gaps share, and its rank among the held-out rows.

A gap adds nothing. Each other cell adds its surprise beyond the usual one for a number, or for a listed value, in its
column; so units drop out, and the sum is divided by its own deviation.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastbode_kernels.layout import Doubles
from fastbode_kernels.table_seam import TableDevice

from ..._data.rows.sample import Sample
from ..model.average import Model

_MOST_ROWS, _MOST_TRAINING_ROWS = 20_000, 2000
_SHIFT_PRIOR = 10.0  # rows
_TAIL_SHARE = 0.05  # of the rows, whose excess sets how fast a p-value falls beyond them all
_TAIL_UNITS = 2.0  # or of the independent units among them, if those are few
_TAIL_INDEX = 4.0  # Pareto's. The model's own errors make surprises heavy-tailed, and few rows judge their scale.


class _Terms(NamedTuple):
    totals: Doubles  # [row]
    cells: Doubles  # [column, row], averaged over the orders
    kinds: NDArray[np.bool_]  # [2, column, row]: a listed value, or a number


def _terms(model: Model, device: TableDevice, rows: Doubles) -> _Terms:
    is_present = ~np.isnan(rows.T) & ~model.is_given[:, None]
    is_number = np.array([marginal.is_number(x) for marginal, x in zip(model.marginals, rows.T, strict=True)])
    cells, present = model.by_cell(device, rows).swapaxes(0, 1)
    logs = np.where(is_present, cells - present, 0)
    totals = logs.sum(axis=1).mean(axis=0) if model.has_folds else model.average(logs.sum(axis=1))
    return _Terms(
        totals, np.einsum("k,kjn->jn", model.weights, logs), np.array([is_present & ~is_number, is_present & is_number])
    )


class Calibration(NamedTuple):
    centres: Doubles  # [2, column]
    variances: Doubles  # [column]
    shifts: Doubles  # [column]: how much more surprising the other cells are where this one is a gap
    statistics: Doubles  # of the held-out rows, ascending
    shares: Doubles  # the p-value at each

    def _statistics(self, terms: _Terms) -> Doubles:
        usual = (self.centres[:, :, None] * terms.kinds).sum(axis=0).sum(axis=0)
        usual -= (self.shifts[:, None] * ~terms.kinds.any(axis=0)).sum(axis=0)
        return (usual - terms.totals) / np.sqrt((self.variances[:, None] * terms.kinds.any(axis=0)).sum(axis=0) + 0.1)

    def measure(self, model: Model, device: TableDevice, rows: Doubles) -> Doubles:
        return self._statistics(_terms(model, device, rows))

    def pvalues(self, found: Doubles) -> Doubles:
        """Of rows that `measure` gave these statistics."""
        known, least = self.statistics, self.shares[-1]
        tail = known[-max(int(max(_TAIL_SHARE, _TAIL_UNITS * least) * len(known)), 5) :]
        excess = np.maximum(found - known[-1], 0) / max(tail.mean() - tail[0], 0.1)
        index = np.clip(2 * len(tail) / (least * len(known)) - 1, 2, _TAIL_INDEX)
        beyond = least / 2 * (1 + excess / index) ** -index
        places = np.searchsorted(known, found - 1e-9)
        return np.where(places < len(known), self.shares[np.minimum(places, len(known) - 1)], beyond)


def _design_effect(statistics: Doubles, sample: Sample, n_held: int) -> float:
    """How many rows are worth one independent row. The training rows help to tell, since few units are held out."""
    parts = np.split(statistics, [n_held])
    ranks = np.concatenate([(np.argsort(np.argsort(part)) + 0.5) / max(len(part), 1) - 0.5 for part in parts])
    units = np.unique(2 * sample.units + (np.arange(len(ranks)) < n_held), return_inverse=True)[1]
    errors = sample.weights * ranks
    return max(float(np.square(np.bincount(units, errors)).sum() / (np.square(errors).sum() + 1e-300)), 1.0)


def calibrate(judges: Sequence[tuple[Model, Sample]], device: TableDevice, training: Sample) -> Calibration:
    """From models, each with rows that it did not learn from, and from rows that the first one did."""
    judges = [(model, own.take(slice(_MOST_ROWS))) for model, own in judges]
    held_out, training = (
        functools.reduce(Sample.followed_by, [own for _, own in judges]),
        training.take(slice(_MOST_TRAINING_ROWS)),
    )
    rows, weights, _ = sample = held_out.followed_by(training)
    size, jobs = judges[0][0].chunk * device.chunk_factor, [*judges, (judges[0][0], training)]
    blocks = [(model, own.rows[first : first + size]) for model, own in jobs for first in range(0, len(own.rows), size)]
    parts = device.map(lambda block: _terms(block[0], device, block[1]), blocks)
    terms = _Terms(*(np.concatenate(each, axis=-1) for each in zip(*parts, strict=True)))
    counts, cells = np.einsum("kjn,n->kj", terms.kinds, weights) + 1e-9, np.maximum(terms.cells, -1e3)
    shares = counts / counts.sum(axis=0)
    # That a cell is a number at all, or is not, keeps its surprise.
    centres = (
        np.einsum("kjn,jn,n->kj", terms.kinds, cells, weights) / counts
        - np.log(shares)
        + (shares * np.log(shares)).sum(axis=0)
    )
    squares = np.minimum(np.square(cells - centres[:, :, None]), 100) * terms.kinds
    excess = np.clip((centres[:, :, None] * terms.kinds).sum(axis=(0, 1)) - terms.totals, -50, 50)
    gaps = np.isnan(rows.T) - np.average(np.isnan(rows.T), axis=1, weights=weights)[:, None]
    gram = np.einsum("in,jn->ij", gaps * weights, gaps) + _SHIFT_PRIOR * np.eye(len(gaps))
    shifts = np.linalg.solve(gram, np.einsum("jn,n->j", gaps, weights * excess))
    variances = np.einsum("kjn,n->j", squares, weights) / counts.sum(axis=0)
    calibration = Calibration(centres, variances, shifts, np.empty(0), np.empty(0))
    found = calibration._statistics(terms)
    order, unit = np.argsort(found[: len(held_out.rows)]), _design_effect(found, sample, len(held_out.rows))
    ranked = held_out.weights[order]
    shares = (np.cumsum(ranked[::-1])[::-1] + unit) / (ranked.sum() + unit)
    return calibration._replace(statistics=found[order], shares=shares)
