"""What the numbers in a table model's row stand for."""

from collections.abc import Collection

from .._data.codec import Codec
from .._data.schema import Key
from .interface import Notes, legend, quoted

_UNITS = {"D": "days", "s": "seconds", "ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}
_RULES = (
    "A category is its code, or -1 for any other level. A gap is NaN.",
    "The log-density is -infinity outside the bounds. It is NaN for an infinite value, for any other code, and for",
    "a gap in a column that had none.",
)
_GIVEN = (
    "The log-density is that of the other columns, given those marked so. rvs reads the given ones from out, leaves",
    "them as they are, and draws the rest. Those are NaN if a given value would make the log-density NaN or -infinity.",
)
_GRADIENTS = (
    "This density has no gradient, since not every column is real: grad_logpdf writes NaN.",
    "The gradient is 0 outside the bounds, and NaN where the log-density is.",
)


def table_notes(codec: Codec, is_smooth: bool, given: Collection[Key]) -> Notes:
    fields = {key: field for key, field in zip(codec.reported, codec.all_fields, strict=True) if field}
    codes = {key: meaning for key, field in fields.items() if (meaning := field.meaning()) is not None}
    columns = []
    for key, field in fields.items():
        lines = [legend(key) if codec.names else f"is column {key} of the fitted data"]
        lines[0] += ", which is given" * (key in given)
        if field.kind == "category":
            lines += [f'    {code} is "{quoted(str(level))}"' for code, level in enumerate(codes[key])]
        elif field.kind == "time":
            zone = f" in {quoted(field.dtype.zone) if field.clock.is_local else 'UTC'}" * bool(field.dtype.zone)
            lines.append(f"    in {_UNITS[field.clock.unit]} from {codes[key][0]}{zone}")
        columns.append(lines)
    return Notes(columns, [*_RULES, _GRADIENTS[is_smooth], *_GIVEN * bool(given)], codes)
