"""The seam on a GPU: cuts each operation into launches that are short enough for Ctrl-C."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..layout import Base, Doubles, Ensemble, Floats, Integers, Model, row_cost
from ..seam import NO_SHORTCUTS, Adam, Buffer, EStep, Item, Moments, Moves, NonFiniteError, Result, Shortcuts
from . import buffers, em, ensemble, metropolis, trainer
from .buffers import DeviceArray
from .resident import Residents, check_height, stack_height
from .runtime import DEFAULT_BUDGET, Budget, Grid, cuda, empty, launch, ranges, row_grid, to_device

_MOST_PROPOSED = 1 << 24  # float64s in one batch of proposals


class Gpu:
    """A buffer is a `DeviceArray`. Scalars reach kernels as int and float, so each is compiled only once."""

    def __init__(self, budget: Budget = DEFAULT_BUDGET) -> None:
        self._budget, self._residents = budget, Residents()

    def upload(self, rows: Any) -> Buffer:
        return DeviceArray(to_device(np.ascontiguousarray(rows, np.float64).ravel()), np.shape(rows))

    def adopt(self, array: Any) -> Buffer | None:
        return buffers.adopt(array, self._budget)

    def download(self, buffer: Buffer) -> Doubles:
        return np.asarray(buffer)

    def take(self, rows: Buffer, indices: Integers) -> Buffer:
        # A stray address would end the CUDA context, and every array in it.
        if len(indices) and not 0 <= np.min(indices) <= np.max(indices) < len(rows):
            raise IndexError(f"indices must be from 0 to {len(rows) - 1}")
        out = DeviceArray.empty(len(indices), *rows.shape[1:])
        self._gather(rows.flat, to_device(indices, np.int64), len(indices), out, 0)
        return out

    def join(self, parts: Sequence[Buffer]) -> Buffer:
        out, filled = DeviceArray.empty(sum(map(len, parts)), *parts[0].shape[1:]), 0
        for part in parts:
            if part.size:
                out.flat[filled : filled + part.size].copy_to_device(part.flat[: part.size])
                filled += part.size
        cuda.synchronize()
        return out

    def map(self, function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        return [function(item) for item in items]

    def _gather(self, rows: Any, indices: Any, count: int, out: DeviceArray, first: int) -> None:
        dim = math.prod(out.shape[1:])
        launch(buffers.gather, self._grid(count * dim), rows, dim, indices, count, out.flat, first)

    def _grid(self, n_items: int) -> Grid:
        return row_grid(n_items, self._budget)

    def _rows_in_launch(self, cost: int) -> int:
        return max(self._budget.launch_work // cost, self._budget.fewest_rows)

    def _for_rows(self, kernel: Any, model: Model, rows: Buffer, cost: int, out: Buffer, *options: int) -> Buffer:
        placed, failed = self._residents.model(model), to_device([len(rows)], np.int64)
        for first, last in ranges(len(rows), self._rows_in_launch(cost)):
            launch(kernel, self._grid(last - first), placed, rows.flat, first, last, out.flat, failed, *options)
        if (row := int(failed.copy_to_host()[0])) < len(rows):
            raise NonFiniteError(row)
        return out

    def evaluate(self, model: Model, rows: Buffer, part: int) -> Buffer:
        kernel = ensemble.evaluate_kernel(rows.shape[1], stack_height(model))
        return self._for_rows(kernel, model, rows, row_cost(model), DeviceArray.empty(len(rows)), int(part))

    def gradient(self, model: Model, rows: Buffer) -> Buffer:
        kernel = ensemble.gradient_kernel(rows.shape[1], stack_height(model, gradient=True))
        return self._for_rows(kernel, model, rows, 4 * row_cost(model), DeviceArray.empty(*rows.shape))

    def draw(self, model: Model, size: int, seed: int) -> Buffer:
        size, dim = int(size), model.limits.shape[1]
        kernel, placed = ensemble.propose_kernel(dim, stack_height(model)), self._residents.model(model)
        acceptance = math.exp(min(model.log_z - model.ceiling, 0.0))
        most = min(self._rows_in_launch(500 + 20 * dim * dim + model.ensemble.weights.size), _MOST_PROPOSED // dim)

        def batch_for(missing: int) -> int:
            return min(math.ceil((missing + 2 * math.sqrt(missing * (1 - acceptance))) / acceptance), most)

        out, filled, proposed = DeviceArray.empty(size, dim), 0, 0
        proposals, flags = empty(batch_for(size) * dim), empty(batch_for(size), np.uint8)
        while filled < size:
            batch = batch_for(size - filled)
            launch(kernel, self._grid(batch), placed, int(seed), proposed, proposed + batch, proposals, flags)
            if batch == size and not filled and flags.copy_to_host()[:size].all():
                return DeviceArray(proposals, (size, dim))  # as every draw of a base alone does
            indices, n_accepted = buffers.flagged(flags, batch, self._budget)
            count = min(n_accepted, size - filled)
            self._gather(proposals, indices, count, out, filled)
            filled, proposed = filled + count, proposed + batch
        return out

    def expect(self, base: Base, rows: Buffer, weights: Doubles, shortcuts: Shortcuts = NO_SHORTCUTS) -> Moments:
        return self.e_steps(rows, weights)(base, shortcuts)

    def e_steps(self, rows: Buffer, weights: Doubles) -> EStep:
        return em.ESteps(rows, weights, self._budget)

    def train(
        self, network: Ensemble, state: Floats, positives: Buffer, negatives: Buffer, adam: Adam, rates: Doubles
    ) -> None:
        check_height(network)  # before the training, since the network could not be scored afterwards
        placed = self._residents.ensemble(network)
        trainer.train(network, placed, state, (positives, negatives), adam, rates, self._budget)

    def metropolis(self, model: Model, states: Buffer, factor: Doubles, moves: Moves) -> tuple[Buffer, Integers]:
        (n_chains, dim), budget = states.shape, self._budget
        kernel, placed = metropolis.metropolis_kernel(dim, stack_height(model)), self._residents.model(model)
        n_steps, thin = int(moves.n_steps), int(moves.thin)
        moves = Moves(n_steps, thin, float(moves.jump_probability), int(moves.seed), int(moves.first_step))
        draws, counts = DeviceArray.empty(n_chains, n_steps // thin, dim), empty(3 * n_chains, np.int64)
        cost, walk = row_cost(model) + 100 * dim, to_device(factor)
        # Each launch scores its starting points again, so cut the chains before cutting the steps too short.
        for chains in ranges(n_chains, self._rows_in_launch(16 * cost)):
            count = chains[1] - chains[0]
            stretch = max(1, min(budget.thread_work, budget.launch_work // count) // cost)
            for steps in ranges(n_steps, stretch) if n_steps else [(0, 0)]:
                launch(kernel, self._grid(count), placed, states.flat, walk, moves, chains, steps, draws.flat, counts)
        return draws, counts.copy_to_host()[: 3 * n_chains].reshape(n_chains, 3)
