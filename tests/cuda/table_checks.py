"""The table model on a GPU against the CPU. The simulator and a real GPU run the same tests."""

import dataclasses
import pickle
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fastbode
from fastbode._core.checks import frozen
from fastbode._core.devices import open_table_device
from fastbode._mixture import members, search
from fastbode._table.density import parts_of
from fastbode._table.fitting import racing
from fastbode._table.model import noise
from fastbode._table.model.experts import relu_network
from fastbode_kernels.table_seam import PADDING, TABLE_STEP, Request

from ..table.contract import HEADS, marks_of, normal, some_course, some_trials, some_weights
from ..table.whole_rows import TABLES, check_gradients, check_scores, fitted, some_rows

# In each, a block takes several tiles, or else the work takes several launches.
TABLE_ROUTES = {
    "shared memory": {"shared_bytes": 5000, "tile_blocks": 2},
    "too wide for shared memory": {"shared_bytes": 0, "tile_blocks": 2, "tile_work": 1},
}


def tables_with(**changes):
    from fastbode_kernels.cuda.runtime import DEFAULT_BUDGET
    from fastbode_kernels.cuda.table_device import GpuTables

    return GpuTables(DEFAULT_BUDGET._replace(**changes))


def rows_with(**changes):
    from fastbode_kernels.cuda.rows import GpuRows
    from fastbode_kernels.cuda.runtime import DEFAULT_BUDGET

    return GpuRows(DEFAULT_BUDGET._replace(**changes))


def with_states(rng, course, n_states):
    head = course.head._replace(priors=frozen(normal(rng, n_states), np.float32))
    widths = *course.network.widths[:-1], head.n_outputs
    weights = some_weights(rng, widths)
    return course._replace(
        network=relu_network(widths, weights), state=np.float32([[1], [0], [0], [0]]) * weights, head=head
    )


def on_both(device, function, rtol=1e-3, atol=1e-4):
    for found, wanted in zip(function(device), function(open_table_device()), strict=True):
        assert_allclose(found, wanted, rtol, atol)


def check_training(device, courses):
    """The CPU needs whole paddings, and rows over and over have the same mean gradient as once."""
    wanted = [each._replace(state=each.state.copy(), picks=np.tile(each.picks, PADDING // 4)) for each in courses]
    open_table_device().train_heads(wanted)
    device.train_heads(courses)
    for course, other in zip(courses, wanted, strict=True):
        assert_allclose(course.state[1], other.state[1], 1e-3, 1e-6)
        assert_allclose(course.state[3] - course.state[0], other.state[3] - other.state[0], 0, 0.005)


def check_networks(device):
    """The two network kernels. The simulator's race detector watches this, so it is as small as can be."""
    rng, shapes = np.random.default_rng(0), [("levels cells", 68, 1), ("interval cells", 4, 2), ("tilt", 4, 2)]
    courses = [some_course(rng, name, (3, 2), 9, size, [0.01] * n_steps) for name, size, n_steps in shapes]
    courses.append(some_course(rng, "levels cells", (2, TABLE_STEP), 9, 4, [0.01] * 2))
    check_training(device, courses)
    shapes = [("interval cells", (3, 2), (1.0,), 2 * PADDING), ("levels cells", (2, 2), (0.5,), PADDING)]
    trials = some_trials(rng, shapes, 2)
    on_both(device, lambda device: device.assess(trials))


def tiny_table(n_rows):
    rng = np.random.default_rng(0)
    x = rng.normal(size=n_rows)
    price = np.where(rng.random(n_rows) < 0.2, np.nan, np.exp(x + rng.normal(size=n_rows) / 3).round(1))
    return pd.DataFrame({"x": x, "price": price, "side": np.where(x + rng.normal(size=n_rows) > 0, "up", "down")})


def tiny_fit(table, device):
    """One order, of networks and mixtures that the simulator can train in a moment."""

    def plan(*arguments, original=racing.plan):
        order, recipe = original(*arguments)[0]
        size = recipe.sizes[0]._replace(hidden=(3, 3), n_gaussians=2, n_steps=1, learning_rate=0.5)
        return [(order, recipe._replace(sizes=(size,), n_octaves=0, batch_size=PADDING, n_rounds=0))]

    with (
        mock.patch.multiple(racing, plan=plan, _SMALL=0),
        mock.patch.multiple(search, _LARGEST=2, _BAG_COMPONENTS=2),
        mock.patch.multiple(members, _ITERATIONS=1, _POLISHING_ITERATIONS=1),
    ):
        return fastbode.fit(table, device=device, random_state=0)


class TableChecks:
    def test_a_mixed_table_is_fitted_scored_and_drawn_as_on_the_cpu(self):
        table = tiny_table(60)
        on_cpu, on_gpu = tiny_fit(table, "cpu"), tiny_fit(table, "cuda")
        moved = pickle.loads(pickle.dumps(on_cpu.to("cuda")))
        assert type(moved._device).__name__ == type(on_gpu._device).__name__ == "GpuTables"
        assert_allclose(moved.logpdf(table), on_cpu.logpdf(table), 0, 2e-5)
        assert_allclose(on_gpu.logpdf(table), on_cpu.logpdf(table), 0, 5e-3)  # the CPU's E step is in float32
        for ask in (
            lambda model: model.sample(9, random_state=0),
            lambda model: pd.DataFrame(model.predict(table[:9], "side").probabilities),
            lambda model: pd.DataFrame(model.predict(table[:1], "price").interval(0.8)),
        ):
            pd.testing.assert_frame_equal(ask(moved), ask(on_cpu), atol=1e-4)

    def test_the_gradient_of_a_real_table(self):
        rows = np.random.default_rng(0).gamma(3, size=(200, 2))
        on_cpu = tiny_fit(rows, "cpu")
        assert_allclose(on_cpu.to("cuda").grad_logpdf(rows[:9]), on_cpu.grad_logpdf(rows[:9]), 1e-3, 1e-4)

    def test_a_conditional_with_over_a_thousand_inputs_or_outputs(self):
        rng = np.random.default_rng(0)
        course = with_states(rng, some_course(rng, "levels cells", (1030, 2), 3, 4, [0.01]), 1030)
        plain = course._replace(inputs=dataclasses.replace(course.inputs, whitener=None))  # which has a million weights
        check_training(open_table_device("cuda"), [plain])

    @pytest.mark.filterwarnings("ignore:overflow encountered")  # the simulator's, in a result that is not used
    @pytest.mark.parametrize("name", ["free", "interval", "tilt"])
    def test_wild_outputs_and_far_targets(self, name):
        rng, head = np.random.default_rng(0), HEADS[name]._replace(n_gaussians=2 * (name != "tilt"))
        outputs = normal(rng, head.n_outputs, PADDING) * np.float32(10 ** rng.uniform(0, 2, PADDING))
        targets = np.clip(normal(rng, PADDING) ** 9, head.low, head.high)
        on_both(open_table_device("cuda"), lambda device: marks_of(device, head, outputs, targets[None]), atol=1e-3)

    @pytest.mark.parametrize("name", TABLES)
    def test_whole_rows_in_short_launches(self, name):
        device, density = rows_with(launch_work=1, fewest_rows=40, row_threads=35), fitted(name)
        model, rows, cpu = parts_of(density).model, some_rows(name, 90, 1), density._device
        check_scores(name, lambda rows: device.score(model.packed, rows), rows)
        if model.is_smooth:
            check_gradients(name, lambda rows: device.gradient(model.packed, rows), rows)
        wanted, keys = np.random.default_rng(0).integers(-2, 1, rows.shape, np.int8), noise.children(1, range(90))
        wanted[:, model.is_given] = 0

        def fill(device):
            device.draw(model.packed, out := rows.copy(), Request(keys, wanted, 0.5, True))
            return out

        for run in [fill] if density.given else [fill, lambda device: model.draw(device, 90, 5)]:
            assert np.isclose(run(device), run(cpu), 5e-4, 5e-4, equal_nan=True).all(axis=1).mean() > 0.95
        rows[0, 1] = np.inf
        assert np.isnan(device.score(model.packed, rows[:1])).all() and not len(device.score(model.packed, rows[:0]))
        values = rows[1:4, 1] * np.ones((len(rows) - 1, 1))
        on_both(device, lambda own: (model.along(own, rows[1:], 1, values), model.by_cell(own, rows[1:])), atol=1e-3)
