"""The user's log-density: run kernels on it in short calls, count its evaluations, and raise its failures."""

import contextlib
import math
import threading
import time
from collections.abc import Callable, Iterator

import numpy as np

from fastbode_kernels.cpu import targets, threads
from fastbode_kernels.cpu.device import Cpu
from fastbode_kernels.cpu.targets import CALLS, FAR_FAULTS, FAULT_POINT, NEAR_FAULTS, Lift
from fastbode_kernels.cpu.tiles import TILE
from fastbode_kernels.layout import Doubles

from .._core import checks
from .._core.limits import inside, no_limits
from .functions import Compiled, Interpreted, show
from .marginals import no_warp

NO_LIFT = Lift()
FURTHEST = 1e100  # sums of squares are still finite
HIGHEST = 1e20  # float64 cannot tell one nat from the next long before this
_LONGEST_CALL = 0.03  # seconds, for Ctrl-C
_SHORTEST_CALL = 0.0005  # below this, waking a thread costs more than it saves
_REACH = 1.0  # how far "near" extends past the warm-up's draws, in their ranges


class OutOfCalls(Exception):
    """A batch would pass `UserDensity.limit`."""


def new_records(n_chains: int, dim: int) -> Doubles:
    return np.zeros((n_chains, FAULT_POINT + dim))


class UserDensity:
    """Work is cut by the clock, which is safe because no result depends on the cut."""

    def __init__(self, function: Compiled | Interpreted, limits: Doubles, device: Cpu) -> None:
        self._function, self.limits, self.dim, self.device = function, limits, limits.shape[1], device
        self.is_compiled, self.n_calls, self.limit = isinstance(function, Compiled), 0, math.inf
        self._n_threads = 1 if function.is_plain else device.n_threads
        self._near, self._lock = no_limits(self.dim), threading.Lock()
        self._cost = _LONGEST_CALL  # seconds for one chain's step, as last measured

    @contextlib.contextmanager
    def opened(self, verbose: bool = False) -> Iterator[None]:
        """Kernels may call the function only within this."""
        with contextlib.ExitStack() as stack:
            exposed = self._function.exposed(lambda rows: inside(rows, self._near), self._count)
            self._addresses, self._bar = stack.enter_context(exposed), None
            if verbose:
                from tqdm.auto import tqdm

                self._bar = stack.enter_context(tqdm(unit=" calls", unit_scale=True))
            yield

    def announce(self, stage: str, most_calls: float) -> None:
        """`most_calls` are left for this stage and the later ones."""
        if self._bar is not None:
            self._bar.total = self._bar.n + most_calls if most_calls < math.inf else None
            self._bar.set_description(stage)

    def _count(self, n_calls: int) -> None:
        with self._lock:
            self.n_calls += n_calls
            if self._bar is not None:
                self._bar.update(n_calls)

    @property
    def n_left(self) -> float:
        """Calls, within the limit."""
        return self.limit - self.n_calls

    @property
    def largest_batch(self) -> float:
        """Within the limit, even if a vectorized function raises and is asked again row by row."""
        return self.n_left / (1 + self._function.is_vectorized)

    def packed(self, warp: Doubles | None = None, lift: Lift = NO_LIFT) -> targets.Callback:
        warp = no_warp(self.dim) if warp is None else checks.frozen(warp)
        return targets.Callback(*self._addresses, self._function.batch, self.limits, self._near, warp, lift)

    @contextlib.contextmanager
    def probing(self) -> Iterator[None]:
        """Careless arithmetic fails far from the mass. Until that is found, every fault counts as zero density."""
        near, self._near = self._near, checks.frozen(no_limits(self.dim)[::-1])
        with np.errstate(all="ignore"):
            yield
        self._near = near

    def has_mass_at(self, states: Doubles) -> None:
        """From now on, a fault is forgiven only far from these, where a jump's tails reach."""
        low, high = (extreme(states.reshape(-1, self.dim + 1), axis=0)[:-1] for extreme in (np.min, np.max))
        reach = np.where(high > low, _REACH * (high - low), np.inf)  # faults may be why the chains have not moved
        self._near = checks.frozen([low - reach, high + reach])

    def in_parts(self, job: Callable[[slice, int, int], None], n_steps: int, records: Doubles) -> None:
        """Call `job(chains, first step, number of steps)` until each chain has taken `n_steps`.

        A Python function stays on the caller's thread, and its batches do not depend on the clock.
        """
        n_chains, n_threads = len(records), self._n_threads
        size = max(-(-n_chains // n_threads), int(_SHORTEST_CALL / self._cost / n_steps))
        size = max(1, min(size, int(_LONGEST_CALL / self._cost))) if self.is_compiled else TILE

        def work(first: int) -> None:
            chains, done = slice(first, min(first + size, n_chains)), 0
            count, own = chains.stop - first, records[chains]
            while done < n_steps:
                threads.check_cancelled()
                length = min(n_steps - done, max(1, int(_LONGEST_CALL / self._cost / count)))
                started = time.perf_counter()
                job(chains, done, length)
                self._cost = max((time.perf_counter() - started) / (count * length), self._cost / 4, 1e-9)
                self._count(int(own[:, CALLS].sum()))
                own[:, CALLS], done = 0, done + length
                if isinstance(self._function, Interpreted):
                    self._function.check()
                elif own[:, NEAR_FAULTS].any():
                    check_range(point := own[own[:, NEAR_FAULTS].argmax(), FAULT_POINT:])
                    raise self._function.explain(point)

        threads.run(work, range(0, n_chains, size), n_threads)

    def __call__(self, rows: Doubles) -> Doubles:
        if len(rows) > self.largest_batch:
            raise OutOfCalls
        out, records, packed = np.empty(len(rows)), new_records(*rows.shape), self.packed()
        rows = np.ascontiguousarray(rows)
        self.in_parts(lambda part, *_: targets.evaluate(packed, rows[part], out[part], records[part]), 1, records)
        return out


def warn_of_far_faults(records: Doubles) -> None:
    if (counts := records[:, FAR_FAULTS]).any():
        checks.warn(
            f"log_density gave NaN, +inf or an exception at {counts.sum():,.0f} point(s) far from every draw of the "
            f"warm-up, such as x = {show(records[counts.argmax(), FAULT_POINT:])}; they were taken to have zero density"
        )


def check_range(points: Doubles, levels: Doubles | float = 0.0) -> None:
    if np.max(levels) > HIGHEST:
        raise ValueError(f"log_density climbed to {np.max(levels):.3g}, so it has no finite integral. Check its sign")
    if not (is_near := np.abs(np.atleast_2d(points)) <= FURTHEST).all():
        raise ValueError(
            f"the chains ran past {FURTHEST:g} in column {is_near.all(axis=0).argmin()}: the density does not fall "
            "off there, so it has no finite integral. Check that it uses every column of start"
        )
