"""A table model as the one buffer that its routines read."""

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from fastbode_kernels.links import KNOTS, sources
from fastbode_kernels.point.packing import PackedTable, pack_table
from fastbode_kernels.row import layout

from .conditionals import Conditionals
from .encoding import Encoder
from .experts import Stage
from .links import Links
from .margins import VIEWS, Margin
from .records import Writer

_PARTS = (
    "listed", "between_listed", "heaps", "after_heaps", "heap_ends", "pieces", "knots", "knot_scores", "states", "seen",
    "seen_ends",
)  # fmt: skip
_NO_FLOOR = -layout.FAR["float32"]


def _column(out: Writer, margin: Margin) -> layout.Column:
    start, own = out.values(margin.records), layout.Column(*margin.records[: len(layout.Column._fields)].tolist())
    stand_in = 0.0 if math.isnan(margin.stand_in) else margin.stand_in
    return own._replace(stand_in=stand_in, **{name: getattr(own, name) + start for name in _PARTS})


def _stage(out: Writer, stage: Stage, number: int, encoder: Encoder) -> layout.Stage:
    """Among the units, its inputs follow the features, and each layer's outputs follow its inputs."""
    (network, head, gathered), widths, inputs = stage, stage.network.widths.tolist(), sources(stage.network)
    starts, layers, rest = [*itertools.accumulate(widths, initial=len(encoder.feature_centres))], [], network.weights
    for index, (n_in, n_out) in enumerate(itertools.pairwise(widths)):
        matrix, rest = rest[: (n_in + 1) * n_out].reshape(-1, n_out), rest[(n_in + 1) * n_out :]
        if not index:
            matrix = matrix.copy()
            matrix[-1] -= np.einsum("i,ij->j", encoder.feature_centres[inputs], matrix[:-1], dtype=np.float64)
        floor = _NO_FLOOR if index == len(widths) - 2 or (gathered and not index) else 0.0
        layers.append(layout.Layer(starts[index], n_in, out.matrix(matrix), n_out, starts[index + 1], floor))
    table, places = out.matrix(rest), encoder.table_starts(gathered)
    gathers = [layout.Gather(link, table + at * widths[1]) for link, at in zip(gathered, places, strict=False)]
    is_round, is_cut = head.kind == KNOTS, math.isfinite(head.low) or math.isfinite(head.high)
    return layout.Stage(
        number, len(inputs), out.values(inputs), len(layers), out.rows(*layers), len(gathers), out.rows(*gathers),
        starts[-2], head.n_gaussians, max(head.low, _NO_FLOOR), min(head.high, -_NO_FLOOR), is_cut, len(head.priors),
        out.values(head.priors), is_round, is_round and out.values(head.knots),
    )  # fmt: skip


def _stride(expert: Conditionals) -> int:
    return -(len(expert.mixture.weights) // -layout.COMPONENT_BLOCK) * layout.COMPONENT_BLOCK


def _mixtures(out: Writer, experts: Sequence[Conditionals]) -> Iterable[layout.Mixture]:
    first = 0
    for expert in experts:
        size, stride = len(expert.mixture.weights), _stride(expert)

        def padded(rows: Any, first_fill: float = 0.0, stride: int = stride) -> int:
            (table := np.zeros((len(rows), stride)))[0] = first_fill
            table[:, : len(rows[0])] = rows
            return out.values(table.ravel())

        steps = [layout.Step(unit, padded(terms, _NO_FLOOR), padded(rows)) for unit, terms, rows in expert.steps]
        weights = padded([expert.mixture.weights])
        yield layout.Mixture(expert.view, expert.dim, size, stride, first, weights, out.rows(*steps))
        first += stride


def _links(out: Writer, links: Links) -> Iterable[layout.Link]:
    encoder, gate, numbers = links.encoder, links.gate, itertools.count()
    networks = {(expert.view, expert.link): expert.stages for expert in links.networks}

    def view_of(view: int, link: int) -> layout.View:
        own = [_stage(out, stage, next(numbers), encoder) for stage in networks.get((view, link), ())]
        residual = encoder.residuals[view, link, : link + 1]
        return layout.View(
            encoder.centres[view, link], encoder.gains[view, link], residual[-1], encoder.target_feature(view, link),
            encoder.spread_feature(view, link), out.values(residual), (view, link) in networks,
            len(own), out.rows(*own),
        )  # fmt: skip

    for link, margin in enumerate(encoder.margins):
        biases, memories = np.zeros(0), np.zeros(2)
        if is_blended := link in links.blended:
            place = links.blended.index(link)
            biases, memories = gate.biases[:, place], gate.memories[:, place]
        yield layout.Link(
            links.order[link], out.rows(*[view_of(view, link) for view in VIEWS]), encoder.slots[link],
            margin.has_number and not margin.column.is_circular, encoder.starts[link], encoder.starts[link + 1],
            encoder.n_indicators[link], margin.state_scores is not None, is_blended,
            is_blended and link < links.blended[-1], out.values(biases), *memories,
        )  # fmt: skip


def pack(margins: Sequence[Margin], orders: Sequence[Links], weights: Sequence[float]) -> PackedTable:
    out = Writer(layout.Header)
    columns = [_column(out, margin) for margin in margins]
    records = [
        layout.Order(
            math.log(max(weight, 1e-300)), so_far, out.rows(*_links(out, links)),
            out.values([0, *np.argsort(links.order)]), max(links.blended, default=-1), links.encoder.views[0],
            links.encoder.n_octaves, len(links.mixtures), out.rows(*_mixtures(out, links.mixtures)),
        )
        for links, weight, so_far in zip(orders, weights, np.cumsum(weights), strict=True)
    ]  # fmt: skip
    n_features = max(len(links.encoder.feature_centres) for links in orders)
    stages = [[stage for expert in links.networks for stage in expert.stages] for links in orders]
    header = layout.Header(
        len(columns), out.rows(*columns), len(records), out.rows(*records),
        is_smooth=len(orders) == 1 and all(margin.is_smooth for margin in margins),
        n_features=n_features,
        n_units=n_features + max((int(stage.network.widths.sum()) for own in stages for stage in own), default=0),
        n_mixtures=max(len(links.mixtures) for links in orders),
        n_components=max(sum(map(_stride, links.mixtures)) for links in orders),
        n_stages=max(map(len, stages)),
        n_states=max(margin.n_states for margin in margins),
    )  # fmt: skip
    sizes = [size for _, size in layout.scratch_sizes(header, True).values()]
    return pack_table(header.dim, *out.finish(header), header.n_units, sizes)
