"""Finish one order of the columns: grow its networks, add mixtures, and fit the gate."""

import dataclasses
import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastbode_kernels.layout import Doubles
from fastbode_kernels.seam import Device, Result

from ..._core import checks
from ..._core.devices import side_by_side
from ..._core.limits import no_limits
from ..._core.weights import dot
from ..._data.privacy.withholding import without_far_rows
from ..._data.resolution.recording import Recording
from ..._data.rows.sample import Sample
from ..._data.rows.workers import Convert
from ..._mixture.search import MixtureSearch
from ..finding.limits import cut_ends
from ..model.marginals import RAW, SCORES, Marginal
from ..model.mixtures import MixtureExpert
from ..model.orderings import Ordering
from .choosing import choose
from .networks import Networks
from .training import Tick

_TOLERANCE = 0.012  # of EM, which is loose since the networks make up for it
_HOPELESS = 0.25  # nats a column behind the networks, from which a first mixture is not refined


class Fitted(NamedTuple):
    judged: Ordering  # which has not learnt from the held-out rows
    final: Callable[[], Ordering]
    reports: list[dict[str, Any]]  # for each round tried


def _in_transform(
    transform: int,
    marginals: Sequence[Marginal],
    order: list[int],
    centres: Doubles,
    edges: Sequence[list[float]],
    sample: Sample,
    rng: "np.random.Generator",
) -> Sample:
    """EM would round an edge off. So some numbers beside one are mirrored in it, which a mixture's fold undoes."""
    columns = []
    for marginal, column, centre, own in zip(marginals, order, centres, edges, strict=False):
        x = marginal.transformed(sample.rows[:, column]).spread(rng)[transform]
        for edge in own if transform == RAW else ():
            x = np.where(np.abs(x - edge) < marginal.unit * rng.standard_normal(len(x)), 2 * edge - x, x)
        columns.append(x - centre)
    return sample._replace(rows=np.stack(columns, axis=1))


def _taught(recordings: Sequence[Recording], convert: Convert, sample: Sample, rng: "np.random.Generator") -> Sample:
    return convert(without_far_rows(recordings, sample), rng)


class _Bag(NamedTuple):
    """One transform's mixtures."""

    experts: list[MixtureExpert]  # as the held-out rows may judge them
    finish: Callable[[list[int]], list[MixtureExpert]]  # some of them, once those rows have been learnt from too


class _Mixtures:
    """Of one transform of an order's leading conditionals. Making it finds the best single one."""

    def __init__(self, order: Networks, device: Device, transform: int, rng: "np.random.Generator") -> None:
        data, marginals = order.data, order.marginals[: order.n_mixed]
        self._order, self._transform, self._marginals, self._rng = order, transform, marginals, rng
        edges = [cut_ends(own, data.training.rows[:, i]) for own, i in zip(marginals, order.order, strict=False)]
        convert = partial(_in_transform, transform, marginals, order.order, order.encoder.centres[transform], edges)
        taught = partial(_taught, data.recordings, convert)
        self._seen, workers = partial(taught, rng=rng), data.workers.converted(taught) if data.workers else None
        limits, tolerance = no_limits(len(marginals)), _TOLERANCE / max(order.recipe.effort, 1)
        training, held_out = self._seen(data.training), convert(data.held_out, rng)
        self._search = MixtureSearch(training, held_out, limits, device, rng, workers, tolerance)
        columns = zip(marginals, data.held_out.rows.T[order.order], strict=False)
        self._merit = self._search.merit + sum(
            dot(order.held_out.shares, own.transformed(x).log_sizes[transform]) for own, x in columns
        )

    def lead(self) -> float:
        """Over the networks as they are now."""
        return float(self._merit - self._order.merits().max(axis=0)[: len(self._marginals)].sum())

    def bag(self) -> _Bag | None:
        """None if they are hopeless."""
        data, search = self._order.data, self._search
        if self.lead() < -_HOPELESS * len(self._marginals):
            return None
        search.average(n_bagged=self._order.recipe.n_bagged)
        if data.stream:
            search.absorb(lambda: map(self._seen, data.one_pass(self._rng)), data.stream.table.shape[0])

        def experts() -> list[MixtureExpert]:
            return [MixtureExpert(self._transform, mixture, self._marginals) for mixture in search.members]

        def finish(kept: list[int]) -> list[MixtureExpert]:
            search.keep(kept)
            if kept and data.everything:
                search.refit(self._seen(data.everything))
            if kept and data.workers:
                search.settle()
            return experts()

        return _Bag(experts(), finish)


class Contender:
    """An order in the race."""

    def __init__(self, networks: Networks, device: Device, tick: Tick) -> None:
        transforms = networks.recipe.mixture_transforms if networks.n_mixed > 1 else ()
        self.networks, self.device, self._tick, self.mixtures = networks, device, tick, list[_Mixtures]()
        pairs = zip(transforms, checks.forks(networks.rng, len(transforms)), strict=True)
        self._searches = [partial(_Mixtures, networks, device, *pair) for pair in pairs]

    def beside_mixtures(self, job: Callable[[], Result]) -> Result:
        """Run a job while the first mixtures are found, unless they have been."""
        result, *found = side_by_side(self.device, job, *self._searches)
        self.mixtures, self._searches = self.mixtures + found, []
        return result  # type: ignore[no-any-return]

    def run(self, with_mixtures: bool) -> "Contender":
        start = partial(self.networks.start, self._tick)
        self.beside_mixtures(start) if with_mixtures else start()
        return self


def finish_order(contender: Contender, tick: Tick) -> Fitted:
    order, device = contender.networks, contender.device
    networks, reports = contender.beside_mixtures(partial(order.grow, tick))
    bags = [bag for bag in device.map(_Mixtures.bag, contender.mixtures) if bag]
    mixtures = [(bag, index) for bag in bags for index in range(len(bag.experts))]
    chosen, kept, gate = choose(
        networks, [bag.experts[index] for bag, index in mixtures], order.held_out, order.recipe.effort
    )
    wanted = [(bag, [mixtures[place][1] for place in kept if mixtures[place][0] is bag]) for bag in bags]
    before = [bag.experts[index] for bag, indices in wanted for index in indices]
    places = {(expert.transform, order.order[expert.rank]) for expert in chosen}
    for report in reports:
        report["kept"] &= (report.pop("transform"), report["column"]) in places

    def final() -> Ordering:
        jobs = [partial(bag.finish, indices) for bag, indices in wanted]
        finished, *after = side_by_side(device, partial(order.finished, chosen), *jobs)
        return _with_used_transforms(Ordering(order.order, order.encoder, finished, (*itertools.chain(*after),), gate))

    return Fitted(
        _with_used_transforms(Ordering(order.order, order.encoder, chosen, tuple(before), gate)), final, reports
    )


def _with_used_transforms(ordering: Ordering) -> Ordering:
    if RAW in [own.transform for own in ordering.networks] + [own.transform for own in ordering.mixtures]:
        return ordering
    return dataclasses.replace(ordering, encoder=dataclasses.replace(ordering.encoder, transforms=(SCORES,)))
