"""The Numba types of the kernels' arguments."""

from typing import Any

from numba import float32, float64, int32, int64, types

from ..layout import Base, Ensemble, Model
from ..seam import Adam, Moves
from ..table_seam import Head, Inputs, Lessons, Trace


def reads(ndim: int, dtype: Any = float64) -> Any:
    return types.Array(dtype, ndim, "C", readonly=True)


def writes(ndim: int, dtype: Any = float64) -> Any:
    return types.Array(dtype, ndim, "C")


BASE = types.NamedTuple((reads(2), reads(2), reads(3), reads(3)), Base)
NEW_BASE = types.NamedTuple((writes(2), writes(2), writes(3), writes(3)), Base)
ENSEMBLE = types.NamedTuple(
    (reads(2, int64), reads(2), reads(1, int64), reads(1, float32), reads(2), reads(1, float32)), Ensemble
)
MODEL = types.NamedTuple((BASE, ENSEMBLE, reads(2), float64, float64), Model)
ADAM = types.NamedTuple((int64, float64, float64, float64, int64, int64), Adam)
MOVES = types.NamedTuple((int64, int64, float64, int64, int64), Moves)
HEAD = types.NamedTuple((int64, float64, float64, reads(1, float32), reads(2, float32), int64, reads(1, float32)), Head)
LESSONS = types.NamedTuple((writes(2, float32), writes(1, float32), writes(2, float32)), Lessons)
INPUTS = types.NamedTuple((writes(2, float32), writes(2, int32)), Inputs)
TRACE = types.NamedTuple((*[writes(2)] * 4, *[writes(2, float32)] * 2, writes(2, int64), writes(2, float32)), Trace)
