"""The joint model as the sections of a model file. docs/file-format.md describes them."""

from typing import NamedTuple

from fastbode_kernels.layout import Model
from fastbode_kernels.models import packing

from .._data import saved as saved_columns
from .._data.schema import Schema
from .._files.sections import Sections, require
from .._mixture import saved as saved_base
from . import sampling, saved_networks, saved_tilt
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
    model = saved.model
    inputs, networks = saved_networks.to_sections(model.networks)
    return {
        "columns": saved_columns.to_section(saved.schema),
        "base": saved_base.to_section(model.base),
        "inputs": inputs,
        "networks": networks,
        "tilt": saved_tilt.to_section(model.alphas, model.ceiling, saved.normalisers),
    }


def from_sections(sections: Sections) -> Saved:
    """Each part checks all that a kernel relies on: anyone can write a matching checksum."""
    for title in ("columns", "base", "inputs", "networks", "tilt"):
        require(title in sections, f"it has no section {title!r}")
    schema = saved_columns.from_section(sections["columns"])
    base = saved_base.from_section(sections["base"], schema.dim)
    networks = saved_networks.from_sections(sections["inputs"], sections["networks"], base.dim)
    alphas, ceiling, normalisers = saved_tilt.from_section(sections["tilt"], len(networks))
    model = Tilted(base, schema.limits, networks, alphas, ceiling)
    model.check_normalisable()
    return Saved(model, normalisers, schema)
