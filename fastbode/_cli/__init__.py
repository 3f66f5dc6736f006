"""The `fastbode` command: run a subcommand, and turn whatever goes wrong into one line."""

import os
import signal
import sys
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from .arguments import build_parser
from .output import note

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
    try:
        arguments = build_parser().parse_args(argv)
    except SystemExit as stop:
        return int(stop.code or 0)
    try:
        with warnings.catch_warnings(), _unwinding_on_sigterm():
            warnings.showwarning = lambda message, *_, **__: note(f"warning: {message}")
            arguments.run(arguments)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        # Python flushes standard output again on exit, and would complain then.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except OSError as error:
        note(f"error: {error.filename}: {error.strerror}" if error.filename else f"error: {error}")
    except MemoryError:
        note("error: out of memory; use fewer rows")
    except (ValueError, TypeError, RuntimeError, ImportError) as error:
        note(f"error: {error}")
    else:
        return 0
    return 1
