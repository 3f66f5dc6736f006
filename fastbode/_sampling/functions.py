"""The user's function as kernels call it: compiled where Numba can, and otherwise through Python."""

import contextlib
import ctypes
import math
import types
from collections.abc import Callable, Generator, Iterator
from typing import Any

import numba
import numpy as np
from numba.core.errors import NumbaError
from numba.extending import is_jitted

from fastbode_kernels.cpu.ir_callback import exposed
from fastbode_kernels.cpu.targets import MARGIN
from fastbode_kernels.cpu.tiles import TILE
from fastbode_kernels.layout import Doubles

_NUDGES = np.array([[0.0], [0.03], [-0.4]])  # from the start, at which a term may vanish
_ADVICE = "it must give a number, or -inf where the density is zero"


def show(point: Doubles) -> str:
    return np.array2string(point, max_line_width=10_000, separator=", ", formatter={"float_kind": "{:.6g}".format})


def _bad_value(value: float, point: Doubles) -> ValueError:
    return ValueError(f"log_density returned {'+inf' if value == np.inf else 'NaN'} at x = {show(point)}; {_ADVICE}")


def _noted(error: Exception, point: Doubles) -> Exception:
    error.add_note(f"log_density raised this at x = {show(point)}")
    return error


class Compiled:
    """A plain function was written for Python, so it keeps Python's checks of indices, exceptions and single thread."""

    is_vectorized = False

    def __init__(self, function: Any, args: tuple[Any, ...], dim: int) -> None:
        self.is_plain, self._args, self.batch = not is_jitted(function), args, np.empty((0, dim + 1))
        self._function = numba.njit(function, boundscheck=True) if self.is_plain else function
        for index, argument in enumerate(args):
            try:
                numba.typeof(argument)
            except (ValueError, NumbaError):
                raise TypeError(
                    f"args[{index}] is a {type(argument).__name__}, which Numba cannot take: pass arrays, numbers or "
                    "tuples, or a log_density that is not under numba.njit"
                ) from None
        try:
            with self.exposed():
                pass
        except Exception as error:  # Numba's errors have no common base
            raise TypeError(
                f"log_density does not compile with Numba as log_density(x, *args), for a float64 vector x and "
                f"{len(args)} further argument(s). Without numba.njit it would run as Python. {error}"
            ) from None

    def exposed(self, *_: Any) -> contextlib.AbstractContextManager[tuple[int, int]]:
        return exposed(self._function, self._args)

    def agrees_with_python(self, points: Doubles) -> bool:
        """Numba's whole numbers overflow, and their negative powers are 0."""
        values = np.full((2, len(points)), -math.inf)
        for own, function in zip(values, (self._function, self._function.py_func), strict=True):
            for row, point in enumerate(points):
                with contextlib.suppress(Exception), np.errstate(all="ignore"):
                    own[row] = function(point.copy(), *self._args)
        ours, pythons = np.fmax(values, -math.inf)
        return np.allclose(ours, pythons, rtol=1e-6, atol=1e-4)

    def explain(self, point: Doubles) -> Exception:
        """Kernels see only that the function failed here."""
        dim = len(point)
        try:
            with np.errstate(all="ignore"):
                self._function.py_func(point.copy(), *self._args)
        except Exception as error:  # which Numba's laxer arithmetic may not have raised
            if self.is_plain:
                return _noted(error, point)
            if isinstance(error, IndexError):
                return ValueError(f"log_density reads past an array's end ({error}); start has {dim} column(s)")
        try:
            return _bad_value(self._function(np.r_[point, np.full(MARGIN, np.nan)][:dim], *self._args), point)
        except Exception as error:
            place = f"at x = {show(point)}, where start has {dim} column(s)"
            return ValueError(f"log_density raised {error!r} {place}; {_ADVICE}")


class Interpreted:
    """No exception can pass through a kernel, so the first one that matters is kept for `check`."""

    is_plain = True

    def __init__(self, function: Any, args: tuple[Any, ...], dim: int, is_vectorized: bool) -> None:
        self._function, self._args, self.is_vectorized = function, args, is_vectorized
        self.batch, self._failures = np.empty((TILE, dim + 1)), list[BaseException]()

    @contextlib.contextmanager
    def exposed(self, is_near: Callable[[Doubles], Any], count: Callable[[int], None]) -> Iterator[tuple[int, int]]:
        self._is_near, self._count, self._failures = is_near, count, []
        next(server := self._serve())
        callback = ctypes.CFUNCTYPE(None, ctypes.c_int64)(server.send)
        yield ctypes.cast(callback, ctypes.c_void_p).value or 0, 0

    def _serve(self) -> Generator[None, int, None]:
        """A generator resumes inside its `try`. A function would meet Ctrl-C before that, and ctypes would drop it."""
        while True:
            try:
                while True:
                    rows = self.batch[: (yield)]
                    rows[:, -1] = -math.inf
                    if not self._failures:
                        self._fill(rows[:, :-1], rows[:, -1])
            except GeneratorExit:
                return
            except BaseException as error:
                self._failures.append(error)

    def _fill(self, points: Doubles, out: Doubles) -> None:
        if self.is_vectorized and len(points) > 1 and (values := self._values(points)) is not None:
            out[:] = values
        else:  # which also finds the rows that made a batch raise
            for row in range(len(points)):
                values = self._values(points[row : row + 1])
                out[row : row + 1] = math.nan if values is None else values
        if (is_bad := ~(out < math.inf)).any() and (is_bad := is_bad & self._is_near(points)).any():
            raise _bad_value(out[is_bad][0], points[is_bad][0])

    def _values(self, points: Doubles) -> Any:
        """None if the function raised, and some of the points are far from the draws."""
        self._count(len(points))
        try:
            values = self._function((points if self.is_vectorized else points[0]).copy(), *self._args)
        except Exception as error:
            if not self._is_near(points).all():
                return None
            if len(points) == 1:
                _noted(error, points[0])
            raise
        if isinstance(values, float) and not self.is_vectorized:
            return values
        array = np.asarray(values)
        if array.dtype.kind not in "fiu" or array.size != len(points):
            wanted = f"a real number for each of its {len(points)} row(s)" if self.is_vectorized else "one real number"
            raise TypeError(f"log_density must return {wanted}, not {type(values).__name__} of shape {array.shape}")
        return array.ravel()

    def check(self) -> None:
        if self._failures:
            raise self._failures[0]


def prepare(
    function: Any, args: Any, start: Doubles, limits: Doubles, is_vectorized: bool
) -> tuple[Compiled | Interpreted, int]:
    """With the calls that this took. A plain function of one point is compiled if that keeps its values."""
    if not callable(function):
        raise TypeError(f"log_density must be callable, not {type(function).__name__}")
    if not isinstance(args, tuple | list):
        raise TypeError(f"args must be a tuple, such as (data,), not {type(args).__name__}")
    dim, n_calls = len(start), 0
    if not is_vectorized and is_jitted(function):
        return Compiled(function, tuple(args), dim), 0
    if not is_vectorized and isinstance(function, types.FunctionType):
        with contextlib.suppress(TypeError):
            compiled, n_calls = Compiled(function, tuple(args), dim), 2 * len(_NUDGES)
            nudged = start + _NUDGES * (np.abs(start) + 1) * np.cos(np.arange(dim))
            if compiled.agrees_with_python(np.clip(nudged, *limits)):
                return compiled, n_calls
    return Interpreted(function, tuple(args), dim, is_vectorized), n_calls
