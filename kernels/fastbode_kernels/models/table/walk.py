"""One row's way through an order of the columns, and its score.

There are two transforms of a row: its columns as they are, and as normal scores. In each, a conditional's target is the
asinh of what a linear fit to the earlier columns leaves. A circular column's target is its share of the turn. A
column's rank is its place in the order.

`units` starts with the features. A state's indicator is 0 or 1, so that a layer can skip most of them: the first biases
hold their centring. Arrays by transform are [transform, rank].
"""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeAlias

from ...language.formulas.mixture import LOG_NO_SHARE, term_ratio
from ...language.formulas.table import arcsinh, cell_target, clamped, log_of_sum
from ...language.operations import Double, Flag, Single, double, log, maximum, select, sincos, single, tanh
from .cells import FURTHEST, MINUS_INFINITY_BITS, NAN_BITS, Cell, cell_of, checked, replaced
from .heads import Ends, Gaussians, Knots, States, run_network
from .layout import (
    FAR,
    N_TRANSFORMS,
    SCORES,
    Column,
    Conditional,
    Header,
    Order,
    Stage,
    State,
    Target,
    Transform,
    Whole,
    read,
)
from .mixtures import MixtureExpert
from .rules import Place, Rules

WIDEST_SCORE = 4.0  # as a feature
SQUASH = 1.7  # makes the logistic of a normal score nearly uniform
LEAST_SHARE = math.exp(-8)  # one column cannot count against an expert by more than this
_FADING = 0.8  # of each octave's waves
_BELOW_ALL = -60.0  # the lower end of a floor's cell, as a target
_FIRST_SQUARE = 0.1
_NARROWEST = 0.01  # range of cells, as a target
_ABSENT = -FAR["float64"]


def _ratio(gap: Double) -> Single:
    return term_ratio(single(maximum(gap, LOG_NO_SHARE)))


Report: TypeAlias = Callable[[str, Whole, Any], None]  # an array's name, a place in it, and the row's value


def _ignore(name: str, place: Whole, value: Any) -> None:
    pass


class Window(NamedTuple):
    """A number's range as a target. A narrow one is enlarged about its middle, for float32's sake."""

    low: Double
    high: Double
    zoom: Double

    def enlarged(self, target: Double) -> Double:
        return target + (self.zoom - 1.0) * (target - 0.5 * (self.low + self.high))

    def reduced(self, target: Double) -> Double:
        return target + (1.0 / self.zoom - 1.0) * (target - 0.5 * (self.low + self.high))

    def ends(self, at: Place) -> Ends:
        low, high = single(self.enlarged(self.low)), single(self.enlarged(self.high))
        return Ends.of(low, high, at.conditional.first_side < 1, at.conditional.end_side > 1)


def _label(at: Place, cell: Cell) -> Whole:
    return select(cell.is_gap, cell.state + at.conditional.n_formulas, cell.state)


class Walk:
    """If it `keeps`, it leaves what the gradient needs. It tells `report` each entry of a `table_seam.Trace`."""

    def __init__(
        self, on: Target, room: Any, header: Header, number: Any, keeps: bool = False, report: Report = _ignore
    ) -> None:
        self.on, self.room, self.header, self.number, self.keeps, self.report = on, room, header, number, keeps, report
        self.order, self._held = read(on, Order, header.orders, number), on.variable("int", -1)
        self.n_experts = N_TRANSFORMS + self.order.n_mixtures
        self.forget()
        for transform in range(N_TRANSFORMS):
            room.squares[transform * (header.dim + 1)] = _FIRST_SQUARE
        for mixture in self.mixtures():
            mixture.start()

    def place(self, index: Whole) -> Place:
        own = read(self.on, Conditional, self.order.conditionals, index)
        return Place(index, own, read(self.on, Column, self.header.columns, own.column))

    def forget(self) -> None:
        """Clear the gate's memories."""
        for expert in self.on.loop(self.n_experts):
            self.room.totals[expert] = self.room.lasts[expert] = 0.0

    def bookmark(self, is_new: Flag) -> None:
        """Remember how far the mixtures and the gate have come, or go back to there."""
        room, sizes = self.room, (self.header.n_components, self.order.n_mixtures, self.n_experts)
        for names, size in zip((("parts", "distances"), ("tops", "sums"), ("totals", "lasts")), sizes, strict=True):
            for index in self.on.loop(size):
                for own, marked in ((getattr(room, name), getattr(room, f"marked_{name}")) for name in names):
                    own[index] = marked[index] = select(is_new, own[index], marked[index])
        self._held.set(-1)

    def slot(self, rank: Whole, expert: Whole) -> Whole:
        """The place in the arrays by rank and expert, which hold only the latest rank unless it `keeps`."""
        return self.n_experts * rank + expert if self.keeps else expert

    def mixtures(self) -> Iterator[MixtureExpert]:
        for number in self.on.loop(self.order.n_mixtures):
            yield MixtureExpert(self.on, self.room, self.header, self.order, number)

    def transforms(self, at: Place) -> Iterator[tuple[Whole, Transform]]:
        for number in self.on.loop(N_TRANSFORMS, self.order.first_transform):
            yield number, read(self.on, Transform, at.conditional.transforms, number)

    def square(self, at: Place, transform: Whole) -> Whole:
        """The place in `squares` of the sum over the earlier columns."""
        return transform * (self.header.dim + 1) + at.index

    def write_spread(self, at: Place, transform: Whole, own: Transform) -> None:
        """Spreads often rise together."""
        mean_square = self.room.squares[self.square(at, transform)] / (at.conditional.n_numbers + _FIRST_SQUARE)
        self.room.units[own.spread_feature] = log(mean_square)

    def stage(self, own: Transform, index: Any) -> Stage:
        """Run its network, unless that was the last to run."""
        stage = read(self.on, Stage, own.stages, index)
        with self.on.when(~self._held.equals(stage.number)):
            self._held.set(stage.number)
            run_network(self.on, self.room, stage)
        return stage

    def fitted(self, transform: Whole, own: Transform, n_ranks: Whole) -> Double:
        """The part of the residual that comes from the first conditionals."""
        total = self.on.variable("float64")
        for rank in self.on.loop(n_ranks):
            total.add(self.on.records[own.residual + rank] * self.room.centred[transform * self.header.dim + rank])
        return total.get()

    def errors_at_ends(self, rules: Rules, transform: Whole, own: Transform, earlier: Double) -> list[Double]:
        """The residuals there, given the `earlier` conditionals' part."""
        return [clamped(earlier + own.own * (end - own.centre), -FURTHEST, FURTHEST) for end in rules.ends(transform)]

    def window(self, rules: Rules, transform: Whole, own: Transform, earlier: Double) -> Window:
        on, (_, conditional, column) = self.on, rules.at
        low, high, zoom = (on.variable("float64", initial) for initial in (-1e4, 1e4, 1))
        for side in on.loop(conditional.end_side, conditional.first_side):
            error = select(side.equals(0), *self.errors_at_ends(rules, transform, own, earlier))
            target = own.gain * arcsinh(error, log=on.log)
            low.set(select(side.equals(0), target, low))
            high.set(select(side.equals(0), high, target))
        with on.when(column.has_cells & (conditional.end_side - conditional.first_side > 1)):
            zoom.set(maximum(_NARROWEST / maximum(high - low, 1e-15), 1.0))
        return Window(low.get(), high.get(), zoom.get())

    def turn(self, column: Column, cell: Cell) -> Double:
        turns = (cell.raw - column.lowest + 0.5 * column.step) / (column.high - column.low)
        rest = turns - self.on.rint(turns)
        return select(rest < 0.0, rest + 1.0, rest)

    def _encode(self, rules: Rules, cell: Cell, transform: Whole, own: Transform) -> tuple[Any, Any, Any, Ends]:
        """Variables: the target's middle, half its width, and the log of its slope or of its width. Then its ends."""
        on, room, at = self.on, self.room, rules.at
        column, slot, earlier = at.column, transform * self.header.dim + at.index, on.variable("float64")
        with on.when(at.conditional.is_line):
            earlier.set(self.fitted(transform, own, at.index))
        window = self.window(rules, transform, own, earlier)
        middle, half, logs = (on.variable("float64") for _ in range(3))
        room.centred[slot] = select(at.conditional.is_line & ~cell.is_gap, cell.middle(transform) - own.centre, 0.0)
        square = on.variable("float32")
        with on.when(column.has_number & column.is_circular):
            period = column.high - column.low
            middle.set(self.turn(column, cell))
            half.set(0.5 * column.step / period)
            logs.set(on.log(select(column.has_cells, column.step, 1.0) / period))
            square.set(1.0)
        with on.when(at.conditional.is_line):
            error = clamped(earlier + own.own * room.centred[slot], -FURTHEST, FURTHEST)
            for has_cells in on.either(column.has_cells):
                if has_cells:
                    target, reach = cell_target(error, own.own * cell.reach(transform, column), own.gain, log=on.log)
                    half.set(select(cell.is_floor, 0.5 * maximum(target + reach - _BELOW_ALL, 1.0), reach))
                    middle.set(select(cell.is_floor, target + reach - half, target))
                    middle.set(window.enlarged(middle))
                    half.set(window.zoom * half)
                    logs.set(on.log(maximum(2.0 * half, 1e-300)))
                else:
                    middle.set(target := own.gain * arcsinh(error, log=on.log))
                    slope = own.gain * own.own * select(transform.equals(SCORES), cell.slope, 1.0)
                    logs.set(on.log(slope) - 0.5 * on.log(1.0 + error * error))
                room.units[own.feature] = first = select(cell.is_gap, 0.0, single(target))
                square.set(first * first)
        room.squares[self.square(at, transform) + 1] = room.squares[self.square(at, transform)] + square
        ends = window.ends(at)
        for part, value in enumerate((single(middle), single(half), ends.low, ends.high)):
            self.report("targets", 4 * slot + part, value)
        self.report("log_slopes", slot, logs)
        return on.variable("float32", single(middle)), on.variable("float32", single(half)), logs, ends

    def octaves(self, at: Place) -> Iterator[tuple[Whole, Single]]:
        """The feature of each sine, which its cosine follows, and the number of its octave."""
        first = at.conditional.first_feature + select(at.conditional.is_line, self.on.constant(2, "int"), 0)
        for octave in self.on.loop(select(at.conditional.is_line, self.order.n_octaves, self.order.n_octaves + 1)):
            yield first + 2 * octave, single(self.on.constant(1, "int") << octave)

    def _write_features(self, at: Place, cell: Cell) -> None:
        on, units, (_, own, column) = self.on, self.room.units, at
        self.room.levels[at.index] = cell.level
        self.report("levels", at.index, cell.level)
        with on.when(column.has_number):
            turn, size = on.variable("float32"), on.variable("float32")
            for is_line in on.either(own.is_line):
                if is_line:
                    score = single(clamped(cell.score, -WIDEST_SCORE, WIDEST_SCORE))
                    units[own.first_feature + 1] = select(cell.is_gap, 0.0, score)
                turn.set(0.5 * tanh(0.5 * SQUASH * score) if is_line else single(self.turn(column, cell)))
                size.set(select(cell.is_gap, on.constant(0, "float32"), _FADING if is_line else math.sqrt(2)))
            for feature, frequency in self.octaves(at):
                units[feature], units[feature + 1] = (size * wave for wave in sincos(turn * frequency))
                size.set(size * _FADING)
        with on.when(own.has_state_scores):
            units[own.first_feature] = read(on, State, column.states, cell.state).score
        for state in on.loop(column.n_states, column.n_states - own.n_indicators):
            indicator = select(cell.state.equals(state), on.constant(1, "float32"), 0.0)
            units[own.end_feature - column.n_states + state] = indicator

    def softmax(self, at: Place, log_of: Callable[[Whole], Double], shares: Any) -> Double:
        """Write the experts' shares, and return the log of the sum."""
        on, top, total = self.on, self.on.variable("float64", _ABSENT), self.on.variable("float32")
        for expert in on.loop(self.n_experts):
            top.set(maximum(log_of(expert), top))
        for expert in on.loop(self.n_experts):
            shares[self.slot(at.index, expert)] = ratio = _ratio(log_of(expert) - top)
            total.add(ratio)
        for expert in on.loop(self.n_experts):
            shares[self.slot(at.index, expert)] /= total
        return top + double(log(total))

    def logit(self, at: Place, expert: Whole) -> Double:
        remembered = (
            at.conditional.total_memory * self.room.totals[expert]
            + at.conditional.last_memory * self.room.lasts[expert]
        )
        return self.on.records[at.conditional.biases + expert] + remembered

    def _blend(self, at: Place) -> Double:
        """Average `logs` under the gate, which then remembers each expert's merit."""
        room = self.room
        before = self.softmax(at, lambda expert: self.logit(at, expert), room.priors)
        after = self.softmax(at, lambda expert: self.logit(at, expert) + room.logs[expert], room.posteriors)
        self.softmax(at, lambda expert: room.logs[expert], room.merits)
        for expert in self.on.loop(self.n_experts):
            room.lasts[expert] = last = double(log(room.merits[self.slot(at.index, expert)] + LEAST_SHARE))
            room.totals.add(expert, last)
        return after - before

    def states(self, rules: Rules, stage: Stage) -> States:
        rules.mask(stage.outputs + 3 * stage.n_gaussians)
        return States(self.on, self.room, stage)

    def _run_stages(
        self, rules: Rules, cell: Cell, transform: Whole, own: Transform, encoded: tuple[Any, ...], sums: Any
    ) -> None:
        """Write the network's entry in `logs`.

        Add to `sums` the log-probabilities of the state and of no gap, and the formulas' probability of the cell.
        """
        on, room, at, (x, half, logs, ends) = self.on, self.room, rules.at, encoded
        for index in on.loop(own.n_stages):
            stage = self.stage(own, index)
            if self.keeps:
                room.targets[stage.number] = x
            with on.when(stage.n_states > 0):
                states = self.states(rules, stage)
                sums[0].add(double(states.log_probability(_label(at, cell))))
                sums[1].add(select(at.column.has_gaps, double(states.log_of_all_but_the_last()), 0.0))
                sums[2].add(states.mean_of(room.hits, at.n_own, at.conditional.n_formulas))
            with on.when(stage.n_gaussians > 0):
                gaussians = Gaussians(on, room, stage, ends)
                logs.add(double(gaussians.advance(x, half, at.column.has_cells, own.n_stages > 1)))
            with on.when(stage.is_round):
                logs.add(double(Knots(on, room, stage).advance(x, half)))
        room.logs[transform] = select(cell.is_number, logs, 0.0)

    def take(self, rules: Rules, x: Double, is_scored: Flag) -> Double:
        """Take in the column's value. If it `is_scored`, return its log-probability, and let the gate remember it."""
        on, room, at = self.on, self.room, rules.at
        room.values[at.index], cell = x, cell_of(on, at.column, x, rules.first, rules.last)
        total, present, given = on.variable("float64", cell.log_share), on.variable("float64"), on.variable("float32")
        label, is_given = rules.match(x, _label(at, cell))
        self.report("states", at.index, single(label))
        for expert in on.loop(self.n_experts):
            room.logs[expert] = _ABSENT
        for transform, own in self.transforms(at):
            self.write_spread(at, transform, own)
            encoded = self._encode(rules, cell, transform, own)
            with on.when(is_scored & own.has_network):
                self._run_stages(rules, cell, transform, own, encoded, (total, present, given))
        for mixture in self.mixtures():
            with on.when(is_scored & (at.index < mixture.mixture.dim)):
                room.logs[N_TRANSFORMS + mixture.number] = mixture.advance(rules, cell, self.keeps)
        for expert in on.loop(self.n_experts):
            self.report("experts", self.n_experts * at.index + expert, room.logs[expert])
        for is_blended in on.either(is_scored & at.conditional.is_blended):
            total.add(self._blend(at) if is_blended else room.logs[SCORES])
        with on.when(is_given):  # a real number's density is nothing beside a formula's probability
            others = select(cell.is_number & ~at.column.has_cells, _ABSENT, total)
            total.set(select(is_given, log_of_sum(others, double(log(maximum(given, 1e-30)))), total))
        self._write_features(at, cell)
        total.set(select(is_scored & ~at.column.is_given, total, 0.0))
        for part, value in enumerate((total, present)):
            self.report("cells", (2 * self.number + part) * self.header.dim + at.conditional.column, value)
        return total.get()


class Varied(NamedTuple):
    """A column that takes several values in turn. The conditionals before it are passed only once."""

    column: Whole  # or -1
    count: Whole
    value: Callable[[Whole], Double]


def score(
    on: Target,
    room: Any,
    header: Header,
    x: Any,
    then: Callable[[Walk, Double], None] | None = None,
    varied: Varied | None = None,
    report: Report = _ignore,
) -> Double:
    """The row's log-probability. `x` is made safe in place.

    `then` may go back through each order's walk, and is told the log of that order's share among those so far.
    """
    is_bad, is_outside, average = on.variable("bool"), on.variable("bool"), on.variable("float64", _ABSENT)
    for column in on.loop(header.dim):
        x[column], *faults = checked(on, read(on, Column, header.columns, column), x[column])
        is_bad.set(is_bad | faults[0])
        is_outside.set(is_outside | faults[1])
    for number in on.loop(header.n_orders):
        walk = Walk(on, room, header, number, then is not None, report)
        total, before = on.variable("float64", walk.order.log_weight), on.variable("float64")
        first = on.cast(on.records[walk.order.places + varied.column + 1], "int") if varied else 0
        turns: Any = on.loop(varied.count) if varied else [0]
        for turn in turns:
            for index in on.loop(header.dim, select(turn > 0, first, 0) if varied else 0):
                at = walk.place(index)
                if varied:
                    with on.when(at.conditional.column.equals(varied.column)):
                        x[varied.column] = checked(on, at.column, varied.value(turn))[0]
                        walk.bookmark(turn.equals(0))
                        before.set(select(turn.equals(0), total, before))
                        total.set(before)
                total.add(walk.take(Rules(on, room, at), x[at.conditional.column], on.constant(True, "bool")))
            report("orders", turn * header.n_orders + number, total)
        average.set(log_of_sum(average, total))
        if then:
            then(walk, total - average)
    return replaced(on, is_bad, NAN_BITS, replaced(on, is_outside, MINUS_INFINITY_BITS, average))
