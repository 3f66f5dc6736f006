"""The table model beside LightGBM on mixed tables.

    python -m benchmarks.mixed [TABLE ...] [--likelihood] [--draws] [--imputation] [--pvalues] [--intervals]
                               [--nrgboost]

With no flag, every part runs. Intervals are always those of diamonds, and NRGBoost's table is nmes.
Times are CPU times, on one core.
"""

from ..timing import pin_to_one_core

pin_to_one_core()

import argparse

from . import draws, imputation, intervals, likelihood, nrgboost_peer, pvalues, tables
from .case import Case

PARTS = {
    "likelihood": likelihood.report,
    "draws": draws.report,
    "imputation": imputation.report,
    "pvalues": pvalues.report,
    "intervals": lambda _: intervals.report(),
    "nrgboost": lambda _: nrgboost_peer.report(),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tables", nargs="*", metavar="TABLE", help=f"any of {', '.join(tables.ALL)}")
    for part in PARTS:
        parser.add_argument(f"--{part}", dest="parts", action="append_const", const=part)
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.tables if name not in tables.ALL]:
        parser.error(f"no table is called {unknown[0]}; choose from {', '.join(tables.ALL)}")
    cases = [Case(name) for name in arguments.tables or tables.DEFAULT]
    for part in arguments.parts or PARTS:
        PARTS[part](cases)


if __name__ == "__main__":
    main()
