"""bench: how fast a saved model is on this machine, or both models beside their peers."""

import platform
import re
import shutil
from argparse import Namespace
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

import fastbode
from fastbode._core.devices import open_device
from fastbode._data.io.frames import NamedRows
from fastbode._loading import load_density
from fastbode_kernels.cpu.threads import available_cores

from .output import note
from .peers import Peer, fit_kde, fit_mixture
from .rates import Timer, shown, timed

STEPS = {"lat": 0.01, "long": 0.01, "depth": 1.0, "mag": 0.1}
_N_TRAINING = 750
_N_CALLS = 5
_RATES = ("scores/s", "exact draws/s", "effective Metropolis draws/s")
_CHAINS_PER_THREAD, _GPU_CHAINS = 128, 8192  # a CPU's tile, and enough to occupy a GPU


def earthquakes() -> tuple[np.ndarray, np.ndarray]:
    """Training and test rows, spread evenly over their rounding steps so that no method gains by learning those."""
    rng = np.random.default_rng(0)
    with (files("fastbode.data") / "quakes.csv").open() as file:
        table = np.genfromtxt(file, delimiter=",", names=True)
    rows = np.column_stack([table[name] for name in STEPS])
    rows = rng.permutation(rows + rng.uniform(-0.5, 0.5, rows.shape) * list(STEPS.values()))
    return rows[:_N_TRAINING], rows[_N_TRAINING:]


def _processor() -> str:
    with suppress(OSError):
        if found := re.search(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE):
            return found[1]
    return platform.processor() or platform.machine()


def usable_devices(asked: str | None) -> list[str]:
    """Why CUDA cannot be used is news only to someone who has a GPU."""
    try:
        open_device(asked or "cuda")
    except RuntimeError as error:
        if asked:
            raise
        if shutil.which("nvidia-smi"):
            note(f"no figures for cuda: {error}")
        return ["cpu"]
    return [asked] if asked else ["cpu", "cuda"]


def _n_chains(device: str, threads: int) -> int:
    return _CHAINS_PER_THREAD * threads if device == "cpu" else _GPU_CHAINS


def _start_table(headings: Sequence[str], widths: Sequence[int]) -> Callable[..., None]:
    def print_row(*cells: str) -> None:
        print("  ".join(map(str.rjust, cells, widths)), flush=True)

    print_row(*headings)
    return print_row


def compare(devices: Sequence[str], jobs: int | None, timer: Timer) -> dict[str, Any]:
    """Print a row for each method on the earthquakes, and return the fitted ones."""
    (training, test), threads, fitted = earthquakes(), jobs or available_cores(), {}

    def fit_joint(**settings: Any) -> Any:
        return fastbode.BoostedDensity(**settings).fit(NamedRows(training, tuple(STEPS))).density_

    methods: list[tuple[str, str, Callable[[], Any]]] = [
        (name, device, partial(fit, resolution=None, device=device, n_jobs=threads, random_state=0))
        for device in devices
        for name, fit in (("table model", partial(fastbode.fit, training)), ("joint model", fit_joint))
    ]
    methods += [("scikit-learn mixture", "cpu", partial(fit_mixture, training))]
    methods += [("SciPy KDE", "cpu", partial(fit_kde, training))]
    print(f"Earthquakes near Fiji ({', '.join(STEPS)}): {len(training)} to fit, {len(test)} held out")
    calls = f"; the median of {timer.n_calls} calls, +/- half of their range" * (timer.n_calls > 1)
    print(f"{_processor()}, {threads} thread(s){calls}")
    print("NLL is the held-out negative log-likelihood, in nats per row; lower is better\n")
    spread = 7 * (timer.n_calls > 1)
    print_row = _start_table(("", "NLL", "fit (s)", *_RATES), (20, 6, 7 + spread, 11 + spread, 13 + spread, 28))
    for name, device, fit in methods:
        model = fitted[name] = fit()  # which compiles, or imports
        with threadpool_limits(threads):
            figures = [[timed(fit)[1] for _ in range(timer.n_calls)], timer.scores(model), timer.exact_draws(model)]
            figures.append([] if isinstance(model, Peer) else timer.effective_draws(model, _n_chains(device, threads)))
        print_row(name + ", cuda" * (device == "cuda"), f"{-np.mean(model.logpdf(test)):.3f}", *map(shown, figures))
    return fitted


def bench(arguments: Namespace) -> None:
    devices, cores = usable_devices(arguments.device), available_cores()
    if arguments.model is None:
        compare(devices, arguments.jobs, Timer(arguments.seconds, _N_CALLS))
        return
    saved, timer = load_density(arguments.model), Timer(arguments.seconds)
    counts = [arguments.jobs] if arguments.jobs else sorted({cores, *(1 << n for n in range(cores.bit_length()))})
    places = [(device, threads) for device in devices for threads in (counts if device == "cpu" else [0])]
    models = [saved.to(device, threads or None) for device, threads in places]
    note(f"on {_processor()}")
    print_row, has_draws, has_chains = _start_table(("device", "threads", *_RATES), (11, 11, 11, 13, 28)), True, True
    for (device, threads), model in zip(places, models, strict=True):
        draws = timer.exact_draws(model) if has_draws else []
        effective = timer.effective_draws(model, _n_chains(device, threads)) if has_chains else []
        has_draws, has_chains = bool(draws), bool(effective)
        print_row(device, str(threads or "-"), *map(shown, (timer.scores(model), draws, effective)))
