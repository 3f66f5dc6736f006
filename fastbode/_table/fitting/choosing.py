"""Choose the experts that earn their scoring time on held-out rows, and fit the gate that blends them.

Each of a bag's mixtures is an expert of its own. Their plain average would weight them by Bayes' rule, which commits
too soon: on ten real tables, half the components under the gate scored as well.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastbode_kernels.layout import Doubles, Integers
from fastbode_kernels.models.table.layout import FAR

from ..._core.weights import dot
from ..model.experts import Boosted
from ..model.gate import Gate, fit_gate
from ..model.marginals import RAW, TRANSFORMS
from ..model.mixtures import MixtureExpert
from ..model.orderings import blended_ranks
from .batch import Batch

MOST_MIXTURES = 8
# Nats that an expert must add to a row at an effort of 1: a mixture, each of its components, and a network's weight.
_MIXTURE_PRICE, _COMPONENT_PRICE, _WEIGHT_PRICE = 0.001, 1.5e-5, 1.5e-7
_NETWORK_LUCK = 2.0  # nats in all: the same rows stopped the networks and chose their rounds, and so flatter them
_MOST_VALUES, _FEWEST_ROWS = (
    1_000_000,
    2000,
)  # of the held-out log-densities; they judge only a few numbers a conditional


class Choice(NamedTuple):
    networks: tuple[Boosted, ...]
    mixtures: list[int]
    gate: Gate


def _losses(likelihoods: Doubles, weights: Doubles) -> Doubles:
    """[expert, rank]: what a row loses without each, under the fixed weights that EM finds."""
    shares = np.full(likelihoods.shape[:2], 1 / len(likelihoods))
    for _ in range(15):
        totals = np.einsum("ej,ejn->jn", shares, likelihoods)
        shares = (shares * np.einsum("ejn,jn->ej", likelihoods, weights / totals) + 1) / (weights.sum() + len(shares))
    parts = shares[:, :, None] * likelihoods
    without = np.log(np.maximum(1 - parts / parts.sum(axis=0), 1e-6))
    return np.log1p(-shares) - np.einsum("ejn,n->ej", without, weights) / weights.sum()


def _as_independent(weights: Doubles, units: Integers, scores: Doubles) -> Doubles:
    """The weights, shrunk as far as the rows of a unit score alike. Near-copies would otherwise overrule the priors."""
    errors = weights * (scores - dot(weights, scores) / weights.sum())
    alone = dot(errors, errors)
    together = np.square(np.bincount(np.unique(units, return_inverse=True)[1], errors)).sum()
    return weights * (alone / together if together > alone else 1)


def choose(networks: Sequence[Boosted], mixtures: Sequence[MixtureExpert], held_out: Batch, effort: float) -> Choice:
    ranks, kept = blended_ranks(networks, mixtures), list(range(len(mixtures)))
    shape = len(held_out.encoder.marginals), len(TRANSFORMS) + len(mixtures)
    logs = held_out.trace(networks, mixtures, experts=shape[0] * shape[1]).experts.reshape(*shape, -1)[ranks]
    logs = np.ascontiguousarray(np.where(logs > -FAR["float64"], logs, -np.inf).transpose(1, 0, 2))
    weights = held_out.weights[: max(_MOST_VALUES // max(logs[:, :, 0].size, 1), _FEWEST_ROWS)]
    logs, sizes = logs[:, :, : len(weights)], np.array([len(expert.mixture.weights) for expert in mixtures])
    likelihoods = np.exp(np.maximum(logs - logs.max(axis=0), -50))
    weights = _as_independent(weights, held_out.units[: len(weights)], np.maximum(logs.max(axis=0), -1e3).sum(axis=0))

    def experts() -> list[int]:
        return [*TRANSFORMS, *(len(TRANSFORMS) + index for index in kept)]

    losses = _losses(likelihoods, weights)
    while kept:
        gains = losses[len(TRANSFORMS) :].sum(axis=1)
        worst = int(np.argmin((gains + 0.003) / (sizes[kept] + 8)))  # for its cost
        price = (_MIXTURE_PRICE + _COMPONENT_PRICE * sizes[kept[worst]]) / effort
        doubt = _NETWORK_LUCK / weights.sum() if len(kept) == 1 else 0
        if gains[worst] + doubt > price and len(kept) <= MOST_MIXTURES:
            break
        del kept[worst]
        losses = _losses(likelihoods[experts()], weights)

    chosen = []
    for expert in networks:
        size = sum(len(stage.network.weights) for stage in expert.stages)
        price = _WEIGHT_PRICE * size / effort + _NETWORK_LUCK / weights.sum()
        if expert.transform == RAW and losses[RAW, place := ranks.index(expert.rank)] < price:
            logs[RAW, place] = -np.inf
        else:
            chosen.append(expert)
    places = [ranks.index(rank) for rank in blended_ranks(chosen, [mixtures[index] for index in kept])]
    return Choice(tuple(chosen), kept, fit_gate(logs[experts()][:, places], weights))
