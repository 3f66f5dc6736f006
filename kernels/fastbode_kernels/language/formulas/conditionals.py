"""What the table model does with one Gaussian, one stretch between knots, one component or one weight."""

from ...table_seam import LOG_DEVIATIONS
from ..operations import Flag, Single, exp, log, maximum, minimum, select, sqrt
from .heads import LOG_ROOT_TAU, linear_mass, linear_place, logistic_cell, normal_density, normal_share
from .mixture import term_ratio

_NEWTON_STEPS, MOST_STEPS = 12.0, 40  # after the first, the search for a quantile only halves its bracket
NARROW = 2e-4  # under this mass, the height at a cell's middle errs less than a difference of float32 shares
NO_MASS = -1e6  # the log-probability of a cell that no component reaches
_STEEPEST = 30.0  # of one row's slope in one output: that of a row 5 deviations from its Gaussian


def add_term(top: Single, total: Single, term: Single) -> tuple[Single, Single, Single, Single]:
    """A running log-sum-exp. Gives the new top and total, and the factors on the old total and on this term."""
    ratio = term_ratio(-abs(term - top))
    old, new = select(term > top, ratio, 1.0), select(term > top, 1.0, ratio)
    return maximum(term, top), total * old + new, old, new


def gaussian(
    below_top: Single, mean: Single, log_deviation: Single, low: Single, high: Single
) -> tuple[Single, Single, Single, Single]:
    """From its three outputs: its weight, mean, inverse deviation, and the log of the first times the last."""
    log_weight = maximum(below_top, -40.0)
    log_deviation = minimum(maximum(log_deviation, LOG_DEVIATIONS[0]), LOG_DEVIATIONS[1])
    return exp(log_weight), minimum(maximum(mean, low), high), exp(-log_deviation), log_weight - log_deviation


def free_slopes(
    by_mean: Single, by_log_deviation: Single, mean: Single, log_deviation: Single, low: Single, high: Single
) -> tuple[Single, Single]:
    """An output that `gaussian` has clipped has no slope."""
    is_free = (log_deviation > LOG_DEVIATIONS[0]) & (log_deviation < LOG_DEVIATIONS[1])
    return select((mean >= low) & (mean <= high), by_mean, 0.0), select(is_free, by_log_deviation, 0.0)


def deviations(x: Single, mean: Single, inverse: Single) -> Single:
    return minimum(maximum((x - mean) * inverse, -1e15), 1e15)


def share_slopes(z: Single, weight: Single) -> tuple[Single, Single, Single]:
    """Those of weight * normal_share(z): in the logit, in -z by way of the mean, and in the log-deviation."""
    rise = weight * normal_density(z)
    return weight * normal_share(z), -rise, -rise * z


def mean_density(top: Single, total: Single, mass: Single, half: Single) -> tuple[Single, Single]:
    """Its log, from the Gaussians' summed terms; and half the cell's mass."""
    log_mean = top + log(total / mass) - LOG_ROOT_TAU
    return log_mean, half * exp(maximum(log_mean, -40.0))


def newton_step(
    x: Single, excess: Single, slope: Single, low: Single, high: Single, wanted: Single, total: Single, step: Single
) -> tuple[Single, Single, Single, Flag]:
    """Toward a quantile, inside a bracket. Gives the next point and bracket, and whether to go on."""
    low, high, newton = select(excess < 0.0, x, low), select(excess < 0.0, high, x), x - excess / slope
    allowed = 1e-4 * minimum(wanted, total - wanted) + 2e-7 * wanted
    is_close = abs(excess) <= allowed
    is_inside = (newton >= low) & (newton <= high) & (is_close | (step < _NEWTON_STEPS))
    x = select(is_inside, newton, select(is_close, x, 0.5 * (low + high)))
    return x, low, high, (abs(excess) > allowed) & (high - low > 1e-6)


def knot_height(below_top: Single) -> Single:
    return exp(maximum(below_top, -20.0))


def state_weight(below_top: Single) -> Single:
    return exp(maximum(below_top, -30.0))


# A stretch between two knots is its start, its length, its end heights and the mass before it.


def in_stretch(
    x: Single, start: Single, gap: Single, first: Single, last: Single, before: Single
) -> tuple[Single, Single, Single]:
    """How far along it a point is, and the density and the distribution function there."""
    along = minimum(maximum((x - start) / gap, 0.0), 1.0)
    return along, first * (1.0 - along) + last * along, minimum(before + gap * linear_mass(along, first, last), 1.0)


def stretch_slopes(
    along: Single, height: Single, gap: Single, first: Single, last: Single, by_log: Single, by_share: Single
) -> tuple[Single, Single, Single]:
    """In its first height, its last height and the point."""
    by_height, late = by_log / height, 0.5 * along * along
    return (
        by_height * (1.0 - along) + by_share * gap * (along - late),
        by_height * along + by_share * gap * late,
        by_height * (last - first) / gap + by_share * height,
    )


def stretch_quantile(share: Single, start: Single, gap: Single, first: Single, last: Single, before: Single) -> Single:
    return minimum(start + gap * minimum(linear_place((share - before) / gap, first, last), 1.0), 1.0)


def tamed(slope: Single, row_share: Single) -> Single:
    """A far row must not throw the weights, and a tiny slope would bring in denormals, which are slow."""
    most = _STEEPEST * row_share
    return select(abs(slope) > 1e-12, minimum(maximum(slope, -most), most), 0.0)


def lasso_factor(squares: Single, amount: Single) -> Single:
    """What shortens a row of weights by `amount`."""
    return maximum(1.0 - amount / sqrt(squares + 1e-20), 0.0)


def conditional_scale(distance: Single, n_known: Single, inverse_df: Single) -> Single:
    """A Student-t's conditional is narrower than its own scale by this, given columns at that squared distance."""
    return sqrt((1.0 + n_known * inverse_df) / (1.0 + distance * inverse_df))


def component_cell(
    z: Single,
    distance: Single,
    inverse_df: Single,
    n_earlier: Single,
    below: Single,
    above: Single,
    unit: Single,
    slope: Single,
    bend: Single,
) -> Single:
    """The mass of a cell that reaches `below` and `above` a point, given the earlier columns' squared distance."""
    scale = conditional_scale(distance, n_earlier, inverse_df)
    low, high = (minimum(maximum((z + end * unit) * scale, -1e6), 1e6) for end in (below, above))
    return logistic_cell(low, high, minimum((above - below) * unit * scale, 1e6), slope, bend)
