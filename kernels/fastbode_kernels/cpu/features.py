"""A network's input map on a tile, and its derivative. `layout` defines the features."""

from typing import Any

from .. import layout
from ..language.formulas.features import (
    clamp,
    clip,
    clip_slope,
    next_octave,
    ramp,
    ramp_slope,
    standardise,
    waves,
    waves_slope,
)
from ..language.simd import F32, F64, I64, LANES, Array, Value, Variable, cases, constant, loop, maximum, when
from ..language.simd.products import product
from ..layout import FOURIER, HATS, OCTAVES, RAW, WHITENED
from .tiles import each_vector, zeros


class InputMap:
    """One network's features. `z` is a scratch tile with a row for each of the network's columns."""

    def __init__(self, ensemble: Any, index: Value | int, z: Array) -> None:
        row = ensemble.networks.row(index)
        self.kind, self.dim, self.n_knots = row[layout.FEATURES], row[layout.N_COLUMNS], row[layout.N_KNOTS]
        self.identity = row[layout.COLUMN_START]
        self.columns = ensemble.columns.skip(self.identity)
        self.whitening = ensemble.tables.skip(row[layout.TABLE_START], (self.dim, self.dim))
        self.knots = ensemble.tables.skip(row[layout.TABLE_START], (self.dim, 2, self.n_knots))
        self.z = z

    def apply(self, points: Array, count: Value, out: Array) -> None:
        self._standardise(points, count, self.z.unless(self.kind.equals(RAW), out))
        with when(self.kind.equals(WHITENED) | self.kind.equals(FOURIER)):
            self._whiten(count, out)
        for kind in cases(self.kind, (FOURIER, HATS)):
            (self._waves if kind == FOURIER else self._hats)(count, out)

    def _standardise(self, points: Array, count: Value, out: Array) -> None:
        for column in loop(self.dim):
            source, centre, inverse_scale = (self.columns[column, field] for field in range(3))
            values = points.row(maximum(source, 0.0).to(I64))
            for at in each_vector(count):
                out[column, at] = standardise(values.lanes(at), source, centre, inverse_scale)

    def _whiten(self, count: Value, out: Array) -> None:
        def finish(columns: list[Value], at: Value, sums: list[Value]) -> None:
            for column, total in zip(columns, sums, strict=True):
                out[column, at] = clip(self.z.lanes(column, at, width=total.width))
                out[self.dim + column, at] = clip(clamp(total))

        shape = (self.dim, self.dim)
        product(self.z, shape, count, lambda i, j: self.whitening[i, j], finish, biased=False, tallest=2)

    def _wave_row(self, column: Value, octave: int) -> Value:
        return 2 * self.dim + 2 * (column * OCTAVES + octave)

    def _waves(self, count: Value, out: Array) -> None:
        for column in loop(self.dim):
            for at in each_vector(count):
                for restart in (0, OCTAVES // 2):
                    sine, cosine = waves(out.lanes(column, at), 2**restart)
                    for octave in range(restart, restart + OCTAVES // 2):
                        row = self._wave_row(column, octave)
                        out[row, at], out[row + 1, at] = sine, cosine
                        sine, cosine = next_octave(sine, cosine)

    def _hats(self, count: Value, out: Array) -> None:
        for column in loop(self.dim):
            hats = out.skip(column * self.n_knots)
            for at in each_vector(count):
                z, rising = self.z.lanes(column, at), Variable(constant(1, F32, LANES))
                for knot in loop(self.n_knots - 1):
                    falling = ramp(z, self.knots[column, 0, knot], self.knots[column, 1, knot])
                    hats[knot, at] = rising - falling
                    rising.set(falling)
                hats[self.n_knots - 1, at] = rising

    def add_gradient(self, features: Array, slopes: Array, count: Value, gradient: Array) -> None:
        """Carry `slopes`, the derivatives in the features, back to x. This overwrites them."""
        for at in each_vector(count):
            with when(self.kind.equals(WHITENED) | self.kind.equals(FOURIER)):
                for row in loop(2 * self.dim, start=self.dim):
                    slopes[row, at] = slopes.lanes(row, at) * clip_slope(features.lanes(row, at))
            for column in loop(self.dim):
                slope = Variable(slopes.lanes(column, at))
                for kind in cases(self.kind, (WHITENED, FOURIER, HATS)):
                    if kind == HATS:
                        slope.set(self._hat_slope(slopes, column, at))
                        continue
                    for octave in range(OCTAVES if kind == FOURIER else 0):
                        row = self._wave_row(column, octave)
                        sine, cosine = features.lanes(row, at), features.lanes(row + 1, at)
                        slope.add(
                            waves_slope(sine, cosine, slopes.lanes(row, at), slopes.lanes(row + 1, at), 2**octave)
                        )
                    slope.set(slope * clip_slope(features.lanes(column, at)))
                    for other in loop(self.dim):
                        slope.add(slopes.lanes(self.dim + other, at) * self.whitening[column, other])
                source = self.columns[column, layout.SOURCE]
                with when(source >= 0.0):
                    gradient.add((source.to(I64), at), slope.to(F64) * self.columns[column, layout.INVERSE_SCALE])

    def _hat_slope(self, slopes: Array, column: Value, at: Value) -> Value:
        z, hats, slope = self.z.lanes(column, at), slopes.skip(column * self.n_knots), Variable(zeros(F32))
        knots = self.knots.row(column)
        for knot in loop(self.n_knots - 1):
            low, high, inverse_gap = knots[0, knot], knots[0, knot + 1], knots[1, knot]
            slope.add((hats.lanes(knot + 1, at) - hats.lanes(knot, at)) * ramp_slope(z, low, high, inverse_gap))
        return slope
