"""Score any number of the conditionals' networks side by side, each with its head."""

from collections.abc import Sequence

import numpy as np
from numpy import float32

from ..layout import Floats
from ..table_seam import Trial, sources
from . import table_layout, table_networks
from .resident import Kept, Pack
from .runtime import Budget, Grid, Workspace, copy_out, launch, ranges
from .table_layout import TILE_ROWS, head_work, padded_weights, place_lessons, shared_bytes, tile_work, tiling_for
from .table_networks import Sheet


def score(trials: Sequence[Trial], kept: Kept, workspace: Workspace, budget: Budget) -> list[Floats]:
    """They share one table of features."""
    table, weights, values, threads = trials[0].inputs.features, Pack(float32), Pack(float32), budget.tile_threads
    starts, lessons = place_lessons([own.lessons for own in trials], [own.inputs.levels for own in trials], kept)
    n_rows, rows, tilings, works = table.shape[1], [], [], []
    for (network, head, inputs, (targets, _, ends), gains), start in zip(trials, starts, strict=True):
        if (needed := sources(network).max() + 1) > len(table):
            raise IndexError(f"the network reads {needed} features, and there are {len(table)}")
        widths, first_weight = network.widths.tolist(), weights.add(padded_weights(network))
        tiling = tiling_for(widths, 0, TILE_ROWS, budget)
        for gain in gains:
            sheet = Sheet(
                len(widths) - 1, head.kind, head.n_gaussians, len(head.priors), len(targets) - 1, len(ends),
                n_rows, len(inputs.levels), table_layout.table_size(network),
                weights=first_weight,
                constants=values.add([gain, head.low, head.high], head.knots, head.priors),
                lessons=start,
            )  # fmt: skip
            rows.append([*sheet, *tiling, *widths, *sources(network).tolist()])
            tilings.append(tiling)
            works.append(tile_work(widths, tiling.length, threads) + -(-tiling.length // threads) * head_work(head))
    blocks, span = table_layout.share_out(tilings, works, n_rows, budget)
    grid, size = Grid(blocks * len(rows), threads, max(map(shared_bytes, tilings))), 4 * n_rows * len(rows)
    n_spare = grid.blocks * max(0 if own.is_shared else own.length * own.stride for own in tilings)
    held = (
        workspace.filled("plans", table_layout.with_index(rows)),
        table_layout.place_features(table, kept),
        lessons,
        workspace.filled("states", weights.joined()),
        workspace.filled("values", values.joined()),
        workspace.room("spare", n_spare, float32),
        out := workspace.room("marks", size, float32),
    )
    for first, last in ranges(n_rows, span):
        launch(table_networks.score_networks, grid, *held, first, last)
    cuts = np.cumsum([len(own.gains) for own in trials[:-1]], dtype=int)
    return np.split(copy_out(out, size).reshape(-1, 4, n_rows), cuts)
