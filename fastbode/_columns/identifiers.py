"""Recognise columns that say who a row is of, and label the rows by them."""

import re
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from fastbode_kernels.layout import Integers

from .cells import Cells

_LOOK = 200  # distinct values
_PERSONAL_SHARE = 0.2  # of them. The others may be "none", "ask at the desk" and the like.
_ADDRESS = re.compile(r"[\w.+-]@[\w-]+\.[a-z]{2}", re.I)
_IBAN = re.compile(r"[A-Z]{2}\d\d ?[A-Z\d]{4}( ?[A-Z\d]){3,}( ?\d){4}[ A-Z\d]*")
# A lone hyphen between two numbers is a range, such as 10000-19999, unless they start as no number does.
_PHONE = re.compile(
    r"(tel\.?:? ?)?(?=[+(0]|\d+$|\d+\D+\d+\D|\d{3}-\d{7})\+?(\(?\d+\)?[ ./-]?)++( ?(x|ext\.?) ?\d+)?", re.I
)
_LOCAL_PHONE = re.compile(r"[2-9]\d\d-(?!\d\d(00|99))\d{4}")
_FEWEST_DIGITS = 9
_EPOCHS = 6e8, 2.2e9  # in seconds, 1989 to 2039
_BELL = 0.4  # the quartiles' distance over the range: 0.5 for numbers handed out evenly, and at most 0.35 for amounts
LARGEST_SHARE = 0.05  # of the rows. A value with more is a stand-in such as "none", and nobody's own.


def _is_personal(text: str) -> bool:
    if _ADDRESS.search(text) or _IBAN.fullmatch(text) or _LOCAL_PHONE.fullmatch(text):
        return True
    return bool(_PHONE.fullmatch(text)) and sum(map(str.isdigit, text)) >= _FEWEST_DIGITS and text.count("/") < 2


def are_contacts(cells: Cells) -> bool:
    """Whether a category's levels are e-mail addresses, or phone or account numbers."""
    values = cells.used().values
    some = values[:: len(values) // _LOOK + 1].tolist()
    whole = (int(value) if isinstance(value, float) and value.is_integer() else value for value in some)
    texts = [str(value).strip()[:200] for value in whole if isinstance(value, str | int)]
    return sum(map(_is_personal, texts)) > _PERSONAL_SHARE * len(some)


def are_account_numbers(numbers: NDArray[np.number]) -> bool:
    """Whether whole numbers are long, and are neither times from 1970 nor plainly amounts."""
    numbers = np.asarray(numbers[:: len(numbers) // 20_000 + 1], np.float64)
    if not np.any(numbers >= 10 ** (_FEWEST_DIGITS - 1)):
        return False
    values = np.unique(numbers[numbers == numbers])
    lengths = np.log10(np.maximum(values, 1)).astype(np.intp) + 1
    length = int(np.bincount(lengths).argmax())
    if length < _FEWEST_DIGITS or np.mean(lengths >= length) < 0.8 or np.mean(lengths > length + 2) > 0.05:
        return False
    values = values[lengths == length]
    if len(values) < max(3, 0.7 * len(lengths)) or (length < 16 and np.mean(values % 100 == 0) > 0.3):
        return False
    if any(_EPOCHS[0] < values[0] / unit and values[-1] / unit < _EPOCHS[1] for unit in (1, 1e3, 1e6, 1e9)):
        return False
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
            links = coo_array((np.ones(len(rows)), (found, size + labels)), shape=(2 * size,) * 2)
            labels = np.unique(connected_components(links)[1][found], return_inverse=True)[1]
        if found is None or np.bincount(labels).max() <= most:  # buyers and sellers would join everyone
            found = labels
    return found
