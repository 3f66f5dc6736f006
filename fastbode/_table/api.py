"""Check a user's table and settings, and fit the table model."""

import dataclasses
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._classifier.signed import without_negatives
from .._core import checks
from .._core.devices import host_threads, open_device, open_table_device, side_by_side
from .._data.learning import Learnt, learn
from .._data.privacy.withholding import MIN_COUNT, without_far_rows
from .._data.rows import mixed
from .._data.rows.validation import beside
from .._data.schema import Bounds
from .density import TableDensity
from .files import HISTORY, Saved
from .fitting import settings
from .fitting.profiling import fit_marginals
from .fitting.racing import fit_model
from .model.proposal import fit_proposal

MAX_EFFORT = 1000


def fit(
    table: Any,
    *,
    given: Any = None,
    kinds: Mapping[Any, str] | None = None,
    bounds: Bounds | None = None,
    resolution: str | Mapping[Any, Any] | None = "auto",
    periods: Mapping[Any, tuple[float, float]] | None = None,
    sample_weight: ArrayLike | None = None,
    groups: Any = None,
    validation: Any = None,
    min_count: int = MIN_COUNT,
    effort: float = 1.0,
    device: str = "cpu",
    n_jobs: int | None = None,
    random_state: checks.RandomState = None,
    verbose: int = 0,
) -> TableDensity:
    """Learn each column's distribution given the ones before it, by boosting.

    Parameters
    ----------
    table : a pandas or Polars frame, an Arrow table, or an array
        It may hold numbers, text, booleans, times and gaps.
    given : a list of columns
        They are only conditioned on: `logpdf` is then that of the other columns, given these.
    kinds : {column name or index: "real", "integer", "category", "time" or "ignore"}
        The other columns' kinds are inferred, and identifiers are left out with a warning. A category
        that is named here keeps all its levels.
    resolution : "auto", None or {column name or index: width}
        A rounded column scores its cell's probability, and its draws are rounded. None keeps every float column real.
    bounds, sample_weight, n_jobs, random_state, verbose : as for `BoostedDensity`
    periods : {column name or index: (low, high)}
        Circular columns, whose two ends are one point. The table's values must lie between them.
    groups : a label for each row, or the name of a column of labels, which is then not modelled
        The hold-out never splits a group. They override what the fit would find, so `range(n)` declares the rows
        independent.
    validation : a table
        It replaces the random hold-out, and is never trained on.
    min_count : int
        A level or an exact value needs this many rows, or people, to be stored and drawn. 1 keeps all.
    effort : number
        Scales the time spent: 0.25 is a quick look, and 8 is for a record.
    device : "cpu" or "cuda"

    Examples
    --------
    >>> import numpy as np
    >>> model = fit(np.random.default_rng(0).normal(size=(2000, 2)), random_state=0)
    >>> np.exp(model.logpdf([[1.0, 1.0]])).round(1), model.sample(3).shape
    (array([0.1]), (3, 2))
    """
    effort, rng = check_options(effort, min_count, device, n_jobs), checks.generator(random_state)
    table, sample_weight, groups = beside(table, sample_weight, groups)
    with host_threads(n_jobs):
        learnt = learn(table, kinds, resolution is None, min_count, sample_weight)
        data = prepare(learnt, bounds, resolution, periods, validation, sample_weight, groups, rng)
    return fit_prepared(announced(data), given, effort, device, n_jobs, rng, bool(verbose))


def check_options(effort: Any, min_count: Any, device: str, n_jobs: int | None) -> float:
    """Refuse them before the table is read, and return the effort."""
    effort = checks.number("effort", effort, 0, MAX_EFFORT, ends="(]")
    checks.integer("min_count", min_count, 1)
    open_table_device(device, n_jobs)
    return effort


def prepare(
    learnt: Learnt,
    bounds: Any,
    resolution: Any,
    periods: Any,
    validation: Any,
    sample_weight: Any,
    groups: Any,
    rng: "np.random.Generator",
) -> mixed.Mixed:
    codec, rows = learnt[:2]
    schema, widths = settings.read_schema(codec, bounds, periods), settings.read_widths(codec, resolution, rows)
    held_out = None if validation is None else codec.encode(validation, "validation")[0]
    weights = without_negatives(rows, sample_weight, schema, table="table", n_levels=codec.n_levels)
    return mixed.prepare(learnt, held_out, schema, widths, weights, groups, rng)


def announced(data: mixed.Mixed) -> mixed.Mixed:
    if data.notice:
        checks.warn(data.notice)
    return data


def fit_prepared(
    data: mixed.Mixed,
    given: Any,
    effort: float,
    device: str,
    n_jobs: int | None,
    rng: "np.random.Generator",
    verbose: bool,
) -> TableDensity:
    devices = open_table_device(device, n_jobs), open_device(device, n_jobs)
    with host_threads(n_jobs):
        marginals, for_proposal = (
            fit_marginals(data, settings.read_given(data.codec, given), rng),
            checks.forks(rng, 1)[0],
        )
        (model, calibration, reports), proposal = side_by_side(
            devices[1],
            partial(fit_model, data, marginals, effort, devices, rng, verbose),
            partial(
                fit_proposal, marginals, without_far_rows(data.recordings, data.training), devices[1], for_proposal
            ),
        )
    history = {name: np.array([report[name] for report in reports], kind) for name, kind in HISTORY.items()}
    return TableDensity(
        Saved(dataclasses.replace(model, proposal=proposal), data.codec, calibration, history), device, n_jobs
    )
