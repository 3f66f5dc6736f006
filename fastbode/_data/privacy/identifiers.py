"""Recognise columns that say who a row is of, and label the rows by them."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastbode_kernels.layout import Integers

from ..io.cells import Cells

_LOOK = 200  # distinct values
_PERSONAL_SHARE = 0.2  # of them. The others may be "none", "ask at the desk" and the like.
_ADDRESS = re.compile(r"[\w.+-]@[\w-]+\.[a-z]{2}", re.I)
_IBAN = re.compile(r"[A-Z]{2}\d\d ?[A-Z\d]{4}( ?[A-Z\d]){3,}( ?\d){4}[ A-Z\d]*")
# A lone hyphen between two numbers is a range, such as 10000-19999, unless they start as no number does.
_PHONE = re.compile(
    r"(tel\.?:? ?)?(?=[+(0]|\d+$|\d+\D+\d+\D|\d{3}-\d{7})\+?(\(?\d+\)?[ ./-]?)++( ?(x|ext\.?) ?\d+)?", re.I
)
_SHORT = re.compile(r"[2-9]\d\d-(?!\d\d(00|99))\d{4}|\d\d( \d\d){3}|(acct?|cust?)[ #-]?\d{6,}", re.I)
_BAND = re.compile(r"\d{1,3}([ .]\d{3})+ ?- ?\d{1,3}([ .]\d{3})+")
_FEWEST_DIGITS = 9
_EPOCHS = 7e8, 2e9  # in seconds, 1992 to 2033
_BELL = 0.4  # the quartiles' distance over the range: 0.5 for numbers handed out evenly, and at most 0.35 for amounts
LARGEST_SHARE = 0.05  # of the rows. A value with more is a stand-in such as "none", and nobody's own.


def _is_personal(level: Any) -> bool:
    """Whether a level is an e-mail address, or a phone or account number."""
    level = int(level) if isinstance(level, float) and level.is_integer() else level
    text = str(level).strip()[:200] if isinstance(level, str | int) else ""
    if _ADDRESS.search(text) or _IBAN.fullmatch(text) or _SHORT.fullmatch(text):
        return True
    is_long = sum(map(str.isdigit, text)) >= _FEWEST_DIGITS and text.count("/") < 2
    return is_long and bool(_PHONE.fullmatch(text)) and not _BAND.fullmatch(text)


def has_address(level: Any) -> bool:
    return isinstance(level, str) and "@" in level and bool(_ADDRESS.search(level[:1000]))


def _are_barcodes(values: Sequence[Any]) -> bool:
    """Products' numbers have 12 to 14 digits, of which the last is a check."""

    def is_one(digits: str) -> bool:
        weighted = (int(digit) * (1 + 2 * (place % 2)) for place, digit in enumerate(reversed(digits)))
        return digits.isascii() and digits.isdecimal() and 11 <= len(digits) <= 14 and sum(weighted) % 10 == 0

    return sum(is_one(str(value).strip().removesuffix(".0")) for value in values) > 0.9 * len(values)


def are_contacts(cells: Cells) -> bool:
    """Whether a category's levels are e-mail addresses, or phone or account numbers."""
    values = cells.used().values
    some = values[:: len(values) // _LOOK + 1].tolist()
    return sum(map(_is_personal, some)) > _PERSONAL_SHARE * len(some) and not _are_barcodes(some)


def are_account_numbers(numbers: NDArray[np.number]) -> bool:
    """Whether a column's whole numbers are long, and are not times from 1970, barcodes or plainly amounts."""
    numbers = np.asarray(numbers[:: len(numbers) // 100_000 + 1], np.float64)
    if not np.any(numbers >= 10 ** (_FEWEST_DIGITS - 1)):
        return False
    values = np.unique(numbers := numbers[numbers == numbers])
    repeats, lengths = len(numbers) / len(values), np.log10(np.maximum(values, 1)).astype(np.intp) + 1
    length = int(np.bincount(lengths).argmax())
    if length < _FEWEST_DIGITS or np.mean(lengths == length) < 0.7 or len(values := values[lengths >= length - 1]) < 3:
        return False
    if (length < 16 and np.mean(values % 100 == 0) > 0.3) or _are_barcodes(values[:_LOOK].tolist()):
        return False
    for unit in (1, 1e3, 1e6, 1e9):  # moments seldom repeat, unless they are close together
        is_epoch = _EPOCHS[0] < values[0] / unit and values[-1] / unit < _EPOCHS[1]
        if is_epoch and (repeats < 4 or np.ptp(values) < 100 * unit * len(values)):
            return False
    if values[-1] > 2**53:  # no amount is exact to so many digits
        return True
    if repeats < 1.5 and max(np.mean(np.diff(numbers) >= 0), np.mean(np.diff(numbers) <= 0)) > 0.8:
        return False  # a series that grows
    # Amounts rise smoothly to a peak. Numbers that were handed out are even, or come in blocks.
    gaps = np.diff(values[len(values) // 4 : len(values) - len(values) // 4])
    return not (len(gaps) >= 10 and gaps.sum() < _BELL * np.ptp(values) and np.median(gaps) > 0.3 * gaps.mean())


def label_people(columns: Sequence[Cells]) -> Integers | None:
    """Rows that share an identifier's value share a label. None if no rows do."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    found = None
    for cells in sorted((own.distinct() for own in columns), key=lambda own: len(own.values)):
        codes = cells.spread(np.arange(len(cells.values)), -1) + 1
        rows, counts = np.arange(len(codes)), np.bincount(codes)
        most = max(LARGEST_SHARE * len(rows), 2 * np.median(counts[1:]) if len(counts) > 10 else 0)
        is_shared = (codes > 0) & (counts[codes] > 1) & (counts[codes] <= most)
        if not is_shared.any():
            continue
        labels = np.where(is_shared, len(rows) + codes, rows)
        if found is not None:
            size = 2 * len(rows) + 1
            ordering = coo_array((np.ones(len(rows)), (found, size + labels)), shape=(2 * size,) * 2)
            labels = np.unique(connected_components(ordering)[1][found], return_inverse=True)[1]
        if found is None or np.bincount(labels).max() <= most:  # buyers and sellers would join everyone
            found = labels
    return found
