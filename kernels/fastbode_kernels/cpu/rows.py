"""The table model's routines on tiles of rows."""

from typing import Any

from numba import float32, float64, int64

from ..language.machine import Strips, Tile
from ..language.simd import (
    BOOL,
    F64,
    I64,
    LANES,
    Array,
    Value,
    Variable,
    coerce,
    constant,
    kernel,
    loop,
    minimum,
    repeat,
    scratch,
    select,
    when,
)
from ..models.table import draws
from ..models.table.cells import cell_of, number_at
from ..models.table.layout import N_TRANSFORMS, SCORES, Column, Header, make_room, read
from ..models.table.slopes import score_and_slopes
from ..models.table.walk import score
from ..table_seam import ANY_STATE
from .signatures import TRACE, reads, writes
from .tiles import each_tile, store_rows, store_values

_MODEL = reads(1), reads(1, float32)


def _load(rows: Array, first: Value, count: Value, x: Strips) -> None:
    """The last row is repeated as padding."""
    for lane in loop(LANES):
        row = rows.row(first + minimum(lane, count - 1))
        for column in loop(rows.shape[1]):
            x.array[column, lane] = row[column]


@kernel(*_MODEL, reads(2), int64, TRACE, int64, writes(1))
def score_rows(
    records: Array, weights: Array, rows: Array, varied: Value, trace: Any, start: Value, out: Array
) -> None:
    """The rows' part of the trace begins at `start`."""
    header = read(on := Tile(records, weights), Header, 0)
    room, x, totals = make_room(on, header, False), on.scratch("float64", header.dim, "x"), scratch(F64, LANES)
    for feature in loop(trace.features.shape[0]):  # some are never written
        room.units[feature] = 0.0
    for first, count in each_tile(rows.shape[0], LANES):

        def report(name: str, place: Value, value: Value, at: Value = start + first) -> None:
            with when(place < (array := getattr(trace, name)).shape[0]):
                array[place, at] = coerce(value, array.dtype, LANES)

        _load(rows, first, count, x)
        totals[0] = score(on, room, header, x, varied=varied, report=report)
        store_values(totals, count, out.skip(first))
        for feature in loop(trace.features.shape[0]):
            report("features", feature, room.units[feature])


@kernel(*_MODEL, reads(2), writes(2))
def differentiate_rows(records: Array, weights: Array, rows: Array, out: Array) -> None:
    header = read(on := Tile(records, weights), Header, 0)
    room, x, slopes = make_room(on, header, True), *(on.scratch("float64", header.dim, name) for name in "xy")
    for first, count in each_tile(rows.shape[0], LANES):
        _load(rows, first, count, x)
        score_and_slopes(on, room, header, x, slopes, constant(1, BOOL))
        store_rows(slopes.array, header.dim, count, lambda lane, first=first: out.row(first + lane))  # type: ignore[misc]


@kernel(*_MODEL, reads(1, int64), reads(2, int64), float64, int64, writes(2))
def draw_rows(
    records: Array, weights: Array, keys: Array, wanted: Array, evenness: Value, is_shown: Value, rows: Array
) -> None:
    """As `TableDevice.draw`. A tile takes rows that have chosen the same order."""
    header, n_rows = read(on := Tile(records, weights), Header, 0), rows.shape[0]
    room, x, wishes = make_room(on, header, False), *(on.scratch(kind, header.dim, "x") for kind in ("float64", "int"))
    chosen, places, own_keys = scratch(I64, n_rows + LANES), scratch(I64, LANES), scratch(I64, LANES)
    for first, count in each_tile(n_rows, LANES):
        for lane in loop(LANES):
            own_keys[lane] = keys[first + minimum(lane, count - 1)]
        chosen[first] = draws.choose_order(on, header, own_keys.lanes(0), evenness)
    for order in loop(header.n_orders):
        row = Variable(0)
        with repeat(lambda: row < n_rows):  # noqa: B023
            size = Variable(0)
            with repeat(lambda: (row < n_rows) & (size < LANES)):  # noqa: B023
                places[size] = row
                size.add(chosen[row].equals(order).to(I64))
                row.add(1)
            with when(size > 0):
                for lane in loop(LANES):
                    own_keys[lane] = keys[place := places[minimum(lane, size - 1)]]
                    for column in loop(header.dim):
                        x.array[column, lane], wishes.array[column, lane] = rows[place, column], ANY_STATE
                    for column in loop(select(wanted.shape[0] > 0, header.dim, 0)):
                        wishes.array[column, lane] = wanted[place, column]
                draws.draw(on, room, header, order, own_keys.lanes(0), x, draws.Asked(wishes, is_shown > 0))
                store_rows(x.array, header.dim, size.get(), lambda lane: rows.row(places[lane]))


@kernel(reads(1), reads(1), writes(3))
def read_numbers(records: Array, x: Array, out: Array) -> None:
    """`records` start with a `Column`. `out` is [3, transform, value]: the middle, half the width, and the slope."""
    column = read(on := Tile(records, records), Column, 0)
    for at in loop(x.shape[0], step=LANES):
        cell = cell_of(on, column, x.lanes(at), column.lowest_number, column.highest_number)
        for transform in range(N_TRANSFORMS):
            own = constant(transform, I64)
            slope = select(own.equals(SCORES), cell.slope, 1.0)
            for part, values in enumerate((cell.middle(own), cell.reach(own, column), slope)):
                out[part, transform, at] = values


@kernel(reads(1), int64, writes(1))
def write_numbers(records: Array, transform: Value, x: Array) -> None:
    """Replace points of a transform by the numbers that are recorded there."""
    column = read(on := Tile(records, records), Column, 0)
    for at in loop(x.shape[0], step=LANES):
        x[at] = number_at(
            on, column, x.lanes(at), transform.equals(SCORES), column.lowest_number, column.highest_number
        )
