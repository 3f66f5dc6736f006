"""Format 1, read as the sections of a joint model, which formats 2 and 3 share.

Frozen: files in this format exist, so its constants are copies that must not follow the kernels'. It checks
the checksum and the offsets, and leaves the values to the readers of the sections.
"""

import hashlib
import itertools
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .sections import Section, Sections, joined, require, take

KIND = "joint"
# name: (type, *shape), in the order of the checksum
ARRAYS: dict[str, tuple[Any, ...]] = {
    "format_version": ("<i8",),
    "column_names": ("|u1", None),
    "base_weights": ("<f8", None),
    "base_means": ("<f8", None, None),
    "base_scale_matrices": ("<f8", None, None, None),
    "base_df": ("<f8", None),
    "networks": ("<i8", None, 9),
    "gains": ("<f8", None, 2),
    "widths": ("<i8", None),
    "weights": ("<f4", None),
    "columns": ("<f8", None, 3),
    "tables": ("<f4", None),
    "limits": ("<f8", 2, None),
    "ceiling": ("<f8",),
    "log_z": ("<f8", None),
    "log_z_error": ("<f8", None),
}
_FEATURES = ("raw", "whitened", "fourier", "hats")
_ACTIVATIONS = ("relu", "selu", "softplus", "sigmoid", "tanh")
_MAX_COLUMNS, _MAX_HIDDEN_LAYERS = 256, 32


def checksum(arrays: Section) -> NDArray[np.uint8]:
    digest = hashlib.sha256()
    for name in ARRAYS:
        digest.update(np.array(arrays[name].shape, "<i8").tobytes())
        digest.update(arrays[name].tobytes())
    return np.frombuffer(digest.digest(), np.uint8)


def migrate(arrays: Section) -> Sections:
    for name, form in ARRAYS.items():
        take(arrays, name, *form)
    stored = take(arrays, "checksum", "|u1", None)
    require(np.array_equal(stored, checksum(arrays)), "its checksum does not match its contents")
    require((arrays["networks"] >= 0).all(), "a network has a negative entry")
    maps, map_of_network = np.unique(arrays["networks"][:, :5], axis=0, return_inverse=True)
    return {
        "columns": _columns(arrays["column_names"], arrays["limits"]),
        "base": {name: arrays[f"base_{name}"] for name in ("weights", "means", "scale_matrices", "df")},
        "inputs": _inputs(maps.tolist(), arrays["columns"], arrays["tables"]),
        "networks": {"input": map_of_network.ravel().astype("<i8"), **_networks(arrays)},
        "tilt": {"alphas": arrays["gains"][:, 0]} | {key: arrays[key] for key in ("ceiling", "log_z", "log_z_error")},
    }


def _slice(array: NDArray[Any], start: int, length: int) -> NDArray[Any]:
    require(start + length <= len(array), "a network points past the end of an array")
    return array[start : start + length]


def _columns(names: NDArray[Any], limits: NDArray[Any]) -> Section:
    """Format 1 kept no steps or point masses, so every column is continuous."""
    dim = min(limits.shape[1], _MAX_COLUMNS)
    return {
        "names": names,
        "kinds": np.array([b"real"] * dim, "S"),
        "limits": limits,
        "steps": np.zeros(dim, "<f8"),
        "n_point_masses": np.zeros(dim, "<i8"),
        "point_masses": np.zeros(0, "<f8"),
        "mass_widths": np.zeros(dim, "<f8"),
    }


def _inputs(maps: list[list[int]], columns: NDArray[Any], tables: NDArray[Any]) -> Section:
    rows, whitening, hats = [columns[:0]], [], []
    for kind, n_columns, column_start, table_start, n_knots in maps:
        require(kind < len(_FEATURES) and n_columns <= _MAX_COLUMNS, "a network's features are invalid")
        rows.append(_slice(columns, column_start, n_columns))
        if _FEATURES[kind] == "hats":
            shape = n_columns, 2, n_knots
            hats.append(_slice(tables, table_start, math.prod(shape)).reshape(shape))
        elif _FEATURES[kind] != "raw":
            whitening.append(_slice(tables, table_start, n_columns**2))
    # So far these are views. Copies of overlapping ones could be any number of times larger than the file.
    is_disjoint = sum(map(len, rows)) <= len(columns) and sum(part.size for part in whitening + hats) <= len(tables)
    require(is_disjoint, "its networks' inputs overlap without being the same")
    sources, centres, inverse_scales = np.concatenate(rows).T
    require(np.isin(sources, np.arange(-1, _MAX_COLUMNS)).all(), "a network reads a column that does not exist")
    return {
        "features": np.array([_FEATURES[row[0]] for row in maps], "S"),
        "n_inputs": np.array([row[1] for row in maps], "<i8"),
        "n_knots": np.array([row[4] for row in maps], "<i8"),
        "sources": sources.astype("<i8"),
        "centres": centres,
        "inverse_scales": inverse_scales,
        "whitening": joined(whitening, "<f4"),
        "knots": joined([table[:, 0] for table in hats], "<f4"),
        "inverse_gaps": joined([table[:, 1] for table in hats], "<f4"),
    }


def _networks(arrays: Section) -> Section:
    activations, n_layers, width_starts, weight_starts = arrays["networks"][:, 5:].T
    require((activations < len(_ACTIVATIONS)).all(), "a network's activation is invalid")
    require((n_layers <= _MAX_HIDDEN_LAYERS + 1).all(), "a network has too many layers")
    widths, n_weights = [], 0
    for count, width_start, weight_start in np.stack([n_layers, width_starts, weight_starts], axis=1).tolist():
        require(weight_start == n_weights, "its networks' weights do not follow one another")
        own = _slice(arrays["widths"], width_start, count + 1).tolist()
        n_weights += sum((n_in + 1) * n_out for n_in, n_out in itertools.pairwise(own))
        require(n_weights <= len(arrays["weights"]), "a network has more weights than the file")
        widths += own
    return {
        "activation": np.array(_ACTIVATIONS, "S")[activations],
        "bound": arrays["gains"][:, 1],
        "n_layers": n_layers,
        "widths": np.array(widths, "<i8"),
        "weights": arrays["weights"],
    }
