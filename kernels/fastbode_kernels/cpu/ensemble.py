"""The fused ensemble: the tilt F, the log-density and its gradient."""

import math
from typing import Any

from numba import int64

from ..language.formulas.network import squash_slope
from ..language.simd import (
    F32,
    F64,
    I64,
    LANES,
    Array,
    Operand,
    Value,
    Variable,
    constant,
    kernel,
    loop,
    minimum,
    select,
    when,
)
from ..seam import LOG_BASE, TILT
from .features import InputMap
from .mixture import TileMixture
from .network import TileNetwork, measure
from .signatures import MODEL, reads, writes
from .tiles import (
    each_tile,
    each_vector,
    fill,
    has_non_finite,
    load_rows,
    padded,
    store_rows,
    store_values,
    strip,
    tile,
)


class Tilt:
    """A model's networks, ceiling and limits, with the scratch that they need."""

    def __init__(self, model: Any) -> None:
        self.model, self.sizes = model, measure(model.ensemble)
        self._z, self._stack, self.total = tile(F32, self.sizes.columns), tile(F32, self.sizes.stack), strip(F32)

    def inside(self, points: Array, at: Value) -> Value:
        limits, inside = self.model.limits, Variable(constant(0, F64, LANES).equals(0.0))
        for column in loop(limits.shape[1]):
            x = points.lanes(column, at)
            inside.set(inside & (x >= limits[0, column]) & (x <= limits[1, column]))
        return inside

    def add_networks(
        self,
        span: tuple[Operand, Value],
        points: Array,
        count: Value,
        gradient: tuple[Array, Array, Array] | None = None,
    ) -> None:
        """Add the networks from span[0] up to span[1] to `total`.

        `gradient` is a tile to add their gradient to, then two spare tiles as tall as the widest layer.
        """
        ensemble, features_held, count = self.model.ensemble, Variable(-1), padded(count)
        for index in loop(span[1], start=span[0]):
            network, input_map = TileNetwork(ensemble, index), InputMap(ensemble, index, self._z)
            with when(~input_map.identity.equals(features_held)):
                input_map.apply(points, count, self._stack)
                features_held.set(input_map.identity)
            outputs = network.forward(self._stack, count, keep=gradient is not None)
            network.squash(outputs, count)
            for at in each_vector(count):
                self.total.add(at, outputs.lanes(at) * network.alpha)
                if gradient:
                    gradient[1][0, at] = squash_slope(outputs.lanes(at), network.bound) * network.alpha
            if gradient:
                slopes = network.backward(self._stack, gradient[1:], count)
                input_map.add_gradient(self._stack, slopes, count, gradient[0])

    def evaluate(
        self, points: Array, count: Value, out: Array, gradient: tuple[Array, Array, Array] | None = None
    ) -> None:
        """Write min(F, ceiling), and -inf outside the limits."""
        fill(self.total, padded(count), 0.0)
        self.add_networks((0, self.model.ensemble.networks.shape[0]), points, count, gradient)
        for at in each_vector(count):
            capped = minimum(self.total.lanes(at).to(F64), self.model.ceiling)
            out[at] = select(self.inside(points, at), capped, -math.inf)


@kernel(MODEL, reads(2), int64, writes(1))
def evaluate(model: Any, rows: Array, part: Value, out: Array) -> Value:
    """Return 1 if a row is not finite."""
    mixture, tilt, failed = TileMixture(model.base), Tilt(model), Variable(0)
    points, log_base, tilts = tile(F64, mixture.dim), strip(F64), strip(F64)
    shift = select(part > TILT, model.log_z, 0.0)
    for first, count in each_tile(rows.shape[0]):
        load_rows(rows, first, count, points)
        failed.set(failed | has_non_finite(points, mixture.dim, count).to(I64))
        fill(log_base, count, 0.0)
        fill(tilts, count, 0.0)
        with when(~part.equals(TILT)):
            mixture.log_density(points, count, log_base)
        with when(~part.equals(LOG_BASE)):
            tilt.evaluate(points, count, tilts)
        for at in each_vector(count):
            tilts[at] = (tilts.lanes(at) - shift) + log_base.lanes(at)
        store_values(tilts, count, out.skip(first))
    return failed


@kernel(MODEL, reads(2), writes(2))
def gradient(model: Any, rows: Array, out: Array) -> Value:
    """Return 1 if a row is not finite."""
    mixture, tilt, failed = TileMixture(model.base), Tilt(model), Variable(0)
    dim = mixture.dim
    points, slopes, tilts = tile(F64, dim), tile(F64, dim), strip(F64)
    deltas = tile(F32, tilt.sizes.widest), tile(F32, tilt.sizes.widest)

    def keep_slopes_where(count: Value, wanted: Any) -> None:
        for column in loop(dim):
            for at in each_vector(count):
                slopes[column, at] = select(wanted(tilts.lanes(at)), slopes.lanes(column, at), 0.0)

    for first, count in each_tile(rows.shape[0]):
        load_rows(rows, first, count, points)
        failed.set(failed | has_non_finite(points, dim, count).to(I64))
        for column in loop(dim):
            fill(slopes.row(column), padded(count), 0.0)
        tilt.evaluate(points, count, tilts, gradient=(slopes, *deltas))
        keep_slopes_where(count, lambda capped: capped < model.ceiling)
        mixture.add_gradient(points, count, slopes)
        keep_slopes_where(count, lambda capped: capped > -math.inf)
        store_rows(slopes, dim, count, out.skip(first).row)
    return failed
