"""The input maps. `layout` says which features each kind has, and in what order."""

import math

from ...layout import CLIP, Z_LIMIT
from ..operations import Double, Single, maximum, minimum, select, sincos, single, sqrt


def clamp(z: Single) -> Single:
    return minimum(maximum(z, -Z_LIMIT), Z_LIMIT)


def standardise(x: Double, source: Double, centre: Double, inverse_scale: Double) -> Single:
    """z, for a row of Ensemble.columns. Where `source` is -1, any `x` reads as 0."""
    return clamp(single((select(source < 0.0, 0.0, x) - centre) * inverse_scale))


def clip(z: Single) -> Single:
    """Close to z near 0, and never past CLIP. `z` must be clamped."""
    return z / sqrt(1.0 + z * z * CLIP**-2)


def clip_slope(clipped: Single) -> Single:
    shrink = maximum(1.0 - clipped * clipped * CLIP**-2, 0.0)
    return shrink * sqrt(shrink)


def waves(clipped: Single, frequency: Single) -> tuple[Single, Single]:
    """Half the sine and half the cosine of frequency * clipped."""
    sine, cosine = sincos(clipped * (frequency * (1 / math.tau)))
    return 0.5 * sine, 0.5 * cosine


def next_octave(sine: Single, cosine: Single) -> tuple[Single, Single]:
    """The waves of twice the frequency. It doubles their error too, so start afresh after a few."""
    return 4.0 * sine * cosine, 2.0 * (cosine - sine) * (cosine + sine)


def waves_slope(sine: Single, cosine: Single, by_sine: Single, by_cosine: Single, frequency: Single) -> Single:
    """The derivative in `clipped`, from the derivatives in its two waves."""
    return (by_sine * cosine - by_cosine * sine) * frequency


def ramp(z: Single, knot: Single, inverse_gap: Single) -> Single:
    """From 0 at `knot` to 1 at the next. A hat is the ramp that ends at its knot, less the one that starts there."""
    return minimum(maximum((z - knot) * inverse_gap, 0.0), 1.0)


def ramp_slope(z: Single, knot: Single, next_knot: Single, inverse_gap: Single) -> Single:
    return select((z >= knot) & (z < next_knot), inverse_gap, 0.0)
