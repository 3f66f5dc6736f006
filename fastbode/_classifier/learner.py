"""The weak learner: a small network trained to tell data from draws."""

import dataclasses
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastbode_kernels.layout import ACTIVATION_NAMES, Doubles, Floats
from fastbode_kernels.seam import Adam, Buffer, Device

from .._core import checks
from .._core.devices import open_device
from .._data.io.alignment import aligned, index_of
from .._data.rows.sample import weighted
from .._data.rows.validation import check_weights
from .._data.schema import Schema, read_table
from .features import FEATURES, InputMap, NormalScores, fit_input_map
from .network import MAX_WEIGHT, Network, assemble, check_bound, check_hidden, outputs, with_schema

_N_CHECKS = 8  # of the held-out loss, for early_stop="best"
_GAP_INTERVAL = 100  # steps between checks of the relative gap
_WARM_UP_STEPS = 20


class Classes(NamedTuple):
    positives: Buffer
    negatives: Buffer


@dataclasses.dataclass(frozen=True)
class MLP:
    """Settings for training a `Network` by AdamW on the logistic loss, with both classes weighted equally.

    Parameters
    ----------
    hidden : sequence of widths
        Empty for a model that is linear in the features.
    activation : "relu", "selu", "softplus", "sigmoid" or "tanh"
    features : "raw", "scores", "whitened", "fourier" or "hats"
        "raw" is the standardised columns, and "scores" their normal scores, which suit skewed ones. "whitened" adds
        decorrelated columns to the raw ones, and clips both softly. "fourier" adds sines and cosines at six scales to
        that. "hats" is piecewise linear between each column's quantiles; a network on scores is stored in those.
    bound : positive number, or None
        The output c becomes bound * tanh(c / bound).
    n_steps, batch_size : int
        Each step draws `batch_size` rows from each class, with replacement.
    learning_rate, betas, weight_decay : AdamW's constants
    schedule : "constant", or "linear" for 20 steps up and then a straight line down to 0
    early_stop : None, "best" or a number
        "best" keeps the checkpoint with the lowest held-out loss. A number stops training once
        (held-out loss - training loss) / held-out loss exceeds it, checked every 100 steps.
    warm_start : bool
        When boosting, start from the hidden layers that this learner last trained.

    Examples
    --------
    The log ratio of N(1, 1) to N(0, 1) is x - 1/2.

    >>> draws = np.random.default_rng(0).normal(size=(2, 20_000, 1))
    >>> ratio = MLP((), bound=None, learning_rate=0.02, schedule="linear").train(draws[0] + 1, draws[1], random_state=0)
    >>> ratio([-1.0, 2.0]).round(1)
    array([-1.5,  1.5])
    """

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

    def train(
        self,
        positives: ArrayLike,
        negatives: ArrayLike,
        *,
        positive_weights: ArrayLike | None = None,
        negative_weights: ArrayLike | None = None,
        random_state: checks.RandomState = None,
    ) -> Network:
        """Train on two tables of rows. The network estimates log p_positives(x) - log p_negatives(x).

        Only the ratios of a table's weights matter, and a row of weight zero is removed. With `early_stop`, a
        quarter of each table is held out. Trained on a frame, it reads later ones by name.
        """
        rng, (first, names) = checks.generator(random_state), read_table(positives, "positives")
        schema = Schema.plain(first.shape[1], names)
        second = schema.table(negatives, "negatives")
        if first.shape[1] != second.shape[1]:
            raise ValueError(f"positives have {first.shape[1]} column(s), but negatives have {second.shape[1]}")
        positive_weights = aligned(positive_weights, index_of(positives), "positive_weights")
        negative_weights = aligned(negative_weights, index_of(negatives), "negative_weights")
        parts = [
            self._split(first, positive_weights, "positive", schema, rng),
            self._split(second, negative_weights, "negative", schema, rng),
        ]
        training, held_out = (Classes(*pair) for pair in zip(*parts, strict=True))
        most = 4096 if self.features == "scores" else 512  # quantiles in the tails need more rows than a scale does
        both = np.concatenate([rows[:: -(-len(rows) // most)] for rows in training])
        network = train_network(self, fit_input_map(self.features, both), open_device(), training, held_out, rng)
        return with_schema(network, schema)

    def _split(
        self, table: NDArray[Any], given_weights: Any, kind: str, schema: Schema, rng: "np.random.Generator"
    ) -> tuple[Doubles, Doubles]:
        """One class's rows to train on and to hold out, each of equal weight."""
        weights = check_weights(given_weights, len(table), f"{kind}_weights", f"{kind}s")
        rows = np.ascontiguousarray(table, np.float64)
        schema.check_finite(rows if weights is None else np.where(weights[:, None] > 0, rows, 0), f"{kind}s")
        sample = weighted(rows) if weights is None else weighted(rows[weights > 0], weights[weights > 0])
        checks.integer(f"the number of {kind}s", len(sample.rows), 1 if self.early_stop is None else 4, 2**31 - 1)
        if self.early_stop is None:
            return (sample.evened(rng),) * 2
        held_out, training = np.split(rng.permutation(len(sample.rows)), [len(sample.rows) // 4])
        return sample.take(training).evened(rng), sample.take(held_out).evened(rng)


def _initial_weights(learner: MLP, widths: Sequence[int], rng: "np.random.Generator") -> Floats:
    """The output layer starts at zero, so an untrained network leaves the density as it is."""
    parts, gain = [], 2.0 if learner.activation in ("relu", "softplus") else 1.0
    for n_in, n_out in itertools.pairwise(widths[:-1]):
        parts += [rng.normal(0, math.sqrt(gain / n_in), n_in * n_out), rng.normal(0, 0.1, n_out)]
    return np.concatenate([*parts, np.zeros(widths[-2] + 1)], dtype=np.float32)


def _rates(learner: MLP) -> Doubles:
    rates = np.full(learner.n_steps, float(learner.learning_rate))
    if learner.schedule == "linear":
        steps = np.arange(learner.n_steps)
        rates *= np.minimum((steps + 1) / _WARM_UP_STEPS, 1.0) * (1 - steps / learner.n_steps)
    return rates


def _loss(network: Network, device: Device, classes: Classes) -> float:
    margins = outputs(network, device, classes.positives), -outputs(network, device, classes.negatives)
    return sum(float((np.log1p(np.exp(-np.abs(m))) - np.minimum(m, 0)).mean()) for m in margins) / 2


def train_network(
    learner: MLP,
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
