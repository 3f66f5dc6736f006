"""Where the rows of a fit are kept, and samples of them that respect their weights."""

import itertools
import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fastbode_kernels.layout import Doubles, Integers

from ..._core import checks
from ..schema import Schema
from .sample import Sample
from .validation import check_groups, check_rows
from .workers import Convert, Workers

LEVELS, _LEVELS_PER_OCTAVE = 8400, 4  # together they cover every positive float64
# Rows lighter than this share of the median weight are thinned, which costs under 1% of the effective sample. They
# would otherwise set the fit's scales, and use up its samples.
_NEGLIGIBLE = 0.02


class Rows(NamedTuple):
    """Some rows of a table."""

    places: Integers  # ascending
    values: Doubles
    weights: Doubles | None = None
    groups: Integers | None = None

    def take(self, which: Any) -> "Rows":
        return Rows(*(None if field is None else field[which] for field in self))  # type: ignore[arg-type]


Clean: TypeAlias = Callable[[Rows, "np.random.Generator"], Sample]


def cleaned_and_converted(clean: Clean, convert: Convert, rows: Rows, rng: "np.random.Generator") -> Sample:
    sample = clean(rows, rng)
    return convert(sample, rng) if len(sample.rows) else sample


class Table(Protocol):
    """Rows that have passed `check_rows`, wherever they are kept."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def sample(self, most: int, rng: "np.random.Generator") -> Rows:
        """Up to about `most` different rows, which with their weights stand for all."""

    def batches(self, most: int, rng: "np.random.Generator") -> list[Callable[[], Rows]]:
        """Ways to fetch one pass over the table, each a sample of it."""

    def filled(self, fills: Doubles) -> "Table":
        """With these values in each column's gaps."""

    def workers(self, clean: Clean) -> Workers | None:
        """Those who keep the rows, if this process does not. They pass them through `clean`."""


def uniform_places(n_rows: int, most: int, rng: "np.random.Generator") -> Integers:
    return np.arange(n_rows) if n_rows <= most else np.sort(rng.choice(n_rows, most, replace=False))


def count_levels(weights: Doubles) -> Integers:
    """A histogram of the positive weights. Those of a table's parts add up."""
    levels = _LEVELS_PER_OCTAVE * (np.log2(weights[weights > 0]) + 1075)
    return np.bincount(levels.astype(np.int64), minlength=LEVELS)


def lightest_weight(histogram: Integers, most: int) -> float:
    """The threshold for `thin` that keeps up to about `most` rows."""
    levels = np.flatnonzero(histogram)
    counts, weights = histogram[levels], 2.0 ** ((levels - levels[-1] + 0.5) / _LEVELS_PER_OCTAVE)
    totals = np.cumsum(counts * weights)
    threshold = _NEGLIGIBLE * weights[np.searchsorted(totals, totals[-1] / 2)]
    while counts @ np.minimum(weights / threshold, 1) > most:
        threshold *= 1.05
    return float(threshold * 2.0 ** (levels[-1] / _LEVELS_PER_OCTAVE - 1075))


def unit_weight(histogram: Integers) -> float:
    """About the weight that counts as one row, so that all of them count as their effective number."""
    levels = np.flatnonzero(histogram)
    counts, weights = histogram[levels], 2.0 ** ((levels - levels[-1] + 0.5) / _LEVELS_PER_OCTAVE)
    return float(counts @ weights**2 / (counts @ weights) * 2.0 ** (levels[-1] / _LEVELS_PER_OCTAVE - 1075))


def thin(weights: Doubles, threshold: float, rng: "np.random.Generator") -> tuple[Integers, Doubles]:
    """Keep a lighter row with probability weight / threshold, and raise it to that. No sum is biased."""
    light = np.flatnonzero(weights < threshold)
    kept = np.ones(len(weights), bool)
    if light.size:
        # A stream of its own, since the rows themselves may have been drawn with the caller's seed.
        kept[light] = weights[light] > threshold * np.random.default_rng(checks.new_seed(rng)).random(len(light))
    return np.flatnonzero(kept), np.maximum(weights[kept], threshold)


class ArrayTable:
    """A table in memory, or mapped into it. Weights are positive, and groups are numbered from 0."""

    def __init__(self, rows: NDArray[Any], weights: Doubles | None = None, groups: Integers | None = None) -> None:
        self.rows, self.groups, self.shape = rows, groups, rows.shape
        self.weights = None if weights is None or np.ptp(weights) == 0 else weights

    def _thinned(self, most: int, rng: "np.random.Generator") -> tuple[Integers, Doubles]:
        assert self.weights is not None
        shares = self.weights / self.weights.max()
        return thin(shares, lightest_weight(count_levels(shares), most), rng)

    def sample(self, most: int, rng: "np.random.Generator") -> Rows:
        if self.weights is None:
            return self._rows(uniform_places(len(self.rows), most, rng))
        return self._rows(*self._thinned(most, rng))

    def batches(self, most: int, rng: "np.random.Generator") -> list[Callable[[], Rows]]:
        """Steps of about the golden ratio visit every row once, and spread each batch evenly over the table."""
        kept, weights = (None, None) if self.weights is None else self._thinned(len(self.rows), rng)
        size = len(self.rows) if kept is None else len(kept)
        step = next(step for step in itertools.count(round(0.618034 * size)) if math.gcd(step, size) == 1)

        def fetch(first: int, end: int) -> Rows:
            picks = np.sort((np.arange(end - first) * step + first * step % size) % size)
            return self._rows(picks) if kept is None or weights is None else self._rows(kept[picks], weights[picks])

        ends = np.linspace(0, size, math.ceil(size / most) + 1).astype(int).tolist()
        return [partial(fetch, *pair) for pair in itertools.pairwise(ends)]

    def filled(self, fills: Doubles) -> "ArrayTable":
        return ArrayTable(np.where(np.isnan(self.rows), fills, self.rows), self.weights, self.groups)

    def workers(self, clean: Clean) -> None:
        return None

    def _rows(self, places: Integers, weights: Doubles | None = None) -> Rows:
        groups = None if self.groups is None else self.groups[places]
        return Rows(places, np.asarray(self.rows[places], np.float64), weights, groups)


def checked_table(
    rows: NDArray[Any], schema: Schema, name: str, weights: Doubles | None, labels: Any, allows_gaps: bool = False
) -> ArrayTable:
    """The rows that have any weight."""
    check_rows(rows, schema, name, weights, allows_gaps)
    groups = check_groups(labels, len(rows))
    if weights is None or weights.all():
        return ArrayTable(rows, weights, groups)
    return ArrayTable(rows[weights > 0], weights[weights > 0], None if groups is None else groups[weights > 0])
