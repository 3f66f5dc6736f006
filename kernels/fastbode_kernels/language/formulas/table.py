"""The table model's maps between a column and its targets, and the quantiles of its mixtures' conditionals.

Those that take a `log` need one that is good to float64, which the vector language's own is not.
"""

from collections.abc import Callable
from typing import Any

from ..operations import Double, double, exp, expm1, log, maximum, minimum, select, sincos, single, sqrt

_Log = Callable[[Any], Any]
_MOST_EXPONENT = 80.0  # float32's exp overflows at 88


def clamped(x: Double, low: Double, high: Double) -> Double:
    return minimum(maximum(x, low), high)


def arcsinh(x: Double, *, log: _Log = log) -> Double:
    """For |x| up to 1e154."""
    size = log(abs(x) + sqrt(1.0 + x * x))
    return select(x < 0.0, -size, size)


def hyperbolic_sine(x: Double, *, log: _Log = log) -> Double:
    """One of Newton's steps doubles the digits of float32's exp."""
    x = clamped(x, -_MOST_EXPONENT, _MOST_EXPONENT)
    rough = double(exp(single(x)))
    grown = rough + rough * (x - log(rough))
    return 0.5 * (grown - 1.0 / grown)


def log_of_sum(first: Double, second: Double) -> Double:
    """From the two logs."""
    gap = single(maximum(-abs(first - second), -40.0))
    return maximum(first, second) + double(log(1.0 + exp(gap)))


def log_of_steps(distance: Double, *, log: _Log = log) -> Double:
    """The probabilities of 1, 2, 3, ... steps sum to 1."""
    steps = maximum(distance, 1.0)
    return -log(steps) - log(steps + 1.0)


def piece_score(x: Double, knot: Double, value: Double, slope: Double, bend: Double) -> tuple[Double, Double]:
    """A parabola through (knot, value), and its slope at `x`."""
    offset = x - knot
    steepness = slope + bend * offset
    return value + 0.5 * offset * (slope + steepness), steepness


def piece_place(score: Double, knot: Double, value: Double, slope: Double, bend: Double) -> Double:
    """The inverse of `piece_score`."""
    rise = (score - value) / slope
    return knot + 2.0 * rise / (1.0 + sqrt(maximum(1.0 + 2.0 * (bend / slope) * rise, 0.0)))


def cell_target(error: Double, reach: Double, gain: Double, *, log: _Log = log) -> tuple[Double, Double]:
    """The middle and half the width of a cell, under gain * arcsinh. A slope serves where the ends would cancel."""
    low, high = gain * arcsinh(error - reach, log=log), gain * arcsinh(error + reach, log=log)
    half = 0.5 * (high - low)
    return 0.5 * (low + high), select(half < 1e-9, gain * reach / sqrt(1.0 + error * error), half)


def logistic_place(odds: Double, slope: Double, bend: Double, *, log: _Log = log) -> Double:
    """The z at which slope z + bend z^3 is `odds`: the cubic's one real root, by Cardano's formula."""
    size = sqrt(slope / (3.0 * maximum(bend, 1e-12)))
    return 2.0 * size * hyperbolic_sine(arcsinh(1.5 * odds / (slope * size), log=log) * (1 / 3), log=log)


def student_variate(first: Double, second: Double, inverse_df: Double, *, log: _Log = log) -> Double:
    """Bailey's transform of two uniforms, which is Box and Muller's where `inverse_df` is 0."""
    inverse = maximum(inverse_df, 1e-12)
    grown = expm1(single(minimum(-2.0 * log(first) * inverse, _MOST_EXPONENT)))
    return sqrt(double(grown) / inverse) * double(sincos(single(second))[1])
