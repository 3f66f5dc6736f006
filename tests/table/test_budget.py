"""Held-out rows spend a fit's budget: on inputs, on larger networks, and on orders."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from threadpoolctl import threadpool_info, threadpool_limits

import fastbode
from fastbode._core.blas import serial_blas
from fastbode._table.fitting import racing, recipe
from fastbode_kernels.table_seam import sources


def first_networks(model):
    """Each column's largest, and the columns that it reads."""
    (ordering,), found = model._model.orders, {}
    for expert in sorted(ordering.networks, key=lambda own: len(own.stages[0].network.weights)):
        read = np.searchsorted(ordering.encoder.starts, sources(network := expert.stages[0].network), "right") - 1
        read = read[read < len(ordering.order)]  # the others belong to one transform
        found[ordering.order[expert.rank]] = network, [ordering.order[rank] for rank in read]
    return found


def test_only_a_conditional_with_much_to_learn_grows():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(9000, 4))
    rows[:, 3] = np.sin(4 * rows[:, 0]) * np.cos(3 * rows[:, 1]) + rows[:, 3] / 50
    widths = {i: tuple(own.widths[1:-1]) for i, (own, _) in first_networks(fastbode.fit(rows, random_state=0)).items()}
    small, *_, large = (size.hidden for size in recipe._SMOOTH_SIZES)
    assert widths == {0: small, 1: small, 2: small, 3: large}


def test_a_conditional_of_a_wide_table_reads_a_few_inputs_that_matter():
    rows = np.random.default_rng(0).normal(size=(2500, 60))
    rows[:, -1] = np.abs(rows[:, 17]) + rows[:, -1] / 10
    model = fastbode.fit(rows[:2000], random_state=0)
    assert max(network.widths[0] for network, _ in first_networks(model).values()) < 118  # the last one's candidates
    assert 17 in first_networks(model)[59][1]
    assert np.mean(np.abs(model.predict(rows[2000:], 59).mean() - np.abs(rows[2000:, 17]))) < 0.05


def test_every_level_of_a_telling_column_informs_a_row():
    rng = np.random.default_rng(0)
    product, prices = np.repeat(np.arange(1500), 20), rng.normal(size=1500)
    table = pd.DataFrame({"product": [f"p{i}" for i in product], "price": prices[product] + rng.normal(0, 0.1, 30_000)})
    model = fastbode.fit(table, groups=np.arange(len(table)), random_state=0)
    errors = np.abs(model.predict(table[::20], "price").mean() - prices)
    assert np.quantile(errors, 0.95) < 0.15 and np.ptp(errors.reshape(3, -1).mean(axis=1)) < 0.01
    marginal, asked = model._model.marginals[0], pd.DataFrame({"price": [prices.max()]})
    assert marginal.n_states < 1500 < marginal.n_levels
    # Any product can be told from its price, too.
    found, rows = model.predict(asked, "product"), table[::20].assign(price=prices.max())
    wanted = pd.Series(np.exp(model.logpdf(rows)), rows["product"])
    assert_allclose(found.probabilities[0], (wanted / wanted.sum())[list(found.levels)], atol=1e-4)


@pytest.mark.parametrize(("effort", "wanted"), [(0.25, 1), (1, 2), (4, 4)])
def test_effort_says_how_many_orders_race_where_they_are_alike(monkeypatch, effort, wanted):
    rng, raced, start = np.random.default_rng(0), [], racing.Networks
    table = pd.DataFrame({name: rng.choice(list("abc"), 3000) for name in "vwxy"} | {"z": rng.normal(size=3000)})
    monkeypatch.setattr(racing, "Networks", lambda *given: raced.append(given[2]) or start(*given))
    model = fastbode.fit(table, effort=effort, random_state=0)
    assert (len(raced), len(model._model.orders)) == (wanted, 1)


def counts():
    return {own["num_threads"] for own in threadpool_info() if own["user_api"] == "blas"}


@pytest.mark.parametrize("fit", [fastbode.fit, fastbode.BoostedDensity(0).fit], ids=["table", "joint"])
def test_blas_adds_no_threads_to_a_fit(fit, monkeypatch):
    seen, cholesky = [], np.linalg.cholesky

    def watched(matrix):
        seen.append(seen[0] if seen else counts())
        return cholesky(matrix)

    monkeypatch.setattr(np.linalg, "cholesky", watched)
    with threadpool_limits(2, "blas"):
        fit(np.random.default_rng(0).normal(size=(100, 2)))
    assert 1 in seen[0]


def test_the_last_of_overlapping_fits_gives_blas_its_threads_back():
    with threadpool_limits(2, "blas"):
        first, second = serial_blas(), serial_blas()
        first.__enter__(), second.__enter__(), first.__exit__(None, None, None)
        assert 1 in counts()
        second.__exit__(None, None, None)
        assert counts() == {2}
