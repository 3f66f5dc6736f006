"""The table model's orders, sizes and budgets, which follow the table's shape and the effort."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastbode_kernels.table_seam import TABLE_STEP

from ..model.marginals import SCORES, TRANSFORMS, Marginal
from ..model.mixtures import count_mixed, may_be_mixed

_WIDE = 20  # columns
_SMALL, _USUAL, _LARGE = 8000, 16_000, 100_000  # rows
_MANY_LEVELS = 20
_QUICK = 0.5  # an effort


class Size(NamedTuple):
    n_inputs: int  # at least
    hidden: tuple[int, ...]
    n_gaussians: int
    n_steps: int  # at most
    learning_rate: float
    price: float  # nats that a conditional must promise, to be given this size


# For a table of the usual length, at an effort of 1. Whole numbers and categories follow sharper rules, and real
# numbers have finer shapes.
_MIXED_SIZES = (
    Size(24, (32,), 4, 1200, 0.025, 0.0),
    Size(48, (32, 32), 8, 2400, 0.015, 0.014),
    Size(64, (64, 64), 12, 8000, 0.012, 0.08),
)
_SMOOTH_SIZES = (
    Size(24, (32, 16), 8, 800, 0.02, 0.0),
    Size(48, (32, 32), 10, 1600, 0.015, 0.01),
    Size(96, (64, 64), 16, 4000, 0.01, 0.06),
)


class Recipe(NamedTuple):
    effort: float
    sizes: tuple[Size, ...]  # ascending
    raw_reach: float  # nats that the raw transform's linear fit may be behind the scores', and still get a network
    n_rounds: int
    fewest_orders: int  # that race
    mixture_transforms: tuple[int, ...]
    n_bagged: int
    n_octaves: int
    whitens: bool  # the inputs, which speeds a short training, but keeps the lasso from weeding them in a long one
    batch_size: int
    weight_decay: float
    lasso: float  # at the first step
    # On a large table, a network stalls from the noise of its steps, and cannot overfit rows that it has yet to see.
    least_steps: int  # before which none stops
    cools: bool  # its rate falls to 0 before it stops


def _recipe(n_rows: float, dim: int, is_smooth: bool, effort: float) -> Recipe:
    is_wide, is_large, length = is_smooth and dim >= _WIDE, n_rows >= _LARGE, math.sqrt(n_rows / _USUAL)
    care, widths = (
        1 if not is_large else 0.35 if is_wide else 0.5,
        effort ** (1 / 3),
    )  # a larger batch takes fewer and gentler steps
    sizes = tuple(
        Size(
            round(size.n_inputs * widths * (2 if is_large else 1)),
            tuple(TABLE_STEP * max(round(width * widths / TABLE_STEP), 1) for width in size.hidden),
            size.n_gaussians,
            max(round(size.n_steps * effort * length * care), 24),
            size.learning_rate * care,
            size.price / (effort * max(length, 1)),
        )
        for size in (_SMOOTH_SIZES if is_smooth else _MIXED_SIZES)
    )
    if is_large:  # so many rows bear the largest network wherever they bear a larger one
        sizes = sizes[0], sizes[-1]._replace(price=sizes[1].price)
    return Recipe(
        effort=effort,
        sizes=sizes,
        raw_reach=math.inf if is_smooth else 0.1 * effort,
        n_rounds=math.ceil(math.sqrt(effort)),
        fewest_orders=round(2 * math.sqrt(effort)),
        mixture_transforms=(SCORES,) if effort < _QUICK else tuple(TRANSFORMS),
        n_bagged=min(math.ceil(effort * (1 + is_smooth)), 6),
        n_octaves=5 if not is_smooth else 0 if is_wide else 6 if is_large else 5 if n_rows >= _SMALL else 3,
        whitens=not is_large,
        batch_size=256 if is_large else 128,
        weight_decay=0.02 if is_large else 0.05,
        lasso=0.5 if is_large and not is_wide else 2.0,
        least_steps=int(n_rows) // 256 if is_large else 0,
        cools=is_large,
    )


def _for_given(recipe: Recipe, n_rows: float) -> list[Recipe]:
    """Its few networks can afford more steps and depth. Waves help only in some tables, so they race with none."""
    *smaller, largest = (size._replace(n_steps=3 * size.n_steps) for size in recipe.sizes)
    sizes = *smaller, largest._replace(hidden=(*largest.hidden, largest.hidden[-1]))
    recipe = recipe._replace(
        sizes=sizes,
        lasso=recipe.lasso / 2,
        weight_decay=recipe.weight_decay * (4 if n_rows < _SMALL else 1),
        fewest_orders=2 * recipe.fewest_orders,
    )
    return [recipe._replace(n_octaves=0), recipe][: 1 + bool(recipe.n_octaves and recipe.effort >= _QUICK)]


def _behind_inputs(order: list[int], marginals: Sequence[Marginal]) -> list[int]:
    """With each column behind the inputs of its formulas, and where it can be, before those that it limits."""
    plain = [column for column in order if not marginals[column].formulas]
    mixed = plain[: count_mixed(marginals, plain)]  # which a formula would cut short
    order = mixed + [column for column in order if column not in mixed]
    inputs, done = [{i for formula in own.formulas for i in formula.inputs} for own in marginals], list[int]()
    while len(done) < len(order):
        ready = [column for column in order if column not in done and inputs[column] <= {*done}]
        pending = {column for column in order if column not in done and marginals[column].ruled_share > 0.9}
        free = [
            column
            for column in ready
            if column in pending or not pending & {own.column for own in marginals[column].orders}
        ]
        done.append((free or ready)[0])
    return done


def plan(
    marginals: Sequence[Marginal], n_rows: float, effort: float, rng: "np.random.Generator"
) -> list[tuple[list[int], Recipe]]:
    """The orders of the columns that may race, the likeliest first, each with its recipe."""
    given, columns = ([i for i, own in enumerate(marginals) if own.is_given == side] for side in (True, False))
    is_smooth = all(marginals[column].is_smooth for column in columns)
    recipe = _recipe(n_rows, len(marginals), is_smooth, effort)
    both = [columns, columns[::-1]] if given else [columns]
    orders = [sorted(own, key=lambda column: marginals[column].column.is_circular) for own in both]
    orders = orders if is_smooth else _mixed_orders(columns, marginals, recipe.fewest_orders, rng)
    distinct = dict.fromkeys(tuple(_behind_inputs(given + order, marginals)) for order in orders)
    recipes = _for_given(recipe, n_rows) if given else [recipe]
    return [([*order], own) for order in [*distinct][: math.ceil(3 * effort)] for own in recipes]


def _mixed_orders(
    columns: list[int], marginals: Sequence[Marginal], count: int, rng: "np.random.Generator"
) -> list[list[int]]:
    # Many levels are easier to predict from than to predict.
    large = sorted((i for i in columns if marginals[i].n_states > _MANY_LEVELS), key=lambda i: -marginals[i].n_states)
    others = [column for column in columns if column not in large]
    return [
        large + others[::-1],
        large + others,
        sorted(large + others, key=lambda column: not may_be_mixed(marginals[column])),
        sorted(large + others, key=lambda column: marginals[column].has_number),
        *(large + rng.permutation(others).tolist() for _ in range(count - 2)),
    ]
