"""A mixture as an expert in each of its conditionals, for one row.

`parts` holds each component's density of the columns so far, over the largest, and `distances` its squared distance.
"""

import math
from typing import Any

from ...language.formulas.conditionals import NO_MASS, component_cell, conditional_scale
from ...language.formulas.mixture import log_term, pull, term_ratio
from ...language.formulas.table import clamped, logistic_place, student_variate
from ...language.operations import Double, Single, double, exp_of_gap, log, maximum, minimum, select, single
from .cells import Cell
from .layout import FAR, SCORES, Column, Expert, Header, Order, Step, Target, Term, Whole, read, read_fields

_NO_END, _LEAST_LOG_WEIGHT = -1e12, -60 * math.log(2)
_FAR = FAR["float32"]


class MixtureExpert:
    def __init__(self, on: Target, room: Any, header: Header, order: Order, number: Whole) -> None:
        self.on, self.room, self.number, self.mixture = on, room, number, read(on, Expert, order.mixtures, number)
        self._first_centred = self.mixture.transform * header.dim

    def _step(self, rank: Whole) -> Step:
        return read(self.on, Step, self.mixture.steps, rank)

    def _term(self, records: Any, step: Step, component: Whole) -> Term:
        return read_fields(self.on, Term, records, step.terms + component, self.mixture.stride)

    def _entry(self, records: Any, step: Step, component: Whole, column: Whole) -> Double:
        return records[step.whiteners + column * self.mixture.stride + component]

    def _whitened(self, records: Any, step: Step, components: list[Whole], n_columns: Whole) -> list[Double]:
        totals = [self.on.variable("float64", self._term(records, step, each).offset) for each in components]
        for column in self.on.loop(n_columns):
            x = self.room.centred[self._first_centred + column]
            for total, each in zip(totals, components, strict=True):
                total.add(self._entry(records, step, each, column) * x)
        return [total.get() for total in totals]

    def _log_term(self, term: Term, distance: Single) -> Single:
        return log_term(distance, *term[:3], log1p=lambda x: log(x + 1.0))

    def _weigh(self, top: Single) -> None:
        """From the logs in `parts`."""
        on, weights, total = self.on, self.on.widened(self.room.parts), self.on.accumulator(0)
        for at in on.across(self.mixture.size):
            place = self.mixture.first + at
            weights[place] = weight = exp_of_gap(maximum(weights[place] - top, _LEAST_LOG_WEIGHT))
            total.add(weight)
        self.room.tops[self.number], self.room.sums[self.number] = top, on.total(total)

    def marginal(self) -> Double:
        """The log-density of the columns so far."""
        return double(self.room.tops[self.number]) + double(log(self.room.sums[self.number]))

    def start(self) -> None:
        for component in self.on.loop(self.mixture.stride):
            self.room.distances[self.mixture.first + component] = 0.0
            self.room.parts[self.mixture.first + component] = single(self.on.records[self.mixture.weights + component])
        self.room.tops[self.number], self.room.sums[self.number] = 0.0, 1.0

    def advance(self, rank: Whole, column: Column, cell: Cell) -> Double:
        """Take in a column, and return its log-density, or its cell's log-probability."""
        on, room, mixture, step = self.on, self.room, self.mixture, self._step(rank)
        records, weights, distances, zs = map(on.widened, (on.records, room.parts, room.distances, room.deviations))
        before, total, mass, top = self.marginal(), room.sums[self.number], on.accumulator(0), on.accumulator(-_FAR)
        for at in on.across(mixture.size, 2):  # two at a time share their loads, and hide each other's latency
            pair = [at, at + on.n_across]
            for each, white in zip(pair, self._whitened(records, step, pair, rank + 1), strict=True):
                zs[each] = single(white)
        with on.when(column.has_cells):
            above = single(minimum(cell.reach(mixture.transform, column) / step.unit, 1e20))
            below = select(cell.is_floor, _NO_END, -above)
            for at in on.across(mixture.size):
                term, place, z = self._term(records, step, at), mixture.first + at, clamped(zs[at], -1e15, 1e15)
                shape = term.deviations, term.slope, term.bend
                own = component_cell(z, distances[place], term.inverse_df, single(rank), below, above, *shape)
                mass.add(weights[place] * own)
        for at in on.across(mixture.size):
            place = mixture.first + at
            distances[place] = distance = minimum(distances[place] + zs[at] * zs[at], _FAR)
            weights[place] = logs = self._log_term(self._term(records, step, at), distance)
            top.set(maximum(logs, top))
        self._weigh(on.largest(top))
        mass = on.total(mass)
        of_cell = double(select(mass > 1e-16, log(maximum(mass, 1e-16) / total), NO_MASS))
        stretch = on.log(select(mixture.transform.equals(SCORES), cell.slope, 1.0) / step.unit)
        return select(column.has_cells, of_cell, self.marginal() - before + stretch)

    def draw(self, rank: Whole, column: Column, picking: Double, uniform: Double, angle: Double) -> Double:
        """The centred value in the mixture's transform, from three uniforms."""
        on, room, first, step = self.on, self.room, self.mixture.first, self._step(rank)
        wanted, passed = single(picking) * room.sums[self.number], on.variable("float32")
        count = on.variable("float32")
        distance = on.variable("float32", room.distances[first])
        z = on.variable("float64")
        for component in on.loop(self.mixture.size - 1):
            passed.add(room.parts[first + component])
            count.set(select(passed < wanted, count + 1.0, count))
            distance.set(select(passed < wanted, room.distances[first + component + 1], distance))
        pick = on.cast(count, "int")
        term, (earlier,) = self._term(on.records, step, pick), self._whitened(on.records, step, [pick], rank)
        for has_cells in on.either(column.has_cells):
            if has_cells:
                odds = on.log(uniform / (1.0 - uniform))
                z.set(logistic_place(odds, double(term.slope), double(term.bend), log=on.log))
            else:
                inverse_df = double(term.inverse_df / (1.0 + single(rank) * term.inverse_df))
                z.set(student_variate(uniform, angle, inverse_df, log=on.log))
        scale = double(conditional_scale(distance, single(rank), term.inverse_df))
        return (z / scale - earlier) / self._entry(on.records, step, pick, rank)

    def add_slopes(self, marginals: Whole, by_marginal: Any) -> None:
        """Add to `by_centred`. `marginals` is where they were kept, and `by_marginal(rank)` the derivative in each."""
        on, room, dim = self.on, self.room, self.mixture.dim
        for component in on.loop(self.mixture.size):
            distance, force = on.variable("float32"), on.variable("float64")
            for rank in on.loop(dim):
                term = self._term(on.records, step := self._step(rank), component)
                (white,) = self._whitened(on.records, step, [component], rank + 1)
                room.whites[rank], z = white, single(clamped(white, -1e15, 1e15))
                distance.set(minimum(distance + z * z, _FAR))
                gap = double(self._log_term(term, distance)) - room.prefixes[marginals + rank]
                share = double(term_ratio(minimum(single(gap), 0.0))) * by_marginal(rank)
                room.forces[rank] = pull(share, double(distance), double(term.inverse_df), double(rank + 1))
            for done in on.loop(dim):
                rank = dim - 1 - done
                force.add(room.forces[rank])
                step, pulled = self._step(rank), -force * room.whites[rank]
                for column in on.loop(rank + 1):
                    slope = pulled * self._entry(on.records, step, component, column)
                    room.by_centred.add(self._first_centred + column, slope)
