"""A Dask collection as the table of a fit. Only samples and sums leave a partition, so each pass computes it again."""

import dataclasses
import zlib
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastbode_kernels.layout import Doubles, Integers
from fastbode_kernels.seam import Item, Result

from .._classifier.signed import Canceller
from .._core import checks
from .._data.privacy.identifiers import LARGEST_SHARE
from .._data.rows import data, tables
from .._data.rows.sample import Sample
from .._data.rows.tables import ArrayTable, Clean, Rows
from .._data.rows.validation import check_rows, check_total, read_weights
from .._data.rows.workers import Convert, Pool
from .._data.schema import Schema
from .collections import module, take
from .tasks import Partition, StaysHere, Tasks

_POOL_ROWS, _POOL_VALUES = 2_000_000, 8_000_000  # each worker holds a copy
_NO_HASHES = np.empty(0, np.int64)
_POOL_PARTS = 32
_CHUNK_VALUES = 400_000  # that a pass over all rows works on at once
_MOST_FETCHES = 4  # in each of the base's two passes, when this process trains
_ORDER_ROWS = 64  # of a partition, that stand for its order
_CHANGED = "the collection must give the same rows each time it is computed; persist it or write it to disk"


def signed_weights(part: Partition) -> Doubles:
    return read_weights(part.weights, len(part.block))


def weights_of(part: Partition) -> Doubles | None:
    """Their sizes, which serve the checks and samples that come before any negative ones are cancelled."""
    return None if part.weights is None else abs(signed_weights(part))


def _order_of(part: Partition) -> int:
    """A checksum that changes if paired rows or weights come in another order."""
    if not part.is_paired:
        return 0
    every = slice(None, None, 1 + len(part.block) // _ORDER_ROWS)
    return zlib.crc32(repr([np.asarray(take(own, every)).tolist() for own in (part.block, part.weights)]).encode())


class Counts(NamedTuple):
    lengths: Integers  # of the partitions
    histogram: Integers | None  # of the weights
    orders: Integers  # of the partitions
    is_signed: bool  # whether any weight is negative

    @classmethod
    def of(cls, part: Partition) -> "Counts":
        weights = weights_of(part)
        histogram = None if weights is None else tables.count_levels(weights)
        is_signed = weights is not None and bool((signed_weights(part) < 0).any())
        return cls(np.array([len(part.block)]), histogram, np.array([_order_of(part)]), is_signed)

    @classmethod
    def merged(cls, parts: Sequence["Counts"]) -> "Counts":
        lengths, histograms, orders, signs = zip(*parts, strict=True)
        histogram = None if histograms[0] is None else np.sum(histograms, axis=0)
        return cls(np.concatenate(lengths), histogram, np.concatenate(orders), any(signs))

    @property
    def n_rows(self) -> int:
        """Those with any weight."""
        if self.histogram is not None and not self.histogram.any():
            raise ValueError("every sample_weight is zero, which leaves no rows")
        return int((self.lengths if self.histogram is None else self.histogram).sum())


class Picker:
    """Chooses about `most` rows that stand for all, in each partition apart. None takes every row that has weight."""

    def __init__(self, counts: Counts, most: int | None, rng: "np.random.Generator") -> None:
        self._lengths, self._orders, ends = counts.lengths, counts.orders, np.cumsum(counts.lengths)
        self._starts, self._shares, self._threshold, self._seed = ends - counts.lengths, counts.lengths, 0.0, 0
        self._unit = 1.0 if counts.histogram is None else tables.unit_weight(counts.histogram)
        if most is not None and counts.histogram is not None:
            self._threshold, self._seed = tables.lightest_weight(counts.histogram, most), checks.new_seed(rng)
        elif most is not None and most < ends[-1]:
            self._shares = np.diff((ends * most + rng.integers(ends[-1])) // ends[-1], prepend=0)
            self._seed = checks.new_seed(rng)

    def __call__(self, part: Partition) -> tuple[Integers, Integers, Doubles | None]:
        """The rows' places in the partition and in the collection, and their weights, which count as rows."""
        length, rng = self._lengths[part.number], np.random.default_rng([self._seed, part.number])
        if len(part.block) != length:
            raise ValueError(f"there were {length} rows and now there are {len(part.block)}: {_CHANGED}")
        if part.weights is not None and _order_of(part) != self._orders[part.number]:
            raise ValueError(f"the rows or sample_weight changed between passes, and cannot be matched: {_CHANGED}")
        if (weights := weights_of(part)) is None:
            picks = tables.uniform_places(length, self._shares[part.number], rng)
            return picks, self._starts[part.number] + picks, None
        picks, weights = tables.thin(weights, self._threshold, rng)
        return picks[weights > 0], self._starts[part.number] + picks[weights > 0], weights[weights > 0] / self._unit


class Labeller(NamedTuple):
    """Labels rows by the hash of an identifier, so that partitions agree without meeting."""

    place: int
    stand_ins: Integers  # the hashes of a gap, "none" and the like, which are nobody's

    @classmethod
    def of(cls, sample: Any, places: Sequence[int]) -> "Labeller":
        """By the identifier that joins the most rows."""
        found = []
        for place in places:
            hashes, counts = np.unique(cls(place, _NO_HASHES).hashes(sample), return_counts=True)
            is_own = counts <= LARGEST_SHARE * len(sample)
            found.append(((counts[is_own] - 1).sum(), cls(place, hashes[~is_own])))
        return max(found, key=lambda pair: pair[0])[1]

    def hashes(self, block: Any) -> Integers:
        pandas = module("pandas")
        column = pandas.DataFrame(block).iloc[:, self.place]
        hashes = pandas.util.hash_pandas_object(column, index=False).to_numpy()
        return np.where(column.isna(), -1, (hashes >> 1).astype(np.int64))

    def __call__(self, block: Any, places: Integers) -> Integers:
        hashes = self.hashes(block)
        return np.where(np.isin(hashes, self.stand_ins) | (hashes < 0), -1 - places, hashes)


class Reader(NamedTuple):
    """From some rows of a partition that has been checked, to the model's matrix."""

    encode: Callable[[Any], NDArray[Any]]
    schema: Schema
    has_gaps: NDArray[np.bool_] | None = None  # for each column, or None if no column has
    label: Labeller | None = None
    fills: Doubles | None = None

    def __call__(self, block: Any, picks: Integers, places: Integers, weights: Doubles | None) -> Rows:
        is_run = len(picks) and picks[-1] - picks[0] == len(picks) - 1
        block = take(block, slice(picks[0], picks[-1] + 1) if is_run else picks)
        try:
            rows = np.asarray(self.encode(block), np.float64) if len(picks) else np.empty((0, self.schema.dim))
            check_rows(rows, self.schema, allows_gaps=self.has_gaps is not None)
            if self.has_gaps is not None:
                self.schema.check_finite(np.where(self.has_gaps, 0, rows))
        except (TypeError, ValueError) as error:
            raise ValueError(f"a row that passed its check now fails it: {_CHANGED}") from error
        rows = rows if self.fills is None else np.where(np.isnan(rows), self.fills, rows)
        return Rows(places, rows, weights, self.label and self.label(block, places))


def _joined(parts: Sequence[Sequence[Any]]) -> list[Any]:
    """Each field of the parts that are not empty, end to end."""
    return [None if field[0] is None else np.concatenate(field) for field in zip(*filter(None, parts), strict=True)]


def cancelled(tasks: Tasks, counts: Counts, read: Reader, n_levels: Sequence[int] = ()) -> tuple[Tasks, Counts]:
    """A checked collection without its negative weights. A small one gets the weights that it would in memory."""
    most, rng = data.most_rows(read.schema.dim), np.random.default_rng(0)
    picker = Picker(counts, most, rng) if counts.n_rows > most else Picker(counts._replace(histogram=None), None, rng)

    def pick(part: Partition) -> list[Any]:
        picks, _, sizes = picker(part)
        weights = signed_weights(part)
        return [read(part.block, picks, picks, None).values, np.sign(weights[picks]) * sizes, [weights.sum()]]

    def cancel(part: Partition) -> Doubles:
        weights = signed_weights(part)
        return canceller(read.encode(part.block), weights) if weights.any() else weights

    rows, weights, totals = _joined(tasks.each("sample", pick))
    check_total(totals, "sample_weight")
    canceller = Canceller(rows, weights, n_levels, "sample_weight")
    tasks = tasks.reweighted(cancel)
    return tasks, tasks.reduce("count", Counts.of, Counts.merged)


def _added(parts: Sequence[list[NDArray[Any]]]) -> list[NDArray[Any]]:
    return [np.sum(arrays, axis=0) for arrays in zip(*filter(None, parts), strict=True)]


def _with_pool(function: Callable[[Item, Pool], Result], item: Item, *parts: Sequence[Doubles]) -> Result:
    if not (kept := [part for part in parts if part]):
        raise ValueError("no row is left to train on, since nearly all are copies of the held-out ones")
    return function(item, Pool(kept))


@dataclasses.dataclass
class Partitions(StaysHere):
    """A `tables.Table`. A fit on a GPU trains in this process, which then only fetches samples."""

    tasks: Tasks
    counts: Counts
    read: Reader
    is_on_cpu: bool

    @property
    def shape(self) -> tuple[int, ...]:
        return self.counts.n_rows, self.read.schema.dim

    def sample(self, most: int | None, rng: "np.random.Generator") -> Rows:
        picker, read = Picker(self.counts, most, rng), self.read
        return Rows(*_joined(self.tasks.each("sample", lambda part: read(part.block, *picker(part)))))

    def batches(self, most: int, rng: "np.random.Generator") -> list[Callable[[], Rows]]:
        return [partial(self.sample, 2 * most, rng)] * min(-(-self.shape[0] // (2 * most)), _MOST_FETCHES)

    def local_if_small(self, people: Integers | None = None) -> "Partitions | ArrayTable":
        """In memory it keeps its weights' own scale, by which a table of frequencies is known."""
        if self.shape[0] > data.most_rows(self.shape[1]):
            return self
        unscaled = dataclasses.replace(self, counts=self.counts._replace(histogram=None))
        places, values, weights, groups = unscaled.sample(None, np.random.default_rng(0))
        return ArrayTable(values, weights, groups if people is None else people[places])

    def filled(self, fills: Doubles) -> "Partitions":
        return dataclasses.replace(self, read=self.read._replace(fills=fills))

    def workers(self, clean: Clean) -> "_Workers | None":
        return _Workers(self, clean) if self.is_on_cpu else None


@dataclasses.dataclass
class _Workers(StaysHere):
    table: Partitions
    clean: Clean

    @property
    def n_threads(self) -> int:
        return self.table.tasks.n_threads

    @property
    def pool_size(self) -> int:
        n_rows, dim = self.table.shape
        return min(n_rows, _POOL_ROWS, _POOL_VALUES // dim)

    def converted(self, convert: Convert) -> "_Workers":
        return _Workers(self.table, partial(tables.cleaned_and_converted, self.clean, convert))

    def map(self, function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        return self.table.tasks.start("search", function, items)()

    def start(
        self, function: Callable[[Item, Pool], Result], items: Sequence[Item], rng: "np.random.Generator"
    ) -> Callable[[], list[Result]]:
        picker, seed = Picker(self.table.counts, self.pool_size, rng), checks.new_seed(rng)
        read, clean = self.table.read, self.clean

        def draw(part: Partition) -> list[Doubles]:
            rng = np.random.default_rng([seed, part.number])
            sample = clean(read(part.block, *picker(part)), rng)
            rows, weights, _ = sample.take(rng.permutation(len(sample.rows)))
            return [] if not len(rows) else [rows] if part.weights is None else [rows, weights]

        pool = self.table.tasks.keep("pool", draw, _joined, _POOL_PARTS)
        return self.table.tasks.start("train", partial(_with_pool, function), items, pool)

    def add_up(
        self, function: Callable[[Sample], list[NDArray[Any]]], rng: "np.random.Generator"
    ) -> list[NDArray[Any]]:
        picker, seed = Picker(self.table.counts, None, rng), checks.new_seed(rng)
        read, clean, size = self.table.read, self.clean, max(_CHUNK_VALUES // self.table.shape[1], 1)

        def add(part: Partition) -> list[NDArray[Any]]:
            (picks, places, weights), rng = picker(part), np.random.default_rng([seed, part.number])
            sums: list[NDArray[Any]] = []
            for own in (slice(first, first + size) for first in range(0, len(picks), size)):
                rows = read(part.block, picks[own], places[own], None if weights is None else weights[own])
                if len((sample := clean(rows, rng)).rows):
                    sums = _added([sums, function(sample)])
            return sums

        return self.table.tasks.reduce("sums", add, _added)
