"""Between a file and either model: find the model's columns, and put its messages in the file's terms."""

import dataclasses
import re
import warnings
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from fastbode import Density, TableDensity
from fastbode._data.io.cells import Dtype
from fastbode._data.kinds.field import Field
from fastbode._data.kinds.number import Number
from fastbode._loading import load_density
from fastbode._table.density import parts_of

from .columns import find_columns, find_named, in_order, listed, same_names
from .output import note
from .reading.table import Table, default_names
from .reading.values import Values

_REAL: Field = Number("real", Dtype("double"), np.empty(0))  # each column of a joint model

Source = tuple[Table, np.ndarray]  # A file, and the place in it of each row that the model is given.


def recoded(density: TableDensity, **changes: Any) -> TableDensity:
    """The same model, with changes to its codec."""
    saved = parts_of(density)
    return TableDensity(saved._replace(codec=dataclasses.replace(saved.codec, **changes)), *density._placement)


def modelled(names: Sequence[str], fields: Sequence[Field | None]) -> dict[str, Field]:
    return {name: field for name, field in zip(names, fields, strict=True) if field}


class Model:
    """A density, and its columns by name. A table model answers in Arrow, whichever library it was fitted from."""

    def __init__(self, density: Density | TableDensity) -> None:
        if isinstance(density, Density):
            self._all_names = tuple(map(str, density.columns or default_names(density.dim)))
            self.fields = dict.fromkeys(self._all_names, _REAL)
            typical, self.given, self.gapless = density.base.weights @ density.base.means, list[str](), list[str]()
        else:
            codec, marginals = parts_of(density).codec, parts_of(density).model.marginals
            self._all_names = tuple(map(str, codec.all_names or default_names(len(codec.all_fields))))
            self.fields = modelled(self._all_names, codec.all_fields)
            typical = np.nan_to_num([marginal.stand_in for marginal in marginals])
            density = recoded(density, all_names=self._all_names, library="pyarrow")
            self.given = [name for name, own in zip(self.fields, marginals, strict=True) if own.is_given]
            self.gapless = [name for name in self.given if not marginals[density._codec.index(name)].has_gaps]
        self.density, self.is_joint, self.names = density, isinstance(density, Density), list(self.fields)
        self.typical = dict(zip(self.names, typical.tolist(), strict=True))  # an ordinary number from each

    def locate(
        self, table: Table, keys: Sequence[str] | None = None, *, partial: bool = False, only: Sequence[str] = ()
    ) -> dict[str, int]:
        """The file's place of each column: from `keys`, else by name, else by position if a side has no names.

        With `partial`, the file may lack any but the given columns.
        """
        names, filled = list(only or self.names), table.filled_names
        if keys is not None:
            if len(keys) != len(names):
                raise ValueError(
                    f"--columns names {len(keys)} column(s), but the model has {len(names)}{' given' * bool(only)}"
                )
            return dict(zip(names, find_columns(table.names, keys, table.label), strict=True))
        advice = f"; name the {len(names)} column(s) to use, in the model's order, with --columns"
        present = [name for name in names if same_names(filled, name)]
        if self.is_joint:
            is_named = table.has_header and bool(self.density.columns)
        else:  # Its default names are places in the file that it was fitted to.
            has_names = bool(present) or not all(re.fullmatch(r"x\d+", name) for name in names)
            is_named = has_names if table.has_header else present == names
        if is_named:
            if absent := [name for name in self.given if name not in present]:
                raise ValueError(f"{table.label} lacks {listed(absent)}, which the model needs as given{advice}")
            return find_named(table, present if partial and present else names, advice)
        if len(filled) == len(self._all_names):  # with those that the fit left out
            return {name: self._all_names.index(name) for name in names}
        return in_order(table, names, advice)

    def values(self, table: Table, places: dict[str, int]) -> Values:
        """A reader of these columns."""
        fields = {j: self.fields[name] for name, j in places.items()}
        typical = {j: self.typical[name] for name, j in places.items()}
        return Values(table, list(fields), fields, typical, [places[name] for name in self.gapless if name in places])


def load_model(arguments: Namespace) -> Model:
    model = Model(load_density(arguments.model).to(arguments.device, arguments.jobs))
    for name in ("p_values", "explain", "date_order"):
        if getattr(arguments, name, None):
            table_density(model, arguments, f"--{name.replace('_', '-')}")
    return model


def table_density(model: Model, arguments: Namespace, purpose: str) -> TableDensity:
    if isinstance(model.density, Density):
        raise ValueError(f"{arguments.model} holds a joint model; {purpose} needs the default table model")
    return model.density


@contextmanager
def in_file_terms(sources: dict[str, Source], said: set[str] | None = None) -> Iterator[None]:
    """Name lines and flags where the model names rows and arguments. `sources` go by the argument's name.

    A warning that differs only in its numbers from one in `said` is not repeated.
    """

    def reworded(message: object) -> str:
        text = re.sub(r"\bkinds=|(?<=though )kinds(?= says)", "--kinds", str(message))
        text = re.sub(r"^given(?= names)", "--given", text.replace("with min_count=", "with --min-count "))
        table, positions = sources.get(text.partition(" ")[0], next(iter(sources.values())))
        text = re.sub(rf"^({'|'.join(sources)})(?= holds)|(?<=cell\(s\) of )table", lambda _: table.label, text)
        row = r"(?<=\bat )row (\d+)(?=,)|\brow (\d+)(?= has an effective)"
        return re.sub(row, lambda found: f"{table.unit} {positions[int(found[1] or found[2]) % len(positions)]}", text)

    def show(message: object, *_: object, **__: object) -> None:
        if (gist := re.sub(r"[\d,.]+", "", str(message))) not in (said or ()):
            note(f"warning: {reworded(message)}")
        if said is not None:
            said.add(gist)

    with warnings.catch_warnings():
        warnings.showwarning = show
        try:
            yield
        except ValueError as error:
            raise ValueError(reworded(error)) from None
