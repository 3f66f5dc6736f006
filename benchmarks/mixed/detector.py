"""OutlierDetector on the real mixed tables: false alarms, and ten copies of 999 in a column.

python -m benchmarks.mixed.detector
"""

import numpy as np
import pandas as pd

from fastbode.estimators import OutlierDetector

from . import tables

_COPIES, _ERROR, _MOST_ROWS = 10, 999, 3000
_WAYS = ("integer", "real", "whole rows")


def _spoilt(table: pd.DataFrame, way: str) -> pd.DataFrame:
    """The error goes in the first column of numbers that stay under half of it."""
    column = next(name for name, cells in table.items() if not tables.is_category(cells) and cells.max() < _ERROR / 2)
    table = table.iloc[[0] * _COPIES + [*range(_COPIES, len(table))] if way == "whole rows" else slice(None)]
    values = table[column].to_numpy(float) + (way == "real") * np.random.default_rng(0).random(len(table))
    return table.assign(**{column: np.r_[[_ERROR] * _COPIES, values[_COPIES:]]})


def main() -> None:
    print("table", "training rows flagged", "fresh rows flagged", *(f"found: {way}" for way in _WAYS), sep=" | ")
    detector, pooled = OutlierDetector(random_state=0), []
    for name in tables.DEFAULT:
        train, test = tables.load(name)
        own, fresh = detector.fit_predict(train) == -1, detector.predict(test) == -1
        found = [(detector.fit_predict(_spoilt(train[:_MOST_ROWS], way))[:_COPIES] == -1).sum() for way in _WAYS]
        print(name, f"{own.mean():.2%}", f"{fresh.mean():.2%} of {len(fresh)}", *found, sep=" | ", flush=True)
        pooled.extend(fresh)
    print(f"pooled: {np.mean(pooled):.2%} of {len(pooled)} fresh rows")


if __name__ == "__main__":
    main()
