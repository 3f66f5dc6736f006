"""Blend a conditional's experts, with weights that follow how well each explained the row's earlier columns.

The weights depend on earlier columns only, so the blend is as exactly normalised as its experts.
"""

from typing import NamedTuple

import numpy as np

from fastbode_kernels.layout import Doubles
from fastbode_kernels.models.table.walk import LEAST_SHARE

_BIAS_PRIOR, _MEMORY_PRIOR = 0.1, 20.0  # ridge penalties, in rows


def _softmax(logs: Doubles) -> tuple[Doubles, Doubles]:
    """Over the first axis: the shares, and the log of the sum."""
    top = logs.max(axis=0)
    shares = np.exp(logs - top)
    total = shares.sum(axis=0)
    return shares / total, top + np.log(total)


def _memories(logs: Doubles) -> Doubles:
    """[2, expert, rank, row]: how well each did beside the others, over all the earlier columns and in the last."""
    last = np.zeros_like(logs)
    last[:, 1:] = np.log(_softmax(logs[:, :-1])[0] + LEAST_SHARE)
    return np.stack([np.cumsum(last, axis=1), last])


class Gate(NamedTuple):
    biases: Doubles  # [expert, rank], and -inf where an expert is absent
    memories: Doubles  # [2, rank]

    def _logits(self, memories: Doubles) -> Doubles:
        return (
            self.biases[:, :, None] + self.memories[0, :, None] * memories[0] + self.memories[1, :, None] * memories[1]
        )


def fit_gate(logs: Doubles, weights: Doubles, n_steps: int = 12) -> Gate:
    """Newton's method on held-out rows, for all conditionals at once, under a bound on the curvature."""
    n_experts, n_ranks, _ = logs.shape
    is_present, memories = np.isfinite(logs).any(axis=2), _memories(logs)
    priors = np.r_[np.full(n_experts, _BIAS_PRIOR), _MEMORY_PRIOR, _MEMORY_PRIOR]
    values = np.zeros((n_ranks, n_experts + 2))

    def gate(values: Doubles) -> Gate:
        return Gate(np.where(is_present, values[:, :n_experts].T, -np.inf), values[:, n_experts:].T.copy())

    def assess(values: Doubles) -> tuple[Doubles, Doubles]:
        """Each conditional's penalised log-likelihood, and each row's slopes, [rank, value, row]."""
        logits = gate(values)._logits(memories)
        (before, total), (after, joint) = _softmax(logits), _softmax(logits + logs)
        slopes = np.concatenate([after - before, ((after - before) * memories).sum(axis=1)]).transpose(1, 0, 2)
        return np.einsum("jn,n->j", joint - total, weights) - (priors * values**2).sum(axis=1) / 2, slopes

    (merits, slopes), reach = assess(values), np.ones(n_ranks)
    for _ in range(n_steps):
        curvature = np.einsum("jan,jbn->jab", slopes * weights, slopes) + np.diag(priors)
        step = np.linalg.solve(curvature, (np.einsum("jan,n->ja", slopes, weights) - priors * values)[:, :, None])[
            :, :, 0
        ]
        trial = values + (reach / np.maximum(np.abs(step).max(axis=1) / 2, 1))[:, None] * step
        new_merits, new_slopes = assess(trial)
        is_better = new_merits > merits
        values[is_better], merits[is_better], slopes[is_better] = (
            trial[is_better],
            new_merits[is_better],
            new_slopes[is_better],
        )
        reach = np.where(is_better, np.minimum(2 * reach, 1), reach / 3)
    return gate(values)
