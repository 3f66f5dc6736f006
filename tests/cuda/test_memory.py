"""A full GPU, as the driver reports it through numba-cuda and through cuda.core."""

import contextlib
import types
from unittest import mock

import numpy as np
import pytest

from fastbode import Density, Mixture
from fastbode._cli import main

from .cubins import needs_compiler, without_driver

pytestmark = needs_compiler
NORMAL = Density(Mixture([1], [[0]], [[[1]]]), [], [])


def driver_error(name="CUDA_ERROR_OUT_OF_MEMORY"):
    from numba.cuda.cudadrv import driver

    return driver.CudaAPIError(getattr(driver.binding.CUresult, name), f"Call to cuMemAlloc results in {name}")


def launch_error():
    from cuda.core._utils.cuda_utils import CUDAError

    return CUDAError("CUDA_ERROR_OUT_OF_MEMORY: The API call failed because it was unable to allocate enough memory")


@contextlib.contextmanager
def failing(call, error):
    """A GPU on which nothing runs, and one call fails."""
    from numba import cuda

    from fastbode_kernels.cuda.runtime import Kernel

    calls = {
        "get_current_device": mock.Mock(return_value=types.SimpleNamespace(id=0, compute_capability=(8, 0))),
        **{name: mock.MagicMock() for name in ("is_available", "to_device", "device_array", "synchronize")},
    }
    specialize = mock.MagicMock()
    (calls | {"load": specialize, "launch": specialize()[0]})[call].side_effect = error
    with without_driver(), mock.patch.multiple(cuda, **calls), mock.patch.object(Kernel, "specialize", specialize):
        yield


@pytest.mark.parametrize("call", ["get_current_device", "to_device", "device_array", "load", "launch"])
def test_it_is_a_memory_error(call):
    error = launch_error() if call == "launch" else driver_error()
    with failing(call, error), pytest.raises(MemoryError, match="the GPU is out of memory") as caught:
        NORMAL.to("cuda").logpdf(np.zeros((5, 1)))
    assert caught.value.__cause__ is error


def test_the_drivers_other_errors_are_not():
    error = driver_error("CUDA_ERROR_ILLEGAL_ADDRESS")
    with failing("to_device", error), pytest.raises(type(error), match="ILLEGAL_ADDRESS"):
        NORMAL.to("cuda").logpdf(np.zeros((5, 1)))


@pytest.mark.parametrize(
    ("error", "line"),
    [
        (driver_error, "the GPU is out of memory; free some of it, use fewer rows, or run on the CPU"),
        (lambda: MemoryError("malloc of size 64 failed"), "out of memory; use fewer rows"),
    ],
)
def test_the_command_line_says_which_memory_in_one_line(error, line, tmp_path, capsys):
    NORMAL.save(tmp_path / "model.npz")
    with failing("device_array", error()):
        status = main(["sample", str(tmp_path / "model.npz"), "-n", "5", "--device", "cuda"])
    (said,) = capsys.readouterr().err.splitlines()
    assert status == 1 and said.endswith(f"error: {line}")
