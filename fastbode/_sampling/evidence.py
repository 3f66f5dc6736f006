"""The evidence, from the importance weights of the jumps."""

import math
from typing import NamedTuple

import numpy as np

from fastbode_kernels.cpu.targets import LOG_LARGEST, N_HEAVIEST, SQUARES, WEIGHTS
from fastbode_kernels.layout import Doubles

_OUT_OF_REACH = 3.0  # nats above the largest weight
_MOST_INDEX = 0.95


class Evidence(NamedTuple):
    value: float
    error: float
    n_effective: float  # jumps
    tail_index: float  # of the weights, whose variance is infinite from 0.5, and their mean from 1
    shortfall: float  # the share of the mass that lies beyond the largest weight, by that index


def estimate(weights: Doubles, n_jumps: int, peaks: Doubles) -> Evidence:
    """`weights` are rows of what the kernels keep, and `peaks` rows of a peak's log-weight and log-mass.

    Where weights have a Pareto tail of index k, the mass about a weight w falls as w^(1 - 1/k). So their mean usually
    lacks k / (1 - k) times the largest one seen, and the error includes that. The index is Hill's, unless a peak that
    no jump came near shows a slower fall.
    """
    top = weights[:, LOG_LARGEST].max()
    if top == -math.inf or n_jumps < 2:
        return Evidence(math.nan, math.inf, 0.0, 0.0, 0.0)
    units = np.exp(weights[:, LOG_LARGEST] - top)
    total, squares = (units * weights[:, WEIGHTS]).sum(), (units**2 * weights[:, SQUARES]).sum()
    variance = max(squares / total**2 * n_jumps - 1, 0.0) / (n_jumps - 1)
    heaviest = np.sort(weights[:, :N_HEAVIEST].ravel())[-min(N_HEAVIEST, max(2, n_jumps // 5)) :]
    index = float(heaviest[1:].mean() - heaviest[0]) if heaviest[0] > -math.inf else math.inf
    rises, falls = (peaks - [top, top - math.log(n_jumps)])[peaks[:, 0] > top + _OUT_OF_REACH].T
    index = float(np.max(rises / (rises - np.minimum(falls, 0)), initial=index))
    # The largest weight is inferred from the runner-up, since a lone outlier already counts in the variance.
    capped = min(index, _MOST_INDEX)
    shortfall = capped / (1 - capped) * 2**capped * math.exp(heaviest[-2] - top) / total
    value, error = float(top + math.log(total / n_jumps)), math.sqrt(variance + shortfall**2)
    return Evidence(value, error, total**2 / squares, index, shortfall)
