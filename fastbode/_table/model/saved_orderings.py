"""One order of the columns as sections of a model file."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from fastbode_kernels.layout import Doubles, Integers
from fastbode_kernels.table_seam import MOST_GAUSSIANS, TABLE_STEP, count_layers_weights, sources

from ..._core import checks
from ..._files.sections import Section, Sections, joined, require, take, take_counts, take_parts
from ..._mixture import saved as saved_mixture
from ..fitting.choosing import MOST_MIXTURES
from ..fitting.profiling import MOST_STATES
from .encoding import Encoder
from .experts import Boosted, Stage, first_head, relu_network, tilt_head
from .gate import Gate
from .marginals import RAW, SCORES, TRANSFORMS, Marginal
from .mixtures import MixtureExpert, count_mixed
from .orderings import Ordering, blended_ranks

_MOST_OCTAVES, _MOST_ROUNDS = 12, 64


def to_sections(ordering: Ordering, number: int) -> Sections:
    encoder, n_stages = ordering.encoder, np.zeros((len(TRANSFORMS), len(ordering.order)), "<i8")
    experts = sorted(ordering.networks, key=lambda expert: (expert.transform, expert.rank))
    for expert in experts:
        n_stages[expert.transform, expert.rank] = len(expert.stages)
    stages = [stage for expert in experts for stage in expert.stages]
    own = {
        "order": np.array(ordering.order, "<i8"),
        "n_views": np.array([len(encoder.transforms)], "<i8"),
        "n_octaves": np.array([encoder.n_octaves], "<i8"),
        "most_indicators": np.array([encoder.most_indicators], "<i8"),
        "n_gaussians": np.array([stage.head.n_gaussians for stage in stages], "<i8"),
        **{name: joined([getattr(encoder, name)], "<f8") for name in ("centres", "residuals", "gains")},
        "mixture_views": np.array([expert.transform for expert in ordering.mixtures], "<i8"),
        "n_stages": n_stages.ravel(),
        "n_inputs": np.array([len(stage.network.columns) for stage in stages], "<i8"),
        "inputs": joined([sources(stage.network) for stage in stages], "<i8"),
        "n_gathers": np.array([len(stage.gathers) for stage in stages], "<i8"),
        "gathers": joined([stage.gathers for stage in stages], "<i8"),
        "n_hidden": np.array([len(stage.network.widths) - 2 for stage in stages], "<i8"),
        "hidden": joined([stage.network.widths[1:-1] for stage in stages], "<i8"),
        "weights": joined([stage.network.weights for stage in stages], "<f4"),
        **{name: np.asarray(array, "<f8") for name, array in ordering.gate._asdict().items()},
    }
    mixtures = {
        f"mixture_{number}_{index}": saved_mixture.to_section(own.mixture)
        for index, own in enumerate(ordering.mixtures)
    }
    return {f"links_{number}": own, **mixtures}


def from_sections(sections: Sections, number: int, marginals: Sequence[Marginal]) -> Ordering:
    require(f"links_{number}" in sections, f"it has no section 'links_{number}'")
    section = sections[f"links_{number}"]
    order = take(section, "order", "<i8", len(marginals)).tolist()
    require(sorted(order) == list(range(len(marginals))), "its order of columns is invalid")
    is_late = [
        {*formula.inputs} <= {*order[:rank]} for rank, own in enumerate(order) for formula in marginals[own].formulas
    ]
    require(all(is_late), "a column comes before the inputs of its formula")
    encoder = _encoder(section, order, tuple(marginals[column] for column in order))
    n_mixed = count_mixed(marginals, order)
    transforms = take_counts(section, "mixture_views", None, encoder.transforms[0], SCORES)
    titles = [f"mixture_{number}_{index}" for index in range(len(transforms))]
    require(len(transforms) <= MOST_MIXTURES and {*titles} <= {*sections}, "its mixtures do not match their list")
    if titles:
        n_mixed = min(n_mixed, take(sections[titles[0]], "means", "<f8", None, None).shape[1])
    mixtures = tuple(
        MixtureExpert(transform, saved_mixture.from_section(sections[title], n_mixed), encoder.marginals)
        for transform, title in zip(transforms, titles, strict=True)
    )
    networks = _networks(section, encoder)
    return Ordering(order, encoder, networks, mixtures, _gate(section, networks, mixtures))


def _encoder(section: Section, order: list[int], marginals: tuple[Marginal, ...]) -> Encoder:
    def finite(name: str, *shape: int) -> Doubles:
        return take_parts(section, name, "<f8", [(len(TRANSFORMS), *shape)])[0]

    dim = len(marginals)
    residuals, gains = finite("residuals", dim, dim), finite("gains", dim)
    require((np.einsum("vii->vi", residuals) > 0).all() and (gains > 0).all(), "a column's scale is not positive")
    require(not np.triu(residuals, 1).any(), "'residuals' has entries where none belong")
    transforms = tuple(TRANSFORMS[-take_counts(section, "n_views", 1, 1, len(TRANSFORMS))[0] :])
    return Encoder(
        order,
        marginals,
        transforms,
        finite("centres", dim),
        residuals,
        gains,
        take_counts(section, "n_octaves", 1, 0, _MOST_OCTAVES)[0],
        take_counts(section, "most_indicators", 1, 1, MOST_STATES)[0],
    )


def _shapes(section: Section, count: int) -> Iterator[tuple[int, Integers | None, list[int], list[int]]]:
    """Each network's Gaussians, its inputs or None for all, its hidden widths, and the conditionals that it gathers."""
    n_inputs = take_counts(section, "n_inputs", count, -1, 1 << 30)
    depths = take_counts(section, "n_hidden", count, 1, checks.MAX_LAYERS)
    inputs = take_parts(section, "inputs", "<i8", [(max(n, 0),) for n in n_inputs])
    hidden = iter(take_counts(section, "hidden", sum(depths), 1, checks.MAX_WIDTH))
    gathers = take_parts(section, "gathers", "<i8", [(n,) for n in take_counts(section, "n_gathers", count, 0, 256)])
    for size, n, own, depth, ordering in zip(
        take_counts(section, "n_gaussians", count, 0, MOST_GAUSSIANS), n_inputs, inputs, depths, gathers, strict=True
    ):
        yield size, None if n < 0 else own, [*itertools.islice(hidden, depth)], ordering.tolist()


def _networks(section: Section, encoder: Encoder) -> tuple[Boosted, ...]:
    dim, experts = len(encoder.marginals), []
    counts = take_counts(section, "n_stages", len(TRANSFORMS) * dim, 0, _MOST_ROUNDS + 1)
    shapes = iter([*_shapes(section, sum(counts))])
    for (transform, rank), count in zip(itertools.product(TRANSFORMS, range(dim)), counts, strict=True):
        if transform != SCORES and not count:
            continue
        marginal, own, stages = encoder.marginals[rank], [*itertools.islice(shapes, count)], []
        require(
            transform == SCORES or (RAW in encoder.transforms and marginal.has_raw_transform),
            "a conditional has a stray network",
        )
        heads = [
            head for head in [first_head(encoder, transform, rank, max(own[0][0] if own else 0, 1))] if head.n_outputs
        ]
        require(count == len(heads) or (count > len(heads) and marginal.has_number), "a conditional lacks a network")
        heads += [tilt_head(marginal.column.is_circular)] * (count - len(heads))
        for head, (_, inputs, hidden, gathers) in zip(heads, own, strict=True):
            inputs = encoder.sources(transform, rank) if inputs is None else inputs
            is_valid = 0 < len(inputs) == len(np.intersect1d(inputs, encoder.sources(transform, rank)))
            require(is_valid, "a network reads a feature that its conditional lacks")
            is_valid = all(0 <= other < rank and encoder.marginals[other].n_states > 1 for other in gathers)
            require(is_valid and not (gathers and hidden[0] % TABLE_STEP), "a network's table of levels is invalid")
            stages.append((head, (len(inputs), *hidden, head.n_outputs), inputs, tuple(gathers)))
        experts.append((transform, rank, stages))
    sizes = [
        (count_layers_weights(widths) + encoder.table_starts(gathers)[-1] * widths[1],)
        for *_, stages in experts
        for _, widths, _, gathers in stages
    ]
    weights = iter(take_parts(section, "weights", "<f4", sizes))
    return tuple(
        Boosted(
            transform,
            rank,
            tuple(
                Stage(relu_network(widths, next(weights), own), head, gathers) for head, widths, own, gathers in stages
            ),
        )
        for transform, rank, stages in experts
    )


def _gate(section: Section, networks: tuple[Boosted, ...], mixtures: tuple[MixtureExpert, ...]) -> Gate:
    blended = blended_ranks(networks, mixtures)
    is_present = np.zeros((len(TRANSFORMS) + len(mixtures), len(blended)), bool)
    for expert in networks:
        is_present[expert.transform] |= np.equal(blended, expert.rank)
    for row, mixture in zip(is_present[len(TRANSFORMS) :], mixtures, strict=True):
        row[: mixture.dim] = True
    gate = Gate(take(section, "biases", "<f8", *is_present.shape), take(section, "memories", "<f8", 2, len(blended)))
    is_valid = np.where(is_present, np.isfinite(gate.biases), np.isneginf(gate.biases))
    require(is_valid.all() and np.isfinite(gate.memories).all(), "its gate does not fit its experts")
    return gate
