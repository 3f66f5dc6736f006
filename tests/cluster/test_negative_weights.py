import numpy as np
import pytest

import fastbode.dask as fd
from fastbode import BoostedDensity
from fastbode._data.rows import data
from fastbode.estimators import TableEstimator
from tests.subtracted import shortfall, subtracted

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")

ESTIMATORS = pytest.mark.parametrize(
    "make",
    [lambda: BoostedDensity(0, random_state=0), lambda: TableEstimator(effort=0.1, random_state=0)],
    ids=["joint", "table"],
)


def fit(estimator, rows, weights):
    """Sorted by weight, so that whole partitions are negative. One is empty."""
    order, chunks = np.argsort(weights, kind="stable"), (500, 0, len(rows) // 2 - 500, len(rows) // 2)
    with dask.config.set(scheduler="synchronous"):
        return fd.fit(estimator, da.from_array(rows[order], (chunks, -1)), weights[order]).density_


@ESTIMATORS
def test_a_small_collection_gets_the_fit_that_it_would_in_memory(make):
    rows, weights = subtracted(600)
    order = np.argsort(weights, kind="stable")
    expected = make().fit(rows[order], sample_weight=weights[order]).density_
    np.testing.assert_array_equal(fit(make(), rows, weights).logpdf(rows), expected.logpdf(rows))


@ESTIMATORS
def test_a_large_collection_is_cancelled_where_it_lies(make, monkeypatch):
    monkeypatch.setattr(data, "_MOST_ROWS", 8000)
    assert shortfall(fit(make(), *subtracted(20_000))) < 0.06


@ESTIMATORS
def test_the_total_is_that_of_all_partitions(make):
    rows, weights = subtracted(400)
    with pytest.raises(ValueError, match=r"total of sample_weight must be positive, .* to -400$"):
        fit(make(), rows, -weights)
