"""Arithmetic on weights. Importance weights are held as logs."""

import math

import numpy as np

from fastbode_kernels.layout import Doubles, Integers

from .roots import last_positive


def normalised(log_weights: Doubles) -> Doubles:
    weights = np.exp(log_weights - log_weights.max())
    return weights / weights.sum()


def dot(left: Doubles, right: Doubles) -> float:
    """BLAS would split a long sum over threads, and its last bits would depend on how many."""
    return float(np.einsum("i,i", left, right))


def mean_score(scores: Doubles, weights: Doubles) -> float:
    """A row of weight zero does not count, and an impossible one is not excused by a negative weight."""
    scores, shares = scores[weights != 0], weights[weights != 0] / abs(weights).max()
    return -math.inf if scores.min() == -math.inf else float(np.average(scores, weights=shares))


def effective_size(log_weights: Doubles) -> float:
    """Kish's effective sample size."""
    if not math.isfinite(log_weights.max()):
        return 0.0
    weights = normalised(log_weights)
    return 1 / dot(weights, weights)


def log_mean(log_weights: Doubles) -> tuple[float, float]:
    """The log of the mean weight, and its standard error."""
    top = float(log_weights.max())
    if not math.isfinite(top):
        return top, math.inf
    weights = np.exp(log_weights - top)
    mean = float(weights.mean())
    return top + math.log(mean), float(weights.std()) / mean / math.sqrt(len(weights))


def cap_for_acceptance(log_weights: Doubles, share: float) -> float:
    """The cap at which rejection keeps `share` of all the draws, or every one with any weight if those are fewer."""
    finite = log_weights[np.isfinite(log_weights)]
    share *= len(log_weights) / len(finite)
    if share >= 1:
        return float(finite.min())

    def surplus(cap: float) -> float:
        return float(np.exp(np.minimum(finite - cap, 0.0)).mean()) - share

    return last_positive(surplus, float(finite.min()), float(finite.max()) - math.log(share) + 1, 0.01)


def resample(weights: Doubles, size: int, rng: "np.random.Generator") -> Integers:
    """Systematic resampling: ascending indices, each within one of its expected count."""
    cumulative = np.cumsum(weights)
    ends = np.minimum(np.floor(cumulative / cumulative[-1] * size + rng.random()), size).astype(np.int64)
    return np.repeat(np.arange(len(weights)), np.diff(ends, prepend=0))
