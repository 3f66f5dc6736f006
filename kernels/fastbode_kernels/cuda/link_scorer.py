"""Score any number of the links' networks side by side, each with its head."""

from collections.abc import Sequence

from numpy import float32

from ..layout import Floats
from ..links import Marks, Trial, sources
from . import link_layout, link_networks
from .link_layout import TILE_ROWS, Pack, head_work, padded_weights, shared_bytes, tile_work, tiling_for
from .link_networks import Sheet
from .resident import Kept
from .runtime import Array, Budget, Grid, empty, launch, ranges


def _place(trials: Sequence[Trial]) -> tuple[list[int], Array]:
    weights = Pack(float32)
    return [weights.add(padded_weights(trial.network)) for trial in trials], weights.upload()


def score(trials: Sequence[Trial], features: Sequence[Array], kept: Kept, budget: Budget) -> list[list[Marks]]:
    """`features` has each trial's table on the device. There may be two different ones, as a row has two views."""
    tables = features[0], next((table for table in features if table is not features[0]), features[0])
    arrays = [array for trial in trials for array in (trial.network.weights, trial.network.widths)]
    starts, weights = kept.get(arrays, lambda: _place(trials))
    values, threads, n_out, sheets, rows, tilings, works = Pack(float32), budget.tile_threads, 0, [], [], [], []
    for (network, head, inputs, (targets, states), gains), table, start in zip(trials, features, starts, strict=True):
        widths, n = network.widths.tolist(), len(inputs.extra)
        lessons = values.add(inputs.extra, states, targets, inputs.levels)
        tiling = tiling_for(widths, 0, TILE_ROWS, budget)
        for gain in gains:
            sheet = Sheet(
                len(widths) - 1, head.kind, head.n_gaussians, len(head.priors), len(targets) - 1, n,
                len(inputs.levels), link_layout.table_size(network),
                features=int(table is not tables[0]),
                weights=start,
                constants=values.add([gain, head.low, head.high], head.knots, head.priors),
                lessons=lessons,
                numbers=n_out,
                states=n_out + head.shapes_number * (1 + len(targets)) * n,
            )  # fmt: skip
            n_out = sheet.states + 3 * n * (sheet.n_states > 0)
            sheets.append(sheet)
            rows.append([*sheet, *tiling, *widths, *sources(network).tolist()])
            tilings.append(tiling)
            works.append(tile_work(widths, tiling.length, threads) + -(-tiling.length // threads) * head_work(head))
    n_rows = max(sheet.n_rows for sheet in sheets)
    blocks, span = link_layout.share_out(tilings, works, n_rows, budget)
    grid, out = Grid(blocks * len(sheets), threads, max(map(shared_bytes, tilings))), empty(n_out, float32)
    spare = empty(grid.blocks * max(0 if own.is_shared else own.length * own.stride for own in tilings), float32)
    held = link_layout.upload_ragged(rows), tables, weights, values.upload(), spare, out
    for first, last in ranges(n_rows, span):
        launch(link_networks.score_links, grid, *held, first, last)
    found, remaining = out.copy_to_host(), iter(sheets)
    return [[_marks(next(remaining), found) for _ in trial.gains] for trial in trials]


def _marks(sheet: Sheet, found: Floats) -> Marks:
    numbers, states = found[sheet.numbers : sheet.states], found[sheet.states :][: 3 * sheet.n_rows]
    return Marks(
        numbers.reshape(-1, sheet.n_rows) if numbers.size else None, states.reshape(3, -1) if sheet.n_states else None
    )
