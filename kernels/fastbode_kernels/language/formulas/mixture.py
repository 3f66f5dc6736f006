"""A Student-t component, which is a Gaussian where `inverse_df` is 0. A distance is a squared Mahalanobis one."""

from collections.abc import Callable
from typing import Any

from ...layout import DISTANCE_LIMIT
from ..operations import Double, Single, double, exp, log1p, maximum, select, single

LOG_NO_SHARE = -60.0  # far below float32's precision, and far enough above its denormals, which are slow


def limited(distance: Double) -> Double:
    """An overflow, or the NaN that one leads to, becomes the limit."""
    return select(distance < DISTANCE_LIMIT, distance, DISTANCE_LIMIT)


def log_term(
    distance: Double,
    log_peak: Double,
    inverse_df: Double,
    power: Double,
    *,
    is_student: bool | None = None,
    log1p: Callable[[Any], Any] = log1p,
    log_e: float = 1.0,
) -> Double:
    """The component's log-density, weight included.

    A caller that knows `is_student` pays for one side only. For another base, give its `log1p` and `log_e`.
    """
    has_tails = inverse_df > 0.0 if is_student is None else is_student
    return log_peak - select(has_tails, power * log1p(distance * inverse_df), distance * (0.5 * log_e))


def pull(share: Double, distance: Double, inverse_df: Double, dim: Double) -> Double:
    """`share` times the slope of `log_term` in -distance / 2."""
    return share * (1.0 + dim * inverse_df) / (1.0 + distance * inverse_df)


def pull_below_peak(share: Double, below_peak: Double, inverse_df: Double, dim: Double) -> Double:
    """`pull`, for a caller that has kept log_term - log_peak and not the distance."""
    largest = 1.0 + dim * inverse_df
    return share * largest * double(exp(single(below_peak * (2.0 * inverse_df / largest))))


def term_ratio(gap: Single) -> Single:
    """exp(gap), for the gap from a term up to a larger one, and 0 where that is negligible."""
    return select(gap > LOG_NO_SHARE, exp(maximum(gap, LOG_NO_SHARE)), 0.0)
