"""Held-out log-probability and speed, beside the LightGBM chain."""

import itertools
import warnings
from collections.abc import Sequence

import numpy as np
import pandas as pd

from ..timing import print_table
from .case import Case, cpu_race, fit
from .tables import is_category, load

_N_TIMED = 5000  # rows


def _lead(differences: np.ndarray) -> str:
    return f"{differences.mean():+.3f} ± {differences.std() / len(differences) ** 0.5:.3f}"


def _count_off_step(case: Case) -> int:
    """fastbode gives such a value the probability of the nearest cell, which it shares with others."""
    steps = case.model.resolution.items()
    return sum(((case.test[name].dropna() - case.train[name].mode()[0]) % step != 0).sum() for name, step in steps)


def _print_leads(cases: Sequence[Case]) -> None:
    rows, leads = [], []
    for case in cases:
        numbers = [name for name, column in case.train.items() if not is_category(column)]
        models = case.model, fit(case.train, resolution=dict.fromkeys(numbers, 1))
        if left_out := [name for name in case.train if any(name not in model.columns for model in models)]:
            raise RuntimeError(f"fastbode left out {left_out} of {case.name}, so the scores cannot be compared")
        theirs, ours = case.chain.logpmf(case.test), np.array([model.logpdf(case.test) for model in models])
        coarser = ", ".join(f"{name} {step:g}" for name, step in case.model.resolution.items() if step != 1)
        leads.append((ours - theirs).mean(axis=1))
        scores = [f"{theirs.mean():.3f}", *map(_lead, ours - theirs)]
        rows.append([case.name, "{} x {}".format(*case.train.shape), *scores, _count_off_step(case), coarser])
    for label, summary in (("Mean", np.mean), ("Worst", np.min)):
        rows.append([label, "", "", *(f"{lead:+.3f}" for lead in summary(leads, axis=0)), "", ""])
    print("Test log-probability, and fastbode's lead. A coarser step is a gain that the chain cannot have.\n")
    header = ["Table", "Rows", "Chain", "Lead, default", "Lead, same steps", "Values off the step", "Coarser steps"]
    print_table(header, rows)


def _speeds(case: Case) -> list[str]:
    many, rng = case.test.sample(_N_TIMED, replace=True, random_state=0), np.random.default_rng(0)
    with warnings.catch_warnings(action="ignore"):  # the scores above have given them
        scoring = cpu_race(lambda: case.model.logpdf(many), lambda: case.chain.logpmf(many))
    drawing = cpu_race(lambda: case.model.sample(_N_TIMED, random_state=rng), lambda: case.chain.sample(_N_TIMED, rng))
    ours, theirs = case.fit_seconds["fastbode"], case.fit_seconds["chain"]
    row = [case.name, f"{ours:.2f}", f"{theirs:.2f}", f"{ours / theirs:.2f}"]
    for ours, theirs in (scoring, drawing):
        row += [f"{ours / _N_TIMED * 1e6:.1f}", f"{theirs / _N_TIMED * 1e6:.1f}", f"{theirs / ours:.1f}"]
    return row


def _print_total() -> None:
    """Of two categories, a count and a category with gaps."""
    table = load("credit").train[["Status", "Records", "Home", "Seniority"]]
    values = [[*column.unique()] for _, column in table.iloc[:, :-1].items()] + [range(-2000, 2001)]
    every = pd.DataFrame(itertools.product(*values), columns=table.columns)
    total = np.exp(fit(table).logpdf(every)).sum()
    print(f"The probabilities of all rows of credit's {', '.join(table)} sum to {total:.6f}.\n")


def report(cases: Sequence[Case]) -> None:
    _print_leads(cases)
    _print_total()
    header = ["Table", "Fit, s", "Chain's", "Times as long", "Score, µs", "Chain's", "Times as fast"]
    print_table([*header, "Draw, µs", "Chain's", "Times as fast"], [_speeds(case) for case in cases])
