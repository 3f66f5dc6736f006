"""What a sample of a large table could miss."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastbode_kernels.layout import Doubles, Integers

_BLOCK_VALUES = 1 << 20


class Census(NamedTuple):
    """Gaps and levels are shares of the weight."""

    gaps: Doubles
    lowest: Doubles
    highest: Doubles
    levels: list[Doubles]
    counts: list[Integers]  # of each level's rows that have any weight
    log_weight: float  # of all the rows

    def joined(self, other: "Census") -> "Census":
        total = float(np.logaddexp(self.log_weight, other.log_weight))
        share = np.exp(other.log_weight - total)
        pairs = zip([self.gaps, *self.levels], [other.gaps, *other.levels], strict=True)
        gaps, *levels = ((1 - share) * mine + share * theirs for mine, theirs in pairs)
        counts = [*map(np.add, self.counts, other.counts)]
        ends = np.minimum(self.lowest, other.lowest), np.maximum(self.highest, other.highest)
        return Census(gaps, *ends, levels, counts, total)


def take_census(rows: NDArray[Any], weights: Doubles | None, n_levels: Sequence[int]) -> Census:
    gaps, lowest, levels = np.zeros(len(n_levels)), np.full(len(n_levels), np.inf), [np.zeros(n) for n in n_levels]
    counts, highest = [np.zeros(n, np.int64) for n in n_levels], -lowest
    shares, size = None if weights is None else weights / weights.max(), max(_BLOCK_VALUES // len(n_levels), 1)
    for first in range(0, len(rows), size):
        block = np.array(rows[first : first + size].T, np.float64, order="C")
        own = np.ones(block.shape[1]) if shares is None else shares[first : first + size]
        is_gap = np.isnan(block)
        gaps += np.einsum("jn,n->j", is_gap, own)
        is_counted = np.isfinite(block) & (own > 0)
        lowest = np.minimum(lowest, block.min(axis=1, where=is_counted, initial=np.inf))
        highest = np.maximum(highest, block.max(axis=1, where=is_counted, initial=-np.inf))
        for column in np.flatnonzero(n_levels).tolist():
            codes, held = (each[~is_gap[column] & (own > 0)] for each in (block[column], own))
            levels[column] += np.bincount(codes.astype(np.intp), held, n_levels[column])
            counts[column] += np.bincount(codes.astype(np.intp), minlength=n_levels[column])
    total, unit = len(rows) if shares is None else shares.sum(), 1.0 if weights is None else weights.max()
    return Census(gaps / total, lowest, highest, [own / total for own in levels], counts, np.log(unit) + np.log(total))
