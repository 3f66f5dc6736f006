"""Answer questions about rows with unknown cells: by a sweep where a row has one, and by weighted draws otherwise."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from fastbode_kernels.layout import Doubles, Integers
from fastbode_kernels.table_seam import ANY_STATE, Request, TableDevice

from ..._core import checks
from ..model import noise
from ..model.average import Model
from .distributions import Distributions, best_of_draws, count_below
from .solving import broken_cells
from .sweeps import COARSE, FINE, Sweep, Sweeper
from .uncertainty import Tilt
from .weighing import Budget, Draws, Question, Reducer, blocks, weigh

_FEWEST_EFFECTIVE = 10  # draws, under which an answer warns
_FOR_A_VALUE = Budget(64, 48, 1024)
_FOR_A_DISTRIBUTION, _FOR_A_DRAW = Budget(256, 192, 4096), Budget(32, 16, 512)
_N_EDGES = 97  # of a distribution from draws
_GROUP, _MOST_FOR_A_GROUP = 64, 32_768  # conditional draws that share their weighted ones
_MOST_COPIES = 0.02  # of a group
_LEAST_TAIL = 1e-100


def _pick(weights: Doubles, uniforms: Doubles) -> Integers:
    totals = np.cumsum(weights, axis=1)
    return count_below(totals[:, :-1], uniforms * totals[:, -1:])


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

    def _note(self, places: Integers, sizes: Doubles, fewest: float = _FEWEST_EFFECTIVE) -> None:
        places = places if self._row_numbers is None else self._row_numbers[places]
        self._rough.update(zip(places[sizes < fewest].tolist(), sizes[sizes < fewest].tolist(), strict=True))

    def _sweep(
        self, is_asked: NDArray[np.bool_], work: Callable[[Sweeper, Integers], None], tilt: Tilt | None = None
    ) -> None:
        """Over the cells that are asked about, a block of one column's at a time."""
        sweepers = [Sweeper(self.model, self.device, i, tilt) for i in np.flatnonzero(is_asked.any(axis=0)).tolist()]
        sizes = self.device.map(lambda own: own.block, sweepers)
        pairs = zip(sweepers, sizes, strict=True)
        jobs = [
            (own, places) for own, size in pairs for places in blocks(np.flatnonzero(is_asked[:, own.column]), size)
        ]
        self.device.map(lambda job: work(*job), jobs)

    def _answer(
        self, question: Question, budget: Budget, swept: Callable[[Integers, int, Sweep], None], reduce: Reducer
    ) -> None:
        """Rows with no unknown cell are left to the caller."""
        counts, tolerance = np.count_nonzero(question.wanted, axis=1), FINE if budget is _FOR_A_DISTRIBUTION else COARSE

        def work(sweeper: Sweeper, places: Integers) -> None:
            swept(places, sweeper.column, sweeper(question.rows[places], tolerance))

        self._sweep((question.wanted != 0) & (counts == 1)[:, None], work, question.tilt)
        if (several := np.flatnonzero(counts > 1)).size:
            asked = self.model, self.device, question.take(several), budget
            self._note(several, weigh(*asked, lambda draws: reduce(draws._replace(places=several[draws.places]))))

    def evidence(self, question: Question) -> Doubles:
        """[member, row]: the log-probability of the known cells, with the member's weight."""
        model, out = self.model, np.empty((self.model.n_members, len(question.keys)))

        def swept(places: Integers, column: int, found: Sweep) -> None:
            is_any = question.wanted[places, column] == ANY_STATE
            out[:, places] = np.logaddexp(found.with_value, np.where(is_any, found.with_gap, -np.inf))

        def reduce(draws: Draws) -> None:
            out[:, draws.places] = draws.evidence

        is_whole = ~question.wanted.any(axis=1)
        out[:, is_whole] = model.by_member(model.by_order(self.device, question.rows[is_whole]))
        self._answer(question, _FOR_A_DISTRIBUTION, swept, reduce)
        return out

    def predict(self, question: Question, column: int) -> tuple[Distributions, Doubles]:
        """The column's distributions, and the evidence. It must be wanted, as not a gap, in every row."""
        marginal, size, parts = self.model.marginals[column], len(question.keys), []
        checks.result_fits(size, 4 * _N_EDGES * marginal.has_number + len(marginal.listed.values))
        evidence = np.empty((self.model.n_members, size))

        def keep(places: Integers, found: Distributions, logs: Doubles) -> None:
            parts.append((places, found))
            evidence[:, places] = logs

        def reduce(draws: Draws) -> None:
            found = Distributions.of_draws(marginal, draws.rows[:, :, column], draws.weights, _N_EDGES)
            keep(draws.places, found, draws.evidence)

        self._answer(question, _FOR_A_DISTRIBUTION, lambda places, _, found: keep(places, *found[:2]), reduce)
        return Distributions.joined(parts, marginal, size), evidence

    def complete(self, question: Question, mask: NDArray[np.bool_], is_drawn: bool) -> Doubles:
        """The rows, with a draw or the best guess in each cell of `mask`. Those are unknown, and not gaps."""
        out, uniforms = question.rows.copy(), noise.uniforms(noise.children(question.keys, 0), noise.CHOICE)[:, None]
        is_ruled = [bool(own) for own in self.model.formulas_with]  # so the cells that are asked for must suit it
        mask = mask | ((question.wanted != 0) & is_ruled & mask.any(axis=1, keepdims=True))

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
                out[places[own], column] = best_of_draws(
                    self.model.marginals[column], rows[own, :, column], weights[own]
                )

        asked = question._replace(wanted=question.wanted * mask.any(axis=1, keepdims=True), is_shown=is_drawn)
        self._answer(asked, _FOR_A_DRAW if is_drawn else _FOR_A_VALUE, swept, reduce)
        # The medians of a formula's cells need not fit together. So one stays, and the others are asked for again.
        is_broken = broken_cells(self.model, out[:, None], mask & (not is_drawn), True)[:, 0]
        if len(places := np.flatnonzero(is_broken.sum(axis=1) > 1)):
            is_kept, again = np.eye(mask.shape[1], dtype=bool)[is_broken[places].argmax(axis=1)], question.take(places)
            again.rows[is_kept], again.wanted[is_kept] = out[places][is_kept], 0
            out[places] = Asker(self.model, self.device).complete(again, mask[places] & ~is_kept, False)
        return out

    def _needs_weights(self, question: Question) -> NDArray[np.bool_]:
        """Whether a known cell follows an unknown one, or tells which order is the likelier."""
        model, is_known = self.model, question.wanted == 0
        if len(model.orders) > 1:
            return np.asarray((is_known & ~model.is_given).any(axis=1))
        return np.asarray((np.diff(is_known[:, model.orders[0].order].astype(np.int8)) > 0).any(axis=1))

    def draw(self, question: Question, size: int) -> Doubles:
        """[row, draw, column]. The unknown cells may be in any state."""
        out, is_weighed = np.empty((len(question.keys), size, len(self.model.marginals))), self._needs_weights(question)
        if len(places := np.flatnonzero(~is_weighed)):
            rows, wanted = question.rows[places].repeat(size, axis=0), question.wanted[places].repeat(size, axis=0)
            keys = noise.children(question.keys[places, None], np.arange(size)).ravel()
            self.device.draw(self.model.packed, rows, Request(keys, wanted, 0.0, True))
            out[places] = rows.reshape(len(places), size, -1)
        if len(places := np.flatnonzero(is_weighed)):
            out[places] = self._resample(question.take(places), places, size)
        return out

    def _resample(self, question: Question, places: Integers, size: int) -> Doubles:
        """Weighted draws are added until resampling them makes hardly any copies."""
        n_groups, dim = -(-size // _GROUP), len(self.model.marginals)
        each, owners = -(-size // n_groups), np.repeat(np.arange(len(question.keys)), n_groups)
        keys = noise.children(question.keys[:, None], np.arange(n_groups)).ravel()
        groups, out = question.take(owners)._replace(keys=keys, is_shown=True), np.empty((len(owners), each, dim))

        def reduce(draws: Draws) -> None:
            own, row = keys[draws.places, None], np.arange(len(draws.places))[:, None]
            turns = noise.uniforms(noise.children(own, np.arange(each)), noise.LEVEL)
            out[draws.places] = draws.rows[row, _pick(draws.weights, (turns.argsort(axis=1) + turns[:, :1]) / each)]

        def has_few_copies(weights: Doubles) -> NDArray[np.bool_]:
            return np.asarray(np.maximum(weights - 1 / each, 0).sum(axis=1) < _MOST_COPIES)

        budget = Budget(max(2 * each, 32), 16, min(_MOST_FOR_A_GROUP, 8192 * each), has_few_copies)
        sizes = np.median(weigh(self.model, self.device, groups, budget, reduce).reshape(-1, n_groups), axis=1)
        self._note(places, sizes, max(each, _FEWEST_EFFECTIVE))
        return out.reshape(-1, n_groups * each, dim)[:, :size]

    def surprises(self, question: Question) -> Doubles:
        """Minus the log of each known cell's tail probability, given the rest of its row; NaN for any other cell.

        That a cell is a gap, or is not one, counts if that was the less likely.
        """
        is_known, out = question.wanted == 0, np.full(question.rows.shape, np.nan)
        rows = self.complete(question, ~is_known & self.model.has_values, False)

        def work(sweeper: Sweeper, places: Integers) -> None:
            found, x = sweeper(rows[places], COARSE, is_told=True), rows[places, sweeper.column]
            own = np.where(np.isnan(x), found.with_gap, found.with_value)
            tails = np.exp(own - np.logaddexp(found.with_gap, found.with_value)).mean(axis=0)
            tails[tails >= 0.5] = 1
            if (x == x).any() and self.model.has_values[sweeper.column]:
                tails = np.fmin(tails, found.distributions.tails(np.nan_to_num(x)) + np.isnan(x))
            out[places, sweeper.column] = -np.log(np.maximum(tails, _LEAST_TAIL)) + 0.0

        self._sweep(is_known & ~self.model.is_given, work)
        return out
