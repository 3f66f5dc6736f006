"""Fit and score more data than a cluster's workers may hold: python -m benchmarks.cluster

The rows are sorted by their first column, and written to unequal files in a temporary folder. The fit is
compared with a local fit on shuffled rows, and with the true density.
"""

import argparse
import math
import resource
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import dask
import dask.array as da
import numpy as np
from distributed import Client, LocalCluster
from scipy import stats

import fastbode.dask
from fastbode import BoostedDensity

N_WORKERS, DIM, NOISE, HALF_RANGE = 2, 4, 0.3, 3.0
FILE_ROWS = 250_000  # on average


def make_rows(first_column: Any, rng: np.random.Generator) -> Any:
    """Each later column is a noisy sine of the one before."""
    columns = [first_column]
    for _ in range(DIM - 1):
        columns.append(np.sin(2 * columns[-1]) + NOISE * rng.normal(size=len(first_column)))
    return np.stack(columns, axis=1)


def true_nll(rows: Any) -> float:
    terms = stats.norm.logpdf(rows[:, 1:], np.sin(2 * rows[:, :-1]), NOISE)
    return math.log(2 * HALF_RANGE) - terms.sum(axis=1).mean()


def write_sorted(folder: Path, n_rows: int, rng: np.random.Generator) -> Any:
    shares = rng.uniform(0.1, 1.9, -(-n_rows // FILE_ROWS))
    shares /= shares.sum()
    edges, parts = HALF_RANGE * (2 * np.r_[0, np.cumsum(shares)] - 1), []
    for index, length in enumerate(rng.multinomial(n_rows, shares)):
        path = folder / f"{index}.npy"
        np.save(path, make_rows(np.sort(rng.uniform(*edges[index : index + 2], length)), rng))
        parts.append(da.from_delayed(dask.delayed(np.load)(path), (np.nan, DIM), float))
    return da.concatenate(parts)


def peak_megabytes() -> float:
    """Linux's `ru_maxrss` includes the parent's peak from before the fork, and VmHWM does not."""
    if sys.platform == "linux":
        return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e6
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=40_000_000)
    parser.add_argument("--limit", type=int, default=600, help="each worker's memory, in MB")
    parser.add_argument("--rounds", type=int, help="boosting rounds (default: until the gain stops)")
    arguments, rng = parser.parse_args(), np.random.default_rng(0)
    test, shuffled = (make_rows(rng.uniform(-HALF_RANGE, HALF_RANGE, n), rng) for n in (200_000, 1_000_000))
    with (
        tempfile.TemporaryDirectory() as folder,
        LocalCluster(
            n_workers=N_WORKERS, threads_per_worker=1, memory_limit=arguments.limit * 10**6, host="127.0.0.1",
            dashboard_address=None, scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        ) as cluster,
        Client(cluster) as client,
    ):  # fmt: skip
        rows, workers = write_sorted(Path(folder), arguments.rows, rng), set(client.run(peak_megabytes))
        megabytes = arguments.rows * DIM * 8 / 1e6
        print(f"data    {arguments.rows:,} x {DIM} in {rows.numblocks[0]} files, {megabytes:,.0f} MB")
        print(f"limit   {N_WORKERS} workers x {arguments.limit} MB", flush=True)
        start = time.perf_counter()
        model = fastbode.dask.fit(BoostedDensity(arguments.rounds, random_state=0), rows)
        print(f"fit     {time.perf_counter() - start:.1f} s, {model.density_!r}", flush=True)
        start = time.perf_counter()
        total = fastbode.dask.logpdf(model.density_, rows).sum().compute()
        print(f"score   {time.perf_counter() - start:.1f} s, NLL {-total / arguments.rows:.4f} on all rows")
        peaks = client.run(peak_megabytes)
        print(
            f"peak    {max(peaks.values()):.0f} MB in a worker, {peak_megabytes():.0f} MB in this process; "
            f"{len(workers - set(peaks))} worker(s) lost"
        )
    local = BoostedDensity(arguments.rounds, random_state=0).fit(shuffled)
    print(
        f"NLL     {-model.score(test):.4f} on new rows; {-local.score(test):.4f} for a local fit on "
        f"{len(shuffled):,} shuffled rows; {true_nll(test):.4f} for the true density"
    )


if __name__ == "__main__":
    main()
