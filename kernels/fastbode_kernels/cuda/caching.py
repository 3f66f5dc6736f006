"""Compile a kernel for one signature and GPU, or take it from the disk."""

import hashlib
import pickle
from types import FunctionType
from typing import Any

import numba_cuda
from numba import cuda
from numba.cuda import dispatcher, serialize, utils
from numba.cuda.cudadrv import runtime

from ..caching import DiskCache, sources


class _Cubins(DiskCache):
    def load_overload(self, signature: Any, context: Any) -> Any:
        with utils.numba_target_override():
            context.refresh()
            return (states := self.read(signature)) and dispatcher._Kernel._rebuild(**states)

    def save_overload(self, signature: Any, kernel: Any) -> None:
        # Numba refuses to pickle a library that links C, though its cubin already holds that.
        library = object.__new__(type(kernel.library))
        vars(library).update(vars(kernel.library), _linking_files=set())
        states = kernel._reduce_states() | {"codelibrary": library}
        try:
            pickled = serialize.dumps(states)
        except (TypeError, pickle.PicklingError):  # in some releases of CUDA's bindings, a cubin does not pickle
            return
        self.write(signature, pickled)


def compile_kernel(function: Any, signature: tuple[Any, ...], capability: tuple[int, int]) -> Any:
    """A dispatcher that does not type its arguments again. Numba's `specialize` makes one that is never cached."""
    sizes = [cell.cell_contents for cell in function.__closure__ or ()]
    place = function.__module__, function.__code__.co_firstlineno
    variant = repr((place, sizes, tuple(capability), numba_cuda.__version__, runtime.get_version()))
    named = FunctionType(function.__code__, function.__globals__, closure=function.__closure__)
    named.__qualname__ = f"{function.__name__}_{hashlib.sha256(sources() + variant.encode()).hexdigest()[:12]}"
    # Without link-time optimisation, the driver gets the same PTX that the tests inspect.
    compiled = cuda.jit(lto=False)(named)
    compiled._cache = _Cubins(named.__qualname__)
    compiled.compile(signature)
    compiled.disable_compile()
    compiled._specialized = True
    return compiled
