"""Boosted density estimation on compiled kernels.

>>> import numpy as np
>>> from fastbode import BoostedDensity
>>> rows = np.random.default_rng(0).normal(size=(500, 2))
>>> density = BoostedDensity(random_state=0).fit(rows).density_
>>> density.rvs(3).shape
(3, 2)
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ._classifier.mlp import MLP
    from ._classifier.network import Network
    from ._joint.density import Density
    from ._joint.estimator import BoostedDensity
    from ._loading import load
    from ._mixture.mixture import Mixture
    from ._sampling.api import metropolis
    from ._table.api import fit
    from ._table.density import TableDensity

__all__ = ["MLP", "BoostedDensity", "Density", "Mixture", "Network", "TableDensity", "fit", "load", "metropolis"]
__version__ = "0.2.0"

_HOMES = {
    "MLP": "_classifier.mlp", "BoostedDensity": "_joint.estimator", "Density": "_joint.density",
    "Mixture": "_mixture.mixture", "Network": "_classifier.network", "TableDensity": "_table.density",
    "fit": "_table.api", "load": "_loading", "metropolis": "_sampling.api",
}  # fmt: skip


def __getattr__(name: str) -> Any:
    # A program should wait only for what it uses: Numba, scikit-learn, Matplotlib and Dask are each slow to import.
    if name in _HOMES:
        return globals().setdefault(name, getattr(importlib.import_module(f".{_HOMES[name]}", __name__), name))
    if name in ("dask", "embed", "estimators", "plot", "theory"):
        return importlib.import_module(f".{name}", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
