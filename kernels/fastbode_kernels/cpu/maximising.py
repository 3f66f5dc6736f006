"""The M step of EM, with a component in each lane. It runs on the host for every device.

Each scale matrix is pulled towards the pooled correlations, as far as its own rows agree with them. Column scales
are shrunk apart, and in logs: in a skewed column, neighbouring components differ in scale by orders of magnitude,
and one pooled covariance would blur the narrow ones.
"""

import functools
import math
import operator
from collections.abc import Callable, Iterator
from typing import Any

from numba import int64

from ..language.simd import (
    F32,
    F64,
    Array,
    Operand,
    Value,
    Variable,
    constant,
    kernel,
    lane_numbers,
    loop,
    loop_at_least_once,
    maximum,
    minimum,
    scratch,
    select,
    sqrt,
    sum_lanes,
    when,
)
from ..language.simd.maths import exp, precise_log
from ..layout import INVERSE_DF, LOG_PEAK, POWER
from .signatures import BASE, NEW_BASE, reads

MIN_DF, MAX_DF = 2.5, 200.0  # the first has a finite variance, and the second is a Gaussian to within 0.002 nats
_LANES = 8
_LOG_STRENGTHS = -4 * math.log(4), math.log(4), 10  # the first, step and number of the prior's pseudo-rows to weigh
_PRIOR_SHARE = 0.2  # fits are averaged, which regularises too, so each takes only part of its prior
_SHIFT = 8  # steps up the gamma function's recurrence, after which its asymptotic series has 12 digits


def _filled(number: float) -> Variable:
    return Variable(constant(number, F64, _LANES))


def _exp(x: Value) -> Value:
    """Over the whole range of float64, to float32's precision."""
    eighth = exp((x * 0.125).to(F32)).to(F64)
    return (half := (quarter := eighth * eighth) * quarter) * half


def _log_gamma(x: Value) -> Value:
    product = functools.reduce(operator.mul, (x + step for step in range(_SHIFT)))
    x, r = x + _SHIFT, 1.0 / (x + _SHIFT)
    series = r * (1 / 12 - r * r * (1 / 360 - r * r * (1 / 1260)))
    return (x - 0.5) * precise_log(x) - x + 0.5 * math.log(math.tau) + series - precise_log(product)


def _polygammas(x: Value) -> tuple[Value, Value]:
    """Digamma and trigamma."""
    inverses = [1.0 / (x + step) for step in range(_SHIFT + 1)]
    r = inverses.pop()
    first = precise_log(x + _SHIFT) - r * (0.5 + r * (1 / 12 - r * r * (1 / 120 - r * r * (1 / 252))))
    second = r * (1.0 + r * (0.5 + r * (1 / 6 - r * r * (1 / 30 - r * r * (1 / 42 - r * r * (1 / 30))))))
    return first - sum(inverses), second + sum(inverse * inverse for inverse in inverses)


def _next_df(df: Value, dim: Value, mass: Value, depth: Value, force: Value) -> Value:
    """One step of Fisher scoring on 1 / df. The textbook EM update for df takes hundreds of iterations."""
    power = (df + dim) * 0.5
    (low, low_slope), (high, high_slope) = _polygammas(df * 0.5), _polygammas(power)
    score = (mass * (high - low + 1.0) + depth / power - force) * 0.5
    information = (low_slope - high_slope) * 0.25 - dim * (df + dim + 4.0) / (2.0 * df * (df + dim) * (df + dim + 2.0))
    step = minimum(maximum(-score / ((mass + 10.0) * information * df * df), -0.05), 0.05)
    return 1.0 / minimum(maximum(1.0 / df + step, 1 / MAX_DF), 1 / MIN_DF)


class _Lanes:
    """An array whose elements are vectors."""

    def __init__(self, array: Array) -> None:
        self.array = array

    @classmethod
    def of(cls, *shape: Operand) -> "_Lanes":
        return cls(scratch(F64, *shape, _LANES))

    def row(self, index: Value) -> "_Lanes":
        return _Lanes(self.array.row(index))

    def __getitem__(self, index: Any) -> Value:
        return self.array.lanes(*(index if isinstance(index, tuple) else (index,)), 0, width=_LANES)

    def __setitem__(self, index: Any, value: Value) -> None:
        self.array[(*(index if isinstance(index, tuple) else (index,)), 0)] = value


def _lower_triangle(dim: Value) -> Iterator[tuple[Value, Value]]:
    for i in loop_at_least_once(dim):
        for j in loop_at_least_once(i + 1):
            yield i, j


def _factorise(matrix: _Lanes, inverse_diagonal: _Lanes, dim: Value) -> Value:
    """Cholesky's, in place, for a matrix with entries near 1. Return half its log-determinant."""
    log_volume = _filled(0)
    for j in loop_at_least_once(dim):
        floor = 1e-14 * matrix[j, j]
        for i in loop(dim, start=j):
            rest, other = Variable(matrix[i, j]), _filled(0)  # two sums hide each other's latency
            for inner in loop(j - 1, step=2):
                rest.add(-matrix[i, inner] * matrix[j, inner])
                other.add(-matrix[i, inner + 1] * matrix[j, inner + 1])
            with when((j & 1) > 0):
                other.add(-matrix[i, j - 1] * matrix[j, j - 1])
            rest.add(other.get())
            with when(i.equals(j)):
                rest.set(maximum(rest, floor))
                inverse_diagonal[j] = 1.0 / sqrt(rest)
            matrix[i, j] = rest * inverse_diagonal[j]
        log_volume.add(precise_log(matrix[j, j]))
    return log_volume.get()


class _Step:
    def __init__(self, alive: Array, dim: Value) -> None:
        self.alive, self.size, self.dim = alive, alive.shape[0], dim
        self.n_groups = (self.size + _LANES - 1) // _LANES
        self.scatters, self.logs = _Lanes.of(self.n_groups, dim + 1, dim + 1), _Lanes.of(self.n_groups, dim)
        self.counts, self.shares, self.df = (_Lanes.of(self.n_groups) for _ in range(3))
        self.pooled, self.work, self.inverse = (_Lanes.of(dim, dim) for _ in range(3))
        self.typical, self.doubt, self.spread, self.diagonal = (_Lanes.of(dim) for _ in range(4))
        self.evidence = _Lanes.of(_LOG_STRENGTHS[2])

    def each_lane(self, group: Value) -> Iterator[tuple[Value, Value]]:
        """Each lane, and its place among the survivors. Spare lanes repeat the last."""
        for lane in loop(_LANES):
            yield lane, minimum(group * _LANES + lane, self.size - 1)

    def gather(self, group: Value, base: Any, totals: Array, products: Array, floors: Array, means: Array) -> None:
        """The new means and degrees of freedom, and the scatter about those means."""
        scatter, dim = self.scatters.row(group), self.dim
        for lane, place in self.each_lane(group):
            old = self.alive[place]
            for i, j in _lower_triangle(dim + 1):
                scatter.array[i, j, lane] = products[old, i, j]
            self.counts.array[group, lane], self.shares.array[group, lane] = totals[old, 0], totals[old, 1]
            self.df.array[group, lane] = 1.0 / maximum(base.components[old, INVERSE_DF], 1 / MAX_DF)
        force = maximum(scatter[dim, dim], 1e-300)
        self.df[group] = _next_df(self.df[group], dim.to(F64), self.counts[group], self.shares[group], force)
        self.counts[group] = maximum(self.counts[group], 1e-12)
        # Dividing by the pull, not the count, has the same fixed point and reaches it sooner (Kent, Tyler and Vardi).
        for j in loop(dim):
            scatter[dim, j] = scatter[dim, j] / force
        for i, j in _lower_triangle(dim):
            scatter[i, j] = scatter[i, j] / force - scatter[dim, i] * scatter[dim, j]
        for j in loop(dim):
            variance = abs(scatter[j, j])
            scatter[j, j] = variance + 1e-10 * (variance + scatter[dim, j] * scatter[dim, j]) + floors[j]
            self.logs[group, j] = 0.5 * precise_log(scatter[j, j])
            for lane, place in self.each_lane(group):
                means[place, j] = base.means[self.alive[place], j] + scatter.array[dim, j, lane]

    def _mean(self, value: Callable[[Value], Value]) -> Value:
        total = _filled(0)
        for group in loop(self.n_groups):
            total.add(self.shares[group] * value(group))
        return sum_lanes(total).spread(_LANES)

    def pool(self) -> None:
        for group in loop(self.n_groups):
            self.shares[group] = select(lane_numbers(_LANES) + group * _LANES < self.size, self.counts[group], 0.0)
        total = self._mean(lambda _: _filled(1))
        for i, j in _lower_triangle(self.dim):
            self.pooled[i, j] = select(i.equals(j), constant(1e-9, F64), 0.0).spread(_LANES)
            self.work[i, j] = _filled(0)
        for group in loop(self.n_groups):
            self.shares[group] = self.shares[group] / total
            for j in loop(self.dim):
                self.spread[j] = 1.0 / sqrt(self.scatters[group, j, j])
            for i, j in _lower_triangle(self.dim):
                correlation = self.scatters[group, i, j] * self.spread[i] * self.spread[j]
                self.work[i, j] = self.work[i, j] + self.shares[group] * correlation
        for i, j in _lower_triangle(self.dim):
            self.pooled[i, j] = self.work[i, j] = self.pooled[i, j] + sum_lanes(self.work[i, j])
        self.pooled_volume = _factorise(self.work, self.diagonal, self.dim)
        # Log scales shrink as in James and Stein: fully, if they differ by no more than sampling noise explains.
        for j in loop(self.dim):
            self.typical[j] = typical = self._mean(lambda group: self.logs[group, j])  # noqa: B023
            variance = self._mean(lambda group: (gap := self.logs[group, j] - typical) * gap)  # noqa: B023
            between = maximum(variance - (self.size - 1).to(F64) / (2.0 * total), 1e-9)
            self.doubt[j] = minimum(maximum(0.5 / between, 1.5), 300.0)

    def _log_normaliser(self, n_rows: Value, log_volume: Value) -> Value:
        """Of an inverse-Wishart law."""
        half_df, total = (n_rows + self.dim.to(F64) + 1.0) * 0.5, _filled(0)
        for j in loop(self.dim):
            total.add(_log_gamma(half_df - 0.5 * j.to(F64)))
        return total - 2.0 * half_df * log_volume

    def _prior_strength(self, group: Value) -> Value:
        """The pseudo-rows that the prior deserves, by each component's own marginal likelihood."""
        (first, step, size), count, best = _LOG_STRENGTHS, self.counts[group], _filled(-math.inf)
        for index in loop(size):
            strength = _exp(first + step * index.to(F64)).spread(_LANES)
            for i, j in _lower_triangle(self.dim):
                self.work[i, j] = self.pooled[i, j] * strength + self.scatters[group, i, j] * count
            log_volume = _factorise(self.work, self.diagonal, self.dim)
            after = self._log_normaliser(maximum(count - 1.0, 0.5) + strength, log_volume)
            before = self._log_normaliser(strength, self.pooled_volume + 0.5 * self.dim.to(F64) * precise_log(strength))
            self.evidence[index] = after - before
            best.set(maximum(best, self.evidence[index]))
        total, moment = _filled(0), _filled(0)
        for index in loop(size):
            belief = exp((self.evidence[index] - best).to(F32)).to(F64)
            total.add(belief)
            moment.add(belief * index.to(F64))
        return _exp(first + step * moment / total)

    def shrink(self, group: Value) -> None:
        """Leave the scale matrices in `work`, in units of `spread`."""
        scatter, count, dim = self.scatters.row(group), self.counts[group], self.dim.to(F64)
        for j in loop(self.dim):
            pull_in = self.doubt[j] / (count + self.doubt[j]) * (self.typical[j] - self.logs[group, j])
            self.spread[j] = sqrt(scatter[j, j]) * _exp(pull_in)
        for i, j in _lower_triangle(self.dim):
            scatter[i, j] = scatter[i, j] / (self.spread[i] * self.spread[j])
        # EM picks rows that happen to be coplanar, which the evidence takes at face value: hence the second term.
        coplanar = (dim + 1.0) * (dim + 1.0) * (dim + 1.0) / ((count + dim) * (count + dim))
        trust = count / (count + _PRIOR_SHARE * self._prior_strength(group) + coplanar)
        for i, j in _lower_triangle(self.dim):
            self.work[i, j] = trust * scatter[i, j] + (1.0 - trust) * self.pooled[i, j]

    def write(self, group: Value, out: Any) -> None:
        """All but the weights, which the peaks still lack."""
        dim, df, factor, inverse = self.dim, self.df[group], self.work, self.inverse
        log_volume = Variable(_factorise(factor, self.diagonal, dim))
        for i, j in _lower_triangle(dim):
            rest = Variable(select(i.equals(j), constant(1, F64), 0.0).spread(_LANES))
            for inner in loop(i, start=j):
                rest.add(-factor[i, inner] * inverse[inner, j])
            inverse[i, j] = rest * self.diagonal[i]
        for i, j in _lower_triangle(dim):
            factor[i, j], inverse[i, j] = factor[i, j] * self.spread[i], inverse[i, j] / self.spread[j]
        for j in loop(dim):
            log_volume.add(precise_log(self.spread[j]))
        power = (df + dim.to(F64)) * 0.5
        excess = _log_gamma(power) - _log_gamma(df * 0.5) - 0.5 * dim.to(F64) * precise_log(df * math.pi)
        for field, value in ((LOG_PEAK, excess - log_volume), (INVERSE_DF, 1.0 / df), (POWER, power)):
            self.evidence[field] = value
        for lane, place in self.each_lane(group):
            for field in (LOG_PEAK, INVERSE_DF, POWER):
                out.components[place, field] = self.evidence.array[field, lane]
            for i in loop(dim):
                offset = Variable(constant(0, F64))
                for j in loop(i + 1):
                    out.factors[place, i, j], out.whiteners[place, i, j] = (
                        factor.array[i, j, lane],
                        inverse.array[i, j, lane],
                    )
                    offset.add(-inverse.array[i, j, lane] * out.means[place, j])
                out.whiteners[place, i, dim] = offset


@kernel(BASE, reads(1, int64), reads(2), reads(3), reads(1), NEW_BASE)
def maximise(base: Any, alive: Array, totals: Array, products: Array, floors: Array, out: Any) -> None:
    """Write the components that `alive` lists to the start of `out`, which holds zeros, each with a weight of 1.

    `floors` has the least variance of each column.
    """
    step = _Step(alive, base.means.shape[1])
    for group in loop(step.n_groups):
        step.gather(group, base, totals, products, floors, out.means)
    step.pool()
    for group in loop(step.n_groups):
        step.shrink(group)
        step.write(group, out)
