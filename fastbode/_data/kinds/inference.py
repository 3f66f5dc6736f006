"""Tell a column's kind from its values."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..io.cells import Cells
from . import parsing

_BLOCK = 1 << 16
_FEWEST_ROWS = 10  # to call a column unique
_DISTINCT_SHARE = 0.9  # of text. Past it, four cells in five hold a level that no other cell has.
_FILLED_SHARE = 0.5  # of a range of integers, as the row numbers of a random half of a table do
_EXPECTED_TIES = 4  # had they been drawn from that range. So many leave no tie in under 2% of tables.
_SHORT_RUN = 30  # integers. So few may be heights or ages, unless they start as a count does or are large.


def infer(cells: Cells, keeps_floats: bool = False, share: float = 1.0) -> str:
    """It is "ignore" for a nearly unique column. With `keeps_floats`, whole floats are real.

    Text counts as the numbers or times that it spells, and a stray cell among those is left for `Field.of` to refuse.
    The cells may be a random `share` of a column.
    """
    values, dtype = cells.values, cells.dtype
    has_text = (dtype.is_text and not dtype.indices) or (dtype.type == "mixed" and str in map(type, values))
    if has_text and (spelled := parsing.kind_of_text(cells)) != "category":
        return "time" if spelled == "time" else infer(parsing.as_numbers(cells)[0], False, share)
    if keeps_floats and values.dtype.kind == "f" and not dtype.indices:
        return "real"
    if values.dtype == object and not (dtype.type == "mixed" and all(type(value) is int for value in values)):
        count = np.count_nonzero(cells.codes >= 0)  # type: ignore[operator]
        is_unique = count >= _FEWEST_ROWS and len(cells.used().values) >= _DISTINCT_SHARE * count
        return "ignore" if is_unique else "category"
    if dtype.indices or dtype.type == "bool":
        return "category"
    if dtype.is_time:
        return "time"
    if dtype.type == "decimal" or (values.dtype.kind == "f" and not are_whole(values)):
        return "real"
    if parsing.are_stamps(next(_blocks(values, cells.codes), values[:0])):
        return "time"
    return "ignore" if _are_row_numbers(cells, share) else "integer"


def _blocks(values: NDArray[Any], codes: NDArray[Any] | None = None) -> Iterator[NDArray[Any]]:
    """The cells that are not gaps, a few at a time."""
    for start in range(0, len(values if codes is None else codes), _BLOCK):
        if codes is None:
            block = np.ascontiguousarray(values[start : start + _BLOCK])
        else:
            block = values[(some := codes[start : start + _BLOCK])[some >= 0]]
        if len(block := block[block == block] if block.dtype.kind == "f" else block):
            yield block


def are_whole(values: NDArray[Any]) -> bool:
    """Past the width of its mantissa every float is whole, which says nothing."""
    most, is_whole = 2.0 ** (min(np.finfo(values.dtype).nmant, 52) + 1), False
    for block in _blocks(values):
        if not (is_whole := bool((block == np.rint(block)).all() and np.abs(block).max() <= most)):
            break
    return is_whole


def _are_row_numbers(cells: Cells, share: float) -> bool:
    """Whether the integers all differ, and fill most of their range."""
    count, ends, rises, falls = 0, [], True, True
    last = cells.values[:0]
    for block in _blocks(cells.values, cells.codes):
        run = np.concatenate([last, block])
        if (run[1:] == run[:-1]).any():
            return False
        rises, falls = rises and bool((run[1:] > run[:-1]).all()), falls and bool((run[1:] < run[:-1]).all())
        count, last = count + len(block), block[-1:]
        ends += [int(block.min()), int(block.max())]
    if count < _FEWEST_ROWS:
        return False
    low, span = min(ends), max(ends) - min(ends) + 1
    if not _FILLED_SHARE * share * span <= count <= span or (count < _SHORT_RUN and 2 < low < 1000):
        return False
    if rises or falls or count * (count - 1) < 2 * span * _EXPECTED_TIES:
        return rises or falls
    is_taken = np.zeros(span, bool)
    for block in _blocks(cells.values, cells.codes):
        wide = block.astype({"f": np.float64, "i": np.int64}.get(block.dtype.kind, block.dtype))
        is_taken[(wide - low).astype(np.intp)] = True
    return np.count_nonzero(is_taken) == count


def check_numbers(cells: Cells, must_be_whole: bool, where: str) -> None:
    """Refuse integers that float64 would change, and fractions among integers."""
    values = cells.values
    if values.dtype.kind == "f" and must_be_whole:
        problem = 'which is not a whole number, though kinds says "integer"'
    elif values.dtype.kind in "iuO" and values.dtype.itemsize == 8:
        problem = 'which float64 cannot hold exactly; subtract an offset, or give the kind "category" or "ignore"'
    else:
        return
    for start in range(0, len(values), _BLOCK):
        block = values[start : start + _BLOCK]
        if values.dtype.kind == "f":
            wrong = np.flatnonzero((block != np.rint(block)) & (block == block)).tolist()
        else:
            large = np.flatnonzero((block > 2**53) | (block < -(2**53)))
            pairs = zip(large.tolist(), block[large].tolist(), strict=True)
            wrong = [index for index, value in pairs if abs(value) >= 2**1023 or float(value) != value]
        if wrong:
            raise cells.refuse(start + wrong[0], where, problem)
