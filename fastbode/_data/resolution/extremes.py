"""Find the few values that lie far beyond all of a column's others."""

import numpy as np

from fastbode_kernels.layout import Doubles

FEW_STEPS = 3.0  # of a count, which are no jump


def _last_before_a_jump(ordered: Doubles, most: int, unit: float) -> float:
    """The greatest value, but for up to `most` that pass the others by over half of their range, and by over `unit`."""
    most = min(most, len(ordered) // 4)
    top = ordered[-most - 1 :]
    ranges = top[:-1] - ordered[most]
    # Above a constant, as with an amount that is seldom paid, the values' own range is the only scale.
    is_jump = np.diff(top) > np.maximum(np.where(ranges > 0, ranges, top[-1] - top[1:]) / 2, unit)
    return float(top[np.r_[is_jump, True].argmax()])


def inner_range(ordered: Doubles, most: int, unit: float) -> tuple[float, float]:
    return -_last_before_a_jump(-ordered[::-1], most, unit), _last_before_a_jump(ordered, most, unit)
