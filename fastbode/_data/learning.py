"""Learn a training table's codec, without its identifiers."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastbode_kernels.layout import Doubles, Integers

from .._core import checks
from .codec import Codec, keys_of
from .io import frames, sheet
from .io.cells import Cells, read
from .io.names import distinct_names
from .kinds import parsing
from .kinds.field import Field
from .kinds.inference import infer
from .kinds.registry import FIELDS, given_kinds
from .privacy.identifiers import are_account_numbers, are_contacts, label_people
from .privacy.people import find_people
from .privacy.withholding import Policy, are_mostly_rare
from .rows.validation import check_weights
from .schema import read_table
from .text.form import Form

_UNIQUE = "nearly every value is different, as in a name or a row number"
_PERSONAL = "the values look like e-mail addresses, or phone or account numbers"
RARE = "too few rows or people share most values"


class Learnt(NamedTuple):
    codec: Codec
    rows: NDArray[Any]  # the table's matrix
    policy: Policy
    reasons: dict[int, str]  # why a column was left out, by its place in the table
    people: Integers | None  # a label for each row, if identifiers repeat
    identifiers: list[int]  # their places. Those of people's own values are still modelled.


def _weighed(cells: Cells, weights: Doubles | None) -> Cells:
    """A row of weight 0 must leave no trace, so its cell becomes a gap."""
    if weights is None or weights.all():
        return cells
    cells = cells._replace(codes=np.where(weights > 0, cells.spread(np.arange(len(cells.values)), -1), -1))
    return cells if cells.has_levels else cells.used()


def _objection(cells: Cells, kind: str, fewest: float, weights: Doubles | None) -> str:
    """Why a column is an identifier, if it is. Whole weights may count rows, which only the fit can tell."""
    if kind == "integer":
        numbers = parsing.as_numbers(cells)[0]
        return _PERSONAL if are_account_numbers(numbers.spread(numbers.values)) else ""
    if kind != "category" or cells.dtype.type == "bool":
        return ""
    if are_contacts(cells):
        return _PERSONAL
    codes = cells.spread(np.arange(len(cells.values)), -1) + 1
    counts = np.bincount(codes, None if weights is None or (weights % 1).any() else weights)[1:]
    return RARE if not cells.has_levels and are_mostly_rare(counts, counts, fewest) else ""


def learn(
    table: Any,
    kinds: Mapping[Any, str] | None = None,
    keeps_floats: bool = False,
    min_count: int = 1,
    sample_weight: Any = None,
    share: float = 1.0,
    like: Learnt | None = None,
) -> Learnt:
    """With `keeps_floats`, whole floats are not taken for integers.

    The table may be a random `share` of a larger one; or other rows of it, which get its categories `like` those.
    """
    found = sheet.open_sheet(table, "table", True)
    if 0 in found.shape:
        read_table(np.empty(found.shape))
    names = None if found.keys is None else distinct_names(found.keys)
    keys = keys_of(names, found.shape[1])
    given, weights = given_kinds(kinds, keys), check_weights(sample_weight, found.shape[0], table="table")
    weights = None if weights is None else abs(weights)
    checks.n_columns(max(keys.dim - [*given.values()].count("ignore"), 1))
    fields, reasons, identifiers = list[Field | None](), like.reasons if like else {}, dict[int, Cells]()
    settled = [*like.codec.reported.values()] if like else [""] * keys.dim
    policy = Policy(min_count, named := list[int](), declared := list[int]())

    def modelled() -> list[Cells]:
        return [read(found.column(place), "") for place in range(keys.dim) if given.get(place) != "ignore"]

    for place in range(keys.dim):
        where, fields = f"table holds {{}}, {keys.label(place)}", [*fields, None]
        if "ignore" in (given.get(place), settled[place]):
            continue
        cells = _weighed(read(found.column(place), where), weights)
        kind = given.get(place) or ("category" if settled[place] == "category" else infer(cells, keeps_floats, share))
        reason = _UNIQUE if kind == "ignore" else ""
        if min_count > 1 and not (reason or like or place in given):
            reason = _objection(cells, kind, min_count * share, weights)
        if reason:
            reasons[place] = reason
            identifiers[place] = cells
            continue
        column = sum(map(bool, fields))
        named += [column] * (place in given)
        declared += [column] * (cells.has_levels or cells.dtype.type == "bool")
        fields[place] = FIELDS[kind].of(cells, kind, place in given, where, modelled, Form())
    codec = Codec(names, tuple(fields), frames.library_of(table))
    if not codec.dim:
        raise nothing_left(codec, reasons, min_count)
    if isinstance(table, Mapping):
        table = dict(zip(names or (), table.values(), strict=True))
    rows = codec.encode(found.array if found.array is not None else table)[0]
    for columns in find_people(rows, codec, weights) if min_count > 1 and not like else ():
        if not any(codec.kinds[column] == "category" and column in named for column in columns):
            place = codec.places[columns[0]]
            identifiers[place] = _weighed(read(found.column(place), ""), weights)
    return Learnt(codec, rows, policy, reasons, label_people([*identifiers.values()]), [*identifiers])


def notice(codec: Codec, reasons: Mapping[int, str], rare: list[str], min_count: int) -> str:
    """What a fit says of the columns that it left out, and of the `rare` values that it withheld."""
    keys = keys_of(codec.all_names, len(codec.all_fields))
    by_reason = {own: [place for place in sorted(reasons) if reasons[place] == own] for own in reasons.values()}
    said = [f"left out {keys.label(*places)}: {reason}" for reason, places in by_reason.items()]
    said += [f"withheld {', '.join(rare)}, which under {min_count} rows or people have"] * bool(rare)
    other_way = "; to keep all that is rare or personal, fit with min_count=1" * bool(rare or {*by_reason} - {_UNIQUE})
    return "; ".join(said) + f". To keep a column or its levels, give its kind in kinds={other_way}" * bool(said)


def nothing_left(codec: Codec, reasons: Mapping[int, str], min_count: int) -> Exception:
    said = notice(codec, reasons, [], min_count)
    return ValueError("no column is left to model" + f", since the fit {said}" * bool(said))
