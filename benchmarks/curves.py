"""Likelihood against the time of a fit and of a score, over several tables.

Likelihoods are means over the tables, and times geometric means of CPU time on one core.
"""

import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .timing import print_table, race

EFFORTS = (0.25, 0.5, 1, 4)
N_TIMED = 4096  # rows


class Mark(NamedTuple):
    """One method, with one setting, on one table."""

    method: str
    setting: str
    likelihood: float
    seconds: float  # of the fit
    micros: float  # of a row's score


def mark(method: str, setting: str, score: Callable[[Any], np.ndarray], seconds: float, test: Any) -> Mark:
    many = test.take(np.arange(N_TIMED) % len(test), axis=0)
    (taken,) = race([lambda: score(many)], rounds=2, clock=time.process_time)
    return Mark(method, setting, float(score(test).mean()), seconds, taken / N_TIMED * 1e6)


def _draw(marks: Sequence[Mark], leads: np.ndarray, times: np.ndarray, path: str) -> None:
    from matplotlib.figure import Figure
    from matplotlib.ticker import NullFormatter

    figure = Figure((8, 3.2), layout="constrained")
    for ax, own, label in zip(figure.subplots(1, 2, sharey=True), times.T, ("Fit, s", "Score, µs a row"), strict=True):
        for method in dict.fromkeys(each.method for each in marks):
            places = [place for place, each in enumerate(marks) if each.method == method]
            ax.plot(own[places], leads[places], "o-" if "fastbode" in method else "s--", label=method)
        ax.set(xscale="log", xlabel=label)
        ax.xaxis.set(major_formatter="{x:g}", minor_formatter=NullFormatter())
    figure.axes[0].set(ylabel="Lead on test rows, nats")
    figure.legend(*figure.axes[0].get_legend_handles_labels(), frameon=False, loc="outside upper center", ncols=3)
    figure.savefig(path, dpi=120)


def report(by_table: Sequence[Sequence[Mark]], picture: str | None) -> None:
    """Leads and ratios are to each table's first mark."""
    found = np.array([[each[2:] for each in marks] for marks in by_table])
    leads, times = found[:, :, 0] - found[:, :1, 0], np.exp(np.log(found[:, :, 1:]).mean(axis=0))
    rows = [
        [f"{each.method}, {each.setting}".removesuffix(", ")]
        + [f"{summary(own):+.2f}" for summary in (np.mean, np.median, np.min)]
        + [f"{value:.3g}" for pair in zip(spent, times[0] / spent, strict=True) for value in pair]
        for each, own, spent in zip(by_table[0], leads.T, times, strict=True)
    ]
    print_table(["", "Mean lead", "Median", "Worst", "Fit, s", "Times as fast", "Score, µs", "Times as fast"], rows)
    if picture:
        _draw(by_table[0], leads.mean(axis=0), times, picture)
