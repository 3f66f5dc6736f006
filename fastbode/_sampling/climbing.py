"""Climb to the peaks of a density, and measure their shapes, from its values alone. All calls are on batches."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastbode_kernels.layout import Doubles

from .target import FURTHEST, HIGHEST, UserDensity

_LEAST_RISE = 1e-3  # nats that a step promises, below which a climb has ended
_SLOPE_STEP, _CURVE_STEP = 1e-5, 0.01  # the least of finite differences, in widths
_MOST_TRIES = 20  # to find a width


class Peak(NamedTuple):
    """A normal approximation to the density about a point."""

    place: Doubles
    level: float
    root: Doubles  # of the covariance

    @property
    def log_mass(self) -> float:
        return self.level + float(np.linalg.slogdet(math.sqrt(math.tau) * self.root)[1])


def _rounding(levels: Any) -> Any:
    """The error in these log-densities, which is a float32's for a function that computes in those."""
    return np.abs(levels) * np.where(levels == np.float32(levels), 1e-6, 1e-15)


def widths(target: UserDensity, place: Doubles, level: float, axes: Doubles) -> tuple[Doubles, Any]:
    """The multiple of each row of `axes` over which the log-density changes by a half, and whether both sides agree.

    Where they do not, as at an edge, it is that of the side with more room, with its sign.
    """
    axes = np.r_[axes, -axes]
    lengths = np.abs(axes).max(axis=1)
    least = np.maximum(1e-14 * np.abs(axes * place).sum(axis=1) / (axes**2).sum(axis=1), 1 / FURTHEST / lengths)
    low, high, steps = np.zeros(len(axes)), np.full(len(axes), np.inf), np.ones(len(axes))
    todo = np.arange(len(axes))
    for number in range(_MOST_TRIES):
        step = steps[todo]
        change = np.abs(target(place + step[:, None] * axes[todo]) - level)
        low[todo], high[todo] = np.where(change < 0.5, [step, high[todo]], [low[todo], step])
        # A parabola's guess is taken while it stays in the bracket. Without one, ever longer strides find any scale.
        reach, is_close = 4.0 ** (2 ** min(number, 7)), np.abs(np.log(2 * change)) < 0.7
        ratio = np.clip((2 * change) ** -0.5, 1 / reach, reach)
        ratio = np.where(is_close | (number < 3), ratio, np.where(change < 0.5, reach, 1 / reach))
        guess = np.clip(step * ratio, least[todo], 2 * FURTHEST / lengths[todo])
        middle = np.sqrt(low[todo] * high[todo])
        is_halved = np.isfinite(np.log(middle)) & (np.abs(np.log(guess / middle)) > 0.8 * np.log(high[todo] / middle))
        steps[todo] = np.where(is_halved & ~is_close, middle, guess)
        if not len(todo := todo[~is_close & (high[todo] > 1.5 * low[todo]) & (guess != step)]):
            break
    up, down = steps.reshape(2, -1)
    is_even = np.abs(np.log(up / down)) < 0.7
    return np.where(is_even, (up + down) / 2, np.where(up > down, up, -down)), is_even


def along_columns(target: UserDensity, place: Doubles, level: float, guess: Doubles) -> Peak:
    return Peak(place, level, np.diag(np.abs(guess * widths(target, place, level, np.diag(guess))[0])))


def laplace(target: UserDensity, place: Doubles, level: float, guess: Doubles) -> Peak:
    """The Hessian gives the axes. Their lengths are measured, so that edges and flat ridges do no harm."""
    multiples, is_even = widths(target, place, level, np.diag(guess))
    scales, hessian, free = np.abs(guess * multiples), np.eye(len(place)), np.flatnonzero(is_even)
    if len(free) < 2 or scales.max() > FURTHEST:
        return Peak(place, level, np.diag(scales))
    step = np.clip(_rounding(level) ** 0.25, _CURVE_STEP, 0.5)
    steps, (i, j) = np.diag(step * scales)[free], np.tril_indices(len(free))
    once, twice = np.split(target(place + np.r_[steps, steps[i] + steps[j]]) - level, [len(free)])
    hessian[free[i], free[j]] = np.nan_to_num(once[i] + once[j] - twice, posinf=0, neginf=0) / step**2
    if len(free := free[np.abs(np.log(hessian[free, free])) < 3]) < 2:  # the rest are flat on top, or have a cusp
        return Peak(place, level, np.diag(scales))
    values, vectors = np.linalg.eigh(hessian[np.ix_(free, free)])
    axes = (vectors / np.sqrt(np.maximum(np.abs(values), 1e-12 * values.max()))).T @ np.diag(scales)[free]
    root = np.diag(scales)
    root[:, free] = axes.T * widths(target, place, level, axes)[0]
    return Peak(place, level, root)


def _slopes(target: UserDensity, points: Doubles, levels: Doubles, inverses: Doubles) -> Doubles:
    """Forward differences, or backward ones at an upper bound. A column that presses on a bound has none."""
    shares = np.clip(np.sqrt(_rounding(levels)), _SLOPE_STEP, 1e3)[:, None]
    steps = shares * np.sqrt(np.abs(np.einsum("nii->ni", inverses))) + 1e-13 * np.abs(points)
    steps[points + steps > target.limits[1]] *= -1
    moved = points[:, None] + steps[:, None] * np.eye(target.dim)
    slopes = (target(moved.reshape(-1, target.dim)).reshape(steps.shape) - levels[:, None]) / steps
    return np.where(np.isfinite(slopes) & (points != np.where(slopes < 0, *target.limits)), slopes, 0.0)


def _updated(inverses: Doubles, moves: Doubles, falls: Doubles) -> Doubles:
    """BFGS's inverse Hessians, after slopes fell along moves. Where they did not, no top is in sight: stride on."""
    curvatures, pulled = np.vecdot(moves, falls)[:, None], np.vecdot(inverses, falls[:, None])
    units = np.where(curvatures > 1e-10, moves / curvatures, 0.0)
    half = units[:, :, None] * ((moves + units * np.vecdot(falls, pulled)[:, None]) / 2 - pulled)[:, None]
    return np.where(curvatures > 1e-10, 1.0, 4.0)[:, None] * inverses + half + half.transpose(0, 2, 1)


def climb(
    target: UserDensity, states: Doubles, roots: Doubles, n_steps: int, is_over: Callable[[Doubles], Any]
) -> list[Doubles]:
    """BFGS from all states at once, in place, until each is at a top or `is_over`. Returns the first one's path.

    A step that falls is cut and tried again in the next turn, so that no climb waits for another's line search.
    """
    points, levels, live, path = states[:, :-1], states[:, -1], np.arange(len(states)), []
    inverses = roots @ roots.transpose(0, 2, 1)
    slopes = _slopes(target, points, levels, inverses)
    steps = np.vecdot(inverses, slopes[:, None])
    for _ in range(n_steps):
        promises = np.vecdot(steps[live], slopes[live])
        live, promises = live[promises > _LEAST_RISE], promises[promises > _LEAST_RISE]
        if not len(live):
            break
        tried = np.clip(points[live] + steps[live], *target.limits)
        rises = (found := target(tried)) - levels[live]
        # To the top of a parabola, if there is one.
        steps[live] *= np.where(rises > -np.inf, np.clip(0.5 / (1 - rises / promises), 0.02, 0.5), 0.25)[:, None]
        risen = live[rises > 0]
        moves, steps[risen] = tried[rises > 0] - points[risen], 0
        points[risen], levels[risen] = tried[rises > 0], found[rises > 0]
        path.append(states[0].copy())
        if (goes_on := (levels[risen] <= HIGHEST) & ~is_over(states[risen])).any():
            risen = risen[goes_on]
            new = _slopes(target, points[risen], levels[risen], inverses[risen])
            inverses[risen] = updated = _updated(inverses[risen], moves[goes_on], slopes[risen] - new)
            slopes[risen], steps[risen] = new, np.vecdot(updated, new[:, None])
    return path
