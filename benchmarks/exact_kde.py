"""A KDE that is quicker than SciPy's on many rows, and has one more choice to tune."""

from collections.abc import Callable
from functools import cache

import numpy as np

from fastbode._cli.peers import n_validation

_BANDWIDTHS = np.geomspace(2.0, 2.0**-9, 41)
_PAIRS_AT_ONCE = 1 << 18


def fit_kde(rows: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """An exact Gaussian KDE. Held-out rows choose its bandwidth, and between standardising and whitening."""
    centre = rows.mean(0, dtype=float)
    covariance = np.atleast_2d(np.cov(rows, rowvar=False))
    held = n_validation(rows)
    transforms = [np.diag(np.diag(covariance) ** -0.5), np.linalg.inv(np.linalg.cholesky(covariance)).T]

    def tuned(transform: np.ndarray) -> tuple[float, float]:
        z = (rows - centre) @ transform

        @cache
        def merit(index: int) -> float:
            return float(_kde_logpdf(z[:held], z[held:], _BANDWIDTHS[index]).mean())

        # Bisection on the slope: the held-out likelihood has one peak in all but contrived cases.
        low, high = 0, len(_BANDWIDTHS) - 1
        while low < high:
            middle = (low + high) // 2
            low, high = (middle + 1, high) if merit(middle + 1) > merit(middle) else (low, middle)
        return merit(low) + np.linalg.slogdet(transform)[1], _BANDWIDTHS[low]

    (_, bandwidth), transform = max(((tuned(t), t) for t in transforms), key=lambda pair: pair[0])
    centres, log_jacobian = (rows - centre) @ transform, np.linalg.slogdet(transform)[1]
    return lambda x: _kde_logpdf((x - centre) @ transform, centres, bandwidth) + log_jacobian


def _kde_logpdf(points: np.ndarray, centres: np.ndarray, bandwidth: float) -> np.ndarray:
    points, centres = points / bandwidth, centres / bandwidth
    # -|p - c|^2 / 2 = (p, 1) . (c, -|c|^2 / 2) - |p|^2 / 2, so a chunk is one matrix product.
    left = np.column_stack([points, np.ones(len(points))])
    right = np.vstack([centres.T, -0.5 * (centres**2).sum(1)])
    result = -0.5 * (points**2).sum(1)
    step = max(8, _PAIRS_AT_ONCE // len(centres))
    for start in range(0, len(points), step):
        exponents = left[start : start + step] @ right
        largest = exponents.max(1, keepdims=True)
        exponents -= largest
        np.maximum(exponents, -60.0, out=exponents)  # Below the sum's rounding; exp is slow on underflow.
        result[start : start + step] += largest[:, 0] + np.log(np.exp(exponents, out=exponents).sum(1))
    return result - np.log(len(centres)) - centres.shape[1] * np.log(bandwidth * np.sqrt(2 * np.pi))
