"""The public learner, which also trains alone on a user's two tables."""

import dataclasses
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._core import checks
from .._core.devices import open_device
from .._data.io.alignment import aligned, index_of
from .._data.rows.sample import Sample, weighted
from .._data.schema import Schema, read_table
from .features import fit_input_map
from .learner import Classes, Learner, hold_out, train_network
from .network import Network, with_schema
from .signed import without_negatives


@dataclasses.dataclass(frozen=True)
class MLP(Learner):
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

        Only the ratios of a table's weights matter. A row of weight zero is removed, and a negative weight cancels
        positive ones near its row. With `early_stop`, a quarter of each table is held out. Trained on a frame, the
        network reads later ones by name.
        """
        rng, (first, names) = checks.generator(random_state), read_table(positives, "positives")
        schema = Schema.plain(first.shape[1], names)
        second = schema.table(negatives, "negatives")
        if first.shape[1] != second.shape[1]:
            raise ValueError(f"positives have {first.shape[1]} column(s), but negatives have {second.shape[1]}")
        positive_weights = aligned(positive_weights, index_of(positives), "positive_weights")
        negative_weights = aligned(negative_weights, index_of(negatives), "negative_weights")
        samples = [
            self._sample(first, positive_weights, "positive", schema),
            self._sample(second, negative_weights, "negative", schema),
        ]
        if self.early_stop is None:
            training = held_out = Classes(*(sample.evened(rng) for sample in samples))
        else:
            training, held_out = hold_out(samples, rng)
        most = 4096 if self.features == "scores" else 512  # quantiles in the tails need more rows than a scale does
        both = np.concatenate([rows[:: -(-len(rows) // most)] for rows in training])
        network = train_network(self, fit_input_map(self.features, both), open_device(), training, held_out, rng)
        return with_schema(network, schema)

    def _sample(self, table: NDArray[Any], given_weights: Any, kind: str, schema: Schema) -> Sample:
        rows = np.ascontiguousarray(table, np.float64)
        weights = without_negatives(rows, given_weights, schema, f"{kind}_weights", f"{kind}s")
        schema.check_finite(rows if weights is None else np.where(weights[:, None] > 0, rows, 0), f"{kind}s")
        sample = weighted(rows) if weights is None else weighted(rows[weights > 0], weights[weights > 0])
        checks.integer(f"the number of {kind}s", len(sample.rows), 1 if self.early_stop is None else 4, 2**31 - 1)
        return sample
