"""The marginals' section of a model file."""

import math
from collections.abc import Sequence

import numpy as np

from fastbode_kernels.layout import Doubles

from ..._data.codec import MAX_LEVELS, Codec
from ..._data.resolution.recording import MOST_DECIMALS
from ..._data.schema import Column
from ..._data.scores import Scores
from ..._files.sections import Section, joined, require, take, take_counts, take_parts
from ..fitting.profiling import MOST_SPIKES, MOST_STATES
from .marginals import Listed, Marginal

_MOST_KNOTS = 4096


def to_section(marginals: Sequence[Marginal]) -> Section:
    def each(dtype: str, *fields: str) -> np.ndarray:
        return np.array(
            [[getattr(m if hasattr(m, name) else m.column, name) for name in fields] for m in marginals], dtype
        )

    return {
        "limits": each("<f8", "low", "high", "floor", "least"),
        "is_circular": each("|b1", "is_circular")[:, 0],
        "steps": each("<f8", "step", "origin").ravel(),
        "decimals": each("<i8", "decimals")[:, 0],
        "shares": each("<f8", "number_share", "gap_share").ravel(),
        "least_common": each("<f8", "least_common")[:, 0],
        "n_listed": np.array([len(marginal.listed.values) for marginal in marginals], "<i8"),
        "listed": joined([(own.listed.values, own.listed.shares, own.listed.spares) for own in marginals], "<f8"),
        "states": joined([marginal.listed.states for marginal in marginals], "<i8"),
        "n_heaps": np.array([marginal.spikes.shape[1] for marginal in marginals], "<i8"),
        "heaps": joined([marginal.spikes for marginal in marginals], "<f8"),
        "n_knots": np.array([len(marginal.scores.knots) if marginal.scores else 0 for marginal in marginals], "<i8"),
        "scores": joined([marginal.scores for marginal in marginals if marginal.scores], "<f8"),
    }


def _scores(part: Doubles) -> Scores | None:
    if not part.size:
        return None
    knots, slopes, values = part
    is_rising = len(knots) > 1 and (np.diff(knots) > 0).all() and (slopes > 0).all()
    require(
        is_rising and np.allclose(values, Scores.through(knots, slopes, values[0]).values),
        "a column's scores are invalid",
    )
    return Scores(*part)


def _check(marginal: Marginal, n_levels: int) -> None:
    (values, states, shares, spares), column = marginal.listed, marginal.column
    used = states[(shares > 0) | ((states == marginal.withheld_state) & (spares > 0))]
    is_whole = np.array_equal(np.unique(used), np.arange(marginal.has_number, marginal.n_states - marginal.has_gaps))
    is_valid = (
        is_whole
        and marginal.withheld_state != 0
        and 0 < marginal.n_states <= MOST_STATES
        and np.isin(states, used).all()
    )
    require(
        is_valid and (np.diff(values) > 0).all() and (np.minimum(shares, spares) >= 0).all(),
        "a column's states are invalid",
    )
    require(
        marginal.least_common > 0 and (marginal.is_category or marginal.least_common == 1), "a level's share is invalid"
    )
    if marginal.is_category:
        require(len(values) in (0, n_levels + 1) and not marginal.has_number, "a category does not match its levels")
    require(
        column.low < column.high and max(marginal.floor, marginal.least) < math.inf, "a column's bounds are invalid"
    )
    require(not column.is_circular or math.isfinite(column.high - column.low), "a circular column lacks an end")
    require(min(column.step, marginal.number_share, marginal.gap_share) >= 0, "a column's step or share is negative")
    require((marginal.scores is not None) == marginal.has_number, "a column's scores are missing")
    require(
        (np.diff(marginal.spikes[0]) > 0).all() and (marginal.spikes[1] >= 0).all(), "a column's spikes are invalid"
    )


def from_section(section: Section, codec: Codec) -> tuple[Marginal, ...]:
    def ragged(name: str, counts: str, most: int, *height: int, dtype: str = "<f8") -> list[np.ndarray]:
        return take_parts(
            section, name, dtype, [(*height, n) for n in take_counts(section, counts, codec.dim, 0, most)]
        )

    limits, is_circular = take(section, "limits", "<f8", codec.dim, 4), take(section, "is_circular", "|b1", codec.dim)
    require(not np.isnan(limits).any(), "'limits' holds NaN")
    steps, shares = (take_parts(section, name, "<f8", [(codec.dim, 2)])[0].tolist() for name in ("steps", "shares"))
    listed = ragged("listed", "n_listed", MAX_LEVELS + 1, 3)
    states = ragged("states", "n_listed", MAX_LEVELS + 1, dtype="<i8")
    spikes = ragged("heaps", "n_heaps", MOST_SPIKES, 2)
    scores = ragged("scores", "n_knots", _MOST_KNOTS, 3)
    marginals = []
    decimals = take_counts(section, "decimals", codec.dim, 0, MOST_DECIMALS)
    least_common = take(section, "least_common", "<f8", codec.dim)
    for index, (low, high, floor, least) in enumerate(limits.tolist()):
        (step, origin), name = steps[index], codec.names[index] if codec.names else None
        require(states[index].max(initial=0) < MOST_STATES, "a column has too many states")
        marginal = Marginal(
            Column(name, low=low, high=high, step=step, is_circular=bool(is_circular[index])), origin,
            codec.kinds[index] == "category", Listed(listed[index][0], states[index], *listed[index][1:]),
            shares[index][0], shares[index][1], _scores(scores[index]), spikes[index], floor, least,
            int(decimals[index]), float(least_common[index]),
        )  # fmt: skip
        _check(marginal, codec.n_levels[index])
        marginals.append(marginal)
    return tuple(marginals)
