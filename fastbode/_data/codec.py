"""Between users' tables and the matrix that the table model sees.

In the matrix, [row, modelled column], a number is itself, a gap is NaN, a level is its code from 0 or UNSEEN, and a
time is a number of one unit from an origin.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastbode_kernels.layout import Doubles

from .._core.lazy import lazy
from .._files.sections import Section
from . import saved_codec
from .io import frames, sheet, writing
from .io.alignment import aligned, index_of
from .io.cells import Cells, as_array, is_series, read
from .io.names import Names, are_near, label_of, places_of, words_of
from .io.sheet import Sheet
from .kinds.category import MAX_LEVELS, UNSEEN
from .kinds.field import Field
from .schema import Column, Key, Schema

__all__ = ["MAX_LEVELS", "UNSEEN", "Codec", "from_section"]


def keys_of(names: Names, width: int) -> Schema:
    return Schema(tuple(map(Column, names or [None] * width)))


@dataclasses.dataclass(frozen=True, eq=False)
class Codec:
    all_names: Names  # of the training table's columns
    all_fields: tuple[Field | None, ...]  # None for a column that was left out
    library: str

    def __reduce__(self) -> tuple[Any, ...]:
        return Codec, (self.all_names, self.all_fields, self.library)

    @lazy
    def _all(self) -> Schema:
        return keys_of(self.all_names, len(self.all_fields))

    @lazy
    def places(self) -> list[int]:
        return [place for place, field in enumerate(self.all_fields) if field]

    @lazy
    def fields(self) -> list[Field]:
        return [field for field in self.all_fields if field]

    @lazy
    def names(self) -> Names:
        return self.all_names and tuple(self.all_names[place] for place in self.places)

    @lazy
    def keys(self) -> Sequence[str | int]:
        """The modelled columns' names, or else their places in the training table."""
        return self.names or self.places

    @lazy
    def kinds(self) -> tuple[str, ...]:
        return tuple(field.kind for field in self.fields)

    @lazy
    def n_levels(self) -> tuple[int, ...]:
        return tuple(len(field.levels) for field in self.fields)

    @property
    def dim(self) -> int:
        return len(self.places)

    @property
    def reported(self) -> dict[Key, str]:
        return self._all.keyed(field.kind if field else "ignore" for field in self.all_fields)

    def index(self, key: Any) -> int:
        return self.indices([key])[0]

    def indices(self, keys: Any) -> list[int]:
        places = self._all.indices(keys)
        if ignored := [place for place in places if self.all_fields[place] is None]:
            raise ValueError(
                f"{self._all.label(ignored[0])} was left out of the model; to keep it, fit with its kind in kinds="
            )
        return [self.places.index(place) for place in places]

    def label(self, *columns: int) -> str:
        return self._all.label(*(self.places[column] for column in columns))

    def _where(self, column: int, name: str) -> str:
        return f"{name} holds {{}}, {self.label(column)}"

    def levels(self, column: int) -> NDArray[Any]:
        return self.fields[column].levels

    def numbers(self, column: int, values: Any, name: str) -> Doubles:
        """A user's values as the matrix's numbers, in the same shape."""
        values = values if is_series(values) else as_array(values)
        shape, where = sheet.shape_of(values), self._where(column, name)
        cells = read(values.reshape(-1) if isinstance(values, np.ndarray) else values, where)
        return np.array(self.fields[column].encode(cells, where)).reshape(shape)

    def width(self, column: int, value: Any, name: str) -> float:
        return self.fields[column].width(value, f"{name} of {self.label(column)}")

    def cells(self, column: int, numbers: Any) -> NDArray[Any]:
        """The inverse of `numbers`, unrounded. A zone's times come in UTC."""
        numbers = np.asarray(numbers, np.float64)
        return self.fields[column].values(numbers.reshape(-1)).reshape(numbers.shape)

    def answers(self, column: int, numbers: Doubles) -> NDArray[Any]:
        """As `cells`, but a zone's times keep it."""
        return self.fields[column].answers(numbers.reshape(-1)).reshape(numbers.shape)

    def would_change(self, column: int, numbers: Doubles) -> NDArray[np.bool_]:
        """Which numbers a column of integers or of dates could hold only as other ones."""
        field, is_changed = self.fields[column], np.zeros(len(numbers), bool)
        if (field.kind == "integer" or field.dtype.unit == "D") and (at := ~np.isnan(numbers)).any():
            is_changed[at] = field.encode(field.decode(numbers[at]), "{}") != numbers[at]
        return is_changed

    def _sheet(self, table: Any, name: str) -> Sheet:
        found = sheet.open_sheet(table, name, self.dim == 1, self.all_names)
        return found if frames.as_frame(table) is None else found._replace(keys=frames.names_for(table, self.all_names))

    def _open(self, table: Any, name: str, partial: bool) -> tuple[Sheet, list[int | None]]:
        """The table, and the place in it of each modelled column."""
        found = self._sheet(table, name)
        width, keys = found.shape[1], found.keys and [*map(str, found.keys)]
        if isinstance(table, Mapping):
            keys = self._keys_in(table)
        elif keys is None or self.names is None:
            if width not in (len(self.all_fields), self.dim):
                less = f" ({self.dim} without those left out)" if self.dim < len(self.all_fields) else ""
                raise ValueError(
                    f"{name} has {width} features, but the model is expecting {len(self.all_fields)} features as "
                    f"input{less}. Reshape your data, or pass a table with named columns"
                )
            return found, [*(range(width) if width == self.dim else self.places)]
        if not partial:
            places_of(self.keys, keys)
        places = {key: place for place, key in enumerate(keys)}
        return found, [places.get(key) for key in self.keys]

    def _keys_in(self, table: Mapping[Any, Any]) -> list[Any]:
        """A dict may hold other names than the model's, but no other numbers."""
        others = [key for key in table if not (self.all_names and isinstance(key, str))]
        places = zip(others, self._all.indices(others), strict=True)
        known = {key: self.all_names[place] if self.all_names else place for key, place in places}
        if len({*(keys := [known.get(key, key) for key in table])}) < len(keys):
            raise ValueError(f"a column is named twice in {list(table)}")
        return keys

    def check_names(self, table: Any, name: str, target: int | None = None) -> None:
        """Refuse a table whose absent columns, which count as unknown, seem to be there under other names."""
        if isinstance(table, Mapping):
            (self.indices if name == "given" else self._all.indices)(table)
            return
        found, places = self._open(table, name, True)
        if not (found.keys and self.names and self.all_names):
            return
        known = {*self.all_names}
        unused = {key: words_of(str(key)) for key in found.keys if str(key) not in known}
        for column in (column for column, place in enumerate(places) if place is None and column != target):
            words = words_of(self.names[column])
            if near := [label_of(key) for key, own in unused.items() if are_near(words, own)]:
                raise ValueError(
                    f"{name} lacks {self.label(column)}, but has {near[0]!r}; rename that, or drop it if it is "
                    "another column"
                )
        if {*places} == {None} and (target is None or self.dim > 1) and (unused or name == "given"):
            raise ValueError(f"{name} has none of the model's columns, which are {[*map(label_of, self.names)]}")

    def _read(self, table: Any, column: int) -> Cells:
        found, places = self._open(table, "table", True)
        return read(found.column(places[column] or 0), self._where(column, "table"))

    def cell(self, table: Any, row: int, column: int) -> Any:
        """As the user gave it."""
        return writing.to_objects(self._read(table, column))[row]

    def encode(self, table: Any, name: str = "table", partial: bool = False) -> tuple[NDArray[Any], NDArray[np.bool_]]:
        """The matrix, and which of its columns the table has. A numeric array may come back as it is, in its dtype."""
        if self.names and (row := frames.lone_row(table)) and {*map(type, row)} == {str}:
            pairs = zip(self.fields, self.names, strict=True)
            numbers = [field.plain_number(row.get(key, ())) for field, key in pairs]
            if None not in numbers:
                return np.array([numbers], np.float64), np.ones(self.dim, bool)
        found, places = self._open(table, name, partial)
        present = np.array([place is not None for place in places])
        array = found.array
        is_plain = array is not None and array.dtype.kind in "fiu" and not isinstance(array, np.ma.MaskedArray)
        if is_plain and places == [*range(found.shape[1])] and {*self.kinds} <= {"real", "integer"}:
            return array, present  # type: ignore[return-value]
        columns = np.empty((self.dim, found.shape[0]))
        for column, (field, place) in enumerate(zip(self.fields, places, strict=True)):
            where = self._where(column, name)
            columns[column] = np.nan if place is None else field.encode(read(found.column(place), where), where)
        return np.ascontiguousarray(columns.T), present

    def decode(self, rows: NDArray[Any], given: Any = None) -> Any:
        """A table like the training one. Levels that it lacks are spelt as in `given`, whose rows these repeat."""
        pairs = zip(self.fields, np.ascontiguousarray(rows.T, np.float64), strict=True)
        columns = [field.decode(values) for field, values in pairs]
        for column in () if given is None else np.flatnonzero((rows < 0).any(axis=0) & np.greater(self.n_levels, 0)):
            cells = self._read(given, int(column)).distinct()
            codes = np.repeat(np.asarray(cells.codes), len(rows) // len(np.asarray(cells.codes)))
            columns[column] = Cells(cells.values, codes, cells.dtype._replace(native=""))
        return sheet.assemble(columns, self.keys, self.library)

    def fill(self, table: Any, rows: NDArray[Any], mask: NDArray[np.bool_]) -> Any:
        """A copy of the table, with the cells that `mask` marks taken from `rows`. Absent columns stay absent."""
        (found, places), patched = self._open(table, "table", True), {}
        for column, (field, place) in enumerate(zip(self.fields, places, strict=True)):
            if place is not None and (at := np.ascontiguousarray(mask[:, column])).any():
                old, where = found.column(place), self._where(column, "table")
                new = field.like(old, where).decode(rows[at, column].astype(np.float64))
                patched[place] = writing.patch(old, at, new, where)
        return sheet.replaced(table, found, patched)

    def mask(self, where: Any, table: Any) -> NDArray[np.bool_]:
        """The cells that a boolean table marks, as [row, modelled column]."""
        found, places = self._open(table, "table", True)
        where = aligned(where, index_of(table), "where")
        marks = self._sheet(where, "where")
        if marks.keys is not None and found.keys is not None and not self.names and {*marks.keys} <= {*found.keys}:
            own = {key: place for place, key in enumerate(marks.keys)}
            places = [None if place is None else own.get(found.keys[place]) for place in places]
            shape = found.shape[0], marks.shape[1]
        elif marks.keys is not None and (self.names or isinstance(where, Mapping)):
            self._all.indices({*marks.keys} - {*(found.keys or ())})
            places, shape = self._open(where, "where", True)[1], (found.shape[0], marks.shape[1])
        else:
            shape = found.shape
        if marks.shape != shape:
            raise ValueError(f"where must have the table's shape, {found.shape}, not {marks.shape}")
        mask = np.zeros((shape[0], self.dim), bool)
        for column, place in enumerate(places):
            if place is not None:
                cells = read(marks.column(place), self._where(column, "where"))
                if cells.dtype.type != "bool" and len(cells.values):
                    raise cells.refuse(0, self._where(column, "where"), "which is not True or False")
                mask[:, column] = cells.spread(cells.values, False)
        return mask

    def like(self, table: Any, matrix: NDArray[Any]) -> Any:
        """A number for each modelled cell, in the table's library and with its index."""
        matrix, library = np.asarray(matrix, np.float64), frames.library_of(table)
        if library == "numpy":
            return matrix
        made = sheet.new_frame([*np.ascontiguousarray(matrix.T)], self.keys, library)
        return made.set_axis(table.index) if library == "pandas" else made

    def to_section(self) -> Section:
        return saved_codec.to_section(self.all_names, self.all_fields, self.library)


def from_section(section: Section) -> Codec:
    return Codec(*saved_codec.from_section(section))
