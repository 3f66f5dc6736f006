"""The table model's marginal densities of one or two columns, among the rows that have values there."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastbode_kernels.layout import Doubles

from .._joint.grids import Surface, bulk_span

_FEWEST = 100  # draws
_MOST_STAIRS = 100  # steps across an axis. More are smoothed, as a real column is.
_MASS_AT_AN_END, _MASS_WITHIN = 0.05, 0.2  # of the rows, to be drawn apart. Lesser spikes would leave holes.
_BLUR = 0.01  # of the axis, over which contours spread a point mass
_RIDGE = 0.3  # of a column's spread. Points that keep closer to a line get a mesh that is sheared along it.


class Layout(NamedTuple):
    """Where a column's values may lie."""

    low: float = -math.inf
    high: float = math.inf
    step: float = 0.0
    origin: float = 0.0
    listed: Doubles = np.empty(0)  # values with a probability of their own

    def cells(self, values: Any) -> Any:
        return np.rint((values - self.origin) / self.step)

    def span(self, values: Doubles, share: float = 0.99) -> tuple[float, float]:
        """The bulk, in whole cells."""
        low, high = bulk_span(values, share)
        if not low < high:
            low, high = values.min(), values.max()
        if self.step:
            ends = self.cells(np.clip([low, high], values.min(), values.max())) + np.array([-0.5, 0.5])
            low, high = self.origin + self.step * ends
        elif not low < high:
            low, high = low - max(abs(low), 1) / 2, high + max(abs(high), 1) / 2
        low, high = np.clip([low, high], self.low - self.step / 2, self.high + self.step / 2)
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


def _edges(values: Doubles, size: int) -> Doubles:
    """Cells over all the values, which narrow where those crowd and widen in the tails."""
    knots = np.quantile(values, np.linspace(0, 1, 17))
    centre, scale = knots[8], knots[12] - knots[4]
    first, last = np.arcsinh((knots[[0, -1]] - centre) / scale)
    even = centre + scale * np.sinh(np.linspace(first, last, 200))
    at = np.union1d(even, knots)
    ranks = np.interp(at, even, np.linspace(0, 2, len(even))) + np.interp(at, knots, np.linspace(0, 1, len(knots)))
    return np.interp(np.linspace(0, 3, size + 1), ranks, at)


def _ridge_slope(x: Doubles, y: Doubles) -> float:
    """From the quartiles, which heavy tails do not move; or 0 if the points lie along no line."""

    def spread(values: Doubles) -> float:
        return float(np.ptp(np.quantile(values, [0.25, 0.75])))

    ratio = spread(y) / spread(x)
    slope = ratio * (spread(y + ratio * x) ** 2 - spread(y - ratio * x) ** 2) / (2 * spread(y)) ** 2
    return slope if spread(y - slope * x) < _RIDGE * spread(y) else 0.0


class DrawGrids:
    """The counterpart of the joint model's `Grids`. With `logpdf`, a picture of all the columns is exact."""

    def __init__(
        self,
        draws: Doubles,
        layouts: dict[int, Layout],
        share: float,
        logpdf: Callable[[Doubles], Doubles] | None,
        label: Callable[..., str],
    ) -> None:
        self._draws, self._layouts, self._logpdf = draws, layouts, logpdf
        self.limits = np.tile([[-np.inf], [np.inf]], draws.shape[1])
        self._spans: dict[int, tuple[float, float]] = {}
        for column, layout in layouts.items():
            for other in layouts:
                if len(self._present([column, other])) < _FEWEST:
                    labels = label(*dict.fromkeys([column, other]))
                    raise ValueError(f"{labels}: hardly any row has no gap here, so there is no density to draw")
            self.limits[:, column] = layout.low - layout.step / 2, layout.high + layout.step / 2
            self._spans[column] = layout.span(layout.without_far_masses(self._present([column])[:, 0]), share)

    def _present(self, columns: list[int]) -> Doubles:
        points = self._draws[:, columns]
        return points[~np.isnan(points).any(axis=1)]

    def _spread(self, column: int, values: Doubles) -> Doubles:
        """Each value becomes a random point of its cell, and a point mass gets a width that can be seen."""
        layout, (low, high) = self._layouts[column], self.span(column)
        is_mass = np.any([layout.holds(values, mass) for mass in layout.listed], axis=0)
        widths = np.maximum(layout.step, is_mass * _BLUR * (high - low))
        return values + widths * np.random.default_rng(column).uniform(-0.5, 0.5, len(values))

    def span(self, column: int) -> tuple[float, float]:
        return self._spans[column]

    def masses(self, column: int) -> dict[float, float]:
        """The point masses that `curve` leaves out, with their shares."""
        layout, values = self._layouts[column], self._present([column])[:, 0]
        low, high = self.span(column)
        masses = [mass for mass in layout.masses(values) if not (layout.has_stairs(low, high) and low < mass < high)]
        return {mass: float(layout.holds(values, mass).mean()) for mass in masses}

    def curve(self, column: int, size: int) -> tuple[Doubles, Doubles]:
        from scipy.ndimage import gaussian_filter1d

        layout, (low, high), values = self._layouts[column], self.span(column), self._present([column])[:, 0]
        edges, total = np.linspace(low, high, size + 1), len(values)
        x = (edges[1:] + edges[:-1]) / 2
        if self._logpdf and self._draws.shape[1] == 1:
            return x, np.exp(self._logpdf(x[:, None]))
        if layout.has_stairs(low, high):
            cells, wanted = np.sort(layout.cells(values)), layout.cells(x)
            return x, (np.searchsorted(cells, wanted, "right") - np.searchsorted(cells, wanted)) / total / layout.step
        for mass in self.masses(column):
            values = values[~layout.holds(values, mass)]
        heights = np.histogram(self._spread(column, values), edges)[0] / total / np.diff(edges)
        return x, gaussian_filter1d(heights, 0.007 * size * (200_000 / total) ** 0.2)

    def surface(self, pair: Sequence[int], shares: Sequence[float], size: int) -> Surface:
        from scipy.ndimage import gaussian_filter

        points = self._present(list(pair))
        x, y = (self._spread(column, values) for column, values in zip(pair, points.T, strict=True))
        slope, is_exact = _ridge_slope(x, y), self._draws.shape[1] == 2
        size = size if self._logpdf and is_exact else int(np.clip(len(x) ** 0.4, 16, size))
        sheared = x, y - slope * x
        edges = [_edges(values, size) for values in sheared]
        middles = [np.r_[own[0], (own[1:-2] + own[2:-1]) / 2, own[-1]] for own in edges]
        across, up = np.meshgrid(*middles, indexing="ij")
        up = up + slope * across
        if self._logpdf and is_exact:
            nodes = np.stack([across.ravel(), up.ravel()], axis=1)[:, np.argsort(pair)]
            values = np.exp(self._logpdf(nodes)).reshape(across.shape)
            found = np.exp(self._logpdf(self._draws[:50_000]))
        else:
            places = tuple(np.searchsorted(own[1:-1], values) for own, values in zip(edges, sheared, strict=True))
            masses = np.bincount(places[0] * size + places[1], minlength=size**2).reshape(size, size) / len(x)
            top, bottom = (gaussian_filter(grid, 1.5) for grid in (masses, np.outer(*map(np.diff, edges))))
            values = top / bottom
            found = values[places]
        return Surface(across, up, values, np.quantile(found, 1 - np.array(shares)))
