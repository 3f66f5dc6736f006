"""The E step of EM. Each component lists the few rows that it has a share in, and sums over those in float64."""

import math
from typing import Any

from numba import float64, int32

from ..language.formulas.mixture import pull_below_peak
from ..language.simd import (
    F32,
    F64,
    I32,
    I64,
    LANES,
    REGISTER,
    Array,
    Value,
    Variable,
    any_lane,
    constant,
    each_bit,
    either,
    kernel,
    lane_bits,
    loop,
    loop_at_least_once,
    minimum,
    scratch,
    sum_lanes,
    when,
)
from ..language.simd.maths import exp
from ..layout import INVERSE_DF, LOG_PEAK
from ..seam import RUN
from .mixture import BATCH, TileMixture
from .signatures import BASE, reads, writes
from .singles import LOG2_E
from .tiles import TILE, each_tile, each_vector, fill, load_rows, strip, tile, zeros

STRIDE = 8  # float64 values in a vector. A row and its final 1 are padded to a multiple of it.
_HEIGHT = 8 if REGISTER == 16 else 4  # of a block of sums that fits the registers
_MARGIN = 4.0 * LOG2_E  # under the negligible share, for a component that may come closer
_ENOUGH = 96  # listed rows, from which a component's sums are worth loading


class _Sums:
    """`totals` is [k, 2], and `products` is [k, padded, padded], of which the lower triangles are right."""

    def __init__(self, base: Any, rows: Array, weights: Array, totals: Array, products: Array) -> None:
        self.base, self.weights, self.totals, self.products = base, weights, totals, products
        (size, self.dim), self.padded, room = base.means.shape, products.shape[1], _ENOUGH + TILE + LANES
        self.rows, self.log_densities = scratch(F64, rows.shape[0], self.padded), scratch(F64, rows.shape[0] + LANES)
        self.lengths = scratch(I64, size)
        self.places = scratch(I32, size, room)
        self.log_shares = scratch(F32, size, room)
        self._mean, self._forces, self._levels = scratch(F64, self.padded), scratch(F64, room), scratch(F64, room)
        self._plain, self._scaled = scratch(F64, room, self.padded), scratch(F64, room, self.padded)
        for row in loop(rows.shape[0]):
            self._pad(rows.row(row), 1.0, self.rows.row(row))
        for component in loop(size):
            self.lengths[component] = 0

    def _pad(self, values: Array, last: float, out: Array) -> None:
        out[self.padded - STRIDE] = constant(0, F64, STRIDE)
        for column in loop(self.dim):
            out[column] = values[column]
        out[self.dim] = last

    def flush(self, component: Value) -> None:
        length, places = self.lengths[component], self.places.row(component)
        peak, inverse_df = (self.base.components[component, i] for i in (LOG_PEAK, INVERSE_DF))
        self._pad(self.base.means.row(component), 0.0, self._mean)
        for at in loop_at_least_once(length):
            self._forces[at], self._levels[at] = (
                self.weights[places[at].to(I64)],
                self.log_densities[places[at].to(I64)],
            )
        self._forces[length], self._levels[length] = zeros(F64), zeros(F64)
        self.log_shares[component, length] = zeros(F32)
        mass, depth = Variable(zeros(F64)), Variable(zeros(F64))
        for at in each_vector(length):
            log_share = self.log_shares.lanes(component, at) * (1 / LOG2_E)
            share = exp(log_share).to(F64) * self._forces.lanes(at)
            below_peak = minimum(log_share.to(F64) + self._levels.lanes(at) - peak, 0.0)
            mass.add(share)
            depth.add(share * below_peak)
            self._forces[at] = pull_below_peak(share, below_peak, inverse_df, self.dim.to(F64))
        self.totals.add((component, 0), sum_lanes(mass))
        self.totals.add((component, 1), sum_lanes(depth))
        for column in loop_at_least_once(self.padded, step=STRIDE):
            mean = self._mean.lanes(column, width=STRIDE)
            for at in loop_at_least_once(length):
                offset = self.rows.lanes(places[at].to(I64), column, width=STRIDE) - mean
                self._plain[at, column], self._scaled[at, column] = offset, offset * self._forces[at]
        for first in loop_at_least_once(self.dim + 1, step=_HEIGHT):
            for column in loop_at_least_once(first + 1, step=STRIDE):
                sums = [
                    Variable(self.products.lanes(component, first + i, column, width=STRIDE)) for i in range(_HEIGHT)
                ]
                for at in loop_at_least_once(length):
                    offset = self._plain.lanes(at, column, width=STRIDE)
                    for i, total in enumerate(sums):
                        total.add(offset * self._scaled[at, first + i])
                for i, total in enumerate(sums):
                    self.products[component, first + i, column] = total
        self.lengths[component] = 0


@kernel(BASE, reads(2), reads(1), float64, writes(2, int32), writes(1), writes(2), writes(3))
def expect(
    base: Any,
    rows: Array,
    weights: Array,
    log_negligible: Value,
    nearby: Array,
    likelihood: Array,
    totals: Array,
    products: Array,
) -> None:
    """Add to the weighted log-likelihood and to the sums."""
    mixture, sums = TileMixture(base), _Sums(base, rows, weights, totals, products)
    points, terms, levels = tile(F64, mixture.dim), tile(F32, mixture.size), strip(F32)
    exact, thresholds, order = strip(F64), strip(F32), mixture.singles.order
    for first, count in each_tile(rows.shape[0]):
        load_rows(rows, first, count, points)
        log_density = sums.log_densities.skip(first)
        for is_far in either(mixture.log_density(points, count, log_density, keep=(terms, nearby.skip(first // RUN)))):
            for at in each_vector(count):
                levels[at] = zeros(F32) if is_far else ((log_density.lanes(at) - mixture.level) * LOG2_E).to(F32)
            for index in loop(mixture.size) if is_far else ():
                mixture.careful.log_terms(order[index], points, count, exact)
                for at in each_vector(count):
                    terms[index, at] = ((exact.lanes(at) - log_density.lanes(at)) * LOG2_E).to(F32)
        fill(thresholds, constant(TILE, I64), math.inf)
        total = Variable(likelihood[0])
        for at in loop(count):
            total.add(weights[first + at] * log_density[at])
            thresholds[at] = levels[at] + (log_negligible * LOG2_E).to(F32)
        likelihood[0] = total
        for start in loop_at_least_once(count, step=RUN):
            flags = nearby.row((first + start) // RUN)
            for batch in loop_at_least_once(mixture.size, step=BATCH):
                for offset in each_bit(mixture.wanted(flags, batch, minimum(mixture.size - batch, BATCH))):
                    index, component = batch + offset, order[batch + offset]
                    gaps = terms.lanes(index, start, width=RUN) - thresholds.lanes(start, width=RUN)
                    flags[component], length = any_lane(gaps > -_MARGIN).to(I32), Variable(sums.lengths[component])
                    for lane in each_bit(lane_bits(gaps > 0.0)):
                        sums.places[component, length] = (first + start + lane).to(I32)
                        sums.log_shares[component, length] = terms[index, start + lane] - levels[start + lane]
                        length.add(1)
                    sums.lengths[component] = length
                    with when(length >= _ENOUGH):
                        sums.flush(component)
    for component in loop(mixture.size):
        with when(sums.lengths[component] > 0):
            sums.flush(component)
