"""What a row's earlier cells leave open for a column: its range, and the values of its formulas.

A conditional's softmax has a label for each of the column's states, with one for each formula before the gap's.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

from ...language.formulas.table import clamped
from ...language.operations import Double, Flag, Single, maximum, minimum, select, single
from .cells import is_nan, snapped, transformed
from .layout import (
    ENDLESS,
    LOG,
    LOOKUP,
    OVER,
    SCORES,
    SQUARE,
    TIMES,
    Column,
    Conditional,
    Entry,
    Formula,
    Limit,
    Part,
    State,
    Summand,
    Target,
    Whole,
    count_up_to,
    read,
)

_MASK, _UNHEARD_OF = -60.0, -14.0  # on the logit of a label that cannot be, and of one that a formula rules out


class Place(NamedTuple):
    index: Whole
    conditional: Conditional
    column: Column

    @property
    def n_own(self) -> Whole:
        """The labels before the formulas'."""
        return select(self.column.has_gaps, self.column.n_states - 1, self.column.n_states)


def summands_of(on: Target, limit: Limit) -> Iterator[Summand]:
    for index in on.loop(limit.n_summands):
        yield read(on, Summand, limit.summands, index)


def limit_of(on: Target, room: Any, limit: Limit) -> Double:
    """A gap sets none."""
    total, has_gap = on.variable("float64", limit.offset), on.variable("bool")
    for rank, weight in summands_of(on, limit):
        has_gap.set(has_gap | is_nan(on, room.values[rank]))
        total.add(weight * select(has_gap, 0.0, room.values[rank]))
    none = select(limit.is_upper, on.constant(ENDLESS, "float64"), -ENDLESS)
    return select(has_gap, none, clamped(total.get(), -ENDLESS, ENDLESS))


class Rules:
    """Any value lies from `low` to `high`, and a number from `first` to `last`."""

    def __init__(self, on: Target, room: Any, at: Place) -> None:
        self.on, self.room, self.at = on, room, at
        column = at.column
        self.low, self.high, self.first, self.last, *self._scores = (
            on.variable("float64", initial)
            for initial in (
                column.lowest, column.highest, column.lowest_number, column.highest_number, column.lowest_score,
                column.highest_score,
            )
        )  # fmt: skip
        self._has_no_number = on.variable("bool")
        with on.when(at.conditional.n_limits > 0):
            self._narrow()
        for index, formula in self._formulas():
            room.guesses[index], allowed = self._guess(formula), on.variable("float32")
            for _, share in self._misses(index, formula):
                allowed.add(share)
            room.allowed[index] = allowed

    def _narrow(self) -> None:
        on, (_, own, column) = self.on, self.at
        for index in on.loop(own.n_limits):
            end = limit_of(on, self.room, limit := read(on, Limit, own.limits, index))
            end = snapped(on, column, end + select(limit.is_upper, -0.499 * column.step, 0.499 * column.step))
            self.low.set(select(limit.is_upper, self.low, maximum(self.low, end)))
            self.high.set(select(limit.is_upper, minimum(self.high, end), self.high))
        first, last = maximum(self.first, self.low), minimum(self.last, self.high)
        scores = [on.variable("float64", each) for each in self._scores]
        for side in on.loop(own.end_side, own.first_side):
            _, score, reach, is_floor, *_ = transformed(on, column, select(side.equals(0), first, last))
            is_open = is_floor | (first <= -ENDLESS)
            scores[0].set(select(side.equals(0), select(is_open, -ENDLESS, score - reach), scores[0]))
            scores[1].set(select(side.equals(0) | (last >= ENDLESS), scores[1], score + reach))
        self._has_no_number.set(column.has_number & ((first > last) | (scores[1] - scores[0] < 1e-12)))
        for variable, value in zip((self.first, self.last, *self._scores), (first, last, *scores), strict=True):
            variable.set(select(self._has_no_number, variable, value))

    def ends(self, transform: Whole) -> tuple[Double, Double]:
        """Where the number's range ends, in a transform."""
        (low, high), half = self._scores, 0.5 * self.at.column.step
        raw = select(low <= -ENDLESS, low, self.first - half), select(high >= ENDLESS, high, self.last + half)
        return select(transform.equals(SCORES), low, raw[0]), select(transform.equals(SCORES), high, raw[1])

    def _formulas(self) -> Iterator[tuple[Whole, Formula]]:
        for index in self.on.loop(self.at.conditional.n_formulas):
            yield index, read(self.on, Formula, self.at.conditional.formulas, index)

    def _guess(self, formula: Formula) -> Double:
        """On the column's step; or beyond any range, if the formula has no value."""
        on, total, is_void = self.on, self.on.variable("float64", formula.constant), self.on.variable("bool")
        for index in on.loop(formula.n_parts):
            part = read(on, Part, formula.parts, index)
            is_void.set(is_void | is_nan(on, self.room.values[part.rank]) | is_nan(on, self.room.values[part.second]))
            x, y = (select(is_void, 1.0, self.room.values[rank]) for rank in (part.rank, part.second))
            is_void.set(is_void | (part.shape.equals(LOG) & (x <= 0.0)) | (part.shape.equals(OVER) & (abs(y) < 1e-100)))
            y = select(is_void, 1.0, y)
            term = on.variable("float64", select(part.shape.equals(SQUARE) | part.shape.equals(TIMES), x * y, x))
            with on.when(part.shape.equals(OVER)):
                term.set(x / y)
            with on.when(part.shape.equals(LOG)):
                term.set(on.log(maximum(x, 1e-300)))
            with on.when(part.shape.equals(LOOKUP)):
                entry = read(on, Entry, part.entries, count_up_to(on, part.keys, x))
                is_void.set(is_void | (abs(x - entry.key) > 2e-7 * abs(entry.key)))
                term.set(entry.value)
            total.add(part.weight * clamped(term, -ENDLESS, ENDLESS))
        step = self.at.column.step
        pairs = (total / select(step > 0.0, step, 1.0) + 0.5) / 2.0
        lean = select(abs(pairs - on.rint(pairs)) < 0.25, formula.lean_below_even, formula.lean_below_odd)
        return select(is_void, 2 * ENDLESS, snapped(on, self.at.column, total + 1e-6 * step * lean))

    def _misses(self, index: Whole, formula: Formula) -> Iterator[tuple[Double, Single]]:
        """Each value that a formula may give, and its share, which is 0 outside the range."""
        on, column = self.on, self.at.column
        for place in on.loop(2 * formula.slack + 1):
            value = self.room.guesses[index] + column.step * on.cast(place - formula.slack, "float64")
            spare = 0.01 * column.step + formula.tolerance
            is_inside = (value >= self.low - spare) & (value <= self.high + spare)
            yield value, select(is_inside, single(on.records[formula.shares + place]), 0.0)

    def mask(self, logits: Whole) -> None:
        """Rule out the labels that would leave the range. `logits` is where they start among the units."""
        on, units, (_, own, column) = self.on, self.room.units, self.at
        with on.when(own.n_limits > 0):
            for state in on.loop(self.at.n_own):
                value = read(on, State, column.states, state).value
                spare = 0.01 * column.step + 2e-7 * abs(value)
                is_outside = (value < self.low - spare) | (value > self.high + spare)
                is_masked = select(column.has_number & state.equals(0), self._has_no_number, is_outside)
                units.add(logits + state, select(is_masked, on.constant(_MASK, "float32"), 0.0))
        is_ruled = on.variable("bool")
        for index, formula in self._formulas():
            is_ruled.set(is_ruled | (formula.is_certain & (self.room.allowed[index] > 0.0)))
        ruled_out = select(is_ruled, on.constant(_UNHEARD_OF, "float32"), 0.0)
        for index, formula in self._formulas():
            own_mask = select(self.room.allowed[index] <= 0.0, _MASK, select(formula.is_certain, 0.0, ruled_out))
            units.add(logits + self.at.n_own + index, own_mask)
        with on.when(is_ruled):
            for state in on.loop(self.at.n_own):
                units.add(logits + state, ruled_out)

    def match(self, x: Double, label: Whole) -> tuple[Whole, Flag]:
        """Leave in `hits` each formula's probability of `x`.

        Return the label of the first that gives it, or else `label`; and whether any does.
        """
        on, found, is_hit = self.on, self.on.variable("int", label), self.on.variable("bool")
        for index, formula in self._formulas():
            own, cell = on.variable("float32"), select(is_nan(on, x), -2 * ENDLESS, x)
            for value, share in self._misses(index, formula):
                own.add(select(abs(cell - value) < 0.5 * self.at.column.step + formula.tolerance, share, 0.0))
            self.room.hits[index] = own / maximum(self.room.allowed[index], 1e-30)
            found.set(select((own > 0.0) & ~is_hit, self.at.n_own + index, found))
            is_hit.set(is_hit | (own > 0.0))
        return found.get(), is_hit.get()

    def give(self, label: Whole, uniform: Double, otherwise: Double) -> Double:
        """The value of the formula that has this label, if any has."""
        on, found = self.on, self.on.variable("float64", otherwise)
        for index, formula in self._formulas():
            wanted, passed = single(uniform) * self.room.allowed[index], on.variable("float32")
            for value, share in self._misses(index, formula):
                is_own = label.equals(self.at.n_own + index) & (passed <= wanted) & (share > 0.0)
                found.set(select(is_own, clamped(snapped(on, self.at.column, value), self.low, self.high), found))
                passed.add(share)
        return found.get()
