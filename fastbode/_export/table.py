"""The table model as C: its arrays, its routines, and the template `table.c`, which calls them."""

from fastbode_kernels.language.routine_printing import Routine
from fastbode_kernels.models.packing import PackedTable, table_sections
from fastbode_kernels.models.table import draws
from fastbode_kernels.models.table.embedded import draw_rest
from fastbode_kernels.models.table.layout import Header, header_of, make_room, scratch_bytes
from fastbode_kernels.models.table.slopes import score_and_slopes
from fastbode_kernels.models.table.walk import score

from . import source
from .interface import Notes

_MOST_TILE_BYTES = 96_000  # with the routines' own variables, within the least stack that a thread commonly gets
_TILES = 32, 16, 8, 4, 2, 1


def _tile(header: Header) -> int:
    row = 16 * header.dim + scratch_bytes(header, False)
    return next((tile for tile in _TILES if tile * row <= _MOST_TILE_BYTES), 1)


def _score_row(header: Header) -> str:
    on = Routine(is_tile=False)
    room, x, result = make_room(on, header, header.is_smooth), *(on.argument(name, "float64") for name in ("x", "out"))
    if header.is_smooth:
        slopes, is_wanted = on.argument("slopes", "float64"), on.define("slopes != NULL", "bool")
        result[0] = score_and_slopes(on, room, header, x, slopes, is_wanted)
    else:
        on.write("(void)slopes;")
        result[0] = score(on, room, header, x)
    return on.as_c("APART void score_row(double *x, double *slopes, double *out)")


def _score_tile(header: Header) -> str:
    on = Routine(is_tile=True)
    on.argument("out", "float64")[0] = score(on, make_room(on, header, False), header, on.argument("x", "float64"))
    return on.as_c("APART void score_tile(WideLanes *RESTRICT x, WideLanes *RESTRICT out)")


def _choose(header: Header) -> str:
    on = Routine(is_tile=False)
    key = draws.child(on.define("seed", "key"), on.define("item", "key"))
    on.argument("key", "key")[0], on.argument("order", "int")[0] = key, draws.choose_order(on, header, key)
    return on.as_c("static void choose(uint64_t seed, uint64_t item, uint64_t *key, int *order)")


def _draw_tile(header: Header) -> str:
    """And the same for one row, which then gets the very values that it would in a tile."""
    on = Routine(is_tile=True)
    given = on.define("order", "int"), on.argument("keys", "key")[0], on.argument("x", "float64")
    draw_rest(on, make_room(on, header, False), header, *given, on.scratch("float64", header.dim, "drawn"))
    text = on.as_c("APART void draw_tile(int order, uint64_t (*RESTRICT keys)[TILE], double (*RESTRICT x)[TILE])")
    return text + "\n\n" + text.replace("TILE", "1").replace("EACH_LANE", "ONE_LANE").replace("_tile(", "_lane(")


def table_source(packed: PackedTable, name: str, notes: Notes) -> str:
    records, weights = table_sections(packed)
    header = header_of(records)
    sizes = {"DIM": header.dim, "N_ORDERS": header.n_orders, "IS_SMOOTH": header.is_smooth, "WIDEST": header.n_units}
    parts = [
        source.integers(sizes),
        source.array("records", records),
        source.array("weights", weights),
        *map(source.template, ("point.c", "table_layers.c")),
        *(routine(header) for routine in (_score_row, _score_tile, _choose, _draw_tile)),
        source.template("table.c", name),
    ]
    return source.c_file(name, notes, parts, _tile(header))
