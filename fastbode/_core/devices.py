"""Choose a device."""

import contextlib
import operator
from collections.abc import Callable, Iterator
from typing import Any

from fastbode_kernels.cpu.device import Cpu
from fastbode_kernels.cpu.threads import MAX_THREADS, available_cores, sharing
from fastbode_kernels.seam import Device
from fastbode_kernels.table_seam import TableDevice

from . import checks
from .blas import serial_blas


def _count(n_jobs: int | None) -> int | None:
    """Negative `n_jobs` counts back from all cores, as in scikit-learn."""
    if n_jobs is None:
        return None
    if (n_jobs := checks.integer("n_jobs", n_jobs, -MAX_THREADS, MAX_THREADS)) == 0:
        raise ValueError("n_jobs cannot be 0; use None for all cores")
    return n_jobs if n_jobs > 0 else max(1, available_cores() + 1 + n_jobs)


def open_device(name: str = "cpu", n_jobs: int | None = None) -> Device:
    n_jobs = _count(n_jobs)
    if checks.choice("device", name, ("cpu", "cuda")) == "cpu":
        return Cpu(n_jobs)
    from fastbode_kernels.cuda import open_gpu

    return open_gpu()


def open_table_device(name: str = "cpu", n_jobs: int | None = None) -> TableDevice:
    if isinstance(device := open_device(name, n_jobs), Cpu):
        from fastbode_kernels.cpu.table_device import CpuTables

        return CpuTables(device)
    from fastbode_kernels.cuda.table_device import GpuTables

    return GpuTables()


@contextlib.contextmanager
def host_threads(n_jobs: int | None) -> Iterator[None]:
    """Within it, a fit's work on the host may `spread`, and BLAS adds no threads to those."""
    with sharing(_count(n_jobs) or available_cores()), serial_blas():
        yield


def side_by_side(device: Device, *jobs: Callable[[], Any]) -> list[Any]:
    return device.map(operator.call, jobs)


def on_host(values: Any, device: Device) -> Any:
    resident = device.adopt(values)
    return values if resident is None else device.download(resident)
