"""A mixture's components in centred float32, for those whose rounding error there is small.

A component's whitener is stored in blocks of four rows, as [block, 1 + column, row] with the offsets first. The
first block takes the remainder. It is scaled so that a squared length is the fall of a Gaussian's base-2 logarithm,
or a Student-t's distance over its degrees of freedom.
"""

import math
from collections.abc import Iterator
from typing import Any

from ..language.simd import (
    F32,
    F64,
    I64,
    WIDE,
    Array,
    Operand,
    Value,
    Variable,
    cases,
    constant,
    loop,
    loop_at_least_once,
    scratch,
    select,
    sqrt,
    when,
)
from ..layout import CUMULATIVE_WEIGHT, INVERSE_DF, LOG_PEAK, POWER
from .tiles import TILE, each_vector, fill, strip, tile

LOG2_E = 1 / math.log(2)
HEIGHT, TAIL_POWER, _ENTRIES = range(3)  # the start of a component's row

_FEWEST = 8  # components; a smaller mixture is cheap in float64
# Rounding moves a whitened coordinate by about 2^-24 times the size of the terms that cancel in it. At this size,
# the largest error over 120,000 rows of thin and narrow Gaussians, out to 8 deviations, is 3e-4 nats.
_MOST_CANCELLING = 400.0
_MOST_POWER = 400.0  # times the 6e-8 by which 1 + distance is rounded
_FURTHEST = 1e6  # of a scaled row: times a tame component's entries, up to about 1e12, its square still fits float32


class Singles:
    """`order` lists the Gaussians, then the Student-ts, up to `ends`; the rest of it needs float64."""

    def __init__(self, base: Any, level: Value) -> None:
        self.base = base
        self.size, self.dim = base.means.shape
        self._n_blocks, self._head = (self.dim + 3) >> 2, ((self.dim - 1) & 3) + 1
        self.order = scratch(I64, self.size)
        self.table = scratch(F32, self.size, _ENTRIES + 4 * self._n_blocks * (self.dim + 1))
        self.centre, self.scale, self._z = scratch(F64, self.dim), scratch(F64, self.dim), tile(F32, self.dim)
        self._sizes = strip(F32)
        kinds, place, self.ends = scratch(I64, self.size), Variable(0), []
        self._find_centre()
        for component in loop(self.size):
            is_student = base.components[component, INVERSE_DF] > 0.0
            kinds[component] = select(self._is_tame(component), is_student.to(I64), 2)
        for kind in range(3):
            for component in loop(self.size):
                with when(kinds[component].equals(kind)):
                    self.order[place] = component
                    place.add(1)
            self.ends.append(place.get())
        for index in loop(self.ends[1]):
            self._pack(self.order[index], level, self.table.row(index))

    def _find_centre(self) -> None:
        """Narrow components count for more, since they have the fewest digits to spare."""
        for column in loop(self.dim):
            before, total, moment = (Variable(constant(0, F64)) for _ in range(3))
            for component in loop(self.size):
                cumulative = self.base.components[component, CUMULATIVE_WEIGHT]
                weight = (cumulative - before) * sqrt(self.base.whiteners[component, column, column])
                before.set(cumulative)
                total.add(weight)
                moment.add(weight * self.base.means[component, column])
            self.centre[column], self.scale[column] = moment / total, total * total
            fill(self._z.row(column), constant(TILE, I64), 0.0)

    def _is_tame(self, component: Value) -> Value:
        whitener = self.base.whiteners.row(component)
        factor = self.base.factors.row(component)
        cancelling = Variable(constant(0, F64))
        is_tame = Variable((self.size >= _FEWEST) & (self.base.components[component, POWER] < _MOST_POWER))
        for column in loop(self.dim):
            offset = self.base.means[component, column] - self.centre[column]
            variance = Variable(constant(0, F64))
            gain = Variable(constant(0, F64))
            for other in loop(column + 1):
                variance.add(factor[column, other] * factor[column, other])
            for row in loop(self.dim, start=column):
                gain.add(whitener[row, column] * whitener[row, column])
            cancelling.add(gain * (offset * offset + 16.0 * variance))
            relative = whitener[column, column] / self.scale[column]
            is_tame.set(is_tame & (relative > 1e-12) & (relative < 1e12))  # or a square could leave float32's range
        return is_tame & (cancelling < _MOST_CANCELLING**2)

    def _entries(self, row: Array) -> Array:
        return row.skip(_ENTRIES, (self._n_blocks, self.dim + 1, 4))

    def _pack(self, component: Value, level: Value, out: Array) -> None:
        peak, inverse_df, power = (self.base.components[component, i] for i in (LOG_PEAK, INVERSE_DF, POWER))
        out[HEIGHT], out[TAIL_POWER] = ((peak - level) * LOG2_E).to(F32), power.to(F32)
        entries, gain = self._entries(out), sqrt(select(inverse_df > 0.0, inverse_df, LOG2_E / 2))
        for row in loop(self.dim):
            place, offset = select(row < self._head, row, row + 4 - self._head), Variable(constant(0, F64))
            for column in loop(row + 1):
                entry = (self.base.whiteners[component, row, column] * gain / self.scale[column]).to(F32)
                entries[place >> 2, column + 1, place & 3] = entry
                # From the rounded entry, so that its rounding cancels at the mean.
                offset.add(
                    entry.to(F64) * self.scale[column] * (self.centre[column] - self.base.means[component, column])
                )
            entries[place >> 2, 0, place & 3] = offset.to(F32)

    def load(self, points: Array, count: Value) -> None:
        fill(self._sizes, count, 0.0)
        for column in loop(self.dim):
            for at in each_vector(count):
                z = ((points.lanes(column, at) - self.centre[column]) * self.scale[column]).to(F32)
                self._z[column, at] = z
                self._sizes.add(at, abs(z))

    def are_near(self, at: Value) -> Value:
        """For WIDE of the loaded rows. The distances of the others may overflow, and mean nothing."""
        return self._sizes.lanes(at, width=WIDE) < _FURTHEST

    def _each_block(self) -> Iterator[tuple[Operand, Operand, int]]:
        """Each block's number, its first row, and its height."""
        for height in cases(self._head, range(1, 5)):
            yield 0, 0, height
        for block in loop(self._n_blocks, start=1):
            yield block, 4 * block - 4 + self._head, 4

    def distance(self, index: Value, at: Value, keep: Array | None = None) -> Value:
        """For WIDE of the loaded rows. `keep` receives the whitened coordinates."""
        entries, total = self._entries(self.table.row(index)), Variable(constant(0, F32, WIDE))
        for block, first, height in self._each_block():
            sums = [Variable(entries[block, 0, row].spread(WIDE)) for row in range(height)]
            for column in loop_at_least_once(first) if isinstance(first, Value) else ():
                z = self._z.lanes(column, at, width=WIDE)
                for row, y in enumerate(sums):
                    y.add(z * entries[block, column + 1, row])
            for step, done in enumerate(sums):
                z = self._z.lanes(first + step, at, width=WIDE)
                for row in range(step, height):
                    sums[row].add(z * entries[block, first + step + 1, row])
                total.set(done * done if step == 0 and isinstance(first, int) else total + done * done)
                if keep:
                    keep[first + step, 0] = done
        return total.get()

    def add_slopes(self, index: Value, white: Array, force: Value, slopes: Array) -> None:
        """Add `force` times half the slope of the distance, from the whitened coordinates."""
        entries = self._entries(self.table.row(index))
        for block, first, height in self._each_block():
            sums: list[Variable] = []
            for row in range(height):
                y = white.lanes(first + row, 0, width=WIDE)
                for step, total in enumerate(sums):
                    total.add(y * entries[block, first + step + 1, row])
                sums.append(Variable(y * entries[block, first + row + 1, row]))
            for later in loop(self._n_blocks, start=block + 1):
                for row in range(4):
                    y = white.lanes(4 * later - 4 + self._head + row, 0, width=WIDE)
                    for step, total in enumerate(sums):
                        total.add(y * entries[later, first + step + 1, row])
            for step, total in enumerate(sums):
                slopes.add((first + step, 0), total * force)
