"""Numbers as people write them: either decimal mark, grouped digits, currency signs, gaps."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from decimal import Decimal
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .form import Form

LONG = r"-?(9\d{15}|\d{17,})"  # Float64 holds every whole number up to 2**53, which is just over 9e15.
# As a number, a code would lose its first zeros, its last digits, or the plus of a telephone number.
CODE = rf"""^\s*(=?["'])?(0\d+|\+\d[\d ]{{7,}}|{LONG})"?\s*$"""
MISSING = frozenset(
    {"", "na", "n/a", "n.a.", "nan", "-nan", "null", "none", "nil", "<na>", "#n/a", "\\n", "missing"}
    | {"?", ".", "-", "--", "\u2013", "\u2014", "#div/0!", "#value!", "#num!", "#ref!", "#null!", "#name?"}
)
_FULL_WIDTH = {code + 0xFEE0: code for code in range(0x21, 0x7F)}
_SPELLINGS = _FULL_WIDTH | str.maketrans("\u2212\u2013\xa0\u202f\u2009\u2019", "--   '")
_SIGNS, _CODES = r"[A-Z]{0,2}\$|[€£¥₹₩₽₺₪]", "USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|SEK|NOK|DKK|PLN|CZK|kr|zł|Kč"
_CURRENCY = re.compile(rf"^([+(-]?)(?:(?:{_SIGNS}) *|(?:{_CODES}) +)|(?: ?(?:{_SIGNS})| (?:{_CODES}))(?=[)-]?$)")
_UNIT = f"%|{_SIGNS}|{_CODES}"
_SAME_UNITS = (("$", "US$", "USD"), ("€", "EUR"), ("£", "GBP"))
# Fortran writes D for E, and drops the letter from an exponent of three digits.
_FORTRAN = re.compile(r"^([+-]?(?:\d*\.\d+|\d+\.|\d+(?=[dD][+-])))(?:[dD]|(?<=\.\d\d|\d{3})(?=[+-][1-3]\d\d$))(?=.)")
_INFINITY = re.compile(r"[+-]?inf(inity)?", re.IGNORECASE)
_PARTS = re.compile(r"([^\d.,]{0,6})(\d(?:[\d.,'\u2019\s]*\d)?)([^\d.,]{0,6})")
_ENOUGH = 10  # different cells, to show a column's habits


def _grammar(mark: str, group: str) -> re.Pattern[str]:
    grouped = rf"[1-9]\d{{0,2}}(?P<group>[{group} '])\d{{3}}(?:(?P=group)\d{{3}})*"
    lakhs = r"|[1-9]\d?(?:,\d\d)+,\d{3}" if group == "," else ""
    return re.compile(rf"[+-]?(?:(?:\d+|{grouped}{lakhs})(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][+-]?\d+)?")


_GRAMMARS = {".": _grammar(".", ","), ",": _grammar(",", ".")}
_TO_PYTHON = {".": str.maketrans("", "", ", '"), ",": str.maketrans(",", ".", ". '")}


def loose(text: str) -> str:
    """The same for names that differ only in case or spacing."""
    return " ".join(unicodedata.normalize("NFC", text).casefold().lstrip("'").split())


def is_missing(cell: str) -> bool:
    return cell.strip().lower() in MISSING or cell == "NaT"


def bare(cell: str) -> str:
    """Without blanks, or the marks that keep a spreadsheet from changing a cell."""
    return re.sub(r"""^="(.*)"$|^'(?=[=+@-]|\d+$)""", r"\1", cell.strip())


def parse_number(cell: str, mark: str) -> float | None:
    """Return the cell's value when `mark` is the decimal mark, or None if it is not a number."""
    text = cell.translate(_SPELLINGS).strip().removeprefix("'")
    if text.startswith('="') and text.endswith('"'):  # How exports stop Excel from reformatting a number.
        text = text[2:-1]
    text, is_money = _CURRENCY.subn(r"\1", text, count=1)
    if is_money and text == "-":  # The zero of a spreadsheet's accounting format.
        return 0.0
    if text.startswith("(") and text.endswith(")"):
        text = "-" + text[1:-1]
    elif text.endswith("-"):
        text = "-" + text[:-1]
    divisor = 100 if text.endswith("%") else 1
    if _GRAMMARS[mark].fullmatch(text := _FORTRAN.sub(r"\1e", text.removesuffix("%").rstrip())):
        return float(text.translate(_TO_PYTHON[mark])) / divisor
    return float(text) if _INFINITY.fullmatch(text) else None


@lru_cache(1 << 12)  # The search for a layout asks about the same cells again and again.
def is_number(cell: str) -> bool:
    return parse_number(cell, ".") is not None or parse_number(cell, ",") is not None


def is_text(cell: str) -> bool:
    return not is_missing(cell) and not is_number(cell)


def _matching(cells: Any, pattern: str) -> NDArray[np.bool_]:
    import pyarrow.compute as pc

    return np.from_dlpack(pc.match_substring_regex(cells, pattern).cast("uint8")).astype(bool)


def _marked(cells: Any) -> Iterator[tuple[int, str]]:
    return ((i, cells[i].as_py()) for i in np.flatnonzero(_matching(cells, "[.,]")).tolist())


def evident_mark(cells: Any) -> str:
    """Return the decimal mark that cells with a point or comma prove, unless they are mostly text."""
    votes = {".": 0, ",": 0}
    texts = 0
    for _, cell in _marked(cells):
        marks = [mark for mark in votes if parse_number(cell, mark) is not None]
        texts += not marks and not is_missing(cell)
        if len(marks) == 1:
            votes[marks[0]] += 1
        if texts + sum(votes.values()) >= 200:
            break
    best = max(votes, key=votes.__getitem__)
    return best if votes[best] > texts else ""


def borrowed_mark(
    cells: Any, elsewhere: Callable[[], Collection[str]], usual: str = ".", typical: float = 0, is_whole: bool = False
) -> tuple[str, int | None, bool]:
    """For a column whose cells prove no decimal mark: the likeliest, a cell that it changes, and whether it is sure.

    `elsewhere` gives the marks of the other columns, and `usual` suits the delimiter. A model's column has numbers of
    a `typical` size, and may have only whole ones.
    """
    unclear: dict[str, tuple[int, float, float]] = {}
    for i, cell in _marked(cells):
        if (point := parse_number(cell, ".")) and (comma := parse_number(cell, ",")) and point != comma:
            unclear.setdefault(cell, (i, point, comma))
        if len(unclear) == 200:
            break
    if not unclear:
        return "", None, True
    cell, (places, *readings) = next(iter(unclear)), np.transpose([*unclear.values()])
    others, place = {*elsewhere()} - {""}, int(places[0])
    written, grouping = (".", ",") if "." in cell else (",", ".")
    suited = [
        mark
        for mark, values in zip(".,", readings, strict=True)
        if not (is_whole and (values % 1).any()) and (not typical or 0.05 < np.median(abs(values)) / abs(typical) < 20)
    ]
    if len(suited) == 1:
        return suited[0], place, others != {*".,"} - {*suited}
    has_whole = _matching(cells, r"^[^.,]*\d[^.,]*$").any()
    if (
        not others
        and written == ","
        and (re.search(r"(?<!R)\$|[£¥₹]", cell) or (has_whole and len(unclear) >= 3 * _ENOUGH))
    ):
        return grouping, place, True  # Decimals that drop their last zeros would not all be three.
    mark = next(iter(others)) if len(others) == 1 else "."
    if mark != written:  # One odd cell elsewhere, such as a list "3,4", must not multiply this column by a thousand.
        return mark, place, others == {usual}
    # Three decimals in every cell are ordinary, but not in money. Beside whole numbers, 1.013 may well be a thousand.
    is_ordinary = not has_whole and not _CURRENCY.search(cell.translate(_SPELLINGS).strip())
    return mark, place, (len(others) == 1 or (mark == usual and is_ordinary)) and not is_whole


def read_numbers(cells: Any, mark: str, has_trailing: bool = False) -> tuple[NDArray[Any], NDArray[Any]]:
    """The values in an Arrow array of text, with NaN for the rest, and the places of the text that marks no gap.

    Arrow converts the plain numbers, and `parse_number` each other spelling once.
    """
    import pyarrow.compute as pc

    is_plain = pc.match_substring_regex(cells, rf"^-?\d+([{mark}]\d*)?([eE][+-]?\d+)?$")
    values, is_odd = np.empty(len(cells)), np.from_dlpack(is_plain.cast("uint8")) == 0
    if len(plain := cells.filter(is_plain)):
        values[~is_odd] = np.from_dlpack(pc.replace_substring(plain, ",", ".").cast("float64"))
    others = cells.filter(pc.invert(is_plain)).to_pylist()
    parsed = {cell: parse_number(cell, mark) for cell in set(others)}
    dashed = [cell for cell, value in parsed.items() if value is not None and cell.rstrip().endswith("-")]
    if not has_trailing and len(dashed) == 1 and dashed[0].strip()[:-1].isdecimal():
        parsed[dashed[0]] = None  # Ledgers write 2.50- for -2.5, but a lone 2- may be a grade or a cut range.
    values[is_odd] = np.array([parsed[cell] for cell in others], float)
    is_stray = [parsed[cell] is None and not is_missing(cell) for cell in others]
    return values, np.flatnonzero(is_odd)[np.array(is_stray, bool)]


def unit_of(cells: Any, values: NDArray[Any], known: str = "") -> tuple[str, int | None]:
    """A column's currency or percent sign, unless the text `known` has one, and a cell that is in another unit.

    Among percentages, 0.4 is a fraction, but 40 may lack its sign.
    """
    has_unit = _matching(cells, _UNIT) & np.isfinite(values)
    if not (found := re.search(_UNIT, f"{known} {cells[int(has_unit.argmax())] if has_unit.any() else ''}")):
        return "", None
    names = next((names for names in _SAME_UNITS if found[0] in names), (found[0],))
    is_odd = has_unit | (found[0] == "%") & (abs(values) > 1)
    is_odd &= ~_matching(cells, f"(^|[^A-Z])({'|'.join(map(re.escape, names))})")
    return found[0], int(is_odd.argmax()) if is_odd.any() else None


def form_of(cells: Any, values: NDArray[Any], mark: str) -> Form:
    """How an Arrow array of text writes its `values`."""
    rows = np.flatnonzero(np.isfinite(values))
    picks = {*rows[:: len(rows) // 500 + 1].tolist(), *np.flatnonzero(values < 0)[:9].tolist()}
    picks |= {int(rows[abs(values[rows]).argmax()])} if len(rows) else set()
    some = {bare(cells[row].as_py()): values[row] for row in sorted(picks)}
    found = [(match, value) for cell, value in some.items() if (match := _PARTS.fullmatch(cell))]
    if not found:
        return Form(mark=mark)

    def commonest(texts: Iterable[str]) -> str:
        return next(iter(Counter(texts).most_common(1)), ("",))[0]

    negative = commonest(f"{match[1]}#{match[3]}" for match, value in found if value < 0)
    pattern = commonest(f"{match[1]}#{match[3]}" for match, value in found if value >= 0)
    pattern = pattern or re.sub("[-()\u2212\u2013]", "", negative)
    wholes, _, decimals = zip(*(match[2].partition(mark or ".") for match, _ in found), strict=True)
    group = commonest(whole[-4].strip("0123456789") for whole in wholes if len(whole) > 3)
    fewest, shown = min(*map(len, decimals), 20), values[rows] * (100 if "%" in pattern else 1)
    is_fixed = fewest and len(some) > 1 and len({*map(len, decimals)}) == 1
    tries = range(fewest, 12) if is_fixed or len(some) >= _ENOUGH else ()
    with np.errstate(over="ignore"):
        most = next((n for n in tries if np.allclose(shown.round(n), shown, rtol=1e-15, atol=0)), -1)
    return Form(pattern, negative, mark, group, "", fewest, most)


def write_numbers(values: NDArray[Any], form: Form) -> list[str | None]:
    pattern, marks = form.pattern or "#", str.maketrans({",": form.group, ".": form.mark or "."})

    def spelled(value: Any) -> str:
        number = Decimal(f"{100 * value:.15g}" if "%" in pattern else str(value))
        if not number.is_finite() or (number and abs(number.adjusted()) > 20):
            return str(value).translate(marks)
        own = -int(number.normalize().as_tuple().exponent)
        size = max(form.fewest_decimals, own if form.most_decimals < 0 else min(own, form.most_decimals))
        digits = f"{abs(number):,.{size}f}"
        around = (form.negative or f"-{pattern.lstrip('+')}") if value < 0 and digits.strip("0.") else pattern
        return around.replace("#", digits.translate(marks))

    return [spelled(value) if value == value else None for value in values]
