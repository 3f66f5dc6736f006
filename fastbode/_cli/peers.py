"""The usual methods, tuned as a careful user would, for the demo and the benchmarks to compare with.

Each takes shuffled rows [row, column] and returns a log-density function in the rows' own units.
"""

from collections.abc import Callable
from functools import cache

import numpy as np

LogDensity = Callable[[np.ndarray], np.ndarray]

_MIXTURE_SIZES = (1, 2, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96)
_BANDWIDTHS = np.geomspace(2.0, 2.0**-9, 41)
_PAIRS_AT_ONCE = 1 << 18


def _n_validation(rows: np.ndarray) -> int:
    return min(3000, len(rows) // 5)


def fit_mixture(rows: np.ndarray) -> LogDensity:
    """scikit-learn's Gaussian mixture, grown until two sizes in a row fail to help, then refitted."""
    from sklearn.mixture import GaussianMixture

    centre, scale = rows.mean(0, dtype=float), rows.std(0, dtype=float)
    z = (rows - centre) / scale
    held = _n_validation(z)
    tried, scores = [], []
    for size in _MIXTURE_SIZES:
        tried.append(GaussianMixture(size, random_state=0).fit(z[held:]))
        scores.append(tried[-1].score(z[:held]))
        if len(scores) - np.argmax(scores) > 2:
            break
    best = tried[np.argmax(scores)]
    final = GaussianMixture(
        best.n_components,
        tol=1e-4,
        init_params="random",
        random_state=0,
        weights_init=best.weights_,
        means_init=best.means_,
        precisions_init=best.precisions_,
    ).fit(z)
    return lambda x: final.score_samples((x - centre) / scale) - np.log(scale).sum()


def fit_kde(rows: np.ndarray) -> LogDensity:
    """An exact Gaussian KDE. Held-out rows choose its bandwidth, and between standardising and whitening."""
    centre = rows.mean(0, dtype=float)
    covariance = np.atleast_2d(np.cov(rows, rowvar=False))
    held = _n_validation(rows)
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
