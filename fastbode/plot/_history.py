"""A fit's rounds."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from fastbode_kernels.layout import Integers

from .._table.density import TableDensity
from ._style import GREY, LINE, POINTS, SHADES, new_figure
from ._subjects import subject_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def _places(columns: Integers) -> tuple[Integers, dict[int, float]]:
    """Where each round's bar stands, with a space between columns, and the middle of each column's bars."""
    distinct, codes = np.unique(columns, return_inverse=True)
    places = np.argsort(np.argsort(codes, kind="stable")) + codes
    return places, {column: float(places[columns == column].mean()) for column in distinct.tolist()}


def history(estimator_or_history: Any, *, ax: "Axes | None" = None) -> "Axes":
    """Draw each round's gain in held-out log-likelihood, with its standard error, and the kept rounds' total.

    It takes a fitted `BoostedDensity`, or its `history_`. It also takes a `TableDensity`, its `history` or a fitted
    `TableEstimator`. Those rounds each belong to one column, and have no total, since their experts are then blended.

    Examples
    --------
    >>> rounds = {"round": [1, 2], "kept": [True, False], "gain": [0.3, 0.01], "gain_error": [0.02, 0.02]}
    >>> history(rounds).get_xlabel()
    'round'
    """
    model = getattr(estimator_or_history, "density_", estimator_or_history)
    table = model.history if isinstance(model, TableDensity) else getattr(estimator_or_history, "history_", model)
    keys = ("round", "kept", "gain", "gain_error")
    if not isinstance(table, Mapping) or not all(key in table for key in keys):
        raise TypeError("history needs a TableDensity, an estimator that has been fitted, or the history of either")
    rounds, kept, gains, errors = (np.asarray(table[key]) for key in keys)
    kept = kept.astype(bool)
    if is_by_column := "column" in table:
        if not len(rounds):
            raise ValueError("this table model has no rounds to draw")
        rounds, columns = _places(np.asarray(table["column"]))
    ax = new_figure().subplots() if ax is None else ax
    ax.axhline(0, color=POINTS, linewidth=0.6)
    for chosen, colour, label in ((kept, SHADES[2], "kept"), (~kept, GREY, "rejected")):
        if chosen.any():
            bars = {"ecolor": POINTS, "linewidth": 0.8}
            ax.bar(rounds[chosen], gains[chosen], yerr=errors[chosen], color=colour, label=label, error_kw=bars)
    if is_by_column:
        name = subject_of(model).name if isinstance(model, TableDensity) else lambda column, _: f"x{column}"
        ax.set_xticks([*columns.values()], [name(column, 20) for column in columns], rotation=90 * (len(columns) > 4))
    else:
        total = np.cumsum(np.r_[0, np.where(kept, gains, 0)])
        ax.plot(np.r_[0, rounds], total, color=LINE, marker="o", markersize=4, label="total over the base")
        ax.locator_params(axis="x", integer=True, min_n_ticks=1)
    ax.set(xlabel="each column's rounds" if is_by_column else "round", ylabel="held-out gain (nats per row)")
    ax.legend(fontsize="small")
    return ax
