"""Keep out of a model the levels and the exact values that too few people have."""

import math
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastbode_kernels.layout import Doubles, Integers

from ..resolution.recording import FEW_VALUES, Recording
from ..rows.sample import Sample
from .identifiers import has_address

MIN_COUNT = 5
_MOST_WITHHELD = 0.05  # of the rows. Where more of a few values are rare, the column is modelled as a number.


class Policy(NamedTuple):
    """The columns are the modelled ones."""

    min_count: int
    named: Collection[int] = ()  # the user gave their kind, so their levels are no secret
    declared: Collection[int] = ()  # their dtype lists their levels


class People(NamedTuple):
    """Who a sample's rows are of. Where several labellings say so, the one with the fewest people counts."""

    labellings: Sequence[Integers]
    min_count: int

    @classmethod
    def of(cls, labellings: Sequence[Integers], min_count: int, has_groups: bool) -> "People":
        """A user's handful of groups are sites or years, not people."""
        fewest = (4 if has_groups else 2) * min_count
        return cls([own for own in labellings if min_count > 1 and own.max() + 1 >= fewest], min_count)

    def having(self, codes: Integers, size: int) -> Integers:
        """How many have each code. A row with the code -1 has none."""
        pairs = [np.unique(labels * (size + 1) + codes + 1) % (size + 1) for labels in self.labellings]
        return np.min([np.bincount(own, minlength=size + 1)[1:] for own in pairs or [codes + 1]], axis=0)

    def inner(self, codes: Integers) -> tuple[int, int]:
        """The lowest and highest codes that `min_count` people reach, or -1 for both if there are too few."""
        low, high, is_there = 0, int(codes.max()), codes >= 0
        for labels in self.labellings or [np.arange(len(codes))]:
            lows, highs = np.full(labels.max() + 1, high + len(codes)), np.full(labels.max() + 1, -1)
            np.minimum.at(lows, labels[is_there], codes[is_there])
            np.maximum.at(highs, labels[is_there], codes[is_there])
            if np.count_nonzero(highs >= 0) < self.min_count:
                return -1, -1
            low = max(low, np.partition(lows, self.min_count - 1)[self.min_count - 1])
            high = min(high, np.partition(highs, -self.min_count)[-self.min_count])
        return (low, high) if low <= high else ((low + high) // 2,) * 2


def are_mostly_rare(counts: Integers, rows: NDArray[np.number], min_count: float) -> bool:
    """Of levels with so many people and so many rows."""
    return bool(rows[counts < min_count].sum() > rows.sum() / 2)


def kept_levels(
    levels: NDArray[Any], counts: Integers, rows: Doubles, column: int, policy: Policy
) -> NDArray[np.bool_] | None:
    """Which of a category's levels, with so many people and such a share of the rows; or None for an identifier."""
    is_common, is_named = counts >= policy.min_count, column in policy.named or policy.min_count == 1
    if not is_named and levels.dtype == object and (is_address := np.array([*map(has_address, levels)], bool)).any():
        counts = counts * ~is_address
        return None if are_mostly_rare(counts, rows, policy.min_count) else is_common & ~is_address
    if column in policy.declared and (is_named or len(counts) <= FEW_VALUES or 2 * is_common.sum() >= len(counts)):
        return np.ones(len(counts), bool)
    if is_named:
        return rows > 0
    return None if are_mostly_rare(counts, rows, policy.min_count) else is_common


def guarded(recording: Recording, cells: Doubles, people: People) -> Recording | None:
    """With the values that may be stored; or None if too few have any. `cells` are the sample's, NaN for a gap."""
    if people.min_count == 1 or (is_gap := np.isnan(cells)).all():
        return recording
    values, codes = np.unique(cells, return_inverse=True)
    values, codes = values[: len(values) - is_gap.any()], np.where(is_gap, -1, codes)
    if (ends := people.inner(codes))[0] < 0:
        return None if is_gap.any() else recording  # a table so small has nobody to hide among
    common = values[people.having(codes, len(values)) >= people.min_count]
    return recording._replace(common=common, inner=(float(values[ends[0]]), float(values[ends[1]])))


def _are_among(x: Doubles, values: Doubles) -> NDArray[np.bool_]:
    padded, places = np.r_[-np.inf, values, np.inf], np.searchsorted(values, x)
    return np.asarray(np.minimum(x - padded[places], padded[places + 1] - x) <= 2e-7 * np.abs(x))


def _are_storable(recording: Recording, x: Doubles) -> NDArray[np.bool_]:
    """Among a few values on a step, those that carry on a run of common ones tell nothing of their own."""
    if recording.common is None:
        return np.ones(len(x), bool)
    if recording.has_number:
        return _are_among(x, recording.common)
    masses = recording.masses
    gaps, usual = np.diff(masses, prepend=-np.inf), np.diff(recording.common).min(initial=1e300)
    runs = np.cumsum((gaps > 1.05 * recording.step) & (np.abs(gaps - usual) > 1e-6 * usual))
    return _are_among(x, masses[np.isin(runs, runs[_are_among(masses, recording.common)])])


def can_be_listed(recording: Recording, cells: Doubles) -> bool:
    return bool(np.count_nonzero(~_are_storable(recording, x := cells[cells == cells])) <= _MOST_WITHHELD * len(x))


def without_rare_masses(recording: Recording) -> Recording:
    masses, strays = (own[_are_storable(recording, own)] for own in (recording.masses, recording.strays))
    return recording._replace(masses=masses, strays=strays)


def without_far_rows(recordings: Sequence[Recording], sample: Sample) -> Sample:
    """For a mixture, which would centre a component on a few people's rows if they lay far beyond all others."""
    low, high = np.transpose([recording.inner for recording in recordings])
    is_far = ((sample.rows < low - (high - low)) | (sample.rows > high + (high - low))).any(axis=1)
    return sample.take(~is_far) if 0 < is_far.mean() < 0.5 else sample


def coarsened(x: Doubles, inner: tuple[float, float]) -> Doubles:
    """The values beyond the `inner` ones, moved to the nearest power of two past those."""
    if inner[1] == math.inf:
        return x
    excess = x - (nearest := np.clip(x, *inner))
    with np.errstate(divide="ignore"):
        return np.asarray(nearest + np.sign(excess) * 2 ** np.rint(np.log2(np.abs(excess))))


def has_lost_values(found: Recording, kept: Recording) -> bool:
    """Whether a value that would have been listed is not, nor is it on a number's step."""
    wanted = found.strays if kept.has_number else found.masses
    return bool(len(np.setdiff1d(wanted, kept.masses)))
