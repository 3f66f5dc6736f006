"""A draw for code outside Python, whose given values nothing has checked."""

from typing import Any

from .cells import NAN_BITS, checked, replaced
from .draws import draw
from .layout import Column, Header, Target, Whole, read


def draw_rest(on: Target, room: Any, header: Header, order: Whole, key: Any, x: Any, spare: Any) -> None:
    """Only read the given cells of `x`, and only write the others: NaN, if the model cannot take a given value."""
    is_refused = on.variable("bool")
    for index in on.loop(header.dim):
        with on.when((column := read(on, Column, header.columns, index)).is_given):
            spare[index], is_bad, is_outside = checked(on, column, x[index])
            is_refused.set(is_refused | is_bad | is_outside)
    draw(on, room, header, order, key, spare)
    for index in on.loop(header.dim):
        with on.when(~read(on, Column, header.columns, index).is_given):
            x[index] = replaced(on, is_refused, NAN_BITS, spare[index])
