"""A monotone map of each column that takes out its skew and draws in its tails."""

from typing import NamedTuple

import numpy as np

from fastbode_kernels.layout import Doubles

from .._core.weights import resample
from .._data.rows.sample import Sample

_N_VALUES = 512  # of each column, evenly spaced in rank
_CENTRE_RANKS = np.array([0, 0.003, 0.01, 0.03, 0.1, 0.25, 0.5, 0.75, 0.9, 0.97, 0.99, 0.997, 1])
_MARGINS = np.array([0.03, 0.1, 0.3, 1, 3])  # for centres beyond the values, in interquartile ranges
_SCALES = np.array([0.01, 0.03, 0.1, 0.3, 1, 3, 10])  # in the same unit


class Warp(NamedTuple):
    """u = asinh((x - centre) / scale): linear near the centre, and logarithmic far from it."""

    centre: Doubles
    scale: Doubles

    def apply(self, sample: Sample) -> Sample:
        return sample._replace(rows=np.arcsinh((sample.rows - self.centre) / self.scale))

    def undo(self, warped: Doubles) -> Doubles:
        return self.centre + self.scale * np.sinh(warped)

    def log_slope(self, sample: Sample) -> float:
        """The mean log-Jacobian, which turns a likelihood of warped rows into one of the rows."""
        logs = np.log(np.hypot(sample.rows - self.centre, self.scale)).sum(axis=1)
        return -float(np.average(logs, weights=sample.weights))


def _fit_column(values: Doubles) -> tuple[float, float, float]:
    """The centre and scale that make sorted values most nearly normal, and the nats that they gain."""
    unit = values[3 * len(values) // 4] - values[len(values) // 4] or 1.0
    centres = np.r_[values[0] - unit * _MARGINS, np.quantile(values, _CENTRE_RANKS), values[-1] + unit * _MARGINS]
    z = (values - centres[:, None, None]) / (unit * _SCALES[:, None])
    with np.errstate(divide="ignore", invalid="ignore"):
        costs = np.log(np.arcsinh(z).std(axis=2) * unit * _SCALES) + np.log1p(z * z).mean(axis=2) / 2
        costs[~np.isfinite(costs)] = np.inf
        i, j = np.unravel_index(costs.argmin(), costs.shape)
        return centres[i], unit * _SCALES[j], np.log(values.std()) - costs[i, j]


def fit_warp(sample: Sample, rng: "np.random.Generator") -> tuple[Warp, float]:
    """The warp, and the nats that it would gain a model of independent normal columns."""
    columns = np.sort(sample.rows[resample(sample.weights, len(sample.rows), rng)].T)
    ranks = np.linspace(0, len(sample.rows) - 1, min(_N_VALUES, len(sample.rows))).astype(int)
    centre, scale, gains = np.transpose([_fit_column(values) for values in columns[:, ranks]])
    return Warp(centre, scale), float(gains.sum())
