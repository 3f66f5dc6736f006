"""The boosting loop. The paper's method and the default recipe are both settings of it."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from fastbode_kernels.layout import Doubles, Floats
from fastbode_kernels.seam import Buffer, Device

from .._classifier.features import InputMap, NormalScores, fit_input_map
from .._classifier.learner import Classes, train_network
from .._classifier.mlp import MLP
from .._classifier.network import Network, outputs
from .._core.devices import side_by_side
from .._data.rows.data import Data
from .._data.rows.sample import Sample, endless
from .._data.rows.workers import Pool
from .plan import Plan
from .population import Population, Sampler
from .steps import Trial, choose_step
from .tilted import Tilted

Round: TypeAlias = dict[str, Any]  # a row of the history


class Trainer:
    """Trains each round's classifier, and keeps what lasts between rounds: rows, input maps and warm starts."""

    def __init__(self, data: Data, device: Device, rng: "np.random.Generator", pool: Pool | None = None) -> None:
        """On a worker, each round's new rows come from a `pool`."""
        self.data, self.device, self.rng = data, device, rng
        self._pooled = pool and endless(partial(pool.batches, len(data.training.rows)))
        self.held_out = device.upload(data.held_out.rows)
        self._positives, self._held_positives = self._even(data.training), self._even(data.held_out)
        self._held_share = len(data.held_out.rows) / (len(data.held_out.rows) + len(data.training.rows))
        self._maps: dict[str, InputMap | NormalScores] = {}
        self._last: dict[MLP, Floats] = {}

    def _even(self, sample: Sample) -> Buffer:
        return self.device.upload(sample.evened(self.rng))

    def train(self, learner: MLP, population: Population, patience: float) -> Network:
        if self._pooled:
            self._positives = self._even(next(self._pooled))
        elif self.data.stream:
            self._positives = self._even(self.data.stream.sample(self.rng) or self.data.training)
        if learner.features not in self._maps:
            self._maps[learner.features] = fit_input_map(learner.features, self.data.training.rows)
        negatives, held_negatives = population.split(self._held_share, self.device, self.rng)
        training, held_out = Classes(self._positives, negatives), Classes(self._held_positives, held_negatives)
        previous = self._last.get(learner) if learner.warm_start else None
        network = train_network(
            learner, self._maps[learner.features], self.device, training, held_out, self.rng, previous, patience
        )
        self._last[learner] = network._weights
        return network

    def trial(self, network: Network, model: Tilted, on_draws: Doubles, population: Population) -> Trial:
        tilts = model.uncapped_tilt(self.device, self.held_out)
        on_rows = outputs(network, self.device, self.held_out)
        return Trial(on_rows, tilts, self.data.held_out, on_draws, population, network.bound)


def _schedule(plan: Plan, rounds: list[Round]) -> Iterator[MLP]:
    """Cycle through the learners, reading each round's result from `rounds` as it is appended."""
    misses = [0] * len(plan.learners)
    while min(misses) < plan.thrift.rounds:
        for index, learner in enumerate(plan.learners):
            if len(rounds) == plan.most_rounds:
                return
            if misses[index] < plan.thrift.rounds:
                yield learner
                report = rounds[-1]
                if plan.step_size == "adabode" and not report["kept"]:
                    return
                if plan.n_rounds is None:
                    is_worthwhile = report["kept"] and report["gain"] > plan.thrift.worthwhile
                    misses[index] = 0 if is_worthwhile else misses[index] + 1


def boost(
    model: Tilted, plan: Plan, trainer: Trainer, sampler: Sampler, progress: Callable[[Round], None]
) -> tuple[Tilted, list[Round]]:
    rounds: list[Round] = []
    # The held-out rows have a part in choosing a mixture, and a checkpoint.
    is_fresh = plan.base != "mixture" and all(learner.early_stop is None for learner in plan.learners)
    population = sampler.draw(model)
    for learner in _schedule(plan, rounds):
        # The step is judged on fresh draws, since the negatives would overstate its gain.
        training = partial(trainer.train, learner, population, plan.thrift.checks)
        network, population = side_by_side(trainer.device, training, partial(sampler.draw, model))
        on_draws = outputs(network, trainer.device, population.draws.points)
        trial = trainer.trial(network, model, on_draws, population)
        step = choose_step(plan.step_size, len(rounds) + 1, trial, plan.thrift.least_gain)
        report = trial.report(step.alpha, plan.most_rounds, is_fresh)
        rounds.append({"round": len(rounds) + 1, "features": learner.features, "kept": step.kept, **report})
        progress(rounds[-1])
        if step.kept:
            model = model.with_round(network, step.alpha)
            population = sampler.after_round(population, model, step.alpha * on_draws)
        if population.is_spent and plan.n_rounds is None:
            break
    return model, rounds
