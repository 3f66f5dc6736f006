"""Formulas that a few rows suggest: copies, arithmetic on two columns, weighted sums and lookups."""

from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fastbode_kernels.layout import Doubles
from fastbode_kernels.models.table.layout import LOG, LOOKUP, OVER, PLAIN, SQUARE, TIMES

from ..model.rules import MOST_SLACK, Formula, Term

LEAST_HITS = 20
_FEW_ROWS, _SOME_ROWS, _FEWEST_FOR_SUMS = 64, 400, 30
_MOST_EACH = 6  # copies, and sums or products, for one column
_MOST_MATCHES = 700  # with one cell, which otherwise tells too little for its time
_MOST_TERMS = 8  # that are chosen one by one
_PLAIN_FAVOUR = 1.3
_AGREEMENT = 0.97  # of the rows that share a key

Candidate: TypeAlias = tuple[int, Formula]  # and its column


def plain(column: int, weight: float = 1.0) -> Term:
    return Term(PLAIN, weight, column, column)


def copies(rows: Doubles, columns: Sequence[int], units: Doubles) -> Iterator[Candidate]:
    """`units` are each column's step, or for a real one twice its tolerance."""
    x = np.ascontiguousarray(rows[:_SOME_ROWS, list(columns)].T)
    for place, (column, y) in enumerate(zip(columns, x, strict=True)):
        same, lucky = ((np.abs(x - own) < units[column] / 2).sum(axis=1) for own in (y, np.roll(y, 1)))
        excess = (same - 1.3 * lucky) * (np.arange(len(x)) != place)
        for other in np.argsort(-excess, kind="stable")[:_MOST_EACH].tolist():
            if excess[other] >= LEAST_HITS * len(y) / len(rows) + 2:
                yield column, Formula((plain(columns[other]),))


def _operation(sign: int, first: int, second: int) -> Formula:
    if sign < 2:
        return Formula((plain(first), plain(second, -1.0 if sign else 1.0)))
    return Formula((Term(TIMES if sign == 2 else OVER, 1.0, first, second),))


@np.errstate(all="ignore")
def _results(row: Doubles) -> Doubles:
    return np.ravel([row[:, None] + row, row[:, None] - row, row[:, None] * row, row[:, None] / row])


def arithmetic(rows: Doubles, columns: Sequence[int], units: Doubles) -> Iterator[Candidate]:
    """Each row's results are sorted once, so the work grows with the pairs and the matches, not with the triples."""
    x, dim, near = rows[:_FEW_ROWS, list(columns)], len(columns), 0.51 * units[list(columns)]
    ties = (x[:, None] == x).sum(axis=1)
    is_telling = (ties == 1) | ((ties < ties.max(axis=0)) & (ties < len(x) / 5))  # a common value proves little
    is_telling &= ties > 0
    is_wanted = np.array([np.tri(dim, k=-1).T, 1 - np.eye(dim)] * 2, bool).ravel()
    codes, matches = np.flatnonzero(is_wanted), []
    for row, counts in zip(x, is_telling, strict=True):
        results = _results(row)[codes]
        results = results[order := np.argsort(results)]
        firsts, lasts = np.searchsorted(results, [row - near, row + near])
        counts &= lasts - firsts <= _MOST_MATCHES
        targets = np.repeat(np.arange(dim), sizes := (lasts - firsts) * counts)
        found = codes[order[np.arange(len(targets)) + np.repeat(firsts - np.cumsum(sizes) + sizes, sizes)]]
        operands = row[[found // dim % dim, found % dim]]
        is_copy = (np.abs(operands - row[targets]) < near[targets]).any(axis=0)  # as adding 0 is
        matches.append((targets * len(is_wanted) + found)[~is_copy])
    least = np.maximum(6, np.minimum(0.85 * is_telling.sum(axis=0), 2 + 4 * (ties * is_telling).max(axis=0)))
    found, counts = np.unique(np.concatenate(matches), return_counts=True)
    targets, signs, firsts, seconds = np.unravel_index(found, (dim, 4, dim, dim))
    for target in np.unique(targets[counts >= least[targets]]).tolist():
        own = np.flatnonzero((targets == target) & (counts >= least[target]))
        for at in own[np.argsort(-counts[own], kind="stable")[:_MOST_EACH]].tolist():
            yield columns[target], _operation(int(signs[at]), columns[firsts[at]], columns[seconds[at]])


def _solved(design: Doubles, y: Doubles) -> Doubles:
    """Least squares, with a constant last."""
    centres, scales = design.mean(axis=0), design.std(axis=0) + 1e-300
    weights = np.linalg.lstsq((design - centres) / scales, y - y.mean(), rcond=1e-12)[0] / scales
    return np.append(weights, y.mean() - weights @ centres)


def _misfit(design: Doubles, y: Doubles) -> float:
    weights = _solved(design, y)
    return float(np.square(design @ weights[:-1] + weights[-1] - y).mean())


def _trimmed(design: Doubles, y: Doubles, unit: float) -> tuple[Doubles, NDArray[np.bool_], float]:
    """The weights that suit most rows; those rows; and their largest error."""
    is_kept, error = np.ones(len(y), bool), np.inf
    for _ in range(6):
        weights = _solved(design[is_kept], y[is_kept])
        errors = np.abs(design @ weights[:-1] + weights[-1] - y)
        is_kept = errors <= max(3 * np.partition(errors, len(y) * 7 // 10)[len(y) * 7 // 10], unit)
        error, before = errors[is_kept].max(), error
        if is_kept.all() or error > 0.7 * before:
            break
    return weights, is_kept, error


def _simplest(design: Doubles, y: Doubles, unit: float) -> Doubles:
    """The weights with the fewest digits that miss by about as little as any."""
    weights, found = _solved(design, y), []
    for digits in (1, 2, 3, 4, 6, 8, 17):
        own = np.array([float(f"{weight:.{digits}g}") for weight in weights[:-1]])
        offset = (rest := y - design @ own).mean()
        for constant in (0.0, *(float(f"{offset:.{more}g}") for more in (1, 2, 3, 4, 6, 17))):
            found.append((np.square(rest - constant).mean(), np.append(own, constant)))
    allowed = 1.15 * found[-1][0] + (1e-13 * np.abs(y).max()) ** 2 + (1e-4 * unit) ** 2
    return next(own for error, own in found if error <= allowed)


def _exact_sum(terms: list[Term], design: Doubles, y: Doubles, unit: float, steps: Doubles) -> Formula | None:
    """If those terms give most rows, up to the rounding of the column and of the terms."""
    weights, is_kept, error = _trimmed(design, y, unit)
    rounding = sum(abs(w) * steps[term.column] for w, term in zip(weights, terms, strict=False) if term.shape == PLAIN)
    design, y = design[is_kept], y[is_kept]
    if (
        error > unit + min(rounding / 2, MOST_SLACK * unit)
        or error > 0.05 * y.std()
        or len(y) < len(terms) + LEAST_HITS
    ):
        return None
    is_needed, allowed = np.ones(len(terms), bool), 2 * _misfit(design, y) + (1e-3 * unit) ** 2
    for place in np.argsort(np.abs(weights[:-1]) * design.std(axis=0))[:-1].tolist():
        is_needed[place] = _misfit(design[:, is_needed & (np.arange(len(terms)) != place)], y) > allowed
    *simple, constant = _simplest(design[:, is_needed], y, unit).tolist()
    needed = [term for term, is_own in zip(terms, is_needed, strict=True) if is_own]
    return Formula(
        tuple(
            sorted(
                (term._replace(weight=w) for term, w in zip(needed, simple, strict=True)), key=lambda term: term.column
            )
        ),
        constant,
    )


def _forward(gram: Doubles, target: int, favours: Doubles) -> tuple[list[int], float]:
    """The terms that explain most of the target, one by one; and the share of its variance that they leave."""
    basis, left, sizes, chosen = np.zeros((0, len(gram))), gram[target].copy(), np.diag(gram).copy(), list[int]()
    while len(chosen) < _MOST_TERMS and left[target] > 1e-13:
        gains = left**2 / np.maximum(sizes, 1e-9) * (sizes > 1e-9)
        if gains[best := int((gains * favours).argmax())] * favours[best] < 0.1 * left[target]:
            break
        direction = (gram[best] - basis[:, best] @ basis) / np.sqrt(sizes[best])
        left, sizes = left - direction * direction[target], sizes - direction**2
        basis, chosen = np.r_[basis, direction[None]], [*chosen, best]
    return chosen, float(left[target])


def _dependent(gram: Doubles) -> Iterator[tuple[int, list[int]]]:
    """Columns that are all but a sum of any number of earlier ones, with those."""
    used: list[int] = []
    for column in range(len(gram)):
        weights = np.linalg.solve(gram[np.ix_(used, used)], gram[used, column])
        if (left := gram[column, column] - weights @ gram[used, column]) > 1e-3:
            used.append(column)
        elif own := [other for other, weight in zip(used, weights, strict=True) if weight**2 > max(left, 1e-14)]:
            yield column, own


def _correlations(x: Doubles) -> Doubles:
    """Each pair's are of the rows that have both."""
    is_known = (x == x).astype(float)
    z = np.nan_to_num(x - np.nansum(x, axis=0) / np.maximum(is_known.sum(axis=0), 1))
    z /= np.abs(z).max(axis=0) + 1e-300
    squares = np.square(z).T @ is_known + 1e-300
    return np.asarray(z.T @ z / np.sqrt(squares) / np.sqrt(squares.T))


def sums(rows: Doubles, columns: Sequence[int], units: Doubles, steps: Doubles) -> Iterator[Candidate]:
    """Of columns, their logs and their squares."""
    rows, dim = rows[:_SOME_ROWS], len(columns)
    terms = [Term(shape, 1.0, column, column) for shape in (PLAIN, LOG, SQUARE) for column in columns]
    every = np.clip(np.transpose([term.values(rows) for term in terms]), -1e100, 1e100)
    is_known = every == every
    gram, owners = _correlations(every), np.arange(len(terms)) % dim
    favours = np.repeat([_PLAIN_FAVOUR, 1, 1], dim) * (is_known.sum(axis=0) >= 0.9 * is_known[:, owners].sum(axis=0))
    is_whole = is_known[:, :dim].all(axis=1)
    tried = [*_dependent(_correlations(every[is_whole, :dim]))] if is_whole.sum() >= dim + LEAST_HITS else []
    for target in range(dim):
        chosen, left = _forward(gram, target, favours * (owners != target))
        is_clean = is_known[:, [target, *chosen]].all()
        tried += [(target, chosen)] * (left < (0.03 if is_clean else 0.15))
    for target, chosen in tried:
        usable = np.flatnonzero(is_known[:, [target, *chosen]].all(axis=1))
        if chosen and len(usable) >= len(chosen) + _FEWEST_FOR_SUMS:
            design, y = every[usable][:, chosen], every[usable, target]
            if formula := _exact_sum([terms[at] for at in chosen], design, y, units[columns[target]], steps):
                yield columns[target], formula


def lookups(rows: Doubles, keys: Sequence[int], targets: Sequence[int]) -> Iterator[tuple[int, int]]:
    """A column and a key, such that nearly every row agrees with the next one that has its key."""
    values = rows[:, list(targets)]
    for key in keys:
        order = np.argsort(rows[:, key], kind="stable")
        pairs = np.flatnonzero(np.diff(rows[order, key]) == 0)
        if len(pairs) >= max(0.5 * len(rows), LEAST_HITS):
            pairs = pairs[:: 1 + len(pairs) // _SOME_ROWS]
            changes = values[order[pairs + 1]] - values[order[pairs]]
            is_fixed = (changes == 0).sum(axis=0) > _AGREEMENT * (changes == changes).sum(axis=0)
            yield from ((targets[at], key) for at in np.flatnonzero(is_fixed).tolist() if targets[at] != key)


def lookup(rows: Doubles, target: int, key: int, allowed: Sequence[NDArray[Any] | None]) -> Formula | None:
    """Each key's commonest value, if two rows have it. `allowed` are the keys, and the values, that may be stored."""
    pairs = rows[:, [key, target]]
    pairs, counts = np.unique(pairs[~np.isnan(pairs).any(axis=1)], axis=0, return_counts=True)
    is_kept = counts > 1
    for own, values in zip(pairs.T, allowed, strict=True):
        is_kept &= values is None or np.isin(own, values)
    pairs = pairs[is_kept][np.argsort(-counts[is_kept], kind="stable")]
    entries = pairs[np.unique(pairs[:, 0], return_index=True)[1]].T.copy()
    return Formula((Term(LOOKUP, 1.0, key, key, entries),)) if entries.shape[1] > 2 else None
