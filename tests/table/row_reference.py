"""A table model's whole row in plain NumPy float64, from the fitted objects and none of the kernels."""

import math
from types import SimpleNamespace

import numpy as np
from scipy import special

from fastbode._table.model.marginals import RAW, SCORES, TRANSFORMS, UNHEARD_OF
from fastbode._table.model.mixtures import logistic_shapes
from fastbode_kernels.table_seam import sources

from . import reference


def _scores(scores, x):
    """The integral of a slope that is linear between the knots, and that slope."""
    knots, slopes, values = scores
    before, slope = np.maximum(np.searchsorted(knots, x, "right") - 1, 0), np.interp(x, knots, slopes)
    return values[before] + (x - knots[before]) * (slopes[before] + slope) / 2, slope


def _log_of_steps(distance):
    return -np.log(np.maximum(distance, 1) * (np.maximum(distance, 1) + 1))


def _split(marginal, x):
    """Each value's state, its level, and the log of its share in that state."""
    (values, states, shares, spares), step = marginal.listed, marginal.column.step
    if not len(values):
        return np.zeros(len(x), int), np.zeros(len(x), int), np.zeros(len(x))
    totals = np.bincount(states, shares + spares)[states]
    if marginal.is_category:
        codes = x.astype(int)
        return states[codes], marginal.levels[codes], np.log(((shares + spares) / totals)[codes])
    nearest = np.abs(x[:, None] - values).argmin(axis=1)
    is_listed, own = np.abs(x - values[nearest]) <= marginal.tolerances[nearest], np.log((shares / totals)[nearest])
    if marginal.has_number:
        return (state := np.where(is_listed, states[nearest], 0)), state, np.where(is_listed, own, 0)
    below, unit = np.maximum(np.searchsorted(values, x) - 1, 0), step or np.ptp(values) / len(values) or 1
    distance = np.abs(x - values[below]) / unit
    tail = _log_of_steps(np.rint(distance)) if step else _log_of_steps(distance + 1) - math.log(unit)
    spare = np.log(np.where(x > values[below], (spares / totals)[below], UNHEARD_OF) + 1e-300)
    return (state := states[np.where(is_listed, nearest, below)]), state, np.where(is_listed, own, spare + tail)


def _cell(marginal, x):
    """`ends` is [transform, 2, row]: those of the number's cell, or the number twice."""
    is_gap, column = np.isnan(x), marginal.column
    x = np.where(is_gap, np.nan_to_num(marginal.stand_in), x)
    state, level, log_share = _split(marginal, x)
    ends, slopes, is_floor = np.tile(x, (2, 2, 1)), np.ones((2, len(x))), np.zeros(len(x), bool)
    if marginal.has_cells:
        number, (places, widths) = np.rint((x - marginal.origin) / column.step), marginal.spikes
        is_floor, is_below = number <= marginal.floor, (number < marginal.floor) & (state == 0)
        log_share = log_share + np.where(is_below, math.log(UNHEARD_OF) + _log_of_steps(marginal.floor - number), 0)
        edges = np.maximum(number, marginal.floor) + np.array([[-0.5], [0.5]])
        ends[RAW], stretched = (
            marginal.origin + column.step * edges,
            edges + (edges[..., None] > places) @ (widths - 1),
        )
        ends[SCORES] = _scores(marginal.scores, stretched)[0] if marginal.scores else stretched
    elif marginal.scores:
        ends[SCORES], slopes[SCORES] = _scores(marginal.scores, x)
    state, level = (np.where(is_gap, marginal.n_states - 1, each) for each in (state, level))
    return SimpleNamespace(
        is_gap=is_gap, is_number=marginal.has_number & (state == 0) & ~is_gap, state=state, level=level,
        log_share=log_share * ~is_gap, ends=ends, slopes=slopes, is_floor=is_floor,
    )  # fmt: skip


def _targets(encoder, transform, rank, cell, centred):
    """As a head takes them; the log of their slope or width; and the feature."""
    marginal, gain, weights = (
        encoder.marginals[rank],
        encoder.gains[transform, rank],
        encoder.residuals[transform, rank],
    )
    if marginal.column.is_circular:
        step, period = marginal.column.step, marginal.column.high - marginal.column.low
        turn = (cell.ends[RAW].mean(axis=0) - marginal.limits[0] + step / 2) / period % 1
        return np.array([turn, 0 * turn + step / 2 / period][: 1 + bool(step)]), math.log((step or 1) / period), 1
    errors = weights[:rank] @ centred[transform, :rank] + weights[rank] * (
        cell.ends[transform] - encoder.centres[transform, rank]
    )
    low, high = gain * np.arcsinh(errors)
    feature = (low + high) / 2 * ~cell.is_gap
    if not marginal.has_cells:
        return low[None], np.log(gain * weights[rank] * cell.slopes[transform] / np.hypot(1, errors[0])), feature
    low = np.where(cell.is_floor, np.minimum(-60, high - 1), low)
    return np.array([high + low, high - low]) / 2, np.log(high - low + 1e-300), feature


def _features(encoder, rank, cell, target):
    marginal, found = encoder.marginals[rank], []
    if marginal.has_number:
        if marginal.column.is_circular:
            turn, sizes = (
                _targets(encoder, SCORES, rank, cell, None)[0][0],
                2**0.5 * 0.8 ** np.arange(encoder.n_octaves + 1),
            )
        else:
            score = cell.ends[SCORES].mean(axis=0).clip(-4, 4)
            turn, sizes = special.expit(1.7 * score) - 0.5, 0.8 ** np.arange(1, encoder.n_octaves + 1)
            found += [target, score]
        found += [size * wave(math.tau * 2**i * turn) for i, size in enumerate(sizes) for wave in (np.sin, np.cos)]
        found = [each * ~cell.is_gap for each in found]
    if marginal.state_scores is not None:
        found.append(marginal.state_scores[cell.state])
    states = range(marginal.n_states - encoder.n_indicators[rank], marginal.n_states)
    return found + [(cell.state == state) - marginal.state_shares[state] for state in states]


def _network(encoder, expert, features, cells, targets):
    """The log of the mean density over the target, and the state's log-probability."""
    number, state = 0, 0
    for network, head, gathers in expert.stages:
        levels = [
            cells[rank].level + start for rank, start in zip(gathers, encoder.table_starts(gathers), strict=False)
        ]
        outputs = reference.outputs(network.widths, network.weights, features[sources(network)], levels)
        if len(head.priors):
            state = reference.state_logs(head, outputs)[cells[expert.rank].state, range(outputs.shape[1])]
        if head.shapes_number:
            logs, *targets = reference.results(head, outputs, targets)
            number = number + logs
    return number, state


def _mixture(expert, rank, marginal, cell, centred, centre):
    mixture, points = expert.mixture, centred[expert.transform, : expert.dim]
    if marginal.has_cells:
        shapes, (low, high) = (
            np.transpose(logistic_shapes(np.minimum(mixture.df + rank, 1e6))),
            cell.ends[expert.transform] - centre,
        )
        ends = np.array(
            [np.where(cell.is_floor, -1e12 * mixture.scale_matrices[:, rank, rank].max() ** 0.5, low), high]
        )
        return reference.cell_conditionals(mixture, shapes, points, ends, rank)
    before = special.logsumexp(reference.marginal_terms(mixture, points, rank), axis=0) if rank else 0
    after = special.logsumexp(reference.marginal_terms(mixture, points, rank + 1), axis=0)
    return after - before + np.log(cell.slopes[expert.transform])


def _order(ordering, rows):
    """[rank, row]"""
    encoder, (n_rows, dim), n_experts = ordering.encoder, rows.shape, len(TRANSFORMS) + len(ordering.mixtures)
    cells = [
        _cell(marginal, rows[:, column]) for marginal, column in zip(encoder.marginals, ordering.order, strict=True)
    ]
    features, centred = np.zeros((len(encoder.feature_centres), n_rows)), np.zeros((len(TRANSFORMS), dim, n_rows))
    squares, total, last, found = np.full((len(TRANSFORMS), n_rows), 0.1), 0, 0, []
    for rank, (marginal, cell) in enumerate(zip(encoder.marginals, cells, strict=True)):
        logs, own, encoded = np.full((n_experts, n_rows), -np.inf), cell.log_share, [(None, 0, 0)] * 2
        is_line = marginal.has_number and not marginal.column.is_circular
        for transform in TRANSFORMS:
            features[encoder.spread_feature(transform, rank)] = np.log(squares[transform] / (encoder.slots[rank] + 0.1))
            centred[transform, rank] = (
                (cell.ends[transform].mean(axis=0) - encoder.centres[transform, rank]) * ~cell.is_gap * is_line
            )
            if marginal.has_number:
                encoded[transform] = _targets(encoder, transform, rank, cell, centred)
                squares[transform] += np.square(encoded[transform][2])
        for expert in (expert for expert in ordering.networks if expert.rank == rank):
            targets, log_slopes, _ = encoded[expert.transform]
            number, state = _network(encoder, expert, features, cells, targets)
            logs[expert.transform], own = np.where(cell.is_number, number + log_slopes, 0), own + state
        for place, expert in enumerate(ordering.mixtures, len(TRANSFORMS)):
            if rank < expert.dim:
                logs[place] = _mixture(expert, rank, marginal, cell, centred, encoder.centres[expert.transform, rank])
        if rank in ordering.blended:
            biases, memories = (part[:, ordering.blended.index(rank)] for part in ordering.gate)
            priors = special.log_softmax(biases[:, None] + memories[0] * total + memories[1] * last, axis=0)
            found.append(own + special.logsumexp(priors + logs, axis=0))
            total = total + (last := np.log(special.softmax(logs, axis=0) + math.exp(-8)))
        else:
            found.append(own + logs[SCORES])
        if new := _features(encoder, rank, cell, encoded[SCORES][2]):
            features[encoder.starts[rank] : encoder.starts[rank + 1]] = new
        if is_line:
            features[encoder.target_feature(RAW, rank)] = encoded[RAW][2]
    return np.array(found)


def logpdf(model, rows):
    """For rows within the bounds, which have gaps only where the model does."""
    with np.errstate(divide="ignore", invalid="ignore"):
        totals = [_order(ordering, rows).sum(axis=0) for ordering in model.orders]
    return special.logsumexp(totals, axis=0, b=model.weights[:, None])
