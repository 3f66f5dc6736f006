"""One column's distribution in each of many rows, given that it is not a gap."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastbode_kernels.cpu import grids
from fastbode_kernels.layout import Doubles, Integers

from ..model.marginals import SCORES, Marginal

_ROUNDING = 1e-13  # in scores
_OFF_PATTERN = 0.05  # the width under which a cell, such as a Sunday among working days, is itself a surprise


def count_below(known: Doubles, x: Doubles) -> Integers:
    """`np.searchsorted` in each row."""
    grids.count_below(np.ascontiguousarray(known), np.ascontiguousarray(x), out := np.empty(x.shape, np.int64))
    return out


def interpolate(x: Doubles, known: Doubles, values: Doubles) -> Doubles:
    """`np.interp` in each row. Where `known` is level at x, the first of its values counts."""
    high, row = np.clip(count_below(known, x), 1, known.shape[1] - 1), np.arange(len(x))[:, None]
    start, first = known[row, high - 1], values[row, high - 1]
    with np.errstate(over="ignore"):
        return first + np.clip((x - start) / np.maximum(known[row, high] - start, 1e-300), 0, 1) * (
            values[row, high] - first
        )


def _running(masses: Doubles) -> Doubles:
    """The sums before each column, and then that of all."""
    np.cumsum(masses, axis=1, out=(out := np.zeros((len(masses), masses.shape[1] + 1)))[:, 1:])
    return out


def score_ends(marginal: Marginal, x: Doubles) -> tuple[Doubles, Doubles, Doubles]:
    """The numbers' lower and upper scores, and the log of their width or slope."""
    middles, halves, log_sizes = (part[SCORES].reshape(x.shape) for part in marginal.transformed(x.ravel()))
    return middles - halves, middles + halves, log_sizes


def best_of_draws(marginal: Marginal, x: Doubles, weights: Doubles) -> Doubles:
    """As `Distributions.best`, from [row, draw]."""
    if marginal.column.is_circular:
        return Distributions.of_draws(marginal, x, weights, 65).best()
    row, order = np.arange(len(x))[:, None], np.argsort(x, axis=1)
    x, weights = x[row, order], weights[row, order]
    if not marginal.is_category:
        return x[row, count_below(np.cumsum(weights, axis=1)[:, :-1], np.full((len(x), 1), 0.5))][:, 0]
    totals = _running(weights * ~marginal.is_unseen(x))
    best = x[row[:, 0], (totals[:, 1:] - totals[row, count_below(x, x)]).argmax(axis=1)]
    return np.where(totals[:, -1] > 0, best, marginal.stand_in)


class Distributions(NamedTuple):
    """The number's distribution function is linear in its score between the edges. Queries are [row, any]."""

    marginal: Marginal
    listed: Doubles  # [row, listed value]
    edges: Doubles  # [row, edge], ascending scores
    masses: Doubles  # of the number, between them

    @classmethod
    def joined(
        cls, parts: Sequence[tuple[Integers, "Distributions"]], marginal: Marginal, size: int
    ) -> "Distributions":
        """From those of some rows each, with their places."""
        width = max([2 * marginal.has_number, *(own.edges.shape[1] for _, own in parts)])
        out = cls(
            marginal,
            np.empty((size, len(marginal.listed.values))),
            np.empty((size, width)),
            np.zeros((size, max(width - 1, 0))),
        )
        for places, (_, listed, edges, masses) in parts:
            out.listed[places], out.masses[places, : masses.shape[1]] = listed, masses
            out.edges[places] = edges[:, np.minimum(np.arange(width), edges.shape[1] - 1)]
        return out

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
        return cls(marginal, listed, edges, np.diff(np.r_[0, shares[1:-1], 1]) * totals[:, -1:])

    def _numbers(self, scores: Doubles) -> Doubles:
        return self.marginal.number_at(SCORES, scores)

    def _number_below(self, y: Doubles) -> Doubles:
        if not self.marginal.has_number:
            return np.zeros(y.shape)
        step, y = self.marginal.column.step, self.marginal.last_up_to(np.clip(y, -1e100, 1e100))
        masses = interpolate(score_ends(self.marginal, y)[1], self.edges, _running(self.masses))
        return np.where(y < self.marginal.limits[0] - step / 2, 0, masses)

    def cdf(self, y: Doubles) -> Doubles:
        values, below = self.marginal.listed.values, _running(self.listed)
        counts = np.searchsorted(values - 2e-7 * np.abs(values) * (values % 1 != 0), y, "right")
        return np.minimum(self._number_below(y) + np.take_along_axis(below, counts, axis=1), 1)

    def ppf(self, q: Doubles) -> Doubles:
        values, row, q = self.marginal.listed.values, np.arange(len(q))[:, None], np.clip(q, 1e-12, 1 - 1e-12)
        if not len(values):
            return self._numbers(interpolate(q, _running(self.masses), self.edges))
        before = _running(self.listed)
        tops = before[:, 1:] + self._number_below(np.broadcast_to(values, self.listed.shape))
        passed = count_below(tops, q)
        index = np.minimum(passed, len(values) - 1)
        if not self.marginal.has_number:
            return values[index]
        is_listed = (passed < len(values)) & (q > (tops - self.listed)[row, index])
        return np.where(
            is_listed,
            values[index],
            self._numbers(interpolate(q - before[row, passed], _running(self.masses), self.edges)),
        )

    def mean(self) -> Doubles:
        """On a circle, the direction of the mean point."""
        column = self.marginal.column
        values = np.broadcast_to(self.marginal.listed.values, self.listed.shape)
        masses = self.listed
        if self.marginal.has_number:
            middles = self._numbers(self.edges[:, 1:] / 2 + self.edges[:, :-1] / 2)
            values, masses = np.c_[values, middles], np.c_[masses, self.masses]
        if not column.is_circular:
            return np.einsum("np,np->n", values, masses)
        radian = (column.high - column.low) / (2 * np.pi)
        return column.low + radian * (
            np.angle((masses * np.exp(1j * (values - column.low) / radian)).sum(axis=1)) % (2 * np.pi)
        )

    def _cut(self) -> Doubles | float:
        """The share below the point opposite a circle's mean, from which its quantiles count."""
        column = self.marginal.column
        if not column.is_circular:
            return 0.0
        period = column.high - column.low
        return self.cdf(column.low + (self.mean()[:, None] - column.low + period / 2) % period)

    def quantiles(self, q: Doubles) -> Doubles:
        shares = np.clip(q, 1e-9, 1 - 1e-9) + self._cut()
        return self.ppf(shares - (shares > 1))

    def best(self) -> Doubles:
        """The likeliest level, or the median."""
        if self.marginal.is_category:
            return (self.listed * (self.marginal.listed.shares > 0)).argmax(axis=1).astype(np.float64)
        return self.quantiles(np.full((len(self.listed), 1), 0.5))[:, 0]

    def tails(self, y: Doubles) -> Doubles:
        """The probability of a level that is no likelier than each row's; or twice that of the number's lesser side."""
        marginal, y = self.marginal, np.clip(y, -1e100, 1e100)[:, None]
        if marginal.is_category or (not marginal.has_number and len(marginal.listed.values) <= 2):
            return np.asarray((self.listed * (self.listed <= self._listed_at(y))).sum(axis=1))
        sides = [
            (self.listed * (sign * (y - marginal.listed.values) >= -marginal.tolerances)).sum(axis=1)
            for sign in (1, -1)
        ]
        if marginal.has_number:
            low = score_ends(marginal, y)[0]
            sides[0] += self._number_below(y)[:, 0]
            above = interpolate(-low, -self.edges[:, ::-1], _running(self.masses[:, ::-1]))
            sides[1] += np.where(y > marginal.limits[1] + marginal.column.step / 2, 0, above)[:, 0]
        if marginal.column.is_circular:
            cut = np.ravel(self._cut())
            sides = [(sides[0] - cut) % 1, (sides[1] + cut) % 1]
        widths = marginal.pattern.at(marginal.cell_of(y[:, 0]))[1] if marginal.pattern.period else 1.0
        found = np.minimum(2 * np.minimum(*sides), np.where(np.less(widths, _OFF_PATTERN), widths, 1))
        if marginal.has_number and not marginal.has_cells:  # a number on its row's limit has no side to go by
            found[np.abs(low - self.edges[:, [0, -1]]).min(axis=1) < _ROUNDING] = 1
        found = np.minimum(found, 2 * self._capped(y))
        if marginal.has_number:
            return np.asarray(found)
        spares = np.r_[0, marginal.listed.spares][np.searchsorted(marginal.listed.values, y[:, 0])]  # withheld values'
        return np.where(marginal.nearest_listed(y[:, 0])[1], found, spares)

    def _capped(self, y: Doubles) -> Doubles:
        """The mass that is left under each row's own density. It is small between two modes, as in a tail."""
        marginal, own, numbers = self.marginal, self._listed_at(y), np.zeros(len(y))
        if marginal.has_number:
            (low, high, log_size), places = score_ends(marginal, y), np.arange(self.masses.shape[1])
            ends = low - _ROUNDING, high + _ROUNDING  # edges crowd at the row's own number, with nothing between
            first, last = (np.clip(count_below(self.edges, end) - 1, 0, places[-1]) for end in ends)
            heights = self.masses / np.maximum(np.diff(self.edges), 1e-300)
            height = heights.max(axis=1, where=(places >= first) & (places <= last), initial=0, keepdims=True)
            is_blind = np.ptp(self.edges, axis=1) < _ROUNDING  # as where orders leave a single number
            own = np.where(marginal.is_number(y), height * np.exp(log_size), own)
            lengths, step = np.diff(self._numbers(self.edges)), marginal.column.step
            numbers = np.minimum(self.masses, own * (lengths / step + 1 if step else lengths)).sum(axis=1) + is_blind
            if not step:  # a point mass is above any density
                return np.where(marginal.is_number(y[:, 0]), numbers + self.listed.sum(axis=1), 1)
        return np.asarray(numbers + np.minimum(self.listed, own).sum(axis=1))

    def _listed_at(self, y: Doubles) -> Doubles:
        """Each row's probability of its value, or 0 if that is not listed."""
        if not self.listed.size:
            return np.zeros(y.shape)
        index, is_listed = self.marginal.nearest_listed(y)
        return np.asarray(np.take_along_axis(self.listed, index, axis=1) * is_listed)

    def draw(self, uniforms: Doubles) -> Doubles:
        seen = self.listed * (self.marginal.listed.shares > 0)
        shares = uniforms * (1 - (self.listed - seen).sum(axis=1, keepdims=True))
        return self._replace(listed=seen).ppf(shares)
