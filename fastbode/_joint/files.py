"""The joint model as the sections of a model file. docs/file-format.md describes them."""

import math
from typing import NamedTuple

import numpy as np

from fastbode_kernels.layout import Model
from fastbode_kernels.models import packing

from .._classifier import saved as saved_networks
from .._classifier.network import assemble
from .._core import checks
from .._data import saved as saved_columns
from .._data.schema import Schema
from .._files.sections import Section, Sections, require, require_sections, take
from .._mixture import saved as saved_base
from . import sampling
from .importance import Normalisers
from .tilted import Tilted

KIND = "joint"


class Saved(NamedTuple):
    model: Tilted
    normalisers: Normalisers
    schema: Schema

    @property
    def packed(self) -> Model:
        return self.model.packed._replace(log_z=float(self.normalisers.values[-1]))

    @property
    def acceptance(self) -> float:
        """Of rejection, or 0 where that is hopeless."""
        share = sampling.acceptance(self.model, self.packed.log_z)
        return share if share >= sampling.MIN_ACCEPTANCE else 0.0

    @property
    def for_points(self) -> packing.Packed:
        return packing.pack(self.packed, self.model.envelope, self.acceptance)


def to_sections(saved: Saved) -> Sections:
    model, (values, errors) = saved.model, saved.normalisers
    tilt = {"alphas": model.alphas, "ceiling": model.ceiling, "log_z": values, "log_z_error": errors}
    return {
        "columns": saved_columns.to_section(saved.schema),
        "base": saved_base.to_section(model.base),
        **saved_networks.to_sections([network._parts for network in model.networks]),
        "tilt": {name: np.asarray(value, "<f8") for name, value in tilt.items()},
    }


def _tilt(section: Section, n_networks: int) -> tuple[tuple[float, ...], float, Normalisers]:
    """The step sizes, the ceiling, and log Z after each round."""
    alphas, values, errors = (
        checks.finite_array(name, take(section, name, "<f8", length), 1)
        for name, length in (("alphas", n_networks), ("log_z", n_networks + 1), ("log_z_error", n_networks + 1))
    )
    ceiling = float(take(section, "ceiling", "<f8"))
    require(ceiling > -math.inf, "its ceiling is invalid")
    require((errors >= 0).all(), "a standard error is negative")
    return tuple(alphas.tolist()), ceiling, Normalisers(values, errors)


def from_sections(sections: Sections) -> Saved:
    """Each part checks all that a kernel relies on: anyone can write a matching checksum."""
    require_sections(sections, "columns", "base", "inputs", "networks", "tilt")
    schema = saved_columns.from_section(sections["columns"])
    base = saved_base.from_section(sections["base"], schema.dim)
    networks = tuple(assemble(*parts) for parts in saved_networks.from_sections(sections, base.dim))
    alphas, ceiling, normalisers = _tilt(sections["tilt"], len(networks))
    model = Tilted(base, schema.limits, networks, alphas, ceiling)
    model.check_normalisable()
    return Saved(model, normalisers, schema)
