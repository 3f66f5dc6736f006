"""Real rows beside a model's draws, a column at a time."""

import math
import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastbode_kernels.layout import Doubles

from .._core.weights import dot, resample
from .._data.codec import UNSEEN
from .._data.schema import Key
from ._layout import Layout
from ._style import GREY, LINE, POINTS, SHADES, literal, new_figure, percent
from ._subjects import Model, Subject, subject_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_N_DRAWS = 20_000
_MOST_PANELS = 64
_MOST_BARS = 12
_LEAST_BEYOND = 0.005  # of the rows, for those off the axis to get a bar
_SKEWED = 10  # how much further the bulk reaches above the median than below it, for a logarithmic axis
_PANEL = 3.9, 2.6  # inches
_SERIES = (("real", GREY), ("drawn", SHADES[4]))


class _Cells(NamedTuple):
    """One column of the real rows and then of the draws."""

    values: Doubles
    weights: Doubles  # [2, cell]: its share of the real rows, and of the draws

    def shares(self, is_in: NDArray[np.bool_]) -> Doubles:
        return self.weights[:, is_in].sum(axis=1)

    def without(self, is_out: NDArray[np.bool_]) -> "_Cells":
        return _Cells(self.values[~is_out], self.weights[:, ~is_out])

    def evened(self) -> list[Doubles]:
        """Each side's values, if it has any, repeated by their weights."""
        rng = np.random.default_rng(0)
        return [self.values[resample(own / own.sum(), _N_DRAWS, rng)] for own in self.weights if own.any()]


_Bars = list[tuple[str, Doubles]]  # a label, and its two shares


def _levels(subject: Subject, column: int, cells: _Cells) -> _Bars:
    """In their own order or, if they do not all fit, the commonest first."""
    values, codes = np.unique(cells.values, return_inverse=True)
    shares = np.transpose([np.bincount(codes, own, len(values)) for own in cells.weights])
    order = np.arange(len(values))
    if len(values) > _MOST_BARS:
        order = np.argsort(-shares.max(axis=1), kind="stable")
    shown, rest = np.split(order, [_MOST_BARS - (len(values) > _MOST_BARS)])
    bars = [(literal(subject.text(column, values[index]).replace("\n", " "), 22), shares[index]) for index in shown]
    return bars + [(f"({len(rest):,} others)", shares[rest].sum(axis=0))] * bool(len(rest))


def _draw_levels(ax: "Axes", bars: _Bars) -> None:
    places = np.arange(len(bars))
    for side, (label, colour) in enumerate(_SERIES):
        ax.barh(places + 0.4 * side - 0.2, [shares[side] for _, shares in bars], 0.4, color=colour, label=label)
    ax.set_yticks(places, [label for label, _ in bars])
    room = max(len(bars), 3) / 2 + 0.1
    ax.set_ylim(places.mean() + room, places.mean() - room)
    ax.tick_params(left=False)
    _show_shares(ax.xaxis)


def _draw_aside(ax: "Axes", bars: _Bars) -> None:
    places = np.arange(len(bars))
    for side, (label, colour) in enumerate(_SERIES):
        ax.bar(places + 0.4 * side - 0.2, [shares[side] for _, shares in bars], 0.4, color=colour, label=label)
    is_crowded = (len(bars) - 0.5) * max(len(label) for label, _ in bars) > 5
    ax.set_xticks(places, [label for label, _ in bars], rotation=90 * is_crowded)
    ax.set_xlim(-0.7, len(bars) - 0.3)
    ax.tick_params(bottom=False)
    _show_shares(ax.yaxis)


def _show_shares(axis: Any) -> None:
    from matplotlib.ticker import MaxNLocator

    axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    axis.set_major_formatter(lambda share, _: percent(share))


def _bins(layout: Layout, cells: _Cells, may_be_logarithmic: bool) -> tuple[Doubles, bool]:
    """Edges that hold both sides' bulk, in whole steps, and whether they are logarithmic."""
    sides, real = cells.evened(), cells.weights[0]
    count = int(np.clip(real.sum() / math.sqrt(dot(real, real) or 1), 10, 40))
    spans = np.array([layout._replace(low=-math.inf, high=math.inf).span(values) for values in sides])
    low = max(spans.min(), cells.values.min() - layout.step / 2)
    high = min(spans.max(), cells.values.max() + layout.step / 2)
    first, below, middle, above, last = np.quantile(np.concatenate(sides), [0.002, 0.03, 0.5, 0.97, 0.998])
    if (
        may_be_logarithmic
        and first > layout.step / 2
        and above > 5 * middle
        and above - middle > _SKEWED * (middle - below)
    ):
        edges = np.geomspace(first, last, count + 1)
        if layout.step:
            edges = layout.origin + layout.step * (np.unique([*layout.cells(edges), layout.cells(last) + 1]) - 0.5)
        return edges, True
    if not layout.step:
        low, high = (low, high) if low < high else spans[0]
        return np.linspace(low, high, count + 1), False
    n_steps = max(round((high - low) / layout.step), 1)
    each = max(round(n_steps / count), 1)
    return low + layout.step * each * np.arange(math.ceil(n_steps / each) + 1), False


def _draw_histogram(ax: "Axes", subject: Subject, column: int, cells: _Cells) -> _Bars:
    """Return the shares that it leaves out: point masses, and values off the axis."""
    layout, bars = subject.layout(column), []
    for mass in layout.masses(np.concatenate(cells.evened())):
        if not (is_mass := layout.holds(cells.values, mass)).all():
            bars.append((subject.text(column, mass), cells.shares(is_mass)))
            cells = cells.without(is_mass)
    edges, is_logarithmic = _bins(layout, cells, not subject.is_time(column))
    real, drawn = (np.histogram(cells.values, edges, weights=own)[0] for own in cells.weights)
    ax.stairs(real, edges, fill=True, color=GREY, label="real")
    ax.stairs(drawn, edges, color=LINE, linewidth=1.2, label="drawn")
    if is_logarithmic:
        ax.set_xscale("log")
    else:
        ax.locator_params(axis="x", nbins=4, integer=layout.step >= 1)
    ax.set_xlim(edges[0], edges[-1])
    subject.set_ticks(ax.xaxis, column)
    _show_shares(ax.yaxis)
    beyond = ("(below)", cells.shares(cells.values < edges[0])), ("(above)", cells.shares(cells.values > edges[-1]))
    return bars + [bar for bar in beyond if bar[1].max() >= _LEAST_BEYOND]


def _draw_panel(
    figure: Any, whole: Any, parts: tuple[Any, Any], subject: Subject, column: int, cells: _Cells
) -> "Axes":
    is_gap, ax = np.isnan(cells.values), figure.add_subplot(whole)
    is_unseen = (cells.values == UNSEEN) & subject.is_category(column)
    bars = [(label, cells.shares(own)) for label, own in (("(unseen)", is_unseen), ("(gap)", is_gap)) if own.any()]
    cells, used = cells.without(is_gap | is_unseen), [ax]
    if subject.is_category(column) or len(np.unique(cells.values)) <= _MOST_BARS:
        _draw_levels(ax, (_levels(subject, column, cells) if len(cells.values) else []) + bars)
    elif bars := _draw_histogram(ax, subject, column, cells) + bars:
        ax.set_subplotspec(parts[0])
        used.append(figure.add_subplot(parts[1]))
        _draw_aside(used[1], bars)
    for own in used:
        own.spines[["top", "right"]].set_visible(False)
        own.tick_params(labelsize="small")
        own.xaxis.get_offset_text().set_fontsize("small")
    title = textwrap.fill(subject.name(column, 56), 30, break_on_hyphens=False)
    ax.set_title(title, loc="left", fontsize="medium", color=POINTS)
    return ax


def compare(
    density: Model,
    table: Any,
    columns: Sequence[Key] | None = None,
    *,
    weights: ArrayLike | None = None,
    figure: "Figure | None" = None,
) -> NDArray[Any]:
    """Draw the rows of `table` beside 20,000 draws, in a panel for each column (all by default, 64 at most).

    Every height is a share of all the rows. Levels, and numbers with up to 12 values, get a pair of bars each; of
    more levels, the commonest are named. Other numbers and times get histograms, with bars at their side for gaps,
    large point masses, and what lies off the axis.

    Parameters
    ----------
    weights : one for each row of `table`
    figure : an empty Matplotlib figure
        It is given the size and the layout that the panels need.

    Returns
    -------
    The main axes of each column, in a 1-D array.

    Examples
    --------
    >>> from fastbode import Density, Mixture
    >>> normal = Density(Mixture([1], [[0, 0]], [np.eye(2)]), [], [], columns=["a", "b"])
    >>> [ax.get_title("left") for ax in compare(normal, normal.rvs(100))]
    ['a', 'b']
    """
    subject = subject_of(density)
    indices = subject.indices(columns)
    if not 1 <= len(indices) <= _MOST_PANELS:
        raise ValueError(f"compare draws 1 to {_MOST_PANELS} columns, not {len(indices)}; name the columns to draw")
    real = subject.data(table, "table", weights, indices)
    values = np.concatenate([real.rows[:, indices], subject.draws(_N_DRAWS, real)[:, indices]])
    shares = np.zeros((2, len(values)))
    shares[0, :-_N_DRAWS], shares[1, -_N_DRAWS:] = real.weights, 1 / _N_DRAWS
    across = len(indices) if len(indices) <= 3 else math.ceil(math.sqrt(len(indices)))
    down = math.ceil(len(indices) / across)
    figure = new_figure() if figure is None else figure
    figure.set_size_inches(_PANEL[0] * across, _PANEL[1] * down + 0.4)
    figure.set_layout_engine("constrained")
    grid, panels = figure.add_gridspec(down, 2 * across, width_ratios=[4, 1] * across), []
    for place, column in enumerate(indices):
        row, left = place // across, 2 * (place % across)
        whole, parts = grid[row, left : left + 2], (grid[row, left], grid[row, left + 1])
        panels.append(_draw_panel(figure, whole, parts, subject, column, _Cells(values[:, place], shares)))
    from matplotlib.patches import Patch

    keys = [Patch(color=colour, label=label) for label, colour in _SERIES]
    figure.legend(handles=keys, loc="outside upper center", ncols=2, frameon=False)
    return np.array(panels, object)
