"""Marginal densities of one column, of two, and of every pair."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._core import checks
from .._data.schema import Key
from ._grids import Grids
from ._marks import draw_contours, draw_curve, draw_points, mark
from ._style import new_figure
from ._subjects import Data, Model, Subject, subject_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_LEVELS = (0.99, 0.95, 0.8, 0.5, 0.2)
_MOST_PANELS = 16  # on each side of a corner plot


def _read_columns(subject: Subject, columns: Any) -> list[int]:
    indices = subject.indices(columns)
    if columns is None:
        indices = [column for column in indices if not subject.why_no_density(column)] or indices
    for column in indices:
        if reason := subject.why_no_density(column):
            raise ValueError(
                f"{subject.label(column)} {reason}, so it has no density to draw; name other columns, or use compare"
            )
    return indices


def _read_data(subject: Subject, data: Any, weights: ArrayLike | None, columns: list[int]) -> Data | None:
    if data is None and weights is not None:
        raise ValueError("weights are for the rows of data, and no data were given")
    return None if data is None else subject.data(data, "data", weights, columns)


def _read_levels(levels: ArrayLike | None) -> list[float]:
    """Distinct shares, the largest first."""
    listed = _LEVELS if levels is None else np.atleast_1d(np.asarray(levels, dtype=object)).tolist()
    if not len(listed):
        raise ValueError("levels is empty: give shares of the mass, such as (0.68, 0.95)")
    name = "each of levels, a share of the mass such as 0.68 for 68%,"
    return sorted({checks.number(name, level, 0, 1) for level in listed}, reverse=True)


def _read_truths(subject: Subject, plotted: Sequence[int], truths: Any) -> dict[int, float]:
    if truths is None:
        return {}
    # A Series is read by its labels if they are names, and otherwise as a sequence.
    if isinstance(truths, Mapping) or (hasattr(truths, "items") and any(isinstance(k, str) for k in dict(truths))):
        pairs = dict(truths)
        columns, values = subject.indices(pairs), list(pairs.values())
    else:
        columns, values = list(plotted), np.atleast_1d(np.asarray(truths, dtype=object)).tolist()
    if len(values) != len(columns):
        raise ValueError(
            f"truths must be a dict, or hold a value or None for each of the {len(columns)} plotted columns, "
            f"not {truths!r}"
        )
    return {
        column: subject.coordinate(column, value, f"the truth of {subject.label(column)}, unless None,")
        for column, value in zip(columns, values, strict=True)
        if value is not None
    }


def curve(
    density: Model,
    column: Key = 0,
    *,
    data: Any = None,
    weights: ArrayLike | None = None,
    ax: "Axes | None" = None,
    label: str = "density",
) -> "Axes":
    """Draw one column's marginal density, over a histogram of `data`, of shape (n, dim), with its rows' `weights`.

    Curves on the same axes get different colours, and `ax.legend()` shows each one's `label`.

    A table model's curve is among the rows with a value. A rounded value's probability is spread over its step, a
    large point mass is an arrow, and a date's density is for a day. For categories, use `compare`.

    Examples
    --------
    >>> from fastbode import Density, Mixture
    >>> normal = Density(Mixture([1], [[0]], [[[1]]]), [], [], columns=["height"])
    >>> curve(normal).get_xlabel()
    'height'
    """
    subject = subject_of(density)
    (index,) = _read_columns(subject, [column])
    rows = _read_data(subject, data, weights, [index])
    grids = Grids(subject, [index], data=rows)
    ax = new_figure().subplots() if ax is None else ax
    draw_curve(ax, subject, grids, index, rows, label)
    subject.set_ticks(ax.xaxis, index)
    ax.set(xlabel=subject.name(index), ylabel="density")
    return ax


def contours(
    density: Model,
    columns: Sequence[Key] = (0, 1),
    *,
    data: Any = None,
    ax: "Axes | None" = None,
    levels: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    truths: Any = None,
) -> "Axes":
    """Shade the smallest regions that hold given shares of the marginal density of two columns.

    The first column runs across. Up to 5,000 rows of `data`, of shape (n, dim), are drawn as points.
    A table model's shares are of the rows that have both values. It takes numbers and times, but no category.

    Parameters
    ----------
    levels : shares of the mass, between 0 and 1
        By default 0.2, 0.5, 0.8, 0.95 and 0.99.
    weights : one for each row of `data`
        A point's area shows its weight.
    truths : a value for each plotted column, or {column: value}
        Known values to mark. None is no mark.

    Examples
    --------
    >>> from fastbode import Density, Mixture
    >>> normal = Density(Mixture([1], [[0, 0]], [np.eye(2)]), [], [], columns=["a", "b"])
    >>> contours(normal, ("b", "a")).get_xlabel()
    'b'
    """
    subject = subject_of(density)
    pair = _read_columns(subject, columns)
    rows, shares = _read_data(subject, data, weights, pair), _read_levels(levels)
    if len(pair) != 2:
        raise ValueError(f"contours need 2 columns, not {len(pair)}; use curve for one and corner for more")
    known, grids = _read_truths(subject, pair, truths), Grids(subject, pair, shares[0], rows)
    ax = new_figure().subplots() if ax is None else ax
    draw_contours(ax, grids, pair, shares, is_alone=True)
    draw_points(ax, rows, pair, 4500)
    mark(ax, known.get(pair[0]), known.get(pair[1]))
    subject.set_ticks(ax.xaxis, pair[0])
    subject.set_ticks(ax.yaxis, pair[1])
    ax.set(xlabel=subject.name(pair[0]), ylabel=subject.name(pair[1], 50))
    return ax


def corner(
    density: Model,
    columns: Sequence[Key] | None = None,
    *,
    data: Any = None,
    axes: Any = None,
    levels: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    truths: Any = None,
) -> NDArray[Any]:
    """Draw a `curve` for each of k columns (all by default, 16 at most), with `contours` of each pair below.

    `axes` and the result have shape (k, k). The panels above the diagonal are hidden.
    `levels`, `weights` and `truths` are as in `contours`. Of a table model's columns, the default leaves out
    those that have no density, such as categories.

    Examples
    --------
    >>> from fastbode import Density, Mixture
    >>> corner(Density(Mixture([1], [[0, 0, 0]], [np.eye(3)]), [], []), [0, 2]).shape
    (2, 2)
    """
    subject = subject_of(density)
    indices = _read_columns(subject, columns)
    rows = _read_data(subject, data, weights, indices)
    shares, known = _read_levels(levels), _read_truths(subject, indices, truths)
    count = checks.integer("the number of columns in a corner plot", len(indices), 1, _MOST_PANELS)
    side, grids = float(np.clip(2.2 * count, 4, 24)), Grids(subject, indices, shares[0], rows)
    panels = np.atleast_2d(new_figure((side, side)).subplots(count, count) if axes is None else axes)
    if panels.shape != (count, count):
        raise ValueError(f"{count} columns need axes of shape {(count, count)}, not {panels.shape}")
    for (down, across), ax in np.ndenumerate(panels):
        if across > down:
            ax.set_visible(False)
            continue
        if across == down:
            # A twin has its own height, even if the caller's panels share their y axis along each row.
            is_shared = len(ax.get_shared_y_axes().get_siblings(ax)) > 1
            own = ax.twinx() if is_shared else ax
            draw_curve(own, subject, grids, indices[down], rows)
            mark(own, known.get(indices[down]))
            own.set_yticks([])
            ax.tick_params(left=False)
        else:
            pair = [indices[across], indices[down]]
            draw_contours(ax, grids, pair, shares, is_alone=False)
            draw_points(ax, rows, pair, 2000)
            mark(ax, known.get(pair[0]), known.get(pair[1]))
            subject.set_ticks(ax.yaxis, pair[1])
        subject.set_ticks(ax.xaxis, indices[across])
        is_bottom, is_left = down == count - 1, across == 0 < down
        ax.tick_params(labelbottom=is_bottom, labelleft=is_left, labelsize="small")
        ax.set_xlabel(subject.name(indices[across], 28) if is_bottom else "")
        ax.set_ylabel(subject.name(indices[down], 28) if is_left else "")
    return panels
