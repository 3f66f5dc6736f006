"""Every kernel compiles for real GPUs, and fits them. No driver is needed."""

import importlib
import re

import numpy as np
import pytest

from .checks import Foreign
from .cubins import (
    ARCHITECTURES,
    benchmark_model,
    build,
    default_model,
    device_function_ptx,
    launches_for,
    needs_compiler,
    signature_of,
    table_launches,
)
from .recording import recording

pytestmark = needs_compiler


def kernel_names(modules=("buffers", "em", "ensemble", "metropolis", "training")):
    """Those that are compiled for each shape are made by a function called NAME_kernel."""
    from fastbode_kernels.cuda.runtime import Kernel

    names = set()
    for module in modules:
        for name, value in vars(importlib.import_module(f"fastbode_kernels.cuda.{module}")).items():
            if name.endswith("_kernel") or isinstance(value, Kernel):
                names.add(name.removesuffix("_kernel"))
    return names


def check_fits(launch, cubin):
    blocks, threads, shared = launch.grid
    assert cubin.code.startswith(b"\x7fELF")
    assert cubin.spilled <= 1024 * launch.name.endswith("_rows"), launch.name  # C saves its caller's registers
    assert blocks >= 1 and threads * (-(-cubin.registers // 8) * 8) <= 65_536
    assert shared + cubin.static_shared <= 48 * 1024
    assert cubin.ptx.count(".extern .func") == launch.name.endswith("_rows")


def conversions(*dtypes):
    with recording() as (device, launches):
        for dtype in dtypes:
            device.adopt(Foreign(np.zeros((3, 2), dtype), np.transpose))
    return launches


def test_every_kernel_of_the_default_model_and_the_benchmarks():
    """One test, since the kernels share the compiled forms of their device functions."""
    launches = launches_for(default_model(8), wide=True) + launches_for(benchmark_model(8, 32))
    # Both models, and all the networks of a fit, share one compiled form of each kernel but `convert`.
    assert len({(launch.kernel, signature_of(launch)) for launch in launches}) == len(kernel_names()) - 1
    launches += conversions("f2", "f4", "?")
    assert {launch.name for launch in launches} == kernel_names()
    small = launches_for(benchmark_model(2, 10))
    launches += [launch for launch in small if launch.name in ("evaluate", "metropolis")]
    for launch in launches:
        for cc in ARCHITECTURES:
            cubin = build(launch, cc)
            check_fits(launch, cubin)
            if launch.name in ("evaluate", "metropolis"):
                assert "ld.global.v4.f32" in cubin.ptx
            if launch.kernel.function.__module__.endswith("training"):
                # Standardising rounds float64 to float32, and nothing may go the other way.
                assert "cvt.f64.f32" not in cubin.ptx
            if launch.name in ("train_in_block", "spread_gradients", "spread_wide_gradients"):
                check_products(launch, cubin)
    check_networks_are_float32()


def test_every_kernel_of_the_table_model():
    launches, names = (
        table_launches() + table_launches(1100, 1200),
        kernel_names(("table_networks", "rows")),
    )
    assert {launch.name for launch in launches} == names
    assert len({(launch.kernel, signature_of(launch)) for launch in launches}) == len(names)
    for launch in {launch.kernel: launch for launch in launches[::-1]}.values():
        for cc in ARCHITECTURES:
            cubin = build(launch, cc)
            check_fits(launch, cubin)
            if launch.name.endswith("_networks"):
                assert not re.search(r"\.f64\b", cubin.ptx)
                check_products(launch, cubin)


def check_products(launch, cubin):
    assert cubin.local == 0 and re.search(r"\bld\.(\w+\.)?v4", cubin.ptx)
    # Threads read weights that others have written, which the read-only cache would not see.
    assert "ld.global.nc" not in cubin.ptx
    assert re.findall(r"\.shared \.align (\d+)", cubin.ptx) == (["16"] if launch.grid[2] else [])


def check_networks_are_float32():
    from fastbode_kernels.cuda import features, network, training

    passes = [network.forward, network.backward, network.squash, features.expand_all, features.pull_back]
    for function in (*passes, training._expand_tile, training._forward, training._backward, training._update):
        ptx = device_function_ptx(function)
        assert ".f32" in ptx and not re.search(r"\.f64\b", ptx), function.__name__


@pytest.mark.parametrize("dim", [1, 64, 256])
def test_launches_stay_within_shared_memory(dim):
    for launch in launches_for(default_model(dim, width=128) if dim < 256 else benchmark_model(dim, 512)):
        blocks, threads, shared = launch.grid
        assert blocks >= 1 and threads <= 256 and shared <= 47 * 1024


@pytest.mark.parametrize(("n_inputs", "n_states"), [(1, 2), (480, 5), (1100, 5), (5, 1200), (4000, 4000)])
def test_links_stay_within_shared_memory(n_inputs, n_states):
    for launch in table_launches(n_inputs, n_states):
        blocks, threads, shared = launch.grid
        assert blocks >= 1 and threads <= 256 and shared <= 47 * 1024
