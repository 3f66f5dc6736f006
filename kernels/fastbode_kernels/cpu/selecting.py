"""Forward selection of features in a ridge regression, by a pivoted Cholesky factorisation."""

from numba import float32, float64, int64

from ..language.simd import (
    F32,
    I64,
    LANES,
    Array,
    Value,
    Variable,
    constant,
    kernel,
    loop,
    maximum,
    repeat,
    scratch,
    select,
    sqrt,
    when,
)
from .signatures import reads, writes

_RIDGE, _LEAST_LEFT = 0.02, 0.01


@kernel(reads(2, float32), writes(2, float32), reads(1, float32), int64, float64, writes(2, int64))
def select_forward(gram: Array, cross: Array, favours: Array, least: Value, chance: Value, out: Array) -> None:
    """Write each step's feature, and whether it explains more than `chance` times what is left unexplained.

    After the `least`, stop at the first that does not. `cross` is [target, feature], for targets of unit length. Only
    features with `favours`, which scale their gains, are chosen. Rows of features are padded to whole vectors.
    """
    size, n_targets, length = favours.shape[0], cross.shape[0], gram.shape[1]
    factors, (left, gains, open_favours) = scratch(F32, out.shape[1], length), (scratch(F32, length) for _ in range(3))
    for i in loop(length):
        left[i] = gram[i, i]
    for i in loop(size):
        open_favours[i] = favours[i]
    step, end, unexplained = Variable(0), Variable(out.shape[1]), Variable(constant(1, F32))
    with repeat(lambda: step < end):
        for at in loop(size, step=LANES):
            gains[at] = constant(1e-9, F32, LANES)
            for target in loop(n_targets):
                gains.add(at, cross.lanes(target, at) * cross.lanes(target, at))
        best, top = Variable(0), Variable(constant(-1, F32))
        for i in loop(size):
            gain = gains[i] / (left[i] + _RIDGE * gram[i, i] + 1.0) * open_favours[i]
            best.set(select(gain > top, i, best))
            top.set(maximum(gain, top))
        is_telling = top > chance.to(F32) * maximum(unexplained, _LEAST_LEFT)
        end.set(select(is_telling | (step < least), end, 0))
        with when(step < end):
            out[0, step], out[1, step] = best, is_telling.to(I64)
            unexplained.add(-top / (favours[best] * n_targets.to(F32)))
            inverse, open_favours[best] = 1.0 / sqrt(left[best] + _RIDGE * gram[best, best] + 1.0), -1e30
            for at in loop(size, step=LANES):
                own = Variable(gram.lanes(best, at))
                for earlier in loop(step):
                    own.add(-factors[earlier, best] * factors.lanes(earlier, at))
                factors[step, at] = factor = own * inverse
                left[at] = maximum(left.lanes(at) - factor * factor, 0.0)
            for target in loop(n_targets):
                pull = cross[target, best] * inverse
                for at in loop(size, step=LANES):
                    cross.add((target, at), -pull * factors.lanes(step, at))
        step.add(1)
