"""Whole rows of default fits against the NumPy reference, on each target. `tests/cuda` has the GPU's."""

import functools
import itertools

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from fastbode import embed
from fastbode._table.density import parts_of

from ..embed.test_c import batch, library
from ..embed.test_table import scores
from .whole_rows import TABLES, check_gradients, check_scores, fitted, some_rows


@functools.cache
def in_c(name):
    return library(fitted(name), "-O0")


def scorer(name, target):
    density = fitted(name)
    return {
        "tiles": lambda rows: density._device.score(parts_of(density).model.packed, rows),
        "njit": lambda rows: scores(embed.pack(density), rows),
        "C": lambda rows: [in_c(name).model_logpdf(row) for row in rows],
        "C tiles": lambda rows: batch(in_c(name), rows),
    }[target]


@pytest.mark.parametrize("target", ["tiles", "njit", "C", "C tiles"])
@pytest.mark.parametrize("name", TABLES)
@settings(max_examples=3)
@given(n_rows=st.integers(30, 150), seed=st.integers(1, 10**6))
def test_scores(name, target, n_rows, seed):
    check_scores(name, scorer(name, target), some_rows(name, n_rows, seed))


@pytest.mark.parametrize("target", ["tiles", "njit", "C"])
@pytest.mark.parametrize("name", ["real", "ranges", "given", "small"])
def test_gradients(name, target):
    def one_by_one(rows):
        function = in_c(name).model_grad_logpdf if target == "C" else functools.partial(embed.grad_logpdf, packed)
        for row in (out := rows.copy()):
            function(row, row)
        return out

    packed = embed.pack(fitted(name))
    check_gradients(name, fitted(name).grad_logpdf if target == "tiles" else one_by_one, some_rows(name, 100, 1))


@pytest.mark.parametrize("name", ["customers", "invoices", "given", "small"])
def test_a_columns_values_score_as_whole_rows_do(name):
    density, rows = fitted(name), some_rows(name, 40, 1)
    model = parts_of(density).model
    for column, size in zip(range(density.dim), itertools.cycle([1, 5, 40])):
        many, values = np.repeat(rows[:size], 7, axis=0), np.tile(rows[-7:, column], (size, 1))
        many[:, column] = values.ravel()
        found = np.logaddexp.reduce(model.along(density._device, rows[:size], column, values))
        assert_allclose(found.ravel(), density._device.score(model.packed, many), atol=1e-6)


def test_the_fits_have_every_part():
    models = [parts_of(fitted(name)).model for name in TABLES]
    marginals, orders = (
        [own for each in models for own in each.marginals],
        [own for each in models for own in each.orders],
    )
    experts = [expert for ordering in orders for expert in ordering.networks]
    assert any(len(model.orders) > 1 for model in models)
    assert any(own.spikes.size for own in marginals) and any(np.isfinite(own.floor) for own in marginals)
    assert any(own.state_scores is not None for own in marginals) and any(own.withheld_state >= 0 for own in marginals)
    assert all(any(getattr(own, part) for own in marginals) for part in ("orders", "formulas"))
    assert any(own.pattern.period for own in marginals) and any(np.isfinite(own.most) for own in marginals)
    assert any(own.n_rounds for own in experts) and any(stage.gathers for own in experts for stage in own.stages)
    assert (
        {own.transform for own in experts}
        == {own.transform for ordering in orders for own in ordering.mixtures}
        == {0, 1}
    )
    assert any(ordering.encoder.marginals[own.dim - 1].has_cells for ordering in orders for own in ordering.mixtures)


@pytest.mark.parametrize("name", ["credit", "customers", "odd"])
def test_a_lone_row_in_any_form_scores_as_in_its_table(name):
    density, table = fitted(name), TABLES[name][0](25, 1)
    for place, wanted in enumerate(density.logpdf(table)):
        frame = table[place : place + 1]
        forms = frame, frame[frame.columns[::-1]].assign(spare="x"), pl.from_pandas(frame), table.iloc[place]
        for row in (*forms, table.iloc[place].to_dict()):
            assert density.logpdf(row) == pytest.approx(wanted, abs=2e-4)
