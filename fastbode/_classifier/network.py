"""One classifier, and the arrays that kernels read for any number of them."""

import functools
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastbode_kernels import layout
from fastbode_kernels.layout import ACTIVATION_NAMES, FEATURE_NAMES, Doubles, Ensemble, Floats, Model
from fastbode_kernels.seam import TILT, Buffer, Device

from .._core import checks
from .._core.devices import open_device
from .._core.lazy import lazy
from .._core.limits import no_limits
from .._data import saved as saved_columns
from .._data.schema import Schema
from .._files import archive
from .._files.atomic import PathLike
from .._files.sections import Sections, require, require_sections
from .._mixture.mixture import Mixture, packed_base
from . import saved
from .features import InputMap, distinct_maps
from .points import at_points

KIND = "network"  # of its file
MAX_WEIGHT = 1e30


class Network:
    """A multilayer perceptron with one output, callable on rows in the data's own units. Immutable.

    Each layer but the last is `activation(h @ weights + bias)`. With a bound, the output c becomes
    `bound * tanh(c / bound)`. The arithmetic is float32.

    Parameters
    ----------
    layers : sequence of (weights[in, out], bias[out])
        The last layer has one output.
    activation : "relu", "selu", "softplus", "sigmoid" or "tanh"
    bound : positive number, or None for an unbounded output

    Examples
    --------
    >>> absolute = Network([([[1, -1]], [0, 0]), ([[1], [1]], [0])])
    >>> absolute([[-2.0], [3.0]])
    array([2., 3.])
    """

    def __init__(
        self, layers: Iterable[tuple[ArrayLike, ArrayLike]], *, activation: str = "relu", bound: float | None = None
    ) -> None:
        widths, weights = _flatten(layers)
        dim = checks.integer("the number of columns", widths[0], 1, checks.MAX_COLUMNS)
        self._assign(InputMap.identity(dim), widths, weights, activation, bound)

    def _assign(
        self, input_map: InputMap, widths: Sequence[int], weights: ArrayLike, activation: str, bound: float | None
    ) -> None:
        self._map, self._widths = input_map, tuple(widths)
        self._activation = checks.choice("activation", activation, ACTIVATION_NAMES)
        self._bound = check_bound(bound)
        check_hidden(self._widths[1:-1])
        if not (np.abs(weights) < MAX_WEIGHT).all():
            raise ValueError(f"a network's weights must be finite and under {MAX_WEIGHT:g}")
        self._weights = checks.frozen(weights, np.float32)

    @property
    def dim(self) -> int:
        """The number of columns that it takes."""
        return self._map.dim

    @property
    def activation(self) -> str:
        return self._activation

    @property
    def bound(self) -> float | None:
        return self._bound

    def __call__(self, x: ArrayLike) -> Any:
        """The output at each point. The last axis of `x` is the variable."""
        device = open_device()
        return at_points(device, lambda rows: device.evaluate(self._alone, rows, TILT), x, self._schema)

    def save(self, path: PathLike) -> None:
        """Write a file for `fastbode.load`. An existing file is replaced only by a complete one."""
        columns = saved_columns.to_section(self._schema)
        archive.write(path, KIND, {"columns": columns} | saved.to_sections([self._parts]))

    def __repr__(self) -> str:
        bound = "unbounded" if self._bound is None else f"bound {self._bound:g}"
        shape = "-".join(map(str, self._widths))
        return f"<Network {shape}, {FEATURE_NAMES[self._map.kind]} features, {self._activation}, {bound}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return assemble, tuple(self._parts), {"_schema": self._schema}

    @property
    def _parts(self) -> saved.Parts:
        return saved.Parts(self._map, self._widths, self._weights, self._activation, self._bound)

    @lazy
    def _schema(self) -> Schema:
        """`with_schema` replaces it with that of a frame or a file."""
        return Schema.plain(self.dim)

    @lazy
    def _alone(self) -> Model:
        """A model whose tilt is this network's output."""
        return Model(_unit_base(self.dim), pack_networks([self], [1.0]), no_limits(self.dim), math.inf, 0.0)


@functools.cache
def _unit_base(dim: int) -> layout.Base:
    return packed_base(Mixture([1], np.zeros((1, dim)), np.eye(dim)[None]))


def check_bound(bound: float | None) -> float | None:
    return None if bound is None else checks.number("bound", bound, 1e-6, 1e6, ends="[]")


def check_hidden(widths: Sequence[int]) -> tuple[int, ...]:
    checks.integer("the number of hidden layers", len(widths), 0, checks.MAX_LAYERS)
    return tuple(checks.integer("a hidden width", width, 1, checks.MAX_WIDTH) for width in widths)


def _flatten(layers: Iterable[tuple[ArrayLike, ArrayLike]]) -> tuple[list[int], Doubles]:
    widths: list[int] = []
    parts = []
    for index, layer in enumerate(layers):
        if not isinstance(layer, tuple | list) or len(layer) != 2:
            raise ValueError(f"layer {index} must be a pair, (weights[in, out], bias[out])")
        weights = checks.finite_array(f"layer {index}'s weights", layer[0], 2)
        bias = checks.finite_array(f"layer {index}'s bias", layer[1], 1)
        widths = widths or [weights.shape[0]]
        if weights.shape != (widths[-1], len(bias)):
            raise ValueError(
                f"layer {index} has {widths[-1]} inputs and {len(bias)} biases, so its weights must "
                f"have shape {(widths[-1], len(bias))}, not {weights.shape}"
            )
        widths.append(len(bias))
        parts += [weights.ravel(), bias]
    if not widths or widths[-1] != 1:
        raise ValueError(f"a network needs a last layer with one output, but its widths are {widths}")
    return widths, np.concatenate(parts)


def assemble(
    input_map: InputMap, widths: Sequence[int], weights: ArrayLike, activation: str, bound: float | None
) -> Network:
    """A network with its own input map. The caller vouches that the shapes agree."""
    network = Network.__new__(Network)
    network._assign(input_map, widths, weights, activation, bound)
    return network


def outputs(network: Network, device: Device, rows: Buffer) -> Doubles:
    return device.download(device.evaluate(network._alone, rows, TILT))


def from_sections(sections: Sections) -> Network:
    require_sections(sections, "columns", "inputs", "networks")
    schema = saved_columns.from_section(sections["columns"])
    found = saved.from_sections(sections, schema.dim)
    require(len(found) == 1, f"it holds {len(found)} networks, not one")
    return with_schema(assemble(*found[0]), schema)


def with_schema(network: Network, schema: Schema) -> Network:
    """A new network learns the names by which to read frames."""
    network._schema = schema  # type: ignore[method-assign]
    return network


def with_map(network: Network, input_map: InputMap) -> Network:
    return assemble(input_map, network._widths, network._weights, network.activation, network.bound)


def _end_to_end(parts: Sequence[Floats]) -> Floats:
    """One part is not copied, or each network that is evaluated alone would keep its own copy of a shared table."""
    whole = parts[0].ravel() if len(parts) == 1 else np.concatenate([np.empty(0, np.float32), *parts], axis=None)
    whole.flags.writeable = False
    return whole


def pack_networks(networks: Sequence[Network], alphas: Iterable[float]) -> Ensemble:
    """Equal input maps are stored once, so that neighbours in the ensemble can share their features."""
    maps, map_of_network = distinct_maps([network._map for network in networks])
    features, n_columns, n_entries = [], 0, 0
    for input_map in maps:
        features.append((input_map.kind, len(input_map.columns), n_columns, n_entries, input_map.n_knots))
        n_columns, n_entries = n_columns + len(input_map.columns), n_entries + input_map.table.size
    rows, gains, widths, n_weights = [], [], list[int](), 0
    for network, index, alpha in zip(networks, map_of_network, alphas, strict=True):
        activation = ACTIVATION_NAMES.index(network.activation)
        rows.append((*features[index], activation, len(network._widths) - 1, len(widths), n_weights))
        gains.append((alpha, network.bound or math.inf))
        widths += network._widths
        n_weights += len(network._weights)
    return Ensemble(
        checks.frozen(np.reshape(rows, (-1, 9)), np.int64),
        checks.frozen(np.reshape(gains, (-1, 2))),
        checks.frozen(widths, np.int64),
        _end_to_end([network._weights for network in networks]),
        checks.frozen(np.concatenate([np.empty((0, 3)), *(input_map.columns for input_map in maps)])),
        _end_to_end([input_map.table for input_map in maps]),
    )
