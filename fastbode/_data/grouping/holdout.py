"""Shuffle the rows and hold some out, so that no label is on both sides."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastbode_kernels.layout import Integers


class Split(NamedTuple):
    held_out: Integers
    training: Integers  # shuffled, with the rows of a unit together
    units: Integers  # for every row, in random order; rows that share a label mostly share a unit


def _cut(order: Integers, labellings: Sequence[Integers], n_held: int) -> Split:
    """Take rows in `order`, and with them their labels.

    A row is held out once all its labels are taken, and trains if none is. Those in between wait for the refit.
    """
    places, taken_at = np.argsort(order), []
    for labels in labellings:
        first = np.full(labels.max() + 1, len(order))
        np.minimum.at(first, labels, places)
        taken_at.append(first[labels])
    touched, covered = np.min(taken_at, axis=0), np.max(taken_at, axis=0)
    half_gone = np.sort(touched)[max(len(order) // 2, n_held)]
    last = max(min(np.sort(covered)[n_held - 1], half_gone - 1), 0) if n_held else -1
    order = np.argsort(touched, kind="stable")
    return Split(order[covered[order] <= last], order[touched[order] > last], touched)


def split(n_rows: int, n_held: int, labellings: Sequence[Integers], rng: "np.random.Generator") -> Split:
    """Hold out about `n_held` rows. Each labelling gives every row a number from 0."""
    order, ranks = rng.permutation(n_rows), rng.permutation(n_rows)
    if not labellings:
        order = order[np.argsort(ranks)]
        return Split(order[:n_held], order[n_held:], np.argsort(order))
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import breadth_first_order, connected_components

    # A graph in which each row is joined to its labels.
    starts = np.cumsum([n_rows, *(labels.max() + 1 for labels in labellings)])
    ends = np.concatenate([start + labels for start, labels in zip(starts, labellings, strict=False)])
    graph = coo_array((np.ones(len(ends)), (np.arange(len(ends)) % n_rows, ends)), shape=(starts[-1],) * 2).tocsr()
    families = connected_components(graph, directed=False)[1][:n_rows]
    sizes = np.bincount(families)
    is_large = sizes > 2 * n_held
    ranks = ranks[: len(sizes)] + is_large * sizes * n_rows  # large families come last
    candidates = [_cut(np.lexsort((order, ranks[families])), labellings, n_held)]
    # Where labels overlap along a chain, one stretch of it loses the fewest rows at its edges.
    if n_held and len(labellings) > 1 and is_large.any():
        for family in np.flatnonzero(is_large):
            reached = breadth_first_order(graph, rng.choice(np.flatnonzero(families == family)), False, False)
            order[reached[reached < n_rows]] = np.arange(sizes[family])
        candidates.append(_cut(np.lexsort((order, ranks[families])), labellings, n_held))
    return max(candidates, key=lambda found: min(len(found.held_out), n_held) * len(found.training))
