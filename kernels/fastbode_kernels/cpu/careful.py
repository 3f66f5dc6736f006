"""A mixture's components in float64, where narrow ones, far-off means and nearly collinear columns lose nothing."""

from typing import Any

from ..language.formulas.mixture import limited, log_term, pull, term_ratio
from ..language.simd import (
    F32,
    F64,
    I64,
    LANES,
    Array,
    Value,
    Variable,
    constant,
    either,
    loop,
    loop_at_least_once,
    maximum,
    select,
    when,
)
from ..language.simd.maths import exp, log
from ..layout import DISTANCE_LIMIT, INVERSE_DF, LOG_PEAK, POWER
from .tiles import each_vector, strip, tile, zeros


class Careful:
    def __init__(self, base: Any) -> None:
        self.base = base
        self.size, self.dim = base.means.shape
        self._terms, self._sums, self._white = strip(F64), strip(F32), tile(F64, self.dim)

    def distance(self, component: Value, points: Array, at: Value, keep: Array | None = None) -> Value:
        """The squared Mahalanobis distance. `keep` receives the whitened coordinates."""
        whitener, total = self.base.whiteners.row(component), Variable(zeros(F64))

        def whiten(rows: list[Value]) -> None:
            sums = [Variable(whitener[row, self.dim].spread()) for row in rows]
            for column in loop_at_least_once(rows[-1] + 1):
                x = points.lanes(column, at)
                for row, y in zip(rows, sums, strict=True):
                    y.add(x * whitener[row, column])
            for row, y in zip(rows, sums, strict=True):
                total.add(y * y)
                if keep:
                    keep[row, 0] = y

        with when((self.dim & 1).equals(1)):
            whiten([constant(0, I64)])
        for row in loop(self.dim, start=self.dim & 1, step=2):
            whiten([row, row + 1])
        return total.get()

    def log_terms(self, component: Value, points: Array, count: Value, out: Array) -> None:
        """One component's log-density, weight included."""
        peak, inverse_df, power = (self.base.components[component, i] for i in (LOG_PEAK, INVERSE_DF, POWER))
        for at in each_vector(count):
            out[at] = limited(self.distance(component, points, at))
        for is_student in either(inverse_df > 0.0):
            for at in each_vector(count):
                out[at] = log_term(out.lanes(at), peak, inverse_df, power, is_student=is_student)

    def log_density(self, points: Array, count: Value, out: Array) -> None:
        """A running log-sum-exp over the components."""
        terms = self._terms
        for component in loop(self.size):
            self.log_terms(component, points, count, terms)
            for is_first in either(component.equals(0)):
                for at in each_vector(count):
                    if is_first:
                        out[at], self._sums[at] = terms.lanes(at), constant(1, F32, LANES)
                        continue
                    term, largest, total = terms.lanes(at), out.lanes(at), self._sums.lanes(at)
                    gap = (term - largest).to(F32)
                    ratio = term_ratio(-abs(gap))
                    self._sums[at] = select(gap > 0.0, total * ratio + 1.0, total + ratio)
                    out[at] = maximum(term, largest)
        with when(self.size > 1):
            for at in each_vector(count):
                out.add(at, log(self._sums.lanes(at)).to(F64))

    def add_gradient(self, component: Value, points: Array, count: Value, log_density: Array, gradient: Array) -> None:
        """One component's part. A row whose `log_density` is infinite gets nothing."""
        peak, inverse_df, power = (self.base.components[component, i] for i in (LOG_PEAK, INVERSE_DF, POWER))
        whitener = self.base.whiteners.row(component)
        for at in each_vector(count):
            distance = limited(self.distance(component, points, at, keep=self._white))
            share = exp((log_term(distance, peak, inverse_df, power) - log_density.lanes(at)).to(F32)).to(F64)
            force = pull(share, distance, inverse_df, self.dim.to(F64))
            for column in loop(self.dim):
                slope = Variable(zeros(F64))
                for row in loop(self.dim, start=column):
                    slope.add(self._white.lanes(row, 0) * whitener[row, column])
                gradient.add((column, at), select(distance < DISTANCE_LIMIT, -force * slope, 0.0))
