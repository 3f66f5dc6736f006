"""Which rows belong together. The hold-out, the bagging, the p-values and the count of people all follow the answer.

A held-out row whose twin is trained on rewards memorising it.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from fastbode_kernels.layout import Doubles, Integers

from ..resolution.ties import Ties, are_common, find_ties
from ..rows.tables import Rows
from .copies import FEWEST_ORIGINALS, Codes, Repeat, find_copies, find_shared, first_rows
from .order import Order, find_order
from .subjects import find_subjects
from .twins import Twins


class Roles(NamedTuple):
    """The table model's columns. A tie among its cells or levels has a bounded probability, and so is no spike."""

    real: Collection[int]
    has_numbers: bool  # besides listed values
    categories: Collection[int]
    keys: Collection[int]  # the categories whose levels the model keeps
    min_count: int  # rows for each value, from which whole numbers may be a product's code, and not a person's amount
    times: Sequence[int]


class Grouping(NamedTuple):
    """Of a sample of a table, once its whole copies are merged. A labelling gives each row a number from 0."""

    rows: Rows
    codes: Codes
    twins: Twins
    joins: list[Repeat]
    people: list[Integers]
    stretches: list[Integers]  # of time
    n_sampled: int

    def duplicates(self) -> list[Integers]:
        """Where nearly all rows differ, a few equal ones are one person's, though too few to be taken for copies."""
        _, labels, counts = np.unique(
            self.codes.keys(range(len(self.codes.ties))), return_inverse=True, return_counts=True
        )
        is_few = counts <= max(20, len(labels) / 100)
        if not 0.9 * counts[is_few].sum() < is_few.sum() < counts[is_few].sum():
            return []
        return [np.where(is_few[labels], labels, len(counts) + np.arange(len(labels)))]

    def without_copies(self) -> list[tuple[Doubles, Ties]]:
        columns = list(zip(self.codes.rows.T, self.codes.ties, strict=True))
        for repeat in reversed(self.joins):
            for column in repeat.columns:
                cells = self.codes.rows[first_rows(repeat.labels), column]
                columns[column] = cells, find_ties(cells)
        return columns


def _merged(rows: Rows, labels: Integers) -> Rows:
    """One row for each original, with the weight of all its copies."""
    firsts = first_rows(labels)
    merged = rows.take(firsts)._replace(weights=np.bincount(labels, rows.weights).astype(np.float64))
    return merged.take(np.argsort(firsts))


def _is_code(ties: Ties, labels: Integers, fewest: int) -> bool:
    """Whole numbers that are nearly consecutive. With twice the rows, they may be sparser, or of one length."""
    values, typical = ties.values, np.median(ties.counts[ties.codes])
    if typical < fewest or len(values) < 2 or values[0] < 0 or values[-1] > 2**53 or (values % 1).any():
        return False
    filled = (len(values) - 1) * np.gcd.reduce(np.diff(values).astype(np.int64)) / np.ptp(values)
    is_own = len(values) == labels.max() + 1 and typical >= 2 * fewest
    return bool(filled > 0.83 or (is_own and (filled > 0.3 or len(f"{values[0]:.0f}") == len(f"{values[-1]:.0f}") > 2)))


def _explains(join: Repeat, subjects: Repeat) -> bool:
    leaders = first_rows(subjects.labels)[subjects.labels]
    return bool(np.mean(join.labels == join.labels[leaders], where=leaders != np.arange(len(leaders))) > 0.5)


def _is_named(codes: Codes, repeat: Repeat, key: Ties) -> bool:
    """Whether most rows have a level that names their parent, as a shop's name does its floor area."""
    shuffled = codes.rng.permutation(len(key.codes))
    ordered, cells = shuffled[np.argsort(key.codes[shuffled], kind="stable")], codes.rows[:, repeat.columns]
    by_level, by_chance = (
        (np.abs(np.diff(cells[order], axis=0)) <= 2 * repeat.tolerances).all(axis=1) for order in (ordered, shuffled)
    )
    is_pair = (np.diff(key.codes[ordered]) == 0) & (key.counts[key.codes[ordered[1:]]] >= 3)
    return bool(is_pair.mean() > 1 / 3 and np.mean(by_level, where=is_pair) > (1 + by_chance.mean()) / 2)


def _is_shared_by_fresh_rows(codes: Codes, repeat: Repeat, roles: Roles) -> bool:
    """Then holding the parents out would only lose them. It is so for a kept key, and for a few common values."""
    if len(repeat.columns) == 1:
        counts = codes.ties[repeat.columns[0]].counts
        is_common = counts[are_common(counts)].sum() > counts.sum() / 2
    else:
        is_common = np.median(np.bincount(repeat.labels)[repeat.labels]) > len(repeat.labels) / FEWEST_ORIGINALS
    if is_common:
        return True
    fewest = max(roles.min_count, 3)
    keys = [
        own for column, own in enumerate(codes.ties) if column in roles.keys or _is_code(own, repeat.labels, fewest)
    ]
    return any(_is_named(codes, repeat, key) for key in keys)


def _find_parents(codes: Codes, roles: Roles | None, is_declared: bool) -> tuple[list[Repeat], list[Repeat]]:
    """The joins, and those with the subjects. Under declared groups, joins serve only `without_copies`."""
    every = range(len(codes.ties))
    real, numbers = roles.real if roles else every, [i for i in every if not roles or i not in roles.categories]
    if is_declared:
        return find_shared(codes, real, real), []
    fine = [column for column in numbers if len(codes.ties[column].values) > FEWEST_ORIGINALS]
    derived = codes.derived([column for column in fine if column in codes.tied])
    joins, subjects = find_shared(codes, [*real, *fine], real), find_subjects(codes, sorted({*numbers} - derived))
    others = [subjects] if subjects and not any(_explains(join, subjects) for join in joins) else []
    joins, others = (
        [own for own in found if not (roles and _is_shared_by_fresh_rows(codes, own, roles))]
        for found in (joins, others)
    )
    return joins, joins + others


def _find_order(codes: Codes, roles: Roles | None) -> Order | None:
    """In the rows as they lie, or else as the finest column of times sorts them."""
    categories, keys, every = *((roles.categories, roles.keys) if roles else ((), ())), np.arange(len(codes.rows))
    if (order := find_order(codes.ties, every, categories, keys)) or not (roles and roles.times):
        return order
    by_time = np.argsort(codes.ties[codes.finest(roles.times)[0]].codes, kind="stable")
    return None if (by_time == every).all() else find_order(codes.ties, by_time, categories, keys)


def find_grouping(rows: Rows, codes: Codes, is_declared: bool, roles: Roles | None = None) -> Grouping:
    """`codes` are those of `rows`. Their groups override what would be found if `is_declared`, or else add to it."""
    n_sampled, copies = len(rows.places), find_copies(codes) if not roles or roles.has_numbers else None
    if copies:  # equal rows of two groups are no copies
        own = 0 if rows.groups is None else np.unique(rows.groups, return_inverse=True)[1]
        rows = _merged(rows, np.unique(copies.labels * n_sampled + own, return_inverse=True)[1])
        codes = Codes(rows.values)
    joins, parents = _find_parents(codes, roles, is_declared)
    labellings = [own.labels for own in parents]
    labellings += [] if rows.groups is None else [np.unique(rows.groups, return_inverse=True)[1]]
    order = _find_order(codes, roles)
    people, stretches, edges = list[Integers](), list[Integers](), rows.places[:0]
    for labels in labellings:
        (stretches if order and order.flows_through(labels) else people).append(labels)
    if order and not is_declared and not any(map(order.is_explained_by, people)):
        stretches.append(order.stretches())
        edges = rows.places[first_rows(stretches[-1])[1:]] if (np.diff(stretches[-1]) >= 0).all() else edges
    return Grouping(
        rows, codes, Twins([copies, *parents] if copies else parents, edges), joins, people, stretches, n_sampled
    )
