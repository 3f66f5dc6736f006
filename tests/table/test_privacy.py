"""No identifier, rare level or lone value comes back out of a model: in its draws, its file or its C."""

import pickle
import warnings

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest

import fastbode
from fastbode import dask as on_dask
from fastbode._data.rows import data
from fastbode.estimators import Imputer, OutlierDetector, TableEstimator

pytestmark = pytest.mark.filterwarnings("ignore:(left out|withheld)")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def fit(table, **settings):
    return fastbode.fit(table, effort=0.25, random_state=0, **settings)


def outputs(model, folder):
    """All the text that a model gives away."""
    model.save(folder / "model.npz")
    saved = (folder / "model.npz").read_bytes() + pickle.dumps(model)
    return saved.decode("latin-1") + model.to_c() + str(model.sample(3000, random_state=0).to_numpy().tolist())


def saved_numbers(model, folder):
    model.save(folder / "model.npz")
    with np.load(folder / "model.npz") as arrays:
        return np.concatenate([arrays[name].ravel() for name in arrays if arrays[name].dtype.kind in "fi"])


def orders(rng, each=8, n_people=150, **personal):
    people = pd.DataFrame({"diagnosis": rng.choice(["flu", "gout", "none"], n_people), **personal})
    table = people.loc[people.index.repeat(each)].sample(frac=1, random_state=0)
    return table.assign(paid=rng.gamma(2, 20, len(table)).round(2))


@pytest.mark.parametrize(("heading", "is_person"), [("patient_id", True), ("Customer", True), ("product_id", False)])
def test_a_key_that_is_headed_as_a_persons_is_one_though_it_fixes_no_number(rng, tmp_path, heading, is_person):
    table = orders(rng, **{heading: [f"key{number}x" for number in range(150)]})
    table.loc[table[heading] == "key7x", "diagnosis"] = "kuru"
    text = outputs(fit(table), tmp_path)
    assert ("key7x" not in text, "kuru" not in text) == (is_person, is_person)


def notes(rng, n_rows=1500):
    """A fifth of the notes are one-offs, which go with a high cost. The level "c" is seldom, but not rare."""
    note = rng.choice(["a", "b", "c", "own", None], n_rows, p=[0.35, 0.23, 0.02, 0.2, 0.2])
    cost = rng.normal(size=n_rows) + 5 * (note == "own")
    note = [f"secret {rng.integers(10**6)}" if own == "own" else own for own in note]
    return pd.DataFrame({"note": note, "cost": cost, "size": rng.poisson(3, n_rows)})


IDENTIFIERS = {
    "address": lambda n: f"p{n}@example.org",
    "address after a name": lambda n: f"P {n} <p.{n}@example.org>",
    "international phone": lambda n: f"+44 20 79{n:06}",
    "phone in brackets": lambda n: f"(415) 5{n // 10_000:02}-{n % 10_000:04}",
    "phone with points": lambda n: f"415.5{n // 10_000:02}.{n % 10_000:04}",
    "phone from a zero": lambda n: f"07700{n:06}",
    "phone as text": lambda n: f"4155{n:06}",
    "phone as an integer": lambda n: 4_155_000_000 + n,
    "phone as a float": lambda n: 4_155_000_000.0 + n,
    "phone that could be a time": lambda n: 1_510_000_000 + 251 * n,
    "phone in pairs": lambda n: f"45 {n // 10_000:02} {n // 100 % 100:02} {n % 100:02}",
    "account with a prefix": lambda n: f"ACC{n:010}",
    "account": lambda n: 100_000_000 + 897 * n,
    "card": lambda n: 4_111_111_111_000_000_001 + n,
    "IBAN": lambda n: f"DE89 3704 0044 05{n // 10_000:02} {n % 10_000:04} 00",
}


@pytest.mark.parametrize("dtype", [None, "category"])
@pytest.mark.parametrize("name", IDENTIFIERS)
def test_an_identifier_is_left_out_however_often_it_repeats(name, dtype, rng):
    table = orders(rng, who=pd.Series([IDENTIFIERS[name](int(n)) for n in rng.choice(10**6, 150, False)], dtype=dtype))
    with pytest.warns(UserWarning, match="left out column 'who'.*kinds=.*min_count=1") as caught:
        model = fastbode.fit(table, effort=0.01, random_state=0)
    assert model.columns == ("diagnosis", "paid") and len(caught) == 1


HONEST = {
    "product codes": lambda rng: np.char.mod("SKU-%d", rng.integers(10**9, size=100)),
    "places": lambda rng: np.char.mod("St. Mary %d", np.arange(100)),
    "ranges": lambda rng: [f"{10_000 * n}-{10_000 * n + 9999}" for n in range(1, 101)],
    "seconds from 1970": lambda rng: rng.integers(1.6e9, 1.6e9 + 5000, 100),
    "milliseconds from 1970": lambda rng: 3_600_000 * rng.integers(450_000, 470_000, 100),
    "amounts of many sizes": lambda rng: rng.lognormal(21, 2, 100).astype(int),
    "amounts of one size": lambda rng: rng.normal(5e9, 7e8, 100).astype(int),
    "amounts of two sizes": lambda rng: rng.lognormal(20, 1, 100).astype(int),
    "bands": lambda rng: [f"{10 * n} 000-{10 * n + 9} 999" for n in range(1, 101)],
    "barcodes": lambda rng: [
        10 * n + -sum(int(c) * (1 + i % 2 * 2) for i, c in enumerate(str(n))) % 10
        for n in rng.integers(4e11, 9e11, 100)
    ],
    "round amounts": lambda rng: 1000 * rng.integers(10**5, 10**6, 100),
}


@pytest.mark.parametrize("name", HONEST)
def test_a_key_or_an_amount_is_no_identifier(name, rng):
    assert "key" in fastbode.fit(orders(rng, 8, 100, key=HONEST[name](rng)), effort=0.01, random_state=0).columns


def test_moments_and_a_growing_series_are_no_identifiers(rng):
    table = pd.DataFrame(
        {"at": rng.integers(1.6e9, 1.7e9, 300), "meter": 2 * 10**8 + rng.integers(10**6, size=300).cumsum()}
    )
    assert fit(table).columns == ("at", "meter")


def test_serial_numbers_too_long_for_a_float_are_left_out(rng):
    table = pd.DataFrame({"id": 10**17 + rng.integers(10**14, size=300).cumsum(), "x": rng.normal(size=300)})
    assert fit(table).columns == ("x",)


def test_one_address_among_levels_and_one_row_copied_are_withheld(rng, tmp_path):
    table = pd.DataFrame({"note": rng.choice([*"abcdefgh"], 600), "x": rng.normal(size=600), "y": rng.normal(size=600)})
    table = table.astype({"note": object})
    table.loc[:29, "note"], table.loc[100:106] = "desk@example.org", ("Secret", 0.123, 0.456)
    assert not any(word in outputs(fit(table), tmp_path) for word in ("Secret", "example.org"))


def test_identifiers_mark_people_whose_other_secrets_go_too(rng, tmp_path):
    numbers = rng.choice(10**6, 150, False)
    table = orders(rng, mail=[f"p{n}@example.org" for n in numbers], name=[f"Secret {n}" for n in numbers])
    table.loc[table.index == 3, "diagnosis"] = "Secret pox"
    model = fit(table)
    assert model.columns == ("diagnosis", "paid")
    assert not any(word in outputs(model, tmp_path) for word in ("Secret", "example.org"))
    assert {"mail", "name"} <= {*fit(table, min_count=1).columns}
    assert "Secret pox" in fit(table, kinds={"diagnosis": "category"}).predict(table[:1], "diagnosis").levels


@pytest.mark.parametrize("way", ["groups", "copies", "join"])
def test_people_count_where_they_are_marked(way, rng, tmp_path):
    table = orders(rng, height=rng.normal(170, 9, 150).round(1), income=rng.lognormal(10, 1, 150).round())
    table.loc[table.index == 3, "diagnosis"] = "Secret pox"
    if way == "groups":
        table = table[["diagnosis", "paid"]]
    model = fit(
        table.drop(columns="paid") if way == "copies" else table, groups=table.index if way == "groups" else None
    )
    assert "Secret" not in outputs(model, tmp_path)


def staff(rng, each=8, n_people=120):
    born = np.datetime64("1955-01-01") + rng.integers(15_000, size=n_people)
    return orders(rng, each, n_people, salary=rng.lognormal(10.8, 0.3, n_people).round(), birth_date=born)


STAFF = {
    "a code": lambda own: own.assign(employee=np.char.mod("Secret%d", own.index)),
    "a number": lambda own: own.assign(id=1000 + own.index),
    "one value": lambda own: own.assign(name=np.char.mod("Secret %d", own.index)).drop(columns="birth_date"),
    "no key": lambda own: own,
    "no telling heading": lambda own: own.assign(key=own.index).rename(columns={"salary": "a", "birth_date": "b"}),
}


@pytest.mark.parametrize("name", STAFF)
def test_the_values_that_repeat_with_a_person_are_not_kept(name, rng, tmp_path):
    model = fit(table := STAFF[name](staff(rng, 12)))
    salaries = table.iloc[:, 1]
    assert not any("is fixed by" in rule for rule in model.rules) and "Secret" not in outputs(model, tmp_path)
    assert model.sample(5000, random_state=0)[salaries.name].isin(salaries).mean() < 0.02
    assert np.isin(salaries, saved_numbers(model, tmp_path)).mean() < 0.05


def test_people_with_many_visits_are_known_in_any_language(rng):
    table = STAFF["a code"](staff(rng, 30, 60)).rename(
        columns={"salary": "Gehalt", "birth_date": "am", "employee": "K"}
    )
    assert fit(table).sample(2000, random_state=0).Gehalt.isin(table.Gehalt).mean() < 0.02


def test_a_pay_scale_and_a_named_key_keep_their_lookups(rng):
    table = staff(rng).drop(columns="birth_date").pipe(lambda own: own.assign(key=np.char.mod("k%d", own.index)))
    assert "salary is fixed by grade" in fit(table.rename(columns={"key": "grade"})).rules
    assert "salary is fixed by key" in fit(table, kinds={"key": "category"}).rules


def test_dask_knows_people_by_their_own_values(rng, monkeypatch, tmp_path):
    monkeypatch.setattr(data, "_MOST_ROWS", 2000)
    table = dd.from_pandas(STAFF["a code"](staff(rng, 20, 200)), 4, sort=False)
    model = on_dask.fit(TableEstimator(effort=0.05, random_state=0), table).density_
    assert not any("is fixed by" in rule for rule in model.rules) and "Secret" not in outputs(model, tmp_path)


@pytest.mark.parametrize("groups", [None, np.arange(2000) // 80, np.arange(2000) // 500])
def test_stretches_of_time_and_a_few_sites_are_no_people(groups, rng):
    table = pd.DataFrame(rng.normal(size=(2000, 3)).cumsum(axis=0)).add_prefix("s").assign(mode="run")
    table.loc[700:720, "mode"] = "repair"
    assert "repair" in fit(table, groups=groups).predict(table[:1], "mode").levels


@pytest.mark.parametrize("convert", [lambda t: t, lambda t: t.astype({"note": "category"}), pl.from_pandas])
def test_one_off_notes_score_together_and_are_never_drawn(convert, rng, tmp_path):
    table, fresh = notes(rng), notes(rng)
    with pytest.warns(UserWarning, match=r"withheld \d+ level.s. of column 'note'"):
        model = fit(convert(table))
    assert "secret" not in outputs(model, tmp_path)
    draws = pd.Series(model.sample(20_000, random_state=0)["note"].to_list())
    assert draws.isna().mean() == pytest.approx(0.2, abs=0.03)
    assert draws.value_counts(normalize=True)[["a", "b"]].to_numpy() == pytest.approx([0.58, 0.38], abs=0.1)
    is_own = fresh.note.str.startswith("secret", na=False)
    assert (model.pvalues(fresh[is_own]) < 0.01).mean() < 0.05
    assert model.predict(fresh[is_own], "cost").mean().mean() == pytest.approx(5, abs=0.4)
    np.testing.assert_array_equal(fastbode.load(tmp_path / "model.npz").logpdf(fresh), model.logpdf(fresh))


def test_a_model_with_withheld_levels_sums_to_one_and_fills_with_kept_ones(rng):
    table = notes(rng).assign(cost=lambda own: own.cost > 2.5, size=lambda own: own["size"] > 3)
    model = fit(table)
    every = pd.MultiIndex.from_product([["a", "b", "c", "other", None], *[[False, True]] * 2], names=table.columns)
    assert np.exp(model.logpdf(every.to_frame())).sum() == pytest.approx(1, abs=1e-4)
    costly = table[table.cost][:60].assign(note=None)
    for asked in (costly, costly.assign(size=None)):
        for filled in (model.impute(asked), model.impute(asked, draw=True, random_state=0)):
            assert filled.note.isin([*"abc"]).all()
    assert model.sample(300, given={"cost": True}, random_state=0).note.isna().mean() < 0.15
    with pytest.raises(ValueError, match="no such level"):
        model.sample(given={"note": table.note[table.cost].iloc[0]})


def test_a_dtypes_own_list_is_kept(rng):
    grades = pd.Categorical([*rng.choice([*"abcdefghijklmn"], 500), "y"], [*"abcdefghijklmnyz"])
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        draws = fit(pd.DataFrame({"grade": grades, "flag": np.arange(501) == 7})).sample(20_000, random_state=0)
    assert draws.grade.dtype == grades.dtype and (draws.grade == "y").any()


LONE = {
    "off the step": (lambda rng: 50.0 * rng.integers(200, size=1000), 7312.57),
    "among a few values": (lambda rng: 50.0 * rng.integers(6, size=1000), 7312.57),
    "among zeros": (lambda rng: np.zeros(1000), 7312.57),
    "in a small table": (lambda rng: np.zeros(15), 7312.57),
    "among gaps": (lambda rng: np.full(1000, np.nan), 7312.57),
    "highest": (lambda rng: rng.lognormal(11, 0.4, 1000).round(), 4_817_263.0),
    "highest of reals": (lambda rng: rng.lognormal(11, 0.4, 1000), 4_817_263.0),
    "lowest": (lambda rng: rng.normal(5e4, 5e3, 40).round(), -4_817_263.0),
}


@pytest.mark.parametrize("times", [1, 4])
@pytest.mark.parametrize("name", LONE)
def test_a_lone_value_cannot_be_read_from_the_file_or_drawn(name, times, rng, tmp_path):
    values, secret = LONE[name][0](rng), LONE[name][1]
    values[:times], others = secret, rng.normal(size=len(values))
    model, other = (
        fit(pd.DataFrame({"pay": np.where(values == secret, own, values), "z": others}))
        for own in (secret, secret + 15)
    )
    assert np.abs(saved_numbers(model, tmp_path) / secret - 1).min() > 1e-3
    if "pay" in model.columns:
        assert not (model.sample(20_000, random_state=0).pay == secret).any()
        mine, theirs = (own._model.marginals[0] for own in (model, other))
        if mine.scores and name != "off the step":
            np.testing.assert_allclose(mine.scores.knots, theirs.scores.knots, rtol=1e-9)


def test_a_rare_value_that_carries_on_a_scale_is_kept():
    table = pd.DataFrame({"grade": [30, 40, 40, 95, *[50, 60, 70] * 60]})
    assert fit(table).predict(table[:1], "grade").levels.tolist() == [30, 40, 50, 60, 70]


@pytest.mark.parametrize("min_count", [1, 5])
def test_a_row_of_weight_zero_leaves_no_trace(min_count, rng, tmp_path):
    table = pd.DataFrame({"town": rng.choice(["x", "y"], 300), "age": rng.integers(90, size=300).astype(float)})
    table.loc[:9, ["town", "age"]] = "Secret", 0.5
    model = fit(table, sample_weight=1.0 * (np.arange(300) >= 10), min_count=min_count)
    assert "Secret" not in outputs(model, tmp_path) and model.kinds["age"] == "integer"


def test_the_counts_of_a_frequency_table_are_rows():
    table = pd.DataFrame({"faculty": [*"aabbcc"], "sex": [*"fmfmfm"]})
    assert {*fit(table, sample_weight=[300, 20, 50, 70, 1, 2]).sample(5000, random_state=0).faculty} == {"a", "b"}


@pytest.mark.parametrize("kind", [TableEstimator, Imputer, OutlierDetector])
def test_estimators_withhold_and_say_so_once(kind, rng):
    table = notes(rng, 400)
    with pytest.warns(UserWarning, match="withheld") as caught:
        assert b"secret" not in pickle.dumps(kind(effort=0.01, random_state=0).fit(table))
    assert len(caught) == 1 and b"secret" in pickle.dumps(kind(min_count=1, effort=0.01, random_state=0).fit(table))


@pytest.mark.parametrize("most_rows", [200_000, 2000], ids=["small", "large"])
def test_dask_withholds_the_same(most_rows, rng, monkeypatch, tmp_path):
    monkeypatch.setattr(data, "_MOST_ROWS", most_rows)
    table = orders(rng, 20, 400, mail=[f"p{n}@example.org" for n in range(400)])
    table.loc[table.index == 3, "diagnosis"] = "Secret pox"
    model = on_dask.fit(TableEstimator(effort=0.05, random_state=0), dd.from_pandas(table, 4, sort=False)).density_
    assert model.columns == ("diagnosis", "paid") and "Secret" not in outputs(model, tmp_path)


def test_a_large_tables_levels_are_counted_in_all_its_rows(rng, monkeypatch):
    monkeypatch.setattr(data, "_MOST_ROWS", 1000)
    table = pd.DataFrame({"town": ["x", "y"] * 10_000, "z": rng.normal(size=20_000)})
    table.loc[:5, "town"], table.loc[6:9, "town"] = "six", "four"
    assert {*fit(table).predict(table[:1], "town").levels} == {"six", "x", "y"}


@pytest.mark.parametrize("min_count", [0, 2.5, "5", True])
def test_a_bad_min_count_is_refused(min_count):
    with pytest.raises(ValueError, match="min_count must be an integer of at least 1"):
        fastbode.fit(np.ones((9, 1)), min_count=min_count)
