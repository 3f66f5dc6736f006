"""The operations that a device provides. Everything above this interface is the same on every device.

Rows and draws live in buffers: float64, C-ordered, with a `shape` and a length, and otherwise opaque. Models,
per-row weights and results that are small stay on the host. Callers validate shapes; kernels do not.

Random numbers come from Philox4x32-10, keyed by a 63-bit seed, with the counter (item's low word, item's high
word, step, block). So a result never depends on how the work was divided. For a draw or a chain:

    block 0                      words 0 and 1 give normals 0 and 1, word 2 accepts, word 3 picks the component
    block b                      normals 4b - 2 to 4b + 1
    block GAMMA_BLOCK + attempt  words 0 and 1 give a normal, word 2 accepts it, word 3 boosts a shape under 1
    block JUMP_BLOCK of item 0   word 0 decides whether this step is a jump, for all chains at once

A word w is the uniform ((w >> 1) + 0.5) / 2^31 in float32. Two words are the normals r cos(t) and r sin(t), with
r = sqrt(-2 log u0) and t = 2 pi u1. Such normals repeat within a few thousand draws, so the word that picks a
component also dithers the draw: its offset from the mean is multiplied, in float64, by
1 + (w % 2^24 - 2^23) / 2^47, which is within float32's rounding of 1.

In training, a step's sample i (the positives come first) is row (w * n_rows) >> 32, where w is word i % 4 of
item i // 4 in block 0.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from .layout import Base, Doubles, Ensemble, Floats, Integers, Model

Buffer: TypeAlias = Any
Item = TypeVar("Item")
Result = TypeVar("Result")

GAMMA_BLOCK, JUMP_BLOCK = 1 << 16, 1 << 17
ADAM_EPSILON = 1e-8
LOG_NEGLIGIBLE = -16.0  # EM may always ignore a responsibility whose log is below this

# What `evaluate` computes. LOG_BASE ignores the limits. TILT is min(F, ceiling), and -inf outside them.
LOG_BASE, TILT, LOG_DENSITY, DENSITY = range(4)

# Columns of the counts that `metropolis` returns.
WALKS_ACCEPTED, JUMPS_ACCEPTED, JUMPS_PROPOSED = range(3)


class NonFiniteError(ValueError):
    """A row holds NaN or an infinity."""

    def __init__(self, row: int) -> None:
        super().__init__(row)
        self.row = row


class Moments(NamedTuple):
    """The sums over rows that one EM step needs. r is responsibility times row weight."""

    log_likelihood: float  # weighted sum
    totals: Doubles  # [k, 2]: the sums of r, and of r * (the component's log-density - LOG_PEAK)
    # [k, d + 1, d + 1], of which the lower triangles hold the sum of r u v v', for v = (x - mean, 1) and
    # u = (df + d) / (df + q).
    products: Doubles


class Shortcuts(NamedTuple):
    """What an E step may leave out. A device need not take either."""

    log_negligible: float = LOG_NEGLIGIBLE
    # int32 [runs of RUN rows, k]. A component may be passed over where this is 0. The device clears the entries
    # that fall well short of `log_negligible`, for the next step.
    nearby: NDArray[np.int32] | None = None


NO_SHORTCUTS, RUN = Shortcuts(), 64
EStep: TypeAlias = Callable[[Base, Shortcuts], Moments]


class Adam(NamedTuple):
    """A stretch of AdamW steps on the logistic loss."""

    batch_size: int  # rows from each class, drawn with replacement
    beta1: float
    beta2: float
    weight_decay: float
    seed: int
    first_step: int  # how many steps were taken before this stretch


class Moves(NamedTuple):
    """A stretch of Metropolis steps."""

    n_steps: int
    thin: int  # the state after every `thin` steps is kept
    jump_probability: float
    seed: int
    first_step: int


class Device(Protocol):
    def upload(self, rows: Any) -> Buffer:
        """Put a 2-D host array of real numbers on the device. It may be shared, so callers must not change it."""

    def adopt(self, array: Any) -> Buffer | None:
        """View another library's array in place, in its own shape, or give None if it is in host memory."""

    def download(self, buffer: Buffer) -> Doubles:
        """The buffer as a host array, which may share its memory."""

    def take(self, rows: Buffer, indices: Integers) -> Buffer:
        """A new buffer holding rows[indices]."""

    def join(self, parts: Sequence[Buffer]) -> Buffer:
        """A new buffer holding the rows of one or more, in order."""

    def evaluate(self, model: Model, rows: Buffer, part: int) -> Buffer:
        """One value for each row. Raises NonFiniteError for the first row that is not finite."""

    def gradient(self, model: Model, rows: Buffer) -> Buffer:
        """The log-density's gradient at each row, and 0 outside the limits. Raises as `evaluate` does."""

    def draw(self, model: Model, size: int, seed: int) -> Buffer:
        """The first `size` base draws that rejection accepts. The ceiling must be finite.

        A share exp(log_z - ceiling) is expected to pass; that only sizes the batches.
        """

    def expect(self, base: Base, rows: Buffer, weights: Doubles, shortcuts: Shortcuts = NO_SHORTCUTS) -> Moments:
        """The E step of weighted EM."""

    def e_steps(self, rows: Buffer, weights: Doubles) -> EStep:
        """`expect` on these rows, for one thread to call many times. It may keep memory on the device meanwhile."""

    def train(
        self, network: Ensemble, state: Floats, positives: Buffer, negatives: Buffer, adam: Adam, rates: Doubles
    ) -> None:
        """Take one step for each learning rate. `state` is [3, n]: weights and both moments, updated in place."""

    def metropolis(self, model: Model, states: Buffer, factor: Doubles, moves: Moves) -> tuple[Buffer, Integers]:
        """Advance `states` in place. A walk adds `factor` (lower triangular) times a standard normal.

        Returns the draws, [chain, n_steps // thin, d], and the counts, [chain, 3].
        """

    def map(self, function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        """Apply a function that uses this device to each item, side by side where that helps."""
