"""The rules' section of a model file."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastbode_kernels.models.table.layout import LOOKUP, MOST_FORMULAS

from ..._files.sections import Section, joined, require, take, take_counts, take_parts
from .marginals import Marginal
from .rules import MOST_RUNS, MOST_SLACK, Formula, Limit, Pattern, Term

_MOST_ENTRIES, _LONGEST_WORDS = 1 << 20, 1000


def to_section(marginals: Sequence[Marginal]) -> Section:
    formulas = [formula for marginal in marginals for formula in marginal.formulas]
    terms, patterns = [term for formula in formulas for term in formula.terms], [own.pattern for own in marginals]

    def counts(parts: Any) -> np.ndarray:
        return np.array([*map(len, parts)], "<i8")

    return {
        "most": np.array([own.most for own in marginals], "<f8"),
        "n_orders": counts(own.orders for own in marginals),
        "orders": joined([own.orders for own in marginals], "<f8"),
        "periods": np.array([own.period for own in patterns], "<f8"),
        "n_runs": counts(own.starts for own in patterns),
        "runs": joined([(own.starts, own.widths) for own in patterns], "<f8"),
        "words": np.array([own.words for own in patterns], "S"),
        "n_formulas": counts(own.formulas for own in marginals),
        "unruled": joined([own.unruled for own in marginals], "<f8"),
        "formulas": joined(
            [(own.constant, own.tolerance, own.share, own.is_certain, *own.leans) for own in formulas], "<f8"
        ),
        "slacks": np.array([own.slack for own in formulas], "<i8"),
        "misses": joined([own.misses for own in formulas], "<f8"),
        "n_terms": counts(own.terms for own in formulas),
        "shapes": np.array([term.shape for term in terms], "<i8"),
        "weights": np.array([term.weight for term in terms], "<f8"),
        "columns": joined([(term.column, term.second) for term in terms], "<i8"),
        "n_entries": counts(term.entries[0] for term in terms),
        "entries": joined([term.entries for term in terms], "<f8"),
    }


def _formulas(section: Section, count: int, dim: int) -> list[Formula]:
    sizes = take_counts(section, "n_terms", count, 1, dim)
    shapes, columns = (
        take_counts(section, "shapes", sum(sizes), 0, LOOKUP),
        take_counts(section, "columns", 2 * sum(sizes), 0, dim - 1),
    )
    entries = take_parts(
        section, "entries", "<f8", [(2, n) for n in take_counts(section, "n_entries", len(shapes), 0, _MOST_ENTRIES)]
    )
    (weights,), (numbers,) = (
        take_parts(section, "weights", "<f8", [(len(shapes),)]),
        take_parts(section, "formulas", "<f8", [(count, 6)]),
    )
    terms = [*map(Term, shapes, weights.tolist(), columns[::2], columns[1::2], entries)]
    is_valid = all(
        own.weight and (own.shape == LOOKUP) == bool(own.entries.size) and (np.diff(own.entries[0]) > 0).all()
        for own in terms
    )
    misses = take_parts(
        section, "misses", "<f8", [(2 * n + 1,) for n in take_counts(section, "slacks", count, 0, MOST_SLACK)]
    )
    is_valid &= bool((numbers[:, 1:4] >= 0).all() and (np.abs(numbers[:, 4:]) == 1).all())
    require(is_valid and all((own > 0).all() for own in misses), "a formula is invalid")
    rest = iter(terms)
    return [
        Formula(tuple(itertools.islice(rest, size)), constant, tolerance, own, share, bool(is_certain), tuple(leans))
        for size, own, (constant, tolerance, share, is_certain, *leans) in zip(
            sizes, misses, numbers.tolist(), strict=True
        )
    ]


def _pattern(period: float, runs: np.ndarray, words: bytes) -> Pattern:
    starts, widths = runs
    lengths = np.diff(starts, append=period or 1)
    is_valid = (
        starts[0] == 0 and (lengths > 0).all() and (widths > 0).all() and np.isclose(lengths @ widths, period or 1)
    )
    require(is_valid and len(words) <= _LONGEST_WORDS, "a column's pattern is invalid")
    return Pattern(period, starts, widths, words.decode("ascii"))


def from_section(section: Section, marginals: Sequence[Marginal]) -> tuple[Marginal, ...]:
    dim, found = len(marginals), []
    most, (periods,) = take(section, "most", "<f8", dim).tolist(), take_parts(section, "periods", "<f8", [(dim,)])
    orders = take_parts(section, "orders", "<f8", [(n, 4) for n in take_counts(section, "n_orders", dim, 0, 16 * dim)])
    runs = take_parts(section, "runs", "<f8", [(2, n) for n in take_counts(section, "n_runs", dim, 1, MOST_RUNS)])
    counts, words = (
        take_counts(section, "n_formulas", dim, 0, MOST_FORMULAS),
        take(section, "words", "|S", dim).tolist(),
    )
    unruled = take_parts(
        section, "unruled", "<f8", [(own.n_states * bool(n),) for own, n in zip(marginals, counts, strict=True)]
    )
    formulas = iter(_formulas(section, sum(counts), dim))
    for column, marginal in enumerate(marginals):
        limits = tuple(Limit(int(other), bool(is_upper), *rest) for other, is_upper, *rest in orders[column].tolist())
        own, pattern = (
            tuple(itertools.islice(formulas, counts[column])),
            _pattern(float(periods[column]), runs[column], words[column]),
        )
        require(all(0 <= limit.column < dim and limit.column != column for limit in limits), "an order is invalid")
        require(
            most[column] >= marginal.least and (unruled[column] >= 0).all(), "a column's limits or shares are invalid"
        )
        require(
            not (marginal.column.is_circular and (own or limits)) and (marginal.has_cells or not pattern.period),
            "a column has a rule that it cannot",
        )
        found.append(
            dataclasses.replace(
                marginal, most=most[column], pattern=pattern, orders=limits, formulas=own, unruled=unruled[column]
            )
        )
    return tuple(found)
