"""A mixture of the first columns in one view, which is an expert in each of their links."""

import itertools
import math
from collections.abc import Iterable, Sequence

import numpy as np

from fastbode_kernels.layout import Doubles, Floats, Integers
from fastbode_kernels.links import Distances, LinkDevice, Prefixes

from .._core import checks
from .._mixture.mixture import Mixture, packed_base
from . import noise
from .encoding import Encoded, Slopes
from .margins import RAW_VIEW, SCORE_VIEW, Margin

_NO_END = -1e12  # the reach of a floor's cell


def may_be_mixed(margin: Margin) -> bool:
    return margin.has_number and margin.n_states == 1 and margin.column.is_free


def count_mixed(margins: Iterable[Margin]) -> int:
    """The leading links, which mixtures may serve."""
    return len([*itertools.takewhile(may_be_mixed, margins)])


def _logistic_shapes(df: Doubles) -> tuple[Doubles, Doubles]:
    """The slope and bend with which a logistic meets Student's t at 0.7 and 2.5, or at 1.5 if its tails are heavier."""
    from scipy.special import logit, stdtr

    near, middle, far = (-logit(stdtr(df, -z)) / z for z in (0.7, 1.5, 2.5))
    bend = (far - near) / (2.5**2 - 0.7**2)
    return np.where(bend > 1e-4, near - bend * 0.7**2, middle), np.where(bend > 1e-4, bend, 0.0)


class Conditionals:
    def __init__(self, view: int, mixture: Mixture, margins: Sequence[Margin]) -> None:
        from scipy.special import gammaln

        self.view, self.mixture, self.dim = view, mixture, mixture.dim
        self._has_cells = np.array([margin.has_cells for margin in margins[: self.dim]])
        base, counts = packed_base(mixture), np.arange(1, mixture.dim + 1)[:, None]
        df = np.where(np.isinf(mixture.df), 1.0, mixture.df)
        excess = np.isfinite(mixture.df) * (gammaln((df + counts) / 2) - gammaln(df / 2) - counts / 2 * np.log(df / 2))
        # A raw column's units would cost float32 its digits, so the heights are relative to the widest deviations.
        deviations = np.einsum("kii->ik", base.factors)
        self.units = deviations.max(axis=1, keepdims=True) * math.sqrt(math.tau)
        heights = excess - np.cumsum(np.log(deviations * math.sqrt(math.tau) / self.units), axis=0)
        heights = (np.log(mixture.weights) + np.r_[heights, 0 * heights[:1]]) / math.log(2)
        shapes = np.zeros((self.dim, len(df), 3))
        for link in np.flatnonzero(self._has_cells):
            shapes[link].T[:] = (
                self.units[link] / deviations[link],
                *_logistic_shapes(np.minimum(mixture.df + link, 1e6)),
            )
        self.prefixes = Prefixes(base, checks.frozen(heights, np.float32), checks.frozen(shapes, np.float32))

    def reaches(self, rows: Encoded, link: int) -> Floats:
        cells = rows.cells[link]
        if cells.reaches is None:
            return np.zeros((2, rows.n_rows), np.float32)
        reaches = (cells.reaches[self.view] / self.units[link]).astype(np.float32)
        if cells.is_floor is not None:
            reaches[0, cells.is_floor] = _NO_END
        return reaches

    def in_units(self, logs: Doubles, rows: Encoded, link: int) -> Doubles:
        if (slopes := rows.cells[link].slopes) is None:
            return logs
        return logs + (np.log(slopes / self.units[link]) if self.view == SCORE_VIEW else -np.log(self.units[link]))

    def logs(self, device: LinkDevice, rows: Encoded) -> list[Doubles]:
        """Each link's log-density, or its cell's log-probability."""
        points = rows.centred[self.view, : self.dim]
        if self._has_cells.any():
            reaches = np.stack([self.reaches(rows, link) for link in range(self.dim)])
            logs = device.conditionals(self.prefixes, points, reaches)
        else:
            logs = np.diff(device.marginals(self.prefixes, points), axis=0, prepend=0)
        return [self.in_units(own, rows, link) for link, own in enumerate(logs)]

    def add_slopes(self, device: LinkDevice, rows: Encoded, by_logs: Doubles, slopes: Slopes) -> None:
        points, by_marginals = rows.centred[self.view, : self.dim], -np.diff(by_logs, axis=0, append=0)
        marginals = device.marginals(self.prefixes, points)
        slopes.centred[self.view, : self.dim] += device.marginal_slopes(self.prefixes, points, marginals, by_marginals)
        if self.view != RAW_VIEW:
            slopes.score_log_slopes[: self.dim] += by_logs


class Unfolding:
    """A mixture's state while rows are drawn, one column after another."""

    def __init__(self, expert: Conditionals, rows: Encoded, keys: noise.Keys) -> None:
        self.expert, self.rows, self._keys, weights = expert, rows, keys, expert.mixture.weights
        self._distances: Distances = None
        self._picked = np.zeros(rows.n_rows, np.float32)
        self._picks: Integers = np.searchsorted(np.cumsum(weights[:-1]), noise.uniforms(keys, noise.COMPONENT))

    def draw(self, link: int, which: Integers, uniforms: Doubles) -> Doubles:
        expert, picks, encoder = self.expert, self._picks[which], self.rows.encoder
        whiteners, df = expert.prefixes.base.whiteners[picks, link], expert.mixture.df[picks]
        earlier = np.einsum("ni,in->n", whiteners[:, :link], self.rows.centred[expert.view, :link][:, which])
        if encoder.margins[link].has_cells:
            (_, slope, bend), odds = (
                expert.prefixes.shapes[link, picks].T.astype(float),
                np.log(uniforms / (1 - uniforms)),
            )
            size = np.sqrt(slope / (3 * np.maximum(bend, 1e-12)))  # the cubic's one real root, by Cardano's formula
            z = 2 * size * np.sinh(np.arcsinh(1.5 * odds / (slope * size)) / 3)
        else:
            z = noise.student(uniforms, noise.uniforms(self._keys[which], noise.ANGLE, link), df + link)
        z *= np.sqrt((1 + self._picked[which] / df) / (1 + link / df))
        value = (z - earlier - whiteners[:, -1]) / whiteners[:, link] + encoder.centres[expert.view, link]
        return encoder.margins[link].number_at(expert.view, value)

    def advance(self, device: LinkDevice, link: int) -> Doubles:
        """Take in the column that has just been added, and return its log-density."""
        expert, rows, uniforms = self.expert, self.rows, noise.uniforms(self._keys, noise.COMPONENT, link + 1)
        points, reaches = rows.centred[expert.view, : expert.dim], expert.reaches(rows, link)
        logs, self._picks, self._picked, self._distances = device.next_conditional(
            expert.prefixes, points, reaches, link, self._distances, uniforms.astype("f4")
        )
        return expert.in_units(logs, rows, link)
