"""The schedule of a conditional's training, and the rows that it is dealt."""

import collections
import types

import numpy as np
import pytest

import fastbode
from fastbode._table.fitting import recipe
from fastbode._table.fitting.batch import Batch
from fastbode._table.fitting.learner import Learner


@pytest.mark.parametrize("n_rows", [7, 600])
def test_rows_are_picked_as_often_as_their_weights_say(n_rows):
    weights, size = np.arange(n_rows) % 3.0, 504 * 600  # whole passes of both tables
    picks = Batch.picks(types.SimpleNamespace(weights=weights), size, np.random.default_rng(0))
    assert len(picks) == size
    np.testing.assert_allclose(np.bincount(picks, minlength=n_rows), size * weights / weights.sum(), rtol=0.01)
    assert 0.3 < np.mean(np.diff(picks) > 0) < 0.6


@pytest.mark.parametrize("is_large", [False, True])
def test_on_a_large_table_a_network_sees_every_row_and_cools_before_it_stops(monkeypatch, is_large):
    rates = collections.defaultdict(list)

    def course(learner, *arguments, original=Learner.course):
        if not (learner.expert.stages or learner.is_spent):
            rates[learner] += list(arguments[-1])
        return original(learner, *arguments)

    monkeypatch.setattr(Learner, "course", course)
    monkeypatch.setattr(recipe, "_LARGE", 1 if is_large else 10**9)
    fastbode.fit(np.random.default_rng(0).normal(size=(200_000, 1)), effort=2, random_state=0)
    stopped = [own for learner, own in rates.items() if len(own) < learner.size.n_steps]
    assert stopped
    assert all(own[-1] < 0.05 * max(own) for own in stopped) == is_large
    assert (min(map(len, stopped)) * 256 > 175_000) == is_large
