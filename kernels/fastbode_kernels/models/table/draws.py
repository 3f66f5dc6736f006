"""Draw a row's unknown cells. A uniform depends only on the row's key and on its purpose."""

from typing import Any, NamedTuple

from ...language.formulas.table import clamped, hyperbolic_sine
from ...language.operations import Double, Flag, double, minimum, select, single
from ...table_seam import ANY_BUT_THE_LAST, ANY_STATE
from .cells import NAN_BITS, checked, listed_in, number_at, replaced
from .heads import Gaussians, Knots
from .layout import FAR, N_TRANSFORMS, SCORES, Column, Header, Order, Target, Transform, Whole, read
from .mixtures import folded_back
from .rules import Rules
from .walk import Walk

STATE, LEVEL, EXPERT, NUMBER, ANGLE, COMPONENT, PROPOSAL, CHOICE = range(8)  # the purposes of uniforms
LATTICE = 1 << 16


def mixed(key: Any) -> Any:
    """The output function of SplitMix64."""
    key = (key ^ (key >> 30)) * 0xBF58476D1CE4E5B9
    key = (key ^ (key >> 27)) * 0x94D049BB133111EB
    return key ^ (key >> 31)


def uniform_bits(key: Any, slot: Any) -> Any:
    """52 of them. Keys that differ only in their last bits give a randomly shifted lattice, not independent ones."""
    place = key & (LATTICE - 1)
    bits = mixed((key - place) + (slot + 1) * 0xD1B54A32D192ED03)
    return (bits + place * (bits | 1) * (2**64 // LATTICE)) >> 12


def _uniform(on: Target, key: Any, purpose: int, rank: Whole) -> Double:
    """Strictly between 0 and 1."""
    return on.from_bits(uniform_bits(key, on.cast(8 * rank + purpose, "key")) | 0x3FF << 52) - (1 - 2.0**-53)


def child(key: Any, number: Any) -> Any:
    return mixed(key + (number + 1) * 0x9E3779B97F4A7C15)


def choose_order(on: Target, header: Header, key: Any, evenness: Any = 0.0) -> Whole:
    """By the orders' weights, with a share of `evenness` spread equally over them."""
    uniform, number = _uniform(on, key, CHOICE, on.constant(0, "int")), on.variable("int")
    for index in on.loop(header.n_orders - 1):
        so_far = read(on, Order, header.orders, index).weight_so_far
        even = on.cast(index + 1, "float64") / on.cast(on.constant(0, "int") + header.n_orders, "float64")
        number.set(select(so_far + evenness * (even - so_far) < uniform, index + 1, number))
    return number.get()


def _from_network(walk: Walk, rules: Rules, transform: Whole, own: Transform, uniform: Double) -> Double:
    """A point of the transform, or of the column itself if that is circular."""
    on, at, column = walk.on, rules.at, rules.at.column
    window = walk.window(rules, transform, own, earlier := walk.fitted(transform, own, at.index))
    share = on.variable("float32", single(clamped(uniform, 2**-25, 1 - 2**-24)))
    for done in on.loop(own.n_stages):
        stage = walk.stage(own, own.n_stages - 1 - done)
        with on.when(stage.is_round):
            share.set(Knots(on, walk.room, stage).quantile(share.get()))
        with on.when(stage.n_gaussians > 0):
            share.set(Gaussians(on, walk.room, stage, window.ends(at)).quantile(share.get()))
    # Float32 values would repeat within a few thousand draws.
    fine = uniform * 2.0**26 - 0.5
    target = window.reduced(double(share) + 2e-7 * (fine - on.rint(fine)))
    error = hyperbolic_sine(target / own.gain, log=on.log) - earlier
    around = column.lowest - 0.5 * column.step + select(column.is_circular, column.high - column.low, 0.0) * target
    return select(column.is_circular, around, error / own.own + own.centre)


def _number(walk: Walk, rules: Rules, key: Any, is_wanted: Flag) -> Double:
    on, at, uniform = walk.on, rules.at, _uniform(walk.on, key, NUMBER, rules.at.index)
    chosen, point, is_score = on.variable("int", SCORES), on.variable("float64"), on.variable("bool")
    with on.when(at.conditional.is_blended):
        walk.softmax(at, lambda expert: walk.logit(at, expert), walk.room.priors)
        wanted, passed = _uniform(on, key, EXPERT, at.index), on.variable("float64")
        for expert in on.loop(walk.n_experts):
            # The shares' sum may be rounded to under `wanted`, and an absent expert must not get the rest.
            is_present = on.records[at.conditional.biases + expert] > -FAR["float64"]
            chosen.set(select((passed <= wanted) & is_present, expert, chosen))
            passed.add(double(walk.room.priors[expert]))

    def keep(is_own: Flag, transform: Whole, value: Double) -> None:
        is_folded = at.conditional.is_line & ~at.column.has_cells
        value = select(is_folded, folded_back(value, *rules.ends(transform)), value)
        point.set(select(is_own, value, point))
        is_score.set(is_score | (is_own & transform.equals(SCORES) & at.conditional.is_line))

    for transform, own in walk.transforms(at):
        with on.when(is_own := is_wanted & chosen.equals(transform)):
            walk.write_spread(at, transform, own)
            keep(is_own, transform, _from_network(walk, rules, transform, own, uniform))
    for mixture in walk.mixtures():
        transform = mixture.mixture.transform
        with on.when(is_own := is_wanted & chosen.equals(N_TRANSFORMS + mixture.number)):
            picking, angle = (_uniform(on, key, purpose, at.index) for purpose in (COMPONENT, ANGLE))
            centred = mixture.draw(at.index, at.column, picking, uniform, angle)
            keep(is_own, transform, centred + read(on, Transform, at.conditional.transforms, transform).centre)
    return number_at(on, at.column, point, is_score, rules.first, rules.last)


class Asked(NamedTuple):
    """Which cells are to be drawn. The others are known, and a cell is drawn given the earlier columns' only."""

    wanted: Any  # for each column: 0, ANY_STATE or ANY_BUT_THE_LAST
    is_shown: Flag  # to the user, so that a kept level takes the place of a withheld one


def _label(walk: Walk, rules: Rules, key: Any, wish: Whole, is_shown: Flag) -> Whole:
    on, at, column = walk.on, rules.at, rules.at.column
    own = read(on, Transform, at.conditional.transforms, transform := on.constant(SCORES, "int"))
    walk.write_spread(at, transform, own)
    states = walk.states(rules, walk.stage(own, 0))
    count = (
        select(column.has_gaps & wish.equals(ANY_BUT_THE_LAST), at.n_own, column.n_states) + at.conditional.n_formulas
    )
    state = on.variable("int", states.pick(single(_uniform(on, key, STATE, at.index)), count))
    with on.when(is_withheld := is_shown & state.equals(column.withheld_state)):
        kept = states.pick(single(_uniform(on, key, EXPERT, at.index)), column.withheld_state)
        state.set(select(is_withheld, kept, state))
    return state.get()


def draw(on: Target, room: Any, header: Header, order: Whole, key: Any, x: Any, asked: Asked | None = None) -> None:
    """Fill `x`, but for its given columns."""
    walk, n_open = Walk(on, room, header, order), on.variable("int")

    def wish_for(column: Whole) -> Whole:
        wish = asked.wanted[column] if asked else on.constant(ANY_STATE, "int")
        return select(read(on, Column, header.columns, column).is_given, 0, wish)

    for index in on.loop(header.dim):
        n_open.add(on.cast(wish_for(index) < 0, "int"))
    for index in on.loop(header.dim):
        at, label = walk.place(index), on.variable("int")
        column, value = at.column, on.variable("float64", at.column.stand_in)
        is_open = (wish := wish_for(at.conditional.column)) < 0
        rules, n_labels = Rules(on, room, at), column.n_states + at.conditional.n_formulas
        with on.when(is_open & (n_labels > 1)):
            label.set(_label(walk, rules, key, wish, asked.is_shown if asked else on.constant(True, "bool")))
        with on.when(is_open & (column.n_listed > 0)):
            value.set(listed_in(on, column, minimum(label, column.n_states - 1), _uniform(on, key, LEVEL, index)))
        with on.when(is_number := is_open & column.has_number & label.equals(0)):
            value.set(select(is_number, _number(walk, rules, key, is_number), value))
        value.set(rules.give(label, _uniform(on, key, LEVEL, index), value))
        is_gap = column.has_gaps & label.equals(n_labels - 1)
        drawn = replaced(on, is_gap, NAN_BITS, value)
        with on.when(~is_open):
            value.set(checked(on, column, x[at.conditional.column])[0])
        x[at.conditional.column] = select(is_open, drawn, value)
        n_open.add(-on.cast(is_open, "int"))
        with on.when(n_open > 0):
            walk.take(rules, x[at.conditional.column], at.conditional.is_remembered)
