"""Fit one order of the links: the networks, their rounds, the mixtures, and the gate."""

import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from fastbode_kernels.layout import Doubles
from fastbode_kernels.links import Head, LinkDevice
from fastbode_kernels.seam import Device

from .._columns.mixed import Mixed
from .._columns.recording import Recording
from .._columns.sample import Sample
from .._columns.withholding import without_far_rows
from .._columns.workers import Convert
from .._core import checks
from .._core.limits import no_limits
from .._core.weights import dot
from .._mixture.search import MixtureSearch
from .choosing import choose
from .conditionals import Conditionals, may_be_mixed
from .encoding import fit_encoder, in_views
from .experts import Boosted, first_head, tilt_head
from .links import Links
from .margins import SCORE_VIEW, VIEWS, Margin
from .recipe import Recipe
from .training import Batch, Batches, Learner, train, train_on_workers

_SIGNIFICANCE = 1.0  # standard errors that a round must gain
_CIRCULAR_ROUNDS = 4  # more, since a circular column starts from the uniform density
_HOPELESS = 0.25  # nats a column behind the networks, from which a first mixture is not refined
_HUNGRY = 0.02  # nats that a network gained in the later half of its checks, from which a wider one competes
_TRIAL_SHARE, _OUTRUN = 0.1, 0.01  # of the steps, and the nats behind a link's other view at which a network stops

_Start: TypeAlias = tuple[Boosted, Head, bool]  # the last says whether the network is blind


class Fitted(NamedTuple):
    judged: Links  # which has not learnt from the held-out rows
    final: Links
    reports: list[dict[str, Any]]  # for each round tried


def _in_order(order: list[int], sample: Sample, _: Any = None) -> Sample:
    return sample._replace(rows=sample.rows[:, order])


def _in_view(
    view: int, margins: Sequence[Margin], order: list[int], centres: Doubles, sample: Sample, rng: "np.random.Generator"
) -> Sample:
    columns = [
        in_views(margin.read(sample.rows[:, column]), rng)[view] - centre
        for margin, column, centre in zip(margins, order, centres, strict=False)
    ]
    return sample._replace(rows=np.stack(columns, axis=1))


def _taught(recordings: Sequence[Recording], convert: Convert, sample: Sample, rng: "np.random.Generator") -> Sample:
    return convert(without_far_rows(recordings, sample), rng)


class _Bag(NamedTuple):
    """One view's mixtures."""

    experts: list[Conditionals]  # as the held-out rows may judge them
    finish: Callable[[list[int]], list[Conditionals]]  # some of them, once those rows have been learnt from too


class _Fit:
    def __init__(
        self,
        data: Mixed,
        margins: Sequence[Margin],
        order: list[int],
        recipe: Recipe,
        devices: tuple[LinkDevice, Device],
        rng: "np.random.Generator",
    ) -> None:
        self.data, self.order, self.recipe, self.rng, (self.links_device, self.device) = (
            data,
            order,
            recipe,
            rng,
            devices,
        )
        self._ordered = partial(_in_order, order)
        self.margins, training = [margins[column] for column in order], self._ordered(data.training)
        self.n_mixed = len(list(itertools.takewhile(may_be_mixed, self.margins)))
        self.encoder = fit_encoder(self.margins, training.evened(rng), recipe.views, recipe.n_octaves, rng)
        self.held_out = Batch(self.encoder, self._ordered(data.held_out))
        self.batches = Batches(
            self.encoder, lambda: map(self._ordered, data.one_pass(rng)), len(training.rows), bool(data.stream)
        )

    def new_rng(self) -> "np.random.Generator":
        return np.random.default_rng(checks.new_seed(self.rng))

    def mixtures(self, view: int, rivals: Doubles, rng: "np.random.Generator") -> _Bag | None:
        """None if they are hopeless."""
        data, margins = self.data, self.margins[: self.n_mixed]
        convert = partial(_in_view, view, margins, self.order, self.encoder.centres[view])
        taught = partial(_taught, data.recordings, convert)
        seen, workers = partial(taught, rng=rng), data.workers.converted(taught) if data.workers else None
        limits = no_limits(len(margins))
        search = MixtureSearch(seen(data.training), convert(data.held_out, rng), limits, self.device, rng, workers)
        weights, stretch = self.held_out.weights, np.zeros(self.held_out.rows.n_rows)
        for cells in self.held_out.rows.cells[: len(margins)]:
            if cells.reaches is not None:
                stretch += np.log(2 * cells.reaches[view, 1])
            elif cells.slopes is not None and view == SCORE_VIEW:
                stretch += np.log(cells.slopes)
        if search.merit + dot(weights, stretch[: len(weights)]) / weights.sum() < (rivals - _HOPELESS).sum():
            return None
        search.average()
        if data.stream:
            search.absorb(lambda: map(seen, data.one_pass(rng)), data.stream.table.shape[0])

        def finish(kept: list[int]) -> list[Conditionals]:
            search.keep(kept)
            if kept and data.everything:
                search.refit(seen(data.everything))
            if kept and workers:
                search.settle()
            return [Conditionals(view, mixture, margins) for mixture in search.members]

        return _Bag([Conditionals(view, mixture, margins) for mixture in search.members], finish)

    def _train(self, starts: Sequence[_Start], recipe: Recipe, tick: Callable[[float], None]) -> list[Learner]:
        learners = [
            Learner(expert, head, self.encoder, recipe, self.new_rng(), is_blind) for expert, head, is_blind in starts
        ]
        if learners and self.data.workers:
            workers, held_out = self.data.workers.converted(self._ordered), self._ordered(self.data.held_out)
            return train_on_workers(
                learners, recipe, self.encoder, held_out, self.links_device, workers, self.rng, tick
            )
        train(learners, recipe, self.batches, self.held_out, self.links_device, tick)
        return learners

    def _merit(self, expert: Boosted) -> float:
        rows = self.held_out.rows
        weights, logs = self.held_out.weights, expert.results(self.links_device, rows, False).logs
        logs = np.where(rows.lessons(expert.view, expert.link).states == 0, logs, 0)
        return dot(weights, np.maximum(logs[: len(weights)], -1e3)) / weights.sum()

    def best_merits(self, networks: Sequence[Boosted]) -> Doubles:
        """For each link that mixtures may serve, the held-out log-likelihood of its better network."""
        merits = np.full((len(VIEWS), self.n_mixed), -np.inf)
        for expert in networks:
            if expert.link < self.n_mixed:
                merits[expert.view, expert.link] = self._merit(expert)
        return merits.max(axis=0)

    def _try(self, starts: list[_Start]) -> tuple[list[Learner], list[_Start]]:
        """Briefly trained networks, and the starts that are worth all the steps."""
        brief = self.recipe._replace(n_steps=math.ceil(_TRIAL_SHARE * self.recipe.n_steps))
        trials, best = self._train(starts, brief, lambda _: None), np.full(len(self.margins), -np.inf)
        links, merits = [own.expert.link for own in trials], [self._merit(own.expert.then(own.best)) for own in trials]
        np.maximum.at(best, links, merits)
        return trials, list(itertools.compress(starts, merits >= best[links] - _OUTRUN))

    def first_networks(self, tick: Callable[[float], None]) -> list[Boosted]:
        """With no mixture to fall back on, a bounded link also tries blind networks, which cannot learn noise."""
        starts, bare = [], []
        for (link, margin), view in itertools.product(enumerate(self.margins), self.recipe.views):
            expert, head = Boosted(view, link, ()), first_head(self.encoder, view, link, self.recipe.n_gaussians)
            if view == SCORE_VIEW and not head.n_outputs:
                bare.append(expert)
            elif view == SCORE_VIEW or margin.has_raw_view:
                may_be_blind = link > 0 and margin.is_smooth and not margin.column.is_free
                starts += [(expert, head, is_blind) for is_blind in (False, True)[: 1 + may_be_blind]]
        trials, starts = self._try(starts) if self.recipe.has_trials else ([], starts)
        learners = self._train(starts, self.recipe, tick)
        if self.recipe.wider:
            least = _HUNGRY * self.held_out.weights.sum()
            hungry = [
                own for own in learners if not own.is_spent and own.merit - own.merits[-len(own.merits) // 2] > least
            ]
            learners += self._train(
                [(own.expert, own.head, False) for own in hungry], self.recipe.wider, lambda _: None
            )
        learners = sorted(learners + trials, key=lambda learner: (learner.expert.link, learner.expert.view))
        rivals = itertools.groupby(learners, lambda learner: learner.expert)
        return [expert.then(max(group, key=lambda learner: learner.merit).best) for expert, group in rivals] + bare

    def boost(
        self, experts: list[Boosted], tick: Callable[[float], None]
    ) -> tuple[list[Boosted], list[dict[str, Any]]]:
        """Give each link's better expert rounds, for as long as they gain."""
        current, reports = {(expert.view, expert.link): expert for expert in experts}, []
        experts = [expert for expert in experts if self.margins[expert.link].has_number]
        by_link = itertools.groupby(experts, lambda expert: expert.link)
        active = experts if self.recipe.tilts_both_views else [max(group, key=self._merit) for _, group in by_link]
        shares = self.held_out.weights / self.held_out.weights.sum()
        units = np.unique(self.held_out.units, return_inverse=True)[1]
        recipe = self.recipe._replace(hidden=self.recipe.round_hidden, n_steps=self.recipe.n_steps // 2, least_steps=0)
        for number in range(1, self.recipe.n_rounds + _CIRCULAR_ROUNDS + 1):
            is_circular = [self.margins[expert.link].column.is_circular for expert in active]
            starts = [
                (expert, tilt_head(circular), False)
                for expert, circular in zip(active, is_circular, strict=True)
                if circular or number <= self.recipe.n_rounds
            ]
            active = []
            for learner in self._train(starts, recipe, tick if number == 1 else lambda _: None):
                gain, expert = dot(shares, learner.logs), learner.expert
                error = math.sqrt(np.square(np.bincount(units, shares * (learner.logs - gain))).sum())
                if is_kept := gain > _SIGNIFICANCE * error:
                    active.append(expert.then(learner.best))
                    current[expert.view, expert.link] = active[-1]
                reports.append(
                    {
                        "round": number,
                        "view": expert.view,
                        "column": self.order[expert.link],
                        "kept": is_kept,
                        "alpha": learner.alpha,
                        "gain": gain,
                        "gain_error": error,
                    }
                )
        return list(current.values()), reports


def fit_order(
    data: Mixed,
    margins: Sequence[Margin],
    order: list[int],
    recipe: Recipe,
    devices: tuple[LinkDevice, Device],
    rng: "np.random.Generator",
    tick: Callable[[float], None],
) -> Fitted:
    """`tick` receives each part's share of the work."""
    fit = _Fit(data, margins, order, recipe, devices, rng)
    networks, reports = fit.boost(fit.first_networks(lambda share: tick(0.5 * share)), lambda share: tick(0.2 * share))
    rivals = fit.best_merits(networks)
    jobs = [(view, rivals, fit.new_rng()) for view in recipe.mixture_views if fit.n_mixed]
    bags = [bag for bag in fit.device.map(lambda job: fit.mixtures(*job), jobs) if bag]
    mixtures = [(bag, index) for bag in bags for index in range(len(bag.experts))]
    chosen, kept, gate = choose(
        networks, [bag.experts[index] for bag, index in mixtures], fit.held_out, recipe.effort, fit.links_device
    )
    wanted = [(bag, [mixtures[place][1] for place in kept if mixtures[place][0] is bag]) for bag in bags]
    before = [bag.experts[index] for bag, indices in wanted for index in indices]
    after = itertools.chain(*fit.device.map(lambda job: job[0].finish(job[1]), wanted))
    tick(0.3)
    places = {(expert.view, order[expert.link]) for expert in chosen}
    for report in reports:
        report["kept"] &= (report.pop("view"), report["column"]) in places
    judged, final = (Links(order, fit.encoder, chosen, tuple(own), gate) for own in (before, after))
    return Fitted(judged, final, reports)
