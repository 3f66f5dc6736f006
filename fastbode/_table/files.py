"""The table model as the sections of a model file. docs/file-format.md describes them."""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .._data import codec as codecs
from .._files.sections import Section, Sections, require, take, take_counts, take_parts
from .._mixture import saved as saved_mixture
from .answers.calibration import Calibration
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
        "orders": {"weights": np.asarray(saved.model.weights, "<f8")},
        "calibration": {name: np.asarray(array, "<f8").ravel() for name, array in saved.calibration._asdict().items()},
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
    for title in ("table", "margins", "rules", "orders", "calibration", "history"):
        require(title in sections, f"it has no section {title!r}")
    codec, weights = codecs.from_section(sections["table"]), take(sections["orders"], "weights", "<f8", None)
    marginals = saved_rules.from_section(sections["rules"], saved_marginals.from_section(sections["margins"], codec))
    is_valid = len(weights) <= _MOST_ORDERS and (weights > 0).all() and abs(weights.sum() - 1) < 1e-9
    require(is_valid, "the weights of its orders are invalid")
    orders = tuple(saved_orderings.from_sections(sections, number, marginals) for number in range(len(weights)))
    model = Model(marginals, orders, weights, _proposal(sections["guide"], marginals) if "guide" in sections else None)
    require(len(weights) == 1 or not model.is_smooth, "it has several orders of real columns")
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


def _calibration(section: Section, dim: int) -> Calibration:
    size = len(take(section, "statistics", "<f8", None))
    shapes = zip(Calibration._fields, [(2, dim), (dim,), (dim,), (size,), (size,)], strict=True)
    found = Calibration(*(take_parts(section, name, "<f8", [shape])[0] for name, shape in shapes))
    is_ordered = (np.diff(found.statistics) >= 0).all() and (np.diff(np.r_[1 + 1e-9, found.shares, 0]) <= 0).all()
    require(size and is_ordered and (found.variances >= 0).all(), "its calibration is invalid")
    return found
