"""Counter-based random numbers, a stream in each lane. `seam` gives the use of every word."""

from typing import NamedTuple

from ..language.formulas.random import normal_pair, try_stretch
from ..language.simd import (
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
    repeat,
    select,
    when,
)
from ..language.simd.maths import log
from ..seam import GAMMA_BLOCK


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
        noise[row, at], noise[row + 1, at] = normal_pair(*map(uniform, words))
    return log(uniform(spare[0])), spare[1].get()


def student_stretch(streams: Streams, inverse_df: Value) -> Value:
    """1 where inverse_df is 0. Lanes that reject try again with the next block."""
    stretch, pending = Variable(constant(1, F32, LANES)), Variable(inverse_df > 0.0)
    block = Variable(GAMMA_BLOCK)
    with repeat(lambda: any_lane(pending)):
        first, second, accepting, boosting = map(uniform, streams.words(block))
        accepted, found = try_stretch(inverse_df, normal_pair(first, second)[0], accepting, boosting)
        stretch.set(select(pending & accepted, found, stretch))
        pending.set(pending & ~accepted)
        block.add(1)
    return stretch.get()
