"""The table model as the sections of a model file. docs/file-format.md describes them."""

import dataclasses
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fastbode_kernels.layout import Doubles

from .._data import codec as codecs
from .._files.sections import Section, Sections, require, require_sections, take, take_counts, take_parts
from .._mixture import saved as saved_mixture
from .answers.calibration import Calibration
from .answers.landmarks import N_LANDMARKS, Landmarks
from .model import saved_marginals, saved_orderings, saved_rules
from .model.average import Model
from .model.marginals import TRANSFORMS, Marginal
from .model.proposal import Proposal, may_propose

KIND = "table"
HISTORY = {
    "order": "<i8",
    "round": "<i8",
    "column": "<i8",
    "kept": "|b1",
    "alpha": "<f8",
    "gain": "<f8",
    "gain_error": "<f8",
}
_MOST_ORDERS = 64

History: TypeAlias = dict[str, NDArray[Any]]


class Saved(NamedTuple):
    model: Model
    codec: codecs.Codec
    calibration: Calibration
    history: History

    def __reduce__(self) -> tuple[Any, ...]:
        return from_sections, (to_sections(self),)


def to_sections(saved: Saved) -> Sections:
    sections = {
        "table": saved.codec.to_section(),
        "margins": saved_marginals.to_section(saved.model.marginals),
        "rules": saved_rules.to_section(saved.model.marginals),
        "orders": {
            "weights": np.asarray(saved.model.weights, "<f8"),
            "has_folds": np.array([saved.model.has_folds], "<i8"),
            "n_rows": np.array([saved.model.n_rows], "<i8"),
            "given": np.flatnonzero(saved.model.is_given).astype("<i8"),
        },
        "calibration": _calibration_section(saved.calibration),
        "history": saved.history,
    }
    for number, ordering in enumerate(saved.model.orders):
        sections |= saved_orderings.to_sections(ordering, number)
    if proposal := saved.model.proposal:
        own = {"view": np.array([proposal.transform], "<i8"), "columns": np.array(proposal.columns, "<i8")}
        sections["guide"] = saved_mixture.to_section(proposal.mixture) | own
    return sections


def from_sections(sections: Sections) -> Saved:
    """This checks all that a kernel relies on: anyone can write a matching checksum."""
    require_sections(sections, "table", "margins", "rules", "orders", "calibration", "history")
    codec, weights = codecs.from_section(sections["table"]), take(sections["orders"], "weights", "<f8", None)
    marginals = saved_rules.from_section(sections["rules"], saved_marginals.from_section(sections["margins"], codec))
    given = take_counts(sections["orders"], "given", None, 0, codec.dim - 1)
    marginals = tuple(dataclasses.replace(own, is_given=i in given) for i, own in enumerate(marginals))
    is_valid = len(weights) <= _MOST_ORDERS and (weights > 0).all() and abs(weights.sum() - 1) < 1e-9
    require(is_valid, "the weights of its orders are invalid")
    orders = tuple(saved_orderings.from_sections(sections, number, marginals) for number in range(len(weights)))
    has_folds, n_learnt = (
        take_counts(sections["orders"], *own)[0] for own in (("has_folds", 1, 0, 1), ("n_rows", 1, 0, 2**62))
    )
    proposal = _proposal(sections["guide"], marginals) if "guide" in sections else None
    model = Model(marginals, orders, weights, bool(has_folds), n_learnt, proposal)
    n_rows = len(take(sections["history"], "round", "<i8", None))
    history = {name: take(sections["history"], name, dtype, n_rows) for name, dtype in HISTORY.items()}
    return Saved(model, codec, _calibration(sections["calibration"], codec.dim), history)


def _proposal(section: Section, marginals: tuple[Marginal, ...]) -> Proposal:
    columns = take_counts(section, "columns", None, 0, len(marginals) - 1)
    require(
        len({*columns}) == len(columns) > 1 and all(may_propose(marginals[i]) for i in columns),
        "its proposal is invalid",
    )
    transform = take_counts(section, "view", 1, 0, len(TRANSFORMS) - 1)[0]
    return Proposal(saved_mixture.from_section(section, len(columns)), transform, columns, marginals)


def _calibration_section(calibration: Calibration) -> Section:
    arrays = calibration._asdict() | calibration.landmarks._asdict()
    return {name: np.asarray(own, "<f8").ravel() for name, own in arrays.items() if isinstance(own, np.ndarray)}


def _calibration(section: Section, dim: int) -> Calibration:
    def part(name: str, *shape: int) -> Doubles:
        return take_parts(section, name, "<f8", [shape])[0]

    size, n_signs = (len(take(section, name, "<f8", None)) for name in ("statistics", "gains"))
    scales = part("scales", dim)
    found = Calibration(
        part("centres", 2, dim), part("variances", dim), part("shifts", n_signs, dim), part("levels", n_signs),
        part("gains", n_signs), part("statistics", size), part("shares", size),
        Landmarks(part("origins", dim), scales, part("points", N_LANDMARKS * bool(scales.any()), dim)),
    )  # fmt: skip
    is_ordered = (np.diff(found.statistics) >= 0).all() and (np.diff(np.r_[1 + 1e-9, found.shares, 0]) <= 0).all()
    is_blend = n_signs in (1, 3) and (found.gains > 0).all()
    require(size and is_ordered and is_blend and (found.variances >= 0).all(), "its calibration is invalid")
    return found
