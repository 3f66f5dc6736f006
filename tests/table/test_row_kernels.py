"""The host's kernels for searching, encoding and blending, against NumPy in float64."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp, softmax

from fastbode._columns.scores import Scores, count_edges
from fastbode_kernels.cpu import link_rows
from fastbode_kernels.links import PADDING

N, NONE = 2 * PADDING, np.empty(0)


@pytest.mark.parametrize("n_edges", [0, 1, 2, 3, 7, 8, 100])
@pytest.mark.parametrize("n_points", [0, 1, 61])
def test_count_edges(n_edges, n_points):
    rng = np.random.default_rng(n_edges)
    edges = np.sort(rng.integers(-9, 9, n_edges)).astype(float)
    x = rng.choice(np.r_[-10:10:0.5, np.nan, np.inf, -np.inf], n_points)
    assert_array_equal(count_edges(edges, x), np.searchsorted(edges, x, "right"))


@pytest.mark.parametrize("n_knots", [2, 30])
def test_scores_integrate_their_slope(n_knots):
    rng = np.random.default_rng(0)
    scores = Scores.through(np.sort(rng.uniform(-3, 3, n_knots)), rng.uniform(0.1, 2, n_knots), -1.0)
    x = np.sort(np.r_[scores.knots, rng.uniform(-5, 5, 200)])
    slopes = np.interp(x, scores.knots, scores.slopes)
    areas = np.r_[0, np.cumsum(np.diff(x) * (slopes[1:] + slopes[:-1]) / 2)]
    values, found, bends = scores.apply(x)
    assert_allclose(values, areas - areas[x == scores.knots[0]] - 1, atol=1e-12)
    assert_allclose(found, slopes)
    assert_allclose(bends[:-1], np.diff(slopes) / np.diff(x), atol=1e-8)
    assert_allclose(scores.undo(values), x, atol=1e-12)


@pytest.mark.parametrize("has_cells", [False, True])
@pytest.mark.parametrize("has_marks", [False, True])
def test_encode_number(has_cells, has_marks):
    rng = np.random.default_rng(0)
    (centre, own, gain, bottom), weights = (constants := np.array([0.3, 1.7, 0.8, -60])), rng.normal(size=2)
    x, centred = np.r_[rng.standard_cauchy(N - 2), 1e140, -1e9], rng.normal(size=(3, N))
    halves, slopes = 10 ** rng.uniform(-13, 0, N), rng.uniform(0.1, 3, N)
    is_present, is_floor = (rng.random((2, N)) < [[0.8], [0.2]]) if has_marks else np.full((2, N), [[True], [False]])
    marks = (is_present * 1.0, is_floor * 1.0) if has_marks else (NONE, NONE)
    (errors, log_slopes), targets, feature = np.empty((2, N)), np.zeros((2, N), "f4"), np.empty(N, "f4")
    extents = (halves, NONE) if has_cells else (NONE, slopes)
    link_rows.encode_number(constants, weights, x, *extents, *marks, centred, errors, log_slopes, targets, feature)

    error = weights @ centred[:2] + own * (x - centre)
    middle = plain = gain * np.arcsinh(error)
    size = gain * own / np.hypot(1, error) * (2 * halves if has_cells else slopes)
    if has_cells:
        low, high = gain * np.arcsinh(error + own * halves * np.array([[-1], [1]]))
        plain, size = (low + high) / 2, np.where(size < 1e-6, size, high - low)
        size = np.where(is_floor, np.maximum(high - bottom, 1), size)
        middle = np.where(is_floor, high - size / 2, plain)
        assert_allclose(targets[1], size / 2, rtol=1e-5, atol=1e-37)
    assert_allclose(centred[2], (x - centre) * is_present)
    assert_allclose(errors, error)
    assert_allclose(log_slopes, np.log(size), atol=1e-5, rtol=0)
    assert_allclose([targets[0], feature], [middle, plain * is_present], rtol=1e-6)


@pytest.mark.parametrize("squash", [0.0, 1.7])
def test_waves(squash):
    x = np.random.default_rng(0).uniform(*((-4, 4) if squash else (0, 1)), N).astype("f4")
    link_rows.write_waves(x, squash, 1.5, 0.8, out := np.empty((12, N), "f4"))
    turns, octaves = 1 / (1 + np.exp(-squash * x.astype(float))) - 0.5 if squash else x, np.arange(6)[:, None]
    assert_allclose(out[1::2] + 1j * out[::2], 1.5 * 0.8**octaves * np.exp(2j * np.pi * 2**octaves * turns), atol=3e-5)


def test_blend():
    rng = np.random.default_rng(0)
    logs, biases = rng.normal(0, [[[1]], [[3]], [[300]]], (3, 9, N)) - 1e4, rng.normal(size=(3, 9))
    logs[0, 2:5], biases[0, 2:5], memories = -np.inf, -np.inf, rng.normal(size=(2, 9))
    link_rows.blend(biases, memories, 1e-3, logs, out := np.empty((9, N)))
    total = last = np.zeros((3, N))
    for link, own in enumerate(logs.transpose(1, 0, 2)):
        weights = softmax(biases[:, link, None] + memories[0, link] * total + memories[1, link] * last, axis=0)
        assert_allclose(out[link], logsumexp(own, axis=0, b=weights), atol=1e-5, rtol=0)
        total = total + (last := np.log(softmax(own, axis=0) + 1e-3))
