"""What the table model's kernels read, and the operations that a device provides for it.

A link's network is a ReLU network without an input map. Its inputs are the rows of a table of features that
its `columns` name as their sources, and one extra value. Its weights may end in a table with a row for each level of
some columns, and a row's levels then add theirs to the first layer's sums. Its outputs set a distribution of one
number, the target:

    GAUSSIANS  n_gaussians logits, then means, then log-deviations. The mixture is cut to the head's ends.
               Then a logit for each state, if the head has any.
    KNOTS      the log-heights, up to a constant, of a density on [0, 1] that is linear between the head's knots.

Targets are [1, row] for points, or [2, row] for cells: their middles, and half their widths.

Arrays of rows are [feature, row], with the rows padded to a multiple of PADDING, but for training's features.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .layout import SOURCE, Base, Doubles, Ensemble, Floats, Integers
from .seam import Adam, Item, Result

GAUSSIANS, KNOTS = range(2)
MOST_GAUSSIANS, N_KNOTS = 16, 32
ANY_STATE, ANY_BUT_THE_LAST = -1, -2  # in place of a state: draw one
LOG_DEVIATIONS = -7.0, 1.5  # the least and the most, for a target whose own deviation is 1
PADDING = 64
TABLE_STEP = 16  # the width of a table of levels is a multiple of this

# [output, row] in float32, which may be on the device. Pass it on, or copy it with `np.asarray`.
Outputs: TypeAlias = Any
Distances: TypeAlias = Any  # each row's squared distance from each component, in the device's own form


def sources(network: Ensemble) -> Integers:
    return network.columns[:, SOURCE].astype(np.int64)


def count_layers_weights(widths: Sequence[int]) -> int:
    """The table of levels starts after so many."""
    return sum((n_in + 1) * n_out for n_in, n_out in itertools.pairwise(widths))


def average_shares(course: "Course") -> Doubles:
    """How far each step moves the running average toward the weights."""
    return 1 / (1 + course.memory * (course.adam.first_step + np.arange(len(course.rates))))


class Head(NamedTuple):
    kind: int
    low: float  # a Gaussian's mean is kept between the ends, so that much of it lies there
    high: float
    knots: Floats  # [N_KNOTS], from 0 to 1
    basis: Floats  # [N_KNOTS, N_KNOTS]. In training, the log-heights are outputs @ basis, which favours smooth ones.
    n_gaussians: int
    priors: Floats  # [state], added to the logits

    @property
    def n_outputs(self) -> int:
        return N_KNOTS if self.kind == KNOTS else 3 * self.n_gaussians + len(self.priors)

    @property
    def shapes_number(self) -> bool:
        return self.kind == KNOTS or self.n_gaussians > 0


class Lessons(NamedTuple):
    """What a network is to predict."""

    targets: Floats
    states: Floats  # [row]. Only the rows of state 0 have targets.


class Inputs(NamedTuple):
    """A device may keep its own copy of the features that a network has read, so those must never change."""

    features: Floats
    extra: Floats  # [row]
    levels: NDArray[np.int32] = np.zeros((0, 0), np.int32)  # [gathered column, row]: places in the network's table


class Course(NamedTuple):
    """Some steps of one network's training. KNOTS learn from points only."""

    network: Ensemble
    state: Floats  # as for `Device.train`, and in a fourth row the running average of the weights
    head: Head
    inputs: Inputs  # the features are [row, input], whatever the sources, with 16 readable values after them
    lessons: Lessons
    picks: NDArray[np.int32]  # [step, batch] row numbers. The batch is a multiple of PADDING.
    adam: Adam
    lasso: float  # each step shortens each input's row of weights, and each level's, by its rate times this
    rates: Doubles
    memory: float  # the average spans about this share of the steps so far


class Trial(NamedTuple):
    """A network and its head, on rows whose states and targets are known."""

    network: Ensemble
    head: Head
    inputs: Inputs
    lessons: Lessons
    gains: tuple[float, ...] = (1.0,)  # the outputs are tried times each of these


class Marks(NamedTuple):
    """As `LinkDevice.head` and `LinkDevice.states` give them, for a head that has those parts."""

    numbers: Floats | None
    states: Floats | None


class Prefixes(NamedTuple):
    """A mixture, for its marginals of the first 1, 2, ... columns.

    In a column of cells, a component's conditional is replaced by the one of `formulas.heads.logistic_cell`.
    """

    base: Base
    heights: Floats  # [d + 1, k]: the base-2 log of each component's marginal peak, weight included; then the weights'
    shapes: Floats  # [d, k, 3]: deviations in one unit of reach, the slope and the bend; zeros in a real column


class Unfolded(NamedTuple):
    logs: Doubles
    picks: Integers  # a component for each row
    picked: Floats  # the row's squared distance from it, in the columns so far
    distances: Distances


class LinkDevice(Protocol):
    courses_at_once: int  # how many it likes in a call of `train_heads`
    chunk_factor: int  # how many times as many rows as a CPU's thread it likes in a call

    def outputs(self, network: Ensemble, inputs: Inputs) -> Outputs: ...

    def add_input_slopes(self, network: Ensemble, inputs: Inputs, by_outputs: Outputs, slopes: Inputs) -> None:
        """Carry the derivatives in the outputs back to the inputs."""

    def head(self, head: Head, outputs: Outputs, targets: Floats) -> Floats:
        """The log of the mean density over each target, and then the targets under the distribution function."""

    def states(self, head: Head, outputs: Outputs, states: Floats, uniforms: Floats) -> Floats:
        """[3, row]: the states, given or drawn; their log-probabilities; and that of all but the last state."""

    def assess(self, trials: Sequence[Trial]) -> list[list[Marks]]:
        """For each trial, and each of its gains."""

    def head_slopes(self, head: Head, outputs: Outputs, targets: Floats, by_results: Floats) -> tuple[Outputs, Floats]:
        """From the derivatives in the two results of `head`, those in the outputs and in the points."""

    def quantiles(self, head: Head, outputs: Outputs, shares: Floats) -> Floats:
        """The inverse of the distribution function."""

    def train_heads(self, courses: Sequence[Course]) -> None:
        """AdamW on minus the log-density, for networks that share no state."""

    def marginals(self, mixture: Prefixes, points: Doubles) -> Doubles:
        """[d, row]: the log-density of the first 1, 2, ... columns."""

    def conditionals(self, mixture: Prefixes, points: Doubles, reaches: Floats) -> Doubles:
        """[d, row]: each column's log-density given the earlier ones, or its cell's log-probability.

        `reaches` is [d, 2, row]: the offsets of a cell's ends from its point.
        """

    def next_conditional(
        self, mixture: Prefixes, points: Doubles, reaches: Floats, column: int, distances: Distances, uniforms: Floats
    ) -> Unfolded:
        """One row of `conditionals`, for that column's reaches, and a component drawn from each row's posterior.

        `distances` is None for the first column, and then what the last call gave. It is advanced in place.
        """

    def marginal_slopes(self, mixture: Prefixes, points: Doubles, marginals: Doubles, by_marginals: Doubles) -> Doubles:
        """From the derivatives in the marginals, those in the points."""

    def map(self, function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]: ...
