"""Filling hidden cells, beside a LightGBM model for each column and chained ridge regressions."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from sklearn.linear_model import Ridge

from ..timing import print_table, timed
from .case import Case
from .tables import is_category
from .trees import FEW_LEVELS, Classes, as_numbers, boosted, dense

_HIDDEN_SHARE, _N_SWEEPS, _GAP = 0.2, 4, -1e9


def hide(table: pd.DataFrame, seed: int) -> np.ndarray:
    """The cells to impute: recorded ones, outside the many-levelled categories."""
    eligible = [not is_category(column) or len(column.cat.categories) <= FEW_LEVELS for _, column in table.items()]
    return (np.random.default_rng(seed).random(table.shape) < _HIDDEN_SHARE) & table.notna().to_numpy() & eligible


def targets(train: pd.DataFrame, table: pd.DataFrame) -> np.ndarray:
    """What imputers predict: a category's code, or a number's mid-rank among the training rows."""
    result = as_numbers(table)[0]
    for j, (_, column) in enumerate(train.items()):
        if not is_category(column):
            seen = np.sort(column.dropna())
            result[:, j] = sum(np.searchsorted(seen, result[:, j], side) for side in ("left", "right")) / 2 / len(seen)
    return result


def errors(train: pd.DataFrame, test: pd.DataFrame, hidden: np.ndarray, guesses: np.ndarray) -> tuple[float, float]:
    """The share of wrong levels, and the RMSE of ranks, over the hidden cells."""
    miss, is_level = guesses - targets(train, test), np.array([is_category(column) for _, column in train.items()])
    return np.mean(miss[hidden & is_level] != 0), np.sqrt(np.mean(miss[hidden & ~is_level] ** 2))


def by_trees(train: pd.DataFrame, test: pd.DataFrame, hidden: np.ndarray) -> np.ndarray:
    """Trained with cells hidden as often as in the test, and told real gaps apart from those."""
    rows = train.iloc[np.repeat(np.arange(len(train)), 2 if len(train) < 8000 else 1)]
    (x, categories), y, guesses = as_numbers(rows), targets(train, rows), np.zeros(test.shape)
    x = np.where(hide(rows, seed=2), np.nan, np.nan_to_num(x, nan=_GAP))
    x_test = np.where(hidden, np.nan, np.nan_to_num(as_numbers(test)[0], nan=_GAP))
    for j in np.flatnonzero(hidden.any(axis=0)):
        seen, others = rows.iloc[:, j].notna().to_numpy(), [c - int(c > j) for c in categories if c != j]
        given, asked, n_fit = np.delete(x[seen], j, 1), np.delete(x_test, j, 1), int(0.85 * seen.sum())
        if j in categories:
            classes = Classes(given, y[seen, j] - 1, n_fit, others, len(train.iloc[:, j].cat.categories))
            guesses[:, j] = 1 + classes(asked).argmax(axis=1)
        else:
            guesses[:, j] = boosted(given, y[seen, j], n_fit, others, objective="l2").predict(asked, num_threads=1)
    return guesses


def by_ridges(train: pd.DataFrame, test: pd.DataFrame, hidden: np.ndarray) -> np.ndarray:
    """IterativeImputer's method, on ranks and indicators."""
    blocks = [dense(column) for _, column in pd.concat([train, test], ignore_index=True).items()]
    owner, y = np.repeat(np.arange(len(blocks)), [block.shape[1] for block in blocks]), targets(train, train)
    fit, filled = np.split(np.hstack(blocks), [len(train)])
    filled, models, guesses = np.where(hidden[:, owner], fit.mean(axis=0), filled), {}, np.zeros(test.shape)
    for j in np.flatnonzero(hidden.any(axis=0)):
        wanted = y[seen := train.iloc[:, j].notna().to_numpy(), j]
        if is_category(train.iloc[:, j]):
            wanted = np.eye(int(wanted.max()) + 1)[wanted.astype(int)]
        models[j] = Ridge(3.0).fit(fit[seen][:, owner != j], np.c_[fit[seen][:, owner == j], wanted])
    for j in list(models) * _N_SWEEPS:
        own, wanted = np.split(models[j].predict(filled[:, owner != j]), [(owner == j).sum()], axis=1)
        filled[np.ix_(hidden[:, j], owner == j)] = own[hidden[:, j]]
        guesses[:, j] = wanted.argmax(axis=1) if is_category(train.iloc[:, j]) else wanted[:, 0]
    return guesses


def _judge(case: Case) -> list[float]:
    train, test, hidden = case.train, case.test, hide(case.test, seed=1)
    case.model.impute(test.mask(hidden)[:20], where=hidden[:20])  # loads the kernels
    filled, elapsed = timed(lambda: case.model.impute(test.mask(hidden), where=hidden))
    if not filled.isna().equals(test.isna()):
        raise RuntimeError(f"in {case.name}, impute did not fill exactly the hidden cells")
    guesses = targets(train, filled), by_trees(train, test, hidden), by_ridges(train, test, hidden)
    return [*np.ravel([errors(train, test, hidden, guess) for guess in guesses], "F"), elapsed / len(test)]


def _cells(ours: float, trees: float, ridges: float) -> list[str]:
    return [f"{ours:.4f}", f"{trees:.4f}", f"{ridges:.4f}", f"{ours / trees - 1:+.1%}"]


def report(cases: Sequence[Case]) -> None:
    rows = {case.name: _judge(case) for case in cases}
    rows["Mean"] = np.mean([*rows.values()], axis=0)
    print(f"Imputing {_HIDDEN_SHARE:.0%} of the cells. fastbode gives a number's median, the peers its mean rank.\n")
    peers = ["LightGBM", "Ridges", "Over LightGBM"]
    print_table(
        ["Table", "Wrong levels", *peers, "Rank RMSE", *peers, "µs/row"],
        [[name, *_cells(*row[:3]), *_cells(*row[3:6]), f"{row[6] * 1e6:.0f}"] for name, row in rows.items()],
    )
