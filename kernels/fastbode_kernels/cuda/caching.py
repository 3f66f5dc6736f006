"""Compile a kernel for one signature and GPU, with a disk cache that survives edits, damage and races."""

import contextlib
import functools
import hashlib
import pickle
from pathlib import Path
from types import FunctionType
from typing import Any

import numba_cuda
from numba import cuda
from numba.cuda import dispatcher, serialize
from numba.cuda.cudadrv import runtime


@functools.cache
def _sources() -> bytes:
    """Numba checks only the file of the kernel that it caches, not those of its callees."""
    package = Path(__file__).parents[1]
    paths = sorted(path for part in ("", "formulas", "cuda") for path in (package / part).glob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).digest()


class _Checksummed(dispatcher.CUDACacheImpl):
    """A damaged cubin could load, and then give wrong results."""

    def reduce(self, kernel: Any) -> tuple[bytes, bytes]:
        payload = serialize.dumps(super().reduce(kernel))
        return hashlib.sha256(payload).digest(), payload

    def rebuild(self, context: Any, stored: tuple[bytes, bytes]) -> Any:
        checksum, payload = stored
        if hashlib.sha256(payload).digest() != checksum:
            raise ValueError("damaged cache entry")
        return super().rebuild(context, pickle.loads(payload))


class _ForgivingCache(dispatcher.CUDACache):
    _impl_class = _Checksummed

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return super().load_overload(signature, context)
        except Exception:  # unpickling a damaged file can raise anything
            try:
                self.flush()
            except OSError:
                self.disable()  # saving would read the damaged index again
            return None

    def save_overload(self, signature: Any, kernel: Any) -> None:
        # A full disk, or a release of CUDA's bindings whose cubins do not pickle, costs only the cache.
        with contextlib.suppress(Exception):
            super().save_overload(signature, kernel)


def compile_kernel(function: Any, signature: tuple[Any, ...], capability: tuple[int, int]) -> Any:
    """A dispatcher that does not type its arguments again. Numba's `specialize` makes one that is never cached."""
    sizes = [cell.cell_contents for cell in function.__closure__ or ()]
    variant = repr((signature, sizes, tuple(capability), numba_cuda.__version__, runtime.get_version()))
    # With all this in the file's name, an index has one entry, so processes that race to write it agree.
    named = FunctionType(function.__code__, function.__globals__, closure=function.__closure__)
    named.__qualname__ = f"{function.__name__}_{hashlib.sha256(_sources() + variant.encode()).hexdigest()[:12]}"
    # Without link-time optimisation, the driver gets the same PTX that the tests inspect.
    compiled = cuda.jit(lto=False)(named)
    with contextlib.suppress(RuntimeError):  # raised when no folder is writable
        compiled._cache = _ForgivingCache(named)
    compiled.compile(signature)
    compiled.disable_compile()
    compiled._specialized = True
    return compiled
