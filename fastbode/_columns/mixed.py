"""Prepare a table with levels and gaps for the table model, which keeps every value as it was recorded."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastbode_kernels.layout import Doubles

from .._core import checks
from . import data
from .grouping import Roles, find_grouping
from .grouping.copies import Codes
from .recording import Recording, find_step, with_point_masses
from .rounding import dequantise
from .sample import Sample
from .schema import Schema
from .tables import ArrayTable, Table, checked_table
from .ties import Ties, find_ties
from .validation import check_shape, check_spread, check_weights, dependent_columns
from .workers import Convert, Workers

_BLOCK_VALUES = 1 << 20
_LOST_ROWS = 10  # of one level, which chance alone would not all hold out
_HELD_SHARE, _MOST_HELD = 0.15, 3000  # with no mixture to refit, the held-out rows are never learnt from


class Census(NamedTuple):
    """What a sample of a large table could miss, as shares of the weight."""

    gaps: Doubles
    lowest: Doubles
    levels: list[Doubles]

    def joined(self, other: "Census", share: float) -> "Census":
        """Of two tables together, of which the other has this share of the weight."""
        pairs = zip([self.gaps, *self.levels], [other.gaps, *other.levels], strict=True)
        gaps, *levels = ((1 - share) * mine + share * theirs for mine, theirs in pairs)
        return Census(gaps, np.minimum(self.lowest, other.lowest), levels)


@dataclasses.dataclass
class Mixed:
    training: Sample
    held_out: Sample
    everything: Sample | None
    n_rows: float  # that training will see, by their effective number
    recordings: list[Recording]
    census: Census
    stream: data.Stream | None
    restore: Convert

    @property
    def workers(self) -> Workers | None:
        workers = self.stream.workers() if self.stream else None
        return workers.converted(self.restore) if workers else None

    def one_pass(self, rng: "np.random.Generator") -> Iterator[Sample]:
        if self.stream is None:
            return iter([self.training])
        return (self.restore(sample, rng) for sample in self.stream.whole(rng))


def take_census(rows: NDArray[Any], weights: Doubles | None, n_levels: Sequence[int]) -> Census:
    gaps, lowest, levels = np.zeros(len(n_levels)), np.full(len(n_levels), np.inf), [np.zeros(n) for n in n_levels]
    shares, size = None if weights is None else weights / weights.max(), max(_BLOCK_VALUES // len(n_levels), 1)
    for first in range(0, len(rows), size):
        block = np.array(rows[first : first + size].T, np.float64, order="C")
        own = np.ones(block.shape[1]) if shares is None else shares[first : first + size]
        is_gap = np.isnan(block)
        gaps += np.einsum("jn,n->j", is_gap, own)
        lowest = np.minimum(lowest, block.min(axis=1, where=~is_gap & (own > 0) & (block > -np.inf), initial=np.inf))
        for counts, codes, is_level in zip(levels, block, ~is_gap, strict=True):
            if len(counts):
                counts += np.bincount(codes[is_level].astype(np.intp), own[is_level], len(counts))
    total = len(rows) if shares is None else shares.sum()
    return Census(gaps / total, lowest, [counts / total for counts in levels])


def _fill_values(rows: NDArray[Any], census: Census, n_levels: Sequence[int]) -> Doubles:
    """A stand-in for each column's gaps, a step below its values, so that the search for repeats sees plain ties."""
    fills = np.full(len(n_levels), np.nan)
    for column in np.flatnonzero(census.gaps).tolist():
        cells, lowest = np.unique(rows[:: 1 + len(rows) // 20_000, column]), census.lowest[column]
        steps = np.diff(cells[np.isfinite(cells)].astype(np.float64))
        step = np.sort(steps)[len(steps) // 2] if len(steps) else 1.0
        fills[column] = -2.0 if n_levels[column] or lowest == np.inf else lowest - max(step, 1e-6 * abs(lowest))
    return fills


def _restored(
    sample: Sample, schema: Schema, recordings: Sequence[Recording], fills: Doubles, rng: "np.random.Generator"
) -> Sample:
    """With its gaps again, its circles wrapped, and its real columns' ties spread."""
    rows = np.where(sample.rows == fills, np.nan, sample.rows)
    for values, column, recording in zip(rows.T, schema.columns, recordings, strict=True):
        if recording.blur:
            spread = dequantise(Schema((column.but(step=recording.blur),)), values[:, None], rng)[:, 0]
            is_mass = np.isclose(values[:, None], recording.masses, 2e-7, 0).any(axis=1)
            values[:] = np.where(is_mass, values, spread)
    return sample._replace(rows=schema.wrapped(rows))


def _filled(table: Table, fills: Doubles) -> Table:
    return table if np.isnan(fills).all() else table.filled(fills)


def _recorded(cells: Doubles, ties: Ties, fill: float) -> Ties:
    if np.isnan(fill):
        return ties
    cells = cells[cells != fill]
    return find_ties(cells) if len(cells) else Ties(cells, np.zeros(0, np.int64), np.zeros(0, np.int64), 0.0)


def _check_real_columns(rows: Doubles, schema: Schema, recordings: Sequence[Recording], fills: Doubles) -> None:
    """Refuse a real column that is a linear function of others. Among cells, such a rule can be learnt."""
    is_real = [recording.has_number and not recording.step for recording in recordings]
    if not any(is_real):
        return
    is_gap = rows == fills
    columns = [column for column, found in enumerate(recordings) if found.has_number and is_gap[:, column].mean() < 0.1]
    rows = rows[~is_gap[:, columns].any(axis=1)]
    columns = [column for column in columns if len(rows) > len(columns) and np.ptp(rows[:, column])]
    while columns and (culprits := dependent_columns(rows[:, columns], schema.select(columns))):
        if any(is_real[columns[index]] for index in culprits):
            check_spread(rows[:, columns], schema.select(columns))
        del columns[culprits[-1]]


def _warn_of_lost_levels(training: Sample, held_out: Sample, schema: Schema, categories: Sequence[int]) -> None:
    lost = []
    for column in categories:
        levels, codes = np.unique(held_out.rows[:, column], return_inverse=True)
        is_common = (np.bincount(codes, held_out.weights) >= _LOST_ROWS) & ~np.isnan(levels)
        if not np.isin(levels[is_common], training.rows[:, column]).all():
            lost.append(column)
    if lost:
        checks.warn(
            f"{schema.label(*lost)}: some levels occur only in the held-out rows, since groups and copies stay "
            "together. The model will seldom draw or predict those; leave such a column out, or give a validation table"
        )


def _validation_table(rows: NDArray[Any], schema: Schema, census: Census) -> ArrayTable:
    table = checked_table(rows, schema, "validation", None, "", allows_gaps=True)
    if not len(usable := table.rows[~np.isnan(rows[:, census.gaps == 0]).any(axis=1)]):
        raise ValueError("every row of validation has a gap in a column that has none in the table")
    return ArrayTable(usable)


def prepare(
    rows: NDArray[Any],
    validation_rows: NDArray[Any] | None,
    schema: Schema,
    *,
    kinds: Sequence[str],
    n_levels: Sequence[int],
    widths: Sequence[float | None],
    sample_weight: Any,
    groups: Any,
    rng: "np.random.Generator",
) -> Mixed:
    """`widths` are the columns' steps: None to find one, and 0 for a real column."""
    check_shape((len(rows), 1))
    weights = check_weights(sample_weight, len(rows), table="table")
    given = checked_table(rows, schema, "table", weights, "sample_weight", groups, allows_gaps=True)
    if validation_rows is None and given.groups is not None and np.ptp(given.groups) == 0:
        raise ValueError("every row has the same label in groups, so none can be held out")
    check_shape((given.shape[0], 1))
    census = take_census(rows, weights, n_levels)
    return prepare_table(
        given, census, rows, validation_rows, schema, kinds=kinds, n_levels=n_levels, widths=widths, rng=rng
    )


def prepare_table(
    given: Table,
    census: Census,
    rows: NDArray[Any],
    validation_rows: NDArray[Any] | None,
    schema: Schema,
    *,
    kinds: Sequence[str],
    n_levels: Sequence[int],
    widths: Sequence[float | None],
    rng: "np.random.Generator",
) -> Mixed:
    """The same for a checked table, wherever it is kept. `rows` need only be a sample of it."""
    fills = _fill_values(rows, census, n_levels)
    validation = None if validation_rows is None else _filled(_validation_table(validation_rows, schema, census), fills)
    table, sampled = data.gather(_filled(given, fills), 0 not in widths, rng)
    codes = Codes(sampled.values)
    recordings = [
        Recording(1.0, 0.0, np.arange(count, dtype=np.float64), has_number=False)
        if kind == "category"
        else find_step(_recorded(cells, ties, fill), column, width, kind)
        for cells, ties, fill, column, width, kind, count in zip(
            sampled.values.T, codes.ties, fills, schema.columns, widths, kinds, n_levels, strict=True
        )
    ]
    real = [column for column, found in enumerate(recordings) if found.has_number and not found.step]
    check_shape((len(sampled.values), max(len(real), 1)))
    _check_real_columns(sampled.values, schema, recordings, fills)
    categories = [column for column, kind in enumerate(kinds) if kind == "category"]
    grouping = find_grouping(
        sampled,
        codes,
        sampled.groups is not None,
        Roles(real, any(found.has_number for found in recordings), categories, categories),
    )
    recordings = [
        with_point_masses(found, _recorded(*pair, fill), column, width != 0)
        for found, pair, fill, column, width in zip(
            recordings, grouping.without_copies(), fills, schema.columns, widths, strict=True
        )
    ]
    share: Any = "auto"
    if len(real) < schema.dim and len(sampled.values) < 10 * _MOST_HELD:
        share = min(_HELD_SHARE, _MOST_HELD / len(sampled.values))
    found = data.divide(table, validation, grouping, Schema.plain(schema.dim), bool(real), lambda _: None, share, rng)

    def restore(sample: Sample, rng: "np.random.Generator") -> Sample:
        return _restored(sample, schema, recordings, fills, rng)

    training, held_out = (restore(sample, rng) for sample in (found.training, found.held_out))
    if validation is None:
        _warn_of_lost_levels(training, held_out, schema, categories)
    n_rows = float(training.weights.sum())
    if found.stream:
        n_rows *= max(table.shape[0] / (len(training.rows) + len(held_out.rows)), 1)
    everything = found.everything and restore(found.everything, rng)
    return Mixed(training, held_out, everything, n_rows, recordings, census, found.stream, restore)
