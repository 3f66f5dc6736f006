"""A table model's whole row in plain NumPy float64, from the fitted objects and none of the kernels."""

import math
from types import SimpleNamespace

import numpy as np
from scipy import special

from fastbode._table.model.marginals import RAW, SCORES, TRANSFORMS, UNHEARD_OF
from fastbode._table.model.mixtures import logistic_shapes
from fastbode_kernels.models.table import layout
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


def _positions(marginal, edges):
    """Of the edges between cells, once each cell has its width."""
    (period, starts, widths, _), (places, spikes) = marginal.pattern, marginal.spikes

    def plain(edges):
        if not period:
            return edges
        bounds = np.r_[starts, period]
        totals = np.r_[0, np.cumsum(np.diff(bounds) * widths)]
        return edges - (edges + 0.5) % period + np.interp((edges + 0.5) % period, bounds, totals)

    return plain(edges) + (edges[..., None] > places) @ (spikes - plain(places + 0.5) + plain(places - 0.5))


def _transformed(marginal, x):
    """[transform, 2, row]: the ends of the number's cell, or the number twice. Then the slopes, and the floor."""
    ends, slopes, is_floor = np.tile(x, (2, 2, 1)), np.ones((2, len(x))), np.zeros(len(x), bool)
    if marginal.has_cells:
        number = np.rint((x - marginal.origin) / marginal.column.step)
        edges, is_floor = np.maximum(number, marginal.floor) + np.array([[-0.5], [0.5]]), number <= marginal.floor
        ends[RAW], stretched = marginal.origin + marginal.column.step * edges, _positions(marginal, edges)
        ends[SCORES] = _scores(marginal.scores, stretched)[0]
        ends[SCORES, 1] = np.maximum(ends[SCORES, 1], ends[SCORES, 0] + 1e-14)
    elif marginal.scores:
        ends[SCORES], slopes[SCORES] = _scores(marginal.scores, x)
    return ends, slopes, is_floor


def _ranges(encoder, rank, rows):
    """[2, row]: that of any value, and that of a number. Then whether the orders leave no number."""
    marginal, step = encoder.marginals[rank], encoder.marginals[rank].column.step
    values, own = (np.tile(np.c_[list(ends)], len(rows)) for ends in (marginal.support, marginal.number_limits))
    for other, is_upper, scale, offset in marginal.orders:
        if other in encoder.order[:rank]:
            end = scale * rows[:, other] + offset
            if step:
                cells = (end - marginal.origin) / step
                end = marginal.origin + step * (np.floor(cells + 1e-3) if is_upper else np.ceil(cells - 1e-3))
            values[int(is_upper)] = (np.fmin if is_upper else np.fmax)(values[int(is_upper)], end)
    numbers = np.array([np.maximum(own[0], values[0]), np.minimum(own[1], values[1])])
    is_empty = numbers[1] - numbers[0] <= -step / 2
    if marginal.has_cells:  # point masses may have taken every cell
        cells = np.rint((numbers.clip(-1e15, 1e15) - marginal.origin) / step)
        is_empty |= np.diff(_positions(marginal, cells + np.array([[-0.5], [0.5]])), axis=0)[0] < 1e-9
    return values, np.where(is_empty, own, numbers), is_empty


def _term(term, rows):
    x, y = rows[:, term.column], rows[:, term.second]
    if term.shape == layout.LOOKUP:
        return np.array([dict(term.entries.T.tolist()).get(key, np.nan) for key in x.tolist()])
    return {layout.PLAIN: x, layout.LOG: np.log(x), layout.SQUARE: x**2, layout.TIMES: x * y, layout.OVER: x / y}[
        term.shape
    ]


def _formulas(marginal, rows, x, values):
    """[formula, row]: whether each has a value in the range, and its probability of `x`."""
    step, possible, hits = marginal.column.step, [], []
    for formula in marginal.formulas:
        guess = formula.constant + sum(term.weight * _term(term, rows) for term in formula.terms)
        guess = marginal.origin + step * np.floor((guess - marginal.origin) / step + 0.500001) if step else guess
        given, near = guess + step * np.arange(-formula.slack, formula.slack + 1)[:, None], step / 2 + formula.tolerance
        shares = formula.misses[:, None] * (
            np.isfinite(given) & (given > values[0] - near) & (given < values[1] + near)
        )
        possible.append(shares.any(axis=0))
        hits.append((shares * (np.abs(given - x) < near)).sum(axis=0) / (shares.sum(axis=0) + 1e-300))
    return np.reshape(possible, (-1, len(x))).astype(bool), np.reshape(hits, (-1, len(x)))


def _masks(encoder, rank, values, is_empty, possible):
    """[label, row]: what the rules add to the logits."""
    marginal, is_outside = encoder.marginals[rank], np.zeros((encoder.marginals[rank].n_states, len(is_empty)), bool)
    if encoder.limits(rank):
        listed, spare = marginal.listed.values[:, None], marginal.column.step / 2
        is_outside[0], is_outside[marginal.listed.states] = (
            is_empty,
            (listed < values[0] - spare) | (listed > values[1] + spare),
        )
    is_certain = np.array([formula.is_certain for formula in marginal.formulas], bool)[:, None]
    ruled_out, n_own = -14 * (possible & is_certain).any(axis=0), marginal.n_states - marginal.has_gaps
    formulas = np.where(possible, ruled_out * ~is_certain, -60)
    return np.r_[-60 * is_outside[:n_own] + ruled_out, formulas, 0 * is_outside[n_own:]]


def _cell(encoder, rank, rows):
    marginal, x = encoder.marginals[rank], rows[:, encoder.order[rank]]
    (values, numbers, is_empty), is_gap, step = _ranges(encoder, rank, rows), np.isnan(x), marginal.column.step
    possible, hits = _formulas(marginal, rows, x, values)
    x = np.where(is_gap, np.nan_to_num(marginal.stand_in), x)
    state, level, log_share = _split(marginal, x)
    is_number = marginal.has_number & (state == 0) & ~is_gap
    within = np.where(is_number & (not marginal.column.is_circular), x.clip(*numbers), x)
    if (is_past := np.abs(x - within) > 0.999 * step).any():
        steps = np.abs(x - within) / step if step else np.abs(x - within) * np.median(marginal.scores.slopes) + 1
        log_share = log_share + is_past * (math.log(UNHEARD_OF) + _log_of_steps(steps))
    ends, slopes, is_floor = _transformed(marginal, within)
    (lows, _, has_floor), (highs, *_) = (_transformed(marginal, end.clip(-1e15, 1e15)) for end in numbers)
    is_open = np.isinf(numbers) | [has_floor, np.zeros(len(x), bool)]
    cuts = np.where(
        is_open | marginal.column.is_circular, [[-np.inf], [np.inf]], np.stack([lows[:, 0], highs[:, 1]], axis=1)
    )
    state, level = (np.where(is_gap, marginal.n_states - 1, each) for each in (state, level))
    return SimpleNamespace(
        is_gap=is_gap, is_number=is_number, state=state, level=level, log_share=log_share * ~is_gap, ends=ends,
        slopes=slopes, is_floor=is_floor, cuts=cuts, is_end=np.abs(within - numbers) < step / 2, hits=hits,
        masks=_masks(encoder, rank, values, is_empty, possible),
    )  # fmt: skip


def _targets(encoder, transform, rank, cell, centred):
    """As a head takes them; the log of their slope or width; the feature; and where the Gaussians are cut."""
    marginal, gain = encoder.marginals[rank], encoder.gains[transform, rank]
    weights, centre = encoder.residuals[transform, rank], encoder.centres[transform, rank]
    if marginal.column.is_circular:
        step, period = marginal.column.step, marginal.column.high - marginal.column.low
        turn = (cell.ends[RAW].mean(axis=0) - marginal.limits[0] + step / 2) / period % 1
        return np.array([turn, 0 * turn + step / 2 / period][: 1 + bool(step)]), math.log((step or 1) / period), 1, None
    ends = np.r_[cell.ends[transform], cell.cuts[transform]]
    errors = weights[:rank] @ centred[transform, :rank] + weights[rank] * (ends - centre)
    low, high, *cuts = gain * np.arcsinh(errors)
    feature = (low + high) / 2 * ~cell.is_gap
    if not marginal.has_cells:
        return low[None], np.log(gain * weights[rank] * cell.slopes[transform] / np.hypot(1, errors[0])), feature, cuts
    low = np.where(cell.is_floor, np.minimum(-60, high - 1), low)
    shift = np.nan_to_num((cuts[0] + cuts[1]) / 2 * np.minimum(1 - 0.01 / (cuts[1] - cuts[0]), 0), posinf=0, neginf=0)
    low, high, *cuts = shift + np.maximum(0.01 / (cuts[1] - cuts[0]), 1) * np.array([low, high, *cuts])
    return np.array([high + low, high - low]) / 2, np.log(high - low + 1e-300), feature, cuts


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


def _network(encoder, expert, features, cells, targets, cuts):
    """The log of the mean density over the target, and the labels' log-probabilities."""
    number, labels = 0, None
    for network, head, gathers in expert.stages:
        levels = [
            cells[rank].level + start for rank, start in zip(gathers, encoder.table_starts(gathers), strict=False)
        ]
        outputs = reference.outputs(network.widths, network.weights, features[sources(network)], levels)
        if len(head.priors):
            outputs[3 * head.n_gaussians :] += cells[expert.rank].masks
            labels = reference.state_logs(head, outputs)
        if head.n_gaussians:
            head = head._replace(low=cuts[0], high=cuts[1])
        if head.shapes_number:
            logs, *targets = reference.results(head, outputs, targets)
            number = number + logs
    return number, labels


def _mixture(expert, rank, marginal, cell, centred, centre):
    mixture, points = expert.mixture, centred[expert.transform, : expert.dim]
    if marginal.has_cells:
        shapes, (low, high) = (
            np.transpose(logistic_shapes(np.minimum(mixture.df + rank, 1e6))),
            cell.ends[expert.transform] - centre,
        )
        far = 1e12 * mixture.scale_matrices[:, rank, rank].max() ** 0.5
        ends = np.where(cell.is_end, [[-far], [far]], [low, high])
        return reference.cell_conditionals(mixture, shapes, points, ends, rank)
    before = special.logsumexp(reference.marginal_terms(mixture, points, rank), axis=0) if rank else 0
    x, cuts = points[rank], (cell.cuts[expert.transform] - centre).clip(-1e100, 1e100)
    terms = [reference.marginal_terms(mixture, points, rank + 1)]
    for cut in cuts:
        stretch, image = 1 / np.maximum(1 - np.abs(cut - x) / (cuts[1] - cuts[0]), 1e-7), points.copy()
        image[rank] = cut + (cut - x) * stretch
        terms.append(reference.marginal_terms(mixture, image, rank + 1) + 2 * np.log(stretch))
    after = special.logsumexp(terms, axis=(0, 1))
    return after - before + np.log(cell.slopes[expert.transform])


def _order(ordering, rows):
    """[rank, row]"""
    encoder, (n_rows, dim), n_experts = ordering.encoder, rows.shape, len(TRANSFORMS) + len(ordering.mixtures)
    cells = [_cell(encoder, rank, rows) for rank in range(dim)]
    features, centred = np.zeros((len(encoder.feature_centres), n_rows)), np.zeros((len(TRANSFORMS), dim, n_rows))
    squares, total, last, found = np.full((len(TRANSFORMS), n_rows), 0.1), 0, 0, []
    for rank, (marginal, cell) in enumerate(zip(encoder.marginals, cells, strict=True)):
        logs, own, encoded = np.full((n_experts, n_rows), -np.inf), cell.log_share, [(None, 0, 0, None)] * 2
        given = np.zeros(n_rows)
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
            targets, log_slopes, _, cuts = encoded[expert.transform]
            number, labels = _network(encoder, expert, features, cells, targets, cuts)
            logs[expert.transform] = np.where(cell.is_number, number + log_slopes, 0)
            if labels is not None:
                own = own + labels[cell.state + cell.is_gap * len(cell.hits), range(n_rows)]
                given = (np.exp(labels[marginal.n_states - marginal.has_gaps :][: len(cell.hits)]) * cell.hits).sum(
                    axis=0
                )
        for place, expert in enumerate(ordering.mixtures, len(TRANSFORMS)):
            if rank < expert.dim:
                logs[place] = _mixture(expert, rank, marginal, cell, centred, encoder.centres[expert.transform, rank])
        if marginal.is_given:
            found.append(np.zeros(n_rows))
        elif rank in ordering.blended:
            biases, memories = (part[:, ordering.blended.index(rank)] for part in ordering.gate)
            priors = special.log_softmax(biases[:, None] + memories[0] * total + memories[1] * last, axis=0)
            found.append(own + special.logsumexp(priors + logs, axis=0))
            total = total + (last := np.log(special.softmax(logs, axis=0) + math.exp(-8)))
        else:
            is_density = (given > 0) & cell.is_number & (not marginal.has_cells)
            found.append(np.logaddexp(np.where(is_density, -np.inf, own + logs[SCORES]), np.log(given)))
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
