"""Open a model file of either kind."""

from typing import Any

from ._files import archive
from ._files.atomic import PathLike
from ._joint import files as joint_files
from ._joint.density import Density


def load(path: PathLike) -> Any:
    """Read the `Density` or `TableDensity` that `save` wrote, on any device, onto the CPU. No code in the file runs."""
    with archive.read(path, [joint_files.KIND, "table"]) as (kind, sections):
        if kind == joint_files.KIND:
            return Density._of(joint_files.from_sections(sections))
        # Only now, so that a program that opens a joint model does not wait for these.
        from ._table import density, files

        return density.TableDensity(files.from_sections(sections))
