"""Everything that differs between numba-cuda and its simulator: compiling, launching and vector loads."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numba import cuda
from numba.cuda import types
from numba.cuda.core import config
from numba.cuda.cudadrv import driver

Array: TypeAlias = Any  # in global, shared or local memory
Single: TypeAlias = Any  # a float32. Any other operand, even the literal 2, would make the result float64
Quad: TypeAlias = tuple[Single, Single, Single, Single]

SIMULATED = bool(config.ENABLE_CUDASIM)
SHARED_BYTES = 47 * 1024  # every GPU gives a block 48 KiB, and the linker for sm_90 claims one of them
QUAD_BYTES = None if SIMULATED else 16  # the alignment that vector loads need; the simulator refuses to be told
ZERO, HALF, ONE, TWO = np.float32(0), np.float32(0.5), np.float32(1), np.float32(2)

_OLDEST = 5, 0  # the compute capability that CUDA 12 still compiles for
_launching = threading.Lock()


class Budget(NamedTuple):
    """How work is cut into launches. Work is counted in float32 multiply-adds."""

    row_threads: int = 128  # in a block whose threads each own a row
    tile_threads: int = 256  # in a block that shares a tile. More might not fit a block's 65,536 registers
    row_blocks: int = 1 << 15
    tile_blocks: int = 512
    processors: int = 128  # about as many multiprocessors as an A100 or an H100 has
    shared_bytes: int = SHARED_BYTES  # for a tile of samples
    launch_work: int = 20_000_000_000  # Ctrl-C waits for a launch, and a display's watchdog kills a long one
    thread_work: int = 5_000_000  # bounds a launch that has too few threads to fill the GPU
    tile_work: int = 20_000_000  # the same in training, whose multiply-adds wait far less for memory
    # A training step stays in one block while its busiest thread has no more work. At an estimated 3 cycles for
    # each and 1.4 GHz that is 210 us. Python took 330 us for a spread step's two launches, on a stand-in driver.
    block_work: int = 100_000
    host_sums: int = 1 << 17  # EM's partial sums that the host adds up: copying 1 MB costs about what a launch does
    fewest_rows: int = 1 << 14  # in a launch, however costly they are
    run: int = 128  # acceptance flags that one thread counts


# A simulated thread is a thread of the host. The kernels stride over their work, so any grid is correct.
DEFAULT_BUDGET = Budget(row_threads=2, tile_threads=3, row_blocks=2, tile_blocks=2) if SIMULATED else Budget()


class Grid(NamedTuple):
    blocks: int
    threads: int
    shared_bytes: int = 0


def row_grid(n_items: int, budget: Budget) -> Grid:
    return Grid(max(1, min(-(-n_items // budget.row_threads), budget.row_blocks)), budget.row_threads)


def ranges(size: int, length: int) -> Iterator[tuple[int, int]]:
    return ((first, min(first + length, size)) for first in range(0, size, length))


@contextlib.contextmanager
def _taking_memory() -> Iterator[None]:
    """An array takes some, and so do a context, a kernel's code, and the local memory of its first launch."""
    try:
        yield
    except Exception as error:  # numba-cuda and cuda.core each have a class for the driver's errors
        if "CUDA_ERROR_OUT_OF_MEMORY" not in str(error):
            raise
        raise MemoryError("the GPU is out of memory; free some of it, use fewer rows, or run on the CPU") from error


@_taking_memory()
def current_gpu() -> int:
    """Numba follows the thread's active context, which another library may switch at any time."""
    return 0 if SIMULATED else int(cuda.get_current_device().id)


@_taking_memory()
def check_capability() -> tuple[int, int]:
    """The current GPU's compute capability. Raises RuntimeError if the installed compiler cannot target it."""
    from numba.cuda.cudadrv import nvrtc

    capability, lowest = tuple(cuda.get_current_device().compute_capability), nvrtc.get_lowest_supported_cc()
    if capability < lowest:
        advice = 'install ".[cu12]" in a new environment, in place of ".[cu13]"'
        raise RuntimeError(
            "this GPU has compute capability {}.{}, and the installed CUDA compiler needs {}.{}: ".format(
                *capability, *lowest
            )
            + (advice if capability >= _OLDEST else 'use device="cpu"')
        )
    return capability


def _kinds(value: Any) -> Any:
    """What decides a value's Numba type, which takes longer to find than a launch. Our arrays are all C-ordered."""
    if isinstance(value, tuple):
        return type(value), *map(_kinds, value)
    if isinstance(value, int):
        return type(value), value >= 1 << 63
    return (value.dtype, value.ndim) if hasattr(value, "dtype") else type(value)


class Kernel:
    """Compiled when first launched, for those types of arguments and that kind of GPU."""

    def __init__(self, function: Callable[..., None]) -> None:
        self.function = function
        self._compiled: dict[Any, Any] = {}

    def specialize(self, *arguments: Any) -> Any:
        key = _kinds(arguments), current_gpu()
        if key not in self._compiled:
            from numba.cuda.typing.typeof import typeof

            from .caching import compile_kernel

            self._compiled[key] = compile_kernel(self.function, tuple(map(typeof, arguments)), check_capability())
        return self._compiled[key]


def kernel(function: Callable[..., None]) -> Any:
    return cuda.jit(function) if SIMULATED else Kernel(function)


def inline(function: Callable[..., Any]) -> Any:
    """A device function. The simulator lets it use `cuda` only if it is in the module of its kernel."""
    return function if SIMULATED else cuda.jit(device=True, forceinline=True)(function)


@_taking_memory()
def prepare(function: Any, grid: Grid, *arguments: Any) -> Callable[..., None]:
    """Compile a kernel for arguments of these types, and give a launcher that does not type them again."""
    with _launching:
        # Small grids are deliberate here, and the user could do nothing about a warning.
        warns, config.CUDA_LOW_OCCUPANCY_WARNINGS = config.CUDA_LOW_OCCUPANCY_WARNINGS, 0
        try:
            specialised, shape = function.specialize(*arguments), (*grid[:2], 0, grid.shared_bytes)
            configured = specialised[shape]
        finally:
            config.CUDA_LOW_OCCUPANCY_WARNINGS = warns

    def simulate(*values: Any) -> None:
        with _launching:  # the simulator keeps one grid for each kernel, and runs one kernel at a time
            specialised[shape](*values)

    return _taking_memory()(simulate if SIMULATED else configured)


def launch(function: Any, grid: Grid, *arguments: Any) -> None:
    """Run a kernel and wait for it, so that its results are ready for any stream and Ctrl-C is heard."""
    prepare(function, grid, *arguments)(*arguments)
    cuda.synchronize()


@_taking_memory()
def empty(size: int, dtype: Any = np.float64) -> Array:
    """A flat array. It is never of size 0, which would be a null pointer."""
    return cuda.device_array(max(int(size), 1), dtype)


@_taking_memory()
def to_device(values: Any, dtype: Any = np.float64) -> Array:
    """A C-ordered copy, with the same number of axes. An empty array becomes a single zero."""
    array = np.require(values, dtype, ["C", "A", "W", "E"])
    if not array.size:
        array = np.zeros((1,) * array.ndim, dtype)
    # An axis of length 1 may have any stride, and one of 0 would be typed as a broadcast.
    return cuda.to_device(array.reshape(-1).reshape(array.shape))


def copy_in(array: Array, values: Any) -> Array:
    """To the start of an array. Numba's own copy is slow in Python, and takes only whole arrays."""
    driver.host_to_device(array, values := np.ascontiguousarray(values, array.dtype), values.nbytes)
    return array


def copy_out(array: Array, size: int) -> Any:
    """The first values of a flat array."""
    driver.device_to_host(values := np.empty(size, array.dtype), array, values.nbytes)
    return values


class Workspace:
    """Flat arrays that serve call after call, by name. One may be longer than was asked for."""

    def __init__(self) -> None:
        self._arrays: dict[tuple[int, str], Array] = {}

    def room(self, name: str, size: int, dtype: Any) -> Array:
        if (key := (current_gpu(), name)) not in self._arrays or self._arrays[key].size < size:
            self._arrays[key] = empty(size + size // 2, dtype)
        return self._arrays[key]

    def filled(self, name: str, values: Any) -> Array:
        return copy_in(self.room(name, values.size, values.dtype), values.ravel())


def address(array: Array) -> int:
    return int(array.__cuda_array_interface__["data"][0])


@inline
def split(index: int, size: int) -> tuple[int, int]:
    """divmod, for numbers under 2^32, which a GPU divides much faster than signed 64-bit ones."""
    quotient: Any = np.int64(np.uint32(index) // np.uint32(size))
    return quotient, index - quotient * size


def _simulated_load(array: Array, at: int) -> Quad:
    if at % 4 or at < 0:
        raise IndexError("misaligned vector load")
    return array[at], array[at + 1], array[at + 2], array[at + 3]


def _simulated_store(array: Array, at: int, quad: Quad) -> None:
    if at % 4 or at < 0:
        raise IndexError("misaligned vector store")
    array[at], array[at + 1], array[at + 2], array[at + 3] = quad


def _vector_accesses() -> tuple[Any, Any]:
    from llvmlite import ir
    from numba.cuda.extending import intrinsic

    quad_type = types.UniTuple(types.float32, 4)
    vector_type = ir.VectorType(ir.FloatType(), 4)
    lane_type = ir.IntType(32)

    def address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        return builder.bitcast(builder.gep(data, [arguments[1]]), vector_type.as_pointer())

    def emit_load(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = builder.load(address(context, builder, signature, arguments), align=QUAD_BYTES)
        return context.make_tuple(builder, quad_type, [builder.extract_element(vector, lane_type(i)) for i in range(4)])

    def emit_store(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = vector_type(ir.Undefined)
        for i in range(4):
            vector = builder.insert_element(vector, builder.extract_value(arguments[2], i), lane_type(i))
        builder.store(vector, address(context, builder, signature, arguments), align=QUAD_BYTES)
        return context.get_dummy_value()

    @intrinsic
    def load_quad(typing_context: Any, array: Any, at: Any) -> Any:
        return quad_type(array, types.int64), emit_load

    @intrinsic
    def store_quad(typing_context: Any, array: Any, at: Any, quad: Any) -> Any:
        return types.none(array, types.int64, quad_type), emit_store

    return load_quad, store_quad


# load_quad(array, at) and store_quad(array, at, quad) move four float32 in one instruction. `at` is a multiple of 4.
load_quad, store_quad = (_simulated_load, _simulated_store) if SIMULATED else _vector_accesses()
