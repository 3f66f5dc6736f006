"""Parallel Metropolis chains, a chain in each thread, which keeps its state through a launch's steps."""

import functools
from typing import Any

from numpy import float32, float64

from ..seam import JUMP_BLOCK, JUMPS_ACCEPTED, JUMPS_PROPOSED, WALKS_ACCEPTED, Moves
from . import mixture
from .ensemble import tilt
from .mixture import load_row, store_row
from .random import Stream, draw_noise, uniform, words
from .resident import Resident
from .runtime import ZERO, Array, cuda, inline, kernel


@inline
def _is_jump(moves: Moves, step: int) -> Any:
    """All chains jump together, so the threads of a warp do not diverge."""
    if not moves.jump_probability > 0.0:
        return False
    return float64(uniform(words(Stream(moves.seed, 0, step), JUMP_BLOCK)[0])) <= moves.jump_probability


@inline
def _walk(x: Array, factor: Array, noise: Array, out: Array) -> None:
    # The bound is a run-time value, or the compiler would hold the whole factor in registers between steps.
    for row in range(factor.shape[0]):
        total = x[row]
        for column in range(row + 1):
            total += float64(noise[column]) * factor[row, column]
        out[row] = total


@functools.cache
def metropolis_kernel(dim: int, height: int) -> Any:
    noise_size = dim + 1

    def metropolis(
        model: Resident,
        states: Array,
        factor: Array,
        moves: Moves,
        chains: tuple[int, int],
        steps: tuple[int, int],
        draws: Array,
        counts: Array,
    ) -> None:
        """Take a range of chains through a range of the steps of `moves`. Step 0 clears their counts."""
        x, proposal = cuda.local.array(dim, float64), cuda.local.array(dim, float64)
        noise, stack = cuda.local.array(noise_size, float32), cuda.local.array(height, float32)
        n_kept = moves.n_steps // moves.thin
        for chain in range(chains[0] + cuda.grid(1), chains[1], cuda.gridsize(1)):
            load_row(states, chain, proposal)
            level, lift, walks_accepted, jumps_accepted, jumps = 0.0, 0.0, 0, 0, 0
            kept, since_kept = steps[0] // moves.thin, steps[0] % moves.thin
            # An extra first step proposes the starting point and accepts it, so the model is compiled once.
            for step in range(steps[0] - 1, steps[1]):
                is_start, is_jump, threshold = step < steps[0], False, ZERO
                if not is_start:
                    stream = Stream(moves.seed, chain, moves.first_step + step)
                    threshold, word = draw_noise(stream, dim, noise)
                    is_jump = _is_jump(moves, stream.step)
                    if is_jump:
                        mixture.draw(model.base, stream, word, noise, proposal)
                    else:
                        _walk(x, factor, noise, proposal)
                new_level, new_lift = mixture.log_density(model.base, proposal), tilt(model, proposal, stack)
                # A jump is proposed by the base, so the base cancels from its ratio.
                gain = new_lift - lift + (0.0 if is_jump else new_level - level)
                is_accepted = is_start or float64(threshold) < gain
                if is_accepted:
                    level, lift = new_level, new_lift
                    for column in range(dim):
                        x[column] = proposal[column]
                if not is_start:
                    jumps += 1 if is_jump else 0
                    jumps_accepted += 1 if is_accepted and is_jump else 0
                    walks_accepted += 1 if is_accepted and not is_jump else 0
                    since_kept += 1
                    if since_kept == moves.thin:
                        store_row(x, draws, chain * n_kept + kept)
                        kept, since_kept = kept + 1, 0
            store_row(x, states, chain)
            at = 3 * chain
            if steps[0] == 0:
                counts[at], counts[at + 1], counts[at + 2] = 0, 0, 0
            counts[at + WALKS_ACCEPTED] += walks_accepted
            counts[at + JUMPS_ACCEPTED] += jumps_accepted
            counts[at + JUMPS_PROPOSED] += jumps

    return kernel(metropolis)
