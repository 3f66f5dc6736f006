"""Table 14, row by row. Where the authors' code differs from the table, this follows the table."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fastbode import MLP, BoostedDensity

from . import problems
from .kde import KERNELS

DEFAULT = "default"
DIMENSIONS = (2, 4, 8)
_HELD_OUT = 0.25


class Paper(NamedTuple):
    """The paper's method. The defaults are the table's first row."""

    n_rounds: int = 10
    hidden: tuple[int, ...] = (5, 5)
    activation: str = "relu"
    fitted_base: bool = False
    step_size: float | str = 0.5
    epochs: int = 3000
    batch_size: int = 50
    early_stop: float | None = None

    def estimator(self, n_rows: int, dim: int) -> BoostedDensity:
        learner = MLP(
            self.hidden,
            activation=self.activation,
            bound=None,
            n_steps=round(self.epochs * n_rows * (1 - _HELD_OUT) / self.batch_size),
            batch_size=self.batch_size,
            early_stop=self.early_stop,
        )
        return BoostedDensity(
            self.n_rounds,
            base="gaussian" if self.fitted_base else problems.isotropic(np.zeros((1, dim)), 1.0),
            learner=learner,
            step_size=self.step_size,
            sampler="metropolis",
            n_draws=n_rows,
            ceiling=None,
            resolution=None,
            validation_fraction=_HELD_OUT,
        )


Method = Paper | str  # the paper's settings, DEFAULT, or the name of a KDE's kernel


class Study(NamedTuple):
    title: str
    problem: Callable[[int], problems.Problem]  # of the repeat
    methods: dict[str, Method]


def studies(adagan: Path | None = None) -> dict[str, Study]:
    """Studies that share a problem and a method share its runs."""
    activations = {"ReLU": "relu", "SELU": "selu", "softplus": "softplus", "sigmoid": "sigmoid", "tanh": "tanh"}
    topologies: dict[str, Method] = {
        f"{'x'.join(map(str, hidden))} SELU": Paper(hidden=hidden, activation="selu")
        for hidden in [(5,), (5, 5), (10,), (10, 10)]
    }
    wide = Paper(hidden=(10, 10))
    searched = wide._replace(fitted_base=True, step_size="search")
    against_adagan = searched._replace(epochs=1000, batch_size=250, early_stop=0.03)
    mixtures = {dim: partial(problems.random_mixture, dim, 1000) for dim in DIMENSIONS}
    table = {
        "error": Study("Error per round", problems.ring, {"paper": Paper()}),
        "activations": Study(
            "Activations", problems.ring, {label: Paper(activation=a) for label, a in activations.items()}
        ),
        "topologies": Study("Topologies", problems.ring, topologies | {"20x20 ReLU": Paper(hidden=(20, 20))}),
        **{
            f"dimension{dim}": Study(
                f"Dimension {dim}",
                mixtures[dim],
                {"paper": wide._replace(n_rounds=4, epochs=2000, batch_size=250, early_stop=0.2)},
            )
            for dim in DIMENSIONS
        },
        "kde": Study(
            "Against KDE",
            mixtures[4],
            {"paper": searched._replace(n_rounds=2), **{f"{kernel} KDE": kernel for kernel in KERNELS}},
        ),
        "mixtures": Study(
            "AdaGAN-style mixtures", partial(problems.random_mixture, 2, 5000), {"paper": against_adagan}
        ),
    }
    if adagan is not None:
        table["adagan"] = Study("AdaGAN's data", partial(problems.adagan_set, adagan), {"paper": against_adagan})
    return {name: s._replace(methods=s.methods | {DEFAULT: DEFAULT}) for name, s in table.items()}
