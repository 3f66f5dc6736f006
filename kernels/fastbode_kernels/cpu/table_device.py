"""The table model's operations on the CPU, in chunks that are short enough for Ctrl-C."""

import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..layout import Doubles, Floats
from ..models.packing import PackedTable, table_sections
from ..models.table import point
from ..seam import Item, Result
from ..table_seam import PADDING, Course, Inputs, Request, Selected, Trace, Trial, average_shares, new_trace
from . import rows as kernels
from . import table_networks
from .device import Cpu, contiguous, training_stretches

_NO_TRACE, _NO_GRADIENT = new_trace(0), np.empty(0)


def _by_row(selected: Selected) -> Floats:
    """With rows to spare, since the kernel reads whole vectors."""
    features, sources, n_rows = selected.features, selected.sources, selected.features.shape[1]
    table = np.zeros((n_rows + PADDING, len(sources)), np.float32)
    if selected.whitener is None:
        for rows in (slice(first, first + 512) for first in range(0, n_rows, 512)):  # within the cache
            table[:n_rows][rows] = features[sources, rows].T
    else:
        np.matmul(features[sources].T, selected.whitener, out=table[:n_rows])
    return table


class CpuTables:
    courses_at_once = chunk_factor = 1

    def __init__(self, device: Cpu) -> None:
        self._device, self._by_row = device, weakref.WeakKeyDictionary[Selected, Floats]()

    def __reduce__(self) -> tuple[Any, ...]:
        return CpuTables, (self._device,)

    def map(self, function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        return self._device.map(function, items)

    def _in_chunks(self, model: PackedTable, n_rows: int, work: Callable[[slice], Any]) -> None:
        self.map(work, self._device.chunks(n_rows, 4 * len(model.memory)))

    def score(self, model: PackedTable, rows: NDArray[Any], trace: Trace | None = None, varied: int = -1) -> Doubles:
        if len(rows) == 1 and trace is None:
            return np.array([point.evaluate()(model.memory, contiguous(rows)[0], _NO_GRADIENT, False)])
        sections, out = table_sections(model), np.empty(len(rows))

        def work(chunk: slice) -> None:
            kernels.score_rows(*sections, contiguous(rows[chunk]), varied, trace or _NO_TRACE, chunk.start, out[chunk])

        self._in_chunks(model, len(rows), work)
        return out

    def gradient(self, model: PackedTable, rows: NDArray[Any]) -> Doubles:
        sections, out = table_sections(model), np.empty(rows.shape)
        self._in_chunks(
            model, len(rows), lambda at: kernels.differentiate_rows(*sections, contiguous(rows[at]), out[at])
        )
        return out

    def draw(self, model: PackedTable, rows: Doubles, request: Request) -> None:
        sections, (keys, wanted, evenness, is_shown) = table_sections(model), request

        def work(chunk: slice) -> None:
            own = keys[chunk].view(np.int64), wanted[chunk].astype(np.int64, order="C")
            kernels.draw_rows(*sections, *own, evenness, int(is_shown), rows[chunk])

        self._in_chunks(model, len(rows), work)

    def assess(self, trials: Sequence[Trial]) -> list[Floats]:
        found = [np.empty((len(trial.gains), 4, len(trial.lessons.states)), np.float32) for trial in trials]
        for trial, marks in zip(trials, found, strict=True):
            for gain, out in zip(trial.gains, marks, strict=True):
                table_networks.assess(*trial[:4], gain, out)
        return found

    def train_heads(self, courses: Sequence[Course]) -> None:
        for course in courses:
            network, state, head, selected, levels, lessons, picks, adam, lasso, rates, _ = course
            if selected not in self._by_row:
                self._by_row[selected] = _by_row(selected)
            inputs, shares = Inputs(self._by_row[selected], levels), average_shares(course)
            for steps in training_stretches(len(rates), picks.shape[1] * state.shape[1]):
                later = adam._replace(first_step=adam.first_step + steps.start)
                table_networks.train_head(
                    network, state, head, inputs, lessons, picks[steps], later, lasso, rates[steps], shares[steps]
                )
