"""Find rows that are copies of one another, in all their columns or in some.

Chains, resampled rows and joined tables have such copies, and a held-out one rewards a spike on its twin. The ties
of rounded or discrete data are honest instead: fresh rows will have them too. The two are told apart by near
misses. Where rows tie by chance, about as many lie one step apart.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from fastbode_kernels.cpu.threads import spread
from fastbode_kernels.layout import Doubles, Integers

from ..resolution.rounding import TIED, lattice_width
from ..resolution.ties import Ties, are_common, find_ties, noise_radius

FEWEST_ORIGINALS = 30  # fewer values than this are the levels of a category
_EXCESS = 2.0  # ties for each near miss; chance gives at most about 1
_EXAMINED = 6  # columns, those with the most values, in which near misses are sought
_PRINTING = 1.1e-3 * 4.0 ** np.arange(-5, 2)  # of a column's spread, up to three printed decimals and a radius beyond
_UNLIKE, _MOST_PARENTS = 0.8, 0.75  # in a join of rounded columns: a rank correlation, and a share of the rows
_SPIKED = 5.0  # a typical row's tie over the mean tie: 2 for a chain's geometric waits, and tens for spiked amounts


class Repeat(NamedTuple):
    """Rows with the same label are copies in these columns."""

    columns: Integers
    tolerances: Doubles
    labels: Integers
    point_masses: Doubles  # rows whose ties are no repeats

    def matches(self, rows: Doubles, originals: Doubles) -> np.ndarray:
        """Whether each of `rows` is a copy of one of `originals`."""
        return self._is_among(rows, originals) & ~self._is_among(rows, self.point_masses)

    def _is_among(self, rows: Doubles, others: Doubles) -> np.ndarray:
        from scipy.spatial import KDTree

        known, asked = (table[:, self.columns] / self.tolerances for table in (others, rows))
        return np.isfinite(KDTree(np.unique(known, axis=0)).query(asked, p=np.inf, distance_upper_bound=1.0)[0])


def _is_point_mass(counts: Integers) -> np.ndarray:
    """Ties that hold 1% of the rows, and ten times as many as a typical row's tie does among the smaller ones."""
    ordered = np.sort(counts).astype(np.float64)
    typical = np.cumsum(ordered**2) / np.cumsum(ordered)
    stands_out = (ordered[1:] > 10 * typical[:-1]) & are_common(ordered)[1:]
    return counts >= ordered[1:][stands_out].min(initial=np.inf)


def _is_stuck(places: Integers, values: Doubles) -> bool:
    """A chain sticks for one run of rows, at arbitrary values. A point mass is scattered, or on round numbers."""
    is_run = np.ptp(np.diff(places)) == 0  # interleaved walkers take even turns
    return bool(is_run and sum(abs(float(f"{value:.3g}") - value) > 1e-6 * abs(value) for value in values) > 1)


def _labels(keys: np.ndarray, rows: Doubles, columns: Integers) -> tuple[Integers, Doubles]:
    """Number the equal keys from 0, but give each row of a point mass a number of its own. Also list those."""
    _, firsts, labels, counts = np.unique(keys, return_index=True, return_inverse=True, return_counts=True)
    is_mass = _is_point_mass(counts)
    for label in np.flatnonzero(is_mass):
        is_mass[label] = not _is_stuck(np.flatnonzero(labels == label), rows[firsts[label], columns])
    own = np.where(is_mass[labels], len(counts) + np.arange(len(keys)), labels)
    return np.unique(own, return_inverse=True)[1], rows[firsts[is_mass]]


def first_rows(labels: Integers) -> Integers:
    """The first row with each label."""
    return np.unique(labels, return_index=True)[1]


def is_monotone(values: np.ndarray) -> bool:
    rises = np.diff(values)
    return bool(min((rises > 0).mean(), (rises < 0).mean()) < 0.02)


def _is_scattered(ties: Ties) -> bool:
    """Whether one column's tied values lie where a continuous sample's would, and not on steps or spikes."""
    light = ~_is_point_mass(ties.counts)
    values, counts = ties.values[light], ties.counts[light].astype(np.float64)
    n_rows, typical, gaps = counts.sum(), counts @ counts / counts.sum(), np.diff(values)
    if len(values) < min(FEWEST_ORIGINALS, max(10, n_rows / 5)) or n_rows - len(values) < TIED * n_rows:
        return False
    # The smallest gap nearby stands for the step, which may be uneven.
    steps = np.lib.stride_tricks.sliding_window_view(np.pad(gaps, 8, "edge"), 17).min(axis=1)
    near_misses = (counts[1:] * counts[:-1])[gaps < 1.5 * steps].sum()
    if n_rows * (typical - 1) < _EXCESS * near_misses or typical > _SPIKED * counts.mean():
        return False
    # A few hundred common values on a coarse lattice, such as the lengths of routes, are a category's levels.
    return bool(np.median(gaps) > lattice_width(ties.values, ties.counts) * (20 if typical > n_rows / 200 else 2))


class Codes:
    """A table as the codes of its columns' ties. A set of columns is compared through one hash for each row."""

    def __init__(self, rows: Doubles) -> None:
        self.rows, self.ties = rows, spread(find_ties, [*np.ascontiguousarray(rows.T)])
        self.rng = np.random.default_rng(0)
        self.tied = [column for column, own in enumerate(self.ties) if len(own.values) < (1 - TIED) * len(rows)]
        self._is_derived: dict[int, bool] = {}
        self._salts = self.rng.integers(2**62, size=len(self.ties)) * 2 + 1

    def keys(self, columns: Sequence[int]) -> Integers:
        return np.sum([self.ties[column].codes * self._salts[column] for column in columns], axis=0)

    def all_differ(self, columns: Sequence[int]) -> bool:
        """Whether one of the columns alone tells all rows apart."""
        return any(len(self.ties[column].values) == len(self.rows) for column in columns)

    def repeat(self, columns: Sequence[int]) -> Repeat:
        tolerances = np.array([self.ties[column].tolerance or 1.0 for column in columns])
        if self.all_differ(columns):
            return Repeat(np.array(columns), tolerances, np.arange(len(self.rows)), self.rows[:0])
        return Repeat(np.array(columns), tolerances, *_labels(self.keys(columns), self.rows, np.array(columns)))

    def finest(self, columns: Sequence[int]) -> list[int]:
        return sorted(columns, key=lambda column: -len(self.ties[column].values))[:_EXAMINED]

    def _next_codes(self, column: int, rows: Integers, direction: int) -> Integers:
        """The code as many ranks away as each row's tie is long, so that a spike leads to the next spike; or -1."""
        _, counts, codes, _ = self.ties[column]
        ends, length = np.cumsum(counts), counts[codes[rows]]
        ranks = ends[codes[rows]] - 1 - self.rng.integers(length) + direction * length
        return np.where((ranks >= 0) & (ranks < len(codes)), np.searchsorted(ends, ranks, "right"), -1)

    def _tie_by_chance(self, columns: Sequence[int]) -> bool:
        cells, rows, counts = np.unique(self.keys(columns), return_index=True, return_counts=True)
        if len(cells) < min(FEWEST_ORIGINALS, counts.sum() / 5):
            return True
        for column in self.finest(columns):
            for direction in (-1, 1):
                codes = self._next_codes(column, rows, direction)
                wanted = cells + (codes - self.ties[column].codes[rows]) * self._salts[column]
                found = np.minimum(np.searchsorted(cells, wanted), len(cells) - 1)
                near_misses = np.minimum(counts[found] / counts, 1) @ ((cells[found] == wanted) & (codes >= 0))
                if near_misses >= 2 and _EXCESS * near_misses >= (1 - 1 / counts) @ (codes >= 0):
                    return True
        return False

    def are_copied(self, columns: Sequence[int]) -> bool:
        if len(columns) == 1:
            return _is_scattered(self.ties[columns[0]])
        if self._count_cells(columns) == len(self.rows) or self._tie_by_chance(columns):
            return False
        return not any(self.is_derived(column, columns) for column in self.finest(columns))

    def are_parents(self, columns: Sequence[int]) -> bool:
        """Whether rounded columns that repeat are a join. One that only follows another repeats with it."""
        likeness = np.abs(np.corrcoef([self.ties[column].ranks for column in self.finest(columns)]))
        return bool(likeness[0].min() < _UNLIKE and self._count_cells(columns) < _MOST_PARENTS * len(self.rows))

    def is_derived(self, column: int, columns: Sequence[int]) -> bool:
        """A column that is worked out from honest ones, as humidity is from two temperatures, has no near misses."""
        rest = [other for other in columns if other != column]
        if not rest or self._count_cells(rest) < 0.8 * self._count_cells(columns):
            return False
        if len(rest) > 1:
            return self._tie_by_chance(rest)
        # Another unit or a logarithm keeps the order of even steps. What is looked up by a key does not.
        source, gaps = self.ties[rest[0]], np.diff(self.ties[rest[0]].values)
        if len(gaps) < FEWEST_ORIGINALS:
            return True
        is_even = np.median(np.abs(np.diff(np.log(gaps)))) < 0.3
        return bool(is_even and is_monotone(self.ties[column].codes[first_rows(source.codes)]))

    def derived(self, columns: Sequence[int]) -> set[int]:
        """Those of the finest that tie only where the columns that they are worked out from do."""
        for column in {*self.finest(columns)} & {*self.tied} - self._is_derived.keys():
            self._is_derived[column] = self.is_derived(column, sorted({column, *self.companions(column)}))
        return {column for column in columns if self._is_derived.get(column)}

    def _count_cells(self, columns: Sequence[int]) -> int:
        return len(self.rows) if self.all_differ(columns) else len(np.unique(self.keys(columns)))

    def companions(self, anchor: int) -> list[int]:
        """The columns that agree far more often in rows that tie in `anchor` than in rows that nearly do."""
        _, counts, codes, _ = self.ties[anchor]
        shuffled = self.rng.permutation(len(codes))
        order = shuffled[np.argsort(codes[shuffled], kind="stable")]
        ranks = np.flatnonzero((np.diff(codes[order]) == 0) & ~_is_point_mass(counts)[codes[order[1:]]])
        ranks = ranks[:: 1 + len(ranks) // 20_000]
        rows, twins, others = order[ranks], order[ranks + 1], order[ranks - counts[codes[order[ranks]]]]
        found = []
        for column, ties in enumerate(self.ties):
            tied, chance = ((ties.codes[rows] == ties.codes[partners]).sum() for partners in (twins, others))
            if tied > _EXCESS * chance + max(10, len(codes) / 50):
                found.append(column)
        return found


def _printed_copies(codes: Codes, exact: Repeat) -> Repeat | None:
    """Copies that differ by more than one column alone could show, as when some were printed and read back."""
    from scipy.spatial import KDTree

    rows = codes.rows
    points, which = rows, np.arange(len(rows))
    if not codes.all_differ(range(rows.shape[1])):
        points, which = np.unique(rows, axis=0, return_inverse=True)
    low, high = np.quantile(points[:: 1 + len(points) // 4000], [0.16, 0.84], axis=0)
    spread = np.maximum((high - low) / 2, exact.tolerances / _PRINTING[0])
    points = points / spread
    tree, probes = KDTree(points, 32, compact_nodes=False, balanced_tree=False), points[:: 1 + len(points) // 1000]
    distances = tree.query(probes, k=64, p=np.inf, distance_upper_bound=_PRINTING[-1])[0][:, 1:]
    # Where all of a probe's neighbours are close, the count has stopped, not the points.
    distances = distances[np.isinf(distances[:, -1])]
    if not (radius := noise_radius(_PRINTING, (distances.ravel() < _PRINTING[:, None]).sum(axis=1))):
        return None
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    neighbours = tree.query(points, k=16, p=np.inf, distance_upper_bound=radius)[1]
    starts, places = np.nonzero(neighbours < len(points))
    links = coo_array((np.ones(len(starts)), (starts, neighbours[starts, places])), shape=(len(points),) * 2)
    return Repeat(
        exact.columns, radius * spread, *_labels(connected_components(links)[1][which.ravel()], rows, exact.columns)
    )


def find_copies(codes: Codes) -> Repeat | None:
    """Repeats of whole rows."""
    columns = range(len(codes.ties))
    exact = codes.repeat(columns)
    printed = _printed_copies(codes, exact) if len(columns) > 1 else None
    # A column whose own ties are loose can stretch the radius until it joins every row.
    if printed and min(FEWEST_ORIGINALS, exact.labels.max() / 5) <= printed.labels.max() < exact.labels.max():
        return printed
    if codes.are_copied(columns):
        return exact
    # Where rows also tie by chance, a table that holds each of them several times still has only multiples of that.
    counts = np.bincount(exact.labels)
    if len(counts) < FEWEST_ORIGINALS or (times := np.gcd.reduce(counts)) == 1:
        return None
    return exact._replace(labels=np.argsort(np.argsort(exact.labels, kind="stable")) // times)


def find_shared(codes: Codes, among: Collection[int], real: Collection[int]) -> list[Repeat]:
    """Repeats of some columns, as a join or a chain that moves a few columns at a time leaves them.

    One of them is `among` these. Only a `real` column is a repeat on its own.
    """
    tied, found = [column for column in codes.tied if column in among], list[list[int]]()
    derived = codes.derived(tied)
    scattered = [column for column in tied if column in real and column not in derived and codes.are_copied([column])]
    for anchor in codes.finest([column for column in tied if column not in {*scattered, *derived}]):
        if not any(anchor in columns for columns in found):
            columns = [column for column in codes.companions(anchor) if column not in derived]
            if len(columns) > 1 and codes.are_copied(columns) and (anchor in real or codes.are_parents(columns)):
                found.append(columns)
    return [codes.repeat(columns) for columns in (*([column] for column in scattered), *found)]
