"""The fit command."""

import datetime
import sys
from argparse import Namespace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

import fastbode
from fastbode._data.io.cells import read
from fastbode._data.io.frames import NamedRows
from fastbode._data.kinds.inference import infer
from fastbode._data.learning import learn
from fastbode._data.privacy.withholding import MIN_COUNT

from .columns import Roles, by_position, claim_columns, find_named, in_order, listed, named, same_names
from .forms import remembering
from .measurements import read_complete
from .model import in_file_terms, modelled
from .output import note
from .reading.converter import Converter
from .reading.sources import open_data
from .reading.table import Block, Table, default_names
from .reading.values import Values, read_whole

_TABLE_ADVICE = "; the table model, which is the default, takes text, dates and gaps"


def fit(arguments: Namespace) -> None:
    if arguments.output == "-":
        raise ValueError("a model cannot go to standard output; give -o a file name")
    is_mixed = arguments.kind == "table"
    with open_data(arguments.data, arguments, is_mixed) as table:
        roles = claim_columns(table, arguments.columns, arguments.weights, arguments.groups)
        (_fit_table if is_mixed else _fit_joint)(arguments, table, roles)


def _resolution(settings: list[Any] | None, names: list[str]) -> Any:
    if settings is None or settings == ["auto"]:
        return "auto"
    if settings == ["none"]:
        return None
    if "auto" in settings or "none" in settings:
        raise ValueError("--resolution takes auto, none or widths, not a mix of them")
    return by_position(settings, names, "--resolution")


def _settings(arguments: Namespace, names: list[str]) -> dict[str, Any]:
    """Those that both models have."""
    return {
        "bounds": by_position(arguments.bounds, names, "--bounds") or None,
        "resolution": _resolution(arguments.resolution, names),
        "device": arguments.device,
        "n_jobs": arguments.jobs,
        "random_state": arguments.seed,
        "verbose": int(sys.stderr.isatty()),
    }


def _check_weights(table: Table, block: Block, j: int | None, weights: np.ndarray | None) -> None:
    """The models check them too, but know neither the column nor the line."""
    if j is None or weights is None:
        return
    if (is_bad := ~np.isfinite(weights)).any():
        raise ValueError(f"{table.describe(block, j, is_bad.argmax())}, and a weight must be a finite number")
    note(f"{table.label}: weighting the rows by {table.filled_names[j]}")


def _groups(table: Table, block: Block, j: int | None) -> np.ndarray | None:
    if j is None:
        return None
    labels = pc.utf8_trim_whitespace(block.cells[j])
    if (row := pc.index(labels, "").as_py()) >= 0:
        raise ValueError(f"{table.label}: {table.unit} {block.positions[row]} has no label for --groups")
    return np.from_dlpack(labels.dictionary_encode().indices)


def _held_out_places(table: Table, training: Table, places: dict[str, int]) -> dict[str, int]:
    """Without names to match, a file as wide as the training one gives the same columns as that did."""
    advice = "; --validation needs each fitted column"
    if table.has_header and training.has_header:
        return find_named(table, list(places), advice)
    return places if len(table.names) == len(training.names) else in_order(table, list(places), advice)


def _held_out_weight(table: Table, training: Table, places: dict[str, int], weight: int | None) -> int | None:
    is_named = table.has_header and training.has_header
    if weight is None or (not is_named and len(table.names) == len(training.names)):
        return weight
    name = training.filled_names[weight]
    found = [j for j in same_names(table.filled_names, name) if is_named and j not in places.values()]
    if len(found) != 1:
        note(f"{table.label}: no single column {name!r}, so its rows have equal weights")
    return found[0] if len(found) == 1 else None


def _fit_joint(arguments: Namespace, table: Table, roles: Roles) -> None:
    from fastbode._joint.booster import Booster

    rows, places, block, weights = read_complete(table, *roles, _TABLE_ADVICE)
    _check_weights(table, block, roles.weight, weights)
    names, sources = list(places), {"X": (table, block.positions)}
    labels = names if table.has_header else None
    estimator = Booster(arguments.rounds, **_settings(arguments, names))
    groups = _groups(table, block, roles.group)
    held_out: dict[str, Any] = {}
    if arguments.validation:
        with open_data(arguments.validation, arguments, is_mixed=False) as other:
            found = _held_out_places(other, table, places)
            weight = _held_out_weight(other, table, found, roles.weight)
            later = read_complete(other, list(found.values()), weight)
        _check_weights(other, later.block, weight, later.weights)
        held_out = {"X_val": NamedRows(later.values, labels), "sample_weight_val": later.weights}
        sources["X_val"] = other, later.block.positions
    if not table.has_header and names != default_names(len(names)):
        note(f"the model has no names; to score a file like this one, pass --columns {','.join(names)}")
    with in_file_terms(sources):
        estimator.fit(NamedRows(rows, labels), sample_weight=weights, groups=groups, **held_out)
    steps = []
    for key, width in estimator.resolution_.items():
        share = estimator.off_resolution_.get(key, 0)
        off = f" ({share * len(rows):,.0f} row(s), {100 * share:.2g}%, are off that step)" if share else ""
        steps.append(f"{key if isinstance(key, str) else names[key]}={width:g}{off}")
    if steps:
        note(f"treated as rounded: {', '.join(steps)}; --resolution changes that")
    estimator.density_.save(arguments.output)
    note(f"saved {arguments.output}, with {len(estimator.density_.networks)} boosting round(s)")


def _filled_columns(table: Table, block: Block, roles: Roles) -> list[int]:
    """A delimiter at the end of each line makes a column with no name and no cells."""
    is_filled = [pc.any(pc.not_equal(cells, "")).as_py() for cells in block.cells]
    columns = [j for j, name in enumerate(table.names) if is_filled[j] or (table.has_header and name)]
    return [j for j in columns if j not in (roles.weight, roles.group)]


def _fit_table(arguments: Namespace, table: Table, roles: Roles) -> None:
    block = table.whole()
    places = named(table, roles.columns or _filled_columns(table, block, roles))
    names, columns = list(places), list(places.values())
    kinds, values = by_position(arguments.kinds, names, "--kinds"), Values(table, columns)
    rows = pa.table(values.learn(block, {columns[k]: kind for k, kind in kinds.items()}), names)
    settings, sources = _settings(arguments, names), {"table": (table, block.positions)}
    settings |= {"kinds": kinds, "periods": by_position(arguments.periods, names, "--periods") or None}
    settings |= {"effort": arguments.effort or 1.0, "min_count": arguments.min_count or MIN_COUNT}
    settings["given"] = [names[k] for k in by_position([(key, 0) for key in arguments.given or ()], names, "--given")]
    steps = settings["resolution"]
    for k in steps if isinstance(steps, dict) else ():
        if (kinds.get(k) or infer(read(rows[k], ""))) == "time":
            steps[k] = datetime.timedelta(seconds=steps[k])
    weights = None if (j := roles.weight) is None else Converter(table, [j])(block)[j].settled()
    _check_weights(table, block, j, weights)
    groups = _groups(table, block, roles.group)
    if arguments.validation:  # It is read by the kinds that the training rows have.
        with in_file_terms(sources):
            fields = modelled(names, learn(rows, kinds, min_count=settings["min_count"]).codec.all_fields)
        with open_data(arguments.validation, arguments, True, fields) as other:
            found = _held_out_places(other, table, {name: places[name] for name in fields})
            settings["validation"], sources["validation"] = read_whole(other, found, fields)
        if weights is not None:
            note(f"{other.label}: its rows have equal weights")
    with in_file_terms(sources):
        density = fastbode.fit(rows, sample_weight=weights, groups=groups, **settings)
    used = listed([f"{name} ({kind})" for name, kind in density.kinds.items() if kind != "ignore"])
    note(f"{table.label}: using {used}; {len(rows)} rows; --kinds changes a kind")
    remembering(density, [values.forms.get(j) for j in columns]).save(arguments.output)
    note(f"saved {arguments.output}")
