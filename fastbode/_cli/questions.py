"""score, predict and impute, which answer a file block by block."""

from argparse import Namespace
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastbode import Density
from fastbode._data.io.names import are_near, words_of
from fastbode._table.density import parts_of

from .arrays import floats, from_numpy
from .columns import find_column, listed, new_headings
from .forms import written
from .model import Model, in_file_terms, load_model, table_density
from .output import note, open_output
from .reading.sources import open_data
from .reading.table import Block, Table
from .writer import write_csv

_QUANTILES = (0.05, 0.5, 0.95)
_MOST_ANSWERS = 1 << 21  # cells at a time, since a category may have thousands of levels

Ask = Callable[[pa.Table, Block], Sequence[Any]]  # From rows' values and their cells, to columns of answers.


class _Rows:
    """A file's rows, read as the model's values. With `partial`, the file may lack some of the model's columns."""

    def __init__(
        self, table: Table, model: Model, keys: Sequence[str] | None, *, partial: bool, target: str = ""
    ) -> None:
        self.table, self.places = table, model.locate(table, keys, partial=partial)
        if absent := [name for name in model.names if name not in self.places and name != target]:
            for j, own in enumerate(table.filled_names):
                near = [name for name in absent if are_near(words_of(name), words_of(own))]
                if near and j not in self.places.values():
                    fix = "rename that, or drop it if it is another column"
                    raise ValueError(f"{table.label} lacks column {near[0]!r}, but has {own!r}; {fix}")
            note(f"{table.label} lacks {listed(absent)}, taken as unknown")
        if len(self.places) > 1:  # The target's own cells are not looked at.
            self.places.pop(target, None)
        self.values = model.values(table, self.places)
        self.counts, self._said = Counter[str](), set[str]()

    def answered(self, ask: Ask, width: int) -> Iterator[tuple[Sequence[pa.Array], list[pa.Array]]]:
        """Runs of rows, with the `width` columns that `ask` gives. Those are null for a remark or a faulty row."""
        for block in self.table.blocks:
            for part in block.split(max(1, _MOST_ANSWERS // width)):
                yield part.cells, self._answers(ask, part) or [pa.nulls(len(part.positions), pa.string())] * width

    def _answers(self, ask: Ask, block: Block) -> list[pa.Array]:
        data = block.without(block.remarks)
        arrays, asked, fault = self.values.read(data) if len(data.positions) else ([], data, "")
        if fault and not self.counts["faulty"]:
            note(f"{fault}; such rows get no answer")
        is_asked = np.isin(block.positions, asked.positions)
        self.counts.update(answered=is_asked.sum(), faulty=bool(fault), left=(~is_asked).sum())
        if not is_asked.any():
            return []
        with in_file_terms({"table": (self.table, asked.positions)}, self._said):
            answers = ask(pa.Table.from_arrays(arrays, list(self.places)), asked)
        order = from_numpy(is_asked.cumsum() - 1, is_asked)
        return [(floats(own) if isinstance(own, np.ndarray) else own).take(order) for own in answers]

    def append(self, output: str | None, headings: Sequence[str], ask: Ask) -> None:
        names = [*self.table.names, *new_headings(self.table.names, headings)]
        with open_output(output) as file:
            write_csv(file, names, ([*cells, *answers] for cells, answers in self.answered(ask, len(headings))))

    def report(self, done: str) -> None:
        filled, counts = self.table.filled_names, self.counts
        used = listed([filled[j] for j in self.places.values()])
        note(f"{self.table.label}: using {used}; {done} {counts['answered']} rows, left {counts['left']} as they were")


def score(arguments: Namespace) -> None:
    density = (model := load_model(arguments)).density
    headings = ["log_density", *["p_value"] * arguments.p_values]
    explained = [name for name in model.names if arguments.explain and name not in model.given]
    headings += [f"{name}_surprise" for name in explained]

    def ask(known: pa.Table, _: Block) -> list[Any]:
        if isinstance(density, Density):  # Given a frame, it would import pandas, which is slow.
            return [density.logpdf(np.column_stack([np.from_dlpack(own.chunk(0)) for own in known.columns]))]
        answers = [density.logpdf(known), *([density.pvalues(known)] if arguments.p_values else [])]
        return answers + [own.to_numpy() for own in (density.explain(known).select(explained) if explained else ())]

    with open_data(arguments.data, arguments, not model.is_joint, model.fields) as table:
        rows = _Rows(table, model, arguments.columns, partial=False)
        rows.append(arguments.output, headings, ask)
    rows.values.note_unseen()
    rows.report("scored")


def predict(arguments: Namespace) -> None:
    model, rng = load_model(arguments), np.random.default_rng(arguments.seed)
    density = table_density(model, arguments, "predict")
    k = find_column(model.names, arguments.column, "--column: the model")
    codec, name = parts_of(density).codec, model.names[k]
    field, shares = model.fields[name], list(dict.fromkeys(arguments.quantiles or _QUANTILES))

    def ask_levels(known: pa.Table, _: Block) -> list[Any]:
        probabilities = density.predict(known, name, rng).probabilities
        return [written(field, probabilities.argmax(axis=1)), *probabilities.T]

    def ask_numbers(known: pa.Table, _: Block) -> list[Any]:
        found = density.predict(known, name, rng)
        mean = written(field, codec.numbers(k, found.mean(), "mean")) if field.kind == "time" else found.mean()
        quantiles = codec.numbers(k, found.ppf(np.array(shares)[:, None]), "quantiles")
        return [mean, *(written(field, own) for own in quantiles)]

    if field.kind != "category":
        headings, ask = [f"{name}_mean", *(f"{name}_q{share:.12g}" for share in shares)], ask_numbers
    elif arguments.quantiles:
        raise ValueError(f"column {name!r} is a category, so it has no --quantiles; its levels get probabilities")
    else:
        levels = written(field, np.arange(len(field.levels))).to_pylist()
        headings, ask = [f"{name}_likeliest", *(f"{name}_p_{level}" for level in levels)], ask_levels
    with open_data(arguments.data, arguments, True, model.fields) as table:
        rows = _Rows(table, model, arguments.columns, partial=True, target=name)
        rows.append(arguments.output, headings, ask)
    rows.report(f"predicted {name} in")


def impute(arguments: Namespace) -> None:
    density = table_density(model := load_model(arguments), arguments, "impute")
    codec, fields = parts_of(density).codec, model.fields
    rng = np.random.default_rng(arguments.seed) if arguments.draw or arguments.seed is not None else None

    def ask(known: pa.Table, block: Block) -> list[Any]:
        # Levels go as objects, since a column of text would respell a filled True or 1.0.
        columns = zip(known.column_names, known.columns, strict=True)
        given = {name: own.to_numpy() if own.type == pa.string() else own for name, own in columns}
        filled = density.impute(given, draw=arguments.draw, random_state=rng)
        before, after = (codec.encode(table, partial=True)[0] for table in (given, filled))
        answers = []
        for name, j in rows.places.items():
            old, new = before[:, codec.index(name)], after[:, codec.index(name)]
            is_filled = np.isnan(old) & ~np.isnan(new)
            text = written(fields[name], np.where(is_filled, new, np.nan), rows.values.form(block, j))
            if fields[name].kind == "category":  # A level is spelled as the file spells it, such as TRUE or yes.
                text = pc.coalesce(block.cells[j].take(pc.index_in(new, pa.array(old))), text)
            answers.append(pc.if_else(is_filled, text, None))
            rows.counts["filled"] += len(old) - answers[-1].null_count
        return answers

    def blocks() -> Iterator[list[pa.Array]]:
        for cells, answers in rows.answered(ask, len(rows.places)):
            new = dict(zip(rows.places.values(), answers, strict=True))
            yield [pc.coalesce(new[j], column) if j in new else column for j, column in enumerate(cells)]

    with open_data(arguments.data, arguments, True, fields) as table:
        rows = _Rows(table, model, arguments.columns, partial=True)
        with open_output(arguments.output) as file:
            write_csv(file, table.names, blocks())
    rows.report(f"filled {rows.counts['filled']} gaps in")
