"""A CUDA device that needs no GPU, since its launches are recorded instead of made."""

import contextlib
import types
from typing import NamedTuple
from unittest import mock

import numpy as np


class Launch(NamedTuple):
    kernel: object
    grid: tuple  # blocks, threads, shared bytes
    arguments: tuple

    @property
    def name(self):
        return self.kernel.function.__name__


def _typed_arrays(on_copy):
    from numba.cuda.cudadrv.devicearray import DeviceNDArray

    class Typed(DeviceNDArray):
        """An array that Numba types as one on a GPU. Its values are in `host`."""

        def __init__(self, host):
            memory = types.SimpleNamespace(device_ctypes_pointer=types.SimpleNamespace(value=256))
            super().__init__(host.shape, host.strides, host.dtype, gpu_data=memory)
            self.host = host

        __cuda_array_interface__ = property(lambda self: self.host.__array_interface__)

        def __getitem__(self, part):
            return Typed(self.host[part])

        def copy_to_host(self):
            on_copy("down", self.host.nbytes)
            return self.host.copy()

        def copy_to_device(self, values):
            on_copy("up", self.host.nbytes)
            np.copyto(self.host, values)
            return self

    return Typed


@contextlib.contextmanager
def recording(on_launch=lambda launch: None, on_copy=lambda way, n_bytes: None):
    """Give a CUDA device that launches nothing, and the list of what it would have launched."""
    from numba import cuda
    from numba.cuda.cudadrv import driver

    from fastbode_kernels.cuda.device import Gpu
    from fastbode_kernels.cuda.runtime import Kernel

    launches, typed = [], _typed_arrays(on_copy)

    class Recorder:
        def __init__(self, kernel):
            self.kernel = kernel

        def __getitem__(self, shape):
            def record(*arguments):
                launches.append(Launch(self.kernel, (shape[0], shape[1], shape[3]), arguments))
                on_launch(launches[-1])

            return record

    replacements = {
        "to_device": lambda array: typed(np.empty_like(array)).copy_to_device(array),
        "device_array": lambda size, dtype: typed(np.zeros(size, dtype)),
        "from_cuda_array_interface": lambda memory, owner: typed(np.zeros(memory["shape"], memory["typestr"])),
        "get_current_device": lambda: types.SimpleNamespace(id=0),
        "synchronize": lambda: None,
    }

    def host_to_device(array, values, n_bytes):
        on_copy("up", n_bytes)
        array.host.reshape(-1)[: values.size] = values.ravel()

    def device_to_host(values, array, n_bytes):
        on_copy("down", n_bytes)
        values[:] = array.host[: len(values)]

    with (
        mock.patch.multiple(cuda, **replacements),
        mock.patch.multiple(driver, host_to_device=host_to_device, device_to_host=device_to_host),
        mock.patch.object(Kernel, "specialize", lambda kernel, *_: Recorder(kernel)),
    ):
        yield Gpu(), launches
