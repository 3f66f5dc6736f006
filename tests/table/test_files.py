"""Saved table models. The fixtures are frozen: files in their formats exist."""

import pickle
import re
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastbode
from fastbode._files import archive

from .conftest import customers, mixed_table
from .whole_rows import TABLES


def everything(n_rows, seed):
    return mixed_table(n_rows, seed).join(customers(n_rows, seed)[["plan", "children", "income", "joined"]])


def as_text(table):
    income = table["income"].map("${:,.0f}".format, na_action="ignore")
    plan = table["plan"].astype(object).where(table.index % 10 < 9, table.index.map("bespoke {}".format))
    return table.assign(plan=plan, income=income, joined=table["joined"].dt.strftime("%d.%m.%Y"))


FIXTURE, ROWS = Path(__file__).with_name("format-3.npz"), everything(4, 5)
with np.load(FIXTURE) as file:
    ARRAYS = dict(file)


@pytest.mark.parametrize(
    ("name", "rows", "scores", "pvalues"),
    [
        ("format-2.npz", ROWS, [-27.4532, -29.4277, -29.0159, -29.5402], [0.583, 0.311, 0.338, 0.265]),
        (FIXTURE.name, as_text(ROWS), [-27.3514, -28.2401, -29.1254, -34.3178], [0.874, 0.298, 0.391, 0.003]),
    ],
    ids=["2", "3"],
)
def test_each_fixture_opens_whole(name, rows, scores, pvalues):
    model = fastbode.load(FIXTURE.with_name(name))
    assert_allclose(model.logpdf(rows), scores, atol=5e-4)
    assert_allclose(model.pvalues(rows), pvalues, atol=0.01)
    assert model.sample(2, given={"y": 1e4}).dtypes.equals(rows.dtypes)
    assert model.history["kept"].any()


def test_the_fixture_with_rules_folds_and_a_given_column_opens_whole():
    model, rows = fastbode.load(FIXTURE.with_name("format-3-rules.npz")), TABLES["invoices"][0](480, 0)[:3]
    assert_allclose(model.logpdf(rows), [-27.3914, -26.6346, -34.2603], atol=5e-4)
    assert model.given == ("count",) and len(model.rules) == 17 and "price is fixed by item" in model.rules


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
