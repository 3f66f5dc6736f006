"""The joint model as C: its arrays, laid out for the templates `joint*.c`."""

import itertools
import math

import numpy as np

from fastbode_kernels import layout
from fastbode_kernels.language.formulas import features, mixture, network

from . import joint_singles, source
from .interface import Notes

# Names in `layout` that the templates use.
_ENUMERATED = (
    "WHITENED FOURIER HATS OCTAVES RELU",
    "LOG_PEAK INVERSE_DF POWER",
    "FEATURES N_COLUMNS COLUMN_START TABLE_START N_KNOTS",
    "ACTIVATION N_LAYERS WIDTH_START WEIGHT_START",
    "ALPHA BOUND SOURCE CENTRE INVERSE_SCALE",
)
# And the formulas that they call.
_FORMULAS = {
    features: "standardise clamp clip clip_slope waves next_octave waves_slope ramp ramp_slope",
    mixture: "limited log_term pull term_ratio",
    network: "squash squash_slope",
}
_TEMPLATES = ("joint_base.c", "joint_singles.c", "point.c", "joint_point.c", "joint_tile.c", "joint.c")

_BLOCK = 32  # components side by side, for the reason that maths.c gives for TILE
_FIRST_WHITENER = 3  # after LOG_PEAK, INVERSE_DF and POWER
_MOST_TILE_UNITS = 512  # 64 kB of stack, which is half of the least that a thread commonly gets (musl's)
_FEW_PROPOSALS = 5  # which cost less one at a time than as a tile
_PATIENCE = 100.0  # in mean waits; a true model misses for this long with probability exp(-100)


def _base(base: layout.Base) -> list[str]:
    size, dim = base.means.shape
    is_student = base.components[:, layout.INVERSE_DF] > 0
    order, block = np.argsort(is_student, kind="stable"), min(_BLOCK, 1 << (size - 1).bit_length())
    places = np.argsort(order).astype(np.int64)
    fields = np.c_[base.components[:, :_FIRST_WHITENER], joint_singles.triangles(base.whiteners)][order]
    # Spare lanes repeat the last component, too faintly to count.
    fields = np.pad(fields, ((0, -size % block), (0, 0)), "edge")
    fields[size:, layout.LOG_PEAK] += 2 * mixture.LOG_NO_SHARE
    sizes = {"DIM": dim, "N_COMPONENTS": size, "N_GAUSSIANS": size - is_student.sum(), "BLOCK": block}
    sizes |= {"N_BLOCKS": len(fields) // block, "N_FIELDS": fields.shape[1], "FIRST_WHITENER": _FIRST_WHITENER}
    return [
        source.integers(sizes),
        source.array("blocks", fields.reshape(-1, block, fields.shape[1]).transpose(0, 2, 1)),
        source.array("cumulative_weights", base.components[:, layout.CUMULATIVE_WEIGHT]),
        source.array("places", places),
        *joint_singles.constants(base, places),
    ]


def _networks(ensemble: layout.Ensemble) -> list[str]:
    listed, pairs = [], []
    for row in ensemble.networks:
        widths = ensemble.widths[row[layout.WIDTH_START] :][: row[layout.N_LAYERS] + 1].tolist()
        pairs.append(max(map(sum, itertools.pairwise(widths))))
        # At one point, only two hats of each column are listed.
        listed.append([2 * row[layout.N_COLUMNS], *widths[1:]] if row[layout.FEATURES] == layout.HATS else widths)
    listed = listed or [[1, 1]]
    sizes = {"N_NETWORKS": len(pairs), "TILE_UNITS": max([2, *(pair for pair in pairs if pair <= _MOST_TILE_UNITS)])}
    sizes |= {"TALLEST": max(map(sum, listed)), "WIDEST": max(map(max, listed)), "DEEPEST": max(map(len, listed))}
    sizes["FEATURES_USED"] = sum(1 << kind for kind in set(ensemble.networks[:, layout.FEATURES].tolist()))
    gains = np.where(np.isinf(ensemble.gains), 0.0, ensemble.gains)  # a bound of 0 stands for none
    arrays = ensemble._replace(gains=gains)._asdict()
    arrays["is_tiled"] = (np.array(pairs) <= _MOST_TILE_UNITS).astype(np.int64)
    return [source.integers(sizes), *itertools.starmap(source.array, arrays.items())]


def joint_source(model: layout.Model, envelope: float, acceptance: float, name: str, notes: Notes) -> str:
    most_misses = math.ceil(_PATIENCE / acceptance) if acceptance else 0
    levels = {"CEILING": model.ceiling, "LOG_Z": model.log_z, "ENVELOPE": envelope}
    parts = [
        "\n".join(source.integers({each: getattr(layout, each) for each in line.split()}) for line in _ENUMERATED),
        source.integers({"MOST_MISSES": most_misses, "FEW_DRAWS": int(_FEW_PROPOSALS * acceptance)}),
        source.doubles(levels | {"DISTANCE_LIMIT": layout.DISTANCE_LIMIT, "Z_LIMIT": layout.Z_LIMIT}),
        source.array("limits", model.limits),
        *_base(model.base),
        *_networks(model.ensemble),
        *itertools.starmap(source.formulas, _FORMULAS.items()),
        *(source.template(file, name) for file in _TEMPLATES),
    ]
    return source.c_file(name, notes, parts)
