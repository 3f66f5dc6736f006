"""Whether a column of text spells numbers or times, and any column as its numbers or times."""

import datetime
import re
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..io.cells import Cells, Dtype, from_objects
from ..resolution.recording import FEW_VALUES
from ..text import numbers, times
from ..text.form import Form

TRUTHS = {"true": True, "false": False}

_LOOK = 200  # distinct values, which are enough to give up on a column
_PLAIN = Form()
_OTHER_KIND = "mend it, or give the column another kind with kinds="


def _some(values: NDArray[Any]) -> NDArray[Any]:
    return values[:: len(values) // _LOOK + 1]


def _arrow(texts: Iterable[str]) -> Any:
    import pyarrow as pa
    import pyarrow.compute as pc

    # Arrow refuses half a surrogate pair, which is in no number or time.
    array = pa.array([text if text.isascii() else text.encode(errors="replace") for text in texts], pa.large_string())
    return pc.replace_substring_regex(pc.utf8_trim_whitespace(array), '^="(.*)"$', r"\1")


def are_coded(levels: Iterable[str]) -> bool:
    """Whether the levels are codes of digits, or booleans. Among those, NA and the like can only be gaps."""
    is_coded = False
    for level in levels:
        is_own = level.strip().isdecimal() or level.strip().lower() in TRUTHS
        if not is_own and not numbers.is_missing(level):
            return False
        is_coded |= is_own
    return is_coded


def kind_of_text(cells: Cells) -> str:
    """What text spells, but for gaps and a few slips: "number", "time", or else "category".

    It may lie among numbers or times, as it does in a spreadsheet's column.
    """
    import pyarrow.compute as pc

    if not (cells := cells.used()).dtype.is_text:
        cells = cells._replace(values=np.fromiter(map(str, cells.values), object))
    if not (some := [text for text in _some(cells.values) if not numbers.is_missing(text)]):
        return "category"
    seasons = (re.fullmatch(r"(\d{4})-(\d\d)", text.strip()) for text in some)
    if all(found and (int(found[1]) + 1) % 100 == int(found[2]) for found in seasons):  # 2010-11 and 2011-12
        return "category"
    if 4 * (n_numbers := sum(map(numbers.is_number, some))) < len(some) or not n_numbers:
        # Scores, versions and sort codes have the shape of times, but many of them are none.
        array = _arrow(text[:80] for text in some)
        n_times = np.count_nonzero(~np.isnat(times.read_times(array, _PLAIN)[0].values))
        return "time" if 2 * n_times > len(some) and n_times >= 0.9 * times.has_time_shape(array).sum() else "category"
    array = pc.replace_substring_regex(_arrow(cells.values), "^0{8}$", "0")  # no code, but a date that is not set
    if pc.any(pc.match_substring_regex(array, numbers.CODE)).as_py():
        return "category"
    values, strays = numbers.read_numbers(array, numbers.evident_mark(array) or ".")
    counts, n_spellings = np.bincount(cells.spread(np.arange(len(values)), len(values))), np.isfinite(values).sum()
    # A slip, such as "unknown" among ages, is rare. Grades such as 1, 2 and 3+, and tickets with letters, are not.
    is_rare = counts[np.flatnonzero(np.isfinite(values))].sum() > 9 * counts[strays].sum()
    are_slips = n_spellings > max(FEW_VALUES, len(strays) * (1 if is_rare and n_spellings > 30 else 12))
    # Whole numbers are labels if some have a letter, as 136A does and X among a few, or if all are open ranges: 50-.
    lettered = r"\d+[a-z]|[a-z]\d" + ("+" if n_spellings > 30 else "*")
    is_lettered = len(strays) and all(re.fullmatch(lettered, text, re.I) for text in cells.values[strays])
    are_labels = (is_lettered or all(text.endswith("-") for text in some)) and not (values > np.floor(values)).any()
    return "number" if (are_slips or not len(strays)) and not are_labels else "category"


def are_stamps(values: NDArray[Any]) -> bool:
    """Whether whole numbers are dates such as 20240320, with a time or without their day, but for a few slips."""
    values = values[values != 0]
    if not len(values) or not 190_001 <= int(values[len(values) // 2]) < 10**14 or values.dtype.itemsize < 4:
        return False
    digits = [str(int(value)) for value in _some(np.unique(values))]
    found = times.read_times(_arrow(digits), _PLAIN)[0].values
    is_date = (found >= np.datetime64("1800")) & (found < np.datetime64("2200"))
    if len(digits[len(digits) // 2]) == 6:  # One such number in eight is a month, and so is every quarter, 202403.
        return len(digits) >= 6 and bool(is_date.all()) and any(text.endswith("12") for text in digits)
    return bool(is_date.mean() > 0.9) and values.dtype != np.float32


def _each(cells: Cells, parse: Callable[[Any], Any], where: str, problem: str) -> Cells:
    cells, values = cells.used(), []
    for index, value in enumerate(cells.values.tolist()):
        try:
            values.append(parse(value))
        except (TypeError, ValueError):
            raise cells.refuse(index, where, problem) from None
    found = from_objects(values, where)
    return found._replace(codes=cells.spread(found.spread(np.arange(len(found.values)), -1), -1))


def _texts(cells: Cells) -> Any:
    """The values that are text, with the others blank."""
    return _arrow(cells.values if cells.dtype.is_text else (v if isinstance(v, str) else "" for v in cells.values))


def _marks(columns: Iterable[Cells]) -> list[str]:
    """A frame's reader has taken the points of the fractions that it parsed."""
    return [
        numbers.evident_mark(_arrow(_some(cells.values)))
        if cells.dtype.is_text
        else "."
        * (cells.values.dtype.kind == "f" and bool((_some(cells.values) > np.floor(_some(cells.values))).any()))
        for cells in columns
    ]


def as_numbers(
    cells: Cells,
    known: Form = _PLAIN,
    where: str = "",
    beside: Callable[[], Iterable[Cells]] = tuple,
    kind: str = "",
    is_fitted: bool = False,
) -> tuple[Cells, Form]:
    """Without `where`, stray text is a gap and a doubt is guessed at. A `kind` is the user's or the model's."""
    if cells.values.dtype.kind in "Mm" and len(present := np.flatnonzero(~np.isnat(cells.values))):
        raise cells.refuse(int(present[0]), where, "which is a time, not a number")
    if cells.values.dtype.kind in "Mm" or cells.dtype.type == "null":
        return Cells(np.full(len(cells.values), np.nan), cells.codes, Dtype("double")), _PLAIN
    if cells.values.dtype != object:
        return cells, _PLAIN
    array = _texts(cells := cells.used())
    if not (mark := known.mark or numbers.evident_mark(array)):
        mark, unclear, is_sure = numbers.borrowed_mark(array, lambda: _marks(beside()), is_whole=kind == "integer")
        if where and unclear is not None and not is_sure and (is_fitted or not kind or "," in str(array[unclear])):
            advice = 'convert the column to numbers, or give the kind "integer" with kinds= if it is a separator'
            raise cells.refuse(unclear, where, f"which has a decimal mark or a thousands separator; {advice}")
    values, strays = numbers.read_numbers(array, mark or ".", bool(kind))
    if where and len(strays):
        problem = "where the model has numbers" if is_fitted else f"which is not a number; {_OTHER_KIND}"
        raise cells.refuse(int(strays[0]), where, problem)
    unit, odd = numbers.unit_of(array, values, known.pattern)
    if where and odd is not None:
        raise cells.refuse(odd, where, f"though the column is in {unit}; write its numbers in one unit")
    form = numbers.form_of(array, values, mark)
    if cells.dtype.is_text and not (abs(values) >= 2**53).any():
        found = Cells(values, cells.codes, Dtype("double")).only(values == values)
        is_whole = kind != "real" and len(found.values) and not (found.values % 1).any()
        return Cells(found.values.astype(np.int64), found.codes, Dtype("int64")) if is_whole else found, form
    read = dict(zip(cells.values, values.tolist(), strict=True))

    def number(value: Any) -> Any:
        """An integer keeps its last digits, for the model to hold or to refuse."""
        if isinstance(value, str):
            return int(value) if re.fullmatch(r"\s*[+-]?\d{1,400}\s*", value) and kind != "real" else read[value]
        return value if isinstance(value, int) else float(value)

    found = _each(cells, number, where, "which is not a number")
    return found if found.dtype.type != "null" else Cells(np.empty(0), found.codes, Dtype("double")), form


def _family(dtype: Dtype) -> str:
    if dtype.type.startswith(("timestamp", "date")):
        return "dates"
    return "durations" if dtype.type.startswith("duration") else "times of day"


def _spelled_times(cells: Cells, known: Form, where: str) -> tuple[Cells, Form]:
    def text(value: Any) -> str:
        if isinstance(value, datetime.timedelta):
            raise ValueError(f"{where.replace('{}', 'a mixture of durations and other values', 1)}; keep to one")
        return str(int(value) if isinstance(value, float) and value.is_integer() else value)

    def refuse(index: int, problem: str) -> Exception:
        return cells.refuse(index, where, f"{problem}, convert the column to times, or give it a kind with kinds=")

    array = _arrow(cells.values if cells.dtype.is_text else map(text, cells.values.tolist()))
    found, form = times.read_times(array, known, refuse)
    for index in np.flatnonzero(np.isnat(found.values)).tolist():
        if not times.is_no_time(array[index].as_py()):
            raise cells.refuse(index, where, f"which is not a time such as 2024-01-31; {_OTHER_KIND}")
    return found._replace(codes=cells.codes), form


def as_times(cells: Cells, known: Form, where: str, wanted: Dtype | None = None) -> tuple[Cells, Form]:
    cells, form = (cells, _PLAIN) if cells.dtype.is_time else _spelled_times(cells.distinct(), known, where)
    if not (cells.values == cells.values).any():
        dtype = wanted or cells.dtype
        blank = np.full(len(cells.values), "NaT", "M8[s]" if _family(dtype) == "dates" else "m8[s]")
        return Cells(blank, cells.codes, dtype), form
    if wanted is None:
        return cells, form
    found, held = _family(cells.dtype), _family(wanted)
    if found != held and (found, held) != ("durations", "times of day"):  # NumPy has no time of day
        raise ValueError(f"{where.replace('{}', found, 1)}, where the model has {held}")
    if cells.dtype.zone and not wanted.zone:
        raise ValueError(f"{where.replace('{}', 'times with a zone', 1)}, where the model's have none; drop the zone")
    return cells, form
