"""Cancel rows of negative weight against the positive ones around them, so that a fit sees no negative weight.

Classifiers learn r(x), the ratio of negative to positive weight at x. A positive row then keeps the share 1 - r of its
weight, and a negative one is dropped, which leaves the weight at each x as it was. Where r is near 1, noise would
leave some weight behind, so r is scaled until the total is right.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastbode_kernels.layout import Doubles, Integers

from .._core import checks
from .._core.devices import open_device
from .._core.roots import last_positive
from .._core.weights import dot
from .._data.rows.data import most_rows
from .._data.rows.sample import weighted
from .._data.rows.tables import count_levels, lightest_weight, thin
from .._data.rows.validation import check_rows, check_weights
from .._data.schema import Schema
from .features import InputMap, NormalScores
from .learner import Learner, hold_out, train_network
from .network import Network, outputs

_N_NETWORKS = 3  # their mean is less noisy, and each holds out other rows
_FEWEST_ROWS = 8  # of each sign, to learn r from. With fewer, it is a constant.
_FEWEST_ERRORS = 3  # standard errors by which a total should exceed 0
_COMMON_ROWS = 20  # a level with fewer would give away each row's own sign
_MOST_INDICATORS = 64
_CHUNK_ROWS = 20_000


class _Inputs:
    """What the classifiers read of a row: each cell's normal score, and indicators of the commonest levels and gaps.

    Levels have no order, so theirs is the score of their balance of signs.
    """

    def __init__(self, rows: Doubles, weights: Doubles, n_levels: Sequence[int]) -> None:
        self._is_number, sizes = np.equal(n_levels, 0), np.maximum(n_levels, 1) + 1
        self._starts, self._fills = np.cumsum(sizes) - sizes, np.nan_to_num(np.fmin.reduce(rows))
        states, each = self._states(rows), np.repeat(weights, rows.shape[1])
        counts, net, gross = (np.bincount(states.ravel(), own, sizes.sum()) for own in (None, each, abs(each)))
        overall = np.full(len(net), weights.sum() / abs(weights).sum())
        self._balances = np.divide(net, gross, out=overall, where=counts >= _COMMON_ROWS)
        commonest, is_telling = np.argsort(-counts, kind="stable"), (counts >= _COMMON_ROWS) & (counts < len(rows))
        self._indicated = commonest[is_telling[commonest]][:_MOST_INDICATORS]
        self._scores = NormalScores.of(self._numbers(rows, states))

    def _states(self, rows: Doubles) -> Integers:
        """Numbered through the columns: each has a gap, and then its levels or one state for any number."""
        return self._starts + np.where(np.isnan(rows), 0, np.where(self._is_number, 1, rows + 1)).astype(np.int64)

    def _numbers(self, rows: Doubles, states: Integers) -> Doubles:
        return np.where(self._is_number, np.where(np.isnan(rows), self._fills, rows), self._balances[states])

    def __call__(self, rows: Doubles) -> Doubles:
        states, columns = self._states(rows), np.searchsorted(self._starts, self._indicated, "right") - 1
        return np.hstack([self._scores(self._numbers(rows, states)), states[:, columns] == self._indicated])


class Canceller:
    """Learnt from a sample that stands for a table, and then applied to any of that table's rows.

    Its seed is fixed, so the weights that it gives depend on the table alone.
    """

    def __init__(self, rows: NDArray[Any], weights: Doubles, n_levels: Sequence[int], name: str) -> None:
        rng, counted = np.random.default_rng(0), np.flatnonzero(weights)
        sizes = abs(weights[counted]) / abs(weights).max()
        picks, sizes = thin(sizes, lightest_weight(count_levels(sizes), most_rows(rows.shape[1])), rng)
        rows, weights = np.asarray(rows[counted[picks]], np.float64), np.copysign(sizes, weights[counted[picks]])
        if (errors := weights.sum() / math.sqrt(dot(weights, weights))) <= 0:
            raise ValueError(f"{name} so nearly cancels that nothing is left of a sample of {len(rows):,} rows")
        if errors < _FEWEST_ERRORS:
            checks.warn(f"the total of {name} is only {errors:.1f} standard errors above zero, so it may be all noise")
        self._inputs = _Inputs(rows, weights, n_levels or [0] * rows.shape[1])
        self._networks = _train(self._inputs(rows), weights, rng)
        ratios, positive = self._log_ratios(rows[weights > 0]), weights[weights > 0]
        self._shift = last_positive(lambda shift: dot(positive, _kept(ratios + shift)) - weights.sum(), -50, 50, 1e-4)

    def _log_ratios(self, rows: NDArray[Any]) -> Doubles:
        """log r, but for a constant."""
        inputs, device = self._inputs(np.asarray(rows, np.float64)), open_device("cpu", 1)
        return -sum((outputs(own, device, inputs) for own in self._networks), np.zeros(len(rows))) / _N_NETWORKS

    def __call__(self, rows: NDArray[Any], weights: Doubles) -> Doubles:
        left, positive = np.zeros(len(rows)), np.flatnonzero(weights > 0)
        for first in range(0, len(positive), _CHUNK_ROWS):
            own = positive[first : first + _CHUNK_ROWS]
            left[own] = weights[own] * _kept(self._log_ratios(rows[own]) + self._shift)
        return left


def _kept(log_ratios: Doubles) -> Doubles:
    return np.maximum(-np.expm1(log_ratios), 0)


def _train(inputs: Doubles, weights: Doubles, rng: "np.random.Generator") -> list[Network]:
    if (fewer := min((weights > 0).sum(), (weights < 0).sum())) < _FEWEST_ROWS:
        return []
    learner = Learner(
        (32, 32), bound=8.0, n_steps=round(1000 * max(math.sqrt(fewer / 5000), 0.5)), learning_rate=0.01,
        weight_decay=0.1, schedule="linear", early_stop="best",
    )  # fmt: skip
    samples = [weighted(inputs[side], abs(weights[side])) for side in (weights > 0, weights < 0)]
    identity, device = InputMap.identity(inputs.shape[1]), open_device("cpu", 1)
    return [train_network(learner, identity, device, *hold_out(samples, rng), rng) for _ in range(_N_NETWORKS)]


def without_negatives(
    rows: NDArray[Any],
    given: Any,
    schema: Schema,
    name: str = "sample_weight",
    table: str = "X",
    n_levels: Sequence[int] = (),
) -> Doubles | None:
    """A user's weights, checked and cancelled. With `n_levels`, the rows are a table model's, and may have gaps."""
    weights = check_weights(given, len(rows), name, table)
    if weights is None or weights.min() >= 0:
        return weights
    check_rows(rows, schema, table, weights, allows_gaps=bool(n_levels))
    return Canceller(rows, weights, n_levels, name)(rows, weights)
