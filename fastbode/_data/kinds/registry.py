"""Every kind that a file of this folder defines, by the names that users give them."""

import importlib
import pkgutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..._core import checks
from ..schema import Schema
from .field import Field

FIELDS: dict[str, type[Field]] = {
    name: own
    for module in pkgutil.iter_modules([str(Path(__file__).parent)])
    for own in vars(importlib.import_module(f".{module.name}", __package__)).values()
    if isinstance(own, type) and issubclass(own, Field)
    for name in own.KINDS
}
KINDS = (*FIELDS, "ignore")


def given_kinds(kinds: Any, keys: Schema) -> dict[int, str]:
    """A user's choices, by each column's place."""
    if not isinstance(kinds := {} if kinds is None else kinds, Mapping):
        raise ValueError(f"kinds must be a dict, {{column: kind}}, not {kinds!r}")
    pairs = zip(keys.indices(kinds), kinds.values(), strict=True)
    return {place: checks.choice(f"the kind of {keys.label(place)}", kind, KINDS) for place, kind in pairs}
