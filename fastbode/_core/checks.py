"""Turn what users pass into what kernels can trust, or say what is wrong with it."""

import math
import numbers
import os
import sys
import warnings
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fastbode_kernels.layout import Doubles

MAX_COLUMNS = 256
MAX_WIDTH = 4096
MAX_LAYERS = 32
MAX_COMPONENTS = 4096
MAX_RESULT_BYTES = 1 << 40

RandomState: TypeAlias = "int | np.random.Generator | np.random.RandomState | None"


def warn(message: str) -> None:
    """Warn at the line of the caller's own code."""
    level, frame, package = 1, sys._getframe(), os.path.dirname(os.path.dirname(__file__)) + os.sep
    while frame.f_back is not None and frame.f_code.co_filename.startswith(package):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, UserWarning, stacklevel=level)


def generator(random_state: RandomState) -> "np.random.Generator":
    if isinstance(random_state, np.random.RandomState):
        return np.random.default_rng(random_state.randint(2**31, size=4))
    if random_state is None or isinstance(random_state, np.random.Generator):
        return np.random.default_rng(random_state)
    if isinstance(random_state, numbers.Integral) and random_state >= 0:
        return np.random.default_rng(int(random_state))
    raise ValueError(f"random_state must be an integer from 0, a Generator or a RandomState, not {random_state!r}")


def forks(rng: "np.random.Generator", count: int) -> "list[np.random.Generator]":
    """For jobs that run side by side."""
    return [np.random.default_rng(new_seed(rng)) for _ in range(count)]


def new_seed(rng: "np.random.Generator") -> int:
    return int(rng.integers(2**63))


def integer(name: str, value: Any, low: int, high: float = math.inf) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or not low <= int(value) <= high:
        allowed = f"from {low} to {high:,}" if high < math.inf else f"of at least {low}"
        raise ValueError(f"{name} must be an integer {allowed}, not {value!r}")
    return int(value)


def n_columns(count: int) -> int:
    return integer("the number of columns", count, 1, MAX_COLUMNS)


def number(name: str, value: Any, low: float = -math.inf, high: float = math.inf, *, ends: str = "()") -> float:
    """A real number in an interval. `ends` holds its brackets."""
    if not isinstance(value, bool) and isinstance(value, numbers.Real):
        x = float(value)
        if low < x < high or (x == low and ends[0] == "[") or (x == high and ends[1] == "]"):
            return x
    raise ValueError(f"{name} must be a number in {ends[0]}{low:g}, {high:g}{ends[1]}, not {value!r}")


def coordinate(name: str, value: Any, *, ends: str = "()") -> float:
    """A column's value, which may be a boolean as the column's own were."""
    return number(name, int(value) if isinstance(value, bool | np.bool_) else value, ends=ends)


def choice(name: str, value: Any, options: Sequence[str]) -> str:
    if not isinstance(value, str) or value not in options:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, options))}, not {value!r}")
    return value


def is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


def result_fits(*shape: int) -> None:
    if 8 * math.prod(shape) > MAX_RESULT_BYTES:
        raise ValueError(f"a result of shape {shape} would pass the limit of 1 TiB; ask for it in parts")


def frozen(array: Any, dtype: Any = np.float64) -> NDArray[Any]:
    """A private, read-only, C-ordered copy."""
    copy = np.array(array, dtype=dtype, order="C")
    copy.flags.writeable = False
    return copy


def finite_array(name: str, values: Any, ndim: int) -> Doubles:
    array = frozen(real_array(values, name))
    if array.ndim != ndim:
        raise ValueError(f"{name} must have {ndim} dimension(s), but has shape {array.shape}")
    if not np.isfinite(array).all():
        raise ValueError(f"{name} holds NaN or inf at index {np.argwhere(~np.isfinite(array))[0].tolist()}")
    return array


def real_array(values: Any, name: str = "X", label: Callable[[int], str] = "column {}".format) -> NDArray[Any]:
    """An array of real numbers. Numeric arrays come back uncopied, in their own type."""
    if type(values) is np.ndarray and values.dtype.kind in "fiub":
        return values
    if hasattr(values, "toarray") and hasattr(values, "nnz"):
        raise TypeError(f"{name} is sparse, and a density needs dense rows: pass {name}.toarray()")
    if isinstance(values, np.ma.MaskedArray):
        values = np.ma.filled(values.astype(np.float64), np.nan)
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise ValueError(f"{name} must be rectangular, with the same number of values in each row") from error
    if array.dtype.kind in "fiub":
        return array
    if array.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {name} must hold real numbers")
    if array.dtype.kind not in "OUS":
        raise ValueError(f"{name} must hold real numbers, not {array.dtype}")
    try:
        return array.astype(np.float64)
    except (TypeError, ValueError, OverflowError):
        raise _not_a_number(array, name, label) from None


def _not_a_number(array: NDArray[Any], name: str, label: Callable[[int], str]) -> Exception:
    for index, cell in np.ndenumerate(array):
        try:
            np.nan if cell is None else float(cell)
        except (TypeError, ValueError, OverflowError) as error:
            place = f"row {index[0]}, {label(index[1])}" if len(index) == 2 else f"index {list(index)}"
            is_missing = str(cell) in ("<NA>", "NaT")
            kind = TypeError if isinstance(error, TypeError) and not is_missing else ValueError
            return kind(f"{name} holds {str(cell)[:40]!r} at {place}, which is not a number ({error})")
    return ValueError(f"{name} must hold real numbers")
