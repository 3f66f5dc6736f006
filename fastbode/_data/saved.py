"""The columns' section of a model file: the schema."""

import json
from typing import Any

import numpy as np

from .._core import checks
from .._files.sections import Section, joined, require, take, take_counts, take_parts, take_words
from .io import names as labels
from .schema import KINDS, Column, Schema

_MOST_MASSES = 100  # in a column: each holds at least 1% of its rows


def to_section(schema: Schema) -> Section:
    columns = schema.columns
    return {
        "names": np.frombuffer(json.dumps(schema.names).encode(), np.uint8),
        "kinds": np.array([column.kind for column in columns], "S"),
        "limits": np.asarray(schema.limits, "<f8"),
        "steps": np.array([column.step for column in columns], "<f8"),
        "n_point_masses": np.array([len(column.point_masses) for column in columns], "<i8"),
        "point_masses": joined([column.point_masses for column in columns], "<f8"),
        "mass_widths": np.array([column.mass_width for column in columns], "<f8"),
    } | labels.to_section(schema.names)


def from_section(section: Section) -> Schema:
    limits = take(section, "limits", "<f8", 2, None)
    dim = checks.n_columns(limits.shape[1])
    require((limits[0] < limits[1]).all(), "its bounds are invalid")
    names = Schema.plain(dim, _parse_names(take(section, "names", "|u1", None).tobytes(), dim)).names
    kinds = take_words(section, "kinds", KINDS, dim)
    counts = take_counts(section, "n_point_masses", dim, 0, _MOST_MASSES)
    masses = [tuple(part.tolist()) for part in take_parts(section, "point_masses", "<f8", [(n,) for n in counts])]
    steps, widths = (take(section, name, "<f8", dim) for name in ("steps", "mass_widths"))
    require(all(((values >= 0) & (values < np.inf)).all() for values in (steps, widths)), "a step or width is invalid")
    keys = labels.from_section(section, names) or [None] * dim
    return Schema(tuple(map(Column, keys, kinds, *limits.tolist(), steps.tolist(), masses, widths.tolist())))


def _parse_names(text: bytes, dim: int) -> Any:
    """Names may be of any length, but JSON such as [[],[],...] parses to 25 times its size."""
    pieces = text.replace(b"\\\\", b"").replace(b'\\"', b"").split(b'"', 2 * dim)
    require(sum(map(len, pieces[::2])) <= 64 * dim, f"its column names are not {dim} strings")
    return json.loads(text.decode())
