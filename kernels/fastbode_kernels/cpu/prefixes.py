"""A mixture's marginals of its first 1, 2, ... columns, whose differences are its conditionals.

Whitening is in float64, so that narrow and nearly singular components lose nothing.
"""

import math
from typing import Any

from numba import float32, int64

from ..formulas.heads import logistic_cell
from ..formulas.mixture import log_term, pull, term_ratio
from ..layout import INVERSE_DF
from ..links import PADDING
from ..simd import (
    F32,
    F64,
    LANES,
    WIDE,
    Array,
    Value,
    Variable,
    constant,
    either,
    kernel,
    loop,
    loop_at_least_once,
    maximum,
    minimum,
    scratch,
    select,
    sqrt,
    when,
)
from ..simd.maths import exp2_below, log2
from .careful import Careful
from .signatures import PREFIXES, reads, writes
from .singles import LOG2_E
from .tiles import each_vector, tile, zeros

_TOGETHER = 4  # components that share each load of the rows
_FARTHEST = 1e30  # a squared distance
_NO_MASS = -1e6  # the log-probability of a cell that no component reaches


def _term(mixture: Any, component: Value, column: Value, distance: Value, is_student: bool) -> Value:
    """In base 2."""
    inverse_df = mixture.base.components[component, INVERSE_DF]
    power = (0.5 / inverse_df + 0.5 * (column + 1).to(F64)).to(F32)
    return log_term(
        distance, mixture.heights[column, component], inverse_df.to(F32), power,
        is_student=is_student, log1p=lambda x: log2(x + 1.0), log_e=LOG2_E,
    )  # fmt: skip


class _Marginal:
    def __init__(self, mixture: Any, keeps: bool = False) -> None:
        """If it `keeps`, `advance` leaves what `conditional` reads."""
        self.mixture, (self.size, self.dim) = mixture, mixture.base.means.shape
        self.terms = scratch(F32, self.size, PADDING)
        self._kept = [scratch(F32, self.size, PADDING) for _ in range(2 * keeps)]

    def advance(self, points: Array, column: Value, distances: Array) -> None:
        """Add one column to the squared distances of PADDING rows."""
        whiteners, width = self.mixture.base.whiteners, WIDE // 2
        for first in loop_at_least_once(self.size, step=_TOGETHER):
            rows = [whiteners.row(minimum(first + i, self.size - 1)).row(column) for i in range(_TOGETHER)]
            for at in loop_at_least_once(PADDING, step=width):
                sums = [Variable(row[self.dim].spread(width)) for row in rows]
                for earlier in loop_at_least_once(column + 1):
                    x = points.lanes(earlier, at, width=width)
                    for row, y in zip(rows, sums, strict=True):
                        y.add(x * row[earlier])
                # The spare components repeat the last, so all are read before any is written.
                places = [minimum(first + i, self.size - 1) for i in range(_TOGETHER)]
                befores = [select(column > 0, distances.lanes(place, at, width=width), 0.0) for place in places]
                for place, before, y in zip(places, befores, sums, strict=True):
                    total = before + (z := y.to(F32)) * z
                    for array, value in zip(self._kept, (before, z), strict=False):
                        array[place, at] = value
                    distances[place, at] = select(total < _FARTHEST, total, _FARTHEST)

    def _write_terms(self, column: Value, distances: Array, at: Value) -> Value:
        top = Variable(constant(-math.inf, F32, WIDE))
        for component in loop_at_least_once(self.size):
            for is_student in either(self.mixture.base.components[component, INVERSE_DF] > 0.0):
                term = _term(self.mixture, component, column, distances.lanes(component, at, width=WIDE), is_student)
                self.terms[component, at] = term
                top.set(maximum(term, top))
        return top.get()

    def sum(self, column: Value, distances: Array, at: Value) -> Value:
        """The log-density of WIDE rows. Leave the running sums of its terms in `terms`."""
        top, total = self._write_terms(column, distances, at), Variable(constant(0, F32, WIDE))
        for component in loop_at_least_once(self.size):
            total.add(exp2_below(self.terms.lanes(component, at, width=WIDE) - top, constant(0, F32)))
            self.terms[component, at] = total
        return (top.to(F64) + log2(total).to(F64)) * (1 / LOG2_E)

    def _cell(self, column: Value, reaches: Array, at: Value) -> Value:
        (befores, whites), total, mass = self._kept, Variable(zeros(F32)), Variable(zeros(F32))
        top, below, above = Variable(constant(-math.inf, F32, LANES)), reaches.lanes(0, at), reaches.lanes(1, at)
        for component in loop_at_least_once(self.size):
            top.set(maximum(self.terms.lanes(component, at), top))
        for component in loop_at_least_once(self.size):
            inverse_df = self.mixture.base.components[component, INVERSE_DF].to(F32)
            unit, slope, bend = (self.mixture.shapes[column, component, i] for i in range(3))
            weight = exp2_below(maximum(self.terms.lanes(component, at) - top, -60.0), constant(0, F32))
            scale = sqrt((1.0 + column.to(F32) * inverse_df) / (1.0 + befores.lanes(component, at) * inverse_df))
            z = whites.lanes(component, at)
            low, high = (minimum(maximum((z + end * unit) * scale, -1e6), 1e6) for end in (below, above))
            total.add(weight)
            mass.add(weight * logistic_cell(low, high, minimum((above - below) * unit * scale, 1e6), slope, bend))
        return select(mass > 1e-16, log2(mass / total) * (1 / LOG2_E), _NO_MASS).to(F64)

    def conditional(self, column: Value, distances: Array, reaches: Array, out: Array) -> None:
        """Of PADDING rows, after `advance`. Without cells, it leaves `terms` as `sum` does."""
        before = select(column > 0, column - 1, self.dim)
        for has_cells in either(self.mixture.shapes[column, 0, 0] > 0.0):
            for at in loop_at_least_once(PADDING, step=WIDE):
                if has_cells:
                    self._write_terms(before, self._kept[0], at)
                else:
                    earlier = self.sum(before, self._kept[0], at)
                    out[at] = self.sum(column, distances, at) - earlier
            if has_cells:
                for at in loop_at_least_once(PADDING, step=LANES):
                    out[at] = self._cell(column, reaches, at)


@kernel(PREFIXES, reads(2), writes(2))
def marginals(mixture: Any, points: Array, out: Array) -> None:
    marginal = _Marginal(mixture)
    distances, near = scratch(F32, marginal.size, PADDING), tile(F64, marginal.dim, PADDING)
    for first in loop(points.shape[1], step=PADDING):
        for column in loop(marginal.dim):
            near[column, 0] = points.lanes(column, first, width=PADDING)
            marginal.advance(near, column, distances)
            for at in loop_at_least_once(PADDING, step=WIDE):
                out[column, first + at] = marginal.sum(column, distances, at)


@kernel(PREFIXES, reads(2), reads(3, float32), writes(2))
def conditionals(mixture: Any, points: Array, reaches: Array, out: Array) -> None:
    marginal = _Marginal(mixture, keeps=True)
    distances, near = scratch(F32, marginal.size, PADDING), tile(F64, marginal.dim, PADDING)
    for first in loop(points.shape[1], step=PADDING):
        for column in loop(marginal.dim):
            near[column, 0] = points.lanes(column, first, width=PADDING)
            marginal.advance(near, column, distances)
            marginal.conditional(
                column, distances, reaches.row(column).columns_from(first), out.row(column).skip(first)
            )


@kernel(
    PREFIXES, reads(2), reads(2, float32), int64, writes(3, float32), reads(1, float32), writes(1), writes(1, float32)
)
def next_conditional(
    mixture: Any,
    points: Array,
    reaches: Array,
    column: Value,
    distances: Array,
    uniforms: Array,
    out: Array,
    picks: Array,
) -> None:
    marginal = _Marginal(mixture, keeps=True)
    near = tile(F64, marginal.dim, PADDING)
    for block in loop(distances.shape[0]):
        for earlier in loop(column + 1):
            near[earlier, 0] = points.lanes(earlier, block * PADDING, width=PADDING)
        marginal.advance(near, column, distances.row(block))
        marginal.conditional(
            column, distances.row(block), reaches.columns_from(block * PADDING), out.skip(block * PADDING)
        )
        for at in loop_at_least_once(PADDING, step=WIDE):
            with when(mixture.shapes[column, 0, 0] > 0.0):
                marginal.sum(column, distances.row(block), at)
            total = marginal.terms.lanes(marginal.size - 1, at, width=WIDE)
            target, pick = uniforms.lanes(block * PADDING + at, width=WIDE) * total, Variable(constant(0, F32, WIDE))
            for component in loop(marginal.size - 1):
                pick.set(select(marginal.terms.lanes(component, at, width=WIDE) < target, pick + 1.0, pick))
            picks[block * PADDING + at] = pick


@kernel(PREFIXES, reads(2), reads(2), reads(2), writes(2))
def marginal_slopes(mixture: Any, points: Array, logs: Array, by_logs: Array, out: Array) -> None:
    """Add to `out`."""
    careful = Careful(mixture.base)
    white, forces = tile(F64, careful.dim, LANES), tile(F64, careful.dim, LANES)
    for at in each_vector(points.shape[1]):
        for component in loop(careful.size):
            careful.distance(component, points, at, keep=white)
            inverse_df, whitener = mixture.base.components[component, INVERSE_DF], mixture.base.whiteners.row(component)
            distance, force = Variable(zeros(F32)), Variable(zeros(F64))
            for column in loop(careful.dim):
                distance.set(minimum(distance + (z := white.lanes(column, 0).to(F32)) * z, _FARTHEST))
                for is_student in either(inverse_df > 0.0):
                    term = _term(mixture, component, column, distance.get(), is_student).to(F64) * (1 / LOG2_E)
                    share = term_ratio(minimum((term - logs.lanes(column, at)).to(F32), 0.0)).to(F64) * by_logs.lanes(
                        column, at
                    )
                    forces[column, 0] = pull(share, distance.to(F64), inverse_df, (column + 1).to(F64))
            for done in loop(careful.dim):
                row = careful.dim - 1 - done
                force.add(forces.lanes(row, 0))
                y = -force * white.lanes(row, 0)
                for column in loop_at_least_once(row + 1):
                    out.add((column, at), y * whitener[row, column])
