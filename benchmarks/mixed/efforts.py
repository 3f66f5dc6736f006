"""Likelihood against time over efforts, beside the LightGBM chain, on tables that the recipe was not tuned to.

python -m benchmarks.mixed.efforts [--tuning] [--picture FILE]
"""

from ..timing import pin_to_one_core

pin_to_one_core()

import argparse
import warnings
from functools import partial

from ..curves import EFFORTS, Mark, mark, report
from ..timing import timed
from . import tables
from .case import Case, fit
from .tables import is_category


def _measure(case: Case) -> list[Mark]:
    steps = {name: 1 for name, column in case.train.items() if not is_category(column)}
    ours = partial(fit, case.train, resolution=steps, kinds=case.kinds)
    ours(effort=0.01).logpdf(case.test)  # loads the kernels
    marks = [mark("LightGBM chain", "", case.chain.logpmf, case.fit_seconds["chain"], case.test)]
    for effort in EFFORTS:
        model, seconds = timed(partial(ours, effort=effort))
        marks.append(mark("fastbode's table model", f"effort {effort}", model.logpdf, seconds, case.test))
    return marks


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tuning", action="store_true", help="use the tables that chose the recipe instead")
    parser.add_argument("--picture", metavar="FILE")
    arguments = parser.parse_args()
    with warnings.catch_warnings(action="ignore"):  # of test levels that no training row has
        found = [_measure(Case(name)) for name in (tables.TUNING if arguments.tuning else tables.UNSEEN)]
    report(found, arguments.picture)


if __name__ == "__main__":
    main()
