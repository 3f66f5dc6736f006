"""The codec's section of a model file. Every text is a slice of one UTF-8 array, so nothing has to be parsed."""

import datetime
import decimal
import itertools
import numbers
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._core import checks
from .._files.sections import Section, joined, require, take, take_counts, take_parts, take_words
from .io import frames
from .io import names as labels
from .io.cells import Dtype
from .kinds.category import MAX_LEVELS
from .kinds.clock import NANOSECONDS, SECOND, Clock
from .kinds.field import NUMBER_TYPES, TEXT_TYPES, Field
from .kinds.registry import FIELDS, KINDS
from .text.form import Form

_NATIVE = (
    r"|object|arrow|bool(ean)?|([uU]?[iI]nt)(8|16|32|64)|[fF]loat(16|32|64|128)|str|string\[(python|pyarrow)\]|U\d{1,7}"
    r"|(datetime|timedelta)64(\[\w{1,8}\])?"
)
# A level's type, by its letter: the class, the writer and the reader. Any other object is saved as its text.
_LEVELS: dict[str, tuple[Any, Callable[[Any], str], Callable[[str], Any]]] = {
    "b": (bool | np.bool_, str, "True".__eq__),
    "i": (numbers.Integral, str, int),
    "f": (float | np.floating, lambda value: repr(float(value)), float),
    "n": (decimal.Decimal, str, decimal.Decimal),
    "t": (datetime.datetime, datetime.datetime.isoformat, datetime.datetime.fromisoformat),
    "d": (datetime.date, str, datetime.date.fromisoformat),
    "c": (datetime.time, str, datetime.time.fromisoformat),
    "e": (
        datetime.timedelta,
        lambda value: str(value // datetime.timedelta.resolution),
        lambda text: datetime.timedelta.resolution * int(text),
    ),
    "s": (object, str, str),
}
_BLANK = Dtype("")
_FORM = ".{0,200}", ".{0,20}", "[.,]?", r"\D?", "|dmy|mdy|ymd"  # its texts, which come before its numbers
_FORM_TEXTS = len(_FORM)


def _pack(name: str, texts: Sequence[str]) -> Section:
    encoded = [text.encode("utf-8", "surrogatepass") for text in texts]
    return {name: np.frombuffer(b"".join(encoded), np.uint8), f"{name}_sizes": np.array([*map(len, encoded)], "<i8")}


def _unpack(section: Section, name: str, count: int) -> list[str]:
    ends = [*itertools.accumulate(take_counts(section, f"{name}_sizes", count, 0, 1 << 30), initial=0)]
    whole = take(section, name, "|u1", ends[-1]).tobytes()
    return [whole[a:b].decode("utf-8", "surrogatepass") for a, b in itertools.pairwise(ends)]


def _level_text(level: Any) -> str:
    letter = next(letter for letter, (kind, _, _) in _LEVELS.items() if isinstance(level, kind))
    return letter + _LEVELS[letter][1](level)


def to_section(names: frames.Names, all_fields: Sequence[Field | None], library: str) -> Section:
    fields = [field for field in all_fields if field]
    dtypes = [dtype for field in fields for dtype in (field.dtype, field.text or _BLANK)]
    levels = [field.levels.view(np.int64) if field.dtype.is_time else field.levels for field in fields]
    return {
        "library": np.array(library, "S"),
        "kinds": np.array([field.kind if field else "ignore" for field in all_fields], "S"),
        **_pack("names", names or ()),
        **_pack("dtypes", [text for dtype in dtypes for text in (dtype.type, dtype.native, dtype.zone, dtype.indices)]),
        "details": np.array([(d.precision, d.scale, d.is_ordered, d.gap_is_nan) for d in dtypes[::2]], "<i8"),
        "units": np.array([field.clock.unit for field in fields], "S"),
        "origins": joined([field.clock[1:] for field in fields], "<i8"),
        **_pack("forms", [str(text) for field in fields for text in field.form[:_FORM_TEXTS]]),
        "form_details": np.array([field.form[_FORM_TEXTS:] for field in fields], "<i8"),
        "n_levels": np.array([*map(len, levels)], "<i8"),
        **_pack("levels", [_level_text(level) for some in levels for level in some.tolist()]),
    } | labels.to_section(names)


def from_section(section: Section) -> tuple[frames.Names, tuple[Field | None, ...], str]:
    kinds = take_words(section, "kinds", KINDS, None)
    modelled = [kind for kind in kinds if kind != "ignore"]
    dim = checks.n_columns(len(modelled))
    names = tuple(_unpack(section, "names", len(kinds) if len(take(section, "names_sizes", "<i8", None)) else 0))
    require(len(set(names)) == len(names), "two of its columns have one name")
    words, details = _unpack(section, "dtypes", 8 * dim), take(section, "details", "<i8", dim, 4).tolist()
    units = take_words(section, "units", [*NANOSECONDS], dim)
    origins = take_parts(section, "origins", "<i8", [(3,)] * dim)
    forms, form_details = _unpack(section, "forms", _FORM_TEXTS * dim), take(section, "form_details", "<i8", dim, 3)
    counts = take_counts(section, "n_levels", dim, 0, MAX_LEVELS)
    texts, fields = iter(_unpack(section, "levels", sum(counts))), []
    for column, kind in enumerate(modelled):
        name, native, zone, indices, text_name, text_native = words[8 * column : 8 * column + 6]
        precision, scale, is_ordered, gap_is_nan = details[column]
        dtype = Dtype(name, native, zone, precision, scale, indices, bool(is_ordered), bool(gap_is_nan))
        text = Dtype(text_name, text_native) if text_name else None
        seconds, nanoseconds, is_local = origins[column].tolist()
        clock = Clock(units[column], seconds, nanoseconds, bool(is_local))
        form = Form._make([*forms[_FORM_TEXTS * column :][:_FORM_TEXTS], *form_details[column].tolist()])
        _check(kind, dtype, text, clock, form)
        require(kind == "category" or not counts[column], "a column that is no category has levels")
        levels = _levels([*itertools.islice(texts, counts[column])], dtype)
        fields.append(FIELDS[kind](kind, dtype, levels, clock, text, form))
    remaining = iter(fields)
    all_fields = tuple(None if kind == "ignore" else next(remaining) for kind in kinds)
    return labels.from_section(section, names or None), all_fields, take_words(section, "library", frames.LIBRARIES)[0]


def _check(kind: str, dtype: Dtype, text: Dtype | None, clock: Clock, form: Form) -> None:
    patterns = [
        (FIELDS[kind].TYPES, dtype.type),
        (_NATIVE, dtype.native),
        (r"[\w+:/-]{0,64}" if dtype.type.startswith("timestamp") else "", dtype.zone),
        (r"|u?int(8|16|32|64)" if kind == "category" else "", dtype.indices),
    ]
    if text:
        spelt = f"{TEXT_TYPES}|{NUMBER_TYPES}" if kind == "time" else TEXT_TYPES
        patterns += [(spelt, text.type), (_NATIVE, text.native)]
    require(all(re.fullmatch(pattern, word, re.ASCII) for pattern, word in patterns), "a column's dtype is invalid")
    has_digits = 1 <= dtype.precision <= 76 and abs(dtype.scale) <= 76
    require(dtype.type != "decimal" or has_digits, "a column's dtype is invalid")
    require(dtype.indices or not dtype.is_ordered, "a column's dtype is invalid")
    require(0 <= clock.nanoseconds < SECOND and (dtype.zone or not clock.is_local), "a column's origin is invalid")
    has_sizes = 0 <= form.fewest_decimals <= 20 and -1 <= form.most_decimals <= 20 and 0 <= form.last_year <= 9999
    require(has_sizes and all(map(re.fullmatch, _FORM, map(str, form))), "a column's form is invalid")


def _levels(texts: list[str], dtype: Dtype) -> NDArray[Any]:
    is_objects = dtype.is_text or dtype.type in ("mixed", "null")
    letters = "s" if dtype.is_text else "".join(_LEVELS) if is_objects else "bif"
    require(all(text and text[0] in letters for text in texts), "a level has the wrong type")
    try:
        levels = [_LEVELS[text[0]][2](text[1:]) for text in texts]
        require(len(set(levels)) == len(levels) and all(level == level for level in levels), "they must differ")
        if is_objects:
            return np.fromiter(levels, object, len(levels))
        if dtype.is_time:
            letter = "M" if dtype.type.startswith(("timestamp", "date")) else "m"
            return np.array(levels, np.int64).view(f"{letter}8[{dtype.unit}]")
        return np.array(levels, {"halffloat": "f2", "float": "f4", "decimal": "f8"}.get(dtype.type, dtype.type))
    except (ArithmeticError, TypeError, ValueError) as error:
        raise ValueError(f"a column's levels are invalid: {error}") from None
