"""The parts of a conditional's heads: a Gaussian, a density that is linear between two knots, and their cells."""

import math

from ..operations import Single, exp, expm1, maximum, minimum, select, sqrt

LOG_ROOT_TAU = 0.5 * math.log(math.tau)
# A normal tail over exp(-z^2 / 2), as t times a polynomial in t = 1 / (1 + 0.3 z); least squares, good to 1e-7.
_TAIL = (
    0.11963547, 0.120731894, 0.0996825016, 0.130288916, -0.0583880673, 0.212706733, -0.161469686, 0.0368122915,
)  # fmt: skip
_NARROW = 0.05  # under this, a series about the middle is better than a difference of tails: both err by 3e-6


def normal_density(z: Single) -> Single:
    return exp(maximum(-0.5 * z * z - LOG_ROOT_TAU, -60.0))


def _scaled_tail(z: Single) -> Single:
    t = 1.0 / (1.0 + 0.3 * minimum(abs(z), 1e6))
    tail = t * _TAIL[-1]
    for coefficient in _TAIL[-2::-1]:
        tail = (tail + coefficient) * t
    return tail


def normal_share(z: Single) -> Single:
    """The distribution function."""
    tail = _scaled_tail(z) * normal_density(z) * math.sqrt(math.tau)
    return select(z > 0.0, 1.0 - tail, tail)


def normal_cell(z: Single, half: Single) -> tuple[Single, Single, Single, Single]:
    """The mean density from z - half to z + half is exp(first - LOG_ROOT_TAU) * second.

    The others are the slopes of its log in the Gaussian's mean and in its log-deviation.
    """
    near, far, inverse = abs(z) - half, abs(z) + half, 0.5 / maximum(half, 1e-20)
    is_beside, is_narrow = near > 0.0, half * (1.0 + abs(z)) < _NARROW
    at_near = select(is_beside, 1.0, exp(maximum(-0.5 * near * near, -40.0)))
    at_far = exp(maximum(select(is_beside, -2.0 * abs(z) * half, -0.5 * far * far), -40.0))
    inner = _scaled_tail(near) * at_near
    mass = maximum((select(is_beside, inner, 1.0 - inner) - _scaled_tail(far) * at_far) * math.sqrt(math.tau), 1e-20)
    pull, stretch = (at_near - at_far) / mass, (near * at_near - far * at_far) / mass
    return (
        -0.5 * select(is_narrow, z * z, select(is_beside, near * near, 0.0)),
        select(is_narrow, 1.0 + half * half * (z * z - 1.0) * (1 / 6), maximum(mass * inverse, 1e-30)),
        select(is_narrow, z, select(z > 0.0, pull, -pull)),
        select(is_narrow, z * z - 1.0, stretch),
    )


def logistic_cell(low: Single, high: Single, width: Single, slope: Single, bend: Single) -> Single:
    """A cell's mass where the distribution function is the logistic of slope z + bend z^3.

    As a product it loses no digits in a narrow cell, and so takes the width apart from the ends.
    """
    below, above = low * (slope + bend * low * low), -high * (slope + bend * high * high)
    rise = width * (slope + bend * (low * low + low * high + high * high))
    odds = (1.0 + exp(minimum(maximum(below, -20.0), 40.0))) * (1.0 + exp(minimum(maximum(above, -20.0), 40.0)))
    return select(maximum(below, above) < 40.0, -expm1(maximum(-rise, -20.0)) / odds, 0.0)


def linear_mass(along: Single, first: Single, last: Single) -> Single:
    """The integral from 0 to `along` of the line from `first` at 0 to `last` at 1."""
    return along * (first + 0.5 * along * (last - first))


def linear_place(mass: Single, first: Single, last: Single) -> Single:
    """The inverse of `linear_mass`, in the form that loses no digits where the line is level."""
    return 2.0 * mass / (first + sqrt(maximum(first * first + 2.0 * mass * (last - first), 0.0)))
