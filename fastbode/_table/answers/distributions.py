"""One column's distribution in each of many rows, given that it is not a gap."""

from typing import NamedTuple

import numpy as np

from fastbode_kernels.layout import Doubles

from ..model.marginals import SCORES, Marginal


def interpolate(x: Doubles, known: Doubles, values: Doubles) -> Doubles:
    """`np.interp` in each row. Where `known` is level at x, the first of its values counts."""
    low, high, row = np.zeros(x.shape, np.intp), np.full(x.shape, known.shape[1] - 1), np.arange(len(x))[:, None]
    for _ in range(known.shape[1].bit_length()):
        is_past = known[row, middle := (low + high) // 2] < x
        low, high = np.where(is_past, middle, low), np.where(is_past | (middle == low), high, middle)
    along = np.clip((x - known[row, low]) / np.maximum(known[row, high] - known[row, low], 1e-300), 0, 1)
    return values[row, low] + along * (values[row, high] - values[row, low])


def score_ends(marginal: Marginal, x: Doubles) -> tuple[Doubles, Doubles, Doubles]:
    """The numbers' lower and upper scores, and the log of their width or slope."""
    middles, halves, log_sizes = (part[SCORES].reshape(x.shape) for part in marginal.transformed(x.ravel()))
    return middles - halves, middles + halves, log_sizes


class Distributions(NamedTuple):
    """The number's distribution function is linear in its score between the edges. Queries are [row, any]."""

    marginal: Marginal
    listed: Doubles  # [row, listed value]
    edges: Doubles  # [row, edge], ascending scores
    totals: Doubles  # the number's mass below each edge

    @classmethod
    def of_draws(cls, marginal: Marginal, x: Doubles, weights: Doubles, n_edges: int) -> "Distributions":
        """One more effective draw, spread as the column is, keeps a rare level's probability above 0."""
        from scipy.special import ndtr

        n_listed, row = len(marginal.listed.values), np.arange(len(x))[:, None]
        listed, extra = np.zeros((len(x), n_listed)), np.einsum("np,np->n", weights, weights)[:, None]
        if n_listed:
            index, is_listed = (each.reshape(x.shape) for each in marginal.nearest_listed(x.ravel()))
            listed.reshape(-1)[:] = np.bincount(
                (row * n_listed + index).ravel(), (weights * is_listed).ravel(), listed.size
            )
            weights = weights * ~is_listed
        if not marginal.has_number:
            listed = listed + marginal.is_category * extra * (marginal.listed.shares + marginal.listed.spares)
            return cls(marginal, listed / listed.sum(axis=1, keepdims=True), *np.zeros((2, len(x), 0)))
        low, high, _ = score_ends(marginal, x)
        order = np.argsort(scores := low + (high - low) * ((np.arange(x.shape[1]) + 0.5) * 0.618034 % 1), axis=1)
        weights, totals = weights[row, order], np.cumsum(weights[row, order], axis=1)
        shares = ndtr(np.linspace(-3.5, 3.5, n_edges))
        edges = interpolate(shares * totals[:, -1:], totals - weights / 2, scores[row, order])
        return cls(marginal, listed, edges, np.r_[0, shares[1:-1], 1] * totals[:, -1:])

    def _numbers(self, scores: Doubles) -> Doubles:
        return self.marginal.number_at(SCORES, scores)

    def _number_below(self, y: Doubles) -> Doubles:
        if not self.marginal.has_number:
            return np.zeros(y.shape)
        step, y = self.marginal.column.step, self.marginal.last_up_to(np.clip(y, -1e100, 1e100))
        masses = interpolate(score_ends(self.marginal, y)[1], self.edges, self.totals)
        return np.where(y < self.marginal.limits[0] - step / 2, 0, masses)

    def cdf(self, y: Doubles) -> Doubles:
        values, below = self.marginal.listed.values, np.cumsum(np.c_[np.zeros(len(y)), self.listed], axis=1)
        counts = np.searchsorted(values - 2e-7 * np.abs(values) * (values % 1 != 0), y, "right")
        return np.minimum(self._number_below(y) + np.take_along_axis(below, counts, axis=1), 1)

    def ppf(self, q: Doubles) -> Doubles:
        values, row, q = self.marginal.listed.values, np.arange(len(q))[:, None], np.clip(q, 1e-12, 1 - 1e-12)
        if not len(values):
            return self._numbers(interpolate(q, self.totals, self.edges))
        before = np.cumsum(np.c_[np.zeros(len(q)), self.listed], axis=1)
        tops = before[:, 1:] + self._number_below(np.broadcast_to(values, self.listed.shape))
        passed = np.array([np.searchsorted(own, each) for own, each in zip(tops, q, strict=True)]).reshape(q.shape)
        index = np.minimum(passed, len(values) - 1)
        if not self.marginal.has_number:
            return values[index]
        is_listed = (passed < len(values)) & (q > (tops - self.listed)[row, index])
        return np.where(
            is_listed, values[index], self._numbers(interpolate(q - before[row, passed], self.totals, self.edges))
        )

    def mean(self) -> Doubles:
        """On a circle, the direction of the mean point."""
        column = self.marginal.column
        values = np.broadcast_to(self.marginal.listed.values, self.listed.shape)
        masses = self.listed
        if self.marginal.has_number:
            middles = self._numbers(self.edges[:, 1:] / 2 + self.edges[:, :-1] / 2)
            values, masses = np.c_[values, middles], np.c_[masses, np.diff(self.totals, axis=1)]
        if not column.is_circular:
            return np.einsum("np,np->n", values, masses)
        radian = (column.high - column.low) / (2 * np.pi)
        return column.low + radian * (
            np.angle((masses * np.exp(1j * (values - column.low) / radian)).sum(axis=1)) % (2 * np.pi)
        )

    def best(self) -> Doubles:
        """The likeliest level, or the median. A circle is cut opposite its mean."""
        column, half = self.marginal.column, np.full((len(self.listed), 1), 0.5)
        if self.marginal.is_category:
            return (self.listed * (self.marginal.listed.shares > 0)).argmax(axis=1).astype(np.float64)
        if column.is_circular:
            period = column.high - column.low
            half = (half + self.cdf(column.low + (self.mean()[:, None] - column.low + period / 2) % period)) % 1
        return self.ppf(half)[:, 0]

    def draw(self, uniforms: Doubles) -> Doubles:
        seen = self.listed * (self.marginal.listed.shares > 0)
        shares = uniforms * (1 - (self.listed - seen).sum(axis=1, keepdims=True))
        return self._replace(listed=seen).ppf(shares)
