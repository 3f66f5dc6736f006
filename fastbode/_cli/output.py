"""The standard streams, and output files that are replaced only on success."""

import errno
import io
import os
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any

from fastbode._files.atomic import atomic_write


def printable(message: object) -> str:
    """Flatten to one line, free of control characters that a terminal would act on."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in " ".join(str(message).split()))


def note(message: object) -> None:
    try:
        print(f"fastbode: {printable(message)}", file=sys.stderr, flush=True)
    except OSError:
        discard(sys.stderr)


def discard(stream: IO[Any]) -> None:
    """Silence a stream that failed. Python flushes it again on exit, and would complain then."""
    with open(os.devnull, "wb") as nowhere, suppress(io.UnsupportedOperation):
        os.dup2(nowhere.fileno(), stream.fileno())


def mend_streams() -> None:
    """Stand in for closed streams, and buffer standard output, which otherwise may drop part of a write."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            # This takes the closed descriptor, which an output file would otherwise get. Only notices may vanish:
            # the other two are opened the wrong way round, so that using them is an error.
            descriptor = os.open(os.devnull, os.O_RDONLY if name == "stdout" else os.O_WRONLY)
            setattr(sys, name, open(descriptor, mode))  # noqa: SIM115
    if isinstance(getattr(sys.stdout, "buffer", None), io.RawIOBase):
        sys.stdout = open(sys.stdout.fileno(), "w", 1, sys.stdout.encoding, closefd=False)  # noqa: SIM115


def _identity(path: str, stream: IO[Any]) -> tuple[int, int] | None:
    """Which file `path` is, with `stream` for "-". None if it is no regular file."""
    with suppress(OSError):
        status = os.stat(stream.fileno() if path == "-" else path)
        if stat.S_ISREG(status.st_mode):
            return status.st_dev, status.st_ino
    return None


def check_output(path: str | None, *inputs: str | None, flag: str = "-o") -> None:
    """Refuse, before any long work, an output that cannot be written or that would change an input."""
    path = "-" if path is None else path
    if (identity := _identity(path, sys.stdout)) and identity in [_identity(p, sys.stdin) for p in inputs if p]:
        raise ValueError(f"{'standard output' if path == '-' else path} is also an input; give {flag} another name")
    if path == "-":
        return
    if os.path.isdir(path):
        raise IsADirectoryError(errno.EISDIR, f"is a folder; {flag} needs a file name", path)
    folder = os.path.dirname(path) or "."
    if not os.path.isdir(folder):
        raise FileNotFoundError(errno.ENOENT, "no such folder", folder)
    if not os.path.exists(path) and not os.access(folder, os.W_OK):
        raise PermissionError(errno.EACCES, "cannot write in this folder", folder)


@contextmanager
def open_output(path: str | None) -> Iterator[IO[bytes]]:
    """Open standard output for None or "-", else a file that takes the place of `path` on success."""
    if path is None or path == "-":
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
    else:
        with atomic_write(path) as file:
            yield file
