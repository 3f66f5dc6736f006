"""Whether draws can be told from real rows, and whether they remember the training rows."""

from collections.abc import Sequence

import lightgbm as lgb
import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedKFold
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from ..timing import print_table
from .case import Case
from .tables import is_category
from .trees import TREES, as_numbers, dense, visiting_order


def sequential_cart(train: pd.DataFrame, size: int, rng: np.random.Generator) -> pd.DataFrame:
    """As in synthpop: each column is copied from a training row in the same leaf of a tree on the earlier ones."""
    donors = rng.integers(len(train), size=size)
    drawn, real, fake = {}, np.zeros((len(train), 0), np.float32), np.zeros((size, 0), np.float32)
    for name in visiting_order(train):
        column, features = train[name], dense(train[name])
        if drawn:
            kind = DecisionTreeClassifier if is_category(column) else DecisionTreeRegressor
            target = column.cat.codes if is_category(column) else features
            tree = kind(min_samples_leaf=5, random_state=0).fit(real, target)
            leaves, wanted = tree.apply(real), tree.apply(fake)
            by_leaf = np.argsort(leaves)
            ends = (np.searchsorted(leaves[by_leaf], wanted, side) for side in ("left", "right"))
            donors = by_leaf[rng.integers(*ends)]
        drawn[name], real, fake = column.array[donors], np.c_[real, features], np.c_[fake, features[donors]]
    return pd.DataFrame(drawn)[list(train)]


def detection(real: pd.DataFrame, synthetic: pd.DataFrame) -> float:
    """The cross-validated AUC of boosted trees that tell held-out rows from draws."""
    x, categories = as_numbers(pd.concat([real, synthetic], ignore_index=True))
    y, areas = np.arange(len(x)) < len(real), []
    for fit, held in StratifiedKFold(3, shuffle=True, random_state=0).split(x, y):
        rows = lgb.Dataset(x[fit], y[fit], categorical_feature=categories)
        trees = lgb.train(TREES | {"objective": "binary", "num_leaves": 24}, rows, 100)
        areas.append(roc_auc_score(y[held], trees.predict(x[held], num_threads=1)))
    return np.mean(areas)


def nearer_train(train: pd.DataFrame, test: pd.DataFrame, synthetic: pd.DataFrame) -> float:
    """The share of draws nearer to a training row than to a held-out one. Detection misses such memory."""
    size = min(len(test), 1500)
    distance = np.zeros((size, 2 * size), np.float32)
    for _, column in pd.concat([train[:size], test[:size], synthetic[:size]], ignore_index=True).items():
        values = (column.cat.codes if is_category(column) else column.rank(pct=True).fillna(-1)).to_numpy(np.float32)
        distance += np.minimum(np.abs(values[2 * size :, None] - values[: 2 * size]), 1)
    return np.mean(np.sign(distance[:, size:].min(axis=1) - distance[:, :size].min(axis=1))) / 2 + 0.5


def _judge(case: Case) -> list[float]:
    size, rng = len(case.test), np.random.default_rng(0)
    copies = [case.model.sample(size, random_state=0), case.chain.sample(size, rng)]
    copies.append(sequential_cart(case.train, size, rng))
    areas = [detection(case.test, copy) for copy in copies]
    return areas + [nearer_train(case.train, case.test, copy) for copy in copies]


def report(cases: Sequence[Case]) -> None:
    rows = {case.name: _judge(case) for case in cases}
    rows["Mean"] = np.mean([*rows.values()], axis=0)
    print("Draws: the detection AUC, and the share nearer a training row than a test row. For both, 0.5 is best.\n")
    print_table(
        ["Table", "AUC, fastbode", "Chain", "CART", "Nearer, fastbode", "Chain", "CART"],
        [[name, *(f"{figure:.3f}" for figure in figures)] for name, figures in rows.items()],
    )
