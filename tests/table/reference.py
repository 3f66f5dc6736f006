"""The table model's operations in plain NumPy and SciPy float64."""

import itertools

import numpy as np
from scipy import special

from fastbode_kernels.table_seam import GAUSSIANS, LOG_DEVIATIONS


def outputs(widths, weights, inputs, levels=()):
    """`inputs` is [input, row]."""
    values, start = np.asarray(inputs, float).T, 0
    for layer, (n_in, n_out) in enumerate(itertools.pairwise(widths)):
        block = np.asarray(weights[start : start + (n_in + 1) * n_out], float).reshape(n_in + 1, n_out)
        values, start = (np.maximum(values, 0) if layer else values) @ block[:-1] + block[-1], start + block.size
        for own in () if layer else levels:
            table = np.asarray(weights, float)[sum((a + 1) * b for a, b in itertools.pairwise(widths)) :]
            values = values + table.reshape(-1, n_out)[own]
    return values.T


def _gaussians(head, outputs):
    logits, means, log_deviations = np.split(outputs[: 3 * head.n_gaussians], 3)
    return logits, np.clip(means, head.low, head.high), np.exp(np.clip(log_deviations, *LOG_DEVIATIONS))


def _mass_below(x, logits, means, deviations):
    return (np.exp(logits) * special.ndtr((x - means) / deviations)).sum(axis=0)


def at_points(head, outputs, targets):
    """The log-density and the distribution function."""
    outputs, targets = np.asarray(outputs, float), np.asarray(targets, float)
    if head.kind == GAUSSIANS:
        logits, means, deviations = parts = _gaussians(head, outputs)
        below, share, top = (_mass_below(x, *parts) for x in (head.low, targets, head.high))
        terms = logits - ((targets - means) / deviations) ** 2 / 2 - np.log(np.sqrt(2 * np.pi) * deviations)
        logs = np.logaddexp.reduce(terms) - np.log(top - below)
        return np.stack([logs, (share - below) / (top - below)])
    knots, heights = head.knots.astype(float), np.exp(outputs.T)
    places, total = np.minimum(knots, targets[:, None]), np.trapezoid(heights, knots)
    along = np.array([np.interp(own, knots, row) for own, row in zip(places, heights, strict=True)])
    return np.stack([np.log(along[:, -1] / total), np.trapezoid(along, places) / total])


def results(head, outputs, targets):
    """For points or cells."""
    if len(targets) == 1:
        return at_points(head, outputs, targets[0])
    outputs, (middle, half) = np.asarray(outputs, float), np.asarray(targets, float)
    below, above = (at_points(head, outputs, x)[1] for x in (middle - half, middle + half))
    logs = np.log(np.maximum(above - below, 1e-300))
    if head.kind == GAUSSIANS:  # again, in a way that holds in the far tails
        logits, means, deviations = parts = _gaussians(head, outputs)
        inner, outer = (special.log_ndtr((side * half - abs(middle - means)) / deviations) for side in (1, -1))
        total = _mass_below(head.high, *parts) - _mass_below(head.low, *parts)
        logs = np.logaddexp.reduce(logits + inner + np.log(-np.expm1(outer - inner))) - np.log(total)
    logs = np.where(half > 1e-11, logs - np.log(2 * half), at_points(head, outputs, middle)[0])
    return np.stack([logs, (below + above) / 2, (above - below) / 2])


def state_logs(head, outputs):
    logits = np.asarray(outputs, float)[3 * head.n_gaussians :] + head.priors[:, None]
    return special.log_softmax(np.maximum(logits - logits.max(axis=0), -30), axis=0)


def cut(head, ends):
    """With each row's own ends, where the head has any."""
    if not len(ends):
        return head
    low, high = (np.where(np.isfinite(own), rows, own) for rows, own in zip(ends, (head.low, head.high), strict=True))
    return head._replace(low=low, high=high)


def loss(head, outputs, targets, states):
    logs = results(head, outputs, targets)[0] * (states == 0) if head.n_gaussians or head.kind != GAUSSIANS else 0
    return -logs - (state_logs(head, outputs)[states, range(len(states))] if len(head.priors) else 0)


def marginal_terms(mixture, points, count):
    """[component, row]: each component's weighted log-density of the first `count` columns."""
    factors, df = np.linalg.cholesky(mixture.scale_matrices[:, :count, :count]), mixture.df[:, None]
    squares = np.square(np.linalg.inv(factors) @ (points[:count] - mixture.means[:, :count, None])).sum(axis=1)
    scales = np.log(mixture.weights) - np.log(np.einsum("kii->ki", factors)).sum(axis=1)
    constants = special.gammaln((df + count) / 2) - special.gammaln(df / 2) - count / 2 * np.log(df * np.pi)
    return scales[:, None] + constants - (df + count) / 2 * np.log1p(squares / df)


def cell_conditionals(mixture, shapes, points, ends, column):
    """The log-probability of the cell between `ends`, with each component's logistic stand-in for its conditional."""
    before = marginal_terms(mixture, points, column) if column else np.log(mixture.weights)[:, None]
    masses = []
    for mean, scale, df, (slope, bend) in zip(mixture.means, mixture.scale_matrices, mixture.df, shapes, strict=True):
        factor = np.linalg.cholesky(scale)
        white = np.linalg.solve(factor, points - mean[:, None])
        z = white[column] + (ends - points[column]) / factor[column, column]
        z /= np.sqrt((1 + (white[:column] ** 2).sum(axis=0) / df) / (1 + column / df))
        odds = slope * z + bend * z**3
        masses.append(np.abs(np.diff(special.expit(-odds * np.sign(odds.sum(axis=0))), axis=0)[0]))
    return np.log((special.softmax(before, axis=0) * masses).sum(axis=0) + 1e-300)


def differences(function, values, step=1e-6):
    """The derivatives of each row's result in that row's values, which are [value, row]."""
    values = np.asarray(values, float)
    shifts = step * np.eye(len(values))[:, :, None]
    return np.array([(function(values + shift) - function(values - shift)) / (2 * step) for shift in shifts])
