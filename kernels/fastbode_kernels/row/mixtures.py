"""A mixture as an expert in each of its links, for one row.

`terms` holds each component's log-density of the columns so far, and `distances` its squared distance.
"""

import math
from typing import Any

from ..formulas.language import Double, Single, double, exp, log, maximum, minimum, select, single
from ..formulas.links import NO_MASS, component_cell, conditional_scale
from ..formulas.mixture import log_term, pull, term_ratio
from ..formulas.table import clamped, logistic_place, student_variate
from .cells import Cell
from .layout import FAR, SCORE_VIEW, Column, Header, Mixture, Order, Step, Target, Term, Whole, read

_NO_END, _LEAST_LOG_WEIGHT = -1e12, -60 * math.log(2)
_FAR = FAR["float32"]


class Conditionals:
    def __init__(self, on: Target, room: Any, header: Header, order: Order, number: Whole) -> None:
        self.on, self.room, self.number, self.mixture = on, room, number, read(on, Mixture, order.mixtures, number)
        self._first_centred = self.mixture.view * header.dim

    def _step(self, link: Whole) -> Step:
        return read(self.on, Step, self.mixture.steps, link)

    def _entry(self, link: Whole, component: Whole, column: Whole) -> Double:
        return self.on.records[self._step(link).whiteners + component * (link + 1) + column]

    def _whitened(self, link: Whole, component: Whole, n_columns: Whole) -> tuple[Term, Double]:
        term = read(self.on, Term, self._step(link).terms, component)
        total = self.on.variable("float64", term.offset)
        for column in self.on.loop(n_columns):
            total.add(self._entry(link, component, column) * self.room.centred[self._first_centred + column])
        return term, total.get()

    def _log_term(self, term: Term, distance: Single) -> Single:
        found = self.on.variable("float32")
        for is_student in self.on.either(term.inverse_df > 0.0):
            found.set(log_term(distance, *term[:3], is_student=is_student, log1p=lambda x: log(x + 1.0)))
        return found.get()

    def _weight(self, component: Whole) -> Single:
        gap = self.room.terms[self.mixture.first + component] - self.room.tops[self.number]
        return exp(maximum(gap, _LEAST_LOG_WEIGHT))

    def _sum(self) -> None:
        room, top, total = self.room, self.on.variable("float32", -_FAR), self.on.variable("float32")
        for component in self.on.loop(self.mixture.size):
            top.set(maximum(room.terms[self.mixture.first + component], top))
        room.tops[self.number] = top
        for component in self.on.loop(self.mixture.size):
            total.add(self._weight(component))
        room.sums[self.number] = total

    def marginal(self) -> Double:
        """The log-density of the columns so far."""
        return double(self.room.tops[self.number]) + double(log(self.room.sums[self.number]))

    def start(self) -> None:
        for component in self.on.loop(self.mixture.size):
            self.room.distances[self.mixture.first + component] = 0.0
            log_weight = self.on.records[self.mixture.log_weights + component]
            self.room.terms[self.mixture.first + component] = single(log_weight)
        self._sum()

    def advance(self, link: Whole, column: Column, cell: Cell) -> Double:
        """Take in a column, and return its log-density, or its cell's log-probability."""
        on, room, mixture, unit = self.on, self.room, self.mixture, self._step(link).unit
        before, total, mass = self.marginal(), room.sums[self.number], on.variable("float32")
        above = single(minimum(cell.reach(mixture.view, column) / unit, 1e20))
        below = select(cell.is_floor, _NO_END, -above)
        for component in on.loop(mixture.size):
            (term, white), place = self._whitened(link, component, link + 1), mixture.first + component
            z, distance = single(clamped(white, -1e15, 1e15)), room.distances[place]
            with on.when(column.has_cells):
                shape = term.deviations, term.slope, term.bend
                own = component_cell(z, distance, term.inverse_df, single(link), below, above, *shape)
                mass.add(self._weight(component) * own)
            room.distances[place] = minimum(distance + z * z, _FAR)
            room.terms[place] = self._log_term(term, room.distances[place])
        self._sum()
        of_cell = double(select(mass > 1e-16, log(maximum(mass, 1e-16) / total), NO_MASS))
        stretch = on.log(select(mixture.view.equals(SCORE_VIEW), cell.slope, 1.0) / unit)
        return select(column.has_cells, of_cell, self.marginal() - before + stretch)

    def draw(self, link: Whole, column: Column, picking: Double, uniform: Double, angle: Double) -> Double:
        """The centred value in the mixture's view, from three uniforms."""
        on, room, first = self.on, self.room, self.mixture.first
        wanted, passed = single(picking) * room.sums[self.number], on.variable("float32")
        pick, distance, z = on.variable("int"), on.variable("float32", room.distances[first]), on.variable("float64")
        for component in on.loop(self.mixture.size - 1):
            passed.add(self._weight(component))
            pick.set(select(passed < wanted, component + 1, pick))
            distance.set(select(passed < wanted, room.distances[first + component + 1], distance))
        term, earlier = self._whitened(link, pick, link)
        for has_cells in on.either(column.has_cells):
            if has_cells:
                z.set(
                    logistic_place(on.log(uniform / (1.0 - uniform)), double(term.slope), double(term.bend), log=on.log)
                )
            else:
                inverse_df = double(term.inverse_df / (1.0 + single(link) * term.inverse_df))
                z.set(student_variate(uniform, angle, inverse_df, log=on.log))
        scale = double(conditional_scale(distance, single(link), term.inverse_df))
        return (z / scale - earlier) / self._entry(link, pick, link)

    def add_slopes(self, marginals: Whole, by_marginal: Any) -> None:
        """Add to `by_centred`. `marginals` is where they were kept, and `by_marginal(link)` the derivative in each."""
        on, room, dim = self.on, self.room, self.mixture.dim
        for component in on.loop(self.mixture.size):
            distance, force = on.variable("float32"), on.variable("float64")
            for link in on.loop(dim):
                term, white = self._whitened(link, component, link + 1)
                room.whites[link], z = white, single(clamped(white, -1e15, 1e15))
                distance.set(minimum(distance + z * z, _FAR))
                gap = double(self._log_term(term, distance)) - room.marginals[marginals + link]
                share = double(term_ratio(minimum(single(gap), 0.0))) * by_marginal(link)
                room.forces[link] = pull(share, double(distance), double(term.inverse_df), double(link + 1))
            for done in on.loop(dim):
                link = dim - 1 - done
                force.add(room.forces[link])
                for column in on.loop(link + 1):
                    slope = -force * room.whites[link] * self._entry(link, component, column)
                    room.by_centred.add(self._first_centred + column, slope)
