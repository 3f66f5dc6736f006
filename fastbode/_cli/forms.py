"""Keep the written forms of a file's columns in its model, and write the model's values in a form."""

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa

from fastbode import TableDensity
from fastbode._data.io.cells import Dtype
from fastbode._data.io.writing import to_arrow
from fastbode._data.kinds.field import Field
from fastbode._data.text.form import Form
from fastbode._table.density import parts_of

from .mixed import as_text

_PLAIN = Form()


def _changed(density: TableDensity, change: Callable[[int, Field], Field]) -> TableDensity:
    saved = parts_of(density)
    fields = tuple(field and change(place, field) for place, field in enumerate(saved.codec.all_fields))
    codec = dataclasses.replace(saved.codec, all_fields=fields)
    return TableDensity(saved._replace(codec=codec), *density._placement)


def remembering(density: TableDensity, forms: Sequence[Form | None]) -> TableDensity:
    """With a form for each column that was read from text. In Python, its values stay numbers and times."""
    return _changed(density, lambda k, own: own if own.text else dataclasses.replace(own, form=forms[k] or _PLAIN))


def _in_form(field: Field, form: Form) -> Field:
    is_text = form != _PLAIN and field.kind != "category" and not field.dtype.type.startswith("duration")
    return dataclasses.replace(field, text=Dtype("string") if is_text else None, form=form)


def drawing_text(density: TableDensity) -> TableDensity:
    """Years are written in full, since a new file has no old rows to show their century."""

    def change(_: int, field: Field) -> Field:
        return _in_form(field, field.form._replace(pattern=field.form.pattern.replace("{Y:00}", "{Y:0000}")))

    return _changed(density, change)


def written(field: Field, numbers: np.ndarray, form: Form = _PLAIN) -> pa.Array:
    return as_text(to_arrow(_in_form(field, form).decode(numbers)))
