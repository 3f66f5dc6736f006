"""The limits that known cells set a column, so that its orders and sums can still be kept by the cells to come."""

import math
from collections.abc import Container, Iterator, Sequence
from typing import NamedTuple

from fastbode_kernels.models.table.layout import PLAIN

from .marginals import Marginal


class Bound(NamedTuple):
    """The column is at least, or at most, a weighted sum of others + offset."""

    is_upper: bool
    weights: dict[int, float]
    offset: float


def _extreme(marginal: Marginal, weight: float, is_upper: bool) -> float:
    """The greatest or the least that weight * the column is drawn to be."""
    values, _, _, spares = marginal.listed
    is_closed = not (marginal.has_number or marginal.formulas) and len(values) and spares.max() < 1e-6
    return weight * float((values[[0, -1]] if is_closed else marginal.support)[int(is_upper == (weight > 0))])


def _bounds(marginals: Sequence[Marginal], column: int) -> Iterator[tuple[Bound, bool]]:
    """Each with whether it would hold for a gap's hidden value, as it does for the parts of a whole."""
    for other, is_upper, scale, offset in marginals[column].orders:
        yield Bound(is_upper, {other: scale}, offset), False
    for target in marginals:
        for formula in target.formulas:
            weights = {term.column: term.weight for term in formula.terms}
            if formula.is_certain and column in weights and all(term.shape == PLAIN for term in formula.terms):
                are_parts = len(weights) > 1 and len({weight > 0 for weight in weights.values()}) == 1
                own, spare = weights.pop(column), float(target.reach(formula) - 0.01 * target.column.step)
                others = {other: -weight / own for other, weight in weights.items()}
                for sign, end in zip((-1, 1), target.support, strict=True) if are_parts or not target.has_gaps else ():
                    yield Bound(sign * own > 0, others, (end + sign * spare - formula.constant) / own), are_parts


def bounds_on(marginals: Sequence[Marginal], column: int, known: Container[int]) -> Iterator[Bound]:
    """Those that can bind. A column that is not known counts with the value that leaves the most room."""
    for (is_upper, weights, offset), spans_gaps in () if marginals[column].is_given else _bounds(marginals, column):
        later = [other for other in weights if other not in known]
        offset += sum(_extreme(marginals[other], weights[other], is_upper) for other in later)
        weights = {other: weight for other, weight in weights.items() if other in known}
        tightest = offset + sum(_extreme(marginals[other], weight, not is_upper) for other, weight in weights.items())
        end = _extreme(marginals[column], 1.0, is_upper)
        is_sound = math.isfinite(offset) and (spans_gaps or not any(marginals[other].has_gaps for other in later))
        if is_sound and (tightest < end if is_upper else tightest > end):
            yield Bound(is_upper, weights, offset)
