"""A model's arrays on the device, and the local memory that a thread needs to run it."""

import collections
import itertools
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .. import layout
from ..layout import HATS, OCTAVES, Base, Ensemble, Floats, Model
from .features import HAT_FIELDS
from .runtime import Array, current_gpu, to_device

# The driver reserves a kernel's local memory for every thread that the GPU can hold, so this is kept modest.
MAX_HEIGHT = 8192
_USUAL_HIDDEN = 256
_REMEMBERED = 24


class Resident(NamedTuple):
    """A `Model` for kernels. The base's matrices are flat, the gains float32 and the weights padded."""

    base: Base
    ensemble: Ensemble
    n_networks: int  # an ensemble without networks still has one row, of zeros
    limits: Array
    ceiling: float
    log_z: float


def padded(size: int) -> int:
    return (size + 3) & -4


def _each_network(ensemble: Ensemble) -> Iterator[tuple[list[int], list[int]]]:
    for row in ensemble.networks.tolist():
        start = row[layout.WIDTH_START]
        yield row, ensemble.widths[start : start + row[layout.N_LAYERS] + 1].tolist()


def check_height(ensemble: Ensemble, *, gradient: bool = False) -> int:
    """The float32s that a thread needs."""
    needed = 1
    for row, widths in _each_network(ensemble):
        n_columns = row[layout.N_COLUMNS]
        n_features = HAT_FIELDS * n_columns if row[layout.FEATURES] == HATS else widths[0]
        layers = sum(map(padded, widths[1:-1])) + 1 + (n_features if gradient else 0)
        needed = max(needed, n_features + max(layers, n_columns))
        if needed > MAX_HEIGHT:
            raise ValueError(
                f"a {'-'.join(map(str, widths))} network needs {needed:,} values in each thread, and the "
                f'CUDA kernels\' limit is {MAX_HEIGHT:,}; use narrower layers or device="cpu"'
            )
    return needed


def stack_height(model: Model, *, gradient: bool = False) -> int:
    """That height, rounded up so that all the models of a usual fit share a kernel."""
    needed = check_height(model.ensemble, gradient=gradient)
    usual = (2 + 2 * OCTAVES) * model.limits.shape[1] * (2 if gradient else 1) + _USUAL_HIDDEN + 1
    return usual if needed <= usual else 1 << (needed - 1).bit_length()


def _padded_matrices(weights: Floats, widths: list[int]) -> Iterator[Floats]:
    """Each matrix starts on a multiple of 4, and so does each row of a hidden layer's."""
    start = 0
    for depth, (n_in, n_out) in enumerate(itertools.pairwise(widths), 2):
        stride = padded(n_out) if depth < len(widths) else 1
        wide = np.zeros(padded((n_in + 1) * stride), np.float32)
        matrix = weights[start : start + (n_in + 1) * n_out].reshape(n_in + 1, n_out)
        wide[: (n_in + 1) * stride].reshape(n_in + 1, stride)[:, :n_out] = matrix
        start += matrix.size
        yield wide


def _place_ensemble(ensemble: Ensemble) -> Ensemble:
    networks, matrices, size = ensemble.networks.copy(), [np.empty(0, np.float32)], 0
    for index, (row, widths) in enumerate(_each_network(ensemble)):
        networks[index, layout.WEIGHT_START] = size
        for matrix in _padded_matrices(ensemble.weights[row[layout.WEIGHT_START] :], widths):
            matrices.append(matrix)
            size += len(matrix)
    if size >= 1 << 32:
        raise ValueError(f"the networks have {size:,} weights, and the CUDA kernels' limit is {(1 << 32) - 1:,}")
    return Ensemble(
        to_device(networks, np.int64),
        to_device(ensemble.gains, np.float32),
        to_device(ensemble.widths, np.int64),
        to_device(np.concatenate(matrices), np.float32),
        to_device(ensemble.columns),
        to_device(ensemble.tables, np.float32),
    )


def _place_base(base: Base) -> Base:
    return Base(to_device(base.components), *(to_device(array.ravel()) for array in base[1:]))


class Residents:
    """Uploads the parts of models, and remembers the latest. They are read-only, so identity is enough."""

    def __init__(self) -> None:
        self._latest: collections.OrderedDict[tuple[int, int], tuple[Any, Any]] = collections.OrderedDict()
        self._lock = threading.Lock()

    def _placed(self, part: Any, place: Callable[[Any], Any]) -> Any:
        key = current_gpu(), id(part)
        with self._lock:
            if key not in self._latest:
                self._latest[key] = part, place(part)  # holding the part keeps its id from being reused
                if len(self._latest) > _REMEMBERED:
                    self._latest.popitem(last=False)
            self._latest.move_to_end(key)
            return self._latest[key][1]

    def base(self, base: Base) -> Base:
        return self._placed(base, _place_base)

    def ensemble(self, ensemble: Ensemble) -> Ensemble:
        return self._placed(ensemble, _place_ensemble)

    def model(self, model: Model) -> Resident:
        return Resident(
            self.base(model.base),
            self.ensemble(model.ensemble),
            len(model.ensemble.networks),
            self._placed(model.limits, to_device),
            float(model.ceiling),
            float(model.log_z),
        )


class Pack:
    """Many arrays that go to the device in one copy."""

    def __init__(self, dtype: Any) -> None:
        self._dtype, self._parts, self._size = dtype, list[Any](), 0

    def add(self, *arrays: Any) -> int:
        """Return where they start."""
        start = self._size
        self._parts += map(np.ravel, arrays)
        self._size += sum(map(np.size, arrays))
        return start

    def joined(self) -> NDArray[Any]:
        return np.concatenate(self._parts, dtype=self._dtype)


def _upload(groups: Sequence[Sequence[Any]]) -> tuple[list[int], Array]:
    pack = Pack(np.float32)
    return [pack.add(*arrays) for arrays in groups], to_device(pack.joined(), np.float32)


class Kept:
    """What has been made on each GPU from some arrays of the host, for as long as they all live."""

    def __init__(self) -> None:
        self._made: dict[tuple[int, ...], tuple[Any, list[Any]]] = {}

    def _find(self, arrays: Sequence[Any]) -> Any:
        return self._made.get((current_gpu(), *map(id, arrays)), [None])[0]

    def _keep(self, arrays: Sequence[Any], made: Any) -> Any:
        key, owner = (current_gpu(), *map(id, arrays)), weakref.ref(self)

        def forget(_: Any) -> None:
            if kept := owner():
                kept._made.pop(key, None)

        self._made[key] = made, [weakref.ref(array, forget) for array in arrays]
        return made

    def get(self, arrays: Sequence[Any], make: Callable[[], Any]) -> Any:
        return self._keep(arrays, make()) if (found := self._find(arrays)) is None else found

    def packed(self, groups: Sequence[Sequence[Any]], place: Callable[..., Any] = _upload) -> tuple[list[int], Array]:
        """Where each group of arrays starts, in one float32 array. Some of an earlier call's groups need no copy."""
        homes = [self._find(arrays) for arrays in groups]
        if not all(homes) or any(home[1] is not homes[0][1] for home in homes):
            distinct = {tuple(map(id, arrays)): arrays for arrays in groups}
            found, placed = place([*distinct.values()])
            starts = dict(zip(distinct, found, strict=True))
            homes = [self._keep(arrays, (starts[tuple(map(id, arrays))], placed)) for arrays in groups]
        return [start for start, _ in homes], homes[0][1]
