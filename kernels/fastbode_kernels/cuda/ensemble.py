"""The fused ensemble: the tilt F, the log-density, its gradient, and proposals for rejection.

Each kernel is compiled for a number of columns and a stack height, which size its local arrays, and handles
the rows from `first` up to `last`.
"""

import functools
import math
from typing import Any

from numpy import float32, float64, int64

from ..layout import ALPHA, BOUND, INVERSE_SCALE, SOURCE
from ..seam import DENSITY, LOG_BASE, TILT
from . import features, mixture, network
from .mixture import load_row, store_row
from .random import Stream, draw_noise
from .resident import Resident
from .runtime import ZERO, Array, cuda, inline, kernel


@inline
def _is_inside(limits: Array, x: Array) -> bool:
    is_inside = True
    for column in range(limits.shape[1]):
        is_inside = is_inside and x[column] >= limits[0, column] and x[column] <= limits[1, column]
    return is_inside


@inline
def _run_network(ensemble: Any, index: int, x: Array, stack: Array) -> tuple[int, int]:
    """Networks run in order, so one with its neighbour's input map finds its features in the stack."""
    input_map = features.input_map_of(ensemble.networks, index)
    if index == 0 or input_map.column_start != features.input_map_of(ensemble.networks, index - 1).column_start:
        z_at = network.n_stored_features(ensemble, index)
        for column in range(input_map.dim):
            stack[z_at + column] = features.standardise(ensemble.columns, input_map.column_start + column, x, 0)
        features.expand_all(input_map, ensemble.tables, stack, z_at)
    return network.forward(ensemble, index, stack)


@inline
def tilt(model: Resident, x: Array, stack: Array) -> float:
    """min(F, ceiling), and -inf outside the limits."""
    if not _is_inside(model.limits, x):
        return -math.inf
    gains, total = model.ensemble.gains, ZERO
    for index in range(model.n_networks):
        top, _ = _run_network(model.ensemble, index, x, stack)
        total += gains[index, ALPHA] * network.squash(stack[top], gains[index, BOUND])[0]
    return model.ceiling if float64(total) > model.ceiling else float64(total)


@inline
def _add_tilt_gradient(model: Resident, x: Array, stack: Array, gradient: Array) -> float:
    """Add the gradient of F, and return F."""
    ensemble, total = model.ensemble, ZERO
    for index in range(model.n_networks):
        top, end = _run_network(ensemble, index, x, stack)
        output, slope = network.squash(stack[top], ensemble.gains[index, BOUND])
        total += ensemble.gains[index, ALPHA] * output
        stack[top] = ensemble.gains[index, ALPHA] * slope
        network.backward(ensemble, index, stack, top, end)
        input_map = features.input_map_of(ensemble.networks, index)
        features.pull_back(input_map, ensemble.tables, stack, top + 1)
        for column in range(input_map.dim):
            row = input_map.column_start + column
            source = int64(ensemble.columns[row, SOURCE])
            if source >= 0:
                gradient[source] += float64(stack[top + 1 + column]) * ensemble.columns[row, INVERSE_SCALE]
    return float64(total)


@inline
def _clear(values: Array) -> None:
    for at in range(len(values)):
        values[at] = 0.0


@functools.cache
def evaluate_kernel(dim: int, height: int) -> Any:
    def evaluate(model: Resident, rows: Array, first: int, last: int, out: Array, failed: Array, part: int) -> None:
        """Lower failed[0] to the first row that is not finite."""
        x, stack = cuda.local.array(dim, float64), cuda.local.array(height, float32)
        for index in range(first + cuda.grid(1), last, cuda.gridsize(1)):
            if not load_row(rows, index, x):
                cuda.atomic.min(failed, 0, index)
                continue
            value = -model.log_z if part > TILT else 0.0
            if part != TILT:
                value += mixture.log_density(model.base, x)
            if part != LOG_BASE:
                value += tilt(model, x, stack)
            if part == DENSITY:
                value = math.inf if value > 709.78 else math.exp(value)  # the simulator raises on overflow
            out[index] = value

    return kernel(evaluate)


@functools.cache
def gradient_kernel(dim: int, height: int) -> Any:
    def gradient(model: Resident, rows: Array, first: int, last: int, out: Array, failed: Array) -> None:
        """Lower failed[0] to the first row that is not finite."""
        x, slopes = cuda.local.array(dim, float64), cuda.local.array(dim, float64)
        stack = cuda.local.array(height, float32)
        for index in range(first + cuda.grid(1), last, cuda.gridsize(1)):
            if not load_row(rows, index, x):
                cuda.atomic.min(failed, 0, index)
                continue
            _clear(slopes)
            if _is_inside(model.limits, x):
                if not _add_tilt_gradient(model, x, stack, slopes) < model.ceiling:
                    _clear(slopes)
                mixture.add_gradient(model.base, x, slopes)
            store_row(slopes, out, index)

    return kernel(gradient)


@functools.cache
def propose_kernel(dim: int, height: int) -> Any:
    noise_size = dim + 1

    def propose(model: Resident, seed: int, first: int, last: int, out: Array, accepted: Array) -> None:
        """Write each item's proposal and whether it passes, from the start of `out` and `accepted`."""
        x, stack = cuda.local.array(dim, float64), cuda.local.array(height, float32)
        noise = cuda.local.array(noise_size, float32)
        for item in range(first + cuda.grid(1), last, cuda.gridsize(1)):
            stream = Stream(seed, item, 0)
            log_uniform, word = draw_noise(stream, dim, noise)
            mixture.draw(model.base, stream, word, noise, x)
            accepted[item - first] = 1 if float64(log_uniform) + model.ceiling <= tilt(model, x, stack) else 0
            store_row(x, out, item - first)

    return kernel(propose)
