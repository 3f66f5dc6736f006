"""Give a table's marginals their formulas and orders."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from fastbode_kernels.layout import Doubles
from fastbode_kernels.models.table.layout import LOG, LOOKUP, OVER

from ..._data.rows.mixed import Mixed
from ..._data.rows.validation import check_spread, dependent_columns
from ..model.marginals import Marginal
from ..model.rules import Formula, Limit
from .formulas import find_formulas
from .limits import find_orders


def _ruled(marginal: Marginal, column: int, formulas: list[Formula], orders: list[Limit], rows: Doubles) -> Marginal:
    """With the share of the rows that each formula gives, and that each state keeps."""
    if not formulas:
        return dataclasses.replace(marginal, orders=tuple(orders)) if orders else marginal
    x = rows[:, column]
    is_open, shared = np.ones(len(x), bool), []
    for formula in formulas:
        is_given = marginal.gives(formula, x, rows)
        share = max(int((is_open & is_given).sum()), 1) / len(x)
        is_kept = np.any([marginal.gives(own, x, rows) for own in formula.alike(formulas)], axis=0)
        shared.append(
            formula._replace(share=share, is_certain=bool(is_kept[np.isfinite(x + formula.values(rows))].all()))
        )
        is_open &= ~is_given
    unruled = np.bincount(marginal.states_of(x[is_open]), minlength=marginal.n_states) / len(x)
    return dataclasses.replace(marginal, orders=tuple(orders), formulas=tuple(shared), unruled=unruled)


def _without_zero(marginal: Marginal) -> Marginal:
    """For a column that a formula divides by, or takes the log of."""
    if not marginal.has_cells or marginal.support[0] != 0 or 0 in marginal.listed.values:
        return marginal
    return dataclasses.replace(marginal, least=marginal.column.step, floor=marginal.floor + 1)


def _with_consequences(marginals: list[Marginal], rows: Doubles) -> None:
    """Keep the inputs of certain formulas to where those have a value. Given inputs leave a result no limits."""
    certain = [(i, formula) for i, own in enumerate(marginals) for formula in own.formulas if formula.is_certain]
    for column, formula in certain:
        if formula.terms[0].shape != LOOKUP and all(marginals[i].is_given for i in formula.inputs):
            marginals[column] = dataclasses.replace(marginals[column], least=-np.inf, most=np.inf, floor=-np.inf)
        for term in formula.terms:
            if (
                term.shape in (LOG, OVER)
                and np.nanmin(rows[:, term.second]) > 0
                and not marginals[term.second].is_given
            ):
                marginals[term.second] = _without_zero(marginals[term.second])


def _check_real_columns(rows: Doubles, mixed: Mixed, marginals: Sequence[Marginal]) -> None:
    """Refuse a real column that is a linear function of others, if too few rows show it for a formula."""
    is_real = [own.has_number and not (own.column.step or own.is_given or len(own.listed.values)) for own in marginals]
    columns = [i for i, own in enumerate(marginals) if own.has_number and own.gap_share < 0.1 and not own.formulas]
    rows = rows[~np.isnan(rows[:, columns]).any(axis=1)]
    columns = [column for column in columns if len(rows) > len(columns) and np.ptp(rows[:, column])]
    while any(is_real[i] for i in columns) and (
        culprits := dependent_columns(rows[:, columns], mixed.schema.select(columns))
    ):
        if any(is_real[columns[index]] for index in culprits):
            check_spread(rows[:, columns], mixed.schema.select(columns))
        del columns[culprits[-1]]


def with_relations(marginals: Sequence[Marginal], mixed: Mixed, rng: "np.random.Generator") -> tuple[Marginal, ...]:
    training, held_out = (rng.permutation(sample.evened(rng)) for sample in (mixed.training, mixed.held_out))
    takes_partial = [not own.is_smooth or is_tied for own, is_tied in zip(marginals, mixed.may_tie, strict=True)]
    formulas = find_formulas(marginals, mixed.recordings, mixed.codec.fields, training, held_out, takes_partial)
    # A printed step, such as 3.33 for a third of ten, is too rough to compare two cells on.
    columns = [
        column
        for column, (own, recording) in enumerate(zip(marginals, mixed.recordings, strict=True))
        if not (own.is_category or own.column.is_circular or recording.printing)
        and (own.has_number or own.n_states > 2)
    ]
    orders = find_orders(np.r_[mixed.training.rows, mixed.held_out.rows], columns, mixed.codec.fields)
    rows = np.r_[training, held_out]
    ruled = [_ruled(own, i, formulas.get(i, []), orders.get(i, []), rows) for i, own in enumerate(marginals)]
    _with_consequences(ruled, rows)
    _check_real_columns(np.r_[mixed.training.rows, mixed.held_out.rows], mixed, ruled)
    return tuple(dataclasses.replace(own, orders=()) if own.is_given else own for own in ruled)
