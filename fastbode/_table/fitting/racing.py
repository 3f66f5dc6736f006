"""Race orders of the columns, finish those that earn their time, and weight them on the held-out rows."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from fastbode_kernels.layout import Doubles
from fastbode_kernels.seam import Device
from fastbode_kernels.table_seam import TableDevice

from ..._core import checks
from ..._core.devices import side_by_side
from ..._core.weights import dot
from ..._data.rows.mixed import Mixed
from ..answers.calibration import Calibration, calibrate
from ..model.average import Model
from ..model.marginals import Marginal
from ..model.mixtures import count_mixed
from .finishing import Contender, finish_order
from .networks import Networks
from .recipe import Recipe, plan
from .training import Tick, part

_RACE_PRICE, _SCORE_PRICE = 0.1, 0.04  # nats that an order must add at an effort of 1, to be finished and to be kept
_CLOSE = 0.8  # nats at stake between two orders, within which the order matters too little to try a third
_USUAL_WIDTH = 20  # columns. In a wider table, a third order costs as much more as there is at stake.
_MIXTURE_HOPE = 0.04  # nats that blending in mixtures is expected to add, for each conditional that they serve
_DOUBT = 4.0  # nats in all that an order is given, since few held-out rows lack the odd ones that it would save
_PRIOR_ROWS = 2.0  # for each order, which keeps a weight off 0
_MOST_ROWS = 20_000
_N_FOLDS, _FEWEST_UNITS = 5, 30
_SMALL = 500  # rows, up to which every one is held out once


@contextlib.contextmanager
def _progress(verbose: bool) -> Iterator[Tick]:
    if not verbose:
        yield lambda _: None
        return
    from tqdm.auto import tqdm

    with tqdm(total=1.0, desc="fitting", bar_format="{l_bar}{bar}| {elapsed}<{remaining}") as bar:
        yield lambda share: bar.update(min(share, 1 - bar.n))
        bar.update(1 - bar.n)


def _folds(data: Mixed, marginals: Sequence[Marginal]) -> list[Mixed]:
    """In a small table, the same few rows would otherwise stop the training, fit the gate and rank the p-values."""
    n_modelled = sum(not marginal.is_given for marginal in marginals)  # the others cost next to nothing
    if not (rows := data.everything) or rows.weights.sum() > _SMALL * min(len(marginals) / n_modelled, 4):
        return []
    units = np.unique(rows.units, return_inverse=True)[1]
    shares = np.bincount(units, rows.weights) / rows.weights.sum()
    if len(shares) < _FEWEST_UNITS or shares.max() >= 0.5 / _N_FOLDS:
        return []
    folds = (_N_FOLDS * (np.cumsum(shares) - shares / 2)).astype(int)[units]
    return [
        dataclasses.replace(data, training=rows.take(folds != own), held_out=rows.take(folds == own), everything=None)
        for own in range(_N_FOLDS)
    ]


def _weigh(logs: Doubles, row_weights: Doubles, price: float) -> tuple[list[int], Doubles]:
    """The orders that earn their scoring time, and their weights, by EM."""
    likelihoods = np.exp(np.maximum(logs - logs.max(axis=0), -30))

    def attempt(kept: list[int]) -> tuple[float, list[int], Doubles]:
        own, weights = likelihoods[kept], np.full(len(kept), 1 / len(kept))
        for _ in range(30):
            totals = np.einsum("k,kn->n", weights, own)
            weights = weights * np.einsum("kn,n->k", own, row_weights / totals) + _PRIOR_ROWS
            weights /= weights.sum()
        merit = (dot(row_weights, np.log(totals)) + _DOUBT * len(kept)) / row_weights.sum()
        return merit - price * len(kept), kept, weights

    best = attempt(list(range(len(logs))))
    for index in np.argsort(best[2]).tolist():
        if len(best[1]) > 1:
            best = max(best, attempt([other for other in best[1] if other != index]), key=lambda found: found[0])
    return best[1:]


def _race(
    start: Callable[[int], Contender],
    orders: Sequence[list[int]],
    marginals: Sequence[Marginal],
    recipe: Recipe,
    device: Device,
) -> list[Contender]:
    """The orders whose smallest networks show that they are worth finishing."""
    n_given = max(sum(marginal.is_given for marginal in marginals), 1)
    hopes = [_MIXTURE_HOPE * max(count_mixed(marginals, order) - n_given, 0) for order in orders]

    def run(index: int) -> Contender:
        # Mixtures can find ties between columns that small networks miss, so the best order for them tries some.
        return start(index).run(with_mixtures=index == np.argmax(hopes))

    started = device.map(run, range(min(max(recipe.fewest_orders, 1), len(orders))))
    if len(orders) == 1:
        return started
    raced, logs = list[Contender](), list[Doubles]()
    for index in range(len(orders)):
        raced.append(own := started[index] if index < len(started) else run(index))
        lead = max([0.0, *(each.lead() for each in own.mixtures)])
        logs.append(own.networks.row_logs() + hopes[index] + lead)
        held_out, promise = own.networks.held_out, max(each.networks.promise() for each in raced)
        merits = np.einsum("kn,n->k", np.maximum(logs, np.max(logs, axis=0) - 10), held_out.shares)
        stakes = np.ptp(merits) + promise / 2 + 2 * (max(hopes) - max(hopes[: index + 1]))
        if len(raced) >= recipe.fewest_orders and stakes < _CLOSE * max(len(marginals) / _USUAL_WIDTH, 1) * index**2:
            break
    return [raced[index] for index in _weigh(np.array(logs), held_out.weights, _RACE_PRICE / recipe.effort)[0]]


def fit_model(
    data: Mixed,
    marginals: Sequence[Marginal],
    effort: float,
    devices: tuple[TableDevice, Device],
    rng: "np.random.Generator",
    verbose: bool,
) -> tuple[Model, Calibration, list[dict[str, Any]]]:
    """The model, its calibration from before it learnt the held-out rows, and a report of each round tried."""
    plans, folds, marginals = plan(marginals, data.n_rows, effort, rng), _folds(data, marginals), tuple(marginals)
    orders, recipes = zip(*[plans[index % len(plans)] for index in range(len(folds) or len(plans))], strict=True)
    rngs, device = checks.forks(rng, len(orders)), devices[1]
    with _progress(verbose) as tick:

        def start(index: int) -> Contender:
            own = Networks(
                folds[index] if folds else data, marginals, orders[index], recipes[index], devices[0], rngs[index]
            )
            return Contender(own, device, part(tick, 0.3 / len(orders)))

        if folds:
            winners = device.map(lambda index: start(index).run(with_mixtures=True), range(len(folds)))
        else:
            winners = _race(start, orders, marginals, recipes[0], device)
        fits = device.map(lambda own: finish_order(own, part(tick, 0.6 / len(winners))), winners)
    weights = np.full(len(fits), 1 / len(fits))
    if len(fits) > 1 and not folds:
        every = Model(marginals, tuple(fit.judged for fit in fits), np.ones(len(fits)))
        held_out = data.held_out.take(slice(_MOST_ROWS))
        kept, weights = _weigh(every.by_order(devices[0], held_out.rows), held_out.weights, _SCORE_PRICE / effort)
        fits = [fits[index] for index in kept]
    model = Model(
        marginals,
        tuple(fit.judged for fit in fits),
        weights,
        bool(folds),
        round(data.n_rows + data.held_out.weights.sum()),
    )
    judges = [
        (Model(marginals, (fit.judged,), np.ones(1)), own.held_out) for fit, own in zip(fits, folds, strict=False)
    ]
    training = data.training.take(slice(0 if folds else None))
    calibrated = partial(calibrate, judges or [(model, data.held_out)], devices[0], training)
    *ordering, calibration = side_by_side(device, *(fit.final for fit in fits), calibrated)
    reports = [report | {"order": place} for place, fit in enumerate(fits) for report in fit.reports]
    return dataclasses.replace(model, orders=tuple(ordering)), calibration, reports
