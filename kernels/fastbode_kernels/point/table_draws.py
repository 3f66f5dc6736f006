"""One attempt at drawing a row, with the uniforms that `fastbode._table.model.Model.draw` uses."""

from typing import Any

from ..formulas.language import Double, Flag, double, minimum, select, single
from ..formulas.table import clamped, hyperbolic_sine
from .table_heads import Gaussians, Knots, States
from .table_layout import FAR, N_VIEWS, SCORE_VIEW, Header, Order, Target, View, Whole, read
from .table_links import Place, Walk
from .table_margins import NAN_BITS, listed_in, number_at, replaced

ATTEMPTS = 8  # at a row with no negative amount. The last reflects any.
_STATE, _LEVEL, _EXPERT, _NUMBER, _ANGLE, _COMPONENT, _, _CHOICE = range(8)  # the purposes of uniforms


def _mixed(key: Any) -> Any:
    """The output function of SplitMix64."""
    key = (key ^ (key >> 30)) * 0xBF58476D1CE4E5B9
    key = (key ^ (key >> 27)) * 0x94D049BB133111EB
    return key ^ (key >> 31)


def _uniform(on: Target, key: Any, purpose: int, link: Whole) -> Double:
    """Strictly between 0 and 1."""
    bits = _mixed(key + on.cast(8 * link + purpose + 1, "key") * 0xD1B54A32D192ED03)
    return on.from_bits(bits >> 12 | 0x3FF << 52) - (1 - 2.0**-53)


def key_and_order(on: Target, header: Header, seed: Any, item: Any) -> tuple[Any, Whole]:
    """For the item row * ATTEMPTS + attempt."""
    key, number = _mixed(seed + (item + 1) * 0x9E3779B97F4A7C15), on.variable("int")
    uniform = _uniform(on, key, _CHOICE, on.constant(0, "int"))
    for index in on.loop(header.n_orders - 1):
        number.set(select(read(on, Order, header.orders, index).weight_so_far < uniform, index + 1, number))
    return key, number.get()


def _from_network(walk: Walk, at: Place, view: Whole, own: View, uniform: Double) -> Double:
    """A point of the view, or of the column itself if that is circular."""
    on, column = walk.on, at.column
    share = on.variable("float32", single(clamped(uniform, 2**-25, 1 - 2**-24)))
    for done in on.loop(own.n_stages):
        stage = walk.stage(at, view, own, own.n_stages - 1 - done)
        for kind, is_used in ((Knots, stage.is_round), (Gaussians, stage.n_gaussians > 0)):
            with on.when(is_used):
                share.set(kind(on, walk.room, stage).quantile(share.get()))
    # Float32 values would repeat within a few thousand draws.
    fine = uniform * 2.0**26 - 0.5
    target = double(share) + 2e-7 * (fine - on.rint(fine))
    error = hyperbolic_sine(target / own.gain, log=on.log) - walk.fitted(view, own, at.index)
    around = column.lowest - 0.5 * column.step + select(column.is_circular, column.high - column.low, 0.0) * target
    return select(column.is_circular, around, error / own.own + own.centre)


def _number(walk: Walk, at: Place, key: Any, is_wanted: Flag, reflects: Flag) -> Double:
    on, uniform = walk.on, _uniform(walk.on, key, _NUMBER, at.index)
    chosen, point, is_score = on.variable("int", SCORE_VIEW), on.variable("float64"), on.variable("bool")
    with on.when(at.link.is_blended):
        walk.softmax(at, lambda expert: walk.logit(at, expert), walk.room.priors)
        wanted, passed = _uniform(on, key, _EXPERT, at.index), on.variable("float64")
        for expert in on.loop(walk.n_experts):
            # The shares' sum may be rounded to under `wanted`, and an absent expert must not get the rest.
            is_present = on.records[at.link.biases + expert] > -FAR["float64"]
            chosen.set(select((passed <= wanted) & is_present, expert, chosen))
            passed.add(double(walk.room.priors[expert]))

    def keep(is_own: Flag, view: Whole, value: Double) -> None:
        point.set(select(is_own, value, point))
        is_score.set(is_score | (is_own & view.equals(SCORE_VIEW) & at.link.is_line))

    for view, own in walk.views(at):
        with on.when(is_own := is_wanted & chosen.equals(view)):
            keep(is_own, view, _from_network(walk, at, view, own, uniform))
    for mixture in walk.mixtures():
        view = mixture.mixture.view
        with on.when(is_own := is_wanted & chosen.equals(N_VIEWS + mixture.number)):
            picking, angle = (_uniform(on, key, purpose, at.index) for purpose in (_COMPONENT, _ANGLE))
            centred = mixture.draw(at.index, at.column, picking, uniform, angle)
            keep(is_own, view, centred + read(on, View, at.link.views, view).centre)
    return number_at(on, at.column, point, is_score, reflects)


def draw(on: Target, room: Any, header: Header, order: Whole, key: Any, reflects: Flag, x: Any) -> Flag:
    """Fill `x`, and return whether it holds a negative amount."""
    walk, is_negative = Walk(on, room, header, order), on.variable("bool")
    for index in on.loop(header.dim):
        at, state = walk.place(index), on.variable("int")
        column, value = at.column, on.variable("float64", at.column.stand_in)
        with on.when(column.n_states > 1):
            view = on.constant(SCORE_VIEW, "int")
            stage = walk.stage(at, view, read(on, View, at.link.views, view), 0)
            state.set(States(on, room, stage).pick(single(_uniform(on, key, _STATE, index))))
            with on.when(is_withheld := state.equals(column.withheld_state)):
                kept = States(on, room, stage, column.withheld_state).pick(single(_uniform(on, key, _EXPERT, index)))
                state.set(select(is_withheld, kept, state))
        with on.when(column.n_listed > 0):
            value.set(listed_in(on, column, state, _uniform(on, key, _LEVEL, index)))
        with on.when(is_number := column.has_number & state.equals(0)):
            value.set(select(is_number, _number(walk, at, key, is_number, reflects), value))
        is_gap = column.has_gaps & state.equals(column.n_states - 1)
        is_negative.set(is_negative | (~is_gap & (value < minimum(column.least, 0.0))))
        x[at.link.column] = replaced(on, is_gap, NAN_BITS, value)
        with on.when(index < header.dim - 1):
            walk.take(at, x[at.link.column], at.link.is_remembered)
    return is_negative.get()
