"""Columns' names: those of labels that are no text, how a later table's are matched, and which are near misses."""

import ast
import collections
import contextlib
import datetime
import numbers
import os
import re
import unicodedata
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeAlias

import numpy as np

from ..._files.sections import Section, require, take_words

Names: TypeAlias = tuple[str, ...] | None

_PARSERS: dict[str, Callable[[str], Any]] = {
    "text": str,
    "literal": ast.literal_eval,
    "datetime": datetime.datetime.fromisoformat,
    "date": datetime.date.fromisoformat,
}
_LONGEST_LABEL = 200  # characters, which bounds what a file can make the parser do


class _Name(str):
    """The text of a label such as 2021, by which its column is matched, printed and saved."""

    label: Any


def _name_of(label: Any) -> str:
    if isinstance(label, str):
        return label if isinstance(label, _Name) else str(label)
    name = _Name(label)
    name.label = label
    return name


def label_of(name: str) -> Any:
    return name.label if isinstance(name, _Name) else name


def labels_of(names: Names) -> tuple[Any, ...] | None:
    return names and tuple(map(label_of, names))


def distinct_names(labels: Sequence[Any]) -> tuple[str, ...]:
    names = tuple(map(_name_of, labels))
    if repeated := sorted(name for name, count in collections.Counter(names).items() if count > 1):
        raise ValueError(f"column names must differ, but {repeated} appear more than once")
    return names


def _are_numbers(labels: Sequence[Any]) -> bool:
    return all(isinstance(label, numbers.Real) for label in labels)


def from_labels(labels: list[Any]) -> Names:
    """The numbers that pandas makes up, from 0 or repeated by a concatenation, are no names."""
    is_made_up = _are_numbers(labels) and (labels == [*range(len(labels))] or len({*labels}) < len(labels))
    return None if is_made_up else distinct_names(labels)


def matched(labels: list[Any], known: Names) -> Names:
    """The names by which a later table is read for a model of the `known` ones, or None to read it by position."""
    names = from_labels(labels)
    if not _are_numbers(labels):
        return names
    if known and len({*labels}) == len(labels):
        own = distinct_names(labels)
        shared = len({*own} & {*known})
        if not names and 0 < shared < len(known) == len(own):
            raise ValueError(
                f"the columns are numbered from 0, which may be their labels or their positions, since the model's are "
                f"{labels_of(known)}; give them the model's labels, or pass .to_numpy()"
            )
        if shared or (names and any(isinstance(label_of(name), numbers.Real) for name in known)):
            return own
    if labels != sorted(labels):
        raise ValueError(
            f"the columns are numbered out of order, {labels}, and the model has no such labels to match; "
            "sort the columns, or pass .to_numpy()"
        )
    return None


def places_of(wanted: Sequence[Hashable], given: Sequence[Any]) -> list[int]:
    places = {name: place for place, name in enumerate(given)}
    if missing := [name for name in wanted if name not in places]:
        raise ValueError(f"the data lack the model's columns {missing}; they have {list(given)}")
    return [places[name] for name in wanted]


def words_of(name: str) -> list[str]:
    """Without case, accents, spacing and punctuation. A number is a word."""
    plain = "".join(c for c in unicodedata.normalize("NFKD", name.removesuffix(".0")) if not unicodedata.combining(c))
    words = re.findall(r"\d+|[^\W\d_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", plain).casefold())
    return [word.lstrip("0") or "0" for word in words]


def are_near(first: list[str], second: list[str]) -> bool:
    """Whether two names' words are the same but for one slip of the keyboard.

    Another number, short word or initial makes another column: x2 and x3, pos_x and pos_y, height and weight.
    """
    a, b = "".join(first), "".join(second)
    if not a or abs(len(a) - len(b)) > 1 or [*filter(str.isdigit, first)] != [*filter(str.isdigit, second)]:
        return False
    if a == b:
        return True
    left, right = [word for word in first if word not in second], [word for word in second if word not in first]
    if not (left and right) or min(map(len, left + right)) < 3:
        return False
    start = len(os.path.commonprefix([a, b]))  # noqa: RUF071  # of letters, not of a path
    a, b = a[start:], b[start:]
    if a[:2] == b[1::-1] and a[2:] == b[2:]:
        return True
    is_one_edit = a[1:] == b[1:] or a[1:] == b or a == b[1:]
    return is_one_edit and left[0][0] == right[0][0] and max(map(len, left + right)) > 3


def _parsed(name: str, form: str) -> Any:
    """The label that this text is of, or else the text."""
    with contextlib.suppress(SyntaxError, TypeError, ValueError):
        label = _PARSERS[form](name[:_LONGEST_LABEL])
        hash(label)
        if str(label) == name:
            return label
    return str(name)


def to_section(names: Names) -> Section:
    """How to read each label from its name. One that cannot be, such as a pandas Period, is saved as text."""
    forms = [next((f for f in _PARSERS if _parsed(name, f) == label_of(name)), "text") for name in names or ()]
    return {"label_forms": np.array(forms, "S")} if {*forms} - {"text"} else {}


def from_section(section: Section, names: Names) -> Names:
    if not names or "label_forms" not in section:
        return names
    forms = take_words(section, "label_forms", [*_PARSERS], len(names))
    labels = [*map(_parsed, names, forms)]
    require(len({*labels}) == len(labels), "two of its columns have one label")
    return distinct_names(labels)
