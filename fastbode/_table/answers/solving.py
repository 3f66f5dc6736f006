"""What the rules make of an unknown cell, given the known ones. Unknown cells are NaN."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from fastbode_kernels.layout import Doubles
from fastbode_kernels.models.table.layout import PLAIN

from ..model.average import Model
from ..model.marginals import Marginal
from ..model.ranges import bounds_on
from ..model.rules import Formula


def allowed_range(model: Model, rows: Doubles, column: int) -> Doubles:
    """[2, row]: the lowest and highest numbers that its limits and orders leave, or its limits alone if none."""
    marginal = model.marginals[column]
    ends = (own := np.tile(np.array(marginal.number_limits)[:, None], len(rows))).copy()
    for is_upper, weights, offset in bounds_on(model.marginals, column, range(rows.shape[1])):
        end = rows[:, [*weights]] @ np.array([*weights.values()]) + offset
        end = marginal.snapped(end + (-0.499 if is_upper else 0.499) * marginal.column.step)
        ends[int(is_upper)] = (np.fmin if is_upper else np.fmax)(ends[int(is_upper)], end)
    return np.where(ends[0] <= ends[1], ends, own)


def _on_cells(marginal: Marginal, ends: Doubles) -> Doubles:
    """[2, row]: the column's first and last values between those ends; or NaN."""
    step, ends = marginal.column.step, np.where(np.isfinite(ends).all(axis=0), ends, np.nan)
    ends = marginal.snapped(ends + 0.4999 * step * np.array([[1], [-1]]))
    ends = np.array([np.maximum(ends[0], marginal.support[0]), np.minimum(ends[1], marginal.support[1])])
    return np.where(ends[1] - ends[0] > -step / 2, ends, np.nan)


def _stretch(model: Model, target: int, formula: Formula, rows: Doubles, column: int) -> Doubles:
    """[2, row]: the column's first and last values with which the formula gives its target; or NaN."""
    marginal, sides = model.marginals[column], model.marginals[target].reach(formula) * np.array([[-1.0], [1.0]])
    if column == target:
        return _on_cells(marginal, marginal.guesses(formula, rows) + sides)
    return _on_cells(marginal, np.sort(formula.solved(rows, column, rows[:, target] + sides), axis=0))


def _through(model: Model, rows: Doubles, is_unknown: NDArray[np.bool_], column: int) -> Doubles:
    """The stretch for the known cells that a column gives by way of unknown ones, where they are linear in it."""
    marginal, ends = model.marginals[column], np.full((2, len(rows)), np.nan)
    unit = abs(marginal.stand_in) + marginal.column.step or 1.0
    # The rows with the column at 0, 1 and 2 units; and how far rounding may move each cell that follows from it.
    trials, errors = np.stack([rows] * 3), np.zeros(rows.shape)
    trials[:, :, column] = unit * np.arange(3)[:, None]
    for target, formula in model.chains[column]:
        values = np.array([formula.values(own) for own in trials])
        moved = (trials[1] + errors * (np.arange(rows.shape[1]) == own) for own in formula.inputs)
        error = np.abs([formula.values(own) - values[1] for own in moved]).sum(axis=0)
        error += model.marginals[target].reach(formula)
        slopes = (values[1] - values[0]) / unit
        is_linear = np.abs(np.diff(values, 2, axis=0)[0]) <= 1e-6 * unit * np.abs(slopes)
        is_open, is_end = is_linear & is_unknown[:, target], is_linear & ~is_unknown[:, target] & (slopes != 0)
        trials[:, is_open, target], errors[is_open, target] = values[:, is_open], error[is_open]
        own = np.sort((rows[:, target] - values[0] + error * np.c_[[-1, 1]]) / np.where(is_end, slopes, np.nan), axis=0)
        ends = np.array([np.fmax(ends[0], own[0]), np.fmin(ends[1], own[1])])
    return _on_cells(marginal, ends)


def stretches(model: Model, rows: Doubles, column: int) -> Iterator[tuple[Formula, Doubles]]:
    """That of each formula that involves the column."""
    for target, formula in model.formulas_with[column]:
        yield formula, _stretch(model, target, formula, rows, column)


def pinned(model: Model, rows: Doubles, is_unknown: NDArray[np.bool_], column: int) -> Doubles:
    """The stretch to which the later cells' formulas hold a column, once the other unknown cells are solved for."""
    rows, found = np.where(is_unknown, np.nan, rows), np.full((2, len(rows)), np.nan)
    if is_unknown[:, is_linked := model.are_linked[column]].all():
        return found
    for _ in range(min(len(model.formulas) - 1, 2)):
        for other in set(np.flatnonzero(is_linked & is_unknown.any(axis=0)).tolist()) - {column}:
            for _, ends in stretches(model, rows, other):
                is_open = is_unknown[:, other] & np.isnan(rows[:, other])
                rows[is_open, other] = model.marginals[other].snapped(ends.mean(axis=0))[is_open]
    for target, formula in sorted(model.formulas_with[column], key=lambda own: own[1].share):
        if target != column:
            found = np.where(np.isnan(ends := _stretch(model, target, formula, rows, column)), found, ends)
    if is_unknown[:, [target for target, _ in model.chains[column][:-1]]].any():
        found = np.where(np.isnan(ends := _through(model, rows, is_unknown, column)), found, ends)
    return found


def settle(model: Model, rows: Doubles, wanted: NDArray[np.int8]) -> None:
    """Fill in the wanted cells that a formula puts past their inferred limits, where the model would never look."""
    for target, formula in (own for own in model.formulas if own[1].is_certain):
        is_sum = all(term.shape == PLAIN for term in formula.terms)
        for column in (column for column in [target, *formula.inputs * is_sum] if wanted[:, column].any()):
            marginal, ends = model.marginals[column], model.marginals[target].reach(formula) * np.c_[[-1, 0, 1]]
            ends = (
                formula.values(rows) + ends
                if column == target
                else formula.solved(rows, column, rows[:, target] + ends)
            )
            x, (low, high), spare = marginal.snapped(ends[1]), marginal.support, marginal.column.step / 2
            is_past = ((ends.max(axis=0) < low - spare) | (ends.min(axis=0) > high + spare)) & (wanted[:, column] != 0)
            is_past &= np.isfinite(x) & (x >= marginal.column.low) & (x <= marginal.column.high)
            rows[is_past, column], wanted[is_past, column] = x[is_past], 0


def broken_cells(model: Model, rows: Doubles, is_unknown: NDArray[np.bool_], is_strict: bool) -> NDArray[np.bool_]:
    """[row, draw, column]: the cells, unknown before these draws, of the formulas that they break.

    Those are the certain ones or, if it `is_strict`, all that usually hold.
    """
    found = np.zeros(rows.shape, bool)
    for target, formula in (own for own in model.formulas if (own[1].is_usual if is_strict else own[1].is_certain)):
        if (places := np.flatnonzero(is_unknown[:, columns := [target, *formula.inputs]].any(axis=1))).size:
            own, marginal = rows[places].reshape(-1, rows.shape[2]), model.marginals[target]
            is_far = np.abs(own[:, target] - formula.values(own)) > 1.001 * marginal.reach(formula)
            for column in columns:
                found[places, :, column] |= is_far.reshape(len(places), -1) & is_unknown[places, column, None]
    return found


def log_heights(model: Model, rows: Doubles, is_unknown: NDArray[np.bool_]) -> dict[int, Doubles]:
    """By column: what turns a formula's probability of a real number into a density within its tolerance.

    That is needed where the formula has an unknown real cell, which is integrated over. The rows are complete.
    """
    found, is_real = dict[int, Doubles](), model.is_real
    for target, formula in model.formulas:
        if is_real[target] and (is_open := (is_unknown & is_real)[..., [target, *formula.inputs]].any(axis=-1)).any():
            marginal, x = model.marginals[target], rows[:, target]
            is_given = is_open & marginal.is_number(x) & marginal.gives(formula, x, rows)
            found[target] = np.where(is_given, -np.log(2 * formula.tolerance), found.get(target, 0.0))
    return found
