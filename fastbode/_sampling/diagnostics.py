"""Bulk effective sample size and R-hat, of split chains in normal scores (Vehtari et al., 2021)."""

import math

import numpy as np
from scipy import fft
from scipy.special import ndtri

from fastbode_kernels.layout import Doubles, Floats
from fastbode_kernels.seam import Device

FEWEST_DRAWS = 4  # in a chain: two in each half


def _normal_scores(values: Doubles, by_rank: Floats) -> Floats:
    """Equal values, which every rejection makes, share their middle rank."""
    flat = values.ravel()
    order = flat.argsort()
    edges = np.r_[0, np.flatnonzero(np.diff(flat[order])) + 1, len(flat)]
    scores = np.empty(len(flat), np.float32)
    scores[order] = np.repeat(by_rank[(edges[:-1] + edges[1:]) // 2], np.diff(edges))
    return scores.reshape(values.shape)


def _variances(chains: Floats) -> tuple[float, float]:
    """Within a chain, and overall."""
    within, length = float(chains.var(axis=1, ddof=1).mean()), chains.shape[1]
    return within, within * (length - 1) / length + float(chains.mean(axis=1).var(ddof=1))


def _r_hat(chains: Floats) -> float:
    within, overall = _variances(chains)
    return math.sqrt(overall / within) if within > 1e-10 else math.inf


def _effective_size(chains: Floats) -> float:
    """Autocorrelations are summed in pairs, while those are positive and made to fall (Geyer, 1992)."""
    (within, overall), length = _variances(chains), chains.shape[1]
    if within <= 1e-10:
        return 1.0
    padded = fft.next_fast_len(2 * length, real=True)
    power = (np.abs(fft.rfft(chains - chains.mean(axis=1, keepdims=True), padded)) ** 2).mean(axis=0, dtype=float)
    correlations = 1 - (within - fft.irfft(power, padded)[: length - length % 2] / length) / overall
    correlations[0] = 1
    pairs = np.minimum.accumulate(correlations[::2] + correlations[1::2])
    return chains.size / max(2 * pairs[pairs > 0].sum() - 1, 1 / math.log10(chains.size))


def diagnose(draws: Doubles, device: Device) -> tuple[Doubles, Doubles]:
    """Each column's effective size and R-hat, from [chain, draw, column]. Both are NaN for too few draws.

    R-hat is the larger of those for the scores and for their sizes, so chains must agree on the spread too.
    """
    n_chains, n_draws, dim = draws.shape
    if n_draws < FEWEST_DRAWS:
        return np.full(dim, np.nan), np.full(dim, np.nan)
    half = n_draws // 2
    size = 2 * half * n_chains
    by_rank = ndtri((np.arange(size) + 5 / 8) / (size + 1 / 4)).astype(np.float32)

    def of_column(column: int) -> tuple[float, float]:
        scores = _normal_scores(draws[:, n_draws % 2 :, column], by_rank).reshape(-1, half)
        return _effective_size(scores), max(_r_hat(scores), _r_hat(np.abs(scores)))

    sizes, r_hats = np.transpose(device.map(of_column, range(dim)))
    return sizes, r_hats
