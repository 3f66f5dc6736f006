"""Formulas that a few rows suggest: copies, arithmetic on two columns, weighted sums and lookups."""

import itertools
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
_MOST_NEW = 0.1  # of the rows. With more, the column's network must learn what those with a new key have.
_AGREEMENT = 0.97  # of the rows

Candidate: TypeAlias = tuple[int, Formula]  # and its column
Allowed: TypeAlias = Sequence[NDArray[Any] | None]  # each column's values that may be stored, or None for all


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


def _are_explained(errors: Doubles, roundings: Doubles, step: float, noise: float) -> bool:
    """By the terms' rounding, with or without the column's own to this step. Those of a close fit are neither."""
    found, own, theirs = np.square(errors).mean(), step**2 / 12, np.square(roundings).sum(axis=0).mean() / 3
    allowance, most = 1.1 + 3 / np.sqrt(len(errors)), 0.501 * step + roundings.sum(axis=0)
    is_within = found <= allowance * (theirs + own) or (np.abs(errors) <= most).all()  # many halves miss by more
    return bool(found <= allowance * theirs + noise**2 or (found > own / 2 and is_within))


def _exact_sum(terms: list[Term], rows: Doubles, column: int, units: Doubles, steps: Doubles) -> Formula | None:
    """If those terms give most rows, up to the rounding of the column and of the terms."""
    design, y, unit = np.transpose([term.values(rows) for term in terms]), rows[:, column], units[column]
    usable = np.flatnonzero((np.abs(np.c_[design, y]) < 1e100).all(axis=1))
    if len(usable) < len(terms) + _FEWEST_FOR_SUMS:
        return None
    weights, is_kept, error = _trimmed(design[usable], y[usable], unit)
    rows, design, y = (own[usable[is_kept]] for own in (rows, design, y))
    if error > min((1 + MOST_SLACK) * unit, 0.05 * y.std()) or len(y) < len(terms) + LEAST_HITS:
        return None
    is_needed, allowed = np.ones(len(terms), bool), 2 * _misfit(design, y) + (1e-3 * unit) ** 2
    for place in np.argsort(np.abs(weights[:-1]) * design.std(axis=0))[:-1].tolist():
        is_needed[place] = _misfit(design[:, is_needed & (np.arange(len(terms)) != place)], y) > allowed
    *simple, constant = _simplest(design[:, is_needed], y, unit).tolist()
    needed = (term._replace(weight=w) for term, w in zip(itertools.compress(terms, is_needed), simple, strict=True))
    formula = Formula(tuple(sorted(needed, key=lambda term: term.column)), constant)
    roundings = formula.roundings(rows, units * (steps != 1))  # whole numbers are exact
    # Several weights can be fitted to within half a step of the rows that suit them, so they must suit nearly all.
    step = unit * (len(simple) == 1 or is_kept.mean() > _AGREEMENT)
    noise = 2e-4 * unit + 1e-7 * np.abs(y).max() * (unit != 1)
    is_explained = not steps[column] or _are_explained(formula.values(rows) - y, roundings, step, noise)
    return formula if is_explained and error <= unit + roundings.sum(axis=0).max() else None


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


def correlations(x: Doubles) -> Doubles:
    """Each pair's are of the rows that have both."""
    is_known = (x == x).astype(float)
    z = np.nan_to_num(x - np.nansum(x, axis=0) / np.maximum(is_known.sum(axis=0), 1))
    z /= np.abs(z).max(axis=0) + 1e-300
    squares = np.square(z).T @ is_known + 1e-300
    return np.asarray(z.T @ z / np.sqrt(squares) / np.sqrt(squares.T))


def sums(
    rows: Doubles, columns: Sequence[int], sizes: Sequence[int], units: Doubles, steps: Doubles
) -> Iterator[Candidate]:
    """Of columns, and of the logs and squares of the `sizes` among them, which have a true zero."""
    rows, dim = rows[:_SOME_ROWS], len(columns)
    terms = [Term(shape, 1.0, column, column) for shape in (PLAIN, LOG, SQUARE) for column in columns]
    every = np.clip(np.transpose([term.values(rows) for term in terms]), -1e100, 1e100)
    is_known = every == every
    gram, owners = correlations(every), np.arange(len(terms)) % dim
    favours = np.repeat([_PLAIN_FAVOUR, 1, 1], dim) * (is_known.sum(axis=0) >= 0.9 * is_known[:, owners].sum(axis=0))
    favours[dim:] *= np.tile(np.isin(columns, sizes), 2)
    is_whole = is_known[:, :dim].all(axis=1)
    tried = [*_dependent(correlations(every[is_whole, :dim]))] if is_whole.sum() >= dim + LEAST_HITS else []
    for target in range(dim):
        chosen, left = _forward(gram, target, favours * (owners != target))
        is_clean = is_known[:, [target, *chosen]].all()
        tried += [(target, chosen)] * (left < (0.03 if is_clean else 0.15))
    for target, chosen in tried:
        if chosen and (formula := _exact_sum([terms[at] for at in chosen], rows, columns[target], units, steps)):
            yield columns[target], formula


def scaled_products(rows: Doubles, sizes: Sequence[int], units: Doubles, steps: Doubles) -> Iterator[Candidate]:
    """Products and ratios times a constant, which drops out of the logs' changes from row to row."""
    with np.errstate(all="ignore"):
        changes = np.diff(np.log(np.abs(rows[:_FEW_ROWS, list(sizes)])), axis=0)
    is_known = np.isfinite(changes)
    changes = np.where(is_known, changes, 0.0)
    for target, column in enumerate(sizes):
        y, x, has = changes[:, [target]], changes * is_known[:, [target]], 1.0 * (is_known & is_known[:, [target]])
        has[:, target], x[:, target] = 0, 0
        rest, whole = (y - x) * has, (y**2 * has).T @ has
        squares, cross = np.square(rest).T @ has + has.T @ np.square(x), 2 * rest.T @ x
        is_possible = (has.T @ has >= LEAST_HITS) & (whole > 0) & ~np.eye(len(sizes), dtype=bool)
        left = np.where(is_possible, np.array([squares - cross, squares + cross]) / (whole + 1e-100), np.inf)
        is_ratio, first, second = map(int, np.unravel_index(left.argmin(), left.shape))
        term = Term(OVER if is_ratio else TIMES, 1.0, sizes[first], sizes[second])
        if left.min() < 0.03 and (formula := _exact_sum([term], rows[:_SOME_ROWS], column, units, steps)):
            yield column, formula


def _entries(rows: Doubles, columns: list[int], allowed: Allowed, fewest: int) -> Doubles:
    """[2, key]: each key's commonest value, if so many rows have it."""
    pairs = rows[:, columns]
    pairs, counts = np.unique(pairs[~np.isnan(pairs).any(axis=1)], axis=0, return_counts=True)
    is_kept = counts >= fewest
    for own, values in zip(pairs.T, (allowed[column] for column in columns), strict=True):
        is_kept &= values is None or np.isin(own, values)
    pairs = pairs[is_kept][np.argsort(-counts[is_kept], kind="stable")]
    return pairs[np.unique(pairs[:, 0], return_index=True)[1]].T.copy()


def lookup(rows: Doubles, target: int, key: int, allowed: Allowed) -> Formula | None:
    """Without the keys of one row, which prove nothing."""
    entries = _entries(rows, [key, target], allowed, 2)
    return Formula((Term(LOOKUP, 1.0, key, key, entries),)) if entries.shape[1] > 2 else None


def completed(formula: Formula, rows: Doubles, target: int, allowed: Allowed) -> Formula:
    """A lookup that has been borne out, with every key of these rows, unless many fresh rows will have new ones."""
    if (term := formula.terms[0]).shape != LOOKUP or np.isnan(term.values(rows)).mean() > _MOST_NEW:
        return formula
    entries = np.c_[term.entries, _entries(rows, [term.column, target], allowed, 1)]
    return formula._replace(terms=(term._replace(entries=entries[:, np.unique(entries[0], return_index=True)[1]]),))
