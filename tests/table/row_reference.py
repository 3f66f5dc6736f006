"""A table model's whole row in plain NumPy float64, from the fitted objects and none of the kernels."""

import math
from types import SimpleNamespace

import numpy as np
from scipy import special

from fastbode._table.conditionals import logistic_shapes
from fastbode._table.margins import RAW_VIEW, SCORE_VIEW, UNHEARD_OF, VIEWS
from fastbode_kernels.links import sources

from . import reference


def _scores(scores, x):
    """The integral of a slope that is linear between the knots, and that slope."""
    knots, slopes, values = scores
    before, slope = np.maximum(np.searchsorted(knots, x, "right") - 1, 0), np.interp(x, knots, slopes)
    return values[before] + (x - knots[before]) * (slopes[before] + slope) / 2, slope


def _log_of_steps(distance):
    return -np.log(np.maximum(distance, 1) * (np.maximum(distance, 1) + 1))


def _split(margin, x):
    """Each value's state, its level, and the log of its share in that state."""
    (values, states, shares, spares), step = margin.listed, margin.column.step
    if not len(values):
        return np.zeros(len(x), int), np.zeros(len(x), int), np.zeros(len(x))
    totals = np.bincount(states, shares + spares)[states]
    if margin.is_category:
        codes = x.astype(int)
        return states[codes], margin.levels[codes], np.log(((shares + spares) / totals)[codes])
    nearest = np.abs(x[:, None] - values).argmin(axis=1)
    is_listed, own = np.abs(x - values[nearest]) <= margin.tolerances[nearest], np.log((shares / totals)[nearest])
    if margin.has_number:
        return (state := np.where(is_listed, states[nearest], 0)), state, np.where(is_listed, own, 0)
    below, unit = np.maximum(np.searchsorted(values, x) - 1, 0), step or np.ptp(values) / len(values) or 1
    distance = np.abs(x - values[below]) / unit
    tail = _log_of_steps(np.rint(distance)) if step else _log_of_steps(distance + 1) - math.log(unit)
    spare = np.log(np.where(x > values[below], (spares / totals)[below], UNHEARD_OF) + 1e-300)
    return (state := states[np.where(is_listed, nearest, below)]), state, np.where(is_listed, own, spare + tail)


def _cell(margin, x):
    """`ends` is [view, 2, row]: those of the number's cell, or the number twice."""
    is_gap, column = np.isnan(x), margin.column
    x = np.where(is_gap, np.nan_to_num(margin.stand_in), x)
    state, level, log_share = _split(margin, x)
    ends, slopes, is_floor = np.tile(x, (2, 2, 1)), np.ones((2, len(x))), np.zeros(len(x), bool)
    if margin.has_cells:
        number, (places, widths) = np.rint((x - margin.origin) / column.step), margin.heaps
        is_floor, is_below = number <= margin.floor, (number < margin.floor) & (state == 0)
        log_share = log_share + np.where(is_below, math.log(UNHEARD_OF) + _log_of_steps(margin.floor - number), 0)
        edges = np.maximum(number, margin.floor) + np.array([[-0.5], [0.5]])
        ends[RAW_VIEW], stretched = (
            margin.origin + column.step * edges,
            edges + (edges[..., None] > places) @ (widths - 1),
        )
        ends[SCORE_VIEW] = _scores(margin.scores, stretched)[0] if margin.scores else stretched
    elif margin.scores:
        ends[SCORE_VIEW], slopes[SCORE_VIEW] = _scores(margin.scores, x)
    state, level = (np.where(is_gap, margin.n_states - 1, each) for each in (state, level))
    return SimpleNamespace(
        is_gap=is_gap, is_number=margin.has_number & (state == 0) & ~is_gap, state=state, level=level,
        log_share=log_share * ~is_gap, ends=ends, slopes=slopes, is_floor=is_floor,
    )  # fmt: skip


def _targets(encoder, view, link, cell, centred):
    """As a head takes them; the log of their slope or width; and the feature."""
    margin, gain, weights = encoder.margins[link], encoder.gains[view, link], encoder.residuals[view, link]
    if margin.column.is_circular:
        step, period = margin.column.step, margin.column.high - margin.column.low
        turn = (cell.ends[RAW_VIEW].mean(axis=0) - margin.limits[0] + step / 2) / period % 1
        return np.array([turn, 0 * turn + step / 2 / period][: 1 + bool(step)]), math.log((step or 1) / period), 1
    errors = weights[:link] @ centred[view, :link] + weights[link] * (cell.ends[view] - encoder.centres[view, link])
    low, high = gain * np.arcsinh(errors)
    feature = (low + high) / 2 * ~cell.is_gap
    if not margin.has_cells:
        return low[None], np.log(gain * weights[link] * cell.slopes[view] / np.hypot(1, errors[0])), feature
    low = np.where(cell.is_floor, np.minimum(-60, high - 1), low)
    return np.array([high + low, high - low]) / 2, np.log(high - low + 1e-300), feature


def _features(encoder, link, cell, target):
    margin, found = encoder.margins[link], []
    if margin.has_number:
        if margin.column.is_circular:
            turn, sizes = (
                _targets(encoder, SCORE_VIEW, link, cell, None)[0][0],
                2**0.5 * 0.8 ** np.arange(encoder.n_octaves + 1),
            )
        else:
            score = cell.ends[SCORE_VIEW].mean(axis=0).clip(-4, 4)
            turn, sizes = special.expit(1.7 * score) - 0.5, 0.8 ** np.arange(1, encoder.n_octaves + 1)
            found += [target, score]
        found += [size * wave(math.tau * 2**i * turn) for i, size in enumerate(sizes) for wave in (np.sin, np.cos)]
        found = [each * ~cell.is_gap for each in found]
    if margin.state_scores is not None:
        found.append(margin.state_scores[cell.state])
    states = range(margin.n_states - encoder.n_indicators[link], margin.n_states)
    return found + [(cell.state == state) - margin.state_shares[state] for state in states]


def _network(encoder, expert, features, cells, targets):
    """The log of the mean density over the target, and the state's log-probability."""
    number, state = 0, 0
    for network, head, gathers in expert.stages:
        levels = [
            cells[link].level + start for link, start in zip(gathers, encoder.table_starts(gathers), strict=False)
        ]
        outputs = reference.outputs(network.widths, network.weights, features[sources(network)], levels)
        if len(head.priors):
            state = reference.state_logs(head, outputs)[cells[expert.link].state, range(outputs.shape[1])]
        if head.shapes_number:
            logs, *targets = reference.results(head, outputs, targets)
            number = number + logs
    return number, state


def _mixture(expert, link, margin, cell, centred, centre):
    mixture, points = expert.mixture, centred[expert.view, : expert.dim]
    if margin.has_cells:
        shapes, (low, high) = (
            np.transpose(logistic_shapes(np.minimum(mixture.df + link, 1e6))),
            cell.ends[expert.view] - centre,
        )
        ends = np.array(
            [np.where(cell.is_floor, -1e12 * mixture.scale_matrices[:, link, link].max() ** 0.5, low), high]
        )
        return reference.cell_conditionals(mixture, shapes, points, ends, link)
    before = special.logsumexp(reference.marginal_terms(mixture, points, link), axis=0) if link else 0
    after = special.logsumexp(reference.marginal_terms(mixture, points, link + 1), axis=0)
    return after - before + np.log(cell.slopes[expert.view])


def _order(links, rows):
    """[link, row]"""
    encoder, (n_rows, dim), n_experts = links.encoder, rows.shape, len(VIEWS) + len(links.mixtures)
    cells = [_cell(margin, rows[:, column]) for margin, column in zip(encoder.margins, links.order, strict=True)]
    features, centred = np.zeros((len(encoder.feature_centres), n_rows)), np.zeros((len(VIEWS), dim, n_rows))
    squares, total, last, found = np.full((len(VIEWS), n_rows), 0.1), 0, 0, []
    for link, (margin, cell) in enumerate(zip(encoder.margins, cells, strict=True)):
        logs, own, encoded = np.full((n_experts, n_rows), -np.inf), cell.log_share, [(None, 0, 0)] * 2
        is_line = margin.has_number and not margin.column.is_circular
        for view in VIEWS:
            features[encoder.spread_feature(view, link)] = np.log(squares[view] / (encoder.slots[link] + 0.1))
            centred[view, link] = (cell.ends[view].mean(axis=0) - encoder.centres[view, link]) * ~cell.is_gap * is_line
            if margin.has_number:
                encoded[view] = _targets(encoder, view, link, cell, centred)
                squares[view] += np.square(encoded[view][2])
        for expert in (expert for expert in links.networks if expert.link == link):
            targets, log_slopes, _ = encoded[expert.view]
            number, state = _network(encoder, expert, features, cells, targets)
            logs[expert.view], own = np.where(cell.is_number, number + log_slopes, 0), own + state
        for place, expert in enumerate(links.mixtures, len(VIEWS)):
            if link < expert.dim:
                logs[place] = _mixture(expert, link, margin, cell, centred, encoder.centres[expert.view, link])
        if link in links.blended:
            biases, memories = (part[:, links.blended.index(link)] for part in links.gate)
            priors = special.log_softmax(biases[:, None] + memories[0] * total + memories[1] * last, axis=0)
            found.append(own + special.logsumexp(priors + logs, axis=0))
            total = total + (last := np.log(special.softmax(logs, axis=0) + math.exp(-8)))
        else:
            found.append(own + logs[SCORE_VIEW])
        if new := _features(encoder, link, cell, encoded[SCORE_VIEW][2]):
            features[encoder.starts[link] : encoder.starts[link + 1]] = new
        if is_line:
            features[encoder.target_feature(RAW_VIEW, link)] = encoded[RAW_VIEW][2]
    return np.array(found)


def logpdf(model, rows):
    """For rows within the bounds, which have gaps only where the model does."""
    with np.errstate(divide="ignore", invalid="ignore"):
        totals = [_order(links, rows).sum(axis=0) for links in model.orders]
    return special.logsumexp(totals, axis=0, b=model.weights[:, None])
