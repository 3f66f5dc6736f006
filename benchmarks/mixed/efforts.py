"""Likelihood against time over efforts, beside the LightGBM chain, on tables that the recipe was not tuned to.

    python -m benchmarks.mixed.efforts [--tuning] [--picture FILE]

Likelihoods are means over the tables, and times geometric means of CPU time on one core.
"""

from ..timing import pin_to_one_core

pin_to_one_core()

import argparse
import warnings
from functools import partial

import numpy as np

from ..timing import print_table, timed
from . import tables
from .case import Case, cpu_race, fit
from .tables import is_category

EFFORTS = (0.25, 0.5, 1, 4)
_N_TIMED = 4096  # rows


def _measure(case: Case) -> list[tuple[float, float, float]]:
    """The test log-probability, the fit's seconds and a row's microseconds: the chain's, then each effort's."""
    steps = {name: 1 for name, column in case.train.items() if not is_category(column)}
    ours = partial(fit, case.train, resolution=steps, kinds=case.kinds)
    ours(effort=0.01).logpdf(case.test)  # loads the kernels
    models, seconds = zip(*(timed(partial(ours, effort=effort)) for effort in EFFORTS), strict=True)
    scorers, many = [case.chain.logpmf, *(model.logpdf for model in models)], case.test.sample(_N_TIMED, replace=True)
    micros = np.array(cpu_race(*(partial(own, many) for own in scorers))) / _N_TIMED * 1e6
    return [
        *zip([own(case.test).mean() for own in scorers], [case.fit_seconds["chain"], *seconds], micros, strict=True)
    ]


def _draw(leads: np.ndarray, times: np.ndarray, path: str) -> None:
    from matplotlib.figure import Figure

    figure = Figure((8, 3), layout="constrained")
    for ax, own, label in zip(figure.subplots(1, 2, sharey=True), times.T, ("Fit, s", "Score, µs a row"), strict=True):
        ax.plot(own[1:], leads[1:], "o-", label=f"fastbode, efforts {EFFORTS[0]} to {EFFORTS[-1]}")
        ax.plot(own[0], leads[0], "s", label="LightGBM chain")
        ax.set(xlim=(0, None), xlabel=label)
    figure.axes[0].set(ylabel="Lead on test rows, nats")
    figure.axes[0].legend(frameon=False, loc="center right")
    figure.savefig(path, dpi=120)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tuning", action="store_true", help="use the tables that chose the recipe instead")
    parser.add_argument("--picture", metavar="FILE")
    arguments = parser.parse_args()
    with warnings.catch_warnings(action="ignore"):  # of test levels that no training row has
        found = np.array([_measure(Case(name)) for name in (tables.TUNING if arguments.tuning else tables.UNSEEN)])
    leads, times = found[:, :, 0] - found[:, :1, 0], np.exp(np.log(found[:, :, 1:]).mean(axis=0))
    rows = [
        [name, *(f"{summary(own):+.2f}" for summary in (np.mean, np.median, np.min))]
        + [f"{value:.3g}" for pair in zip(spent, times[0] / spent, strict=True) for value in pair]
        for name, own, spent in zip(["Chain", *(f"Effort {each}" for each in EFFORTS)], leads.T, times, strict=True)
    ]
    print_table(["", "Mean lead", "Median", "Worst", "Fit, s", "Times as fast", "Score, µs", "Times as fast"], rows)
    if arguments.picture:
        _draw(leads.mean(axis=0), times, arguments.picture)


if __name__ == "__main__":
    main()
