"""Train any number of the conditionals' networks side by side."""

import itertools
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy import float32

from ..table_seam import KNOTS, N_KNOTS, Course, Selected, average_shares
from . import table_networks
from .resident import Kept, Pack
from .runtime import Array, Budget, Grid, Workspace, copy_out, empty, launch, ranges, row_grid
from .table_layout import (
    count_weights,
    head_work,
    place_features,
    place_lessons,
    places_of,
    shared_bytes,
    table_size,
    tile_work,
    tiling_for,
    with_index,
)
from .table_networks import Plan
from .trainer import UPDATE_WORK, adam_numbers


def _state(course: Course, places: Any, n_weights: int) -> list[Any]:
    """Each part is a multiple of 4 long, which keeps all the weights aligned."""
    wide = np.zeros((4, n_weights), float32)
    wide[:, places] = course.state[[3, 1, 2, 0]]
    return [wide, course.head.basis, np.zeros(N_KNOTS)] if course.head.kind == KNOTS else [wide]


def _lay_out(kept: Kept, workspace: Workspace, budget: Budget, groups: list[list[Selected]]) -> tuple[list[int], Array]:
    *starts, size = itertools.accumulate((own.features.shape[1] * len(own.sources) for (own,) in groups), initial=0)
    out = empty(size, float32)
    for (own,), start in zip(groups, starts, strict=True):
        if not 0 <= own.sources.min() <= own.sources.max() < len(own.features):
            raise IndexError(f"sources must be from 0 to {len(own.features) - 1}")
        shape = own.features.shape[1], len(own.sources)
        whitener = np.eye(shape[1], dtype=float32) if own.whitener is None else own.whitener
        held = workspace.filled("plans", own.sources.astype(np.int64)), workspace.filled("values", whitener)
        grid = row_grid(shape[0] * shape[1], budget)
        launch(table_networks.select, grid, place_features(own.features, kept), *held, shape, out, start)
    return starts, out


def train(courses: Sequence[Course], kept: Kept, workspace: Workspace, budget: Budget) -> None:
    for course in courses:
        count_weights(course.network.widths.tolist())
        # A stray address would end the CUDA context, and every array in it.
        if course.picks.size and not 0 <= course.picks.min() <= course.picks.max() < len(course.lessons.states):
            raise IndexError(f"picks must be from 0 to {len(course.lessons.states) - 1}")
    picks, values, states, threads = Pack(np.int32), Pack(float32), Pack(float32), budget.tile_threads
    table_starts, features = kept.packed([[own.inputs] for own in courses], partial(_lay_out, kept, workspace, budget))
    lesson_starts, lessons = place_lessons([own.lessons for own in courses], [own.levels for own in courses], kept)
    rows, homes, works, n_spare, most_shared = [], [], [], 0, 0
    for course, table_start, lesson_start in zip(courses, table_starts, lesson_starts, strict=True):
        network, _, head, _, levels, (targets, labels, ends), chosen, adam, lasso, rates, _ = course
        widths, batch_size, n_rows = network.widths.tolist(), chosen.shape[1], len(labels)
        places, n_weights = places_of(network)
        all_widths = [*widths, N_KNOTS] if head.kind == KNOTS else widths
        tiling = tiling_for(all_widths, 3 * head.n_gaussians, batch_size, budget)
        schedule, constants = adam_numbers(adam, rates)
        plan = Plan(
            len(rates), batch_size, len(widths) - 1, n_weights, head.kind, head.n_gaussians, len(head.priors),
            len(targets) - 1, len(ends), n_rows, len(levels), table_size(network),
            features=table_start,
            picks=picks.add(chosen),
            state=states.add(*_state(course, places, n_weights)),
            spare=n_spare,
            constants=values.add(constants, [head.low, head.high], head.knots, head.priors),
            schedule=values.add(np.c_[schedule, rates * lasso, average_shares(course)]),
            lessons=lesson_start,
        )  # fmt: skip
        rows.append([*plan, *tiling, *all_widths])
        homes.append(plan.state + np.array([[3], [1], [2], [0]]) * n_weights + places)
        each = tile_work(all_widths, tiling.length, threads) + -(-tiling.length // threads) * head_work(head)
        works.append(-(-batch_size // tiling.length) * each + -(-n_weights // threads) * UPDATE_WORK)
        n_spare += n_weights + (0 if tiling.is_shared else tiling.length * tiling.stride)
        most_shared = max(most_shared, shared_bytes(tiling))
    held = (
        workspace.filled("plans", with_index(rows)),
        features,
        lessons,
        workspace.filled("picks", picks.joined()),
        workspace.filled("values", values.joined()),
        state := workspace.filled("states", first_state := states.joined()),
        workspace.room("spare", n_spare, float32),
    )
    n_steps = max(1, min(budget.tile_work // max(works), budget.launch_work // (threads * sum(works))))
    for steps in ranges(max(len(course.rates) for course in courses), n_steps):
        launch(table_networks.train_networks, Grid(len(courses), threads, most_shared), *held, *steps)
    trained = copy_out(state, len(first_state))
    for course, home in zip(courses, homes, strict=True):
        course.state[:] = trained[home]
