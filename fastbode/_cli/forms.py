"""Keep the written forms of a file's columns in its model, and write the model's values in a form."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from fastbode import TableDensity
from fastbode._data.io.cells import Dtype
from fastbode._data.io.writing import to_arrow
from fastbode._data.kinds.field import Field
from fastbode._data.text.form import Form
from fastbode._table.density import parts_of

from .arrays import spelled
from .model import recoded

_PLAIN = Form()


def remembering(density: TableDensity, forms: Sequence[Form | None]) -> TableDensity:
    """With a form for each column that was read from text. In Python, its values stay numbers and times."""
    pairs = zip(parts_of(density).codec.all_fields, forms, strict=True)
    fields = (own if not own or own.text else dataclasses.replace(own, form=form or _PLAIN) for own, form in pairs)
    return recoded(density, all_fields=tuple(fields))


def _in_form(field: Field, form: Form) -> Field:
    is_text = form != _PLAIN and field.kind != "category" and not field.dtype.type.startswith("duration")
    return dataclasses.replace(field, text=Dtype("string") if is_text else None, form=form)


def drawing_text(density: TableDensity) -> TableDensity:
    """Years are written in full, since a new file has no old rows to show their century."""

    def change(field: Field) -> Field:
        return _in_form(field, field.form._replace(pattern=field.form.pattern.replace("{Y:00}", "{Y:0000}")))

    return recoded(density, all_fields=tuple(own and change(own) for own in parts_of(density).codec.all_fields))


def as_text(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """A model's values as the writer takes them."""
    column = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    return spelled(column.cast(pa.string()) if column.type == pa.float32() else column)


def written(field: Field, numbers: np.ndarray, form: Form = _PLAIN) -> pa.Array:
    return as_text(to_arrow(_in_form(field, form).decode(numbers)))
