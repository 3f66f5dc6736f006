"""What every device must do for the table model, against the float64 reference. `contract` makes the test class."""

import itertools
import math
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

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
    TABLE_STEP,
    Course,
    Inputs,
    Lessons,
    Trial,
    count_layers_weights,
)
from fastbode_kernels.seam import Adam

from . import reference

UNCUT = tilt_head(False)._replace(kind=GAUSSIANS, low=-math.inf, high=math.inf, n_gaussians=16)
PRIORS = frozen([0.3, -1, 0, -4, 1], np.float32)
HEADS = {
    "free": UNCUT, "half-line": UNCUT._replace(low=-0.7, n_gaussians=5), "interval": UNCUT._replace(low=-0.7, high=1.2),
    "tilt": tilt_head(False), "circle": tilt_head(True),
}  # fmt: skip
each_head = pytest.mark.parametrize("head", HEADS.values(), ids=HEADS)
MIXED = {name: HEADS[name]._replace(n_gaussians=3, priors=PRIORS) for name in ("free", "interval")}
MIXED["levels"] = UNCUT._replace(n_gaussians=0, priors=PRIORS)
SHAPES = (1, 32, 32, 48), (9, 5, 19, 32), (130, 64, 64, 48)
MIXTURES = (1, 1), (7, 3), (70, 11)


def normal(rng, *shape):
    return rng.standard_normal(shape, np.float32)


def some_cells(rng, head, n_rows, reach=3):
    """From the whole range down to a millionth of it."""
    low, high = max(head.low, -reach), min(head.high, reach)
    half = (high - low) / 2 * 10 ** rng.uniform(-6, 0, n_rows)
    return np.array([rng.uniform(low + half, high - half), half], np.float32)


def some_targets(rng, head, n_rows):
    return rng.uniform(max(head.low, -3), min(head.high, 3), n_rows).astype(np.float32)


def some_weights(rng, widths):
    return np.concatenate([normal(rng, (a + 1) * b) / math.sqrt(a + 1) for a, b in itertools.pairwise(widths)])


def some_mixture(rng, size, dim, n_rows, stepped=()):
    """The kernels' marginals are in units of each column's widest peak, so those logs come with it."""
    roots = rng.normal(size=(size, dim, dim + 2)) / math.sqrt(dim)
    mixture = Mixture(
        rng.dirichlet(np.ones(size)), rng.normal(size=(size, dim)), roots @ roots.transpose(0, 2, 1),
        rng.choice([4, 30, np.inf], size),
    )  # fmt: skip
    expert = Conditionals(0, mixture, [SimpleNamespace(has_cells=column in stepped) for column in range(dim)])
    return mixture, expert.prefixes, np.cumsum(np.log(expert.units), axis=0), rng.normal(0, 2, (dim, n_rows))


def some_course(rng, name, widths, n_rows, batch_size, rates):
    """`widths` lacks the outputs. Mixed heads get cells and a lasso, and a first width of 16 brings two gathers."""
    head, lasso = (HEADS[name], 0.0) if name in HEADS else (MIXED[name.split()[0]], 2.0)
    head, widths = head._replace(basis=frozen(normal(rng, N_KNOTS, N_KNOTS) / 6, np.float32)), (*widths, head.n_outputs)
    weights, values = some_weights(rng, widths), normal(rng, widths[0], n_rows)
    levels = (rng.integers(3, size=(2, n_rows)) + np.array([[0], [3]])).astype(np.int32)[
        : 2 * (widths[1] == TABLE_STEP)
    ]
    weights = np.r_[weights, normal(rng, 7 * widths[1] * bool(len(levels)))]
    targets = some_cells(rng, head, n_rows) if lasso else some_targets(rng, head, n_rows)[None]
    states = rng.integers(-3, 5, n_rows).clip(0) * (head.kind == KNOTS or len(head.priors) > 0)
    state, features = np.zeros((4, len(weights)), np.float32), np.zeros((n_rows + PADDING, widths[0] + 1), np.float32)
    state[0], features[:n_rows, :-2] = weights, values[:-1].T
    return Course(
        link_network(widths, weights), state, head, Inputs(features, values[-1], levels),
        Lessons(targets, states.astype("f4")),
        rng.integers(n_rows, size=(len(rates), batch_size), dtype=np.int32), Adam(batch_size, 0.9, 0.99, 0.3, 0, 0),
        lasso, np.array(rates), 0.5,
    )  # fmt: skip


def some_trials(rng, shapes, n_tables):
    """From (head's name, widths without the outputs, gains, rows). Those with as many rows share `n_tables` tables."""
    trials, tables = [], {}
    for number, (name, widths, gains, n_rows) in enumerate(shapes):
        network, _, head, inputs, lessons, *_ = some_course(rng, name, widths, n_rows, 4, [])
        table = tables.setdefault((number % n_tables, n_rows), normal(rng, 7, n_rows))
        trials.append(Trial(network, head, inputs._replace(features=table), lessons, gains))
    return trials


def contract(device_name, *, n_rows=3 * PADDING, batch_size=PADDING, shapes=SHAPES, mixtures=MIXTURES):
    """A GPU takes any multiple of 4 rows, which spares its simulator."""
    each_shape = pytest.mark.parametrize("widths", shapes, ids=str)
    each_mixture = pytest.mark.parametrize(("size", "dim"), mixtures)

    class Contract:
        @pytest.fixture
        def device(self):
            return open_link_device(device_name)

        @pytest.fixture
        def rng(self):
            return np.random.default_rng(0)

        @each_shape
        def test_outputs_and_input_slopes(self, device, rng, widths):
            weights, values = some_weights(rng, widths), normal(rng, widths[0], n_rows)
            network, by_outputs = link_network(widths, weights), normal(rng, widths[-1], n_rows)
            # A link reads only the first features of the table.
            inputs = Inputs(np.r_[values[:-1], np.full((3, n_rows), np.nan, np.float32)], values[-1])
            assert_allclose(device.outputs(network, inputs), reference.outputs(widths, weights, values), atol=2e-5)

            slopes = Inputs(*map(np.ones_like, inputs))
            device.add_input_slopes(network, inputs, by_outputs, slopes)
            wanted = reference.differences(
                lambda x: (by_outputs * reference.outputs(widths, weights, x)).sum(0), values, 1e-8
            )
            assert_allclose(np.r_[slopes.features[:-3], [slopes.extra]], 1 + wanted, atol=1e-4)
            assert (slopes.features[-3:] == 1).all()

        def test_a_network_reads_only_its_sources(self, device, rng):
            sources, values, widths = np.array([5, 0, 3]), normal(rng, 4, n_rows), (4, 3, 2)
            features, weights = np.full((7, n_rows), np.nan, np.float32), some_weights(rng, widths)
            features[sources], network = values[:-1], link_network(widths, weights, sources)
            inputs, by_outputs = Inputs(features, values[-1]), normal(rng, 2, n_rows)
            assert_allclose(device.outputs(network, inputs), reference.outputs(widths, weights, values), atol=2e-5)

            device.add_input_slopes(network, inputs, by_outputs, slopes := Inputs(*map(np.zeros_like, inputs)))
            wanted = reference.differences(
                lambda x: (by_outputs * reference.outputs(widths, weights, x)).sum(0), values, 1e-8
            )
            assert_allclose(slopes.features[sources], wanted[:-1], atol=1e-4)
            assert not np.delete(slopes.features, sources, axis=0).any()

        def test_features_may_be_filled_between_calls(self, device, rng):
            values, features = normal(rng, 6, n_rows), np.full((5, n_rows), np.nan, np.float32)
            for count in (0, 2, 1, 5):
                features[:count], weights = values[:count], some_weights(rng, widths := (count + 1, 3, 2))
                found = device.outputs(link_network(widths, weights), Inputs(features, values[-1]))
                assert_allclose(found, reference.outputs(widths, weights, values[[*range(count), -1]]), atol=2e-5)

        @each_head
        def test_a_head_its_slopes_and_its_quantiles(self, device, rng, head):
            outputs, targets, by = (
                normal(rng, head.n_outputs, n_rows),
                some_targets(rng, head, n_rows),
                normal(rng, 2, n_rows),
            )
            assert_allclose(
                device.head(head, outputs, targets[None]), reference.at_points(head, outputs, targets), atol=2e-5
            )

            wanted = reference.differences(
                lambda x: (by * reference.at_points(head, x[:-1], x[-1])).sum(0), [*outputs, targets], 1e-7
            )
            by_outputs, by_targets = device.head_slopes(head, outputs, targets, by)
            assert_allclose([*np.asarray(by_outputs), by_targets], wanted, rtol=1e-3, atol=1e-4)

            shares = np.r_[1e-6, 1 - 1e-6, rng.random(n_rows - 2)].astype(np.float32)
            assert_allclose(
                reference.at_points(head, outputs, device.quantiles(head, outputs, shares))[1], shares, atol=2e-5
            )

        @each_head
        @pytest.mark.parametrize("reach", [3, 60])
        def test_a_head_on_cells(self, device, rng, head, reach):
            outputs, cells = normal(rng, head.n_outputs, n_rows), some_cells(rng, head, n_rows, reach)
            found, wanted = device.head(head, outputs, cells), reference.results(head, outputs, cells)
            assert_allclose(found[0], wanted[0], rtol=1e-4, atol=2e-3 if head.kind == KNOTS else 2e-4)
            assert_allclose(found[1:], wanted[1:], atol=2e-5)

        @pytest.mark.parametrize("n_gaussians", [0, 3])
        def test_states_are_scored_and_drawn(self, device, rng, n_gaussians):
            head = UNCUT._replace(n_gaussians=n_gaussians, priors=PRIORS)
            outputs, uniforms = normal(rng, head.n_outputs, n_rows), rng.random(n_rows, np.float32)
            given, logs = (
                rng.choice([ANY_STATE, ANY_BUT_THE_LAST, *range(5)], n_rows),
                reference.state_logs(head, outputs),
            )
            totals = np.exp(logs).cumsum(axis=0)
            wanted = np.where(
                given < 0, (totals < uniforms * totals[np.minimum(given, -1), range(n_rows)]).sum(axis=0), given
            )
            found = device.states(head, outputs, given.astype(np.float32), uniforms)
            assert_allclose(found, [wanted, logs[wanted, range(n_rows)], np.log(totals[-2])], atol=1e-5)

        @pytest.mark.parametrize(("n_tables", "last_rows"), [(1, n_rows), (2, n_rows), (2, 2 * n_rows)])
        def test_many_networks_are_scored_with_their_heads(self, device, rng, n_tables, last_rows):
            shapes = [("tilt", (1, 3), (1.0, 0.6), n_rows), ("levels cells", (8, 16, 5), (1.0,), n_rows)]
            shapes += [("half-line", (3, 2), (0.5,), n_rows), ("interval cells", (2, 3, 2), (1.0,), last_rows)]
            trials = some_trials(rng, shapes, n_tables)
            for (network, head, inputs, lessons, gains), marks in zip(trials, device.assess(trials), strict=True):
                values = np.r_[inputs.features[: network.widths[0] - 1], [inputs.extra]]
                for gain, (numbers, states) in zip(gains, marks, strict=True):
                    outputs = gain * reference.outputs(network.widths, network.weights, values, inputs.levels)
                    given = lessons.states
                    assert (numbers is not None, states is not None) == (head.shapes_number, len(head.priors) > 0)
                    if numbers is not None:
                        assert_allclose(numbers, reference.results(head, outputs, lessons.targets), 1e-4, 2e-4)
                    if states is not None:
                        logs = reference.state_logs(head, outputs)
                        own = logs[given.astype(int), range(len(given))]
                        assert_allclose(states, [given, own, special.logsumexp(logs[:-1], axis=0)], atol=2e-5)
            assert device.assess([]) == []

        @pytest.mark.parametrize("name", [*HEADS, *(f"{name} cells" for name in MIXED)])
        def test_training_is_adamw_on_the_log_loss(self, device, rng, name):
            course = some_course(
                rng, name, (4, 16 if name in ("tilt", "free cells") else 6, 5), n_rows, batch_size, [0.01, 0.02]
            )
            device.train_heads([course])
            network, state, head, inputs, (targets, states), picks, adam, lasso, rates, memory = course
            widths, weights, states, decay = network.widths, network.weights, states.astype(int), adam.weight_decay
            values, levels = np.r_[inputs.features[:n_rows, :3].T, [inputs.extra]], inputs.levels

            def slope(weights, rows):
                def run(weights):
                    outputs = reference.outputs(widths, weights.ravel(), values[:, rows], levels[:, rows])
                    return head.basis.T @ outputs if head.kind == KNOTS else outputs

                by_outputs = reference.differences(
                    lambda x: reference.loss(head, x, targets[:, rows], states[rows]), run(weights), 1e-4
                )
                return reference.differences(lambda w: (by_outputs * run(w)).sum() / len(rows), weights[:, None])

            wanted, first, second, average = weights.astype(float), 0, 0, 0
            for step, (rate, rows) in enumerate(zip(rates, picks, strict=True), 1):
                gradient = slope(wanted, rows)
                first, second = 0.9 * first + 0.1 * gradient, 0.99 * second + 0.01 * gradient**2
                wanted -= rate * (
                    first / (1 - 0.9**step) / (np.sqrt(second / (1 - 0.99**step)) + 1e-8) + decay * wanted
                )
                for part in (wanted[: widths[0] * widths[1]], wanted[count_layers_weights(widths) :]):
                    inputs = part.reshape(-1, widths[1])
                    inputs *= np.maximum(1 - rate * lasso / np.linalg.norm(inputs, axis=1, keepdims=True), 0)
                average += (wanted - average) / (1 + memory * (step - 1))
            assert_allclose(state[1], first, rtol=1e-3, atol=2e-5)
            # Adam divides by the gradient's size, which magnifies the rounding of a tiny one.
            assert_allclose(state[0, second > 1e-9], wanted[second > 1e-9], atol=1e-4)
            assert_allclose(state[3, second > 1e-9], average[second > 1e-9], atol=1e-4)

        def test_networks_train_together_as_they_do_alone(self, device):
            def courses():
                rng, shapes = (
                    np.random.default_rng(0),
                    {"tilt": (1, 3), "levels cells": (6, 2, 2), "interval cells": (2, 3, 2, 5)},
                )
                return [
                    some_course(rng, name, widths, n_rows + extra, batch_size, [0.01] * (1 + extra))
                    for extra, (name, widths) in enumerate(shapes.items())
                ]

            device.train_heads(together := courses())
            for course, wanted in zip(courses(), together, strict=True):
                for step in range(len(course.rates)):
                    own, adam = slice(step, step + 1), course.adam._replace(first_step=step)
                    device.train_heads([course._replace(picks=course.picks[own], rates=course.rates[own], adam=adam)])
                assert wanted.state[1].any()
                assert_array_equal(course.state, wanted.state)

        @each_mixture
        def test_marginals_and_their_slopes(self, device, rng, size, dim):
            mixture, prefixes, units, points = some_mixture(rng, size, dim, n_rows)
            found, by = device.marginals(prefixes, points), rng.normal(size=points.shape)
            assert_allclose(found - units, reference.marginals(mixture, points), rtol=1e-5, atol=1e-4)
            if size < 10:
                wanted = reference.differences(lambda x: (by * reference.marginals(mixture, x)).sum(0), points)
                assert_allclose(device.marginal_slopes(prefixes, points, found, by), wanted, rtol=1e-3, atol=1e-3)

        @each_mixture
        def test_conditionals_at_once_and_one_at_a_time(self, device, rng, size, dim):
            mixture, prefixes, units, points = some_mixture(rng, size, dim, n_rows, stepped := range(0, dim, 2))
            points, units = points / 4, np.diff(units, axis=0, prepend=0)
            offsets = 10 ** rng.uniform(-6, 1, (dim, 1, n_rows)) * np.array([[-1], [1]])
            reaches = (offsets / np.exp(units)[:, None]).astype(np.float32)
            whole, distances = device.conditionals(prefixes, points, reaches), None
            for column, wanted in enumerate(np.diff(reference.marginals(mixture, points), axis=0, prepend=0) + units):
                if column in stepped:
                    ends = points[column] + offsets[column]
                    wanted = reference.cell_conditionals(mixture, prefixes.shapes[column], points, ends, column)
                uniforms, terms = rng.random(n_rows, np.float32), reference.marginal_terms(mixture, points, column + 1)
                found, picks, picked, distances = device.next_conditional(
                    prefixes, points, reaches[column], column, distances, uniforms
                )
                block = slice(column + 1)
                away = (points.T - mixture.means[picks])[:, block, None]
                squares = away * np.linalg.solve(mixture.scale_matrices[picks, block, block], away)
                assert_allclose(picked, squares.sum(axis=(1, 2)), 1e-4, 1e-6)
                is_near = wanted > -30
                assert is_near.mean() > 0.9
                assert_allclose([found[is_near], whole[column, is_near]], [wanted[is_near]] * 2, rtol=1e-5, atol=2e-4)
                assert (picks == (special.softmax(terms, axis=0).cumsum(axis=0) < uniforms).sum(axis=0)).mean() > 0.99

    return Contract
