"""The first proposal, and the chains' first states: the peaks' Laplace fits, adapted by importance sampling."""

import numpy as np

from fastbode_kernels.layout import Doubles

from .._core.weights import effective_size, normalised, resample
from .._mixture.mixture import Mixture, blend, overall
from .._mixture.scoring import draw_base, log_base
from .._mixture.seeding import BACKGROUND_DF
from .climbing import Peak
from .learning import BACKGROUND, definite, shrunk
from .target import UserDensity

_HALOS = 4.0, 16.0  # times a peak's widths, for the mass that its curvature does not show
_HALO_DF, _HALO_SHARE = 8.0, 0.15
_LEAST_HALO, _LEAST_SHARE = 0.05, 0.01  # of an even share: for a halo to be kept, and for any component that is
_MOST_ROUNDS, _EFFICIENT = 4, 0.5


def on_peaks(peaks: list[Peak], width: float = 1.0, df: float | None = None) -> Mixture:
    """Equal Student-t components. The more columns, the more a heavy tail would cost."""
    places, _, roots = map(np.array, zip(*peaks, strict=True))
    scales = width**2 * roots @ roots.transpose(0, 2, 1)
    return Mixture(np.ones(len(peaks)), places, definite(scales), df or 8 + places.shape[1])


def _tempered(log_weights: Doubles, least: float) -> Doubles:
    """Weights that sum to their effective number, flattened until that is `least`."""
    for _ in range(60):
        if (size := effective_size(log_weights)) >= least:
            break
        log_weights = 0.7 * log_weights
    return normalised(log_weights) * size


def first_proposal(
    target: UserDensity, peaks: list[Peak], footing: Peak, n_chains: int, most_calls: float, rng: "np.random.Generator"
) -> tuple[Mixture, Doubles]:
    """The mixture's last component is a broad one. Every peak keeps its own, however light it seems."""
    dim, device = target.dim, target.device
    cores = on_peaks(peaks or [footing])
    halos = [on_peaks([*peaks, footing], width, _HALO_DF) for width in _HALOS] + [on_peaks([footing], 1, _HALO_DF)]
    fit = wide = blend([cores, *halos], [4, 1, 1, 1 / len(cores.weights)])
    size = int(min(600 + 60 * dim + 60 * len(peaks), most_calls / 3))
    states, log_weights = np.append(footing.place, footing.level)[None], np.zeros(1)
    for number in range(int(min(most_calls / size, _MOST_ROUNDS))):
        proposal = blend([fit, wide], [1 - _HALO_SHARE, _HALO_SHARE]) if number else wide
        points = draw_base(proposal, size, device, rng)
        if (levels := target(points)).max() == -np.inf:
            break
        states, log_weights = np.c_[points, levels], levels - log_base(proposal, device, points)
        weights = _tempered(log_weights, min(5 * dim, np.isfinite(levels).sum() / 4))
        for _ in range(3):
            fit = shrunk(fit, device, points, weights)
        if number and effective_size(log_weights) > _EFFICIENT * size:
            break
    n_cores = len(cores.weights)
    kept = np.union1d(range(n_cores), np.flatnonzero(fit.weights > _LEAST_HALO / n_cores))
    floor = _LEAST_SHARE / len(kept)
    fit = Mixture(np.maximum(fit.weights[kept], floor), fit.means[kept], fit.scale_matrices[kept], fit.df[kept])
    centre, spread = overall(fit)
    broad = Mixture([1], [centre], [2 * definite(spread)], BACKGROUND_DF)
    chosen = resample(_tempered(log_weights, min(8, np.isfinite(log_weights).sum())), n_chains, rng)
    return blend([fit, broad], [1, BACKGROUND]), states[rng.permutation(chosen)]
