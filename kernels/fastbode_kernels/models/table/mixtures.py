"""A mixture as an expert in each of its conditionals, for one row.

`parts` holds each component's density of the columns so far, over the largest, and `distances` its squared distance.

It has no distribution function to cut it by. So what lies beyond a column's range goes to the last cell, or in a real
column is folded back: an excess e lands e / (1 + e / width) inside the end that it passed.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from ...language.formulas.conditionals import NO_MASS, component_cell, conditional_scale
from ...language.formulas.mixture import log_term, pull, term_ratio
from ...language.formulas.table import clamped, log_of_sum, logistic_place, student_variate
from ...language.operations import Double, Single, double, exp, exp_of_gap, log, maximum, minimum, select, single
from .cells import Cell
from .layout import (
    FAR,
    SCORES,
    Column,
    Conditional,
    Expert,
    Header,
    Order,
    Step,
    Target,
    Term,
    Whole,
    read,
    read_fields,
)
from .rules import Rules

_NO_END, _LEAST_LOG_WEIGHT, _LEAST_LOG_IMAGE = -1e12, -60 * math.log(2), -50.0
_FAR = FAR["float32"]


def folded_back(x: Double, low: Double, high: Double) -> Double:
    below, above, width = maximum(low - x, 0.0), maximum(x - high, 0.0), maximum(high - low, 1e-300)
    return clamped(x, low, high) + below / (1.0 + below / width) - above / (1.0 + above / width)


class _Fold(NamedTuple):
    """A number's way to the end beyond which its image lies, and to the other end."""

    near: Double
    far: Double

    @classmethod
    def of(cls, side: Whole, low: Double, high: Double) -> "_Fold":
        low, high = minimum(low, -1e-150), maximum(high, 1e-150)
        return cls(select(side.equals(0), low, high), select(side.equals(0), high, low))

    @property
    def ratio(self) -> Double:
        return minimum(-self.near / self.far, 1e7)

    @property
    def log_stretch(self) -> Single:
        return 2.0 * log(single(1.0 + self.ratio))

    def slopes(self, by_image: Double, by_stretch: Double) -> tuple[Double, Double]:
        """In `near` and `far`, from those in the image's place and in `log_stretch`."""
        ratio = self.ratio
        by_near = -2.0 * by_stretch / ((1.0 + ratio) * self.far)
        return by_image * 2.0 * (1.0 + ratio) + by_near, (by_image * ratio + by_near) * ratio


class MixtureExpert:
    def __init__(self, on: Target, room: Any, header: Header, order: Order, number: Whole) -> None:
        self.on, self.room, self.number, self.mixture = on, room, number, read(on, Expert, order.mixtures, number)
        self._dim, self._order, self._first_centred = header.dim, order, self.mixture.transform * header.dim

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

    def _image(self, term: Term, earlier: Single, z: Single, fold: _Fold, step: Step) -> tuple[Single, Single]:
        """Where a number's image is, and the squared distance then."""
        move = single(clamped(fold.near * (2.0 + fold.ratio) / step.unit, -1e15, 1e15))
        z = clamped(z + move * term.deviations, -1e15, 1e15)
        return z, minimum(earlier + z * z, _FAR)

    def _mirror(self, rank: Whole, side: Whole | int) -> Whole:
        """Its place in `mirrors`."""
        return 2 * (self._first_centred + rank) + side

    def advance(self, rules: Rules, cell: Cell, keeps: bool) -> Double:
        """Take in a column, and return its log-density, or its cell's log-probability."""
        rank, own, column = rules.at
        on, room, mixture, step = self.on, self.room, self.mixture, self._step(rank)
        records, weights, distances, zs = map(on.widened, (on.records, room.parts, room.distances, room.deviations))
        before, total, mass, top = self.marginal(), room.sums[self.number], on.accumulator(0), on.accumulator(-_FAR)
        for at in on.across(mixture.size, 2):  # two at a time share their loads, and hide each other's latency
            pair = [at, at + on.n_across]
            for each, white in zip(pair, self._whitened(records, step, pair, rank + 1), strict=True):
                zs[each] = single(white)
        with on.when(column.has_cells):
            reach = single(minimum(cell.reach(mixture.transform, column) / step.unit, 1e20))
            below = select(cell.raw < rules.first + 0.5 * column.step, _NO_END, -reach)
            above = select(cell.raw > rules.last - 0.5 * column.step, -_NO_END, reach)
            for at in on.across(mixture.size):
                term, place, z = self._term(records, step, at), mixture.first + at, clamped(zs[at], -1e15, 1e15)
                shape = term.deviations, term.slope, term.bend
                share = component_cell(z, distances[place], term.inverse_df, single(rank), below, above, *shape)
                mass.add(weights[place] * share)
        mirrors = [end - cell.middle(mixture.transform) for end in rules.ends(mixture.transform)]
        for side in range(2 * keeps):
            room.mirrors[self._mirror(rank, side)] = mirrors[side]
        for side in on.loop(select(column.has_cells, 0, own.end_side), own.first_side):
            fold = _Fold.of(side, *mirrors)
            scale = room.tops[self.number] - fold.log_stretch
            for at in on.across(mixture.size):
                term = self._term(records, step, at)
                distance = self._image(term, distances[mixture.first + at], zs[at], fold, step)[1]
                gap = minimum(self._log_term(term, distance) - scale, 60.0)
                mass.add(select(gap > _LEAST_LOG_IMAGE, exp(maximum(gap, _LEAST_LOG_IMAGE)), 0.0))
        for at in on.across(mixture.size):
            place = mixture.first + at
            distances[place] = distance = minimum(distances[place] + zs[at] * zs[at], _FAR)
            weights[place] = logs = self._log_term(self._term(records, step, at), distance)
            top.set(maximum(logs, top))
        self._weigh(on.largest(top))
        mass = on.total(mass)
        of_mass = double(select(mass > 1e-16, log(maximum(mass, 1e-16) / total), NO_MASS))
        folded = on.variable("float64", self.marginal() - before)
        with on.when(~column.has_cells & (own.first_side < own.end_side)):
            folded.set(log_of_sum(folded, of_mass))
        if keeps:
            room.prefixes[self._kept(rank)], room.folded[self._kept(rank)] = self.marginal(), before + folded
        stretch = on.log(select(mixture.transform.equals(SCORES), cell.slope, 1.0) / step.unit)
        return select(column.has_cells, of_mass, folded + stretch)

    def _kept(self, rank: Whole) -> Whole:
        return self.number * self._dim + rank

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

    def add_slopes(self, by_log: Callable[[Whole], Double]) -> None:
        """Add to `by_centred` and `by_mirrors`. `by_log(rank)` is the derivative in what `advance` gave there."""
        on, room, dim = self.on, self.room, self.mixture.dim

        def share(term: Term, distance: Single, log_total: Double) -> Double:
            return double(term_ratio(minimum(single(double(self._log_term(term, distance)) - log_total), 0.0)))

        for component in on.loop(self.mixture.size):
            distance, force = on.variable("float32"), on.variable("float64")
            for rank in on.loop(dim):
                term, own = self._term(on.records, step := self._step(rank), component), self._kept(rank)
                (white,) = self._whitened(on.records, step, [component], rank + 1)
                room.whites[rank], z = white, single(clamped(white, -1e15, 1e15))
                shape, sides = (
                    (double(term.inverse_df), double(rank + 1)),
                    read(on, Conditional, self._order.conditionals, rank),
                )
                room.image_forces[rank] = room.image_pulls[rank] = 0.0
                for side in on.loop(sides.end_side, sides.first_side):
                    fold = _Fold.of(side, *(room.mirrors[self._mirror(rank, each)] for each in range(2)))
                    image, further = self._image(term, distance, z, fold, step)
                    by_term = share(term, further, room.folded[own] - double(fold.log_stretch)) * by_log(rank)
                    room.image_forces.add(rank, part := pull(by_term, double(further), *shape))
                    room.image_pulls.add(rank, part * double(image))
                    by_image = -part * double(image) * self._entry(on.records, step, component, rank)
                    for end, slope in zip((side, 1 - side), fold.slopes(by_image, by_term), strict=True):
                        room.by_mirrors.add(self._mirror(rank, end), slope)
                        room.by_centred.add(self._first_centred + rank, -slope)
                distance.set(minimum(distance + z * z, _FAR))
                by_next = select(rank + 1 < dim, by_log(minimum(rank + 1, dim - 1)), 0.0)
                part = share(term, distance, room.folded[own]) * by_log(rank)
                room.forces[rank] = pull(
                    part - share(term, distance, room.prefixes[own]) * by_next, double(distance), *shape
                )
            for done in on.loop(dim):
                rank = dim - 1 - done
                force.add(room.forces[rank])
                step, pulled = self._step(rank), -force * room.whites[rank] - room.image_pulls[rank]
                for column in on.loop(rank + 1):
                    slope = pulled * self._entry(on.records, step, component, column)
                    room.by_centred.add(self._first_centred + column, slope)
                force.add(room.image_forces[rank])
