"""Sample a table, merge its copies, hold some rows out, and hand out the rest."""

import dataclasses
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastbode_kernels.layout import Doubles, Integers

from ..._core import checks
from ..grouping import Grouping, find_grouping, holdout
from ..grouping.copies import Codes
from ..grouping.twins import Twins
from ..resolution import frequencies
from ..resolution.rounding import dequantise, find_rounding, share_off_lattice
from ..schema import Schema
from .sample import Sample, weighted
from .tables import ArrayTable, Clean, Rows, Table, cleaned_and_converted
from .validation import check_balance, check_shape, check_spread
from .workers import Convert, Workers

_MOST_ROWS, _MOST_VALUES = 200_000, 4_000_000  # in memory at once; larger tables give each round new rows
_HANDFUL = 50


@dataclasses.dataclass
class Stream:
    """New samples of a table that is too large to hold, without the held-out rows or their copies."""

    table: Table
    size: int
    clean: Clean

    def sample(self, rng: "np.random.Generator") -> Sample | None:
        return self._usable(self.table.sample(self.size, rng), rng)

    def whole(self, rng: "np.random.Generator") -> Iterator[Sample]:
        """One pass over the table."""
        for fetch in self.table.batches(self.size // 2, rng):
            if sample := self._usable(fetch(), rng):
                yield sample

    def converted(self, convert: Convert) -> "Stream":
        return Stream(self.table, self.size, partial(cleaned_and_converted, self.clean, convert))

    def _usable(self, rows: Rows, rng: "np.random.Generator") -> Sample | None:
        sample = self.clean(rows, rng)
        return weighted(sample.rows, sample.weights) if len(sample.rows) else None


def _cleaned(schema: Schema, held_out: Rows, twins: Twins, rows: Rows, rng: "np.random.Generator") -> Sample:
    """The weights stay on the table's scale."""
    places = held_out.places  # only those among a partition's, which spares NumPy a sort
    places = places[(places >= rows.places.min(initial=2**62)) & (places <= rows.places.max(initial=-1))]
    rows = rows.take(~(np.isin(rows.places, places) | twins.among(rows, held_out)))
    weights = np.ones(len(rows.places)) if rows.weights is None else rows.weights
    return Sample(dequantise(schema, rows.values, rng) if len(weights) else rows.values, weights, rows.places)


class Units(NamedTuple):
    """Of a table whose rows belong together in some way."""

    places: Integers
    labels: Integers


@dataclasses.dataclass
class Data:
    training: Sample
    held_out: Sample
    everything: Sample | None  # the rows to refit on, where that would add any
    stream: Stream | None
    schema: Schema
    units: Units | None
    # The share of each rounded column's values that are not on its step.
    off_lattice: list[float] = dataclasses.field(default_factory=list, kw_only=True)

    @property
    def workers(self) -> Workers | None:
        return self.stream.table.workers(self.stream.clean) if self.stream else None

    def one_pass(self, rng: "np.random.Generator") -> Iterator[Sample]:
        return self.stream.whole(rng) if self.stream else iter([self.training])


def _count_held(n_rows: int, fraction: Any) -> int:
    count = max(min(n_rows // 5, 3000), n_rows // 10)
    if not checks.is_auto(fraction):
        count = round(n_rows * checks.number("validation_fraction", fraction, 0, 1))
    return min(max(count, 1), n_rows - 2)


def _usable(split: holdout.Split, values: Doubles, check: Callable[[Doubles], None]) -> holdout.Split:
    """A handful of rows may have no spread without the held-out ones, which then serve both purposes."""
    try:
        if len(split.training) < 2:
            raise ValueError("too few are left to train on, since groups and copies stay together")
        check(values[split.training])
    except ValueError as error:
        if len(values) >= _HANDFUL:
            raise ValueError(f"once {len(split.held_out)} rows are held out, {error}") from None
        return split._replace(training=np.arange(len(values)))
    return split


def _apart(rows: Rows, training: Integers, given: Rows, twins: Twins) -> tuple[Integers, Rows]:
    """Drop the copies of training rows from a validation table or, if they are most of it, from the training rows."""
    is_copy = twins.among(given, rows)
    if is_copy.mean() <= 0.5:
        return training, given.take(~is_copy)
    # Only as many as the hold-out would take are worth that price.
    given = given.take(slice(None, None, 1 + len(given.places) // max(1, len(training) // 5)))
    others = training[~twins.among(rows, given)[training]]
    return (others if len(others) > max(len(training) // 4, _HANDFUL) else training), given


def most_rows(dim: int) -> int:
    return min(_MOST_ROWS, _MOST_VALUES // dim)


def gather(table: Table, may_be_counts: bool, rng: "np.random.Generator") -> tuple[Table, Rows]:
    """The table, expanded if it is one of frequencies, and as many of its rows as memory should hold."""
    if may_be_counts and isinstance(table, ArrayTable):
        table = frequencies.expand(table, most_rows(table.shape[1]), rng)
    sampled = table.sample(most_rows(table.shape[1]), rng)
    if sampled.weights is not None:
        check_balance(sampled.weights, table.shape[1])
    return table, sampled


def prepare(
    table: Table,
    validation: Table | None,
    *,
    schema: Schema,
    resolution: Any,
    validation_fraction: Any,
    rng: "np.random.Generator",
) -> Data:
    """For a model of continuous columns: rounded ones are spread over their steps."""
    check_shape(table.shape)
    table, sampled = gather(table, resolution is not None, rng)
    check_spread(sampled.values, schema)
    grouping = find_grouping(sampled, codes := Codes(sampled.values), sampled.groups is not None)
    schema = find_rounding(schema, resolution, sampled.values, grouping.without_copies())
    widths, check = [column.step for column in schema.columns], partial(check_spread, schema=schema)
    data = divide(table, validation, grouping, schema, not all(widths), check, validation_fraction, rng)
    data.off_lattice = [step and share_off_lattice(ties, step) for ties, step in zip(codes.ties, widths, strict=True)]
    return data


def divide(
    table: Table,
    validation: Table | None,
    grouping: Grouping,
    schema: Schema,
    may_spike: bool,
    check: Callable[[Doubles], None],
    validation_fraction: Any,
    rng: "np.random.Generator",
) -> Data:
    """Hold rows out, and spread the values as `schema` says. `check` refuses training rows that are too few."""
    rows, codes, twins, labellings = *grouping[:3], grouping.people + grouping.stretches
    if validation is None and rows.groups is not None and np.ptp(rows.groups) == 0:
        raise ValueError("every row has the same label in groups, so none can be held out")
    is_whole = table.shape[0] <= most_rows(table.shape[1]) or grouping.n_sampled < most_rows(table.shape[1]) / 2
    if may_spike:
        # Honest ties that nothing spreads out would reward a spike as copies do.
        twins = twins._replace(repeats=[*twins.repeats, equal := codes.repeat(range(schema.dim))])
        labellings += [equal.labels] * bool(equal.labels.max() + 1 < len(equal.labels))
    n_held = _count_held(len(rows.places), validation_fraction)
    split = holdout.split(len(rows.places), n_held if validation is None else 0, labellings, rng)
    order, values = np.argsort(split.units), np.empty_like(rows.values)
    values[order] = dequantise(schema, rows.values[order], rng)

    def part(which: Integers) -> Sample:
        return weighted(values[which], None if rows.weights is None else rows.weights[which], split.units[which])

    if validation is None:
        split = _usable(split, values, check)
        if rows.groups is not None and len(split.held_out) < min(n_held / 4, _HANDFUL):
            checks.warn(
                f"one of the groups holds nearly every row, so only {len(split.held_out)} row(s) are held out and "
                "the fit may be poor; use smaller groups, or pass rows to validate on"
            )
        training, withheld, held_out = split.training, rows.take(split.held_out), part(split.held_out)
    else:
        twins = twins._replace(edges=twins.edges[:0])  # its rows have no place in the table
        training, given = _apart(rows, split.training, validation.sample(most_rows(table.shape[1]), rng), twins)
        withheld = given._replace(places=np.full(len(given.places), -1))
        held_out = weighted(dequantise(schema, given.values, rng), given.weights)
    has_more = len(training) < len(values) and validation is None
    return Data(
        part(training),
        held_out,
        part(order) if is_whole and has_more else None,
        None if is_whole else Stream(table, len(training), partial(_cleaned, schema, withheld, twins)),
        schema,
        Units(rows.places, split.units) if grouping.people or grouping.stretches else None,
    )
