"""Both models beside a Gaussian mixture sweep, a tuned KDE and a spline flow, on tables of real numbers.

    python -m benchmarks.accuracy [SET ...] [--picture FILE]

The default sets played no part in choosing any setting.
"""

from .timing import pin_to_one_core, print_table, timed

pin_to_one_core()

import argparse
from collections.abc import Iterator
from functools import partial

import fastbode
from fastbode._cli.peers import fit_mixture

from . import datasets
from .curves import EFFORTS, Mark, mark, report
from .exact_kde import fit_kde
from .flow import Flow, best_design

FLOW_SECONDS = 1, 4, 16


def _measure(name: str) -> Iterator[Mark]:
    train, test = datasets.load(name)
    alone = {"groups": range(len(train))}  # as the peers take the rows
    for method, fit in {"scikit-learn's mixture": lambda rows: fit_mixture(rows).logpdf, "KDE": fit_kde}.items():
        yield mark(method, "", *timed(partial(fit, train)), test)
    design = best_design(train, FLOW_SECONDS[-1])
    for seconds in FLOW_SECONDS:
        flow = Flow(train, seconds, design)
        yield mark("Spline flow", f"{seconds} s", flow.logpdf, flow.seconds, test)
    joint, seconds = timed(lambda: fastbode.BoostedDensity(random_state=0).fit(train, **alone).density_)
    yield mark("fastbode's joint model", "", joint.logpdf, seconds, test)
    for effort in EFFORTS:
        model, seconds = timed(partial(fastbode.fit, train, effort=effort, min_count=1, random_state=0, **alone))
        yield mark("fastbode's table model", f"effort {effort}", model.logpdf, seconds, test)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sets", nargs="*", metavar="SET", help=f"any of {', '.join(datasets.ALL)}")
    parser.add_argument("--picture", metavar="FILE")
    arguments, ring = parser.parse_args(), datasets.load("ring").train
    fastbode.fit(ring), fastbode.BoostedDensity(3, step_size=0.5).fit(ring)  # these compile
    found = {name: [*_measure(name)] for name in arguments.sets or datasets.UNSEEN}
    header = [f"{each.method} {each.setting}" for each in next(iter(found.values()))]
    print_table(
        ["Test log-likelihood", *header],
        [[name, *(f"{own.likelihood:.3f}" for own in marks)] for name, marks in found.items()],
    )
    report([*found.values()], arguments.picture)


if __name__ == "__main__":
    main()
