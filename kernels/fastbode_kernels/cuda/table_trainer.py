"""Train any number of the conditionals' networks side by side."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy import float32

from ..table_seam import KNOTS, N_KNOTS, Course, average_shares
from . import table_networks
from .resident import Kept, Pack
from .runtime import Budget, Grid, empty, launch, ranges
from .table_layout import (
    head_work,
    place_lessons,
    places_of,
    shared_bytes,
    table_size,
    tile_work,
    tiling_for,
    upload_ragged,
)
from .table_networks import Plan
from .trainer import UPDATE_WORK, adam_numbers


def _state(course: Course, places: Any, n_weights: int) -> list[Any]:
    """Each part is a multiple of 4 long, which keeps all the weights aligned."""
    wide = np.zeros((4, n_weights), float32)
    wide[:, places] = course.state[[3, 1, 2, 0]]
    return [wide, course.head.basis, np.zeros(N_KNOTS)] if course.head.kind == KNOTS else [wide]


def train(courses: Sequence[Course], kept: Kept, budget: Budget) -> None:
    picks, values, states, threads = Pack(np.int32), Pack(float32), Pack(float32), budget.tile_threads
    table_starts, features = kept.packed([[course.inputs.features] for course in courses])
    lesson_starts, lessons = place_lessons(courses, kept)
    rows, homes, works, n_spare, most_shared = [], [], [], 0, 0
    for course, table_start, lesson_start in zip(courses, table_starts, lesson_starts, strict=True):
        network, _, head, inputs, (targets, labels), chosen, adam, lasso, rates, _ = course
        widths, batch_size, n_rows = network.widths.tolist(), chosen.shape[1], len(labels)
        # A stray address would end the CUDA context, and every array in it.
        if chosen.size and not 0 <= chosen.min() <= chosen.max() < n_rows:
            raise IndexError(f"picks must be from 0 to {n_rows - 1}")
        places, n_weights = places_of(network)
        all_widths = [*widths, N_KNOTS] if head.kind == KNOTS else widths
        tiling = tiling_for(all_widths, 3 * head.n_gaussians, batch_size, budget)
        schedule, constants = adam_numbers(adam, rates)
        plan = Plan(
            len(rates), batch_size, len(widths) - 1, n_weights, head.kind, head.n_gaussians, len(head.priors),
            len(targets) - 1, n_rows, inputs.features.shape[1], len(inputs.levels), table_size(network),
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
    plans = upload_ragged(rows)
    state = states.upload()
    held = features, lessons, picks.upload(), values.upload(), state, empty(n_spare, float32)
    n_steps = max(1, min(budget.tile_work // max(works), budget.launch_work // (threads * sum(works))))
    for steps in ranges(max(len(course.rates) for course in courses), n_steps):
        launch(table_networks.train_networks, Grid(len(courses), threads, most_shared), plans, *held, *steps)
    trained = state.copy_to_host()
    for course, home in zip(courses, homes, strict=True):
        course.state[:] = trained[home]
