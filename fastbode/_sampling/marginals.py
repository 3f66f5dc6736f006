"""Coordinates in which each column is about normal, so that a mixture need not model edges, skew and heavy tails."""

import functools
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from fastbode_kernels.cpu.targets import INTERCEPT, KNOT_GAP, LOG_SLOPE, SLOPE
from fastbode_kernels.layout import Doubles

from .._core.checks import frozen

_N_FITTED, _N_OUTER = 7, 9  # pieces on each side: out to 0.4% of the draws, and then to 6 standard deviations
_SCORES = KNOT_GAP * np.arange(-_N_FITTED - _N_OUTER, _N_FITTED + _N_OUTER + 1)
_FITTED = _SCORES[_N_OUTER:-_N_OUTER]
_MOST_GROWTH = 4.0  # from one outer piece to the next; a Cauchy's last fitted piece is 2.6 times the one before
_LEAST_GAIN = 0.02  # nats. A column that gains less stays linear, which keeps its ridges with other columns straight.


@functools.cache
def no_warp(dim: int) -> Doubles:
    return frozen(np.empty((dim, 0, 3)))


class Marginals(NamedTuple):
    """x = warp(u), as `fastbode_kernels.cpu.targets` defines it."""

    pieces: Doubles

    def to_rows(self, scores: Doubles) -> Doubles:
        if not self.pieces.size:
            return scores
        pieces = self.pieces[np.arange(len(self.pieces)), np.searchsorted(_SCORES[1:-1], scores)]
        return pieces[..., INTERCEPT] + scores * pieces[..., SLOPE]

    def to_scores(self, rows: Doubles) -> tuple[Doubles, Doubles]:
        """u, and each row's log |dx/du|."""
        scores, log_slopes = rows.copy(), np.zeros(len(rows))
        for column, pieces in enumerate(self.pieces if self.pieces.size else ()):
            knots = pieces[1:, INTERCEPT] + _SCORES[1:-1] * pieces[1:, SLOPE]
            found = pieces.take(np.searchsorted(knots, rows[:, column]), axis=0)
            scores[:, column] = (rows[:, column] - found[:, INTERCEPT]) / found[:, SLOPE]
            log_slopes += found[:, LOG_SLOPE]
        return scores, log_slopes


def _outer(widths: Doubles) -> Doubles:
    """Widths go on growing as they did towards the end, but do not shrink: an edge is soon passed anyway."""
    rates = [(widths[-n:].sum() / widths[-2 * n : -n].sum()) ** (1 / n) for n in (2, 3)]
    growth = min(max(*rates, 1.0), _MOST_GROWTH)
    return max(widths[-1], 0.4 * growth * widths[-2]) * growth ** np.arange(1, _N_OUTER + 1)


def _knots(values: Doubles) -> tuple[Doubles, bool]:
    """A column's knots, and whether they bend."""
    distinct, counts = np.unique(values, return_counts=True)
    quantiles = np.interp(ndtr(_FITTED), (np.cumsum(counts) - counts / 2) / len(values), distinct)
    widths, masses = np.diff(quantiles), np.diff(ndtr(_FITTED))
    if (widths > 0).all():
        # The quantiles' own entropy, against that of a normal with their variance.
        middles = (quantiles[1:] + quantiles[:-1]) / 2
        spread = np.cov(middles, aweights=masses, ddof=0) / np.cov(_FITTED[1:] - KNOT_GAP / 2, aweights=masses, ddof=0)
        if np.log(spread) / 2 - np.average(np.log(widths / KNOT_GAP), weights=masses) > _LEAST_GAIN:
            below, above = np.cumsum(_outer(widths[::-1]))[::-1], np.cumsum(_outer(widths))
            return np.r_[quantiles[0] - below, quantiles, quantiles[-1] + above], True
    return quantiles[_N_FITTED] + _SCORES * (values.std() or 1.0), False


def fit_marginals(rows: Doubles) -> Marginals | None:
    """None if every column is about normal already."""
    columns, bends = zip(*map(_knots, rows.T), strict=True)
    slopes = np.diff(knots := np.array(columns)) / KNOT_GAP
    if not any(bends) or not (slopes > 0).all():
        return None
    return Marginals(np.stack([knots[:, :-1] - _SCORES[:-1] * slopes, slopes, np.log(slopes)], axis=2))
