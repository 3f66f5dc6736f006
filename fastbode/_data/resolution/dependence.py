"""Find the columns whose values a key fixes."""

from collections.abc import Iterator, Sequence

import numpy as np

from fastbode_kernels.layout import Doubles

_FEWEST_PAIRS, _MOST_PAIRS = 20, 400
_AGREEMENT = 0.97  # of the rows that share a key


def fixed_by(rows: Doubles, keys: Sequence[int], targets: Sequence[int]) -> Iterator[tuple[int, list[int]]]:
    """Each key that most rows share, with the targets in which nearly every row agrees with the next that has it."""
    values = rows[:, list(targets)]
    for key in keys:
        order = np.argsort(rows[:, key], kind="stable")
        pairs = np.flatnonzero(np.diff(rows[order, key]) == 0)
        if len(pairs) >= max(np.count_nonzero(rows[:, key] == rows[:, key]) / 2, _FEWEST_PAIRS):
            pairs = pairs[:: 1 + len(pairs) // _MOST_PAIRS]
            changes = values[order[pairs + 1]] - values[order[pairs]]
            is_fixed = (changes == 0).sum(axis=0) > _AGREEMENT * (changes == changes).sum(axis=0)
            yield key, [targets[at] for at in np.flatnonzero(is_fixed).tolist() if targets[at] != key]
