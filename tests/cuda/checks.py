"""What a GPU must do beyond the contract. The simulator and a real GPU run the same tests."""

import concurrent.futures
import types
import warnings
from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastbode
from fastbode import MLP, BoostedDensity, Density, Mixture
from fastbode._core.devices import open_device
from fastbode_kernels.seam import LOG_DENSITY, NO_SHORTCUTS, Adam, Moves

from .. import reference
from ..models import random_mixture, random_model, random_network, varied_density


class CutSmall:
    """Makes a test class run with launches so short that every operation needs several."""

    @pytest.fixture(autouse=True, scope="class")
    @classmethod
    def _short_launches(cls):
        from fastbode_kernels.cuda.device import Gpu
        from fastbode_kernels.cuda.runtime import DEFAULT_BUDGET

        budget = DEFAULT_BUDGET._replace(launch_work=1, thread_work=1, tile_work=1, block_work=0, fewest_rows=5)
        with mock.patch(
            "fastbode_kernels.cuda.open_gpu", lambda: Gpu(budget._replace(tile_blocks=2, run=2, host_sums=0))
        ):
            yield


class Foreign:
    """Another library's view of an array on the device. `view` slices a NumPy array as that one is sliced."""

    def __init__(self, values, view=lambda array: array, **changes):
        from numba import cuda

        self._memory, self.host = cuda.to_device(values.ravel()), view(values)
        offset = self.host.ctypes.data - values.ctypes.data
        self.__cuda_array_interface__ = {
            "shape": self.host.shape,
            "strides": None if self.host.flags.c_contiguous else self.host.strides,
            "typestr": values.dtype.str,
            "data": (self._memory.__cuda_array_interface__["data"][0] + offset, False),
            "version": 2,
            **changes,
        }


def read_in_place(result):
    """What a consumer of the interface sees."""
    from numba import cuda

    return cuda.from_cuda_array_interface(result.__cuda_array_interface__, owner=result).copy_to_host()


@pytest.fixture(scope="module")
def densities():
    on_cpu = varied_density(2, ceiling=0.5, bounds={0: (-3, None)})
    return on_cpu, on_cpu.to("cuda")


VIEWS = {
    "whole": lambda a: a,
    "reversed": lambda a: a[::-1, :, ::-1],
    "transposed": lambda a: a.transpose(1, 0, 2),
    "sliced": lambda a: a[1::2, 1],
    "one point": lambda a: a[2, 1],
    "broadcast": lambda a: np.broadcast_to(a[1, 0], (3, 2)),
}


# Changes to the budget that send a small step down each route, in several tiles and launches.
ROUTES = {
    "one block": {"shared_bytes": 1500, "block_work": 10**9, "tile_work": 60_000},
    "spread": {"block_work": 0, "tile_blocks": 2},
    "too wide for shared memory": {"shared_bytes": 0, "tile_blocks": 2},
}


def device_with(**changes):
    from fastbode_kernels.cuda.device import Gpu
    from fastbode_kernels.cuda.runtime import DEFAULT_BUDGET

    return Gpu(DEFAULT_BUDGET._replace(**changes))


def check_training(device, features, n_steps):
    """Neither the widths nor the last tile are multiples of 4, and a padded unit's sigmoid is not 0."""
    rng = np.random.default_rng(0)
    network, classes = random_network(rng, 2, (9, 6), "sigmoid", features), rng.normal(size=(2, 20, 2))
    adam, rates = Adam(9, 0.5, 0.9, 0.1, 5, 0), np.full(n_steps, 0.05)
    state = np.float32([[1], [0], [0]]) * network._weights
    device.train(network._alone.ensemble, state, *map(device.upload, classes), adam, rates)
    assert_allclose(state, reference.train(network, *classes, adam, rates), 1e-3, 1e-5)


def check_e_steps(device):
    """One set of buffers serves another mixture of its size, and then a smaller one."""
    rng = np.random.default_rng(0)
    x, weights = rng.normal(size=(13, 2)), rng.uniform(0, 2, 13)
    expect = device.e_steps(device.upload(x), weights)
    for base in (random_mixture(rng, 2, size) for size in (3, 3, 1)):
        found, (likelihood, totals, products) = expect(base._packed, NO_SHORTCUTS), reference.moments(base, x, weights)
        assert_allclose([found.log_likelihood, *found.totals.flat], [likelihood, *totals.flat], 1e-4, 1e-5)
        assert_allclose(np.tril(found.products), np.tril(products), 1e-4, 1e-5)


class Checks:
    @pytest.mark.parametrize("route", ROUTES)
    def test_each_route_of_training(self, route):
        check_training(device_with(**ROUTES[route]), "whitened", 3)

    def test_e_steps_that_share_their_buffers(self):
        check_e_steps(open_device("cuda"))

    def test_results_stay_on_the_device_when_asked(self, densities):
        (on_cpu, on_gpu), x = densities, np.random.default_rng(0).normal(size=(3, 2))
        for ask in (
            lambda density, **options: density.logpdf(x, **options),
            lambda density, **options: density.pdf(x.tolist(), **options),
            lambda density, **options: density.grad_logpdf(x[0], **options),
            lambda density, **options: density.rvs(3, 1, **options),
            lambda density, **options: density.metropolis(3, 2, start=x[0], warmup=0, random_state=1, **options).draws,
        ):
            expected, found = ask(on_cpu), ask(on_gpu, on_device=True)
            assert not isinstance(found, np.ndarray) and found.shape == expected.shape
            assert_allclose(read_in_place(found), expected, 1e-3, 1e-4)
            assert_array_equal(ask(on_cpu, on_device=True), expected, strict=True)
        assert np.asarray(on_gpu.rvs(0, on_device=True)).shape == (0, 2)
        assert type(on_gpu.metropolis(3, 1, start=Foreign(x[0]), warmup=0).draws) is np.ndarray

    def test_chains_that_stay_on_the_device_still_warn(self):
        density = Density(Mixture([1], [[0]], [[[1]]]), [], []).to("cuda")
        settings = {"start": 0, "scale": 1e9, "jump_probability": 0, "warmup": 0, "random_state": 0, "on_device": True}
        with pytest.warns(UserWarning, match="accepted only"):
            density.metropolis(50, 2, **settings)
        with warnings.catch_warnings(action="error"):
            density.metropolis(40, 2, **settings)

    def test_the_generator_gives_the_words_of_the_cpu(self):
        from numba import int64

        from fastbode_kernels.cpu.random import Streams
        from fastbode_kernels.cpu.signatures import writes
        from fastbode_kernels.language.simd import I64, kernel

        from .probes import philox_words

        def cpu_words(seed, item, step, block, out):
            for at, word in enumerate(Streams(seed, item, step).words(block)):
                out[at] = word.lane(0).to(I64)

        on_cpu = kernel(int64, int64, int64, int64, writes(1, int64))(cpu_words)
        cases = np.random.default_rng(0).integers([2**63 - 1, 2**40, 2**32, 2**18], size=(20, 4))
        cases[:2] = [[0, 0, 0, 0], [2**63 - 1, 2**62 - 1, 2**32 - 1, 2**17]]
        found, expected = philox_words(cases), np.zeros_like(cases)
        for case, out in zip(cases.tolist(), expected, strict=True):
            on_cpu(*case, out)
        assert_array_equal(found, expected)
        assert found[0].tolist() == [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]  # Philox's known answer

    def test_a_density_answers_as_it_does_on_the_cpu(self, densities):
        x = np.asfortranarray(np.random.default_rng(0).normal(0, 2, (9, 2)), np.float32)
        for ask in (
            lambda density: density.logpdf(x),
            lambda density: density.pdf([1, 0]),
            lambda density: density.grad_logpdf(x),
            lambda density: density.rvs(6, random_state=1),
            lambda density: density.metropolis(3, 4, warmup=2, thin=2, random_state=1).draws,
        ):
            expected, found = map(ask, densities)
            assert type(found) is type(expected)
            assert_allclose(found, expected, 1e-3, 1e-4)

    def test_a_conditional_reads_its_fixed_columns(self):
        on_cpu = varied_density(3, ceiling=0.5).conditional({1: 0.4}, random_state=0)
        x, on_gpu = np.random.default_rng(0).normal(size=(4, 2)), on_cpu.to("cuda")
        assert_allclose(on_gpu.logpdf(x), on_cpu.logpdf(x), 2e-5, 2e-5)
        assert_allclose(on_gpu.grad_logpdf(x), on_cpu.grad_logpdf(x), 1e-3, 1e-4)

    @pytest.mark.parametrize("features", ["raw", "whitened", "fourier", "hats"])
    def test_wide_layers_on_every_kind_of_features(self, features):
        rng, gpu, cpu = np.random.default_rng(0), open_device("cuda"), open_device()
        network = random_network(rng, 2, (37, 18), "tanh", features)
        model, x = random_model(rng, 2, [network]), rng.normal(0, 3, (3, 2))
        rows = gpu.upload(x)
        found = gpu.download(gpu.evaluate(model.packed, rows, LOG_DENSITY))
        assert_allclose(found, reference.log_unnormalised(model, x), 2e-5, 2e-5)
        assert_allclose(gpu.download(gpu.gradient(model.packed, rows)), cpu.gradient(model.packed, x), 1e-3, 1e-4)
        state, adam, rates = np.float32([[1], [0], [0]]) * network._weights, Adam(1, 0, 0, 0, 5, 0), np.ones(1)
        gpu.train(network._alone.ensemble, state, rows, rows, adam, rates)
        assert_allclose(state[1], reference.train(network, x, x, adam, rates)[1], 1e-3, 1e-6)

    @pytest.mark.parametrize(
        ("view", "dtype"),
        [*((view, "f8") for view in VIEWS), *(("sliced", dtype) for dtype in ("f4", "f2", "i4", "u1", "?"))],
    )
    def test_a_device_array_goes_in_and_its_result_stays(self, densities, view, dtype):
        on_cpu, on_gpu = densities
        x = Foreign(np.random.default_rng(0).uniform(0, 3, (4, 2, 2)).astype(dtype), VIEWS[view])
        with mock.patch.object(on_gpu._device, "download", side_effect=AssertionError("a copy to the host")):
            levels, slopes = on_gpu.logpdf(x), on_gpu.grad_logpdf(x)
        assert (levels.shape, slopes.shape) == (x.host.shape[:-1] or (1,), x.host.shape)
        assert_allclose(read_in_place(levels), on_cpu.logpdf(x.host), 2e-5, 2e-5)
        assert_allclose(np.asarray(slopes), on_cpu.grad_logpdf(x.host), 1e-3, 1e-4)

    def test_contiguous_float64_is_not_copied(self):
        x = Foreign(np.zeros((4, 2)), lambda a: a[1:])
        adopted = open_device("cuda").adopt(x)
        assert adopted.__cuda_array_interface__["data"] == x.__cuda_array_interface__["data"]

    def test_bad_device_arrays_are_refused(self, densities):
        elsewhere = Foreign(np.zeros((2, 2)))
        elsewhere.device = types.SimpleNamespace(type="cuda", index=99)
        from_numba = Foreign(np.zeros((2, 2)))
        from_numba.gpu_data = mock.Mock(**{"context.device": types.SimpleNamespace(id=98)})
        for x, message in [
            (from_numba, "on GPU 98"),
            (Foreign(np.float32([[0, 0], [1, np.nan]])), "NaN at row 1, column 1"),
            (Foreign(np.zeros((2, 3))), "last axis"),
            (Foreign(np.zeros((2, 2)), lambda a: a[:0]), "empty"),
            (Foreign(np.zeros((2, 2), complex)), "real numbers"),
            (Foreign(np.zeros((2, 2)), mask=object()), "mask"),
            (Foreign(np.zeros((2, 2)), strides=(12, 8)), "aligned"),
            (elsewhere, "on GPU 99"),
        ]:
            with pytest.raises(ValueError, match=message):
                densities[1].logpdf(x)

    def test_operations_on_nothing(self, densities):
        device, model = open_device("cuda"), densities[0]._packed
        rows = device.take(device.upload(np.zeros((2, 2))), np.arange(0))
        assert device.download(device.evaluate(model, rows, LOG_DENSITY)).shape == (0,)
        assert device.download(device.draw(model, 0, 1)).shape == (0, 2)
        assert not device.expect(model.base, rows, np.zeros(0)).products.any()
        draws, counts = device.metropolis(model, device.upload(np.zeros((2, 2))), np.eye(2), Moves(1, 2, 1, 0, 0))
        assert (device.download(draws).shape, counts[:, 2].tolist()) == ((2, 0, 2), [1, 1])
        with pytest.raises(IndexError, match="from 0 to 1"):
            device.take(device.upload(np.zeros((2, 2))), np.array([2]))

    def test_a_shape_too_large_is_refused_with_its_limit(self):
        rng, device = np.random.default_rng(0), open_device("cuda")
        network, rows = random_network(rng, 1, (4096, 1) * 3), device.upload(np.zeros((2, 1)))
        with pytest.raises(ValueError, match="limit is 8,192"):
            device.evaluate(network._alone, rows, LOG_DENSITY)
        state = np.zeros((3, len(network._weights)), np.float32)
        with pytest.raises(ValueError, match="limit is 8,192"):
            device.train(network._alone.ensemble, state, rows, rows, Adam(1, 0, 0, 0, 0, 0), np.ones(1))

    def test_threads_can_share_a_density(self):
        density = Density(Mixture([1], [[0]], [[[1]]]), [], []).to("cuda")
        batches = [np.linspace(0, 1, size) for size in (1, 5, 2, 7)]
        with concurrent.futures.ThreadPoolExecutor(4) as pool:
            for x, found in zip(batches, pool.map(density.logpdf, batches), strict=True):
                assert_allclose(found, -0.5 * (x**2 + np.log(2 * np.pi)), 1e-6)

    @pytest.mark.filterwarnings("ignore:log Z rests")
    def test_a_whole_fit_matches_the_cpu_and_loads_there(self, tmp_path):
        rng = np.random.default_rng(0)
        x = rng.normal(size=(40, 1)) / 2 + rng.choice([-2, 2], (40, 1))
        learner = MLP((3,), n_steps=4, batch_size=4, learning_rate=0.1)
        settings = {"learner": learner, "step_size": 0.5, "n_draws": 30, "ceiling": 1.0, "random_state": 0}
        on_cpu = BoostedDensity(2, **settings).fit(x)
        on_gpu = BoostedDensity(2, device="cuda", **settings).fit(Foreign(x))
        assert len(on_gpu.density_.networks) == 2
        assert np.ptp(on_gpu.density_.networks[0](x)) > 0.01
        assert_allclose(on_gpu.score_samples(x), on_cpu.score_samples(x), 0, 2e-3)
        on_gpu.density_.save(tmp_path / "model")
        assert_allclose(fastbode.load(tmp_path / "model").logpdf(x), on_gpu.score_samples(x), 2e-5, 2e-5)
