import os
import warnings

import numpy as np
import pytest

import fastbode.dask as fd
from fastbode._cluster import partitions
from fastbode._cluster.columns import learn_codec
from fastbode._cluster.fitting import open_collection
from fastbode._data.learning import learn
from fastbode._data.rows import data
from fastbode.estimators import TableEstimator
from tests.models import varied_density

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")
dd = pytest.importorskip("dask.dataframe")
distributed = pytest.importorskip("distributed")
pd = pytest.importorskip("pandas")

ENDS = (0, 5000, 5000, 5001, 9000, 12_000)


def make_table(size, seed):
    """Sorted, so that each partition has its own shops. One row alone has the shop "rare"."""
    rng = np.random.default_rng(seed)
    x = np.sort(rng.normal(size=size))
    y = np.where(rng.random(size) < 0.1, np.nan, np.sin(2 * x) + 0.2 * rng.normal(size=size))
    shop = np.array(["north", "east", "south", "west"])[np.digitize(x, [-1, 0, 1])]
    shop[size * 5 // 6] = "rare"
    return pd.DataFrame({"x": x, "y": y, "shop": shop}, index=np.arange(size) + 7)


def as_frame(table, change=lambda part: part):
    def part(number):
        return change(table.iloc[ENDS[number] : ENDS[number + 1]])

    return dd.from_map(part, range(len(ENDS) - 1), meta=part(1), enforce_metadata=False)


def estimator(**settings):
    return TableEstimator(**{"effort": 0.25, "min_count": 1, "n_jobs": 1, "random_state": 0} | settings)


@pytest.fixture(scope="module", autouse=True)
def small_samples():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(data, "_MOST_ROWS", 1500)
        patch.setattr(partitions, "_POOL_ROWS", 6000)  # so that the first networks take two pools
        yield


@pytest.fixture(scope="module")
def table():
    return make_table(ENDS[-1], 0)


@pytest.fixture(scope="module")
def fitted(table):
    with dask.config.set(scheduler="sync"):
        return fd.fit(estimator(), as_frame(table))


def test_a_fit_learns_from_every_partition(fitted, table):
    density, test = fitted.density_, make_table(6000, 1)
    assert list(fitted.feature_names_in_) == list(density.columns) == ["x", "y", "shop"]
    assert set(density.predict(table[:1], "shop").levels) == set(table["shop"])
    with dask.config.set(scheduler="sync"):
        every, few = (
            fd.fit(estimator(effort=1), as_frame(table)),
            estimator(effort=1).fit(table.sample(1500, random_state=0)),
        )
    assert every.score(test) > few.score(test[test["shop"] != "rare"]) + 0.01
    draws = density.sample(4000, random_state=0)
    assert draws["y"].isna().mean() == pytest.approx(0.1, abs=0.02)
    assert (draws["shop"] == "north").mean() == pytest.approx(0.16, abs=0.025)


@pytest.mark.parametrize("n_clusters", [1, 12])
def test_only_mixtures_that_are_kept_pass_over_all_the_rows(passes, n_clusters):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(4000, 2)) + 9 * rng.normal(size=(n_clusters, 2))[rng.integers(n_clusters, size=4000)]
    with dask.config.set(scheduler="sync"):
        (links,) = fd.fit(estimator(effort=0.05), da.from_array(rows, (2000, 2))).density_._model.orders
    assert bool(links.mixtures) == ("sums" in passes) == (n_clusters > 1)


def test_two_workers_give_the_same_model_though_one_dies_while_the_links_train(client, fitted, table, tmp_path):
    class Killer(distributed.WorkerPlugin):
        def transition(self, key, start, finish, **_):
            if finish == "executing" and dask.utils.key_split(key) == "train" and key[1] == 1:
                with open(tmp_path / "victims", "a") as file:
                    if not file.tell():
                        print(os.getpid(), file=file, flush=True)
                        os._exit(1)

    before = client.run(os.getpid).values()
    client.register_plugin(Killer())
    found = fd.fit(estimator(), as_frame(table))
    assert int((tmp_path / "victims").read_text()) in before
    np.testing.assert_array_equal(found.score_samples(table), fitted.score_samples(table))


def test_scores_and_imputations_equal_the_local_ones(client, fitted, table):
    density, table = fitted.density_, table.assign(note="text")
    table["y"] = table["y"].fillna(0).mask(np.arange(len(table)) % 200 == 0)
    table.loc[[8, 9007], "shop"] = None
    frame = as_frame(table)
    with warnings.catch_warnings(action="ignore"):  # the shops had no gaps
        expected = pd.Series(density.logpdf(table), table.index, name="log_density")
    pd.testing.assert_series_equal(fd.logpdf(density, frame).compute(), expected)
    filled = fd.impute(density, frame).compute()
    pd.testing.assert_frame_equal(filled, density.impute(table), check_dtype=False)
    assert list(filled.loc[[8, 9007], "shop"]) == ["north", "south"]
    drawn = [fd.impute(density, frame, draw=True, random_state=seed)["y"].compute() for seed in (0, 0, 1)]
    assert drawn[0].equals(drawn[1]) and (drawn[0] != drawn[2]).sum() == 60


def test_draws_are_a_frame_like_the_table(client, fitted, table):
    draws = fd.rvs(fitted.density_, 500, 200, random_state=0)
    found = draws.compute()
    assert draws.divisions == (0, 200, 400, 499) and found.index.equals(pd.RangeIndex(500))
    assert draws.dtypes.equals(found.dtypes) and found.dtypes.equals(as_frame(table).dtypes)
    assert found["x"].nunique() == 500
    pd.testing.assert_frame_equal(fd.rvs(fitted.density_, 500, 200, random_state=0).compute(scheduler="sync"), found)
    assert len(fd.rvs(fitted.density_, 0).compute()) == 0


def test_a_weighted_array_is_fitted_as_in_memory(table):
    rows, weights = table[["x", "y"]].to_numpy()[::20], np.arange(600) % 3
    array = da.from_array(rows, (250, 1))
    density = fd.fit(estimator(), array, weights).density_
    expected = estimator().fit(rows, sample_weight=weights).score_samples(rows)
    assert fd.logpdf(density, array).mean().compute() == pytest.approx(expected.mean(), abs=0.1)
    assert np.isfinite(fd.impute(density, array).compute()).all()
    assert fd.rvs(density, 10, 4, random_state=0).compute().shape == (10, 2)


@pytest.mark.parametrize("size", [100, 2000])
@pytest.mark.parametrize("has_gaps", [False, True])
def test_a_gap_that_appears_after_the_check_is_refused(passes, size, has_gaps):
    rows = np.random.default_rng(0).normal(size=(size, 2))
    rows[:20, 0] = np.nan if has_gaps else rows[:20, 0]
    later, checked = np.c_[rows[:, 0], np.full(size, np.nan)], []

    def block():
        checked.append(passes[-1] == "check")
        return later if any(checked[:-1]) else rows

    with dask.config.set(scheduler="sync"), pytest.raises(ValueError, match="passed its check now fails it"):
        fd.fit(estimator(), da.from_delayed(dask.delayed(block)(), rows.shape, float))


def test_a_table_of_frequencies_is_fitted_as_in_memory():
    counts = pd.DataFrame({"a": [*"pqrpqr"], "b": [*"xxxyyy"], "n": [600, 250, 50, 60, 30, 10]})
    with dask.config.set(scheduler="sync"):
        found = fd.fit(estimator(), dd.from_pandas(counts, 3), "n")
    np.testing.assert_allclose(np.exp(found.score_samples(counts[["a", "b"]])), counts["n"] / 1000, atol=0.04)


def test_weights_may_be_a_series_of_the_same_files(table, tmp_path):
    table = table[["x", "y"]][::10].assign(unread=0.0, w=lambda rows: np.exp(rows["x"]))
    with dask.config.set(scheduler="sync"):
        dd.from_pandas(table, 8).to_parquet(tmp_path)
        frame = dd.read_parquet(tmp_path)
        found = fd.fit(estimator(effort=0.05), frame[["x", "y"]], frame["w"])
    expected = estimator(effort=0.05).fit(table[["x", "y"]], sample_weight=table["w"])
    np.testing.assert_allclose(found.score_samples(table[["x", "y"]]), expected.score_samples(table[["x", "y"]]))


def test_categoricals_and_booleans_keep_their_form(tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({
        "grade": pd.Categorical.from_codes(rng.integers(-1, 3, 300), ["low", "mid", "high"], ordered=True),
        "code": pd.Categorical(rng.integers(3, size=300)), "is_paid": rng.choice([True, False, None], 300),
    })  # fmt: skip
    with dask.config.set(scheduler="sync"):
        frame = dd.from_pandas(table, 3)  # which makes text of the booleans
        assert fd.fit(estimator(effort=0.05), frame).density_.sample(1)["grade"].dtype == table["grade"].dtype
        density = estimator(effort=0.05).fit(table).density_
        filled = fd.impute(density, frame, draw=True, random_state=0)
        assert filled.dtypes.equals(frame.dtypes) and set(filled["is_paid"].compute()) == {"True", "False"}
        filled.to_parquet(tmp_path)
    fewer = dd.from_pandas(table.assign(grade=table["grade"].cat.remove_categories("mid")), 3)
    assert not fd.impute(density, fewer)["grade"].cat.known


def test_partitions_that_are_fetched_apart_get_different_draws(fitted):
    gaps = dd.from_pandas(pd.DataFrame({"x": np.zeros(6), "y": np.nan, "shop": "east"}), 3)
    filled = fd.impute(fitted.density_, gaps, draw=True, random_state=0)
    assert pd.concat([part.compute(scheduler="sync") for part in filled.partitions])["y"].nunique() == 6


def test_the_columns_are_read_as_in_memory_whatever_the_sample_holds(table, monkeypatch):
    monkeypatch.setattr(data, "_MOST_ROWS", 50)
    rng, size = np.random.default_rng(0), len(table)
    table = table.assign(
        row=np.arange(size),
        name=[f"name {number}" for number in range(size)],
        amount=rng.poisson(9, size) + 0.5 * (np.arange(size) == 6000),
        day=pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(99, size=size), "D"),
        flag=np.arange(size) == 11_000,
        kind=table["shop"],
        paid=(pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(size) // 40, "D")).strftime("%d/%m/%Y"),
    )
    table.iloc[9500, table.columns.get_loc("day")] += pd.Timedelta("1s")
    frame = as_frame(table, lambda part: part.astype({"kind": "category"}))
    (codec, rows, _, reasons, *_), counts, _ = learn_codec(*open_collection(frame, None), None, False, 1)
    expected = learn(table)
    assert reasons == expected.reasons and len(reasons) == 2
    expected = expected.codec
    assert len(rows) < 100 and counts.n_rows == size
    assert codec.reported == expected.reported
    for found, wanted in zip(codec.all_fields, expected.all_fields, strict=True):
        assert found is wanted is None or (found.clock, {*found.levels}) == (wanted.clock, {*wanted.levels})


def test_errors_name_the_partition_and_the_cause(fitted, table):
    def spoilt(column, value):
        return as_frame(table.assign(**{column: table[column].mask(table.index == 9011, value)}))

    whole = as_frame(table.assign(n=np.where(table.index == 9011, 0.5, 1)))
    for message, call in [
        ("table holds inf at row 4, column 'y'", lambda: fd.fit(estimator(), spoilt("y", np.inf))),
        (
            "table holds 9 at row 4, column 'x', outside",
            lambda: fd.fit(estimator(bounds={"x": (-8, 8)}), spoilt("x", 9)),
        ),
        ("table holds '0.5' at row 4, column 'n'", lambda: fd.fit(estimator(kinds={"n": "integer"}), whole)),
        (
            "sample_weight holds NaN",
            lambda: fd.fit(estimator(), whole.assign(n=whole["n"].replace(0.5, np.nan)), "n"),
        ),
        ("table holds inf at row 4, column 'y'", fd.logpdf(fitted.density_, spoilt("y", np.inf)).compute),
    ]:
        with pytest.raises(ValueError, match=f"in partition 4, {message}"):
            call()


def test_bad_arguments_are_refused_at_once(fitted, table):
    frame, array = as_frame(table), da.zeros((9, 2))
    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("computed")):
        for kind, message, call in [
            (ValueError, "effort must", lambda: fd.fit(estimator(effort=0), frame)),
            (ValueError, "no column 'z'", lambda: fd.fit(estimator(kinds={"z": "real"}), frame)),
            (ValueError, r"lack the model's columns \['y'\]", lambda: fd.logpdf(fitted.density_, frame[["x", "shop"]])),
            (ValueError, "has 2 features", lambda: fd.logpdf(fitted.density_, array)),
            (ValueError, "has 2 features", lambda: fd.impute(fitted.density_, array)),
            (TypeError, "pass its density_", lambda: fd.impute(fitted, frame)),
            (TypeError, "only the table model imputes", lambda: fd.impute(varied_density(), array)),
        ]:
            with pytest.raises(kind, match=message):
                call()


def test_rules_are_found_and_a_limit_holds_for_every_partition(table):
    a, b = np.random.default_rng(0).poisson([[30], [200]], (2, len(table)))
    ruled = pd.DataFrame({"a": a, "b": b, "total": a + b, "wait": np.abs(table.x.to_numpy())})
    assert {"total = a + b", "wait >= 0"} <= {*fd.fit(estimator(effort=0.05), as_frame(ruled)).density_.rules}
    ruled.loc[5000, "wait"] = -0.5
    assert "wait >= 0" not in fd.fit(estimator(effort=0.05), as_frame(ruled)).density_.rules


def test_a_conditional_model_fits_scores_and_imputes_but_has_no_draws_of_its_own(table):
    with dask.config.set(scheduler="sync"):
        fitted = fd.fit(estimator(given=["x", "shop"], effort=0.1), frame := as_frame(table))
        scores, filled = fd.logpdf(density := fitted.density_, frame).compute(), fd.impute(density, frame).compute()
        drawn = fd.impute(density, frame.assign(y=np.nan), draw=True, random_state=0).compute()
    assert density.given == ("x", "shop")
    assert np.median(np.abs(drawn["y"] - np.sin(2 * table["x"]))) == pytest.approx(0.6745 * 0.2, rel=0.15)
    np.testing.assert_array_equal(scores, density.logpdf(table))
    best = 0.1 * np.log(0.1) + 0.9 * (np.log(0.9) - np.log(0.2 * np.sqrt(2 * np.pi * np.e)))
    assert abs(scores.mean() - best) < 0.1
    assert np.abs(filled["y"] - np.sin(2 * table["x"]))[table["y"].isna()].mean() < 0.1
    for draw in (lambda: fd.rvs(density, 10), fitted.sample):
        with pytest.raises(ValueError, match="conditional on column"):
            draw()
    with pytest.raises(ValueError, match="lacks column 'x', which the model needs as given"):
        fd.impute(density, frame[["y", "shop"]])
