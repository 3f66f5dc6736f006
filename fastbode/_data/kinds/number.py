"""Real and whole numbers."""

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fastbode_kernels.layout import Doubles

from ..io.cells import Cells, Dtype
from ..text.form import Form
from ..text.numbers import write_numbers
from . import inference, parsing
from .field import NUMBER_TYPES, PLAIN_CELLS, Beside, Written


class Number(Written):
    KINDS, TYPES = ("real", "integer"), NUMBER_TYPES

    @classmethod
    def of(cls, cells: Cells, kind: str, is_given: bool, where: str, beside: Beside, known: Form) -> Self:
        own = cells.dtype.plain
        text, is_whole = own if own.is_text else None, is_given and kind == "integer"
        cells, form = parsing.as_numbers(cells, known, where, beside, kind if is_given else "")
        inference.check_numbers(cells, is_whole, where)
        if (text or own.type == "mixed") and not is_given:  # The decimal mark is sure only now.
            kind = "real" if cells.values.dtype.kind == "f" and not inference.are_whole(cells.values) else "integer"
        dtype = cells.dtype.plain._replace(native="" if text else own.native)
        dtype = dtype._replace(type="double") if dtype.type == "mixed" or (text and kind == "real") else dtype
        return cls(kind, dtype, np.empty(0), text=text, form=form)

    def _parsed(self, cells: Cells, where: str) -> tuple[Cells, Form]:
        return parsing.as_numbers(cells, self.form, where, kind=self.kind, is_fitted=True)

    def limits(self) -> tuple[float, float]:
        if "int" in self.dtype.type and not self.text:
            return float(np.iinfo(self.dtype.type).min), float(np.iinfo(self.dtype.type).max)
        is_decimal = self.dtype.type == "decimal"
        most = 10.0 ** (self.dtype.precision - self.dtype.scale) - 10.0**-self.dtype.scale if is_decimal else np.inf
        return -most, most

    def plain_number(self, cell: Any) -> float | None:
        return None if type(cell) not in PLAIN_CELLS or type(cell) is str else np.nan if cell is None else float(cell)

    def encode(self, cells: Cells, where: str) -> NDArray[Any]:
        cells = self._parsed(cells, where)[0]
        return cells.spread(cells.values.astype(np.float64, copy=False))

    def decode(self, numbers: Doubles) -> Cells:
        cells = _rounded(np.rint(numbers) + 0.0 if self.kind == "integer" else numbers, self.dtype)

        def write() -> Any:
            import pyarrow as pa

            return pa.array(write_numbers(cells.values, self.form), pa.string())

        return self._spelt(cells, write)


def _rounded(numbers: Doubles, dtype: Dtype) -> Cells:
    if dtype.type == "decimal":
        most = 10.0 ** (dtype.precision - dtype.scale)
        most = min(most - 10.0**-dtype.scale, most * (1 - 1e-15))
        return Cells(np.clip(np.round(np.clip(numbers, -most, most), dtype.scale), -most, most), None, dtype)
    held = np.dtype({"halffloat": "f2", "float": "f4"}.get(dtype.type, dtype.type))
    if held.kind == "f":
        most = float(np.finfo(held).max)
        return Cells(np.clip(numbers, -most, most).astype(held, copy=False), None, dtype)
    low, high = (0, 1) if held.kind == "b" else (np.iinfo(held).min, np.iinfo(held).max)
    cells = Cells(numbers, None, dtype).only(numbers == numbers)
    whole = np.clip(np.rint(cells.values), low, high if high < 2**53 else np.nextafter(float(high), 0))
    return cells._replace(values=whole.astype(held))
