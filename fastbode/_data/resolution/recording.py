"""How a column's values were recorded: on which step, and with which point masses.

The table model scores a cell's probability, so a step counts only if it holds every value but the point masses.
"""

from fractions import Fraction
from typing import NamedTuple

import numpy as np

from fastbode_kernels.layout import Doubles

from ..schema import Column
from .extremes import FEW_STEPS, inner_range
from .rounding import TIED, detect_width, lattice_width, point_masses, share_off_lattice
from .ties import Ties, are_common, is_single

FEW_VALUES = 12  # up to this many, each value is a state of its own, as a level is
ON_STEP = 0.05  # of a step: as far as printing may move a value from the middle of its cell
_PLAIN_DIGITS, _MOST_DIGITS = 4, 9  # more decimals than the first are only printing, unless values tie
MOST_DECIMALS = 12  # that a step is written to
_FINEST = 1e-10  # of the range. Float64 cannot tell a finer cell's ends apart.
_MOST_STRAYS = 3  # values off the step, such as a mean that was put in the gaps
_MOST_PARTS = 60  # of a unit, in a step that is a fraction
_MOST_CODES = 4  # at either end of a column, such as 998 and 999 for ages that were refused or unknown
_NONE = np.empty(0)


class Recording(NamedTuple):
    step: float = 0.0  # 0 for a real column
    origin: float = 0.0  # a value on the step
    masses: Doubles = _NONE  # ascending
    has_number: bool = True  # besides the point masses
    blur: float = 0.0  # a real column's ties are spread over this width in training, and so get no spike
    strays: Doubles = _NONE  # the masses that are off the step
    printing: float = 0.0  # a decimal step to which the values on an uneven one were rounded, as 0.01 for 3.33
    common: Doubles | None = None  # the values that enough people have for a model to store them, if not all
    inner: tuple[float, float] = (-np.inf, np.inf)  # too few people are beyond these

    @property
    def decimals(self) -> int:
        """Those of a value on the step, or 0 if they do not end."""
        ends = (self.printing,) if self.printing else (self.step, self.origin)
        return next(
            (digits for digits in range(MOST_DECIMALS + 1) if all(round(end, digits) == end for end in ends)), 0
        )


def _decimal_step(values: Doubles, most_digits: int, is_coarsest: bool) -> tuple[float, float, Doubles]:
    """A step, its origin and the values that are off it; or a step of 0."""
    noise = 2.0**-23 if is_single(values) else 2.0**-49
    for digits in range(most_digits + 1):
        scaled = values * 10.0**digits
        tolerance = 1e-7 + noise * np.abs(scaled).max()
        if digits and tolerance > 0.05:
            break
        is_on = np.abs(scaled - np.rint(scaled)) <= min(tolerance, 0.05)
        if (~is_on).sum() > min(_MOST_STRAYS, len(values) // 20) or np.abs(scaled).max() > 2**53:
            continue
        whole = np.rint(scaled[is_on]).astype(np.int64)
        # Values far below the tolerance would all pass for zero.
        if 2 * len(np.unique(whole)) > is_on.sum():
            multiple = max(int(np.gcd.reduce(whole - whole[0])), 1) if is_coarsest else 1
            return multiple / 10**digits, int(whole[0]) % multiple / 10**digits, values[~is_on]
    return 0.0, 0.0, _NONE


def _printing(values: Doubles, exact: float) -> float:
    """The decimal step that values were rounded to, though they may have passed through float32 since."""
    noise = min(1e-6 * np.abs(values).max(), 1e-5)
    return next((10.0**-digits for digits in (1, 2, 3) if np.abs(values - values.round(digits)).max() <= noise), exact)


def _uneven_step(values: Doubles, rough: float, printing: float) -> tuple[float, float]:
    """The step and a value on it. Where they explain the values, it is a simple fraction, and that value is 0."""
    cells = np.rint((values - values[0]) * np.rint(np.ptp(values) / rough) / np.ptp(values))
    fitted, offset = np.polyfit(cells, values - values[0], 1).tolist()
    cells += np.rint(values[0] / fitted)
    ratios, slack = values[cells != 0] / cells[cells != 0], printing / 2 / np.abs(cells[cells != 0])
    agreed = float((ratios - slack).max() + (ratios + slack).min()) / 2  # amid the steps that every value allows
    for step in (float(Fraction(rough).limit_denominator(_MOST_PARTS)), float(f"{rough:.3g}"), agreed):
        if np.abs(values - step * cells).max() <= max(0.501 * printing, 1e-3 * step):
            return step, 0.0
    return fitted, float((values[0] + offset) % fitted)


def find_step(ties: Ties, column: Column, width: float | None, kind: str, may_list: bool = True) -> Recording:
    """`width` is the user's: None to find it, and 0 for a real column."""
    values, counts = ties.values, ties.counts
    is_tied = counts.sum() - len(values) >= TIED * counts.sum()
    is_few = len(values) <= 1 or (width != 0 and len(values) <= min(FEW_VALUES, counts.sum() / 2))
    step, origin, strays, printing = 0.0, 0.0, _NONE, 0.0
    if width and len(values):
        step, origin = width, float(values[counts.argmax()] - width * np.rint(values[counts.argmax()] / width))
        is_on = np.abs((values - origin) / width - np.rint((values - origin) / width)) < ON_STEP
        origin *= abs(origin) > 1e-6 * width and bool(counts[is_on].sum() > counts.sum() / 2)
    elif width is None and len(values):
        digits = 0 if kind == "integer" else _MOST_DIGITS if is_tied else _PLAIN_DIGITS
        # A handful of values may share a factor by chance.
        step, origin, strays = _decimal_step(values, digits, len(values) > FEW_VALUES)
        uneven = lattice_width(values, counts) if is_tied and not is_few and kind == "real" else 0.0
        if uneven > 3 * step and share_off_lattice(ties, uneven) == 0:
            printing = _printing(values, step * (not len(strays) and not origin))
            (step, origin), strays = _uneven_step(values, uneven, printing), _NONE
    if is_few and may_list:
        return Recording(step, origin, values, has_number=False)
    if step and column.is_circular:
        n_cells = (column.high - column.low) / step
        step, strays = step * (abs(n_cells - round(n_cells)) < 1e-6 * n_cells and not len(strays)), _NONE
    if step <= _FINEST * np.ptp(values):
        return Recording()
    return Recording(step, origin, strays, strays=strays, printing=printing)


def with_point_masses(recording: Recording, ties: Ties, column: Column, is_allowed: bool) -> Recording:
    """`ties` are those of the column without its copies, which are no evidence of a point mass."""
    values, counts = ties.values, ties.counts
    if not recording.has_number or (recording.step and column.is_circular):
        return recording
    is_common = are_common(counts)
    if recording.step:
        low, high = inner_range(values, _MOST_CODES, FEW_STEPS * recording.step)
        codes = values[is_common & ((values < 2 * low - high) | (values > 2 * high - low))]
        found = values[point_masses(values, counts, recording.step)]
        return recording._replace(masses=np.unique(np.r_[recording.masses, found, codes]))
    is_mass = is_allowed & is_common
    if is_mass.any() and (~is_mass).sum() <= FEW_VALUES:
        return recording._replace(masses=values, has_number=False)
    return recording._replace(masses=values[is_mass], blur=detect_width(values[~is_mass], counts[~is_mass]))
