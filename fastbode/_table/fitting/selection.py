"""Choose a conditional's features, by forward selection in a linear fit to a few functions of its target."""

from typing import Any, NamedTuple

import numpy as np

from fastbode_kernels.cpu.selecting import select_forward
from fastbode_kernels.layout import Floats, Integers
from fastbode_kernels.table_seam import PADDING

from ..model.marginals import SCORES
from .batch import Batch

MOST_ROWS = 4096
_MOST_STATES = 48  # of a target
_WAVE_FAVOUR = 0.5  # a wave must explain twice as much as another feature, since it generalises less
_MOST_TIMES = 2  # the count asked for, while more features still tell
_MANY_TELLING = 12
_SIGNIFICANCE, _WHITENING_RIDGE = 2.0, 0.1
_DOUBTED_ROWS = 200  # the correlations of so few are largely chance, which a new row will not follow


class Selection(NamedTuple):
    sources: Integers
    whitener: Floats | None  # mixes them for training, and the network's first layer then absorbs it
    gathers: tuple[int, ...]  # conditionals
    n_levels: int  # in those


def _targets(rows: Batch, rank: int, count: int) -> Floats:
    """[function, row], of unit length."""
    marginal, (targets, states, _) = rows.encoder.marginals[rank], rows.lessons(SCORES, rank)
    x, states, parts = np.clip(targets[0, :count], -4, 4), states[:count], []
    if marginal.has_number and (is_number := states == 0).any():
        x = 2.5 * x if marginal.column.is_circular else x  # a turn is 1
        shapes = np.array([x, np.abs(x), np.sin(2.5 * x), np.cos((2.5 if marginal.column.is_circular else 3.5) * x)])
        parts.append((shapes - shapes[:, is_number].mean(axis=1, keepdims=True)) * is_number)
    parts.append(states == np.argsort(-marginal.label_shares)[1:_MOST_STATES, None])
    y = np.concatenate(parts, dtype=np.float32)
    y -= y.mean(axis=1, keepdims=True)
    return y / np.sqrt(np.einsum("in,in->i", y, y) + 1)[:, None]


def _grouped(levels: Integers) -> Any:
    """A sparse [level, row] whose rows have unit length."""
    from scipy.sparse import csr_array

    _, codes, counts = np.unique(levels, return_inverse=True, return_counts=True)
    return csr_array((counts[codes].astype(np.float32) ** -0.5, (codes, np.arange(len(codes)))))


def _tells(groups: Any, targets: Floats) -> bool:
    """Whether the targets differ between the levels by more than chance, as in an analysis of variance."""
    (n_levels, n_rows), sizes = groups.shape, np.einsum("in,in->i", targets, targets)
    excess = np.square(groups @ targets.T).sum() * n_rows - (n_levels - 1) * sizes.sum()
    return bool(excess > _SIGNIFICANCE * np.sqrt(2 * n_levels * (1 - n_levels / n_rows) * np.square(sizes).sum()))


class Selector:
    """For one order of the columns, from rows of equal weight."""

    def __init__(self, rows: Batch, n_rows: int, whitens: bool) -> None:
        encoder, self._rows, self._n_rows, self._whitens = rows.encoder, rows, n_rows, whitens
        features = rows.features[: encoder.starts[-1], :n_rows]
        self._features = features - features.mean(axis=1, keepdims=True)
        self._gram = np.pad(self._features @ self._features.T, (0, -len(features) % PADDING))
        self._favours = np.ones(len(features), np.float32)
        self._columns = np.repeat(np.arange(len(encoder.starts) - 1), np.diff(encoder.starts))
        self._choices = dict[tuple[int, int], tuple[Integers, tuple[int, ...]]]()
        self._groups = {
            rank: _grouped(rows.levels[rank, :n_rows])
            for rank, marginal in enumerate(encoder.marginals)
            if encoder.n_indicators[rank] < marginal.n_states - 1
        }
        for start, marginal in zip(encoder.starts, encoder.marginals, strict=False):
            if marginal.has_number and not marginal.column.is_circular:
                self._favours[start + 2 : start + encoder.per_number] = _WAVE_FAVOUR

    def _choose(self, rank: int, count: int, targets: Floats) -> tuple[Integers, Integers]:
        """At least `count` features, and those of them that explain more than chance would."""
        if (size := self._rows.encoder.starts[rank]) <= count:
            return np.arange(size), np.arange(0)
        cross = np.zeros((len(targets), len(self._gram)), np.float32)
        cross[:, :size] = targets @ self._features[:size].T
        # What a feature would explain by chance is a chi-square, as a share of what is left.
        chance = (len(cross) + _SIGNIFICANCE * (2 * len(cross)) ** 0.5 + _SIGNIFICANCE**2) / self._n_rows
        found = np.full((2, min(_MOST_TIMES * count, size)), -1)
        select_forward(self._gram, cross, self._favours[:size], count, chance, found)
        chosen, is_telling = found[:, found[0] >= 0]
        return chosen, chosen[is_telling > 0]

    def _inputs(self, rank: int, count: int) -> tuple[Integers, tuple[int, ...]]:
        """A column with many telling levels is gathered whole, since the rest may matter in other ways than linear."""
        targets = _targets(self._rows, rank, self._n_rows)
        chosen, telling = self._choose(rank, count, targets)
        is_whole = np.bincount(self._columns[telling], minlength=rank) >= _MANY_TELLING
        gathers = [
            other
            for other, marginal in enumerate(self._rows.encoder.marginals[:rank])
            if (is_whole[other] and marginal.n_states >= _MANY_TELLING)
            or (other in self._groups and _tells(self._groups[other], targets))
        ]
        return chosen, tuple(gathers)

    def select(self, transform: int, rank: int, count: int) -> Selection:
        if (rank, count) not in self._choices:
            self._choices[rank, count] = self._inputs(rank, count)
        chosen, gathers = self._choices[rank, count]
        selection = Selection(
            self._rows.encoder.sources(transform, rank, chosen),
            None,
            gathers,
            self._rows.encoder.table_starts(gathers)[-1],
        )
        if not self._whitens:
            return selection
        # The whitener takes out the features' correlations, and leaves each its size.
        features = self._rows.features[selection.sources[:-1], : self._n_rows]
        gram = features @ features.T / self._n_rows
        sizes = np.sqrt(np.diag(gram)) + 1e-3
        values, vectors = np.linalg.eigh(gram / np.outer(sizes, sizes))
        ridge = _WHITENING_RIDGE + _DOUBTED_ROWS / self._n_rows
        root = vectors * np.sqrt((1 + ridge) / (np.maximum(values, 0) + ridge)) @ vectors.T
        whitener = np.eye(len(selection.sources), dtype=np.float32)
        whitener[:-1, :-1] = root * sizes / sizes[:, None]
        return selection._replace(whitener=whitener)
