"""One order of the links: their log-probabilities for a chunk of rows, the gradient, and draws."""

import dataclasses
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastbode_kernels.layout import Doubles, Integers
from fastbode_kernels.links import ANY_STATE, LinkDevice

from .._core.lazy import lazy
from . import noise
from .conditionals import Conditionals, Unfolding
from .encoding import Encoded, Encoder, Slopes
from .experts import Boosted, Results
from .gate import Gate, records
from .margins import SCORE_VIEW, VIEWS, Cells


class Logs(NamedTuple):
    """Each is [column, row], in the table's order."""

    cells: Doubles  # each cell's log-probability, given the columns before it
    present: Doubles  # that of its not being a gap


def blended_links(networks: Sequence[Boosted], mixtures: Sequence[Conditionals]) -> list[int]:
    """Those with more than one expert, which are the gate's."""
    mixed = range(max((mixture.dim for mixture in mixtures), default=0))
    return sorted({*mixed, *(expert.link for expert in networks if expert.view != SCORE_VIEW)})


def _number_logs(logs: Doubles, cells: Cells) -> Doubles:
    return logs if cells.states is None else np.where(cells.states == 0, logs, 0.0)


def expert_logs(
    networks: Sequence[Boosted],
    results: Sequence[Results],
    mixtures: Sequence[Conditionals],
    device: LinkDevice,
    rows: Encoded,
) -> Doubles:
    """[expert, blended link, row]: -inf where an expert is absent, and otherwise 0 where a row has no number."""
    places = {link: place for place, link in enumerate(blended_links(networks, mixtures))}
    logs = np.full((len(VIEWS) + len(mixtures), len(places), rows.n_rows), -np.inf)
    for expert, found in zip(networks, results, strict=True):
        if expert.link in places:
            logs[expert.view, places[expert.link]] = _number_logs(found.logs, rows.cells[expert.link])
    for mixture, own in zip(mixtures, logs[len(VIEWS) :], strict=True):
        own[: mixture.dim] = mixture.logs(device, rows)
    return logs


@dataclasses.dataclass(frozen=True, eq=False)
class Links:
    """The experts are numbered as the gate has them: the two views' networks, then the mixtures.

    Every link has a network in the view of the scores, though a constant column's has no stages.
    """

    order: list[int]  # each link's column
    encoder: Encoder
    networks: tuple[Boosted, ...]
    mixtures: tuple[Conditionals, ...]
    gate: Gate

    @lazy
    def blended(self) -> list[int]:
        return blended_links(self.networks, self.mixtures)

    @lazy
    def _by_link(self) -> list[dict[int, Boosted]]:
        return [{own.view: own for own in self.networks if own.link == link} for link in range(len(self.order))]

    @property
    def n_rounds(self) -> int:
        return max(expert.n_rounds for expert in self.networks)

    def truncate(self, n_rounds: int) -> "Links":
        return dataclasses.replace(self, networks=tuple(expert.truncate(n_rounds) for expert in self.networks))

    def _encode(self, columns: Sequence[Cells], n_rows: int) -> Encoded:
        return Encoded.of(self.encoder, [columns[column] for column in self.order], n_rows)

    def logs(self, device: LinkDevice, columns: Sequence[Cells], n_rows: int, varied: int | None = None) -> Logs:
        """If only the column `varied` matters, the links that do not depend on it may be left at 0."""
        rows, logs = self._encode(columns, n_rows), Logs(*np.zeros((2, len(columns), n_rows)))
        first = 0 if varied is None else self.order.index(varied)
        blended = self.blended if self.blended and self.blended[-1] >= first else []
        networks = [expert for expert in self.networks if expert.link >= first or expert.link in blended]
        results = [expert.results(device, rows) for expert in networks]
        if blended:
            numbers = self.gate.blend(expert_logs(networks, results, self.mixtures, device, rows))
            logs.cells[[self.order[link] for link in blended]] = numbers
        for expert, found in zip(networks, results, strict=True):
            column, cells, margin = self.order[expert.link], rows.cells[expert.link], self.encoder.margins[expert.link]
            if expert.view == SCORE_VIEW:
                logs.cells[column] += cells.log_shares
                if margin.has_number and expert.link not in blended:
                    logs.cells[column] += _number_logs(found.logs, cells)
                if found.states is not None:
                    logs.cells[column] += found.states[1]
                    logs.present[column] = found.states[2] if margin.has_gaps else 0.0
        return logs

    def gradient(self, device: LinkDevice, columns: Sequence[Cells], n_rows: int) -> Doubles:
        """[column, row]. Every column must be smooth."""
        rows = self._encode(columns, n_rows)
        slopes, by_logs = Slopes(rows), np.ones((len(VIEWS) + len(self.mixtures), len(columns), n_rows))
        if self.blended:
            results = [expert.results(device, rows) for expert in self.networks]
            by_logs[:, self.blended] = self.gate.slopes(
                expert_logs(self.networks, results, self.mixtures, device, rows)
            )
        for expert in self.networks:
            expert.add_slopes(device, rows, by_logs[expert.view, expert.link], slopes)
        for mixture, by_own in zip(self.mixtures, by_logs[len(VIEWS) :], strict=True):
            mixture.add_slopes(device, rows, by_own[: mixture.dim], slopes)
        return rows.pull_back(slopes)[np.argsort(self.order)]

    def walk(
        self,
        device: LinkDevice,
        points: Doubles,
        wanted: NDArray[np.int8],
        keys: noise.Keys,
        reflects: bool,
        is_shown: bool,
    ) -> None:
        """Draw, in place, each cell of `points` for which `wanted` is ANY_STATE or ANY_BUT_THE_LAST, and not 0.

        Both are [column, padded row]. A cell is drawn given the earlier links' columns only. A draw that
        `is_shown` to the user gets a kept level in place of a withheld one.
        """
        rows, is_open = Encoded(self.encoder, len(keys)), [wanted[column].any() for column in self.order]
        states = [Unfolding(mixture, rows, keys) for mixture in self.mixtures]
        total, last = np.zeros((2, len(self.gate.biases), len(keys)))
        for link, (margin, column) in enumerate(zip(self.encoder.margins, self.order, strict=True)):
            experts, x, which = self._by_link[link], points[column], np.flatnonzero(wanted[column])
            live = {len(VIEWS) + i: state for i, state in enumerate(states) if link < state.expert.dim}
            if len(which) and not (margin.has_number and margin.n_states == 1):
                which = self._draw_states(device, rows, link, x, which, wanted[column, which], keys[which], is_shown)
            if len(which):
                chosen, uniforms = np.full(len(which), SCORE_VIEW), noise.uniforms(keys[which], noise.NUMBER, link)
                if link in self.blended:
                    passed = np.cumsum(self.gate.weights(self.blended.index(link), total, last)[:, which], axis=0)
                    chosen = (passed[:-1] <= noise.uniforms(keys[which], noise.EXPERT, link) * passed[-1]).sum(axis=0)
                for number in [*experts, *live]:
                    if (own := np.flatnonzero(chosen == number)).size:
                        given = which[own], uniforms[own]
                        drawn = (
                            live[number].draw(link, *given)
                            if number in live
                            else experts[number].draw(device, rows, *given)
                        )
                        x[which[own]] = margin.reflected(drawn) if reflects else drawn
            if not any(is_open[link + 1 :]):
                return
            rows.add(margin.read(x))
            if link in self.blended and any(is_open[later] for later in self.blended if later > link):
                logs = np.full(total.shape, -np.inf)
                for view, expert in experts.items():
                    logs[view] = _number_logs(expert.results(device, rows, False).logs, rows.cells[link])
                for number, state in live.items():
                    logs[number] = state.advance(device, link)
                total = total + (last := records(logs))

    def _draw_states(
        self,
        device: LinkDevice,
        rows: Encoded,
        link: int,
        x: Doubles,
        which: Integers,
        wanted: NDArray[np.int8],
        keys: noise.Keys,
        is_shown: bool,
    ) -> Integers:
        """Write the listed values and gaps, and return the rows that are still to get a number."""
        margin, states = self.encoder.margins[link], np.zeros(len(which), np.intp)
        if margin.n_states > 1:
            wishes, uniforms = np.where(margin.has_gaps, wanted, ANY_STATE), noise.uniforms(keys, noise.STATE, link)
            draw = partial(self._by_link[link][SCORE_VIEW].draw_states, device, rows)
            states = draw(which, wishes, uniforms, margin.n_states)
            if is_shown and (own := np.flatnonzero(states == margin.withheld_state)).size:
                uniforms = noise.uniforms(keys[own], noise.EXPERT, link)
                states[own] = draw(which[own], np.full(len(own), ANY_STATE), uniforms, margin.withheld_state)
        x[which] = margin.listed_in(states, noise.uniforms(keys, noise.LEVEL, link))
        return which[(states == 0) & margin.has_number]
