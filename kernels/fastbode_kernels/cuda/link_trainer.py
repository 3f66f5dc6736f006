"""Lay out the links' networks for their kernels, and train any number of them side by side."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy import float32

from ..links import KNOTS, N_KNOTS, Course, Head
from . import link_networks
from .link_networks import Plan, Tiling
from .resident import Kept, padded
from .runtime import Array, Budget, Grid, empty, launch, ranges, to_device
from .trainer import PICK_WORK, UPDATE_WORK, adam_numbers, layers_work, padded_places

# A step cannot be cut, and at this size it is a few times a budget's `tile_work`.
MOST_WEIGHTS = 1 << 24
# Rows in a tile. Fewer than the first would idle most threads, so such a tile goes to global memory, with the second.
_SHORTEST_TILE, _GLOBAL_TILE = 16, 64
_OUTPUT_WORK = 150  # a head's, in multiply-adds for each output; estimated from its instructions, and not timed


def count_weights(widths: Sequence[int]) -> int:
    """With the padding."""
    count = sum((padded(n_in) + 1) * padded(n_out) for n_in, n_out in itertools.pairwise(widths))
    if count > MOST_WEIGHTS:
        raise ValueError(
            f"a link's {'-'.join(map(str, widths))} network has {count:,} weights, and the CUDA kernels' limit is "
            f'{MOST_WEIGHTS:,}; use device="cpu"'
        )
    return count


def tiling_for(widths: Sequence[int], n_spare: int, n_rows: int, budget: Budget) -> Tiling:
    """Tiles of about equal length. An odd number of quads in the stride spreads neighbouring rows over the banks."""
    stride = (sum(map(padded, widths)) + padded(n_spare)) | 4
    longest = budget.shared_bytes // (4 * stride) & -4
    is_shared = longest >= _SHORTEST_TILE
    n_tiles = -(-n_rows // (longest if is_shared else _GLOBAL_TILE))
    return Tiling(stride, padded(-(-n_rows // n_tiles)), int(is_shared))


def shared_bytes(tiling: Tiling) -> int:
    return 4 * tiling.length * tiling.stride * tiling.is_shared


def tile_work(widths: Sequence[int], length: int, threads: int) -> int:
    """The busiest thread's, in loading a tile and in both passes."""
    return layers_work(tuple(map(padded, widths)), length, threads) + -(-length * widths[0] // threads) * PICK_WORK


def head_work(head: Head) -> int:
    return head.n_outputs * _OUTPUT_WORK


class _Pack:
    """Many arrays that go to the device in one copy."""

    def __init__(self, dtype: Any) -> None:
        self._dtype, self._parts, self._size = dtype, list[Any](), 0

    def add(self, *arrays: Any) -> int:
        """Return where they start."""
        start = self._size
        self._parts += map(np.ravel, arrays)
        self._size += sum(map(np.size, arrays))
        return start

    def upload(self) -> Array:
        return to_device(np.concatenate(self._parts, dtype=self._dtype), self._dtype)


def _state(course: Course, places: Any, n_weights: int) -> list[Any]:
    """Each part is a multiple of 4 long, which keeps all the weights aligned."""
    wide = np.zeros((3, n_weights), float32)
    wide[:, places] = course.state[[1, 2, 0]]
    return [wide, course.head.basis, np.zeros(N_KNOTS)] if course.head.kind == KNOTS else [wide]


def train(courses: Sequence[Course], kept: Kept, budget: Budget) -> None:
    tables = list({id(course.inputs.features): course.inputs.features for course in courses}.values())
    features, picks, values, states = _Pack(float32), _Pack(np.int32), _Pack(float32), _Pack(float32)
    starts, threads = {id(table): features.add(table) for table in tables}, budget.tile_threads
    rows, homes, works, n_spare, most_shared = [], [], [], 0, 0
    for course in courses:
        network, _, head, inputs, (targets, labels), chosen, adam, lasso, rates = course
        widths, batch_size, n_rows = network.widths.tolist(), chosen.shape[1], len(inputs.extra)
        # A stray address would end the CUDA context, and every array in it.
        if chosen.size and not 0 <= chosen.min() <= chosen.max() < n_rows:
            raise IndexError(f"picks must be from 0 to {n_rows - 1}")
        n_weights, places = count_weights(widths), padded_places(widths)
        all_widths = [*widths, N_KNOTS] if head.kind == KNOTS else widths
        tiling = tiling_for(all_widths, 3 * head.n_gaussians, batch_size, budget)
        schedule, constants = adam_numbers(adam, rates)
        plan = Plan(
            len(rates), batch_size, len(widths) - 1, n_weights, head.kind, head.n_gaussians, len(head.priors),
            len(targets) - 1, n_rows, inputs.features.shape[1],
            features=starts[id(inputs.features)],
            picks=picks.add(chosen),
            state=states.add(*_state(course, places, n_weights)),
            spare=n_spare,
            constants=values.add(constants, [head.low, head.high], head.knots, head.priors),
            schedule=values.add(np.c_[schedule, rates * lasso]),
            lessons=values.add(inputs.extra, labels, targets),
        )  # fmt: skip
        rows.append([*plan, *tiling, *all_widths])
        homes.append(plan.state + np.array([[2], [0], [1]]) * n_weights + places)
        each = tile_work(all_widths, tiling.length, threads) + -(-tiling.length // threads) * head_work(head)
        works.append(-(-batch_size // tiling.length) * each + -(-n_weights // threads) * UPDATE_WORK)
        n_spare += n_weights + (0 if tiling.is_shared else tiling.length * tiling.stride)
        most_shared = max(most_shared, shared_bytes(tiling))
    plans = to_device([row + [0] * (max(map(len, rows)) - len(row)) for row in rows], np.int64)
    held = kept.get(tables, features.upload), picks.upload(), values.upload(), states.upload(), empty(n_spare, float32)
    n_steps = max(1, min(budget.tile_work // max(works), budget.launch_work // (threads * sum(works))))
    for steps in ranges(max(len(course.rates) for course in courses), n_steps):
        launch(link_networks.train_links, Grid(len(courses), threads, most_shared), plans, *held, *steps)
    trained = held[3].copy_to_host()
    for course, home in zip(courses, homes, strict=True):
        course.state[:] = trained[home]
