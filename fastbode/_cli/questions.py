"""The table model's score, predict and impute, which answer a file block by block."""

from argparse import Namespace
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastbode import TableDensity, load
from fastbode._data.io.names import are_near, words_of
from fastbode._table.density import parts_of

from .arrays import from_numpy
from .columns import find_column, listed, new_headings
from .forms import written
from .mixed import fields_of, for_arrow, in_file_terms, locate, open_mixed, take
from .output import check_output, note, open_output
from .reading.blocks import Block
from .reading.sources import Table
from .reading.values import Values
from .writer import write_csv

_QUANTILES = (0.05, 0.5, 0.95)
_MOST_ANSWERS = 1 << 21  # cells at a time, since a category may have thousands of levels

Ask = Callable[[pa.Table, Block], Sequence[Any]]  # From rows' values and their cells, to columns of answers.


class _Rows:
    """A file's rows, read as the model's values. With `partial`, the file may lack some of the model's columns."""

    def __init__(
        self, table: Table, density: TableDensity, keys: Sequence[str] | None, partial: bool, target: str | None
    ) -> None:
        self.table, self.places, fields = table, locate(table, density, keys, partial=partial), fields_of(density)
        if absent := [name for name in fields if name not in self.places and name != target]:
            for j, own in enumerate(table.filled_names):
                near = [name for name in absent if are_near(words_of(name), words_of(own))]
                if near and j not in self.places.values():
                    fix = "rename that, or drop it if it is another column"
                    raise ValueError(f"{table.label} lacks column {near[0]!r}, but has {own!r}; {fix}")
            note(f"{table.label} lacks {listed(absent)}, taken as unknown")
        if len(self.places) > 1:  # The target's own cells are not looked at.
            self.places.pop(target or "", None)
        marginals = dict(zip(fields, parts_of(density).model.marginals, strict=True))
        typical = [marginals[name].stand_in for name in self.places]
        self.values = Values(table, [*self.places.values()], [fields[name] for name in self.places], typical)
        self.counts, self._said = Counter[str](), set[str]()

    def answered(self, ask: Ask, width: int) -> Iterator[tuple[Sequence[pa.Array], list[pa.Array]]]:
        """Runs of rows, with the `width` columns that `ask` gives. Those are null for a remark or a faulty row."""
        size = max(1, _MOST_ANSWERS // width)
        for block in self.table.blocks:
            data = block.data_rows()
            for start in range(0, len(block.positions), size):
                part = Block([column[start : start + size] for column in block.cells], block.positions[start:][:size])
                rows = data[(data >= start) & (data < start + size)] - start
                yield part.cells, self._answers(ask, part, rows) or [pa.nulls(len(part.positions), pa.string())] * width

    def _answers(self, ask: Ask, block: Block, rows: np.ndarray) -> list[pa.Array]:
        arrays, faults = self.values.read(take(block, rows)) if len(rows) else ([], {})
        if faults and not self.counts["faulty"]:
            note(f"{faults[min(faults)]}; such rows get no answer")
        good = np.delete(np.arange(len(rows)), list(faults))
        self.counts.update(answered=len(good), faulty=len(faults), left=len(block.positions) - len(good))
        if not len(good):
            return []
        asked, order = take(block, rows[good]), np.full(len(block.positions), -1)
        order[rows[good]] = np.arange(len(good))
        with in_file_terms({"table": (self.table, asked.positions)}, self._said):
            answers = ask(pa.table(arrays, list(self.places)).take(good), asked)
        return [pa.array(answer).take(pa.array(order, mask=order < 0)) for answer in answers]

    def report(self, done: str) -> None:
        used, counts = listed(list(self.places)), self.counts
        note(f"{self.table.label}: using {used}; {done} {counts['answered']} rows, left {counts['left']} as they were")


def _load(arguments: Namespace, command: str) -> TableDensity:
    check_output(arguments.output, arguments.model, arguments.data)
    if not isinstance(density := load(arguments.model), TableDensity):
        raise ValueError(f"{arguments.model} holds a joint model; {command} needs the default table model")
    return for_arrow(density, arguments)


@contextmanager
def _open(density: TableDensity, arguments: Namespace, *, partial: bool, target: str | None = None) -> Iterator[_Rows]:
    with open_mixed(arguments.data, arguments, fields_of(density)) as table:
        yield _Rows(table, density, arguments.columns, partial, target)


def _append(rows: _Rows, output: str | None, headings: Sequence[str], ask: Ask) -> None:
    names = [*rows.table.names, *new_headings(rows.table.names, headings)]
    with open_output(output) as file:
        write_csv(file, names, ([*cells, *answers] for cells, answers in rows.answered(ask, len(headings))))


def score(density: TableDensity, arguments: Namespace) -> None:
    density = for_arrow(density, arguments)
    headings = ["log_density", *["p_value"] * arguments.p_values]
    headings += [f"{name}_surprise" for name in fields_of(density)] * arguments.explain

    def ask(known: pa.Table, _: Block) -> list[Any]:
        answers = [density.logpdf(known), *([density.pvalues(known)] if arguments.p_values else [])]
        answers += [column.to_numpy() for column in density.explain(known).columns] if arguments.explain else []
        return [from_numpy(answer, ~np.isnan(answer)) for answer in answers]

    with _open(density, arguments, partial=False) as rows:
        _append(rows, arguments.output, headings, ask)
    for cell in rows.values.unseen.values():
        note(f"{cell}, a level that no training row had")
    rows.report("scored")


def predict(arguments: Namespace) -> None:
    density, rng = _load(arguments, "predict"), np.random.default_rng(arguments.seed)
    codec, fields = parts_of(density).codec, fields_of(density)
    name = list(fields)[k := find_column(list(fields), arguments.column, "--column: the model")]
    field, shares = fields[name], list(dict.fromkeys(arguments.quantiles or _QUANTILES))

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
    with _open(density, arguments, partial=True, target=name) as rows:
        _append(rows, arguments.output, headings, ask)
    rows.report(f"predicted {name} in")


def impute(arguments: Namespace) -> None:
    density = _load(arguments, "impute")
    codec, fields = parts_of(density).codec, fields_of(density)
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

    with _open(density, arguments, partial=True) as rows, open_output(arguments.output) as file:
        write_csv(file, rows.table.names, blocks())
    rows.report(f"filled {rows.counts['filled']} gaps in")
