"""Lay a network out for the training kernels, and choose between one block and many."""

import functools
import itertools
from typing import NamedTuple

import numpy as np
from numpy import float32

from .. import layout
from ..layout import Doubles, Ensemble, Floats, Integers
from ..seam import Adam
from . import training
from .buffers import DeviceArray
from .features import InputMap
from .resident import padded
from .runtime import Budget, Grid, cuda, empty, launch, prepare, row_grid, to_device
from .training import Batches, Learner, Optimiser

_MOST_PARTIALS = 1 << 25  # float32s, over all blocks
_SHORTEST_TILE = 8  # when a step is spread: a block's gradient is as long to write as a few samples are to compute
_MOST_QUEUED = 200  # steps
# In multiply-adds, estimated from each one's instructions and waits for memory. None has been timed.
_BARRIER, PICK_WORK, UPDATE_WORK = 200, 300, 150


class Shape(NamedTuple):
    widths: tuple[int, ...]  # each padded to a multiple of 4
    dim: int

    @property
    def n_weights(self) -> int:
        return sum((n_in + 1) * n_out for n_in, n_out in itertools.pairwise(self.widths))

    @property
    def stride(self) -> int:
        """An odd number of quads, which spreads neighbouring samples over the banks."""
        return (sum(self.widths) + padded(self.dim)) | 4

    def tile_work(self, length: int, threads: int) -> int:
        """That of the busiest thread, which the rest of its block waits for."""
        each = PICK_WORK + 3 * self.dim + 4 * self.widths[0] // self.dim
        return layers_work(self.widths, length, threads) + _share(length * self.dim, threads) * each


class Plan(NamedTuple):
    grid: Grid  # without shared memory if not even four samples fit there
    length: int  # of a tile
    n_steps: int  # in a launch of one block, and 0 if a step is spread over many
    n_sweeps: int = 0  # tiles for each block in a launch of many
    n_queued: int = 0  # such launches between waits


def _share(size: int, parts: int) -> int:
    return -(-size // parts)


def layers_work(widths: tuple[int, ...], length: int, threads: int) -> int:
    """The busiest thread's, in both passes over a tile."""
    rounds, groups, patches = functools.partial(_share, parts=threads), length // 4, 0
    for depth, (n_in, n_out) in enumerate(itertools.pairwise(width // 4 for width in widths)):
        patches += rounds(groups * n_out) * n_in + rounds(n_in * n_out) * groups
        patches += rounds(groups * n_in) * n_out if depth else 0
    return 64 * patches + (3 * len(widths) - 2) * _BARRIER


@functools.lru_cache(64)
def plan(shape: Shape, n_samples: int, budget: Budget) -> Plan:
    threads, longest = budget.tile_threads, budget.shared_bytes // (4 * shape.stride) & -4
    if longest:
        lengths = range(4, min(longest, padded(n_samples)) + 1, 4)
        work, length = min((_share(n_samples, n) * shape.tile_work(n, threads), n) for n in lengths)
        work += _share(shape.n_weights, threads) * UPDATE_WORK
        if work <= budget.block_work:
            return Plan(Grid(1, threads, 4 * length * shape.stride), length, max(1, budget.tile_work // work))
    kept = shape.n_weights + (0 if longest else _SHORTEST_TILE * shape.stride)
    most_blocks = max(1, min(budget.tile_blocks, _MOST_PARTIALS // kept))
    length = min(longest or _SHORTEST_TILE, max(_SHORTEST_TILE, padded(_share(n_samples, most_blocks))))
    grid = Grid(min(most_blocks, _share(n_samples, length)), threads, 4 * length * shape.stride if longest else 0)
    allowed = min(budget.tile_work, budget.launch_work // (grid.blocks * threads)) // shape.tile_work(length, threads)
    n_sweeps = max(1, min(allowed, _share(n_samples, grid.blocks * length)))
    return Plan(grid, length, 0, n_sweeps, max(1, min(allowed // n_sweeps, _MOST_QUEUED)))


def padded_places(widths: list[int]) -> Integers:
    """Where each weight goes when both sides of every matrix are padded. The biases stay its last row."""
    places, start = [], 0
    for n_in, n_out in itertools.pairwise(widths):
        rows = np.append(np.arange(n_in), padded(n_in))
        places.append((start + rows[:, None] * padded(n_out) + np.arange(n_out)).ravel())
        start += (padded(n_in) + 1) * padded(n_out)
    return np.concatenate(places)


def adam_numbers(adam: Adam, rates: Doubles) -> tuple[Floats, Floats]:
    """An `Optimiser`'s schedule, and its four constants."""
    taken = adam.first_step + 1.0 + np.arange(len(rates))
    schedule = rates / (1 - adam.beta1**taken), 1 / (1 - adam.beta2**taken), 1 - rates * adam.weight_decay
    constants = adam.beta1, adam.beta2, 1 - adam.beta1, 1 - adam.beta2
    return np.stack(schedule, axis=1, dtype=float32), np.array(constants, float32)


def train(
    network: Ensemble,
    placed: Ensemble,
    state: Floats,
    classes: tuple[DeviceArray, DeviceArray],
    adam: Adam,
    rates: Doubles,
    budget: Budget,
) -> None:
    """`network` is an ensemble of one, and `placed` its copy on the device."""
    row, widths, n_samples = network.networks[0].tolist(), network.widths.tolist(), 2 * int(adam.batch_size)
    input_map, bound = InputMap(*row[: layout.N_KNOTS + 1]), float32(network.gains[0, layout.BOUND])
    shape, places = Shape(tuple(map(padded, widths)), input_map.dim), padded_places(widths)
    (grid, length, n_steps, n_sweeps, n_queued), n_weights = plan(shape, n_samples, budget), shape.n_weights
    arrays = placed.widths, placed.columns, placed.tables
    learner = Learner(input_map, *arrays, row[layout.ACTIVATION], bound, n_weights, shape.stride, length)
    (positives, negatives), (schedule, constants) = classes, adam_numbers(adam, rates)
    optimiser = Optimiser(to_device(schedule, float32), *constants)
    sizes = len(positives), len(negatives), positives.shape[1], adam.batch_size, adam.seed, adam.first_step
    batches = Batches(positives.flat, negatives.flat, *map(int, sizes))
    wide = np.zeros((4, n_weights), float32)
    wide[:3, places], wide[3, places] = state, 1
    held = to_device(wide.ravel(), float32), empty(grid.blocks * n_weights, float32)
    if n_steps:
        for first in range(0, len(rates), n_steps):
            last = min(first + n_steps, len(rates))
            launch(training.train_in_block, grid, learner, batches, optimiser, *held, first, last)
    else:
        tiles = () if grid.shared_bytes else (empty(grid.blocks * length * shape.stride, float32),)
        summing, updating = (learner, batches, *held, *tiles), (optimiser, *held, n_weights)
        add = prepare(training.spread_wide_gradients if tiles else training.spread_gradients, grid, *summing, 0, 0, 0)
        update = prepare(training.spread_update, row_grid(n_weights, budget), *updating, 0)
        span, launched = n_sweeps * grid.blocks * length, itertools.count(1)
        for step in range(len(rates)):
            for first in range(0, n_samples, span):
                add(*summing, step, first, min(first + span, n_samples))
                if next(launched) % n_queued == 0:
                    cuda.synchronize()  # or Ctrl-C would wait for the whole queue
            update(*updating, step)
    state[:] = held[0].copy_to_host().reshape(wide.shape)[:3, places]
