"""A large table bears a larger mixture than the search on its sample allows."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastbode import BoostedDensity
from fastbode._mixture import seeding

from ..models import helix, random_mixture


@pytest.mark.parametrize(("size", "expected"), [(7, 7), (10, 10), (50, 10)])
def test_a_split_keeps_the_mean_and_the_background(size, expected):
    rng = np.random.default_rng(0)
    whole = random_mixture(rng, 4, 6)
    halves = seeding.split(whole, size, rng)
    assert len(np.unique(halves.means, axis=0)) == expected + 1
    assert_allclose(halves.weights @ halves.means, whole.weights @ whole.means, atol=1e-12)
    for name in ("weights", "means", "scale_matrices", "df"):
        assert_allclose(getattr(halves, name)[-1], getattr(whole, name)[-1])


def test_a_full_mixture_grows_on_the_rest_of_the_table(monkeypatch):
    monkeypatch.setattr("fastbode._data.rows.data._MOST_ROWS", 4000)
    monkeypatch.setattr("fastbode._mixture.search._LARGEST", 4)
    fresh, rows = helix(5000, 1), helix(40_000)
    few, every = (BoostedDensity(0, random_state=0).fit(own).score(fresh) for own in (rows[:4000], rows))
    assert every > few + 0.5
