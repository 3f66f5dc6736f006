"""Compile the kernels without a driver. `python -m tests.cuda.cubins [COLUMNS]` lists their needs.

The device's own host code runs against arrays that have a type and no memory, so each kernel is compiled for
exactly the arguments that a launch would pass.
"""

import contextlib
import ctypes
import functools
import importlib.util
import os
import re
import sys
import tempfile
import types
from typing import NamedTuple
from unittest import mock

import numpy as np
import pytest

from fastbode._table.density import parts_of
from fastbode_kernels.seam import LOG_DENSITY, Adam, Moves
from fastbode_kernels.table_seam import Inputs, Trial

from ..models import random_mixture, random_model, random_network
from ..table.contract import some_course
from ..table.whole_rows import fitted, some_rows
from .recording import recording
from .table_checks import with_states

ARCHITECTURES = ((8, 0), (9, 0))

needs_compiler = pytest.mark.skipif(
    importlib.util.find_spec("numba_cuda") is None or os.environ.get("NUMBA_ENABLE_CUDASIM", "0") != "0",
    reason="needs numba-cuda, from the cu12 or cu13 extra, without its simulator",
)


class Cubin(NamedTuple):
    ptx: str
    code: bytes
    registers: int
    spilled: int  # bytes, as are the rest
    local: int
    static_shared: int


def default_model(dim, width=64):
    rng = np.random.default_rng(0)
    kinds = [("hats", ()), ("fourier", (width, width)), ("whitened", (width, width))]
    networks = [random_network(rng, dim, hidden, features=features) for features, hidden in kinds]
    return random_model(rng, dim, networks, size=20, ceiling=0.0)


def benchmark_model(dim, width):
    rng = np.random.default_rng(0)
    networks = [random_network(rng, dim, (width, width), bound=None) for _ in range(10)]
    return random_model(rng, dim, networks, size=1, ceiling=0.0)


def accept_all(launch):
    if launch.name == "count_runs":
        launch.arguments[-1].host[:] = 1


def signature_of(launch):
    from numba.cuda.typing.typeof import typeof

    return tuple(map(typeof, launch.arguments))


def launches_for(model, wide=False):
    """What every operation on a model launches. `wide` adds training on samples that no shared memory holds."""
    dim, networks = model.base.dim, model.networks[:3]
    if wide:
        networks += (random_network(np.random.default_rng(0), dim, (4000,)),)
    with recording(accept_all) as (device, launches):
        rows, many = device.upload(np.zeros((1000, dim))), device.upload(np.zeros((10_000, 8)))
        device.evaluate(model.packed, rows, LOG_DENSITY)
        device.gradient(model.packed, rows)
        device.draw(model.packed, 3, 2**63 - 1)
        device.metropolis(model.packed, rows, np.eye(dim), Moves(10, 11, 0, np.int64(1), 0))
        device.expect(model.base._packed, rows, np.ones(1000))
        device.expect(random_mixture(np.random.default_rng(0), 8, 50)._packed, many, np.ones(len(many)))
        for network in networks:
            for batch_size in (1, 128, 10_000):
                state, adam = np.zeros((3, len(network._weights)), np.float32), Adam(batch_size, 0, 0.9, 0, 1, 0)
                device.train(network._alone.ensemble, state, rows, rows, adam, np.ones(2))
    return launches


def table_launches(n_inputs=40, n_states=5):
    """What every operation of the table model launches, with every sort of head."""
    from fastbode_kernels.cuda.table_device import GpuTables

    rng, device, n = np.random.default_rng(0), GpuTables(), 128
    courses = [some_course(rng, name, (n_inputs, 64, 64), n, 128, [0.1] * 3) for name in ("tilt", "interval cells")]
    courses[1] = with_states(rng, courses[1], n_states)
    with recording() as (_, launches):
        device.train_heads(courses)
        for network, _, head, _, _, lessons, *_ in courses:
            device.assess([Trial(network, head, Inputs(np.zeros((n_inputs, n), np.float32)), lessons, (1, 0.6))])
        for name in ("real", "customers"):
            model, rows = parts_of(fitted(name)).model, some_rows(name, n, 1)
            model.by_cell(device, rows), model.draw(device, n, 2**63 - 1), device.gradient(model.packed, rows)
    return launches


@contextlib.contextmanager
def without_driver(cache=None, cc=ARCHITECTURES[0]):
    """Stand in for the few private calls by which numba-cuda reaches the driver. The disk cache is empty by default."""
    from numba import cuda
    from numba.cuda import codegen, dispatcher
    from numba.cuda.core import config

    gpu = types.SimpleNamespace(compute_capability=cc, id=0)
    with (
        tempfile.TemporaryDirectory() as empty,
        mock.patch.object(config, "CACHE_DIR", str(cache or empty)),
        mock.patch.object(cuda, "get_current_device", lambda: gpu),
        mock.patch.object(dispatcher, "get_current_device", lambda: gpu),
        mock.patch.object(codegen.devices, "get_context", lambda: types.SimpleNamespace(device=gpu)),
        mock.patch("cuda.core._program.driver_version", lambda: (99, 0, 0), create=True),
        # Binding makes the cubin, which is cached with the kernel.
        mock.patch.object(dispatcher._Kernel, "bind", lambda kernel: cache and kernel.library.get_cubin()),
        mock.patch.object(codegen.CUDACodeLibrary, "get_cufunc"),
        mock.patch.object(dispatcher, "launch") as driver_launch,
    ):
        yield driver_launch


def device_function_ptx(function):
    """For the types with which a kernel has already called it."""
    from numba import cuda

    with without_driver():
        signature = next(iter(function.overloads))
        return cuda.compile_ptx(function.py_func, signature, cc=ARCHITECTURES[-1], device=True)[0]


def kernel_ptx(launch, **settings):
    """Compile and launch as the device does, and check what reaches the driver against the kernel.

    Give its PTX, and the C++ that it links.
    """
    from fastbode_kernels.cuda.runtime import Grid, prepare

    with without_driver(**settings) as driver_launch:
        prepare(launch.kernel, Grid(*launch.grid), *launch.arguments)(*launch.arguments)
        (compiled,) = launch.kernel.specialize(*launch.arguments).overloads.values()
        ptx, sources = compiled.library.get_asm_str(), [file.data for file in compiled.library._linking_files]
    _, configuration, _, *values = driver_launch.call_args.args
    assert (configuration.grid[0], configuration.block[0], configuration.shmem_size or 0) == launch.grid
    passed = [8 * ctypes.sizeof(value) if not isinstance(value, int) else 64 for value in values]
    declared = re.findall(r"\.param \.[a-z](\d+)", re.search(r"\.entry [^(]*\(([^)]*)", ptx)[1])
    assert passed == list(map(int, declared)) and sum(passed) <= 8 * 4096
    return ptx, sources


@functools.cache
def _from_c(source):
    from numba.cuda.cudadrv import nvrtc

    with without_driver():
        return nvrtc.compile(source, "row.cu", ARCHITECTURES[0])[0]


_built = {}


def build(launch, cc):
    """Both architectures assemble the older one's PTX. That for the newer differs only in its `.target` line."""
    from cuda.core import Linker, LinkerOptions, ObjectCode

    key = (launch.kernel, signature_of(launch), cc)
    if key not in _built:
        ptx, sources = kernel_ptx(launch)
        options = LinkerOptions(arch="sm_{}{}".format(*cc), verbose=True, no_cache=True)
        linker = Linker(ObjectCode.from_ptx(ptx.encode()), *map(_from_c, sources), options=options)
        code, log = linker.link("cubin").code, linker.get_info_log()

        def found(pattern):
            return [int(number) for number in re.findall(pattern, log)]

        _built[key] = Cubin(
            ptx,
            bytes(code),
            max(found(r"Used (\d+) registers")),
            max(found(r"(\d+) bytes spill")),
            max(found(r"(\d+) bytes stack frame")),
            max(found(r"(\d+) bytes smem"), default=0),
        )
    return _built[key]


def main():
    models = {"2-10-10-1": benchmark_model(2, 10), "8-32-32-1": benchmark_model(8, 32)}
    models |= {f"default, {dim} columns": default_model(dim) for dim in map(int, sys.argv[1:] or (2, 8, 64))}
    print("model | kernel | registers | spilled bytes | local bytes | shared bytes (each for sm_80 / sm_90)")
    recorded = {name: launches_for(model, wide=True) for name, model in models.items()}
    for name, launches in (recorded | {"any table model": table_launches()}).items():
        for kernel, launch in {launch.kernel: launch for launch in launches}.items():
            cubins = [build(launch, cc) for cc in ARCHITECTURES]
            shared = max(other.grid[2] for other in launches if other.kernel is kernel)
            used = [" / ".join(map(str, pair)) for pair in zip(*(cubin[2:5] for cubin in cubins), strict=True)]
            print(name, launch.name, *used, shared + cubins[-1].static_shared, sep=" | ", flush=True)


if __name__ == "__main__":
    main()
