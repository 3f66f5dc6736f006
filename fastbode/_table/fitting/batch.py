"""Weighted rows as the networks of one order read them."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from fastbode_kernels.cpu import threads
from fastbode_kernels.table_seam import Inputs, Lessons, TableDevice, Trace, Trial, new_trace

from ..._core.devices import open_table_device
from ..._core.lazy import lazy
from ..._core.weights import resample
from ..._data.rows.sample import Sample
from ..model.encoding import Encoder
from ..model.experts import Boosted
from ..model.gate import Gate
from ..model.marginals import TRANSFORMS
from ..model.mixtures import MixtureExpert
from ..model.orderings import Ordering, blended_ranks
from ..model.packing import pack

_SHORTEST_PASS = 500  # rows. Copies of a smaller table are shuffled together, or shuffling would outlast training.
_SHUFFLED_ROWS = 20_000


class Batch:
    """Its arrays of rows are padded, but for the weights."""

    def __init__(self, encoder: Encoder, sample: Sample) -> None:
        """The sample's columns are in the order of the columns."""
        self.weights, self.shares, self.units = sample.weights, sample.weights / sample.weights.sum(), sample.units
        self.encoder, self._rows, dim = encoder, sample.rows, len(encoder.marginals)
        sizes = {
            "log_slopes": len(TRANSFORMS) * dim,
            "targets": 4 * len(TRANSFORMS) * dim,
            "states": dim,
            "levels": dim,
        }
        trace = self.trace((), (), features=len(encoder.feature_centres), **sizes)
        self.features, self.states, self.levels = trace.features, trace.states, trace.levels
        self.features -= encoder.feature_centres[:, None]
        self.log_slopes = trace.log_slopes.reshape(len(TRANSFORMS), dim, -1)
        self._targets = trace.targets.reshape(len(TRANSFORMS), dim, 4, -1)

    def trace(self, networks: Sequence[Boosted], mixtures: Sequence[MixtureExpert], **sizes: int) -> Trace:
        """Of a model that has these experts, and gives them equal weights."""
        n_blended, marginals = len(blended_ranks(networks, mixtures)), self.encoder.marginals
        gate = Gate(np.zeros((len(TRANSFORMS) + len(mixtures), n_blended)), np.zeros((2, n_blended)))
        ordering = Ordering([*range(len(marginals))], self.encoder, tuple(networks), tuple(mixtures), gate)
        trace = new_trace(size := len(self._rows), **sizes)
        open_table_device(n_jobs=threads.n_shared()).score(pack(marginals, [ordering], [1.0]), self._rows, trace)
        for array in trace:
            array[:, size:] = 0
        return trace

    def inputs(self, gathers: Sequence[int]) -> Inputs:
        starts = np.array(self.encoder.table_starts(gathers)[:-1], int)
        return Inputs(self.features, (self.levels[list(gathers)] + starts[:, None]).astype(np.int32))

    def lessons(self, transform: int, rank: int) -> Lessons:
        own, n_ends = self._targets[transform, rank], 2 * any(self.encoder.sides(rank))
        return Lessons(own[: 1 + self.encoder.marginals[rank].has_cells], self.states[rank], own[2 : 2 + n_ends])

    def lessons_after(self, expert: Boosted, device: TableDevice) -> Lessons:
        """Those of its next stage."""
        lessons = self.lessons(expert.transform, expert.rank)
        for network, head, gathers in expert.stages:
            if head.shapes_number:
                ((marks,),) = device.assess([Trial(network, head, self.inputs(gathers), lessons)])
                lessons = Lessons(marks[1 : 1 + len(lessons.targets)], lessons.states)
        return lessons

    def picks(self, size: int, rng: "np.random.Generator") -> NDArray[np.int32]:
        """Rows in random order, each as often as its weight says."""
        count = len(self.weights) * -(-_SHORTEST_PASS // len(self.weights))
        passes = [rng.permutation(resample(self.weights, count, rng)) for _ in range(-(-size // count))]
        return np.concatenate(passes, dtype=np.int32)[:size]

    @lazy
    def shuffled(self) -> NDArray[np.int32]:
        """A few passes, which all the networks go round, each from its own place."""
        return self.picks(len(self.weights) * max(_SHUFFLED_ROWS // len(self.weights), 2), np.random.default_rng(0))

    def stretch(self, start: int, size: int) -> NDArray[np.int32]:
        """Of `shuffled`, taken round and round."""
        start, passes = start % len(self.shuffled), self.shuffled
        if start + size > len(passes):
            passes = np.tile(passes, 1 + (start + size) // len(passes))
        return passes[start : start + size]
