"""Sample a table, merge its copies, hold some rows out, and hand out the rest."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastbode_kernels.layout import Doubles, Integers

from .._core import checks
from . import frequencies, holdout, repeats
from .repeats import Codes, Repeat, first_rows
from .rounding import dequantise, find_rounding, share_off_lattice
from .sample import Sample, weighted
from .schema import Schema
from .tables import ArrayTable, Rows, Table
from .ties import Ties, find_ties
from .validation import check_balance, check_shape, check_spread
from .workers import Workers

_MOST_ROWS, _MOST_VALUES = 200_000, 4_000_000  # in memory at once; larger tables give each round new rows
_HANDFUL = 50
_SIEVE_BITS = 20  # 20,000 held-out rows mark one slot in 17
_STRETCHES = 50  # of a chain: each is long beside the chain's memory, and ten are held out


@dataclasses.dataclass
class Stream:
    """New samples of a table that is too large to hold, without the held-out rows or their copies."""

    table: Table
    size: int
    schema: Schema
    held_out: Rows
    found: Sequence[Repeat]

    def sample(self, rng: "np.random.Generator") -> Sample | None:
        return self._usable(self.table.sample(self.size, rng), rng)

    def whole(self, rng: "np.random.Generator") -> Iterator[Sample]:
        """One pass over the table."""
        for fetch in self.table.batches(self.size // 2, rng):
            if sample := self._usable(fetch(), rng):
                yield sample

    def workers(self) -> Workers | None:
        return self.table.workers(partial(_cleaned, self.schema, self.held_out, self.found))

    def _usable(self, rows: Rows, rng: "np.random.Generator") -> Sample | None:
        sample = _cleaned(self.schema, self.held_out, self.found, rows, rng)
        return weighted(sample.rows, sample.weights) if len(sample.rows) else None


def _cleaned(schema: Schema, held_out: Rows, found: Sequence[Repeat], rows: Rows, rng: "np.random.Generator") -> Sample:
    """The weights stay on the table's scale."""
    places = held_out.places  # only those among a partition's, which spares NumPy a sort
    places = places[(places >= rows.places.min(initial=2**62)) & (places <= rows.places.max(initial=-1))]
    rows = rows.take(~(np.isin(rows.places, places) | _related(rows, held_out, found)))
    weights = np.ones(len(rows.places)) if rows.weights is None else rows.weights
    return Sample(dequantise(schema, rows.values, rng) if len(weights) else rows.values, weights, rows.places)


@dataclasses.dataclass
class Data:
    training: Sample
    held_out: Sample
    everything: Sample | None  # the rows to refit on, where that would add any
    stream: Stream | None
    schema: Schema
    # The share of each rounded column's values that are not on its step.
    off_lattice: list[float] = dataclasses.field(default_factory=list)

    @property
    def workers(self) -> Workers | None:
        return self.stream.workers() if self.stream else None


def _sift(repeat: Repeat, rows: Doubles, originals: Doubles) -> Integers:
    """The rows that are near some original in each column alone. This costs far less than the search for copies."""

    def slots(values: Doubles, tolerance: float, shift: int) -> Integers:
        cells = np.floor(np.clip(values / tolerance, -(2.0**62), 2.0**62)).astype(np.int64) + shift
        return cells * 0x61C8864680B583EB >> (64 - _SIEVE_BITS)  # Fibonacci hashing

    left = np.arange(len(rows))
    for column, tolerance in zip(repeat.columns, repeat.tolerances, strict=True):
        is_marked = np.zeros(1 << _SIEVE_BITS, bool)
        for shift in (-1, 0, 1):
            is_marked[slots(originals[:, column], tolerance, shift)] = True
        if not len(left := left[is_marked[slots(rows[left, column], tolerance, 0)]]):
            break
    return left


def _related(rows: Rows, others: Rows, found: Sequence[Repeat]) -> np.ndarray:
    """Whether each of `rows` shares a group or a repeat with one of `others`."""
    related = np.zeros(len(rows.places), bool)
    if rows.groups is not None and others.groups is not None:
        related |= np.isin(rows.groups, others.groups)
    for repeat in found:
        if len(near := _sift(repeat, rows.values, others.values)):
            originals = others.values[_sift(repeat, others.values, rows.values[near])]
            related[near] |= bool(len(originals)) and repeat.matches(rows.values[near], originals)
    return related


def _merged(rows: Rows, copies: Repeat) -> Rows:
    """One row for each original, with the weight of all its copies."""
    firsts = first_rows(copies.labels)
    merged = rows.take(firsts)._replace(weights=np.bincount(copies.labels, rows.weights).astype(np.float64))
    return merged.take(np.argsort(firsts))


def _is_chain(rows: Rows, copies: Repeat) -> bool:
    """Whether copies follow their originals closely, and their columns are not sorted. Neighbours are then alike."""
    originals = first_rows(copies.labels)[copies.labels]
    lags = np.arange(len(originals)) - originals
    # A step number rises too, but between copies as well.
    is_sorted = any(
        repeats.is_monotone(cells[:: 1 + len(lags) // 1000])
        and ((cells % 1).any() or (cells == cells[originals]).all())
        for cells in rows.values.T[copies.columns]
    )
    n_close = ((lags > 0) & (lags < len(lags) / _STRETCHES)).sum()
    # Thinning leaves few copies, but chance would put only one in 25 of them so close.
    return bool(n_close > min(0.05 * len(lags), max(3, (lags > 0).sum() / 2)) and not is_sorted)


def _is_numbered_chain(rows: Rows, shared: Sequence[Repeat]) -> bool:
    """A chain whose copies differ only in whole numbers, such as those of the step and the walker."""
    moving = [repeat for repeat in shared if _is_chain(rows, repeat)]
    if not moving:
        return False
    others = np.delete(rows.values, np.concatenate([repeat.columns for repeat in moving]), axis=1)
    # Unlike the parents in a join, each state is near the one before.
    states = rows.values[np.sort(first_rows(moving[0].labels)), moving[0].columns[0]]
    return bool(others.size and not (others % 1).any() and np.diff(states).var() < states.var())


class Originals(NamedTuple):
    """A sample once its whole copies are merged."""

    rows: Rows
    codes: Codes
    found: list[Repeat]
    shared: list[Repeat]  # those that remain
    labellings: list[Integers]
    is_whole: bool  # the sample was the table

    def without_copies(self) -> list[tuple[Doubles, Ties]]:
        columns = list(zip(self.codes.rows.T, self.codes.ties, strict=True))
        for repeat in reversed(self.shared):
            for column in repeat.columns:
                cells = self.codes.rows[first_rows(repeat.labels), column]
                columns[column] = cells, find_ties(cells)
        return columns


def find_originals(
    table: Table,
    rows: Rows,
    codes: Codes,
    among: Sequence[int] | None = None,
    may_be_copied: bool = True,
    is_honest: Callable[[Codes, Repeat], bool] = lambda *_: False,
) -> Originals:
    """Repeats of some columns are sought only `among` these, and without groups, honest ones do not count."""
    is_whole = table.shape[0] <= most_rows(table.shape[1]) or len(rows.places) < most_rows(table.shape[1]) / 2
    copies, is_chain, labellings = repeats.find_copies(codes) if may_be_copied else None, False, []
    if copies:
        is_chain, rows = _is_chain(rows, copies), _merged(rows, copies)
        codes = Codes(rows.values)
    shared = [own for own in repeats.find_shared(codes, among) if rows.groups is not None or not is_honest(codes, own)]
    if rows.groups is not None:
        labellings.append(np.unique(rows.groups, return_inverse=True)[1])
    elif is_chain or _is_numbered_chain(rows, shared):
        labellings.append(np.arange(len(rows.places)) * _STRETCHES // len(rows.places))
    labellings += [repeat.labels for repeat in shared]
    return Originals(rows, codes, [copies, *shared] if copies else [*shared], shared, labellings, is_whole)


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


def _apart(rows: Rows, training: Integers, given: Rows, found: Sequence[Repeat]) -> tuple[Integers, Rows]:
    """Drop the copies of training rows from a validation table or, if they are most of it, from the training rows."""
    is_copy = _related(given, rows, found)
    if is_copy.mean() <= 0.5:
        return training, given.take(~is_copy)
    # Only as many as the hold-out would take are worth that price.
    given = given.take(slice(None, None, 1 + len(given.places) // max(1, len(training) // 5)))
    others = training[~_related(rows, given, found)[training]]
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
    originals = find_originals(table, sampled, codes := Codes(sampled.values))
    schema = find_rounding(schema, resolution, sampled.values, originals.without_copies())
    widths, check = [column.step for column in schema.columns], partial(check_spread, schema=schema)
    data = divide(table, validation, originals, schema, not all(widths), check, validation_fraction, rng)
    data.off_lattice = [step and share_off_lattice(ties, step) for ties, step in zip(codes.ties, widths, strict=True)]
    return data


def divide(
    table: Table,
    validation: Table | None,
    originals: Originals,
    schema: Schema,
    may_spike: bool,
    check: Callable[[Doubles], None],
    validation_fraction: Any,
    rng: "np.random.Generator",
) -> Data:
    """Hold rows out, and spread the values as `schema` says. `check` refuses training rows that are too few."""
    rows, codes, found, _, labellings, is_whole = originals
    if may_spike:
        # Honest ties that nothing spreads out would reward a spike as copies do.
        found.append(equal := codes.repeat(range(schema.dim)))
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
                "the fit may be poor; use smaller groups, or pass X_val"
            )
        training, withheld, held_out = split.training, rows.take(split.held_out), part(split.held_out)
    else:
        training, given = _apart(rows, split.training, validation.sample(most_rows(table.shape[1]), rng), found)
        withheld = given._replace(places=np.full(len(given.places), -1))
        held_out = weighted(dequantise(schema, given.values, rng), given.weights)
    has_more = len(training) < len(values) and validation is None
    return Data(
        part(training),
        held_out,
        part(order) if is_whole and has_more else None,
        None if is_whole else Stream(table, len(training), schema, withheld, found),
        schema,
    )
