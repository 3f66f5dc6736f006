"""What the pictures of marginals are made of: curves, contours, points and marks."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from fastbode_kernels.layout import Doubles

from .._core.weights import dot, resample
from ._grids import Grids, Surface
from ._style import GREY, LINE, POINTS, SHADES, TRUTH, percent
from ._subjects import Data, Subject

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_POINTS = 5000


def draw_curve(
    ax: "Axes", subject: Subject, grids: Grids, column: int, data: Data | None, label: str = "density"
) -> None:
    (x, values), data = grids.curve(column, 1000), data and data.with_values([column])
    masses = grids.masses(column)
    (low, high), is_first = grids.spans[column], not ax.has_data()
    if data is None and is_first:
        ax.fill_between(x, values, color=SHADES[1], linewidth=0)
    if data is not None:
        if (layout := grids.layouts[column]).has_stairs(low, high):
            edges = np.linspace(low, high, round((high - low) / layout.step) + 1)
        else:
            # A bound cuts a rounded value's cell, here as in the fit.
            edges = np.unique(np.clip(_bin_edges(data, column, low, high), *layout.limits))
        # Rows beyond the axis still count, so that the bars are on the curve's scale.
        cells = data.rows[:, column]
        is_mass = np.any([layout.holds(cells, mass) for mass in masses], axis=0)
        heights = np.histogram(cells, edges, weights=data.weights * ~is_mass)[0] / np.diff(edges)
        ax.stairs(heights, edges, fill=True, color=GREY, alpha=0.7, label="data")
    if not is_first:
        low, high = min(low, ax.get_xlim()[0]), max(high, ax.get_xlim()[1])
    colour = f"C{len(ax.lines)}" if ax.lines else LINE
    ax.plot(x, values, color=colour, linewidth=1.5, label=label)
    ax.set(xlim=(low, high), ylim=(0, 1.05 * ax.dataLim.y1))
    for mass, share in masses.items():
        _draw_mass(ax, mass, f"{percent(share)} at {subject.text(column, mass)}", colour)


def _draw_mass(ax: "Axes", place: float, text: str, colour: str) -> None:
    """A point mass has no height, so it is an arrow that names its share. One off the axis stands at the edge."""
    low, high = ax.get_xlim()
    place, where = float(np.clip(place, low, high)), ax.get_xaxis_transform()
    arrow = {"arrowstyle": "-|>", "color": colour, "shrinkA": 0, "shrinkB": 0}
    ax.annotate("", (place, 1), (place, 0), where, arrowprops=arrow, annotation_clip=False)
    side, shift = ("left", 4) if place < (low + high) / 2 else ("right", -4)
    box = {"facecolor": "white", "alpha": 0.8, "linewidth": 0, "pad": 1}
    style: Any = {"ha": side, "va": "top", "rotation": 90, "color": colour, "fontsize": "small"}
    ax.annotate(text, (place, 0.96), (shift, 0), where, "offset points", annotation_clip=False, bbox=box, **style)


def _bin_edges(data: Data, column: int, low: float, high: float) -> Doubles:
    """Bins hold a whole number of a rounded column's steps, or their heights would alternate."""
    values, count = data.rows[:, column], int(np.clip(dot(data.weights, data.weights) ** -0.5 + 1e-6, 10, 80))
    distinct = np.unique(values[(values >= low) & (values <= high)])
    step = float(np.median(np.diff(distinct))) if len(distinct) > 1 else 0.0
    if len(distinct) > len(values) / 2 or step < (high - low) / 1000:
        return np.linspace(low, high, count + 1)
    width = step * max(1, round((high - low) / count / step))
    return np.arange(distinct[0] - step / 2, distinct[-1] + width, width)


def _emptiest_corner(surface: Surface, spans: Sequence[tuple[float, float]]) -> Any:
    """Matplotlib's own choice of a place for the legend overlooks filled contours."""
    x, y = ((nodes - low) / (high - low) for nodes, (low, high) in zip(surface[:2], spans, strict=True))
    corners = {
        "upper right": (x > 0.75) & (y > 0.75),
        "upper left": (x < 0.25) & (y > 0.75),
        "lower right": (x > 0.75) & (y < 0.25),
        "lower left": (x < 0.25) & (y < 0.25),
    }
    return min(corners, key=lambda name: surface.values[corners[name]].max(initial=0))


def draw_contours(ax: "Axes", grids: Grids, pair: Sequence[int], shares: Sequence[float], *, is_alone: bool) -> None:
    from matplotlib.colors import to_rgb
    from matplotlib.patches import Patch

    x, y, values, heights = surface = grids.surface(pair, shares, 300 if is_alone else 150)
    # A few levels leave out the palest shade, which hardly shows on white.
    depths = np.linspace(0, 4, len(shares)) if len(shares) > 3 else np.linspace(3.5, 1, len(shares))[::-1]
    shades = np.transpose([np.interp(depths, range(5), part) for part in np.transpose([*map(to_rgb, SHADES)])])
    drawn = dict(zip(heights.tolist(), zip(shares, map(tuple, shades), strict=True), strict=True))
    top = 2 * max(values.max(), heights.max())
    ax.contourf(x, y, values, [*drawn, top], colors=[shade for _, shade in drawn.values()])
    ax.contour(x, y, values, [*drawn], colors=LINE, linewidths=0.4, alpha=0.5)
    if is_alone:
        keys = [Patch(facecolor=shade, label=f"{100 * share:.7g}%") for share, shade in reversed(drawn.values())]
        place = _emptiest_corner(surface, [grids.spans[column] for column in pair])
        ax.legend(handles=keys, title="probability", fontsize="small", title_fontsize="small", loc=place)
    ax.set(xlim=grids.spans[pair[0]], ylim=grids.spans[pair[1]])


def draw_points(ax: "Axes", data: Data | None, pair: list[int], ink: float) -> None:
    """Ink follows weight: rows too light to see are thinned out, and the others' areas are in proportion."""
    if (data := data and data.with_values(pair)) is None:
        return
    rng = np.random.default_rng(0)
    order = rng.permutation(len(data.rows))
    shown = order[np.unique(resample(data.weights[order], _MOST_POINTS, rng))]
    sizes = np.maximum(data.weights[shown], 1 / _MOST_POINTS)
    typical = dot(sizes, sizes) / sizes.sum()
    areas = np.clip(ink * typical, 0.8, 12) * sizes / typical
    x, y = data.rows[shown][:, pair].T
    ax.scatter(x, y, s=areas, color=POINTS, alpha=0.6, linewidths=0)


def mark(ax: "Axes", across: float | None, up: float | None = None) -> None:
    """Draw lines at known values, and widen the view to hold them."""
    sides = ((across, ax.get_xlim(), ax.axvline, ax.set_xlim), (up, ax.get_ylim(), ax.axhline, ax.set_ylim))
    for value, (low, high), draw, set_view in sides:
        if value is not None:
            draw(value, color=TRUTH, linewidth=1)
            if not low < value < high:
                margin = 0.05 * (max(high, value) - min(low, value))
                set_view(min(low, value - margin), max(high, value + margin))
    if across is not None and up is not None:
        ax.plot(across, up, marker="s", markersize=4, color=TRUTH)
