"""What the device would launch, with a real GPU's budget."""

import types
import weakref
from unittest import mock

import numpy as np
import pytest

from fastbode._table.density import parts_of
from fastbode._table.model.experts import relu_network
from fastbode_kernels.seam import NO_SHORTCUTS, Adam
from fastbode_kernels.table_seam import Inputs, Trial

from ..models import random_mixture, random_network
from ..table.contract import some_course, some_trials
from ..table.whole_rows import fitted, some_rows
from .cubins import needs_compiler
from .recording import recording
from .table_checks import tables_with

pytestmark = needs_compiler


def training(hidden, batch_size, n_steps, dim=3, features="fourier"):
    """The launches, and how many had been made at each wait."""
    from numba import cuda

    network, waits = random_network(np.random.default_rng(0), dim, hidden, features=features), []
    state, adam = np.zeros((3, len(network._weights)), np.float32), Adam(batch_size, 0.9, 0.9, 0, 1, 0)
    with recording() as (device, launches), mock.patch.object(cuda, "synchronize", lambda: waits.append(len(launches))):
        rows = device.upload(np.zeros((9, dim)))
        device.train(network._alone.ensemble, state, rows, rows, adam, np.ones(n_steps))
    return launches, waits


def test_a_long_training_in_one_block_is_cut_and_waited_for():
    launches, waits = training((48, 48), 128, 5000)
    steps = [launch.arguments[-2:] for launch in launches]
    assert {launch.name for launch in launches} == {"train_in_block"} and waits == [*range(1, len(steps) + 1)]
    assert [step for first, last in steps for step in range(first, last)] == [*range(5000)]
    assert 188 <= steps[0][1] <= 1000  # a default learner's steps between checkpoints fit in one


@pytest.mark.parametrize(
    ("hidden", "batch_size", "dim", "blocks"),
    [((256, 256), 128, 3, 32), ((48, 48), 4096, 3, 512), ((64,), 128, 256, 32)],
)
def test_a_large_step_is_spread_over_blocks(hidden, batch_size, dim, blocks):
    launches, waits = training(hidden, batch_size, 250, dim)
    assert len(launches) == 500 and {launch.grid[0] for launch in launches[::2]} == {blocks}
    assert np.diff([0, *waits, 500]).max() <= 400


def test_a_huge_batch_is_cut_within_its_step():
    launches, waits = training((64, 64), 1 << 24, 1)
    spans = np.array([launch.arguments[-2:] for launch in launches[:-1]])
    assert len(waits) == len(spans) > 10
    assert spans.ravel().tolist() == [0, *np.repeat(spans[1:, 0], 2), 1 << 25]


def test_em_allocates_once_and_launches_once_a_step():
    from numba import cuda

    bases = [random_mixture(np.random.default_rng(seed), 3, 17)._packed for seed in range(3)]
    with recording() as (device, launches):
        expect = device.e_steps(device.upload(np.zeros((16_000, 3))), np.ones(16_000))
        expect(bases[0], NO_SHORTCUTS)
        with mock.patch.multiple(cuda, to_device=None, device_array=None):
            for base in bases[1:]:
                expect(base, NO_SHORTCUTS)
    assert [launch.name for launch in launches] == ["expect"] * 3


def test_a_model_follows_a_switch_of_gpu():
    from numba import cuda

    from fastbode import Density, Mixture

    density, placed = Density(Mixture([1], [[0]], [[[1]]]), [], []), []
    with recording() as (device, launches), mock.patch("fastbode_kernels.cuda.open_gpu", lambda: device):
        density = density.to("cuda")
        for gpu in (0, 1, 0):
            with mock.patch.object(cuda, "get_current_device", lambda gpu=gpu: types.SimpleNamespace(id=gpu)):
                density.logpdf(np.zeros(4))
                placed.append(launches[-1].arguments[0].base.means)
        assert placed[0] is placed[2] is not placed[1]
        on_first = density.logpdf(np.zeros(4), on_device=True)
        with mock.patch.object(cuda, "get_current_device", lambda: types.SimpleNamespace(id=1)):
            for x in (on_first, on_first.reshape(2, 2, 1)):
                with pytest.raises(ValueError, match="on GPU 0, but the current one is GPU 1"):
                    density.logpdf(x)


def table_training(widths, n_ranks, n_steps):
    course = some_course(np.random.default_rng(0), "free", widths, 64, 128, [0.01] * n_steps)
    copies = []
    with recording(on_copy=lambda way, _: copies.append(way)) as (_, launches):
        tables_with().train_heads([course] * n_ranks)
    return [launch for launch in launches if launch.name == "train_networks"], copies


def test_all_conditionals_train_in_one_launch_and_share_their_copies():
    (launch,), copies = table_training((40, 32, 32), 30, 20)
    assert launch.grid[0] == 30 and copies == table_training((40, 32, 32), 1, 20)[1] == ["up"] * 8 + ["down"]


@pytest.mark.parametrize(("widths", "most_steps"), [((40, 64, 64), 500), ((2000, 128, 128), 60)])
def test_a_long_training_of_conditionals_is_cut(widths, most_steps):
    spans = [launch.arguments[-2:] for launch in table_training(widths, 1, 2000)[0]]
    assert [step for span in spans for step in range(*span)] == [*range(2000)] and 10 <= spans[0][1] <= most_steps


def test_the_rows_of_a_fit_are_copied_once_as_its_networks_drop_out():
    rng, copies, n = np.random.default_rng(0), [], 64_000
    courses, table = [some_course(rng, "free", (9, 4), n, 64, [0.01]) for _ in range(3)], np.zeros((9, n), np.float32)
    trials = [Trial(own.network, own.head, Inputs(table), own.lessons) for own in courses]
    with recording(on_copy=lambda way, size: copies[-1].append(size * (way == "up"))):
        device = tables_with()
        for live in (slice(3), slice(1, 3), slice(2, 3)):
            copies.append([])
            device.train_heads(courses[live]), device.assess(trials[live])
    assert [sum(sizes) > n for sizes in copies] == [True, False, False]


def test_training_and_its_checks_allocate_only_at_first():
    from numba import cuda

    rng = np.random.default_rng(0)
    courses = [some_course(rng, "free", (8, 4), 64, 64, [0.01]) for _ in range(3)]
    trials = some_trials(rng, [("tilt", (2, 2), (1.0,), 64)] * 3, 1)
    with recording() as (_, launches):
        (device := tables_with()).train_heads(courses), device.assess(trials), launches.clear()
        with mock.patch.multiple(cuda, to_device=None, device_array=None):
            device.train_heads(courses[1:]), device.assess(trials[1:])
    assert [launch.name for launch in launches] == ["train_networks", "score_networks"]


def test_scores_and_draws_take_one_launch_and_copy_the_model_once():
    model, rows, copies = parts_of(fitted("customers")).model, some_rows("customers", 20_000, 1), []
    with recording(on_copy=lambda *copy: copies.append(copy)) as (_, launches):
        (device := tables_with()).score(model.packed, rows), copies.clear()
        device.score(model.packed, rows)
        assert copies == [("up", rows.nbytes), ("down", 8 * len(rows))]
        model.draw(device, len(rows), 0)
    assert [launch.name for launch in launches] == ["score_rows", "score_rows", "draw_rows"]


def test_all_conditionals_are_scored_in_one_launch_unless_it_would_be_long():
    for n_rows, is_cut in ((4096, False), (1 << 17, True)):
        trials = some_trials(np.random.default_rng(0), [("tilt", (8, 64, 64), (1.0, 0.6), n_rows)] * 2, 1) * 15
        with recording() as (_, launches):
            tables_with().assess(trials)
        ends = [end for launch in launches for end in launch.arguments[-2:]]
        assert (len(launches) > 1) == is_cut and ends == [0, *np.repeat(ends[2::2], 2), n_rows]


def test_conditionals_follow_a_switch_of_gpu_and_free_what_the_host_has_dropped():
    from numba import cuda

    (trial,) = some_trials(np.random.default_rng(0), [("tilt", (2, 2), (1.0,), 64)], 1)
    with recording() as (_, launches):
        device = tables_with()
        for gpu in (0, 1, 0):
            with mock.patch.object(cuda, "get_current_device", lambda gpu=gpu: types.SimpleNamespace(id=gpu)):
                device.assess([trial])
    held = [[*map(weakref.ref, each.arguments[1:3])] for each in launches]
    launches.clear()
    assert all(first() is third() is not second() is not None for first, second, third in zip(*held, strict=True))
    trial = trial._replace(inputs=trial.inputs._replace(features=None))
    assert [[each() is None for each in pair] for pair in held] == [[True, False]] * 3


def test_what_a_kernel_could_not_run_is_refused():
    course = some_course(np.random.default_rng(0), "free", (4, 4), 64, 64, [0.01])
    trial = Trial(course.network, course.head, Inputs(np.zeros((2, 64), np.float32)), course.lessons)
    with recording() as (_, launches):
        with pytest.raises(IndexError, match="from 0 to 63"):
            tables_with().train_heads([course._replace(picks=course.picks + 60)])
        with pytest.raises(IndexError, match="reads 4 features, and there are 2"):
            tables_with().assess([trial])
        with pytest.raises(ValueError, match=r"5000-5000-4 network has 25,025,004 weights.*16,777,216"):
            tables_with().train_heads([course._replace(network=relu_network((5000, 5000, 4), []))])
    assert launches == []
