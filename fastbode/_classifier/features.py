"""A network's input map, and its fit to some rows."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastbode_kernels import layout
from fastbode_kernels.layout import Doubles, Floats

from .._core import checks
from .._data.bulk import find_bulk
from .._data.scores import knot_shares

FEATURES = (*layout.FEATURE_NAMES, "scores")
MAX_KNOTS = 256
_SCORE_KNOTS, _MOST_ROWS = 32, 50_000


@dataclasses.dataclass(frozen=True, eq=False)
class InputMap:
    """From a point to a network's features, as `fastbode_kernels.layout` defines it."""

    kind: int
    columns: Doubles  # [D, 3]
    table: Floats  # empty, [D, D] or [D, 2, K]

    @classmethod
    def standardising(cls, kind: int, centre: Doubles, scale: Doubles, table: ArrayLike = ()) -> "InputMap":
        columns = np.stack([np.arange(len(centre)), centre, 1 / scale], axis=1)
        return cls(kind, checks.frozen(columns), checks.frozen(table, np.float32))

    @classmethod
    def identity(cls, dim: int) -> "InputMap":
        return cls.standardising(layout.RAW, np.zeros(dim), np.ones(dim))

    @property
    def dim(self) -> int:
        """The columns that it reads, which excludes those that a conditional fixed."""
        return int((self.columns[:, layout.SOURCE] >= 0).sum())

    @property
    def n_knots(self) -> int:
        return self.table.shape[2] if self.kind == layout.HATS else 0

    @property
    def n_features(self) -> int:
        return len(self.columns) * (1, 2, 2 + 2 * layout.OCTAVES, self.n_knots)[self.kind]

    def given(self, values: dict[int, float]) -> "InputMap":
        """The map of the remaining columns, once some are fixed."""
        columns = self.columns.copy()
        for column in columns:
            source = int(column[layout.SOURCE])
            if source in values:
                column[layout.SOURCE] = -1
                column[layout.CENTRE] -= values[source]
            elif source >= 0:
                column[layout.SOURCE] -= sum(fixed < source for fixed in values)
        return InputMap(self.kind, checks.frozen(columns), self.table)


def distinct_maps(given: Sequence[InputMap]) -> tuple[list[InputMap], list[int]]:
    """The input maps that differ, and which of them each given one is. A shared one is read only once."""
    maps: list[InputMap] = []
    by_content: dict[tuple[int, bytes, bytes], int] = {}
    by_identity: dict[InputMap, int] = {}
    for input_map in dict.fromkeys(given):
        key = (input_map.kind, input_map.columns.tobytes(), input_map.table.tobytes())
        by_identity[input_map] = by_content.setdefault(key, len(maps))
        if len(by_content) > len(maps):
            maps.append(input_map)
    return maps, [by_identity[input_map] for input_map in given]


class NormalScores(NamedTuple):
    """Each column's normal score, linear between some quantiles and flat beyond them.

    That is a weighted sum of hats. So a network trains on the scores, and its first layer is then rewritten for hats,
    which every device and export has.
    """

    hats: InputMap
    scores: Doubles  # [D, K], at the knots

    @classmethod
    def of(cls, rows: Doubles) -> "NormalScores":
        from scipy.special import ndtri

        ordered = np.sort(rows[:: -(-len(rows) // _MOST_ROWS)].T)
        dim, size = ordered.shape
        places = [0, *(knot_shares(size, _SCORE_KNOTS - 3) * (size - 1)).round().astype(int), -1]
        (centre, scale), (knots, scores) = np.empty((2, dim)), np.empty((2, dim, _SCORE_KNOTS))
        for column, values in enumerate(ordered):
            # Float32 is finest near 0, so 0 goes where the rows are densest. A column may then span many powers of 10.
            quantiles = np.unique(values[places])
            gaps = np.diff(quantiles) if len(quantiles) > 1 else np.ones(1)
            centre[column], scale[column] = quantiles[gaps.argmin()], max(np.sort(gaps)[(len(gaps) - 1) // 2], 1e-100)
            z = np.clip((values - centre[column]) / scale[column], -layout.Z_LIMIT, layout.Z_LIMIT)
            z = z.round(20).astype(np.float32)  # so that no inverse gap overflows
            # Tied values share their middle rank, and the knots that they leave over lie beyond the rows.
            own = np.unique(z[places])
            ranks = (np.searchsorted(z, own) + np.searchsorted(z, own, "right")) / (2 * size)
            knots[column] = np.append(own, (own[-1] + 1) * np.arange(2, _SCORE_KNOTS - len(own) + 2))
            scores[column] = np.interp(knots[column], own, ndtri(ranks))
        return cls(InputMap.standardising(layout.HATS, centre, scale, _with_inverse_gaps(knots)), scores)

    def __call__(self, rows: Doubles) -> Doubles:
        z = (rows - self.hats.columns[:, layout.CENTRE]) * self.hats.columns[:, layout.INVERSE_SCALE]
        return np.stack([*map(np.interp, z.T, self.hats.table[:, 0], self.scores)], axis=1)

    def for_hats(self, weights: Floats, width: int) -> Floats:
        """The weights of a network on the scores, whose first layer is so wide, as those of an equal one on hats."""
        first, rest = np.split(weights, [len(self.scores) * width])
        return np.append(self.scores[:, :, None] * first.reshape(-1, 1, width), rest).astype(np.float32)

    def for_scores(self, weights: Floats, width: int) -> Floats:
        """The inverse of `for_hats`."""
        first, rest = np.split(weights, [self.scores.size * width])
        sums = np.einsum("jk,jkw->jw", self.scores, first.reshape(*self.scores.shape, width))
        return np.append(sums / np.square(self.scores).sum(axis=1, keepdims=True).clip(1e-30), rest).astype(np.float32)


def _with_inverse_gaps(knots: NDArray[Any]) -> NDArray[Any]:
    return np.stack([knots, 1 / np.diff(knots, append=np.inf)], axis=1)


def fit_input_map(features: str, rows: Doubles) -> InputMap | NormalScores:
    if features == "scores":
        return NormalScores.of(rows)
    kind, bulk = layout.FEATURE_NAMES.index(features), find_bulk(rows)
    table: ArrayLike = ()
    if kind == layout.HATS:
        table = _knots((rows[:: -(-len(rows) // _MOST_ROWS)] - bulk.centre) / bulk.scale)
    elif kind != layout.RAW:
        values, vectors = np.linalg.eigh(bulk.covariance / np.outer(bulk.scale, bulk.scale))
        # An eigenvector's sign is arbitrary, and must not flip when the data change by a rounding error.
        table = vectors * np.where(vectors[0] < 0, -1, 1) / np.sqrt(np.maximum(values, 1e-8))
    return InputMap.standardising(kind, bulk.centre, bulk.scale, table)


def _knots(z: Doubles) -> Doubles:
    """Up to 48 knots in each column, nudged apart where values tie, and their inverse gaps.

    They are quantiles, and one just beyond each end, which lets the learner cut the density off at a hard edge.
    """
    size = int(np.clip(math.sqrt(len(z)) / 2, 8, 48))
    inner = np.quantile(np.clip(z, -1e6, 1e6), np.linspace(0, 1, size - 2), axis=0)
    margins = (inner[[1, -2]] - inner[[0, -1]]) * min(0.5, 3 * size / len(z))
    knots = np.vstack([inner[0] - margins[0], inner, inner[-1] - margins[1]]).T.astype(np.float32)
    for knot in range(1, size):
        knots[:, knot] = np.maximum(knots[:, knot], knots[:, knot - 1] + 1e-5 * (1 + np.abs(knots[:, knot - 1])))
    return _with_inverse_gaps(knots)
