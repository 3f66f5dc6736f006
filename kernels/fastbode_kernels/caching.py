"""A disk cache of compiled kernels that survives edits, damage, races and read-only installs.

Numba's own checks only the file of the function that it caches, not those of its callees, and reads only from a
folder that it can write to. Here an entry is one file, whose name stands for all that its content depends on.
"""

import contextlib
import functools
import hashlib
import os
import pickle
import sys
import uuid
from pathlib import Path
from typing import Any

import llvmlite
import numba
from numba.core import caching, config
from numba.misc.appdirs import AppDirs

_PACKAGE = Path(__file__).parent


@functools.cache
def sources() -> bytes:
    """A digest of the whole package."""
    paths = sorted(path for pattern in ("*.py", "*.cu") for path in _PACKAGE.rglob(pattern))
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).digest()


def _folders() -> list[Path]:
    """NUMBA_CACHE_DIR takes the place of the usual folders, except of one that could not have been emptied."""
    usual = [_PACKAGE / "__pycache__", Path(AppDirs("numba", appauthor=False).user_cache_dir, "fastbode")]
    if not config.CACHE_DIR:
        return usual
    chosen = Path(config.CACHE_DIR, "fastbode")
    with contextlib.suppress(OSError):
        chosen.mkdir(parents=True, exist_ok=True)
    return [chosen, *(each for each in usual if not (os.access(chosen, os.W_OK) and os.access(each, os.W_OK)))]


@functools.cache
def _announce() -> None:
    if sys.stderr is not None and sys.stderr.isatty():
        print("fastbode: compiling kernels for this machine; later runs reuse them", file=sys.stderr)


class DiskCache(caching.NullCache):
    """The base of a dispatcher's cache. `name` must differ for any other source, processor or closure."""

    def __init__(self, name: str) -> None:
        self._name = name

    def _paths(self, signature: Any) -> list[Path]:
        variant = repr((signature, sys.implementation.cache_tag, numba.__version__, llvmlite.__version__))
        name = f"{self._name}-{hashlib.sha256(variant.encode()).hexdigest()[:12]}.kernel"
        return [folder / name for folder in _folders()]

    def read(self, signature: Any) -> Any:
        """None unless there is a whole entry: damaged machine code would load, and then crash or give wrong results."""
        for path in self._paths(signature):
            try:
                content = path.read_bytes()
            except OSError:
                continue
            if content[:32] == hashlib.sha256(content[32:]).digest():
                return pickle.loads(content[32:])
        _announce()
        return None

    def write(self, signature: Any, pickled: bytes) -> None:
        """To the first folder that takes it, if any. Processes that race each put a whole file in place."""
        for path in self._paths(signature):
            draft = path.with_suffix(f".{uuid.uuid4().hex[:12]}")
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                draft.write_bytes(hashlib.sha256(pickled).digest() + pickled)
                draft.replace(path)
                return
            except OSError:
                with contextlib.suppress(OSError):
                    draft.unlink()
