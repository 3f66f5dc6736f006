"""What every device must do for the table model, against the float64 reference. `contract` makes the test class."""

import itertools
import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastbode._core.checks import frozen
from fastbode._core.devices import open_table_device
from fastbode._table.model.experts import relu_network, tilt_head
from fastbode_kernels.seam import Adam
from fastbode_kernels.table_seam import (
    GAUSSIANS,
    KNOTS,
    N_KNOTS,
    PADDING,
    TABLE_STEP,
    Course,
    Inputs,
    Lessons,
    Selected,
    Trial,
    count_layers_weights,
)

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


def some_course(rng, name, widths, n_rows, batch_size, rates):
    """`widths` lacks the outputs. Mixed heads get cells and a lasso, and a first width of 16 brings two gathers.

    Under two of the heads, each row has its own ends.
    """
    head, lasso = (HEADS[name], 0.0) if name in HEADS else (MIXED[name.split()[0]], 2.0)
    head, widths = head._replace(basis=frozen(normal(rng, N_KNOTS, N_KNOTS) / 6, np.float32)), (*widths, head.n_outputs)
    weights, values = some_weights(rng, widths), normal(rng, widths[0], n_rows)
    levels = (rng.integers(3, size=(2, n_rows)) + np.array([[0], [3]])).astype(np.int32)[
        : 2 * (widths[1] == TABLE_STEP)
    ]
    weights = np.r_[weights, normal(rng, 7 * widths[1] * bool(len(levels)))]
    targets = some_cells(rng, head, n_rows) if lasso else some_targets(rng, head, n_rows)[None]
    states = rng.integers(-3, 5, n_rows).clip(0) * (head.kind == KNOTS or len(head.priors) > 0)
    (state := np.zeros((4, len(weights)), np.float32))[0], sources = weights, rng.permutation(widths[0] + 1)[1:]
    (features := normal(rng, widths[0] + 1, n_rows))[sources] = values
    whitener = normal(rng, widths[0], widths[0]) / widths[0] ** 0.5 if lasso else None
    lessons = Lessons(targets, states.astype("f4"))
    if name in ("half-line", "interval cells"):
        lessons = lessons._replace(ends=np.float32([head.low - rng.random(n_rows), 1.2 + rng.random(n_rows)]))
    return Course(
        relu_network(widths, weights), state, head, Selected(features, sources, whitener), levels, lessons,
        rng.integers(n_rows, size=(len(rates), batch_size), dtype=np.int32), Adam(batch_size, 0.9, 0.99, 0.3, 0, 0),
        lasso, np.array(rates), 0.5,
    )  # fmt: skip


def some_trials(rng, shapes, n_tables):
    """From (head's name, widths without the outputs, gains, rows). Those with as many rows share `n_tables` tables."""
    trials, tables = [], {}
    for number, (name, widths, gains, n_rows) in enumerate(shapes):
        network, _, head, _, levels, lessons, *_ = some_course(rng, name, widths, n_rows, 4, [])
        table = tables.setdefault((number % n_tables, n_rows), normal(rng, 8, n_rows))
        trials.append(Trial(network, head, Inputs(table, levels), lessons, gains))
    return trials


def marks_of(device, head, outputs, targets, states=None):
    """A head's own, behind a network that hands on its inputs."""
    size, n_rows = outputs.shape
    network = relu_network((size, size), np.eye(size + 1, size).ravel())
    lessons = Lessons(targets, np.zeros(n_rows, np.float32) if states is None else states)
    return device.assess([Trial(network, head, Inputs(np.float32(outputs)), lessons)])[0][0]


def contract(device_name, *, n_rows=3 * PADDING, batch_size=PADDING, shapes=SHAPES):
    """A GPU takes any multiple of 4 rows, which spares its simulator."""
    each_shape = pytest.mark.parametrize("widths", shapes, ids=str)

    class Contract:
        @pytest.fixture
        def device(self):
            return open_table_device(device_name)

        @pytest.fixture
        def rng(self):
            return np.random.default_rng(0)

        @each_shape
        def test_a_network_reads_its_sources_only(self, device, rng, widths):
            head, values = UNCUT._replace(n_gaussians=widths[-1] // 3), normal(rng, widths[0], n_rows)
            sources, weights = rng.permutation(widths[0] + 3)[3:], some_weights(rng, widths)
            features, targets = np.full((widths[0] + 3, n_rows), np.nan, np.float32), normal(rng, 1, n_rows)
            features[sources], lessons = values, Lessons(targets, np.zeros(n_rows, np.float32))
            ((marks,),) = device.assess(
                [Trial(relu_network(widths, weights, sources), head, Inputs(features), lessons)]
            )
            assert_allclose(
                marks[:2], reference.results(head, reference.outputs(widths, weights, values), targets), 1e-4, 1e-4
            )

        @each_head
        def test_a_head_at_points(self, device, rng, head):
            outputs, targets = normal(rng, head.n_outputs, n_rows), some_targets(rng, head, n_rows)
            found = marks_of(device, head, outputs, targets[None])
            assert_allclose(found[:2], reference.at_points(head, outputs, targets), atol=2e-5)
            assert not found[2:].any()

        @each_head
        @pytest.mark.parametrize("reach", [3, 60])
        def test_a_head_on_cells(self, device, rng, head, reach):
            outputs, cells = normal(rng, head.n_outputs, n_rows), some_cells(rng, head, n_rows, reach)
            found, wanted = marks_of(device, head, outputs, cells), reference.results(head, outputs, cells)
            assert_allclose(found[0], wanted[0], rtol=1e-4, atol=2e-3 if head.kind == KNOTS else 2e-4)
            assert_allclose(found[1:3], wanted[1:], atol=2e-5)

        @pytest.mark.parametrize(("n_tables", "last_rows"), [(1, n_rows), (2, n_rows), (2, 2 * n_rows)])
        def test_many_networks_are_scored_with_their_heads(self, device, rng, n_tables, last_rows):
            shapes = [("tilt", (1, 3), (1.0, 0.6), n_rows), ("levels cells", (8, 16, 5), (1.0,), n_rows)]
            shapes += [("half-line", (3, 2), (0.5,), n_rows), ("interval cells", (2, 3, 2), (1.0,), last_rows)]
            trials = some_trials(rng, shapes, n_tables)
            for (network, head, inputs, lessons, gains), marks in zip(trials, device.assess(trials), strict=True):
                values, states = inputs.features[: network.widths[0]], lessons.states.astype(int)
                head = reference.cut(head, lessons.ends)
                for gain, found in zip(gains, marks, strict=True):
                    outputs = gain * reference.outputs(network.widths, network.weights, values, inputs.levels)
                    wanted = np.zeros((4, len(states)))
                    if head.shapes_number:
                        wanted[: 1 + len(lessons.targets)] = reference.results(head, outputs, lessons.targets)
                    if len(head.priors):
                        wanted[3] = reference.state_logs(head, outputs)[states, range(len(states))]
                    assert_allclose(found, wanted, 1e-4, 2e-4)
            assert device.assess([]) == []

        @pytest.mark.parametrize("name", [*HEADS, *(f"{name} cells" for name in MIXED)])
        def test_training_is_adamw_on_the_log_loss(self, device, rng, name):
            course = some_course(
                rng, name, (4, 16 if name in ("tilt", "free cells") else 6, 5), n_rows, batch_size, [0.01, 0.02]
            )
            device.train_heads([course])
            network, state, head, inputs, levels, (targets, states, ends), picks, adam, lasso, rates, memory = course
            widths, weights, states, decay = network.widths, network.weights, states.astype(int), adam.weight_decay
            values = (np.eye(4) if inputs.whitener is None else inputs.whitener).T @ inputs.features[inputs.sources]

            def slope(weights, rows):
                def run(weights):
                    outputs = reference.outputs(widths, weights.ravel(), values[:, rows], levels[:, rows])
                    return head.basis.T @ outputs if head.kind == KNOTS else outputs

                own = reference.cut(head, ends[:, rows] if len(ends) else ends)
                by_outputs = reference.differences(
                    lambda x: reference.loss(own, x, targets[:, rows], states[rows]), run(weights), 1e-4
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

    return Contract
