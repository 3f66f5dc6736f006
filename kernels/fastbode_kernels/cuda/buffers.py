"""Arrays on the device, other libraries' arrays, and the kernels that move and sum rows."""

import math
from typing import Any

import numpy as np
from numpy import float64

from ..layout import Doubles
from .runtime import Array, Budget, address, cuda, current_gpu, empty, kernel, launch, row_grid, to_device


class DeviceArray:
    """A C-ordered float64 array on the GPU.

    `cupy.asarray(a)` and `torch.as_tensor(a, device="cuda")` view it in place; `numpy.asarray(a)` copies it.
    """

    dtype: np.dtype[Any] = np.dtype(float64)

    def __init__(self, flat: Array, shape: tuple[int, ...], gpu: int | None = None) -> None:
        self.flat, self.shape = flat, tuple(map(int, shape))
        self.gpu = current_gpu() if gpu is None else gpu

    @classmethod
    def empty(cls, *shape: int) -> "DeviceArray":
        return cls(empty(math.prod(shape), cls.dtype), shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        return f"<{self.dtype} array of shape {self.shape} on GPU {self.gpu}>"

    def reshape(self, *shape: Any) -> "DeviceArray":
        return DeviceArray(self.flat, np.broadcast_to(0, self.shape).reshape(*shape).shape, self.gpu)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Doubles:
        if copy is False:
            raise ValueError("an array on the GPU cannot reach the host without a copy")
        return np.asarray(self.flat.copy_to_host()[: self.size].reshape(self.shape), dtype)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        # Every operation waits for its kernels, so a consumer has no stream to wait for.
        pointer = address(self.flat) if self.size else 0
        description = {"shape": self.shape, "strides": None, "typestr": self.dtype.str, "stream": None}
        return {**description, "data": (pointer, False), "version": 3}


@kernel
def convert(source: Array, origin: int, axes: Array, out: Array) -> None:
    """Copy a strided array in C order. `axes` holds each one's length and stride, the last axis first."""
    for index in range(cuda.grid(1), len(out), cuda.gridsize(1)):
        at, rest = origin, index
        for axis in range(axes.shape[0]):
            at += rest % axes[axis, 0] * axes[axis, 1]
            rest //= axes[axis, 0]
        out[index] = float64(source[at])


@kernel
def gather(rows: Array, dim: int, indices: Array, count: int, out: Array, first: int) -> None:
    """Write the first `count` of rows[indices] to `out`, from its row `first` on."""
    for at in range(cuda.grid(1), count * dim, cuda.gridsize(1)):
        row = at // dim
        out[first * dim + at] = rows[(indices[row] - row) * dim + at]


@kernel
def count_runs(flags: Array, size: int, run: int, counts: Array) -> None:
    for index in range(cuda.grid(1), len(counts), cuda.gridsize(1)):
        total = 0
        for at in range(index * run, min((index + 1) * run, size)):
            total += 1 if flags[at] else 0
        counts[index] = total


@kernel
def list_runs(flags: Array, size: int, run: int, starts: Array, indices: Array) -> None:
    for index in range(cuda.grid(1), len(starts), cuda.gridsize(1)):
        filled = starts[index]
        for at in range(index * run, min((index + 1) * run, size)):
            if flags[at]:
                indices[filled] = at
                filled += 1


@kernel
def sum_slabs(slabs: Array, out: Array) -> None:
    for index in range(cuda.grid(1), len(out), cuda.gridsize(1)):
        total = 0.0
        for at in range(index, len(slabs), len(out)):
            total += slabs[at]
        out[index] = total


def flagged(flags: Array, size: int, budget: Budget) -> tuple[Array, int]:
    """The indices of the set flags, in order, and their number. The host sees only a count for each run."""
    n_runs = -(-size // budget.run)
    grid, counts = row_grid(n_runs, budget), empty(n_runs, np.int64)
    launch(count_runs, grid, flags, size, budget.run, counts)
    ends = np.cumsum(np.r_[0, counts.copy_to_host()])
    indices = empty(ends[-1], np.int64)
    launch(list_runs, grid, flags, size, budget.run, to_device(ends[:-1], np.int64), indices)
    return indices, int(ends[-1])


def _gpu_of(array: Any) -> Any:
    """The interface does not say which GPU holds an array, but its library does."""
    if isinstance(array, DeviceArray):
        return array.gpu
    # Numba's arrays name it through their context, and CuPy's, PyTorch's and JAX's directly.
    place = getattr(getattr(getattr(array, "gpu_data", None), "context", array), "device", None)
    return getattr(place, "index", None) if hasattr(place, "type") else getattr(place, "id", None)


def _check_same_gpu(array: Any) -> None:
    if isinstance(index := _gpu_of(array), int) and index != (current := current_gpu()):
        raise ValueError(
            f"the array is on GPU {index}, but the current one is GPU {current}; move the array, or switch GPUs"
        )


def adopt(array: Any, budget: Budget) -> DeviceArray | None:
    """View C-ordered float64 in place. Anything else is converted, on the device."""
    if isinstance(array, DeviceArray):
        _check_same_gpu(array)
        return array
    interface = getattr(array, "__cuda_array_interface__", None)
    if interface is None:
        return None
    shape, dtype = tuple(map(int, interface["shape"])), np.dtype(interface["typestr"])
    if dtype.kind not in "fiub" or dtype.itemsize > 8 or not dtype.isnative:
        raise ValueError(f"an array on the GPU must hold real numbers, not {dtype}; convert it to float32")
    if interface.get("mask") is not None:
        raise ValueError("an array on the GPU cannot have a mask; drop or fill the masked rows")
    if 0 in shape:
        return DeviceArray.empty(*shape)
    _check_same_gpu(array)
    dense = [dtype.itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    pointer, strides = int(interface["data"][0]), interface.get("strides") or dense
    axes = [(n, int(stride), packed) for n, stride, packed in zip(shape, strides, dense, strict=True) if n > 1]
    if pointer % dtype.itemsize or any(stride % dtype.itemsize for _, stride, _ in axes):
        raise ValueError("an array on the GPU must be aligned to its items; pass a contiguous copy")
    steps = [(n, stride // dtype.itemsize) for n, stride, _ in reversed(axes)] or [(1, 0)]
    origin = -sum((n - 1) * step for n, step in steps if step < 0)
    span = 1 + sum((n - 1) * abs(step) for n, step in steps)
    memory = {"shape": (span,), "typestr": dtype.str, "data": (pointer - origin * dtype.itemsize, False)}
    flat = cuda.from_cuda_array_interface({**memory, "version": 3}, owner=array)
    # PyTorch does not name the stream that is still writing the array, so wait for all of them.
    cuda.synchronize()
    if dtype == float64 and all(stride == packed for _, stride, packed in axes):
        return DeviceArray(flat, shape)
    out = DeviceArray.empty(*shape)
    launch(convert, row_grid(out.size, budget), flat, origin, to_device(steps, np.int64), out.flat)
    return out
