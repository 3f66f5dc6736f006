"""Answer questions about rows with unknown cells: by a sweep where a row has one, and by weighted draws otherwise."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from fastbode_kernels.layout import Doubles, Integers
from fastbode_kernels.table_seam import ANY_STATE, TableDevice

from ..._core import checks
from ..model import noise
from ..model.average import Model
from .distributions import Distributions
from .sweeps import COARSE, FINE, Sweep, count_edges, size_of, sweep
from .weighing import FEWEST_EFFECTIVE, Draws, Question, Reducer, blocks, effective_sizes, weigh

_FOR_A_VALUE, _FOR_A_DISTRIBUTION, _FOR_A_DRAW = 160, 256, 16  # effective draws
_MOST_DRAWS = 8192  # for one row
_GROUP, _MOST_FOR_A_GROUP = 64, 32_768  # conditional draws that share their weighted ones
_MOST_COPIES = 0.02  # of a group


def _pick(weights: Doubles, uniforms: Doubles) -> Integers:
    totals = np.cumsum(weights, axis=1)
    return np.array(
        [np.searchsorted(own[:-1], each * own[-1], "right") for own, each in zip(totals, uniforms, strict=True)]
    )


class Asker:
    """It remembers which rows' answers were rough, for one warning at the end."""

    def __init__(self, model: Model, device: TableDevice, row_numbers: Integers | None = None) -> None:
        self.model, self.device, self._row_numbers, self._rough = model, device, row_numbers, dict[int, float]()

    def __enter__(self) -> "Asker":
        return self

    def __exit__(self, error: type | None, *_: object) -> None:
        if self._rough and error is None:
            row = min(self._rough, key=self._rough.__getitem__)
            checks.warn(
                f"the answer is rough in {len(self._rough):,} row(s), whose known cells the model finds very "
                f"unlikely or very telling: row {row} has an effective sample of only {self._rough[row]:.1f} draws"
            )

    def _note(self, places: Integers, sizes: Doubles, fewest: float = FEWEST_EFFECTIVE) -> None:
        places = places if self._row_numbers is None else self._row_numbers[places]
        self._rough.update(zip(places[sizes < fewest].tolist(), sizes[sizes < fewest].tolist(), strict=True))

    def _answer(
        self,
        question: Question,
        sizes: tuple[int, ...],
        swept: Callable[[Integers, int, Sweep], None],
        effective: int,
        reduce: Reducer,
    ) -> None:
        """Rows with no unknown cell are left to the caller."""
        model, counts = self.model, np.count_nonzero(question.wanted, axis=1)
        for column in np.flatnonzero(question.wanted[counts == 1].any(axis=0)).tolist():

            def work(places: Integers, column: int = column) -> None:
                swept(places, column, sweep(model, self.device, question.rows[places], column, sizes))

            size = max(2 * model.chunk * self.device.chunk_factor // size_of(model.marginals[column], sizes), 1)
            self.device.map(work, blocks(np.flatnonzero((counts == 1) & (question.wanted[:, column] != 0)), size))
        if (several := np.flatnonzero(counts > 1)).size:
            found = weigh(
                model, self.device, question.take(several),
                lambda draws: reduce(draws._replace(places=several[draws.places])),
                (effective + effective // 2, _MOST_DRAWS), lambda weights: effective_sizes(weights) >= effective,
            )  # fmt: skip
            self._note(several, found)

    def evidence(self, question: Question, sizes: tuple[int, ...] = FINE) -> Doubles:
        """The log-probability of each row's known cells."""
        out = np.empty(len(question.keys))

        def swept(places: Integers, column: int, found: Sweep) -> None:
            is_any = question.wanted[places, column] == ANY_STATE
            out[places] = np.logaddexp(found.with_value, np.where(is_any, found.with_gap, -np.inf))

        def reduce(draws: Draws) -> None:
            out[draws.places] = draws.evidence

        is_whole = ~question.wanted.any(axis=1)
        out[is_whole] = self.device.score(self.model.packed, question.rows[is_whole])
        self._answer(question, sizes, swept, _FOR_A_DISTRIBUTION if sizes == FINE else _FOR_A_VALUE, reduce)
        return out

    def predict(self, question: Question, column: int) -> tuple[Distributions, Doubles]:
        """The column's distributions, and the evidence. It must be wanted, as not a gap, in every row."""
        marginal, size = self.model.marginals[column], len(question.keys)
        n_edges, evidence = count_edges(self.model, column, FINE), np.empty(size)
        checks.result_fits(size, 2 * n_edges + len(marginal.listed.values))
        out = Distributions(marginal, np.empty((size, len(marginal.listed.values))), *np.empty((2, size, n_edges)))

        def keep(places: Integers, found: Distributions, logs: Doubles) -> None:
            (out.listed[places], out.edges[places], out.totals[places]), evidence[places] = found[1:], logs

        def reduce(draws: Draws) -> None:
            found = Distributions.of_draws(marginal, draws.rows[:, :, column], draws.weights, n_edges)
            keep(draws.places, found, draws.evidence)

        self._answer(question, FINE, lambda places, _, found: keep(places, *found[:2]), _FOR_A_DISTRIBUTION, reduce)
        return out, evidence

    def complete(self, question: Question, mask: NDArray[np.bool_], is_drawn: bool) -> Doubles:
        """The rows, with a draw or the best guess in each cell of `mask`. Those are unknown, and not gaps."""
        out, uniforms = question.rows.copy(), noise.uniforms(question.keys, noise.CHOICE)[:, None]

        def swept(places: Integers, column: int, found: Sweep) -> None:
            own = found.distributions
            out[places, column] = own.draw(uniforms[places])[:, 0] if is_drawn else own.best()

        def reduce(draws: Draws) -> None:
            places, rows, weights, _ = draws
            if is_drawn:
                out[places] = rows[np.arange(len(places)), _pick(weights, uniforms[places])[:, 0]]
                return
            for column in np.flatnonzero(mask[places].any(axis=0)):
                own = mask[places, column]
                found = Distributions.of_draws(self.model.marginals[column], rows[own, :, column], weights[own], 65)
                out[places[own], column] = found.best()

        asked = question._replace(wanted=question.wanted * mask.any(axis=1, keepdims=True), is_shown=is_drawn)
        self._answer(asked, COARSE, swept, _FOR_A_DRAW if is_drawn else _FOR_A_VALUE, reduce)
        return out

    def draw(self, question: Question, size: int) -> Doubles:
        """[row, draw, column]. Weighted draws are added until resampling them makes hardly any copies."""
        n_groups, dim = -(-size // _GROUP), len(self.model.marginals)
        each, owners = -(-size // n_groups), np.repeat(np.arange(len(question.keys)), n_groups)
        groups = question.take(owners)._replace(
            keys=noise.children(question.keys[:, None], np.arange(n_groups)).ravel(), is_shown=True
        )
        out = np.empty((len(owners), each, dim))

        def is_enough(weights: Doubles) -> NDArray[np.bool_]:
            return (effective_sizes(weights) >= _FOR_A_DRAW) & (
                np.maximum(weights - 1 / each, 0).sum(axis=1) < _MOST_COPIES
            )

        def reduce(draws: Draws) -> None:
            keys, row = groups.keys[draws.places, None], np.arange(len(draws.places))[:, None]
            turns = noise.uniforms(noise.children(keys, np.arange(each)), noise.LEVEL).argsort(axis=1)
            out[draws.places] = draws.rows[
                row, _pick(draws.weights, (turns + noise.uniforms(keys, noise.CHOICE)) / each)
            ]

        most = min(_MOST_FOR_A_GROUP, _MOST_DRAWS * each)
        sizes = weigh(self.model, self.device, groups, reduce, (2 * max(each, _FOR_A_DRAW), most), is_enough)
        self._note(
            np.arange(len(question.keys)), np.median(sizes.reshape(-1, n_groups), axis=1), max(each, FEWEST_EFFECTIVE)
        )
        return out.reshape(-1, n_groups * each, dim)[:, :size]

    def surprises(self, question: Question) -> Doubles:
        """Minus the log-probability of each known cell, given the other known ones; NaN for an unknown one."""
        out, whole = np.full(question.rows.shape, np.nan), self.evidence(question)
        for column in range(len(self.model.marginals)):
            wanted, is_known = question.wanted.copy(), question.wanted[:, column] == 0
            wanted[:, column] = ANY_STATE
            out[is_known, column] = (self.evidence(question._replace(wanted=wanted), COARSE) - whole)[is_known]
            if not self.model.marginals[column].has_number or self.model.marginals[column].has_cells:
                out[:, column] = np.maximum(out[:, column], 0)
        return out
