"""Weighted draws of a row's unknown cells.

Each order proposes by drawing the unknown cells and keeping the known ones, and a proposal may look ahead. A draw is
weighted by the model over the average of all the proposals, so one that suits the row is enough.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fastbode_kernels.layout import Doubles, Integers
from fastbode_kernels.table_seam import ANY_BUT_THE_LAST, Request, TableDevice

from ..model import noise
from ..model.average import Model, log_sum

FEWEST_EFFECTIVE = 10  # draws, under which an answer warns
_PROPOSED_SHARE, _EVENNESS = 0.5, 0.5


class Question(NamedTuple):
    rows: Doubles
    wanted: NDArray[np.int8]  # 0 for a known cell; ANY_STATE; or ANY_BUT_THE_LAST, for one that is not a gap
    keys: noise.Keys
    is_shown: bool = False  # the user gets one of the draws, so none may hold a withheld level

    def take(self, which: Any) -> "Question":
        return Question(self.rows[which], self.wanted[which], self.keys[which], self.is_shown)


class Draws(NamedTuple):
    places: Integers  # in the question
    rows: Doubles  # [place, draw, column]
    weights: Doubles  # [place, draw]; each place's sum to 1
    evidence: Doubles  # the log-probability of the known cells


Reducer: TypeAlias = Callable[[Draws], None]


def blocks(places: Integers, size: int) -> list[Integers]:
    return [places[first : first + max(size, 1)] for first in range(0, len(places), max(size, 1))]


def effective_sizes(weights: Doubles) -> Doubles:
    return 1 / np.einsum("np,np->n", weights, weights)


def _proposed(model: Model, question: Question, rows: Doubles, keys: noise.Keys) -> tuple[Doubles, Doubles]:
    """Fill in the proposal's columns. Return its points, and the log-density of each row's known ones."""
    assert model.proposal
    proposal, (n_rows, count) = model.proposal, keys.shape
    points, is_unknown = proposal.points(question.rows)[0], question.wanted[:, proposal.columns] != 0
    drawn, known = np.repeat(points[:, None], count, axis=1), np.empty(n_rows)
    patterns, labels = np.unique(is_unknown, axis=0, return_inverse=True)
    for label, pattern in enumerate(patterns):
        own = np.flatnonzero(labels.ravel() == label)
        drawn[np.ix_(own, np.arange(count), np.flatnonzero(pattern))], known[own] = proposal.draw(
            points[own], pattern, keys[own]
        )
    numbers = proposal.numbers(drawn.reshape(n_rows * count, -1)).reshape(drawn.shape)
    rows[:, :, proposal.columns] = np.where(is_unknown[:, None], numbers, rows[:, :, proposal.columns])
    return drawn, known


def _propose(
    model: Model, device: TableDevice, question: Question, keys: noise.Keys, is_proposed: bool
) -> tuple[Doubles, Doubles]:
    """A draw and its log-weight for each key, [row, draw]."""
    (n_rows, count), dim = keys.shape, len(model.marginals)
    rows, wanted = np.repeat(question.rows[:, None], count, axis=1), np.repeat(question.wanted[:, None], count, axis=1)
    n_proposed = int(is_proposed * _PROPOSED_SHARE * count)
    shares = (1 - _EVENNESS) * model.weights + _EVENNESS / len(model.weights)
    is_unknown, has_value = (wanted != 0).reshape(-1, dim).T, (wanted == ANY_BUT_THE_LAST).reshape(-1, dim).T
    if n_proposed and model.proposal:
        proposal, own = model.proposal, np.s_[:, :n_proposed]
        drawn, known = _proposed(model, question, rows[own], keys[own])
        wanted[:, :n_proposed, proposal.columns] = 0
    rows = rows.reshape(-1, dim)
    device.draw(model.packed, rows, Request(keys.ravel(), wanted.reshape(-1, dim), _EVENNESS, False, question.is_shown))
    logs = model.by_cell(device, rows)
    weights = model.average(logs[:, 0].sum(axis=1))
    parts = [np.where(is_unknown, cells - present * has_value, 0) for cells, present in logs]
    proposals = [
        np.log(share * (1 - n_proposed / count)) + part.sum(axis=0) for share, part in zip(shares, parts, strict=True)
    ]
    if n_proposed:
        (middles, halves, sizes), is_open = proposal.points(rows), is_unknown[proposal.columns].T
        spread = np.transpose(
            [noise.uniforms(keys.ravel(), noise.LEVEL, rank) for rank in range(len(proposal.columns))]
        )
        points, are_numbers = middles + is_open * halves * (2 * spread - 1), proposal.are_numbers(rows).all(axis=1)
        points.reshape(n_rows, count, -1)[own] = drawn
        # The proposal's point may have been moved by a bound, or have fallen on a point mass.
        is_lost = (np.abs(points - middles) > 1.001 * halves + 1e-7 * (np.abs(middles) + proposal.scales)).any(axis=1)
        weights[(is_lost | ~are_numbers) & (np.arange(len(rows)) % count < n_proposed)] = -np.inf
        ahead = proposal.log_density(points) - np.repeat(known, count) + (sizes * is_open).sum(axis=1)
        ahead = np.where(are_numbers, ahead + np.log(n_proposed / count), -np.inf)
        proposals += [
            ahead + np.log(share) + np.delete(part, proposal.columns, axis=0).sum(axis=0)
            for share, part in zip(shares, parts, strict=True)
        ]
    for marginal, values, is_drawn in zip(model.marginals, rows.T, is_unknown, strict=True):
        low = np.flatnonzero(is_drawn & (values < marginal.least))
        low = low[marginal.is_number(values[low])]  # a point mass at 0 lies below the least number
        values[low] = marginal.reflected(values[low])  # only now, so that the weights are exact
    return rows.reshape(n_rows, count, dim), (weights - log_sum(np.array(proposals))).reshape(n_rows, count)


def weigh(
    model: Model,
    device: TableDevice,
    question: Question,
    reduce: Reducer,
    counts: tuple[int, int],
    is_enough: Callable[[Doubles], NDArray[np.bool_]],
) -> Doubles:
    """Give each row's draws to `reduce`, and return their effective numbers.

    A row gets the first of `counts`, which doubles, up to the second, until its weights are enough.
    """
    sizes, (fewest, most), step = np.zeros(len(question.keys)), counts, 2 * model.chunk * device.chunk_factor
    is_proposed = (
        model.proposal.helps(question.rows, question.wanted != 0) if model.proposal else np.zeros(len(sizes), bool)
    )

    def add(places: Integers, rows: Doubles, logs: Doubles) -> None:
        part, count = question.take(places), max(2 * logs.shape[1], fewest)
        keys = noise.children(part.keys[:, None], np.arange(logs.shape[1], count))
        found = [
            _propose(model, device, part, keys[:, at : at + step], is_proposed[places[0]])
            for at in range(0, keys.shape[1], step)
        ]
        rows, logs = (np.concatenate(each, axis=1) for each in zip((rows, logs), *found, strict=True))
        weights = np.exp(logs - logs.max(axis=1, keepdims=True))
        weights /= weights.sum(axis=1, keepdims=True)
        if (done := is_enough(weights) | (count >= most)).any():
            sizes[places[done]] = effective_sizes(weights[done])
            reduce(Draws(places[done], rows[done], weights[done], log_sum(logs[done], 1) - np.log(count)))
        for own in blocks(np.flatnonzero(~done), step // count):
            add(places[own], rows[own], logs[own])

    def work(places: Integers) -> None:
        add(places, np.empty((len(places), 0, len(model.marginals))), np.empty((len(places), 0)))

    # Rows with the same unknown columns share the proposal's work.
    order = np.lexsort(question.wanted.T != 0)
    groups = [order[is_proposed[order] == side] for side in (False, True)]
    device.map(work, [own for group in groups for own in blocks(group, step // fewest)])
    return sizes
