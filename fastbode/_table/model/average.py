"""The whole model: a weighted average of a few orders of the columns."""

import dataclasses
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastbode_kernels.layout import Doubles
from fastbode_kernels.models.packing import PackedTable
from fastbode_kernels.models.table.layout import LOOKUP
from fastbode_kernels.table_seam import PADDING, UNVARIED, Request, TableDevice, Variation, new_trace

from ..._core.lazy import lazy
from ..._data.schema import Schema
from . import noise
from .marginals import SCORES, Marginal
from .orderings import Ordering
from .packing import pack
from .proposal import Proposal
from .rules import Formula

_FULL_TILE = 32


def log_sum(logs: Doubles, axis: int = 0) -> Doubles:
    top = np.maximum(logs.max(axis=axis, keepdims=True), -1e300)
    with np.errstate(divide="ignore"):
        return np.log(np.exp(logs - top).sum(axis=axis)) + top.squeeze(axis)


@dataclasses.dataclass(frozen=True, eq=False)
class Model:
    """Its rows are within the bounds, and have gaps only where the marginals do."""

    marginals: tuple[Marginal, ...]
    orders: tuple[Ordering, ...]
    weights: Doubles
    # Its orders are members that each held out another fold. Answers average their conditionals, since Bayes' rule
    # over whole rows would commit to one.
    has_folds: bool = False
    n_rows: int = 0  # that it learnt from, by their effective number; or 0 if that is not known
    proposal: Proposal | None = None  # for conditional answers only

    @property
    def n_members(self) -> int:
        return len(self.orders) if self.has_folds else 1

    @lazy
    def is_given(self) -> NDArray[np.bool_]:
        return np.array([marginal.is_given for marginal in self.marginals])

    @lazy
    def grid_sizes(self) -> dict[int, int]:
        """By column, as sweeps find them."""
        return {}

    @lazy
    def schema(self) -> Schema:
        return Schema(tuple(marginal.column for marginal in self.marginals))

    @lazy
    def has_gaps(self) -> NDArray[np.bool_]:
        return np.array([marginal.has_gaps for marginal in self.marginals])

    @lazy
    def has_values(self) -> NDArray[np.bool_]:
        return np.array([marginal.n_states > marginal.has_gaps for marginal in self.marginals])

    @lazy
    def is_smooth(self) -> bool:
        return all(marginal.is_smooth for marginal in self.marginals)

    @lazy
    def formulas(self) -> list[tuple[int, Formula]]:
        """Each with the column that it gives."""
        return [(column, formula) for column, own in enumerate(self.marginals) for formula in own.formulas]

    @lazy
    def formulas_with(self) -> list[list[tuple[int, Formula]]]:
        """By column: those that give it or read it."""
        every = [({target, *formula.inputs}, (target, formula)) for target, formula in self.formulas]
        return [[own for columns, own in every if column in columns] for column in range(len(self.marginals))]

    @lazy
    def chains(self) -> list[list[tuple[int, Formula]]]:
        """By column: the usual formulas that read it or what it gives, each after those that give its inputs."""
        found, ranks = [], self.orders[0].encoder.ranks
        for column in range(len(self.marginals)):
            found.append(chain := list[tuple[int, Formula]]())
            for target, formula in sorted(self.formulas, key=lambda own: ranks[own[0]]):
                if formula.is_usual and {column, *dict(chain)}.intersection(formula.inputs):
                    chain.append((target, formula))
        return found

    @lazy
    def are_linked(self) -> NDArray[np.bool_]:
        """[column, column]: whether a chain of up to four formulas joins them."""
        links = np.eye(len(self.marginals))
        for target, formula in self.formulas:
            links[np.ix_(*[[target, *formula.inputs]] * 2)] = 1
        return np.linalg.matrix_power(links, 4) > 0

    @lazy
    def solved_shares(self) -> dict[int, float]:
        """By column that a formula can be solved for: the share of an answer's draws that take the solution."""
        found = dict[int, float]()
        for _, formula in sorted(self.formulas, key=lambda own: own[1].share):
            if formula.terms[0].shape != LOOKUP:
                found |= dict.fromkeys(formula.inputs, min(formula.share + 0.05, 0.8))
        return dict(sorted(found.items()))

    @lazy
    def is_real(self) -> NDArray[np.bool_]:
        return np.array([own.has_number and not own.column.step for own in self.marginals])

    @lazy
    def chunk(self) -> int:
        """Rows at a time in an answer: enough to hide Python's share, and few enough for Ctrl-C and for the cache."""
        size = 1024 // len(self.marginals) if self.is_smooth else 8192 // (self.orders[0].encoder.starts[-1] + 1)
        return PADDING * int(np.clip(size, 8, 64))

    def truncate(self, n_rounds: int) -> "Model":
        return dataclasses.replace(self, orders=tuple(ordering.truncate(n_rounds) for ordering in self.orders))

    @lazy
    def packed(self) -> PackedTable:
        return pack(self.marginals, self.orders, self.weights.tolist())

    def by_order(self, device: TableDevice, rows: NDArray[Any], varied: Variation = UNVARIED) -> Doubles:
        """[value, order, row], with the first two as one axis: the log-probabilities, with the orders' weights."""
        trace = new_trace(len(rows), orders=len(varied.values) * len(self.orders))
        device.score(self.packed, rows, trace, varied)
        return trace.orders[:, : len(rows)]

    def by_member(self, logs: Doubles) -> Doubles:
        """From the orders' log-probabilities, with their weights."""
        return logs if len(logs) == self.n_members else log_sum(logs)[None]

    def along(self, device: TableDevice, rows: Doubles, column: int, x: Doubles) -> Doubles:
        """[member, row, value]: the log-probabilities with the column at each of its values, which are [row, value]."""
        copies = min(max(_FULL_TILE // len(rows), 1), x.shape[1])  # of a few rows, which share the values out
        count, size = -(-x.shape[1] // copies), copies * len(rows)
        values = np.zeros((count, size + -size % PADDING))
        values[:, :size] = x.T[np.arange(count * copies) % x.shape[1]].reshape(count, size)
        logs = self.by_order(device, np.tile(rows, (copies, 1)), Variation(column, values))
        logs = self.by_member(logs.reshape(count, -1, copies, len(rows)).swapaxes(0, 1))
        return logs.reshape(len(logs), -1, len(rows))[:, : x.shape[1]].swapaxes(1, 2)

    def by_cell(self, device: TableDevice, rows: NDArray[Any]) -> Doubles:
        """[order, 2, column, row], as in a `Trace`."""
        shape = len(self.orders), 2, len(self.marginals)
        device.score(self.packed, rows, trace := new_trace(len(rows), cells=int(np.prod(shape))))
        return trace.cells.reshape(*shape, -1)[..., : len(rows)]

    def average(self, totals: Doubles) -> Doubles:
        """From a log-probability under each order."""
        return totals[0] if len(totals) == 1 else log_sum(np.log(self.weights)[:, None] + totals)

    def fill(self, device: TableDevice, rows: Doubles, keys: noise.Keys) -> Doubles:
        """Draw every column that is not given."""
        device.draw(self.packed, rows, Request(keys, np.zeros((0, len(self.marginals)), np.int8), 0.0, True))
        return rows

    def check_unconditional(self) -> None:
        if self.is_given.any():
            names = self.schema.label(*np.flatnonzero(self.is_given))
            raise ValueError(
                f"the model is conditional on {names}, so it draws only by sample(given=) with their values"
            )

    def draw(self, device: TableDevice, size: int, seed: int) -> Doubles:
        self.check_unconditional()
        return self.fill(device, np.zeros((size, len(self.marginals))), noise.children(seed, np.arange(size)))

    def examples(self, device: TableDevice, size: int) -> Doubles:
        """The same draws at every call. Given columns take plausible values, each on its own."""
        rows, rng = np.zeros((size, len(self.marginals))), np.random.default_rng(0)
        for column, own in enumerate(self.marginals):
            if own.is_given and own.has_number:
                rows[:, column] = own.number_at(SCORES, rng.standard_normal(size))
            elif own.is_given and own.listed.shares.any():
                rows[:, column] = rng.choice(own.codes, size, p=own.listed.shares / own.listed.shares.sum())
        return self.fill(device, rows, noise.children(0, np.arange(size)))
