"""The limits that a column plainly keeps, and the orders between columns."""

import math
from collections.abc import Sequence

import numpy as np

from fastbode_kernels.layout import Doubles

from ..._data.kinds.field import Field
from ..._data.resolution.recording import Recording
from ..model.marginals import Marginal
from ..model.rules import Limit

_FEWEST_ROWS = 30
_EDGE_ROWS = 12  # that show whether a column ends at an edge, or fades out
_EDGE_HEIGHT = 0.3  # of the density before it
_MANY_ROWS = 1000  # With fewer, a tail that fades may pass for an edge, and a false limit costs more fresh rows.
_PILE, _FEWEST_PILED = 4, 8  # times as many rows as the next values have, and rows
_ROUND = sorted(first * 10.0**power for first in (1, 2, 5) for power in range(-3, 10))
_TURNS = 23, 24, 31, 59, 60, 90, 180, 255, 359, 360, 366  # where clocks, calendars, angles and bytes end
_FAR_TYPE = 100  # ranges of the column, from which no draw reaches the end of its dtype
_FAR_ROUND = 10  # ranges of the column
_CHANCE_BREAKS, _FEWEST_BREAKS = 0.05, 15  # share and rows, which would break an order if the columns were unrelated


def _edge(x: Doubles, end: float, n_rows: int = _EDGE_ROWS) -> tuple[int, float]:
    """How many sorted values are among the last `n_rows` or tie with them, and how far before the end they start."""
    return len(x) - int(np.searchsorted(x, x[-1 - n_rows], "left")), end - x[-1 - n_rows]


def _ends_sharply(x: Doubles, end: float, height: float = _EDGE_HEIGHT) -> bool:
    """Whether sorted values come up to an upper end without fading."""
    usual, (count, width) = min(np.ptp(x), 2 * (x[-1] - np.median(x))) / len(x), _edge(x, end)
    return bool(width * height < (count - 1) * usual)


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
    if recording.step == 1 and x[-1] > _FAR_ROUND * np.ptp(x):  # years go on, however full the last one is
        return math.inf
    counts = np.unique(x, return_counts=True)[1]
    n_top, n_next = counts[-1], counts[-4:-1].mean() if len(counts) > 1 else 0
    if n_top >= max(_FEWEST_PILED, _PILE * n_next, len(x) / 1000) and is_storable:
        return float(x[-1])
    count, width = _edge(x, x[-1] + recording.step)
    near = [end for own in (*_ROUND, *_TURNS) for end in (own, -own) if 0 <= end - x[-1] <= 5 * width / count]
    # Near 0, that would explain the edge as well. Far from it, a round number is only a place on a scale.
    is_telling = 2 * width < abs(x[-1]) < _FAR_ROUND * np.ptp(x)
    height = _EDGE_HEIGHT * max(_MANY_ROWS / len(x), 1)
    return min(near) if is_telling and near and _ends_sharply(x, x[-1] + recording.step, height) else math.inf


def _whole_of(x: Doubles) -> float:
    """1 for shares, and 100 for marks or percentages that come near it."""
    whole = 1.0 if x[-1] <= 1 else 100.0
    if not (0.5 < x[-1] <= 1 or x[-1] == 100 or len(np.unique(x[x > 95])) >= 3) or x[-1] > whole:
        return math.inf
    near, width = _edge(x, whole, max(len(x) // 20, _EDGE_ROWS))
    before = int(np.count_nonzero(x >= whole - 2 * width)) - near
    # A tail that went on falling so would have had ten rows beyond.
    is_cut = near**2 >= 10 * max(before, near) and near + before < len(x) / 2
    is_filled = x[0] < 0.03 * whole and x[-1] > 0.97 * whole and 0.25 < np.median(x) / whole < 0.75
    return whole if is_cut or is_filled or len(x) >= 2 * _MANY_ROWS else math.inf


def find_limits(x: Doubles, ends: tuple[float, float], recording: Recording, field: Field) -> tuple[float, float]:
    """`x` is a sample of the column without its gaps, and `ends` are the extremes of all its rows."""
    reach, (low, high) = _FAR_TYPE * (ends[1] - ends[0]), field.limits()
    lows, highs = [low if ends[0] - low < reach else -math.inf], [high if high - ends[1] < reach else math.inf]
    if field.has_true_zero():
        lows.append(0.0)
        highs += [0.0] * bool(ends[0] < 0)
    if field.has_true_zero() and recording.has_number and len(x := np.sort(x)) >= _FEWEST_ROWS:
        first, last = (recording.common is None or end in recording.common for end in x[[0, -1]])
        lows.append(-_top(-x[::-1], recording, first))
        highs += _top(x, recording, last), _whole_of(x) if x[0] >= 0 else math.inf
    return max(own for own in [*lows, -math.inf] if own <= ends[0]), min(
        own for own in [*highs, math.inf] if own >= ends[1]
    )


def _binds(room: Doubles) -> bool:
    """Whether the rows come so near to the limit, or lean away from it so much, that a model would cross it."""
    usual, fewest = np.median(room[room > 0]), np.clip(len(room) / 24, 5, _EDGE_ROWS)
    return bool((room <= usual / 8).sum() >= fewest or (room > 2.5 * usual).sum() >= 2 * _EDGE_ROWS)


def find_orders(rows: Doubles, columns: Sequence[int], fields: Sequence[Field]) -> dict[int, list[Limit]]:
    """Those that no row breaks, and that many would by chance. Times are compared with times, in seconds."""
    found: dict[int, list[Limit]] = {column: [] for column in columns}
    scales, origins = np.reshape([fields[column].axis() for column in columns], (-1, 2)).T
    is_time = np.array([fields[column].kind == "time" for column in columns])
    x = np.ascontiguousarray(rows[:, list(columns)].T) * scales[:, None] + origins[:, None]
    holds, is_order = np.zeros((2, len(x), len(x)), bool)
    for low, own in enumerate(x):
        is_possible = ~(x[:, :64] < own[:64]).any(axis=1) & (is_time == is_time[low])
        for high in np.flatnonzero(is_possible).tolist():
            room = (room := x[high] - own)[room == room]
            holds[low, high] = room.any() and room.min() >= 0
            if holds[low, high]:
                n_chance = np.count_nonzero(np.random.default_rng(0).permutation(x[high]) < own)
                is_order[low, high] = n_chance >= max(_CHANCE_BREAKS * len(room), _FEWEST_BREAKS) and _binds(room)
    for middle in range(len(x)):  # which would have no room if the two ends of its chain were drawn the wrong way round
        is_order |= np.outer(is_order[:, middle], is_order[middle]) & holds
    for low, high in np.argwhere(is_order).tolist():
        for first, second in ((low, high), (high, low)):
            scale, offset = scales[second] / scales[first], (origins[second] - origins[first]) / scales[first]
            found[columns[first]].append(Limit(columns[second], first == low, float(scale), float(offset)))
    return found
