"""Fit each model on one worker and on two, to more rows than a worker may hold: python -m benchmarks.cluster

The rows are sorted by their first column, and written to unequal Parquet files in a temporary folder. Each fit gets a
new cluster, whose workers have one thread and have loaded the kernels. The scheduler runs in the calling process.
Two workers are timed before one and after it, and count with their mean, since a shared machine's pace drifts.
The fits are compared on new rows with a fit in memory on 200,000 of the rows, and with the true density.
"""

import argparse
import math
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import psutil
from distributed import Client, LocalCluster, get_task_stream
from scipy import stats

import fastbode.dask
from fastbode import BoostedDensity
from fastbode.estimators import TableEstimator

MODELS = {"joint": BoostedDensity, "table": TableEstimator}
COLUMNS, NOISE, HALF_RANGE = list("abcd"), 0.3, 3.0
FILE_ROWS = 250_000  # on average
SMALL_ROWS, TEST_ROWS = 200_000, 500_000
# Dask's own profiler and its 20 ms timer take a fifth of a core from an idle cluster of two workers.
QUIET = {"distributed.worker.profile.enabled": False, "distributed.admin.tick.interval": "500ms"}


def make_rows(first_column: Any, rng: np.random.Generator) -> pd.DataFrame:
    """Each later column is a noisy sine of the one before."""
    columns = [first_column]
    for _ in COLUMNS[1:]:
        columns.append(np.sin(2 * columns[-1]) + NOISE * rng.normal(size=len(first_column)))
    return pd.DataFrame(dict(zip(COLUMNS, columns, strict=True)))


def true_nll(rows: Any) -> float:
    terms = stats.norm.logpdf(rows[:, 1:], np.sin(2 * rows[:, :-1]), NOISE)
    return math.log(2 * HALF_RANGE) - terms.sum(axis=1).mean()


def write_sorted(folder: Path, n_rows: int, rng: np.random.Generator) -> tuple[Any, pd.DataFrame]:
    """The collection, and a random few of its rows."""
    shares = rng.uniform(0.1, 1.9, -(-n_rows // FILE_ROWS))
    shares /= shares.sum()
    edges, lengths = HALF_RANGE * (2 * np.r_[0, np.cumsum(shares)] - 1), rng.multinomial(n_rows, shares)
    few, n_few = [], rng.multivariate_hypergeometric(lengths, min(SMALL_ROWS, n_rows))
    for index, length in enumerate(lengths):
        rows = make_rows(np.sort(rng.uniform(*edges[index : index + 2], length)), rng)
        rows.to_parquet(folder / f"{index:05}.parquet", compression=None, use_dictionary=False)
        few.append(rows.sample(n_few[index], random_state=rng))
    return dd.read_parquet(folder), pd.concat(few).sample(frac=1, random_state=rng)


def warm_up(model: str) -> None:
    rng = np.random.default_rng(0)
    MODELS[model](n_jobs=1, random_state=0).fit(make_rows(rng.normal(size=300), rng))


def usage(dask_worker: Any) -> tuple[float, int]:
    """CPU seconds, and bytes received from other workers."""
    return time.process_time(), sum(log["total"] for log in dask_worker.transfer_incoming_log)


def peak_bytes() -> int:
    """Linux's `ru_maxrss` includes the parent's peak from before the fork, and VmHWM does not."""
    if psutil.LINUX:
        return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024
    return psutil.Process().memory_info().rss


class Run(NamedTuple):
    estimator: Any
    seconds: float
    report: str


def run(model: str, rows: Any, n_workers: int, limit: int) -> Run:
    with (
        dask.config.set(QUIET),
        LocalCluster(
            n_workers=n_workers, threads_per_worker=1, memory_limit=limit * 10**6, host="127.0.0.1",
            dashboard_address=None, scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        ) as cluster,
        Client(cluster) as client,
    ):  # fmt: skip
        client.gather([client.submit(warm_up, model, workers=[own], pure=False) for own in client.nthreads()])
        before = client.run(usage)
        with get_task_stream(client) as stream:
            start, own = time.perf_counter(), time.process_time()
            estimator = fastbode.dask.fit(MODELS[model](random_state=0), rows)
            seconds, own = time.perf_counter() - start, time.process_time() - own
        after, peak = client.run(usage), max(client.run(peak_bytes).values())
    cpu, moved = np.sum([np.subtract(after[worker], before.get(worker, 0)) for worker in after], axis=0)
    spans = [span for task in stream.data for span in task["startstops"] if span["action"] == "compute"]
    busy = sum(span["stop"] - span["start"] for span in spans) / (n_workers * seconds)
    return Run(
        estimator,
        seconds,
        f"{seconds:6.1f} s; CPU {cpu:.1f} s in workers, {own:.1f} s in caller and scheduler; threads {busy:.0%} busy; "
        f"{moved / 1e6:.0f} MB between workers; peak {peak / 1e6:.0f} MB; {len(before.keys() - after.keys())} lost",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=40_000_000)
    parser.add_argument("--limit", type=int, default=1000, help="each worker's memory, in MB")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    arguments, rng = parser.parse_args(), np.random.default_rng(0)
    test = make_rows(rng.uniform(-HALF_RANGE, HALF_RANGE, TEST_ROWS), rng)
    with tempfile.TemporaryDirectory() as folder:
        rows, few = write_sorted(Path(folder), arguments.rows, rng)
        size = f"{arguments.rows:,} x {len(COLUMNS)}, {arguments.rows * len(COLUMNS) * 8 / 1e6:,.0f} MB"
        print(f"data   {size}; workers of {arguments.limit} MB; true NLL {true_nll(test.to_numpy()):.4f}", flush=True)
        for model in arguments.models:
            small, runs = MODELS[model](random_state=0).fit(few).score_samples(test), []
            for n_workers in (2, 1, 2):
                runs.append(run(model, rows, n_workers, arguments.limit))
                print(f"{model}  {n_workers} worker(s) {runs[-1].report}", flush=True)
            one, two = (own.estimator.density_.to(n_jobs=-1).logpdf(test) for own in runs[1:])
            gains, speed_up = two - small, 2 * runs[1].seconds / (runs[0].seconds + runs[2].seconds)
            print(
                f"{model}  {speed_up:.2f} times as fast; the models "
                f"{'are equal' if np.array_equal(one, two) else 'DIFFER'}; NLL {-two.mean():.4f}, and "
                f"{-small.mean():.4f} from {len(few):,} rows: a gain of {gains.mean():.4f} +- {stats.sem(gains):.4f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
