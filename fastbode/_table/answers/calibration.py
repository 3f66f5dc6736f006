"""How unusual a row is, on a scale that rows with different gaps share, and its rank among the held-out rows.

A gap adds nothing. Each other cell has its surprise beyond the usual one for a number, or for a listed value, in its
column, so units drop out. Three signs are blended by a soft maximum: the sum of those surprises; their peaks, which
ordinary cells cannot offset; and the row's distance from the bulk, which finds tails and clusters.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastbode_kernels.layout import Doubles
from fastbode_kernels.table_seam import TableDevice

from ..._data.rows.sample import Sample
from ..model.average import Model, log_sum
from .landmarks import Landmarks, find_landmarks

_MOST_ROWS, _MOST_TRAINING_ROWS = 20_000, 2000
_SHIFT_PRIOR = 10.0  # rows
_TAIL_SHARE = 0.05  # of the rows, whose excess sets how fast a p-value falls beyond them all
_TAIL_UNITS = 2.0  # or of the independent units among them, if those are few
_TAIL_INDEX = 4.0  # Pareto's. The model's own errors make surprises heavy-tailed, and few rows judge their scale.
_PEAK = 8.0  # deviations of a cell's surprise, past which it counts by its square
_USUAL, _HIGH = 0.5, 0.9  # the quantiles that put the signs on one scale
_EMPHASES = (0.25, 1.0, 1.0)
_HEAD_START = 1.0  # of the distance, which leads among mildly odd rows. Its tail is damped, and the others lead there.
_N_NEAREST = 2  # landmarks


class _Terms(NamedTuple):
    totals: Doubles  # [row]
    cells: Doubles  # [column, row], averaged over the orders
    kinds: NDArray[np.bool_]  # [2, column, row]: a listed value, or a number
    distances: Doubles  # [row]


def _terms(model: Model, device: TableDevice, rows: Doubles, landmarks: Landmarks, n_nearest: int) -> _Terms:
    is_present = ~np.isnan(rows.T) & ~model.is_given[:, None]
    is_number = np.array([marginal.is_number(x) for marginal, x in zip(model.marginals, rows.T, strict=True)])
    cells, present = model.by_cell(device, rows).swapaxes(0, 1)
    logs = np.where(is_present, cells - present, 0)
    totals = logs.sum(axis=1).mean(axis=0) if model.has_folds else model.average(logs.sum(axis=1))
    kinds = np.array([is_present & ~is_number, is_present & is_number])
    return _Terms(totals, np.einsum("k,kjn->jn", model.weights, logs), kinds, landmarks.distances(rows, n_nearest))


class Calibration(NamedTuple):
    centres: Doubles  # [2, column]
    variances: Doubles  # [column]
    shifts: Doubles  # [sign, column]: how much greater the sign is where this cell is a gap
    levels: Doubles  # [sign]: the usual value. A model from format 2 has only the first sign.
    gains: Doubles  # [sign]
    statistics: Doubles  # of the held-out rows, ascending
    shares: Doubles  # the p-value at each
    landmarks: Landmarks
    n_nearest: int = _N_NEAREST

    def _signs(self, terms: _Terms) -> Doubles:
        """[sign, row], before the gaps are allowed for."""
        usual = (self.centres[:, :, None] * terms.kinds).sum(axis=0)
        peaks = np.clip(usual - terms.cells, 0, 1e100) / np.sqrt(self.variances + 0.2)[:, None]
        peaks = np.sqrt((peaks + peaks**2 / _PEAK).sum(axis=0))
        return np.array([usual.sum(axis=0) - terms.totals, peaks, terms.distances])

    def _shifted(self, terms: _Terms) -> Doubles:
        is_present = terms.kinds.any(axis=0)
        signs = self._signs(terms)[: len(self.shifts)] - np.einsum("sj,jn->sn", self.shifts, ~is_present)
        signs[0] /= np.sqrt((self.variances[:, None] * is_present).sum(axis=0) + 0.1)
        return signs

    def _blend(self, signs: Doubles) -> Doubles:
        signs = np.minimum((signs - self.levels[:, None]) * self.gains[:, None], 1e300)
        signs[2:] = _HEAD_START + np.arcsinh(signs[2:])
        return log_sum(signs)

    def measure(self, model: Model, device: TableDevice, rows: Doubles) -> Doubles:
        return self._blend(self._shifted(_terms(model, device, rows, self.landmarks, self.n_nearest)))

    def pvalues(self, found: Doubles) -> Doubles:
        """Of rows that `measure` gave these statistics."""
        known, least = self.statistics, self.shares[-1]
        tail = known[-max(int(max(_TAIL_SHARE, _TAIL_UNITS * least) * len(known)), 5) :]
        excess = np.maximum(found - known[-1], 0) / max(tail.mean() - tail[0], 0.1)
        index = np.clip(2 * len(tail) / (least * len(known)) - 1, 2, _TAIL_INDEX)
        beyond = least / 2 * (1 + excess / index) ** -index
        places = np.searchsorted(known, found - 1e-9)
        steps = np.where(places < len(known), self.shares[np.minimum(places, len(known) - 1)], beyond)
        return steps * (1 - 1e-6 * np.arctan2(1, -found))  # which orders the rows of one rank


def _design_effect(statistics: Doubles, sample: Sample, n_held: int) -> float:
    """How many rows are worth one independent row. The training rows help to tell, since few units are held out."""
    parts = np.split(statistics, [n_held])
    ranks = np.concatenate([(np.argsort(np.argsort(part)) + 0.5) / max(len(part), 1) - 0.5 for part in parts])
    units = np.unique(2 * sample.units + (np.arange(len(ranks)) < n_held), return_inverse=True)[1]
    errors = sample.weights * ranks
    return max(float(np.square(np.bincount(units, errors)).sum() / (np.square(errors).sum() + 1e-300)), 1.0)


def calibrate(
    judges: Sequence[tuple[Model, Sample]], device: TableDevice, training: Sample, reach: int | None = None
) -> Calibration:
    """From models, each with rows that it did not learn from, and from rows that the first one did.

    Landmarks lie nearer to rows that their model learnt from, so each judge takes its own. With a `reach`, the number
    of landmarks that a distance spans, the rows will themselves be ranked, and all take the same ones.
    """
    judges = [(model, own.take(slice(_MOST_ROWS))) for model, own in judges]
    held_out, training = (
        functools.reduce(Sample.followed_by, [own for _, own in judges]),
        training.take(slice(_MOST_TRAINING_ROWS)),
    )
    weights = (sample := held_out.followed_by(training)).weights
    landmarks, marks = find_landmarks([model for model, _ in judges], device, reach is None and len(judges) > 1)
    size, n_nearest, n_held = judges[0][0].chunk * device.chunk_factor, reach or _N_NEAREST, len(held_out.rows)
    blocks = [
        (model, device, own.rows[first : first + size], points, n_nearest)
        for (model, own), points in zip([*judges, (judges[0][0], training)], [*marks, marks[0]], strict=True)
        for first in range(0, len(own.rows), size)
    ]
    parts = device.map(lambda block: _terms(*block), blocks)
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
    variances = np.einsum("kjn,n->j", squares, weights) / counts.sum(axis=0)
    unknown = np.empty(0)
    own = Calibration(centres, variances, unknown, unknown, unknown, unknown, unknown, landmarks, n_nearest)
    gaps = (is_gap := ~terms.kinds.any(axis=0)) - np.average(is_gap, axis=1, weights=weights)[:, None]
    gram = np.einsum("in,jn->ij", gaps * weights, gaps) + _SHIFT_PRIOR * np.eye(len(gaps))
    shifts = np.linalg.solve(gram, np.einsum("jn,sn->js", gaps, weights * np.clip(own._signs(terms), -50, 50))).T
    signs = (own := own._replace(shifts=shifts))._shifted(terms)
    levels, highs = np.quantile(signs[:, :n_held], [_USUAL, _HIGH], 1, method="inverted_cdf", weights=held_out.weights)
    own = own._replace(levels=levels, gains=_EMPHASES / np.maximum(highs - levels, 0.1))
    found = own._blend(signs)
    order, unit = np.argsort(found[:n_held]), _design_effect(found, sample, n_held)
    ranked = held_out.weights[order]
    return own._replace(statistics=found[order], shares=(np.cumsum(ranked[::-1])[::-1] + unit) / (ranked.sum() + unit))
