"""Elementary functions on float32 vectors, to a relative error of about 3e-7.

The coefficients are Chebyshev interpolants on the reduced ranges.
"""

import math
from collections.abc import Sequence

from .. import operations
from .ir_values import F32, F64, I32, I64, Value, maximum, minimum, select, sqrt

_EXPM1_OVER_X = (1.0, 0.5, 0.166665053, 0.041666465, 0.00836914849, 0.0013933641)  # |x| <= log(2) / 2
_LOG1P_OVER_X = (  # 1 + x from sqrt(1/2) to sqrt(2)
    1.0, -0.499999964, 0.333341933, -0.250013522, 0.199559334, -0.165779929, 0.149774013, -0.142692582,
    0.0853331305,
)  # fmt: skip
_EXP2 = (0.999999261, 0.693121814, 0.240247449, 0.0559178639, 0.00957010188)  # |x| <= 1/2; minimax, to 3e-6
_SINE_OVER_TURNS = (6.28318528, -41.3416806, 81.6024764, -76.5811726, 39.7598271)  # in turns^2, up to a quarter
_ROUNDER = 1.5 * 2**23  # adding it leaves the nearest integer in the low bits
_LOG2_HIGH = 0.693359375  # few enough bits that its product with an exponent is exact


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    total = x * coefficients[-1] + coefficients[-2]
    for coefficient in coefficients[-3::-1]:
        total = total * x + coefficient
    return total


def _split_exp(x: Value) -> tuple[Value, Value]:
    """exp(x) = power * (1 + rest), with the power of two flushed to 0 under exp(-87.7)."""
    x = minimum(maximum(x, -88.0), 88.0)
    rounded = x * (1 / math.log(2)) + (_ROUNDER + 127)
    exponent = rounded - (_ROUNDER + 127)
    reduced = x - exponent * _LOG2_HIGH - exponent * (math.log(2) - _LOG2_HIGH)
    return (rounded.view(I32) << 23).view(F32), reduced * _polynomial(reduced, _EXPM1_OVER_X)


def exp(x: Value) -> Value:
    power, rest = _split_exp(x)
    return power * (rest + 1.0)


def expm1(x: Value) -> Value:
    power, rest = _split_exp(x)
    return power * rest + (power - 1.0)


def log(x: Value) -> Value:
    """The float32 log of a positive, finite float32 or float64.

    A float64 is reduced before it is rounded, so log(1 + tiny) and log(1e300) both keep their accuracy.
    """
    integer, fraction_bits, bias = (I64, 52, 1023) if x.dtype == F64 else (I32, 23, 127)
    bits = x.view(integer)
    exponent = (bits + int((2 - math.sqrt(2)) * 2**fraction_bits)) >> fraction_bits
    mantissa = (bits - (exponent << fraction_bits) + (bias << fraction_bits)).view(x.dtype)
    reduced = (mantissa - 1.0).to(F32)
    return (exponent.to(I32) - bias).to(F32) * math.log(2) + reduced * _polynomial(reduced, _LOG1P_OVER_X)


def log1p(x: Value) -> Value:
    return log(x.to(F64) + 1.0)


def whole(x: Value) -> Value:
    """The nearest whole number, for |x| under 2^22."""
    return (x + _ROUNDER) - _ROUNDER


def exp2_whole(x: Value) -> Value:
    """Exactly 2^x, for a whole x up to 0; and 0 under 2^-126."""
    return (maximum(x + (_ROUNDER + 127), _ROUNDER).view(I32) << 23).view(F32)


def exp2_below(x: Value, top: Value) -> Value:
    """2^(x - top) to 3e-6, for a whole `top` that is at least x - 1/2; and 0 where that is under 2^-126."""
    shift = (_ROUNDER + 127) - top
    rounded = x + shift
    power = (maximum(rounded, _ROUNDER).view(I32) << 23).view(F32)
    return power * _polynomial(x - (rounded - shift), _EXP2)


def exp_of_gap(x: Value) -> Value:
    rounded = x * (1 / math.log(2)) + (_ROUNDER + 127)
    reduced = x * (1 / math.log(2)) - (rounded - (_ROUNDER + 127))
    return (rounded.view(I32) << 23).view(F32) * _polynomial(reduced, _EXP2)


def log2(x: Value) -> Value:
    """For a positive, normal float32. Infinity gives 128."""
    exponent = (x.view(I32) - 0x3F3504F3) & -(1 << 23)  # from the bits of sqrt(1/2)
    reduced = (x.view(I32) - exponent).view(F32) - 1.0
    return exponent.to(F32) * 2.0**-23 + reduced * _polynomial(reduced, [c / math.log(2) for c in _LOG1P_OVER_X])


def precise_log(x: Value) -> Value:
    """The float64 log of a positive, normal float64, by the series of atanh."""
    exponent = (x.view(I64) - 0x3FE6A09E667F3BCD) & -(1 << 52)
    mantissa = (x.view(I64) - exponent).view(F64)
    ratio = (mantissa - 1.0) / (mantissa + 1.0)
    series = _polynomial(ratio * ratio, [2 / odd for odd in range(1, 19, 2)])
    return exponent.to(F64) * (math.log(2) * 2.0**-52) + ratio * series


def tanh(x: Value) -> Value:
    grown = expm1(minimum(x + x, 40.0))
    return grown / (grown + 2.0)


def sincos(turns: Value) -> tuple[Value, Value]:
    """The sine and cosine of 2 pi turns."""
    angle = turns - whole(turns)
    to_peak = 0.25 - abs(angle)
    to_zero = 0.25 - abs(to_peak)
    sine, cosine = (x * _polynomial(x * x, _SINE_OVER_TURNS) for x in (to_zero, to_peak))
    return select(angle < 0.0, -sine, sine), cosine


# What the operations of a formula mean for a Value.
for _function in (select, sqrt, tanh, exp, exp_of_gap, expm1, log, sincos):
    getattr(operations, _function.__name__).register(Value, _function)
operations.log1p.register(Value, lambda x: log1p(x).to(x.dtype))
operations.single.register(Value, lambda x: x.to(F32))
operations.double.register(Value, lambda x: x.to(F64))
