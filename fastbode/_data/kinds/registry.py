"""Every kind that a file of this folder defines, by the names that users give them."""

import importlib
import pkgutil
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
    pairs = keys.by_column(kinds, "kinds", "kind").items()
    return {place: checks.choice(f"the kind of {keys.label(place)}", kind, KINDS) for place, kind in pairs}
