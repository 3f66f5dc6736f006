"""A table model as the one buffer that its routines read."""

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from fastbode_kernels.models.packing import PackedTable, pack_table
from fastbode_kernels.models.table import layout
from fastbode_kernels.table_seam import KNOTS, sources

from .encoding import Encoder
from .experts import Stage
from .marginals import TRANSFORMS, Marginal
from .mixtures import MixtureExpert
from .orderings import Ordering
from .ranges import Bound
from .records import Writer
from .rules import Formula

_PARTS = (
    "listed", "between_listed", "spikes", "after_spikes", "spike_ends", "pieces", "knots", "knot_scores", "states",
    "seen", "seen_ends", "runs", "run_cells", "run_positions",
)  # fmt: skip
_NO_FLOOR = -layout.FAR["float32"]


def _column(out: Writer, marginal: Marginal) -> layout.Column:
    start, own = out.values(marginal.records), layout.Column(*marginal.records[: len(layout.Column._fields)].tolist())
    stand_in = 0.0 if math.isnan(marginal.stand_in) else marginal.stand_in
    (low, high), parts = marginal.end_scores, {name: getattr(own, name) + start for name in _PARTS}
    return own._replace(stand_in=stand_in, lowest_score=low, highest_score=high, **parts)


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
    gathers = [layout.Gather(rank, table + at * widths[1]) for rank, at in zip(gathered, places, strict=False)]
    is_round = head.kind == KNOTS
    return layout.Stage(
        number, len(inputs), out.values(inputs), len(layers), out.rows(*layers), len(gathers), out.rows(*gathers),
        starts[-2], head.n_gaussians, len(head.priors), out.values(head.priors), is_round,
        is_round and out.values(head.knots),
    )  # fmt: skip


def _stride(expert: MixtureExpert) -> int:
    return -(len(expert.mixture.weights) // -layout.COMPONENT_BLOCK) * layout.COMPONENT_BLOCK


def _mixtures(out: Writer, experts: Sequence[MixtureExpert]) -> Iterable[layout.Expert]:
    first = 0
    for expert in experts:
        size, stride = len(expert.mixture.weights), _stride(expert)

        def padded(rows: Any, first_fill: float = 0.0, stride: int = stride) -> int:
            (table := np.zeros((len(rows), stride)))[0] = first_fill
            table[:, : len(rows[0])] = rows
            return out.values(table.ravel())

        steps = [layout.Step(unit, padded(terms, _NO_FLOOR), padded(rows)) for unit, terms, rows in expert.steps]
        weights = padded([expert.mixture.weights])
        yield layout.Expert(expert.transform, expert.dim, size, stride, first, weights, out.rows(*steps))
        first += stride


def _formula(out: Writer, formula: Formula, ranks: list[int]) -> layout.Formula:
    parts = [
        layout.Part(
            shape, weight, ranks[column], ranks[second], out.edges(keys[1:] / 2 + keys[:-1] / 2),
            out.table(layout.Entry(keys, values)),
        )
        for shape, weight, column, second, (keys, values) in formula.terms
    ]  # fmt: skip
    misses = formula.is_certain, formula.tolerance, formula.slack, out.values(formula.misses)
    return layout.Formula(formula.constant, len(parts), out.rows(*parts), *misses, *formula.leans)


def _limit(out: Writer, bound: Bound, ranks: list[int]) -> layout.Limit:
    summands = [layout.Summand(ranks[column], weight) for column, weight in bound.weights.items()]
    return layout.Limit(bound.is_upper, bound.offset, len(summands), out.rows(*summands))


def _conditionals(out: Writer, ordering: Ordering) -> Iterable[layout.Conditional]:
    encoder, gate, numbers = ordering.encoder, ordering.gate, itertools.count()
    networks = {(expert.transform, expert.rank): expert.stages for expert in ordering.networks}

    def transform_of(transform: int, rank: int) -> layout.Transform:
        own = [_stage(out, stage, next(numbers), encoder) for stage in networks.get((transform, rank), ())]
        residual = encoder.residuals[transform, rank, : rank + 1]
        return layout.Transform(
            encoder.centres[transform, rank], encoder.gains[transform, rank], residual[-1],
            encoder.target_feature(transform, rank), encoder.spread_feature(transform, rank), out.values(residual),
            (transform, rank) in networks, len(own), out.rows(*own),
        )  # fmt: skip

    for rank, marginal in enumerate(encoder.marginals):
        biases, memories = np.zeros(0), np.zeros(2)
        if is_blended := rank in ordering.blended:
            place = ordering.blended.index(rank)
            biases, memories = gate.biases[:, place], gate.memories[:, place]
        is_remembered = (is_blended or marginal.is_given) and rank < max(ordering.blended, default=0)
        limits = [_limit(out, bound, encoder.ranks) for bound in encoder.limits(rank)]
        has_low, has_high = encoder.sides(rank)
        formulas = [_formula(out, formula, encoder.ranks) for formula in marginal.formulas]
        yield layout.Conditional(
            ordering.order[rank], out.rows(*[transform_of(each, rank) for each in TRANSFORMS]), encoder.slots[rank],
            marginal.has_number and not marginal.column.is_circular, encoder.starts[rank], encoder.starts[rank + 1],
            encoder.n_indicators[rank], marginal.state_scores is not None, is_blended,
            is_remembered, out.values(biases), memories[0], memories[1],
            1 - has_low, 1 + has_high, len(limits), out.rows(*limits), len(formulas), out.rows(*formulas),
        )  # fmt: skip


def pack(marginals: Sequence[Marginal], orders: Sequence[Ordering], weights: Sequence[float]) -> PackedTable:
    out = Writer(layout.Header)
    columns = [_column(out, marginal) for marginal in marginals]
    records = [
        layout.Order(
            math.log(max(weight, 1e-300)), so_far, out.rows(*_conditionals(out, ordering)),
            out.values([0, *np.argsort(ordering.order)]),
            ordering.encoder.transforms[0], ordering.encoder.n_octaves, len(ordering.mixtures),
            out.rows(*_mixtures(out, ordering.mixtures)),
        )
        for ordering, weight, so_far in zip(orders, weights, np.cumsum(weights), strict=True)
    ]  # fmt: skip
    n_features = max(len(ordering.encoder.feature_centres) for ordering in orders)
    stages = [[stage for expert in ordering.networks for stage in expert.stages] for ordering in orders]
    header = layout.Header(
        len(columns), out.rows(*columns), len(records), out.rows(*records),
        is_smooth=all(marginal.is_smooth for marginal in marginals),
        n_features=n_features,
        n_units=n_features + max((int(stage.network.widths.sum()) for own in stages for stage in own), default=0),
        n_mixtures=max(len(ordering.mixtures) for ordering in orders),
        n_components=max(sum(map(_stride, ordering.mixtures)) for ordering in orders),
        n_stages=max(map(len, stages)),
        n_states=max(marginal.n_labels for marginal in marginals),
    )  # fmt: skip
    sizes = [size for _, size in layout.scratch_sizes(header, True).values()]
    return pack_table(header.dim, *out.finish(header), header.n_units, sizes)
