"""A link's heads on one vector of rows. `links` defines them."""

import math
from collections.abc import Iterator
from typing import Any

from numba import float32

from ..formulas.heads import LOG_ROOT_TAU, linear_mass, linear_place, normal_cell, normal_density, normal_share
from ..formulas.mixture import term_ratio
from ..links import ANY_BUT_THE_LAST, GAUSSIANS, KNOTS, LOG_DEVIATIONS, MOST_GAUSSIANS, N_KNOTS
from ..simd import (
    F32,
    LANES,
    Array,
    Value,
    Variable,
    any_lane,
    cases,
    constant,
    either,
    kernel,
    loop,
    maximum,
    minimum,
    repeat,
    scratch,
    select,
    when,
)
from ..simd.maths import exp, log
from .signatures import HEAD, reads, writes
from .tiles import each_vector, zeros

_NEWTON_STEPS, _MOST_STEPS = 12, 40  # after the first, the search only halves its bracket
_NARROW = 2e-4  # under this mass, the height at a cell's middle errs less than a difference of float32 shares


class Gaussians:
    def __init__(self, head: Any) -> None:
        self.low, self.high = head.low.to(F32), head.high.to(F32)
        self._weights, self._means, self._inverses, self._terms = (
            scratch(F32, MOST_GAUSSIANS, LANES) for _ in range(4)
        )
        self._pulls, self._stretches = (scratch(F32, MOST_GAUSSIANS, LANES) for _ in range(2))
        self.size = head.n_gaussians
        self._is_cut = (self.low > -math.inf) | (self.high < math.inf)
        self._below, self._mass = Variable(zeros(F32)), Variable(zeros(F32))

    def load(self, outputs: Array, at: Value) -> None:
        top, total = Variable(outputs.lanes(0, at)), Variable(zeros(F32))
        for i in loop(self.size):
            top.set(maximum(outputs.lanes(i, at), top))
        for i in loop(self.size):
            log_weight = maximum(outputs.lanes(i, at) - top, -40.0)
            log_deviation = minimum(maximum(outputs.lanes(2 * self.size + i, at), LOG_DEVIATIONS[0]), LOG_DEVIATIONS[1])
            self._weights[i, 0], self._inverses[i, 0] = exp(log_weight), exp(-log_deviation)
            self._means[i, 0] = minimum(maximum(outputs.lanes(self.size + i, at), self.low), self.high)
            self._terms[i, 0] = log_weight - log_deviation
            total.add(self._weights.lanes(i, 0))
        # Both are in the units of the weights, which are not normalised.
        self._below.set(0.0)
        self._mass.set(total)
        with when(self._is_cut):
            self._below.set(self._share(self.low.spread()))
            self._mass.set(self._share(self.high.spread()) - self._below)

    def _z(self, i: Value, x: Value) -> Value:
        return minimum(maximum((x - self._means.lanes(i, 0)) * self._inverses.lanes(i, 0), -1e15), 1e15)

    def _share(self, x: Value) -> Value:
        total = Variable(zeros(F32))
        for i in loop(self.size):
            total.add(self._weights.lanes(i, 0) * normal_share(self._z(i, x)))
        return total.get()

    def share(self, x: Value) -> Value:
        return minimum(maximum((self._share(x) - self._below) / self._mass, 0.0), 1.0)

    def _sum_terms(self, x: Value, half: Value | None) -> tuple[Value, Value]:
        """Leave each component's density in `_terms`, relative to a scale. Return that scale's log, and their sum."""
        top, total = Variable(constant(-math.inf, F32, LANES)), Variable(zeros(F32))
        for i in loop(self.size):
            z = self._z(i, x)
            if half is None:
                exponent = -0.5 * z * z
            else:
                reach = half * self._inverses.lanes(i, 0)
                exponent, factor, self._pulls[i, 0], self._stretches[i, 0] = normal_cell(z, reach)
                exponent = exponent + log(factor)
            self._terms[i, 0] = term = self._terms.lanes(i, 0) + exponent
            top.set(maximum(term, top))
        for i in loop(self.size):
            self._terms[i, 0] = ratio = term_ratio(self._terms.lanes(i, 0) - top)
            total.add(ratio)
        return top.get(), total.get()

    def results(self, x: Value, half: Value | None) -> tuple[Value, ...]:
        """Once for each `load`, as is `slopes`."""
        top, total = self._sum_terms(x, half)
        log_mean = top + log(total / self._mass) - LOG_ROOT_TAU
        if half is None:
            return log_mean, self.share(x)
        new_half = half * exp(maximum(log_mean, -40.0))
        return log_mean, minimum(self.share(x - half) + new_half, 1.0), new_half

    def slopes(
        self,
        outputs: Array,
        at: Value,
        x: Value,
        by_log: Value,
        by_share: Value | None,
        out: Array,
        half: Value | None = None,
    ) -> Value:
        """Write the derivatives in the outputs, and return that in the point `x`. A cell takes no `by_share`."""
        by_term, by_x = by_log / self._sum_terms(x, half)[1], Variable(zeros(F32))
        by_mass = -(by_log if by_share is None else by_log + by_share * self.share(x)) / self._mass
        for i in loop(self.size):
            weight, inverse, z, part = (
                self._weights.lanes(i, 0),
                self._inverses.lanes(i, 0),
                self._z(i, x),
                self._terms.lanes(i, 0) * by_term,
            )
            # In the logit, in -z by way of the mean, and in the log-deviation.
            pull, stretch = (z, z * z - 1.0) if half is None else (self._pulls.lanes(i, 0), self._stretches.lanes(i, 0))
            parts = [Variable(part), Variable(part * pull), Variable(part * stretch)]
            by_x.add(-part * z * inverse)

            def add_share(z: Value, factor: Value) -> Value:
                rise = factor * weight * normal_density(z)  # noqa: B023
                for total, change in zip(parts, (factor * weight * normal_share(z), -rise, -rise * z), strict=True):  # noqa: B023
                    total.add(change)
                return rise

            if by_share is not None:
                by_x.add(add_share(z, by_share / self._mass) * inverse)
            for is_cut in either(self._is_cut):
                if is_cut:
                    add_share(self._z(i, self.high.spread()), by_mass)
                    add_share(
                        self._z(i, self.low.spread()), -by_mass - (0.0 if by_share is None else by_share / self._mass)
                    )
                else:
                    parts[0].add(by_mass * weight)
            mean, log_deviation = outputs.lanes(self.size + i, at), outputs.lanes(2 * self.size + i, at)
            is_free = (log_deviation > LOG_DEVIATIONS[0]) & (log_deviation < LOG_DEVIATIONS[1])
            out[i, at] = parts[0]
            out[self.size + i, at] = select((mean >= self.low) & (mean <= self.high), parts[1] * inverse, 0.0)
            out[2 * self.size + i, at] = select(is_free, parts[2], 0.0)
        return by_x.get()

    def quantile(self, share: Value) -> Value:
        """Newton's method inside a bracket. A lane that has converged stays put, whatever the others do."""
        wanted, moment, total = self._below + share * self._mass, Variable(zeros(F32)), Variable(zeros(F32))
        low, high = (Variable(constant(end, F32, LANES)) for end in (math.inf, -math.inf))
        for i in loop(self.size):
            mean, reach = self._means.lanes(i, 0), 6.0 / self._inverses.lanes(i, 0)
            low.set(minimum(mean - reach, low))
            high.set(maximum(mean + reach, high))
            moment.add(self._weights.lanes(i, 0) * mean)
            total.add(self._weights.lanes(i, 0))
        low.set(maximum(low, self.low))
        high.set(minimum(high, self.high))
        x, is_open, steps = Variable(moment / total), Variable(share >= 0.0), Variable(0)
        with repeat(lambda: any_lane(is_open) & (steps < _MOST_STEPS)):
            excess, slope = Variable(-wanted), Variable(constant(1e-30, F32, LANES))
            for i in loop(self.size):
                z, weight = self._z(i, x), self._weights.lanes(i, 0)
                excess.add(weight * normal_share(z))
                slope.add(weight * normal_density(z) * self._inverses.lanes(i, 0))
            low.set(select(excess < 0.0, x, low))
            high.set(select(excess < 0.0, high, x))
            newton = x - excess / slope
            is_close = abs(excess) <= 1e-4 * minimum(wanted, total - wanted) + 2e-7 * wanted
            is_inside = (newton >= low) & (newton <= high) & (is_close | (steps < _NEWTON_STEPS))
            x.set(select(is_open, select(is_inside, newton, select(is_close, x, 0.5 * (low + high))), x))
            is_open.set(is_open & ~is_close & (high - low > 1e-6))
            steps.add(1)
        return x.get()


class Knots:
    def __init__(self, head: Any) -> None:
        self._knots, self._heights = head.knots, scratch(F32, N_KNOTS + 1, LANES)

    def _gap(self, i: Value) -> Value:
        return self._knots[i + 1] - self._knots[i]

    def load(self, outputs: Array, at: Value) -> None:
        top, total = Variable(outputs.lanes(0, at)), Variable(zeros(F32))
        for i in loop(N_KNOTS):
            top.set(maximum(outputs.lanes(i, at), top))
        for i in loop(N_KNOTS):
            self._heights[i, 0] = height = exp(maximum(outputs.lanes(i, at) - top, -20.0))
            total.add(height * self._area(i))
        inverse = 1.0 / total
        for i in loop(N_KNOTS):
            self._heights[i, 0] = self._heights.lanes(i, 0) * inverse

    def _area(self, i: Value) -> Value:
        return 0.5 * (self._knots[minimum(i + 1, N_KNOTS - 1)] - self._knots[maximum(i - 1, 0)])

    def _locate(self, x: Value, is_share: bool = False) -> list[Variable]:
        """The stretch that holds a target, or a share: its number, start, length, end heights and the mass before."""
        found, mass = [Variable(zeros(F32)) for _ in range(6)], Variable(zeros(F32))
        for i in loop(N_KNOTS - 1):
            first, last = self._heights.lanes(i, 0), self._heights.lanes(i + 1, 0)
            is_past = (x >= (mass if is_share else self._knots[i])) | i.equals(0)
            for variable, value in zip(
                found, (i.to(F32), self._knots[i], self._gap(i), first, last, mass), strict=True
            ):
                variable.set(select(is_past, value, variable))
            mass.add((first + last) * (0.5 * self._gap(i)))
        return found

    def _at(self, x: Value) -> tuple[Value, Value]:
        """The density and the distribution function."""
        _, start, gap, first, last, before = self._locate(x)
        along = minimum(maximum((x - start) / gap, 0.0), 1.0)
        return first * (1.0 - along) + last * along, minimum(before + gap * linear_mass(along, first, last), 1.0)

    def results(self, x: Value, half: Value | None) -> tuple[Value, ...]:
        height, share = self._at(x)
        if half is None:
            return log(height), share
        mean, middle = Variable(height), Variable(share)
        with when(any_lane(is_wide := half * maximum(height, 1.0) > _NARROW)):
            below, above = self._at(x - half)[1], self._at(x + half)[1]
            is_wide = is_wide & (above - below > _NARROW)
            mean.set(select(is_wide, (above - below) / (2.0 * half), height))
            middle.set(select(is_wide, 0.5 * (below + above), share))
        return log(mean), middle, half * mean

    def slopes(self, outputs: Array, at: Value, x: Value, by_log: Value, by_share: Value | None, out: Array) -> Value:
        place, start, gap, first, last, before = self._locate(x)
        along = minimum((x - start) / gap, 1.0)
        height = first * (1.0 - along) + last * along
        by_total, by_height = by_log, by_log / height
        by_first, by_last, by_x = by_height * (1.0 - along), by_height * along, by_height * (last - first) / gap
        if by_share is not None:
            by_total = by_total + by_share * (before + gap * linear_mass(along, first, last))
            by_first, by_last = (
                by_first + by_share * gap * (along - 0.5 * along * along),
                by_last + by_share * gap * 0.5 * along * along,
            )
            by_x = by_x + by_share * height
        for i in loop(N_KNOTS):
            offset = place - i.to(F32)
            slope = select(
                offset.equals(0.0), by_first, select(offset.equals(-1.0), by_last, 0.0)
            ) - by_total * self._area(i)
            if by_share is not None:
                left = 0.5 * (self._knots[i] - self._knots[maximum(i - 1, 0)])
                slope = slope + by_share * select(offset > 0.0, self._area(i), select(offset.equals(0.0), left, 0.0))
            out[i, at] = slope * self._heights.lanes(i, 0)
        return by_x

    def quantile(self, share: Value) -> Value:
        _, start, gap, first, last, before = self._locate(share, is_share=True)
        return minimum(start + gap * minimum(linear_place((share - before) / gap, first, last), 1.0), 1.0)


class States:
    def __init__(self, head: Any) -> None:
        self._priors, self._first, self.size = head.priors, 3 * head.n_gaussians, head.priors.shape[0]
        self._weights, self._total = scratch(F32, self.size + 1, LANES), Variable(zeros(F32))

    def load(self, outputs: Array, at: Value) -> None:
        top = Variable(constant(-math.inf, F32, LANES))
        for i in loop(self.size):
            self._weights[i, 0] = logit = outputs.lanes(self._first + i, at) + self._priors[i]
            top.set(maximum(logit, top))
        self._total.set(0.0)
        for i in loop(self.size):
            self._weights[i, 0] = weight = exp(maximum(self._weights.lanes(i, 0) - top, -30.0))
            self._total.add(weight)

    def results(self, wanted: Value, uniform: Value) -> tuple[Value, Value, Value]:
        state, weight, others = Variable(wanted), Variable(zeros(F32)), Variable(zeros(F32))
        for i in loop(self.size - 1):
            others.add(self._weights.lanes(i, 0))
        with when(any_lane(wanted < 0.0)):
            target = uniform * select(wanted.equals(ANY_BUT_THE_LAST), others, self._total)
            passed, pick = Variable(zeros(F32)), Variable(zeros(F32))
            for i in loop(self.size - 1):
                passed.add(self._weights.lanes(i, 0))
                pick.set(select(passed < target, pick + 1.0, pick))
            state.set(select(wanted < 0.0, pick, wanted))
        for i in loop(self.size):
            weight.set(select(state.equals(i.to(F32)), self._weights.lanes(i, 0), weight))
        return state, log(weight / self._total), log(others / self._total)

    def slopes(self, at: Value, state: Value, by_log: Value, out: Array) -> None:
        by_weight = by_log / self._total
        for i in loop(self.size):
            own = select(state.equals(i.to(F32)), by_log, 0.0)
            out[self._first + i, at] = own - by_weight * self._weights.lanes(i, 0)


def _each_head(head: Any, outputs: Array) -> Iterator[tuple[Any, Value]]:
    """For each kind, a loop over the vectors of rows, with that head loaded."""
    heads = Gaussians(head), Knots(head)
    for kind in cases(head.kind, (GAUSSIANS, KNOTS)):
        for at in each_vector(outputs.shape[1]):
            heads[kind].load(outputs, at)
            yield heads[kind], at


@kernel(HEAD, reads(2, float32), reads(2, float32), writes(2, float32))
def evaluate_head(head: Any, outputs: Array, targets: Array, out: Array) -> None:
    for loaded, at in _each_head(head, outputs):
        for has_cells in either(targets.shape[0] > 1):
            half = targets.lanes(1, at) if has_cells else None
            for row, result in enumerate(loaded.results(targets.lanes(0, at), half)):
                out[row, at] = result


@kernel(HEAD, reads(2, float32), reads(1, float32), reads(1, float32), writes(2, float32))
def choose_states(head: Any, outputs: Array, wanted: Array, uniforms: Array, out: Array) -> None:
    states = States(head)
    for at in each_vector(outputs.shape[1]):
        states.load(outputs, at)
        out[0, at], out[1, at], out[2, at] = states.results(wanted.lanes(at), uniforms.lanes(at))


@kernel(HEAD, reads(2, float32), reads(1, float32), reads(2, float32), writes(2, float32), writes(1, float32))
def head_slopes(
    head: Any, outputs: Array, targets: Array, by_results: Array, by_outputs: Array, by_targets: Array
) -> None:
    for loaded, at in _each_head(head, outputs):
        by_log, by_share = by_results.lanes(0, at), by_results.lanes(1, at)
        by_targets[at] = loaded.slopes(outputs, at, targets.lanes(at), by_log, by_share, by_outputs)


@kernel(HEAD, reads(2, float32), reads(1, float32), writes(1, float32))
def quantiles(head: Any, outputs: Array, shares: Array, out: Array) -> None:
    for loaded, at in _each_head(head, outputs):
        out[at] = loaded.quantile(shares.lanes(at))
