"""What the table model does to a row before its experts and after them. Every device leaves this to the host."""

import math

from numba import float32, float64

from ..simd import (
    F32,
    F64,
    LANES,
    Array,
    Value,
    Variable,
    constant,
    either,
    kernel,
    loop,
    maximum,
    minimum,
    scratch,
    select,
    sqrt,
    when,
)
from ..simd.maths import exp, log, precise_log, sincos, tanh
from .signatures import reads, writes
from .tiles import each_vector, zeros

_FURTHEST = 1e150
_NARROW = 1e-9  # under this, a cell's width is lost in the difference of its ends


def _asinh(x: Value) -> Value:
    size = precise_log(abs(x) + sqrt(x * x + 1.0))
    return select(x < 0.0, -size, size)


def _or_else(values: Array, at: Value, default: float) -> Value:
    """An empty array stands for the default."""
    found = Variable(constant(default, F64, LANES))
    with when(values.shape[0] > 0):
        found.set(values.lanes(at))
    return found.get()


@kernel(reads(1), reads(1), *[reads(1)] * 5, writes(2), writes(1), writes(1), writes(2, float32), writes(1, float32))
def encode_number(
    constants: Array,
    weights: Array,
    middles: Array,
    halves: Array,
    slopes: Array,
    is_present: Array,
    is_floor: Array,
    centred: Array,
    errors: Array,
    log_slopes: Array,
    targets: Array,
    feature: Array,
) -> None:
    """One column's target in one view: gain * asinh(weights . the earlier `centred` + own * (middle - centre)).

    With `halves` it is a cell, whose `targets` are a middle and a half width, and whose log-slope is of its width.
    """
    (centre, own, gain, below_all), slot = (constants[i] for i in range(4)), weights.shape[0]
    for at in each_vector(middles.shape[0]):
        x, present, earlier = middles.lanes(at) - centre, _or_else(is_present, at, 1), Variable(zeros(F64))
        for column in loop(slot):
            earlier.add(centred.lanes(column, at) * weights[column])
        centred[slot, at] = x * present
        errors[at] = error = minimum(maximum(earlier + x * own, -_FURTHEST), _FURTHEST)
        slope = gain * own / sqrt(error * error + 1.0)
        for has_cells in either(halves.shape[0] > 0):
            if has_cells:
                low, high = (_asinh(error + halves.lanes(at) * own * side) * gain for side in (-1.0, 1.0))
                target, half, floor = (low + high) * 0.5, (high - low) * 0.5, _or_else(is_floor, at, 0) > 0.0
                half = select(half < _NARROW, slope * halves.lanes(at), half)
                half = select(floor, maximum(high - below_all, 1.0) * 0.5, half)
                targets[0, at], targets[1, at] = select(floor, high - half, target).to(F32), half.to(F32)
                size = half * 2.0
            else:
                target, size = _asinh(error) * gain, slope * _or_else(slopes, at, 1)
                targets[0, at] = target.to(F32)
            log_slopes[at], feature[at] = precise_log(maximum(size, 1e-300)), (target * present).to(F32)


@kernel(reads(1, float32), float64, float64, float64, writes(2, float32))
def write_waves(x: Array, squash: Value, height: Value, fading: Value, out: Array) -> None:
    """Sines and cosines of 1, 2, 4, ... times the turn, which is x or, with a `squash`, logistic(squash x) - 1/2."""
    for at in each_vector(x.shape[0]):
        squashed = tanh(x.lanes(at) * (squash * 0.5).to(F32)) * 0.5
        turn, size = Variable(select((squash > 0.0).spread(), squashed, x.lanes(at))), Variable(height.to(F32))
        for row in loop(out.shape[0], step=2):
            out[row, at], out[row + 1, at] = (wave * size for wave in sincos(turn.get()))
            turn.set(turn * 2.0)
            size.set(size * fading.to(F32))


def _log_sum(logs: Array, terms: Array) -> Value:
    """Over the first axis. Leave each one's share in `terms`."""
    top, total = Variable(constant(-math.inf, F64, LANES)), Variable(zeros(F32))
    for expert in loop(logs.shape[0]):
        top.set(maximum(logs.lanes(expert, 0), top))
    for expert in loop(logs.shape[0]):
        terms[expert, 0] = term = exp(maximum(logs.lanes(expert, 0) - top, -60.0).to(F32))
        total.add(term)
    scale = 1.0 / total
    for expert in loop(logs.shape[0]):
        terms[expert, 0] = terms.lanes(expert, 0) * scale
    return top + log(total.get()).to(F64)


@kernel(reads(2), reads(2), float64, reads(3), writes(2))
def blend(biases: Array, memories: Array, least_share: Value, logs: Array, out: Array) -> None:
    """Average [expert, link, row] over the experts, whose log-weights follow their records in the earlier links."""
    n_experts = logs.shape[0]
    totals, lasts, logits = (scratch(F64, n_experts, LANES) for _ in range(3))
    shares = scratch(F32, n_experts, LANES)
    for at in each_vector(logs.shape[2]):
        for expert in loop(n_experts):
            totals[expert, 0] = lasts[expert, 0] = zeros(F64)
        for link in loop(logs.shape[1]):
            for expert in loop(n_experts):
                remembered = totals.lanes(expert, 0) * memories[0, link] + lasts.lanes(expert, 0) * memories[1, link]
                logits[expert, 0] = remembered + biases[expert, link]
            before = _log_sum(logits, shares)
            for expert in loop(n_experts):
                lasts[expert, 0] = own = logs.lanes(expert, link, at)
                logits.add((expert, 0), own)
            out[link, at] = _log_sum(logits, shares) - before
            _log_sum(lasts, shares)
            for expert in loop(n_experts):
                lasts[expert, 0] = record = log(shares.lanes(expert, 0) + least_share.to(F32)).to(F64)
                totals.add((expert, 0), record)
