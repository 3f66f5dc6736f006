"""Marginal densities of one or two columns, from a model's draws, among the rows that have values there."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from fastbode_kernels.layout import Doubles

from .._core.devices import open_device
from .._core.limits import inside, no_limits
from .._data.rows.sample import weighted
from .._mixture.mixture import Mixture
from .._mixture.scoring import draw_base, log_base
from .._mixture.search import MixtureSearch
from ._layout import bulk_span
from ._subjects import Data, Subject

_FEWEST, _FOR_MIXTURE, _MOST, _MOST_VALUES = 100, 100_000, 400_000, 8_000_000  # draws
_SMOOTHING = np.array([0.06, 0.03, 0.015])  # of the axis
_NOISE = 2.5  # standard errors, at which half of a difference is believed
_BLUR = 0.025  # of the axis, over which a point mass is spread
_MOST_SLOPES = 16  # components whose slope is tried
_FINEST = 1500  # nodes on each axis
_NODES_ACROSS = 3  # for each standard deviation of a ridge; at 1, an outline's tips break off


class Surface(NamedTuple):
    """A density of two columns at the nodes of a mesh, and the heights above which given shares of it lie."""

    x: Doubles
    y: Doubles
    values: Doubles
    heights: Doubles


def _ridge_slope(points: Doubles, mixture: Mixture) -> float:
    """The slope along which the points line up most thinly, or 0 if that gains under a factor of e."""
    largest = mixture.scale_matrices[np.argsort(-mixture.weights)[:_MOST_SLOPES]]
    x, y = (points - points.mean(axis=0)).T
    slopes = [0.0, (x * y).sum() / (x * x).sum(), *(largest[:, 0, 1] / largest[:, 0, 0])]
    gaps = [np.diff(np.quantile(y - slope * x, np.linspace(0.02, 0.98, 33))) for slope in slopes]
    entropies = np.log(np.maximum(gaps, 1e-300)).mean(axis=1)
    return float(slopes[entropies.argmin()]) if entropies.min() < entropies[0] - 1 else 0.0


def _nodes(values: Doubles, low: float, high: float, size: int) -> Doubles:
    """From low to high, with half of them placed where the values are, and so thinning out in the tails."""
    knots = np.quantile(values[(values >= low) & (values <= high)], np.linspace(0, 1, 65))
    centre, scale = knots[32], knots[48] - knots[16]
    first, last = np.arcsinh((np.array([low, high]) - centre) / scale)
    even = centre + scale * np.sinh(np.linspace(first, last, size))
    at = np.union1d(even, knots)
    ranks = np.interp(at, even, np.linspace(0, 1, size)) + np.interp(at, knots, np.linspace(0, 1, len(knots)))
    return np.clip(np.interp(np.linspace(0, 2, size), ranks, at), low, high)


def _mesh_size(mixture: Mixture, slope: float, spreads: Doubles, least: int) -> int:
    """Enough nodes for the thinnest visible ridge that the shear leaves slanting."""
    shear = np.array([[1.0, 0.0], [-slope, 1.0]]) / spreads[:, None]
    matrices = shear @ mixture.scale_matrices[mixture.weights >= min(0.01, mixture.weights.max())] @ shear.T
    widths = np.sqrt(np.abs(np.linalg.det(matrices)) / np.einsum("kii->ki", matrices).max(axis=1))
    return int(np.clip(_NODES_ACROSS / max(widths.min(), 1e-9), least, _FINEST))


def _ratio(found: Doubles, counts: Doubles, scale: float) -> Doubles:
    """The smooth ratio of one histogram to `scale` times another. Finer detail is added where it exceeds the noise."""
    from scipy.ndimage import gaussian_filter

    ratio = np.full(found.shape, found.sum() / counts.sum() / scale)
    for sigma in len(found) * _SMOOTHING:
        top, bottom = (gaussian_filter(grid, sigma, mode="constant") for grid in (found, scale * counts * ratio))
        cells = (3.5 * sigma) ** found.ndim  # that the filter averages
        top, bottom = cells * top + 1, cells * bottom + 1
        surprise = (top - bottom) ** 2 / np.maximum(top, bottom) / (1 + scale * ratio)
        ratio *= (top / bottom) ** (surprise**2 / (surprise**2 + _NOISE**4))
    return ratio


class Grids:
    """One set of draws, for any number of marginals. The axes have room for `share` of the mass."""

    def __init__(self, subject: Subject, columns: list[int], share: float = 0.99, data: Data | None = None) -> None:
        self._subject, self._share = subject, share
        self._draws = subject.draws(min(_MOST, _MOST_VALUES // subject.density.dim), data)
        self.layouts = {column: subject.layout(column) for column in columns}
        self.spans: dict[int, tuple[float, float]] = {}
        for column, layout in self.layouts.items():
            for other in columns:
                if len(self._present([column, other])) < _FEWEST:
                    labels = subject.label(*dict.fromkeys([column, other]))
                    raise ValueError(f"{labels}: hardly any row has no gap here, so there is no density to draw")
            self.spans[column] = layout.span(layout.without_far_masses(self._present([column])[:, 0]), share)

    def _present(self, columns: list[int]) -> Doubles:
        points = self._draws[:, columns]
        return points[~np.isnan(points).any(axis=1)]

    def _spread(self, column: int, values: Doubles) -> Doubles:
        """Each value becomes a random point of its cell, and a point mass gets a width that can be seen."""
        layout, (low, high) = self.layouts[column], self.spans[column]
        is_mass = np.any([layout.holds(values, mass) for mass in layout.listed], axis=0)
        widths = np.maximum(layout.step, is_mass * _BLUR * (high - low))
        return values + widths * np.random.default_rng(column).uniform(-0.5, 0.5, len(values))

    def _rough_mixture(self, columns: list[int], points: Doubles) -> Mixture:
        """The points are mirrored in any bound near them, since a mixture would ripple at an edge."""
        few, rng = points[:_FOR_MIXTURE].copy(), np.random.default_rng(0)
        for values, column in zip(few.T, columns, strict=True):
            ends = [end for end in self.layouts[column].limits if end in self.spans[column]]
            picks = rng.integers(len(ends) + 1, size=len(few))
            for index, end in enumerate(ends):
                values[picks == index] = 2 * end - values[picks == index]
        training, held_out = map(weighted, np.array_split(few, [len(few) * 3 // 4]))
        search = MixtureSearch(training, held_out, no_limits(len(columns)), open_device(), rng)
        search.average(n_bagged=4)
        return search.mixture

    def masses(self, column: int) -> dict[float, float]:
        """The point masses that `curve` leaves out, with their shares."""
        layout, values, (low, high) = self.layouts[column], self._present([column])[:, 0], self.spans[column]
        masses = [mass for mass in layout.masses(values) if not (layout.has_stairs(low, high) and low < mass < high)]
        return {mass: float(layout.holds(values, mass).mean()) for mass in masses}

    def curve(self, column: int, size: int) -> tuple[Doubles, Doubles]:
        layout, (low, high), values = self.layouts[column], self.spans[column], self._present([column])[:, 0]
        x, total = low + (high - low) / size * (np.arange(size) + 0.5), len(values)
        if layout.has_stairs(low, high):
            cells, wanted = np.sort(layout.cells(values)), layout.cells(x)
            return x, (np.searchsorted(cells, wanted, "right") - np.searchsorted(cells, wanted)) / total / layout.step
        for mass in self.masses(column):
            values = values[~layout.holds(values, mass)]
        if len(values) < _FEWEST:
            return x, np.zeros(size)
        points = self._spread(column, values)[:, None]
        pdf = self._pdf([column], points, self._rough_mixture([column], points), np.eye(1), size)
        return x, pdf(x[:, None]) * (len(values) / total)

    def surface(self, pair: Sequence[int], shares: Sequence[float], size: int) -> Surface:
        """The mesh is sheared along the density's ridge, which would slip between the nodes of a square one.

        The heights come from the draws, so they do not depend on the mesh.
        """
        columns, (across, up) = list(pair), (self.spans[column] for column in pair)
        points = np.stack([*map(self._spread, columns, self._present(columns).T)], axis=1)
        few, mixture = points[:10_000], self._rough_mixture(columns, points)
        slope = _ridge_slope(few, mixture)
        pdf = self._pdf(columns, points, mixture, np.array([[1.0, 0.0], [-slope, 1.0]]), size)
        offsets, corners = few[:, 1] - slope * few[:, 0], np.subtract.outer(up, slope * np.array(across))
        size = _mesh_size(mixture, slope, np.ptp([across, bulk_span(offsets)], axis=1), size)
        x, y = np.meshgrid(_nodes(few[:, 0], *across, size), _nodes(offsets, corners.min(), corners.max(), size))
        y = np.clip(y + slope * x, *up)
        values = pdf(np.stack([x.ravel(), y.ravel()], axis=1)).reshape(x.shape)
        return Surface(x, y, values, np.quantile(pdf(points[:50_000]), 1 - np.array(shares)))

    def _pdf(
        self, columns: list[int], points: Doubles, mixture: Mixture, shear: Doubles, size: int
    ) -> Callable[[Doubles], Doubles]:
        """Exact if no column is integrated out.

        Otherwise it is a rough mixture's density, times the ratio of the points to the mixture's own draws nearby.
        Only that ratio is smoothed, so ridges stay sharp and nothing sags at a bound.
        """
        if len(columns) == self._subject.density.dim and self._subject.is_exact:
            return lambda at: np.reshape(self._subject.density.pdf(at[:, np.argsort(columns)]), -1)

        from scipy.ndimage import map_coordinates

        device, shape, n_draws = open_device(), (size,) * len(columns), 4 * _MOST
        draws = device.download(draw_base(mixture, n_draws, device, np.random.default_rng(1)))
        low, high = np.transpose([bulk_span(values, self._share) for values in shear @ points[:50_000].T])

        def cells(at: Doubles) -> Doubles:
            """The outermost cells take in all that lies beyond them."""
            return np.clip((at @ shear.T - low) / (high - low) * size, 0.5, size - 0.5).T

        def binned(at: Doubles) -> Doubles:
            flat = np.ravel_multi_index(tuple(cells(at).astype(np.int64)), shape)
            return np.bincount(flat, minlength=size ** len(columns)).astype(np.float64).reshape(shape)

        # Draws beyond a bound would halve the ratio beside it.
        counts = binned(draws[inside(draws, np.transpose([self.layouts[column].limits for column in columns]))])
        ratio = _ratio(binned(points), counts, len(points) / n_draws)
        return lambda at: np.exp(log_base(mixture, device, at)) * map_coordinates(ratio, cells(at) - 0.5, order=1)
