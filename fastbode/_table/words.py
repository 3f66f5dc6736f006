"""A model's rules in plain words."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from fastbode_kernels.models.table.layout import LOG, LOOKUP, OVER, PLAIN, SQUARE, TIMES

from .._data.codec import Codec
from .model.marginals import Marginal
from .model.rules import Formula

_SHAPES = {PLAIN: "{0}", LOG: "log({0})", SQUARE: "{0}^2", TIMES: "{0} * {1}", OVER: "{0} / {1}"}


def shown(value: object) -> str:
    if isinstance(value, np.timedelta64):
        return str(value.astype("m8[us]").item()).removesuffix(", 0:00:00")
    if isinstance(value, str):
        return repr(str(value))
    return f"{value:.12g}" if isinstance(value, float) else str(value).removesuffix("T00:00:00")


def _sum(formula: Formula, names: Sequence[str], constant: float) -> str:
    parts = [
        (term.weight, _SHAPES[term.shape].format(names[term.column], names[term.second])) for term in formula.terms
    ]
    parts = sorted(parts + [(constant, "")] * bool(constant), key=lambda part: part[0] < 0)
    factors = [[f"{abs(weight):.7g}"] * (abs(weight) != 1 or not text) + [text] * bool(text) for weight, text in parts]
    signed = (
        f"{'-' if weight < 0 else '+'} {' * '.join(own)}" for (weight, _), own in zip(parts, factors, strict=True)
    )
    return " ".join(signed).removeprefix("+ ")


def _formula(codec: Codec, marginal: Marginal, column: int, formula: Formula, names: Sequence[str]) -> str:
    if formula.terms[0].shape == LOOKUP:
        text = f"{names[column]} is fixed by {names[formula.terms[0].column]}"
    else:
        # A time counts from an origin of its own, which is no part of the rule.
        zeros = [origin / unit for unit, origin in (field.axis() for field in codec.fields)]
        moved = zeros[column] - sum(term.weight * zeros[term.column] for term in formula.terms)
        constant = round(formula.constant + moved, 3) if moved else formula.constant
        text = f"{names[column]} = {_sum(formula, names, constant)}"
    share = float(sum(own.share for own in formula.alike(marginal.formulas)) / (1 - marginal.gap_share))
    is_whole = formula.is_certain and (formula.terms[0].shape != LOOKUP or marginal.ruled_share > 0.99)  # or lacks keys
    part = f", in {'another ' * (formula is not marginal.formulas[0])}{np.clip(share, 0.01, 0.99):.0%} of rows"
    return text + ", up to rounding" * bool(formula.slack) + part * (not is_whole)


def rules_of(codec: Codec, marginals: Sequence[Marginal]) -> Iterator[str]:
    names = [str(key) if codec.names else f"x{key}" for key in codec.keys]
    for column, (name, marginal) in enumerate(zip(names, marginals, strict=True)):
        # As they were found, and not moved to the nearest cell.
        step = marginal.column.step
        least = 0.0 if 0 < marginal.least <= step and marginal.least != 1 else marginal.least
        support = min(marginal.support[0], least), max(marginal.support[1], marginal.most)
        ends = zip(support, (marginal.column.low, marginal.column.high), (least, marginal.most), strict=True)
        low, high = (
            shown(codec.cells(column, end)[()]) if math.isfinite(found) and found != given else ""
            for end, given, found in ends
        )
        if (low or high) and not marginal.is_given:
            yield f"{low} <= {name} <= {high}" if low and high else f"{name} >= {low}" if low else f"{name} <= {high}"
        for other, is_upper, *_ in marginal.orders:
            if is_upper or marginals[other].is_given:
                yield f"{name} <= {names[other]}" if is_upper else f"{names[other]} <= {name}"
        if marginal.pattern.period and not marginal.is_given:
            yield f"{name} {marginal.pattern.words}"
        for formula in marginal.formulas:
            if formula is formula.alike(marginal.formulas)[0]:
                yield _formula(codec, marginal, column, formula, names)
