"""Lazy compilation for the processor, through the disk cache."""

import functools
import hashlib
import os
import threading
import types
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

import numba
from numba.core import compiler, config, registry, serialize
from numba.core.compiler_lock import global_compiler_lock
from numba.core.runtime import rtsys

from .caching import DiskCache, sources

if hasattr(os, "register_at_fork"):
    # A child forked while another thread compiles would inherit a lock that nobody is left to release.
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )


@functools.cache
def _digest() -> str:
    """Identify the sources and this processor."""
    processor = repr(registry.cpu_target.target_context.codegen().magic_tuple())
    return hashlib.sha256(processor.encode() + sources()).hexdigest()[:12]


class _MachineCode(DiskCache):
    def load_overload(self, signature: Any, context: Any) -> Any:
        if (parts := self.read(signature)) is None:
            return None
        # Numba's cache first imports all that compiling needs, SciPy too. Machine code needs only the runtime.
        rtsys.initialize(context)
        return compiler.CompileResult._rebuild(context, *parts)

    def save_overload(self, signature: Any, result: Any) -> None:
        if not result.library.has_dynamic_globals:  # which are addresses in this process
            self.write(signature, serialize.dumps(result._reduce()))


def cached_jit(function: Callable[..., Any], **options: Any) -> Any:
    """`numba.njit` without the GIL, cached on disk where possible."""
    if config.DISABLE_JIT:
        raise RuntimeError(
            "fastbode's kernels have no pure-Python form, and NUMBA_DISABLE_JIT stops Numba from compiling them: "
            "unset it, or set it to 0"
        )
    assert isinstance(function, types.FunctionType)
    function.__qualname__ += "_" + _digest()
    dispatcher = numba.njit(function, nogil=True, error_model="numpy", **options)
    dispatcher._cache = _MachineCode(f"{function.__module__.rpartition('.')[2]}.{function.__qualname__}")
    return dispatcher


def interruptibly(job: Callable[[], None]) -> None:
    """Run a job on another thread and wait. LLVM holds up Ctrl-C, and its callbacks swallow it."""
    if threading.current_thread() is not threading.main_thread() or global_compiler_lock.is_locked():
        return job()
    outcome: Future[None] = Future()

    def work() -> None:
        try:
            job()
            outcome.set_result(None)
        except BaseException as error:
            outcome.set_exception(error)

    try:
        threading.Thread(target=work, name="fastbode-compiler").start()
    except RuntimeError:  # the interpreter is shutting down, or has no thread to spare
        return job()
    return outcome.result()


class Kernel:
    """A function that is built, for exactly one signature, when it is first called."""

    def __init__(self, build: Callable[[], Callable[..., Any]], signature: tuple[Any, ...]) -> None:
        self._build, self._signature = build, signature
        self._compiled: Any = None

    def __call__(self, *arguments: Any) -> Any:
        if self._compiled is None:
            interruptibly(self._compile)
        return self._compiled(*arguments)

    def unchecked(self, *arguments: Any) -> Any:
        """Call without Numba's check of the argument types, which takes longer than scoring a point."""
        if self._compiled is None:
            interruptibly(self._compile)
        return self._entry_point(*arguments)

    def _compile(self) -> None:
        with global_compiler_lock:
            if self._compiled is None:
                dispatcher = cached_jit(self._build(), no_cfunc_wrapper=True)
                dispatcher.compile(self._signature)
                dispatcher.disable_compile()
                self._entry_point = dispatcher.overloads[self._signature].entry_point
                self._compiled = dispatcher


def plain_kernel(*signature: Any) -> Callable[[Callable[..., Any]], Kernel]:
    """Declare a kernel in Numba's own Python, for work on one number at a time."""
    return lambda function: Kernel(lambda: function, signature)
