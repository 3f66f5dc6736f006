"""Grow a mixture by cutting its components in two.

Seeds spread by distance miss a funnel, whose parts differ in size and not in place. A cut by the target's own
log-density finds those, and a cut across the longest axis follows a curve.
"""

import numpy as np

from fastbode_kernels.layout import INVERSE_DF, LOG_PEAK, POWER, Doubles, Integers

from .._mixture.mixture import Mixture, packed_base

START_DF = 15.0


def _owners(mixture: Mixture, rows: Doubles) -> Integers:
    base, terms = packed_base(mixture), []
    for whitener, component in zip(base.whiteners, base.components, strict=True):
        white = rows @ whitener[:, :-1].T + whitener[:, -1]
        distances = np.einsum("ni,ni->n", white, white)
        terms.append(component[LOG_PEAK] - component[POWER] * np.log1p(distances * component[INVERSE_DF]))
    return np.argmax(terms, axis=0)


def _covariance(rows: Doubles) -> Doubles:
    offsets = rows - rows.mean(axis=0)
    covariance = np.einsum("ni,nj->ij", offsets, offsets) / len(rows)
    return covariance + np.diag(1e-9 * np.diag(covariance))


def _halves(rows: Doubles, levels: Doubles, units: Doubles) -> list[Doubles]:
    """The cut that two Gaussians fit best, or none if each leaves a half without volume."""
    axis = np.linalg.eigh(_covariance(rows) / np.outer(units, units))[1][:, -1]
    cuts = [np.array_split(rows[key.argsort()], 2) for key in (rows @ (axis / units), levels)]
    volumes = np.array([sum(np.linalg.slogdet(_covariance(half))[1] for half in cut) for cut in cuts])
    return cuts[volumes.argmin()] if np.isfinite(volumes).all() else []


def split(mixture: Mixture, rows: Doubles, levels: Doubles, units: Doubles, fewest: float) -> Mixture:
    """Cut each component that has `fewest` rows. The background, which is last, gives its rows to new ones."""
    owners, parts = _owners(mixture, rows), []
    for index, old in enumerate(zip(mixture.weights, mixture.means, mixture.scale_matrices, mixture.df, strict=True)):
        is_own, is_background = owners == index, index == len(mixture.weights) - 1
        halves = _halves(rows[is_own], levels[is_own], units) if is_own.sum() >= fewest else []
        parts += [(len(half) / len(rows), half.mean(axis=0), _covariance(half), START_DF) for half in halves]
        if is_background or not halves:
            parts.append(old)
    return Mixture(*zip(*parts, strict=True))
