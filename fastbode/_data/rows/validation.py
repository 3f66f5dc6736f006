"""Refuse rows, weights and groups that cannot be fitted."""

from collections.abc import Hashable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastbode_kernels.layout import Doubles, Integers

from ..._core import checks
from ..._core.limits import inside
from ..._core.weights import effective_size
from ..bulk import find_bulk
from ..io import frames
from ..io.alignment import aligned, index_of
from ..resolution.ties import is_constant, is_single
from ..schema import Schema

_CHUNK_VALUES = 1 << 20
_ROUNDING = 1e-12  # of a sum of weights, as a share of their sizes
_HEAVY_SHARE = 0.05  # of the weight, from which one row among many acts as a point mass


def check_shape(shape: tuple[int, ...]) -> None:
    n_rows, dim = shape
    if n_rows < max(3, dim + 1):
        hint = "; if its rows are variables, transpose it" if dim > max(3, n_rows) else ""
        raise ValueError(
            f"X has shape {shape}: {n_rows} sample(s) of {dim} column(s), which need at least {max(3, dim + 1)}{hint}"
        )
    checks.n_columns(dim)


def computed(table: Any, *others: Any) -> tuple[Any, ...]:
    """A Dask collection in one pass with its weights, since each pass may give the rows in another order."""
    if not hasattr(table, "__dask_graph__"):
        return table, *others
    import dask

    return tuple(dask.compute(table, *others))


def beside(table: Any, weights: Any, groups: Any = None) -> tuple[Any, Any, Any]:
    """A table, and its rows' weights and groups in its order. A column that `groups` names is split off."""
    table, weights, groups = computed(table, weights, groups)
    index = index_of(table)
    if isinstance(groups, str | int | np.integer):
        table, groups = frames.split_off(table, groups)
    return table, aligned(weights, index, "sample_weight"), aligned(groups, index, "groups")


def read_weights(given: Any, n_rows: int, name: str = "sample_weight", table: str = "X") -> Doubles:
    weights = checks.real_array(given, name)
    weights = checks.finite_array(name, np.full(n_rows, weights) if weights.ndim == 0 else weights, 1)
    if len(weights) != n_rows:
        raise ValueError(f"{name} has {len(weights)} values, but {table} has {n_rows} rows")
    return weights


def check_weights(given: Any, n_rows: int, name: str = "sample_weight", table: str = "X") -> Doubles | None:
    """Those of a whole table. Some may be negative."""
    if given is None:
        return None
    if not (weights := read_weights(given, n_rows, name, table)).any():
        raise ValueError(f"every {name} is zero, which leaves no rows")
    if weights.min() < 0:
        check_total(weights, name)
    return weights


def check_total(weights: Doubles, name: str) -> None:
    shares = weights / (largest := float(abs(weights).max()) or 1.0)
    if (total := float(shares.sum())) <= _ROUNDING * abs(shares).sum():
        raise ValueError(
            f"the total of {name} must be positive, but its negative values bring it to {round(total, 9) * largest:g}"
        )


def check_groups(groups: Any, n_rows: int) -> Integers | None:
    """Labels of any type, as numbers from 0."""
    if groups is None:
        return None
    # NumPy would take tuples for a second axis, and turn a gap among strings into "nan".
    is_listed = isinstance(groups, list | tuple) and all(isinstance(label, Hashable) for label in groups)
    labels = np.fromiter(groups, object) if is_listed else np.asarray(groups)
    if labels.shape != (n_rows,):
        raise ValueError(f"groups must hold one label for each of the {n_rows} rows, but has shape {labels.shape}")
    if labels.dtype == object:
        gaps = np.array([label is None or str(label) in ("nan", "<NA>", "NaT") for label in labels.tolist()])
        numbers: dict[Any, int] = {}
        labels = np.array([numbers.setdefault(label, len(numbers)) for label in labels.tolist()])
    else:
        gaps = labels != labels
    if gaps.any():
        raise ValueError(f"groups has no label at row {gaps.argmax()}; give such rows labels of their own")
    return np.unique(labels, return_inverse=True)[1]


def check_balance(weights: Doubles, dim: int) -> None:
    if (worth := effective_size(np.log(weights))) < dim + 0.5:
        raise ValueError(
            f"sample_weight is so uneven that the rows are worth {worth:.1f} equal ones, too few for {dim} column(s)"
        )
    share = 1 / (weights / weights.max()).sum()
    if share > max(_HEAVY_SHARE, 20 / len(weights)):
        checks.warn(f"one row holds {share:.0%} of sample_weight, so the fit may put a spike on it")


def check_rows(
    rows: NDArray[Any], schema: Schema, name: str = "X", weights: Doubles | None = None, allows_gaps: bool = False
) -> None:
    """Refuse a row that is not finite or is out of bounds, unless its weight is zero."""
    step, finite = max(1, _CHUNK_VALUES // rows.shape[1]), np.clip(schema.limits, -1e100, 1e100)
    for first in range(0, len(rows), step):
        chunk = np.asarray(rows[first : first + step], np.float64)
        if allows_gaps and (is_gap := np.isnan(chunk)).any():
            chunk = np.where(is_gap, finite[0], chunk)
        is_bad = ~inside(chunk, finite)
        if weights is not None:
            is_bad &= weights[first : first + step] != 0
        if is_bad.any():
            row, values = first + int(is_bad.argmax()), chunk[is_bad.argmax()]
            schema.check_finite(values[None], name, row)
            column = int(((values < finite[0]) | (values > finite[1])).argmax())
            bounds = schema.columns[column].bounds
            problem = f"outside its bounds {bounds}" if abs(values[column]) <= 1e100 else "past the limit of 1e100"
            raise ValueError(f"{name} holds {values[column]:g} at row {row}, {schema.label(column)}, {problem}")


def check_spread(rows: Doubles, schema: Schema) -> None:
    """Rows that lie on a point, line or plane have no density."""
    if culprits := dependent_columns(rows, schema):
        raise ValueError(
            f"{schema.label(*culprits)} are linearly dependent, so the rows have no density; drop one of them"
        )


def dependent_columns(rows: Doubles, schema: Schema) -> list[int]:
    """Some columns with a linear relation, if there are any. A column with no spread is refused."""
    columns = np.ascontiguousarray(rows.T)
    if constant := [column for column, values in enumerate(columns) if is_constant(values)]:
        culprits = schema.label(*constant)
        noise = " but for float noise" * bool(np.ptp(rows[:, constant], axis=0).any())
        raise ValueError(
            f"{culprits}: every value is the same{noise}, so there is no density; drop the constant column(s)"
        )
    bulk = find_bulk(rows, 2000)  # rough scales will do
    if (tiny := np.flatnonzero(bulk.scale < 1e-100)).size:
        raise ValueError(f"{schema.label(tiny[0])} varies by less than 1e-100; rescale it")
    # Differences between rows, each of length at most 1, so that a wild row cannot pass for a dependence.
    steps = np.diff(columns) / bulk.scale[:, None]
    steps /= np.maximum(1.0, np.abs(steps).max(axis=0))
    gram = steps @ steps.T
    lengths = np.sqrt(np.diag(gram)) + 1e-300
    values, vectors = np.linalg.eigh(gram / np.outer(lengths, lengths))
    # A dependence among float32 values holds only to their rounding, which is coarse far from zero.
    rounding = is_single(rows) * 6e-8 * np.linalg.norm(vectors[:, 0] * bulk.centre / bulk.scale)
    is_flat = values[0] < 1e-12 + min(rounding**2, 1e-6)
    return np.flatnonzero(np.abs(vectors[:, 0]) > 1e-4).tolist() if is_flat else []
