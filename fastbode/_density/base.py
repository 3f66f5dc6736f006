"""The verbs that both densities have."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, Self

from .._core import checks
from .._core.devices import open_device
from .._files import archive
from .._files.atomic import PathLike
from .._files.sections import Sections

if TYPE_CHECKING:
    from fastbode_kernels.models.packing import Packed, PackedTable

    from .._export.interface import Notes


class Distribution(ABC):
    """A fitted model's parameters, `_saved`, and the device that they are placed on."""

    _KIND: str  # of its files
    _saved: Any
    _placement: tuple[str, int | None]

    @abstractmethod
    def _assign(self, saved: Any, device: str, n_jobs: int | None) -> None: ...

    @abstractmethod
    def _sections(self) -> Sections: ...

    @abstractmethod
    def _for_points(self) -> "Packed | PackedTable": ...

    @abstractmethod
    def _c_notes(self) -> "Notes": ...

    @abstractmethod
    def _c_source(self, name: str, notes: "Notes") -> str: ...

    def _codes(self) -> dict[Any, Any]:
        return {}

    @classmethod
    def _of(cls, saved: Any, device: str = "cpu", n_jobs: int | None = None) -> Self:
        (density := cls.__new__(cls))._assign(saved, device, n_jobs)
        return density

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (type(self), self._saved, *self._placement)

    def to(self, device: str | None = None, n_jobs: int | None = None) -> Self:
        """The same density on "cpu" or "cuda", or on `n_jobs` threads (-1 for all). None keeps a setting."""
        old_device, old_jobs = self._placement
        return self._of(self._saved, old_device if device is None else device, old_jobs if n_jobs is None else n_jobs)

    def to_c(self, name: str = "density", *, part: str = "source") -> str:
        """The model as C, its header or its Fortran module, as `fastbode.embed.to_c` describes."""
        from .._export import interface

        interface.check_name(name)
        writers = {"source": self._c_source, "header": interface.header, "fortran": interface.fortran_module}
        if part not in writers:
            raise ValueError(f"part must be 'source', 'header' or 'fortran', not {part!r}")
        return writers[part](name, self._c_notes())  # type: ignore[operator,no-any-return]

    def save(self, path: PathLike) -> None:
        """Write a model file for `fastbode.load`. An existing file is replaced only by a complete one."""
        archive.write(path, self._KIND, self._sections())


def _unpickle(kind: type[Distribution], saved: Any, device: str, n_jobs: int | None) -> Distribution:
    try:
        open_device(device, n_jobs)
    except RuntimeError as error:
        checks.warn(f"this density was pickled on {device!r}, and opens on the CPU instead: {error}")
        device = "cpu"
    return kind._of(saved, device, n_jobs)


def checked(density: Any) -> Distribution:
    if not isinstance(density, Distribution):
        hint = "; pass its density_" if hasattr(density, "density_") else ""
        raise TypeError(f"density must be a Density or a TableDensity, not {type(density).__name__}{hint}")
    return density
