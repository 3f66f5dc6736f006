"""LightGBM as the peers use it, and tables as trees take them."""

from typing import Any

import lightgbm as lgb
import numpy as np
import pandas as pd

from .tables import is_category

FEW_LEVELS = 20  # LightGBM grows a tree for each class, which is too slow beyond this
TREES = {
    "num_leaves": 12, "learning_rate": 0.1, "lambda_l2": 1.0, "min_data_in_leaf": 15, "min_data_per_group": 15,
    "max_bin": 127, "num_threads": 1, "verbose": -1, "force_col_wise": True,
}  # fmt: skip


def as_numbers(table: pd.DataFrame) -> tuple[np.ndarray, list[int]]:
    """Codes for categories, where a gap is level 0, and the positions of those columns."""
    columns = [column.cat.codes + 1 if is_category(column) else column for _, column in table.items()]
    return np.column_stack(columns).astype(float), [j for j, name in enumerate(table) if is_category(table[name])]


def dense(column: pd.Series) -> np.ndarray:
    """For scikit-learn: indicators of the 64 commonest levels, or the rank and a gap flag."""
    if not is_category(column):
        return np.c_[column.rank(pct=True).fillna(-0.2), column.isna()].astype(np.float32)
    codes = column.cat.codes.to_numpy() + 1
    counts = np.bincount(codes)
    commonest = np.argsort(-counts)[: min(64, (counts > 0).sum())]
    return np.c_[codes[:, None] == commonest, counts[codes] / len(codes)].astype(np.float32)


def visiting_order(table: pd.DataFrame) -> list[str]:
    """Many-levelled categories first, since they are easier to predict from than to predict."""
    levels = {name: column.nunique() if is_category(column) else 0 for name, column in table.items()}
    return sorted(table, key=lambda name: -levels[name] if levels[name] > FEW_LEVELS else 0)


def boosted(
    x: np.ndarray, y: np.ndarray, n_fit: int, categories: list[int], n_trees: int = 400, **settings: Any
) -> lgb.Booster:
    """LightGBM on the first `n_fit` rows, stopped by the others."""
    fit = lgb.Dataset(x[:n_fit], y[:n_fit], categorical_feature=categories)
    stop = lgb.early_stopping(12, verbose=False)
    return lgb.train(TREES | settings, fit, n_trees, [fit.create_valid(x[n_fit:], y[n_fit:])], callbacks=[stop])


class Classes:
    """The probabilities of a few levels."""

    def __init__(self, x: np.ndarray, y: np.ndarray, n_fit: int, categories: list[int], size: int) -> None:
        kind = {"objective": "binary"} if size == 2 else {"objective": "multiclass", "num_class": size, "num_leaves": 6}
        self.trees, self.size = boosted(x, y, n_fit, categories, **kind), size

    def __call__(self, x: np.ndarray) -> np.ndarray:
        p = self.trees.predict(x, num_threads=1)
        return (np.c_[1 - p, p] if self.size == 2 else p) * (1 - 1e-4) + 1e-4 / self.size
