"""The table model against the joint model, and against a spline flow that gets ten times its CPU time.

    python -m benchmarks.table [SET ...] [--flow] [--no-joint] [--effort E]

A SET is a name from `datasets`, `curved`, `all-flights`, an .npz file of `train` and `test` rows, or the folder
BSDS500/data/images of the repository BIDS/BSDS500. Everything runs on one core.
"""

from .timing import pin_to_one_core, print_table, race, timed

pin_to_one_core()

import argparse
from pathlib import Path

import numpy as np

import fastbode

from . import datasets, large

N_TIMED, N_DRAWS = 20_000, 100_000
HEADER = ["Set", "Rows", "Joint", "Table", "Flow", "Joint fit, s", "Table fit, s", "Joint score, µs"]
HEADER += ["Table score, µs", "Table draw, µs", "Wild draws"]


def load(name: str) -> datasets.Split:
    if name in (built := {"curved": large.curved, "all-flights": large.all_flights}):
        return built[name]()
    if name in datasets.ALL:
        return datasets.load(name)
    if Path(name).is_dir():
        print("Published on BSDS300:", ", ".join(f"{model} {score:.2f}" for model, score in large.PUBLISHED.items()))
        return large.patches(Path(name))
    with np.load(name) as file:
        return datasets.Split(file["train"], file["test"])


def compare(name: str, effort: float, has_flow: bool, has_joint: bool) -> list[str]:
    train, test = load(name)
    joint, joint_time = timed(
        lambda: fastbode.BoostedDensity(random_state=0).fit(train).density_ if has_joint else None
    )
    table, table_time = timed(lambda: fastbode.fit(train, effort=effort, random_state=0))
    models, many = [joint, table], np.resize(test, (N_TIMED, test.shape[1]))
    if has_flow:
        from .flow import Flow, best_design

        models.append(Flow(train, 10 * table_time, best_design(train, 10 * table_time)))
    scores = [f"{model.logpdf(test).mean():.3f}" if model else "" for model in models] + [""] * (not has_flow)
    times = race(
        [lambda: joint and joint.logpdf(many)], [lambda: table.logpdf(many)], [lambda: table.sample(N_TIMED)], rounds=2
    )
    draws, low, high = table.sample(N_DRAWS, random_state=0), train.min(axis=0), train.max(axis=0)
    n_wild = ((draws < 2 * low - high) | (draws > 2 * high - low)).any(axis=1).sum()
    row = [Path(name).stem, "{} x {}".format(*train.shape), *scores, f"{joint_time:.1f}", f"{table_time:.1f}"]
    print(*(row := [*row, *(f"{time / N_TIMED * 1e6:.2f}" for time in times), str(n_wild)]), flush=True)
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sets", nargs="*", metavar="SET")
    parser.add_argument("--flow", action="store_true")
    parser.add_argument("--no-joint", action="store_true")
    parser.add_argument("--effort", type=float, default=1.0)
    arguments, ring = parser.parse_args(), datasets.load("ring").train
    fastbode.fit(ring), fastbode.BoostedDensity(3, step_size=0.5).fit(ring)  # these compile
    names = arguments.sets or datasets.ALL
    rows = [compare(name, arguments.effort, arguments.flow, not arguments.no_joint) for name in names]
    print(f"\nTest log-likelihood. Wild draws, of {N_DRAWS:,}, lie further from the data than a column's range.\n")
    print_table(HEADER, rows)


if __name__ == "__main__":
    main()
