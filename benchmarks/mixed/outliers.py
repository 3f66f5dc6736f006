"""ROC AUC on tables of ADBench (github.com/Minqi824/ADBench), beside IsolationForest and the 5 nearest neighbours.

python -m benchmarks.mixed.outliers ADBench/adbench/datasets/Classical [table ...]
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import IsolationForest
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import StandardScaler

import fastbode
from fastbode.estimators import OutlierDetector

_TABLES = ("cardio", "glass", "Ionosphere", "PageBlocks", "Stamps", "vowels")
_MOST_ROWS, _N_NEIGHBOURS = 3000, 5


def load(folder: Path, name: str, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Shuffled rows, and which of them are outliers."""
    if not (paths := [*folder.glob(f"*_{name}.npz")]):
        raise FileNotFoundError(f"{folder} has no file named like 1_{name}.npz")
    with np.load(paths[0]) as file:
        picks = np.random.default_rng(seed).permutation(len(file["y"]))[:_MOST_ROWS]
        return file["X"][picks].astype(float), file["y"][picks] == 1


def split(rows: np.ndarray, is_outlier: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Two thirds of the clean rows to fit, and all the other rows, with their labels."""
    is_fitted = ~is_outlier & (np.arange(len(rows)) % 3 > 0)
    return rows[is_fitted], rows[~is_fitted], is_outlier[~is_fitted]


def peers(fitted: np.ndarray, new: np.ndarray | None, seed: int) -> dict[str, np.ndarray]:
    """How odd the new rows are, or else the fitted ones. Columns are standardised, and no row is its own neighbour."""
    forest, scaler = IsolationForest(random_state=seed).fit(fitted), StandardScaler().fit(fitted)
    neighbours = NearestNeighbors(n_neighbors=_N_NEIGHBOURS).fit(scaler.transform(fitted))
    return {
        "IsolationForest": -forest.score_samples(fitted if new is None else new),
        "5 neighbours": neighbours.kneighbors(None if new is None else scaler.transform(new))[0][:, -1],
    }


def measure(folder: Path, name: str, seed: int) -> dict[tuple[str, str], float]:
    rows, is_outlier = load(folder, name, seed)
    clean, new, is_new_outlier = split(rows, is_outlier)
    model, detector = fastbode.fit(clean, n_jobs=1, random_state=seed), OutlierDetector(n_jobs=1, random_state=seed)
    trials = {
        "new rows": (is_new_outlier, {"fastbode": -model.pvalues(new)} | peers(clean, new, seed)),
        "own rows": (is_outlier, {"fastbode": -detector.fit(rows).score_samples(rows)} | peers(rows, None, seed)),
    }
    return {
        (trial, method): roc_auc_score(labels, scores)
        for trial, (labels, methods) in trials.items()
        for method, scores in methods.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="of ADBench's .npz files")
    parser.add_argument("tables", nargs="*", default=_TABLES)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    with warnings.catch_warnings(action="ignore"):
        found = pd.DataFrame({name: measure(options.folder, name, options.seed) for name in options.tables}).T
    print(pd.concat([found, found.agg(["mean"])]).round(3).to_string())


if __name__ == "__main__":
    main()
