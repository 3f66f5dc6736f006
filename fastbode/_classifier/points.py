"""Run a device's row-wise operations on whatever a user passes as points."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastbode_kernels.seam import Buffer, Device, NonFiniteError

from .._data.schema import Schema


def at_points(device: Device, operation: Callable[[Buffer], Buffer], x: Any, schema: Schema) -> Any:
    """Apply `operation` to points whose last axis is the variable. The result lives where `x` does."""
    resident = device.adopt(x)
    points = schema.values(x, "x") if resident is None else resident
    shape, rows = schema.point_shape(tuple(points.shape)), points.reshape(-1, schema.dim)
    rows = device.upload(rows) if resident is None else rows
    try:
        result = operation(rows)
    except NonFiniteError as error:
        schema.check_finite(device.download(device.take(rows, np.array([error.row]))), "x", error.row)
        raise
    shape = shape if len(result.shape) == 1 else tuple(points.shape)
    return device.download(result).reshape(shape)[()] if resident is None else result.reshape(shape or (1,))
