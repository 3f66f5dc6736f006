"""The contract at full size, on a real GPU: `python -m pytest -m gpu`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastbode
from benchmarks.gpu import mixed_table
from fastbode import BoostedDensity
from fastbode._core.devices import open_device
from fastbode_kernels.seam import Adam

from .. import reference
from ..kernels.contract import contract
from ..models import random_network
from ..table.contract import contract as table_contract
from .checks import Checks, CutSmall, densities  # noqa: F401
from .table_checks import TABLE_ROUTES, TableChecks, check_networks, tables_with

pytestmark = pytest.mark.gpu


@pytest.fixture(autouse=True, scope="module")
def _real_gpu():
    try:
        open_device("cuda")
    except RuntimeError as error:
        pytest.skip(str(error))
    from fastbode_kernels.cuda.runtime import SIMULATED

    if SIMULATED:
        pytest.skip("NUMBA_ENABLE_CUDASIM is set, and these sizes need a real GPU")


TestContract = contract("cuda")


class TestShortLaunches(CutSmall, contract("cuda", examples=10, max_rows=100, max_dim=4)):
    pass


class TestChecks(Checks):
    pass


TestTables = table_contract("cuda")


class TestTableChecks(TableChecks):
    pass


@pytest.mark.parametrize("route", TABLE_ROUTES)
def test_links_by_every_route(route):
    check_networks(tables_with(**TABLE_ROUTES[route]))


def test_the_default_table_fit_is_as_good_as_on_the_cpu_and_repeats():
    table = mixed_table(12_000)
    scores = [
        np.mean(fastbode.fit(table[:6000], device=name, random_state=0).logpdf(table[6000:]))
        for name in ("cuda", "cuda", "cpu")
    ]
    assert scores[0] == scores[1] == pytest.approx(scores[2], abs=0.05)


def test_a_default_table_model_answers_as_on_the_cpu():
    table = mixed_table(200_000)
    on_cpu = fastbode.fit(table[:6000], random_state=0)
    on_gpu = on_cpu.to("cuda")
    scores = on_gpu.logpdf(table)
    assert_allclose(scores, on_cpu.logpdf(table), 1e-3, 1e-2)
    assert_array_equal(scores[77:1000], on_gpu.logpdf(table[77:1000]))
    found, wanted = (model.sample(len(table), random_state=0) for model in (on_gpu, on_cpu))
    assert np.isclose(found["y"], wanted["y"], 0, 0.01).mean() > 0.99
    assert_allclose(*(model.predict(table[:500], "y").mean() for model in (on_gpu, on_cpu)), 0, 0.01)


def test_sizes_that_fill_the_gpu(densities):  # noqa: F811
    on_cpu, on_gpu = densities
    x = np.random.default_rng(0).normal(size=(5_000_001, 2))
    assert_allclose(on_gpu.logpdf(x), on_cpu.logpdf(x), 1e-4, 1e-4)
    found, expected = (density.rvs(1_000_000, random_state=0) for density in (on_gpu, on_cpu))
    assert_allclose(np.median(found, axis=0), np.median(expected, axis=0), 0, 0.01)


@pytest.mark.parametrize("batch_size", [16, 127, 256, 50_001])
def test_training_is_right_and_repeats_exactly(batch_size):
    rng, device = np.random.default_rng(0), open_device("cuda")
    network = random_network(rng, 8, (64, 64), "tanh", "fourier")
    classes, adam, rates = rng.normal(size=(2, 999, 8)), Adam(batch_size, 0.9, 0.99, 0, 1, 0), np.full(5, 1e-4)
    states = [np.float32([[1], [0], [0]]) * network._weights for _ in range(3)]
    for state in states:
        device.train(network._alone.ensemble, state, *map(device.upload, classes), adam, rates)
        assert_array_equal(state, states[0])
    assert_allclose(states[0][1], reference.train(network, *classes, adam, rates)[1], 1e-2, 1e-5)


def test_the_default_fit_is_as_good_as_on_the_cpu():
    rng = np.random.default_rng(0)
    angles = rng.uniform(0, 2 * np.pi, 12_000)
    train, test = np.split(np.c_[np.cos(angles), np.sin(angles)] + rng.normal(0, 0.1, (12_000, 2)), 2)
    scores = [BoostedDensity(device=name, random_state=0).fit(train).score(test) for name in ("cuda", "cpu")]
    assert scores[0] == pytest.approx(scores[1], abs=0.03)


@pytest.mark.parametrize("library", ["cupy", "torch"])
def test_other_libraries_on_their_own_streams(densities, library):  # noqa: F811
    module, x = pytest.importorskip(library), np.random.default_rng(0).normal(size=(2, 100_000)).astype("f4")
    if library == "cupy":
        with module.cuda.Stream(non_blocking=True):
            found = module.asarray(densities[1].logpdf((2 * module.asarray(x)).T)).get()
    else:
        if not module.cuda.is_available():
            pytest.skip("this PyTorch is built without CUDA")
        with module.cuda.stream(module.cuda.Stream()):
            result = densities[1].logpdf((2 * module.as_tensor(x, device="cuda")).T)
            found = module.as_tensor(result, device="cuda").cpu().numpy()
    assert_allclose(found, densities[0].logpdf(2 * x.T), 1e-4, 1e-4)
