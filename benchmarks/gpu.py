"""Check the CUDA path, then time it against JAX and PyTorch on the same GPU, and against the CPU path.

    python -m benchmarks.gpu
    python -m benchmarks.gpu TABLE                            # only the table model, which has no peer here
    NUMBA_ENABLE_CUDASIM=1 python -m benchmarks.gpu --tiny    # only exercises the logic

Each contender's result is checked on the run that compiles it, and that run is not timed. A peer that is
missing, or has no GPU, is left out. Nothing is downloaded.
"""

import argparse
import functools
import math
import sys
import time
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.testing import assert_allclose

import fastbode
from fastbode import MLP, BoostedDensity, Density, Mixture, Network
from fastbode._classifier.network import assemble
from fastbode._core.devices import open_device, open_table_device
from fastbode._table.model.experts import relu_network, tilt_head
from fastbode_kernels.seam import Adam
from fastbode_kernels.table_seam import GAUSSIANS, Course, Inputs, Lessons, Selected, Trial

from . import gpu_peers
from .gpu_peers import random_network

SECONDS = 420  # nothing starts after this
ALPHA, RATE = 0.1, 1e-3
OURS = ("cuda", "cpu")


class Workload(NamedTuple):
    """For each contender, variants that do the work, and a function that turns a result into numbers."""

    contenders: dict[str, tuple[list[Callable[[], Any]], Callable[[Any], Any]]]
    tolerance: float  # against the CPU path's numbers


def _ensemble(widths, n_networks, n_points):
    rng, dim = np.random.default_rng(0), widths[0]
    layers = [random_network(widths, rng) for _ in range(n_networks)]
    base = Mixture([1], np.zeros((1, dim)), [np.eye(dim)])
    density = Density(base, map(Network, layers), [ALPHA] * n_networks, random_state=0)
    return layers, density, np.float32(rng.normal(size=(n_points, dim))).astype(float)


def scoring(peers, widths, n_networks, n_points):
    layers, density, x = _ensemble(widths, n_networks, n_points)
    constant, contenders = density.log_z + widths[0] / 2 * math.log(math.tau), {}
    for name in OURS:
        run = functools.partial(density.to(name).logpdf, open_device(name).upload(x))
        contenders[name] = [run], lambda result: np.asarray(result) + constant
    for peer in peers:
        contenders[peer.name] = peer.scorers(layers, ALPHA, x), peer.to_host
    return Workload(contenders, 1e-3)


def sampling(peers, widths, n_networks, n_chains, n_steps):
    layers, density, start = _ensemble(widths, n_networks, n_chains)
    scale = 2.4 / math.sqrt(widths[0])

    def summary(ends):
        """Where the chains are, and how far they went."""
        return np.r_[ends.mean(axis=0), ends.std(axis=0), (ends - start).std(axis=0)]

    settings = {"start": start, "scale": scale, "jump_probability": 0, "warmup": 0, "thin": n_steps}
    contenders = {}
    for name in OURS:
        run = functools.partial(density.to(name).metropolis, n_chains, n_steps, random_state=0, **settings)
        contenders[name] = [run], lambda chains: summary(chains.draws[:, 0])
    for peer in peers:
        variants = peer.samplers(layers, ALPHA, start, n_steps, scale)
        contenders[peer.name] = variants, lambda ends, peer=peer: summary(peer.to_host(ends))
    return Workload(contenders, 10 / math.sqrt(n_chains))


def training(peers, widths, n_rows, batch, n_steps):
    rng = np.random.default_rng(0)
    layers, (positives, negatives) = random_network(widths, rng), rng.normal(size=(2, n_rows, widths[0]))
    positives += widths[0] ** -0.5
    network = Network(layers)

    def loss(trained):
        return (np.logaddexp(0, -trained(positives)).mean() + np.logaddexp(0, trained(negatives)).mean()) / 2

    def train(device, classes):
        # No public call trains a lone network on a GPU, so both devices are reached through the seam.
        state, adam = np.float32([[1], [0], [0]]) * network._weights, Adam(batch, 0.9, 0.999, 0.0, 0, 0)
        device.train(network._alone.ensemble, state, *classes, adam, np.full(n_steps, RATE))
        return state[0]

    def peer_loss(peer, trained):
        return loss(Network([tuple(map(peer.to_host, layer)) for layer in trained]))

    contenders = {}
    for name, device in zip(OURS, map(open_device, OURS), strict=True):
        run = functools.partial(train, device, (device.upload(positives), device.upload(negatives)))
        contenders[name] = [run], lambda weights: loss(assemble(network._map, widths, weights, "relu", None))
    for peer in peers:
        variants = peer.trainers(layers, positives, negatives, batch, n_steps, RATE)
        contenders[peer.name] = variants, functools.partial(peer_loss, peer)
    return Workload(contenders, 0.02)


def _bent_rows(n_rows, dim):
    """Rows to fit, and a tenth as many to score."""
    x = np.random.default_rng(0).normal(size=(n_rows + n_rows // 10, dim))
    x[:, 1::2] = 0.7 * x[:, 1::2] + np.cos(2 * x[:, :-1:2])
    return x[:n_rows], x[n_rows:]


def _our_fits(rows, test, **settings):
    def fit(name):
        return BoostedDensity(device=name, random_state=0, **settings).fit(rows).score(test)

    return {name: ([functools.partial(fit, name)], float) for name in OURS}


def plain_fit(peers, widths, n_rows, n_rounds, batch, n_steps):
    """Boosting from a Gaussian with fixed steps, which is short enough to write again for the peers."""
    rows, test = _bent_rows(n_rows, widths[0])
    learner = MLP(widths[1:-1], bound=None, n_steps=n_steps, batch_size=batch, learning_rate=3 * RATE)
    contenders = _our_fits(
        rows, test, n_rounds=n_rounds, base="gaussian", learner=learner, step_size=0.5, sampler="importance",
        n_draws=n_rows, ceiling=None, resolution=None,
    )  # fmt: skip
    for peer in peers:
        settings = widths, n_rounds, 0.5, n_rows, batch, n_steps, 3 * RATE
        contenders[peer.name] = [functools.partial(gpu_peers.fit, peer, rows, test, *settings)], float
    return Workload(contenders, 0.1 + 2 / math.sqrt(n_rows))


def default_fit(peers, n_rows, dim):
    return Workload(_our_fits(*_bent_rows(n_rows, dim)), 0.05)


def table_training(peers, widths, n_links, n_rows, batch, n_steps):
    """Many conditionals' networks at once, each with a head of Gaussians. The result is their mean log-density."""
    rng, head = np.random.default_rng(0), tilt_head(False)
    head = head._replace(kind=GAUSSIANS, low=-math.inf, high=math.inf, n_gaussians=widths[-1] // 3)
    x = rng.standard_normal((n_rows, widths[0]), np.float32)
    columns, targets = x.T.copy(), np.sin(2 * x[:, 0]) + rng.standard_normal(n_rows, np.float32) / 3
    inputs, lessons = Selected(columns, np.arange(widths[0])), Lessons(targets[None], np.zeros(n_rows, np.float32))
    starts = [np.concatenate([a for layer in random_network(widths, rng) for a in layer], None) for _ in range(n_links)]
    picks = rng.integers(n_rows, size=(n_links, n_steps, batch), dtype=np.int32)
    network, settings = (
        relu_network(widths, starts[0]),
        (Adam(batch, 0.9, 0.99, 0.0, 0, 0), 0.0, np.full(n_steps, RATE), 0.2),
    )

    def train(device):
        states, size = np.float32([[1], [0], [0], [0]]) * np.array(starts)[:, None] / 2, device.courses_at_once
        courses = [
            Course(network, a, head, inputs, Inputs(x).levels, lessons, b, *settings)
            for a, b in zip(states, picks, strict=True)
        ]
        device.map(device.train_heads, [courses[first : first + size] for first in range(0, n_links, size)])
        return states[:, 0]

    def merits(trained):
        trials = [Trial(relu_network(widths, weights), head, Inputs(columns), lessons) for weights in trained]
        return [marks[0, 0].mean() for marks in open_table_device().assess(trials)]

    return Workload({name: ([functools.partial(train, open_table_device(name))], merits) for name in OURS}, 0.02)


def mixed_table(n_rows=16_000):
    """Two reals, a rounded number with gaps, a count, and categories of 3 and 30 levels."""
    import pandas as pd

    rng = np.random.default_rng(0)
    x, level = rng.normal(size=n_rows), rng.integers(30, size=n_rows)
    y = np.sin(2 * x) + level / 10 + rng.normal(0, 0.3, n_rows)
    return pd.DataFrame({
        "x": x, "y": y, "price": np.where(rng.random(n_rows) < 0.1, np.nan, np.exp(y).round(1)),
        "count": rng.poisson(np.exp(x)), "size": np.array(["S", "M", "L"])[np.digitize(y, [1, 2])],
        "shop": [f"shop {number}" for number in level],
    })  # fmt: skip


def _table(n_rows, dim):
    """Real columns, or the mixed table if `dim` is None."""
    return mixed_table(n_rows) if dim is None else _bent_rows(n_rows, dim)[0]


@functools.cache
def _table_model(n_rows, dim, effort):
    return fastbode.fit(_table(n_rows, dim), effort=effort, random_state=0)


def table_scoring(peers, model, n_rows):
    fitted = _table_model(*model)
    rows = fitted.sample(n_rows, random_state=0)
    return Workload({name: ([functools.partial(fitted.to(name).logpdf, rows)], np.asarray) for name in OURS}, 0.01)


def table_drawing(peers, model, n_rows):
    """Both devices draw with the same random numbers, so all but a few rows are the same."""
    fitted = _table_model(*model)
    runs = {name: functools.partial(fitted.to(name).sample, n_rows, random_state=0) for name in OURS}
    return Workload({name: ([run], lambda rows: fitted.logpdf(rows).mean()) for name, run in runs.items()}, 0.01)


def table_fit(peers, n_rows, dim):
    table = _table(n_rows + n_rows // 4, dim)
    runs = {name: functools.partial(fastbode.fit, table[:n_rows], device=name, random_state=0) for name in OURS}
    return Workload({name: ([run], lambda fit: fit.logpdf(table[n_rows:]).mean()) for name, run in runs.items()}, 0.05)


FULL = {
    "EVAL-S": (scoring, (2, 10, 10, 1), 10, 1 << 24),
    "EVAL-M": (scoring, (8, 32, 32, 1), 10, 1 << 22),
    "MH-S": (sampling, (2, 10, 10, 1), 10, 1 << 19, 200),
    "MH-M": (sampling, (8, 32, 32, 1), 10, 1 << 18, 50),
    "TRAIN-S": (training, (2, 5, 5, 1), 8192, 50, 3000),
    "TRAIN-M": (training, (8, 32, 32, 1), 8192, 256, 1000),
    "TRAIN-L": (training, (16, 64, 64, 1), 8192, 256, 400),
    "TRAIN-XL": (training, (16, 64, 64, 1), 1 << 18, 1 << 15, 100),
    "TABLE-TRAIN": (table_training, (40, 64, 64, 48), 128, 16_384, 128, 400),
    "TABLE-EVAL": (table_scoring, (16_000, None, 1), 1 << 19),
    "TABLE-DRAW": (table_drawing, (16_000, None, 1), 1 << 19),
    "TABLE-FIT": (table_fit, 16_000, None),
    "TABLE-WIDE": (table_fit, 50_000, 32),
    "FIT": (plain_fit, (4, 64, 64, 1), 1 << 19, 4, 4096, 300),
    "FIT-DEFAULT": (default_fit, 50_000, 4),
}
TINY = {
    "EVAL": (scoring, (2, 3, 1), 2, 8),
    "MH": (sampling, (2, 3, 1), 2, 16, 3),
    "TRAIN": (training, (2, 3, 1), 16, 4, 2),
    "TABLE-TRAIN": (table_training, (2, 3, 3), 2, 64, 64, 1),
    "TABLE-EVAL": (table_scoring, (60, 1, 0.01), 4),
    "TABLE-DRAW": (table_drawing, (60, 1, 0.01), 32),
    "FIT": (plain_fit, (2, 3, 1), 40, 1, 4, 2),
}


def _best_time(run, repeats):
    """The least of `repeats` runs, or of as many as start within two seconds."""
    times = []
    while len(times) < repeats and sum(times) < 2:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return min(times)


def measure(workload, repeats, deadline):
    """Seconds for each contender's fastest variant. Raises AssertionError if a result is wrong."""
    (on_cpu,), to_numbers = workload.contenders["cpu"]
    expected, seconds = to_numbers(on_cpu()), {}
    for name, (variants, to_numbers) in workload.contenders.items():
        for run in variants:
            if time.monotonic() > deadline:
                return seconds
            if name != "cpu":
                found, message = to_numbers(run()), f"{name} disagrees with the CPU path"
                assert_allclose(found, expected, 0, workload.tolerance, equal_nan=False, err_msg=message)
            seconds[name] = min(seconds.get(name, math.inf), _best_time(run, repeats))
    return seconds


def _peers(needs_gpu):
    for kind in (gpu_peers.Jax, gpu_peers.Torch):
        try:
            peer = kind()
        except ImportError:
            print(f"{kind.name} is left out: it is not installed")
            continue
        if peer.has_gpu or not needs_gpu:
            yield peer
        else:
            print(f"{kind.name} is left out: this build of it has no GPU")


def _cell(seconds, name):
    if name not in seconds:
        return "-"
    ratio = "" if name == "cuda" else f" ({seconds[name] / seconds['cuda']:.2f}x)"
    return f"{1000 * seconds[name]:.1f}{ratio}"


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--tiny", action="store_true", help="sizes that the simulator can run")
    parser.add_argument("prefixes", nargs="*", type=str.upper, help="run only the workloads whose names start so")
    options = parser.parse_args(arguments)
    tiny, deadline = options.tiny, time.monotonic() + SECONDS
    workloads = TINY if tiny else FULL
    if not (titles := [title for title in workloads if title.startswith(tuple(options.prefixes) or "")]):
        parser.error(f"the workloads are {', '.join(workloads)}")
    try:
        open_device("cuda")
    except RuntimeError as error:
        sys.exit(str(error))
    from fastbode_kernels.cuda.runtime import SIMULATED, cuda

    if SIMULATED and not tiny:
        sys.exit("the simulator cannot run these sizes: add --tiny")
    if tiny:
        warnings.filterwarnings("ignore", "log Z rests")
    gpu = "the simulator, so the times mean nothing" if SIMULATED else cuda.get_current_device().name
    print(f"GPU: {gpu}. CPU threads: {open_device().n_threads}")
    peers, failed = list(_peers(needs_gpu=not SIMULATED)), []
    names = [*OURS, *(peer.name for peer in peers)]
    print("Milliseconds, and each time over that of cuda")
    print(f"{'':12}" + "".join(f"{name:>22}" for name in names))
    for title in titles:
        make, *sizes = workloads[title]
        try:
            is_late = time.monotonic() > deadline
            seconds = {} if is_late else measure(make(peers, *sizes), 1 if tiny else 5, deadline)
        except AssertionError as error:
            print(f"{title:12}WRONG: {error}", flush=True)
            failed.append(title)
            continue
        note = "  out of time" if time.monotonic() > deadline else ""
        print(f"{title:12}" + "".join(f"{_cell(seconds, name):>22}" for name in names) + note, flush=True)
    if failed:
        sys.exit(f"wrong results in {', '.join(failed)}")


if __name__ == "__main__":
    main()
