"""Check the rows to be fitted, hold some out, and hand out the rest."""

import dataclasses
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from fastbode_kernels.layout import Doubles, Integers

from .._model import checks
from .._model.bounds import from_limits, inside
from .._model.em import robust_frame
from .._model.weights import dot, effective_size
from . import frequencies
from .resolution import Dequantiser, fit_dequantiser

_MOST_ROWS, _MOST_VALUES = 200_000, 4_000_000  # in memory at once; larger tables give each round new rows
_CHUNK_VALUES = 1 << 20
_HANDFUL = 50
_HEAVY_SHARE = 0.05  # of the weight, from which one row among many acts as a point mass


class Table(Protocol):
    """Rows that have passed `check_rows`, wherever they are kept."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, ascending_indices: Integers, /) -> NDArray[Any]: ...


class Sample(NamedTuple):
    rows: Doubles
    weights: Doubles  # they sum to the effective number of rows


def weighted(rows: Doubles, weights: Doubles | None) -> Sample:
    if weights is None:
        return Sample(rows, np.ones(len(rows)))
    weights = weights / weights.max()
    return Sample(rows, weights * (weights.sum() / dot(weights, weights)))


def check_shape(shape: tuple[int, ...]) -> None:
    n_rows, dim = shape
    if n_rows < max(3, dim + 1):
        hint = "; if its rows are variables, transpose it" if dim > max(3, n_rows) else ""
        raise ValueError(
            f"X has shape {shape}: {n_rows} sample(s) of {dim} column(s), which need at least {max(3, dim + 1)}{hint}"
        )
    checks.integer("the number of columns", dim, 1, checks.MAX_COLUMNS)


def check_weights(sample_weight: Any, n_rows: int) -> Doubles | None:
    if sample_weight is None:
        return None
    weights = checks.real_array(sample_weight, "sample_weight")
    weights = checks.finite_array("sample_weight", np.full(n_rows, weights) if weights.ndim == 0 else weights, 1)
    if len(weights) != n_rows:
        raise ValueError(f"sample_weight has {len(weights)} values, but X has {n_rows} rows")
    if (weights < 0).any():
        raise ValueError(f"sample_weight is negative at row {(weights < 0).argmax()}")
    if not weights.any():
        raise ValueError("every sample_weight is zero, which leaves no rows")
    return weights


def _check_balance(weights: Doubles, dim: int) -> None:
    if (worth := effective_size(np.log(weights))) < dim + 0.5:
        raise ValueError(
            f"sample_weight is so uneven that the rows are worth {worth:.1f} equal ones, too few for {dim} column(s)"
        )
    share = 1 / (weights / weights.max()).sum()
    if share > max(_HEAVY_SHARE, 20 / len(weights)):
        checks.warn(f"one row holds {share:.0%} of sample_weight, so the fit may put a spike on it")


def check_rows(
    rows: NDArray[Any], names: checks.Names, limits: Doubles, name: str = "X", weights: Doubles | None = None
) -> None:
    """Refuse a row that is not finite or is out of bounds, unless its weight is zero."""
    step, finite = max(1, _CHUNK_VALUES // rows.shape[1]), np.clip(limits, -1e100, 1e100)
    for first in range(0, len(rows), step):
        chunk = np.asarray(rows[first : first + step], np.float64)
        is_bad = ~inside(chunk, finite)
        if weights is not None:
            is_bad &= weights[first : first + step] > 0
        if is_bad.any():
            row, values = first + int(is_bad.argmax()), chunk[is_bad.argmax()]
            checks.all_finite(values[None], names, name, row)
            column = int(((values < finite[0]) | (values > finite[1])).argmax())
            bounds = from_limits(limits[:, [column]], None).get(0)
            problem = f"outside its bounds {bounds}" if abs(values[column]) <= 1e100 else "past the limit of 1e100"
            raise ValueError(f"{name} holds {values[column]:g} at row {row}, {checks.label(column, names)}, {problem}")


def _check_spread(rows: Doubles, names: checks.Names) -> None:
    """Rows that lie on a point, line or plane have no density."""
    ranges = np.ptp(rows, axis=0)
    if (constant := np.flatnonzero(ranges == 0)).size:
        culprits = ", ".join(checks.label(column, names) for column in constant.tolist())
        raise ValueError(f"{culprits}: every value is the same, so there is no density; drop the constant column(s)")
    frame = robust_frame(rows)
    if (tiny := np.flatnonzero(frame.scale < 1e-100)).size:
        raise ValueError(f"{checks.label(tiny[0], names)} varies by less than 1e-100; rescale it")
    # Differences between rows, each of length at most 1, so that a wild row cannot pass for a dependence.
    steps = np.diff(rows, axis=0) / frame.scale
    steps /= np.maximum(1.0, np.abs(steps).max(axis=1, keepdims=True))
    gram = steps.T @ steps
    lengths = np.sqrt(np.diag(gram)) + 1e-300
    values, vectors = np.linalg.eigh(gram / np.outer(lengths, lengths))
    # A dependence among float32 values holds only to their rounding, which is coarse far from zero.
    is_single = np.abs(rows).max() < 1e38 and (rows == rows.astype(np.float32)).all() and (rows % 1).any()
    rounding = is_single * 6e-8 * np.linalg.norm(vectors[:, 0] * frame.centre / frame.scale)
    if values[0] < 1e-12 + min(rounding**2, 1e-6):
        culprits = ", ".join(
            checks.label(column, names) for column in np.flatnonzero(np.abs(vectors[:, 0]) > 1e-4).tolist()
        )
        raise ValueError(f"{culprits} are linearly dependent, so the rows have no density; drop one of them")


def _shuffled(rows: Doubles, is_rounded: bool, rng: "np.random.Generator") -> Integers:
    """Copies of one continuous row stay together: a held-out copy would reward a spike on the other."""
    order = rng.permutation(len(rows))
    if is_rounded:
        return order
    keys = np.ascontiguousarray(rows[order]).view(f"V{8 * rows.shape[1]}").ravel()
    _, first, group, counts = np.unique(keys, return_index=True, return_inverse=True, return_counts=True)
    rank = np.where(counts[group] <= max(2, len(rows) // 100), rng.permutation(len(rows))[first][group], order)
    return order[np.argsort(rank, kind="stable")]


def _first_training_row(rows: Doubles, n_held: int, names: checks.Names) -> int:
    """A handful of rows may have no spread without the held-out ones, which then serve both purposes."""
    try:
        if n_held:
            _check_spread(rows[n_held:], names)
    except ValueError as error:
        if len(rows) >= _HANDFUL:
            raise ValueError(f"once {n_held} rows are held out, {error}") from None
        return 0
    return n_held


@dataclasses.dataclass
class Data:
    training: Sample
    held_out: Sample
    dequantiser: Dequantiser
    everything: Sample | None  # the rows to refit on, where that would add any
    _table: Table
    _weights: Doubles | None
    _excluded: Integers | None  # rows that new samples avoid; None when `training` holds all the others

    @property
    def is_streamed(self) -> bool:
        return self._excluded is not None

    def next_training(self, rng: "np.random.Generator") -> Sample:
        if self._excluded is None:
            return self.training
        picks = rng.choice(self._table.shape[0], len(self.training.rows), replace=False)
        picks = np.setdiff1d(picks, self._excluded, assume_unique=True)
        picks.sort()
        rows = self.dequantiser.apply(self._table[picks], rng)
        return weighted(rows, None if self._weights is None else self._weights[picks])


def prepare(
    table: Table,
    weights: Doubles | None,
    validation: NDArray[Any] | None,
    *,
    names: checks.Names,
    limits: Doubles,
    resolution: Any,
    validation_fraction: Any,
    rng: "np.random.Generator",
) -> Data:
    """`weights`, if given, are all positive."""
    check_shape(table.shape)
    dim = table.shape[1]
    most = min(_MOST_ROWS, _MOST_VALUES // dim)
    if weights is not None and resolution is not None and isinstance(table, np.ndarray):
        expanded = frequencies.expand(table, weights, most, rng)
        if expanded is not None:
            table, weights = expanded, None
    if weights is not None:
        _check_balance(weights, dim)
    n_rows = table.shape[0]
    size = min(n_rows, most)
    picks = np.arange(n_rows) if size == n_rows else np.sort(rng.choice(n_rows, size, replace=False))
    rows = np.asarray(table[picks], np.float64)
    _check_spread(rows, names)
    dequantiser = fit_dequantiser(resolution, rows, names, limits)
    order = _shuffled(rows, bool(dequantiser.widths.all()), rng)
    rows, picks = dequantiser.apply(rows[order], rng), picks[order]

    def part(which: slice) -> Sample:
        return weighted(rows[which], None if weights is None else weights[picks[which]])

    n_held = max(min(size // 5, 3000), size // 10)
    if not checks.is_auto(validation_fraction):
        n_held = round(size * checks.number("validation_fraction", validation_fraction, 0, 1))
    n_held = min(max(n_held, 1), size - 2) if validation is None else 0
    if validation is None:
        held_out = part(slice(n_held))
    else:
        held_out = weighted(dequantiser.apply(validation[:: -(-len(validation) // _MOST_ROWS)], rng), None)
    everything = part(slice(None)) if n_held and size == n_rows else None
    excluded = picks[:n_held] if size < n_rows else None
    first = _first_training_row(rows, n_held, names)
    return Data(part(slice(first, None)), held_out, dequantiser, everything, table, weights, excluded)
