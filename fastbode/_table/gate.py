"""Blend a link's experts, with weights that follow how well each explained the row's earlier columns.

The weights depend on earlier columns only, so the blend is as exactly normalised as its experts.
"""

import math
from typing import NamedTuple

import numpy as np

from fastbode_kernels.cpu import link_rows
from fastbode_kernels.layout import Doubles

_LEAST_SHARE = math.exp(-8)  # one column cannot count against an expert by more than this
_BIAS_PRIOR, _MEMORY_PRIOR = 0.1, 20.0  # ridge penalties, in rows


def _softmax(logs: Doubles) -> tuple[Doubles, Doubles]:
    """Over the first axis: the shares, and the log of the sum."""
    top = logs.max(axis=0)
    shares = np.exp(logs - top)
    total = shares.sum(axis=0)
    return shares / total, top + np.log(total)


def records(logs: Doubles) -> Doubles:
    """How well each expert did beside the others, from their log-densities; -inf marks an absent one."""
    return np.log(_softmax(logs)[0] + _LEAST_SHARE)


def _memories(logs: Doubles) -> Doubles:
    """[2, expert, link, row]: the sum of the records before each link, and the last of them."""
    last = np.zeros_like(logs)
    last[:, 1:] = records(logs[:, :-1])
    return np.stack([np.cumsum(last, axis=1), last])


class Gate(NamedTuple):
    biases: Doubles  # [expert, link], and -inf where an expert is absent
    memories: Doubles  # [2, link]

    def weights(self, link: int, total: Doubles, last: Doubles) -> Doubles:
        return _softmax(self.biases[:, link, None] + self.memories[0, link] * total + self.memories[1, link] * last)[0]

    def _logits(self, memories: Doubles) -> Doubles:
        return (
            self.biases[:, :, None] + self.memories[0, :, None] * memories[0] + self.memories[1, :, None] * memories[1]
        )

    def blend(self, logs: Doubles) -> Doubles:
        """From [expert, link, padded row] to [link, padded row]."""
        link_rows.blend(*map(np.ascontiguousarray, self), _LEAST_SHARE, logs, out := np.empty(logs.shape[1:]))
        return out

    def slopes(self, logs: Doubles) -> Doubles:
        """The derivatives of a row's log-density in `logs`."""
        logits = self._logits(_memories(logs))
        by_logs = _softmax(logits + logs)[0]
        by_logits = (by_logs - _softmax(logits)[0])[:, 1:]
        by_records = np.cumsum((by_logits * self.memories[0, 1:, None])[:, ::-1], axis=1)[:, ::-1]
        shares = _softmax(logs[:, :-1])[0]
        by_shares = (by_records + by_logits * self.memories[1, 1:, None]) * shares / (shares + _LEAST_SHARE)
        by_logs[:, :-1] += by_shares - shares * by_shares.sum(axis=0)
        return by_logs


def fit_gate(logs: Doubles, weights: Doubles, n_steps: int = 12) -> Gate:
    """Newton's method on held-out rows, for all links at once, under a bound on the curvature."""
    n_experts, n_links, _ = logs.shape
    is_present, memories = np.isfinite(logs).any(axis=2), _memories(logs)
    priors, values = (
        np.r_[np.full(n_experts, _BIAS_PRIOR), _MEMORY_PRIOR, _MEMORY_PRIOR],
        np.zeros((n_links, n_experts + 2)),
    )

    def gate(values: Doubles) -> Gate:
        return Gate(np.where(is_present, values[:, :n_experts].T, -np.inf), values[:, n_experts:].T.copy())

    def assess(values: Doubles) -> tuple[Doubles, Doubles]:
        """Each link's penalised log-likelihood, and each row's slopes, [link, value, row]."""
        logits = gate(values)._logits(memories)
        (before, total), (after, joint) = _softmax(logits), _softmax(logits + logs)
        slopes = np.concatenate([after - before, ((after - before) * memories).sum(axis=1)]).transpose(1, 0, 2)
        return np.einsum("jn,n->j", joint - total, weights) - (priors * values**2).sum(axis=1) / 2, slopes

    (merits, slopes), reach = assess(values), np.ones(n_links)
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
