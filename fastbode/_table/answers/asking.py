"""Turn a user's rows into a question that the model can trust."""

import difflib
import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastbode_kernels.layout import Doubles
from fastbode_kernels.table_seam import ANY_BUT_THE_LAST, ANY_STATE

from ..._core import checks
from ..._data.codec import Codec
from ..._data.schema import Schema
from ..model import noise
from ..model.average import Model
from .weighing import Question


def read_points(codec: Codec, table: Any, name: str) -> tuple[NDArray[Any], tuple[int, ...]]:
    """The rows, and the shape of one result for each: that of an array's other axes, or () for one labelled row."""
    shape = getattr(table, "shape", (1, 1))
    if isinstance(table, Mapping):
        shape = (codec.dim,) * (all(np.ndim(value) == 0 for value in table.values()) and codec.dim > 1) or (1, 1)
    elif isinstance(table, list | tuple):
        shape = (len(table),) if not table or np.ndim(table[0]) == 0 else (1, 1)
    elif np.isscalar(table):
        return codec.encode([table], name)[0], ()
    if len(shape) > 2:
        return codec.encode(table.reshape(-1, shape[-1]), name)[0], shape[:-1]
    rows = codec.encode(table, name)[0]
    is_row = (
        len(shape) == 1 and len(rows) == 1 and codec.dim > 1 and not getattr(getattr(table, "dtype", 0), "names", 0)
    )
    return rows, () if is_row else (len(rows),)


def checked(
    schema: Schema, codec: Codec, rows: NDArray[Any], name: str, places: Any = None
) -> tuple[Doubles, NDArray[np.bool_]]:
    """A copy of the rows, with circles wrapped, and which cells are out of bounds. `places` are their row numbers."""
    rows, (low, high) = np.array(rows, np.float64), schema.limits
    if (is_infinite := np.isinf(rows)).any():
        row, column = np.argwhere(is_infinite)[0].tolist()
        where = f"row {row if places is None else places[row]}, {codec.label(column)}"
        raise ValueError(f"{name} holds {rows[row, column]} at {where}; drop or fill such rows")
    rows = schema.wrapped(rows)
    return rows, (rows < low) | (rows > high)


def _nearest_level(model: Model, codec: Codec, column: int, value: Any) -> Any:
    levels = codec.answers(column, np.flatnonzero(model.marginals[column].listed.shares[:-1]).astype(float)).tolist()
    if all(isinstance(level, numbers.Real) for level in (value, *levels)):
        return min(levels, key=lambda level: abs(level - value))
    by_text = {str(level).casefold(): level for level in levels}
    return by_text[difflib.get_close_matches(str(value).casefold(), by_text, 1, 0)[0]]


def _check_conditions(model: Model, codec: Codec, table: Any, is_gap: NDArray[np.bool_], rows: Doubles) -> None:
    """A draw repeats its conditions, so each must be a value that the model could have drawn."""
    for column, (marginal, values) in enumerate(zip(model.marginals, rows.T, strict=True)):
        is_constant = len(marginal.listed.values) == 1 and not (marginal.has_number or marginal.is_category)
        is_other = is_constant and ~marginal.nearest_listed(values)[1]
        unit = "days" if codec.kinds[column] == "time" else "numbers"
        why = ", though min_count withheld some" * (marginal.withheld_state >= 0)
        faults = [
            (is_gap[:, column] & ~model.has_gaps[column], "which had no gaps at the fit; leave it out to draw it"),
            (~np.isnan(values) & ~model.has_values[column], "which had only gaps at the fit"),
            (marginal.is_unseen(values), f"which has no such level in the model{why}; the nearest is {{!r}}"),
            (codec.would_change(column, values), f"which has whole {unit}, within the range of its dtype"),
            (is_other & ~np.isnan(values), "which had one other value in every row"),
        ]
        if marginal.is_given:  # which is never drawn
            del faults[1:3], faults[-1]
        for is_faulty, problem in faults:
            if is_faulty.any():
                value = codec.cell(table, row := int(is_faulty.argmax()), column)
                if "{" in problem:
                    problem = problem.format(_nearest_level(model, codec, column, value))
                shown = "a gap" if is_gap[row, column] else repr(value) if isinstance(value, str) else value
                raise ValueError(f"given holds {shown} at row {row}, {codec.label(column)}, {problem}")


def check_given(model: Model, codec: Codec, rows: Doubles, name: str, is_present: Any = True) -> None:
    """Nothing can be summed over a column that the model is only conditioned on."""
    if (absent := np.flatnonzero(model.is_given & ~np.asarray(is_present))).size:
        raise ValueError(f"{name} lacks {codec.label(*absent)}, which the model needs as given")
    if (is_gap := np.isnan(rows) & model.is_given & ~model.has_gaps).any():
        label = codec.label(int(is_gap.any(axis=0).argmax()))
        raise ValueError(f"{name} has a gap in {label}, which the model needs as given, and which had none at the fit")
    for column in np.flatnonzero(model.is_given).tolist():
        if (own := model.marginals[column]).withheld_state < 0 and own.is_unseen(rows[:, column]).any():
            raise ValueError(
                f"{name} has a level in {codec.label(column)} that no training row had. The model needs that column "
                "as given, so drop those rows, or fit again with some"
            )


def question(model: Model, rows: Doubles, is_unknown: NDArray[np.bool_], seed: int | None = None) -> Question:
    """A gap is a state where the column had any, and otherwise unknown. With no seed, draws follow a row's contents."""
    is_unknown = is_unknown | (np.isnan(rows) & ~model.has_gaps)
    rows = np.where(is_unknown, np.nan, rows)
    keys = noise.keys_of(rows) if seed is None else noise.children(seed, np.arange(len(rows)))
    return Question(rows, is_unknown * np.int8(ANY_STATE), keys)


def conditions(
    model: Model, codec: Codec, table: Any, name: str, seed: int | None, target: int | None = None
) -> tuple[Question, Doubles]:
    """The question, and the rows as they were given. Absent columns are unknown, and so is the `target`."""
    codec.check_names(table, name, target)
    given, is_present = codec.encode(table, name, partial=True)
    if target is not None:
        given = np.where(np.arange(codec.dim) == target, np.nan, given)
        is_present = is_present & (np.arange(codec.dim) != target)
    rows, is_outside = checked(model.schema, codec, given, name)
    if is_outside.any():
        row, column = np.argwhere(is_outside)[0].tolist()
        value, bounds = codec.cells(column, rows[row, column]), model.marginals[column].column.bounds
        raise ValueError(f"{name} holds {value} at row {row}, {codec.label(column)}, outside its bounds {bounds}")
    check_given(model, codec, rows, name, is_present)
    if name == "given":
        _check_conditions(model, codec, table, np.isnan(rows) & is_present, rows)
    # Where levels were withheld, the networks know what such a level says of the row.
    pairs = zip(model.marginals, rows.T, strict=True)
    is_unseen = np.transpose([marginal.is_unseen(x) & (marginal.withheld_state < 0) for marginal, x in pairs])
    if (is_unseen := is_unseen & ~model.is_given).any():
        labels = codec.label(*np.flatnonzero(is_unseen.any(axis=0)))
        checks.warn(
            f"{labels}: {is_unseen.sum():,} cell(s) of {name}, the first at row {is_unseen.any(axis=1).argmax()}, "
            "hold a level that no training row had, and are taken as unknown"
        )
    asked = question(model, rows, ~is_present | is_unseen, seed)
    asked.wanted[is_unseen & model.has_values] = ANY_BUT_THE_LAST
    return asked, np.asarray(given, np.float64)
