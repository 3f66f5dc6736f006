"""The weak learner: a small network trained to tell data from draws."""

import dataclasses
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastbode_kernels.layout import ACTIVATION_NAMES, Doubles, Floats
from fastbode_kernels.seam import Adam, Buffer, Device

from .._core import checks
from .._data.rows.sample import Sample
from .features import FEATURES, InputMap, NormalScores
from .network import MAX_WEIGHT, Network, assemble, check_bound, check_hidden, outputs

_N_CHECKS = 8  # of the held-out loss, for early_stop="best"
_GAP_INTERVAL = 100  # steps between checks of the relative gap
_WARM_UP_STEPS = 20


class Classes(NamedTuple):
    positives: Buffer
    negatives: Buffer


@dataclasses.dataclass(frozen=True)
class Learner:
    """`MLP` describes the settings. Its `train` needs a learner itself, to cancel negative weights."""

    hidden: Sequence[int] = (64, 64)
    _: dataclasses.KW_ONLY
    activation: str = "relu"
    features: str = "raw"
    bound: float | None = 4.0
    n_steps: int = 1000
    batch_size: int = 128
    learning_rate: float = 1e-3
    betas: tuple[float, float] = (0.9, 0.999)
    weight_decay: float = 0.0
    schedule: str = "constant"
    early_stop: str | float | None = None
    warm_start: bool = False

    def __post_init__(self) -> None:
        if not hasattr(self.hidden, "__len__"):
            raise ValueError(f"hidden must be a sequence of widths, such as (64, 64), not {self.hidden!r}")
        if not hasattr(self.betas, "__len__") or len(self.betas) != 2:
            raise ValueError(f"betas must be a pair of numbers, not {self.betas!r}")
        object.__setattr__(self, "hidden", check_hidden(self.hidden))
        object.__setattr__(self, "betas", tuple(checks.number("a beta", b, 0, 1, ends="[)") for b in self.betas))
        checks.choice("activation", self.activation, ACTIVATION_NAMES)
        checks.choice("features", self.features, FEATURES)
        checks.choice("schedule", self.schedule, ("constant", "linear"))
        check_bound(self.bound)
        checks.integer("n_steps", self.n_steps, 1, 10**8)
        checks.integer("batch_size", self.batch_size, 1, 2**24)
        checks.number("learning_rate", self.learning_rate, 0)
        checks.number("weight_decay", self.weight_decay, 0, ends="[)")
        if self.early_stop not in (None, "best"):
            checks.number('early_stop, unless it is None or "best",', self.early_stop, 0, 1)


def hold_out(samples: Sequence[Sample], rng: "np.random.Generator") -> tuple[Classes, Classes]:
    """Both classes' rows to train on, and a quarter to hold out, each of equal weight."""
    parts = []
    for sample in samples:
        held, rest = np.split(rng.permutation(len(sample.rows)), [len(sample.rows) // 4])
        parts.append((sample.take(rest).evened(rng), sample.take(held).evened(rng)))
    training, held_out = (Classes(*pair) for pair in zip(*parts, strict=True))
    return training, held_out


def _initial_weights(learner: Learner, widths: Sequence[int], rng: "np.random.Generator") -> Floats:
    """The output layer starts at zero, so an untrained network leaves the density as it is."""
    parts, gain = [], 2.0 if learner.activation in ("relu", "softplus") else 1.0
    for n_in, n_out in itertools.pairwise(widths[:-1]):
        parts += [rng.normal(0, math.sqrt(gain / n_in), n_in * n_out), rng.normal(0, 0.1, n_out)]
    return np.concatenate([*parts, np.zeros(widths[-2] + 1)], dtype=np.float32)


def _rates(learner: Learner) -> Doubles:
    rates = np.full(learner.n_steps, float(learner.learning_rate))
    if learner.schedule == "linear":
        steps = np.arange(learner.n_steps)
        rates *= np.minimum((steps + 1) / _WARM_UP_STEPS, 1.0) * (1 - steps / learner.n_steps)
    return rates


def _loss(network: Network, device: Device, classes: Classes) -> float:
    margins = outputs(network, device, classes.positives), -outputs(network, device, classes.negatives)
    return sum(float((np.log1p(np.exp(-np.abs(m))) - np.minimum(m, 0)).mean()) for m in margins) / 2


def train_network(
    learner: Learner,
    input_map: InputMap | NormalScores,
    device: Device,
    training: Classes,
    held_out: Classes,
    rng: "np.random.Generator",
    previous: Floats | None = None,
    patience: float = math.inf,
) -> Network:
    """`previous` is a like network's weights, and lends its hidden layers. So many checks with no gain end it."""
    if isinstance(input_map, NormalScores):
        scores, input_map, width = input_map, InputMap.identity(input_map.hats.dim), (*learner.hidden, 1)[0]
        training, held_out = (
            Classes(*(device.upload(scores(device.download(rows))) for rows in own)) for own in (training, held_out)
        )
        previous = None if previous is None else scores.for_scores(previous, width)
        weights = train_network(learner, input_map, device, training, held_out, rng, previous, patience)._weights
        widths = (scores.hats.n_features, *learner.hidden, 1)
        return assemble(scores.hats, widths, scores.for_hats(weights, width), learner.activation, learner.bound)
    widths = (input_map.n_features, *learner.hidden, 1)
    weights = _initial_weights(learner, widths, rng)
    if previous is not None:
        weights[: -widths[-2] - 1] = previous[: -widths[-2] - 1]
    state = np.stack([weights, 0 * weights, 0 * weights])
    network = best = assemble(input_map, widths, weights, learner.activation, learner.bound)
    shape, rates, best_loss, misses = network._alone.ensemble, _rates(learner), math.inf, 0
    adam = Adam(int(learner.batch_size), *learner.betas, float(learner.weight_decay), checks.new_seed(rng), 0)
    intervals = {None: len(rates), "best": -(-len(rates) // _N_CHECKS)}
    interval = intervals.get(learner.early_stop, _GAP_INTERVAL)  # type: ignore[arg-type]
    for step in range(0, len(rates), interval):
        device.train(shape, state, *training, adam._replace(first_step=step), rates[step : step + interval])
        if not (np.abs(state[0]) < MAX_WEIGHT).all():
            raise ValueError(f"training diverged: lower learning_rate, which is {learner.learning_rate:g}")
        network = assemble(input_map, widths, state[0], learner.activation, learner.bound)
        if learner.early_stop is not None:
            loss = _loss(network, device, held_out)
            if loss < best_loss:
                best, best_loss, misses = network, loss, 0
            elif (misses := misses + 1) >= patience:
                break
            if not isinstance(learner.early_stop, str) and (
                loss - _loss(network, device, training) > learner.early_stop * loss
            ):
                break
    return best if learner.early_stop == "best" else network
