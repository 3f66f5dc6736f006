"""Turn a table's cells into a model's values: by their look for a fit, and afterwards by the model's kinds."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastbode._data.io.cells import from_arrow
from fastbode._data.io.writing import to_arrow
from fastbode._data.kinds import parsing
from fastbode._data.kinds.field import Field
from fastbode._data.text.form import Form
from fastbode._data.text.numbers import LONG, bare, form_of, is_missing, parse_number, read_numbers
from fastbode._data.text.times import is_no_time, read_times

from ..arrays import floats, from_numpy, where
from ..output import note
from .converter import Converter, Numbers
from .table import Block, Table

_SYNONYMS = {"True": ("yes", "y", "t", 1.0), "False": ("no", "No", "n", "f", 0.0)}
_ALSO_LEVELS = ("na", "none", "nil", "-")  # Namibia, no garage, a negative test
_MEGA = re.compile("M(g|m|s|l|b|t|bar|bit|mol)")  # which would be a thousandth in lower case


def _labels(cells: pa.Array) -> tuple[list[str], np.ndarray]:
    """The distinct cells, and each row's place among them."""
    coded = cells.dictionary_encode()
    return [bare(cell) for cell in coded.dictionary.to_pylist()], np.from_dlpack(coded.indices)


def _gist(label: str) -> str:
    """The same for spellings that differ in spacing, letter width, a closing period, or the case of whole words.

    Other capitals carry a meaning, as those of mPa and Mg do.
    """
    text = " ".join(unicodedata.normalize("NFKC", label).lstrip("'").split()).removesuffix(".")
    is_words = text in (text.lower(), text.upper(), text.title(), text.capitalize()) and not _MEGA.fullmatch(text)
    return text.casefold() if is_words else text


def _keys(label: str) -> tuple[Any, ...]:
    """What a level answers to, from the most exact."""
    number = None if re.fullmatch(LONG, label) else parse_number(label, ".")
    return label, _gist(label), parse_number(label, ",") if number is None and "," in label else number


class Values:
    """Reads `columns` of a table. Each column's decimal mark and order of dates hold from block to block.

    `fields` are a model's, and `typical` has an ordinary number from each. The `gapless` columns need a value.
    """

    def __init__(
        self,
        table: Table,
        columns: Sequence[int],
        fields: Mapping[int, Field] = {},
        typical: Mapping[int, float] = {},
        gapless: Collection[int] = (),
    ) -> None:
        self.table, self.columns, self._fields, self._gapless = table, columns, fields, gapless
        numeric = [j for j in columns if not fields or _holds_numbers(fields[j])]
        habits = {j: (typical.get(j, 0), own.kind == "integer", own.form.pattern) for j, own in fields.items()}
        self.convert = Converter(table, numeric, habits)
        self.forms: dict[int, Form] = {}  # of the numbers and times that have been read
        self._unseen: dict[int, str] = {}
        self._missing = {"", *(cell.strip() for cell in table.options.missing)}
        self._markers: set[str] = set()  # What stands for a gap in the columns that are not text.
        for j, field in self._fields.items():  # A duration's cells are counts of its unit.
            own = table.declared.get(j, pa.null())
            if pa.types.is_duration(own) and field.dtype.is_time and own != (wanted := field.dtype.arrow()):
                raise ValueError(f"{table.label}: column {table.names[j]!r} is a {own}, where the model has a {wanted}")
        self._known = {j: _spellings(field) for j, field in self._fields.items() if field.kind == "category"}

    def _is_gap(self, label: str) -> bool:
        return label in self._missing or is_missing(label)

    def _times(self, block: Block, j: int) -> tuple[pa.Array, np.ndarray]:
        """The times, and the rows that hold something else."""
        coded, field = block.cells[j].dictionary_encode(), self._fields.get(j)
        codes, model, seen = np.from_dlpack(coded.indices), field.form if field else Form(), self.forms.get(j, Form())
        labels = pc.replace_substring_regex(coded.dictionary, r"""^\s*(?:="|')?(?:(\d+)\.0|(.*?))"?\s*$""", r"\1\2")
        labels = pc.if_else(pc.is_in(labels, pa.array(self._missing)), "", labels)

        def refuse(i: int, why: str) -> Exception:
            flag = ", or give --date-order" * ("first" in why or "order" in why)
            return ValueError(f"{self.table.describe(block, j, np.argmax(codes == i))}, {why}{flag}")

        known = Form(order=self.table.options.date_order or seen.order, last_year=model.last_year or seen.last_year)
        try:
            times, form = read_times(labels, known, refuse)
        except ValueError:  # The file's own dates come first, and the model's only settle what those leave open.
            times, form = read_times(labels, known._replace(order=known.order or model.order), refuse)
        if form.pattern and (form.order or form.last_year) and j not in self.forms:
            i = int(np.isnat(times.values).argmin())
            note(f"{self.table.describe(block, j, np.argmax(codes == i))}, which is read as {times.values[i]}")
        self.forms |= {j: form} if form.pattern else {}
        strays = [i for i in np.flatnonzero(np.isnat(times.values)).tolist() if not is_no_time(labels[i].as_py())]
        return to_arrow(times._replace(codes=codes)), np.flatnonzero(np.isin(codes, strays))

    def form(self, block: Block, j: int) -> Form:
        """How the file has written a column so far, or else how the model's rows did."""
        if j in self.convert.columns:
            mark = self.convert.mark(j)
            if (form := form_of(block.cells[j], read_numbers(block.cells[j], mark)[0], mark)).pattern:
                self.forms[j] = form
            elif j not in self.forms and self._fields[j].form.mark != mark:
                return self._fields[j].form._replace(mark=mark, group="")
        return self.forms.get(j, self._fields[j].form)

    def _levels(self, block: Block, j: int) -> pa.Array:
        (labels, codes), known, found = _labels(block.cells[j]), self._known[j], list[str | None]()
        for i, label in enumerate(labels):
            level = next((own[key] for own, key in zip(known, _keys(label), strict=True) if own.get(key)), None)
            if label in self._missing or (level is None and self._is_gap(label)):
                found.append(None)
                continue
            if level is None and j not in self._unseen:
                self._unseen[j] = self.table.describe(block, j, np.argmax(codes == i))
            found.append(level or label)
        return pa.array(found, pa.string()).take(codes)

    def read(self, block: Block) -> tuple[list[pa.Array], Block, str]:
        """The model's columns in the rows that it can take, those rows, and the first cell that it cannot take."""
        numbers, arrays, faults = self.convert(block), [], []
        is_good = np.ones(len(block.positions), bool)
        for j, field in self._fields.items():
            if j in numbers:
                array = floats(values := numbers[j].settled())
                is_refused = np.isinf(values) if self.table.options.is_mixed else ~np.isfinite(values)
                strays = np.r_[numbers[j].strays, np.flatnonzero(is_refused)]
                if field.dtype.is_time:
                    array = array.cast(pa.int64(), safe=False).cast(field.dtype.arrow())
            elif field.dtype.is_time:
                array, strays = self._times(block, j)
            else:
                array, strays = self._levels(block, j), np.empty(0, np.intp)
            arrays.append(array)
            strays = np.r_[strays, where(array.is_null())] if j in self._gapless else strays
            if len(strays):
                is_good[strays] = False
                row, what = (
                    strays.min(),
                    "a finite number" if j in numbers else "a time" if field.dtype.is_time else "a level",
                )
                faults.append((row, f"{self.table.describe(block, j, row)}, which is not {what}"))
        arrays = [array.filter(from_numpy(is_good)) for array in arrays]
        return arrays, block.where(is_good), min(faults)[1] if faults else ""

    def note_unseen(self) -> None:
        for cell in self._unseen.values():
            note(f"{cell}, a level that no training row had")

    def learn(self, block: Block, kinds: Mapping[int, str]) -> list[pa.Array]:
        """Each column in the type that its cells suggest, or that its kind needs."""
        found = {}
        for j, numbers in self.convert(block).items():
            found[j] = array = self._typed(block, j, numbers, kinds.get(j))
            if array is not None and 0 < array.null_count < len(array):
                self._markers.update(_labels(block.cells[j].filter(array.is_null()))[0])
        return [self._text(block, j, kinds.get(j)) if array is None else array for j, array in found.items()]

    def _typed(self, block: Block, j: int, numbers: Numbers, kind: str | None) -> pa.Array | None:
        """Numbers, times or booleans; None for text."""
        cells, declared = block.cells[j], self.table.declared.get(j, pa.null())
        if kind == "ignore":
            return pa.nulls(len(cells))
        if kind in ("real", "integer") or (kind != "time" and pa.types.is_integer(declared)):
            return self._numbers(block, j, numbers, kind)
        if kind == "time":
            return self._only_times(block, j)
        if pa.types.is_dictionary(declared):
            return None
        is_named_gap = pc.is_in(pc.utf8_trim_whitespace(cells), pa.array(self._missing))
        text = from_arrow(pc.if_else(is_named_gap, None, cells), "")
        if all(self._is_gap(label) or label.strip().lower() in parsing.TRUTHS for label in text.values):
            truths = [parsing.TRUTHS.get(label.strip().lower()) for label in text.values]
            held = pa.bool_() if {*truths} - {None} else pa.float64()
            return pa.array(text.spread(np.array(truths, object), None), held)
        if kind == "category":  # Whole numbers as a program writes them lose nothing, and so keep their order.
            is_plain = all(re.fullmatch(r"0|-?[1-9]\d{0,14}", label) or is_missing(label) for label in text.values)
            return self._numbers(block, j, numbers, kind) if is_plain else None
        if (spelled := parsing.kind_of_text(text)) == "category":
            return None
        return self._only_times(block, j) if spelled == "time" else self._numbers(block, j, numbers, kind)

    def _numbers(self, block: Block, j: int, read: Numbers, kind: str | None) -> pa.Array:
        numbers = read.without_text("give the column a kind with --kinds")
        array, known = floats(numbers), numbers[is_number := ~np.isnan(numbers)]
        if kind != "real" and (np.abs(known) >= 2**53).any():
            with suppress(pa.ArrowInvalid):  # With its last digits, for the model to keep or to refuse.
                digits = pc.if_else(is_number, pc.utf8_trim_whitespace(block.cells[j]), None)
                return digits.cast(pa.uint64() if known.max() >= 2**63 else pa.int64())
        is_whole = kind != "real" and (np.abs(known) < 2**63).all() and not (known % 1).any()
        if j not in self.table.typed and kind != "category":
            self.forms[j] = form_of(block.cells[j], numbers, self.convert.mark(j))
        return array.cast(pa.int64(), safe=False) if is_whole else array

    def _only_times(self, block: Block, j: int) -> pa.Array:
        times, strays = self._times(block, j)
        if len(strays):
            fix = "name it with --missing, or give the column another kind with --kinds"
            raise ValueError(f"{self.table.describe(block, j, strays[0])}, which is not a time; {fix}")
        zone = getattr(self.table.declared.get(j), "tz", None)
        return times.cast(pa.timestamp(times.type.unit, zone)) if zone else times

    def _text(self, block: Block, j: int, kind: str | None) -> pa.Array:
        """Text such as NA is a gap only where it is one in the other columns, and does not look like the levels.

        A word takes its commonest spelling. Neither holds if the user or the file says that it is a category.
        """
        (labels, codes), name = _labels(block.cells[j]), self.table.filled_names[j]
        is_exact = kind == "category" or pa.types.is_dictionary(self.table.declared.get(j, pa.null()))
        counts, usual, levels = Counter[str](), dict[str, str](), dict[str, str | None]()
        for label, count in zip(labels, np.bincount(codes).tolist(), strict=True):
            counts[label] += count
        gaps = set() if is_exact or "" in counts else self._markers & counts.keys()
        gaps = {gap for gap in gaps if not _looks_like_a_level(gap, counts.keys() - gaps)}
        if not kind and parsing.are_coded(counts):
            gaps = set(filter(self._is_gap, counts))
        gaps -= self._missing
        # Where case has a meaning in one spelling, as in the genotype AaBb, or may have, as in a code, it does in all.
        gists, is_code = {label: _gist(label) for label in counts}, all(len(label) <= 2 for label in counts)
        cased = {gist.casefold() for gist in gists.values() if is_code or gist != gist.casefold()}
        for label, _ in counts.most_common():
            own = label if is_exact or gists[label].casefold() in cased else usual.setdefault(gists[label], label)
            levels[label] = None if label in gaps or label in self._missing else own
        place = f"{self.table.label}: in column {name!r},"
        changes = [f"{label!r} as a gap" for label in sorted(gaps)]
        changes += [f"{label[:40]!r} as {own[:40]!r}" for label, own in levels.items() if own and own != label]
        if changes:
            listed = ", ".join(changes[:3]) + ", ..." * (len(changes) > 3)
            note(f"{place} read {listed}; --kinds {name}=category keeps text as it is")
        families = Counter(gists[own].casefold() for own in {*levels.values()} if own)
        if not is_exact and (apart := [own for own in counts if families[gists[own].casefold()] > 1]):
            note(f"{place} {apart[0][:40]!r} stays apart from its other spellings, since their case may have a meaning")
        if not is_exact and (kept := [own for own in levels.values() if own and self._is_gap(own)]):
            note(f"{place} {kept[0]!r} is a level; --missing={kept[0]} makes it a gap")
        return pa.array([levels[label] for label in labels], pa.string()).take(codes)


def read_whole(
    table: Table, places: dict[str, int], fields: Mapping[str, Field]
) -> tuple[pa.Table, tuple[Table, np.ndarray]]:
    """All rows as a model's values, and where they came from. A cell that it cannot take is an error."""
    own = {j: fields[name] for name, j in places.items()}
    arrays, block, fault = Values(table, list(own), own).read(table.whole())
    if fault:
        raise ValueError(fault)
    return pa.table(arrays, list(places)), (table, block.positions)


def _holds_numbers(field: Field) -> bool:
    return field.kind in ("real", "integer") or field.dtype.type.startswith("duration")


def _spellings(field: Field) -> list[dict[Any, str]]:
    """For each of `_keys`, the levels' own text. It is "" for a key that two levels share."""
    found: list[dict[Any, str]] = [{}, {}, {}]
    for shown, level in zip(map(str, field.levels), map(str, field.levels.tolist()), strict=True):
        for own, key in zip(found, _keys(bare(shown)), strict=True):
            own[key] = "" if key in own or key is None else level
        for key in _SYNONYMS[level] if field.dtype.type == "bool" else ():
            found[1 if isinstance(key, str) else 2][key] = level
    return found


def _looks_like_a_level(marker: str, levels: Collection[str]) -> bool:
    def style(text: str) -> tuple[bool, ...]:
        return text.isalpha() and text.isupper() and len(text) > 1, text.istitle(), text.islower(), not text.strip("+-")

    return marker.lower() in _ALSO_LEVELS and any(style(level) == style(marker) for level in levels)
