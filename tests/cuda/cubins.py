"""Compile the kernels without a driver. `python -m tests.cuda.cubins [COLUMNS]` lists their needs.

The device's own host code runs against arrays that have a type and no memory, so each kernel is compiled for
exactly the arguments that a launch would pass.
"""

import contextlib
import ctypes
import re
import sys
import types
from typing import NamedTuple
from unittest import mock

import numpy as np

from fastbode_kernels.seam import LOG_DENSITY, Adam, Moves

from ..models import random_model, random_network

ARCHITECTURES = ((8, 0), (9, 0))


class Launch(NamedTuple):
    kernel: object
    signature: tuple
    grid: tuple
    arguments: tuple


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


def _typed_array(shape, dtype, strides=None, fill=0):
    from numba.cuda.cudadrv.devicearray import DeviceNDArray

    host = np.full(shape, fill, dtype)
    memory = types.SimpleNamespace(device_ctypes_pointer=types.SimpleNamespace(value=256))
    array = DeviceNDArray(host.shape, strides or host.strides, host.dtype, gpu_data=memory)
    array.copy_to_host = host.copy
    return array


@contextlib.contextmanager
def recording():
    """Give a device that launches nothing, and the list of what it would have launched."""
    from numba import cuda
    from numba.cuda.dispatcher import CUDADispatcher

    from fastbode_kernels.cuda.device import Gpu

    launches = []

    def call(kernel, arguments, configured):
        grid = (configured.griddim[0], configured.blockdim[0], configured.sharedmem)
        launches.append(Launch(kernel, tuple(map(kernel.typeof_pyval, arguments)), grid, arguments))

    replacements = {
        "to_device": lambda array: _typed_array(array.shape, array.dtype, array.strides, array),
        # Ones, so that rejection finds an accepted proposal in each run.
        "device_array": lambda size, dtype: _typed_array(size, dtype, fill=1),
        "from_cuda_array_interface": lambda memory, owner: _typed_array(memory["shape"], memory["typestr"]),
        "synchronize": lambda: None,
    }
    with (
        mock.patch.multiple(cuda, **replacements),
        mock.patch.multiple(CUDADispatcher, call=call, specialize=lambda kernel, *_: kernel),
    ):
        yield Gpu(), launches


def launches_for(model):
    """What every operation on a model launches."""
    dim = model.base.dim
    with recording() as (device, launches):
        rows = device.upload(np.zeros((1000, dim)))
        device.evaluate(model.packed, rows, LOG_DENSITY)
        device.gradient(model.packed, rows)
        device.draw(model.packed, 3, 2**63 - 1)
        device.metropolis(model.packed, rows, np.eye(dim), Moves(10, 11, 0, np.int64(1), 0))
        device.expect(model.base._packed, rows, np.ones(1000))
        for network in model.networks[:3]:
            for batch_size in (1, 128, 10_000):
                state, adam = np.zeros((3, len(network._weights)), np.float32), Adam(batch_size, 0, 0.9, 0, 1, 0)
                device.train(network._alone.ensemble, state, rows, rows, adam, np.ones(2))
    return launches


@contextlib.contextmanager
def without_driver():
    """Stand in for the few private calls by which numba-cuda reaches the driver to compile and launch."""
    from numba.cuda import codegen, dispatcher

    gpu = types.SimpleNamespace(compute_capability=ARCHITECTURES[0])
    with (
        mock.patch.object(dispatcher, "get_current_device", lambda: gpu),
        mock.patch.object(dispatcher._Kernel, "bind"),
        mock.patch.object(codegen.CUDACodeLibrary, "get_cufunc"),
        mock.patch.object(codegen.CUDACodeLibrary, "_ensure_cc", lambda _, cc: cc or ARCHITECTURES[0]),
        mock.patch.object(dispatcher, "launch") as driver_launch,
    ):
        yield driver_launch


def device_function_ptx(function):
    """For the types with which a kernel has already called it."""
    from numba import cuda

    with without_driver():
        signature = next(iter(function.overloads))
        return cuda.compile_ptx(function.py_func, signature, cc=ARCHITECTURES[-1], device=True)[0]


def _kernel_ptx(launch, cc):
    """Compile and launch as the device does, and check what reaches the driver against the kernel."""
    from fastbode_kernels.cuda.runtime import Grid, prepare

    with without_driver() as driver_launch:
        prepare(launch.kernel, Grid(*launch.grid), *launch.arguments)(*launch.arguments)
        (compiled,) = launch.kernel.specialize(*launch.arguments).overloads.values()
        ptx = compiled.library.get_asm_str(cc)
    _, configuration, _, *values = driver_launch.call_args.args
    assert (configuration.grid[0], configuration.block[0], configuration.shmem_size or 0) == launch.grid
    passed = [8 * ctypes.sizeof(value) if not isinstance(value, int) else 64 for value in values]
    declared = re.findall(r"\.param \.[a-z](\d+)", re.search(r"\.entry [^(]*\(([^)]*)", ptx)[1])
    assert passed == list(map(int, declared)) and sum(passed) <= 8 * 4096
    return ptx


_built = {}


def build(launch, cc):
    from cuda.core import Linker, LinkerOptions, ObjectCode

    key = (launch.kernel, launch.signature, cc)
    if key not in _built:
        ptx = _kernel_ptx(launch, cc)
        options = LinkerOptions(arch="sm_{}{}".format(*cc), verbose=True, no_cache=True)
        linker = Linker(ObjectCode.from_ptx(ptx.encode()), options=options)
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
    for name, model in models.items():
        launches = launches_for(model)
        for kernel, launch in {launch.kernel: launch for launch in launches}.items():
            cubins = [build(launch, cc) for cc in ARCHITECTURES]
            shared = max(other.grid[2] for other in launches if other.kernel is kernel)
            used = [" / ".join(map(str, pair)) for pair in zip(*(cubin[2:5] for cubin in cubins), strict=True)]
            print(name, kernel.__name__, *used, shared + cubins[-1].static_shared, sep=" | ", flush=True)


if __name__ == "__main__":
    main()
