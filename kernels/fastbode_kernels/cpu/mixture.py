"""The Student-t mixture on a tile: its log-density and gradient.

Terms are base-2 logarithms in float32, relative to the tallest peak, and are summed in batches under each row's
running maximum. Rows too far out for that are done again in float64.
"""

import itertools
import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, TypeAlias

from ..language.formulas.mixture import log_term, pull
from ..language.simd import (
    F32,
    F64,
    I64,
    WIDE,
    Array,
    Value,
    Variable,
    any_lane,
    constant,
    each_bit,
    loop,
    loop_at_least_once,
    maximum,
    minimum,
    scratch,
    select,
    when,
)
from ..language.simd.maths import exp2_below, exp2_whole, log2, whole
from ..layout import LOG_PEAK
from ..seam import RUN
from .careful import Careful
from .singles import HEIGHT, LOG2_E, TAIL_POWER, Singles
from .tiles import each_vector, fill, strip

BATCH = 32  # components; for the gradient, their whitened coordinates must stay in cache
_FIXED_TOP, _FIXED_FLOOR = -112.0, -200.0  # terms from 0 down to well under this floor fit float32 beside this top
_LOWEST = -1e4  # float32 has three decimals left here

_Members: TypeAlias = Callable[[], Iterator[Value]]  # a loop over some of a batch


def _log2_1p(x: Value) -> Value:
    return log2(x + 1.0)


class TileMixture:
    """A base, with the scratch that its log-density needs."""

    def __init__(self, base: Any) -> None:
        self.base, self.careful = base, Careful(base)
        self.size, self.dim = base.means.shape
        top = Variable(base.components[0, LOG_PEAK])
        for component in loop(self.size):
            top.set(maximum(top, base.components[component, LOG_PEAK]))
        self.level = top.get()
        self.singles = Singles(base, self.level)
        # Further down than this, a Gaussian's rounding grows with its distance.
        lowest = Variable(constant(0, F32))
        for index in loop(self.singles.ends[1]):
            lowest.set(minimum(lowest, self.singles.table[index, HEIGHT]))
        self._floor = select(
            self.singles.ends[1] > 0, maximum(lowest - 50.0 - 2.0 * self.dim.to(F32), _LOWEST), _LOWEST
        )
        self._terms, self._distances = (scratch(F32, BATCH, WIDE) for _ in range(2))
        self.totals, self._tops, self._exact = strip(F32), strip(F32), strip(F64)
        self._log_density, self._masked = strip(F64), strip(F64)
        self._white, self._slopes = scratch(F32, BATCH, self.dim, WIDE), scratch(F32, self.dim, WIDE)

    def wanted(self, flags: Array, first: Value, size: Value) -> Value:
        """The flags of a batch's components, as bits."""
        bits = Variable(0)
        for index in loop_at_least_once(size):
            bits.set(bits | (flags[self.singles.order[first + index]].to(I64) << index))
        return bits.get()

    def _term(self, index: Value, distance: Value, is_student: bool) -> Value:
        height, power = self.singles.table[index, HEIGHT], self.singles.table[index, TAIL_POWER]
        return log_term(distance, height, 1.0, power, is_student=is_student, log1p=_log2_1p, log_e=2.0)

    def _single_terms(
        self, first: Value, members: _Members, at: Value, terms: Array, is_student: bool, keep: bool
    ) -> None:
        """A logarithm's steps each wait for the last, so a batch's logarithms get a loop of their own."""
        for index in members():
            distance = self.singles.distance(first + index, at, self._white.row(index) if keep else None)
            if is_student:
                self._distances[index, 0] = distance
            else:
                terms[index, 0] = self._term(first + index, distance, False)
        for index in members() if is_student else ():
            terms[index, 0] = self._term(first + index, self._distances.lanes(index, 0, width=WIDE), True)

    def _double_terms(self, first: Value, members: _Members, points: Array, count: Value, terms: Array) -> None:
        for index in members():
            self.careful.log_terms(self.singles.order[first + index], points, count, self._exact)
            terms[index, 0] = constant(_LOWEST, F32, WIDE)
            for at in each_vector(count):
                terms[index, at] = maximum((self._exact.lanes(at) - self.level) * LOG2_E, 2 * _LOWEST).to(F32)

    def _sum(self, points: Array, count: Value, at: Value, keep: tuple[Array, Array] | None, with_slopes: bool) -> None:
        """Set WIDE of `totals`. With slopes, leave those of the float32 components in `_slopes`."""
        top, total = Variable(constant(2 * _LOWEST, F32, WIDE)), Variable(constant(0, F32, WIDE))
        for column in loop(self.dim) if with_slopes else ():
            self._slopes[column, 0] = constant(0, F32, WIDE)
        done = Variable(0)
        if not keep and not with_slopes:
            # Where no running maximum is needed, a Gaussian's exponential overlaps the next one's distance.
            with when(self._floor > _FIXED_FLOOR):
                top.set(constant(_FIXED_TOP, F32, WIDE))
                done.set(self.singles.ends[0])
                for index in loop(done):
                    term = self._term(index, self.singles.distance(index, at), False)
                    total.add(exp2_below(term, constant(_FIXED_TOP, F32)))
        for kind, (start, end) in enumerate(itertools.pairwise([done, *self.singles.ends])):
            for first in loop(end, start=start, step=BATCH):
                size, terms = minimum(end - first, BATCH), self._terms
                members: _Members = partial(loop_at_least_once, size)
                if keep:
                    terms = keep[0].skip(first).columns_from(at)
                    members = partial(each_bit, self.wanted(keep[1].row(at // RUN), first, size))
                if kind == 2:
                    self._double_terms(first, members, points.columns_from(at), minimum(count - at, WIDE), terms)
                else:
                    self._single_terms(first, members, at, terms, kind == 1, with_slopes)
                before = top.get()
                for index in members():
                    top.set(maximum(terms.lanes(index, 0, width=WIDE), top))
                top.set(whole(top))
                fading = exp2_whole(before - top)
                total.set(total * fading)
                for column in loop(self.dim) if with_slopes else ():
                    self._slopes[column, 0] = self._slopes.lanes(column, 0, width=WIDE) * fading
                for index in members():
                    share = exp2_below(terms.lanes(index, 0, width=WIDE), top)
                    total.add(share)
                    if with_slopes and kind == 1:
                        # In a Student-t's own units, its power stands for df + dim.
                        power = self.singles.table[first + index, TAIL_POWER]
                        terms[index, 0] = pull(share * power, self._distances.lanes(index, 0, width=WIDE), 1.0, 0.0)
                    elif with_slopes:
                        terms[index, 0] = share * (1 / LOG2_E)
                for index in members() if with_slopes and kind < 2 else ():
                    force = terms.lanes(index, 0, width=WIDE)
                    self.singles.add_slopes(first + index, self._white.row(index), force, self._slopes)
        # A logarithm of NaN would look like a number.
        is_sound = (total > 2.0**-120) & self.singles.are_near(at)
        self.totals[at], self._tops[at] = select(is_sound, log2(total), -math.inf), top
        for column in loop(self.dim) if with_slopes else ():
            self._slopes[column, 0] = self._slopes.lanes(column, 0, width=WIDE) / total

    def is_trusted(self, at: Value) -> Value:
        return self.totals.lanes(at) + self._tops.lanes(at) > self._floor

    def log_density(
        self,
        points: Array,
        count: Value,
        out: Array,
        keep: tuple[Array, Array] | None = None,
        gradient: Array | None = None,
    ) -> Value:
        """Return whether any row was too far out for float32.

        `keep` is a tile for the terms, in `singles.order`, and each run's flags of the components to count.
        `gradient` receives the float32 components' part of it.
        """
        needs_care = Variable(self.size.equals(1))
        fill(self.totals, count, -math.inf)
        fill(self._tops, count, 0.0)
        with when(~needs_care):
            self.singles.load(points, count)
            for first in loop_at_least_once(count, step=WIDE):
                self._sum(points, count, first, keep, gradient is not None)
                for at in each_vector(minimum(count - first, WIDE)):
                    needs_care.set(needs_care | any_lane(~self.is_trusted(first + at)))
                    if gradient:
                        for column in loop(self.dim):
                            slope = self._slopes.lanes(column, at).to(F64) * (-2.0 * self.singles.scale[column])
                            gradient.add((column, first + at), select(self.is_trusted(first + at), slope, 0.0))
        with when(needs_care):
            self.careful.log_density(points, count, out)
        with when(self.size > 1):
            for at in each_vector(count):
                quick = (self.totals.lanes(at).to(F64) + self._tops.lanes(at).to(F64)) * (1 / LOG2_E) + self.level
                out[at] = select(self.is_trusted(at), quick, out.lanes(at))
        return needs_care.get()

    def add_gradient(self, points: Array, count: Value, gradient: Array) -> None:
        log_density, masked = self._log_density, self._masked
        needs_care = self.log_density(points, count, log_density, gradient=gradient)
        # First the float64 components for the trusted rows, then all components for the others.
        for is_far in loop(1 + needs_care.to(I64)):
            for at in each_vector(count):
                masked[at] = select(self.is_trusted(at) ^ is_far.equals(1), log_density.lanes(at), math.inf)
            for index in loop(self.size, start=select(is_far.equals(1), 0, self.singles.ends[1])):
                self.careful.add_gradient(self.singles.order[index], points, count, masked, gradient)
