"""Turn a table's cells into the table model's values: by their look for a fit, and afterwards by the model's kinds."""

import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastbode._columns.field import Field
from fastbode._columns.recording import FEW_VALUES

from .arrays import where
from .blocks import Block
from .cells import is_missing, loose, parse_number
from .converter import Converter
from .output import note
from .sources import Table
from .times import is_time, proven_order, read_iso, read_times

_LONG = r"-?(9\d{15}|\d{17,})"  # Float64 holds every whole number up to 2**53, which is just over 9e15.
_CODE = rf"""^\s*(=?["'])?(0\d+|{_LONG})"?\s*$"""  # A number would lose its first zeros or its last digits.
_TRUTHS = {"true": True, "false": False}
_SYNONYMS = {"True": ("yes", "y", "t", 1.0), "False": ("no", "n", "f", 0.0)}


def _bare(cell: str) -> str:
    """Without blanks, or the marks that keep a spreadsheet from changing a cell."""
    return re.sub(r"""^="(.*)"$|^'(?=[=+@-]|\d+$)""", r"\1", cell.strip())


def _labels(cells: pa.Array) -> tuple[list[str], np.ndarray]:
    """The distinct cells, and each row's place among them."""
    coded = cells.dictionary_encode()
    return [_bare(cell) for cell in coded.dictionary.to_pylist()], np.from_dlpack(coded.indices)


def _gist(label: str) -> str:
    """The same for spellings of a level that differ in case, spacing, letter width or a closing period."""
    return loose(unicodedata.normalize("NFKC", label)).removesuffix(".")


def _keys(label: str) -> tuple[Any, ...]:
    """What a level answers to, from the most exact."""
    number = None if re.fullmatch(_LONG, label) else parse_number(label, ".")
    return label, _gist(label), parse_number(label, ",") if number is None and "," in label else number


class Values:
    """Reads `columns` of a table. Each column's decimal mark and order of dates hold from block to block."""

    def __init__(self, table: Table, columns: Sequence[int], fields: Sequence[Field] | None = None) -> None:
        self.table, self.columns, self._fields = table, columns, dict(zip(columns, fields or (), strict=False))
        numeric = [j for j in columns if not fields or _holds_numbers(self._fields[j])]
        self.convert = Converter(table, numeric)
        self.unseen: dict[int, str] = {}
        self._missing = {"", *(cell.strip() for cell in table.options.missing)}
        self._orders: dict[int, str | None] = {}
        self._markers: set[str] = set()  # What stands for a gap in the columns that are not text.
        for j, field in self._fields.items():  # A duration's cells are counts of its unit.
            own = table.declared.get(j, pa.null())
            if pa.types.is_duration(own) and field.dtype.is_time and own != (wanted := field.dtype.arrow()):
                raise ValueError(f"{table.label}: column {table.names[j]!r} is a {own}, where the model has a {wanted}")
        self._known = {j: _spellings(field) for j, field in self._fields.items() if field.kind == "category"}

    def _is_gap(self, label: str) -> bool:
        return label in self._missing or is_missing(label) or label == "NaT"

    def describe(self, block: Block, j: int, row: int) -> str:
        place = f"{self.table.label}: {self.table.unit} {block.positions[row]}"
        return f"{place} has {block.cells[j][row].as_py()[:40]!r} in column {self.table.filled_names[j]!r}"

    def _times(self, block: Block, j: int) -> tuple[pa.Array, np.ndarray]:
        """The times, and the rows that hold something else."""
        cells = block.cells[j]
        if not self.table.options.missing and (times := read_iso(pc.if_else(pc.equal(cells, ""), None, cells))):
            return times, np.empty(0, np.intp)
        labels, codes = _labels(cells)
        labels = ["" if self._is_gap(label) else label for label in labels]
        order = self.table.options.date_order or self._orders.get(j) or proven_order(labels)

        def refuse(i: int, why: str) -> Exception:
            return ValueError(f"{self.describe(block, j, int(np.argmax(codes == i)))}, {why}")

        if (times := read_iso(pa.array([label or None for label in labels], pa.string()))) is None:
            times = read_times(labels, order, refuse)
            i = pc.index(times.is_valid(), True).as_py()
            if j not in self._orders and i >= 0 and str(times[i]) != labels[i]:
                note(refuse(i, f"which is read as {times[i]}"))
            self._orders[j] = order
        is_stray = times.is_null().to_numpy(zero_copy_only=False) & np.array(list(map(bool, labels)))
        return times.take(codes), np.flatnonzero(is_stray[codes])

    def _levels(self, block: Block, j: int) -> pa.Array:
        (labels, codes), known, found = _labels(block.cells[j]), self._known[j], list[str | None]()
        for i, label in enumerate(labels):
            level = next((own[key] for own, key in zip(known, _keys(label), strict=True) if own.get(key)), None)
            if label in self._missing or (level is None and self._is_gap(label)):
                found.append(None)
                continue
            if level is None and j not in self.unseen:
                self.unseen[j] = self.describe(block, j, int(np.argmax(codes == i)))
            found.append(level or label)
        return pa.array(found, pa.string()).take(codes)

    def read(self, block: Block) -> tuple[list[pa.Array], dict[int, str]]:
        """The model's columns, and by row, a cell that is not of its column's kind."""
        numbers = dict(zip(self.convert.columns, self.convert(block).T, strict=True))
        arrays, faults = [], dict[int, str]()
        if self.convert.doubts:
            raise ValueError(next(iter(self.convert.doubts.values())))
        for j, field in self._fields.items():
            if j in numbers:
                array = pa.array(numbers[j], from_pandas=True)
                strays = np.r_[self.convert.strays[j], np.flatnonzero(np.isinf(numbers[j]))]
                if field.dtype.is_time:
                    array = array.cast(pa.int64(), safe=False).cast(field.dtype.arrow())
            elif field.dtype.is_time:
                array, strays = self._times(block, j)
            else:
                array, strays = self._levels(block, j), np.empty(0, np.intp)
            arrays.append(array)
            what = "a finite number" if j in numbers else "a time"
            faults |= {row: f"{self.describe(block, j, row)}, which is not {what}" for row in strays.tolist()}
        return arrays, faults

    def learn(self, block: Block, kinds: Mapping[int, str]) -> list[pa.Array]:
        """Each column in the type that its cells suggest, or that its kind needs."""
        found = {}
        for j, numbers in zip(self.columns, self.convert(block).T, strict=True):
            found[j] = array = self._typed(block, j, numbers, kinds.get(j))
            if array is not None and 0 < array.null_count < len(array):
                self._markers.update(_labels(block.cells[j].filter(array.is_null()))[0])
        return [self._text(block, j, kinds.get(j)) if array is None else array for j, array in found.items()]

    def _typed(self, block: Block, j: int, numbers: np.ndarray, kind: str | None) -> pa.Array | None:
        """Numbers, times or booleans; None for text."""
        cells, strays, declared = block.cells[j], self.convert.strays[j], self.table.declared.get(j, pa.null())
        if kind == "ignore":
            return pa.nulls(len(cells))
        is_forced, is_number = kind in ("real", "integer"), ~np.isnan(numbers)
        if not is_forced and kind != "time":
            is_code = not pa.types.is_integer(declared) and len(where(pc.match_substring_regex(cells, _CODE)))
            if is_code or pa.types.is_dictionary(declared):
                return None
        if kind != "time" and (is_forced or is_number.any() or not len(strays)):
            if len(strays) and (is_forced or (not kind and _are_slips(cells, is_number, strays))):
                fix = "check --decimal, name it with --missing, or give the column a kind with --kinds"
                raise ValueError(f"{self.describe(block, j, strays[0])}, among numbers; {fix}")
            if len(strays) or (kind == "category" and _n_distinct(cells, is_number) > len({*numbers[is_number]})):
                return None
            if j in self.convert.doubts:
                raise ValueError(self.convert.doubts[j])
            array, known = pa.array(numbers, from_pandas=True), numbers[is_number]
            if kind != "real" and (np.abs(known) >= 2**53).any():
                with suppress(pa.ArrowInvalid):  # With its last digits, for the model to keep or to refuse.
                    digits = pc.if_else(is_number, pc.utf8_trim_whitespace(cells), None)
                    return digits.cast(pa.uint64() if known.max() >= 2**63 else pa.int64())
            is_whole = kind != "real" and (np.abs(known) < 2**63).all() and not (known % 1).any()
            return array.cast(pa.int64(), safe=False) if is_whole else array
        labels, codes = _labels(cells)
        filled = [label for label in labels if not self._is_gap(label)]
        if kind != "time" and all(label.lower() in _TRUTHS for label in filled):
            return pa.array([_TRUTHS.get(label.lower()) for label in labels], pa.bool_()).take(codes)
        if kind == "category" or (not kind and 2 * sum(map(is_time, filled[:100])) <= len(filled[:100])):
            return None
        times, strays = self._times(block, j)
        if len(strays):
            fix = "name it with --missing, or give the column another kind with --kinds"
            raise ValueError(f"{self.describe(block, j, strays[0])}, which is not a time; {fix}")
        if zone := getattr(declared, "tz", None):
            return times.cast(pa.timestamp("us", zone))
        for coarse in (pa.date32(), pa.timestamp("s")) if times.type == pa.timestamp("us") else ():
            if times.cast(coarse, safe=False).cast(times.type).equals(times):
                return times.cast(coarse)
        return times

    def _text(self, block: Block, j: int, kind: str | None) -> pa.Array:
        """Text such as NA is a gap only where it is one in the other columns. A word takes its commonest spelling.

        Neither holds if the user or the file says that the column is a category.
        """
        (labels, codes), name = _labels(block.cells[j]), self.table.filled_names[j]
        is_exact = kind == "category" or pa.types.is_dictionary(self.table.declared.get(j, pa.null()))
        counts, usual, levels = Counter[str](), dict[str, str](), dict[str, str | None]()
        for label, count in zip(labels, np.bincount(codes).tolist(), strict=True):
            counts[label] += count
        gaps = set() if is_exact or "" in counts else self._markers & counts.keys()
        if all(label.isdecimal() or self._is_gap(label) for label in counts):
            gaps = set(filter(self._is_gap, counts))
        gaps -= self._missing
        is_cased = is_exact or all(len(label) <= 2 for label in counts)  # as the genotypes AA, Aa and aa are
        for label, _ in counts.most_common():
            own = label if is_cased else usual.setdefault(_gist(label), label)
            levels[label] = None if label in gaps or label in self._missing else own
        place = f"{self.table.label}: in column {name!r},"
        changes = [f"{label!r} as a gap" for label in sorted(gaps)]
        changes += [f"{label[:40]!r} as {own[:40]!r}" for label, own in levels.items() if own and own != label]
        if changes:
            listed = ", ".join(changes[:3]) + ", ..." * (len(changes) > 3)
            note(f"{place} read {listed}; --kinds {name}=category keeps text as it is")
        if not is_exact and (kept := [own for own in levels.values() if own and self._is_gap(own)]):
            note(f"{place} {kept[0]!r} is a level; --missing={kept[0]} makes it a gap")
        return pa.array([levels[label] for label in labels], pa.string()).take(codes)


def _holds_numbers(field: Field) -> bool:
    return field.kind in ("real", "integer") or field.dtype.type.startswith("duration")


def _spellings(field: Field) -> list[dict[Any, str]]:
    """For each of `_keys`, the levels' own text. It is "" for a key that two levels share."""
    found: list[dict[Any, str]] = [{}, {}, {}]
    for shown, level in zip(map(str, field.levels), map(str, field.levels.tolist()), strict=True):
        for own, key in zip(found, _keys(_bare(shown)), strict=True):
            own[key] = "" if key in own or key is None else level
        for key in _SYNONYMS[level] if field.dtype.type == "bool" else ():
            found[1 if isinstance(key, str) else 2][key] = level
    return found


def _n_distinct(cells: pa.Array, rows: np.ndarray) -> int:
    return len(cells.take(np.flatnonzero(rows) if rows.dtype == bool else rows).unique())


def _are_slips(cells: pa.Array, is_number: np.ndarray, strays: np.ndarray) -> bool:
    """Whether the text is under a tenth of the cells or of their spellings, as "unknown" among ages is.

    Grades such as 1, 2 and 3+, and tickets of which a quarter have letters, have more.
    """
    n_spellings = _n_distinct(cells, is_number)
    return is_number.sum() > 9 * len(strays) or n_spellings > max(FEW_VALUES, 9 * _n_distinct(cells, strays))
