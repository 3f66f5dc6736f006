"""Fit each order of the links, and weight them on the held-out rows."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from fastbode_kernels.layout import Doubles
from fastbode_kernels.links import LinkDevice
from fastbode_kernels.seam import Device

from .._columns.mixed import Mixed
from .._core import checks
from .._core.weights import dot
from .fitting import fit_order
from .margins import Margin
from .model import Model
from .recipe import plan

_LEAST_GAIN = 0.005  # nats that an order must add to a row
_PRIOR_ROWS = 2.0  # for each order, which keeps a weight off 0
_MOST_ROWS = 20_000


@contextlib.contextmanager
def _progress(verbose: bool) -> Iterator[Callable[[float], None]]:
    if not verbose:
        yield lambda _: None
        return
    from tqdm.auto import tqdm

    with tqdm(total=1.0, desc="fitting", bar_format="{l_bar}{bar}| {elapsed}<{remaining}") as bar:
        yield lambda share: bar.update(min(share, 1 - bar.n))
        bar.update(1 - bar.n)


def _weigh(logs: Doubles, row_weights: Doubles) -> tuple[list[int], Doubles]:
    """The orders that earn their scoring time, and their weights, by EM."""
    likelihoods = np.exp(np.maximum(logs - logs.max(axis=0), -30))

    def attempt(kept: list[int]) -> tuple[float, list[int], Doubles]:
        own, weights = likelihoods[kept], np.full(len(kept), 1 / len(kept))
        for _ in range(30):
            totals = np.einsum("k,kn->n", weights, own)
            weights = weights * np.einsum("kn,n->k", own, row_weights / totals) + _PRIOR_ROWS
            weights /= weights.sum()
        return dot(row_weights, np.log(totals)) / row_weights.sum() - _LEAST_GAIN * len(kept), kept, weights

    best = attempt(list(range(len(logs))))
    for index in np.argsort(best[2]).tolist():
        if len(best[1]) > 1:
            best = max(best, attempt([other for other in best[1] if other != index]), key=lambda found: found[0])
    return best[1:]


def fit_model(
    data: Mixed,
    margins: Sequence[Margin],
    effort: float,
    devices: tuple[LinkDevice, Device],
    rng: "np.random.Generator",
    verbose: bool,
) -> tuple[Model, Model, list[dict[str, Any]]]:
    """The model as the held-out rows may judge it, the final one, and a report of each round tried."""
    plans = plan(margins, data.n_rows, effort, rng)
    with _progress(verbose) as tick:
        fits = [
            fit_order(
                data,
                margins,
                *own,
                devices,
                np.random.default_rng(checks.new_seed(rng)),
                lambda share: tick(share / len(plans)),
            )
            for own in plans
        ]
    kept, weights = [0], np.ones(1)
    if len(fits) > 1:
        every, held_out = (
            Model(tuple(margins), tuple(fit.judged for fit in fits), weights),
            data.held_out.take(slice(_MOST_ROWS)),
        )
        size = every.chunk * devices[0].chunk_factor
        parts = devices[0].map(
            lambda first: [
                own.cells.sum(axis=0) for own in every.logs(devices[0], held_out.rows[first : first + size])
            ],
            range(0, len(held_out.rows), size),
        )
        kept, weights = _weigh(np.concatenate(parts, axis=1), held_out.weights)
    judged = Model(tuple(margins), tuple(fits[index].judged for index in kept), weights)
    final = Model(tuple(margins), tuple(fits[index].final for index in kept), weights)
    return (
        judged,
        final,
        [report | {"order": place} for place, index in enumerate(kept) for report in fits[index].reports],
    )
