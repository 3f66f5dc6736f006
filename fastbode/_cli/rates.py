"""Time a model's scores and draws. Each figure is the rates of some calls that together last about `seconds`."""

import time
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import narwhals
import numpy as np

from fastbode import Density, TableDensity
from fastbode._core.devices import open_device
from fastbode._sampling.diagnostics import diagnose
from fastbode._table.density import parts_of

from .model import Model
from .output import note

_MOST_CELLS = 1 << 24  # in one call's rows or draws, which are then 128 MB
_FEWEST_STEPS = 200  # shorter chains say little about their autocorrelation
_N_ROWS = 1024  # that are repeated for a score, since drawing can take a thousand times as long


def timed(job: Callable[[], Any]) -> tuple[Any, float]:
    started = time.perf_counter()
    return job(), time.perf_counter() - started


def shown(figures: Sequence[float]) -> str:
    """The median to three digits. Of several figures, also half of their range."""
    if not figures:
        return "-"
    median = float(f"{np.median(figures):.3g}")
    spread = f" +/-{np.ptp(figures) / 2 / median:3.0%}" * (len(figures) > 1)
    return f"{median:,.{0 if median >= 100 else 3}f}{spread}"


class Timer(NamedTuple):
    seconds: float
    n_calls: int = 1

    def _grown(self, prepare: Callable[[int], Callable[[], Any]], size: int, most: int) -> tuple[Any, int, list[float]]:
        """Grow a job until it lasts long enough. Return its result, its size and its times."""
        prepare(1)()  # compiles
        while True:
            result, taken = timed(job := prepare(size))
            if (room := self.seconds / self.n_calls / taken) < 2 or size >= most:
                return result, size, [taken, *(timed(job)[1] for _ in range(self.n_calls - 1))]
            size = min(most, int(size * min(room, 16)))

    def scores(self, model: Any) -> list[float]:
        def prepare(size: int) -> Callable[[], Any]:
            table = _repeated(rows, size)
            return lambda: model.logpdf(table)

        rows = _examples(model, _N_ROWS)
        _, size, times = self._grown(prepare, 1, max(1, _MOST_CELLS // model.dim // _N_ROWS))
        return [size * _N_ROWS / taken for taken in times]

    def exact_draws(self, model: Any) -> list[float]:
        if isinstance(model, Density) and model.ceiling is None and model.networks:
            note("no figure for exact draws: the model has no ceiling, so its draws come from chains")
            return []
        draw = _drawer(model)
        with warnings.catch_warnings():
            warnings.filterwarnings("error", ".*are not exact")
            try:
                _, size, times = self._grown(lambda n: lambda: draw(n), 256, _MOST_CELLS // model.dim)
            except UserWarning as warning:
                note(f"no figure for exact draws: {warning}")
                return []
        return [size / taken for taken in times]

    def effective_draws(self, model: Any, n_chains: int) -> list[float]:
        """In the worst column, with the warm-up's time counted."""

        def prepare(n_steps: int) -> Callable[[], Any]:
            return lambda: model.metropolis(n_chains, n_steps, warmup="auto" if n_steps > 1 else 0, random_state=0)

        n_chains = max(1, min(n_chains, _MOST_CELLS // (_FEWEST_STEPS * model.dim)))
        try:
            chains, _, times = self._grown(prepare, _FEWEST_STEPS, _MOST_CELLS // n_chains // model.dim)
        except ValueError as error:
            note(f"no Metropolis figure: {error}")
            return []
        count = float(diagnose(chains.draws, open_device())[0].min())
        return [count / taken for taken in times]


def _examples(model: Any, size: int) -> Any:
    if not isinstance(model, TableDensity):
        return model.rvs(size, 0)
    return parts_of(model).codec.decode(parts_of(model).model.examples(model._device, size))


def _drawer(model: Any) -> Callable[[int], Any]:
    if not getattr(model, "given", ()):
        return lambda size: model.rvs(size, 0)
    named = Model(model)
    given = _examples(named.density, 1).select(named.given)
    return lambda size: named.density.sample(size, given=given, random_state=0)


def _repeated(rows: Any, count: int) -> Any:
    if isinstance(rows, np.ndarray):
        return np.concatenate([rows] * count)
    return narwhals.concat([narwhals.from_native(rows, eager_only=True)] * count).to_native()
