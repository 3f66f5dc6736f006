"""A fitted model as a proposal."""

from functools import partial
from typing import Any

import numpy as np

from fastbode_kernels.layout import Doubles

from .._joint.density import Density


class Proposal:
    """Draws and log-densities, as float64 arrays in the order of the model's columns."""

    def __init__(self, model: Any, dim: int) -> None:
        from .._table.density import TableDensity, draw_exactly, require_smooth

        if not isinstance(model, Density | TableDensity):
            hint = "; pass its density_" if hasattr(model, "density_") else ""
            raise TypeError(
                f'proposal must be "learn", None, a Density or a TableDensity, not {type(model).__name__}{hint}'
            )
        self._model, self.log_z_error = model, getattr(model, "log_z_error", 0.0)
        self._sample = model.rvs if isinstance(model, Density) else partial(draw_exactly, model)
        if isinstance(model, Density) and model.ceiling is None and model.networks:
            raise ValueError("proposal has no ceiling, so its draws are not exact, and nor would the chains be")
        if isinstance(model, TableDensity):
            require_smooth(model, "a proposal")
        if model.dim != dim:
            raise ValueError(f"proposal has {model.dim} column(s), but start has {dim}")

    def draw(self, size: int, rng: "np.random.Generator") -> Doubles:
        return np.array(self._sample(size, rng), np.float64, order="C")

    def logpdf(self, rows: Doubles) -> Doubles:
        return np.array(self._model.logpdf(rows), np.float64)
