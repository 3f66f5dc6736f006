"""The networks' two sections of a model file: their distinct input maps, and their layers."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastbode_kernels import layout
from fastbode_kernels.layout import ACTIVATION_NAMES, FEATURE_NAMES, Floats

from .._core import checks
from .._files.sections import Section, Sections, joined, require, take, take_counts, take_parts, take_words
from .features import MAX_KNOTS, InputMap, distinct_maps

_WHITENING = (layout.WHITENED, layout.FOURIER)


class Parts(NamedTuple):
    """All that a network is made of."""

    input_map: InputMap
    widths: Sequence[int]
    weights: Floats
    activation: str
    bound: float | None


def to_sections(networks: Sequence[Parts]) -> Sections:
    maps, map_of_network = distinct_maps([network.input_map for network in networks])
    hats = [each.table for each in maps if each.kind == layout.HATS]
    inputs = {
        "features": np.array([FEATURE_NAMES[each.kind] for each in maps], "S"),
        "n_inputs": np.array([len(each.columns) for each in maps], "<i8"),
        "n_knots": np.array([each.n_knots for each in maps], "<i8"),
        "sources": joined([each.columns[:, layout.SOURCE] for each in maps], "<i8"),
        "centres": joined([each.columns[:, layout.CENTRE] for each in maps], "<f8"),
        "inverse_scales": joined([each.columns[:, layout.INVERSE_SCALE] for each in maps], "<f8"),
        "whitening": joined([each.table for each in maps if each.kind in _WHITENING], "<f4"),
        "knots": joined([table[:, 0] for table in hats], "<f4"),
        "inverse_gaps": joined([table[:, 1] for table in hats], "<f4"),
    }
    layers = {
        "input": np.array(map_of_network, "<i8"),
        "activation": np.array([network.activation for network in networks], "S"),
        "bound": np.array([network.bound or math.inf for network in networks], "<f8"),
        "n_layers": np.array([len(network.widths) - 1 for network in networks], "<i8"),
        "widths": joined([network.widths for network in networks], "<i8"),
        "weights": joined([network.weights for network in networks], "<f4"),
    }
    return {"inputs": inputs, "networks": layers}


def _count_weights(widths: Sequence[int]) -> int:
    return sum((n_in + 1) * n_out for n_in, n_out in itertools.pairwise(widths))


def from_sections(sections: Sections, dim: int) -> list[Parts]:
    known, layers = _input_maps(sections["inputs"], dim), sections["networks"]
    maps = [known[index] for index in take_counts(layers, "input", None, 0, len(known) - 1)]
    activations = take_words(layers, "activation", ACTIVATION_NAMES, len(maps))
    bounds = [None if bound == math.inf else bound for bound in take(layers, "bound", "<f8", len(maps)).tolist()]
    n_layers = take_counts(layers, "n_layers", len(maps), 1, checks.MAX_LAYERS + 1)
    widths = [part.tolist() for part in take_parts(layers, "widths", "<i8", [(count + 1,) for count in n_layers])]
    for index, (input_map, own) in enumerate(zip(maps, widths, strict=True)):
        require((own[0], own[-1]) == (input_map.n_features, 1) and min(own) > 0, f"network {index} has wrong widths")
    weights = take_parts(layers, "weights", "<f4", [(_count_weights(own),) for own in widths])
    return list(map(Parts, maps, widths, weights, activations, bounds))


def _input_maps(section: Section, dim: int) -> list[InputMap]:
    kinds = [FEATURE_NAMES.index(word) for word in take_words(section, "features", FEATURE_NAMES, None)]
    n_inputs = take_counts(section, "n_inputs", len(kinds), dim, checks.MAX_COLUMNS)
    n_knots = take_counts(section, "n_knots", len(kinds), 0, MAX_KNOTS)
    sizes = list(zip(kinds, n_inputs, n_knots, strict=True))
    require(all(k >= 2 if kind == layout.HATS else k == 0 for kind, _, k in sizes), "'n_knots' is invalid")
    fields = (("sources", "<i8"), ("centres", "<f8"), ("inverse_scales", "<f8"))
    columns = [take_parts(section, name, dtype, [(n,) for n in n_inputs]) for name, dtype in fields]
    whitening = iter(take_parts(section, "whitening", "<f4", [(n, n) for kind, n, _ in sizes if kind in _WHITENING]))
    knot_shapes = [(n, k) for kind, n, k in sizes if kind == layout.HATS]
    hats = zip(*(take_parts(section, name, "<f4", knot_shapes) for name in ("knots", "inverse_gaps")), strict=True)
    maps = []
    for index, (kind, sources, *scaling) in enumerate(zip(kinds, *columns, strict=True)):
        require(sources[sources != -1].tolist() == list(range(dim)), f"input map {index} reads the wrong columns")
        table = next(whitening) if kind in _WHITENING else np.empty(0)
        if kind == layout.HATS:
            table = np.stack(next(hats), axis=1, dtype=np.float64)
            gaps = np.diff(table[:, 0])
            is_sound = (gaps > 0) & (np.abs(gaps * table[:, 1, :-1] - 1) < 1e-3)
            require(is_sound.all(), f"input map {index} has invalid knots")
        maps.append(InputMap(kind, checks.frozen(np.transpose([sources, *scaling])), checks.frozen(table, np.float32)))
    return maps
