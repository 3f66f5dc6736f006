"""How time and memory grow with rows, columns and threads, and what start-up costs.

python -m benchmarks.growth [rows] [columns] [threads] [start-up] [mixed]
"""

import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from fastbode import BoostedDensity, Density

from . import datasets, table_growth
from .large import curved_rows
from .memory import extra_mb, status_mb
from .timing import pin_to_one_core, print_table, race, seconds


def _measure(n_rows: int, dim: int) -> list[str]:
    def timed_with_memory(function, spare_mb=0.0):
        elapsed, memory = extra_mb(lambda: seconds(function))
        return [f"{elapsed:.3g}", f"{max(memory - spare_mb, 0):.0f}"]

    rows, model = curved_rows(n_rows, dim), BoostedDensity(random_state=0)
    BoostedDensity(1, step_size=0.5).fit(rows[:300])  # loads the kernels
    fit = [*timed_with_memory(lambda: model.fit(rows)), f"{status_mb('VmHWM'):.0f}"]
    with tempfile.TemporaryDirectory() as folder:
        np.save(path := Path(folder) / "rows.npy", rows.astype(np.float32))
        mapped = np.load(path, mmap_mode="r")
        score = timed_with_memory(lambda: model.density_.logpdf(mapped), (mapped.nbytes + 8 * n_rows) / 2**20)
    return [f"{n_rows:,} x {dim}", *fit, *score, f"{model.score(curved_rows(200_000, dim, seed=1)):.3f}"]


def by_size(shapes: list[tuple[int, int]]) -> None:
    with multiprocessing.get_context("spawn").Pool(1, pin_to_one_core, maxtasksperchild=1) as pool:
        rows = pool.starmap(_measure, shapes, chunksize=1)
    print_table(
        ["Table", "Fit, s", "Extra MB", "Whole process, MB", "Scoring it, s", "Extra MB", "Held-out log-likelihood"],
        rows,
    )


def by_threads() -> None:
    train, test = datasets.load("diamonds")
    density, many = BoostedDensity(random_state=0).fit(train).density_, np.tile(test, (20, 1))
    work = {
        "Scoring": (lambda n: density.to(n_jobs=n).logpdf(many), 15),
        "Metropolis": (lambda n: density.to(n_jobs=n).metropolis(1024, 100, warmup=0, thin=100), 15),
        "Fit, 20,000 rows": (lambda n: BoostedDensity(n_jobs=n, random_state=0).fit(train), 3),
    }
    rows = []
    for name, (function, rounds) in work.items():
        one, two = race(*([lambda n=n, function=function: function(n)] for n in (1, 2)), rounds=rounds)
        rows.append([name, f"{one:.3g}", f"{two:.3g}", f"{one / two:.2f}"])
    print_table(["diamonds", "1 thread, s", "2 threads, s", "Speed-up"], rows)


_NUMBA_ALONE = "import numba\n@numba.njit(cache=True)\ndef add_one(x):\n    return x + 1\nadd_one(1.0)\n"
_SCORE_ONE = "import fastbode\nfastbode.load('model.npz').logpdf([-20.0, 181.0, 500.0, 4.5])\n"
_FIT = "import numpy, fastbode\nfastbode.BoostedDensity(random_state=0).fit(numpy.load('rows.npy'))\n"


def start_up() -> None:
    train = datasets.load("quakes").train
    density: Density = BoostedDensity(random_state=0).fit(train).density_
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        density.save(folder / "model.npz")
        np.save(folder / "rows.npy", train)
        environment = {**os.environ, "NUMBA_CACHE_DIR": str(folder / "cache")}

        def script(label: str, source: str):
            (folder / label).write_text(source)
            return lambda: subprocess.run([sys.executable, label], cwd=folder, env=environment, check=True)

        first, second = seconds(fit := script("fit.py", _FIT)), seconds(fit)
        alone, ours = race([script("alone.py", _NUMBA_ALONE)], [script("score.py", _SCORE_ONE)], rounds=9)
    header = ["Import, load, score one point", "Numba's import and one cached call", "Ratio", "First fit's compiling"]
    print_table(header, [[f"{ours:.2f} s", f"{alone:.2f} s", f"{ours / alone:.2f}", f"{first - second:.1f} s"]])


STUDIES = {
    "rows": lambda: by_size([(n_rows, 8) for n_rows in (2000, 20_000, 200_000, 600_000, 2_000_000, 10**7)]),
    "columns": lambda: by_size([(20_000, 2**power) for power in range(7)]),
    "threads": by_threads,
    "start-up": start_up,
    "mixed": table_growth.report,
}

if __name__ == "__main__":
    for study in sys.argv[1:] or STUDIES:
        STUDIES[study]()
