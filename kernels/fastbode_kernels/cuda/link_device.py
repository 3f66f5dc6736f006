"""The table model's operations on a GPU.

Weights, heads, mixtures and features are copied to it once. A network's outputs stay there for its head, and only
a few numbers for each row come back.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy import float32

from ..layout import INVERSE_DF, Doubles, Ensemble, Floats
from ..links import PADDING, Course, Distances, Head, Inputs, Marks, Outputs, Prefixes, Trial, Unfolded, sources
from ..seam import Item, Result
from . import head_kernels, heads, link_networks, link_scorer, link_trainer, prefixes
from .buffers import DeviceArray
from .link_layout import (
    TILE_ROWS,
    head_work,
    padded_weights,
    share_out,
    shared_bytes,
    table_size,
    tile_work,
    tiling_for,
)
from .resident import Kept
from .runtime import DEFAULT_BUDGET, Array, Budget, Grid, empty, launch, ranges, row_grid, to_device

# In float32 multiply-adds, estimated and not timed. Most GPUs have a 32nd as many float64 units, or fewer.
_DOUBLE_WORK, _TERM_WORK, _QUANTILE_PASSES = 32, 300, 10


class _Singles(DeviceArray):
    dtype = np.dtype(float32)


def _flat(values: Any, dtype: Any = float32) -> Array:
    return values.flat if isinstance(values, _Singles) else to_device(np.ravel(values), dtype)


class _Features:
    """A table that the host may still be filling. Each feature is copied when a network first reads it."""

    def __init__(self, size: int) -> None:
        self._flat, self._filled = empty(size, float32), 0

    def first(self, count: int, table: Floats) -> Array:
        if count > len(table):
            raise IndexError(f"the network reads {count} features, and there are {len(table)}")
        if count > self._filled:
            part = self._flat[self._filled * table.shape[1] : count * table.shape[1]]
            part.copy_to_device(np.require(table[self._filled : count], float32, ["C", "W"]).ravel())
            self._filled = count
        return self._flat


def _place_network(network: Ensemble) -> link_networks.Network:
    widths, weights = network.widths, padded_weights(network)
    return link_networks.Network(
        to_device(np.r_[widths, sources(network)], np.int64), len(widths) - 1, to_device(weights, float32)
    )


def _place_mixture(mixture: Prefixes) -> prefixes.Mixture:
    base, singles = mixture.base, map(_flat, (mixture.base.components[:, INVERSE_DF], *mixture[1:]))
    return prefixes.Mixture(len(base.means), base.means.shape[1], _flat(base.whiteners, np.float64), *singles)


class GpuLinks:
    """Scalars reach kernels as int and float32, and sizes are run-time values, so each is compiled only once."""

    courses_at_once = 256  # a block each, which is about two for each multiprocessor of an A100 or an H100
    chunk_factor = 16  # up to 65,536 rows, or four blocks for each of those multiprocessors

    def __init__(self, budget: Budget = DEFAULT_BUDGET) -> None:
        self._budget, self._kept, self._packs = budget, Kept(), Kept()

    def map(self, function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        return [function(item) for item in items]

    def _features(self, network: Ensemble, inputs: Inputs) -> Array:
        table = inputs.features
        count = int(sources(network).max(initial=-1)) + 1
        return self._kept.get([table], lambda: _Features(table.size)).first(count, table)

    def _run_network(self, network: Ensemble, inputs: Inputs, by_outputs: Outputs | None) -> DeviceArray:
        widths, n, budget = network.widths.tolist(), len(inputs.extra), self._budget
        placed = self._kept.get([network.weights, network.widths], lambda: _place_network(network))
        features, extra = self._features(network, inputs), _flat(inputs.extra)
        tiling, threads = tiling_for(widths, 0, TILE_ROWS, budget), budget.tile_threads
        blocks, span = share_out([tiling], [tile_work(widths, tiling.length, threads)], n, budget)
        wants_slopes = int(by_outputs is not None)
        out = _Singles.empty(widths[0 if wants_slopes else -1], n)
        # `extra` stands in for the arrays that will not be used.
        given = _flat(by_outputs) if wants_slopes else extra
        spare = extra if tiling.is_shared else empty(blocks * tiling.length * tiling.stride, float32)
        gathers = link_networks.Gathers(
            len(inputs.levels), placed.weights, _flat(inputs.levels) if len(inputs.levels) else extra, n
        )
        placed = placed._replace(weights=placed.weights[size:]) if (size := table_size(network)) else placed
        arguments = placed, tiling, features, extra, given, spare, out.flat, wants_slopes, gathers
        for rows in ranges(n, span):
            launch(link_networks.run_network, Grid(blocks, threads, shared_bytes(tiling)), *arguments, *rows)
        return out

    def outputs(self, network: Ensemble, inputs: Inputs) -> Outputs:
        return self._run_network(network, inputs, None)

    def add_input_slopes(self, network: Ensemble, inputs: Inputs, by_outputs: Outputs, slopes: Inputs) -> None:
        found = np.asarray(self._run_network(network, inputs, by_outputs))
        slopes.features[sources(network)] += found[:-1]
        slopes.extra[:] += found[-1]

    def _for_rows(self, kernel: Any, n: int, work: int, *arguments: Any) -> None:
        for first, last in ranges(n, max(self._budget.launch_work // work, self._budget.fewest_rows)):
            launch(kernel, row_grid(last - first, self._budget), *arguments, n, first, last)

    def _for_head(self, kernel: Any, head: Head, outputs: Outputs, given: Any, *outs: DeviceArray) -> Any:
        """Return the last of `outs`, on the host."""
        table = self._kept.get([head.knots, head.priors], lambda: _flat(np.r_[head.knots, head.priors]))
        low, high = float32(head.low), float32(head.high)
        placed = heads.Head(int(head.kind), low, high, int(head.n_gaussians), len(head.priors), table)
        work = head_work(head) * (_QUANTILE_PASSES if kernel is head_kernels.quantiles else 1)
        self._for_rows(kernel, outputs.shape[1], work, placed, _flat(outputs), _flat(given), *(o.flat for o in outs))
        return np.asarray(outs[-1])

    def head(self, head: Head, outputs: Outputs, targets: Floats) -> Floats:
        out = _Singles.empty(1 + len(targets), targets.shape[1])
        return self._for_head(head_kernels.evaluate_head, head, outputs, targets, out)

    def states(self, head: Head, outputs: Outputs, states: Floats, uniforms: Floats) -> Floats:
        out = _Singles.empty(3, len(states))
        return self._for_head(head_kernels.choose_states, head, outputs, [states, uniforms], out)

    def assess(self, trials: Sequence[Trial]) -> list[list[Marks]]:
        features = [self._features(trial.network, trial.inputs) for trial in trials]
        if len(set(map(id, features))) > 2:
            return [self.assess([trial])[0] for trial in trials]
        return link_scorer.score(trials, features, self._packs, self._budget) if trials else []

    def head_slopes(self, head: Head, outputs: Outputs, targets: Floats, by_results: Floats) -> tuple[Outputs, Floats]:
        outs = _Singles.empty(*outputs.shape), _Singles.empty(len(targets))
        return outs[0], self._for_head(head_kernels.head_slopes, head, outputs, [targets, *by_results], *outs)

    def quantiles(self, head: Head, outputs: Outputs, shares: Floats) -> Floats:
        return self._for_head(head_kernels.quantiles, head, outputs, shares, _Singles.empty(len(shares)))

    def train_heads(self, courses: Sequence[Course]) -> None:
        if courses:
            link_trainer.train(courses, self._kept, self._budget)

    def _mixture(self, mixture: Prefixes) -> prefixes.Mixture:
        return self._kept.get([mixture.base.whiteners, *mixture[1:]], lambda: _place_mixture(mixture))

    def _parts_in_launch(self, work: int) -> int:
        """Of a row's columns or components, each of which is this much work."""
        return max(1, min(self._budget.thread_work, self._budget.launch_work // self._budget.fewest_rows) // work)

    def _unfold(
        self, mixture: Prefixes, wanted: int, points: Doubles, given: Any, origin: int = 0, distances: Array = None
    ) -> tuple[Doubles, Array]:
        """The columns from `origin` to the last of `points`, and the distances after them."""
        placed, (end, n) = self._mixture(mixture), points.shape
        if distances is None:
            distances = empty(-(-n // PADDING) * PADDING * placed.size, float32)
        out = DeviceArray.empty(end - origin + 2 * (wanted == prefixes.DRAWS), n)
        work = placed.size * (_DOUBLE_WORK * end + _TERM_WORK)
        arguments = placed, wanted, _flat(points, np.float64), _flat(given), distances, out.flat, origin
        for first, last in ranges(end - origin, self._parts_in_launch(work)):
            self._for_rows(prefixes.unfold, n, work * (last - first), *arguments, (origin + first, origin + last))
        return np.asarray(out), distances

    def marginals(self, mixture: Prefixes, points: Doubles) -> Doubles:
        return self._unfold(mixture, prefixes.MARGINALS, points, _Singles.empty(0))[0]

    def conditionals(self, mixture: Prefixes, points: Doubles, reaches: Floats) -> Doubles:
        return self._unfold(mixture, prefixes.CONDITIONALS, points, reaches)[0]

    def next_conditional(
        self, mixture: Prefixes, points: Doubles, reaches: Floats, column: int, distances: Distances, uniforms: Floats
    ) -> Unfolded:
        so_far, given = points[: column + 1], [*reaches, uniforms]
        (logs, picks, picked), distances = self._unfold(mixture, prefixes.DRAWS, so_far, given, int(column), distances)
        return Unfolded(logs, picks.astype(np.int64), picked.astype(float32), distances)

    def marginal_slopes(self, mixture: Prefixes, points: Doubles, marginals: Doubles, by_marginals: Doubles) -> Doubles:
        placed, (dim, n), out = self._mixture(mixture), points.shape, DeviceArray.empty(*points.shape)
        arguments = placed, _flat([points, marginals, by_marginals], np.float64), empty(2 * points.size), out.flat
        work = dim * (_DOUBLE_WORK * dim + _TERM_WORK)
        for first, last in ranges(placed.size, self._parts_in_launch(work)):
            self._for_rows(prefixes.marginal_slopes, n, work * (last - first), *arguments, (first, last))
        return np.asarray(out)
