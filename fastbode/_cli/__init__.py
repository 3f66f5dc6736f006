"""The `fastbode` command: run a subcommand, and turn whatever goes wrong into one line."""

import errno
import gc
import signal
import sys
import threading
import warnings
from argparse import ArgumentTypeError
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from .arguments import parse
from .output import check_output, discard, mend_streams, note

__all__ = ["main"]


@contextmanager
def _unwinding_on_sigterm() -> Iterator[None]:
    """Leave by an exception, so that a partly written file is removed."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line and return its exit status."""
    mend_streams()
    if argv is not None:
        return _run(argv)
    # The process is ours, and Numba's many objects live as long as it does, so searching them for garbage is a waste.
    gc.freeze()
    gc.set_threshold(100_000)
    status = _run(sys.argv[1:])
    gc.freeze()
    return status


def _run(argv: Sequence[str]) -> int:
    try:
        try:
            arguments = parse(argv)
        except SystemExit as stop:
            sys.stdout.flush()
            return int(stop.code or 0)
        check_output(arguments.output, arguments.model, arguments.data, arguments.validation)
        with warnings.catch_warnings(), _unwinding_on_sigterm():
            warnings.showwarning = lambda message, *_, **__: note(f"warning: {message}")
            arguments.run(arguments)
        sys.stdout.flush()
    except ArgumentTypeError as error:  # A flag that only the model shows to be bad.
        note(f"error: {error}")
        return 2
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        discard(sys.stdout)
        return 141
    except OSError as error:
        cause = "standard input or output is closed" if error.errno == errno.EBADF else error
        note(f"error: {error.filename}: {error.strerror}" if error.filename else f"error: {cause}")
    except MemoryError as error:  # Only the GPU's has a message that is meant for users.
        note(f"error: {error}" if "GPU" in str(error) else "error: out of memory; use fewer rows")
    except (ValueError, TypeError, RuntimeError, ImportError) as error:
        note(f"error: {error}")
    else:
        return 0
    try:
        sys.stdout.flush()
    except OSError:
        discard(sys.stdout)
    return 1
