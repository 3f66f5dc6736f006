"""The margins' section of a model file."""

import math
from collections.abc import Sequence

import numpy as np

from fastbode_kernels.layout import Doubles

from .._columns.codec import MAX_LEVELS, Codec
from .._columns.recording import MOST_DECIMALS
from .._columns.schema import Column
from .._columns.scores import Scores
from .._files.sections import Section, joined, require, take, take_counts, take_parts
from .margins import Listed, Margin
from .profiling import MOST_HEAPS, MOST_STATES

_MOST_KNOTS = 4096


def to_section(margins: Sequence[Margin]) -> Section:
    def each(dtype: str, *fields: str) -> np.ndarray:
        return np.array(
            [[getattr(m if hasattr(m, name) else m.column, name) for name in fields] for m in margins], dtype
        )

    return {
        "limits": each("<f8", "low", "high", "floor", "least"),
        "is_circular": each("|b1", "is_circular")[:, 0],
        "steps": each("<f8", "step", "origin").ravel(),
        "decimals": each("<i8", "decimals")[:, 0],
        "shares": each("<f8", "number_share", "gap_share").ravel(),
        "least_common": each("<f8", "least_common")[:, 0],
        "n_listed": np.array([len(margin.listed.values) for margin in margins], "<i8"),
        "listed": joined([(own.listed.values, own.listed.shares, own.listed.spares) for own in margins], "<f8"),
        "states": joined([margin.listed.states for margin in margins], "<i8"),
        "n_heaps": np.array([margin.heaps.shape[1] for margin in margins], "<i8"),
        "heaps": joined([margin.heaps for margin in margins], "<f8"),
        "n_knots": np.array([len(margin.scores.knots) if margin.scores else 0 for margin in margins], "<i8"),
        "scores": joined([margin.scores for margin in margins if margin.scores], "<f8"),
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


def _check(margin: Margin, n_levels: int) -> None:
    (values, states, shares, spares), column = margin.listed, margin.column
    used = states[(shares > 0) | ((states == margin.withheld_state) & (spares > 0))]
    is_whole = np.array_equal(np.unique(used), np.arange(margin.has_number, margin.n_states - margin.has_gaps))
    is_valid = (
        is_whole and margin.withheld_state != 0 and 0 < margin.n_states <= MOST_STATES and np.isin(states, used).all()
    )
    require(
        is_valid and (np.diff(values) > 0).all() and (np.minimum(shares, spares) >= 0).all(),
        "a column's states are invalid",
    )
    require(margin.least_common > 0 and (margin.is_category or margin.least_common == 1), "a level's share is invalid")
    if margin.is_category:
        require(len(values) in (0, n_levels + 1) and not margin.has_number, "a category does not match its levels")
    require(column.low < column.high and max(margin.floor, margin.least) < math.inf, "a column's bounds are invalid")
    require(not column.is_circular or math.isfinite(column.high - column.low), "a circular column lacks an end")
    require(min(column.step, margin.number_share, margin.gap_share) >= 0, "a column's step or share is negative")
    require((margin.scores is not None) == margin.has_number, "a column's scores are missing")
    require((np.diff(margin.heaps[0]) > 0).all() and (margin.heaps[1] >= 0).all(), "a column's heaps are invalid")


def from_section(section: Section, codec: Codec) -> tuple[Margin, ...]:
    def ragged(name: str, counts: str, most: int, *height: int, dtype: str = "<f8") -> list[np.ndarray]:
        return take_parts(
            section, name, dtype, [(*height, n) for n in take_counts(section, counts, codec.dim, 0, most)]
        )

    limits, is_circular = take(section, "limits", "<f8", codec.dim, 4), take(section, "is_circular", "|b1", codec.dim)
    require(not np.isnan(limits).any(), "'limits' holds NaN")
    steps, shares = (take_parts(section, name, "<f8", [(codec.dim, 2)])[0].tolist() for name in ("steps", "shares"))
    listed, states = (
        ragged("listed", "n_listed", MAX_LEVELS + 1, 3),
        ragged("states", "n_listed", MAX_LEVELS + 1, dtype="<i8"),
    )
    heaps, scores, margins = ragged("heaps", "n_heaps", MOST_HEAPS, 2), ragged("scores", "n_knots", _MOST_KNOTS, 3), []
    decimals = take_counts(section, "decimals", codec.dim, 0, MOST_DECIMALS)
    least_common = take(section, "least_common", "<f8", codec.dim)
    for index, (low, high, floor, least) in enumerate(limits.tolist()):
        (step, origin), name = steps[index], codec.names[index] if codec.names else None
        require(states[index].max(initial=0) < MOST_STATES, "a column has too many states")
        margin = Margin(
            Column(name, low=low, high=high, step=step, is_circular=bool(is_circular[index])), origin,
            codec.kinds[index] == "category", Listed(listed[index][0], states[index], *listed[index][1:]),
            shares[index][0], shares[index][1], _scores(scores[index]), heaps[index], floor, least,
            int(decimals[index]), float(least_common[index]),
        )  # fmt: skip
        _check(margin, codec.n_levels[index])
        margins.append(margin)
    return tuple(margins)
