"""The probability of a recorded row, as a product of one LightGBM model for each column."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from .tables import is_category
from .trees import FEW_LEVELS, Classes, as_numbers, boosted, visiting_order

_MOST_GROUPS, _HELD_SHARE = 64, 0.15


def _choose(probabilities: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    totals = probabilities.cumsum(axis=1)
    return (totals < rng.random((len(totals), 1)) * totals[:, -1:]).sum(axis=1)


class _Margin:
    """A histogram of one column, whose bins are pooled into groups. The trees predict the group."""

    def __init__(self, column: pd.Series) -> None:
        self.dtype, self.is_category, seen = column.dtype, is_category(column), column.dropna()
        if self.is_category:
            mass = np.bincount(seen.cat.codes, minlength=len(self.dtype.categories)) + 0.3
            keys = np.where(mass < 5, -1, np.arange(len(mass)))  # rare levels share a group
        else:
            x = seen.to_numpy(float)
            values, counts = np.unique(x, return_counts=True)
            heaps, (low, high) = values[counts >= 5], values[[0, -1]]
            cuts = np.quantile(x, np.linspace(0, 1, 129), method="lower")
            self.edges = np.unique(np.r_[cuts, heaps, heaps + 1, high + 1, 2 * low - high, 2 * high - low + 1]) - 0.5
            mass, self.range = np.histogram(x, self.edges)[0] + 0.1, (low, high)
            keys = ((mass.cumsum() - mass / 2) / mass.sum() * _MOST_GROUPS).astype(int)
            full = np.flatnonzero(mass > 1)
            keys = keys[full[np.searchsorted(full, np.arange(len(mass))).clip(max=len(full) - 1)]]  # no empty group
        groups, gaps = np.unique(keys, return_inverse=True)[1], column.isna().sum()
        self.has_gaps = gaps > 0  # then the last bin, and the last group, is the gap
        self.groups = np.r_[groups, groups.max() + 1] if gaps else groups
        self.mass = (np.r_[mass, gaps] if gaps else mass) / (mass.sum() + gaps)
        self.shares = np.bincount(self.groups, self.mass)

    def _bin(self, column: pd.Series) -> np.ndarray:
        found = column.cat.codes if self.is_category else np.searchsorted(self.edges[1:-1], column.to_numpy(float))
        return np.where(column.isna(), len(self.mass) - 1 if self.has_gaps else self.mass.argmax(), found)

    def group(self, column: pd.Series) -> np.ndarray:
        return self.groups[self._bin(column)]

    def logpmf(self, column: pd.Series) -> np.ndarray:
        cells = 1 if self.is_category else np.r_[np.diff(self.edges), 1][: len(self.mass)]
        return np.log(self.mass / cells)[self._bin(column)]

    def draw(self, groups: np.ndarray, rng: np.random.Generator) -> np.ndarray | pd.Categorical:
        bins = _choose(self.mass * (self.groups == groups[:, None]), rng)
        gaps = self.has_gaps & (bins == len(self.mass) - 1)
        if self.is_category:
            return pd.Categorical.from_codes(np.where(gaps, -1, bins), dtype=self.dtype)
        values = np.interp(bins + rng.random(len(bins)), np.arange(len(self.edges)), self.edges)
        return np.where(gaps, np.nan, values.round().clip(*self.range))


class _Frequencies:
    """For many levels: a weighted average of the frequencies given each earlier category."""

    def __init__(self, x: np.ndarray, y: np.ndarray, n_fit: int, categories: list[int], shares: np.ndarray) -> None:
        self.shares, self.tables = shares, {}
        for j in categories:
            counts = np.tile(2 * shares, (1024, 1))
            np.add.at(counts, (x[:n_fit, j].astype(int), y[:n_fit]), 1)
            self.tables[j] = counts / counts.sum(axis=1, keepdims=True)
        held = np.array([p[np.arange(len(p)), y[n_fit:]] for p in self._parts(x[n_fit:])])
        self.weights = np.full(len(held), 1 / len(held))
        for _ in range(50):
            self.weights *= (held / (self.weights @ held)).mean(axis=1)

    def _parts(self, x: np.ndarray) -> list[np.ndarray]:
        return [np.tile(self.shares, (len(x), 1)), *(table[x[:, j].astype(int)] for j, table in self.tables.items())]

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return sum(weight * part for weight, part in zip(self.weights, self._parts(x), strict=True))


class _Halvings:
    """For ordered groups: one classifier answers "above this cut?" at every node of a binary search.

    It also sees how far a cross-fitted regression lies from the cut, which trees could not work out.
    """

    def __init__(self, x: np.ndarray, y: np.ndarray, n_fit: int, categories: list[int], margin: _Margin) -> None:
        self.size, self.has_gaps, self.ranks = len(margin.shares), margin.has_gaps, np.r_[0, margin.shares.cumsum()]
        seen, target = np.flatnonzero(y < self.size - self.has_gaps), (self.ranks[y] + self.ranks[y + 1]) / 2
        self.regressions, guess, steps = [], np.zeros(len(x)), []
        for fold in range(3):
            used = seen[(seen % 3 != fold) | (seen >= n_fit)]
            trees = boosted(x[used], target[used], (used < n_fit).sum(), categories, objective="l2", learning_rate=0.15)
            self.regressions.append(trees)
            guess[fold::3] = trees.predict(x[fold::3], num_threads=1)

        def record(live: np.ndarray, cut: np.ndarray, features: np.ndarray) -> np.ndarray:
            steps.append((live, features, above := y[live] >= cut))
            return above

        self._search(x, guess, record)
        owners, features, answers = map(np.concatenate, zip(*steps, strict=True))
        order, settings = np.argsort(owners, kind="stable"), {"num_leaves": 20, "learning_rate": 0.12}
        self.trees = boosted(
            features[order], answers[order], (owners < n_fit).sum(), categories, objective="binary", **settings
        )

    def _search(self, x: np.ndarray, guess: np.ndarray, is_above: Callable[..., np.ndarray]) -> np.ndarray:
        low, high = np.zeros(len(x), int), np.full(len(x), self.size)
        while len(live := np.flatnonzero(high - low > 1)):
            a, b = low[live], high[live]
            cut = np.where(self.has_gaps & (b == self.size), b - 1, (a + b) // 2)
            at, span, lead = self.ranks[cut], self.ranks[b] - self.ranks[a], guess[live] - self.ranks[cut]
            above = is_above(live, cut, np.c_[x[live], at, span, (self.ranks[b] - at) / span, lead, lead * span])
            low[live], high[live] = np.where(above, cut, a), np.where(above, b, cut)
        return low

    def walk(
        self, x: np.ndarray, rng: np.random.Generator | None, y: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The groups, drawn unless given, and their log-probabilities."""
        total = np.zeros(len(x))

        def is_above(live: np.ndarray, cut: np.ndarray, features: np.ndarray) -> np.ndarray:
            p = self.trees.predict(features, num_threads=1).clip(1e-4, 1 - 1e-4)
            above = rng.random(len(p)) < p if y is None else y[live] >= cut
            total[live] += np.log(np.where(above, p, 1 - p))
            return above

        guess = np.mean([trees.predict(x, num_threads=1) for trees in self.regressions], axis=0)
        return self._search(x, guess, is_above), total


class Chain:
    def __init__(self, train: pd.DataFrame) -> None:
        self.columns, self.order, self.links = list(train), visiting_order(train), []
        (x, categories), n_fit = as_numbers(train[self.order]), int(len(train) * (1 - _HELD_SHARE))
        for j, name in enumerate(self.order):
            margin = _Margin(train[name])
            given = x[:, :j], margin.group(train[name]), n_fit, [c for c in categories if c < j]
            if j == 0 or (margin.is_category and len(margin.shares) > FEW_LEVELS):
                model = _Frequencies(*given, margin.shares)
            else:
                model = Classes(*given, len(margin.shares)) if margin.is_category else _Halvings(*given, margin)
            self.links.append((name, margin, model))

    def logpmf(self, table: pd.DataFrame) -> np.ndarray:
        x, total = as_numbers(table[self.order])[0], np.zeros(len(table))
        for j, (name, margin, model) in enumerate(self.links):
            y = margin.group(table[name])
            if isinstance(model, _Halvings):
                total += model.walk(x[:, :j], None, y)[1]
            else:
                total += np.log(model(x[:, :j])[np.arange(len(y)), y])
            total += margin.logpmf(table[name]) - np.log(margin.shares[y])
        return total

    def sample(self, size: int, rng: np.random.Generator) -> pd.DataFrame:
        drawn, x = {}, np.zeros((size, len(self.links)))
        for j, (name, margin, model) in enumerate(self.links):
            groups = model.walk(x[:, :j], rng)[0] if isinstance(model, _Halvings) else _choose(model(x[:, :j]), rng)
            drawn[name] = margin.draw(groups, rng)
            x[:, j] = drawn[name].codes + 1 if margin.is_category else drawn[name]
        return pd.DataFrame(drawn)[self.columns]
