"""Draws of a Student-t mixture."""

from typing import Any

from ..language.formulas.random import DITHER_MASK, dither
from ..language.simd import F32, F64, I32, I64, LANES, Array, Value, Variable, constant, loop, repeat, scratch
from ..layout import CUMULATIVE_WEIGHT, INVERSE_DF
from .random import Streams, student_stretch
from .tiles import GROUP


class Sampler:
    """Turns standard normals into draws from a base."""

    def __init__(self, base: Any) -> None:
        self.base = base
        self._picks, self._inverse_df, self._stretch = scratch(I64, LANES), scratch(F32, LANES), scratch(F64, LANES)
        self._words = scratch(I32, LANES)

    def draw(self, streams: Streams, word: Value, noise: Array, at: Value, points: Array) -> None:
        """Write one vector of draws, whose components `word` picks."""
        base, dim = self.base, self.base.means.shape[1]
        self._words[0] = word
        for lane in loop(LANES, step=GROUP):
            self._pick([lane + i for i in range(GROUP)])
        stretch = student_stretch(streams, self._inverse_df.lanes(0))
        self._stretch[0] = stretch.to(F64) * dither((word & DITHER_MASK).to(F64))
        for lane in loop(LANES, step=GROUP):
            picks = [self._picks[lane + i] for i in range(GROUP)]
            factors = [base.factors.row(pick) for pick in picks]
            for row in loop(dim):
                sums = [Variable(constant(0, F64)) for _ in picks]
                for column in loop(row + 1):
                    for i, total in enumerate(sums):
                        total.add(factors[i][row, column] * noise[column, at + lane + i].to(F64))
                for i, total in enumerate(sums):
                    points[row, at + lane + i] = base.means[picks[i], row] + total * self._stretch[lane + i]

    def _pick(self, lanes: list[Value]) -> None:
        """Binary searches without branches, side by side, for the first cumulative weight above a uniform."""
        components = self.base.components
        targets = [(self._words[lane].to(I64).to(F64) + 0.5) * 2.0**-32 for lane in lanes]
        lows, remaining = [Variable(0) for _ in lanes], Variable(components.shape[0])
        with repeat(lambda: remaining > 1):
            half = remaining >> 1
            for low, target in zip(lows, targets, strict=True):
                low.add(half & -(components[low + half - 1, CUMULATIVE_WEIGHT] < target).to(I64))
            remaining.add(-half)
        for lane, low in zip(lanes, lows, strict=True):
            self._picks[lane], self._inverse_df[lane] = low, components[low, INVERSE_DF].to(F32)
