"""What the table model's kernels read, and the operations that a device provides for it.

A conditional's network is a ReLU network without an input map. Its inputs are the rows of a table of features that its
`columns` name as their sources. Its weights may end in a table with a row for each level of some columns, and a row's
levels then add theirs to the first layer's sums. Its outputs set a distribution of one number, the target:

    GAUSSIANS  n_gaussians logits, then means, then log-deviations. The mixture is cut to the head's ends.
               Then a logit for each state, if the head has any.
    KNOTS      the log-heights, up to a constant, of a density on [0, 1] that is linear between the head's knots.

Targets are [1, row] for points, or [2, row] for cells: their middles, and half their widths.

Arrays of rows are [feature, row], with the rows padded to a multiple of PADDING.
"""

import dataclasses
import itertools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from .layout import SOURCE, Doubles, Ensemble, Floats, Integers
from .seam import Adam, Item, Result

if TYPE_CHECKING:
    from .models.packing import PackedTable

GAUSSIANS, KNOTS = range(2)
MOST_GAUSSIANS, N_KNOTS = 16, 32
ANY_STATE, ANY_BUT_THE_LAST = -1, -2  # in place of a state: draw one
LOG_DEVIATIONS = -7.0, 1.5  # the least and the most, for a target whose own deviation is 1
PADDING = 64
TABLE_STEP = 16  # the width of a table of levels is a multiple of this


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
    ends: Floats = np.zeros((0, 0), np.float32)  # [2, row]: in place of those of the head's that are finite


class Inputs(NamedTuple):
    """A device may keep its own copy of these, so they must never change."""

    features: Floats
    levels: NDArray[np.int32] = np.zeros((0, 0), np.int32)  # [gathered column, row]: places in the network's table


@dataclasses.dataclass(eq=False)
class Selected:
    """A network's inputs in training: whitener.T @ features[sources]. A device lays them out by row, once."""

    features: Floats
    sources: Integers
    whitener: Floats | None = None


class Course(NamedTuple):
    """Some steps of one network's training. KNOTS learn from points only."""

    network: Ensemble
    state: Floats  # as for `Device.train`, and in a fourth row the running average of the weights
    head: Head
    inputs: Selected
    levels: NDArray[np.int32]  # as in `Inputs`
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


class Trace(NamedTuple):
    """What happens to rows in a score. Each is [entry, padded row], and one with no entries is not written."""

    orders: Doubles  # each order's log-probability, with its weight
    # [order, 2, column]: each cell's log-probability given the earlier ones, and that of its not being a gap
    cells: Doubles
    # The rest are of the last order, and only the host gives them.
    experts: Doubles  # [rank, expert]: the number's log-density, and 0 where there is none
    log_slopes: Doubles  # [transform, rank]: of the target in the column, or of a cell's width
    targets: Floats  # [transform, rank, 4]: the middle, half the width, and the two ends
    states: Floats  # [rank]: the labels
    levels: Integers  # [rank]
    features: Floats  # where an indicator is 0 or 1


def new_trace(n_rows: int, **sizes: int) -> Trace:
    dtypes = zip(Trace._fields, ("f8", "f8", "f8", "f8", "f4", "f4", "i8", "f4"), strict=True)
    return Trace(*(np.empty((sizes.get(name, 0), n_rows + -n_rows % PADDING), dtype) for name, dtype in dtypes))


class Request(NamedTuple):
    """For draws, each of which follows its row's key."""

    keys: NDArray[np.uint64]
    # [row, column]: 0 for a known cell, ANY_STATE or ANY_BUT_THE_LAST. With no rows, every cell is drawn.
    wanted: NDArray[np.int8]
    evenness: float  # the share of the rows that pick their order evenly, and not by its weight
    is_shown: bool  # to the user, so that a kept level takes the place of a withheld one


class TableDevice(Protocol):
    """Rows are [row, column] on the host. NaN is a gap, and a level is its code."""

    courses_at_once: int  # how many it likes in a call of `train_heads`
    chunk_factor: int  # how many times as many rows as a CPU's thread it likes in a call

    def score(self, model: "PackedTable", rows: NDArray, trace: Trace | None = None, varied: int = -1) -> Doubles:
        """As `models.table.walk.score`: -inf out of bounds, and NaN for a row that holds what its column cannot."""

    def gradient(self, model: "PackedTable", rows: NDArray) -> Doubles: ...

    def draw(self, model: "PackedTable", rows: Doubles, request: Request) -> None:
        """Fill in the rows."""

    def assess(self, trials: Sequence[Trial]) -> list[Floats]:
        """For each, [gain, 4, row]: the log of the mean density over the target, the target's middle and half its width
        under the distribution function, and the state's log-probability. Those of a part that the head lacks are 0.
        """

    def train_heads(self, courses: Sequence[Course]) -> None:
        """AdamW on minus the log-density, for networks that share no state."""

    def map(self, function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]: ...
