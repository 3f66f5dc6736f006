"""The default learners and budgets, which grow with the number of rows."""

import math
from functools import partial
from typing import NamedTuple

from .._classifier.mlp import MLP

FEWEST_ROWS = 50  # below this, held-out rows cannot tell a gain from noise
MOST_ROUNDS = 15


class Thrift(NamedTuple):
    """When the held-out rows stop the spending."""

    checks: float  # in a row without a better loss, which end a network's training
    least_gain: float  # nats that a round must gain, beyond its error, to be kept
    worthwhile: float  # nats that a round must gain, or it is fruitless
    rounds: int  # fruitless ones in a row, which retire a learner


THRIFT, OWN_LEARNERS_THRIFT = Thrift(2, 0.002, 0.01, 1), Thrift(math.inf, 0.0, 0.003, 2)


def default_learners(n_rows: float, dim: int) -> list[MLP]:
    """Each finds what the others miss: the shape of single columns, smooth interactions, and fine detail."""
    n_steps = round(1000 * min(max(math.sqrt(n_rows / 16_000), 0.1), 3.0))
    hidden = (64, 64) if n_rows > 50_000 else (32, 32) if dim <= 24 else (48, 48)
    learner = partial(MLP, betas=(0.9, 0.99), schedule="linear", early_stop="best", warm_start=True)
    return [
        learner((), features="hats", n_steps=n_steps // 3, learning_rate=0.04),
        learner(hidden, features="whitened", n_steps=n_steps, learning_rate=0.01, weight_decay=0.1),
        learner(hidden, features="fourier", n_steps=n_steps, learning_rate=0.01, weight_decay=0.1),
    ]


def default_draws(n_rows: float, dim: int) -> int:
    return int(min(max(3 * n_rows, min(8 * n_rows, 12_500), 3000), 200_000, 4_000_000 // dim))
