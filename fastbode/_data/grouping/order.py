"""Find rows that resemble those before and after them, as a sensor's readings and a chain's states do.

Sorting also makes neighbours alike, but only through the columns that were sorted on, and through smooth trends in the
others. So those columns are set aside, and the others are judged by second differences, in which a trend cancels.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastbode_kernels.layout import Doubles, Integers

from ..resolution.ties import Ties

_FEWEST_ROWS, _MOST_ROWS = 50, 20_000  # that are examined
_FEWEST_VALUES = 5  # a column with fewer has too little to memorise
_FAR = 16  # the lag that a row's nearest neighbours are compared with
_ROUGHER, _LEAST_NATS = 1.3, 0.4  # at that lag: for a column to count, and for all of them together
_DOUBT = 8.0  # over the root of the rows: what chance may add to that ratio
_MOST_WALKERS = 1024  # series that take turns
_FEWEST_STRETCHES, _MEMORIES = 10, 10  # and a stretch is this many times as long as the rows remember, if it can be
_LONG_RUN = 40  # rows with one value of a sort key


class Order(NamedTuple):
    rows: Integers  # in the order of time
    ranks: Doubles  # [column, row in that order], of the columns that depend on the earlier rows
    lag: int  # from a row to the next of its series
    length: float  # of a stretch

    def _jumps(self) -> Doubles:
        return np.abs(self.ranks[:, self.lag :] - self.ranks[:, : -self.lag]).sum(axis=0)

    def _edges(self, labels: Integers) -> NDArray[np.bool_]:
        return np.asarray(labels[self.rows[self.lag :]] != labels[self.rows[: -self.lag]])

    def stretches(self) -> Integers:
        """A label for each row. A stretch ends at the largest jump nearby, which may be where a new subject starts."""
        n_rows, jumps = self.ranks.shape[1], self._jumps()
        count = round(n_rows / self.length)
        reach = n_rows // count // 3
        windows = np.arange(1, count)[:, None] * n_rows // count + np.arange(-reach, reach + 1)
        edges = windows[np.arange(count - 1), jumps[np.maximum(windows - self.lag, 0)].argmax(axis=1)]
        return np.searchsorted(edges, np.argsort(self.rows), "right")

    def is_explained_by(self, labels: Integers) -> bool:
        """Whether rows are alike only within runs of these labels, as in a table of each patient's visits in turn."""
        jumps, is_edge = self._jumps(), self._edges(labels)
        return bool(is_edge.any() and np.median(jumps[is_edge]) > 0.7 * self._far_jump() and is_edge.mean() < 0.6)

    def _far_jump(self) -> float:
        return float(np.median(np.abs(self.ranks - np.roll(self.ranks, self.ranks.shape[1] // 3, 1)).sum(axis=0)))

    def flows_through(self, labels: Integers) -> bool:
        """Whether these labels only mark stretches of time: they change seldom, and the rows do not jump there."""
        jumps, is_edge = self._jumps(), self._edges(labels)
        return bool(is_edge.any() and np.median(jumps[is_edge]) < np.sqrt(np.median(jumps) * self._far_jump()))


class _Sorting(NamedTuple):
    others: list[int]  # the columns that are neither sort keys nor fixed by them
    runs: Integers  # a label for each row, which changes with any key whose values come in long runs
    level_run: float  # the typical run of a category whose levels each have one or two, or inf
    is_nested: bool  # even short runs of a key are sorted, which makes neighbours alike in no smooth way


def _typical_run(runs: Integers) -> float:
    return float(np.median(np.bincount(runs)[runs]))


def _next_key(codes: Integers, runs: Integers) -> int | None:
    """The coarsest column of `codes`, [column, row], that is in order within the runs."""
    steps = np.diff(codes)[:, np.diff(runs) == 0]
    rises, falls, n_pairs = (steps > 0).sum(axis=1), (steps < 0).sum(axis=1), steps.shape[1]
    # A few sorted tables may lie end to end, which shows more in a column that seldom changes.
    is_key = np.minimum(rises, falls) <= np.where(rises + falls < n_pairs / 5, 0.2, 0.02) * (rises + falls)
    for column in np.flatnonzero(~is_key & (rises + falls < n_pairs / 2)):  # or each value has one run, in any order
        n_values = len(np.unique(runs * (codes[column].max() + 1) + codes[column]))
        is_key[column] = runs[-1] + 1 + rises[column] + falls[column] <= 1.02 * n_values
    has_evidence = is_key.any() and n_pairs >= max(10, len(runs) / 10)
    return int(np.where(is_key, rises + falls, np.inf).argmin()) if has_evidence else None


def _find_sorting(codes: Integers, categories: Collection[int]) -> _Sorting:
    others, level_run, is_nested = list(range(len(codes))), np.inf, False
    runs = finest = np.zeros(codes.shape[1], np.int64)
    while (place := _next_key(codes[others], finest)) is not None:
        key = others.pop(place)
        finer = np.r_[0, np.cumsum((np.diff(finest) != 0) | (np.diff(codes[key]) != 0))]
        if finer[-1] > finest[-1]:
            if key in categories and finer[-1] < 2 * len(np.unique(codes[key])):
                level_run = _typical_run(finer)
            is_nested, finest = finest is not runs, finer
            if _typical_run(finer) >= _LONG_RUN / 4:
                runs = finer
            elif not is_nested:  # where the key starts again, so does a run
                steps = np.sign(np.diff(codes[key]))
                restarts = np.r_[0, np.cumsum((np.diff(runs) != 0) | (steps == -np.sign(steps.sum())))]
                runs = restarts if _typical_run(restarts) >= _LONG_RUN / 4 else runs
    if finest is not runs:  # what is worked out from a key, as an hour is from a time, seldom turns round
        turns = [np.count_nonzero(np.diff(steps[steps != 0] > 0)) for steps in np.diff(codes[others])]
        others = [column for column, count in zip(others, turns, strict=True) if count > 0.1 * len(runs)]
    return _Sorting(others, runs, level_run, is_nested)


def _is_tally(codes: Integers) -> bool:
    """Whether each distinct row is simply written out as many times as it was counted."""
    firsts = codes[:, np.r_[True, np.diff(codes).any(axis=0)]]
    return firsts.shape[1] < 0.7 * codes.shape[1] and np.unique(firsts, axis=1).shape == firsts.shape


def _roughness(ranks: Doubles, runs: Integers, lag: int) -> Doubles:
    """Each column's mean second difference within the runs, but for a few jumps, as between two sorted tables."""
    bends = np.abs(ranks[:, 2 * lag :] - 2 * ranks[:, lag:-lag] + ranks[:, : -2 * lag])
    bends = bends[:, runs[2 * lag :] == runs[: -2 * lag]]
    return np.asarray(np.minimum(bends, 4 * bends.mean(axis=1, keepdims=True)).mean(axis=1) + 1e-9)


def _turn_length(ranks: Doubles) -> int:
    """How many series take turns, as walkers or the devices of a log do."""
    n_rows = ranks.shape[1]
    power = np.square(np.abs(np.fft.rfft(ranks - ranks.mean(axis=1, keepdims=True), 2 * n_rows))).sum(axis=0)
    lags = np.arange(max(min(n_rows // _LONG_RUN, _MOST_WALKERS), 1) + 1)
    covariances = np.fft.irfft(power)[lags] / (n_rows - lags)
    spreads = covariances[0] - covariances[1:]
    return 1 + int(np.argmax(spreads <= max(1.5 * spreads.min(), spreads.min())))


def find_order(
    ties: Sequence[Ties], rows: Integers, categories: Collection[int], keys: Collection[int]
) -> Order | None:
    """With the `rows` in this order. No stretch holds most rows of a level of the `keys`, which fresh rows share."""
    if (n_rows := len(ties[0].codes)) < _FEWEST_ROWS:
        return None
    head_codes = np.array([own.codes[rows[:_MOST_ROWS]] for own in ties])
    others, runs, level_run, is_nested = _find_sorting(head_codes, keys)
    columns = [ties[i] for i in others if i not in categories and len(ties[i].values) >= _FEWEST_VALUES]
    if not columns or level_run < _LONG_RUN or _is_tally(head_codes):
        return None
    ranks = np.array([own.ranks[rows] for own in columns])
    head, shares = ranks[:, :_MOST_ROWS], np.array([1 - own.counts.max() / n_rows for own in columns])
    for lag in sorted({1, _turn_length(head)} - {int(is_nested)}):
        runs = runs * (lag == 1)
        longest = _typical_run(runs) / 4
        far = max(int(min(_FAR, len(runs) / 25, longest / lag)), 2)
        ratios = _roughness(head, runs, far * lag) / _roughness(head, runs, lag)
        is_dependent = ratios > np.maximum(_ROUGHER, 1 + _DOUBT / np.sqrt(len(runs) * shares))
        if np.log(ratios[is_dependent]).sum() > _LEAST_NATS:
            lags = lag * 2 ** np.arange(max(int(np.log2(longest / lag)), 0) + 1)
            curve = np.array([np.log(_roughness(head[is_dependent], runs, own)).mean() for own in lags.tolist()])
            memory = lags[np.argmax(curve > curve.max() - 0.1)]
            length = min(_MEMORIES * memory, n_rows / _FEWEST_STRETCHES, level_run / 5)
            return Order(rows, ranks[is_dependent], lag, length)
    return None
