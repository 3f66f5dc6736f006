"""The constants of `joint_singles.c`: which components can be scored in float32, and their table."""

import numpy as np
from numpy.typing import NDArray

from fastbode_kernels.language.formulas.mixture import log_term
from fastbode_kernels.language.operations import Single, log
from fastbode_kernels.language.printing import as_c
from fastbode_kernels.layout import CUMULATIVE_WEIGHT, INVERSE_DF, LOG_PEAK, POWER, Base, Doubles, Integers

from . import source

# These limits are the CPU kernels', and `fastbode_kernels.cpu.singles` gives their basis.
_FEWEST, _MOST_CANCELLING, _MOST_POWER = 8, 400.0, 400.0
_LOWEST = -7000.0  # nats; float32 has three decimals left here


def _gaussian_term(distance: Single, height: Single) -> Single:
    """For a distance that is already halved."""
    return log_term(distance, height, 0.0, 0.0, is_student=False, log1p=lambda x: 0.0, log_e=2.0)


def _student_term(distance: Single, height: Single, power: Single) -> Single:
    """For a distance that is already over the degrees of freedom."""
    return log_term(distance, height, 1.0, power, is_student=True, log1p=lambda x: log(x + 1.0))


def triangles(whiteners: Doubles) -> Doubles:
    """For each component, the rows of its triangle, each followed by its offset."""
    dim = whiteners.shape[1]
    return whiteners[:, np.c_[np.tri(dim, dtype=bool), np.ones(dim, bool)]]


def _is_tame(base: Base, centre: Doubles) -> NDArray[np.bool_]:
    """Rounding moves a whitened coordinate in proportion to the terms that cancel in it."""
    with np.errstate(over="ignore", invalid="ignore"):
        reach = np.sqrt((base.means - centre) ** 2 + 16 * (base.factors**2).sum(axis=2))
        cancelling = ((base.whiteners[:, :, :-1] * reach[:, None]) ** 2).sum(axis=(1, 2))
    return (cancelling < _MOST_CANCELLING**2) & (base.components[:, POWER] < _MOST_POWER) & (len(reach) >= _FEWEST)


def constants(base: Base, places: Integers) -> list[str]:
    """`places` says where each component lies in `blocks`."""
    peaks, inverse_df, powers = base.components[:, [LOG_PEAK, INVERSE_DF, POWER]].T
    # Narrow components count for more, since they have the fewest digits to spare.
    shares = np.diff(base.components[:, CUMULATIVE_WEIGHT], prepend=0.0)[:, None]
    shares = shares * np.sqrt(np.einsum("kii->ki", base.whiteners[:, :, :-1]))
    centre = (shares / shares.sum(axis=0) * base.means).sum(axis=0)
    is_tame = _is_tame(base, centre)
    tame = np.r_[np.flatnonzero(is_tame & (inverse_df == 0)), np.flatnonzero(is_tame & (inverse_df > 0))]

    entries = base.whiteners[tame, :, :-1] * np.sqrt(np.where(inverse_df > 0, inverse_df, 0.5))[tame, None, None]
    scale = np.abs(entries).max(axis=(0, 1), initial=0.0)  # no entry passes 1, so no clamped point overflows
    entries = (entries / scale).astype(np.float32)
    # From the rounded entries, so that their rounding cancels at the mean.
    offsets = entries @ (scale * (centre - base.means[tame]))[:, :, None]
    heights = peaks[tame] - peaks.max()
    table = np.c_[heights, powers[tame], triangles(np.concatenate([entries, offsets], axis=2))]
    # Further down than this, a Gaussian's rounding grows with its distance.
    floor = max(heights.min(initial=0.0) - 35 - 1.4 * len(centre), _LOWEST)
    sizes = {"N_SINGLES": len(tame), "N_SINGLE_GAUSSIANS": (inverse_df[tame] == 0).sum()}
    return [
        source.integers(sizes | {"SINGLE_FIELDS": table.shape[1]}),
        source.doubles({"BASE_LEVEL": peaks.max(), "SINGLE_FLOOR": floor}),
        source.array("singles", table.astype(np.float32)),
        source.array("others", places[~is_tame]),
        source.array("single_centre", centre),
        source.array("single_scale", scale),
        as_c("gaussian_term", _gaussian_term, vectorisable=True),
        as_c("student_term", _student_term, vectorisable=True),
    ]
