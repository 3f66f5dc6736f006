"""Counter-based random numbers, a stream in each lane. `seam` gives the use of every word."""

from typing import NamedTuple

from ..seam import GAMMA_BLOCK
from ..simd import (
    F32,
    I32,
    I64,
    LANES,
    Array,
    Operand,
    Value,
    Variable,
    any_lane,
    constant,
    lane_numbers,
    loop,
    maximum,
    repeat,
    select,
    sqrt,
    when,
)
from ..simd.maths import exp, log, log1p, sincos


class Streams(NamedTuple):
    """The streams of LANES consecutive items at one step."""

    seed: Value
    first_item: Value
    step: Value

    def words(self, block: Operand) -> list[Value]:
        """Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011)."""
        items = lane_numbers() + self.first_item
        a, b = items.to(I32), (items >> 32).to(I32)
        c, d = (Variable(word).to(I32).spread() for word in (self.step, block))
        low_key, high_key = self.seed.to(I32), (self.seed >> 32).to(I32)
        for _ in range(10):
            high_a, high_c = ((a.to(I64) * 0xD2511F53) >> 32).to(I32), ((c.to(I64) * 0xCD9E8D57) >> 32).to(I32)
            a, b, c, d = high_c ^ b ^ low_key, c * 0xCD9E8D57, high_a ^ d ^ high_key, a * 0xD2511F53
            low_key, high_key = low_key + 0x9E3779B9, high_key + 0xBB67AE85
        return [a, b, c, d]


def uniform(word: Value) -> Value:
    return ((word >> 1).to(F32) + 0.5) * 2.0**-31


def normal_pair(first: Value, second: Value) -> tuple[Value, Value]:
    radius = sqrt(-2.0 * log(uniform(first)))
    sine, cosine = sincos(uniform(second))
    return radius * cosine, radius * sine


def noise_height(dim: Value) -> Value:
    return dim + 1


def draw_noise(streams: Streams, dim: Value, at: Value, noise: Array) -> tuple[Value, Value]:
    """Write `dim` normals to a tile of `noise_height` rows. Return a log-uniform and one unused word."""
    spare = [Variable(constant(0, I32, LANES)) for _ in range(2)]
    pair = [Variable(constant(0, I32, LANES)) for _ in range(4)]
    for row in loop(dim, step=2):
        is_second_half = (row & 3).equals(0) & (row > 0)
        with when(~is_second_half):
            for variable, word in zip(pair, streams.words((row + 2) >> 2), strict=True):
                variable.set(word)
        with when(row.equals(0)):
            spare[0].set(pair[2])
            spare[1].set(pair[3])
        words = select(is_second_half, pair[2], pair[0]), select(is_second_half, pair[3], pair[1])
        noise[row, at], noise[row + 1, at] = normal_pair(*words)
    return log(uniform(spare[0])), spare[1].get()


def student_stretch(streams: Streams, inverse_df: Value) -> Value:
    """sqrt(df / chi-squared), which turns a normal into a Student-t, and 1 where inverse_df is 0.

    The gamma variate is Marsaglia and Tsang's (2000). Lanes that reject try again with the next block.
    """
    stretch, pending = Variable(constant(1, F32, LANES)), Variable(inverse_df > 0.0)
    shape = 0.5 / maximum(inverse_df, 1e-10)
    shifted = select(shape < 1.0, shape + 2 / 3, shape - 1 / 3)
    block = Variable(GAMMA_BLOCK)
    with repeat(lambda: any_lane(pending)):
        words = streams.words(block)
        normal, _ = normal_pair(words[0], words[1])
        w = normal / sqrt(9.0 * shifted)
        log_cube = 3.0 * log1p(maximum(w, -0.999999))
        log_ratio = 0.5 * normal * normal + shifted * (log_cube - w * (3.0 + w * (3.0 + w)))
        accepted = pending & (w > -0.999999) & (log(uniform(words[2])) < log_ratio)
        log_boost = select(shape < 1.0, log(uniform(words[3])) / shape, 0.0)
        stretch.set(select(accepted, sqrt(shape / shifted) * exp(-0.5 * (log_cube + log_boost)), stretch))
        pending.set(pending & ~accepted)
        block.add(1)
    return stretch.get()
