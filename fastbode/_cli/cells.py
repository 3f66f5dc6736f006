"""Numbers as people write them: either decimal mark, grouped digits, currency signs, gaps."""

import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache

MISSING = frozenset(
    {"", "na", "n/a", "n.a.", "nan", "-nan", "null", "none", "nil", "<na>", "#n/a", "\\n", "missing"}
    | {"?", ".", "-", "--", "\u2013", "\u2014", "#div/0!", "#value!", "#num!", "#ref!", "#null!", "#name?"}
)
_FULL_WIDTH = {code + 0xFEE0: code for code in range(0x21, 0x7F)}
_SPELLINGS = _FULL_WIDTH | str.maketrans("\u2212\u2013\xa0\u202f\u2009\u2019", "--   '")
_CURRENCY = re.compile(r"^([+-]?)[$€£¥₹] ?| ?[$€£¥₹]$")
# Fortran writes D for E, and drops the letter from an exponent of three digits.
_FORTRAN = re.compile(r"^([+-]?(?:\d*\.\d+|\d+\.|\d+(?=[dD][+-])))(?:[dD]|(?<=\.\d\d|\d{3})(?=[+-][1-3]\d\d$))(?=.)")
_INFINITY = re.compile(r"[+-]?inf(inity)?", re.IGNORECASE)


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
    return cell.strip().lower() in MISSING


def parse_number(cell: str, mark: str) -> float | None:
    """Return the cell's value when `mark` is the decimal mark, or None if it is not a number."""
    text = cell.translate(_SPELLINGS).strip().removeprefix("'")
    if text.startswith('="') and text.endswith('"'):  # How exports stop Excel from reformatting a number.
        text = text[2:-1]
    if text.startswith("(") and text.endswith(")"):
        text = "-" + text[1:-1]
    elif text.endswith("-"):
        text = "-" + text[:-1]
    divisor = 100 if text.endswith("%") else 1
    text = _CURRENCY.sub(r"\1", text.removesuffix("%").rstrip(), count=1)
    if _GRAMMARS[mark].fullmatch(text := _FORTRAN.sub(r"\1e", text)):
        return float(text.translate(_TO_PYTHON[mark])) / divisor
    return float(text) if _INFINITY.fullmatch(text) else None


@lru_cache(1 << 12)  # The search for a layout asks about the same cells again and again.
def is_number(cell: str) -> bool:
    return parse_number(cell, ".") is not None or parse_number(cell, ",") is not None


def is_text(cell: str) -> bool:
    return not is_missing(cell) and not is_number(cell)


def is_ambiguous(cell: str) -> bool:
    """Whether the value depends on the decimal mark, as that of 1,234 does."""
    point, comma = parse_number(cell, "."), parse_number(cell, ",")
    return point is not None and comma is not None and point != comma


def evident_mark(cells: Iterable[str]) -> str | None:
    """Return the decimal mark that cells with a point or comma prove, unless they are mostly text."""
    votes = {".": 0, ",": 0}
    texts = 0
    for cell in cells:
        marks = [mark for mark in votes if parse_number(cell, mark) is not None]
        texts += not marks and not is_missing(cell)
        if len(marks) == 1:
            votes[marks[0]] += 1
        if texts + sum(votes.values()) >= 200:
            break
    best = max(votes, key=votes.__getitem__)
    return best if votes[best] > texts else None
