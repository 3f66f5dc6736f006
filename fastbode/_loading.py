"""Open a model file of any kind."""

from typing import Any

from ._classifier import network
from ._files import archive
from ._files.atomic import PathLike
from ._joint import files as joint_files
from ._joint.density import Density


def load(path: PathLike) -> Any:
    """Read the `Density`, `TableDensity` or `Network` that `save` wrote, onto the CPU. No code in the file runs."""
    with archive.read(path, [joint_files.KIND, "table", network.KIND]) as (kind, sections):
        if kind == joint_files.KIND:
            return Density._of(joint_files.from_sections(sections))
        if kind == network.KIND:
            return network.from_sections(sections)
        # Only now, so that a program that opens a joint model does not wait for these.
        from ._table import density, files

        return density.TableDensity(files.from_sections(sections))


def load_density(path: str) -> Any:
    if isinstance(found := load(path), network.Network):
        raise ValueError(f"{path} holds a lone network, which is no density; open it with fastbode.load in Python")
    return found
