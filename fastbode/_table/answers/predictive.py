"""What `TableDensity.predict` returns."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastbode_kernels.layout import Doubles

from ..._core import checks
from ..._data.codec import Codec
from ..._data.io.alignment import aligned
from .distributions import Distributions


class Predictive:
    """One distribution for each row, given that the column is not a gap there.

    As in `scipy.stats`, arguments broadcast against the rows, which are the last axis: `ppf(0.5)` has one value for
    each row, and `ppf([[0.1], [0.9]])` two rows of them. A pandas Series is matched with the rows by its index.
    """

    def __init__(
        self, distributions: Distributions, codec: Codec, column: int, score: Callable[[Doubles], Doubles], index: Any
    ) -> None:
        self._own, self._codec, self._column, self._score = distributions, codec, column, score
        self._index = index if index is not None and len(index) == len(self) else None

    def __len__(self) -> int:
        return len(self._own.listed)

    def __repr__(self) -> str:
        return f"<Predictive of {self._codec.label(self._column)} in {len(self):,} row(s)>"

    def _each(self, function: Callable[[Doubles], Doubles], values: Doubles, name: str) -> Doubles:
        """`function` takes and gives [row, any]."""
        if values.ndim and values.shape[-1] != len(self) and 1 not in (values.shape[-1], len(self)):
            raise ValueError(
                f"{name} has shape {values.shape}, whose last axis is not the {len(self)} rows; to ask every row about "
                f"several values, give them as a column, such as [[0.1], [0.9]]"
            )
        values = np.broadcast_to(values, np.broadcast_shapes(values.shape, (len(self),)))
        return function(values.reshape(-1, len(self)).T).T.reshape(values.shape) if values.size else values.copy()

    def _ordered(self, method: str) -> Distributions:
        if self._own.marginal.is_category:
            raise ValueError(
                f"{self._codec.label(self._column)} is a category, so it has no {method}; use probabilities"
            )
        return self._own

    def _aligned(self, values: Any, name: str) -> Any:
        return aligned(values, self._index, name) if getattr(values, "ndim", 0) == 1 else values

    def _numbers(self, y: Any) -> Doubles:
        numbers = self._codec.numbers(self._column, self._aligned(y, "y"), "y")
        if np.isnan(numbers).any():
            raise ValueError("y holds a gap, and the distributions are those of a value; drop such rows")
        return numbers

    def mean(self) -> NDArray[Any]:
        """For a circular column, the mean direction."""
        return self._codec.answers(self._column, self._ordered("mean").mean())

    def ppf(self, q: ArrayLike) -> NDArray[Any]:
        """Quantiles, which are values that the column can hold. On a circle, they count from opposite the mean."""
        shares = np.asarray(checks.real_array(self._aligned(q, "q"), "q"), np.float64)
        if not ((shares >= 0) & (shares <= 1)).all():
            raise ValueError(f"q must be from 0 to 1, not {q!r}")
        return self._codec.answers(self._column, self._each(self._ordered("quantiles").quantiles, shares, "q"))

    def interval(self, confidence: float) -> tuple[NDArray[Any], NDArray[Any]]:
        """With equal tails. For a column of few values, it holds more than `confidence`.

        On a circle it runs upward from its first end, which may be the larger.
        """
        tail = (1 - checks.number("confidence", confidence, 0, 1, ends="[]")) / 2
        return self.ppf(tail), self.ppf(1 - tail)

    def cdf(self, y: Any) -> Doubles:
        return self._each(self._ordered("cdf").cdf, self._numbers(y), "y")

    def logpdf(self, y: Any) -> Doubles:
        """In the units of `TableDensity.logpdf`: a probability for a level or a cell, and otherwise a density."""

        def score(values: Doubles) -> Doubles:
            if self._own.marginal.is_category:
                return np.log(np.take_along_axis(self._own.listed, values.astype(np.intp), axis=1) + 1e-300)
            return np.transpose([self._score(own) for own in values.T])

        return self._each(score, self._numbers(y), "y")

    def rvs(self, size: int = 1, random_state: checks.RandomState = None) -> NDArray[Any]:
        """Draws, of shape (size, rows)."""
        checks.result_fits(size := checks.integer("size", size, 0), len(self))
        uniforms = checks.generator(random_state).random((size, len(self)))
        return self._codec.answers(self._column, self._each(self._own.draw, uniforms, "size"))

    def _listed(self) -> slice:
        if self._own.marginal.has_number:
            raise ValueError(f"{self._codec.label(self._column)} is not a category, so it has no levels")
        return slice(-1 if self._own.marginal.is_category else None)

    @property
    def levels(self) -> NDArray[Any]:
        """Those of a category, or the values of a column that has only a few."""
        return self._codec.answers(self._column, self._own.marginal.listed.values[self._listed()])

    @property
    def probabilities(self) -> Doubles:
        """Shape (rows, levels)."""
        shares = self._own.listed[:, self._listed()]
        return shares / shares.sum(axis=1, keepdims=True)
