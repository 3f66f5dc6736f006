"""How the conditionals' networks are laid out for their kernels, and how much work they are."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy import float32

from ..layout import Ensemble, Floats, Integers
from ..table_seam import Head, Lessons, count_layers_weights
from .resident import Kept, padded
from .runtime import Array, Budget, to_device
from .table_networks import Tiling
from .trainer import PICK_WORK, layers_work, padded_places

TILE_ROWS = 128  # at most, outside training: a patch of a 32-unit layer for each of 256 threads
_MOST_SPARE = 1 << 25  # float32s, in all the blocks' tiles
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
            f"a column's {'-'.join(map(str, widths))} network has {count:,} weights, and the CUDA kernels' limit is "
            f'{MOST_WEIGHTS:,}; use device="cpu"'
        )
    return count


def table_size(network: Ensemble) -> int:
    return max(len(network.weights) - count_layers_weights(network.widths.tolist()), 0)


@functools.lru_cache(1024)
def _places(widths: tuple[int, ...], size: int) -> tuple[Integers, int]:
    count = size + count_weights(widths)
    return np.r_[size + padded_places([*widths]), np.arange(size)], count


def places_of(network: Ensemble) -> tuple[Integers, int]:
    """Where each weight goes on the device, and how many are there."""
    return _places(tuple(network.widths.tolist()), table_size(network))


def padded_weights(network: Ensemble) -> Floats:
    places, count = places_of(network)
    weights = np.zeros(count, float32)
    weights[places] = network.weights
    return weights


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


def share_out(tilings: Sequence[Tiling], works: Sequence[int], n_rows: int, budget: Budget) -> tuple[int, int]:
    """For networks that take tiles of the same rows side by side: the blocks for each, and the rows in a launch."""
    threads, size = budget.tile_threads, max(tiling.length * tiling.stride for tiling in tilings)
    most = min(budget.tile_blocks, _MOST_SPARE // size, budget.launch_work // (threads * max(works)))
    blocks = max(1, min(most // len(works), -(-n_rows // min(tiling.length for tiling in tilings))))
    allowed = min(budget.tile_work, budget.launch_work // (len(works) * blocks * threads))
    return blocks, blocks * min(max(1, allowed // work) * own.length for own, work in zip(tilings, works, strict=True))


def with_index(rows: Sequence[list[int]]) -> Integers:
    """Lists of any lengths in one array, which starts with their number and then where each starts."""
    starts = itertools.accumulate(map(len, rows[:-1]), initial=1 + len(rows))
    return np.array([len(rows), *starts, *itertools.chain(*rows)], np.int64)


def place_features(features: Floats, kept: Kept) -> Array:
    return kept.get([features], lambda: to_device(features.ravel(), float32))


def place_lessons(lessons: Sequence[Lessons], levels: Sequence[Any], kept: Kept) -> tuple[list[int], Array]:
    """Where each one's start: the states, the targets, any halves of cells, any ends, and any levels."""
    return kept.packed([(own.states, own.targets, own.ends, more) for own, more in zip(lessons, levels, strict=True)])
