"""The default learners and budgets, which grow with the number of rows."""

import math
import os

import numpy as np

from .learner import MLP

Q = dict(
    w=64, depth=2, steps=900, bs=128, lr=5e-3, wd=0.1, order="hfw", draws=50000, pat=2, hlr=0.03, replay=1
)
Q.update(eval("dict(%s)" % os.environ.get("Q", "")))


def default_learners(n_rows: float) -> list[MLP]:
    effort = float(np.clip(math.sqrt(n_rows / 16_000), 0.15, 3.0))
    common = dict(batch_size=Q["bs"], betas=(0.9, 0.99), schedule="linear", early_stop="best")
    steps = round(Q["steps"] * effort)
    net = dict(n_steps=steps, learning_rate=Q["lr"], weight_decay=Q["wd"], warm_start=True, **common)
    hidden = (Q["w"],) * Q["depth"]
    kinds = {
        "h": MLP((), features="hats", n_steps=steps // 2, learning_rate=Q["hlr"], **common),
        "f": MLP(hidden, features="fourier", **net),
        "w": MLP(hidden, features="whitened", **net),
        "H": MLP(hidden, features="hats", **net),
    }
    return [kinds[k] for k in Q["order"]]


def default_draws(n_rows: float, dim: int) -> int:
    return int(min(np.clip(Q["draws"] * n_rows / 16_000, 10_000, 200_000), 4_000_000 // dim))
