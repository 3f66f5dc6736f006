"""One table, with the models that several parts share. Each is fitted when it is first needed."""

import functools
import time
from collections.abc import Callable
from typing import Any

import pandas as pd

import fastbode

from ..timing import race, timed
from . import tables
from .chain import Chain

_N_WARMING = 500  # rows


def fit(table: pd.DataFrame, **settings: Any) -> fastbode.TableDensity:
    """With every level kept and the rows taken as independent, as by the peers."""
    return fastbode.fit(table, min_count=1, groups=range(len(table)), random_state=0, n_jobs=1, **settings)


def cpu_race(*functions: Callable[[], object]) -> list[float]:
    return race(*([function] for function in functions), rounds=2, clock=time.process_time)


class Case:
    def __init__(self, name: str) -> None:
        self.name, (self.train, self.test) = name, tables.load(name)
        self.fit_seconds: dict[str, float] = {}

    @functools.cached_property
    def model(self) -> fastbode.TableDensity:
        fit(self.train[:_N_WARMING], effort=0.1, kinds=self.kinds)  # loads the kernels
        model, self.fit_seconds["fastbode"] = timed(lambda: fit(self.train))
        return model

    @functools.cached_property
    def chain(self) -> Chain:
        chain, self.fit_seconds["chain"] = timed(lambda: Chain(self.train))
        return chain

    @property
    def kinds(self) -> dict[str, str]:
        """In a few rows, a column could pass for row numbers and be left out."""
        return {name: "category" if tables.is_category(column) else "integer" for name, column in self.train.items()}
