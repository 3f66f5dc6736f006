import dataclasses
import os
import sys

import numpy as np
import pytest
from scipy import stats

import fastbode.dask as fd
from fastbode import MLP, BoostedDensity
from fastbode._cluster import answers, partitions, tasks
from fastbode._data.rows import data
from fastbode._data.rows.sample import Sample
from fastbode._data.schema import Schema
from tests.models import helix, varied_density

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")
dd = pytest.importorskip("dask.dataframe")
distributed = pytest.importorskip("distributed")
pd = pytest.importorskip("pandas")

LENGTHS = (700, 0, 1, 250, 49, 0)


@pytest.fixture(scope="module")
def density():
    return varied_density(ceiling=2.0, columns=["a", "b", "c"])


@pytest.fixture
def rows():
    return np.random.default_rng(0).normal(size=(sum(LENGTHS), 3))


def as_array(rows):
    return da.from_array(rows, chunks=(LENGTHS, (2, 1)))


def as_frame(table):
    ends = np.cumsum(LENGTHS)
    parts = [table.iloc[end - length : end] for end, length in zip(ends, LENGTHS, strict=True)]
    return dd.from_map(lambda number: parts[number], range(len(parts)), meta=table.iloc[:0])


def named(rows):
    return pd.DataFrame(rows, columns=["a", "b", "c"], index=np.arange(len(rows))[::-1])


def workers_of(stream, step):
    return {task["worker"] for task in stream.data if dask.utils.key_split(task["key"]) == step}


def test_scores_of_arrays_equal_the_local_ones(client, density, rows):
    array, expected = as_array(rows), density.logpdf(rows)
    assert fd.logpdf(density, array).chunks == (LENGTHS,)
    np.testing.assert_array_equal(fd.logpdf(density, array).compute(), expected)
    unknown = array[array[:, 0] > 0]
    assert np.isnan(unknown.shape[0])
    np.testing.assert_array_equal(fd.logpdf(density, unknown).compute(), expected[rows[:, 0] > 0])
    line = varied_density(1)
    np.testing.assert_array_equal(fd.logpdf(line, array[:, 0]).compute(), line.logpdf(rows[:, 0]))


def test_scores_of_frames_go_by_name_and_keep_the_index(client, density, rows):
    table = named(rows).assign(note="text")[["c", "note", "a", "b"]].astype({"a": "Float64"})
    frame = as_frame(table)
    scored = frame.assign(score=fd.logpdf(density, frame)).compute()
    np.testing.assert_array_equal(scored["score"], density.logpdf(rows))
    assert scored.index.equals(table.index)


def test_draws_repeat_for_a_seed_and_differ_between_partitions(client, density):
    draws = fd.rvs(density, 5000, 2000, random_state=0).compute()
    np.testing.assert_array_equal(fd.rvs(density, 5000, 2000, random_state=0).compute(scheduler="sync"), draws)
    other = fd.rvs(density, 5000, (4000, 0, 1000), random_state=1).compute()
    assert len(np.unique(np.r_[draws, other], axis=0)) == 10_000
    assert stats.ks_2samp(density.logpdf(draws), density.logpdf(density.rvs(5000, 0))).pvalue > 0.01
    assert fd.rvs(density, 0).compute().shape == (0, 3)


def test_nothing_runs_until_asked_and_tasks_get_one_thread(density):
    def refuse(*_, **__):
        raise AssertionError("computed")

    with dask.config.set(scheduler=refuse):
        scores = fd.logpdf(density.to(n_jobs=8), fd.rvs(density.to(n_jobs=8), 10**10, 10**8))
    assert scores.shape == (10**10,)
    assert answers.shipped(density.to(n_jobs=8)).compute(scheduler="sync")._placement == ("cpu", 1)


def as_table(rows, weights=None):
    own = tasks.Tasks(as_array(rows).rechunk({1: -1}), None if weights is None else da.from_array(weights, (LENGTHS,)))
    counts = own.reduce("count", partitions.Counts.of, partitions.Counts.merged)
    return partitions.Partitions(own, counts, partitions.Reader(np.asarray, Schema.plain(3)), True)


def test_a_sample_takes_its_share_of_each_partition(rows):
    found = as_table(rows).sample(100, np.random.default_rng(0))
    np.testing.assert_array_equal(found.values, rows[found.places])
    assert len(np.unique(found.places)) == 100
    assert np.abs(np.histogram(found.places, np.cumsum([0, *LENGTHS]))[0] - np.array(LENGTHS) / 10).max() <= 1


def test_sums_take_each_row_once_with_its_weight_on_one_scale(rows, monkeypatch):
    monkeypatch.setattr(partitions, "_CHUNK_VALUES", 300)
    monkeypatch.setattr(tasks, "_FAN_IN", 2)
    weights = 1e-30 * np.arange(1000.0)
    workers = as_table(rows, weights).workers(lambda own, _: Sample(own.values, own.weights, own.places))
    total, moments = workers.add_up(lambda own: [own.weights.sum(), own.weights @ own.rows], np.random.default_rng(0))
    np.testing.assert_allclose(moments / total, np.average(rows, 0, weights))
    assert total == pytest.approx(weights.sum() ** 2 / (weights @ weights), rel=0.05)


def test_each_batch_of_a_pool_stands_for_sorted_partitions(monkeypatch):
    monkeypatch.setattr(partitions, "_POOL_PARTS", 2)
    monkeypatch.setattr(tasks, "_FAN_IN", 3)
    rows = np.arange(3000.0).reshape(-1, 3) / 3
    workers = as_table(rows).workers(lambda own, _: Sample(own.values, np.ones(len(own.places)), own.places))
    (batches,) = workers.start(lambda size, pool: list(pool.batches(size)), [100], np.random.default_rng(0))()
    firsts = np.array([batch.rows[:, 0] for batch in batches])
    np.testing.assert_array_equal(np.sort(firsts, axis=None), rows[:, 0])
    assert ((firsts < 700).sum(axis=1) == 70).all()


@pytest.mark.parametrize("kind", ["array", "column", "series"])
def test_weights_reach_the_samples_of_a_collection(kind, monkeypatch):
    monkeypatch.setattr(data, "_MOST_ROWS", 2000)
    x = np.sort(np.random.default_rng(0).uniform(-300, 300, 100_000))
    table = pd.DataFrame({"x": np.where(x < -200, np.nan, x), "w": stats.norm.pdf(x - 0.7)})
    frame = dd.from_pandas(table, npartitions=7)
    collection, weights = {
        "array": (da.from_array(table[["x"]].to_numpy(), chunks=30_000), da.from_array(table["w"].to_numpy(), 999)),
        "column": (frame, "w"),
        "series": (frame[["x"]], frame["w"]),
    }[kind]
    draws = fd.fit(BoostedDensity(1, n_jobs=1, random_state=0), collection, weights).sample(10_000, 0)
    np.testing.assert_allclose([draws.mean(), draws.std()], [0.7, 1], atol=0.1)


def test_bad_weights_name_their_partition(client, rows):
    with pytest.raises(ValueError, match=r"in partition 3, sample_weight holds NaN or inf at index \[9\]"):
        fd.fit(BoostedDensity(), as_array(rows), np.where(np.arange(1000) == 710, np.nan, 1))
    with pytest.raises(ValueError, match="every sample_weight is zero"):
        fd.fit(BoostedDensity(), as_array(rows), np.zeros(1000))


def test_a_fit_equals_the_local_fit_on_the_same_rows(client, rows, tmp_path):
    table = named(rows).assign(note="text").reset_index(drop=True)
    as_frame(table).to_parquet(tmp_path)
    frame = dd.read_parquet(tmp_path)
    found = fd.fit(BoostedDensity(0, n_jobs=1, random_state=0), frame[frame["a"] > -1][["c", "a"]])
    expected = BoostedDensity(0, n_jobs=1, random_state=0).fit(table[table["a"] > -1][["c", "a"]])
    assert found.density_.columns == ("c", "a")
    np.testing.assert_allclose(fd.logpdf(found.density_, frame).compute(), expected.score_samples(table), atol=1e-5)


def test_sorted_unequal_partitions_fit_as_well_as_shuffled_rows(client, monkeypatch):
    monkeypatch.setattr(data, "_MOST_ROWS", 8000)  # so that each round takes new rows, as on large data
    rng = np.random.default_rng(0)
    x = rng.uniform(-3, 3, 60_000)
    shuffled, test = np.split(np.c_[x, np.sin(2 * x) + 0.3 * rng.normal(size=len(x))], [40_000])
    ordered = da.from_array(shuffled[shuffled[:, 0].argsort()], chunks=((25_000, 100, 0, 900, 14_000), 2))
    settings = {"n_rounds": 2, "bounds": {0: (-3, 3)}, "n_jobs": 1, "random_state": 0}
    with distributed.get_task_stream(client) as stream:
        found = fd.fit(BoostedDensity(**settings), ordered)
    local = BoostedDensity(**settings).fit(shuffled)
    assert abs(found.score(test) - local.score(test)) < 0.03
    assert workers_of(stream, "search") == workers_of(stream, "train") == set(client.nthreads())
    assert workers_of(stream, "sums")  # one worker may take them all, while the other runs the rounds
    with dask.config.set(scheduler="sync"):
        alone = fd.fit(BoostedDensity(**settings), ordered)
    np.testing.assert_array_equal(alone.score_samples(test), found.score_samples(test))


def test_idle_workers_share_the_sums(client, monkeypatch):
    monkeypatch.setattr(data, "_MOST_ROWS", 500)
    with distributed.get_task_stream(client) as stream:
        fd.fit(BoostedDensity(0, n_jobs=1, random_state=0), da.from_array(helix(4000), chunks=(250, 3)))
    assert workers_of(stream, "sums") == set(client.nthreads())


def test_a_full_mixture_grows_on_a_pool(monkeypatch):
    monkeypatch.setattr(data, "_MOST_ROWS", 4000)
    monkeypatch.setattr("fastbode._mixture.search._LARGEST", 4)
    fresh, rows = helix(5000, 1), helix(40_000)
    with dask.config.set(scheduler="sync"):
        every = fd.fit(BoostedDensity(0, random_state=0), da.from_array(rows, chunks=(10_000, 3)))
    assert every.score(fresh) > BoostedDensity(0, random_state=0).fit(rows[:4000]).score(fresh) + 0.5


@pytest.mark.parametrize("settings", [{}, {"learner": MLP((4,))}])
def test_the_base_takes_one_exact_step(monkeypatch, passes, settings):
    monkeypatch.setattr(data, "_MOST_ROWS", 500)
    with dask.config.set(scheduler="sync"):
        fd.fit(BoostedDensity(0, **settings, random_state=0), da.from_array(helix(2000), chunks=(1000, 3)))
    assert passes == ["check", "sums"]


def test_a_gpu_is_fed_with_samples(rows):
    table, rng = dataclasses.replace(as_table(rows), is_on_cpu=False), np.random.default_rng(0)
    assert table.workers(None) is None
    assert [len(fetch().places) for fetch in table.batches(50, rng)] == [100] * 4


def test_a_bad_row_is_named_by_its_partition(client, density, rows):
    rows[705, 1] = np.nan
    for collection, column in ((as_array(rows), "1"), (as_frame(named(rows)), "'b'")):
        with pytest.raises(ValueError, match=f"in partition 3, X holds NaN at row 4, column {column}"):
            fd.fit(BoostedDensity(), collection)
        with pytest.raises(ValueError, match="in partition 3, x holds NaN at row 4, column 'b'"):
            fd.logpdf(density, collection).compute()


def test_bad_cells_are_named(rows):
    rows[700, 2] = 50.0
    with pytest.raises(ValueError, match="partition 2, X holds 50 at row 0, column 'c', outside its bounds"):
        fd.fit(BoostedDensity(bounds={"c": (None, 9)}), as_frame(named(rows)))
    with pytest.raises(ValueError, match="partition 2, X holds NaN at row 0, column 2"):
        fd.fit(BoostedDensity(), da.ma.masked_greater(as_array(rows), 9))
    with pytest.raises(ValueError, match=r"partition \d, X holds 'text' at row 0, column 'note'"):
        fd.fit(BoostedDensity(), as_frame(named(rows).assign(note="text")))
    with pytest.raises(ValueError, match="column 'day' holds dates"):
        fd.fit(BoostedDensity(), as_frame(named(rows).assign(day=pd.Timestamp(0))))


@pytest.mark.parametrize("later", [np.zeros((9, 2)), np.full((10, 2), np.nan)])
def test_a_collection_that_changes_is_refused(later):
    versions = [later, np.zeros((10, 2))]
    changing = da.from_delayed(dask.delayed(lambda: versions.pop())(), (np.nan, 2), float)
    with pytest.raises(ValueError, match=r"in partition 0, .* the same rows each time"):
        fd.fit(BoostedDensity(), changing)


def test_bad_arguments_are_refused_at_once(density, rows):
    array, frame = as_array(rows), as_frame(named(rows))
    for kind, message, call in [
        (TypeError, "must be a BoostedDensity", lambda: fd.fit(density, array)),
        (TypeError, "Dask array or data frame, not ndarray", lambda: fd.fit(BoostedDensity(), rows)),
        (TypeError, "must be a Density", lambda: fd.logpdf(BoostedDensity(), array)),
        (ValueError, "must be 2-D", lambda: fd.fit(BoostedDensity(), array[:, 0])),
        (ValueError, "n_rounds must", lambda: fd.fit(BoostedDensity(-1), array)),
        (ValueError, "0 sample", lambda: fd.fit(BoostedDensity(), array[array[:, 0] > 99])),
        (ValueError, "columns is unknown", lambda: fd.logpdf(density, array[:, array[0] > 0])),
        (ValueError, "has 2 column", lambda: fd.logpdf(density, array[:, :2])),
        (ValueError, r"lack the model's columns \['c'\]", lambda: fd.logpdf(density, frame[["a", "b"]])),
        (ValueError, "size must", lambda: fd.rvs(density, -1)),
        (ValueError, "chunks must be an integer", lambda: fd.rvs(density, 10, 0)),
        (ValueError, "sum to size", lambda: fd.rvs(density, 10, (5, 3))),
    ]:  # fmt: skip
        with pytest.raises(kind, match=message):
            call()


def test_a_missing_extra_says_what_to_install(density, monkeypatch):
    monkeypatch.setitem(sys.modules, "dask", None)
    with pytest.raises(ImportError, match=r"\.\[dask\]"):
        fd.rvs(density, 10)


def test_a_job_survives_the_loss_of_a_worker(client, density, tmp_path):
    victim = tmp_path / "victim"

    def die_once(block, block_id=None):
        if block_id[0] == 5 and not victim.exists():
            victim.write_text(str(os.getpid()))
            os._exit(1)
        return block

    draws = fd.rvs(density, 8000, 1000, random_state=0)
    expected, workers = density.logpdf(draws.compute(scheduler="sync")), client.run(os.getpid).values()
    found = fd.logpdf(density, draws.map_blocks(die_once, meta=draws._meta)).compute()
    assert int(victim.read_text()) in workers
    np.testing.assert_array_equal(found, expected)
