"""Lone networks: their files, and their training on normal scores."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import fastbode
from fastbode import MLP, BoostedDensity, Network
from fastbode._classifier.features import NormalScores
from fastbode._cli import main
from fastbode._files import archive

pytestmark = pytest.mark.filterwarnings("error")

FIRST, SECOND = np.random.default_rng(0).normal(size=(2, 5000, 2))


@pytest.mark.parametrize("features", ["raw", "whitened", "fourier", "hats", "scores"])
def test_a_saved_network_gives_the_same_outputs_and_reads_frames_by_name(features, tmp_path):
    first, second = (pd.DataFrame(rows, columns=["a", 2021]) for rows in (FIRST + np.array([1, 0]), SECOND))
    network = MLP((8,), features=features, activation="tanh", n_steps=50).train(first, second, random_state=0)
    network.save(tmp_path / "ratio")
    loaded = fastbode.load(tmp_path / "ratio")
    assert repr(loaded) == repr(network) and np.ptp(network(second)) > 0
    np.testing.assert_array_equal(loaded(second[[2021, "a"]]), network(second))


def test_a_network_of_a_conditional_can_be_saved(varied, tmp_path):
    for network in varied.conditional({1: 0.3}, 0).networks:
        network.save(tmp_path / "part")
        np.testing.assert_array_equal(fastbode.load(tmp_path / "part")(FIRST), network(FIRST))


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("networks/weights", lambda weights: weights * np.nan, "holds NaN"),
        ("networks/weights", lambda weights: weights[:-1], "wrong type or shape"),
        ("networks/widths", lambda widths: widths + 1, "wrong widths"),
        ("inputs/sources", lambda sources: sources + 1, "reads the wrong columns"),
    ],
)
def test_a_network_is_checked_as_it_loads(name, change, message, tmp_path):
    Network([([[1], [2]], [0])]).save(path := tmp_path / "ratio.npz")
    with np.load(path) as file:
        arrays = dict(file) | {name: change(file[name])}
    np.savez(path, **arrays | {"checksum": archive.checksum(arrays)})
    with pytest.raises(ValueError, match=f"is damaged: .*{message}"):
        fastbode.load(path)


def test_a_file_of_several_networks_is_no_lone_one(varied, tmp_path):
    varied.save(path := tmp_path / "model.npz")
    with archive.read(path, ["joint"]) as (_, sections):
        archive.write(path, "network", sections)
    with pytest.raises(ValueError, match=f"holds {len(varied.networks)} networks, not one"):
        fastbode.load(path)


@pytest.mark.parametrize("command", ["info", "sample -n 1", "bench", "export-c"])
def test_the_command_line_says_that_a_network_is_no_density(command, tmp_path, capsys):
    Network([([[1]], [0])]).save(tmp_path / "ratio")
    assert main([*command.split(), str(tmp_path / "ratio")]) == 1
    assert "holds a lone network" in capsys.readouterr().err


@pytest.mark.parametrize("hidden", [(), (16,)])
@pytest.mark.parametrize(
    "warp",
    [
        lambda z: np.exp(8 * z),
        lambda z: -np.exp(8 * z),
        lambda z: 1e12 + z,
        lambda z: 1e-60 * np.sinh(5 * z),
        lambda z: np.where(z < -2, -1e99, z),
    ],
    ids=["skewed", "mirrored", "far", "tiny", "sentinel"],
)
def test_scores_undo_any_monotone_map(hidden, warp, tmp_path):
    learner, points = MLP(hidden, features="scores", learning_rate=0.01, schedule="linear"), np.linspace(-1.5, 2.5, 9)
    ratio = learner.train(warp(FIRST[:, :1] + 1), warp(SECOND[:, :1]), random_state=0)
    ratio.save(tmp_path / "ratio")
    np.testing.assert_allclose(fastbode.load(tmp_path / "ratio")(warp(points)), points - 0.5, atol=0.3)


def test_scores_take_flags_and_constants():
    first, second = (np.c_[rows[:, 0] > cut, np.full(5000, 7)] for rows, cut in ((FIRST, 0), (SECOND, 1)))
    ratio = MLP((), features="scores", learning_rate=0.01, schedule="linear").train(first, second, random_state=0)
    np.testing.assert_allclose(ratio([[0, 7], [1, 7]]), np.log(0.5 / stats.norm.cdf([1, -1])), atol=0.1)


def test_a_warm_start_gets_back_the_weights_on_scores():
    scores, weights = NormalScores.of(np.exp(FIRST)), np.arange(13, dtype=np.float32)
    np.testing.assert_allclose(scores.for_scores(scores.for_hats(weights, 3), 3), weights, rtol=1e-5)


def test_scores_serve_in_boosting():
    learner = MLP((16,), features="scores", learning_rate=0.01, schedule="linear", warm_start=True)
    density = BoostedDensity(3, base="gaussian", learner=learner, random_state=0).fit(np.exp(FIRST / 2)).density_
    fresh = np.exp(SECOND / 2)
    assert density.logpdf(fresh).mean() > stats.lognorm.logpdf(fresh, 0.5).sum(axis=1).mean() - 0.12  # the base: 0.38
