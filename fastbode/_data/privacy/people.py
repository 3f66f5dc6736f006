"""Find the keys that stand for people, who have salaries and birth dates of their own as products have prices.

The cells of the two can look alike, so the headings decide where they can.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastbode_kernels.layout import Doubles

from ..codec import Codec
from ..grouping.copies import is_monotone
from ..resolution.dependence import fixed_by
from ..resolution.recording import FEW_VALUES

_SEARCHED = 10_000  # rows
_OWN = 0.5  # distinct values for each key
_MOST_VISITS = 20  # rows for each key, from which one is a thing's if no heading tells
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_SUFFIX = re.compile(r" ?(id|name)$| (no|nr|num|number|code|key)$")
_ROLE = re.compile(
    r"\b(emp(loyee)?|staff|worker|patient|cust(omer)?|client|member|student|pupil|user|person|respondent|subject"
    r"|participant|donor|child|player|driver|household|mrn)$"
)
_PERSON = re.compile(_ROLE.pattern + r"|birth|\b(born|dob|bday)\b")
_THING = re.compile(
    r"\b(price|cost|product|item|sku|shop|store|station|site|city|town|state|country|county|region|(zip|post)(code)?"
    r"|grade|job|route|model|device|sensor|firm|company|school|lat(itude)?)s?$|^(time|date|day|week|month|quarter|year)$"
)
_HINT = re.compile(r"\b(salary|wages?|income|pay|earnings|pension)\b|^(id|pid|name|who)$")


def _words(heading: Any) -> str:
    return " ".join(_WORD.findall(str(heading))).lower()


def _names_people(heading: Any, kind: str, n_visits: float) -> bool:
    """Whether a key is a person's by its heading alone. A bare "staff" may be a count, and "subject" a lesson."""
    role, n_suffixes = _SUFFIX.subn("", _words(heading))
    is_key = kind in ("category", "integer") if n_suffixes else kind == "category" and n_visits < 3 * _MOST_VISITS
    return is_key and bool(_ROLE.search(role))


def _are_people(headings: Sequence[Any], n_visits: float, has_several: bool, has_date: bool) -> bool:
    """From the headings of a key and of its own values, the rows for each key, and whether a code has several.

    A date or a year among several may be a birth's, in any language.
    """
    texts = [_SUFFIX.sub("", text) or text for text in map(_words, headings)]
    n_sure, n_things, n_hints = (sum(bool(sign.search(text)) for text in texts) for sign in (_PERSON, _THING, _HINT))
    if n_sure or n_things:
        return n_sure > 0
    return n_hints > 1 or (has_several and has_date) or n_visits < (3 if n_hints else has_several) * _MOST_VISITS


def _is_even(x: Doubles) -> bool:
    gaps = np.diff(np.unique(x[x == x]))
    return bool(np.mean(gaps < 1.2 * gaps.min()) > 0.7)


def find_people(rows: NDArray[Any], codec: Codec, weights: Doubles | None) -> Iterator[list[int]]:
    """The columns that repeat with a person, of which the first tells most of them apart."""
    places = np.arange(len(rows)) if weights is None else np.flatnonzero(weights)
    places = np.random.default_rng(0).choice(places, min(len(places), _SEARCHED), replace=False)
    few, kinds = np.asarray(rows[places], np.float64), codec.kinds
    sizes = [len(np.unique(x[x == x])) for x in few.T]
    many = [column for column, size in enumerate(sizes) if FEW_VALUES < size < 0.7 * len(few)]
    yield from ([key] for key in many if _names_people(codec.keys[key], kinds[key], len(rows) / sizes[key]))
    for key, fixed in fixed_by(few, many, many):
        own = [key, *(column for column in fixed if sizes[column] > _OWN * sizes[key])]
        ordered = few[np.unique(few[:, key], return_index=True)[1]]
        # What rises with the key is that in another unit, such as its log.
        secrets = [i for i in own[1:] if kinds[i] != "category" and not is_monotone(ordered[:, i])]
        is_series = any(kinds[i] == "time" and _is_even(few[:, i]) for i in own)
        has_code = any(kinds[i] == "category" or (kinds[i] == "integer" and _is_even(few[:, i])) for i in own)
        has_several = len(secrets) > 1 and has_code and not is_series
        has_date = any(
            kinds[i] == "time" or 1900 <= np.nanmin(few[:, i]) <= np.nanmax(few[:, i]) <= 2100 for i in secrets
        )
        if secrets and _are_people([codec.keys[i] for i in own], len(rows) / sizes[key], has_several, has_date):
            yield sorted(own, key=lambda column: -sizes[column])
