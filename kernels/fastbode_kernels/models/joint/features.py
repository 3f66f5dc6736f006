"""A network's input map at one point, and its derivative. `layout` defines the features."""

from typing import NamedTuple

from ... import layout
from ...language.formulas.features import clamp, clip, clip_slope, ramp, ramp_slope, standardise, waves, waves_slope
from ...language.simd import (
    F32,
    F64,
    I32,
    I64,
    Array,
    Value,
    Variable,
    constant,
    either,
    lane_numbers,
    loop,
    maximum,
    repeat,
    select,
    when,
)
from ...language.simd.ir_calls import Memory
from ...layout import FOURIER, HATS, OCTAVES, RAW, WHITENED
from ..packing import COLUMNS, TABLES, WIDTH


class Units(NamedTuple):
    """A layer's input. Only the listed units count: hats list two for each column, and ReLU about half."""

    values: Array
    listed: Array  # how many there are, then their numbers

    def skip(self, count: Value) -> "Units":
        return Units(self.values.skip(count), self.listed.skip(count))

    @property
    def n_listed(self) -> Value:
        return self.listed[0].to(I64)

    def number(self, position: Value) -> Value:
        return self.listed[position + 1].to(I64)

    def list_all(self, count: Value) -> None:
        self.listed[0] = count.to(I32)
        for at in loop(count, step=WIDTH):
            self.listed[at + 1] = lane_numbers(WIDTH).to(I32) + at.to(I32)

    def list_nonzero(self, size: Value) -> None:
        count = Variable(0)
        for unit in loop(size):
            self.listed[count + 1] = unit.to(I32)
            count.add((~self.values[unit].equals(0.0)).to(I64))
        self.listed[0] = count.to(I32)


class InputMap:
    """The features of the network that `row` describes. `z` is scratch for its columns."""

    def __init__(self, memory: Memory, row: Array, z: Array) -> None:
        self.kind, self.dim, self.n_knots = row[layout.FEATURES], row[layout.N_COLUMNS], row[layout.N_KNOTS]
        self.identity, self.z = row[layout.COLUMN_START], z
        self.columns = memory.section(COLUMNS, F64, 0, 3).skip(self.identity)
        tables = memory.section(TABLES, F32, 0)
        self.whitening = tables.skip(row[layout.TABLE_START], (self.dim, self.dim))
        self.knots = tables.skip(row[layout.TABLE_START], (self.dim, 2, self.n_knots))
        self.is_whitened = self.kind.equals(WHITENED) | self.kind.equals(FOURIER)

    def apply(self, x: Array, n_features: Value, out: Units) -> None:
        z = self.z.unless(self.kind.equals(RAW), out.values)
        for column in loop(self.dim):
            source, centre, inverse_scale = (self.columns[column, field] for field in range(3))
            z[column] = standardise(x[maximum(source, 0.0).to(I64)], source, centre, inverse_scale)
        with when(self.is_whitened):
            self._whiten(out.values)
        with when(self.kind.equals(FOURIER)):
            self._waves(out.values)
        for is_hats in either(self.kind.equals(HATS)):
            self._hats(out) if is_hats else out.list_all(n_features)

    def _whiten(self, out: Array) -> None:
        for column in loop(self.dim):
            out[column] = clip(self.z[column])
        for at in loop(self.dim, step=WIDTH):
            total = Variable(constant(0, F32, WIDTH))
            for column in loop(self.dim):
                total.add(self.whitening.lanes(column, at, width=WIDTH) * self.z[column])
            out[self.dim + at] = clip(clamp(total))

    def _first_wave(self, column: Value) -> Value:
        return 2 * (self.dim + column * OCTAVES)

    def _waves(self, out: Array) -> None:
        lanes = lane_numbers(2 * OCTAVES + -2 * OCTAVES % WIDTH).to(I32)
        frequencies = (constant(1, I32) << (lanes >> 1)).to(F32)
        for column in loop(self.dim):
            sine, cosine = waves(out[column], frequencies)
            out[self._first_wave(column)] = select((lanes & 1).equals(0), sine, cosine)

    def _hats(self, out: Units) -> None:
        out.listed[0] = (2 * self.dim).to(I32)
        for column in loop(self.dim):
            z, knot = self.z[column], self._interval(column)
            rising = ramp(z, self.knots[column, 0, knot], self.knots[column, 1, knot])
            for side, value in enumerate((1.0 - rising, rising)):
                unit = column * self.n_knots + knot + side
                out.values[unit], out.listed[1 + 2 * column + side] = value, unit.to(I32)

    def _interval(self, column: Value) -> Value:
        """Bisect for the last knot at or below z, short of the final one."""
        knot, span = Variable(0), Variable(self.n_knots - 1)
        with repeat(lambda: span > 1):
            half = span >> 1
            knot.add(select(self.knots[column, 0, knot + half] <= self.z[column], half, 0))
            span.set(span - half)
        return knot.get()

    def add_gradient(self, features: Units, slopes: Array, gradient: Array) -> None:
        """Carry `slopes`, the derivatives in the listed features, back to x. This overwrites them."""
        values = features.values
        with when(self.is_whitened):
            for unit in loop(2 * self.dim, start=self.dim):
                slopes[unit] = slopes[unit] * clip_slope(values[unit])
        for column in loop(self.dim):
            slope = Variable(slopes[column])
            with when(self.kind.equals(FOURIER)):
                for octave in range(OCTAVES):
                    unit = self._first_wave(column) + 2 * octave
                    slope.add(waves_slope(values[unit], values[unit + 1], slopes[unit], slopes[unit + 1], 2**octave))
            with when(self.is_whitened):
                slope.set(slope * clip_slope(values[column]))
                for other in loop(self.dim):
                    slope.add(slopes[self.dim + other] * self.whitening[column, other])
            with when(self.kind.equals(HATS)):
                unit = features.number(2 * column)
                knots, knot = self.knots.row(column), unit - column * self.n_knots
                steepness = ramp_slope(self.z[column], knots[0, knot], knots[0, knot + 1], knots[1, knot])
                slope.set((slopes[unit + 1] - slopes[unit]) * steepness)
            source = self.columns[column, layout.SOURCE]
            with when(source >= 0.0):
                gradient.add(source.to(I64), slope.to(F64) * self.columns[column, layout.INVERSE_SCALE])
