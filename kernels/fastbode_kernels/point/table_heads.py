"""A link's network and heads for one row. `links` defines them."""

from collections.abc import Iterator
from typing import Any

from ..formulas import links
from ..formulas.heads import normal_cell, normal_density, normal_share
from ..formulas.language import Flag, Single, log, maximum, minimum, select, single
from ..formulas.mixture import term_ratio
from ..formulas.table import clamped
from ..links import N_KNOTS
from .table_layout import FAR, Gather, Layer, Stage, Target, Whole, read

_FAR = FAR["float32"]


def run_network(on: Target, room: Any, stage: Stage) -> None:
    for index in on.loop(stage.n_layers):
        layer = read(on, Layer, stage.layers, index)
        on.dense(room.units, *layer)
        for number in on.loop(select(index.equals(0), stage.n_gathers, 0)):
            link, table = read(on, Gather, stage.gathers, number)
            row = table + room.levels[link] * layer.n_out
            for unit in on.loop(layer.n_out):
                room.units.add(layer.target + unit, on.weights[row + unit])
        for unit in on.loop(select(index < stage.n_layers - 1, layer.target + layer.n_out, 0), layer.target):
            room.units[unit] = maximum(room.units[unit], 0.0)


def run_backward(on: Target, room: Any, stage: Stage) -> None:
    """Carry `by_units` from the outputs to the inputs, after `run_network`."""
    for done in on.loop(stage.n_layers):
        layer = read(on, Layer, stage.layers, stage.n_layers - 1 - done)
        for row in on.loop(layer.n_in):
            room.by_units[layer.source + row] = 0.0
            with on.when(layer.source.equals(0) | (room.units[layer.source + row] > 0.0)):
                slope = on.dot(layer.matrix + row * layer.n_out, room.by_units, layer.target, layer.n_out)
                room.by_units[layer.source + row] = slope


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


class Gaussians:
    """The weights, `shares`, are not normalised, and `mass` and `below` are in their unit."""

    def __init__(self, on: Target, room: Any, stage: Stage) -> None:
        self.on, self.room, self.stage = on, room, stage
        top = _largest(on, (self._output(0, i) for i in self._each()))
        for i in self._each():
            parts = links.gaussian(self._output(0, i) - top, *self._shape(i))
            room.shares[i], room.means[i], room.inverses[i], room.peaks[i] = parts
        self.total = _total(on, (room.shares[i] for i in self._each()))
        self.below, self.mass = on.variable("float32"), on.variable("float32", self.total)
        with on.when(stage.is_cut):
            self.below.set(self._weight_below(stage.low))
            self.mass.set(self._weight_below(stage.high) - self.below)

    def _each(self) -> Iterator[Whole]:
        return self.on.loop(self.stage.n_gaussians)

    def _unit(self, part: int, i: Whole) -> Whole:
        return self.stage.outputs + part * self.stage.n_gaussians + i

    def _output(self, part: int, i: Whole) -> Single:
        return self.room.units[self._unit(part, i)]

    def _shape(self, i: Whole) -> tuple[Single, Single, Single, Single]:
        return self._output(1, i), self._output(2, i), self.stage.low, self.stage.high

    def _z(self, i: Whole, x: Single) -> Single:
        return links.deviations(x, self.room.means[i], self.room.inverses[i])

    def _weight_below(self, x: Single) -> Single:
        return _total(self.on, (self.room.shares[i] * normal_share(self._z(i, x)) for i in self._each()))

    def share(self, x: Single) -> Single:
        return clamped((self._weight_below(x) - self.below) / self.mass, 0.0, 1.0)

    def _sum_terms(self, x: Single, half: Single, has_cells: Flag) -> tuple[Single, Single]:
        """Leave each component's density in `ratios`, relative to a scale. Return that scale's log, and their sum."""
        on, ratios = self.on, self.room.ratios
        for is_cell in on.either(has_cells):
            for i in self._each():
                z = self._z(i, x)
                exponent, factor, *_ = normal_cell(z, half * self.room.inverses[i]) if is_cell else (-0.5 * z * z, 1)
                exponent = exponent + log(factor) if is_cell else exponent
                ratios[i] = self.room.peaks[i] + exponent
        top = _largest(on, (ratios[i] for i in self._each()))
        for i in self._each():
            ratios[i] = term_ratio(ratios[i] - top)
        return top, _total(on, (ratios[i] for i in self._each()))

    def advance(self, x: Any, half: Any, has_cells: Flag, is_followed: Flag) -> Single:
        """The log of the mean density. For a round that follows, move the variables under the distribution function."""
        log_mean, half_mass = links.mean_density(*self._sum_terms(x, half, has_cells), self.mass, half.get())
        with self.on.when(is_followed):
            below = self.share(x - half)
            half.set(half_mass)
            x.set(minimum(below + half, 1.0))
        return log_mean

    def slopes(self, x: Single, by_log: Single, by_share: Single) -> Single:
        """Write the derivatives in the outputs, and return that in the point `x`."""
        on, room, stage = self.on, self.room, self.stage
        by_term = by_log / self._sum_terms(x, x, on.constant(False, "bool"))[1]
        by_mass, by_x = -(by_log + by_share * self.share(x)) / self.mass, on.variable("float32")
        by_below = by_share / self.mass
        for i in self._each():
            weight, inverse, z, part = room.shares[i], room.inverses[i], self._z(i, x), room.ratios[i] * by_term
            by_x.add((by_below * weight * normal_density(z) - part * z) * inverse)
            by = [part, part * z, part * (z * z - 1.0)]
            for place, factor in ((x, by_below), (stage.high, by_mass), (stage.low, -by_mass - by_below)):
                more = links.share_slopes(clamped(self._z(i, place), -10.0, 10.0), factor * weight)
                by = [own + other for own, other in zip(by, more, strict=True)]
            for kind, slope in enumerate((by[0], *links.free_slopes(by[1] * inverse, by[2], *self._shape(i)))):
                room.by_units[self._unit(kind, i)] = slope
        return by_x.get()

    def quantile(self, share: Single) -> Single:
        """Newton's method inside a bracket. A row that has converged stays put, whatever the others do."""
        on, room, wanted = self.on, self.room, self.below + share * self.mass
        low, high = on.variable("float32", _FAR), on.variable("float32", -_FAR)
        for i in self._each():
            low.set(maximum(minimum(room.means[i] - 6.0 / room.inverses[i], low), self.stage.low))
            high.set(minimum(maximum(room.means[i] + 6.0 / room.inverses[i], high), self.stage.high))
        x = on.variable("float32", _total(on, (room.shares[i] * room.means[i] for i in self._each())) / self.total)
        is_open = on.variable("bool", True)
        for step in on.loop(links.MOST_STEPS):
            with on.when(is_open):
                excess, slope = on.variable("float32", -wanted), on.variable("float32", 1e-30)
                for i in self._each():
                    excess.add(room.shares[i] * normal_share(z := self._z(i, x)))
                    slope.add(room.shares[i] * normal_density(z) * room.inverses[i])
                found = links.newton_step(x, excess, slope, low, high, wanted, self.total, single(step))
                for variable, value in zip((x, low, high, is_open), found, strict=True):
                    variable.set(select(is_open, value, variable))
        return x.get()


class Knots:
    def __init__(self, on: Target, room: Any, stage: Stage) -> None:
        self.on, self.room, self.stage = on, room, stage
        top = _largest(on, (room.units[stage.outputs + i] for i in on.loop(N_KNOTS)))
        for i in on.loop(N_KNOTS):
            room.heights[i] = links.knot_height(room.units[stage.outputs + i] - top)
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
        return links.in_stretch(x, *self._locate(x))[1:]

    def advance(self, x: Any, half: Any) -> Single:
        """As for `Gaussians`. A point's `half` is 0."""
        mean, middle = (self.on.variable("float32", value) for value in self._at(x))
        with self.on.when(is_wide := half * maximum(mean, 1.0) > links.NARROW):
            below, above = self._at(x - half)[1], self._at(x + half)[1]
            is_wide = is_wide & (above - below > links.NARROW)
            mean.set(select(is_wide, (above - below) / (2.0 * half), mean))
            middle.set(select(is_wide, 0.5 * (below + above), middle))
        x.set(middle)
        half.set(half * mean)
        return log(mean)

    def slopes(self, x: Single, by_log: Single, by_share: Single) -> Single:
        start, gap, first, last, before = self._locate(x)
        along, height, share = links.in_stretch(x, start, gap, first, last, before)
        by_first, by_last, by_x = links.stretch_slopes(along, height, gap, first, last, by_log, by_share)
        by_total = by_log + by_share * share
        for i in self.on.loop(N_KNOTS):
            knot, previous = self._knot(i), self._knot(i - 1)
            at_start, at_end = by_first + by_share * 0.5 * (knot - previous), select(previous > start, 0.0, by_last)
            slope = select(knot < start, by_share * self._area(i), select(knot > start, at_end, at_start))
            self.room.by_units[self.stage.outputs + i] = (slope - by_total * self._area(i)) * self.room.heights[i]
        return by_x

    def quantile(self, share: Single) -> Single:
        return links.stretch_quantile(share, *self._locate(share, is_share=True))


class States:
    def __init__(self, on: Target, room: Any, stage: Stage, count: Whole | None = None) -> None:
        """Of the first `count` states, or of all."""
        self.on, self.room, self.stage, self.count = on, room, stage, stage.n_states if count is None else count
        self._top = _largest(on, (self._logit(i) for i in on.loop(self.count)))

    def _logit(self, i: Whole) -> Single:
        prior = self.on.cast(self.on.records[self.stage.priors + i], "float32")
        return self.room.units[self.stage.outputs + 3 * self.stage.n_gaussians + i] + prior

    def _weight(self, i: Whole) -> Single:
        return links.state_weight(self._logit(i) - self._top)

    def log_probability(self, state: Whole) -> Single:
        own, total = self.on.variable("float32"), self.on.variable("float32")
        for i in self.on.loop(self.count):
            own.set(select(state.equals(i), weight := self._weight(i), own))
            total.add(weight)
        return log(own / total)

    def pick(self, uniform: Single) -> Whole:
        on, size = self.on, self.count
        wanted = uniform * _total(on, (self._weight(i) for i in on.loop(size)))
        passed, state = on.variable("float32"), on.variable("int")
        for i in on.loop(size - 1):
            passed.add(self._weight(i))
            state.set(select(passed < wanted, i + 1, state))
        return state.get()
