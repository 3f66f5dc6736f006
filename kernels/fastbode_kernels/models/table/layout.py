"""A table model as two flat arrays, which its routines read.

`weights` holds the networks' layers in float32. `records` holds all else in float64: a `Header`, and then records of
the classes below, whose `At` fields say where others start. An infinite value is stored as +-FAR.
"""

import types
from typing import Any, NamedTuple, TypeAlias, TypeVar, get_args

import numpy as np

from ...language.operations import Double, Flag, Single, minimum, select
from ...language.targets import Layer as Layer
from ...language.targets import Target as Target
from ...language.targets import Whole as Whole
from ...table_seam import MOST_GAUSSIANS, N_KNOTS

At: TypeAlias = Whole
Edges: TypeAlias = Whole  # where a depth starts, and then 2^depth ascending values, of which the last is FAR

ENDLESS = 1e100  # a side of a number that has no limit
FAR = {"float32": 1e30, "float64": 1e300}  # -ffast-math would not respect an infinity
RAW, SCORES = range(2)
COMPONENT_BLOCK = 16  # a mixture is padded to a multiple of so many components, with ones of no weight
PLAIN, LOG, SQUARE, TIMES, OVER, LOOKUP = range(6)  # what a formula's term makes of its cell, and of a second one
MOST_FORMULAS = 4  # of one column
N_TRANSFORMS = 2  # the experts are the transforms' networks, and then the mixtures


class Header(NamedTuple):
    dim: Whole
    columns: At
    n_orders: Whole
    orders: At
    is_smooth: Whole
    # The most that one order needs.
    n_features: Whole
    n_units: Whole
    n_mixtures: Whole
    n_components: Whole
    n_stages: Whole
    n_states: Whole


class Column(NamedTuple):
    low: Double
    high: Double
    is_circular: Flag
    is_category: Flag
    is_given: Flag  # it is only conditioned on, and comes before the others
    n_levels: Double
    has_gaps: Flag
    has_number: Flag
    has_cells: Flag
    n_states: Whole
    withheld_state: Whole  # which is never drawn, or -1
    stand_in: Double  # is read in place of a gap or of a bad value
    step: Double
    origin: Double
    decimals: Double  # the power of ten that makes the step and the origin whole, or 0
    lowest: Double  # of the values that are drawn
    highest: Double
    lowest_number: Double  # the same, without the point masses
    highest_number: Double
    lowest_score: Double  # where those numbers end, or +-ENDLESS
    highest_score: Double
    floor: Double  # these three are cells
    first_cell: Double
    last_cell: Double
    n_listed: Whole
    listed: At
    between_listed: Edges
    unit: Double  # of the distance from a listed value, or past a limit
    period: Double  # in cells, after which their widths repeat; or 0
    runs: At
    run_cells: Edges
    run_positions: Edges
    spikes: At
    after_spikes: Edges  # in cells
    spike_ends: Edges  # in stretched positions
    pieces: At
    knots: Edges
    knot_scores: Edges
    states: At
    seen: At  # the values that are drawn, state by state
    seen_ends: Edges  # their cumulative shares


class Listed(NamedTuple):
    value: Double
    tolerance: Double
    state: Whole
    level: Whole
    log_share: Double
    log_spare: Double


class Run(NamedTuple):
    """Cells of one width, within a period."""

    cell: Double  # the first
    position: Double
    width: Double


class Spike(NamedTuple):
    """The last stands for the cells after every spike."""

    cell: Double
    width: Double
    shift: Double  # how far the earlier spikes have moved it
    after_previous: Double


class Piece(NamedTuple):
    """Of the scores, as `formulas.table.piece_score` takes it."""

    knot: Double
    value: Double
    slope: Double
    bend: Double


class State(NamedTuple):
    score: Single
    value: Double  # of a number's listed state
    first: Whole  # of its seen values
    last: Whole
    before: Double  # their cumulative share, before the first and after the last
    after: Double


class Order(NamedTuple):
    log_weight: Double
    weight_so_far: Double
    conditionals: At
    places: At  # 0, and then each column's conditional
    first_transform: Whole
    n_octaves: Whole
    n_mixtures: Whole
    mixtures: At


class Conditional(NamedTuple):
    column: Whole
    transforms: At
    n_numbers: Single  # among the earlier columns
    is_line: Flag  # it has a number, and is not circular
    first_feature: Whole
    end_feature: Whole
    n_indicators: Whole
    has_state_scores: Flag
    is_blended: Flag
    is_remembered: Flag  # it is blended or given, and a later conditional is blended
    biases: At  # of each expert
    total_memory: Double
    last_memory: Double
    first_side: Whole  # the sides on which its number is cut: 0 is the lower, and 1 the upper
    end_side: Whole
    n_limits: Whole
    limits: At
    n_formulas: Whole
    formulas: At


class Limit(NamedTuple):
    """The column is at least, or at most, a weighted sum of earlier cells + offset."""

    is_upper: Flag
    offset: Double
    n_summands: Whole
    summands: At


class Summand(NamedTuple):
    rank: Whole
    weight: Double


class Formula(NamedTuple):
    """A sum of terms. A cell may miss it by some steps, and a real number by the tolerance."""

    constant: Double
    n_parts: Whole
    parts: At
    is_certain: Flag  # where it has a value in the range
    tolerance: Double
    slack: Whole
    shares: At  # of each miss, from -slack to slack
    lean_below_even: Double  # 1 if a half below an even number of steps rounds up, and -1 if down
    lean_below_odd: Double


class Part(NamedTuple):
    shape: Whole
    weight: Double
    rank: Whole
    second: Whole
    keys: Edges  # of a lookup, which lie between its entries
    entries: At


class Entry(NamedTuple):
    key: Double
    value: Double


class Transform(NamedTuple):
    centre: Double
    gain: Double
    own: Double  # the last of the residual's weights
    feature: Whole  # which holds the target, if the conditional `is_line`
    spread_feature: Whole  # which holds the log of the earlier targets' mean square
    residual: At  # a weight for each conditional up to this one
    has_network: Flag
    n_stages: Whole
    stages: At


class Stage(NamedTuple):
    number: Whole  # within its order
    n_inputs: Whole
    sources: At  # the features that are copied to the first layer's units
    n_layers: Whole
    layers: At
    n_gathers: Whole
    gathers: At
    outputs: Whole  # the first of them, among the units
    n_gaussians: Whole
    n_states: Whole
    priors: At
    is_round: Flag
    knots: At


class Gather(NamedTuple):
    rank: Whole
    table: Whole  # in `weights`: [level, unit of the first layer]


class Expert(NamedTuple):
    transform: Whole
    dim: Whole
    size: Whole
    stride: Whole  # the size with the padding
    first: Whole  # its first component's place within the order
    weights: At
    steps: At


class Step(NamedTuple):
    """A mixture at one conditional."""

    unit: Double
    terms: At  # [field, component]
    whiteners: At  # [rank + 1, component]


class Term(NamedTuple):
    """A component at one conditional. The height is the log of its marginal's peak, with its weight.

    In a column of cells, its conditional is that of `formulas.heads.logistic_cell`, with this slope and bend.
    """

    height: Single
    inverse_df: Single
    power: Single
    deviations: Single  # in one `Step.unit`
    slope: Single
    bend: Single
    offset: Double


Record = TypeVar("Record", bound=tuple[Any, ...])


def dtypes(kind: type) -> list[str]:
    return [get_args(annotation)[1] for annotation in kind.__annotations__.values()]


def read(on: Target, kind: type[Record], at: Any, index: Any = 0) -> Record:
    return read_fields(on, kind, on.records, at + index * len(dtypes(kind)), 1)


def read_fields(on: Target, kind: type[Record], records: Any, first: Any, stride: Any) -> Record:
    """Fields that go unused cost nothing."""
    stored = [(records[first + place * stride], dtype) for place, dtype in enumerate(dtypes(kind))]
    return kind(
        *(x > 0.0 if dtype == "bool" else x if dtype == "float64" else on.cast(x, dtype) for x, dtype in stored)
    )


def header_of(records: Any) -> Header:
    """From an array on the host."""
    return Header(*map(int, records[: len(Header._fields)]))


def count_up_to(on: Target, edges: Edges, x: Double) -> Whole:
    """How many edges are at most `x`. Whatever `x` is, that is a place in their records."""
    depth, count = on.cast(on.records[edges], "int"), on.variable("int")
    for done in on.loop(depth):
        further = count + (on.constant(1, "int") << (depth - 1 - done))
        count.set(select(on.records[edges + further] <= minimum(x, 0.1 * FAR["float64"]), further, count))
    return count.get()


def scratch_sizes(header: Header, keeps: bool, varies: bool = False) -> dict[str, tuple[str, Any]]:
    """The dtype and length of each array that a row needs. If it `keeps`, that includes the gradient's.

    If it `varies` a column, that includes a bookmark's.
    """
    dim, by_transform, n_experts = header.dim, N_TRANSFORMS * header.dim, N_TRANSFORMS + header.n_mixtures
    singles = {
        "units": header.n_units,
        "squares": by_transform + N_TRANSFORMS,
        "heights": N_KNOTS,
        "chances": header.n_states,
    }
    singles |= dict.fromkeys(("shares", "means", "inverses", "peaks", "ratios", "pulls", "stretches"), MOST_GAUSSIANS)
    singles |= dict.fromkeys(
        ("distances", "parts", "deviations", "marked_distances", "marked_parts"), header.n_components
    )
    singles |= dict.fromkeys(("tops", "sums", "marked_tops", "marked_sums"), header.n_mixtures)
    singles |= dict.fromkeys(("priors", "posteriors", "merits"), n_experts * dim if keeps else n_experts)
    singles |= dict.fromkeys(("allowed", "hits"), MOST_FORMULAS)
    doubles = {"centred": by_transform, "values": dim, "guesses": MOST_FORMULAS}
    doubles |= dict.fromkeys(("logs", "totals", "lasts", "marked_totals", "marked_lasts"), n_experts)
    if keeps:
        singles |= {"targets": header.n_stages, "by_units": header.n_units, "by_features": header.n_features}
        doubles |= {"prefixes": header.n_mixtures * dim, "by_logs": n_experts * dim}
        doubles |= {"by_centred": by_transform, "by_squares": N_TRANSFORMS, "whites": dim, "forces": dim}
        doubles |= {"folded": header.n_mixtures * dim, "mirrors": 2 * by_transform, "by_values": dim}
        doubles |= {"image_forces": dim, "image_pulls": dim, "by_mirrors": 2 * by_transform}
    singles, doubles = (
        {name: size for name, size in own.items() if varies or "marked" not in name} for own in (singles, doubles)
    )
    by_dtype = {"float32": singles, "float64": doubles, "int": {"levels": dim}}
    return {name: (dtype, size) for dtype, sizes in by_dtype.items() for name, size in sizes.items()}


def scratch_bytes(header: Header, keeps: bool, varies: bool = False) -> int:
    """With each array a multiple of 8."""
    return sum(
        -(np.dtype(dtype).itemsize * size // -8) * 8 for dtype, size in scratch_sizes(header, keeps, varies).values()
    )


def make_room(on: Target, header: Header, keeps: bool, varies: bool = False) -> Any:
    sizes = scratch_sizes(header, keeps, varies).items()
    return types.SimpleNamespace(**{name: on.scratch(dtype, size, name) for name, (dtype, size) in sizes})
