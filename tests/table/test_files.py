"""Saved table models. `python -m tests.table.test_files` writes the newest fixture, until its format is released."""

import json
import pickle
import re
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastbode
from fastbode._files import archive

from .conftest import SETTINGS, customers, mixed_table


def everything(n_rows, seed):
    return mixed_table(n_rows, seed).join(customers(n_rows, seed)[["plan", "children", "income", "joined"]])


def as_text(table):
    income = table["income"].map("${:,.0f}".format, na_action="ignore")
    plan = table["plan"].astype(object).where(table.index % 10 < 9, table.index.map("bespoke {}".format))
    return table.assign(plan=plan, income=income, joined=table["joined"].dt.strftime("%d.%m.%Y"))


FIXTURE, ROWS = Path(__file__).with_name("format-3.npz"), everything(4, 5)
SCORES = FIXTURE.with_suffix(".json")

if __name__ == "__main__":
    (fitted := fastbode.fit(as_text(everything(1000, 2)), **SETTINGS)).save(FIXTURE)
    SCORES.write_text(
        json.dumps([fitted.logpdf(ROWS).round(4).tolist(), fitted.pvalues(ROWS).round(3).tolist()]) + "\n"
    )
with np.load(FIXTURE) as file:
    ARRAYS = dict(file)


@pytest.mark.parametrize(
    ("name", "rows", "scores", "pvalues"),
    [
        ("format-2.npz", ROWS, [-27.4532, -29.4277, -29.0159, -29.5402], [0.583, 0.311, 0.338, 0.265]),
        (FIXTURE.name, as_text(ROWS), *json.loads(SCORES.read_text())),
    ],
    ids=["2", "3"],
)
def test_each_fixture_opens_whole(name, rows, scores, pvalues):
    model = fastbode.load(FIXTURE.with_name(name))
    assert_allclose(model.logpdf(rows), scores, atol=5e-4)
    assert_allclose(model.pvalues(rows), pvalues, atol=0.01)
    assert model.sample(2, given={"y": 1e4}).dtypes.equals(rows.dtypes)
    assert model.history["kept"].any()


@pytest.mark.parametrize("n_rounds", [0, 99])
@pytest.mark.parametrize("names", [("model", "table"), ("shop", "people")])
def test_a_copy_is_identical(names, request, tmp_path, n_rounds):
    model, table = map(request.getfixturevalue, names)
    model = model.truncate(n_rounds)
    model.save(tmp_path / "model.npz")
    for copy in (fastbode.load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(model))):
        assert_array_equal(copy.logpdf(table), model.logpdf(table))
        assert copy.sample(300, random_state=0).equals(model.sample(300, random_state=0))
        assert_array_equal(copy.pvalues(table), model.pvalues(table))
        assert copy.sample(9, given=table.iloc[:2, -1:], random_state=0).equals(
            model.sample(9, given=table.iloc[:2, -1:], random_state=0)
        )
        np.testing.assert_equal(copy.history, model.history)


def damaged(array):
    yield array.ravel()[:-1]
    if array.dtype.kind in "fi":
        yield np.full_like(array, np.nan if array.dtype.kind == "f" else -1)


@pytest.mark.parametrize(
    "name", [name for name in ARRAYS if "/" in name and ARRAYS[name].size and not re.search("_[1-9]/", name)]
)
def test_a_damaged_array_is_refused_despite_its_checksum(name, tmp_path):
    for array in list(damaged(ARRAYS[name]))[: 1 if name.startswith("history") else 2]:
        arrays = ARRAYS | {name: array}
        np.savez(tmp_path / "model.npz", **arrays | {"checksum": archive.checksum(arrays)})
        with pytest.raises(ValueError, match="damaged"):
            fastbode.load(tmp_path / "model.npz")
