"""The table model's routines as CUDA C++. Printed as Python, they would take Numba minutes to compile."""

import importlib.resources
from typing import Any

from ..language.routine_printing import TYPES, Routine
from ..models.table import draws
from ..models.table.layout import Header, make_room, read
from ..models.table.slopes import score_and_slopes
from ..models.table.walk import Varied, score

WARP = 32


class _Thread(Routine):
    """Its sizes are read as it runs, so that one kernel serves every model."""

    def __init__(self, keeps: bool, varies: bool = False) -> None:
        super().__init__(is_tile=False)
        self.write("int used = 0;")
        header = read(self, Header, 0)
        self.header, self.walk, self.x = (
            header,
            (make_room(self, header, keeps, varies), header),
            self.argument("x", "float64"),
        )

    def scratch(self, dtype: str, size: Any, name: str) -> Any:
        self.write(f"const auto {name} = take<{TYPES[dtype]}>(scratch, lane, used, {getattr(size, 'name', size)});")
        return self.argument(name, dtype)

    def finish(self, name: str, parameters: str, result: Any) -> str:
        self.write(f"return {result.name};")
        shared = "const double *records, const float *weights, char *scratch, long long lane, double *x"
        prelude = (importlib.resources.files(__package__) / "row.cu").read_text(encoding="ascii")
        function = self.as_c(f'extern "C" __device__ double {name}({shared}, {parameters})')
        return f"#define WARP {WARP}\n{prelude}\n{function}\n"


def score_row() -> str:
    """`orders` and `cells` are the row's places in a `table_seam.Trace`, or null; `tried`, in a `Variation`."""
    on = _Thread(keeps=False, varies=True)

    def report(name: str, place: Any, value: Any) -> None:
        if name in ("orders", "cells"):
            on.write(f"if ({name}) {name}[{place.name} * stride] = {value.name};")

    def value_at(turn: Any) -> Any:
        return on.define(f"tried[{turn.name} * stride]", "float64")

    varied = Varied(on.define("(int)column", "int"), on.define("(int)count", "int"), value_at)
    parameters = "long long column, long long count, const double *tried, double *orders, double *cells"
    return on.finish(
        "score_row", f"{parameters}, long long stride", score(on, *on.walk, on.x, varied=varied, report=report)
    )


def differentiate_row() -> str:
    on = _Thread(keeps=True)
    value = score_and_slopes(on, *on.walk, on.x, on.argument("slopes", "float64"), on.constant(True, "bool"))
    return on.finish("differentiate_row", "double *slopes", value)


def draw_row() -> str:
    """The arguments are those of a `table_seam.Request`."""
    on = _Thread(keeps=False)
    key, asked = on.define("key", "key"), draws.Asked(on.argument("wanted", "int"), on.define("is_shown", "bool"))
    order = draws.choose_order(on, on.header, key, on.define("evenness", "float64"))
    draws.draw(on, *on.walk, order, key, on.x, asked)
    parameters = "uint64_t key, const signed char *wanted, double evenness, long long is_shown"
    return on.finish("draw_row", parameters, on.constant(0, "float64"))
