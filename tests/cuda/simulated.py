"""The tests that `test_simulator` runs in a process of their own, with NUMBA_ENABLE_CUDASIM=1."""

import contextlib
import ctypes
import math
import sys

import numpy as np
import pytest

from ..kernels.contract import contract
from ..table.contract import contract as table_contract
from . import on_host
from .barriers import sleeping
from .checks import ROUTES, Checks, CutSmall, check_e_steps, check_training, densities, device_with  # noqa: F401
from .races import watching
from .table_checks import TABLE_ROUTES, TableChecks, check_networks, tables_with


@pytest.fixture(autouse=True, scope="module")
def _simulator():
    """Add what the simulator lacks. Its device memory is host memory, so the interfaces are NumPy's."""
    from numba import cuda
    from numba.cuda.simulator import kernelapi
    from numba.cuda.simulator.cudadrv.devicearray import FakeCUDAArray

    def view(interface, owner):
        dtype, shape = np.dtype(interface["typestr"]), interface["shape"]
        memory = (ctypes.c_byte * (math.prod(shape) * dtype.itemsize)).from_address(interface["data"][0])
        memory.owner = owner
        return FakeCUDAArray(np.frombuffer(memory, dtype).reshape(shape))

    def poisoned(shape, dtype=np.float64):
        """New memory on a GPU holds anything, so reading it before writing it must show."""
        return np.full(shape, np.nan if np.dtype(dtype).kind == "f" else 255 if dtype == np.uint8 else 99, dtype)

    def start_shared(self, size, start=kernelapi.FakeCUDAShared.__init__):
        assert size <= 48 * 1024
        start(self, size)
        self._dynshared[:] = -1  # NaN at any width

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)  # quick switches expose races
    with pytest.MonkeyPatch.context() as patch, sleeping():
        interface = property(lambda array: array._ary.__array_interface__)
        patch.setattr(FakeCUDAArray, "__cuda_array_interface__", interface, raising=False)
        patch.setattr(cuda, "from_cuda_array_interface", view, raising=False)
        patch.setattr(cuda, "device_array", lambda size, dtype: FakeCUDAArray(poisoned(size, dtype)))
        patch.setattr(kernelapi.FakeCUDALocal, "array", staticmethod(poisoned))
        patch.setattr(kernelapi.FakeCUDAShared, "__init__", start_shared)
        yield
    sys.setswitchinterval(interval)


TestContract = contract("cuda", examples=12, max_rows=9, max_dim=7, max_width=20, many_draws=20)


class TestShortLaunches(CutSmall, contract("cuda", examples=6, max_rows=13, max_dim=3, max_width=5, many_draws=7)):
    pass


TestTables = table_contract("cuda", n_rows=12, batch_size=8, shapes=[(1, 4, 4, 3), (9, 5, 19, 6)])


@pytest.fixture(scope="module")
def _rows_in_c(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in on_host.PARAMETERS:
            patch.setattr(f"fastbode_kernels.cuda.rows.{name}", on_host.compiled(name, tmp_path_factory.mktemp("c")))
        yield


@pytest.mark.usefixtures("_rows_in_c")
class TestTableChecks(TableChecks):
    pass


@pytest.mark.parametrize("route", TABLE_ROUTES)
def test_links_have_no_race(route):
    with watching() as faults:
        check_networks(tables_with(**TABLE_ROUTES[route], tile_threads=3))
    assert faults == []


class TestChecks(Checks):
    pass


@pytest.mark.parametrize("route", ROUTES)
def test_training_has_no_race(route):
    with watching() as faults:
        check_training(device_with(**ROUTES[route] | {"tile_work": 10**9, "tile_threads": 5}), "whitened", 2)
    assert faults == []


def test_em_has_no_race():
    with watching() as faults:
        check_e_steps(device_with(row_threads=3, host_sums=0))
    assert faults == []


def test_a_missing_barrier_is_found(monkeypatch):
    monkeypatch.setattr("numba.cuda.simulator.kernelapi.FakeCUDAModule.syncthreads", lambda _: None)
    with watching() as faults, contextlib.suppress(AssertionError):
        check_e_steps(device_with(row_threads=3))
    assert any("a race" in fault for fault in faults)
