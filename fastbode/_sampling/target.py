"""The user's log-density: compile it, run chains on it in short calls, and explain its failures."""

import contextlib
import time
import types
from collections.abc import Callable, Iterator
from typing import Any

import numba
import numpy as np
from numba.core.errors import NumbaError
from numba.extending import is_jitted

from fastbode_kernels.cpu import targets, threads
from fastbode_kernels.cpu.device import Cpu
from fastbode_kernels.cpu.ir_callback import exposed
from fastbode_kernels.cpu.targets import FAR_FAULTS, FAULT_POINT, LOG_LARGEST, NEAR_FAULTS, Lift
from fastbode_kernels.layout import Doubles

from .._core import checks
from .._core.limits import no_limits
from .marginals import no_warp

NO_LIFT = Lift()
FURTHEST = 1e100  # sums of squares are still finite
_LONGEST_CALL = 0.03  # seconds, for Ctrl-C
_SHORTEST_CALL = 0.0005  # below this, waking a thread costs more than it saves
_FEWEST_STEPS = 8  # in a call, which also has to evaluate its starting points
_REACH = 1.0  # how far "near" extends past the warm-up's draws, in their ranges


def show(point: Doubles) -> str:
    return np.array2string(point, max_line_width=10_000, separator=", ", formatter={"float_kind": "{:.6g}".format})


def new_records(n_chains: int, dim: int) -> Doubles:
    records = np.zeros((n_chains, FAULT_POINT + dim))
    records[:, LOG_LARGEST] = -np.inf
    return records


class UserDensity:
    """Work is cut by the clock, which is safe because no result depends on the cut."""

    def __init__(self, function: Any, args: tuple[Any, ...], addresses: tuple[int, int], dim: int, device: Cpu) -> None:
        self._function, self._args, self._addresses, self.dim, self.device = function, args, addresses, dim, device
        self._near = no_limits(dim)
        self._cost = _LONGEST_CALL  # seconds for one chain's step, as last measured

    def packed(self, warp: Doubles | None = None, lift: Lift = NO_LIFT) -> targets.Callback:
        return targets.Callback(
            *self._addresses, self._near, no_warp(self.dim) if warp is None else checks.frozen(warp), lift
        )

    def has_mass_at(self, rows: Doubles) -> None:
        """Careless arithmetic overflows far from the mass, where a jump's tails reach. There, a fault is forgiven."""
        low, high = rows.min(axis=0), rows.max(axis=0)
        self._near = checks.frozen([low - _REACH * (high - low), high + _REACH * (high - low)])

    def in_parts(self, job: Callable[[slice, int, int], None], n_steps: int, records: Doubles) -> None:
        """Call `job(chains, first step, number of steps)` until each chain has taken `n_steps`."""
        n_chains, n_threads = len(records), self.device.n_threads
        size = max(-(-n_chains // n_threads), int(_SHORTEST_CALL / self._cost / n_steps))
        size = max(1, min(size, int(_LONGEST_CALL / self._cost / min(n_steps, _FEWEST_STEPS))))

        def work(first: int) -> None:
            chains, done = slice(first, min(first + size, n_chains)), 0
            count = chains.stop - first
            while done < n_steps:
                threads.check_cancelled()
                length = min(n_steps - done, max(_FEWEST_STEPS, int(_LONGEST_CALL / self._cost / count)))
                started = time.perf_counter()
                job(chains, done, length)
                self._cost = max((time.perf_counter() - started) / (count * length), self._cost / 4, 1e-9)
                if (is_faulty := records[chains, NEAR_FAULTS] > 0).any():
                    raise self._explain(records[first + is_faulty.argmax(), FAULT_POINT:])
                done += length

        self.device.map(work, range(0, n_chains, size))

    def __call__(self, rows: Doubles) -> Doubles:
        out, records, packed = np.empty(len(rows)), new_records(*rows.shape), self.packed()
        self.in_parts(lambda part, *_: targets.evaluate(packed, rows[part], out[part], records[part]), 1, records)
        return out

    def _explain(self, point: Doubles) -> Exception:
        if not np.isfinite(point).all() or np.abs(point).max() > FURTHEST:
            return ran_away(int(np.nan_to_num(np.abs(point), nan=np.inf).argmax()))
        place, advice = f"at x = {show(point)}", "it must give a number, or -inf where the density is zero"
        try:
            with np.errstate(all="ignore"):
                self._function.py_func(point.copy(), *self._args)
        except IndexError as error:
            return ValueError(f"log_density reads past an array's end ({error}); start has {self.dim} column(s)")
        except Exception:  # Python's arithmetic is stricter than Numba's
            pass
        try:
            value = self._function(np.r_[point, np.full(targets.MARGIN, np.nan)][: self.dim], *self._args)
        except Exception as error:
            return ValueError(f"log_density raised {error!r} {place}, where start has {self.dim} column(s); {advice}")
        return ValueError(f"log_density returned {'+inf' if value == np.inf else 'NaN'} {place}; {advice}")


def warn_of_far_faults(records: Doubles) -> None:
    if (counts := records[:, FAR_FAULTS]).any():
        checks.warn(
            f"log_density gave NaN, +inf or an exception at {counts.sum():,.0f} point(s) far from every draw of the "
            f"warm-up, such as x = {show(records[counts.argmax(), FAULT_POINT:])}; they were taken to have zero density"
        )


def ran_away(column: int) -> ValueError:
    return ValueError(
        f"the chains ran past {FURTHEST:g} in column {column}: the density does not fall off there, so it has no "
        "finite integral. Check that it uses every column of start"
    )


@contextlib.contextmanager
def compiled(function: Any, args: Any, dim: int, device: Cpu) -> Iterator[UserDensity]:
    """A plain Python function is given to `numba.njit`."""
    if not isinstance(args, tuple | list):
        raise TypeError(f"args must be a tuple, such as (data,), not {type(args).__name__}")
    if not is_jitted(function):
        if not isinstance(function, types.FunctionType):
            raise TypeError(f"log_density must be a function under @numba.njit, not {type(function).__name__}")
        function = numba.njit(function)
    for index, argument in enumerate(args):
        try:
            numba.typeof(argument)
        except (ValueError, NumbaError):
            raise TypeError(
                f"args[{index}] is a {type(argument).__name__}, which Numba cannot take: pass arrays, numbers or tuples"
            ) from None
    with contextlib.ExitStack() as stack:
        try:
            addresses = stack.enter_context(exposed(function, tuple(args)))
        except Exception as error:  # Numba's errors have no common base
            raise TypeError(
                f"log_density does not compile with Numba as log_density(x, *args), for a float64 vector x and "
                f"{len(args)} further argument(s): {error}"
            ) from None
        yield UserDensity(function, tuple(args), addresses, dim, device)
