"""A table model as the arrays that `fastbode_kernels.point.table_layout` describes."""

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastbode_kernels.layout import INVERSE_DF, Doubles, Floats
from fastbode_kernels.links import KNOTS, sources
from fastbode_kernels.point import packing
from fastbode_kernels.point import table_layout as layout
from fastbode_kernels.point.table_layout import FAR, Header

from .._table.conditionals import Conditionals
from .._table.encoding import Encoder
from .._table.experts import Stage
from .._table.files import Saved
from .._table.links import Links
from .._table.margins import VIEWS, Margin


class Arrays(NamedTuple):
    header: Header
    records: Doubles
    weights: Floats


class _Writer:
    def __init__(self) -> None:
        self.records, self._n_records = [np.zeros(len(Header._fields))], len(Header._fields)
        self.weights, self._n_weights = [np.zeros(0, np.float32)], 0
        self.n_units = self.n_stages = 0

    def values(self, values: ArrayLike) -> int:
        """Where they start."""
        self.records.append(np.clip(np.ravel(values).astype(float), -FAR["float64"], FAR["float64"]))
        self._n_records += len(self.records[-1])
        return self._n_records - len(self.records[-1])

    def rows(self, *records: Any) -> int:
        """Records of one class. One whose fields are arrays stands for many."""
        if not records:
            return 0
        limits = np.array([FAR.get(dtype, math.inf) for dtype in layout.dtypes(type(records[0]))])
        table = np.vstack([np.column_stack(np.broadcast_arrays(*record)) for record in records])
        return self.values(np.clip(table, -limits, limits))

    def edges(self, values: Doubles) -> int:
        depth = len(values).bit_length()
        return self.values(np.r_[depth, values, np.full(2**depth - len(values), math.inf)])

    def matrix(self, values: Floats) -> int:
        """It starts on a cache line."""
        self.weights.append(np.pad(values, (0, -len(values) % 16)))
        self._n_weights += len(self.weights[-1])
        return self._n_weights - len(self.weights[-1])


def _listed(out: _Writer, margin: Margin, scores: Floats | None) -> dict[str, Any]:
    values, states, shares, _ = margin.listed
    seen = np.flatnonzero(shares)[np.argsort(states[shares > 0], kind="stable")]
    totals, ends = np.r_[0, np.cumsum(shares[seen])], np.searchsorted(states[seen], np.arange(margin.n_states + 1))
    spans = ends[:-1], np.maximum(ends[1:] - 1, ends[:-1]), totals[ends[:-1]], totals[ends[1:]]
    own_scores = 0.0 if scores is None else scores[: margin.n_states]
    return {
        "n_listed": len(values),
        "listed": len(values)
        and out.rows(layout.Listed(values, margin.tolerances, states, margin.levels, *margin.log_shares)),
        "between_listed": out.edges(
            np.nextafter(values[1:] / 2 + values[:-1] / 2, math.inf)[: len(values) * (not margin.is_category)]
        ),
        "unit": margin.column.step or (len(values) and np.ptp(values) / len(values)) or 1.0,
        "states": out.rows(layout.State(own_scores, *spans)),
        "seen": out.values(np.r_[values[seen], 0]),
        "seen_ends": out.edges(totals[1:]),
    }


def _number(out: _Writer, margin: Margin) -> dict[str, Any]:
    (cells, widths), column = margin.heaps, margin.column
    knots, slopes, values = margin.scores or (np.zeros(1), np.ones(1), np.zeros(1))
    at, shifts = np.r_[0, : len(knots)], np.r_[0, np.cumsum(widths - 1)]
    first, last = margin.floor, math.inf
    if margin.has_cells and first == -math.inf and not column.is_free and not column.is_circular:
        first, last = margin.cell_of(np.array(margin.limits))
    return {
        "first_cell": first,
        "last_cell": last,
        "heaps": out.rows(layout.Heap(np.r_[cells, math.inf], np.r_[widths, 1], shifts, np.r_[-math.inf, cells + 1])),
        "after_heaps": out.edges(cells + 0.5),
        "heap_ends": out.edges(cells - 0.5 + shifts[:-1] + widths),
        "pieces": out.rows(
            layout.Piece(knots[at], values[at], slopes[at], np.r_[0, np.diff(slopes) / np.diff(knots), 0])
        ),
        "knots": out.edges(knots),
        "knot_scores": out.edges(values),
    }


def _column(out: _Writer, margin: Margin, n_levels: int, state_scores: Floats | None) -> layout.Column:
    column = margin.column
    return layout.Column(
        column.low, column.high, column.is_circular, margin.is_category, n_levels, margin.has_gaps, margin.has_number,
        margin.has_cells, margin.n_states, margin.withheld_state, np.nan_to_num(margin.stand_in), column.step,
        margin.origin,
        10.0**margin.decimals if margin.decimals else 0, margin.limits[0], margin.limits[1], margin.least,
        margin.floor, **_listed(out, margin, state_scores), **_number(out, margin),
    )  # fmt: skip


def _stage(
    out: _Writer, stage: Stage, number: int, centres: Doubles, n_features: int, encoder: Encoder
) -> layout.Stage:
    """Each layer's outputs follow the last one's among the units, after the features."""
    head, widths = stage.head, stage.network.widths.tolist()
    matrices = np.split(stage.network.weights, np.cumsum([(a + 1) * b for a, b in itertools.pairwise(widths)]))
    first = np.zeros((n_features + 2, widths[1]), np.float32)
    first[np.r_[sources(stage.network), -2, -1]] = matrices[0].reshape(-1, widths[1])
    first[-1] -= centres[:n_features] @ first[:-2]
    matrices[0], widths[0] = first.ravel(), n_features + 1
    starts, shapes = [0, *itertools.accumulate(widths[1:], initial=len(centres))], list(itertools.pairwise(widths))
    layers = [
        layout.Layer(starts[index], n_in, out.matrix(matrices[index]), n_out, starts[index + 1])
        for index, (n_in, n_out) in enumerate(shapes)
    ]
    out.n_units, out.n_stages = max(out.n_units, starts[-1]), max(out.n_stages, number + 1)
    table, places = stage.gathers and out.matrix(matrices[-1]), encoder.table_starts(stage.gathers)
    gathers = [layout.Gather(link, table + at * widths[1]) for link, at in zip(stage.gathers, places, strict=False)]
    is_round = head.kind == KNOTS
    return layout.Stage(
        number, len(layers), out.rows(*layers), len(gathers), out.rows(*gathers), starts[-2], head.n_gaussians,
        head.low, head.high,
        math.isfinite(head.low) or math.isfinite(head.high), len(head.priors), out.values(head.priors), is_round,
        is_round and out.values(head.knots),
    )  # fmt: skip


def _mixtures(out: _Writer, experts: Sequence[Conditionals]) -> Iterable[layout.Mixture]:
    first = 0
    for expert in experts:
        (base, heights, shapes), df, steps = expert.prefixes, expert.mixture.df, []
        heights = heights.astype(float) * math.log(2)
        for link in range(expert.dim):
            powers, rows = np.where(np.isinf(df), 0, (df + link + 1) / 2), base.whiteners[:, link]
            terms = layout.Term(heights[link], base.components[:, INVERSE_DF], powers, *shapes[link].T, rows[:, -1])  # type: ignore[call-arg]
            steps.append(layout.Step(expert.units[link, 0], out.rows(terms), out.values(rows[:, : link + 1])))
        yield layout.Mixture(expert.view, expert.dim, len(df), first, out.values(heights[-1]), out.rows(*steps))
        first += len(df)


def _links(out: _Writer, links: Links) -> Iterable[layout.Link]:
    encoder, gate, numbers = links.encoder, links.gate, itertools.count()
    networks = {(expert.view, expert.link): expert.stages for expert in links.networks}
    centres = np.zeros(encoder.starts[-1] + 1)  # of the features
    for margin, (count, _), end in zip(encoder.margins, encoder.state_features, encoder.starts[1:], strict=True):
        centres[end - count : end] = margin.state_shares[margin.n_states - count :]

    def view_of(view: int, link: int) -> layout.View:
        own = [
            _stage(out, stage, next(numbers), centres, encoder.starts[link], encoder)
            for stage in networks.get((view, link), ())
        ]
        residual = encoder.residuals[view, link, : link + 1]
        return layout.View(
            encoder.centres[view, link], encoder.gains[view, link], residual[-1], out.values(residual),
            (view, link) in networks, len(own), out.rows(*own),
        )  # fmt: skip

    for link, (margin, (n_indicators, scores)) in enumerate(zip(encoder.margins, encoder.state_features, strict=True)):
        biases, memories = np.zeros(0), np.zeros(2)
        if is_blended := link in links.blended:
            place = links.blended.index(link)
            biases, memories = gate.biases[:, place], gate.memories[:, place]
        yield layout.Link(
            links.order[link], out.rows(*(view_of(view, link) for view in VIEWS)), encoder.slots[link],
            margin.has_number and not margin.column.is_circular, encoder.starts[link], encoder.starts[link + 1],
            n_indicators, scores is not None, is_blended, is_blended and link < links.blended[-1], out.values(biases),
            *memories,
        )  # fmt: skip


def flattened(saved: Saved) -> Arrays:
    out, model = _Writer(), saved.model
    scores = dict(zip(model.orders[0].order, model.orders[0].encoder.state_features, strict=True))
    columns = [_column(out, margin, saved.codec.n_levels[j], scores[j][1]) for j, margin in enumerate(model.margins)]
    orders = [
        layout.Order(
            math.log(max(weight, 1e-300)), so_far, out.rows(*_links(out, links)), links.encoder.views[0],
            links.encoder.n_octaves, len(links.mixtures), out.rows(*_mixtures(out, links.mixtures)),
        )
        for links, weight, so_far in zip(model.orders, model.weights, np.cumsum(model.weights), strict=True)
    ]  # fmt: skip
    n_features = max(links.encoder.starts[-1] for links in model.orders) + 1
    n_mixtures = max(len(links.mixtures) for links in model.orders)
    n_components = max(sum(len(expert.mixture.weights) for expert in links.mixtures) for links in model.orders)
    header = Header(
        len(columns), out.rows(*columns), len(orders), out.rows(*orders), int(model.is_smooth and len(orders) == 1),
        n_features, max(out.n_units, n_features), n_mixtures, n_components, out.n_stages,
    )  # fmt: skip
    out.records[0][:] = header
    return Arrays(header, np.concatenate(out.records), np.concatenate(out.weights))


def packed(saved: Saved) -> packing.PackedTable:
    header, records, weights = flattened(saved)
    sizes = layout.scratch_sizes(header, True).values()
    return packing.pack_table(header.dim, records, weights, header.n_units, [size for _, size in sizes])
