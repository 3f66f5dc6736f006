"""Know a total, a subtotal or a row of means by its numbers. A label such as "Total" only lowers the proof needed."""

import re
from collections.abc import Container, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastbode._data.text.numbers import evident_mark, is_text, loose, read_numbers

from ..arrays import plain_floats, where
from .layout import Layout

_WORDS = (
    r"(?:grand |sub-?)?tota(?:l[es]?|al|ux)|(?:zwischen|gesamt)?summ[ae]|(?:ins)?gesamt|suma?|somme|итого|合計|合计"
    r"|overall|average|avg|mean|median?|mittelwert|moyenne|min(?:imum)?|max(?:imum)?|count|std|st[a-z. ]*dev[a-z]*"
)
_WORDED = rf"(?i)(?:^|[ (*])(?:{_WORDS})(?:$|[ :.)*])"
FOOTER_ROWS = 8
_STRETCH = 2048  # Rows searched at a time, since each subtotal changes what the next one must match.
_NEIGHBOURS = 200
_PROOF = 7.0  # In nats. An ordinary row matches so well less than once in some thousands.
_HINT = 3.0  # What a telling word, a lacking label or a subtotal further up is worth.


class _Labels(NamedTuple):
    """What a row's text says about it."""

    new: set[str]  # The cells that no row of data above has had.
    is_worded: bool  # It has a word such as "Total",
    is_named: bool  # in a cell that no row of data shares.
    is_bare: bool  # It lacks a label that other rows have.
    has_level: bool


class Totals:
    """Follows a table block by block. A tally is [3, column]: the sum, the count of numbers, and of those not 0."""

    def __init__(self, layout: Layout, decimal: str | None, levels: Container[str]) -> None:
        self._numeric, self._decimal, self._levels = layout.numeric, decimal, levels
        self._marks = dict.fromkeys(self._numeric, "," if layout.delimiter == ";" else ".")
        # Of the data since the top, since the last summary, and since the last summary that followed another.
        self._tallies = np.zeros((3, 3, len(self._numeric)))
        self._labels: set[str] = set()  # Those that only summaries have had.
        self._is_first, self._has_any = True, False

    def find(self, cells: Sequence[pa.Array], is_last: bool) -> list[int]:
        """The summaries among a block's rows, which hold no notes."""
        if not (n_rows := len(cells[0])) or not self._numeric:
            return []
        self._cells, self._found, self._closing = cells, list[int](), n_rows - FOOTER_ROWS * is_last
        self._values = values = np.stack([self._numbers(j) for j in self._numeric], axis=1)
        terms = np.stack([np.nan_to_num(values), values == values, np.abs(values) > 0], axis=1)
        is_suspect, start = np.arange(n_rows) >= self._closing, 0
        for j in {0, *range(len(cells))} - {*self._numeric} or {0}:
            worded = where(pc.match_substring_regex(cells[j], _WORDED))
            is_suspect[worded] |= 7 * len(worded) < n_rows  # More would be a level's rows, and slow to look at.
        if self._is_first and self._take(0, terms[None, 1:].sum(axis=1)):  # A total may lead its rows.
            start = 1
        self._is_first = False
        while start < n_rows:
            part = slice(start, start + _STRETCH)
            above = np.cumsum(terms[part], axis=0) - terms[part]
            miss = np.abs(values[part] - above[:, 0] - self._tallies[:2, None, 0])
            is_near = (miss < 0.05 * np.abs(values[part])).any(axis=(0, 2)) | is_suspect[part]
            is_near[0] |= start - 1 in self._found[-1:]
            for k in np.flatnonzero(is_near).tolist():
                if self._take(start + k, self._tallies + above[k]):
                    self._tallies += above[k]
                    self._tallies[1 : 3 if start + k - 1 in self._found[-2:] else 2] = 0
                    self._has_any, start = True, start + k + 1
                    break
            else:
                self._tallies += terms[part].sum(axis=0)
                start += _STRETCH
        return self._found

    def _numbers(self, j: int) -> np.ndarray:
        cells = self._cells[j]
        mark = self._marks[j] = self._decimal or evident_mark(cells[-_NEIGHBOURS:]) or self._marks[j]
        if mark != "." or (values := plain_floats(cells)) is None:
            values = read_numbers(cells, mark)[0]
        return np.where(np.abs(values) < 1e100, values, np.nan)

    def _is_heading(self, i: int) -> bool:
        """Whether a closing row starts with nothing but a telling word, which no other row has there."""
        if not max(self._closing, 0) <= i < len(self._values):
            return False
        cell = (column := self._cells[0])[i]
        is_word = re.fullmatch(rf"(?:{_WORDS})[.:]?", label := loose(cell.as_py()))
        return bool(is_word) and label not in self._levels and len(where(pc.equal(column, cell))) == 1

    def _read_labels(self, i: int, usual: int) -> _Labels:
        new, is_worded, is_named, is_bare, has_level = set[str](), False, False, False, False
        for j, column in enumerate(self._cells):
            cell = column[i].as_py()
            is_bare |= j not in self._numeric and not cell.strip() and bool(column[usual].as_py().strip())
            if not is_text(cell):
                continue
            same = where(pc.equal(column, column[i]))
            is_sure = loose(cell) in self._levels or len(same) > max(3, 0.3 * len(column))
            if not is_sure and re.search(_WORDED, cell):
                is_worded, is_named = True, is_named or len(same) == 1 or cell in self._labels
            if is_sure or (same[0] < i and cell not in self._labels):
                has_level = True
            else:
                new.add(cell)
        return _Labels(new, is_worded, is_named, is_bare, has_level)

    def _take(self, i: int, tallies: np.ndarray) -> bool:
        """Whether row `i` is a summary, in which case it is remembered."""
        near = range(max(0, i - _NEIGHBOURS), i) or range(1, min(_NEIGHBOURS, len(self._values)))
        if not (others := sorted({*near} - {*self._found[-_NEIGHBOURS:]})):
            return False
        new, is_worded, is_named, is_bare, has_level = self._read_labels(i, others[0])
        is_odd = bool(new) or is_worded or is_bare
        if has_level and not is_odd:
            return False
        n_hints = is_worded + is_bare + (self._has_any and is_odd)
        is_after = i >= self._closing or i - 1 in self._found[-1:]  # Means come only after what they describe.
        may_average = is_after and (is_named if is_worded else is_bare or not has_level)
        proof, share, is_huge = _match(
            self._values[i], self._values[others], tallies, is_worded, n_hints > 0, may_average
        )
        is_proven = proof > max(_PROOF - _HINT * n_hints, 1) and (share > 0.5 or is_huge)
        is_likely = is_named and (is_huge or (is_after and share >= 0.5))
        # Medians and the like match nothing, but come in runs, or stand where no level would.
        is_heading = self._is_heading(i) and (
            is_bare or 0 in self._numeric or self._is_heading(i - 1) or self._is_heading(i + 1)
        )
        if is_summary := is_proven or is_likely or is_heading:
            self._found.append(i)
            self._labels |= new
        return is_summary


def _match(
    row: np.ndarray, others: np.ndarray, tallies: np.ndarray, is_worded: bool, is_hinted: bool, may_average: bool
) -> tuple[float, float, bool]:
    """How well a row's numbers match the sums or the means of the best of `tallies`.

    Returns the evidence against chance in nats, the share of numbers that match, and whether one is of a sum's size.
    """
    is_used = ~np.isnan(row) & ~np.isnan(others).all(axis=0)
    if not is_used.any():
        return 0, 0, False
    row, others, (sums, counts, n_terms) = row[is_used], others[:, is_used], tallies[..., is_used].swapaxes(0, 1)
    both, counts = np.vstack([others, row]), np.maximum(counts, 1)
    steps = 0.1 ** np.sum([np.abs(both.round(digits) - both) > 1e-13 * np.abs(both) for digits in range(12)], axis=0)
    step, own, size, centre = steps.min(axis=0), steps[-1], np.abs(row), np.nanmedian(others, axis=0)
    spread = np.nanmean(np.abs(both - centre), axis=0) + step

    def surprise(miss: np.ndarray, scale: np.ndarray) -> np.ndarray:
        """Of an ordinary cell that lands so close, if cells have a Cauchy's tails; less a toll for trying each."""
        return np.log(np.pi * (scale + (row - centre) ** 2 / scale) / np.maximum(2 * miss, step)) - 1.5

    # The total may have been rounded to three digits, and the rows after they were added up.
    miss = np.abs(row - sums)
    is_match = miss <= 0.005 * size + is_hinted * np.minimum(own + 1.5 * step * np.sqrt(counts), 0.05 * size)
    # A copy of a row, a sum of two, and each term of a series that doubles are common enough in data.
    is_new, doubles = (size > 0) & (others != row).all(axis=0), np.abs(row - 2 * others[-1]) < 0.01 * size
    is_telling = (size > 0) if is_worded else is_new & (n_terms >= 3) & ~doubles
    proofs = surprise(miss, np.maximum(spread, size / (2 * counts))) * (is_match & is_telling)
    if may_average:
        miss = np.abs(row - sums / counts)
        is_mean = miss <= own / 2 + step / (2 * np.sqrt(counts)) + 1e-6 * size
        is_telling = is_mean & is_new & (counts >= 3) & (miss <= 0.1 * size)
        proofs, is_match = np.maximum(proofs, surprise(miss, spread) * is_telling), is_match | is_mean
    proofs = np.where(is_match, proofs.clip(0), np.log(0.5)).sum(axis=1)
    is_huge = (size > 2 * np.nanmax(np.abs(others), axis=0)) & (2 * size > np.abs(sums))
    return proofs.max(), is_match.mean(axis=1).max(), is_huge.any() and len(others) >= 5
