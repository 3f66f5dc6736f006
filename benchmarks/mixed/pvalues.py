"""False alarms among fresh rows."""

from collections.abc import Sequence

import numpy as np

from ..timing import print_table
from .case import Case

_LEVEL = 0.01


def _share(is_flagged: np.ndarray) -> str:
    return f"{is_flagged.mean():.2%} of {len(is_flagged):,}" if len(is_flagged) else ""


def report(cases: Sequence[Case]) -> None:
    found = {c.name: np.array([c.model.pvalues(c.test) <= _LEVEL, c.test.isna().any(axis=1)]) for c in cases}
    found["Pooled"] = np.hstack([*found.values()])
    print(f"Test rows whose p-value is at most {_LEVEL:.0%}.\n")
    print_table(
        ["Table", "All rows", "With gaps", "Without"],
        [[name, *map(_share, (flags, flags[gaps], flags[~gaps]))] for name, (flags, gaps) in found.items()],
    )
