"""The fitted table model."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastbode_kernels.layout import Doubles
from fastbode_kernels.models.packing import PackedTable
from fastbode_kernels.table_seam import ANY_BUT_THE_LAST

from .._core import checks
from .._core.checks import RandomState
from .._core.devices import open_table_device
from .._data.io.alignment import index_of
from .._data.schema import Key
from .._density.base import Distribution
from .._density.chains import Chains, Settings, check_start
from .._export import codes
from .._export.interface import Notes
from . import files, words
from .answers import asking
from .answers.calibration import Calibration
from .answers.predictive import Predictive
from .answers.questions import Asker
from .answers.solving import settle
from .answers.uncertainty import Tilt
from .chains import run_chains
from .model.average import log_sum


class TableDensity(Distribution):
    """A distribution of rows that is a product of each column's conditional, and so is normalised exactly.

    `fastbode.fit` and `fastbode.load` make one. It is immutable, and safe to share between threads. If the training
    table had names, a frame's columns are picked by name.
    """

    _FILES = files
    _saved: files.Saved

    def __init__(self, saved: files.Saved, device: str = "cpu", n_jobs: int | None = None) -> None:
        if not isinstance(saved, files.Saved):
            raise TypeError("a TableDensity comes from fastbode.fit or fastbode.load")
        self._assign(saved, device, n_jobs)

    def _assign(self, saved: files.Saved, device: str, n_jobs: int | None) -> None:
        self._saved, self._placement, self._device = saved, (device, n_jobs), open_table_device(device, n_jobs)
        self._model, self._codec = saved.model, saved.codec
        self._schema, self._names = saved.model.schema, saved.codec.names

    def _for_points(self) -> PackedTable:
        return self._model.packed

    def _notes(self) -> Notes:
        return codes.table_notes(self._codec, self._model.is_smooth, self.given)

    def _c_source(self, name: str, notes: Notes) -> str:
        from .._export.table import table_source

        return table_source(self._model.packed, name, notes)

    @property
    def kinds(self) -> dict[Key, str]:
        """The kind of each column of the training table, with "ignore" for those left out."""
        return self._codec.reported

    @property
    def _keys(self) -> list[Key]:
        return [key for key, kind in self.kinds.items() if kind != "ignore"]

    @property
    def resolution(self) -> dict[Key, Any]:
        """The step of each column that scores its cell's probability. A time's is a `timedelta64`."""
        found = {}
        for column, (key, marginal) in enumerate(zip(self._keys, self._model.marginals, strict=True)):
            if marginal.column.step and not marginal.is_category:
                ends = self._codec.cells(column, [0, marginal.column.step])
                found[key] = ends[1] - ends[0] if ends.dtype.kind in "Mm" else marginal.column.step
        return found

    @property
    def bounds(self) -> dict[Key, tuple[Any, Any]]:
        """(low, high) for each bounded or circular column, with None for an open side."""
        return {
            self._keys[index]: tuple(
                None if end is None else self._codec.answers(index, np.array([end]))[0] for end in own.bounds
            )
            for index, own in enumerate(self._schema.columns)
            if not own.is_free
        }

    @property
    def given(self) -> tuple[Key, ...]:
        """The columns that the model is only conditioned on."""
        return tuple(key for key, is_given in zip(self._keys, self._model.is_given, strict=True) if is_given)

    @property
    def rules(self) -> tuple[str, ...]:
        """The limits, orders, patterns and formulas that the fit found, such as "total = net + tax"."""
        return tuple(words.rules_of(self._codec, self._model.marginals))

    @property
    def history(self) -> dict[str, NDArray[Any]]:
        """Arrays with a row for each round tried on each column: its held-out gain, and whether it was kept."""
        return {name: values.copy() for name, values in self._saved.history.items()}

    def __repr__(self) -> str:
        return self._describe(f"{len(self._model.orders)} order(s) of the columns")

    def _open_rows(self, rows: NDArray[Any], is_suspect: NDArray[np.bool_]) -> tuple[NDArray[np.intp], Doubles]:
        """The places of those of some rows that are within the bounds, and those rows. An infinite cell is refused."""
        places = np.flatnonzero(is_suspect)
        own, is_outside = asking.checked(self._schema, self._codec, rows[places], "table", places)
        asking.check_given(self._model, self._codec, own, "table")
        return places[is_inside := ~is_outside.any(axis=1)], own[is_inside]

    def _warn_of_new_gaps(self, rows: Doubles) -> None:
        if (columns := np.flatnonzero(np.isnan(rows).any(axis=0) & ~self._model.has_gaps)).size:
            labels = self._codec.label(*columns)
            checks.warn(f"{labels}: the training rows had no gaps here, so these are taken as unknown, and summed out")

    def logpdf(self, table: Any, *, missing: str = "state") -> Any:
        """The log-probability of each row: a density in its real columns, and a probability in all others.

        It is -inf outside the bounds. A gap scores as a state of its own, or with `missing="marginalise"` is summed
        out. One row, as a 1-D array, a dict or a Series, gives one number.
        """
        is_summed = checks.choice("missing", missing, ("state", "marginalise")) == "marginalise"
        (rows, shape), model = asking.read_points(self._codec, table, "table"), self._model
        out = self._device.score(model.packed, rows)
        if (is_open := np.isnan(out) | (is_summed and np.isnan(rows).any(axis=1))).any():
            out[is_open], (others, rows) = -np.inf, self._open_rows(rows, is_open)
            if not is_summed:
                self._warn_of_new_gaps(rows)
            with Asker(model, self._device, others) as asker:
                is_unknown = np.isnan(rows) & is_summed & ~model.is_given
                out[others] = log_sum(asker.evidence(asking.question(model, rows, is_unknown)))
        return out.reshape(shape)[()]

    def pdf(self, table: Any, *, missing: str = "state") -> Any:
        """The exponential of `logpdf`."""
        return np.exp(self.logpdf(table, missing=missing))

    def pvalues(self, table: Any) -> Any:
        """For each row, the share of ordinary rows that are at least as unusual. Its gaps do not count."""
        rows, shape = asking.read_points(self._codec, table, "table")
        calibration = self._saved.calibration
        return calibration.pvalues(self._unusualness(rows, calibration)).reshape(shape)[()]

    def _unusualness(self, rows: NDArray[Any], calibration: Calibration) -> Doubles:
        """The statistic that `pvalues` ranks; inf out of bounds."""
        asking.check_given(self._model, self._codec, rows, "table")
        out, model, size = np.full(len(rows), np.inf), self._model, self._model.chunk * self._device.chunk_factor

        def work(first: int) -> None:
            chunk, is_outside = asking.checked(
                model.schema, self._codec, rows[first : first + size], "table", range(first, first + size)
            )
            chunk = chunk[places := np.flatnonzero(~is_outside.any(axis=1))]
            # A draw in place of the unknown cells makes an ordinary row of an ordinary one.
            if (is_open := (np.isnan(chunk) & ~model.has_gaps).any(axis=1)).any():
                question = asking.question(model, chunk[is_open], np.zeros(chunk[is_open].shape, bool))
                chunk[is_open] = Asker(model, self._device).complete(question, question.wanted != 0, True)
            out[first + places] = calibration.measure(model, self._device, chunk)

        self._device.map(work, range(0, len(rows), size))
        return out

    def explain(self, table: Any) -> Any:
        """A table of each cell's surprise: minus the log of its tail probability, given the rest of its row.

        An ordinary number gets 1 on average, whatever its units, and 4.6 once in a hundred rows. A cell that is out of
        bounds gets inf. A gap in a column that had none gets NaN, and so does a given column.
        """
        rows, is_outside = asking.checked(self._schema, self._codec, self._codec.encode(table, "table")[0], "table")
        asking.check_given(self._model, self._codec, rows, "table")
        with Asker(self._model, self._device) as asker:
            found = asker.surprises(asking.question(self._model, rows, is_outside))
        return self._codec.like(table, np.where(is_outside, np.inf, found))

    def sample(self, n: int = 1, *, given: Any = None, random_state: RandomState = None) -> Any:
        """Draws, in a table like the training one. They keep the `rules`.

        `given` is a dict of some columns' values, or a table of them for `n` draws of each of its rows in turn.
        A level or a gap that the model does not have in that column is refused.
        """
        n, rng = checks.integer("n", n, 0), checks.generator(random_state)
        checks.result_fits(n, self.dim)
        if given is None or (isinstance(given, Mapping) and not given):
            return self._codec.decode(self._model.draw(self._device, n, checks.new_seed(rng)))
        question, rows = asking.conditions(self._model, self._codec, given, "given", checks.new_seed(rng))
        checks.result_fits(n, *rows.shape)
        if not n * len(rows):
            return self._codec.decode(rows[:0])
        settle(self._model, question.rows, question.wanted)
        with Asker(self._model, self._device) as asker:
            draws = asker.draw(question, n)
        is_kept = ~np.isnan(rows)
        return self._codec.decode(np.where(is_kept[:, None], rows[:, None], draws).reshape(-1, self.dim), given)

    def rvs(self, size: int = 1, random_state: RandomState = None) -> Any:
        """`sample`, under SciPy's name."""
        return self.sample(checks.integer("size", size, 0), random_state=random_state)

    def predict(self, table: Any, column: Key, random_state: RandomState = None) -> Predictive:
        """The distribution of `column` in each row, given the other columns that the table has."""
        model, index, rng = self._model, self._codec.index(column), checks.generator(random_state)
        if not model.has_values[index]:
            raise ValueError(f"{self._codec.label(index)} held only gaps, so there is nothing to predict")
        if model.is_given[index]:
            raise ValueError(f"{self._codec.label(index)} is given, so the model has no distribution of it")
        question = asking.conditions(model, self._codec, table, "table", checks.new_seed(rng), index)[0]
        question.wanted[:, index] = ANY_BUT_THE_LAST
        settle(model, question.rows.copy(), left := question.wanted.copy())
        if (past := np.flatnonzero(left[:, index] == 0)).size:
            checks.warn(
                f"in {len(past):,} row(s), the first of them row {past[0]}, a formula puts {self._codec.label(index)} "
                "past a limit that every training row kept. predict keeps the limit, and impute follows the formula"
            )
        with Asker(model, self._device) as asker:
            distributions, evidence = asker.predict(question, index)

        def score(values: Doubles) -> Doubles:
            is_own = np.arange(self.dim) == index
            rows, is_outside = asking.checked(
                model.schema, self._codec, np.where(is_own, values[:, None], question.rows), "y"
            )
            asked = question._replace(
                rows=np.where(is_outside, model.marginals[index].stand_in, rows), wanted=question.wanted * ~is_own
            )
            with Asker(model, self._device) as asker:
                logs = log_sum(asker.evidence(asked) - evidence) - np.log(len(evidence))
            return np.where(is_outside[:, index], -np.inf, logs)

        return Predictive(distributions, self._codec, index, score, index_of(table))

    def impute(self, table: Any, *, where: Any = None, draw: bool = False, random_state: RandomState = None) -> Any:
        """A copy of the table with its gaps filled: by the likeliest level or the median, or with `draw` by a draw.

        `where` is a table of booleans that marks the gaps to fill. The others stay, and count as states, as do
        those of given columns. Each call with `draw` also draws the model's own error, so copies suit Rubin's rules.
        """
        seed = checks.new_seed(checks.generator(random_state)) if draw or random_state is not None else None
        return self._impute(table, where, seed, seed if draw else None)

    def _impute(self, table: Any, where: Any, seed: int | None, copy: int | None) -> Any:
        """The parts of one table's drawn copy share the number `copy`."""
        model = self._model
        question, rows = asking.conditions(model, self._codec, table, "table", seed)
        marks = self._codec.encode(table, "table", partial=True)[1] if where is None else self._codec.mask(where, table)
        mask = np.isnan(rows) & marks & ~model.is_given
        if (empty := np.flatnonzero(mask.any(axis=0) & ~model.has_values)).size:
            checks.warn(f"{self._codec.label(*empty)}: the training rows held only gaps, so these stay")
        question.wanted[mask := mask & model.has_values] = ANY_BUT_THE_LAST
        if copy is not None and model.n_rows and mask.any():
            question = question._replace(tilt=Tilt(model, self._device, copy))
        settle(model, question.rows, question.wanted)
        with Asker(model, self._device) as asker:
            return self._codec.fill(table, asker.complete(question, mask, copy is not None), mask)

    def grad_logpdf(self, x: ArrayLike) -> Any:
        """The gradient of `logpdf`, in the shape of `x` and the order of `columns`; 0 out of bounds."""
        self._require_smooth("grad_logpdf")
        rows, shape = asking.read_points(self._codec, x, "x")
        self._schema.check_finite(rows, "x")
        out = self._device.gradient(self._model.packed, rows)
        return out.reshape(shape if self.dim == 1 and np.ndim(x) < 2 else (*shape, self.dim))[()]

    def _require_smooth(self, purpose: str) -> None:
        if rough := [column for column, marginal in enumerate(self._model.marginals) if not marginal.is_smooth]:
            raise ValueError(
                f"for {purpose} every column must be real, but {self._codec.label(rough[0])} has levels, steps, point "
                "masses, formulas or gaps. A fit with resolution=None keeps every float column real"
            )

    def _check_exact(self) -> None:
        self._require_smooth("a proposal")
        self._model.check_unconditional()

    def _jumps(self, size: int, rng: "np.random.Generator") -> Doubles:
        return self._model.draw(self._device, size, checks.new_seed(rng))

    def _run_chains(
        self, n_chains: int, start: Any, settings: Settings, rng: "np.random.Generator", on_device: bool
    ) -> tuple[Chains, Doubles]:
        self._require_smooth("metropolis")
        self._model.check_unconditional()
        states = self._jumps(n_chains, rng) if start is None else check_start(self._schema, start, n_chains)
        chains = run_chains(self.logpdf, lambda size: self._jumps(size, rng), self._schema, states, settings, rng)
        return chains, chains.draws

    def truncate(self, n_rounds: int) -> "TableDensity":
        """The model with at most `n_rounds` rounds in each column. It is still normalised exactly."""
        count, history = checks.integer("n_rounds", n_rounds, 0), self._saved.history
        shorter = {name: values[history["round"] <= count] for name, values in history.items()}
        return TableDensity(self._saved._replace(model=self._model.truncate(count), history=shorter), *self._placement)


def parts_of(density: TableDensity) -> files.Saved:
    """For the modules that export, plot or distribute a model."""
    return density._saved
