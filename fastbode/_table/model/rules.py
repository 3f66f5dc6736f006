"""The exact relations of a column: its orders, its formulas, and the pattern of its cells' widths.

Columns are numbered as in the table. The kernels' row keeps these rules; here they serve the fit and the questions.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from fastbode_kernels.layout import Doubles
from fastbode_kernels.models.table.layout import LOG, LOOKUP, OVER, PLAIN, SQUARE, TIMES

from ..._data.scores import count_edges

MOST_SLACK, MOST_RUNS = 5, 1 << 16


class Limit(NamedTuple):
    """The column is at least, or at most, scale * another + offset. That one has the converse."""

    column: int
    is_upper: bool
    scale: float = 1.0
    offset: float = 0.0


class Term(NamedTuple):
    shape: int
    weight: float
    column: int
    second: int  # of a product or a ratio, and otherwise the same column
    entries: Doubles = np.zeros((2, 0))  # of a lookup: ascending keys, and their values

    def values(self, rows: Doubles) -> Doubles:
        """Without the weight, and NaN where it has none."""
        x, y = rows[:, self.column], rows[:, self.second]
        if self.shape == LOOKUP:
            keys, values = self.entries[:, count_edges(self.entries[0, 1:] / 2 + self.entries[0, :-1] / 2, x)]
            return np.where(np.abs(x - keys) <= 2e-7 * np.abs(keys), values, np.nan)
        with np.errstate(all="ignore"):
            found = (
                x if self.shape == PLAIN else np.log(x) if self.shape == LOG else x / y if self.shape == OVER else x * y
            )
        return np.where(np.isfinite(found), found, np.nan)

    def solved(self, rows: Doubles, column: int, values: Doubles) -> Doubles:
        """The column's cells that would give those values."""
        other = rows[:, self.second if column == self.column else self.column]
        with np.errstate(all="ignore"):
            if self.shape == OVER:
                return values * other if column == self.column else other / values
            if self.shape == SQUARE:
                return np.sqrt(np.where(values.max(axis=0) >= 0, np.maximum(values, 0), np.nan))
            return values / other if self.shape == TIMES else np.exp(values) if self.shape == LOG else values


class Formula(NamedTuple):
    terms: tuple[Term, ...]
    constant: float = 0.0
    tolerance: float = 0.0  # of a real number
    misses: Doubles = np.ones(1)  # the shares of -slack to slack steps, by which rounding moves the cell
    share: float = 1.0  # of the rows, which this is the first of the column's formulas to give
    is_certain: bool = False  # it gave every row for which it had a value
    leans: tuple[float, float] = (1.0, 1.0)  # 1 where a half rounds up and -1 where down: below even steps, and odd

    @property
    def is_usual(self) -> bool:
        return self.is_certain or self.share > 0.5

    @property
    def slack(self) -> int:
        return len(self.misses) // 2

    @property
    def inputs(self) -> list[int]:
        return sorted({column for term in self.terms for column in (term.column, term.second)})

    def values(self, rows: Doubles) -> Doubles:
        return sum((term.weight * term.values(rows) for term in self.terms), np.full(len(rows), self.constant))

    def leaning(self, below_even: float, below_odd: float) -> "Formula":
        return self._replace(leans=(below_even, below_odd))

    def alike(self, formulas: Iterable["Formula"]) -> list["Formula"]:
        """Those that differ from it at most in how they round halves."""
        own = self.constant, [term[:4] for term in self.terms]
        return [other for other in formulas if (other.constant, [term[:4] for term in other.terms]) == own]

    def roundings(self, rows: Doubles, steps: Doubles) -> Doubles:
        """[input, row]: how far half a step of each moves the value."""
        values, halves = self.values(rows), np.diag(steps / 2)[self.inputs]
        return np.nan_to_num(np.abs([self.values(rows + half) - values for half in halves]))

    def solved(self, rows: Doubles, column: int, values: Doubles) -> Doubles:
        """As for a `Term`, and NaN if no single one can be turned round."""
        own, *others = sorted(self.terms, key=lambda term: column not in (term.column, term.second))
        if own.shape == LOOKUP or column in (rest := self._replace(terms=tuple(others))).inputs:
            return np.full(values.shape, np.nan)
        return own.solved(rows, column, (values - rest.values(rows)) / own.weight)


class Pattern(NamedTuple):
    """Runs of cells of one width, which repeat. The mean width is 1, and the first run starts at 0."""

    period: float = 0.0  # in cells, or 0 for no pattern
    starts: Doubles = np.zeros(1)
    widths: Doubles = np.ones(1)
    words: str = ""  # what it says of the column

    @classmethod
    def of(cls, period: int, starts: Doubles, widths: Doubles, words: str) -> "Pattern":
        """The runs may start anywhere within one period."""
        order = np.argsort(starts % period)
        starts, widths = np.r_[0.0, starts[order] % period], widths[np.r_[order[-1], order]]
        is_new = np.diff(starts, append=period) > 0
        starts, widths = starts[is_new], widths[is_new]
        starts, widths = (each[np.diff(widths, prepend=-1) != 0] for each in (starts, widths))
        return cls(float(period), starts, widths * period / (widths @ np.diff(starts, append=period)), words)

    @property
    def run_positions(self) -> Doubles:
        return np.r_[0, np.cumsum(np.diff(self.starts) * self.widths[:-1])]

    def at(self, cells: Doubles) -> tuple[Doubles, Doubles]:
        """Where the cells start, and their widths."""
        if not self.period:
            return cells - 0.5, np.ones(cells.shape)
        run = count_edges(self.starts[1:], rest := cells % self.period)
        return cells - rest + self.run_positions[run] + (rest - self.starts[run]) * self.widths[run] - 0.5, self.widths[
            run
        ]
