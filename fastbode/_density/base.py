"""The verbs that both densities have."""

from abc import ABC, abstractmethod
from types import ModuleType
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastbode_kernels.layout import Doubles
from fastbode_kernels.models.packing import Packed, PackedTable

from .._core import checks
from .._core.checks import RandomState
from .._core.devices import open_device
from .._data.io.names import Names, labels_of
from .._data.schema import Key, Schema
from .._export import interface
from .._files import archive
from .._files.atomic import PathLike
from .chains import Chains, Settings, check_settings, warn_if_poorly_mixed


class Distribution(ABC):
    """A fitted model's parameters, `_saved`, and the device that they are placed on."""

    _FILES: ModuleType  # with its files' KIND, and to_sections
    _saved: Any
    _placement: tuple[str, int | None]
    _schema: Schema
    _names: Names

    @abstractmethod
    def _assign(self, saved: Any, device: str, n_jobs: int | None) -> None: ...

    @abstractmethod
    def _for_points(self) -> Packed | PackedTable: ...

    @abstractmethod
    def _notes(self) -> interface.Notes: ...

    @abstractmethod
    def _c_source(self, name: str, notes: interface.Notes) -> str: ...

    @abstractmethod
    def logpdf(self, points: Any, /) -> Any: ...

    @abstractmethod
    def _check_exact(self) -> None:
        """Refuse to be the proposal of a user's chains, unless `_jumps` are exact."""

    @abstractmethod
    def _jumps(self, size: int, rng: "np.random.Generator") -> Doubles:
        """Draws of `logpdf` itself, on the host."""

    @abstractmethod
    def _run_chains(
        self, n_chains: int, start: Any, settings: Settings, rng: "np.random.Generator", on_device: bool
    ) -> tuple[Chains, Doubles]:
        """The chains, and on the host the draws of at least the watched ones."""

    @classmethod
    def _of(cls, saved: Any, device: str = "cpu", n_jobs: int | None = None) -> Self:
        (density := cls.__new__(cls))._assign(saved, device, n_jobs)
        return density

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (type(self), self._saved, *self._placement)

    @property
    def dim(self) -> int:
        """The number of modelled columns."""
        return self._schema.dim

    @property
    def columns(self) -> tuple[Key, ...] | None:
        """The modelled columns' labels, or None if the data had none."""
        return labels_of(self._names)

    def _describe(self, details: str) -> str:
        columns = f"({', '.join(self._names)})" if self._names else f"{self.dim} column(s)"
        return f"<{type(self).__name__} of {columns}: {details}>"

    def metropolis(
        self,
        n_chains: int,
        n_steps: int,
        *,
        start: ArrayLike | None = None,
        scale: ArrayLike | None = None,
        jump_probability: float | str = "auto",
        warmup: int | str = "auto",
        thin: int = 1,
        random_state: RandomState = None,
        on_device: bool = False,
    ) -> Chains:
        """Run chains of random-walk moves and jumps. Poor mixing gives a warning. Every column must be real.

        Parameters
        ----------
        n_chains, n_steps : int
            Each chain makes `n_steps` transitions after warm-up, and keeps `n_steps // thin` of them.
        start : one point, or one for each chain
            By default, draws of the density.
        scale : number, or one for each column
            The walk's standard deviation in the data's units. If left out, it is tuned during warm-up.
        jump_probability : number or "auto"
            The share of proposals that jump, which lets chains cross between modes. A `Density` jumps to a draw of
            its base. A `TableDensity` jumps to an exact draw, and "auto" makes half of its moves jumps.
        warmup : int or "auto"
            Steps to discard first. "auto" is 200 + 10 dim.
        on_device : bool
            Leave a `Density`'s draws on the GPU, if it is on one. A table model's chains are kept on the host.

        Returns
        -------
        An object with `draws[chain, draw, column]`, and `acceptance`, the share of all proposals accepted.
        """
        n_chains, rng = checks.integer("n_chains", n_chains, 1), checks.generator(random_state)
        settings = check_settings(self._schema, n_chains, n_steps, warmup, thin, scale, jump_probability)
        chains, watched = self._run_chains(n_chains, start, settings, rng, on_device)
        warn_if_poorly_mixed(watched, chains.acceptance, n_chains * settings.n_steps, self._schema)
        return chains

    def to(self, device: str | None = None, n_jobs: int | None = None) -> Self:
        """The same density on "cpu" or "cuda", or on `n_jobs` threads (-1 for all). None keeps a setting."""
        old_device, old_jobs = self._placement
        return self._of(self._saved, old_device if device is None else device, old_jobs if n_jobs is None else n_jobs)

    def to_c(self, name: str = "density", *, part: str = "source") -> str:
        """The model as C, its header or its Fortran module, as `fastbode.embed.to_c` describes."""
        interface.check_name(name)
        writers = {"source": self._c_source, "header": interface.header, "fortran": interface.fortran_module}
        if part not in writers:
            raise ValueError(f"part must be 'source', 'header' or 'fortran', not {part!r}")
        return writers[part](name, self._notes())  # type: ignore[operator,no-any-return]

    def save(self, path: PathLike) -> None:
        """Write a model file for `fastbode.load`. An existing file is replaced only by a complete one."""
        archive.write(path, self._FILES.KIND, self._FILES.to_sections(self._saved))


def _unpickle(kind: type[Distribution], saved: Any, device: str, n_jobs: int | None) -> Distribution:
    try:
        open_device(device, n_jobs)
    except RuntimeError as error:
        checks.warn(f"this density was pickled on {device!r}, and opens on the CPU instead: {error}")
        device = "cpu"
    return kind._of(saved, device, n_jobs)


def checked(density: Any, name: str = "density") -> Distribution:
    if not isinstance(density, Distribution):
        hint = "; pass its density_" if hasattr(density, "density_") else ""
        raise TypeError(f"{name} must be a Density or a TableDensity, not {type(density).__name__}{hint}")
    return density
