"""Marginal densities of one or two columns on a grid, quickly enough for pictures."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from fastbode_kernels.layout import Doubles

from .._core.checks import MAX_COMPONENTS
from .._core.limits import inside
from .._core.weights import resample
from .._mixture.conditionals import marginal
from .._mixture.mixture import Mixture, blend
from .coverage import Covering
from .density import Density, importance_sample, parts

_FOR_RANGES, _FOR_MARGINALS = 100_000, 400_000  # draws
_MOST_VALUES = 12_000_000
_SMOOTHING = 0.008  # of the axis
_USUAL_SHARE = 0.99  # that the axes have room for
_MOST_SLOPES = 16  # components whose slope is tried
_MOST_SHARP = MAX_COMPONENTS // 2  # components, so that two such mixtures can be blended
_FINEST = 1500  # nodes on each axis
_NODES_ACROSS = 3  # for each standard deviation of a ridge; at 1, an outline's tips break off


class Surface(NamedTuple):
    """A density of two columns at the nodes of a mesh, and the heights above which given shares of it lie."""

    x: Doubles
    y: Doubles
    values: Doubles
    heights: Doubles


def bulk_span(values: Doubles, share: float = _USUAL_SHARE) -> tuple[float, float]:
    """A range that holds nearly all of a light-tailed column, and the bulk of a heavy-tailed one."""
    tail = 1 - max(share, _USUAL_SHARE)
    first, low, high, last = np.quantile(values, [tail / 10, 0.03, 0.97, 1 - tail / 10])
    margin, most = (high - low) * np.array([0.08, 0.6]) * np.log(tail) / np.log(1 - _USUAL_SHARE)
    return float(max(first - margin, low - most)), float(min(last + margin, high + most))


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


class Grids:
    """One set of weighted draws, for any number of marginals. The axes have room for `share` of the mass.

    They are importance draws, because their cost does not depend on how often rejection accepts.
    """

    def __init__(self, density: Density, share: float = _USUAL_SHARE) -> None:
        size = min(_FOR_RANGES if density.dim == 1 else _FOR_MARGINALS, _MOST_VALUES // density.dim)
        self._density, self._share = density, share
        self._points, self._weights, self._proposal = importance_sample(density, size, np.random.default_rng(0))
        rng = np.random.default_rng(0)
        self._picks = rng.permutation(resample(self._weights, _FOR_RANGES, rng))
        self.limits = parts(density).schema.limits
        self._spans: dict[int, tuple[float, float]] = {}

    def span(self, column: int) -> tuple[float, float]:
        if column not in self._spans:
            low, high = np.clip(bulk_span(self._points[self._picks, column], self._share), *self.limits[:, column])
            self._spans[column] = float(low), float(high)
        return self._spans[column]

    def curve(self, column: int, size: int) -> tuple[Doubles, Doubles]:
        low, high = self.span(column)
        x = low + (high - low) / size * (np.arange(size) + 0.5)
        return x, self._marginal([column], np.eye(1), size)(x[:, None])

    def surface(self, pair: Sequence[int], shares: Sequence[float], size: int) -> Surface:
        """The mesh is sheared along the density's ridge, which would slip between the nodes of a square one.

        The heights come from the draws, so they do not depend on the mesh.
        """
        columns = list(pair)
        points, base = self._points[:, columns][self._picks], marginal(self._density.base, columns)
        few, (across, up) = points[:10_000], (self.span(column) for column in columns)
        slope = _ridge_slope(few, base)
        pdf = self._marginal(columns, np.array([[1.0, 0.0], [-slope, 1.0]]), size)
        offsets, corners = few[:, 1] - slope * few[:, 0], np.subtract.outer(up, slope * np.array(across))
        size = _mesh_size(base, slope, np.ptp([across, bulk_span(offsets)], axis=1), size)
        x, y = np.meshgrid(_nodes(few[:, 0], *across, size), _nodes(offsets, corners.min(), corners.max(), size))
        y = np.clip(y + slope * x, *up)
        values = pdf(np.stack([x.ravel(), y.ravel()], axis=1)).reshape(x.shape)
        return Surface(x, y, values, np.quantile(pdf(points), 1 - np.array(shares)))

    def _reference(self, columns: list[int]) -> tuple[Mixture, Doubles, float]:
        """A mixture that covers the marginal, draws of it, and the smoothing that their noise needs.

        A proposal's own draws are best, since their noise cancels, but truncated ones have no closed form.
        """
        proposal, base, points = self._proposal, self._density.base, self._points[:, columns]
        if not isinstance(proposal, Covering):
            return marginal(proposal, columns), points, _SMOOTHING
        kept = np.argsort(-proposal.shares)[:_MOST_SHARP]
        parts = (base.means[kept], base.scale_matrices[kept], base.df[kept])
        sharp = marginal(Mixture(proposal.shares[kept] + 1e-300, *parts), columns)
        if not np.isfinite(self.limits).any() and len(kept) == len(base.weights):
            if proposal.rest is None:
                return sharp, points, _SMOOTHING
            if len(proposal.rest.weights) <= _MOST_SHARP:
                shares = [1 - proposal.rest_share, proposal.rest_share]
                return blend([sharp, marginal(proposal.rest, columns)], shares), points, _SMOOTHING
        points = points[self._picks]
        spread = np.atleast_2d(np.cov(points.T))
        broad = Mixture([1], [points.mean(axis=0)], [spread + np.diag(1e-9 * np.diag(spread))], df=5)
        reference = blend([sharp, broad], [0.5, 0.5])
        return reference, Density(reference, [], []).rvs(len(self._points), random_state=0), 2.5 * _SMOOTHING

    def _marginal(self, columns: list[int], shear: Doubles, size: int) -> Callable[[Doubles], Doubles]:
        """Exact if no column is integrated out.

        Otherwise it is a reference's density, in closed form, times the mean weight of the draws nearby.
        Only that factor is smoothed, so the base's detail stays sharp and nothing sags at a bound.
        """
        if len(columns) == self._density.dim:
            return lambda points: np.reshape(self._density.pdf(points[:, np.argsort(columns)]), -1)

        from scipy.ndimage import gaussian_filter, map_coordinates

        reference, draws, smoothing = self._reference(columns)
        points, shape = self._points[:, columns], (size,) * len(columns)
        low, high = np.transpose([bulk_span(values, self._share) for values in shear @ points[self._picks].T])

        def cells(points: Doubles) -> Doubles:
            """The outermost cells take in all that lies beyond them."""
            return np.clip((points @ shear.T - low) / (high - low) * size, 0.5, size - 0.5).T

        def binned(points: Doubles, weights: Doubles | None) -> Doubles:
            flat = np.ravel_multi_index(tuple(cells(points).astype(np.int64)), shape)
            return np.bincount(flat, weights, size ** len(columns)).astype(np.float64).reshape(shape)

        # Draws beyond a bound have no weight, and would halve the mean beside it.
        counts = binned(draws[inside(draws, self.limits[:, columns])], None)
        masses = binned(points, self._weights * len(points))
        # Where draws are few, the factor leans on a wider average, by about 10 draws' worth.
        factor = np.zeros(shape)
        for sigma, doubt in ((5 * smoothing * size, 1.0), (smoothing * size, 10.0)):
            top, bottom = (gaussian_filter(grid, sigma, mode="constant") for grid in (masses, counts))
            prior = doubt / (3.5 * sigma) ** len(columns)
            factor = (top + prior * factor) / (bottom + prior)
        pdf = Density(reference, [], []).pdf
        return lambda points: np.reshape(pdf(points), -1) * map_coordinates(factor, cells(points) - 0.5, order=1)
