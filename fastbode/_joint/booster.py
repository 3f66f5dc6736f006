"""The estimator's settings and its fit, apart from scikit-learn, which takes longer to import than a small fit."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._classifier.mlp import MLP
from .._classifier.signed import without_negatives
from .._core import checks
from .._core.devices import host_threads, on_host, open_device
from .._data.io.alignment import aligned, index_of
from .._data.rows import data, validation
from .._data.rows.tables import Table, checked_table
from .._data.schema import Bounds, Key, Schema, read_table
from .._mixture.mixture import Mixture
from . import fitting
from .density import Density
from .plan import check_options, make_plan
from .steps import StepSize


class Booster:
    """`BoostedDensity` describes the parameters and attributes."""

    density_: Density
    history_: dict[str, NDArray[Any]]
    resolution_: dict[Key, float]
    off_resolution_: dict[Key, float]
    n_features_in_: int
    feature_names_in_: NDArray[Any]

    def __init__(
        self,
        n_rounds: int | None = None,
        *,
        base: str | Mixture = "mixture",
        learner: str | MLP | Sequence[MLP] = "auto",
        step_size: StepSize = "search",
        sampler: str = "auto",
        n_draws: int | str = "auto",
        ceiling: float | str | None = "auto",
        bounds: Bounds | None = None,
        resolution: str | Mapping[Any, float] | None = "auto",
        validation_fraction: float | str = "auto",
        device: str = "cpu",
        n_jobs: int | None = None,
        random_state: checks.RandomState = None,
        verbose: int = 0,
    ) -> None:
        self.n_rounds = n_rounds
        self.base = base
        self.learner = learner
        self.step_size = step_size
        self.sampler = sampler
        self.n_draws = n_draws
        self.ceiling = ceiling
        self.bounds = bounds
        self.resolution = resolution
        self.validation_fraction = validation_fraction
        self.device = device
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def fit(
        self,
        X: ArrayLike,
        y: Any = None,
        sample_weight: ArrayLike | None = None,
        *,
        X_val: ArrayLike | None = None,
        groups: Any = None,
        sample_weight_val: ArrayLike | None = None,
    ) -> Self:
        """Fit to the rows of `X`, of shape (n, d). `y` is ignored.

        Only the ratios of `sample_weight` matter, and a row of weight zero is removed. The exception is a
        frequency table, with one row for each cell of a grid: its rows are repeated as their weights say.
        A negative weight cancels positive ones near its row, and the total must be positive.
        `groups` gives each row a label, or names a column of them, and the hold-out never splits a group. Copies of
        rows need none.
        `X_val`, weighted by `sample_weight_val`, replaces the random hold-out, as rows in time order need; it is
        never trained on.
        """
        device = open_device(self.device, self.n_jobs)
        X, sample_weight, groups = validation.beside(X, sample_weight, groups)
        sample_weight_val = aligned(sample_weight_val, index_of(X_val), "sample_weight_val")
        rows, names = read_table(on_host(X, device))
        validation.check_shape(rows.shape)
        schema = Schema.plain(rows.shape[1], names).with_bounds(self.bounds)
        others = None if X_val is None else on_host(X_val, device)
        table = checked_table(rows, schema, "X", without_negatives(rows, sample_weight, schema), groups)
        fit_table(self, table, schema, _validation_table(others, sample_weight_val, schema))
        return self


def _validation_table(given: Any, weights: Any, schema: Schema) -> Table | None:
    if given is None:
        if weights is not None:
            raise ValueError("sample_weight_val weights the rows of X_val, which is not given")
        return None
    rows = schema.table(given, "X_val")
    if rows.shape[1] != schema.dim:
        raise ValueError(f"X_val has {rows.shape[1]} column(s), but X has {schema.dim}")
    weights = without_negatives(rows, weights, schema, "sample_weight_val", "X_val")
    return checked_table(rows, schema, "X_val", weights, None)


def fit_table(estimator: Booster, table: Table, schema: Schema, held_out: Table | None = None) -> None:
    """Fit to rows that have been checked against `schema`, wherever they are kept."""
    check_options(estimator, schema.dim)
    device, rng = open_device(estimator.device, estimator.n_jobs), checks.generator(estimator.random_state)
    with host_threads(estimator.n_jobs):
        prepared = data.prepare(
            table, held_out,
            schema=schema, resolution=estimator.resolution, validation_fraction=estimator.validation_fraction, rng=rng,
        )  # fmt: skip
        plan = make_plan(estimator, prepared.training.weights.sum(), schema.dim)
        saved, estimator.history_ = fitting.fit(plan, prepared, device, rng)
    estimator.density_ = Density._of(saved, estimator.device, estimator.n_jobs)
    estimator.resolution_ = schema.keyed(column.step for column in prepared.schema.columns)
    estimator.off_resolution_, estimator.n_features_in_ = schema.keyed(prepared.off_lattice), schema.dim
    if schema.names and all(type(name) is str for name in schema.names):  # scikit-learn keeps no other labels
        estimator.feature_names_in_ = np.array(schema.names, dtype=object)
    elif hasattr(estimator, "feature_names_in_"):
        del estimator.feature_names_in_
