"""The limits that a column plainly keeps, and the orders between columns."""

import math
from collections.abc import Sequence

import numpy as np

from fastbode_kernels.layout import Doubles

from ..._data.kinds.field import Field
from ..._data.resolution.recording import Recording
from ..model.marginals import Marginal
from ..model.rules import Limit

_FEWEST_ROWS, _FEWEST_FOR_ORDERS = 30, 100
_EDGE_ROWS = 12  # that show whether a column ends at an edge, or fades out
_EDGE_HEIGHT = 0.3  # of the density before it
_PILE, _FEWEST_PILED = 4, 8  # times as many rows as the next values have, and rows
_ROUND = sorted(first * 10.0**power for first in (1, 2, 5) for power in range(-3, 10))
_TURNS = 24, 60, 90, 180, 360
_FAR_TYPE = 100  # ranges of the column, from which no draw reaches the end of its dtype
_CHANCE_BREAKS = 0.05  # of the rows, which would break an order if the columns were unrelated


def _ends_sharply(x: Doubles, end: float) -> bool:
    """Whether sorted values come up to an upper end without fading."""
    usual = min(np.ptp(x), 2 * (x[-1] - np.median(x))) / len(x)
    return bool((end - x[-1 - _EDGE_ROWS]) * _EDGE_HEIGHT < _EDGE_ROWS * usual)


def cut_ends(marginal: Marginal, x: Doubles) -> list[float]:
    """A real column's limits that cut through its bulk. One that a skewed column piles up against is no such cut."""
    if not marginal.is_smooth or len(x := np.sort(x[:20_000])) < _FEWEST_ROWS:
        return []
    sides = zip((-1, 1), marginal.limits, strict=True)
    return [
        end
        for sign, end in sides
        if _ends_sharply(sign * x[::sign], sign * end) and abs(end - x.mean()) > 1.2 * x.std()
    ]


def _top(x: Doubles, recording: Recording, is_storable: bool) -> float:
    """A value on which the rows pile up, or a round one that they reach without fading. `x` is sorted."""
    values, counts = np.unique(x[-len(x) // 2 :], return_counts=True)
    n_top, n_next = counts[-1], counts[-4:-1].mean() if len(counts) > 1 else 0
    # Among scattered values that each have many rows, as the prices of a few products do, the greatest is no limit.
    is_dense = len(values) > 1 and values[-1] - values[-2] < 1.5 * recording.step
    if n_top >= max(_FEWEST_PILED, (_EDGE_HEIGHT if is_dense else _PILE) * n_next, len(x) / 1000) and is_storable:
        return float(x[-1])
    spacing = (x[-1] - x[-1 - _EDGE_ROWS] + recording.step) / _EDGE_ROWS
    near = [end for own in (*_ROUND, *_TURNS) for end in (own, -own) if 0 <= end - x[-1] <= 5 * spacing]
    is_apart = abs(x[-1]) > 2 * _EDGE_ROWS * spacing  # from 0, which would explain the edge as well
    return min(near) if is_apart and near and _ends_sharply(x, x[-1] + recording.step) else math.inf


def _whole_of(x: Doubles) -> float:
    """1 for shares, and 100 for marks or percentages that come near it."""
    if 0.5 < x[-1] <= 1:
        return 1.0
    near, before = np.count_nonzero(x > 95), np.count_nonzero((x > 90) & (x <= 95))
    is_reached = x[-1] == 100 or len(np.unique(x[x > 95])) >= 3
    return 100.0 if x[-1] <= 100 and is_reached and near >= max(3, 0.2 * before) else math.inf


def find_limits(x: Doubles, ends: tuple[float, float], recording: Recording, field: Field) -> tuple[float, float]:
    """`x` is a sample of the column without its gaps, and `ends` are the extremes of all its rows."""
    reach, (low, high) = _FAR_TYPE * (ends[1] - ends[0]), field.limits()
    lows, highs = [low if ends[0] - low < reach else -math.inf], [high if high - ends[1] < reach else math.inf]
    if field.has_true_zero():
        lows.append(0.0)
    if field.has_true_zero() and recording.has_number and len(x := np.sort(x)) >= _FEWEST_ROWS:
        first, last = (recording.common is None or end in recording.common for end in x[[0, -1]])
        lows.append(-_top(-x[::-1], recording, first))
        highs += _top(x, recording, last), _whole_of(x) if x[0] >= 0 else math.inf
    return max(own for own in [*lows, -math.inf] if own <= ends[0]), min(
        own for own in [*highs, math.inf] if own >= ends[1]
    )


def _binds(room: Doubles) -> bool:
    """Whether the rows come so near to the limit, or lean away from it so much, that a model would cross it."""
    usual = np.median(room[room > 0])
    return bool((room <= usual / 8).sum() >= _EDGE_ROWS or (room > 2.5 * usual).sum() >= 2 * _EDGE_ROWS)


def find_orders(rows: Doubles, columns: Sequence[int], fields: Sequence[Field]) -> dict[int, list[Limit]]:
    """Those that no row breaks, and that many would by chance. Times are compared with times, in seconds."""
    found: dict[int, list[Limit]] = {column: [] for column in columns}
    scales, origins = np.reshape([fields[column].axis() for column in columns], (-1, 2)).T
    is_time = np.array([fields[column].kind == "time" for column in columns])
    x = np.ascontiguousarray(rows[:, list(columns)].T) * scales[:, None] + origins[:, None]
    for low, own in enumerate(x):
        is_possible = ~(x[:, :64] < own[:64]).any(axis=1) & (is_time == is_time[low])
        for high in np.flatnonzero(is_possible).tolist():
            room = (room := x[high] - own)[room == room]
            if len(room) < _FEWEST_FOR_ORDERS or room.min() < 0 or not room.any():
                continue
            n_chance = np.count_nonzero(np.random.default_rng(0).permutation(x[high]) < own)
            if n_chance >= max(_CHANCE_BREAKS * len(room), _FEWEST_ROWS) and _binds(room):
                for first, second in ((low, high), (high, low)):
                    scale, offset = scales[second] / scales[first], (origins[second] - origins[first]) / scales[first]
                    found[columns[first]].append(Limit(columns[second], first == low, float(scale), float(offset)))
    return found
