"""Weighted draws of a row's unknown cells.

Each order proposes by drawing the unknown cells and keeping the known ones, and a proposal may look ahead. A draw is
weighted by the model over the average of all the proposals, so one that suits the row is enough. A cell that a later
formula pins is mostly solved for, and otherwise drawn.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fastbode_kernels.layout import Doubles, Integers
from fastbode_kernels.table_seam import ANY_BUT_THE_LAST, Request, TableDevice

from ..model import noise
from ..model.average import Model, log_sum
from .solving import broken_cells, log_heights, pinned
from .uncertainty import Tilt

_LAST_RESORT, _TOO_FEW = 8192, 4  # draws, for a row that has under so many effective ones
_PROPOSED_SHARE, _EVENNESS = 0.5, 0.5
_SOLVING = 1000  # the first rank of its uniforms


class Question(NamedTuple):
    rows: Doubles
    wanted: NDArray[np.int8]  # 0 for a known cell; ANY_STATE; or ANY_BUT_THE_LAST, for one that is not a gap
    keys: noise.Keys
    is_shown: bool = False  # the user gets one of the draws, so none may hold a withheld level
    tilt: Tilt | None = None

    def take(self, which: Any) -> "Question":
        return self._replace(rows=self.rows[which], wanted=self.wanted[which], keys=self.keys[which])


class Budget(NamedTuple):
    """A row's draws double, from the fewest to the most, until enough are effective and they pass the test."""

    fewest: int
    effective: int
    most: int
    test: Callable[[Doubles], Any] = lambda weights: True


class Draws(NamedTuple):
    places: Integers  # in the question
    rows: Doubles  # [place, draw, column]
    weights: Doubles  # [place, draw]; each place's sum to 1
    evidence: Doubles  # [member, place]: the log-probability of the known cells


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
    drawn, known = proposal.draw(points, is_unknown, keys)
    numbers = proposal.numbers(drawn.reshape(n_rows * count, -1)).reshape(drawn.shape)
    rows[:, :, proposal.columns] = np.where(is_unknown[:, None], numbers, rows[:, :, proposal.columns])
    return drawn, known


def _draw_coarse(model: Model, rows: Doubles, wanted: NDArray[np.int8], keys: noise.Keys) -> Doubles:
    """Fill in the inputs of few values where a finer one can then be solved for. Return the log-probability of that."""
    logs, is_unknown = np.zeros(len(rows)), wanted != 0
    free = [column for column in model.solved_shares if not model.marginals[column].formulas]
    for column in (column for column in free if is_unknown[:, column].any()):
        marginal, is_linked = model.marginals[column], model.are_linked[column]
        if marginal.has_number or marginal.has_gaps:
            continue
        finer = [other for other in free if is_linked[other] and model.marginals[other].has_number]
        is_open = is_unknown[:, column] & is_unknown[:, finer].any(axis=1)
        is_open &= ~is_unknown[:, [target for target, _ in model.chains[column]]].all(axis=1)
        shares = marginal.listed.shares / marginal.listed.shares.sum()
        picks = np.searchsorted(np.cumsum(shares)[:-1], noise.uniforms(keys[is_open], noise.LEVEL, _SOLVING + column))
        rows[is_open, column], wanted[is_open, column] = marginal.listed.values[picks], 0
        logs[is_open] += np.log(shares[picks])
    return logs


def _pins(
    model: Model, number: int, rows: Doubles, is_unknown: NDArray[np.bool_]
) -> Iterator[tuple[int, Integers, Doubles]]:
    """A column, the draws in which it is pinned under that order, given the cells drawn before it, and its stretch."""
    ranks = np.array(model.orders[number].encoder.ranks)
    for column in model.solved_shares:
        if (own := np.flatnonzero(is_unknown[:, column])).size:
            ends = pinned(model, rows[own], is_unknown[own] & (ranks >= ranks[column]), column)
            is_pinned = ends[1] + model.marginals[column].column.step > ends[0]
            yield column, own[is_pinned], ends[:, is_pinned]


def _draw(model: Model, device: TableDevice, rows: Doubles, request: Request, shares: Doubles) -> None:
    """Each pass settles one more pinned cell, and draws the later ones again. The same keys repeat the earlier ones."""
    device.draw(model.packed, rows, request)
    is_unknown, keys, places = request.wanted != 0, request.keys, np.arange(len(rows))
    numbers, settled = (
        np.searchsorted(np.cumsum(shares)[:-1], noise.uniforms(keys, noise.CHOICE)),
        request.wanted.copy(),
    )
    for _ in range(is_unknown[:, [*model.solved_shares]].sum(axis=1).max(initial=0)):
        new, wanted = rows[places], request.wanted[places]
        for number in range(len(shares)):
            among = np.flatnonzero(numbers[places] == number)
            for column, own, (first, last) in _pins(model, number, new[among], is_unknown[places[among]]):
                own, marginal, step = among[own], model.marginals[column], model.marginals[column].column.step
                chance, along = (
                    noise.uniforms(keys[places[own]], noise.PROPOSAL, _SOLVING + 2 * column + i) for i in (0, 1)
                )
                is_solved = chance < model.solved_shares[column]
                new[own[is_solved], column] = marginal.snapped(first - step / 2 + along * (last - first + step))[
                    is_solved
                ]
                wanted[own[is_solved], column] = 0
        is_changed = ((new != rows[places]) & (new == new)).any(axis=1) | (wanted != settled[places]).any(axis=1)
        if not len(places := places[is_changed]):
            break
        new, settled[places] = new[is_changed], wanted[is_changed]
        device.draw(model.packed, new, request._replace(keys=keys[places], wanted=wanted[is_changed]))
        rows[places] = new


def _with_pins(model: Model, number: int, rows: Doubles, is_unknown: NDArray[np.bool_], logs: Doubles) -> Doubles:
    """Turn the [column, draw] log-probabilities of drawing each cell into those of proposing it."""
    for column, own, (first, last) in _pins(model, number, rows, is_unknown):
        x, step, share = rows[own, column], model.marginals[column].column.step, model.solved_shares[column]
        size = np.rint((last - first) / step) + 1 if step else last - first
        solved = np.where((x >= first - step / 2) & (x <= last + step / 2), np.log(share / size), -np.inf)
        logs[column, own] = np.logaddexp(np.log(1 - share) + logs[column, own], solved)
    return logs


def _propose(
    model: Model, device: TableDevice, question: Question, keys: noise.Keys, is_proposed: bool
) -> tuple[Doubles, Doubles]:
    """A draw for each key, [row, draw], and its log-weight under each member."""
    (n_rows, count), dim = keys.shape, len(model.marginals)
    rows, wanted = np.repeat(question.rows[:, None], count, axis=1), np.repeat(question.wanted[:, None], count, axis=1)
    n_proposed = int(is_proposed * _PROPOSED_SHARE * count)
    shares = (1 - _EVENNESS) * model.weights + _EVENNESS / len(model.weights)
    was_unknown = (wanted != 0).reshape(-1, dim)
    coarse = _draw_coarse(model, rows.reshape(-1, dim), wanted.reshape(-1, dim), keys.ravel())
    is_unknown, has_value = (wanted != 0).reshape(-1, dim).T, (wanted == ANY_BUT_THE_LAST).reshape(-1, dim).T
    if n_proposed and model.proposal:
        proposal, own = model.proposal, np.s_[:, :n_proposed]
        drawn, known = _proposed(model, question, rows[own], keys[own])
        wanted[:, :n_proposed, proposal.columns] = 0
    rows = rows.reshape(-1, dim)
    _draw(model, device, rows, Request(keys.ravel(), wanted.reshape(-1, dim), _EVENNESS, question.is_shown), shares)
    logs = model.by_cell(device, rows)
    for column, heights in log_heights(model, rows, is_unknown.T).items():
        logs[:, 0, column] += heights
    weights = model.by_member(np.log(model.weights)[:, None] + logs[:, 0].sum(axis=1)) - coarse
    if question.tilt:
        weights += question.tilt(rows, was_unknown)
    parts = [np.where(is_unknown, cells - present * has_value, 0) for cells, present in logs]
    parts = [_with_pins(model, number, rows, is_unknown.T, part) for number, part in enumerate(parts)]
    proposals = [
        np.log(share * (1 - n_proposed / count)) + part.sum(axis=0) for share, part in zip(shares, parts, strict=True)
    ]
    if n_proposed:
        (middles, halves, sizes), is_open = proposal.points(rows), is_unknown[proposal.columns].T
        spread = noise.uniforms(keys.reshape(-1, 1), noise.LEVEL, np.arange(len(proposal.columns)))
        points, are_numbers = middles + is_open * halves * (2 * spread - 1), proposal.are_numbers(rows).all(axis=1)
        points.reshape(n_rows, count, -1)[own] = drawn
        # The proposal's point may have been moved by a bound, or have fallen on a point mass.
        is_lost = (np.abs(points - middles) > 1.001 * halves + 1e-7 * (np.abs(middles) + proposal.scales)).any(axis=1)
        weights[:, (is_lost | ~are_numbers) & (np.arange(len(rows)) % count < n_proposed)] = -np.inf
        ahead = proposal.log_density(points) - np.repeat(known, count) + (sizes * is_open).sum(axis=1)
        ahead = np.where(are_numbers, ahead + np.log(n_proposed / count), -np.inf)
        proposals += [
            ahead + np.log(share) + np.delete(part, proposal.columns, axis=0).sum(axis=0)
            for share, part in zip(shares, parts, strict=True)
        ]
    return rows.reshape(n_rows, count, dim), (weights - log_sum(np.array(proposals))).T.reshape(n_rows, count, -1)


def weigh(model: Model, device: TableDevice, question: Question, budget: Budget, reduce: Reducer) -> Doubles:
    """Give each row's draws to `reduce`, and return their effective numbers."""
    sizes, step = np.zeros(len(question.keys)), 2 * model.chunk * device.chunk_factor
    fewest = 1 << (budget.fewest - 1).bit_length()
    is_proposed = (
        model.proposal.helps(question.rows, question.wanted != 0) if model.proposal else np.zeros(len(sizes), bool)
    )
    is_proposed &= ~question.wanted[:, [*model.solved_shares]].any(axis=1)

    def add(places: Integers, rows: Doubles, logs: Doubles) -> None:
        part, count = question.take(places), max(2 * logs.shape[1], fewest)
        keys = noise.spread(part.keys, logs.shape[1], count)
        found = [
            _propose(model, device, part, keys[:, at : at + step], is_proposed[places[0]])
            for at in range(0, keys.shape[1], step)
        ]
        rows, logs = (np.concatenate(each, axis=1) for each in zip((rows, logs), *found, strict=True))
        totals = np.maximum(log_sum(logs, 1), -1e300)
        weights = np.exp(logs - totals[:, None]).mean(axis=2)
        # Draws that all break a formula weigh alike, but one that kept it would outweigh them all.
        effective = effective_sizes(weights)
        if model.formulas:
            effective *= weights.sum(axis=1, where=~broken_cells(model, rows, part.wanted != 0, False).any(axis=2))
        done = (effective >= budget.effective) & budget.test(weights)
        done |= count >= np.where(effective < _TOO_FEW, max(_LAST_RESORT, budget.most), budget.most)
        if done.any():
            sizes[places[done]] = effective[done]
            reduce(Draws(places[done], rows[done], weights[done], totals[done].T - np.log(count)))
        for own in blocks(np.flatnonzero(~done), step // count):
            add(places[own], rows[own], logs[own])

    def work(places: Integers) -> None:
        add(places, np.empty((len(places), 0, len(model.marginals))), np.empty((len(places), 0, model.n_members)))

    groups = [np.flatnonzero(is_proposed == side) for side in (False, True)]
    device.map(work, [own for group in groups for own in blocks(group, step // fewest)])
    return sizes
