"""What a picture needs to know of either model. Rows are in the axes' units, in which a time is a number too."""

import datetime
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastbode_kernels.layout import Doubles

from .._core import checks
from .._core.weights import resample
from .._data.codec import Codec
from .._data.io.alignment import aligned, index_of
from .._data.io.zones import on_wall
from .._data.kinds.clock import NANOSECONDS, SECOND
from .._data.kinds.field import Field
from .._data.schema import Schema
from .._joint.density import Density, importance_sample, parts
from .._table.answers import asking
from .._table.density import TableDensity, parts_of
from .._table.model import noise
from ._layout import Layout
from ._style import literal

Model = Density | TableDensity

_DAY = 86_400
_SPANS = {"days": _DAY, "hours": 3600, "minutes": 60, "s": 1, "ms": 1e-3, "µs": 1e-6, "ns": 1e-9}
_CALENDAR = np.array(["0001-01-03", "9999-12-29"], "M8[s]")  # that Matplotlib can label, in any zone


class Data(NamedTuple):
    rows: Doubles
    weights: Doubles  # positive, and summing to 1

    def with_values(self, columns: list[int]) -> "Data | None":
        """The rows that have no gap in these columns, if there are any."""
        kept = ~np.isnan(self.rows[:, columns]).any(axis=1)
        return Data(self.rows[kept], self.weights[kept] / self.weights[kept].sum()) if kept.any() else None


class Subject:
    """A joint model, whose columns are all plain numbers."""

    is_exact = True  # `density.pdf` takes rows in the axes' units, and is smooth

    def __init__(self, density: Any, keys: Schema | Codec) -> None:
        self.density, self._keys, self._schema = density, keys, density._schema

    def indices(self, columns: Any) -> list[int]:
        return list(range(self.density.dim)) if columns is None else self._keys.indices(columns)

    def label(self, *columns: int) -> str:
        """For a message."""
        return self._keys.label(*columns)

    def rows(self, table: Any, name: str, columns: list[int]) -> Doubles:
        return self._schema.points(table, name)[0]

    def draws(self, size: int, data: Data | None) -> Doubles:
        """By importance, whose cost does not depend on how often rejection accepts."""
        points, weights = importance_sample(self.density, 2 * size, rng := np.random.default_rng(0))
        return points[rng.permutation(resample(weights, size, rng))]

    def layout(self, column: int) -> Layout:
        return Layout(*self._schema.limits[:, column])

    def coordinate(self, column: int, value: Any, name: str) -> float:
        return checks.coordinate(name, value)

    def is_category(self, column: int) -> bool:
        return False

    def is_time(self, column: int) -> bool:
        return False

    def why_no_density(self, column: int) -> str:
        return ""

    def name(self, column: int, longest: int = 60) -> str:
        return literal(str(self.density.columns[column]), longest) if self.density.columns else f"x{column}"

    def text(self, column: int, value: float) -> str:
        return str(np.float32(value)) if value % 1 and float(np.float32(value)) == value else f"{value:.12g}"

    def set_ticks(self, axis: Any, column: int) -> None:
        """Matplotlib's own ticks suit numbers."""

    def data(self, table: Any, name: str, weights: ArrayLike | None, columns: list[int]) -> Data:
        rows, weights = self.rows(table, name, columns), aligned(weights, index_of(table), "weights")
        shares = np.ones(len(rows)) if weights is None else checks.finite_array("weights", weights, 1)
        if len(shares) != len(rows):
            raise ValueError(
                f"weights must hold one value for each of the {len(rows)} rows of {name}, not {len(shares)}"
            )
        if shares.min() < 0 or shares.max() == 0:
            raise ValueError("weights must not be negative, nor all zero; for log-weights, pass their exp")
        shares = shares / shares.max()
        return Data(rows[shares > 0], shares[shares > 0] / shares.sum())


class _Axis(NamedTuple):
    """A column is drawn at offset + scale * the model's number."""

    offset: float = 0.0
    scale: float = 1.0
    unit: str = ""
    zone: str = ""  # only an axis of dates has one


def _days(times: NDArray[Any]) -> Any:
    from matplotlib.dates import date2num

    return date2num(times)


def _axis(field: Field, extent: float) -> _Axis:
    """`extent` is the size of the column's larger numbers."""
    if field.kind != "time":
        return _Axis()
    seconds, origin = NANOSECONDS[field.clock.unit] / SECOND, field.values(np.zeros(1))[0]
    if origin.dtype.kind == "M" and extent * seconds >= 1:
        return _Axis(float(_days(origin)), seconds / _DAY, zone=field.dtype.zone or "UTC")
    unit = next((unit for unit, size in _SPANS.items() if extent * seconds >= 3 * size), "ns")
    return _Axis(0.0, seconds / _SPANS[unit], unit if origin.dtype.kind == "m" else f"{unit} from {origin}")


class _Table(Subject):
    def __init__(self, density: TableDensity) -> None:
        self._codec, self._marginals = parts_of(density).codec, parts_of(density).model.marginals
        super().__init__(density, self._codec)
        self._fields = [field for field in self._codec.all_fields if field]
        self._model = parts_of(density).model
        few = self._model.examples(density._device, 500) if "time" in self._codec.kinds else np.zeros((1, density.dim))
        extents = np.quantile(np.abs(np.nan_to_num(few)), 0.99, axis=0)
        self._axes = [_axis(field, extent) for field, extent in zip(self._fields, extents, strict=True)]
        self.is_exact = self._model.is_smooth and "time" not in self._codec.kinds and not density.given
        self._offsets, self._scales = np.transpose([axis[:2] for axis in self._axes])

    def indices(self, columns: Any) -> list[int]:
        return np.flatnonzero(~self._model.is_given).tolist() if columns is None else super().indices(columns)

    def _place(self, column: int, numbers: Any) -> Any:
        return self._offsets[column] + self._scales[column] * np.asarray(numbers)

    def rows(self, table: Any, name: str, columns: list[int]) -> Doubles:
        rows, is_present = self._codec.encode(table, name, partial=True)
        if absent := [column for column in columns if not is_present[column]]:
            raise ValueError(f"{name} lacks {self._codec.label(*absent)}; name the columns to draw")
        asking.check_given(self._model, self._codec, rows, name, is_present)
        if not len(rows):
            raise ValueError(f"{name} has no rows")
        if (found := np.argwhere(np.isinf(rows[:, columns]))).size:
            row, place = found[0].tolist()
            raise ValueError(f"{name} is infinite at row {row}, {self.label(columns[place])}; drop or fill such rows")
        return self._offsets + self._scales * self._schema.wrapped(np.array(rows, np.float64))

    def draws(self, size: int, data: Data | None) -> Doubles:
        """A conditional model draws for the rows of `data`."""
        if not (given := np.flatnonzero(self._model.is_given)).size:
            return self._offsets + self._scales * self._codec.encode(self.density.sample(size, random_state=0))[0]
        if data is None:
            raise ValueError(f"the model is conditional on {self.label(*given)}, so its picture needs rows as data=")
        rng, known = np.random.default_rng(0), (data.rows - self._offsets) / self._scales
        known = np.where(np.equal(self._codec.kinds, "time"), known.round(), known)  # which may lie on a bound
        known, is_outside = asking.checked(self._schema, self._codec, np.where(self._model.is_given, known, np.nan), "")
        if is_outside.any():
            raise ValueError(f"{self.label(np.argwhere(is_outside)[0, 1])} is given a value outside its bounds")
        rows, keys = known[rng.permutation(resample(data.weights, size, rng))], noise.children(0, np.arange(size))
        return self._offsets + self._scales * self._model.fill(self.density._device, rows, keys)

    def coordinate(self, column: int, value: Any, name: str) -> float:
        if self.is_time(column):
            value = float(self._codec.numbers(column, value, "truths"))
        return float(self._place(column, checks.coordinate(name, value)))

    def layout(self, column: int) -> Layout:
        marginal, axis = self._marginals[column], self._axes[column]
        low, high = self._place(column, marginal.column.bounds if marginal.column.is_circular else marginal.support)
        if axis.zone:
            low, high = np.clip([low, high], *_days(_CALENDAR))
        step = marginal.column.step * axis.scale
        return Layout(
            low, high, step, self._place(column, marginal.origin), self._place(column, marginal.listed.values)
        )

    def is_category(self, column: int) -> bool:
        return self._marginals[column].is_category

    def is_time(self, column: int) -> bool:
        return self._fields[column].kind == "time"

    def why_no_density(self, column: int) -> str:
        marginal = self._marginals[column]
        if marginal.is_category or marginal.is_given:
            return "is given" if marginal.is_given else "is a category"
        if marginal.has_number or (marginal.column.step and len(marginal.listed.values) > 1):
            return ""
        return ("holds only gaps", "is constant", "has only a few values")[min(len(marginal.listed.values), 2)]

    def name(self, column: int, longest: int = 60) -> str:
        name = super().name(column, longest) if self.density.columns else f"x{self.label(column).split()[-1]}"
        return f"{name} ({unit})" if (unit := self._axes[column].unit) else name

    def text(self, column: int, value: float) -> str:
        if self.is_category(column):
            return str(self._codec.cells(column, value))
        if not (axis := self._axes[column]).zone:
            return f"{value:.6g}" if self.is_time(column) else super().text(column, value)
        times = self._codec.cells(column, [round((value - axis.offset) / axis.scale)])
        times = on_wall(times, zone) if (zone := self._fields[column].dtype.zone) else times
        return str(np.datetime_as_string(times[0], "auto")).replace("T", " ")

    def set_ticks(self, axis: Any, column: int) -> None:
        from matplotlib import dates

        if zone := self._axes[column].zone:
            axis.set_major_locator(locator := dates.AutoDateLocator(_zone(zone), minticks=2, maxticks=7))
            axis.set_major_formatter(dates.ConciseDateFormatter(locator, _zone(zone)))
            axis.labelpad = 14 if axis.axis_name == "x" else axis.labelpad  # clear of the date under the ticks


def _zone(name: str) -> Any:
    """Arrow names a zone, or gives its offset."""
    return datetime.datetime.strptime(name, "%z").tzinfo if name[0] in "+-" else name


def subject_of(density: Model) -> Subject:
    if isinstance(density, TableDensity):
        return _Table(density)
    if isinstance(density, Density):
        return Subject(density, parts(density).schema)
    raise TypeError(
        f"a picture needs a Density or a TableDensity, such as a fitted estimator's density_, "
        f"not a {type(density).__name__}"
    )
