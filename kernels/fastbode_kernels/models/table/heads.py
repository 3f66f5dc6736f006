"""A conditional's network and heads for one row, which `table_seam` defines. The CPU trains with these heads too."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from ...language.formulas import conditionals
from ...language.formulas.heads import normal_cell, normal_density, normal_share
from ...language.formulas.mixture import term_ratio
from ...language.formulas.table import clamped
from ...language.operations import Flag, Single, log, maximum, minimum, select, single
from ...table_seam import N_KNOTS
from .layout import FAR, Gather, Layer, Stage, Target, Whole, read

_FAR = FAR["float32"]


def run_network(on: Target, room: Any, stage: Stage) -> None:
    first = read(on, Layer, stage.layers)
    for index in on.loop(stage.n_inputs):
        room.units[first.source + index] = room.units[on.cast(on.records[stage.sources + index], "int")]
    for index in on.loop(stage.n_layers):
        on.dense(room.units, read(on, Layer, stage.layers, index))
        with on.when(index.equals(0) & (stage.n_gathers > 0)):
            for number in on.loop(stage.n_gathers):
                rank, table = read(on, Gather, stage.gathers, number)
                on.add_weights(room.units, first, table + room.levels[rank] * first.n_out)
            for unit in on.loop(first.target + first.n_out, first.target):
                room.units[unit] = maximum(room.units[unit], 0.0)


def run_backward(on: Target, room: Any, stage: Stage) -> None:
    """Carry `by_units` from the outputs, and add to `by_features`, after `run_network`."""
    for done in on.loop(stage.n_layers):
        layer = read(on, Layer, stage.layers, index := stage.n_layers - 1 - done)
        for row in on.loop(layer.n_in):
            room.by_units[layer.source + row] = 0.0
            with on.when(is_live := index.equals(0) | (room.units[layer.source + row] > 0.0)):
                slope = on.dot(layer.matrix + row * layer.n_out, room.by_units, layer.target, layer.n_out)
                room.by_units[layer.source + row] = select(is_live, slope, 0.0)
    for index in on.loop(stage.n_inputs):
        slope = room.by_units[read(on, Layer, stage.layers).source + index]
        room.by_features.add(on.cast(on.records[stage.sources + index], "int"), slope)


def _largest(on: Target, values: Iterator[Single]) -> Single:
    top = on.variable("float32", -_FAR)
    for value in values:
        top.set(maximum(value, top))
    return top.get()


def _total(on: Target, values: Iterator[Single]) -> Single:
    total = on.variable("float32")
    for value in values:
        total.add(value)
    return total.get()


class Ends(NamedTuple):
    """Where a row's Gaussians are cut."""

    low: Single
    high: Single
    has_low: Flag  # these are the model's
    has_high: Flag

    @classmethod
    def of(cls, low: Single, high: Single, has_low: Flag, has_high: Flag) -> "Ends":
        return cls(select(has_low, low, -_FAR), select(has_high, high, _FAR), has_low, has_high)


class Gaussians:
    """The weights, `shares`, are not normalised, and `mass` and `below` are in their unit."""

    def __init__(self, on: Target, room: Any, stage: Stage, ends: Ends) -> None:
        self.on, self.room, self.stage, self.ends = on, room, stage, ends
        top = _largest(on, (self._output(0, i) for i in self._each()))
        for i in self._each():
            parts = conditionals.gaussian(self._output(0, i) - top, *self._shape(i))
            room.shares[i], room.means[i], room.inverses[i], room.peaks[i] = parts
        self.total = _total(on, (room.shares[i] for i in self._each()))
        self.below, self.mass = on.variable("float32"), on.variable("float32", self.total)
        with on.when(ends.has_high):
            self.mass.set(self._weight_below(ends.high))
        with on.when(ends.has_low):
            self.below.set(self._weight_below(ends.low))
            self.mass.set(maximum(self.mass - self.below, 1e-7))

    def _each(self) -> Iterator[Whole]:
        return self.on.loop(self.stage.n_gaussians)

    def _unit(self, part: int, i: Whole) -> Whole:
        return self.stage.outputs + part * self.stage.n_gaussians + i

    def _output(self, part: int, i: Whole) -> Single:
        return self.room.units[self._unit(part, i)]

    def _shape(self, i: Whole) -> tuple[Single, Single, Single, Single]:
        return self._output(1, i), self._output(2, i), self.ends.low, self.ends.high

    def _z(self, i: Whole, x: Single) -> Single:
        return conditionals.deviations(x, self.room.means[i], self.room.inverses[i])

    def _weight_below(self, x: Single) -> Single:
        return _total(self.on, (self.room.shares[i] * normal_share(self._z(i, x)) for i in self._each()))

    def share(self, x: Single) -> Single:
        return clamped((self._weight_below(x) - self.below) / self.mass, 0.0, 1.0)

    def _sum_terms(self, x: Single, half: Single, has_cells: Flag) -> tuple[Single, Single]:
        """Leave each component's density in `ratios`, relative to a scale. Return that scale's log, and their sum.

        `pulls` and `stretches` get the slopes of its log: in -z by way of the mean, and in the log-deviation.
        """
        on, room, ratios = self.on, self.room, self.room.ratios
        for is_cell in on.either(has_cells):
            for i in self._each():
                z = self._z(i, x)
                if is_cell:
                    exponent, factor, room.pulls[i], room.stretches[i] = normal_cell(z, half * room.inverses[i])
                    ratios[i] = room.peaks[i] + exponent + log(factor)
                else:
                    ratios[i], room.pulls[i], room.stretches[i] = room.peaks[i] - 0.5 * z * z, z, z * z - 1.0
        top = _largest(on, (ratios[i] for i in self._each()))
        for i in self._each():
            ratios[i] = term_ratio(ratios[i] - top)
        return top, _total(on, (ratios[i] for i in self._each()))

    def advance(self, x: Any, half: Any, has_cells: Flag, is_followed: Flag) -> Single:
        """The log of the mean density. For a round that follows, move the variables under the distribution function."""
        log_mean, half_mass = conditionals.mean_density(*self._sum_terms(x, half, has_cells), self.mass, half.get())
        with self.on.when(is_followed):
            below = self.share(x - half)
            half.set(half_mass)
            x.set(minimum(below + half, 1.0))
        return log_mean

    def slopes(self, x: Single, half: Single, has_cells: Flag, by_log: Single, by_share: Single | None) -> list[Single]:
        """Write the derivatives in the outputs. Return those in the point `x` and in the two ends.

        A cell takes no `by_share`.
        """
        on, room, ends = self.on, self.room, self.ends
        by_term = by_log / self._sum_terms(x, half, has_cells)[1]
        by_x, by_low, by_high = (on.variable("float32") for _ in range(3))
        by_below = 0.0 if by_share is None else by_share / self.mass
        by_mass = -by_log / self.mass - (0.0 if by_share is None else by_below * self.share(x))
        for i in self._each():
            weight, inverse, part = room.shares[i], room.inverses[i], room.ratios[i] * by_term
            by = [on.variable("float32", each) for each in (part, part * room.pulls[i], part * room.stretches[i])]
            if by_share is not None:
                self._add_share_slopes(by, i, x, by_below)
            by_x.add(-by[1] * inverse)
            with on.when(ends.has_low):
                by_low.add(-self._add_share_slopes(by, i, ends.low, -by_mass - by_below) * inverse)
            for has_high in on.either(ends.has_high):
                if has_high:
                    by_high.add(-self._add_share_slopes(by, i, ends.high, by_mass) * inverse)
                else:
                    by[0].add(by_mass * weight)
            by_mean = by[1] * inverse
            by_low.add(select(self._output(1, i) < ends.low, by_mean, 0.0))
            by_high.add(select(self._output(1, i) > ends.high, by_mean, 0.0))
            for kind, slope in enumerate((by[0], *conditionals.free_slopes(by_mean, by[2], *self._shape(i)))):
                room.by_units[self._unit(kind, i)] = slope
        return [by_x.get(), by_low.get(), by_high.get()]

    def _add_share_slopes(self, sums: list[Any], i: Whole, place: Single, factor: Single) -> Single:
        """Return the one by way of the mean."""
        slopes = conditionals.share_slopes(clamped(self._z(i, place), -10.0, 10.0), factor * self.room.shares[i])
        for total, slope in zip(sums, slopes, strict=True):
            total.add(slope)
        return slopes[1]

    def quantile(self, share: Single) -> Single:
        """Newton's method inside a bracket. A row that has converged stays put, whatever the others do."""
        on, room, wanted = self.on, self.room, self.below + share * self.mass
        low, high = on.variable("float32", _FAR), on.variable("float32", -_FAR)
        for i in self._each():
            low.set(maximum(minimum(room.means[i] - 6.0 / room.inverses[i], low), self.ends.low))
            high.set(minimum(maximum(room.means[i] + 6.0 / room.inverses[i], high), self.ends.high))
        x = on.variable("float32", _total(on, (room.shares[i] * room.means[i] for i in self._each())) / self.total)
        is_open = on.variable("bool", True)
        for step in on.loop(conditionals.MOST_STEPS):
            with on.when(is_open):
                excess, slope = on.variable("float32", -wanted), on.variable("float32", 1e-30)
                for i in self._each():
                    excess.add(room.shares[i] * normal_share(z := self._z(i, x)))
                    slope.add(room.shares[i] * normal_density(z) * room.inverses[i])
                found = conditionals.newton_step(x, excess, slope, low, high, wanted, self.total, single(step))
                for variable, value in zip((x, low, high, is_open), found, strict=True):
                    variable.set(select(is_open, value, variable))
        return x.get()


class Knots:
    def __init__(self, on: Target, room: Any, stage: Stage) -> None:
        self.on, self.room, self.stage = on, room, stage
        top = _largest(on, (room.units[stage.outputs + i] for i in on.loop(N_KNOTS)))
        for i in on.loop(N_KNOTS):
            room.heights[i] = conditionals.knot_height(room.units[stage.outputs + i] - top)
        inverse = 1.0 / _total(on, (room.heights[i] * self._area(i) for i in on.loop(N_KNOTS)))
        for i in on.loop(N_KNOTS):
            room.heights[i] = room.heights[i] * inverse

    def _knot(self, i: Whole) -> Single:
        return self.on.cast(self.on.records[self.stage.knots + clamped(i, 0, N_KNOTS - 1)], "float32")

    def _area(self, i: Whole) -> Single:
        return 0.5 * (self._knot(i + 1) - self._knot(i - 1))

    def _locate(self, x: Single, is_share: bool = False) -> list[Single]:
        """The stretch that holds a target, or a share: its start, length, end heights and the mass before."""
        on, heights = self.on, self.room.heights
        found, mass = [on.variable("float32", initial) for initial in (0, 1, 1, 1, 0)], on.variable("float32")
        for i in on.loop(N_KNOTS - 1):
            start, first, last = self._knot(i), heights[i], heights[i + 1]
            gap, is_past = self._knot(i + 1) - start, (x >= (mass if is_share else start)) | i.equals(0)
            for variable, value in zip(found, (start, gap, first, last, mass), strict=True):
                variable.set(select(is_past, value, variable))
            mass.add((first + last) * (0.5 * gap))
        return found

    def _at(self, x: Single) -> tuple[Single, Single]:
        """The density and the distribution function."""
        return conditionals.in_stretch(x, *self._locate(x))[1:]

    def advance(self, x: Any, half: Any) -> Single:
        """As for `Gaussians`. A point's `half` is 0."""
        mean, middle = (self.on.variable("float32", value) for value in self._at(x))
        with self.on.when(is_wide := half * maximum(mean, 1.0) > conditionals.NARROW):
            below, above = self._at(x - half)[1], self._at(x + half)[1]
            is_wide = is_wide & (above - below > conditionals.NARROW)
            mean.set(select(is_wide, (above - below) / (2.0 * half), mean))
            middle.set(select(is_wide, 0.5 * (below + above), middle))
        x.set(middle)
        half.set(half * mean)
        return log(mean)

    def slopes(self, x: Single, by_log: Single, by_share: Single) -> Single:
        start, gap, first, last, before = self._locate(x)
        along, height, share = conditionals.in_stretch(x, start, gap, first, last, before)
        by_first, by_last, by_x = conditionals.stretch_slopes(along, height, gap, first, last, by_log, by_share)
        by_total = by_log + by_share * share
        for i in self.on.loop(N_KNOTS):
            knot, previous = self._knot(i), self._knot(i - 1)
            at_start, at_end = by_first + by_share * 0.5 * (knot - previous), select(previous > start, 0.0, by_last)
            slope = select(knot < start, by_share * self._area(i), select(knot > start, at_end, at_start))
            self.room.by_units[self.stage.outputs + i] = (slope - by_total * self._area(i)) * self.room.heights[i]
        return by_x

    def quantile(self, share: Single) -> Single:
        return conditionals.stretch_quantile(share, *self._locate(share, is_share=True))


class States:
    """The `chances` are not normalised."""

    def __init__(self, on: Target, room: Any, stage: Stage) -> None:
        self.on, self.room, self.stage, self._first = on, room, stage, stage.outputs + 3 * stage.n_gaussians
        for i in self._each():
            room.chances[i] = room.units[self._first + i] + on.cast(on.records[stage.priors + i], "float32")
        top = _largest(on, (room.chances[i] for i in self._each()))
        self._total, self._others = on.variable("float32"), on.variable("float32")
        for i in self._each():
            room.chances[i] = chance = conditionals.state_weight(room.chances[i] - top)
            self._others.set(self._total)
            self._total.add(chance)

    def _each(self) -> Iterator[Whole]:
        return self.on.loop(self.stage.n_states)

    def log_probability(self, state: Whole) -> Single:
        own, place = self.on.variable("float32"), single(state)
        for i in self._each():
            own.set(select(place.equals(single(i)), self.room.chances[i], own))
        return log(own / self._total)

    def mean_of(self, values: Any, first: Whole, count: Whole) -> Single:
        """Of `values`, which the states from `first` on have. The others have 0."""
        return _total(self.on, (self.room.chances[first + i] * values[i] for i in self.on.loop(count))) / self._total

    def log_of_all_but_the_last(self) -> Single:
        return log(self._others / self._total)

    def slopes(self, state: Whole, by_log: Single) -> None:
        by_chance, place = by_log / self._total, single(state)
        for i in self._each():
            own = select(place.equals(single(i)), by_log, 0.0)
            self.room.by_units[self._first + i] = own - by_chance * self.room.chances[i]

    def pick(self, uniform: Single, count: Whole) -> Whole:
        """Among the first `count`."""
        on, chances, end = self.on, self.room.chances, single(count)
        wanted = uniform * _total(on, (select(single(i) < end, chances[i], 0.0) for i in self._each()))
        passed, state = on.variable("float32"), on.variable("float32")
        for i in self._each():
            passed.add(chances[i])
            state.set(select(passed < wanted, single(i + 1), state))
        return on.cast(minimum(state, end - 1.0), "int")
