"""bench: how fast a model scores and draws on this machine."""

import time
import warnings
from argparse import Namespace
from collections.abc import Callable, Iterator
from typing import Any

import narwhals
import numpy as np

from fastbode import Density
from fastbode._core.devices import open_device
from fastbode._loading import load_density
from fastbode._sampling.diagnostics import diagnose
from fastbode_kernels.cpu.threads import available_cores

from .output import note

_HEADINGS = ("device", "threads", "scores/s", "exact draws/s", "effective Metropolis draws/s")
_MOST_CELLS = 1 << 24  # in one call's rows or draws, which are then 128 MB
_CHAINS_PER_THREAD, _GPU_CHAINS = 128, 8192  # a CPU's tile, and enough to occupy a GPU
_FEWEST_STEPS = 200  # shorter chains say little about their autocorrelation


def _placements(device: str | None, jobs: int | None) -> Iterator[tuple[str, int | None]]:
    if device in (None, "cpu"):
        cores = available_cores()
        counts = [jobs] if jobs else sorted({cores, *(1 << power for power in range(cores.bit_length()))})
        yield from (("cpu", count) for count in counts)
    if device != "cpu":
        yield device or "cuda", None


def _timed(prepare: Callable[[int], Callable[[], Any]], size: int, most: int, seconds: float) -> tuple[Any, int, float]:
    """Grow a job until it lasts about `seconds`. Return its result, its size and its time."""
    prepare(1)()  # compiles
    while True:
        job, started = prepare(size), time.perf_counter()
        result = job()
        taken = time.perf_counter() - started
        if taken > seconds / 2 or size >= most:
            return result, size, taken
        size = min(most, int(size * min(seconds / taken, 16)))


def _scores(model: Any, seconds: float) -> float:
    """Drawing can take a thousand times as long as scoring, so a few draws are repeated."""
    rows = model.rvs(1024, 0)

    def prepare(size: int) -> Callable[[], Any]:
        table = _repeated(rows, size)
        return lambda: model.logpdf(table)

    _, size, taken = _timed(prepare, 1, max(1, _MOST_CELLS // model.dim // len(rows)), seconds)
    return size * len(rows) / taken


def _repeated(rows: Any, count: int) -> Any:
    if isinstance(rows, np.ndarray):
        return np.concatenate([rows] * count)
    return narwhals.concat([narwhals.from_native(rows, eager_only=True)] * count).to_native()


def _exact_draws(model: Any, seconds: float) -> float | None:
    if isinstance(model, Density) and model.ceiling is None and model.networks:
        note("no figure for exact draws: the model has no ceiling, so its draws come from chains")
        return None
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*are not exact")
        try:
            _, size, taken = _timed(lambda n: lambda: model.rvs(n, 0), 256, _MOST_CELLS // model.dim, seconds)
        except UserWarning as warning:
            note(f"no figure for exact draws: {warning}")
            return None
    return size / taken


def _effective_draws(model: Any, n_chains: int, seconds: float) -> float | None:
    """In the worst column, with the warm-up's time counted."""

    def run(n_steps: int) -> Any:
        return model.metropolis(n_chains, n_steps, warmup="auto" if n_steps > 1 else 0, random_state=0)

    n_chains = max(1, min(n_chains, _MOST_CELLS // (_FEWEST_STEPS * model.dim)))
    try:
        chains, _, taken = _timed(
            lambda n: lambda: run(n), _FEWEST_STEPS, _MOST_CELLS // n_chains // model.dim, seconds
        )
    except ValueError as error:
        note(f"no Metropolis figure: {error}")
        return None
    return float(diagnose(chains.draws, open_device())[0].min()) / taken


def _print_row(*cells: str) -> None:
    print("  ".join(cell.rjust(max(len(name), 11)) for cell, name in zip(cells, _HEADINGS, strict=True)), flush=True)


def bench(arguments: Namespace) -> None:
    saved, models = load_density(arguments.model), []
    for device, threads in _placements(arguments.device, arguments.jobs):
        try:
            models.append((device, threads, saved.to(device, threads)))
        except (RuntimeError, ValueError) as error:
            if arguments.device or device == "cpu":
                raise
            note(f"no figures for cuda: {error}")
    _print_row(*_HEADINGS)
    has_draws = has_chains = True
    for device, threads, model in models:
        n_chains = _CHAINS_PER_THREAD * threads if threads else _GPU_CHAINS
        draws = _exact_draws(model, arguments.seconds) if has_draws else None
        effective = _effective_draws(model, n_chains, arguments.seconds) if has_chains else None
        has_draws, has_chains = draws is not None, effective is not None
        rates = (_scores(model, arguments.seconds), draws, effective)
        _print_row(device, str(threads or "-"), *("-" if x is None else f"{float(f'{x:.3g}'):,.0f}" for x in rates))
