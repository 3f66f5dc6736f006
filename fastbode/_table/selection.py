"""Choose the features that a link reads, by forward selection in a linear fit to a few functions of its target."""

from typing import NamedTuple

import numpy as np

from fastbode_kernels.layout import Floats, Integers

from .encoding import Encoded
from .margins import SCORE_VIEW

MOST_ROWS = 4096
_MOST_STATES = 48  # of a target
_WAVE_FAVOUR = 0.5  # a wave must explain twice as much as another feature, since it generalises less
_MOST_TIMES = 2  # the count asked for, while more features still tell
_MANY_TELLING = 12
_SIGNIFICANCE, _LEAST_LEFT = 2.0, 0.01
_RIDGE, _WHITENING_RIDGE = 0.02, 0.1
_DOUBTED_ROWS = 200  # the correlations of so few are largely chance, which a new row will not follow


class Selection(NamedTuple):
    sources: Integers
    whitener: Floats  # mixes the first few of them for training, and the network's first layer then absorbs it


def _targets(rows: Encoded, link: int, count: int) -> Floats:
    """[function, row], of unit length."""
    margin, (targets, states) = rows.encoder.margins[link], rows.lessons(SCORE_VIEW, link)
    x, states, parts = np.clip(targets[0, :count], -4, 4), states[:count], []
    if margin.has_number and (is_number := states == 0).any():
        x = 2.5 * x if margin.column.is_circular else x  # a turn is 1
        shapes = np.array([x, np.abs(x), np.sin(2.5 * x), np.cos((2.5 if margin.column.is_circular else 3.5) * x)])
        parts.append((shapes - shapes[:, is_number].mean(axis=1, keepdims=True)) * is_number)
    parts.append(states == np.argsort(-margin.state_shares)[1:_MOST_STATES, None])
    y = np.concatenate(parts, dtype=np.float32)
    y -= y.mean(axis=1, keepdims=True)
    return y / np.sqrt(np.einsum("in,in->i", y, y) + 1)[:, None]


class Selector:
    """For one order of the links, from rows of equal weight."""

    def __init__(self, rows: Encoded, n_rows: int, whitens: bool) -> None:
        encoder, self._rows, self._n_rows, self._whitens = rows.encoder, rows, n_rows, whitens
        features = rows.features[SCORE_VIEW][:, :n_rows]
        self._features = features - features.mean(axis=1, keepdims=True)
        self._gram, self._favours = self._features @ self._features.T, np.ones(len(features), np.float32)
        self._columns = np.repeat(np.arange(len(encoder.starts) - 1), np.diff(encoder.starts))
        self._choices = dict[tuple[int, int], tuple[Integers, Integers]]()
        for start, margin in zip(encoder.starts, encoder.margins, strict=False):
            if margin.has_number and not margin.column.is_circular:
                self._favours[start + 2 : start + encoder.per_number] = _WAVE_FAVOUR

    def _choose(self, link: int, count: int) -> tuple[Integers, Integers]:
        """At least `count` features, and those of them that explain more than chance would."""
        if (size := self._rows.encoder.starts[link]) <= count:
            return np.arange(size), np.arange(0)
        cross = self._features[:size] @ _targets(self._rows, link, self._n_rows).T
        left, favours = np.diag(self._gram)[:size].copy(), self._favours[:size].copy()
        ridges, factors = _RIDGE * left + 1, np.empty((min(_MOST_TIMES * count, size), size), np.float32)
        # What a feature would explain by chance is a chi-square, as a share of what is left.
        dof, unexplained, chosen, telling = cross.shape[1], 1.0, list[int](), list[int]()
        chance = (dof + _SIGNIFICANCE * (2 * dof) ** 0.5 + _SIGNIFICANCE**2) / self._n_rows
        for step in range(len(factors)):
            gains = (np.einsum("ij,ij->i", cross, cross) + 1e-9) / (left + ridges)
            best = int((gains * favours).argmax())
            if gains[best] * favours[best] > chance * max(unexplained, _LEAST_LEFT):
                telling.append(best)
            elif step >= count:
                break
            chosen.append(best)
            unexplained -= gains[best] / dof
            root = np.sqrt(left[best] + ridges[best])
            factors[step] = own = (self._gram[best, :size] - factors[:step, best] @ factors[:step]) / root
            cross -= own[:, None] * (cross[best] / root)
            left, favours[best] = np.maximum(left - own * own, 0), -1
        return np.array(chosen), np.array(telling, int)

    def select(self, view: int, link: int, count: int) -> Selection:
        """A column with many telling levels brings all the others, which may matter in ways that are not linear."""
        if (link, count) not in self._choices:
            self._choices[link, count] = self._choose(link, count)
        chosen, telling = self._choices[link, count]
        is_whole = np.bincount(self._columns[telling], minlength=link) >= _MANY_TELLING
        others = np.setdiff1d(np.flatnonzero(is_whole[self._columns[: self._rows.encoder.starts[link]]]), chosen)
        # The whitener takes out the features' correlations, and leaves each its size.
        features = self._rows.features[view][chosen if self._whitens else [], : self._n_rows]
        gram = features @ features.T / self._n_rows
        sizes = np.sqrt(np.diag(gram)) + 1e-3
        values, vectors = np.linalg.eigh(gram / np.outer(sizes, sizes))
        ridge = _WHITENING_RIDGE + _DOUBTED_ROWS / self._n_rows
        root = vectors * np.sqrt((1 + ridge) / (np.maximum(values, 0) + ridge)) @ vectors.T
        return Selection(np.r_[chosen, others], (root * sizes / sizes[:, None]).astype(np.float32))
