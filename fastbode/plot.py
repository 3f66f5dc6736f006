"""Pictures of a density and of its fit. They need the `plot` extra.

Each function draws on the axes that it is given, or on a new pyplot figure, and returns them. A column
is a name or an index, and `data` holds all of the density's columns. Columns that are not drawn are
integrated out by Monte Carlo, with a fixed seed. The axes cover the bulk, so far tails may be cut off.
"""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastbode_kernels.layout import Doubles

from ._model import checks
from ._model.checks import Column
from ._model.density import Density
from ._model.grids import Grids

if TYPE_CHECKING:
    from matplotlib.axes import Axes

__all__ = ["contours", "corner", "curve", "history"]

_MASSES = (0.99, 0.95, 0.8, 0.5, 0.2)
_SHADES = ("#eaf2fa", "#cfe1f2", "#a3c8e6", "#6ba7d6", "#3b82c0")
_LINE, _POINTS, _GREY = "#1f5fa0", "#23272e", "#c4c8ce"
_MOST_POINTS = 5000
_MOST_PANELS = 16  # on each side of a corner plot


def _new_axes(count: int = 1, size: tuple[float, float] | None = None) -> Any:
    try:
        from matplotlib import pyplot
    except ImportError:
        raise ImportError("pictures need matplotlib: pip install matplotlib") from None
    return pyplot.subplots(count, count, figsize=size, layout="constrained")[1]


def _read(density: Density, columns: Any, data: ArrayLike | None) -> tuple[list[int], Doubles | None]:
    if not isinstance(density, Density):
        raise TypeError(f"expected a Density, such as an estimator's density_, not {type(density).__name__}")
    listed = range(density.dim) if columns is None else columns
    rows = None if data is None else density._rows(data, "data")[0]
    return checks.column_indices(listed, density.columns, density.dim), rows


def _name(density: Density, column: int) -> str:
    # Matplotlib reads text between dollar signs as a formula.
    return density.columns[column].replace("$", r"\$") if density.columns else f"x{column}"


def _draw_curve(ax: "Axes", grids: Grids, column: int, rows: Doubles | None, label: str = "density") -> None:
    (x,), values, _ = grids.marginal([column], 1000)
    (low, high), is_first = grids.span(column), not ax.has_data()
    if rows is None and is_first:
        ax.fill_between(x, values, color=_SHADES[1], linewidth=0)
    if rows is not None:
        # A bound cuts a rounded value's cell, here as in the fit.
        edges = np.unique(np.clip(_bin_edges(rows[:, column], low, high), *grids.limits(column)))
        # Rows beyond the axis still count, so that the bars are on the curve's scale.
        heights = np.histogram(rows[:, column], edges)[0] / (len(rows) * np.diff(edges))
        ax.stairs(heights, edges, fill=True, color=_GREY, alpha=0.7, label="data")
    if not is_first:
        low, high = min(low, ax.get_xlim()[0]), max(high, ax.get_xlim()[1])
    ax.plot(x, values, color=f"C{len(ax.lines)}" if ax.lines else _LINE, linewidth=1.5, label=label)
    ax.set(xlim=(low, high), ylim=(0, 1.05 * ax.dataLim.y1))


def _bin_edges(values: Doubles, low: float, high: float) -> Doubles:
    """Bins hold a whole number of a rounded column's steps, or their heights would alternate."""
    count = int(np.clip(np.sqrt(len(values)), 10, 80))
    distinct = np.unique(values[(values >= low) & (values <= high)])
    step = float(np.median(np.diff(distinct))) if len(distinct) > 1 else 0.0
    if len(distinct) > len(values) / 2 or step < (high - low) / 1000:
        return np.linspace(low, high, count + 1)
    width = step * max(1, round((high - low) / count / step))
    return np.arange(distinct[0] - step / 2, distinct[-1] + width, width)


def _emptiest_corner(values: Doubles) -> Any:
    """Matplotlib's own choice of a place for the legend overlooks filled contours."""
    reach = len(values) // 4
    low, high = slice(reach), slice(-reach, None)
    corners = {
        "upper right": (high, high),
        "upper left": (low, high),
        "lower right": (high, low),
        "lower left": (low, low),
    }
    return min(corners, key=lambda name: values[corners[name]].max())


def _draw_contours(ax: "Axes", grids: Grids, pair: Sequence[int], rows: Doubles | None, *, is_alone: bool) -> None:
    (x, y), values, masses = grids.marginal(pair, 300 if is_alone else 150)
    order = np.argsort(-values, axis=None)
    ranks = np.searchsorted(np.cumsum(masses.ravel()[order]), _MASSES)
    # The axes of a heavy-tailed density hold less than the widest regions, which are then left out.
    drawn = {
        float(values.ravel()[order[rank]]): (mass, shade)
        for rank, mass, shade in zip(ranks, _MASSES, _SHADES, strict=True)
        if rank < len(order)
    }
    if drawn:
        from matplotlib.patches import Patch

        levels, shades = [*drawn, 2 * values.max()], [shade for _, shade in drawn.values()]
        ax.contourf(x, y, values.T, levels, colors=shades)
        ax.contour(x, y, values.T, levels[:-1], colors=_LINE, linewidths=0.4, alpha=0.5)
        if is_alone:
            keys = [Patch(facecolor=shade, label=f"{mass:.0%}") for mass, shade in reversed(drawn.values())]
            place = _emptiest_corner(values)
            ax.legend(handles=keys, title="probability", fontsize="small", title_fontsize="small", loc=place)
    if rows is not None:
        shown = np.random.default_rng(0).permutation(len(rows))[:_MOST_POINTS]
        area = np.clip((4500 if is_alone else 2000) / len(shown), 0.8, 12)
        ax.scatter(rows[shown, pair[0]], rows[shown, pair[1]], s=area, color=_POINTS, alpha=0.6, linewidths=0)
    ax.set(xlim=grids.span(pair[0]), ylim=grids.span(pair[1]))


def curve(
    density: Density,
    column: Column = 0,
    *,
    data: ArrayLike | None = None,
    ax: "Axes | None" = None,
    label: str = "density",
) -> "Axes":
    """Draw one column's marginal density, over a histogram of `data`, of shape (n, dim).

    Curves on the same axes get different colours, and `ax.legend()` shows each one's `label`.

    Examples
    --------
    >>> from fastbode import Mixture
    >>> normal = Density(Mixture([1], [[0]], [[[1]]]), [], [], columns=["height"])
    >>> curve(normal).get_xlabel()
    'height'
    """
    (index,), rows = _read(density, [column], data)
    ax = _new_axes() if ax is None else ax
    _draw_curve(ax, Grids(density), index, rows, label)
    ax.set(xlabel=_name(density, index), ylabel="density")
    return ax


def contours(
    density: Density, columns: Sequence[Column] = (0, 1), *, data: ArrayLike | None = None, ax: "Axes | None" = None
) -> "Axes":
    """Shade the smallest regions that hold 20, 50, 80, 95 and 99% of the marginal density of two columns.

    The first column runs across. Up to 5,000 rows of `data`, of shape (n, dim), are drawn as points.

    Examples
    --------
    >>> from fastbode import Mixture
    >>> normal = Density(Mixture([1], [[0, 0]], [np.eye(2)]), [], [], columns=["a", "b"])
    >>> contours(normal, ("b", "a")).get_xlabel()
    'b'
    """
    pair, rows = _read(density, columns, data)
    if len(pair) != 2:
        raise ValueError(f"contours need 2 columns, not {len(pair)}; use curve for one and corner for more")
    ax = _new_axes() if ax is None else ax
    _draw_contours(ax, Grids(density), pair, rows, is_alone=True)
    ax.set(xlabel=_name(density, pair[0]), ylabel=_name(density, pair[1]))
    return ax


def corner(
    density: Density, columns: Sequence[Column] | None = None, *, data: ArrayLike | None = None, axes: Any = None
) -> NDArray[Any]:
    """Draw a `curve` for each of k columns (all by default, 16 at most), with `contours` of each pair below.

    `axes` and the result have shape (k, k). The panels above the diagonal are hidden.

    Examples
    --------
    >>> from fastbode import Mixture
    >>> corner(Density(Mixture([1], [[0, 0, 0]], [np.eye(3)]), [], []), [0, 2]).shape
    (2, 2)
    """
    indices, rows = _read(density, columns, data)
    count = checks.integer("the number of columns in a corner plot", len(indices), 1, _MOST_PANELS)
    side = float(np.clip(2.2 * count, 4, 24))
    panels = np.atleast_2d(_new_axes(count, (side, side)) if axes is None else axes)
    if panels.shape != (count, count):
        raise ValueError(f"{count} columns need axes of shape {(count, count)}, not {panels.shape}")
    grids = Grids(density)
    for (down, across), ax in np.ndenumerate(panels):
        if across > down:
            ax.set_visible(False)
            continue
        if across == down:
            # A twin has its own height, even if the caller's panels share their y axis along each row.
            is_shared = len(ax.get_shared_y_axes().get_siblings(ax)) > 1
            own = ax.twinx() if is_shared else ax
            _draw_curve(own, grids, indices[down], rows)
            own.set_yticks([])
            ax.tick_params(left=False)
        else:
            _draw_contours(ax, grids, (indices[across], indices[down]), rows, is_alone=False)
        is_bottom, is_left = down == count - 1, across == 0 < down
        ax.tick_params(labelbottom=is_bottom, labelleft=is_left, labelsize="small")
        ax.set_xlabel(_name(density, indices[across]) if is_bottom else "")
        ax.set_ylabel(_name(density, indices[down]) if is_left else "")
    return panels


def history(estimator_or_history: Any, *, ax: "Axes | None" = None) -> "Axes":
    """Draw each round's gain in held-out log-likelihood, with its standard error, and the kept rounds' total.

    It takes a fitted `BoostedDensity`, or its `history_`.

    Examples
    --------
    >>> rounds = {"round": [1, 2], "kept": [True, False], "gain": [0.3, 0.01], "gain_error": [0.02, 0.02]}
    >>> history(rounds).get_xlabel()
    'round'
    """
    table = getattr(estimator_or_history, "history_", estimator_or_history)
    keys = ("round", "kept", "gain", "gain_error")
    if not isinstance(table, Mapping) or not all(key in table for key in keys):
        raise TypeError("history needs a BoostedDensity that has been fitted, or its history_")
    rounds, kept, gains, errors = (np.asarray(table[key]) for key in keys)
    kept = kept.astype(bool)
    ax = _new_axes() if ax is None else ax
    ax.axhline(0, color=_POINTS, linewidth=0.6)
    for chosen, colour, label in ((kept, _SHADES[2], "kept"), (~kept, _GREY, "rejected")):
        if chosen.any():
            bars = {"ecolor": _POINTS, "linewidth": 0.8}
            ax.bar(rounds[chosen], gains[chosen], yerr=errors[chosen], color=colour, label=label, error_kw=bars)
    total = np.cumsum(np.r_[0, np.where(kept, gains, 0)])
    ax.plot(np.r_[0, rounds], total, color=_LINE, marker="o", markersize=4, label="total over the base")
    ax.locator_params(axis="x", integer=True, min_n_ticks=1)
    ax.set(xlabel="round", ylabel="held-out gain (nats per row)")
    ax.legend(fontsize="small")
    return ax
