"""Rerun the experiments of Table 14, with the default settings beside the paper's."""

import argparse
import json
import multiprocessing
import os
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from zipfile import BadZipFile

from tqdm import tqdm

from . import figures, measure, report
from .problems import read_adagan
from .studies import Study, studies

_ROOT = Path(__file__).parents[2]
_REPEATS, _QUICK_REPEATS = 20, 2


def run_all(table: dict[str, Study], n_repeats: int, n_workers: int, log: Path) -> report.Results:
    """Each run goes to `log` as it ends, so an interruption loses none."""
    users = defaultdict(list)
    for name, study in table.items():
        for label, method in study.methods.items():
            users[study.problem, method].append((name, label))
    jobs, done = [(*pair, repeat) for repeat in range(n_repeats) for pair in users], {}
    # Each worker has one core, and reads these when it imports NumPy.
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    with ProcessPoolExecutor(n_workers, multiprocessing.get_context("spawn")) as pool, log.open("w") as file:
        runs = pool.map(measure.run, *zip(*jobs, strict=True))
        for job, run in zip(tqdm(jobs, unit="fit", disable=None), runs, strict=True):
            done[job] = run
            print(json.dumps({"studies": users[job[:2]], "repeat": job[2], **run}), file=file, flush=True)
    print(f"{len(done)} fits in {sum(run['cpu_seconds'] for run in done.values()):.0f} s of CPU time")
    return {
        name: {
            label: [done[study.problem, method, repeat] for repeat in range(n_repeats)]
            for label, method in study.methods.items()
        }
        for name, study in table.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.paper", description=__doc__)
    parser.add_argument(
        "--quick", action="store_true", help=f"{_QUICK_REPEATS} repeats, not {_REPEATS}; leaves docs/img alone"
    )
    parser.add_argument("--adagan", type=Path, metavar="FILE", help="also run on AdaGAN's data (.npz)")
    parser.add_argument("--workers", type=int, default=2, metavar="N", help="processes (default: 2)")
    options = parser.parse_args()
    if options.workers < 1:
        parser.error(f"--workers must be at least 1, not {options.workers}")
    try:
        adagan = None if options.adagan is None else read_adagan(options.adagan)
    except (OSError, ValueError, EOFError, BadZipFile) as error:
        parser.error(f"cannot use {options.adagan}: {error}")

    table = studies(options.adagan)
    folder = _ROOT / "results" / ("paper-quick" if options.quick else "paper")
    images = folder if options.quick else _ROOT / "docs" / "img"
    for path in (folder, images):
        path.mkdir(parents=True, exist_ok=True)
    n_repeats = _QUICK_REPEATS if options.quick else _REPEATS
    results = run_all(table, n_repeats, options.workers, folder / "runs.jsonl")
    summary = report.table(table, results, adagan)
    (folder / "summary.md").write_text(summary)
    figures.draw(results, adagan, images)
    print(f"{summary}\nEvery run is in {folder}, and the figures are in {images}")


if __name__ == "__main__":
    main()
