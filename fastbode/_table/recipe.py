"""The table model's orders, sizes and budgets, which follow the table's shape and the effort."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .conditionals import may_be_mixed
from .margins import SCORE_VIEW, VIEWS, Margin

_WIDE = 20  # columns
_SMALL, _LARGE = 8000, 100_000  # rows
_QUICK, _THOROUGH, _RECORD = 0.5, 2, 4  # efforts
_MANY_LEVELS, _MANY_INDICATORS = 20, 4_000_000


class Recipe(NamedTuple):
    effort: float
    views: tuple[int, ...]
    hidden: tuple[int, int]
    round_hidden: tuple[int, int]
    n_octaves: int
    n_gaussians: int
    n_steps: int  # for a link's first network; a round takes half as many
    batch_size: int
    learning_rate: float
    weight_decay: float
    lasso: float  # at the first step
    n_rounds: int
    tilts_both_views: bool
    mixture_views: tuple[int, ...]
    # On a large table, a network stalls from the noise of its steps, and cannot overfit rows that it has yet to see.
    least_steps: int  # before which none stops
    cools: bool  # its rate falls to 0 before it stops
    has_trials: bool  # short ones, which choose the views that get all the steps
    wider: Any = None  # the Recipe for a second try at the links that were still learning, if any


def _for_numbers(n_rows: float, dim: int, effort: float) -> Recipe:
    is_wide, is_large, is_quick = dim >= _WIDE, n_rows >= _LARGE, effort < _QUICK
    is_vast = is_wide and is_large
    width = 128 if is_large and effort >= _RECORD else 64
    if (is_wide and not is_large) or n_rows < _SMALL or is_quick:
        width = 32
    return Recipe(
        effort=effort,
        views=tuple(VIEWS),
        hidden=(width, width),
        round_hidden=(width, width) if is_large else (32, 32),
        n_octaves=0 if is_wide else 6 if is_large else 5 if n_rows >= _SMALL else 3,
        n_gaussians=16,
        n_steps=max(round((1300 if is_vast else 1600) * effort * math.sqrt(n_rows / 16_000)), 24),
        batch_size=256 if is_large else 128,
        learning_rate=4e-3 if is_vast else 1e-2,
        weight_decay=0.02 if is_large else 0.05,
        lasso=0.5 if is_large and not is_wide else 2.0,
        n_rounds=1 + (effort >= _THOROUGH),
        tilts_both_views=effort >= _THOROUGH or not (is_large or is_quick),
        mixture_views=(SCORE_VIEW,) if is_quick else tuple(VIEWS),
        least_steps=int(n_rows) // 256 if is_large else 0,
        cools=is_large,
        has_trials=is_vast,
    )


def _for_mixed(n_rows: float, dim: int, effort: float) -> Recipe:
    """Most links here have little to learn and soon overfit, while a few follow sharp rules and need far more."""
    base = _for_numbers(n_rows, dim, effort)
    narrow = base._replace(
        views=(SCORE_VIEW,),
        hidden=(32, 32),
        round_hidden=(32, 32),
        n_octaves=5,
        n_gaussians=12,
        n_steps=2 * base.n_steps,
        tilts_both_views=False,
        mixture_views=(),
        has_trials=False,
    )
    width = max(base.hidden[0], 64)
    return narrow._replace(wider=effort >= _QUICK and narrow._replace(hidden=(width, width), n_steps=4 * base.n_steps))


def plan(
    margins: Sequence[Margin], n_rows: float, effort: float, rng: "np.random.Generator"
) -> list[tuple[list[int], Recipe]]:
    """Each order of the columns, with its recipe."""
    dim, columns = len(margins), range(len(margins))

    def for_mixtures(column: int) -> tuple[bool, bool, bool]:
        margin = margins[column]
        return not may_be_mixed(margin), not margin.has_number, margin.column.is_circular

    if all(margin.is_smooth for margin in margins):
        return [(sorted(columns, key=for_mixtures), _for_numbers(n_rows, dim, effort))]
    recipe = _for_mixed(n_rows, dim, effort)
    # Many levels are easier to predict from than to predict.
    large = sorted((i for i in columns if margins[i].n_states > _MANY_LEVELS), key=lambda i: -margins[i].n_states)
    others = [column for column in columns if column not in large]
    first = sorted(large + others, key=lambda column: not may_be_mixed(margins[column]))
    candidates = [
        first,
        large + others[::-1],
        large + others,
        *(large + rng.permutation(others).tolist() for _ in range(4)),
    ]
    is_costly = n_rows >= _LARGE or n_rows * sum(margin.n_states for margin in margins) >= _MANY_INDICATORS
    count = 1 if effort < _QUICK else 2 if is_costly or all(map(may_be_mixed, margins)) else 3
    orders = list(dict.fromkeys(map(tuple, candidates)))[: count + 2 * (effort >= _THOROUGH)]
    lead = recipe._replace(views=tuple(VIEWS), mixture_views=_for_numbers(n_rows, dim, effort).mixture_views)
    return [(list(order), recipe if number else lead) for number, order in enumerate(orders)]
