"""Held-out likelihood, fit time and throughput against a tuned KDE, a Gaussian mixture sweep and a spline flow.

    python -m benchmarks.accuracy [SET ...] [--reuse-peers]

Everything runs on one core. A difference is a mean over the same test rows, with its paired standard error.
"""

from .timing import pin_to_one_core, print_table, race, seconds

pin_to_one_core()

import argparse
import time
from pathlib import Path

import numpy as np
from scipy.stats import gaussian_kde

from fastbode import BoostedDensity
from fastbode._cli.peers import fit_kde, fit_mixture

from . import datasets
from .stock_flow import Flow

PEERS = {"KDE": fit_kde, "GMM": fit_mixture, "Flow": lambda rows: Flow(rows).logpdf}
RESULTS = Path("results/accuracy")


def run_peer(name: str, peer: str, reuse: bool) -> tuple[np.ndarray, float]:
    """The test rows' log-densities, and the fit's seconds."""
    path, split = RESULTS / f"{name}-{peer}.npz", datasets.load(name)
    if not (reuse and path.exists()):
        start = time.perf_counter()
        log_density = PEERS[peer](split.train)
        elapsed = time.perf_counter() - start
        RESULTS.mkdir(parents=True, exist_ok=True)
        np.savez(path, scores=log_density(split.test), seconds=elapsed)
    with np.load(path) as stored:
        return stored["scores"], float(stored["seconds"])


def difference(ours: np.ndarray, theirs: np.ndarray) -> str:
    return f"{np.mean(ours - theirs):+.3f} ± {np.std(ours - theirs) / len(ours) ** 0.5:.3f}"


def compare(name: str, reuse: bool) -> tuple[list[str], list[str]]:
    train, test = datasets.load(name)
    model = BoostedDensity(random_state=0)
    elapsed, peers = seconds(lambda: model.fit(train)), {peer: run_peer(name, peer, reuse) for peer in PEERS}
    density, many = model.density_, np.resize(test, (50_000, test.shape[1]))
    ours, base = density.logpdf(test), density.truncate(0).logpdf(test)
    scoring, sampling = race([lambda: density.logpdf(many)], [lambda: density.rvs(len(many))], rounds=3)
    best = max((scores for scores, _ in peers.values()), key=np.mean)
    nll = [f"{-scores.mean():.3f}" for scores in (*(scores for scores, _ in peers.values()), base, ours)]
    print(f"{name}: {difference(ours, best)} in {elapsed:.1f} s", flush=True)
    return (
        [name, "{} x {}".format(*train.shape), *nll, difference(ours, base), difference(ours, best)],
        [name, *(f"{time:.1f}" for _, time in peers.values()), f"{elapsed:.2f}"]
        + [f"{len(many) / time / 1e6:.2f}" for time in (scoring, sampling)],
    )


def throughput() -> None:
    """The flow is fitted to few rows, since its speed does not depend on its weights."""
    train, test = datasets.load("diamonds")
    density, flow = BoostedDensity(random_state=0).fit(train).density_, Flow(train[:200])
    kde = gaussian_kde(train.T)
    work = {
        "fastbode": (lambda: density.logpdf(test), lambda: density.rvs(len(test)), len(test)),
        "scipy.stats.gaussian_kde": (lambda: kde.pdf(test[:500].T), lambda: kde.resample(len(test)), 500),
        "Flow": (lambda: flow.logpdf(test), lambda: flow.rvs(len(test)), len(test)),
    }
    scoring = np.array(race(*([score] for score, _, _ in work.values()))) / [n for _, _, n in work.values()]
    sampling = np.array(race(*([sample] for _, sample, _ in work.values()))) / len(test)
    rows = [[name, f"{a * 1e6:.2f}", f"{b * 1e6:.2f}"] for name, a, b in zip(work, scoring, sampling, strict=True)]
    print_table(["diamonds", "Scoring, µs/row", "Sampling, µs/draw"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", metavar="SET", help=f"any of {', '.join(datasets.ALL)}")
    parser.add_argument("--reuse-peers", action="store_true", help="take the peers' results from an earlier run")
    arguments = parser.parse_args()
    names = arguments.sets or datasets.ALL
    BoostedDensity(3, step_size=0.5, random_state=0).fit(datasets.load("ring").train)  # compiles
    accuracy, speed = zip(*(compare(name, arguments.reuse_peers) for name in names), strict=True)
    print("\nTest NLL in nats. A positive gain or lead favours fastbode.\n")
    print_table(["Set", "Rows", *PEERS, "Base alone", "fastbode", "Boosting's gain", "Lead on best peer"], accuracy)
    print_table(["Set", *(f"{name} fit, s" for name in (*PEERS, "fastbode")), "M scores/s", "M draws/s"], speed)
    if "diamonds" in names:
        throughput()


if __name__ == "__main__":
    main()
