"""The table model's kernels against the float64 reference."""

import itertools
import math
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

from fastbode import Mixture
from fastbode._core.checks import frozen
from fastbode._core.devices import open_link_device
from fastbode._table.conditionals import Conditionals
from fastbode._table.experts import link_network, tilt_head
from fastbode_kernels.links import (
    ANY_BUT_THE_LAST,
    ANY_STATE,
    GAUSSIANS,
    KNOTS,
    N_KNOTS,
    PADDING,
    Course,
    Inputs,
    Lessons,
)
from fastbode_kernels.seam import Adam

from . import reference

DEVICE, N_ROWS = open_link_device(), 3 * PADDING
UNCUT = tilt_head(False)._replace(kind=GAUSSIANS, low=-math.inf, high=math.inf, n_gaussians=16)
PRIORS = frozen([0.3, -1, 0, -4, 1], np.float32)
HEADS = {
    "free": UNCUT, "half-line": UNCUT._replace(low=-0.7, n_gaussians=5), "interval": UNCUT._replace(low=-0.7, high=1.2),
    "tilt": tilt_head(False), "circle": tilt_head(True),
}  # fmt: skip
each_head = pytest.mark.parametrize("head", HEADS.values(), ids=HEADS)
each_shape = pytest.mark.parametrize("widths", [(1, 32, 32, 48), (9, 5, 19, 32), (130, 64, 64, 48)], ids=str)
each_mixture = pytest.mark.parametrize(("size", "dim"), [(1, 1), (7, 3), (70, 11)])


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def normal(rng, *shape):
    return rng.standard_normal(shape, np.float32)


def some_cells(rng, head, reach=3):
    """From the whole range down to a millionth of it."""
    low, high = max(head.low, -reach), min(head.high, reach)
    half = (high - low) / 2 * 10 ** rng.uniform(-6, 0, N_ROWS)
    return np.array([rng.uniform(low + half, high - half), half], np.float32)


def some_targets(rng, head):
    return rng.uniform(max(head.low, -3), min(head.high, 3), N_ROWS).astype(np.float32)


def some_weights(rng, widths):
    return np.concatenate([normal(rng, (a + 1) * b) / math.sqrt(a + 1) for a, b in itertools.pairwise(widths)])


def some_mixture(rng, size, dim, stepped=()):
    """The kernels' marginals are in units of each column's widest peak, so those logs come with it."""
    roots = rng.normal(size=(size, dim, dim + 2)) / math.sqrt(dim)
    mixture = Mixture(
        rng.dirichlet(np.ones(size)), rng.normal(size=(size, dim)), roots @ roots.transpose(0, 2, 1),
        rng.choice([4, 30, np.inf], size),
    )  # fmt: skip
    expert = Conditionals(0, mixture, [SimpleNamespace(has_cells=column in stepped) for column in range(dim)])
    return mixture, expert.prefixes, np.cumsum(np.log(expert.units), axis=0), rng.normal(0, 2, (dim, N_ROWS))


@each_shape
def test_outputs_and_input_slopes(rng, widths):
    weights, values = some_weights(rng, widths), normal(rng, widths[0], N_ROWS)
    network, by_outputs = link_network(widths, weights), normal(rng, widths[-1], N_ROWS)
    # A link reads only the first features of the table.
    inputs = Inputs(np.r_[values[:-1], np.full((3, N_ROWS), np.nan, np.float32)], values[-1])
    assert_allclose(DEVICE.outputs(network, inputs), reference.outputs(widths, weights, values), atol=2e-5)

    slopes = Inputs(*map(np.ones_like, inputs))
    DEVICE.add_input_slopes(network, inputs, by_outputs, slopes)
    wanted = reference.differences(lambda x: (by_outputs * reference.outputs(widths, weights, x)).sum(0), values, 1e-8)
    assert_allclose(np.r_[slopes.features[:-3], [slopes.extra]], 1 + wanted, atol=1e-4)
    assert (slopes.features[-3:] == 1).all()


@each_head
def test_a_head_its_slopes_and_its_quantiles(rng, head):
    outputs, targets, by = normal(rng, head.n_outputs, N_ROWS), some_targets(rng, head), normal(rng, 2, N_ROWS)
    assert_allclose(DEVICE.head(head, outputs, targets[None]), reference.at_points(head, outputs, targets), atol=2e-5)

    wanted = reference.differences(
        lambda x: (by * reference.at_points(head, x[:-1], x[-1])).sum(0), [*outputs, targets], 1e-7
    )
    by_outputs, by_targets = DEVICE.head_slopes(head, outputs, targets, by)
    assert_allclose([*by_outputs, by_targets], wanted, rtol=1e-3, atol=1e-4)

    shares = np.r_[1e-6, 1 - 1e-6, rng.random(N_ROWS - 2)].astype(np.float32)
    assert_allclose(reference.at_points(head, outputs, DEVICE.quantiles(head, outputs, shares))[1], shares, atol=2e-5)


@each_head
@pytest.mark.parametrize("reach", [3, 60])
def test_a_head_on_cells(rng, head, reach):
    outputs, cells = normal(rng, head.n_outputs, N_ROWS), some_cells(rng, head, reach)
    found, wanted = DEVICE.head(head, outputs, cells), reference.results(head, outputs, cells)
    assert_allclose(found[0], wanted[0], rtol=1e-4, atol=2e-3 if head.kind == KNOTS else 2e-4)
    assert_allclose(found[1:], wanted[1:], atol=2e-5)


@pytest.mark.parametrize("n_gaussians", [0, 3])
def test_states_are_scored_and_drawn(rng, n_gaussians):
    head = UNCUT._replace(n_gaussians=n_gaussians, priors=PRIORS)
    outputs, uniforms = normal(rng, head.n_outputs, N_ROWS), rng.random(N_ROWS, np.float32)
    given, logs = rng.choice([ANY_STATE, ANY_BUT_THE_LAST, *range(5)], N_ROWS), reference.state_logs(head, outputs)
    totals = np.exp(logs).cumsum(axis=0)
    wanted = np.where(given < 0, (totals < uniforms * totals[np.minimum(given, -1), range(N_ROWS)]).sum(axis=0), given)
    found = DEVICE.states(head, outputs, given.astype(np.float32), uniforms)
    assert_allclose(found, [wanted, logs[wanted, range(N_ROWS)], np.log(totals[-2])], atol=1e-5)


MIXED = {name: HEADS[name]._replace(n_gaussians=3, priors=PRIORS) for name in ("free", "interval")}
MIXED["levels"] = UNCUT._replace(n_gaussians=0, priors=PRIORS)


@pytest.mark.parametrize("name", [*HEADS, *(f"{name} cells" for name in MIXED)])
def test_training_is_adamw_on_the_log_loss(rng, name):
    head, lasso = (HEADS[name], 0.0) if name in HEADS else (MIXED[name.split()[0]], 2.0)
    widths, rates, decay = (4, 6, 5, head.n_outputs), np.array([0.01, 0.02]), 0.3
    head = head._replace(basis=frozen(normal(rng, N_KNOTS, N_KNOTS) / 6, np.float32))
    weights, values, targets = some_weights(rng, widths), normal(rng, widths[0], N_ROWS), some_targets(rng, head)[None]
    targets, states = some_cells(rng, head) if lasso else targets, rng.integers(-3, 5, N_ROWS).clip(0)
    states *= head.kind == KNOTS or len(head.priors) > 0
    picks = rng.integers(N_ROWS, size=(len(rates), PADDING), dtype=np.int32)
    state, features = np.zeros((3, len(weights)), np.float32), np.zeros((N_ROWS + PADDING, 5), np.float32)
    state[0], features[:N_ROWS, :3] = weights, values[:-1].T
    adam = Adam(PADDING, 0.9, 0.99, decay, 0, 0)
    given = Inputs(features, values[-1]), Lessons(targets, states.astype("f4")), picks, adam, lasso, rates
    DEVICE.train_heads([Course(link_network(widths, weights), state, head, *given)])

    def slope(weights, rows):
        def run(weights):
            outputs = reference.outputs(widths, weights.ravel(), values[:, rows])
            return head.basis.T @ outputs if head.kind == KNOTS else outputs

        by_outputs = reference.differences(
            lambda x: reference.loss(head, x, targets[:, rows], states[rows]), run(weights), 1e-4
        )
        return reference.differences(lambda w: (by_outputs * run(w)).sum() / len(rows), weights[:, None])

    wanted, first, second = weights.astype(float), 0, 0
    for step, (rate, rows) in enumerate(zip(rates, picks, strict=True), 1):
        gradient = slope(wanted, rows)
        first, second = 0.9 * first + 0.1 * gradient, 0.99 * second + 0.01 * gradient**2
        wanted -= rate * (first / (1 - 0.9**step) / (np.sqrt(second / (1 - 0.99**step)) + 1e-8) + decay * wanted)
        inputs = wanted[: widths[0] * widths[1]].reshape(widths[:2])
        inputs *= np.maximum(1 - rate * lasso / np.linalg.norm(inputs, axis=1, keepdims=True), 0)
    assert_allclose(state[1], first, rtol=1e-3, atol=2e-5)
    # Adam divides by the gradient's size, which magnifies the rounding of a tiny one.
    assert_allclose(state[0, second > 1e-9], wanted[second > 1e-9], atol=1e-4)


@each_mixture
def test_marginals_and_their_slopes(rng, size, dim):
    mixture, prefixes, units, points = some_mixture(rng, size, dim)
    found, by = DEVICE.marginals(prefixes, points), rng.normal(size=points.shape)
    assert_allclose(found - units, reference.marginals(mixture, points), rtol=1e-5, atol=1e-4)
    if size < 10:
        wanted = reference.differences(lambda x: (by * reference.marginals(mixture, x)).sum(0), points)
        assert_allclose(DEVICE.marginal_slopes(prefixes, points, found, by), wanted, rtol=1e-3, atol=1e-3)


@each_mixture
def test_conditionals_at_once_and_one_at_a_time(rng, size, dim):
    mixture, prefixes, units, points = some_mixture(rng, size, dim, stepped := range(0, dim, 2))
    points, units = points / 4, np.diff(units, axis=0, prepend=0)
    offsets = 10 ** rng.uniform(-6, 1, (dim, 1, N_ROWS)) * np.array([[-1], [1]])
    reaches = (offsets / np.exp(units)[:, None]).astype(np.float32)
    whole, distances = DEVICE.conditionals(prefixes, points, reaches), np.zeros((3, size, PADDING), np.float32)
    for column, wanted in enumerate(np.diff(reference.marginals(mixture, points), axis=0, prepend=0) + units):
        if column in stepped:
            ends = points[column] + offsets[column]
            wanted = reference.cell_conditionals(mixture, prefixes.shapes[column], points, ends, column)
        uniforms, terms = rng.random(N_ROWS, np.float32), reference.marginal_terms(mixture, points, column + 1)
        found, picks = DEVICE.next_conditional(prefixes, points, reaches[column], column, distances, uniforms)
        is_near = wanted > -30
        assert is_near.mean() > 0.9
        assert_allclose([found[is_near], whole[column, is_near]], [wanted[is_near]] * 2, rtol=1e-5, atol=2e-4)
        assert (picks == (special.softmax(terms, axis=0).cumsum(axis=0) < uniforms).sum(axis=0)).mean() > 0.99


@pytest.mark.parametrize("df", [5, 12, np.inf])
def test_a_components_cells_are_near_its_own(df):
    expert = Conditionals(0, Mixture([1], [[0]], [[[1]]], df), [SimpleNamespace(has_cells=True)])
    edges = np.linspace(-16, 16, N_ROWS + 1)
    reaches = np.tile(np.float32(np.diff(edges[:2]) / expert.units * [[-0.5], [0.5]]), (1, 1, N_ROWS))
    masses = np.exp(DEVICE.conditionals(expert.prefixes, (edges[1:] + edges[:-1])[None] / 2, reaches)[0])
    assert masses.sum() == pytest.approx(1, abs=1e-5)
    assert np.abs(masses - np.diff(stats.t(df).cdf(edges))).sum() < 0.04
