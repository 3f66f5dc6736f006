"""Weighted rows as the networks of one order read them."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from fastbode_kernels.cpu import threads
from fastbode_kernels.layout import Floats
from fastbode_kernels.links import Inputs, Lessons, LinkDevice, Trace, Trial, new_trace

from .._columns.sample import Sample
from .._core.devices import open_link_device
from .._core.lazy import lazy
from .._core.weights import resample
from .conditionals import Conditionals
from .encoding import Encoder
from .experts import Boosted
from .gate import Gate
from .links import Links, blended_links
from .margins import VIEWS
from .packing import pack

_SHORTEST_PASS = 500  # rows. Copies of a smaller table are shuffled together, or shuffling would outlast training.
_SHUFFLED_ROWS = 20_000


class Batch:
    """Its arrays of rows are padded, but for the weights."""

    def __init__(self, encoder: Encoder, sample: Sample) -> None:
        """The sample's columns are in the order of the links."""
        self.weights, self.shares, self.units = sample.weights, sample.weights / sample.weights.sum(), sample.units
        self.encoder, self._rows, dim = encoder, sample.rows, len(encoder.margins)
        sizes = {"log_slopes": len(VIEWS) * dim, "targets": 2 * len(VIEWS) * dim, "states": dim, "levels": dim}
        trace = self.trace((), (), features=len(encoder.feature_centres), **sizes)
        self.features, self.states, self.levels = trace.features, trace.states, trace.levels
        self.features -= encoder.feature_centres[:, None]
        self.log_slopes = trace.log_slopes.reshape(len(VIEWS), dim, -1)
        self._targets = trace.targets.reshape(len(VIEWS), dim, 2, -1)

    def trace(self, networks: Sequence[Boosted], mixtures: Sequence[Conditionals], **sizes: int) -> Trace:
        """Of a model that has these experts, and gives them equal weights."""
        n_blended, margins = len(blended_links(networks, mixtures)), self.encoder.margins
        gate = Gate(np.zeros((len(VIEWS) + len(mixtures), n_blended)), np.zeros((2, n_blended)))
        links = Links([*range(len(margins))], self.encoder, tuple(networks), tuple(mixtures), gate)
        trace = new_trace(size := len(self._rows), **sizes)
        open_link_device(n_jobs=threads.n_shared()).score(pack(margins, [links], [1.0]), self._rows, trace)
        for array in trace:
            array[:, size:] = 0
        return trace

    def inputs(self, gathers: Sequence[int]) -> Inputs:
        starts = np.array(self.encoder.table_starts(gathers)[:-1], int)
        return Inputs(self.features, (self.levels[list(gathers)] + starts[:, None]).astype(np.int32))

    def lessons(self, view: int, link: int) -> Lessons:
        return Lessons(self._targets[view, link, : 1 + self.encoder.margins[link].has_cells], self.states[link])

    def targets_after(self, expert: Boosted, device: LinkDevice) -> Floats:
        """Those of its next stage."""
        lessons = self.lessons(expert.view, expert.link)
        for network, head, gathers in expert.stages:
            if head.shapes_number:
                ((marks,),) = device.assess([Trial(network, head, self.inputs(gathers), lessons)])
                lessons = lessons._replace(targets=marks[1 : 1 + len(lessons.targets)])
        return lessons.targets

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
