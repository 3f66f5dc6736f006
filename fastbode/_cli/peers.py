"""The usual methods, tuned as a careful user would. Each takes shuffled rows [row, column]."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

_MIXTURE_SIZES = (1, 2, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96)


class Peer(NamedTuple):
    """A fitted density in the rows' own units."""

    dim: int
    logpdf: Callable[[np.ndarray], np.ndarray]
    rvs: Callable[[int, int], np.ndarray]  # from a size and a seed


def n_validation(rows: np.ndarray) -> int:
    return min(3000, len(rows) // 5)


def fit_mixture(rows: np.ndarray) -> Peer:
    """scikit-learn's Gaussian mixture, grown until two sizes in a row fail to help, then refitted."""
    from sklearn.mixture import GaussianMixture

    centre, scale = rows.mean(0, dtype=float), rows.std(0, dtype=float)
    z = (rows - centre) / scale
    held = n_validation(z)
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
    return Peer(
        len(scale),
        lambda x: final.score_samples((x - centre) / scale) - np.log(scale).sum(),
        lambda size, seed: centre + scale * final.set_params(random_state=seed).sample(size)[0],
    )


def fit_kde(rows: np.ndarray) -> Peer:
    """SciPy's KDE, with the bandwidth that held-out rows choose."""
    from scipy.optimize import minimize_scalar
    from scipy.stats import gaussian_kde

    def loss(log_factor: float) -> float:
        return -float(gaussian_kde(rows[held:].T, 2**log_factor).logpdf(rows[:held].T).mean())

    held = n_validation(rows)
    kde = gaussian_kde(rows.T, 2 ** minimize_scalar(loss, bounds=(-9, 1), options={"xatol": 0.1}).x)
    return Peer(kde.d, lambda x: kde.logpdf(x.T), lambda size, seed: kde.resample(size, seed).T)
