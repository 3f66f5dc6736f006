"""Learn a collection's codec from a sample of its rows, and from the few rows that show what a sample could miss."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fastbode_kernels.layout import Doubles, Integers

from .._data.io import frames
from .._data.io.cells import Cells, read
from .._data.io.sheet import open_sheet
from .._data.kinds.clock import NANOSECONDS
from .._data.kinds.field import Field
from .._data.kinds.registry import given_kinds
from .._data.learning import Learnt, learn
from .._data.rows import data
from .._data.rows.validation import check_shape
from .._data.schema import Schema
from .collections import join, take
from .partitions import Counts, Labeller, Picker, weights_of
from .tasks import Partition, Tasks


class _Some(NamedTuple):
    places: Integers  # in the collection
    block: Any

    def take(self, picks: Integers) -> "_Some":
        return _Some(self.places[picks], take(self.block, picks))


def _joined(parts: Sequence[_Some]) -> _Some:
    """In the collection's order, by which a row number is known, and with each row once."""
    parts = [part for part in parts if len(part.places)] or parts[:1]
    whole = _Some(np.concatenate([part.places for part in parts]), join([part.block for part in parts]))
    return whole.take(np.unique(whole.places, return_index=True)[1])


def _where(keys: Schema, place: int) -> str:
    return f"table holds {{}}, {keys.label(place)}"


def _cells(block: Any, keys: Schema, place: int) -> Cells:
    return read(open_sheet(block, "table", True).column(place), _where(keys, place))


def _telling(cells: Cells, sampled: Field, is_given: bool, where: str) -> Integers:
    """The first row of each level; or else the extremes, and the first gap, fraction and time finer than each unit."""
    # A few rows would not show how to read 01/02/2024 or 1,234.
    field = sampled.of(cells, kind := sampled.kind, is_given, where, tuple, sampled.form)
    x = field.encode(cells, where)
    if kind == "category":
        return np.unique(x, return_index=True)[1]
    is_gap = np.isnan(x)
    x, tick = np.where(is_gap, x[is_gap.argmin()], x), NANOSECONDS[field.clock.unit]
    coarser = [size // tick for size in NANOSECONDS.values() if size > tick] if kind == "time" else []
    is_off = [x != np.rint(x), *((x - x.min()) % step > 0 for step in coarser[-1:])]
    return np.array([is_gap.argmin(), x.argmin(), x.argmax(), *(marks.argmax() for marks in (is_gap, *is_off))])


def learn_codec(
    tasks: Tasks, meta: Any, kinds: Any, keeps_floats: bool, min_count: int
) -> tuple[Learnt, Counts, Labeller | None]:
    """What a sample teaches, the counts, and who each row is of. `meta` is an empty partition."""
    keys = Schema.plain(meta.shape[1], frames.names_of(meta))
    given = given_kinds(kinds, keys)
    places = [place for place in range(keys.dim) if given.get(place) != "ignore"]

    def count(part: Partition) -> Counts:
        for place in places:  # so that a cell of the wrong type is refused here, where its row is known
            _cells(part.block, keys, place)
        return Counts.of(part)

    counts = tasks.reduce("count", count, Counts.merged)
    check_shape((counts.n_rows, 1))
    # A generator of its own, so that a small collection gets the fit that it would in memory.
    picker = Picker(counts._replace(histogram=None), data.most_rows(keys.dim), np.random.default_rng(0))

    def pick(part: Partition) -> tuple[_Some, Doubles]:
        picks, own, _ = picker(part._replace(weights=None))
        weights = weights_of(part)
        return _Some(own, take(part.block, picks)), np.ones(len(picks)) if weights is None else weights[picks]

    parts, shares = zip(*tasks.each("sample", pick), strict=True)
    sample, weights = _joined(parts), np.concatenate(shares)
    share = len(sample.places) / counts.lengths.sum()
    first = learn(sample.block, kinds, keeps_floats, min_count, weights if weights.any() else None, share)
    fields = {place: field for place, field in enumerate(first.codec.all_fields) if field}

    def tell(some: _Some) -> _Some:
        rows = [
            _telling(_cells(some.block, keys, place), field, place in given, _where(keys, place))
            for place, field in fields.items()
            if len(some.places)
        ]
        return some.take(np.unique(np.concatenate([np.empty(0, np.intp), *rows])))

    if share == 1:
        return first, counts, None
    starts = np.cumsum(counts.lengths) - counts.lengths
    telling = tasks.reduce(
        "levels",
        lambda part: tell(_Some(starts[part.number] + np.arange(len(part.block)), part.block)),
        lambda parts: tell(_joined(parts)),
    )
    learnt = learn(_joined([sample, telling]).block, kinds, keeps_floats, min_count, like=first)
    return learnt, counts, Labeller.of(sample.block, first.identifiers) if first.people is not None else None
