"""The base at one point, with a component in each lane."""

import math

from ...language.formulas.mixture import limited, log_term, pull, term_ratio
from ...language.simd import F32, F64, Array, Value, Variable, constant, loop, maximum, select, sum_lanes, when
from ...language.simd.ir_calls import Memory, routine
from ...language.simd.maths import log
from ...layout import DISTANCE_LIMIT, INVERSE_DF, LOG_PEAK, POWER
from ..packing import BLOCKS, FIRST_WHITENER, N_BLOCKS, WIDTH


@routine
def log_base(memory: Memory, scratch: Memory, x: Array, gradient: Array) -> Value:
    """log q0(x). Its gradient is added to `gradient`, unless that is empty."""
    dim, n_blocks = x.shape[0], memory[N_BLOCKS]
    blocks = memory.section(BLOCKS, F64, n_blocks, FIRST_WHITENER + dim * (dim + 1), WIDTH)
    terms, distances = (scratch.take(F64, n_blocks * WIDTH) for _ in range(2))
    slopes, zeros = scratch.take(F64, dim * WIDTH), constant(0, F64, WIDTH)

    def field(block: Value, index: Value | int) -> Value:
        return blocks.lanes(block, index, 0, width=WIDTH)

    def whitener(block: Value, row: Value, column: Value) -> Value:
        return field(block, FIRST_WHITENER + row * (dim + 1) + column)

    def whitened(block: Value, row: Value) -> Value:
        total = Variable(whitener(block, row, dim))
        for column in loop(row + 1):
            total.add(whitener(block, row, column) * x[column])
        return total.get()

    peaks = Variable(constant(-math.inf, F64, WIDTH))
    for block in loop(n_blocks):
        total = Variable(zeros)
        for row in loop(dim):
            y = whitened(block, row)
            total.add(y * y)
        distance = limited(total)
        term = log_term(distance, field(block, LOG_PEAK), field(block, INVERSE_DF), field(block, POWER))
        terms[block * WIDTH], distances[block * WIDTH] = term, distance
        peaks.set(maximum(term, peaks))
    peak = peaks.lane(0)
    for lane in range(1, WIDTH):
        peak = maximum(peak, peaks.lane(lane))

    def ratio(block: Value) -> Value:
        return term_ratio((terms.lanes(block * WIDTH, width=WIDTH) - peak).to(F32))

    ratios = Variable(constant(0, F32, WIDTH))
    for block in loop(n_blocks):
        ratios.add(ratio(block))
    mass = sum_lanes(ratios.get())

    with when(gradient.shape[0] > 0):
        for column in loop(dim):
            slopes[column * WIDTH] = zeros
        for block in loop(n_blocks):
            inverse_df, distance = field(block, INVERSE_DF), distances.lanes(block * WIDTH, width=WIDTH)
            force = pull((ratio(block) / mass).to(F64), distance, inverse_df, dim.to(F64))
            for row in loop(dim):
                y = select(distance < DISTANCE_LIMIT, whitened(block, row) * force, 0.0)
                for column in loop(row + 1):
                    slopes.add(column * WIDTH, whitener(block, row, column) * y)
        for column in loop(dim):
            gradient.add(column, -sum_lanes(slopes.lanes(column * WIDTH, width=WIDTH)))
    return peak + log(mass).to(F64)
