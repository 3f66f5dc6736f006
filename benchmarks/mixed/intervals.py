"""Quantiles of a diamond's price, beside quantile gradient boosting."""

import numpy as np
import pandas as pd
from sklearn.metrics import mean_pinball_loss

from ..timing import print_table, timed
from .case import Case, cpu_race
from .trees import as_numbers, boosted

_COLUMN, _SHARES, _N_TIMED = "price", (0.05, 0.5, 0.95), 2000
_LEAVES = (8, 32, 128)


def _boosted_quantile(train: pd.DataFrame, test: pd.DataFrame, share: float) -> np.ndarray:
    """Held-out rows choose the trees' size and number. Trees fit the logarithm, which keeps quantiles."""
    (x, categories), y = as_numbers(train.drop(columns=_COLUMN)), train[_COLUMN].to_numpy(float)
    n_fit, settings = int(0.85 * len(x)), {"objective": "quantile", "alpha": share, "max_bin": 255}
    models = [boosted(x, np.log(y), n_fit, categories, 2000, num_leaves=size, **settings) for size in _LEAVES]
    losses = [mean_pinball_loss(y[n_fit:], np.exp(m.predict(x[n_fit:], num_threads=1)), alpha=share) for m in models]
    return np.exp(models[np.argmin(losses)].predict(as_numbers(test.drop(columns=_COLUMN))[0], num_threads=1))


def report() -> None:
    case = Case("diamonds")
    model, others, y = case.model, case.test.drop(columns=_COLUMN), case.test[_COLUMN].to_numpy()
    ours = model.predict(others, _COLUMN, random_state=0).ppf(np.c_[list(_SHARES)])
    theirs, elapsed = timed(lambda: [_boosted_quantile(case.train, case.test, share) for share in _SHARES])
    rows = []
    for name, quantiles, seconds in (("fastbode", ours, case.fit_seconds["fastbode"]), ("LightGBM", theirs, elapsed)):
        losses = [mean_pinball_loss(y, q, alpha=share) for q, share in zip(quantiles, _SHARES, strict=True)]
        coverage = np.mean((quantiles[0] <= y) & (y <= quantiles[-1]))
        rows.append([name, f"{coverage:.1%}", *(f"{loss:.2f}" for loss in (*losses, np.mean(losses), seconds))])
    print_table(["diamonds", "90% intervals cover", *(f"Pinball at {q}" for q in _SHARES), "Mean", "Fit, s"], rows)
    score, alone, whole = cpu_race(
        lambda: model.logpdf(case.test),
        lambda: model.predict(others[:_N_TIMED], _COLUMN),
        lambda: model.predict(others[:_N_TIMED], _COLUMN).interval(0.9),
    )
    alone, whole = (seconds / _N_TIMED / (score / len(y)) for seconds in (alone, whole))
    print(f"A score takes {score / len(y) * 1e6:.1f} µs. In scores a row, predict costs {alone:.0f}", end="")
    print(f", and with its interval {whole:.0f}.\n")
