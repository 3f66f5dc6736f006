"""Prepare a table with levels and gaps for the table model, which keeps every value as it was recorded."""

import dataclasses
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastbode_kernels.cpu.threads import spread
from fastbode_kernels.layout import Doubles

from ..._core import checks
from ..codec import Codec
from ..grouping import Grouping, Roles, find_grouping
from ..grouping.copies import Codes
from ..learning import Learnt
from ..privacy import withholding
from ..privacy.kept import Kept
from ..privacy.withholding import People, are_mostly_rare
from ..resolution.recording import Recording, find_step, with_point_masses
from ..resolution.rounding import dequantise
from ..resolution.ties import Ties, find_ties
from ..schema import Schema
from . import data
from .census import Census, take_census
from .sample import Sample
from .tables import ArrayTable, Table, checked_table
from .validation import check_shape, check_weights

_LOST_ROWS = 10  # of one level, which chance alone would not all hold out
_HELD_SHARE, _MOST_HELD = 0.15, 3000  # with no mixture to refit, the held-out rows are never learnt from


@dataclasses.dataclass
class Mixed(data.Data):
    """All of it is in the terms of `codec`, which lacks the columns and levels that are withheld."""

    codec: Codec
    n_rows: float  # that training will see, by their effective number
    recordings: list[Recording]
    census: Census
    withheld: list[float]  # each column's share of rows with a level that is not kept
    notice: str  # for the user, of what was left out
    may_tie: list[bool]  # a column's values, unless the user has asked for a real one


def _fill_values(rows: NDArray[Any], census: Census, n_levels: Sequence[int]) -> Doubles:
    """A stand-in for each column's gaps, a step below its values, so that the search for repeats sees plain ties."""
    fills = np.full(len(n_levels), np.nan)
    for column in np.flatnonzero(census.gaps).tolist():
        cells, lowest = np.unique(rows[:: 1 + len(rows) // 20_000, column]), census.lowest[column]
        steps = np.diff(cells[np.isfinite(cells)].astype(np.float64))
        step = np.sort(steps)[len(steps) // 2] if len(steps) else 1.0
        fills[column] = -2.0 if n_levels[column] or lowest == np.inf else lowest - max(step, 1e-6 * abs(lowest))
    return fills


def _restored(schema: Schema, fills: Doubles, kept: Kept, sample: Sample, rng: "np.random.Generator") -> Sample:
    """With its gaps again, only what is kept, its circles wrapped, and its real columns' ties spread."""
    rows = kept.recoded(np.where(sample.rows == fills, np.nan, sample.rows))
    for values, column, recording in zip(rows.T, schema.columns, kept.recordings, strict=True):
        if recording.blur:
            blurred = dequantise(Schema((column.but(step=recording.blur),)), values[:, None], rng)[:, 0]
            is_mass = np.isclose(values[:, None], recording.masses, 2e-7, 0).any(axis=1)
            values[:] = np.where(is_mass, values, blurred)
    return sample._replace(rows=schema.wrapped(rows))


def _recorded(cells: Doubles, ties: Ties, fill: float) -> Ties:
    return ties if np.isnan(fill) else find_ties(cells[cells != fill])


def _warn_of_lost_levels(training: Sample, held_out: Sample, codec: Codec) -> None:
    lost = []
    for column in np.flatnonzero(codec.n_levels).tolist():
        levels, codes = np.unique(held_out.rows[:, column], return_inverse=True)
        is_common = (np.bincount(codes, held_out.weights) >= _LOST_ROWS) & (levels >= 0)
        if not np.isin(levels[is_common], training.rows[:, column]).all():
            lost.append(column)
    if lost:
        checks.warn(
            f"{codec.label(*lost)}: some levels occur only in the held-out rows, since groups and copies stay "
            "together. The model will seldom draw or predict those; leave such a column out, or give a validation table"
        )


def _validation_table(rows: NDArray[Any], schema: Schema, census: Census) -> ArrayTable:
    table = checked_table(rows, schema, "validation", None, None, allows_gaps=True)
    if not len(usable := table.rows[~np.isnan(rows[:, census.gaps == 0]).any(axis=1)]):
        raise ValueError("every row of validation has a gap in a column that has none in the table")
    return ArrayTable(usable)


def prepare(
    learnt: Learnt,
    validation_rows: NDArray[Any] | None,
    schema: Schema,
    widths: Sequence[float | None],
    sample_weight: Any,
    groups: Any,
    rng: "np.random.Generator",
) -> Mixed:
    """`widths` are the columns' steps: None to find one, and 0 for a real column."""
    rows, weights = learnt.rows, check_weights(sample_weight, len(learnt.rows), table="table")
    given = checked_table(rows, schema, "table", weights, learnt.people if groups is None else groups, allows_gaps=True)
    check_shape((given.shape[0], 1))
    census = take_census(rows, weights, learnt.codec.n_levels)
    return prepare_table(given, census, learnt, validation_rows, schema, widths, groups is not None, rng)


@dataclasses.dataclass
class _Survey:
    """A sample of a table with its gaps filled, from which each column's recording is found."""

    learnt: Learnt
    schema: Schema
    widths: Sequence[float | None]
    fills: Doubles
    codes: Codes

    def step(self, column: int, may_list: bool = True) -> Recording:
        if (kind := self.learnt.codec.kinds[column]) == "category":
            return Recording(1.0, 0.0, has_number=False)
        ties = _recorded(self.codes.rows[:, column], self.codes.ties[column], self.fills[column])
        return find_step(ties, self.schema.columns[column], self.widths[column], kind, may_list)

    def _finished(self, column: int, found: Recording, cells: Doubles, ties: Ties, people: People) -> Recording | None:
        """With its point masses, and with no value that too few people have."""
        if (own := withholding.guarded(found, cells, people)) is None:
            return None
        if not own.has_number and not withholding.can_be_listed(own, cells):
            own = self.step(column, False)._replace(common=own.common, inner=own.inner)
        own = with_point_masses(own, ties, self.schema.columns[column], self.widths[column] != 0)
        has_number = own.has_number or not withholding.can_be_listed(own, cells)
        return withholding.without_rare_masses(own._replace(has_number=has_number))

    def screened(
        self, found: Sequence[Recording], grouping: Grouping, census: Census, is_whole: bool, has_groups: bool
    ) -> Kept:
        """What the model may keep."""
        (codec, _, policy, *_), recordings, levels = self.learnt, {}, {}
        people = People.of(grouping.people + grouping.duplicates(), policy.min_count, has_groups)
        for column, (own, fill, pair) in enumerate(zip(found, self.fills, grouping.without_copies(), strict=True)):
            cells = np.where((cells := grouping.rows.values[:, column]) == fill, np.nan, cells)
            if codec.kinds[column] == "category":
                counts = census.counts[column]
                if is_whole or (grouping.people and people.labellings):
                    counts = people.having(np.nan_to_num(cells, nan=-1).astype(np.intp), len(counts))
                is_kept = withholding.kept_levels(codec.levels(column), counts, census.levels[column], column, policy)
                if is_kept is not None:
                    levels[column], recordings[column] = is_kept, own
            elif finished := self._finished(column, own, cells, _recorded(*pair, fill), people):
                recordings[column] = finished
        lacking = [column for column, own in recordings.items() if withholding.has_lost_values(found[column], own)]
        return Kept([*recordings], [*recordings.values()], levels, lacking)


def _roles(learnt: Learnt, found: Sequence[Recording], census: Census) -> Roles:
    real, policy = [column for column, own in enumerate(found) if own.has_number and not own.step], learnt.policy
    counts = {column: census.counts[column] for column, kind in enumerate(learnt.codec.kinds) if kind == "category"}
    times = [column for column, kind in enumerate(learnt.codec.kinds) if kind == "time"]
    keys = [i for i, own in counts.items() if i in policy.named or not are_mostly_rare(own, own, policy.min_count)]
    return Roles(real, any(own.has_number for own in found), [*counts], keys, policy.min_count, times)


def prepare_table(
    given: Table,
    census: Census,
    learnt: Learnt,
    validation_rows: NDArray[Any] | None,
    schema: Schema,
    widths: Sequence[float | None],
    has_groups: bool,
    rng: "np.random.Generator",
) -> Mixed:
    """The same for a checked table, wherever it is kept. The `learnt` rows need only be a sample of it."""
    fills = _fill_values(learnt.rows, census, learnt.codec.n_levels)
    validation = None if validation_rows is None else _validation_table(validation_rows, schema, census).filled(fills)
    table, sampled = data.gather(given.filled(fills) if census.gaps.any() else given, 0 not in widths, rng)
    survey = _Survey(learnt, schema, widths, fills, Codes(sampled.values))
    roles = _roles(learnt, found := spread(survey.step, range(schema.dim)), census)
    check_shape((len(sampled.values), max(len(roles.real), 1)))
    grouping = find_grouping(sampled, survey.codes, has_groups, roles)
    kept = survey.screened(found, grouping, census, len(sampled.values) == table.shape[0], has_groups)
    notice = kept.notice(learnt, census)
    share: Any = "auto"
    if len(roles.real) < schema.dim and len(sampled.values) < 10 * _MOST_HELD:
        share = min(_HELD_SHARE, _MOST_HELD / len(sampled.values))
    parts = data.divide(
        table, validation, grouping, Schema.plain(schema.dim), bool(roles.real), lambda _: None, share, rng
    )
    codec, schema = kept.codec(learnt.codec), schema.select(kept.columns)
    restore = partial(_restored, schema, fills, kept)
    training, held_out = (restore(sample, rng) for sample in (parts.training, parts.held_out))
    if validation is None:
        _warn_of_lost_levels(training, held_out, codec)
    n_rows = float(training.weights.sum())
    if parts.stream:
        n_rows *= max(table.shape[0] / (len(training.rows) + len(held_out.rows)), 1)
    everything = parts.everything and restore(parts.everything, rng)
    may_tie = [widths[column] != 0 for column in kept.columns]
    rows = training, held_out, everything, parts.stream and parts.stream.converted(restore)
    return Mixed(*rows, schema, parts.units, codec, n_rows, kept.recordings, *kept.census(census), notice, may_tie)
