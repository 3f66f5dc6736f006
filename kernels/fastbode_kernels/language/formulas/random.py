"""From uniforms to normals and Student-t draws. `seam` gives the use of every word."""

from ..operations import Double, Flag, Single, exp, log, log1p, maximum, select, sincos, sqrt

DITHER_MASK = (1 << 24) - 1


def normal_pair(first: Single, second: Single) -> tuple[Single, Single]:
    """Box and Muller's, from two uniforms."""
    radius = sqrt(-2.0 * log(first))
    sine, cosine = sincos(second)
    return radius * cosine, radius * sine


def try_stretch(inverse_df: Single, normal: Single, accepting: Single, boosting: Single) -> tuple[Flag, Single]:
    """One attempt at sqrt(df / chi-squared), which turns a normal into a Student-t, and whether it counts.

    The gamma variate is Marsaglia and Tsang's (2000), from a normal and two uniforms.
    """
    shape = 0.5 / maximum(inverse_df, 1e-10)
    shifted = select(shape < 1.0, shape + 2 / 3, shape - 1 / 3)
    w = normal / sqrt(9.0 * shifted)
    log_cube = 3.0 * log1p(maximum(w, -0.999999))
    log_ratio = 0.5 * normal * normal + shifted * (log_cube - w * (3.0 + w * (3.0 + w)))
    is_accepted = (w > -0.999999) & (log(accepting) < log_ratio)
    log_boost = select(shape < 1.0, log(boosting) / shape, 0.0)
    return is_accepted, sqrt(shape / shifted) * exp(-0.5 * (log_cube + log_boost))


def dither(bits: Double) -> Double:
    """A factor within float32's rounding of 1, from a word's bits under DITHER_MASK."""
    return 1.0 + (bits - 2.0**23) * 2.0**-47
