"""The heads' operations. A thread takes a row, from `first` up to `last`, of arrays that are flat [value, n rows]."""

from ..links import KNOTS
from . import heads
from .heads import Head, Target
from .runtime import ZERO, Array, cuda, kernel


@kernel
def evaluate_head(head: Head, outputs: Array, targets: Array, out: Array, n: int, first: int, last: int) -> None:
    has_cells = len(targets) > n
    for at in range(first + cuda.grid(1), last, cuda.gridsize(1)):
        target = Target(targets[at], targets[n + at] if has_cells else ZERO, has_cells)
        heads.write_results(head, (outputs, at, n), target, (out, at, n))


@kernel
def choose_states(head: Head, outputs: Array, given: Array, out: Array, n: int, first: int, last: int) -> None:
    """`given` holds the states, and then the uniforms."""
    for at in range(first + cuda.grid(1), last, cuda.gridsize(1)):
        out[at], out[n + at], out[2 * n + at] = heads.state_results(head, (outputs, at, n), given[at], given[n + at])


@kernel
def head_slopes(
    head: Head, outputs: Array, given: Array, by_outputs: Array, by_targets: Array, n: int, first: int, last: int
) -> None:
    """`given` holds the points, and then the derivatives in the two results."""
    for at in range(first + cuda.grid(1), last, cuda.gridsize(1)):
        row, out = (outputs, at, n), (by_outputs, at, n)
        x, by_log, by_share = given[at], given[n + at], given[2 * n + at]
        if head.kind == KNOTS:
            by_targets[at] = heads.knot_slopes(head.table, row, x, by_log, by_share, out)
        else:
            by_targets[at] = heads.gaussian_slopes(head, row, Target(x, ZERO, False), by_log, by_share, out, out)
        for state in range(head.n_states):
            by_outputs[(3 * head.n_gaussians + state) * n + at] = ZERO


@kernel
def quantiles(head: Head, outputs: Array, shares: Array, out: Array, n: int, first: int, last: int) -> None:
    for at in range(first + cuda.grid(1), last, cuda.gridsize(1)):
        if head.kind == KNOTS:
            out[at] = heads.knot_quantile(head.table, (outputs, at, n), shares[at])
        else:
            out[at] = heads.gaussian_quantile(head, (outputs, at, n), shares[at])
