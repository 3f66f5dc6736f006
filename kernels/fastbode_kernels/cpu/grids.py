"""Grids that adapt to a density of one number, with one for each row.

A grid is [point, field]: a cell's two ends, or a point twice, and then the log-density there under each member. The
density is nearly log-linear between two points, and its curvature there says how far to trust that.
"""

import math

import numpy as np
from numba import float64, int64
from numba.extending import register_jitable

from ..compiling import plain_kernel
from ..layout import Doubles, Integers
from .signatures import reads, writes

_LOW, _HIGH, _LOGS = range(3)
_OPTIMISM = 3.0  # a peak may stand so many times as far above its highest point as that does above its neighbours
_STEEP = 2.0  # nats between those, from which a peak is not yet resolved


@register_jitable
def _insert(grid: Doubles, count: int, new: Doubles) -> int:
    place = count
    while place and grid[place - 1, _LOW] > new[_LOW]:
        place -= 1
    if place and grid[place - 1, _LOW] == new[_LOW]:
        return count
    for index in range(count, place - 1, -1):
        for field in range(len(new)):
            grid[index, field] = grid[index - 1, field] if index > place else new[field]
    return count + 1


@register_jitable
def _measure(grid: Doubles, field: int, out: Doubles) -> tuple[float, float]:
    """Write each point's log-height, the mass of the gap after it, and minus its curvature. Return the unit and sum."""
    count, top, total = len(grid), -1e300, 0.0
    for i in range(count):
        top = max(top, grid[i, field])
    before = span = 0.0
    for i in range(count):
        height, gap = max(grid[i, field] - top, -500.0), 0.0
        out[0, i], out[1, i], out[2, i] = height, 0.0, 0.0
        if i + 1 < count:
            rise, gap = max(grid[i + 1, field] - top, -500.0) - height, grid[i + 1, _LOW] - grid[i, _HIGH]
            run = gap + (grid[i, _HIGH] - grid[i, _LOW] + grid[i + 1, _HIGH] - grid[i + 1, _LOW]) / 2
            fall = max(abs(rise), 1e-9)
            out[1, i] = gap * math.exp(height + max(rise, 0.0)) * -math.expm1(-fall) / fall if gap > 1e-13 else 0.0
            out[2, i] = 2 * (before - rise / run) / (run + span) if i else 0.0
            before, span = rise / run, run
        total += out[1, i] + (grid[i, _HIGH] - grid[i, _LOW]) * math.exp(height)
    return top, total + 1e-300


@register_jitable
def _add_errors(grid: Doubles, parts: Doubles, total: float, errors: Doubles) -> None:
    heights, masses, bends = parts[0, :], parts[1, :], parts[2, :]
    for i in range(len(grid) - 1):
        gap, peak = grid[i + 1, _LOW] - grid[i, _HIGH], i + 1 if heights[i + 1] > heights[i] else i
        above, below = gap * gap / 8 * max(bends[i], bends[i + 1]), -gap * gap / 8 * min(bends[i], bends[i + 1])
        left, right = heights[max(peak - 1, 0)], heights[min(peak + 1, len(grid) - 1)]
        drop = heights[peak] - min(left, right)
        if 0 < peak < len(grid) - 1 and max(left, right) <= heights[peak] and drop > _STEEP:
            above = max(above, _OPTIMISM * drop)
        errors[i] += min(masses[i] / total * max(math.expm1(min(above, 500.0)), min(below, 1.0)), 1.0)


@plain_kernel(writes(3), writes(1, int64), reads(1, int64), reads(3), float64, writes(2))
def refine(grids: Doubles, counts: Integers, rows: Integers, new: Doubles, tolerance: float, out: Doubles) -> None:
    """Add each row's `new` points, and write where to look next: NaN if its mass is right to the tolerance."""
    parts, errors, shares = np.empty((3, grids.shape[1])), np.empty(grids.shape[1]), np.empty(grids.shape[1])
    for place, row in enumerate(rows):
        for point in range(new.shape[1]):
            counts[row] = _insert(grids[row], counts[row], new[place, point])
        grid, error = grids[row, : counts[row]], 0.0
        for i in range(len(grid)):
            errors[i] = shares[i] = 0.0
        for field in range(_LOGS, grid.shape[1]):
            _add_errors(grid, parts, _measure(grid, field, parts)[1], errors)
        for i in range(len(grid)):
            error += errors[i] / (grid.shape[1] - _LOGS)
        for point in range(out.shape[1]):
            out[place, point], worst = math.nan, 0
            for i in range(len(grid) - 1):
                worst = i if errors[i] * (shares[worst] + 1) ** 3 > errors[worst] * (shares[i] + 1) ** 3 else worst
            shares[worst] += 1
        point = 0
        for i in range(len(grid) - 1 if error > tolerance else 0):
            for step in range(1, int(shares[i]) + 1):
                out[place, point] = grid[i, _HIGH] + (grid[i + 1, _LOW] - grid[i, _HIGH]) * step / (shares[i] + 1)
                point += 1


@plain_kernel(reads(3), reads(1, int64), writes(2), writes(3), writes(2))
def integrate(grids: Doubles, counts: Integers, edges: Doubles, masses: Doubles, log_totals: Doubles) -> None:
    """Each point gives a cell and the two halves of a gap. The masses, [member, row, part], start as 0 and sum to 1."""
    parts = np.empty((3, grids.shape[1]))
    for row in range(len(grids)):
        grid, last = grids[row, : counts[row]], counts[row] - 1
        for i in range(edges.shape[1]):
            point, after = min(i // 3, last), min(i // 3 + 1, last)
            middle = (grid[point, _HIGH] + grid[after, _LOW]) / 2
            edge = middle if i % 3 == 2 else grid[point, i % 3]
            edges[row, i] = max(edge, edges[row, i - 1]) if i else edge
        for member in range(len(masses)):
            own, top, total = masses[member, row], _measure(grid, _LOGS + member, parts)[0], 1e-300
            for i in range(len(grid)):
                own[3 * i] = (grid[i, _HIGH] - grid[i, _LOW]) * math.exp(parts[0, i])
                if i < last:  # the lesser curvature, since the other may come of a jump
                    bend = max(min(parts[2, i], parts[2, i + 1]), 0.0) + min(max(parts[2, i], parts[2, i + 1]), 0.0)
                    bulge = min(max((grid[i + 1, _LOW] - grid[i, _HIGH]) ** 2 * bend / 12, -0.2), 0.2)
                    ratio = math.exp((parts[0, i + 1] - parts[0, i]) / 2)
                    own[3 * i + 1] = parts[1, i] * math.exp(bulge) / (1 + ratio)
                    own[3 * i + 2] = own[3 * i + 1] * ratio
            for mass in own:
                total += mass
            for i in range(len(own)):
                own[i] /= total
            log_totals[member, row] = top + math.log(total)


@plain_kernel(reads(2), reads(2), writes(2, int64))
def count_below(known: Doubles, x: Doubles, out: Integers) -> None:
    """`np.searchsorted` in each row."""
    for row in range(len(x)):
        for place in range(x.shape[1]):
            low, high = 0, known.shape[1]
            while low < high:
                middle = (low + high) // 2
                low, high = (middle + 1, high) if known[row, middle] < x[row, place] else (low, middle)
            out[row, place] = low
