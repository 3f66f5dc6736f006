"""Check a collection where its partitions are, and fit either model to it."""

import functools
from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from .._core import checks
from .._data.io import frames
from .._data.io.alignment import aligned
from .._data.rows import mixed
from .._data.rows.census import Census, take_census
from .._data.rows.validation import check_rows
from .._data.schema import Schema
from .._joint.booster import Booster, fit_table
from .._joint.plan import check_options
from .._table import api
from .._table.density import TableDensity
from .._table.fitting import settings
from .collections import is_frame, matching, module, no_rows, whole_rows
from .columns import learn_codec
from .partitions import Counts, Partitions, Reader, cancelled, weights_of
from .tasks import Partition, Tasks

_WEIGHTS = "__fastbode_weights__"


def _weighted(block: Any, weights: Any) -> Any:
    if len(weights) != len(block):
        raise ValueError(
            f"a partition of sample_weight has {len(weights)} values, but the collection's has {len(block)} rows"
        )
    return block.assign(**{_WEIGHTS: aligned(weights, block.index, "sample_weight").array})


def open_collection(collection: Any, weights: Any) -> tuple[Tasks, Any]:
    """Its tasks, and a partition with no rows."""
    rows = whole_rows(collection)
    meta = no_rows(rows)
    if is_frame(rows):
        if isinstance(weights, str):
            checks.choice("sample_weight, as a column's name,", weights, list(rows.columns))
            return Tasks(rows, weights), meta.drop(columns=weights)
        if isinstance(weights, module("pandas").Series):
            weights = module("dask.dataframe").from_pandas(weights, 1, sort=False)
        if isinstance(weights, module("dask.dataframe").Series) and weights.npartitions == rows.npartitions:
            # As one frame, since Dask would merge the small files of two in different ways.
            both = rows.map_partitions(_weighted, weights, meta=_weighted(meta, weights._meta))
            # A source that both share is computed once in a pass, so it may change its order.
            left, right = ({step._name for step in own.expr.walk()} for own in (rows, weights))
            return Tasks(both, _WEIGHTS, left.isdisjoint(right)), meta
    return Tasks(rows) if weights is None else Tasks(rows, matching(weights, rows), True), meta


def fit_joint(estimator: Booster, tasks: Tasks, meta: Any) -> None:
    schema = Schema.plain(meta.shape[1], frames.names_of(meta)).with_bounds(estimator.bounds)
    schema.values(meta)  # refuses dates
    check_options(estimator, schema.dim)  # before a pass over the data, which may be long

    def check(part: Partition) -> Counts:
        check_rows(schema.values(part.block), schema, weights=weights_of(part))
        return Counts.of(part)

    counts, read = tasks.reduce("check", check, Counts.merged), Reader(schema.values, schema)
    if counts.is_signed:
        tasks, counts = cancelled(tasks, counts, read)
    fit_table(estimator, Partitions(tasks, counts, read, estimator.device == "cpu").local_if_small(), schema)


def _merged(parts: Sequence[Census | None]) -> Census | None:
    return functools.reduce(Census.joined, found) if (found := [part for part in parts if part]) else None


def fit_table_model(given: Any, tasks: Tasks, meta: Any) -> TableDensity:
    """`given` has the settings of `fastbode.fit` as attributes."""
    effort = api.check_options(given.effort, given.min_count, given.device, given.n_jobs)
    rng = checks.generator(given.random_state)
    learnt, counts, label = learn_codec(tasks, meta, given.kinds, given.resolution is None, given.min_count)
    codec, rows = learnt[:2]
    schema = settings.read_schema(codec, given.bounds, given.periods)
    widths = settings.read_widths(codec, given.resolution, rows)

    def encode(block: Any) -> NDArray[Any]:
        return codec.encode(block)[0]

    def check(part: Partition) -> Census | None:
        weights = weights_of(part)
        if not len(part.block) or not (weights is None or weights.any()):
            return None
        check_rows(own := encode(part.block), schema, "table", weights, allows_gaps=True)
        return take_census(own, weights, codec.n_levels)

    census = tasks.reduce("check", check, _merged)
    if counts.is_signed:
        tasks, counts = cancelled(tasks, counts, Reader(encode, schema, census.gaps > 0), codec.n_levels)
        census = tasks.reduce("check", check, _merged)
    read = Reader(encode, schema, census.gaps > 0 if census.gaps.any() else None, label)
    table = Partitions(tasks, counts, read, given.device == "cpu").local_if_small(learnt.people)
    data = mixed.prepare_table(table, census, learnt, None, schema, widths, False, rng)
    return api.fit_prepared(api.announced(data), effort, given.device, given.n_jobs, rng, bool(given.verbose))
