"""The seam between a fit and a cluster: where independent jobs and passes over all the rows run.

Functions and items travel by pickle, so a job sees copies, and must return what it changes. It gets one thread, and no
workers of its own. No result depends on the number of workers.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fastbode_kernels.layout import Doubles
from fastbode_kernels.seam import Item, Result

from .sample import Sample, weighted

Convert: TypeAlias = Callable[[Sample, "np.random.Generator"], Sample]


class Pool(NamedTuple):
    """A large sample of all the partitions, which stays on the workers."""

    parts: Sequence[Sequence[Doubles]]  # shuffled rows, and their weights if they have any; never empty

    def batches(self, most: int) -> Iterator[Sample]:
        """One pass. Each batch takes its share of every part, so that sorted partitions do not show."""
        starts = np.cumsum([0, *(len(part[0]) for part in self.parts)])
        count = -(-starts[-1] // most)
        for number in range(count):
            pairs = zip(self.parts, (number - starts[:-1]) % count, strict=True)
            shares = [[array[first::count] for array in part] for part, first in pairs]
            yield weighted(*map(np.concatenate, zip(*shares, strict=True)))


class Workers(Protocol):
    """Their rows are a table's, less the held-out ones."""

    @property
    def n_threads(self) -> int:
        """How many jobs can run at once just now."""

    @property
    def pool_size(self) -> int:
        """The rows in a pool, roughly."""

    def converted(self, convert: Convert) -> "Workers":
        """The same workers, whose rows pass through `convert` too."""

    def map(self, function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        """Jobs start in the order of the items, so the longest should be first."""

    def start(
        self, function: Callable[[Item, Pool], Result], items: Sequence[Item], rng: "np.random.Generator"
    ) -> Callable[[], list[Result]]:
        """Draw a new pool, and start a job on it for each item. What is returned waits for their results."""

    def add_up(
        self, function: Callable[[Sample], list[NDArray[Any]]], rng: "np.random.Generator"
    ) -> list[NDArray[Any]]:
        """Each array's sum over all the rows. `function` gets some neighbouring rows, which do not stand for all."""
