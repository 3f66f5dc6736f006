"""A user's settings for some columns, in the terms of the model's matrix."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._core import checks
from ..._data.codec import Codec
from ..._data.kinds.inference import are_whole
from ..._data.schema import Schema


def _by_column(codec: Codec, given: Mapping[Any, Any]) -> dict[int, Any]:
    return dict(zip(codec.indices(given), given.values(), strict=True))


def _ends(codec: Codec, given: Any, name: str) -> Any:
    """Anything but a dict of pairs is left for the schema to refuse."""
    if not isinstance(given, Mapping):
        return given
    found = _by_column(codec, given)
    for column, pair in found.items():
        if codec.kinds[column] == "category":
            raise ValueError(f"{codec.label(column)} is a category, so it takes no {name}")
        if codec.kinds[column] == "time" and isinstance(pair, tuple | list | np.ndarray):
            found[column] = [None if end is None else float(codec.numbers(column, end, name)) for end in pair]
    return {codec.names[column] if codec.names else column: pair for column, pair in found.items()}


def read_schema(codec: Codec, bounds: Any, periods: Any) -> Schema:
    schema = Schema.plain(codec.dim, codec.names)
    return schema.with_bounds(_ends(codec, bounds, "bounds")).with_periods(_ends(codec, periods, "periods"))


def read_given(codec: Codec, given: Any) -> list[int]:
    if isinstance(given, Mapping) or hasattr(given, "columns"):
        raise ValueError("given must be a list of columns; their values go to the model's sample(given=)")
    columns = codec.indices([] if given is None else [given] if np.ndim(given) == 0 else [*given])
    if len({*columns}) == codec.dim:
        raise ValueError("given names every column, so none is left to model")
    return columns


def read_widths(codec: Codec, resolution: Any, rows: NDArray[Any]) -> list[float | None]:
    """Each column's step: None to find it, and 0 for none."""
    if not (resolution is None or checks.is_auto(resolution) or isinstance(resolution, Mapping)):
        raise ValueError(f'resolution must be "auto", None or {{column: width}}, not {resolution!r}')
    given, widths = _by_column(codec, resolution) if isinstance(resolution, Mapping) else {}, list[float | None]()
    for column, kind in enumerate(codec.kinds):
        if column in given:
            widths.append(codec.width(column, given[column], "the resolution"))
            if kind == "integer" and (widths[-1] or 0.5) % 1:
                raise ValueError(
                    f'{codec.label(column)} holds integers, so its resolution must be one, or its kind "real"'
                )
        elif kind == "real":
            # Whole numbers are real only where the user said so.
            is_found = checks.is_auto(resolution) and rows.dtype.kind == "f" and not are_whole(rows[:, column])
            widths.append(None if is_found else 0.0)
        else:
            widths.append(None)
    return widths
