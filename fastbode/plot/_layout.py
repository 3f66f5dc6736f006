"""Where a column's values lie on an axis."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastbode_kernels.layout import Doubles

_USUAL_SHARE = 0.99  # that the axes have room for
_MOST_STAIRS = 100  # steps across an axis. More are smoothed, as a real column is.
_MASS_AT_AN_END, _MASS_WITHIN = 0.05, 0.2  # of the rows, to be drawn apart. Lesser spikes would leave holes.


def bulk_span(values: Doubles, share: float = _USUAL_SHARE) -> tuple[float, float]:
    """A range that holds nearly all of a light-tailed column, and the bulk of a heavy-tailed one."""
    tail = 1 - max(share, _USUAL_SHARE)
    first, low, high, last = np.quantile(values, [tail / 10, 0.03, 0.97, 1 - tail / 10])
    margin, most = (high - low) * np.array([0.08, 0.6]) * np.log(tail) / np.log(1 - _USUAL_SHARE)
    return float(max(first - margin, low - most)), float(min(last + margin, high + most))


class Layout(NamedTuple):
    """Where a column's values may lie."""

    low: float = -math.inf
    high: float = math.inf
    step: float = 0.0
    origin: float = 0.0
    listed: Doubles = np.empty(0)  # values with a probability of their own

    @property
    def limits(self) -> tuple[float, float]:
        return self.low - self.step / 2, self.high + self.step / 2

    def cells(self, values: Any) -> Any:
        return np.rint((values - self.origin) / self.step)

    def span(self, values: Doubles, share: float = _USUAL_SHARE) -> tuple[float, float]:
        """The bulk, in whole cells."""
        low, high = bulk_span(values, share)
        if not low < high:
            low, high = values.min(), values.max()
        if self.step:
            ends = self.cells(np.clip([low, high], values.min(), values.max())) + np.array([-0.5, 0.5])
            low, high = self.origin + self.step * ends
        elif not low < high:
            low, high = low - max(abs(low), 1) / 2, high + max(abs(high), 1) / 2
        low, high = np.clip([low, high], *self.limits)
        return float(low), float(high)

    def holds(self, values: Doubles, mass: float) -> NDArray[np.bool_]:
        """Which values are the point mass, whether they were kept in 32 bits or in 64."""
        return np.abs(values - mass) <= min(2e-7 * abs(mass), self.step / 2 or math.inf)

    def has_stairs(self, low: float, high: float) -> bool:
        return high - low <= _MOST_STAIRS * self.step

    def masses(self, values: Doubles) -> list[float]:
        """The point masses that would dwarf the other values, unless the axis has room for each step."""
        if self.has_stairs(*self.span(values)):
            return []
        low, high = np.quantile(values, [0.005, 0.995])
        return [
            mass
            for mass in self.listed.tolist()
            if self.holds(values, mass).mean() >= (_MASS_WITHIN if low < mass < high else _MASS_AT_AN_END)
        ]

    def without_far_masses(self, values: Doubles) -> Doubles:
        """A stand-in such as 9999 would leave no room on the axis for the other values."""
        is_mass = np.any([np.zeros(len(values), bool), *(self.holds(values, m) for m in self.masses(values))], axis=0)
        if is_mass.all():
            return values
        low, high = self.span(values[~is_mass])
        return values[~is_mass | (np.abs(values - (low + high) / 2) < 2 * (high - low))]
