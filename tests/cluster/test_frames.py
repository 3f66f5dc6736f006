"""Weights stay with their rows, and labels with their columns."""

import itertools

import numpy as np
import pandas as pd
import pytest

import fastbode.dask as fd
from fastbode import BoostedDensity
from fastbode.estimators import TableEstimator

dask, da, dd = map(pytest.importorskip, ("dask", "dask.array", "dask.dataframe"))

ROWS = np.random.default_rng(0).normal(size=(2000, 2))
WEIGHTED = np.c_[ROWS, np.exp(ROWS[:, 0])]  # which moves the first column's mean to 1


@pytest.fixture(autouse=True)
def in_one_thread():
    with dask.config.set(scheduler="sync"):
        yield


def joint():
    return BoostedDensity(0, base="gaussian", random_state=0)


def mean_of(estimator):
    return np.asarray(estimator.sample(4000, 0))[:, 0].mean()


def reshuffling():
    seeds = itertools.count()
    return da.from_array(WEIGHTED, (500, 3)).map_blocks(
        lambda block: np.random.default_rng(next(seeds)).permutation(block), dtype=float
    )


@pytest.mark.parametrize("estimator", [joint(), TableEstimator(effort=0.05)])
@pytest.mark.parametrize(
    "cut",
    [
        lambda array: (array[:, :2], array[:, 2]),
        lambda array: (dd.from_dask_array(array[:, :2]), dd.from_dask_array(array[:, 2])),
        lambda array: (array[:, :2], WEIGHTED[:, 2]),
        lambda array: (dd.from_dask_array(array[:, :2]), array[:, 2]),
        lambda array: (array[:, :2], dd.from_dask_array(array[:, 2])),
    ],
)
def test_weights_beside_rows_that_reshuffle_are_refused(estimator, cut):
    with pytest.raises(ValueError, match=r"changed between passes.*persist it"):
        fd.fit(estimator, *cut(reshuffling()))


def test_weights_that_are_cut_with_their_rows_are_kept():
    kept, frame = reshuffling().persist(), dd.from_dask_array(reshuffling(), ["x", "y", "w"])
    for rows, weights in [
        (kept[:, :2], kept[:, 2]),
        (frame, "w"),
        (frame[["x", "y"]], frame["w"]),
    ]:
        assert mean_of(fd.fit(joint(), rows, weights)) == pytest.approx(1, abs=0.2)


def test_a_series_of_weights_follows_its_labels():
    table = pd.DataFrame(WEIGHTED, columns=["x", "y", "w"])
    frame = dd.from_pandas(table, 4)
    for rows, weights in [
        (frame, frame["w"].map_partitions(lambda part: part[::-1])),
        (frame.repartition(npartitions=1), table["w"][::-1]),
    ]:
        assert mean_of(fd.fit(joint(), rows[["x", "y"]], weights)) == pytest.approx(1, abs=0.2)


@pytest.mark.parametrize("labels", [[2022, 2021], [1, 2]])
def test_numeric_labels_are_kept_and_matched(labels):
    table = pd.DataFrame(np.c_[ROWS[:300, 0], ROWS[:300, 1] > 0], columns=labels)
    frame, swapped = dd.from_pandas(table, 2), dd.from_pandas(table[labels[::-1]], 2)
    density = fd.fit(TableEstimator(kinds={labels[1]: "category"}, effort=0.05, random_state=0), frame).density_
    assert density.kinds == dict(zip(labels, ["real", "category"], strict=True))
    assert [*fd.rvs(density, 4).compute()] == [*fd.impute(density, frame).compute()] == labels
    for model in (density, fd.fit(joint().set_params(resolution=None), frame).density_):
        np.testing.assert_allclose(fd.logpdf(model, swapped).compute(), model.logpdf(table.to_numpy()), atol=1e-4)


def test_a_near_miss_and_a_wide_frame_are_refused_before_any_pass():
    table = pd.DataFrame(ROWS[:200], columns=["bill", "tip"])
    density = TableEstimator(effort=0.05).fit(table).density_
    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("computed")):
        with pytest.raises(ValueError, match="lacks column 'bill', but has 'Bill'"):
            fd.impute(density, dd.from_pandas(table.rename(columns={"bill": "Bill"}), 2))
        for estimator in (joint(), TableEstimator()):
            with pytest.raises(ValueError, match=r"number of columns.*256"):
                fd.fit(estimator, dd.from_pandas(pd.DataFrame(np.zeros((3, 300))).add_prefix("c"), 1))
