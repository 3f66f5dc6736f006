"""A network expert: one column's normalised distribution, given the earlier columns."""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastbode_kernels import layout
from fastbode_kernels.layout import NO_NETWORKS, Ensemble
from fastbode_kernels.table_seam import GAUSSIANS, KNOTS, N_KNOTS, Head

from ..._core import checks
from .encoding import Encoder
from .marginals import SCORES

_NORMAL = statistics.NormalDist()
_NO_BASIS = checks.frozen(np.eye(N_KNOTS), np.float32)
_NO_STATES = checks.frozen([], np.float32)
# Even in normal scores, so that a tilt can reshape the tails; or even around a circle.
_KNOTS = checks.frozen([0, *map(_NORMAL.cdf, np.linspace(-3.3, 3.3, N_KNOTS - 2)), 1], np.float32)
_EVEN_KNOTS = checks.frozen(np.linspace(0, 1, N_KNOTS), np.float32)


def tilt_head(is_circular: bool) -> Head:
    return Head(KNOTS, 0.0, 1.0, _EVEN_KNOTS if is_circular else _KNOTS, _NO_BASIS, 0, _NO_STATES)


def first_head(encoder: Encoder, transform: int, rank: int, n_gaussians: int) -> Head:
    """The states, whose logits start from the column's own shares, belong to the expert on normal scores."""
    marginal = encoder.marginals[rank]
    has_states = transform == SCORES and marginal.n_labels > 1
    has_gaussians = marginal.has_number and not marginal.column.is_circular
    priors = checks.frozen(np.log(marginal.label_shares), np.float32) if has_states else _NO_STATES
    return Head(GAUSSIANS, *encoder.ends(transform, rank), _KNOTS, _NO_BASIS, n_gaussians * has_gaussians, priors)


class Stage(NamedTuple):
    network: Ensemble
    head: Head
    gathers: tuple[int, ...] = ()  # the conditionals whose levels its table holds


_ONE_NETWORK = checks.frozen([[1, math.inf]])


def relu_network(widths: Sequence[int], weights: ArrayLike, sources: ArrayLike | None = None) -> Ensemble:
    """It reads the features that `sources` name, or else the first ones."""
    row, columns = np.zeros((1, 9), np.int64), np.zeros((widths[0], 3))
    row[0, layout.ACTIVATION], row[0, layout.N_LAYERS] = layout.RELU, len(widths) - 1
    columns[:, layout.SOURCE] = np.arange(len(columns)) if sources is None else sources
    row.flags.writeable = columns.flags.writeable = False
    shape, numbers = checks.frozen(widths, np.int64), checks.frozen(weights, np.float32)
    return Ensemble(row, _ONE_NETWORK, shape, numbers, columns, NO_NETWORKS.tables)


class Boosted(NamedTuple):
    """A network's states and Gaussians, or the uniform density on a circle, and then the rounds.

    Each stage reads the distribution function of the one before, which is uniform under the model so far. So a round
    multiplies the density by a function of the row whose integral is exactly 1.
    """

    transform: int
    rank: int
    stages: tuple[Stage, ...]

    @property
    def n_rounds(self) -> int:
        return sum(stage.head.kind == KNOTS for stage in self.stages)

    def then(self, stage: Stage) -> "Boosted":
        return self._replace(stages=(*self.stages, stage))

    def truncate(self, n_rounds: int) -> "Boosted":
        return self._replace(stages=self.stages[: len(self.stages) - self.n_rounds + n_rounds])
