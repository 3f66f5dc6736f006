"""Weighted rows, as a fit works on them."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from fastbode_kernels.layout import Doubles, Integers

from ..._core.weights import dot, resample


class Sample(NamedTuple):
    rows: Doubles
    weights: Doubles  # they sum to the effective number of rows
    units: Integers  # rows with the same number are not independent, so a subset takes all of them or none

    def take(self, which: Any) -> "Sample":
        return Sample(self.rows[which], self.weights[which], self.units[which])

    def followed_by(self, other: "Sample") -> "Sample":
        return Sample(*(np.concatenate(pair) for pair in zip(self, other, strict=True)))

    def subset(self, share: float, rng: "np.random.Generator") -> Integers:
        """The ascending places of the rows in a random share of the units."""
        units = np.unique(self.units, return_inverse=True)[1]
        return np.flatnonzero(rng.permutation(units.max() + 1)[units] < share * (units.max() + 1))

    def evened(self, rng: "np.random.Generator") -> Doubles:
        """Rows of equal weight. There are enough that resampling adds little noise."""
        if np.ptp(self.weights) == 0:
            return self.rows
        return self.rows[resample(self.weights, max(2 * len(self.rows), 20_000), rng)]


def endless(one_pass: Callable[[], Iterable[Sample]]) -> Iterator[Sample]:
    while True:
        yield from one_pass()


def weighted(rows: Doubles, weights: Doubles | None = None, units: Integers | None = None) -> Sample:
    shares = np.ones(len(rows)) if weights is None else weights / weights.max()
    return Sample(rows, shares * (shares.sum() / dot(shares, shares)), np.arange(len(rows)) if units is None else units)
