"""One classifier, and the arrays that kernels read for any number of them."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastbode_kernels import layout
from fastbode_kernels.layout import ACTIVATION_NAMES, FEATURE_NAMES, Doubles, Ensemble, Floats, Model
from fastbode_kernels.seam import TILT

from .._core import checks
from .._core.devices import open_device
from .._core.lazy import lazy
from .._core.limits import no_limits
from .._data.schema import Schema
from .._mixture.mixture import Mixture, packed_base
from .points import at_points

MAX_KNOTS = 256
MAX_WEIGHT = 1e30


@dataclasses.dataclass(frozen=True, eq=False)
class InputMap:
    """From a point to a network's features, as `fastbode_kernels.layout` defines it."""

    kind: int
    columns: Doubles  # [D, 3]
    table: Floats  # empty, [D, D] or [D, 2, K]

    @classmethod
    def standardising(cls, kind: int, centre: Doubles, scale: Doubles, table: ArrayLike = ()) -> "InputMap":
        columns = np.stack([np.arange(len(centre)), centre, 1 / scale], axis=1)
        return cls(kind, checks.frozen(columns), checks.frozen(table, np.float32))

    @property
    def dim(self) -> int:
        """The columns that it reads, which excludes those that a conditional fixed."""
        return int((self.columns[:, layout.SOURCE] >= 0).sum())

    @property
    def n_knots(self) -> int:
        return self.table.shape[2] if self.kind == layout.HATS else 0

    @property
    def n_features(self) -> int:
        return len(self.columns) * (1, 2, 2 + 2 * layout.OCTAVES, self.n_knots)[self.kind]

    def given(self, values: dict[int, float]) -> "InputMap":
        """The map of the remaining columns, once some are fixed."""
        columns = self.columns.copy()
        for column in columns:
            source = int(column[layout.SOURCE])
            if source in values:
                column[layout.SOURCE] = -1
                column[layout.CENTRE] -= values[source]
            elif source >= 0:
                column[layout.SOURCE] -= sum(fixed < source for fixed in values)
        return InputMap(self.kind, checks.frozen(columns), self.table)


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
        identity = InputMap.standardising(layout.RAW, np.zeros(dim), np.ones(dim))
        self._assign(identity, widths, weights, activation, bound)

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

    def __repr__(self) -> str:
        bound = "unbounded" if self._bound is None else f"bound {self._bound:g}"
        shape = "-".join(map(str, self._widths))
        return f"<Network {shape}, {FEATURE_NAMES[self._map.kind]} features, {self._activation}, {bound}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return (
            assemble,
            (self._map, self._widths, self._weights, self._activation, self._bound),
            {"_schema": self._schema},
        )

    @lazy
    def _schema(self) -> Schema:
        """`MLP.train` replaces it with that of its frame."""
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


def count_weights(widths: Sequence[int]) -> int:
    return sum((n_in + 1) * n_out for n_in, n_out in itertools.pairwise(widths))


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


def with_map(network: Network, input_map: InputMap) -> Network:
    return assemble(input_map, network._widths, network._weights, network.activation, network.bound)


def distinct_maps(networks: Sequence[Network]) -> tuple[list[InputMap], list[int]]:
    """The input maps that differ, and which of them each network has. A shared one is read only once."""
    maps: list[InputMap] = []
    by_content: dict[tuple[int, bytes, bytes], int] = {}
    by_identity: dict[InputMap, int] = {}
    for input_map in dict.fromkeys(network._map for network in networks):
        key = (input_map.kind, input_map.columns.tobytes(), input_map.table.tobytes())
        by_identity[input_map] = by_content.setdefault(key, len(maps))
        if len(by_content) > len(maps):
            maps.append(input_map)
    return maps, [by_identity[network._map] for network in networks]


def _end_to_end(parts: Sequence[Floats]) -> Floats:
    """One part is not copied, or each network that is evaluated alone would keep its own copy of a shared table."""
    whole = parts[0].ravel() if len(parts) == 1 else np.concatenate([np.empty(0, np.float32), *parts], axis=None)
    whole.flags.writeable = False
    return whole


def pack_networks(networks: Sequence[Network], alphas: Iterable[float]) -> Ensemble:
    """Equal input maps are stored once, so that neighbours in the ensemble can share their features."""
    maps, map_of_network = distinct_maps(networks)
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
